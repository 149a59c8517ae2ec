"""Extraction of the data below a header, without empty rows, totals and footnotes."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from vizinho.files.formats.header import Header
from vizinho.files.formats.index_column import find_index_column
from vizinho.files.formats.row_filter import RowFilter
from vizinho.files.formats.rows import get_sample_row_count
from vizinho.files.raw_table import Batch, RawTable
from vizinho.i18n.messages import Message


def create_raw_table(
    header: Header, iter_file_batches: Callable[[], Iterator[Batch]], separator: str | None = None
) -> RawTable:
    """Return the table below `header`. `iter_file_batches` starts a pass over all rows below the header."""
    notes = list(header.notes)
    column_names = _make_names_unique(header.names, notes)
    row_filter = RowFilter(
        lambda: _clean_batches(iter_file_batches(), column_names),
        get_sample_row_count(len(column_names)),
        notes,
    )
    unnamed_columns = frozenset(
        name for name, original_name in zip(column_names, header.names, strict=True) if not original_name
    )
    index_position = find_index_column(header, row_filter.iter_data_batches)
    index_columns = frozenset([] if index_position is None else [column_names[index_position]])
    return RawTable(
        column_names, row_filter.iter_data_batches, notes, unnamed_columns, index_columns, separator=separator
    )


def _make_names_unique(original_names: list[str], notes: list[str]) -> list[str]:
    """Replace each empty or duplicate name by one that ends in the column's one-based position."""
    reserved_names = set(original_names)
    seen_names = set()
    unique_names = []
    for position, name in enumerate(original_names, start=1):
        if name and name not in seen_names:
            seen_names.add(name)
            unique_names.append(name)
            continue
        new_name = f"{name or 'column'}_{position}"
        while new_name in reserved_names:
            new_name += "_"
        reserved_names.add(new_name)
        unique_names.append(new_name)
        if name:
            notes.append(
                Message(
                    "the name {name:repr} repeats, so column {position} is {new_name:repr}.",
                    name=name,
                    position=position,
                    new_name=new_name,
                )
            )
    return unique_names


def _clean_batches(batches: Iterable[Batch], column_names: list[str]) -> Iterator[Batch]:
    """Name and validate the columns of each batch, and drop the empty rows."""
    for batch in batches:
        batch = batch.rename_columns(column_names)
        batch.check_cell_sizes()
        yield batch.drop_rows(_find_empty_rows(batch))


def _find_empty_rows(batch: Batch) -> pl.Series:
    """Return the numbers of the rows in which all cells are blank."""

    def is_blank(cells: pl.Expr) -> pl.Expr:
        return cells.str.strip_chars().fill_null("") == ""

    # In most files, the first column alone shows that no row is empty.
    starts_blank = batch.cells.select(is_blank(pl.first())).to_series()
    if not starts_blank.any():
        return batch.row_numbers.clear()
    is_empty = batch.cells.filter(starts_blank).select(pl.all_horizontal(is_blank(pl.all()))).to_series()
    return batch.row_numbers.filter(starts_blank).filter(is_empty)
