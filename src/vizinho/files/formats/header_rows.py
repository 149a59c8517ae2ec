"""Headers of several rows: group names above the main row, and subheadings or units below it.

For example, these three rows give the names "City", "Price min" and "Price max", and the units are dropped::

    City,Price,
    ,min,max
    (name),(USD),(USD)
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from vizinho.files.formats.merged_cells import MergedRange
from vizinho.files.formats.numeric_names import has_numeric_subheadings
from vizinho.files.formats.rows import Row, find_numeric_columns, find_typed_columns
from vizinho.i18n.messages import Message
from vizinho.parsing.numbers import is_unit

#: A header extends at most this many rows above its main row, and as many below.
_MAX_EXTRA_ROWS = 4
#: A row of units is recognized only above at least this many data rows.
_MIN_ROWS_BELOW_UNITS = 2
#: A number with a flag or a unit, such as "12 p", which is data.
_FLAGGED_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]+ ?[a-z]{1,3}")
#: A remark in brackets, or the question of a survey.
_ANNOTATION_PATTERN = re.compile(r"^[(\[]|\?$")


class HeaderRows(NamedTuple):
    """The joined name of each column ("" if it has none), and the one-based number of the header's last row."""

    names: list[str]
    last_row_number: int


def read_header_rows(
    rows: list[Row], main_index: int, merged_ranges: Sequence[MergedRange], notes: list[str]
) -> HeaderRows:
    """Extend the header at `rows[main_index]` up and down. Append a note for each row of units.

    An adjacent row joins the header only if a merged cell spans both, or if some column names are still empty
    or duplicated.
    """
    rows_below = rows[main_index + 1 :]
    data_columns = {column for row in rows_below for column in row.filled_columns}
    # Ignore the ranges that are outside the data columns or taller than a header, such as a comment beside the table.
    merged_ranges = [
        merged_range
        for merged_range in merged_ranges
        if merged_range.column_start in data_columns
        and merged_range.row_stop - merged_range.row_start <= _MAX_EXTRA_ROWS + 1
    ]
    header = _HeaderBuilder([rows[main_index]], merged_ranges, data_columns)
    for row in reversed(rows[max(0, main_index - _MAX_EXTRA_ROWS) : main_index]):
        if not header.is_continued_above_by(row):
            break
        header.rows.insert(0, row)

    names = header.join_names()
    last_row_number = rows[main_index].row_number
    for row_index, row in enumerate(rows_below[:_MAX_EXTRA_ROWS]):
        later_rows = rows_below[row_index + 1 :]
        if header.is_continued_below_by(row, later_rows):
            header.rows.append(row)
            names = header.join_names()
        elif len(later_rows) >= _MIN_ROWS_BELOW_UNITS and _is_units_row(row, names, later_rows):
            notes.append(
                Message(
                    "row {row_number} was left out as units or a rule: {cells}.",
                    row_number=row.row_number,
                    cells=row,
                )
            )
        else:
            break
        last_row_number = row.row_number
    return HeaderRows(names, last_row_number)


def is_metadata_row(row: Row) -> bool:
    """Return whether `row` is a key and at most one value, such as "Region:" and "NE"."""
    return len(row.filled_columns) <= 2 and row.label.endswith(":")


def find_label_columns(row: Row, later_rows: list[Row]) -> set[int]:
    """Return the indices of the columns in which `row` has a label above numbers or dates.

    A label is text, or a date above numbers. The result is empty if `row` looks like data: it has a date in a
    non-numeric column, a label that recurs below, or at least half as many numbers as labels.
    """
    data_rows = list(dropwhile(lambda later_row: not later_row.numeric_columns, later_rows))
    label_columns = row.text_columns | (row.date_columns & find_numeric_columns(data_rows))
    if row.date_columns - label_columns or any(row.recurs_in(data_rows, column) for column in label_columns):
        return set()
    columns = {
        column
        for column in label_columns & find_typed_columns(data_rows)
        if not _FLAGGED_NUMBER_PATTERN.fullmatch(row.cells[column])
    }
    # A few labels may be numbers, such as "100+" among age groups.
    return columns if len(columns) > 2 * len(row.numeric_columns) else set()


def _is_column_description(row: Row, names: Sequence[str], later_rows: list[Row]) -> bool:
    """Return whether `row`, which is below `names`, has labels above numbers and is not a row of data.

    A data row such as "Ana, absent, absent" also has text above numbers. So if `row` has anything but a column
    name in a text column, it is data unless its cells look like units, bracketed remarks or survey questions.
    """
    label_columns = find_label_columns(row, later_rows)
    if not label_columns:
        return False
    text_columns = {column for later_row in later_rows for column in later_row.text_columns}
    text_columns -= find_typed_columns(later_rows)
    if all(row.cells[column] in names for column in row.text_columns & text_columns):
        return True
    labels = [row.cells[column] for column in label_columns]
    is_annotation = all(_ANNOTATION_PATTERN.search(row.cells[column]) for column in row.text_columns)
    return is_annotation or 2 * sum(map(is_unit, labels)) > len(labels)


