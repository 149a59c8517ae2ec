"""Detection of an unnamed column that only counts the rows, as pandas and R write one."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.files.formats.header import Header
from vizinho.files.formats.rows import find_numeric_columns
from vizinho.files.raw_table import Batch
from vizinho.parsing.row_counter import is_row_counter

#: The number of rows from which a pattern in a column's numbers is unlikely to be a coincidence.
_MIN_EVIDENCE_ROWS = 20
#: The maximum mean difference between consecutive values of a filtered counter: at least 1 row in 10 was kept.
_MAX_MEAN_STEP = 10
#: The limit below `_MIN_EVIDENCE_ROWS` rows. It is stricter, because doses such as 0, 1, 2, 4, 8 resemble a counter.
_MAX_MEAN_STEP_IF_FEW_ROWS = 2
#: The maximum first value of a filtered counter, as a multiple of the mean number of rows skipped between values.
#: A random sample exceeds it with a probability of about exp(-5), which is under 1%.
_MAX_LEADING_GAPS = 5


def find_index_column(header: Header, iter_batches: Callable[[], Iterator[Batch]]) -> int | None:
    """Return the index of the column that holds R's row names or the first unnamed row counter, if there is one.

    `iter_batches` starts a new pass over the data rows.
    """
    if header.has_row_names:
        return 0
    sample_rows = [row for row in header.data_rows if row.numeric_columns]
    for column in sorted(find_numeric_columns(sample_rows)):
        if column >= len(header.names) or header.names[column]:
            continue
        cells = [row.cells[column] for row in sample_rows if column in row.numeric_columns]
        sample_numbers = _parse_plain_numbers(pl.Series(cells))
        if not _are_distinct_integers(sample_numbers):
            continue
        # The sample suffices for the usual counter, which saves a pass over the file.
        if len(cells) >= _MIN_EVIDENCE_ROWS and is_row_counter(sample_numbers):
            return column
        columns = [_parse_plain_numbers(batch.cells.to_series(column)) for batch in iter_batches()]
        numbers = np.concatenate([np.empty(0), *columns])
        is_leftmost = column == min(row.label_column for row in sample_rows)
        if is_row_counter(numbers) or (is_leftmost and _is_sampled_row_counter(numbers)):
            return column
    return None


def _parse_plain_numbers(cells: pl.Series) -> NDArray:
    """Return `cells` as floats, with NaN for those that are not float literals."""
    return cells.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()


def _are_distinct_integers(numbers: NDArray) -> bool:
    is_integer = np.isfinite(numbers) & (np.round(numbers) == numbers)
    return bool(is_integer.all()) and len(np.unique(numbers)) == len(numbers)


def _is_sampled_row_counter(numbers: NDArray) -> bool:
    """Return whether `numbers` are what remains of a row counter after rows were filtered or sampled."""
    if len(numbers) == 0 or not _are_distinct_integers(numbers):
        return False
    numbers = np.sort(numbers)
    if len(numbers) < _MIN_EVIDENCE_ROWS:
        is_dense = numbers[-1] < _MAX_MEAN_STEP_IF_FEW_ROWS * max(1, len(numbers) - 1)
        return bool(numbers[0] == 0 and is_dense)
    steps = np.diff(numbers)
    starts_near_zero = 0 <= numbers[0] <= max(1, _MAX_LEADING_GAPS * (steps.mean() - 1))
    return bool(starts_near_zero and steps.min() == 1 and steps.mean() <= _MAX_MEAN_STEP)
