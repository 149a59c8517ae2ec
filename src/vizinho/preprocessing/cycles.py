"""Cyclic encoding of dates: the time of day, the weekday and the time of year as points on the unit circle.

A numeric time axis, such as a day counter, has cycles whose periods are given as numbers.
"""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message, check_choice
from vizinho.parsing.dates import SECONDS_PER_DAY
from vizinho.preprocessing.array_checks import check_saved
from vizinho.preprocessing.columns import InputColumn, to_categorical
from vizinho.preprocessing.encoders.base import ColumnEncoder, FeatureGroup, MultiColumnTransformer
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.encoders.temporal import DurationEncoder
from vizinho.preprocessing.scalars import get_value_kind, to_number

#: The choices of the `cycles` parameter: the date itself, or its phase in a cycle.
CycleName = Literal["date", "day", "week", "year"]
DATE_COMPONENTS: tuple[str, ...] = get_args(CycleName)


class Cycle(NamedTuple):
    """A periodic component of a time column."""

    #: In seconds, or in the units of a numeric column.
    period: float
    #: The untranslated name of the phase, which is part of the feature names.
    label: str


CYCLES = {
    "day": Cycle(SECONDS_PER_DAY, gettext_noop("time of day")),
    "week": Cycle(7 * SECONDS_PER_DAY, gettext_noop("weekday")),
    "year": Cycle(365.2425 * SECONDS_PER_DAY, gettext_noop("time of year")),
}

_SECONDS_PER_MINUTE = 60
_SECONDS_PER_HOUR = 3600
#: Sines and cosines are rounded, because their last bits differ between CPUs.
_TRIGONOMETRIC_DECIMALS = 11
#: The phase of a numeric cycle is displayed with this many decimals, which hides the rounding error of `arctan2`.
_PHASE_DECIMALS = 6
_UNIX_EPOCH = dt.datetime(1970, 1, 1)
#: Starts with the weekday of the Unix epoch.
_WEEKDAY_NAMES = (
    gettext_noop("Thursday"),
    gettext_noop("Friday"),
    gettext_noop("Saturday"),
    gettext_noop("Sunday"),
    gettext_noop("Monday"),
    gettext_noop("Tuesday"),
    gettext_noop("Wednesday"),
)
_TIME_OF_DAY_PATTERN = re.compile(
    r"(?P<hours>\d{1,2})"
    r"(?:[:h.]?(?P<minutes>[0-5]\d)(?:[:.](?P<seconds>[0-5]\d)(?:\.\d+)?)?)?"
    r"h? ?(?P<meridiem>am|pm)? ?(?:utc|gmt|z)?"
)


class TimeOfDayEncoder(DurationEncoder):
    """Encodes the values that `parse_time_of_day` accepts as seconds since midnight."""

    kind = "clock"

    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        seconds = parse_time_of_day(value)
        if seconds is None:
            raise self._make_value_error(value)
        return seconds

    def _encode_masked_column(self, column: InputColumn, unseen_categories: list[Any]) -> NDArray:
        # Numbers are hours and must be range-checked, so they are also encoded value by value.
        return super()._encode_masked_column(to_categorical(column), unseen_categories)


