"""Conversion of a column's cells to typed values, as its `Column` specifies."""

import polars as pl

from vizinho.files.categories import TRUE_CATEGORY
from vizinho.files.column import Column, ColumnKind
from vizinho.files.na_values import mask_na_values
from vizinho.files.raw_table import Batch
from vizinho.files.serial_dates import parse_serial_dates
from vizinho.parsing.dates import DEFAULT_FIRST_YEAR, mask_unrepresentable, parse_dates
from vizinho.parsing.literals import MAX_EXACT_INTEGER, TEXT_NA_VALUES
from vizinho.parsing.numbers import (
    extract_suffix,
    get_bound_offset,
    parse_durations,
    parse_long_integers,
    parse_numbers,
)
from vizinho.parsing.spelling import normalize_text, normalize_value_text

#: 12.3 / 100 is not the float nearest to 0.123, so converted percentages are rounded to this many decimals.
_PERCENTAGE_DECIMALS = 15
#: The dtypes of integer columns, in order of preference, with their ranges.
_INTEGER_RANGES = {pl.Int64: (-(2**63), 2**63 - 1), pl.UInt64: (0, 2**64 - 1)}


def convert_column(
    column: Column, batch: Batch, native_values: pl.Series | None = None, all_native: bool = True
) -> pl.Series:
    """Return the typed values of `column` in `batch`, with null for missing values.

    Parameters
    ----------
    column : Column
        Specifies how to read the cells.
    batch : Batch
        The rows to convert.
    native_values : polars.Series, optional
        The numbers that `extract_native_numbers` has already parsed. A numeric column requires them.
    all_native : bool, default=True
        Whether the column has no numbers besides `native_values`.
    """
    header = column.name_in_file
    match column.kind:
        case ColumnKind.NUMBER if native_values is not None:
            values = native_values
            if not all_native:
                values = _parse_remaining_numbers(column, batch.get_text(header), native_values)
            values = _cast_numbers(column, values, batch.get_cells(header))
        case ColumnKind.DATE | ColumnKind.DATETIME:
            values = _convert_dates(column, batch)
        case ColumnKind.BOOLEAN:
            values = _convert_booleans(column, batch.get_text(header))
        case ColumnKind.TEXT:
            values = _convert_text(column, batch.get_text(header))
        case _:
            values = pl.repeat(None, len(batch), dtype=pl.Float64, eager=True)
    values = mask_na_values(values, column).alias(column.name)
    return values if column.order is None else values.cast(pl.Enum(column.order))


def select_integer_dtype(low: float, high: float) -> type[pl.DataType] | None:
    """Return the dtype of a column of integers from `low` to `high`, or None if they need more than 64 bits."""
    for dtype, (min_value, max_value) in _INTEGER_RANGES.items():
        if min_value <= low and high <= max_value:
            return dtype
    return None


def convert_stored_dates(cells: pl.Series) -> pl.Series:
    """Return a Date or Datetime series in UTC without a time zone, with null outside the years 1 to 9999."""
    if isinstance(cells.dtype, pl.Datetime):
        # The physical value of a time is in UTC.
        cells = cells.to_physical().cast(pl.Datetime(cells.dtype.time_unit))
        if cells.dtype == pl.Datetime("ns"):
            # Nanosecond timestamps span only the years 1677 to 2262, so none needs masking.
            return cells
    timestamp = mask_unrepresentable(pl.first()).cast(pl.Datetime("us"))
    return cells.to_frame().select(timestamp).to_series()


