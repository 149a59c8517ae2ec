"""Detection of a row that holds the sums or the means of the other rows.

A data row can equal such a statistic by chance, as 3 does below 1 and 2. So each match gets the approximate
probability of that coincidence, and a row is a summary only if the probability over all columns is small. The
factors below are orders of magnitude, chosen so that small random tables keep their rows.

Throughout, `values` are the numbers of the candidate row, and `terms` are those of the data rows in the sample. The
first axis of both has two interpretations of ambiguous cells: with a decimal point, and with a decimal comma.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.files.formats.rows import Row, find_typed_columns
from vizinho.files.raw_table import Batch
from vizinho.parsing.numbers import parse_numbers
from vizinho.parsing.spelling import normalize_text

#: A row is a summary if the probability of a coincidence is below this.
MAX_COINCIDENCE_PROBABILITY = 0.05

# Other evidence divides that probability by one of these factors if it suggests a summary, and else multiplies it.
_WEAK_EVIDENCE_FACTOR = 10.0
_STRONG_EVIDENCE_FACTOR = 100.0
#: The factor for a sum that does not exceed all of its terms, as in a column with negative numbers.
_IN_RANGE_SUM_FACTOR = 5.0

#: A point that may separate thousands.
_THOUSANDS_PATTERN = r"[1-9][0-9]*\.[0-9]{3}$"
#: Only this many numeric columns are compared, which bounds the cost for a wide table.
_MAX_COLUMN_COUNT = 100
#: The rounding of a sum's terms explains at most this relative error.
_MAX_ROUNDING_ERROR = 0.005
_MAX_DECIMALS = 6
#: Larger numbers are ignored, so that their squares stay finite.
_MAX_MAGNITUDE = 1e100
#: The relative error of a sum of floats.
_FLOAT_TOLERANCE = 1e-10
#: The relative error of one float that is multiplied by a power of ten.
_SCALING_TOLERANCE = 1e-14
#: A column with subtotals sums to twice its total. The smallest has two groups, each of two rows and a subtotal.
_MIN_TERMS_WITH_SUBTOTALS = 6
#: A value that reaches the sum of this many positive terms is almost certainly a total.
_DECISIVE_TERM_COUNT = 20


class _ColumnStatistics(NamedTuple):
    """The statistics of each column, in arrays of shape (interpretation, column)."""

    sums: NDArray
    counts: NDArray
    nonzero_counts: NDArray
    minima: NDArray
    maxima: NDArray

    @classmethod
    def from_values(cls, values: NDArray) -> "_ColumnStatistics":
        """Summarize an array of shape (interpretation, column, row), in which NaN is a missing value."""
        is_present = ~np.isnan(values)
        return cls(
            values.sum(axis=-1, where=is_present),
            is_present.sum(axis=-1),
            (is_present & (values != 0)).sum(axis=-1),
            values.min(axis=-1, where=is_present, initial=math.inf),
            values.max(axis=-1, where=is_present, initial=-math.inf),
        )

    def merge(self, other: "_ColumnStatistics") -> "_ColumnStatistics":
        return _ColumnStatistics(
            self.sums + other.sums,
            self.counts + other.counts,
            self.nonzero_counts + other.nonzero_counts,
            np.minimum(self.minima, other.minima),
            np.maximum(self.maxima, other.maxima),
        )


class SummaryRowTest:
    """Compares rows at one end of a table with the statistics of its data rows.

    Parameters
    ----------
    sample : Batch
        The rows at that end of the table.
    rows : sequence of Row
        The same rows, classified.
    """

    def __init__(self, sample: Batch, rows: Sequence[Row]) -> None:
        self._sample = sample
        self._typed_columns = find_typed_columns(rows)
        numeric_columns = {column for row in rows for column in row.numeric_columns}
        self._columns = sorted(numeric_columns & self._typed_columns)[:_MAX_COLUMN_COUNT]
        self._index_by_row_number = {
            row_number: row_index for row_index, row_number in enumerate(sample.row_numbers)
        }

    def estimate_probability(
        self,
        row: Row,
        data_rows: Sequence[Row],
        iter_data_batches: Callable[[], Iterable[Batch]] | None,
        is_separated: bool = False,
    ) -> float:
        """Return the probability that a data row would match the sums or the means as well as `row` does.

        `data_rows` are the data rows of the sample, with the nearest to `row` last. `iter_data_batches` starts a
        pass over all data rows, and is None if the sample has them all. `is_separated` is True if an empty row
        or another summary is between the data and `row`.
        """
        if len(data_rows) < 2 or row.numeric_columns.isdisjoint(self._columns):
            return 1.0
        layout_factor = self._compute_layout_factor(row, data_rows, is_separated)
        if layout_factor is None:
            return 1.0
        values, terms = self._get_values(row, data_rows)
        statistics = _ColumnStatistics.from_values(terms)
        if iter_data_batches is not None:
            if layout_factor >= 1 and not _may_be_total(values, statistics):
                return 1.0
            # Accumulate the statistics of the whole file, starting from those of zero rows.
            statistics = _ColumnStatistics.from_values(terms[..., :0])
            for batch in iter_data_batches():
                statistics = statistics.merge(
                    _ColumnStatistics.from_values(_parse_columns(batch, self._columns))
                )

        sum_probability = _combine_column_probabilities(
            _estimate_sum_coincidence, values, terms, statistics, layout_factor
        )
        # The mean of a column is a far more common value than its sum.
        mean_probability = _combine_column_probabilities(
            _estimate_mean_coincidence, values, terms, statistics, layout_factor * _STRONG_EVIDENCE_FACTOR
        )
        return min(sum_probability, mean_probability)

    def matches_other_statistic(self, row: Row, data_rows: Sequence[Row]) -> bool:
        """Return whether each number of `row` is its column's minimum, maximum, median or standard deviation."""
        if row.numeric_columns.isdisjoint(self._columns) or row.recurs_in(data_rows, row.label_column):
            return False
        values, terms = self._get_values(row, data_rows)
        return all(
            any(
                _equals_other_statistic(values[interpretation, column], terms[interpretation, column])
                for interpretation in (0, 1)
            )
            for column in np.flatnonzero(~np.isnan(values[0]))
        )

    def _get_values(self, row: Row, data_rows: Sequence[Row]) -> tuple[NDArray, NDArray]:
        """Return the numbers of `row` and of `data_rows`, as `_parse_columns` arranges them."""
        data_indices = [self._index_by_row_number[data_row.row_number] for data_row in data_rows]
        return self._values[..., self._index_by_row_number[row.row_number]], self._values[..., data_indices]

    @cached_property
    def _values(self) -> NDArray:
        return _parse_columns(self._sample, self._columns)

    def _compute_layout_factor(self, row: Row, data_rows: Sequence[Row], is_separated: bool) -> float | None:
        """Return the factor by which the non-numeric cells of `row` scale the probability of a coincidence.

        A factor below 1 suggests a summary. None means that `row` is data: it has a date, or only recurring labels.
        """
        new_label_columns = {column for column in row.text_columns if not row.recurs_in(data_rows, column)}
        # The word "total" only lowers the probability. The numbers must still match.
        is_named_total = any("total" in row.cells[column].casefold() for column in new_label_columns)
        if is_named_total or row.label_column in new_label_columns & self._typed_columns:
            return 1 / _STRONG_EVIDENCE_FACTOR
        # These are the columns of text or dates that each data row fills.
        label_columns = frozenset.intersection(*(data_row.filled_columns for data_row in data_rows))
        label_columns -= data_rows[-1].numeric_columns
        if is_separated or not label_columns <= row.filled_columns:
            return 1 / _WEAK_EVIDENCE_FACTOR
        if row.date_columns:
            return None
        if new_label_columns:
            return 1.0
        return None if row.text_columns else _STRONG_EVIDENCE_FACTOR