@dataclass(frozen=True)
class CyclicEncoder(MultiColumnTransformer):
    """Replaces a date column, and optionally a column with its time of day, by the requested `components`.

    The features are the timestamp itself if "date" is requested, followed by a cosine and a sine for each cycle.
    """

    date: ColumnEncoder
    time_of_day: ColumnEncoder | None
    #: Names from `DATE_COMPONENTS`, such as ("date", "week"), or periods in the units of a numeric column.
    components: tuple[str | float, ...]

    RECORD_KEY = "calendars"

    @property
    def columns(self) -> tuple[ColumnEncoder, ...]:
        if self.time_of_day is None:
            return (self.date,)
        return (self.date, self.time_of_day)

    @property
    def features(self) -> tuple[ColumnEncoder, ...]:
        features: list[ColumnEncoder] = []
        if "date" in self.components:
            features.append(type(self.date)(self.date.name))
        for cycle in self._cycles:
            group_name = self._get_group_name(cycle)
            features.append(NumericEncoder(f"{group_name}, cos"))
            features.append(NumericEncoder(f"{group_name}, sin"))
        return tuple(features)

    def get_feature_groups(self, first_index: int) -> list[FeatureGroup]:
        groups = []
        index = first_index
        if "date" in self.components:
            groups += self.date.get_feature_groups(index)
            index += 1
        for cycle in self._cycles:
            group_name = self._get_group_name(cycle)
            groups.append(FeatureGroup(group_name, [index, index + 1], partial(_format_phase, cycle)))
            index += 2
        return groups

    def transform(self, encoded_columns: Mapping[str, NDArray]) -> list[NDArray]:
        timestamps = np.asarray(encoded_columns[self.date.name], np.float64)
        if self.time_of_day is not None:
            timestamps = timestamps + encoded_columns[self.time_of_day.name]
        features = [timestamps] if "date" in self.components else []
        for cycle in self._cycles:
            times = timestamps
            if cycle in ("week", "year"):
                # Truncate to midnight, so that the weekday and the time of year do not depend on the time of day.
                times = timestamps // SECONDS_PER_DAY * SECONDS_PER_DAY
            period = get_cycle(cycle).period
            angles = 2 * np.pi * (times % period / period)
            features.append(np.cos(angles).round(_TRIGONOMETRIC_DECIMALS))
            features.append(np.sin(angles).round(_TRIGONOMETRIC_DECIMALS))
        return features

    def with_columns(self, encoders: Mapping[str, ColumnEncoder]) -> Self:
        time_of_day = None if self.time_of_day is None else encoders[self.time_of_day.name]
        return type(self)(encoders[self.date.name], time_of_day, self.components)

    def get_state(self) -> list[Any]:
        time_of_day_name = None if self.time_of_day is None else self.time_of_day.name
        return [self.date.name, time_of_day_name, list(self.components)]

    @classmethod
    def restore(cls, entry: Sequence[Any], encoders: Mapping[str, ColumnEncoder]) -> Self:
        date_name, time_of_day_name, components = entry
        check_saved(date_name in encoders and time_of_day_name in (None, *encoders), cls.RECORD_KEY)
        check_saved(encoders[date_name].kind in ("date", "numeric", "duration"), cls.RECORD_KEY)
        check_saved(all(item in DATE_COMPONENTS or _is_period(item) for item in components), cls.RECORD_KEY)
        return cls(encoders[date_name], encoders.get(time_of_day_name), tuple(components))

    @property
    def _cycles(self) -> list[str | float]:
        """The requested cycles in a fixed order, so that the order of `components` has no effect."""
        periods = {component for component in self.components if not isinstance(component, str)}
        return [*(name for name in CYCLES if name in self.components), *sorted(periods)]

    def _get_group_name(self, cycle: str | float) -> str:
        return f"{self.date.name}: {get_cycle(cycle).label}"


def check_component(component: Any) -> str | float:
    """Return a component of the `cycles` parameter, or raise ValueError unless it is a name or a positive period."""
    if _is_period(component):
        return float(component)
    check_choice("cycles", component, DATE_COMPONENTS)
    return component


def get_cycle(cycle: str | float) -> Cycle:
    """Return the cycle that has this name, or this period in the units of a numeric column."""
    return CYCLES[cycle] if isinstance(cycle, str) else Cycle(cycle, f"% {cycle:g}")


def parse_time_of_day(value: Any) -> float | None:
    """Convert a value such as 14, "14:30", "1430 UTC" or "2:30 pm" to seconds since midnight.

    Return None if `value` is not a time of day.
    """
    kind = get_value_kind(value)
    if kind == "duration":
        seconds = to_number(value)
    elif kind == "numeric":
        seconds = to_number(value) * _SECONDS_PER_HOUR
    elif isinstance(value, str) and (match := _TIME_OF_DAY_PATTERN.fullmatch(value.strip().lower())):
        hours = int(match["hours"])
        if match["meridiem"]:
            hours %= 12
        if match["meridiem"] == "pm":
            hours += 12
        minutes = int(match["minutes"] or 0)
        seconds = hours * _SECONDS_PER_HOUR + minutes * _SECONDS_PER_MINUTE + int(match["seconds"] or 0)
    else:
        return None
    return seconds if 0 <= seconds <= SECONDS_PER_DAY else None


def _is_period(component: object) -> bool:
    return isinstance(component, Real) and not isinstance(component, bool) and 0 < float(component) < np.inf


def _format_phase(cycle: str | float, cosine: float, sine: float) -> str | float | None:
    """Format a point on a cycle's unit circle as a time, a weekday, a calendar day or a remainder. None if missing."""
    if np.isnan(cosine):
        return None
    phase = np.arctan2(sine, cosine) / (2 * np.pi) % 1
    if not isinstance(cycle, str):
        return round(phase * cycle, _PHASE_DECIMALS) % cycle
    seconds = phase * CYCLES[cycle].period
    if cycle == "week":
        return gettext(_WEEKDAY_NAMES[round(seconds / SECONDS_PER_DAY) % len(_WEEKDAY_NAMES)])
    timestamp = _UNIX_EPOCH + dt.timedelta(seconds=round(seconds))
    if cycle == "day":
        return f"{timestamp:%H:%M}"
    return Message("about {timestamp:%b} {timestamp.day}", timestamp=timestamp)