def _parse_remaining_numbers(column: Column, cells: pl.Series, native_values: pl.Series) -> pl.Series:
    """Fill the nulls of `native_values` by parsing the corresponding `cells` with the full number grammar."""
    frame = pl.DataFrame({"native_value": native_values, "text": cells}).with_row_index()
    remaining_cells = frame.filter(pl.col("native_value").is_null() & pl.col("text").is_not_null())
    text = pl.col("text")
    texts = remaining_cells.select(normalize_value_text(text))
    if column.suffixes:
        suffix = extract_suffix(text)
        texts = texts.select(
            text.str.strip_suffix(pl.when(suffix.is_in(column.suffixes)).then(suffix)).fill_null(text)
        )
    # Among integers, <5 is 4 and >12 is 13. Adding a column of zeros also turns "-0.00" into 0.0, whereas
    # polars would skip the addition of a literal 0.
    bound_offset = get_bound_offset(text) * int(column.whole)
    values = texts.select(parse_numbers(text, column.decimal or ".") + bound_offset).to_series()
    if values.has_nulls():
        values = values.fill_null(texts.select(parse_durations(text)).to_series())
    return native_values.clone().scatter(remaining_cells["index"], values)


def _cast_numbers(column: Column, values: pl.Series, cells: pl.Series) -> pl.Series:
    """Convert percentages to fractions, and integral floats to integers unless the file declares floats."""
    if column.power:
        return (values / 100).round(_PERCENTAGE_DECIMALS)
    if not column.whole or cells.dtype.is_float():
        return values
    low = column.low or 0
    high = column.high or 0
    dtype = select_integer_dtype(low, high) or pl.Int64
    if cells.dtype.is_integer():
        return cells.cast(dtype, strict=False)

    integers = values.cast(dtype, strict=False)
    if max(-low, high) < MAX_EXACT_INTEGER:
        return integers
    # These values were rounded when they were parsed as floats.
    long_indices = (values.abs() >= MAX_EXACT_INTEGER).arg_true()
    return integers.scatter(
        long_indices, parse_long_integers(cells.gather(long_indices)).cast(dtype, strict=False)
    )


def _convert_dates(column: Column, batch: Batch) -> pl.Series:
    cells = batch.get_cells(column.name_in_file)
    if cells.dtype in (pl.Date, pl.Datetime):
        timestamps = convert_stored_dates(cells)
    else:
        timestamps = _parse_date_cells(column, batch.get_text(column.name_in_file))
    return timestamps.dt.date() if column.kind == ColumnKind.DATE else timestamps


def _parse_date_cells(column: Column, cells: pl.Series) -> pl.Series:
    def parse_cells(texts: pl.Series) -> pl.Series:
        normalized_texts = texts.to_frame().select(normalize_value_text(pl.col("text"))).to_series()
        dates = parse_dates(normalized_texts, column.first_year or DEFAULT_FIRST_YEAR)
        timestamps = dates[column.date_order or "dmy"]
        if not column.has_serial_dates:
            return timestamps
        return timestamps.fill_null(pl.select(parse_serial_dates(pl.lit(normalized_texts))).to_series())

    distinct_cells = cells.unique()
    # Parsing only the distinct cells is faster if enough of them repeat to offset the lookup.
    if 2 * len(distinct_cells) > len(cells):
        return parse_cells(cells)
    distinct_timestamps = parse_cells(distinct_cells)
    return cells.replace_strict(distinct_cells, distinct_timestamps, return_dtype=distinct_timestamps.dtype)


def _convert_booleans(column: Column, cells: pl.Series) -> pl.Series:
    categories = cells.replace_strict(column.spellings, default=None, return_dtype=pl.String)
    return categories == TRUE_CATEGORY


def _convert_text(column: Column, cells: pl.Series) -> pl.Series:
    if column.verbatim:
        return cells
    if column.levels is None:
        text = pl.col("text")
        frame = cells.to_frame("text").select(normalize_text(text))
        return frame.select(pl.when(~text.is_in(list(TEXT_NA_VALUES))).then(text)).to_series()
    if not column.spellings and cells.is_in(column.levels).all():
        return cells
    # A cell that is neither a category nor a variant of one is a missing value.
    category_by_cell = {category: category for category in column.levels} | column.spellings
    return cells.replace_strict(category_by_cell, default=None, return_dtype=pl.String)
