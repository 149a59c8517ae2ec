"""Detection of the header row of a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vizinho.files.column import Column
from vizinho.files.errors import TableError
from vizinho.files.formats.header_rows import find_label_columns, is_metadata_row, read_header_rows
from vizinho.files.formats.merged_cells import MergedRange, clear_covered_cells
from vizinho.files.formats.numeric_names import has_numeric_names
from vizinho.files.formats.rows import Row, classify_rows, find_numeric_columns
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import fold_column_name

#: The placeholder that pandas writes for an unnamed column, such as "Unnamed: 0" or "Unnamed: 1_level_0".
_PANDAS_PLACEHOLDER_PATTERN = re.compile(r"(^| )Unnamed: \d+(_level_\d+)?(?= Unnamed: |$)")


class HeaderOptions(NamedTuple):
    """The options that affect the detection of the header."""

    has_header: bool | None
    """The user's option `header`. None to detect it."""
    training_columns: Sequence[Column]
    """The columns that the file must have."""


@dataclass(frozen=True)
class Header:
    """The layout of the rows above the data.

    Attributes
    ----------
    skip_rows : int
        The number of rows up to and including the header, or before the data if there is no header.
    names : list of str
        The name of each column, or "" if it has none.
    has_row_names : bool
        Whether the first column has the row names that R writes.
    data_rows : list of Row
        The first rows below the header. It is empty if there is no header.
    notes : list of str
        Warnings about uncertain decisions.
    """

    skip_rows: int
    names: list[str]
    has_row_names: bool = False
    data_rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def detect_header(
    first_rows: Sequence[Sequence[str | None]],
    options: HeaderOptions,
    *,
    has_row_names: bool = False,
    merged_ranges: Sequence[MergedRange] = (),
) -> Header:
    """Detect the column names among the `first_rows` of a file.

    With `has_row_names`, the first non-empty row is the header, and it has no cell for the first column.
    """
    merged_ranges = [
        merged_range for merged_range in merged_ranges if merged_range.row_start < len(first_rows)
    ]
    cells = clear_covered_cells(first_rows, merged_ranges)
    if has_row_names:
        next(row for row in cells if row).insert(0, "")
    rows = classify_rows(cells, range(1, len(cells) + 1))
    if not rows:
        raise TableError(Message("it is empty. Check the export that made it."))
    header_index = 0 if has_row_names else _find_header_candidate(rows)

    notes: list[str] = []
    has_header = options.has_header
    if has_header is None:
        rows_below = rows[header_index + 1 :]
        has_header = has_row_names or _is_header_row(
            rows[header_index], rows_below, options.training_columns, notes
        )
        if not has_header and _starts_with_names(rows_below):
            has_header = True
            header_index += 1
    if not has_header:
        return _create_default_header(rows, header_index, options.training_columns, notes)

    names, last_row_number = read_header_rows(rows, header_index, merged_ranges, notes)
    names = [_PANDAS_PLACEHOLDER_PATTERN.sub("", name).strip() for name in names]
    data_rows = [row for row in rows if row.row_number > last_row_number]
    return Header(last_row_number, names, has_row_names, data_rows, notes)


def _starts_with_names(rows: list[Row]) -> bool:
    """Return whether the first of `rows` is a header: it fills every data column, with distinct text above numbers.

    This finds a header below a row that looked like data, such as a row of column numbers.
    """
    if len(rows) < 2:
        return False
    row, *data_rows = rows
    label_columns = find_label_columns(row, data_rows) & find_numeric_columns(data_rows)
    labels = {row.cells[column] for column in label_columns & row.text_columns}
    has_distinct_names = len(labels) > 1
    names_all_columns = data_rows[0].filled_columns <= row.filled_columns
    return names_all_columns and has_distinct_names


def _find_header_candidate(rows: list[Row]) -> int:
    """Return the index of the row that is the header, if there is one.

    It is usually the first of the widest rows: titles, export metadata and group names span fewer columns.
    """
    table_columns = _find_table_columns(rows)
    widths = [0 if is_metadata_row(row) else len(row.filled_columns & table_columns) for row in rows]
    widest_index = widths.index(max(widths))

    # If the widest row is data, the last of the widest rows above it may be a header with unnamed columns.
    if widest_index > 0:
        previous_index = max(range(widest_index), key=lambda index: (widths[index], index))
        spans_half = 2 * widths[previous_index] >= len(table_columns)
        # If the widest row repeats a name from the row above, it is part of a multi-row header, not data.
        widest_row = rows[widest_index]
        repeats_label = widest_row.recurs_in([rows[previous_index]], widest_row.label_column)
        if spans_half and not repeats_label and not _has_only_names(widest_row, rows[widest_index + 1 :]):
            return previous_index

    # Metadata may be as wide as a narrow table. An empty row, the header and the numbers then follow it.
    numeric_indices = (index for index in range(widest_index, len(rows)) if rows[index].numeric_columns)
    data_index = next(numeric_indices, widest_index)
    header_index = data_index - 1
    if header_index > widest_index:
        row = rows[header_index]
        follows_empty_row = row.row_number > rows[header_index - 1].row_number + 1
        if (
            follows_empty_row
            and table_columns <= row.text_columns | row.date_columns
            and _has_only_names(row, rows[data_index:])
        ):
            return header_index
    return widest_index


