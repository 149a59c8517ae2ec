"""Naive forecasts, the baselines of a time series: repeating the last value, and repeating the last cycle.

Both use only the training rows that precede the test row, so they forecast as far ahead as the model does. In a
panel (a table of several series), they use the series of the test row.

Each forecast is a column of an outcome table (see `vizinho.validation.outcomes`). The columns are called "last_value"
and "seasonal_<cycle>", as in "seasonal_week" for dates, or "seasonal_12.0" for a numeric time with a period of 12.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.model_selection.series_structure import find_period, find_series_keys
from vizinho.parsing.dates import SECONDS_PER_DAY
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.cycles import CYCLES, get_cycle
from vizinho.preprocessing.time_trend import find_series, look_up_series, to_sortable_keys

LAST_VALUE_COLUMN = "last_value"
_SEASONAL_PREFIX = "seasonal_"
#: The period of a cycle must exceed this many time steps. A shorter cycle would only repeat the last value.
_MIN_CYCLE_STEPS = 1.5


class NaiveForecasts(NamedTuple):
    """The baselines' forecasts for the test rows. The fields are those of `ValueEvaluation`."""

    last_value: NDArray[np.float64] | None = None
    seasonal: NDArray[np.float64] | None = None
    season: str | float | None = None


class _TargetHistory:
    """The mean training target of each series at each of its times."""

    def __init__(self, series_codes: NDArray, times: NDArray, values: NDArray) -> None:
        self.times, time_codes = np.unique(times, return_inverse=True)
        # One integer key for each (series, time) pair. The keys sort by series, and then by time.
        row_keys = series_codes * len(self.times) + time_codes
        # Sorting by value makes the rounding of the sums independent of the row order.
        order = np.lexsort((values, row_keys))
        self._keys, starts, row_counts = np.unique(row_keys[order], return_index=True, return_counts=True)
        self._means = np.add.reduceat(values[order], starts) / row_counts

    def find_previous(self, series_codes: NDArray, times: NDArray) -> tuple[NDArray, NDArray]:
        """Return each series' latest value before `times`, and its time. Both are NaN if there is none."""
        series_start_keys = series_codes * len(self.times)
        query_keys = series_start_keys + np.searchsorted(self.times, times)
        indices = np.searchsorted(self._keys, query_keys) - 1
        # A key below `series_start_keys` belongs to another series.
        is_found = (indices >= 0) & (self._keys[indices] >= series_start_keys)
        found_times = self.times[self._keys[indices] % len(self.times)]
        return np.where(is_found, self._means[indices], np.nan), np.where(is_found, found_times, np.nan)


def forecast_for_model(predictor: Predictor, X_test: NDArray) -> list[pl.Series]:
    """Return the forecast columns for the encoded rows `X_test`.

    The list is empty if the model has no time feature, or if it is sharded or condensed.
    """
    if predictor.neighbors.local_rows is None or predictor.condensation is not None:
        return []
    time_index = _find_time_feature(predictor)
    if time_index is None:
        return []
    training = Dataset.from_predictor(predictor)
    return _make_forecast_columns(
        training,
        training.X_encoded[:, time_index].astype(np.float64),
        X_test,
        X_test[:, time_index].astype(np.float64),
        is_date=training.schema.features[time_index].kind == "date",
    )


def forecast_for_split(dataset: Dataset, train: NDArray, test: NDArray) -> list[pl.Series]:
    """Return the forecast columns for the rows at the indices `test`, from those at the indices `train`.

    The list is empty unless `dataset` has numeric targets and times. Its split constraints hold only the order of the
    times, so they are treated as evenly spaced.
    """
    time_keys = dataset.require_constraints().times
    if time_keys is None or dataset.targets.task != "regression":
        return []
    times = np.unique(time_keys, return_inverse=True)[1].astype(np.float64)
    return _make_forecast_columns(
        dataset.take(train), times[train], dataset.X_encoded[test], times[test], is_date=False
    )


def collect_naive_forecasts(outcomes: pl.DataFrame, weights: NDArray) -> NaiveForecasts:
    """Read the forecasts from the outcome table `outcomes`, ignoring columns that have nulls.

    Of several seasonal forecasts, return the one with the lowest weighted RMSE.
    """
    forecasts = {series.name: series.to_numpy() for series in outcomes if not series.has_nulls()}
    if LAST_VALUE_COLUMN not in forecasts:
        return NaiveForecasts()
    error_norms = {
        name: np.hypot.reduce((values - forecasts["truth"]) * np.sqrt(weights))
        for name, values in forecasts.items()
        if name.startswith(_SEASONAL_PREFIX)
    }
    if not error_norms:
        return NaiveForecasts(forecasts[LAST_VALUE_COLUMN])
    best_name = min(error_norms, key=error_norms.__getitem__)
    season = best_name.removeprefix(_SEASONAL_PREFIX)
    return NaiveForecasts(
        forecasts[LAST_VALUE_COLUMN], forecasts[best_name], season if season in CYCLES else float(season)
    )


