"""The common representation of all file formats: batches of named cells, before type inference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.limits import MAX_CELL_CHARACTERS
from vizinho.i18n.messages import Message

#: The approximate number of cells in a batch.
BATCH_CELL_COUNT = 1_000_000


class Cell(NamedTuple):
    """A cell that a message can cite. Cells sort by row number."""

    row_number: int
    text: str

    def __str__(self) -> str:
        return Message("{text:repr} (row {row_number})", text=self.text, row_number=self.row_number)


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Cast a column of any scalar dtype to strings.

    The result is named "text", because polars interprets some column names, such as "*", as patterns.
    """
    text = cells.alias("text")
    if cells.dtype in (pl.Duration, pl.Time):
        return text.dt.to_string()
    if not cells.dtype.is_nested():
        # Binary data is text if it is valid UTF-8: older Parquet writers do not mark their strings.
        with suppress(pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
            return text.cast(pl.String)
    raise TableError(
        Message(
            "column {column:repr} holds {dtype} values, not numbers, dates or text. Drop it.",
            column=cells.name,
            dtype=cells.dtype,
        )
    )


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file.

    Attributes
    ----------
    cells : polars.DataFrame
        The unparsed cells. They are strings, unless the format has its own types, as Parquet does.
    row_numbers : polars.Series
        Each row's one-based number, as a spreadsheet displays it.
    stored_numbers : polars.DataFrame or None
        The cells that the file stores as numbers, in the shape of `cells`, with null elsewhere.
        None for text formats.
    is_ragged : polars.Series or None
        Whether each row of a text file has fewer or more cells than the header. None if no row does.
    """

    cells: pl.DataFrame
    row_numbers: pl.Series
    stored_numbers: pl.DataFrame | None = None
    is_ragged: pl.Series | None = None

    @classmethod
    def from_first_row(
        cls, first_row_number: int, cells: pl.DataFrame, stored_numbers: pl.DataFrame | None = None
    ) -> Self:
        """Create a batch whose rows are numbered consecutively from `first_row_number`."""
        row_numbers = pl.int_range(first_row_number, first_row_number + cells.height, eager=True)
        return cls(cells, row_numbers.alias("row"), stored_numbers)

    @classmethod
    def concatenate_rows(cls, batches: Sequence["Batch"]) -> Self:
        """Create one batch with the rows of all `batches`."""
        stored_numbers = [batch.stored_numbers for batch in batches if batch.stored_numbers is not None]
        row_numbers = pl.concat([batch.row_numbers for batch in batches])
        ragged_row_numbers = pl.concat([batch.get_ragged_row_numbers() for batch in batches])
        return cls(
            pl.concat([batch.cells for batch in batches]),
            row_numbers,
            pl.concat(stored_numbers) if stored_numbers else None,
            row_numbers.is_in(ragged_row_numbers.implode()) if len(ragged_row_numbers) > 0 else None,
        )

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: slice) -> "Batch":
        stored_numbers = None if self.stored_numbers is None else self.stored_numbers[rows]
        is_ragged = None if self.is_ragged is None else self.is_ragged[rows]
        return Batch(self.cells[rows], self.row_numbers[rows], stored_numbers, is_ragged)

    def drop_rows(self, row_numbers: pl.Series | Sequence[int]) -> "Batch":
        """Return the batch without the rows that have these `row_numbers`."""
        if len(row_numbers) == 0:
            return self
        mask = ~self.row_numbers.is_in(pl.Series(row_numbers, dtype=self.row_numbers.dtype).implode())
        stored_numbers = None if self.stored_numbers is None else self.stored_numbers.filter(mask)
        is_ragged = None if self.is_ragged is None else self.is_ragged.filter(mask)
        return Batch(self.cells.filter(mask), self.row_numbers.filter(mask), stored_numbers, is_ragged)

    def rename_columns(self, column_names: Sequence[str]) -> "Batch":
        """Return the batch with `column_names`, one for each column in order."""
        new_names = dict(zip(self.cells.columns, column_names, strict=True))
        stored_numbers = None if self.stored_numbers is None else self.stored_numbers.rename(new_names)
        return replace(self, cells=self.cells.rename(new_names), stored_numbers=stored_numbers)

    def get_ragged_row_numbers(self) -> pl.Series:
        """Return the numbers of the rows that have fewer or more cells than the header."""
        return self.row_numbers.clear() if self.is_ragged is None else self.row_numbers.filter(self.is_ragged)

    def get_cells(self, column_name: str) -> pl.Series:
        """Return the cells of one column, under a name that polars does not interpret as a pattern."""
        return self.cells.get_column(column_name).alias("cells")

    def get_text(self, column_name: str) -> pl.Series:
        """Return the cells of one column as a string series named "text"."""
        return cast_to_text(self.cells.get_column(column_name))

    def check_cell_sizes(self) -> None:
        """Raise `TableError` if a cell is longer than `MAX_CELL_CHARACTERS`."""
        # The byte length is an upper bound on the character count, and is much cheaper to compute.
        max_byte_lengths = self.cells.select(pl.col(pl.String).str.len_bytes().max().fill_null(0))
        for max_byte_length in max_byte_lengths:
            if max_byte_length.item() <= MAX_CELL_CHARACTERS:
                continue
            column_name = max_byte_length.name
            is_too_long = self.get_text(column_name).str.len_chars() > MAX_CELL_CHARACTERS
            if is_too_long.any():
                raise TableError(
                    Message(
                        "column {column:repr} has a cell of more than {max_characters:,} characters in "
                        "row {row_number}, which is the limit. Shorten it.",
                        column=column_name,
                        max_characters=MAX_CELL_CHARACTERS,
                        row_number=self.row_numbers.filter(is_too_long)[0],
                    )
                )


@dataclass(frozen=True)
class RawTable:
    """The table in an open file, before type inference.

    Attributes
    ----------
    column_names : list of str
        A unique name for each column.
    iter_batches : callable
        Starts a new pass over the data rows.
    notes : list of str
        Warnings about the layout. The list is complete after the first pass.
    unnamed_columns : frozenset of str
        The generated names of the columns that have no name in the file.
    index_columns : frozenset of str
        The columns that only label the rows.
    text_columns : frozenset of str
        The columns of a workbook whose data is all stored as text.
    separator : str or None
        The field separator of a delimited text file.
    encoding : str or None
        The encoding of a text file.
    dtypes : mapping of str to polars.DataType
        The dtype of each column's cells, if the format declares them. Empty if all cells are strings.
    """

    column_names: list[str]
    iter_batches: Callable[[], Iterator[Batch]]
    notes: list[str]
    unnamed_columns: frozenset[str] = frozenset()
    index_columns: frozenset[str] = frozenset()
    text_columns: frozenset[str] = frozenset()
    separator: str | None = None
    encoding: str | None = None
    dtypes: Mapping[str, pl.DataType] = field(default_factory=dict)

    def has_scalar_cells(self, column_name: str) -> bool:
        """Return whether a column holds numbers, dates or text, as opposed to lists, structs or binary data."""
        dtype = self.dtypes.get(column_name, pl.String())
        if dtype != pl.Binary:
            return not dtype.is_nested()
        try:
            for batch in self.iter_batches():
                batch.get_text(column_name)
        except TableError:
            return False
        return True
