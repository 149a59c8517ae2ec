"""The filter for sparse rows: an inverted index, in which a query is multiplied only by the entries in its columns.

**The bound.** Let |x| be the sum of a row's squares or, for Manhattan, of its magnitudes. The squared Euclidean
distance, or the Manhattan distance, is |q| + |x| - 2s. Here s is a sum over the columns that are nonzero in both rows:
of q x or, for Manhattan, of the smaller magnitude where the signs agree. The terms of 2s add up to at most |q| + |x|,
and neither row has fewer entries than s has terms. So with u = `UNIT_ROUNDOFF`, a row with m entries accounts for all
the rounding errors in its coordinates, in s and in the score if it contributes the bias (1 - 2u (m + 8)) |x| in place
of |x|. No score then exceeds the true value, except through underflow.
"""

from math import ceil
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.vectors import (
    absolute_value,
    broadcast,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    to_bitmask,
)
from vizinho.search.distance import COSINE, MIN_ABS_VALUE, Metric
from vizinho.search.filters.base import Filter, FilterRequest, allocate_aligned
from vizinho.search.filters.candidate_buffer import (
    MAX_PUSH_ROWS,
    CandidateBuffers,
    ScoreBound,
    allocate_buffers,
    finalize_buffer,
    init_buffer,
    push_candidates,
)
from vizinho.search.filters.normalization import MAX_COORDINATE, UNDERFLOW_SLACK, UNIT_ROUNDOFF

#: Rows that are scored as one vector.
_TILE_ROWS = MAX_PUSH_ROWS
#: Rows whose accumulators are in use at once. They fit in the L1 cache.
_BLOCK_ROWS = 1 << 13
#: A column with at least this fraction of nonzero values is stored dense, because vector arithmetic is then faster.
_MIN_DENSE_FRACTION = 0.15
#: The search for the end of a block in a posting list advances by this number of entries at a time.
_SKIP_LENGTH = 8
#: The approximate number of values from which the scale is estimated.
_SAMPLE_SIZE = 1000


class SparsePoints(NamedTuple):
    """Rows in CSR format, with sorted column indices. For cosine, they are scaled to unit norm."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    data: NDArray[np.float64]


class Postings(NamedTuple):
    """Normalized training rows in CSC format, with sorted row indices, and a dense copy of the frequent columns."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]
    data: NDArray[np.float32]
    #: The index of each column in `dense_tiles`, or -1 if it is not dense.
    dense_indices: NDArray[np.int64]
    dense_tiles: NDArray[np.float32]  # (tile_count, dense_count, _TILE_ROWS)
    #: The bias of each row. It is padded to whole tiles with NaN, which fails every threshold.
    biases: NDArray[np.float32]
    #: The row index at each position, which is the identity.
    row_indices: NDArray[np.int32]


class _DenseTerms(NamedTuple):
    """A workspace for one query's entries in dense columns: each column's offset in a tile, and the query's value."""

    offsets: NDArray[np.int64]
    values: NDArray[np.float32]


