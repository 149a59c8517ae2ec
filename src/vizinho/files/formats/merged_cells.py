"""The merged ranges of a worksheet, whose first cell's value stands for all of their cells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from vizinho.files.raw_table import Batch


class MergedRange(NamedTuple):
    """A rectangle of cells, as half-open ranges of zero-based indices."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int


def clip_ranges(
    merged_ranges: Iterable[MergedRange], first_column: int, shape: tuple[int, int]
) -> list[MergedRange]:
    """Return the parts of `merged_ranges` in a frame of `shape`, which starts at the sheet's `first_column`."""
    row_count, column_count = shape
    return [
        MergedRange(
            row_start,
            min(row_stop, row_count),
            column_start - first_column,
            min(column_stop - first_column, column_count),
        )
        for row_start, row_stop, column_start, column_stop in merged_ranges
        if 0 <= row_start < row_count and 0 <= column_start - first_column < column_count
    ]


def clear_covered_cells(
    rows: Sequence[Sequence[str | None]], merged_ranges: Iterable[MergedRange]
) -> list[list[str | None]]:
    """Return a copy of a sheet's first `rows` in which each merged range has its value only in its first cell.

    Some programs store the value in every cell of the range.
    """
    cleared_rows = [list(row) for row in rows]
    for row_start, row_stop, column_start, column_stop in merged_ranges:
        value = rows[row_start][column_start]
        for row in cleared_rows[row_start:row_stop]:
            cells = row[column_start:column_stop]
            row[column_start:column_stop] = [None if cell == value else cell for cell in cells]
        cleared_rows[row_start][column_start] = value
    return cleared_rows


def fill_merged_ranges(sheet: Batch, merged_ranges: Sequence[MergedRange]) -> Batch:
    """Copy the first cell of each range to its empty cells. `sheet` starts at the worksheet's first row.

    A row without a value of its own stays empty: it is the lower part of the row above. A cell that is alone in
    its row is not copied to the right: it is a heading or a note.
    """
    if not merged_ranges:
        return sheet
    value_counts = sheet.cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series().to_list()
    # For each pair of a target column and a source column, the source row of each target row.
    source_rows_by_columns: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for row_start, row_stop, column_start, column_stop in merged_ranges:
        if value_counts[row_start] <= 1:
            column_stop = column_start + 1
        target_rows = [row for row in range(row_start, row_stop) if value_counts[row] > 0]
        for column in range(column_start, column_stop):
            source_rows_by_columns[column, column_start].update(dict.fromkeys(target_rows, row_start))

    for (target_column, _), source_rows in source_rows_by_columns.items():
        # pandas writes ODS ranges that extend over other values.
        for row in sheet.cells.to_series(target_column).is_not_null().arg_true():
            source_rows.pop(row, None)

    def copy_cells(frame: pl.DataFrame) -> pl.DataFrame:
        columns = [column.clone() for column in frame]
        for (target_column, source_column), source_rows in source_rows_by_columns.items():
            if source_rows:
                values = frame.to_series(source_column).gather(list(source_rows.values()))
                columns[target_column].scatter(list(source_rows), values)
        return pl.DataFrame(columns)

    stored_numbers = None if sheet.stored_numbers is None else copy_cells(sheet.stored_numbers)
    return Batch(copy_cells(sheet.cells), sheet.row_numbers, stored_numbers)
