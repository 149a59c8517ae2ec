"""Feature statistics and matrix products that do not depend on the order of the rows or on their partitioning.

Sums are compensated: the rounding errors are accumulated separately, which gives about 106 bits of precision, and the
total is rounded once at the end.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.jit.threads import run_in_chunks
from vizinho.jit.vectors import broadcast, extract_lane, load, load_as_float64, maximum, minimum, store, where
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_array
from vizinho.search.distance import as_read_only
from vizinho.search.tie_groups import two_sum

#: Applies a function to each block of rows of `X_encoded`, local or remote, and returns the results in any order.
BlockMapper = Callable[[Callable[[NDArray], Any]], list[Any]]

#: The number of features that the summation kernels process in one vector.
_LANE_COUNT = 8
#: The number of output columns that the matrix product keeps in registers.
_PRODUCT_LANE_COUNT = 32
#: The kernels pass over a tile of rows once for each vector of features, so a tile must fit in the CPU cache.
_TILE_VALUE_COUNT = 1 << 14
_MIN_TILE_ROWS = 16
#: A non-integer feature whose range is at most this fraction of its magnitude is constant up to rounding.
_CONSTANT_TOLERANCE = 2.0**-50
#: Keeps both 2**exponent and 2**-exponent within the range of float64.
_MAX_EXPONENT = 1000

# The rows of the accumulator array of `_accumulate_moments`.
_COUNT = 0
_MINIMUM = 1
_MAXIMUM = 2
_SUM = 3
_SUM_ERROR = 4


class FeatureStatistics(NamedTuple):
    """Statistics of each feature's observed values. All are 0 for a feature that has none."""

    row_count: int
    observed_counts: NDArray[np.float64]
    minimums: NDArray[np.float64]
    maximums: NDArray[np.float64]
    means: NDArray[np.float64]
    #: Sample standard deviations.
    deviations: NDArray[np.float64]

    @property
    def has_missing(self) -> NDArray[np.bool_]:
        """A mask of the features that are missing in at least one row."""
        return self.observed_counts < self.row_count

    def save(self) -> State:
        arrays = {
            "counts": self.observed_counts,
            "lows": self.minimums,
            "highs": self.maximums,
            "means": self.means,
            "deviations": self.deviations,
        }
        return {"summarised_rows": self.row_count}, arrays

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, feature_count: int) -> "FeatureStatistics":
        statistics = cls(
            row_count=int(record["summarised_rows"]),
            observed_counts=read_saved_array(arrays, "counts", feature_count),
            minimums=read_saved_array(arrays, "lows", feature_count),
            maximums=read_saved_array(arrays, "highs", feature_count),
            means=read_saved_array(arrays, "means", feature_count),
            deviations=read_saved_array(arrays, "deviations", feature_count),
        )
        check_saved((statistics.deviations >= 0).all(), "statistics")
        return statistics


def make_block_mapper(X_encoded: NDArray, thread_count: int) -> BlockMapper:
    """Return a `BlockMapper` that processes blocks of an in-memory matrix on `thread_count` threads."""

    def map_blocks[Result](function: Callable[[NDArray], Result]) -> list[Result]:
        results: list[Result] = []

        def process_block(rows: slice) -> None:
            results.append(function(X_encoded[rows]))

        run_in_chunks(process_block, len(X_encoded), X_encoded.shape[1], thread_count)
        return results

    return map_blocks


def compute_statistics(map_blocks: BlockMapper) -> FeatureStatistics:
    """Compute the statistics of dense rows in two passes: first the means, then the squared deviations."""
    first_pass = map_blocks(_compute_block_moments)
    row_count = sum(block_row_count for block_row_count, _ in first_pass)
    moments = np.array([block_moments for _, block_moments in first_pass])
    counts = moments[:, _COUNT].sum(axis=0)
    minimums = np.where(counts > 0, moments[:, _MINIMUM].min(axis=0), 0.0)
    maximums = np.where(counts > 0, moments[:, _MAXIMUM].max(axis=0), 0.0)

    # 0.1 + 0.2 and 0.3 differ only by rounding, which scaling would amplify to a whole standard deviation.
    is_fractional = (minimums % 1 > 0) | (maximums % 1 > 0)
    is_constant = is_fractional & (maximums - minimums <= _CONSTANT_TOLERANCE * np.abs(maximums))
    maximums = np.where(is_constant, minimums, maximums)
    sums = _add_compensated_sums(moments[:, _SUM:])
    means = np.clip(sums / np.maximum(counts, 1), minimums, maximums)

    # Deviations are divided by a power of two near the range, so that their squares neither overflow nor underflow.
    exponents = np.clip(np.frexp(maximums - minimums)[1], -_MAX_EXPONENT, _MAX_EXPONENT)
    second_pass = map_blocks(partial(_compute_block_moments, means=means, factors=np.ldexp(1.0, -exponents)))
    squares = _add_compensated_sums(np.array([block_moments[_SUM:] for _, block_moments in second_pass]))
    deviations = np.ldexp(np.sqrt(squares / np.maximum(counts - 1, 1)), exponents)
    deviations[is_constant] = 0
    return FeatureStatistics(row_count, counts, minimums, maximums, means, deviations)