def _parse_columns(batch: Batch, columns: list[int]) -> NDArray:
    """Return the finite numbers of `columns` in an array of shape (interpretation, column, row), with NaN elsewhere.

    An ambiguous cell such as 3.750 is 3.75 in the first interpretation, and 3750 in the second.
    """
    cells = pl.concat([batch.cells.to_series(column) for column in columns]).to_frame("text")
    stored_number = pl.lit(None, pl.Float64)
    if batch.stored_numbers is not None:
        stored_number = pl.lit(pl.concat([batch.stored_numbers.to_series(column) for column in columns]))
    text = pl.col("text")
    literal = pl.when(~text.str.contains(_THOUSANDS_PATTERN)).then(text.cast(pl.Float64, strict=False))
    cells = cells.select(text, number=pl.coalesce(stored_number, literal)).with_row_index()
    interpretations = np.tile(cells["number"].to_numpy(), (2, 1))

    # The full grammar is much slower than a cast.
    other_cells = cells.filter(pl.col("number").is_null() & text.str.contains("[0-9]"))
    if not other_cells.is_empty():
        other_cells = other_cells.with_columns(normalize_text(text))
        numbers = other_cells.select(point=parse_numbers(text, "."), comma=parse_numbers(text, ","))
        numbers = numbers.select(point=pl.coalesce("point", "comma"), comma=pl.coalesce("comma", "point"))
        interpretations[:, other_cells["index"].to_numpy()] = numbers.to_numpy().T
    values = interpretations.reshape(len(interpretations), len(columns), len(batch))
    return np.where(np.abs(values) < _MAX_MAGNITUDE, values, math.nan)