def _is_units_row(row: Row, names: list[str], later_rows: list[Row]) -> bool:
    if len(row.filled_columns) > 1 and not "".join(row.cells).strip("-=_:+ "):
        # The characters underline the header, or stand for absent units.
        return True
    return not row.numeric_columns and _is_column_description(row, names, later_rows)


class _HeaderBuilder(NamedTuple):
    """The rows that are known to belong to a header, from top to bottom."""

    rows: list[Row]
    merged_ranges: list[MergedRange]
    data_columns: set[int]

    def is_continued_above_by(self, row: Row) -> bool:
        """Return whether `row` has names or group names for the columns that need them."""
        top_row = self.rows[0]
        if self._are_merged(row, top_row):
            return True
        is_adjacent = row.row_number + 1 == top_row.row_number
        if not is_adjacent or len(row.cells) != len(top_row.cells) or is_metadata_row(row):
            return False
        is_title = len({row.cells[column] for column in row.filled_columns}) == 1
        names = self.join_names()
        unnamed_columns = {column for column in row.filled_columns & self.data_columns if not names[column]}
        return not is_title and bool(unnamed_columns or _find_duplicate_columns(names))

    def is_continued_below_by(self, row: Row, later_rows: list[Row]) -> bool:
        """Return whether `row` has names or subheadings for the columns that need them."""
        if any(self._are_merged(header_row, row) for header_row in self.rows):
            return True
        names = self.join_names()
        unnamed_columns = {column for column, name in enumerate(names) if not name}
        if not later_rows or len(row.cells) != len(names):
            return False
        if len(self.rows) > 1 and row.filled_columns <= unnamed_columns and not row.typed_columns:
            # pandas writes the name of the index in a row of its own.
            return max(row.filled_columns) < min(self.rows[-1].filled_columns - unnamed_columns, default=0)

        ambiguous_columns = unnamed_columns | _find_duplicate_columns(names)
        if row.filled_columns.isdisjoint(ambiguous_columns):
            return False
        label_columns = find_label_columns(row, later_rows)
        has_distinct_labels = len({row.cells[column] for column in label_columns}) > 1
        if has_distinct_labels and label_columns & ambiguous_columns:
            return True
        if _is_column_description(row, names, later_rows):
            return True

        # The subheadings may also be numbers, such as years.
        has_only_numbers = all(
            row.cells[column] in names for column in row.filled_columns - row.numeric_columns
        )
        # Unlike a data row, `row` then has no number in some column that the next row fills.
        lacks_label = bool(later_rows[0].filled_columns - row.numeric_columns)
        return (
            len(row.numeric_columns) > 1 and has_only_numbers and lacks_label and has_numeric_subheadings(row)
        )

    def join_names(self) -> list[str]:
        """Return the cells of each column from top to bottom, joined by spaces and without repetitions."""
        if len(self.rows) == 1:
            return self.rows[0].cells
        name_parts: list[list[str]] = [[] for _ in self.rows[0].cells]
        for row_index in range(len(self.rows)):
            cells = self._forward_fill_group_names(row_index, name_parts)
            for column_parts, cell in zip(name_parts, cells, strict=False):
                if cell and cell not in column_parts:
                    column_parts.append(cell)
        return [" ".join(column_parts) for column_parts in name_parts]

    def _forward_fill_group_names(self, row_index: int, upper_parts: list[list[str]]) -> list[str]:
        """Return the cells of one row, with each group name copied to the columns that it spans.

        `upper_parts` has, for each column, the names that the rows above have contributed.
        """
        row = self.rows[row_index]
        cells = list(row.cells)
        row_ranges = [
            merged_range
            for merged_range in self.merged_ranges
            if merged_range.row_start + 1 == row.row_number
            and merged_range.column_stop > merged_range.column_start + 1
        ]
        for _, _, column_start, column_stop in row_ranges:
            for column in range(column_start, column_stop):
                cells[column] = row.cells[column] or row.cells[column_start]
        if row_ranges:
            return cells

        # Without merged cells, a group extends over the empty cells that have subheadings, within its parent.
        lower_columns = {
            column for lower_row in self.rows[row_index + 1 :] for column in lower_row.filled_columns
        }
        for column in range(1, min(len(cells), len(upper_parts))):
            has_same_parent = upper_parts[column] == upper_parts[column - 1]
            if not cells[column] and has_same_parent and {column - 1, column} <= lower_columns:
                cells[column] = cells[column - 1]
        return cells

    def _are_merged(self, upper_row: Row, lower_row: Row) -> bool:
        """Return whether a cell of `upper_row` is merged down to `lower_row`."""
        return any(
            merged_range.row_start + 1 == upper_row.row_number
            and merged_range.row_stop >= lower_row.row_number
            and merged_range.column_start in upper_row.filled_columns
            for merged_range in self.merged_ranges
        )


def _find_duplicate_columns(names: list[str]) -> set[int]:
    """Return the indices of the non-empty `names` that occur more than once."""
    counts = Counter(names)
    return {column for column, name in enumerate(names) if name and counts[name] > 1}
