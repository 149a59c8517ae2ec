"""Exact search among sparse rows, without converting them to dense. Distances are defined as for dense rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vizinho.i18n.messages import Message
from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.search.distance import (
    COSINE,
    MAX_ABS_VALUE,
    MAX_SAFE_SQUARES,
    MIN_COSINE_DISTANCE,
    MIN_SAFE_SQUARES,
    Metric,
)
from vizinho.search.engine import Engine
from vizinho.search.filters.candidate_buffer import CandidateBuffers
from vizinho.search.filters.inverted_index import InvertedIndex, SparsePoints
from vizinho.search.input_checks import REAL_DTYPE_KINDS
from vizinho.search.local import ResultCallback
from vizinho.search.refine import SearchResult, allocate_refine_arrays, select_and_verify
from vizinho.search.searcher import Queries, RowMatrix

#: In a distance computation, one stored entry costs about as much as this number of dense columns.
_ENTRY_COST_FACTOR = 4


class SparseRows(csr_array):
    """A CSR array that supports `len` and `nbytes`, as a dense array does."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes


def as_sparse_rows(data: RowMatrix, name: str) -> SparseRows:
    """Return a validated float64 copy of `data`, with sorted and unique column indices in each row.

    Explicit zeros are preserved, because they are edges in a precomputed graph.
    """
    if len(data.shape) != 2 or data.dtype.kind not in REAL_DTYPE_KINDS:
        raise ValueError(
            Message(
                "{name} must be a matrix of real numbers, not {dtype} of the shape {shape}.",
                name=name,
                dtype=data.dtype,
                shape=data.shape,
            )
        )
    rows = SparseRows(data, dtype=np.float64, copy=True)
    if (np.diff(rows.indptr) < 0).any():  # `check_format` skips this check if the last offset is 0.
        raise ValueError(
            Message("{name} is a corrupt sparse matrix: its indptr is not in ascending order.", name=name)
        )
    rows.check_format()
    rows.sum_duplicates()
    if not -MAX_ABS_VALUE <= rows.data.min(initial=0) <= rows.data.max(initial=0) <= MAX_ABS_VALUE:
        invalid_entry = (np.abs(rows.data) <= MAX_ABS_VALUE).argmin()
        raise ValueError(
            Message(
                "{name} has the value {value} in row {row}, column {column}. A sparse matrix must not contain NaN, "
                "inf or magnitudes above {max_value:g}.",
                name=name,
                value=rows.data[invalid_entry],
                row=np.searchsorted(rows.indptr, invalid_entry, side="right") - 1,
                column=rows.indices[invalid_entry],
                max_value=MAX_ABS_VALUE,
            )
        )
    return rows


class SparseEngine(Engine):
    """An `Engine` for sparse rows. Its filter is always an `InvertedIndex`, and it does not group duplicates."""

    points: SparsePoints  # type: ignore[assignment]  # The base class reads it only on paths for dense rows.

    def __init__(self, values: SparseRows, metric: Metric, thread_count: int, device: str = "cpu") -> None:
        self.values = values
        self.metric = metric
        self.points = _make_sparse_points(metric, values)
        self.filter = InvertedIndex(metric, values, self.points)

    @property
    def _values_per_row(self) -> float:
        return _ENTRY_COST_FACTOR * self.values.nnz / len(self)

    def _select_queries(self, queries: Queries, query_indices: NDArray) -> SparsePoints:
        return _make_sparse_points(self.metric, queries.points[query_indices])

    def _refine_candidates(
        self, query_points: SparsePoints, buffers: CandidateBuffers, radii: NDArray
    ) -> tuple[SearchResult, NDArray[np.bool_]]:
        result, is_complete, *workspaces = allocate_refine_arrays(
            buffers, len(radii), int(buffers.counts.max())
        )
        _refine_sparse_batch(
            self.metric, self.points, query_points, buffers, radii, result, is_complete, *workspaces
        )
        return result, is_complete

    def _search_single_query(
        self, queries: Queries, k: int, radius: float | NDArray, on_result: ResultCallback
    ) -> bool:
        return False


