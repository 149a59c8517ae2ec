"""Formatting of new values, such as imputed ones, in the notation of a column's existing cells."""

import re
from statistics import mode
from typing import NamedTuple

import numpy as np
import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.files.serial_dates import to_serial_numbers
from vizinho.parsing.dates import DateOrder, format_period_like
from vizinho.parsing.literals import MAX_EXACT_INTEGER
from vizinho.parsing.numbers import is_number

#: The prefix, the digits with their separators, and the suffix of an unsigned number.
_NUMBER_PATTERN = re.compile(r"([^\d(.,+\u2212\u2013-]*)(\d[\d.,'\u2019 ]*\d|\d)([^\d)]*)")

#: Candidate strftime formats, in order of preference. Each of `_DATE_SEPARATORS` may replace the hyphens.
_DATE_FORMATS: dict[DateOrder | None, tuple[str, ...]] = {
    None: ("%Y-%m-%d", "%d-%b-%Y", "%d-%B-%Y"),
    "dmy": ("%d-%m-%Y", "%d-%m-%y"),
    "mdy": ("%m-%d-%Y", "%m-%d-%y"),
}
_DATE_SEPARATORS = "-/. "
_TIME_FORMATS = (" %H:%M:%S", " %H:%M", "T%H:%M:%S")

#: The maximum number of existing cells from which a format is inferred.
_MAX_SAMPLE_SIZE = 1_000
#: A column that needs this many decimals or more is formatted with this many significant digits instead.
_MAX_DECIMALS = 10
#: New numbers get this quantile of the existing cells' decimal counts, which ignores a few long cells.
_DECIMAL_COUNT_QUANTILE = 0.9
_ROUNDING_TOLERANCE = 1e-12
_MICROSECONDS_PER_SECOND = 1e6


class _NumberNotation(NamedTuple):
    """The components of a formatted number, such as "R$ ", "1.200", "50" and "" for R$ 1.200,50."""

    prefix: str = ""
    integer_digits: str = ""
    fraction_digits: str = ""
    suffix: str = ""


def is_unparsed_text(cells: pl.Series, column: Column) -> pl.Series:
    """Return a mask of the `cells` that are not a number, a missing-value marker or a sentinel of `column`."""
    text = cells.cast(pl.String).str.strip_chars().fill_null("")
    na_texts = pl.Series(["", *column.gaps, *map(str, column.codes)]).str.to_lowercase()
    is_missing = text.str.to_lowercase().is_in(na_texts.implode())
    is_numeric = pl.select(is_number(pl.lit(text))).to_series()
    return ~(is_numeric | is_missing)


