"""One column of input, in a form that does not depend on the data frame library."""

import datetime as dt
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.parsing.dates import infer_dates, parse_date
from vizinho.parsing.literals import MAX_EXACT_INTEGER, parse_number
from vizinho.preprocessing.scalars import FeatureKind, from_seconds, get_value_kind

#: The code of a missing value in a `CategoricalColumn`. As an index, it selects an appended last element.
MISSING_CODE = -1

_LEADING_ZERO = re.compile("0[0-9]")
#: A column is parsed as numeric text only if there is a string among this many first categories.
_TEXT_SAMPLE_SIZE = 50


class NumericColumn(NamedTuple):
    """A column of numbers, dates or durations, with NaN for missing values.

    Dates are seconds since 1970 in UTC, and durations are seconds.
    """

    values: NDArray
    kind: FeatureKind
    #: The original time zone of dates.
    time_zone: str | None = None

    @property
    def row_count(self) -> int:
        return len(self.values)

    @property
    def missing_mask(self) -> NDArray[np.bool_]:
        return np.isnan(self.values)

    def take(self, indices: NDArray) -> "NumericColumn":
        return self._replace(values=self.values[indices])


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded column of Python objects of any type.

    Row `i` holds `categories[codes[i]]`, or is missing if `codes[i]` is `MISSING_CODE`.
    """

    codes: NDArray[np.integer]
    categories: list[Any]
    #: Whether the dtype or the user declared the column categorical.
    is_declared: bool = False
    #: All the categories of an ordered dtype, in order.
    ordered_categories: list[Any] | None = None

    @property
    def row_count(self) -> int:
        return len(self.codes)

    @property
    def missing_mask(self) -> NDArray[np.bool_]:
        return self.codes < 0

    def take(self, indices: NDArray) -> "CategoricalColumn":
        return self._replace(codes=self.codes[indices])

    def expand(self, category_values: Collection[float]) -> NDArray[np.float64]:
        """Return the element of `category_values` for each row's category, or NaN for a missing value."""
        return np.array([*category_values, np.nan])[self.codes]


type InputColumn = NumericColumn | CategoricalColumn


def has_long_integers(values: NDArray) -> bool:
    """Return whether `values` are integers that a conversion to float64 could merge."""
    if values.dtype.kind not in "iu" or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > MAX_EXACT_INTEGER


def may_have_rounded_integers(array: NDArray) -> bool:
    """Return whether `array`, which was converted from integers, has floats too large to be exact."""
    return array.dtype.kind == "f" and bool((np.abs(array) >= MAX_EXACT_INTEGER).any())


def to_categorical(column: InputColumn) -> CategoricalColumn:
    """Return the column with each distinct value as a category. Dates and durations become Python objects."""
    if isinstance(column, CategoricalColumn):
        return column
    unique_values, codes = np.unique(column.values, return_inverse=True)
    is_observed = ~np.isnan(unique_values)
    categories = unique_values[is_observed].tolist()
    if column.kind != "numeric":
        categories = [from_seconds(seconds, column.kind) for seconds in categories]
    if column.time_zone:
        categories = [timestamp.replace(tzinfo=dt.UTC) for timestamp in categories]
    # NaN sorts last, so removing it shifts no other code.
    return CategoricalColumn(np.where(is_observed[codes], codes, MISSING_CODE), categories)


def declare_categorical(column: InputColumn) -> CategoricalColumn:
    """Return the column as categories that type inference must not reinterpret."""
    return to_categorical(column)._replace(is_declared=True)


def drop_categories(column: CategoricalColumn, is_kept: NDArray[np.bool_]) -> CategoricalColumn:
    """Return the column with only the categories where `is_kept` is True. Other rows become missing."""
    new_codes = np.where(is_kept, np.cumsum(is_kept) - 1, MISSING_CODE)
    return column._replace(
        codes=np.append(new_codes, MISSING_CODE)[column.codes],
        categories=[category for category, keep in zip(column.categories, is_kept, strict=True) if keep],
    )