def _make_sparse_points(metric: Metric, rows: SparseRows) -> SparsePoints:
    points = SparsePoints(rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data)
    if metric.kind == COSINE:
        points = points._replace(data=rows.data.copy())
        _scale_to_unit_norm(points, metric.scale_factors)
    return points


@jit_kernel
def _scale_to_unit_norm(points: SparsePoints, scale_factors: NDArray) -> None:
    """Multiply each column by its scale factor and each nonzero row by its inverse norm, in place."""
    for row in range(len(points.indptr) - 1):
        values = points.data[points.indptr[row] : points.indptr[row + 1]]
        max_magnitude = 0.0
        for entry in range(len(values)):
            values[entry] *= scale_factors[points.indices[points.indptr[row] + entry]]
            max_magnitude = max(max_magnitude, abs(values[entry]))
        if max_magnitude:
            for entry in range(len(values)):  # Keeps the squares from overflowing or underflowing.
                values[entry] /= max_magnitude
            squared_norm = 0.0
            for value in values:
                squared_norm += value * value
            for entry in range(len(values)):
                values[entry] /= np.sqrt(squared_norm)


@jit_inline
def _compute_sparse_distance(
    metric: Metric, points: SparsePoints, row: int, queries: SparsePoints, query_index: int
) -> float:
    """Return the distance between a training row and a query, by merging their sorted column indices.

    If the sum of squares overflows or underflows, a second pass divides by the largest difference.
    """
    row_stop = points.indptr[row + 1]
    query_stop = queries.indptr[query_index + 1]
    end_column = len(metric.scale_factors)  # A sentinel above every column index.
    divisor = 1.0
    while True:
        row_entry = points.indptr[row]
        query_entry = queries.indptr[query_index]
        term_sum = 0.0
        max_difference = 0.0
        max_row_magnitude = 0.0
        max_query_magnitude = 0.0
        while row_entry < row_stop or query_entry < query_stop:
            row_column = points.indices[row_entry] if row_entry < row_stop else end_column
            query_column = queries.indices[query_entry] if query_entry < query_stop else end_column
            row_value = points.data[row_entry] if row_column <= query_column else 0.0
            query_value = queries.data[query_entry] if query_column <= row_column else 0.0
            difference = abs(row_value - query_value)
            if metric.kind != COSINE:  # Rows for cosine are already scaled.
                difference = difference * metric.scale_factors[min(row_column, query_column)] / divisor
            term_sum += difference * difference if metric.power == 2 else difference
            max_difference = max(max_difference, difference)
            max_row_magnitude = max(max_row_magnitude, abs(row_value))
            max_query_magnitude = max(max_query_magnitude, abs(query_value))
            row_entry += row_column <= query_column
            query_entry += query_column <= row_column

        if metric.kind == COSINE:
            if max_row_magnitude == 0 or max_query_magnitude == 0:
                return 1.0
            cosine_distance = term_sum / 2
            return cosine_distance if cosine_distance >= MIN_COSINE_DISTANCE else 0.0
        if metric.power == 1:
            return term_sum
        if MIN_SAFE_SQUARES < term_sum < MAX_SAFE_SQUARES or max_difference == 0 or max_difference == np.inf:
            return divisor * np.sqrt(term_sum)
        divisor = max_difference


@jit_kernel
def _refine_sparse_batch(
    metric: Metric,
    points: SparsePoints,
    queries: SparsePoints,
    buffers: CandidateBuffers,
    radii: NDArray,
    result: SearchResult,
    is_complete: NDArray,
    sort_workspace: NDArray,
    exact_distances: NDArray,
) -> None:
    """Fill `result` and `is_complete` for every query, and lower `radii`."""
    for query_index in range(len(radii)):
        candidate_count = buffers.counts[query_index]
        for position in range(candidate_count):
            row = buffers.indices[query_index, position]
            exact_distances[position] = _compute_sparse_distance(metric, points, row, queries, query_index)
        is_verified = select_and_verify(
            metric, buffers, query_index, exact_distances, 0.0, radii, result, sort_workspace
        )
        is_complete[query_index] = is_verified or candidate_count == len(points.indptr) - 1
