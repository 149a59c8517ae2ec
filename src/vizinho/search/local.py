"""The base class of in-memory searchers. It converts search results to neighbour arrays, tie groups and weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.jit.threads import make_slices
from vizinho.jit.vectors import prefetch
from vizinho.search.distance import compute_tie_key
from vizinho.search.duplicates import DuplicateGroups, expand_all_duplicates, expand_nearest_duplicates
from vizinho.search.refine import SearchResult, sort_neighbors
from vizinho.search.searcher import Queries, RowMatrix, TieGroupConsumer
from vizinho.search.tie_groups import (
    NO_EXCLUSIONS,
    PointVotes,
    SparseVotes,
    concatenate_votes,
    iter_tie_groups,
    merge_tie_groups,
    sum_votes,
)

#: The result for a batch of queries or, for a single query, one partial result for each chunk of the rows.
type BatchResult = SearchResult | Iterable[SearchResult]
#: Receives the indices of a batch of queries and its result. Batches arrive in any order, and from any thread.
type ResultCallback = Callable[[NDArray[np.intp], BatchResult], None]

#: The limit on queries times ranks in one batch of tie groups of a radius search, unless one query exceeds it.
_MAX_BATCH_RANKS = 1 << 19
#: The number of queries by which prefetches run ahead of the writes to the output.
_PREFETCH_DISTANCE = 8


class WeightedNeighbors(NamedTuple):
    """The neighbours that occupy the first k ranks of a batch of queries, as a flat list.

    Entry i is the training row `indices[i]`, at `distances[i]` from the query `query_indices[batch_positions[i]]`.
    It represents `duplicate_counts[i]` identical rows, which together occupy `weights[i]` ranks. Rows that tie at
    rank k divide the remaining ranks equally.
    """

    query_indices: NDArray[np.intp]
    batch_positions: NDArray[np.intp]
    indices: NDArray[np.int32]
    distances: NDArray[np.float64]
    duplicate_counts: NDArray[np.int64]
    weights: NDArray[np.float64]


class LocalSearcher(ABC):
    """A `Searcher` of the rows of `values`, which are in this process's memory.

    Subclasses search *points*. A point is one row or, if `duplicates` is set, one group of identical rows.
    """

    values: RowMatrix
    duplicates: DuplicateGroups | None = None
    device = "cpu"

    def __len__(self) -> int:
        return len(self.values)

    @property
    def point_count(self) -> int:
        return len(self) if self.duplicates is None else len(self.duplicates.indptr) - 1

    @property
    def max_neighbor_count(self) -> int:
        """The number of neighbours that is available for every training row, including the row itself."""
        return len(self)

    @abstractmethod
    def _search_points(
        self, queries: Queries, k: int, radius: float | NDArray, on_result: ResultCallback, thread_count: int
    ) -> None:
        """Pass to `on_result` each query's `k` nearest points (all if `k` is 0) within `radius`, including ties."""

    def find_nearest(
        self, queries: Queries, k: int, thread_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the distances and indices of the `k` nearest rows, each of shape (query_count, k)."""
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), np.intp)
        search_k = _get_search_k(queries, k)

        def write_batch(query_indices: NDArray, result: BatchResult) -> None:
            if not isinstance(result, SearchResult):
                result = _merge_chunk_results(result, search_k)
            if self.duplicates is not None:
                result = _expand_to_rows(self.duplicates, result, min(search_k, len(self)))
            excluded_indices = queries.excluded_indices
            if excluded_indices is None:  # The kernel takes an empty array in place of None.
                excluded_indices = query_indices[:0]
            _scatter_neighbors(result, query_indices, excluded_indices, distances, indices)

        self._search_points(queries, search_k, np.inf, write_batch, thread_count)
        return distances, indices

    def find_within_radius(
        self, queries: Queries, radius: float | NDArray, thread_count: int
    ) -> tuple[list[NDArray[np.float64]], list[NDArray[np.intp]]]:
        """Return, for each query, the distances and indices of the rows that are within `radius` or tied with it."""
        distance_arrays = np.empty(len(queries), object)
        index_arrays = np.empty(len(queries), object)

        def write_batch(query_indices: NDArray, result: BatchResult) -> None:
            if not isinstance(result, SearchResult):
                result = _merge_chunk_results(result)
            is_valid = result.get_valid_mask()
            batch_positions = np.repeat(np.arange(len(query_indices)), result.counts)
            distances = result.distances[is_valid]
            indices = result.indices[is_valid]
            if self.duplicates is not None:
                batch_positions, distances, indices = expand_all_duplicates(
                    self.duplicates, batch_positions, distances, indices
                )
            if queries.excluded_indices is not None:
                is_included = indices != queries.excluded_indices[query_indices][batch_positions]
                batch_positions = batch_positions[is_included]
                distances = distances[is_included]
                indices = indices[is_included]
            offsets = np.searchsorted(batch_positions, np.arange(len(query_indices) + 1)).tolist()
            query_slices = list(map(slice, offsets, offsets[1:]))
            distance_arrays[query_indices] = _split_array(distances, query_slices)
            index_arrays[query_indices] = _split_array(indices.astype(np.intp), query_slices)

        self._search_points(queries, 0, radius, write_batch, thread_count)
        return distance_arrays.tolist(), index_arrays.tolist()

    def prepare_votes(self, row_votes: SparseVotes) -> PointVotes:
        """Convert one vote vector for each row to the format that `find_tie_groups` requires."""
        if self.duplicates is None:
            return PointVotes.from_row_votes(row_votes)
        indptr = self.duplicates.indptr
        group_votes = sum_votes(row_votes, indptr, self.duplicates.row_indices, len(row_votes.indices))
        return PointVotes(concatenate_votes([group_votes, row_votes]), np.diff(indptr), self.point_count)

    def find_tie_groups(
        self,
        queries: Queries,
        rank_count: int,
        votes: PointVotes,
        consumer: TieGroupConsumer,
        thread_count: int,
    ) -> None:
        """Pass to `consumer` the tie groups that cover each query's first `rank_count` ranks."""

        def consume_batch(query_indices: NDArray, result: BatchResult) -> None:
            exclusions = self._get_exclusions(queries, query_indices)
            if isinstance(result, SearchResult):
                for batch, groups in iter_tie_groups(result, votes, rank_count, exclusions):
                    consumer(query_indices[batch], groups)
                return
            # Merging one chunk at a time keeps the memory independent of the number of ties.
            chunk_groups = (
                groups
                for chunk in result
                for _, groups in iter_tie_groups(chunk, votes, rank_count, exclusions)
            )
            consumer(query_indices, reduce(lambda left, right: merge_tie_groups([left, right]), chunk_groups))

        self._search_points(queries, _get_search_k(queries, rank_count), np.inf, consume_batch, thread_count)

    def find_tie_groups_within(
        self,
        queries: Queries,
        radius: float,
        votes: PointVotes,
        consumer: TieGroupConsumer,
        thread_count: int,
    ) -> NDArray[np.intp]:
        """Pass to `consumer` the tie groups of all the rows within `radius`.

        Return the indices of the queries that have no such row. These are not passed to `consumer`.
        """
        has_neighbors = np.zeros(len(queries), bool)

        def consume_batch(query_indices: NDArray, result: BatchResult) -> None:
            if not isinstance(result, SearchResult):
                result = _merge_chunk_results(result)
            row_counts = self._count_rows(result, self._get_exclusions(queries, query_indices))
            neighbor_counts = row_counts.sum(axis=1)
            has_neighbors[query_indices] = neighbor_counts > 0
            nonempty_positions = np.flatnonzero(neighbor_counts)
            chunk_size = max(1, _MAX_BATCH_RANKS // max(1, int(neighbor_counts.max())))
            for chunk in make_slices(len(nonempty_positions), chunk_size):
                positions = nonempty_positions[chunk]
                exclusions = self._get_exclusions(queries, query_indices[positions])
                rank_count = int(neighbor_counts[positions].max())
                for batch, groups in iter_tie_groups(result.take(positions), votes, rank_count, exclusions):
                    consumer(query_indices[positions[batch]], groups)

        self._search_points(queries, 0, radius, consume_batch, thread_count)
        return np.flatnonzero(~has_neighbors)

    def find_weighted_neighbors(
        self, queries: Queries, k: int, consumer: Callable[[WeightedNeighbors], object], thread_count: int
    ) -> None:
        """Pass to `consumer` the individual neighbours in the first `k` ranks, for sums that votes cannot express."""

        def consume_batch(query_indices: NDArray, result: BatchResult) -> None:
            if not isinstance(result, SearchResult):
                result = _merge_chunk_results(result)
            row_counts = self._count_rows(result, self._get_exclusions(queries, query_indices))
            neighbors = _compute_neighbor_weights(query_indices, result, row_counts, k)
            if self.duplicates is not None:  # Represent each point by its first row.
                neighbors.indices[:] = self.duplicates.row_indices[self.duplicates.indptr[neighbors.indices]]
            consumer(neighbors)

        self._search_points(queries, _get_search_k(queries, k), np.inf, consume_batch, thread_count)

    def _get_exclusions(self, queries: Queries, query_indices: NDArray) -> NDArray[np.int64]:
        """Return the excluded (row, point) of each query at `query_indices`, or `NO_EXCLUSIONS`."""
        if queries.excluded_indices is None:
            return NO_EXCLUSIONS
        rows = queries.excluded_indices[query_indices]
        points = rows
        if self.duplicates is not None:
            points = np.where(rows < 0, rows, self.duplicates.point_indices[rows])
        return np.stack([rows, points], axis=1)

    def _count_rows(self, result: SearchResult, exclusions: NDArray) -> NDArray[np.int64]:
        """Return the number of rows that each entry of `result` represents, without excluded rows; 0 for padding."""
        is_valid = result.get_valid_mask()
        points = np.where(is_valid, result.indices, 0)
        if self.duplicates is None:
            row_counts = np.ones(is_valid.shape, np.int64)
        else:
            row_counts = self.duplicates.indptr[points + 1] - self.duplicates.indptr[points]
        if len(exclusions):
            row_counts -= points == exclusions[:, 1:]
        return np.where(is_valid, row_counts, 0)


def _get_search_k(queries: Queries, k: int) -> int:
    """Return the number of neighbours to search for, so that `k` remain after removing the excluded row."""
    return k if queries.excluded_indices is None else k + 1


def _split_array(array: NDArray, slices: list[slice]) -> NDArray[np.object_]:
    """Return an object array with one view of `array` for each slice. This is much faster than `np.split`."""
    return np.fromiter(map(array.__getitem__, slices), object, len(slices))


def _merge_chunk_results(chunk_results: Iterable[SearchResult], k: int | None = None) -> SearchResult:
    """Return one query's `k` nearest points (all if `k` is None), from its results in each chunk of the rows."""
    chunk_distances = []
    chunk_indices = []
    for result in chunk_results:
        # Views would keep the arrays of every chunk in memory.
        chunk_distances.append(result.distances[0, : result.counts[0]][:k].copy())
        chunk_indices.append(result.indices[0, : result.counts[0]][:k].copy())
    distances, indices = sort_neighbors(
        np.concatenate(chunk_distances)[None], np.concatenate(chunk_indices)[None], k
    )
    return SearchResult(distances, indices, np.array([indices.size], np.int32))


def _expand_to_rows(duplicates: DuplicateGroups, point_result: SearchResult, k: int) -> SearchResult:
    """Return each query's `k` nearest rows, from its nearest points."""
    query_count = len(point_result.counts)
    distances = np.empty((query_count, k))
    indices = np.empty((query_count, k), np.int32)
    expand_nearest_duplicates(duplicates, point_result, distances, indices)
    return SearchResult(distances, indices, np.full(query_count, k, np.int32))


def _compute_neighbor_weights(
    query_indices: NDArray, result: SearchResult, row_counts: NDArray, k: int
) -> WeightedNeighbors:
    max_entry_count = result.counts.sum()
    neighbors = WeightedNeighbors(
        query_indices,
        batch_positions=np.empty(max_entry_count, np.intp),
        indices=np.empty(max_entry_count, np.int32),
        distances=np.empty(max_entry_count),
        duplicate_counts=np.empty(max_entry_count, np.int64),
        weights=np.empty(max_entry_count),
    )
    entry_count = _fill_neighbor_weights(result, row_counts, k, neighbors)
    return WeightedNeighbors._make([query_indices, *(array[:entry_count] for array in neighbors[1:])])


@jit_kernel
def _fill_neighbor_weights(result: SearchResult, row_counts: NDArray, k: int, out: WeightedNeighbors) -> int:
    """Distribute `k` ranks over each query's tie groups, and return the number of entries written to `out`."""
    entry_count = 0
    for batch_position in range(len(row_counts)):
        distances = result.distances[batch_position]
        result_count = result.counts[batch_position]
        remaining_ranks = k
        start = 0
        while remaining_ranks > 0 and start < result_count:
            stop = start
            group_size = 0
            tie_key = compute_tie_key(distances[start])
            while stop < result_count and compute_tie_key(distances[stop]) == tie_key:
                group_size += row_counts[batch_position, stop]
                stop += 1
            for position in range(start, stop):
                row_count = row_counts[batch_position, position]
                if row_count:
                    out.batch_positions[entry_count] = batch_position
                    out.indices[entry_count] = result.indices[batch_position, position]
                    out.distances[entry_count] = distances[position]
                    out.duplicate_counts[entry_count] = row_count
                    out.weights[entry_count] = row_count * min(1, remaining_ranks / group_size)
                    entry_count += 1
            remaining_ranks -= group_size
            start = stop
    return entry_count


@jit_kernel
def _scatter_neighbors(
    result: SearchResult,
    query_indices: NDArray,
    excluded_indices: NDArray,
    distances: NDArray,
    indices: NDArray,
) -> None:
    """Copy `result` to the rows `query_indices` of `distances` and `indices`, skipping each query's excluded row."""
    k = indices.shape[1]
    for batch_position in range(len(query_indices)):
        # A tree reorders the queries, so the writes are not sequential.
        next_offset = query_indices[min(batch_position + _PREFETCH_DISTANCE, len(query_indices) - 1)] * k
        for offset in (next_offset, next_offset + k - 1):
            prefetch(distances, offset)
            prefetch(indices, offset)

        query_index = query_indices[batch_position]
        position = 0
        for rank in range(k):
            next_row = result.indices[batch_position, position]
            if len(excluded_indices) and next_row == excluded_indices[query_index]:
                position += 1
            distance = result.distances[batch_position, position]
            row = result.indices[batch_position, position]
            distances[query_index, rank] = distance
            indices[query_index, rank] = row
            position += 1
