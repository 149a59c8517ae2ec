"""The columns that form a table's time axis, and the calendar cycles by which its rows could be compared."""

import datetime as dt
import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.i18n.formatting import normalize_name
from vizinho.i18n.messages import Message
from vizinho.model_selection.time_columns import TimeEvidence, classify_date_column, classify_numeric_column
from vizinho.parsing.dates import SECONDS_PER_DAY, parse_date, parse_dates
from vizinho.preprocessing.columns import CategoricalColumn, InputColumn, to_categorical
from vizinho.preprocessing.cycles import TimeOfDayEncoder, parse_time_of_day
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.vectors import read_times

_TIME_OF_DAY_NAME = re.compile(r"\b(time|hour|hr|hora|hor[aá]rio)\b")
#: A numeric column is a time of day only with such a name, since "time" and "hours" are often durations.
_HOUR_NAME = re.compile(r"(hour|hr|hora)( of( the)? day| do dia| utc| local)?")
#: The names of separate year, month, day and hour columns.
_DATE_COMPONENT_NAMES = (("year", "ano"), ("month", "mês", "mes"), ("day", "dia"), ("hour", "hora"))
#: Their units in days. Only the order of the times matters, so every month has 31 days.
_DATE_COMPONENT_DAYS = (12 * 31, 31, 1, 1 / 24)
#: The number of strings that are parsed to rule a column out cheaply.
_DATE_SAMPLE_SIZE = 20
#: The number of days that a table must span for each cycle to be a candidate.
_MIN_SPAN_DAYS = {"day": 2, "week": 14, "year": 300}
#: The weekday is a candidate only if the dates are, on average, fewer than this many days apart.
_MAX_WEEKDAY_SPACING = 4


class TimeAxis(NamedTuple):
    """A column of dates or numbers, with any columns that hold the finer units of the same time."""

    date_column: str
    time_of_day_column: str | None = None
    #: If `date_column` holds years: the columns of the month, and then optionally the day and the hour.
    component_columns: tuple[str, ...] = ()

    @property
    def column_names(self) -> list[str]:
        names = (self.date_column, self.time_of_day_column, *self.component_columns)
        return [name for name in names if name is not None]

    def read_timestamps(self, table: InputTable) -> NDArray[np.float64]:
        """Return each row's time, in seconds for dates, and NaN where it is missing."""
        columns = [_get_column(table, name) for name in self.column_names]
        if self.component_columns:
            units = SECONDS_PER_DAY * np.array(_DATE_COMPONENT_DAYS[: len(columns)])
            return np.column_stack([read_times(column) for column in columns]) @ units
        timestamps = read_times(self._parse_date_strings(columns[0]))
        if self.time_of_day_column is None:
            return timestamps
        return timestamps + TimeOfDayEncoder(self.time_of_day_column).encode_column(columns[1])

    def list_cycle_candidates(
        self, timestamps: NDArray, *, allow_no_time: bool
    ) -> list[dict[Any, list[str]]]:
        """Return the values to search for the `cycles` parameter, in the format that `time_candidates` describes.

        The first is the raw time. With `allow_no_time`, one has no components, which leaves the time out of the
        distance.
        """
        cycles = _find_observable_cycles(timestamps[~np.isnan(timestamps)])
        subsets = [list(subset) for size in range(len(cycles) + 1) for subset in combinations(cycles, size)]
        component_lists = [["date", *subset] for subset in subsets]
        component_lists += [subset for subset in subsets if subset or allow_no_time]
        time_column = (
            self.date_column
            if self.time_of_day_column is None
            else (self.date_column, self.time_of_day_column)
        )
        return [{time_column: components} for components in component_lists]

    def _parse_date_strings(self, column: InputColumn) -> InputColumn:
        """Convert a column of strings to dates, and return any other column unchanged."""
        if not isinstance(column, CategoricalColumn):
            return column
        if not all(isinstance(value, str) for value in column.categories):
            return column
        dates = _parse_all_dates(pl.Series(column.categories, dtype=pl.String))
        if dates is None:
            raise ValueError(
                Message(
                    "{@time} needs dates or numbers, but {name:repr} has other text.", name=self.date_column
                )
            )
        return column._replace(categories=dates.to_list())