def mask_sentinels(column: InputColumn, sentinels: Collection[Any]) -> InputColumn:
    """Return the column with every value in `sentinels`, such as -999, replaced by a missing value."""
    if not sentinels:
        return column
    if isinstance(column, NumericColumn) and has_long_integers(column.values):
        column = to_categorical(column)
    if isinstance(column, NumericColumn):
        values = column.values
        if values.dtype.kind != "f":
            values = values.astype(np.float64)
        numeric_sentinels = [value for value in sentinels if get_value_kind(value) == "numeric"]
        is_sentinel = np.isin(values, np.array(numeric_sentinels, values.dtype))
        return column._replace(values=np.where(is_sentinel, np.nan, values))

    is_kept = np.array([category not in sentinels for category in column.categories], bool)
    masked = drop_categories(column, is_kept)
    if column.ordered_categories is None:
        return masked
    order = [category for category in column.ordered_categories if category not in sentinels]
    return masked._replace(ordered_categories=order)


def parse_text_column(column: InputColumn) -> InputColumn:
    """Parse a text column if all its values are decimal numbers, or all are dates.

    Return any other column unchanged.
    """
    if isinstance(column, NumericColumn) or column.is_declared:
        return column
    numbers = parse_numeric_categories(column.categories)
    if numbers is not None:
        return NumericColumn(column.expand(numbers), "numeric")
    if not all(isinstance(category, str) for category in column.categories):
        return column
    dates = infer_dates(column.categories)
    if dates is None:
        return column
    is_observed = np.array([date is not None for date in dates], bool)
    return drop_categories(column._replace(categories=dates), is_observed)


def parse_numeric_categories(categories: list[Any]) -> list[float] | None:
    """Return the categories as floats if they are measurements written as text, or else None.

    Each must be a number or a spelling of a missing value. At least one must be text with a decimal point,
    because integers alone may be category codes.
    """
    if not any(isinstance(category, str) for category in categories[:_TEXT_SAMPLE_SIZE]):
        return None
    numbers = []
    has_decimal_point = False
    for category in categories:
        if isinstance(category, str):
            number = parse_number(category)
            if number is None or _LEADING_ZERO.match(category):  # "038.9" is a category code.
                return None
            if "." in category and not math.isnan(number):
                has_decimal_point = True
        elif get_value_kind(category) == "numeric":
            number = float(category)
        else:
            return None
        numbers.append(number)

    observed = [number for number in numbers if not math.isnan(number)]
    # Distinct strings with the same numeric value, such as "1.1" and "1.10", must be category codes.
    has_collision = len(set(observed)) < len(observed)
    return numbers if has_decimal_point and not has_collision else None


def infer_value_kind(column: CategoricalColumn) -> FeatureKind | None:
    """Return the kind of an unordered column from the types of its values, or None if they are incompatible."""
    kinds = {get_value_kind(category) for category in column.categories}
    if kinds == {"boolean"}:
        return "boolean"
    if column.is_declared or kinds <= {"nominal", "boolean"}:
        return "nominal"
    if kinds == {"numeric", "boolean"}:
        return "numeric"
    return kinds.pop() if len(kinds) == 1 else None


def has_time_zone(column: InputColumn) -> bool | None:
    """Return whether a column of dates has a time zone.

    Return None for UTC, since those values are encoded identically with and without it.
    """
    if isinstance(column, NumericColumn):
        time_zones = {column.time_zone}
    else:
        time_zones = {_get_time_zone_name(category) for category in column.categories}
    if time_zones - {None} == {"UTC"}:
        return None
    return any(time_zones)


def _get_time_zone_name(value: object) -> str | None:
    if isinstance(value, str):
        # As in a file, text with an offset is an instant in UTC.
        return "UTC" if getattr(parse_date(value), "tzinfo", None) else None
    time_zone = getattr(value, "tzinfo", None)
    return None if time_zone is None else str(time_zone)