def compute_sparse_statistics(X_encoded: Any) -> FeatureStatistics:
    """Compute the statistics of a CSR matrix without visiting its implicit zeros."""
    row_count, feature_count = X_encoded.shape
    # Summing each feature's values in ascending order makes the result independent of the row order.
    order = np.argsort(X_encoded.data)
    features = X_encoded.indices[order]
    values = X_encoded.data[order]
    zero_counts = row_count - np.bincount(features, minlength=feature_count)

    minimums = np.where(zero_counts == 0, np.inf, 0.0)
    maximums = np.where(zero_counts == 0, -np.inf, 0.0)
    np.minimum.at(minimums, features, values)
    np.maximum.at(maximums, features, values)
    means = np.bincount(features, values / row_count, feature_count)

    # Deviations are divided by the range, so that their squares neither overflow nor underflow.
    ranges = maximums - minimums
    divisors = np.where(minimums < maximums, ranges, np.inf)
    stored_squares = ((values - means[features]) / divisors[features]) ** 2
    squares = np.bincount(features, stored_squares, feature_count) + zero_counts * (means / divisors) ** 2
    deviations = np.sqrt(squares / max(1, row_count - 1)) * ranges
    counts = np.full(feature_count, float(row_count))
    return FeatureStatistics(row_count, counts, minimums, maximums, means, deviations)


def compute_gram_matrix(
    map_blocks: BlockMapper, preprocess: Callable[[NDArray], NDArray]
) -> NDArray[np.float64]:
    """Compute `Z.T @ Z`, where `preprocess` maps each block of rows to its rows of Z."""
    block_sums = map_blocks(partial(_compute_block_gram_matrix, preprocess=preprocess))
    lower_triangle = np.tril(_add_compensated_sums(np.array(block_sums)))
    return lower_triangle + np.tril(lower_triangle, -1).T


