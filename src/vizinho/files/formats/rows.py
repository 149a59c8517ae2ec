"""The first or last rows of a file, with the type of each cell, for the detection of headers and footers."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress, pairwise
from typing import NamedTuple

import polars as pl

from vizinho.i18n.formatting import format_list
from vizinho.parsing.literals import NUMERIC_NA_VALUES
from vizinho.parsing.numbers import is_number, parse_numbers
from vizinho.parsing.spelling import normalize_strings

#: A sample has about `_SAMPLE_CELL_COUNT` cells, within these limits on its rows.
MIN_SAMPLE_ROWS = 30
_MAX_SAMPLE_ROWS = 200
_SAMPLE_CELL_COUNT = 20_000

#: The start of a date in digits, or of a time of day. Its validity does not matter to the layout.
_DATE_PATTERN = r"^([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|[0-9]{1,2}:[0-9]{2})"


class Row(NamedTuple):
    """A row with at least one non-empty cell.

    Attributes
    ----------
    row_number : int
        The one-based number of the row in its file.
    cells : list of str
        The normalized cells.
    filled_columns : frozenset of int
        The indices of the non-empty cells.
    numeric_columns : frozenset of int
        The indices of the cells that are numbers.
    date_columns : frozenset of int
        The indices of the cells that are dates or times.
    text_columns : frozenset of int
        The indices of the other cells, except empty ones and missing-value markers.
    """

    row_number: int
    cells: list[str]
    filled_columns: frozenset[int]
    numeric_columns: frozenset[int]
    date_columns: frozenset[int]
    text_columns: frozenset[int]

    @property
    def typed_columns(self) -> frozenset[int]:
        """The indices of the cells that are numbers, dates or times."""
        return self.numeric_columns | self.date_columns

    @property
    def label_column(self) -> int:
        """The index of the first non-empty cell."""
        return min(self.filled_columns)

    @property
    def label(self) -> str:
        """The first non-empty cell."""
        return self.cells[self.label_column]

    def recurs_in(self, rows: Sequence["Row"], column: int) -> bool:
        """Return whether one of `rows` has the same cell in `column`."""
        return any(column in row.filled_columns and row.cells[column] == self.cells[column] for row in rows)

    def __str__(self) -> str:
        return format_list([cell for cell in self.cells if cell])


def get_sample_row_count(column_count: int) -> int:
    """Return the number of rows to examine at the start for a header, and at the end for a footer."""
    row_count = _SAMPLE_CELL_COUNT // max(column_count, 1)
    return max(MIN_SAMPLE_ROWS, min(_MAX_SAMPLE_ROWS, row_count))


def classify_rows(raw_rows: Sequence[Sequence[str | None]], row_numbers: Sequence[int]) -> list[Row]:
    """Return a `Row` for each of `raw_rows` that is not empty. The rows may differ in length."""
    # The cells of all rows are flattened, so that polars processes them in one call.
    texts = normalize_strings(cell for raw_row in raw_rows for cell in raw_row)
    text = pl.lit(pl.Series(texts, dtype=pl.String))
    # A digit is required, because "inf" may be a column name.
    flags = pl.select(
        is_numeric=is_number(text) & text.str.contains("[0-9]"), is_date=text.str.contains(_DATE_PATTERN)
    )
    is_numeric = flags["is_numeric"].to_list()
    is_date = flags["is_date"].to_list()

    rows = []
    start = 0
    for row_number, raw_row in zip(row_numbers, raw_rows, strict=True):
        stop = start + len(raw_row)
        cells = texts[start:stop]
        columns = range(len(cells))
        filled_columns = frozenset(compress(columns, cells))
        numeric_columns = frozenset(compress(columns, is_numeric[start:stop]))
        date_columns = frozenset(compress(columns, is_date[start:stop])) - numeric_columns
        untyped_columns = filled_columns - numeric_columns - date_columns
        text_columns = frozenset(
            index for index in untyped_columns if cells[index].lower() not in NUMERIC_NA_VALUES
        )
        if filled_columns:
            rows.append(Row(row_number, cells, filled_columns, numeric_columns, date_columns, text_columns))
        start = stop
    return rows


def find_numeric_columns(rows: Sequence[Row]) -> set[int]:
    """Return the indices of the columns that hold a number in most `rows`."""
    number_counts = Counter(chain.from_iterable(row.numeric_columns for row in rows))
    return {column for column, number_count in number_counts.items() if 2 * number_count > len(rows)}


def find_typed_columns(rows: Sequence[Row]) -> set[int]:
    """Return the indices of the columns that have more numbers, dates and times than text in `rows`."""
    typed_minus_text_counts = Counter(chain.from_iterable(row.typed_columns for row in rows))
    typed_minus_text_counts.subtract(Counter(chain.from_iterable(row.text_columns for row in rows)))
    return {column for column, difference in typed_minus_text_counts.items() if difference > 0}


def is_separated_by_empty_row(row: Row, rows_above: Sequence[Row]) -> bool:
    """Return whether there is an empty row directly above `row`, and none among `rows_above`."""
    if any(lower.row_number > upper.row_number + 1 for upper, lower in pairwise(rows_above)):
        return False
    return row.row_number > rows_above[-1].row_number + 1


def parse_numeric_cells(cells: Sequence[str]) -> list[float]:
    """Parse `cells` with a decimal point if possible, and otherwise with a decimal comma."""
    text = pl.lit(pl.Series(cells, dtype=pl.String))
    return pl.select(pl.coalesce(parse_numbers(text, "."), parse_numbers(text, ","))).to_series().to_list()
