"""Removal of the totals and notes at the ends of a table's data."""

from collections.abc import Callable, Iterator
from functools import partial

from vizinho.files.formats.footnotes import find_first_footnote, may_be_footnote
from vizinho.files.formats.rows import MIN_SAMPLE_ROWS, Row, classify_rows, is_separated_by_empty_row
from vizinho.files.formats.totals import MAX_COINCIDENCE_PROBABILITY, SummaryRowTest
from vizinho.files.raw_table import Batch
from vizinho.i18n.messages import Message

#: A table may end in several summaries, of which the first holds its sums or its means.
_MAX_SUMMARY_ROWS = 4


class RowFilter:
    """Yields the data rows of a table, without its summary rows and footnotes.

    The first pass detects and reports those rows. Later passes reuse their row numbers.

    Parameters
    ----------
    iter_batches : callable
        Starts a pass over the non-empty rows below the header.
    sample_size : int
        The number of rows to examine at each end.
    notes : list of str
        The list to append the notes to.
    """

    def __init__(
        self, iter_batches: Callable[[], Iterator[Batch]], sample_size: int, notes: list[str]
    ) -> None:
        self._iter_batches = iter_batches
        self._sample_size = sample_size
        self._notes = notes
        self._leading_row_numbers: list[int] | None = None
        self._trailing_row_numbers: list[int] | None = None

    def iter_data_batches(self) -> Iterator[Batch]:
        """Start a pass over the data rows."""
        batches = self._iter_without_footer()
        first_batch = next(batches, None)
        if first_batch is None:
            return
        if self._leading_row_numbers is None:
            self._leading_row_numbers = self._find_leading_total(first_batch[:MIN_SAMPLE_ROWS])
        yield first_batch.drop_rows(self._leading_row_numbers)
        yield from batches

    def _iter_without_footer(self) -> Iterator[Batch]:
        """Yield the rows above the footer. The first batch has at least `sample_size` rows, or else all rows."""
        # The end of the file is not known in advance, so at least `sample_size` rows are always kept in the buffer.
        sample_size = self._sample_size
        batches = self._iter_batches()
        buffer = next(batches, None)
        if buffer is None:
            return
        for batch in batches:
            if min(len(buffer), len(batch)) >= sample_size:
                yield buffer
                buffer = batch
                continue
            buffer = Batch.concatenate_rows([buffer, batch])
            if len(buffer) > 2 * sample_size:
                yield buffer[:-sample_size]
                buffer = buffer[-sample_size:]
        if len(buffer) == 0:
            return
        if self._trailing_row_numbers is None:
            self._trailing_row_numbers = self._find_footer(buffer[-sample_size:])
        yield buffer.drop_rows(self._trailing_row_numbers)

    def _find_leading_total(self, sample: Batch) -> list[int]:
        """Return a list with the first row's number if it summarizes the rows below it, and else an empty list."""
        rows = _classify_batch(sample)
        if not rows:
            return []
        first_row, *data_rows = rows

        def iter_rows_below() -> Iterator[Batch]:
            return (batch.drop_rows([first_row.row_number]) for batch in self._iter_without_footer())

        probability = SummaryRowTest(sample, rows).estimate_probability(
            first_row, data_rows[::-1], iter_rows_below if len(sample) == MIN_SAMPLE_ROWS else None
        )
        if probability >= MAX_COINCIDENCE_PROBABILITY:
            return []
        self._notes.append(_describe_summary(first_row))
        return [first_row.row_number]

    def _find_footer(self, sample: Batch) -> list[int]:
        """Return the numbers of the summary rows and notes that end the table."""
        rows = _classify_batch(sample)
        first_footnote_index = find_first_footnote(rows, set(sample.get_ragged_row_numbers()))
        # Only a row with numbers can be a summary, so skip any rows of text above the footnotes.
        numeric_rows_stop = first_footnote_index
        while numeric_rows_stop > 1 and not rows[numeric_rows_stop - 1].numeric_columns:
            numeric_rows_stop -= 1
        summary_rows = self._find_trailing_summaries(sample, rows[:numeric_rows_stop])
        # A total ends the data, so any text below it is a note.
        footnotes = rows[numeric_rows_stop:] if summary_rows else rows[first_footnote_index:]

        self._notes.extend(map(_describe_summary, summary_rows))
        if footnotes:
            self._notes.append(_describe_footnotes(footnotes))
        elif rows and may_be_footnote(rows[-1], rows[:-1]):
            self._notes.append(
                Message(
                    "row {row_number} was kept as data, though it may be a note: {cells}. If it is, delete it.",
                    row_number=rows[-1].row_number,
                    cells=rows[-1],
                )
            )
        return [row.row_number for row in summary_rows + footnotes]

    def _find_trailing_summaries(self, sample: Batch, rows: list[Row]) -> list[Row]:
        """Return the trailing `rows` that summarize all rows above them.

        If there are none, but the last row matches inconclusively, append a note that it was kept.
        """
        summary_test = SummaryRowTest(sample, rows)
        probability = 1.0
        for summary_count in range(min(_MAX_SUMMARY_ROWS, len(rows) - 1), 0, -1):
            data_rows = rows[:-summary_count]
            first_row, *other_rows = rows[-summary_count:]
            iter_data_batches = None
            if len(sample) == self._sample_size:
                iter_data_batches = partial(self._iter_rows_above, first_row.row_number)
            estimate_probability = partial(
                summary_test.estimate_probability, data_rows=data_rows, iter_data_batches=iter_data_batches
            )
            probability = estimate_probability(
                first_row, is_separated=is_separated_by_empty_row(first_row, data_rows)
            )
            if probability < MAX_COINCIDENCE_PROBABILITY and all(
                estimate_probability(row, is_separated=True) < MAX_COINCIDENCE_PROBABILITY
                or summary_test.matches_other_statistic(row, data_rows)
                for row in other_rows
            ):
                return [first_row, *other_rows]

        if probability < 1:
            self._notes.append(
                Message(
                    "row {row_number} was kept as data, though it may be a total of the rows above it: {cells}. "
                    "If it is, delete it.",
                    row_number=rows[-1].row_number,
                    cells=rows[-1],
                )
            )
        return []

    def _iter_rows_above(self, row_number: int) -> Iterator[Batch]:
        for batch in self._iter_batches():
            yield batch[: batch.row_numbers.search_sorted(row_number)]


def _classify_batch(batch: Batch) -> list[Row]:
    return classify_rows(batch.cells.rows(), batch.row_numbers.to_list())


def _describe_summary(row: Row) -> str:
    return Message(
        "row {row_number} was left out, since it holds the sums or other statistics of the data: {cells}.",
        row_number=row.row_number,
        cells=row,
    )


def _describe_footnotes(footnotes: list[Row]) -> str:
    first_row, *other_rows = footnotes
    if not other_rows:
        return Message(
            "row {row_number} was left out as a note: {cells}.",
            row_number=first_row.row_number,
            cells=first_row,
        )
    return Message(
        "row {row_number} was left out as a note, with the rows down to {last_row_number}: {cells}.",
        row_number=first_row.row_number,
        last_row_number=other_rows[-1].row_number,
        cells=first_row,
    )