def multiply_matrices(left: NDArray, right: NDArray, thread_count: int) -> NDArray[np.float64]:
    """Compute `left @ right`. Unlike with BLAS, a row's result does not depend on the other rows or on the CPU."""
    right = as_read_only(np.ascontiguousarray(right))
    product = np.empty((len(left), right.shape[1]))

    def multiply_chunk(rows: slice) -> None:
        _multiply_rows(np.ascontiguousarray(left[rows], np.float64), right, product[rows])

    run_in_chunks(multiply_chunk, len(left), right.size // _LANE_COUNT, thread_count)
    return product


def _add_compensated_sums(block_sums: NDArray) -> NDArray[np.float64]:
    """Add up an array of shape (blocks, 2, ...) that holds each block's sums and their rounding errors."""
    sums, errors = block_sums[0]
    for next_sums, next_errors in block_sums[1:]:
        sums, addition_errors = two_sum.py_func(sums, next_sums)
        errors = errors + (addition_errors + next_errors)
    return sums + errors


def _compute_block_moments(
    block: NDArray, means: NDArray | None = None, factors: NDArray | None = None
) -> tuple[int, NDArray]:
    """Return the row count of `block` and its accumulators, of shape (5, features).

    With `means` and `factors`, the sums are of `((block - means) * factors) ** 2`.
    """
    feature_count = block.shape[1]
    # The padding lets the kernel load and store whole vectors.
    padded_count = feature_count + _LANE_COUNT
    accumulators = np.zeros((_SUM_ERROR + 1, padded_count))
    accumulators[_MINIMUM] = np.inf
    accumulators[_MAXIMUM] = -np.inf
    padded_means = np.zeros(padded_count)
    padded_factors = np.zeros(padded_count)
    if means is not None:
        padded_means[:feature_count] = means
        padded_factors[:feature_count] = factors
    _accumulate_moments(as_read_only(block), padded_means, padded_factors, means is not None, accumulators)
    return len(block), accumulators[:, :feature_count]


def _compute_block_gram_matrix(block: NDArray, preprocess: Callable[[NDArray], NDArray]) -> NDArray:
    """Return the sums and the rounding errors of a block's Gram matrix. Only the lower triangles are complete."""
    values = np.ascontiguousarray(preprocess(block))
    feature_count = values.shape[1]
    accumulators = np.zeros((2, feature_count, feature_count + _LANE_COUNT))
    _accumulate_products(values, accumulators[0], accumulators[1])
    return accumulators[..., :feature_count]


@jit_kernel
def _accumulate_moments(
    block: NDArray, means: NDArray, factors: NDArray, sum_squares: bool, accumulators: NDArray
) -> None:
    """Update `accumulators` with the observed values of `block`, or with their scaled squared deviations."""
    row_count, feature_count = block.shape
    tile_rows = max(_MIN_TILE_ROWS, _TILE_VALUE_COUNT // feature_count)
    for tile_start in range(0, row_count, tile_rows):
        for feature in range(0, feature_count, _LANE_COUNT):
            counts = load(accumulators[_COUNT], feature, _LANE_COUNT)
            minimums = load(accumulators[_MINIMUM], feature, _LANE_COUNT)
            maximums = load(accumulators[_MAXIMUM], feature, _LANE_COUNT)
            sums = load(accumulators[_SUM], feature, _LANE_COUNT)
            errors = load(accumulators[_SUM_ERROR], feature, _LANE_COUNT)
            lane_means = load(means, feature, _LANE_COUNT)
            lane_factors = load(factors, feature, _LANE_COUNT)
            for row in range(tile_start, min(tile_start + tile_rows, row_count)):
                offset = row * feature_count + feature
                values = load_as_float64(block, offset, feature_count - feature, _LANE_COUNT)
                is_observed = values == values
                minimums = minimum(minimums, values)
                maximums = maximum(maximums, values)
                if sum_squares:
                    values = (values - lane_means) * lane_factors
                    values *= values
                sums, addition_errors = two_sum(sums, where(is_observed, values, 0.0))
                counts = where(is_observed, counts + 1, counts)
                errors = errors + addition_errors
            for accumulator, vector in enumerate((counts, minimums, maximums, sums, errors)):
                store(accumulators[accumulator], feature, vector)


@jit_kernel
def _accumulate_products(values: NDArray, product_sums: NDArray, product_errors: NDArray) -> None:
    """Add the lower triangle of `values.T @ values` to `product_sums`, and the rounding errors to `product_errors`."""
    row_count, feature_count = values.shape
    tile_rows = max(_MIN_TILE_ROWS, _TILE_VALUE_COUNT // feature_count)
    for tile_start in range(0, row_count, tile_rows):
        for left in range(feature_count):
            for right in range(0, left + 1, _LANE_COUNT):
                sums = load(product_sums[left], right, _LANE_COUNT)
                errors = load(product_errors[left], right, _LANE_COUNT)
                for row in range(tile_start, min(tile_start + tile_rows, row_count)):
                    offset = row * feature_count + right
                    right_values = load_as_float64(values, offset, feature_count - right, _LANE_COUNT)
                    sums, addition_errors = two_sum(sums, right_values * values[row, left])
                    errors += addition_errors
                store(product_sums[left], right, sums)
                store(product_errors[left], right, errors)


@jit_kernel
def _multiply_rows(left: NDArray, right: NDArray, out: NDArray) -> None:
    """Write `left @ right` to `out`, adding the terms of each element in index order."""
    column_count = right.shape[1]
    for column in range(0, column_count, _PRODUCT_LANE_COUNT):
        remaining_count = column_count - column
        for row in range(len(left)):
            sums = broadcast(0.0, _PRODUCT_LANE_COUNT)
            for inner in range(len(right)):
                offset = inner * column_count + column
                sums += (
                    load_as_float64(right, offset, remaining_count, _PRODUCT_LANE_COUNT) * left[row, inner]
                )
            if remaining_count >= _PRODUCT_LANE_COUNT:
                store(out, row * column_count + column, sums)
            else:
                for lane in range(remaining_count):
                    out[row, column + lane] = extract_lane(sums, lane)
