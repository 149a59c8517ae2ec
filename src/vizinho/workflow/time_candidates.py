"""Candidate values for the estimator parameters `cycles`, `time` and `trend` of a time series.

A cycle candidate maps the time column to its components. "date" is the raw time, and any other component is a cycle:

    {"sold_on": ["date"]}             the raw time, without cyclic features
    {"sold_on": ["week", "year"]}     only the phases within the week and the year
    {"step": ["date", 12]}            a numeric time, and its phase within a period of 12
    {("sold_on", "hour"): ["day"]}    a date column with its time-of-day column
    {"sold_on": []}                   the time is left out of the distance

In a list of cycle candidates, the first is always the raw time. The functions here take a `dataset` that is encoded
with that candidate.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vizinho.model_selection.series_structure import find_period, find_series_keys
from vizinho.prediction.dataset import Dataset

#: A value of the estimators' `cycles` parameter that has exactly one entry.
type CycleCandidate = Mapping[Any, Sequence[str | float]]
#: Values of the estimator parameters `cycles`, and for regression `time`, `trend` and optionally `n_neighbors`.
type TimeParams = dict[str, Any]

#: The index of the raw time feature in `dataset`. `CyclicEncoder` puts its features last.
_TIME_INDEX = -1


def make_time_params(dataset: Dataset, cycles: CycleCandidate, trend: bool | list[str] = False) -> TimeParams:
    """Return the estimator parameters for `cycles` and `trend`.

    `trend` is False for no trend, True for one linear trend, or the series id columns for one trend in each series.
    """
    ((time_column, components),) = cycles.items()
    time_feature = dataset.schema.features[_TIME_INDEX]
    is_plain_number = time_feature.kind != "date" and list(components) == ["date"]
    params: TimeParams = {"cycles": None if is_plain_number else {time_column: list(components)}}
    if dataset.targets.task == "regression":
        params |= {"time": time_feature.name, "trend": trend}
    return params


def list_time_candidates(
    dataset: Dataset,
    cycle_candidates: Sequence[CycleCandidate],
    *,
    include_cycles: bool,
    include_naive_forecast: bool,
) -> list[TimeParams]:
    """Return the candidate parameters in order of preference. A later one must be significantly better to be selected.

    1. With `include_naive_forecast`, the forecast that repeats the last value (k = 1) comes first, as the baseline.
    2. Candidates without a trend precede those with one.
    3. Candidates with only cycles precede those with the raw time. In raw time, the neighbours of every future row are
       the last training rows, so the forecast degrades with the horizon. A cycle's phases recur.

    Without `include_cycles`, only the raw time is used.
    """
    times = dataset.X_encoded[:, _TIME_INDEX].astype(np.float64)
    raw_time_candidate = cycle_candidates[0]
    if not include_cycles:
        cycle_candidates = [raw_time_candidate]
    elif dataset.schema.features[_TIME_INDEX].kind == "numeric":
        period = find_period(times, dataset.targets.numeric_values)
        if period is not None:
            (time_column,) = raw_time_candidate
            period = int(period) if period.is_integer() else period
            cycle_candidates = [*cycle_candidates, {time_column: [period]}, {time_column: ["date", period]}]
    cycle_candidates = sorted(cycle_candidates, key=_get_complexity)
    if dataset.targets.task != "regression":
        return [make_time_params(dataset, cycles) for cycles in cycle_candidates]

    feature_names = dataset.schema.feature_names
    series_id_columns = [feature_names[index] for index in find_series_keys(dataset, times)]
    trends: list[bool | list[str]] = [False, True, series_id_columns] if series_id_columns else [False, True]
    candidates = []
    # k = 1 gives the naive forecast only if the features are the time and the series ids. Any other feature could make
    # an earlier row the nearest.
    if include_naive_forecast and len(feature_names) == len(series_id_columns) + 1:
        candidates += [
            make_time_params(dataset, raw_time_candidate, trend) | {"n_neighbors": 1} for trend in trends
        ]
    return candidates + [
        make_time_params(dataset, cycles, trend) for trend in trends for cycles in cycle_candidates
    ]


def is_phase_only(cycles: CycleCandidate | None) -> bool:
    """Return whether the parameter `cycles` has a time column with cyclic features but without the raw time."""
    return any(components and "date" not in components for components in (cycles or {}).values())


def list_time_columns(cycle_candidates: Sequence[CycleCandidate]) -> list[str]:
    """Return the date column of the candidates, and its time-of-day column if it has one."""
    if not cycle_candidates:
        return []
    (time_column,) = cycle_candidates[0]
    return list(time_column) if isinstance(time_column, tuple) else [time_column]


def _get_complexity(cycles: CycleCandidate) -> tuple[bool, int]:
    """Return a sort key: whether `cycles` has the raw time, and then its number of components."""
    (components,) = cycles.values()
    return "date" in components, len(components)
