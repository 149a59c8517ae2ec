"""Accumulation of each column's `ColumnProfile` over batches of cells, in bounded memory.

Native numbers, which the file stores as numbers or which a plain cast parses, take a fast path. The remaining cells
are deduplicated into a frame with the columns `column_name`, `text`, `row_number` (of the first occurrence) and
`cell_count`. That frame is the argument `cells` of the functions that update several `profiles`.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from vizinho.files.column_profile import (
    MAX_SUFFIXES,
    MAX_TEXT_EXAMPLES,
    CellSummary,
    ColumnProfile,
    DateFormat,
    DateValidity,
    NumberFormat,
    add_summary,
)
from vizinho.files.conversion import convert_stored_dates
from vizinho.files.limits import MAX_CATEGORIES
from vizinho.files.raw_table import Batch, Cell, cast_to_text
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import (
    DATE_ORDERS,
    SECONDS_PER_DAY,
    DateOrder,
    list_seasons,
    parse_date_fields,
)
from vizinho.parsing.literals import BOOLEAN_LITERALS, MAX_EXACT_INTEGER, NUMERIC_NA_VALUES
from vizinho.parsing.numbers import (
    DecimalSeparator,
    NumberStyle,
    cast_numbers,
    detect_number_style,
    extract_suffix,
    extract_unit,
    has_suffix,
    is_bound,
    is_duration,
    is_number,
    parse_durations,
    parse_long_integers,
    parse_numbers,
)
from vizinho.parsing.spelling import normalize_value_text

#: The number of leading rows of a batch that fast preliminary checks examine.
_SAMPLE_ROW_COUNT = 40
_MICROSECONDS_PER_SECOND = 1e6
#: A missing value with flags, as Eurostat writes it: ": c".
_FLAGGED_NA_PATTERN = "^: ?[a-z]{1,3}$"


#: The dates that are summarized under each order. Only ambiguous dates are summarized under both.
_VALIDITIES_BY_ORDER: dict[DateOrder, list[DateValidity]] = {
    "dmy": [DateValidity.ORDER_INDEPENDENT, DateValidity.AMBIGUOUS, DateValidity.DAY_FIRST_ONLY],
    "mdy": [DateValidity.AMBIGUOUS, DateValidity.MONTH_FIRST_ONLY],
}


class SeparatorExample(NamedTuple):
    """A cell that is a number under only one decimal separator."""

    separator: DecimalSeparator
    cell: Cell


class NativeNumbers(NamedTuple):
    """The numbers of a batch that the file stores as numbers, or that a fast cast parses unambiguously."""

    values: dict[str, pl.Series]
    """The Float64 values by column name, with null for all other cells."""
    separator_examples: dict[str, SeparatorExample]
    """For each column that was cast with a decimal separator, the cell that determined the separator."""


def extract_native_numbers(batch: Batch, column_names: list[str]) -> NativeNumbers:
    """Return the native numbers in the columns `column_names` of `batch`."""
    if not column_names:
        return NativeNumbers({}, {})
    if batch.stored_numbers is not None:
        return NativeNumbers({name: batch.stored_numbers[name] for name in column_names}, {})

    texts = [batch.get_text(name) for name in column_names]
    examples = _find_separator_examples(batch, column_names, texts)
    casts = []
    for column_index, name in enumerate(column_names):
        separator = examples[name].separator if name in examples else None
        casts.append(cast_numbers(pl.nth(column_index), separator))
    # A lazy frame evaluates each common subexpression only once.
    frame = pl.LazyFrame({str(column_index): text for column_index, text in enumerate(texts)})
    values = frame.select(casts).collect()
    return NativeNumbers(dict(zip(column_names, values, strict=True)), examples)


def _find_separator_examples(
    batch: Batch, column_names: list[str], texts: list[pl.Series]
) -> dict[str, SeparatorExample]:
    """Return each column's first cell with an unambiguous decimal separator among the leading rows."""
    row_count = min(_SAMPLE_ROW_COUNT, len(batch))
    # Stack the samples of all columns, so that one query serves a table of any width.
    stacked_cells = pl.concat([text.head(row_count) for text in texts]).to_frame("text").with_row_index()
    first_matches = (
        stacked_cells.with_columns(style=detect_number_style(pl.col("text")))
        .filter(pl.col("style").is_in([NumberStyle.POINT.value, NumberStyle.COMMA.value]))
        .filter((pl.col("index") // row_count).is_first_distinct())
    )
    examples = {}
    for stacked_index, text, style in first_matches.iter_rows():
        column_index, row_index = divmod(stacked_index, row_count)
        separator: DecimalSeparator = "." if style == NumberStyle.POINT else ","
        cell = Cell(batch.row_numbers[row_index], text)
        examples[column_names[column_index]] = SeparatorExample(separator, cell)
    return examples


def update_profiles(
    profiles: Mapping[str, ColumnProfile], batch: Batch, native_numbers: NativeNumbers
) -> None:
    """Add the cells of `batch` to `profiles`, for each column of `native_numbers`."""
    remaining_cells = []
    for name, values in native_numbers.values.items():
        profile = profiles[name]
        column_cells = batch.get_cells(name)
        if column_cells.dtype.is_decimal() and not profile.has_rounded_decimals:
            profile.has_rounded_decimals = _has_rounded_decimals(column_cells)
        if column_cells.dtype in (pl.Date, pl.Datetime):
            _add_stored_dates(profile, column_cells, batch.row_numbers)
            continue
        if values.null_count() < len(values):
            _add_native_numbers(profile, batch, name, native_numbers)
        if values.null_count() > column_cells.null_count():
            remaining_cells.append(_count_remaining_cells(batch, name, values))
    if not remaining_cells:
        return

    # One frame holds the distinct cells of all columns, so the number of queries is independent of the width.
    text = pl.col("text")
    cells = pl.concat(remaining_cells).with_columns(is_number=is_number(text) | is_duration(text)).collect()
    _add_formatted_numbers(profiles, cells.filter("is_number"))
    non_numbers = cells.filter(~pl.col("is_number"))
    non_numbers = non_numbers.hstack(parse_date_fields(non_numbers["text"]))
    is_date = pl.any_horizontal(pl.col(DATE_ORDERS).is_not_null())
    _add_dates(profiles, non_numbers.filter(is_date))
    _add_texts(profiles, non_numbers.filter(~is_date))


def count_distinct_cells(batches: Iterable[Batch], column_names: list[str]) -> dict[str, Counter[str] | None]:
    """Count each distinct cell by column. A column with more than `MAX_CATEGORIES` of them gets None."""
    if not column_names:
        return {}
    counters: dict[str, Counter[str] | None] = {name: Counter() for name in column_names}
    for batch in batches:
        for name, counter in counters.items():
            if counter is None:
                continue
            batch_counts = (
                batch.get_text(name).to_frame().lazy().drop_nulls().group_by("text").len().collect()
            )
            if batch_counts.height <= MAX_CATEGORIES:
                counter.update(dict(batch_counts.iter_rows()))
            if max(batch_counts.height, len(counter)) > MAX_CATEGORIES:
                counters[name] = None
    return counters


def _count_remaining_cells(batch: Batch, column_name: str, native_values: pl.Series) -> pl.LazyFrame:
    """Return the distinct non-null cells of a column that are not native numbers.

    The result has the columns `text` (normalized), `row_number` (of the first occurrence), `cell_count`
    and `column_name`.
    """
    cells = pl.LazyFrame(
        {"text": batch.get_text(column_name), "row_number": batch.row_numbers, "value": native_values}
    )
    return (
        cells.filter(pl.col("value").is_null() & pl.col("text").is_not_null())
        .group_by("text")
        .agg(pl.col("row_number").min(), cell_count=pl.len())
        .with_columns(column_name=pl.lit(column_name), text=normalize_value_text(pl.col("text")))
    )


def _add_native_numbers(
    profile: ColumnProfile, batch: Batch, column_name: str, native_numbers: NativeNumbers
) -> None:
    """Add one column's native numbers, of which there is at least one, to its `profile`."""
    values = native_numbers.values[column_name]
    example = native_numbers.separator_examples.get(column_name)
    if example is None:
        style = NumberStyle.INTEGER
        row_index = _find_first_non_null(values)
        first_cell = Cell(batch.row_numbers[row_index], str(batch.get_cells(column_name)[row_index]))
    else:
        style = NumberStyle.POINT if example.separator == "." else NumberStyle.COMMA
        first_cell = example.cell

    was_cast_to_integer = batch.stored_numbers is None and example is None
    is_integer = was_cast_to_integer or _are_all_integers(values)
    min_value, max_value = _compute_range(values)
    if max(-min_value, max_value) >= MAX_EXACT_INTEGER:
        cells = batch.get_cells(column_name)
        is_stored_float = batch.stored_numbers is not None and not (
            cells.dtype.is_integer() or cells.dtype.is_decimal()
        )
        if is_stored_float:
            profile.has_long_float = True
        else:
            _add_long_numbers(profile, cells.filter(values.abs() >= MAX_EXACT_INTEGER))
    if min_value == -math.inf or max_value == math.inf:
        finite_values = values.filter(values.is_finite())
        min_value, max_value = _compute_range(finite_values)
        is_integer = _are_all_integers(finite_values)
        row_index = values.is_infinite().arg_true()[0]
        if profile.infinite_cell is None:
            profile.infinite_cell = Cell(batch.row_numbers[row_index], batch.get_text(column_name)[row_index])

    summary = CellSummary(len(values) - values.null_count(), first_cell, min_value, max_value, is_integer)
    add_summary(profile.numbers, NumberFormat(style, is_literal=style != NumberStyle.COMMA), summary)


def _has_rounded_decimals(cells: pl.Series) -> bool:
    """Return whether any of `cells`, which have a Decimal dtype, differs from the shortest text of its float."""
    digits = cells.cast(pl.String).str.replace_all("[-.]", "").str.strip_chars("0")
    long_cells = cells.filter(digits.str.len_bytes() > sys.float_info.dig)
    return any(Decimal(repr(float(cell))) != cell for cell in long_cells)


def _add_long_numbers(profile: ColumnProfile, cells: pl.Series) -> None:
    """Extend `profile.long_integer_range` by `cells`, whose magnitudes are at least `MAX_EXACT_INTEGER`."""
    if profile.has_long_float:
        return
    integers = parse_long_integers(cells)
    if integers.has_nulls():
        profile.has_long_float = True
        return
    bounds = [*integers.to_frame("value").select(min=pl.min("value"), max=pl.max("value")).row(0)]
    bounds.extend(profile.long_integer_range or ())
    profile.long_integer_range = (min(bounds), max(bounds))


def _add_stored_dates(profile: ColumnProfile, cells: pl.Series, row_numbers: pl.Series) -> None:
    """Add a column whose dtype is Date or Datetime. A date that Python cannot represent counts as text."""
    seconds = convert_stored_dates(cells).dt.epoch("us") / _MICROSECONDS_PER_SECOND
    is_invalid = seconds.is_null() & cells.is_not_null()
    if is_invalid.any():
        profile.text_count += int(is_invalid.sum())
        cell = Cell(row_numbers.filter(is_invalid)[0], Message("outside the years 1 to 9999"))
        profile.text_examples.setdefault(cell.text, cell)
    if seconds.null_count() == len(seconds):
        return

    row_index = _find_first_non_null(seconds)
    first_cell = Cell(row_numbers[row_index], cast_to_text(cells.slice(row_index, 1)).item())
    is_midnight = _are_all_integers(seconds / SECONDS_PER_DAY)
    summary = CellSummary(
        len(seconds) - seconds.null_count(), first_cell, *_compute_range(seconds), is_midnight
    )
    add_summary(profile.dates, DateFormat(DateValidity.ORDER_INDEPENDENT, "dmy"), summary)


def _find_first_non_null(values: pl.Series) -> int:
    if values[0] is not None:
        return 0
    return values.is_not_null().arg_max() or 0


def _are_all_integers(values: pl.Series) -> bool:
    # The leading rows rule out most columns of fractions without a full scan.
    return (values.head(_SAMPLE_ROW_COUNT) % 1 == 0).all() and (values % 1 == 0).all()


def _compute_range(values: pl.Series) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, or inf and -inf if all are null."""
    min_value = values.min()
    max_value = values.max()
    if isinstance(min_value, float) and isinstance(max_value, float):
        return min_value, max_value
    return math.inf, -math.inf


def _summarize_groups(
    cells: pl.DataFrame, *keys: str, resolution: int
) -> Iterator[tuple[dict[str, Any], CellSummary]]:
    """Group `cells` by `column_name` and `keys`, and summarize `value` in each group.

    Yields each group's aggregated row, which includes the keys, and its summary, in order of first occurrence.
    A value counts as an integer if it is a multiple of `resolution`.
    """
    if cells.is_empty():
        return
    value = pl.col("value")
    row_number = pl.col("row_number")
    finite_value = pl.when(value.is_finite()).then(value)
    groups = cells.group_by("column_name", *keys).agg(
        pl.col("cell_count").sum(),
        row_number.min(),
        pl.col("text").get(row_number.arg_min()),
        min_value=finite_value.min().fill_null(math.inf),
        max_value=finite_value.max().fill_null(-math.inf),
        is_integer=(finite_value % resolution == 0).all(),
        has_trailing_zero=pl.col("text").str.contains("0[^0-9]*$").any(),
    )
    for group in groups.sort("row_number").iter_rows(named=True):
        summary = CellSummary(
            group["cell_count"],
            Cell(group["row_number"], group["text"]),
            group["min_value"],
            group["max_value"],
            group["is_integer"],
            group["has_trailing_zero"],
        )
        yield group, summary


def _parse_number_formats(cells: pl.DataFrame, number: pl.Expr) -> pl.DataFrame:
    """Parse the text expression `number` into a column `value` and a column for each field of `NumberFormat`.

    Return `cells` with those columns added. The row order is not preserved.
    """
    cells = cells.with_columns(
        style=detect_number_style(number),
        unit=extract_unit(number),
        is_bound=is_bound(number),
        is_literal=cast_numbers(number, ".").is_not_null(),
    )
    style = pl.col("style")
    has_comma = style.is_in([NumberStyle.COMMA.value, NumberStyle.AMBIGUOUS_COMMA.value])
    parsed_cells = [
        cells.filter(has_comma).with_columns(value=parse_numbers(number, ",")),
        cells.filter(~has_comma).with_columns(value=parse_numbers(number, ".")),
    ]
    durations = cells.filter(style.is_null())
    if not durations.is_empty():
        parsed_cells.append(
            durations.with_columns(
                style=pl.lit(NumberStyle.INTEGER.value), unit=pl.lit(""), value=parse_durations(number)
            )
        )
    return pl.concat(parsed_cells)


def _get_number_format(group: Mapping[str, Any]) -> NumberFormat:
    return NumberFormat(NumberStyle(group["style"]), group["unit"], group["is_bound"], group["is_literal"])


def _add_formatted_numbers(profiles: Mapping[str, ColumnProfile], cells: pl.DataFrame) -> None:
    """Add the numbers that need the full grammar, such as those with a unit or a thousands separator."""
    if cells.is_empty():
        return
    cells = _parse_number_formats(cells, pl.col("text"))
    long_cells = cells.filter(pl.col("value").abs() >= MAX_EXACT_INTEGER)
    for (column_name,), column_cells in long_cells.partition_by("column_name", as_dict=True).items():
        profile = profiles[column_name]
        _add_long_numbers(profile, column_cells["text"])
        infinite_cells = column_cells.filter(pl.col("value").is_infinite())
        if profile.infinite_cell is None and not infinite_cells.is_empty():
            profile.infinite_cell = Cell(
                *infinite_cells.select("row_number", "text").sort("row_number").row(0)
            )
    for group, summary in _summarize_groups(cells, *NumberFormat._fields, resolution=1):
        profile = profiles[group["column_name"]]
        add_summary(profile.numbers, _get_number_format(group), summary)
        profile.all_native = False


def _add_suffixed_numbers(profiles: Mapping[str, ColumnProfile], cells: pl.DataFrame) -> pl.DataFrame:
    """Add the text `cells` that are a number followed by a suffix, such as "998 CC".

    Return all `cells`, with a boolean column `is_suffixed` that marks those.
    """
    text = pl.col("text")
    cells = cells.with_columns(is_suffixed=has_suffix(text))
    if not cells["is_suffixed"].any():
        return cells
    cells = cells.with_columns(suffix=extract_suffix(pl.when("is_suffixed").then(text)))
    cells = cells.with_columns(number=text.str.strip_suffix(pl.col("suffix")))
    cells = cells.with_columns(is_suffixed=is_number(pl.col("number")).fill_null(False))

    suffixed_cells = cells.filter("is_suffixed")
    has_few_suffixes = pl.col("suffix").n_unique().over("column_name") <= MAX_SUFFIXES
    for column_name in suffixed_cells.filter(~has_few_suffixes)["column_name"].unique():
        profiles[column_name].suffixed_numbers = None
    numbers = _parse_number_formats(suffixed_cells.filter(has_few_suffixes), pl.col("number"))
    for group, summary in _summarize_groups(numbers, "suffix", *NumberFormat._fields, resolution=1):
        profile = profiles[group["column_name"]]
        if profile.suffixed_numbers is None:
            continue
        summaries = profile.suffixed_numbers.setdefault(group["suffix"], {})
        add_summary(summaries, _get_number_format(group)._replace(is_literal=False), summary)
        if len(profile.suffixed_numbers) > MAX_SUFFIXES:
            profile.suffixed_numbers = None
    return cells


def _add_dates(profiles: Mapping[str, ColumnProfile], cells: pl.DataFrame) -> None:
    """Add dates. `cells` has the parsed timestamps in a column for each date order."""
    if cells.is_empty():
        return
    seasons = cells.filter(pl.col("text").is_in(list(list_seasons())))
    for column_name, cell_count in seasons.select("column_name", "cell_count").iter_rows():
        profiles[column_name].season_count += cell_count

    day_first = pl.col("dmy")
    month_first = pl.col("mdy")
    cells = cells.with_columns(
        validity=pl.when(day_first == month_first)
        .then(pl.lit(DateValidity.ORDER_INDEPENDENT.value))
        .when(day_first.is_null())
        .then(pl.lit(DateValidity.MONTH_FIRST_ONLY.value))
        .when(month_first.is_null())
        .then(pl.lit(DateValidity.DAY_FIRST_ONLY.value))
        .otherwise(pl.lit(DateValidity.AMBIGUOUS.value))
    )
    for order, validities in _VALIDITIES_BY_ORDER.items():
        dates = cells.filter(pl.col("validity").is_in([validity.value for validity in validities]))
        dates = dates.with_columns(value=pl.col(order).dt.epoch("us") / _MICROSECONDS_PER_SECOND)
        for group, summary in _summarize_groups(dates, "validity", "short_year", resolution=SECONDS_PER_DAY):
            date_format = DateFormat(DateValidity(group["validity"]), order, group["short_year"])
            add_summary(profiles[group["column_name"]].dates, date_format, summary)


def _add_texts(profiles: Mapping[str, ColumnProfile], cells: pl.DataFrame) -> None:
    """Add the cells that are neither numbers nor dates: missing-value markers and text."""
    if cells.is_empty():
        return
    text = pl.col("text")
    cells = cells.with_columns(lowercase=text.str.to_lowercase())
    cells = cells.with_columns(
        is_missing=pl.col("lowercase").is_in(list(NUMERIC_NA_VALUES)) | text.str.contains(_FLAGGED_NA_PATTERN)
    )
    for column_name, marker in cells.filter("is_missing").select("column_name", "text").iter_rows():
        if marker:
            profiles[column_name].na_markers.add(marker)

    cells = _add_suffixed_numbers(profiles, cells.filter(~pl.col("is_missing")))

    is_boolean = pl.col("lowercase").is_in(list(BOOLEAN_LITERALS))
    totals = cells.group_by("column_name", "is_suffixed").agg(
        text_count=pl.col("cell_count").sum(),
        boolean_count=pl.col("cell_count").filter(is_boolean).sum(),
        examples=pl.struct("row_number", "text").bottom_k_by("row_number", MAX_TEXT_EXAMPLES),
    )
    for column_name, is_suffixed, text_count, boolean_count, examples in totals.iter_rows():
        profile = profiles[column_name]
        profile.text_count += text_count
        profile.boolean_count += boolean_count
        known_examples = profile.suffixed_examples if is_suffixed else profile.text_examples
        for cell in sorted(Cell(**example) for example in examples):
            if len(known_examples) < MAX_TEXT_EXAMPLES:
                known_examples.setdefault(cell.text, cell)
