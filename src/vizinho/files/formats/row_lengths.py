"""The rows of a delimited text file that have fewer or more cells than its header."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.formats.dialect import WHITESPACE
from vizinho.files.raw_table import Batch
from vizinho.i18n.messages import Message


@dataclass
class RowLengthChecker:
    """Pads or truncates rows to the header's length, and validates the ragged ones.

    A ragged row may be a footnote, which is dropped later. So `resize_row` only records an error, and
    `check_batches` raises it if the row is still among the data.

    Attributes
    ----------
    column_count : int
        The number of cells in the header.
    required_cell_count : int
        The number of cells in a complete row. It excludes the header's trailing separators.
    separator : str
        The field separator.
    allow_trailing_comment : bool
        Whether to collect any words after a row's last cell in an additional column, instead of rejecting the row.
    """

    column_count: int
    required_cell_count: int
    separator: str
    allow_trailing_comment: bool = False
    _error_by_row_number: dict[int, str] = field(default_factory=dict)

    @property
    def output_cell_count(self) -> int:
        """The number of cells in a resized row."""
        return self.column_count + int(self.allow_trailing_comment)

    def resize_row(self, cells: list[str], row_number: int) -> tuple[list[str | None], bool]:
        """Return `output_cell_count` cells, with None for empty ones, and whether the row is ragged."""
        extra_cells = [cell for cell in cells[self.column_count :] if cell.strip()]
        resized_cells = [cell or None for cell in cells[: self.column_count]]
        is_ragged = len(cells) < self.required_cell_count
        if (
            extra_cells
            and self.allow_trailing_comment
            and _is_trailing_comment(extra_cells, cells[self.column_count - 1])
        ):
            resized_cells.append(" ".join(extra_cells))
        elif extra_cells:
            is_ragged = True
            self._error_by_row_number[row_number] = self._describe_extra_cell(
                len(cells), extra_cells[0], row_number
            )
        elif self.separator == WHITESPACE and 1 < len(cells) < self.column_count:
            is_ragged = True
            self._error_by_row_number[row_number] = self._describe_missing_cells(len(cells), row_number)
        return resized_cells + [None] * (self.output_cell_count - len(resized_cells)), is_ragged

    def find_short_rows(self, block: bytes, cells: pl.DataFrame, quote_char: str) -> pl.Series | None:
        """Return a mask of the rows of `block` that have too few cells, or None if none is found.

        `cells` is `block` as polars parsed it, in which an absent cell and an empty one are both null.
        """
        null_count = cells.to_series(self.required_cell_count - 1).null_count()
        if null_count == 0:
            return None
        if self.required_cell_count == self.column_count:
            # Usually, each null is explained by a line that ends in a separator.
            line_end = "\r\n" if b"\r" in block else "\n"
            if block.count(f"{self.separator}{line_end}".encode()) == null_count:
                return None
        text = pl.Series([block.decode().removesuffix("\n")])
        # Remove the quoted cells, which may contain separators and line ends.
        lines = text.str.replace_all(f"{quote_char}[^{quote_char}]*{quote_char}", "").str.split("\n")[0]
        if len(lines) != cells.height:
            # A quote inside an unquoted cell hides the line ends.
            return None
        return lines.str.count_matches(self.separator, literal=True) + 1 < self.required_cell_count

    def check_batches(self, batches: Iterable[Batch], notes: list[str]) -> Iterator[Batch]:
        """Yield `batches` of data rows. Raise `TableError` for an invalid row, and add a note for short ones."""
        short_row_count = 0
        first_row_number = None
        for batch in batches:
            row_numbers = batch.get_ragged_row_numbers()
            invalid_row_numbers = row_numbers.filter(row_numbers.is_in(list(self._error_by_row_number)))
            if len(invalid_row_numbers) > 0:
                raise TableError(self._error_by_row_number[invalid_row_numbers[0]])
            if first_row_number is None:
                first_row_number = row_numbers.first()
            short_row_count += len(row_numbers)
            yield batch
        if short_row_count == 0:
            return

        other_rows = (
            "" if short_row_count == 1 else Message(" ({row_count:,} rows do)", row_count=short_row_count)
        )
        note = Message(
            "row {row_number} has fewer cells than the header{other_rows}, so the rest are missing values. "
            "Check that the file was not cut short.",
            row_number=first_row_number,
            other_rows=other_rows,
        )
        # Each pass over the file finds the same rows.
        if note not in notes:
            notes.append(note)

    def _describe_extra_cell(self, cell_count: int, extra_cell: str, row_number: int) -> str:
        return Message(
            "row {row_number} has {cell_count} cells and the header has {column_count}, so "
            "{extra_cell:repr} is in no column. Put quotes around cells that contain {separator!r}, "
            "or name the column.",
            row_number=row_number,
            cell_count=cell_count,
            column_count=self.column_count,
            extra_cell=extra_cell,
            separator=self.separator,
        )

    def _describe_missing_cells(self, cell_count: int, row_number: int) -> str:
        return Message(
            "row {row_number} has {cell_count} cells and the header has {column_count}, and spaces "
            "cannot show which are empty. Write NA for a missing value, and put quotes around names "
            "that contain spaces.",
            row_number=row_number,
            cell_count=cell_count,
            column_count=self.column_count,
        )


def _is_trailing_comment(extra_cells: list[str], last_cell: str) -> bool:
    """Return whether `extra_cells` are words that follow a number.

    If `last_cell` is a word too, a space inside an earlier cell may have shifted the row to the right.
    """
    return not last_cell[:1].isalpha() and all(cell[:1].isalpha() for cell in extra_cells)