def _may_be_total(values: NDArray, sample: _ColumnStatistics) -> bool:
    """Return whether `values` differ enough from a `sample` of the data to justify a pass over the file."""
    is_signed = sample.minima < 0
    exceeds_sum = ~is_signed & (values > sample.maxima) & (values >= sample.sums * (1 - _MAX_ROUNDING_ERROR))
    if (exceeds_sum & (sample.nonzero_counts >= _DECISIVE_TERM_COUNT)).any():
        return True
    is_extreme = exceeds_sum | (is_signed & ((values < sample.minima) | (values > sample.maxima)))
    return bool(2 * is_extreme.sum() >= (~np.isnan(values)).sum())


type _CoincidenceEstimator = Callable[[float, NDArray, _ColumnStatistics], float | None]


def _combine_column_probabilities(
    estimate_coincidence: _CoincidenceEstimator,
    values: NDArray,
    terms: NDArray,
    statistics: _ColumnStatistics,
    layout_factor: float,
) -> float:
    """Return the probability of a coincidence in the columns in which `values` match, or 1 if too few do."""
    probabilities = []
    # For each column that does not match, whether its value is within the range of its data.
    mismatches_in_range = []
    for column in np.flatnonzero(~np.isnan(values[0])):
        statistics_by_interpretation = [
            _ColumnStatistics(*(array[interpretation, column] for array in statistics))
            for interpretation in (0, 1)
        ]
        interpretations = list(
            zip(values[:, column], terms[:, column], statistics_by_interpretation, strict=True)
        )
        value, column_terms, column_statistics = interpretations[0]
        if column_statistics.nonzero_counts < 2 and value == column_statistics.sums:
            # A sum of one term is a repeated value, which is no evidence for or against.
            continue
        estimates = [estimate_coincidence(*interpretation) for interpretation in interpretations]
        matches = [probability for probability in estimates if probability is not None]
        # A published total includes the terms that were suppressed.
        may_have_suppressed_terms = value > column_statistics.sums and np.isnan(column_terms).any()
        if matches:
            probabilities.append(min(matches))
        elif not may_have_suppressed_terms:
            mismatches_in_range.append(column_statistics.minima <= value <= column_statistics.maxima)

    # Beside sums, a total may have ratios or means, which lie within the range of their columns.
    if not probabilities or (len(probabilities) <= len(mismatches_in_range) and not all(mismatches_in_range)):
        return 1.0
    # Union bound: any subset of this many columns could have matched by chance.
    combination_count = math.comb(len(probabilities) + len(mismatches_in_range), len(probabilities))
    probability = layout_factor * combination_count * math.prod(probabilities)
    is_only_evidence = len(probabilities) == 1 and layout_factor >= 1
    if is_only_evidence or len(probabilities) <= len(mismatches_in_range):
        probability *= _WEAK_EVIDENCE_FACTOR
    return probability