def is_date_feature(column: pl.Series) -> bool:
    """Return whether the estimators can read `column` as dates."""
    if column.dtype == pl.String:
        return all(parse_date(text) is not None for text in column.drop_nulls().unique())
    return column.dtype.is_temporal()


def make_time_axis(name: str, columns: Mapping[str, pl.Series], table: InputTable) -> TimeAxis:
    """Return the axis of the column `name`. If it holds whole days, a unique time-of-day column is joined to it."""
    if not _may_hold_whole_days(columns[name]):
        return TimeAxis(name)
    matches = [other for other in columns if other != name and _is_time_of_day(other, table)]
    return TimeAxis(name, matches[0] if len(matches) == 1 else None)


def classify_time_axes(
    columns: Mapping[str, pl.Series], table: InputTable, sample_rows: NDArray
) -> dict[TimeAxis, TimeEvidence]:
    """Return the evidence for each candidate time axis: a year with its month, dates, and numbers."""
    evidence = {}
    component_columns = _find_date_components(columns)
    if len(component_columns) > 1:
        evidence[TimeAxis(component_columns[0], None, tuple(component_columns[1:]))] = TimeEvidence.STRONG
    else:
        component_columns = []
    for name, column in columns.items():
        if name in component_columns:
            continue
        if column.dtype.is_numeric():
            values = column.gather(sample_rows).cast(pl.Float64).to_numpy()
            evidence[TimeAxis(name)] = classify_numeric_column(name, values)
        elif _holds_dates(column):
            evidence[make_time_axis(name, columns, table)] = classify_date_column(name)
    return evidence


def _find_observable_cycles(timestamps: NDArray) -> list[str]:
    """Return the cycles that `timestamps` span, and within which they vary."""
    days = timestamps // SECONDS_PER_DAY
    span_days = np.ptp(days)
    phases = {"day": timestamps % SECONDS_PER_DAY, "week": days % 7, "year": timestamps}
    cycles = [
        cycle
        for cycle, min_days in _MIN_SPAN_DAYS.items()
        if span_days >= min_days and np.ptp(phases[cycle]) > 0
    ]
    # The weekday of monthly dates varies, but is meaningless.
    if "week" in cycles and len(np.unique(days)) * _MAX_WEEKDAY_SPACING <= span_days:
        cycles.remove("week")
    return cycles


def _find_date_components(columns: Mapping[str, pl.Series]) -> list[str]:
    """Return the integer columns of the year, month, day and hour, up to the first that is absent."""
    integer_columns = {
        normalize_name(name): name for name, column in columns.items() if column.dtype.is_integer()
    }
    component_columns = []
    for synonyms in _DATE_COMPONENT_NAMES:
        matches = [integer_columns[synonym] for synonym in synonyms if synonym in integer_columns]
        if not matches:
            break
        component_columns.append(matches[0])
    return component_columns


def _holds_dates(column: pl.Series) -> bool:
    """Return whether `column` has a temporal dtype, or is text in which every value parses as a date."""
    if column.null_count() == len(column):
        return False
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    strings = column.drop_nulls()
    sample = strings.head(_DATE_SAMPLE_SIZE)
    if not sample.str.contains("[0-9]{2}").all() or _parse_all_dates(sample) is None:
        return False
    return _parse_all_dates(strings.unique()) is not None


def _may_hold_whole_days(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return True
    return column.dtype.is_temporal() and bool((column.dt.truncate("1d") == column).all())


def _is_time_of_day(name: str, table: InputTable) -> bool:
    """Return whether the column `name` has both the name and the values of a time of day."""
    normalized_name = normalize_name(name)
    if not _TIME_OF_DAY_NAME.search(normalized_name):
        return False
    values = to_categorical(_get_column(table, name)).categories
    has_numbers = not all(isinstance(value, str | dt.time | dt.timedelta) for value in values)
    if has_numbers and not _HOUR_NAME.fullmatch(normalized_name):
        return False
    return len(values) > 1 and all(parse_time_of_day(value) is not None for value in values)


def _parse_all_dates(strings: pl.Series) -> pl.Series | None:
    """Return the dates in the first order of day and month that parses all `strings`, or None."""
    for dates in parse_dates(strings.str.strip_chars()):
        if not dates.null_count():
            return dates
    return None


def _get_column(table: InputTable, name: str) -> InputColumn:
    return table.get_column(table.column_names.index(name))
