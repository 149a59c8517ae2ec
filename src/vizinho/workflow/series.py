"""Present the columns of a table as typed polars series, for screening and reporting.

No type is inferred here. `vizinho.preprocessing.columns` infers it, exactly as it does for the estimators.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.i18n.formatting import format_label
from vizinho.parsing.dates import parse_date
from vizinho.parsing.literals import MAX_EXACT_INTEGER, parse_number
from vizinho.preprocessing.columns import (
    MISSING_CODE,
    CategoricalColumn,
    InputColumn,
    NumericColumn,
    declare_categorical,
    infer_value_kind,
    mask_sentinels,
    parse_text_column,
)
from vizinho.preprocessing.scalars import to_number
from vizinho.preprocessing.tables import InputTable

MICROSECONDS_PER_SECOND = 1e6

#: The metadata of a text column with more categories than this does not list them.
_MAX_LISTED_CATEGORIES = 10_000
#: A test on this many leading rows often makes a pass over the whole column unnecessary.
_HEAD_ROW_COUNT = 100


def read_series(
    table: InputTable, index: int, name: str, *, is_categorical: bool, na_values: Collection[object]
) -> pl.Series:
    """Read column `index` of `table` as the series `name`, with null in place of `na_values`.

    If `is_categorical`, the result is text or boolean whatever the column's dtype.
    """
    native = table.native
    if isinstance(native, pl.DataFrame) and not na_values:
        series = native.to_series(index)
        if series.dtype == pl.String and (is_categorical or _has_unparsable_head(series)):
            return series  # Listing the categories of a million ids would take seconds.

    column = mask_sentinels(table.get_column(index), na_values)
    column = declare_categorical(column) if is_categorical else parse_text_column(column)
    return to_series(name, column)


def to_series(name: str, column: InputColumn) -> pl.Series:
    """Convert `column` to an integer, Float64, Datetime, Boolean or String series.

    Missing and infinite values become null, durations become seconds, and values of mixed kinds become text.
    """
    if isinstance(column, NumericColumn):
        return _numbers_to_series(name, column)
    kind = infer_value_kind(column)
    if kind == "boolean":
        return _decode_rows(pl.Series(name, map(bool, column.categories), pl.Boolean), column)
    if kind is None or kind == "nominal":
        return _decode_rows(pl.Series(name, map(format_label, column.categories), pl.String), column)
    if kind == "numeric" and _holds_long_integers(column.categories):
        integers = pl.Series(name, list(map(int, column.categories)), pl.Int128)
        return _decode_rows(integers.shrink_dtype(), column)
    numbers = column.expand([to_number(category) for category in column.categories])
    return _numbers_to_series(name, NumericColumn(numbers, kind))


def is_long_integer_series(series: pl.Series) -> bool:
    """Return whether most of `series` are integers that a conversion to float64 could merge, or any needs 128 bits."""
    if not series.dtype.is_integer():
        return False
    if series.dtype == pl.Int128:
        return True
    extremes = pl.Series([series.min(), series.max()], dtype=series.dtype)
    return _count_long_integers(extremes) > 0 and 2 * _count_long_integers(series) > series.count()


def find_parsable_text(table: pl.DataFrame) -> list[str]:
    """Return the text columns that an estimator might parse as numbers or dates, unless they are categorical."""
    return [series.name for series in table if series.dtype == pl.String and not _has_unparsable_head(series)]


def describe_series(series: pl.Series) -> Column:
    """Return the metadata of a result of `to_series`. It has none of the details of a file's notation."""
    if series.dtype == pl.String:
        categories = series.drop_nulls().unique()
        if len(categories) > _MAX_LISTED_CATEGORIES:
            return Column(series.name, ColumnKind.TEXT)
        return Column(series.name, ColumnKind.TEXT, levels=categories.sort().to_list())
    if series.dtype.is_numeric():
        return Column(
            series.name,
            ColumnKind.NUMBER,
            low=_to_optional_float(series.min()),
            high=_to_optional_float(series.max()),
            whole=series.dtype.is_integer(),
        )
    if series.dtype == pl.Boolean:
        return Column(series.name, ColumnKind.BOOLEAN)
    is_midnight = series.dt.truncate("1d") == series
    return Column(series.name, ColumnKind.DATE if is_midnight.all() else ColumnKind.DATETIME)


def to_microseconds(seconds: pl.Series) -> pl.Series:
    """Round `seconds` to integer microseconds, which can be cast to Datetime or Duration."""
    return (seconds * MICROSECONDS_PER_SECOND).round().cast(pl.Int64)


def _to_optional_float(number: Any) -> float | None:
    return None if number is None else float(number)


def _has_unparsable_head(strings: pl.Series) -> bool:
    """Return whether the leading rows prove that `parse_text_column` leaves `strings` as text."""
    texts = strings.head(_HEAD_ROW_COUNT).drop_nulls()
    return any(parse_number(text) is None and parse_date(text) is None for text in texts)


def _count_long_integers(integers: pl.Series) -> int:
    return int((integers.cast(pl.Float64).abs() >= MAX_EXACT_INTEGER).sum())


def _holds_long_integers(categories: list[Any]) -> bool:
    """Return whether `categories` are integers that fit Int128, and that a conversion to float64 could merge."""
    if not all(isinstance(category, int | np.integer) for category in categories):
        return False
    return MAX_EXACT_INTEGER < max((abs(int(category)) for category in categories), default=0) < 2**127


def _decode_rows(categories: pl.Series, column: CategoricalColumn) -> pl.Series:
    """Return each row's entry of `categories`, with null for a missing value."""
    return categories.gather(pl.Series(column.codes, dtype=pl.Int64).replace(MISSING_CODE, None))


def _numbers_to_series(name: str, column: NumericColumn) -> pl.Series:
    values = column.values
    if values.dtype.kind != "f":
        return pl.Series(name, values)
    is_infinite = np.isinf(values)
    if is_infinite.any():
        values = np.where(is_infinite, np.nan, values)
    series = pl.Series(name, values, pl.Float64, nan_to_null=True)
    if column.kind == "date":
        return to_microseconds(series).cast(pl.Datetime("us"))
    if _are_exact_integers(series.head(_HEAD_ROW_COUNT)) and _are_exact_integers(series):
        return series.cast(pl.Int64)
    return series


def _are_exact_integers(series: pl.Series) -> bool:
    return (series.floor() == series).all() and not (series.abs() > MAX_EXACT_INTEGER).any()
