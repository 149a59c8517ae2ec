"""Classify, convert and sort single values from Python, NumPy or pandas."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np

#: The kind of a column, as model files store it. "clock" is a time of day.
FeatureKind = Literal["numeric", "date", "duration", "boolean", "nominal", "ordinal", "clock"]

_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or `pandas.NA`."""
    if value is None:
        return True
    is_unequal = value != value
    # A comparison with `pandas.NA` returns `pandas.NA`, which has no truth value.
    if is_unequal is value and value is not False:
        return True
    return bool(is_unequal)


def get_value_kind(value: object) -> FeatureKind:
    """Return the kind of a column that holds values like this one."""
    if isinstance(value, str):
        return "nominal"
    if isinstance(value, bool | np.bool_):
        return "boolean"
    if isinstance(value, dt.timedelta | np.timedelta64 | dt.time):
        return "duration"
    if isinstance(value, Real | Decimal):
        return "numeric"
    if isinstance(value, dt.date | np.datetime64) or _is_pandas_period(value):
        return "date"
    return "nominal"


def to_number(value: Any) -> float:
    """Convert a number, boolean, date or duration to a float.

    A date becomes seconds since 1970 in UTC, a duration seconds, and a time of day seconds since midnight.
    """
    if _is_pandas_period(value):
        value = value.to_timestamp()
    if hasattr(value, "to_timedelta64"):  # Keep the nanoseconds of a `pandas.Timedelta`.
        value = value.to_timedelta64()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(to_seconds(value))

    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value.replace(tzinfo=None))
    if isinstance(value, dt.datetime):
        value = value - (_EPOCH if value.tzinfo is None else _UTC_EPOCH)
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    if isinstance(value, dt.timedelta):
        return value / dt.timedelta(seconds=1)
    return float(value)


def to_seconds(times: Any) -> Any:
    """Convert a NumPy scalar or array of datetime64 (counted from 1970) or timedelta64 to float seconds."""
    if times.dtype.kind == "M":
        times = times.astype("datetime64[us]") - np.datetime64(0, "us")
    return times / np.timedelta64(1, "s")


def from_seconds(seconds: float, kind: FeatureKind) -> dt.datetime | dt.timedelta:
    """Invert `to_number` for the kinds "date" and "duration"."""
    duration = dt.timedelta(seconds=float(seconds))
    return duration if kind == "duration" else _EPOCH + duration


def sort_values(values: Iterable[Any]) -> list[Any]:
    """Sort by kind and then by value, or by `repr` if the values are not comparable.

    NumPy numbers, booleans and strings are returned as Python objects.
    """
    python_values = [
        value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values
    ]
    try:
        return sorted(python_values, key=lambda value: (get_value_kind(value), value))
    except TypeError:
        return sorted(python_values, key=repr)


def _is_pandas_period(value: object) -> bool:
    return hasattr(value, "to_timestamp")