class InvertedIndex(Filter):
    """A filter of sparse rows. The queries in its requests are `SparsePoints`."""

    def __init__(self, metric: Metric, rows: csr_array, points: SparsePoints) -> None:
        """Index the training `rows`. `points` has the same entries, scaled to unit norm for cosine."""
        self.metric = metric
        row_count, feature_count = rows.shape
        scale = _estimate_scale(metric, points)
        if metric.kind == COSINE:  # The metric's scale factors are already applied.
            self.scale_factors = np.full(feature_count, scale)
        else:
            self.scale_factors = metric.scale_factors[:feature_count] * scale
        self.bound = ScoreBound(metric.power, scale, gain=1 + 2.0**-20, threshold_factor=1 + 2.0**-12)

        coordinates, biases = self._normalize_points(points)
        columns = csr_array((coordinates, rows.indices, rows.indptr), shape=rows.shape).tocsc()
        self.postings = _build_postings(columns, biases)
        # A query has a column with the probability of that column's density, and then reads its posting list.
        posting_lengths = np.diff(columns.indptr)
        entries_per_query = float(
            posting_lengths @ np.minimum(posting_lengths / row_count, _MIN_DENSE_FRACTION)
        )
        self.cycles_per_query = row_count / 4 + 2 * entries_per_query

    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        queries = cast("SparsePoints", request.queries)
        coordinates, biases = self._normalize_points(queries)
        buffers = allocate_buffers(len(request.radii), request.capacity, request.k, self.bound)
        accumulators = allocate_aligned((_BLOCK_ROWS,), np.float32)
        cursors = self.postings.indptr[queries.indices]
        dense_count = self.postings.dense_tiles.shape[1]
        dense_terms = _DenseTerms(np.empty(dense_count, np.int64), np.empty(dense_count, np.float32))
        _scan_postings(
            self.metric,
            self.postings,
            queries,
            coordinates,
            biases,
            request.radii,
            buffers,
            accumulators,
            cursors,
            dense_terms,
        )
        return buffers

    def _normalize_points(self, points: SparsePoints) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the normalized coordinate of each entry, and the bias of each row."""
        coordinates = np.empty(len(points.data), np.float32)
        biases = np.empty(len(points.indptr) - 1, np.float32)
        _normalize_entries(points, self.scale_factors, self.metric.power == 2, coordinates, biases)
        return coordinates, biases


def _estimate_scale(metric: Metric, points: SparsePoints) -> float:
    """Return the reciprocal of the median magnitude in a sample of the entries, or 1 if that is not usable."""
    sample = slice(None, None, 1 + len(points.data) // _SAMPLE_SIZE)
    magnitudes = np.abs(points.data[sample])
    if metric.kind != COSINE:
        magnitudes *= metric.scale_factors[points.indices[sample]]
    median = float(np.median(magnitudes)) if len(magnitudes) else 0.0
    return 1 / median if MIN_ABS_VALUE < median < np.inf else 1.0


def _build_postings(columns: csc_array, biases: NDArray) -> Postings:
    row_count, feature_count = columns.shape
    tile_count = ceil(row_count / _TILE_ROWS)
    dense_columns = np.flatnonzero(np.diff(columns.indptr) >= _MIN_DENSE_FRACTION * row_count)
    dense_indices = np.full(feature_count, -1)
    dense_indices[dense_columns] = np.arange(len(dense_columns))
    dense_tiles = allocate_aligned((tile_count, len(dense_columns), _TILE_ROWS), np.float32)
    dense_tiles.fill(0)
    for dense_index, column in enumerate(dense_columns):
        entries = slice(columns.indptr[column], columns.indptr[column + 1])
        rows = columns.indices[entries]
        dense_tiles[rows // _TILE_ROWS, dense_index, rows % _TILE_ROWS] = columns.data[entries]

    padding = np.full(tile_count * _TILE_ROWS - row_count, np.nan, np.float32)
    return Postings(
        indptr=columns.indptr.astype(np.int64),
        indices=columns.indices.astype(np.int32, copy=False).view(np.uint32),
        data=columns.data,
        dense_indices=dense_indices,
        dense_tiles=dense_tiles,
        biases=np.append(biases, padding),
        row_indices=np.arange(row_count, dtype=np.int32),
    )


@jit_kernel
def _normalize_entries(
    points: SparsePoints, scale_factors: NDArray, is_euclidean: bool, coordinates: NDArray, biases: NDArray
) -> None:
    """Fill `coordinates`, and `biases` as derived in the module docstring."""
    for row in range(len(biases)):
        start = points.indptr[row]
        stop = points.indptr[row + 1]
        term_sum = 0.0
        for entry in range(start, stop):
            coordinate = points.data[entry] * scale_factors[points.indices[entry]]
            coordinate = min(max(coordinate, -MAX_COORDINATE), MAX_COORDINATE)
            coordinates[entry] = coordinate
            term_sum += coordinate * coordinate if is_euclidean else abs(coordinate)
        biases[row] = term_sum * (1 - 2 * UNIT_ROUNDOFF * (stop - start + 8))


@jit_inline
def _accumulate_postings(
    postings: Postings,
    column: int,
    cursor: int,
    stop_row: int,
    query_value: np.float32,
    is_euclidean: bool,
    accumulators: NDArray,
) -> int:
    """Add the terms of `query_value` with a column's entries from `cursor` up to `stop_row`. Return the new cursor.

    Indices are cast to unsigned types so that Numba omits its check for negative indices.
    """
    rows = postings.indices
    row_values = postings.data
    column_stop = postings.indptr[column + 1]
    stop = cursor
    while stop + _SKIP_LENGTH <= column_stop and rows[np.uint64(stop + _SKIP_LENGTH - 1)] < stop_row:
        stop += _SKIP_LENGTH
    while stop < column_stop and rows[np.uint64(stop)] < stop_row:
        stop += 1

    # Clipping to the interval between 0 and `query_value` gives the smaller magnitude if the signs agree, else 0.
    lower = min(query_value, np.float32(0))
    upper = max(query_value, np.float32(0))
    for entry in range(np.uint64(cursor), np.uint64(stop)):
        row_value = row_values[entry]
        term = row_value * query_value if is_euclidean else abs(min(max(row_value, lower), upper))
        accumulators[rows[entry] & np.uint32(_BLOCK_ROWS - 1)] += term
    return stop


@jit_kernel
def _scan_postings(
    metric: Metric,
    postings: Postings,
    queries: SparsePoints,
    query_coordinates: NDArray,
    query_biases: NDArray,
    radii: NDArray,
    buffers: CandidateBuffers,
    accumulators: NDArray,
    cursors: NDArray,
    dense_terms: _DenseTerms,
) -> None:
    """Initialize, fill and finalize `buffers`. `cursors` has the next posting for each entry of `queries`."""
    is_euclidean = metric.power == 2
    padded_row_count = len(postings.biases)
    for query_index in range(len(radii)):
        entry_count = queries.indptr[query_index + 1] - queries.indptr[query_index]
        # The margin is a multiple of the error bound that was subtracted from the query's bias.
        margin = 16 * UNIT_ROUNDOFF * (entry_count + 32) * query_biases[query_index]
        init_buffer(buffers, query_index, metric, radii[query_index], 0.0, UNDERFLOW_SLACK, margin)
    for offset in range(0, _BLOCK_ROWS, _TILE_ROWS):
        store(accumulators, offset, broadcast(np.float32(0), _TILE_ROWS))

    # The outer loop is over blocks, so that the postings of a block stay in the cache for all the queries.
    for block_start in range(0, padded_row_count, _BLOCK_ROWS):
        block_size = min(_BLOCK_ROWS, padded_row_count - block_start)
        block_stop = block_start + block_size
        for query_index in range(len(radii)):
            # Accumulate the sparse columns, and list the dense ones. The constant `is_euclidean` in each call
            # removes a branch from the inner loop.
            dense_count = 0
            for entry in range(queries.indptr[query_index], queries.indptr[query_index + 1]):
                column = queries.indices[entry]
                value = query_coordinates[entry]
                if postings.dense_indices[column] >= 0:
                    dense_terms.offsets[dense_count] = postings.dense_indices[column] * _TILE_ROWS
                    dense_terms.values[dense_count] = value
                    dense_count += 1
                elif is_euclidean:
                    cursors[entry] = _accumulate_postings(
                        postings, column, cursors[entry], block_stop, value, True, accumulators
                    )
                else:
                    cursors[entry] = _accumulate_postings(
                        postings, column, cursors[entry], block_stop, value, False, accumulators
                    )

            # Add the dense columns one tile at a time, reset the accumulators, and push the candidates.
            for offset in range(0, block_size, _TILE_ROWS):
                tile_start = block_start + offset
                tile = postings.dense_tiles[tile_start // _TILE_ROWS]
                sums = load(accumulators, offset, _TILE_ROWS)
                store(accumulators, offset, broadcast(np.float32(0), _TILE_ROWS))
                if is_euclidean:
                    for term in range(dense_count):
                        row_values = load(tile, dense_terms.offsets[term], _TILE_ROWS)
                        sums = multiply_add(row_values, dense_terms.values[term], sums)
                else:
                    for term in range(dense_count):
                        row_values = load(tile, dense_terms.offsets[term], _TILE_ROWS)
                        lower = min(dense_terms.values[term], np.float32(0))
                        upper = max(dense_terms.values[term], np.float32(0))
                        sums += absolute_value(minimum(maximum(row_values, lower), upper))
                scores = load(postings.biases, tile_start, _TILE_ROWS) + query_biases[query_index] - 2 * sums
                candidate_mask = to_bitmask(scores <= buffers.thresholds[query_index])
                if candidate_mask:
                    push_candidates(buffers, query_index, scores, candidate_mask, tile_start, buffers.k)

    for query_index in range(len(radii)):
        finalize_buffer(buffers, query_index, postings.row_indices)
