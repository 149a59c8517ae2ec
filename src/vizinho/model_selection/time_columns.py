"""Classify columns by the evidence that they hold time.

Values that look like time make a column a candidate under any name. The name only adds evidence.
"""

import re
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import normalize_name
from vizinho.preprocessing.schema import Schema

# The patterns match the result of `normalize_name`, in English or Portuguese.
_CYCLE_NOUN = "quarter|trimestre|month|m[eê]s|week|semana|day|dia|hour|hora"
_CALENDAR_NOUN = "year|yr|ano|date|data|dt|timestamp|ts|datetime|epoch|period|per[ií]odo"
_QUALIFIER = "( (number|num|no|index|id|key)| (of|d[aeo]) .*)?"
#: A calendar noun may follow other words. The other nouns are then durations or rates, as in "cigarettes per day".
_TIME_NAME = re.compile(rf"((.* )?({_CALENDAR_NOUN})|{_CYCLE_NOUN}|time|time ?step){_QUALIFIER}")
_CYCLE_NAME = re.compile(rf"({_CYCLE_NOUN}){_QUALIFIER}")
#: The date on which a row's subject originated gives its age. New rows need not have later ones.
_ORIGIN_NAME = re.compile(r"birth|nasc|\b(born|dob|bday|built|model|modelo|manufactur|fabrica|constru)")

_YEAR_RANGE = (1700, 2100)
#: The ranges of dates that are stored as numbers.
_DATE_RANGES = (
    (190001, 210012),  # YYYYMM
    (19000101, 21001231),  # YYYYMMDD
    (3e8, 4e9),  # Unix time in seconds
    (3e11, 4e12),  # Unix time in milliseconds
)
#: Up to the 53 weeks of a year, a month or an hour may be a position within a cycle, and not a running count.
_MAX_CYCLE_POSITION = 53
#: The minimum number of distinct values of a numeric time column, and of one whose only evidence is its spacing.
_MIN_TIME_COUNT = 4
_MIN_GRID_SIZE = 10
#: A regular grid has this fraction of its steps within `_STEP_TOLERANCE` of the median. Weekends break the rest.
_MIN_REGULAR_STEP_FRACTION = 0.7
_STEP_TOLERANCE = 0.15
#: In addition, this fraction of its times have the median row count.
_MIN_REGULAR_COUNT_FRACTION = 0.9
#: Rows cover a period evenly if their Kolmogorov distance from a uniform distribution is below this.
_MAX_UNIFORM_DISTANCE = 0.2


class TimeEvidence(Enum):
    """How strongly a column suggests that new rows will have later values."""

    NONE = auto()
    #: A dependence along the column is reported as an alternative estimate.
    POSSIBLE = auto()
    #: A dependence along the column decides the splits.
    STRONG = auto()


def encode_time_keys(times: NDArray) -> NDArray[np.int64]:
    """Return integers with the same order as `times`. A missing time sorts first, so its row is never tested."""
    # Adding 0.0 turns -0.0 into 0.0. The bit patterns of negative floats descend, so their order is reversed.
    bits = (np.where(np.isnan(times), -np.inf, times).astype(np.float64) + 0.0).view(np.int64)
    return np.where(bits < 0, ~bits ^ np.iinfo(np.int64).min, bits)


def classify_date_column(name: str) -> TimeEvidence:
    """Return the evidence for a column of dates."""
    return TimeEvidence.POSSIBLE if _ORIGIN_NAME.search(normalize_name(name)) else TimeEvidence.STRONG


def classify_numeric_column(name: str, values: NDArray) -> TimeEvidence:
    """Return the evidence for a column of numbers, of which `values` is a sample."""
    times, row_counts = np.unique(values[np.isfinite(values)].astype(np.float64), return_counts=True)
    if len(times) < _MIN_TIME_COUNT:
        return TimeEvidence.NONE
    normalized_name = normalize_name(name)
    # A capital T is usually a temperature.
    has_time_name = name == "t" or _TIME_NAME.fullmatch(normalized_name) is not None
    is_date = any(_is_within(times[0], times[-1], bounds) for bounds in _DATE_RANGES)
    is_year = _is_within(times[0], times[-1], _YEAR_RANGE)
    is_regular_grid = _is_regular_grid(times, row_counts)
    is_uniform = (has_time_name or is_year or is_date) and _is_uniformly_distributed(times, row_counts)
    has_cycle_range = times[-1] <= _MAX_CYCLE_POSITION and row_counts.max() > 1
    is_cycle_position = has_cycle_range and _CYCLE_NAME.fullmatch(normalized_name) is not None

    if (has_time_name and (is_uniform or is_date) and not is_cycle_position) or (is_year and is_regular_grid):
        return classify_date_column(name)
    if has_time_name or is_uniform or is_regular_grid:
        return TimeEvidence.POSSIBLE
    return TimeEvidence.NONE


def list_time_features(schema: Schema, X_sample: NDArray) -> list[int]:
    """Return the indices of the features with strong evidence of being time."""
    # Without a name, only years are strong evidence. This check avoids classifying every column.
    may_be_years = np.fmin.reduce(X_sample, axis=0) >= _YEAR_RANGE[0]
    indices = []
    for index, feature in enumerate(schema.features):
        evidence = TimeEvidence.NONE
        if feature.kind == "date":
            evidence = classify_date_column(feature.name)
        elif feature.kind == "numeric" and (schema.has_column_names or may_be_years[index]):
            evidence = classify_numeric_column(feature.name, X_sample[:, index])
        if evidence is TimeEvidence.STRONG:
            indices.append(index)
    return indices


def _is_within(minimum: float, maximum: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= minimum and maximum <= bounds[1]


def _is_regular_grid(times: NDArray, row_counts: NDArray) -> bool:
    """Return whether the sorted distinct `times` are evenly spaced and have equal `row_counts`."""
    if len(times) < _MIN_GRID_SIZE:
        return False
    # Halving keeps the differences of huge values finite.
    steps = np.diff(times / 2)
    median_step = np.median(steps)
    regular_step_fraction = np.mean(np.abs(steps - median_step) < _STEP_TOLERANCE * median_step)
    regular_count_fraction = np.mean(row_counts == np.median(row_counts))
    return bool(
        regular_step_fraction >= _MIN_REGULAR_STEP_FRACTION
        and regular_count_fraction >= _MIN_REGULAR_COUNT_FRACTION
    )


def _is_uniformly_distributed(times: NDArray, row_counts: NDArray) -> bool:
    """Return whether the rows are spread over `times` as records over a period are. Ages and durations taper off."""
    middle_ranks = np.cumsum(row_counts) - row_counts / 2
    rank_fractions = (middle_ranks - middle_ranks[0]) / (middle_ranks[-1] - middle_ranks[0])
    offsets = times / 2 - times[0] / 2
    return bool(np.abs(rank_fractions - offsets / offsets[-1]).max() < _MAX_UNIFORM_DISTANCE)
