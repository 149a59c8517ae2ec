"""The structure of a time series: the features that identify the series of a panel, and the period of a cycle.

A *panel* holds several series, such as the daily sales of each store. A *cell* is a pair of a series and a time.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.dataset import Dataset
from vizinho.preprocessing.group_means import compute_group_means
from vizinho.preprocessing.sampling import compute_column_order

#: The series ids are found on about this many of the latest rows, which span at least `_MIN_TIME_COUNT` times.
_MAX_PANEL_SAMPLE_SIZE = 10_000
_MIN_TIME_COUNT = 3
#: The minimum `_score_panel` of a panel. Rows that are assigned to cells at random score at most 0.41.
_MIN_PANEL_SCORE = 0.5

#: A period is at most this many steps, and occurs at least `_MIN_CYCLE_COUNT` times.
_MAX_PERIOD = 60
_MIN_CYCLE_COUNT = 3
#: The penalty of the likelihood-ratio statistic for each parameter of a cycle. Noise exceeds it in about 1% of series.
_PARAMETER_PENALTY = 3.0
#: Times are regular if they differ from multiples of the smallest step by at most this fraction of a step.
_STEP_TOLERANCE = 0.01
#: Residuals below this fraction of the variance are rounding error.
_MIN_UNEXPLAINED_FRACTION = 1e-12


def find_series_keys(dataset: Dataset, times: NDArray) -> list[int]:
    """Return the features whose values identify each series of a panel, or an empty list for a single series.

    In a panel, each series has one row at each time. Features are added greedily while they raise `_score_panel`.
    """
    row_indices = _select_latest_rows(times)
    distinct_times, time_codes = np.unique(times[row_indices], return_inverse=True)
    if len(distinct_times) < 2 or len(distinct_times) == len(row_indices):
        return []
    rows = dataset.take(row_indices)
    codes_by_feature = {
        index: np.unique(rows.X_encoded[:, index], return_inverse=True)[1]
        for index in compute_column_order(rows.X_encoded, rows.targets).tolist()
    }

    key_indices = []
    series_codes = np.zeros(len(rows), np.intp)
    best_score = _score_panel(series_codes, time_codes)
    while codes_by_feature:
        scores = {
            index: _score_panel(_combine_codes(series_codes, codes), time_codes)
            for index, codes in codes_by_feature.items()
        }
        best_index = max(scores, key=scores.__getitem__)
        if scores[best_index] <= best_score:
            break
        key_indices.append(best_index)
        best_score = scores[best_index]
        series_codes = _combine_codes(series_codes, codes_by_feature.pop(best_index))
    # An incomplete panel has a low score, but still no two rows in one cell.
    has_unique_cells = _combine_codes(series_codes, time_codes).max() + 1 == len(rows)
    return key_indices if has_unique_cells or best_score >= _MIN_PANEL_SCORE else []


def find_period(times: NDArray, values: NDArray) -> float | None:
    """Return the period with which `values`, of shape (rows, columns), repeat along regular numeric `times`, or None.

    Each multiple of the time step is fitted with one mean for each phase. The period with the highest penalized
    likelihood-ratio statistic is returned, if that statistic is positive.
    """
    order = np.lexsort((*values.T, times))
    order = order[~np.isnan(times[order])]
    distinct_times, time_codes = np.unique(times[order], return_inverse=True)
    max_period = min(_MAX_PERIOD, len(distinct_times) // _MIN_CYCLE_COUNT)
    if max_period < 2:
        return None
    step = np.diff(distinct_times).min()
    positions = (distinct_times - distinct_times[0]) / step
    if np.abs(positions - positions.round()).max() > _STEP_TOLERANCE:
        return None

    innovations = _compute_innovations(positions, compute_group_means(values[order], time_codes))
    total_sum_of_squares = np.square(innovations).sum()
    if not total_sum_of_squares:
        return None
    scores = {}
    for period in range(2, max_period + 1):
        _, phases = np.unique(positions[1:].round() % period, return_inverse=True)
        residuals = innovations - compute_group_means(innovations, phases)[phases]
        unexplained_fraction = float(np.square(residuals).sum() / total_sum_of_squares)
        unexplained_fraction = max(unexplained_fraction, _MIN_UNEXPLAINED_FRACTION)
        # Besides the phases, one more parameter is counted for the choice of the period.
        scores[period] = -len(innovations) * np.log(unexplained_fraction) - _PARAMETER_PENALTY * (period + 1)
    best_period = max(scores, key=scores.__getitem__)
    return float(best_period * step) if scores[best_period] > 0 else None


def _select_latest_rows(times: NDArray) -> NDArray[np.intp]:
    """Return the indices of about `_MAX_PANEL_SAMPLE_SIZE` of the latest rows, without dividing the rows of a time."""
    distinct_times, row_counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct_times) == 0:
        return np.empty(0, np.intp)
    time_count = max(
        _MIN_TIME_COUNT, int(np.count_nonzero(np.cumsum(row_counts[::-1]) <= _MAX_PANEL_SAMPLE_SIZE))
    )
    return np.flatnonzero(times >= distinct_times[-time_count:][0])


def _score_panel(series_codes: NDArray, time_codes: NDArray) -> float:
    """Return 1 if each series has exactly one row at each time, and less otherwise.

    The score is the product of two fractions:

    - occupied cells / rows, which is below 1 if rows share a cell;
    - (occupied cells - series) / (series * (times - 1)), which is below 1 if cells are empty. Each series' first cell
      is not counted, so a feature that is unique in every row scores 0.
    """
    series_count = series_codes.max() + 1
    cell_count = _combine_codes(series_codes, time_codes).max() + 1
    return cell_count / len(series_codes) * (cell_count - series_count) / (series_count * time_codes.max())


def _combine_codes(codes: NDArray, other_codes: NDArray) -> NDArray[np.intp]:
    """Return consecutive codes for the distinct pairs."""
    return np.unique(codes * (other_codes.max() + 1) + other_codes, return_inverse=True)[1]


def _compute_innovations(positions: NDArray, values: NDArray) -> NDArray[np.float64]:
    """Remove a linear trend and the first-order autocorrelation, which would make any long period look significant."""
    centered_times = (positions - positions.mean())[:, None]
    residuals = values - values.mean(axis=0)
    total_sum_of_squares = np.square(residuals).sum()
    residuals -= centered_times * (centered_times * residuals).sum(axis=0) / np.square(centered_times).sum()
    residual_sum_of_squares = np.square(residuals).sum()
    if residual_sum_of_squares <= _MIN_UNEXPLAINED_FRACTION * total_sum_of_squares:
        return np.zeros_like(residuals[1:])
    autocorrelation = max((residuals[1:] * residuals[:-1]).sum() / residual_sum_of_squares, 0)
    innovations = residuals[1:] - autocorrelation * residuals[:-1]
    return innovations - innovations.mean(axis=0)
