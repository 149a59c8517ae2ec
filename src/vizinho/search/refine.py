"""The refine and check steps: compute the candidates' exact distances, sort them, and verify that none is missing.

Candidates are sorted by int64 keys. The high bits of a key hold a tie key or a row index, and the low bits hold the
candidate's position in its buffer. All keys are therefore distinct.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import KernelCall, is_cached, jit_inline, jit_kernel
from vizinho.search.distance import (
    TIE_IGNORED_BITS,
    Metric,
    Points,
    QueryPoints,
    compute_distance,
    compute_tie_key,
    compute_tie_keys,
)
from vizinho.search.filters.candidate_buffer import CandidateBuffers, compute_score_bound
from vizinho.search.filters.normalization import prefetch_row
from vizinho.search.sorting import SORT_PADDING, sort_distinct_keys

_POSITION_BITS = TIE_IGNORED_BITS
_POSITION_MASK = (1 << _POSITION_BITS) - 1
#: The largest buffer capacity. Its positions fit in a sort key, including those in the buffer's padding.
MAX_CANDIDATES = 1 << (_POSITION_BITS - 1)

#: The number of candidates by which prefetches run ahead of the distance computation.
_PREFETCH_DISTANCE = 12


class SearchResult(NamedTuple):
    """The neighbours of a batch of queries. The first `counts[i]` entries of row i are valid; the rest is padding.

    They are the query's nearest points and all that tie with the last one, ordered by distance and then by index.
    Tied points all have the smallest of their distances.
    """

    distances: NDArray[np.float64]  # (query_count, max_count)
    indices: NDArray[np.int32]  # (query_count, max_count)
    counts: NDArray[np.int32]  # (query_count,)

    def take(self, selection: NDArray) -> "SearchResult":
        """Return the result for the queries in `selection`, which is a boolean mask or an array of positions."""
        counts = self.counts[selection]
        max_count = max(1, counts.max())
        return SearchResult(
            self.distances[selection, :max_count], self.indices[selection, :max_count], counts
        )

    def get_valid_mask(self) -> NDArray[np.bool_]:
        """Return a mask of the entries that are not padding."""
        return np.arange(self.indices.shape[1]) < self.counts[:, None]


def refine_candidates(
    metric: Metric, points: Points, queries: QueryPoints, buffers: CandidateBuffers, radii: NDArray
) -> tuple[SearchResult, NDArray[np.bool_]]:
    """Return the nearest candidates, and a mask of the queries for which they are provably the nearest of all rows.

    `radii` is lowered in place to the k-th distance of each query that has k candidates.
    """
    result, is_complete, call = prepare_refine(
        metric, points, queries, buffers, radii, int(buffers.counts.max())
    )
    call()
    return result, is_complete


def prepare_refine(
    metric: Metric,
    points: Points,
    queries: QueryPoints,
    buffers: CandidateBuffers,
    radii: NDArray,
    max_count: int,
) -> tuple[SearchResult, NDArray[np.bool_], KernelCall]:
    """Return the uninitialized outputs of `refine_candidates`, and the kernel call that fills them.

    `max_count` is the largest number of candidates that a buffer will hold.
    """
    result, is_complete, *workspaces = allocate_refine_arrays(buffers, len(radii), max_count)
    call = partial(_refine_batch, metric, points, queries, buffers, radii, result, is_complete, *workspaces)
    return result, is_complete, call


def allocate_refine_arrays(
    buffers: CandidateBuffers, query_count: int, max_count: int
) -> tuple[SearchResult, NDArray[np.bool_], NDArray[np.int64], NDArray[np.float64]]:
    """Allocate the arguments `result`, `is_complete`, `sort_workspace` and `exact_distances` of a refine kernel."""
    shape = (query_count, max_count)
    result = SearchResult(np.empty(shape), np.empty(shape, np.int32), buffers.counts)
    is_complete = np.empty(query_count, np.bool_)
    sort_workspace = np.empty((3, max_count + SORT_PADDING), np.int64)
    return result, is_complete, sort_workspace, np.empty(max_count)


def is_refine_compiled() -> bool:
    """Return whether the refine kernel is in memory or cached, which shows that a filtered search has run before."""
    return bool(_refine_batch.overloads) or is_cached(_refine_batch)


def sort_neighbors(distances: NDArray, indices: NDArray, k: int | None = None) -> tuple[NDArray, NDArray]:
    """Sort neighbours along the last axis by tie key and then by index, and return the first `k` (all if None).

    Tied neighbours all get the smallest of their distances.
    """
    order = np.lexsort((indices, compute_tie_keys(distances)))[..., :k]
    sorted_distances = np.sort(distances)[..., :k]
    starts_tie_group = np.diff(compute_tie_keys(sorted_distances), prepend=-1) != 0
    group_distances = np.maximum.accumulate(np.where(starts_tie_group, sorted_distances, 0), axis=-1)
    return group_distances, np.take_along_axis(indices, order, axis=-1)


@jit_kernel
def _refine_batch(
    metric: Metric,
    points: Points,
    queries: QueryPoints,
    buffers: CandidateBuffers,
    radii: NDArray,
    result: SearchResult,
    is_complete: NDArray,
    sort_workspace: NDArray,
    exact_distances: NDArray,
) -> None:
    """Fill `result` and `is_complete` for every query, and lower `radii`."""
    for query_index in range(len(radii)):
        candidates = buffers.indices[query_index]
        candidate_count = buffers.counts[query_index]
        next_query_index = min(query_index + 1, len(radii) - 1)
        for position in range(min(_PREFETCH_DISTANCE, buffers.counts[next_query_index])):
            prefetch_row(points, buffers.indices[next_query_index, position])
        for position in range(candidate_count):
            if position + _PREFETCH_DISTANCE < candidate_count:
                prefetch_row(points, candidates[position + _PREFETCH_DISTANCE])
            exact_distances[position] = compute_distance(
                metric, points, candidates[position], queries, query_index
            )
        extra_difference = queries.extra_differences[query_index]
        is_verified = select_and_verify(
            metric, buffers, query_index, exact_distances, extra_difference, radii, result, sort_workspace
        )
        is_complete[query_index] = is_verified or candidate_count == len(points.values)


@jit_inline
def select_and_verify(
    metric: Metric,
    buffers: CandidateBuffers,
    query_index: int,
    exact_distances: NDArray,
    extra_difference: float,
    radii: NDArray,
    result: SearchResult,
    sort_workspace: NDArray,
) -> bool:
    """Write one query's nearest candidates to `result`, and lower its radius to the k-th distance.

    Return whether the buffer is guaranteed to contain every row within the final radius.
    """
    # Sort the candidates within the radius. Those that tie with the radius can be very numerous, and their keys are
    # already in order, so they are appended after the sort. Unsigned indices omit Numba's check for negative ones.
    keys = sort_workspace[0]
    boundary_keys = sort_workspace[1]
    radius_tie_key = compute_tie_key(radii[query_index])
    key_count = 0
    boundary_count = 0
    for position in range(buffers.counts[query_index]):
        tie_key = compute_tie_key(exact_distances[position])
        key = (tie_key << _POSITION_BITS) + position
        # Write to both arrays and advance at most one of them, which avoids unpredictable branches.
        keys[np.uint64(key_count)] = key
        boundary_keys[np.uint64(boundary_count)] = key
        key_count += tie_key < radius_tie_key
        boundary_count += tie_key == radius_tie_key
    sort_distinct_keys(keys, sort_workspace[2], key_count)
    for boundary_index in range(boundary_count):
        keys[key_count + boundary_index] = boundary_keys[boundary_index]
    key_count += boundary_count

    # Write whole tie groups until they cover k ranks.
    candidates = buffers.indices[query_index]
    distances = result.distances[query_index]
    indices = result.indices[query_index]
    required_count = min(key_count, buffers.k) if buffers.k else key_count
    start = 0
    while start < required_count:
        key = keys[np.uint64(start)]
        min_distance = exact_distances[key & _POSITION_MASK]
        row = candidates[key & _POSITION_MASK]
        distances[np.uint64(start)] = min_distance
        indices[np.uint64(start)] = row
        stop = start + 1
        while keys[np.uint64(stop)] >> _POSITION_BITS == key >> _POSITION_BITS and stop < key_count:
            stop += 1
        if stop > start + 1:
            _sort_ties_by_index(keys, start, stop, candidates, sort_workspace)
            for rank in range(start, stop):
                position = keys[rank] & _POSITION_MASK
                min_distance = min(min_distance, exact_distances[position])
                indices[rank] = candidates[position]
            for rank in range(start, stop):
                distances[rank] = min_distance
        start = stop
    result.counts[query_index] = start

    if 0 < buffers.k <= start:
        radii[query_index] = distances[buffers.k - 1]
    slack = buffers.slacks[query_index]
    score_bound = compute_score_bound(metric, buffers.bound, slack, radii[query_index], extra_difference)
    return score_bound <= buffers.thresholds[query_index]


@jit_inline
def _sort_ties_by_index(
    keys: NDArray, start: int, stop: int, candidates: NDArray, sort_workspace: NDArray
) -> None:
    """Reorder the tied candidates `keys[start:stop]` by row index. Only the keys' position bits stay valid."""
    previous_key = np.int64(-1)
    is_sorted = True
    for rank in range(start, stop):
        position = keys[rank] & _POSITION_MASK
        key = (np.int64(candidates[position]) << _POSITION_BITS) + position
        sort_workspace[1, rank - start] = key
        is_sorted &= previous_key < key
        previous_key = key
    if is_sorted:
        return
    sort_distinct_keys(sort_workspace[1], sort_workspace[2], stop - start)
    for rank in range(start, stop):
        keys[rank] = sort_workspace[1, rank - start]