def format_like_cells(
    new_values: pl.Series, values: pl.Series, cells: pl.Series, column: Column, default_decimal: str
) -> pl.Series:
    """Convert `new_values` to the dtype and notation of a column's `cells`.

    Parameters
    ----------
    new_values : polars.Series
        The values to format.
    values : polars.Series
        The typed values that `cells` were read as.
    cells : polars.Series
        The column's unparsed cells.
    column : Column
        How the column was read.
    default_decimal : {".", ","}
        The decimal separator to use if `column` has none.

    Returns
    -------
    new_cells : polars.Series
        One cell for each of `new_values`, with the dtype of `cells`.
    """
    observed = pl.DataFrame({"value": values, "cell": cells}).drop_nulls()
    if column.kind in (ColumnKind.TEXT, ColumnKind.BOOLEAN):
        return _format_categories(new_values, observed)

    sample = observed.gather_every(1 + observed.height // _MAX_SAMPLE_SIZE)
    if column.kind == ColumnKind.NUMBER:
        return _format_numbers(new_values, sample, column, column.decimal or default_decimal)
    if cells.dtype != pl.String:
        return (to_serial_numbers(new_values) if column.has_serial_dates else new_values).cast(cells.dtype)
    example_date, example_cell = sample.row(0)
    if format_period_like(example_date, example_cell) is not None:
        return pl.Series([format_period_like(date, example_cell) for date in new_values])
    return new_values.dt.to_string(_infer_date_format(sample, column))


def _format_categories(new_values: pl.Series, observed: pl.DataFrame) -> pl.Series:
    """Replace each category by its most frequent cell in `observed`."""
    modes = observed.group_by("value", "cell").len().sort("len", "cell").unique("value", keep="last")
    return new_values.replace_strict(modes["value"], modes["cell"], return_dtype=observed["cell"].dtype)


def _infer_date_format(sample: pl.DataFrame, column: Column) -> str:
    """Return the first of the strftime formats that reproduce the most cells in `sample`."""
    time_formats = _TIME_FORMATS if column.kind == ColumnKind.DATETIME else ("",)
    candidates = [
        date_format.replace("-", separator) + time_format
        for separator in _DATE_SEPARATORS
        for date_format in _DATE_FORMATS[column.date_order]
        for time_format in time_formats
    ]
    cells = sample["cell"].str.strip_chars()
    return max(candidates, key=lambda candidate: (sample["value"].dt.to_string(candidate) == cells).sum())


def _format_numbers(new_values: pl.Series, sample: pl.DataFrame, column: Column, decimal: str) -> pl.Series:
    dtype = sample["cell"].dtype
    if not dtype.is_numeric() and dtype != pl.String:
        # The cells are durations, which were read as seconds.
        microseconds = (new_values * _MICROSECONDS_PER_SECOND).cast(pl.Int64)
        return microseconds.cast(pl.Duration("us")).cast(dtype)

    if dtype.is_integer() and new_values.dtype.is_integer():
        return new_values.cast(dtype)
    if dtype == pl.String and new_values.dtype.is_integer() and (new_values.abs() >= MAX_EXACT_INTEGER).any():
        # These integers are too large for the conversion to Float64 below, which would round them.
        return new_values.cast(pl.String)

    # Convert fractions back to percentages.
    scale = 10**-column.power if dtype == pl.String else 1
    new_values = new_values.cast(pl.Float64) * scale
    decimal_count = _count_required_decimals(sample["value"].cast(pl.Float64) * scale)
    if dtype != pl.String:
        if decimal_count is not None:
            new_values = new_values.round(decimal_count)
        return new_values.cast(dtype)
    if decimal_count is None:
        suffix = "%" if column.power else ""
        return pl.Series(
            [f"{value:.{_MAX_DECIMALS}g}".replace(".", decimal) + suffix for value in new_values]
        )
    return _format_fixed_point(new_values, sample["cell"], decimal_count, decimal)


def _count_required_decimals(values: pl.Series) -> int | None:
    """Return the fewest decimals that represent `values`, or None if they need `_MAX_DECIMALS` or more."""
    for decimal_count in range(_MAX_DECIMALS):
        if np.allclose(values.round(decimal_count), values, rtol=_ROUNDING_TOLERANCE, atol=0):
            return decimal_count
    return None


def _format_fixed_point(
    new_values: pl.Series, cells: pl.Series, default_decimal_count: int, decimal: str
) -> pl.Series:
    """Format `new_values` with the unit, thousands separator and typical decimal count of `cells`."""
    notations = []
    for cell in cells:
        match = _NUMBER_PATTERN.fullmatch(cell.strip())
        if match:
            prefix, digits, suffix = match.groups()
            integer_digits, _, fraction_digits = digits.partition(decimal)
            notations.append(_NumberNotation(prefix, integer_digits, fraction_digits, suffix))

    if notations:
        # The longest integer part is the most likely to contain a thousands separator.
        template = max(notations, key=lambda notation: len(notation.integer_digits))
        # Use the most frequent prefix and suffix, so that a rare flag or bound, as in "8.9*" or "<5", is not copied.
        prefix, suffix = mode((notation.prefix, notation.suffix) for notation in notations)
        template = template._replace(prefix=prefix, suffix=suffix)
        decimal_counts = [len(notation.fraction_digits) for notation in notations]
        decimal_count = int(np.quantile(decimal_counts, _DECIMAL_COUNT_QUANTILE, method="higher"))
    else:
        template = _NumberNotation()
        decimal_count = default_decimal_count
    thousands_separator = re.sub(r"\d", "", template.integer_digits)[:1]
    translation = str.maketrans({".": decimal, ",": thousands_separator})
    texts = (f"{value:z,.{decimal_count}f}".translate(translation) for value in new_values)
    return pl.Series([template.prefix + text + template.suffix for text in texts])
