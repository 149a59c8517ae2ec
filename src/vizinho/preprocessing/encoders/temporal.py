"""Encoders of dates and durations."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.i18n.language import gettext_noop
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import SECONDS_PER_DAY, format_period_like, parse_date
from vizinho.parsing.literals import NUMERIC_NA_VALUES
from vizinho.preprocessing.array_checks import Record
from vizinho.preprocessing.columns import (
    InputColumn,
    has_time_zone,
)
from vizinho.preprocessing.encoders.numeric import QuantitativeEncoder
from vizinho.preprocessing.scalars import (
    FeatureKind,
    from_seconds,
)

#: The decimal places of a second that each time unit can store. Other units are rounded to microseconds.
_TIME_UNIT_DECIMALS = {"s": 0, "ms": 3}
_MICROSECOND_DECIMALS = 6
#: The largest encoded values that decode to a time of day, to 64-bit nanoseconds, and to a date in the year 9999.
_MAX_TIME_OF_DAY_SECONDS = 86_399.999_999
_MAX_NANOSECOND_TYPE_SECONDS = 9_223_372_036.854_77
_MAX_DATETIME_SECONDS = 253_402_300_799.999_9


class TemporalEncoder(QuantitativeEncoder):
    """Base class for columns whose values are encoded as seconds."""

    def decode_as(self, encoded: NDArray, dtype: DType, example: Any) -> list[Any]:
        if dtype == nw.Date or type(example) is dt.date:
            midnights = np.rint(encoded / SECONDS_PER_DAY) * SECONDS_PER_DAY
            return [self.decode_value(seconds).date() for seconds in midnights]
        time_unit = getattr(dtype, "time_unit", "")
        rounded = encoded.round(_TIME_UNIT_DECIMALS.get(time_unit, _MICROSECOND_DECIMALS))
        # Rounding must not carry a value beyond the last one that its type can store.
        if dtype == nw.Time or isinstance(example, dt.time):
            rounded = np.minimum(rounded, _MAX_TIME_OF_DAY_SECONDS)
        elif time_unit == "ns":
            rounded = rounded.clip(-_MAX_NANOSECOND_TYPE_SECONDS, _MAX_NANOSECOND_TYPE_SECONDS)
        elif self.kind == "date":
            rounded = np.minimum(rounded, _MAX_DATETIME_SECONDS)
        values = [self.decode_value(seconds) for seconds in rounded]
        if dtype == nw.Time or isinstance(example, dt.time):
            return [(dt.datetime.min + value).time() for value in values]
        if getattr(dtype, "time_zone", None) or getattr(example, "tzinfo", None):
            return [value.replace(tzinfo=dt.UTC) for value in values]
        if isinstance(example, str):
            return [str(value) for value in values]
        return values

    def _decode_observed_value(self, encoded: float) -> dt.datetime | dt.timedelta:
        return from_seconds(encoded, self.kind)


class DurationEncoder(TemporalEncoder):
    """Encodes durations as seconds."""

    kind: ClassVar[FeatureKind] = "duration"

    def get_dtype(self, encoded: NDArray) -> DType:
        return nw.Duration("us")


@dataclass(frozen=True)
class DateEncoder(TemporalEncoder):
    """Encodes dates, timestamps and ISO 8601 strings as seconds since the Unix epoch."""

    has_time_zone: bool | None = field(default=None, kw_only=True)

    kind = "date"

    def get_dtype(self, encoded: NDArray) -> DType:
        observed = encoded[~np.isnan(encoded)]
        return nw.Datetime("us") if (observed % SECONDS_PER_DAY).any() else nw.Date()

    def decode_as(self, encoded: NDArray, dtype: DType, example: Any) -> list[Any]:
        date = parse_date(example) if isinstance(example, str) else None
        if date is None:
            return super().decode_as(encoded, dtype, example)
        # The new text is ISO 8601 with the precision and the separator of `example`.
        if ":" not in example:
            is_month = example == f"{date:%Y-%m}"
            days = super().decode_as(encoded, nw.Date(), None)
            if is_month:
                return [f"{day:%Y-%m}" for day in days]
            return [format_period_like(day, example) or day.isoformat() for day in days]
        separator = "T" if "T" in example else " "
        timespec = "microseconds" if "." in example else "seconds"
        return [value.isoformat(separator, timespec) for value in super().decode_as(encoded, dtype, date)]

    @classmethod
    def _restore_fields(cls, record: Record) -> dict[str, Any]:
        return {"has_time_zone": record.get("zoned")}

    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        if isinstance(value, str):
            date = parse_date(value)
            if date is None and value.strip().lower() in NUMERIC_NA_VALUES:
                return np.nan
            if date is None:
                raise self._make_value_error(value)
            value = date
        return super()._encode_observed_value(value, unseen_categories)

    def _encode_masked_column(self, column: InputColumn, unseen_categories: list[Any]) -> NDArray:
        self._check_time_zone(column)
        return super()._encode_masked_column(column, unseen_categories)

    def _check_time_zone(self, column: InputColumn) -> None:
        """Raise a ValueError if only one of the training column and `column` has a time zone."""
        if self.has_time_zone is None:
            return
        if has_time_zone(column) in (None, self.has_time_zone) or column.missing_mask.all():
            return
        if self.has_time_zone:
            template = gettext_noop(
                "Column {name!r} had a time zone in training, but now has none, so equal clock times may be "
                "different instants. Give both a time zone, or neither."
            )
        else:
            template = gettext_noop(
                "Column {name!r} had no time zone in training, but now has one, so equal clock times may be "
                "different instants. Give both a time zone, or neither."
            )
        raise ValueError(Message(template, name=self.name))