def _find_time_feature(predictor: Predictor) -> int | None:
    """Return the index of the time feature with the most distinct values.

    Return None if there is no time feature, or if it has fewer distinct values than the times of the split
    constraints, as a year column has in a daily series.
    """
    transformer = predictor.transformer
    schema = transformer.schema
    indices = transformer.time_indices if schema.series is None else (schema.series.time_index,)
    X_encoded = predictor.neighbors.X_encoded
    distinct_counts = {index: len(np.unique(X_encoded[:, index])) for index in indices}
    if not distinct_counts:
        return None
    # Ties go to a date, and then are broken by name, so that the column order has no effect.
    time_index = max(
        indices,
        key=lambda index: (
            distinct_counts[index],
            schema.features[index].kind == "date",
            schema.feature_names[index],
        ),
    )
    constraints = predictor.constraints
    if constraints is None or constraints.times is None:
        return time_index
    return time_index if distinct_counts[time_index] >= len(np.unique(constraints.times)) else None


def _make_forecast_columns(
    training: Dataset, times: NDArray, X_test: NDArray, test_times: NDArray, *, is_date: bool
) -> list[pl.Series]:
    """Return one column for each naive forecast, with nulls for the test rows that have no earlier training row.

    `times` has the time of each row of `training`, and `test_times` that of each row of `X_test`.
    """
    has_time = ~np.isnan(times)
    if not has_time.any():
        return []
    training = training.take(np.flatnonzero(has_time))
    times = times[has_time]
    values = training.targets.encoded[:, 0]

    # First forecast as if all the rows were one series.
    history = _TargetHistory(np.zeros(len(times), np.intp), times, values)
    cycles = _list_cycles(history.times, times, values, is_date=is_date)
    forecasts = _forecast_from_history(history, np.zeros(len(X_test), np.intp), test_times, cycles)
    key_indices = find_series_keys(training, times)
    if key_indices:
        series_keys, series_codes = find_series(training.X_encoded[:, key_indices])
        test_codes = look_up_series(to_sortable_keys(series_keys), X_test[:, key_indices])
        series_history = _TargetHistory(series_codes, times, values)
        # In a panel, use each row's own series. A series without earlier training rows keeps the pooled forecast.
        is_training_series = test_codes >= 0
        for name, series_forecast in _forecast_from_history(
            series_history, test_codes, test_times, cycles
        ).items():
            forecasts[name] = np.where(
                is_training_series & ~np.isnan(series_forecast), series_forecast, forecasts[name]
            )
    return [pl.Series(name, forecast, nan_to_null=True) for name, forecast in forecasts.items()]


def _list_cycles(
    distinct_times: NDArray, times: NDArray, values: NDArray, *, is_date: bool
) -> list[str | float]:
    """Return the cycles for seasonal forecasts.

    For dates, these are the names of the calendar cycles that are longer than the time step and that the training
    rows span. For a numeric time, the list has the detected period, if there is one.
    """
    if not is_date:
        period = find_period(times, values[:, None])
        return [] if period is None else [period]
    step = _compute_median_step(distinct_times)
    span = np.ptp(distinct_times) + _MIN_CYCLE_STEPS * step
    return [name for name, cycle in CYCLES.items() if _MIN_CYCLE_STEPS * step < cycle.period <= span]


def _forecast_from_history(
    history: _TargetHistory, series_codes: NDArray, times: NDArray, cycles: list[str | float]
) -> dict[str, NDArray]:
    """Return each baseline's forecasts by column name. A missing time counts as later than all the others."""
    last_values, last_times = history.find_previous(series_codes, times)
    forecasts = {LAST_VALUE_COLUMN: last_values}
    # Months and years differ in length, so the same phase is found only up to half a step.
    tolerance = _compute_median_step(history.times) / 2
    for cycle in cycles:
        period = get_cycle(cycle).period
        # The lag is the smallest multiple of the period that reaches back to the training rows.
        lags = period * np.maximum(np.ceil((times - last_times - tolerance) / period), 1)
        if isinstance(cycle, str):
            # A calendar lag is a whole number of days, which keeps the time of day.
            lags = np.round(lags / SECONDS_PER_DAY) * SECONDS_PER_DAY
        values, _ = history.find_previous(series_codes, times - lags + tolerance)
        forecasts[f"{_SEASONAL_PREFIX}{cycle}"] = np.where(
            np.isnan(values) | np.isnan(lags), last_values, values
        )
    return forecasts


def _compute_median_step(distinct_times: NDArray) -> float:
    """Return the median difference between the sorted `distinct_times`, or infinity if there is only one."""
    return float(np.median(np.diff(distinct_times))) if len(distinct_times) > 1 else np.inf