def _find_table_columns(rows: list[Row]) -> set[int]:
    """Return the indices of the frequently filled columns. If there are several, the leftmost is omitted."""
    # Each row is weighted by its width, so that a long preamble cannot outweigh a short table.
    weights: Counter[int] = Counter()
    for row in rows:
        weights.update(dict.fromkeys(row.filled_columns, len(row.filled_columns)))
    max_weight = max(weights.values())
    columns = {column for column, weight in weights.items() if 2 * weight >= max_weight}
    if len(columns) > 1:
        # The first column is uninformative: an index has no name, and a title fills this column too.
        columns.remove(min(columns))
    return columns


def _has_only_names(row: Row, rows_below: list[Row]) -> bool:
    """Return whether no cell of `row` is a number or is repeated lower in its column."""
    if row.numeric_columns:
        return False
    return not any(row.recurs_in(rows_below, column) for column in row.filled_columns)


def _is_header_row(
    row: Row, rows_below: list[Row], training_columns: Sequence[Column], notes: list[str]
) -> bool:
    """Return whether `row` differs from `rows_below` as a header does. Append a note if that is uncertain."""
    training_names = {fold_column_name(column.name) for column in training_columns}
    if not training_names.isdisjoint(map(fold_column_name, row.cells)):
        return True

    numeric_columns = find_numeric_columns(rows_below)
    text_above_numbers = (row.text_columns | row.date_columns) & numeric_columns
    if not text_above_numbers and _has_only_generated_names(training_columns):
        return False

    # A header that is repeated in the data, as in concatenated files, is not evidence against itself.
    data_rows = [other_row for other_row in rows_below if other_row.cells != row.cells]
    if not row.numeric_columns:
        return bool(text_above_numbers) or _is_text_header(row, data_rows, notes)
    has_mostly_text = len(text_above_numbers) > 2 * len(row.numeric_columns)
    if has_mostly_text or (text_above_numbers and not row.numeric_columns <= numeric_columns):
        return True
    if has_numeric_names(row, data_rows) or 2 * len(text_above_numbers) >= len(row.numeric_columns):
        notes.append(
            Message(
                "row {row_number} was taken as the column names, though it has numbers: {cells}. If it is data, "
                "give {@header=False}.",
                row_number=row.row_number,
                cells=str(row),
            )
        )
        return True
    return False


def _has_only_generated_names(training_columns: Sequence[Column]) -> bool:
    """Return whether there are `training_columns`, and they come from a file without a header."""
    if not training_columns:
        return False
    return all(column.place and column.name == f"column_{column.place[0] + 1}" for column in training_columns)


def _is_text_header(row: Row, data_rows: list[Row], notes: list[str]) -> bool:
    """Return whether a `row` of text above text is a header. Category values recur in `data_rows`; names do not."""
    repeated_count = 0
    informative_count = 0
    for column in row.text_columns | row.date_columns:
        cell = row.cells[column]
        cells_below = [data_row.cells[column] for data_row in data_rows if column in data_row.filled_columns]
        if column in row.date_columns and any(column in data_row.date_columns for data_row in data_rows):
            return False
        if cell in cells_below:
            repeated_count += 1
        # In a column of unique identifiers, neither a name nor a value recurs.
        is_identifier = len(cells_below) > 1 and len({cell, *cells_below}) == len(cells_below) + 1
        if not is_identifier:
            informative_count += 1

    if repeated_count > 1 and 2 * repeated_count > informative_count:
        notes.append(
            Message(
                "row {row_number} was taken as data, since its cells are repeated below. "
                "If it has the names, give {@header=True}.",
                row_number=row.row_number,
            )
        )
        return False
    if repeated_count > 0 and informative_count > 1:
        notes.append(
            Message(
                "row {row_number} was taken as the column names, though some are repeated below. "
                "If it is data, give {@header=False}.",
                row_number=row.row_number,
            )
        )
    return True


def _create_default_header(
    rows: list[Row], widest_index: int, training_columns: Sequence[Column], notes: list[str]
) -> Header:
    """Return the `Header` of a table without a header row, whose data includes the row at `widest_index`."""
    # Data rows with missing values may precede the widest row. A title is a single cell that is not a number.
    start_index = widest_index
    while start_index > 0:
        previous_row = rows[start_index - 1]
        if not previous_row.numeric_columns and len(previous_row.filled_columns) == 1:
            break
        start_index -= 1

    # Trailing cells that are empty in every row are a column only if the training table had one there.
    cell_count = max(len(row.cells) for row in rows)
    filled_width = max(max(row.filled_columns) for row in rows[start_index:]) + 1
    training_width = max((column.place[1] for column in training_columns if column.place), default=0)
    column_count = min(cell_count, max(filled_width, training_width))
    names = _assign_training_names(training_columns, column_count) + [""] * (cell_count - column_count)
    return Header(rows[start_index].row_number - 1, names, notes=notes)


def _assign_training_names(training_columns: Sequence[Column], column_count: int) -> list[str]:
    """Name `column_count` columns by position. They must be the training table's, with or without the target."""
    names = [""] * column_count
    for column in training_columns:
        if column.place is None:
            continue
        column_index, training_column_count, target_index = column.place
        is_target = column_index == target_index
        lacks_target = column_count == training_column_count - 1 and not is_target
        if column_count != training_column_count and not lacks_target:
            raise TableError(
                Message(
                    "it has no header, so it must have the {training_column_count} columns of the training "
                    "table{target_clause}, in their order. It has {column_count}. If its first row has the "
                    "names, give {@header=True}.",
                    training_column_count=training_column_count,
                    target_clause="" if is_target else Message(", or all but the target"),
                    column_count=column_count,
                )
            )
        if lacks_target and column_index > target_index:
            column_index -= 1
        names[column_index] = column.name
    return names