def _estimate_sum_coincidence(value: float, terms: NDArray, statistics: _ColumnStatistics) -> float | None:
    """Return the probability that `value` equals the sum of a column by chance, or None if it differs."""
    term_count = int(statistics.nonzero_counts)
    error = abs(value - statistics.sums)
    has_subtotals = term_count >= _MIN_TERMS_WITH_SUBTOTALS and abs(value - statistics.sums / 2) < error
    if has_subtotals:
        error = abs(value - statistics.sums / 2)
        term_count //= 2
    if term_count < 2 or error > _MAX_ROUNDING_ERROR * abs(value):
        return None
    numbers = np.append(terms[~np.isnan(terms)], value)
    resolution, common_divisor = _compute_resolution(numbers)
    # The rounding errors of the terms are independent, so their sum grows with the square root of their count.
    rounding_error = max(resolution * math.sqrt(term_count), _compute_resolution(numbers[-1:])[0] / 2)
    if error > rounding_error + _FLOAT_TOLERANCE * abs(value):
        return None
    if _ends_in_progression(numbers):
        return 1.0

    # For a uniformly distributed value, this is the width of the matching interval over the width of the range.
    probability = max(common_divisor, 2 * error) / max(abs(value), statistics.maxima - statistics.minima)
    if statistics.minima <= value <= statistics.maxima or statistics.minima < 0:
        probability *= _IN_RANGE_SUM_FACTOR
    else:
        # One of n values exceeds the sum of the others with a probability of about 1 / (n - 1)!.
        probability /= math.factorial(min(term_count, _DECISIVE_TERM_COUNT) - 1)
    return min(1.0, probability)


def _estimate_mean_coincidence(value: float, terms: NDArray, statistics: _ColumnStatistics) -> float | None:
    """Return the probability that `value` equals the mean of a column by chance, or None if it differs."""
    if statistics.counts == 0:
        return None
    error = abs(value - statistics.sums / statistics.counts)
    if error > _MAX_ROUNDING_ERROR * abs(value):
        return None
    resolution, _ = _compute_resolution(np.array([value]))
    if error > resolution / 2 + _FLOAT_TOLERANCE * abs(value):
        return None
    _, common_divisor = _compute_resolution(terms[~np.isnan(terms)])
    is_on_data_grid = common_divisor == 0 or math.isclose(
        value / common_divisor, round(value / common_divisor)
    )
    if is_on_data_grid:
        # The centre point of a designed experiment is the mean of the other rows.
        return 1.0
    return min(1.0, resolution / (statistics.maxima - statistics.minima + resolution))


def _equals_other_statistic(value: float, terms: NDArray) -> bool:
    terms = terms[~np.isnan(terms)]
    if len(terms) < 2:
        return False
    statistics = np.array([terms.min(), terms.max(), np.median(terms), terms.std(), terms.std(ddof=1)])
    resolution, _ = _compute_resolution(np.array([value]))
    return bool((np.abs(statistics - value) <= resolution / 2 + _FLOAT_TOLERANCE * abs(value)).any())


def _compute_resolution(numbers: NDArray) -> tuple[float, float]:
    """Return the unit of the last decimal place that `numbers` use, and their greatest common divisor."""
    for decimal_count in range(_MAX_DECIMALS + 1):
        scaled_numbers = numbers * 10**decimal_count
        integers = np.round(scaled_numbers)
        if (np.abs(scaled_numbers - integers) <= _SCALING_TOLERANCE * np.abs(integers)).all():
            break
    resolution = 10.0**-decimal_count
    return resolution, resolution * math.gcd(*map(int, integers))


def _ends_in_progression(numbers: NDArray) -> bool:
    """Return whether the last three `numbers` have a constant difference or ratio, as 1, 2, 3 and 2, 4, 8 do."""
    if len(numbers) < 3:
        return False
    first, second, third = numbers[-3:].tolist()
    return math.isclose(second - first, third - second) or math.isclose(second * second, first * third)
