"""A buffer for each query, which collects the rows with the lowest scores (a reservoir, in faiss's terms).

The invariant: a buffer contains every row whose score is at most its final threshold. The threshold is lowered by
heuristics, so `refine` verifies it against exact distances.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_inline, jit_kernel
from vizinho.jit.cpu import LANES
from vizinho.jit.vectors import (
    Vector,
    bit_count,
    broadcast,
    compress_lanes,
    lane_count,
    lane_indices,
    load,
    minimum,
    reduce_min,
    reinterpret_bits,
    store,
    to_bitmask,
    where,
)
from vizinho.search.distance import Metric
from vizinho.search.filters.normalization import UNDERFLOW_SLACK, normalize_radius

#: The maximum number of rows in one call of `push_candidates`.
MAX_PUSH_ROWS = 64

#: Kernels write up to two vectors past a buffer's capacity, and use a third as a workspace.
_CAPACITY_PADDING = 3 * MAX_PUSH_ROWS
#: Kernels load the thresholds of a whole tile of queries as one vector.
_QUERY_PADDING = 16
#: Up to this number of scores are ranked by comparing all pairs.
_SMALL_COUNT = 32
_INFINITY_BITS = 0x7F800000
#: A relative change that still has an effect after rounding to float32.
_ROUNDING_MARGIN = 2.0**-22


class ScoreBound(NamedTuple):
    """The relation between a filter's scores and the exact distances.

    Guaranteed: a row at distance d has a score of at most `gain * (scale * d) ** power + slack`.
    Expected: for the k-th distance, that bound is below `threshold_factor * kth_score + margin`.
    The slack and the margin depend on the query, and are stored in `CandidateBuffers`.
    """

    power: float
    scale: float
    gain: float
    threshold_factor: float
    #: The parameter h in the filter's derivation, or 0 if it has none. A larger h trades gain for a smaller slack.
    h: float = 0.0


class CandidateBuffers(NamedTuple):
    """The candidates of a batch of queries. Query i has the first `counts[i]` entries of `scores` and `indices`.

    A radius search has `k=0`. Its thresholds are fixed, and a buffer that overflows is emptied and gets the threshold
    minus infinity.
    """

    k: int
    bound: ScoreBound
    scores: NDArray[np.float32]  # (query_count, capacity + padding)
    #: Positions in the filter's storage order, which `finalize_buffer` converts to row indices.
    indices: NDArray[np.int32]  # (query_count, capacity + padding)
    counts: NDArray[np.int32]
    #: The count at which each buffer is shrunk next.
    shrink_counts: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    slacks: NDArray[np.float32]
    margins: NDArray[np.float32]


def allocate_buffers(query_count: int, capacity: int, k: int, bound: ScoreBound) -> CandidateBuffers:
    """Return uninitialized buffers. Call `init_buffer` on each one before use."""
    counters = np.empty((2, query_count), np.int32)
    parameters = np.empty((3, query_count + _QUERY_PADDING), np.float32)
    # glibc retains free memory up to twice its largest freed block. Allocating both arrays as one block therefore
    # avoids page faults in the next batch.
    scores, indices = np.empty((2, query_count, capacity + _CAPACITY_PADDING), np.int32)
    return CandidateBuffers(
        k,
        bound,
        scores.view(np.float32),
        indices,
        counts=counters[0],
        shrink_counts=counters[1],
        thresholds=parameters[0],
        slacks=parameters[1],
        margins=parameters[2],
    )


def merge_buffers(partitions: list[CandidateBuffers]) -> CandidateBuffers:
    """Merge finalized buffers of the same queries in disjoint sets of rows. The result's `scores` are not valid."""
    counts = np.add.reduce([buffers.counts for buffers in partitions], dtype=np.int32)
    indices = np.empty((len(counts), counts.max()), np.int32)
    for query_index, candidate_count in enumerate(counts):
        indices[query_index, :candidate_count] = np.concatenate(
            [buffers.indices[query_index, : buffers.counts[query_index]] for buffers in partitions]
        )
    thresholds = np.stack([buffers.thresholds[: len(counts)] for buffers in partitions]).min(axis=0)
    return partitions[0]._replace(indices=indices, counts=counts, thresholds=thresholds)


@jit_kernel
def compute_score_bound(
    metric: Metric, bound: ScoreBound, slack: float, radius: float, extra_difference: float
) -> float:
    """Return the highest possible score of a row that is within `radius` or tied with it."""
    distance = normalize_radius(metric, bound.scale, radius, extra_difference)
    return bound.gain * (distance * distance if bound.power == 2 else distance**bound.power) + slack


@jit_inline
def _get_capacity(buffers: CandidateBuffers) -> int:
    return buffers.scores.shape[1] - _CAPACITY_PADDING


@jit_inline
def init_buffer(
    buffers: CandidateBuffers,
    query_index: int,
    metric: Metric,
    radius: float,
    extra_difference: float,
    slack: float,
    margin: float,
) -> None:
    """Empty a query's buffer, and set its threshold to accept the rows within `radius`, which may be infinite."""
    buffers.counts[query_index] = 0
    buffers.slacks[query_index] = slack
    buffers.margins[query_index] = margin
    buffers.thresholds[query_index] = np.inf
    buffers.shrink_counts[query_index] = buffers.k
    if radius < np.inf or buffers.k == 0:
        score_bound = compute_score_bound(
            metric, buffers.bound, buffers.slacks[query_index], radius, extra_difference
        )
        buffers.thresholds[query_index] = score_bound * (1 + _ROUNDING_MARGIN)
        buffers.shrink_counts[query_index] = _get_capacity(buffers)


@jit_inline
def push_candidates(
    buffers: CandidateBuffers,
    query_index: int,
    scores: Vector,
    candidate_mask: int,
    first_position: int,
    rank: int,
) -> None:
    """Append the lanes of `scores` whose bit is set in `candidate_mask`. Lane 0 is the row at `first_position`.

    If the buffer reaches its shrink count, the threshold is lowered according to the `rank`-th smallest score.
    """
    candidate_count = np.int64(buffers.counts[query_index])
    buffer_offset = query_index * buffers.scores.shape[1]
    # All queries use the workspace in the first buffer, which therefore stays in the cache.
    workspace_offset = buffers.scores.shape[1] - MAX_PUSH_ROWS
    store(buffers.scores, workspace_offset, scores)
    for lane in range(0, lane_count(scores), LANES):
        register_mask = (candidate_mask >> lane) & ((1 << LANES) - 1)
        register_scores = load(buffers.scores, workspace_offset + lane, LANES)
        positions = lane_indices(LANES) + (first_position + lane)
        store(buffers.scores, buffer_offset + candidate_count, compress_lanes(register_scores, register_mask))
        store(buffers.indices, buffer_offset + candidate_count, compress_lanes(positions, register_mask))
        candidate_count += bit_count(register_mask)
    buffers.counts[query_index] = candidate_count
    if candidate_count >= buffers.shrink_counts[query_index]:
        _shrink_buffer(buffers, query_index, rank)


@jit_inline
def finalize_buffer(buffers: CandidateBuffers, query_index: int, row_indices: NDArray) -> None:
    """Shrink a query's buffer for the last time, and map its positions to `row_indices`."""
    has_surplus = 0 < buffers.k < buffers.counts[query_index]
    if has_surplus and buffers.shrink_counts[query_index] < _get_capacity(buffers):
        _shrink_buffer(buffers, query_index, buffers.k)
    for slot in range(buffers.counts[query_index]):
        buffers.indices[query_index, slot] = row_indices[buffers.indices[query_index, slot]]


@jit_function
def _shrink_buffer(buffers: CandidateBuffers, query_index: int, rank: int) -> None:
    """Set the query's threshold from its `rank`-th smallest score, and drop the candidates above it.

    `rank` is k, or less if an optimistic scan expects lower scores among the remaining rows. If that leaves the
    buffer too full, a second pass cuts it at half of its capacity.
    """
    scores = buffers.scores[query_index]
    capacity = _get_capacity(buffers)
    if buffers.k == 0:
        buffers.counts[query_index] = 0
        buffers.thresholds[query_index] = -np.inf
        return

    candidate_count = buffers.counts[query_index]
    max_count = capacity - capacity // 4
    is_overfull = False
    while candidate_count >= rank:
        rank_score = _select_score(scores, candidate_count, rank)
        cutoff = np.float32(rank_score * buffers.bound.threshold_factor + buffers.margins[query_index])
        threshold = cutoff
        if is_overfull:
            # Some rows with exactly `rank_score` may be dropped, so the invariant holds only below that score.
            cutoff = rank_score
            below_rank_score = rank_score * (1 - _ROUNDING_MARGIN) - UNDERFLOW_SLACK
            threshold = np.float32(below_rank_score if rank_score else -np.inf)
            tie_count = 0
            for slot in range(candidate_count):
                tie_count += scores[slot] == rank_score
                if scores[slot] == rank_score and tie_count > capacity // 4:
                    scores[slot] = np.inf
        candidate_count = _drop_scores_above(buffers, query_index, candidate_count, cutoff)
        buffers.thresholds[query_index] = min(buffers.thresholds[query_index], threshold)
        if is_overfull or candidate_count <= max_count:
            break
        rank = capacity // 2
        is_overfull = True

    # Only negative scores can still exceed `max_count`, and the threshold is then minus infinity.
    candidate_count = min(candidate_count, max_count)
    buffers.counts[query_index] = candidate_count
    # Shrinking again after a growth of one half keeps the amortized cost of each candidate constant.
    buffers.shrink_counts[query_index] = min(candidate_count + candidate_count // 2 + 2, capacity)


@jit_inline
def _select_score(scores: NDArray, score_count: int, rank: int) -> np.float32:
    """Return a non-negative upper bound on the `rank`-th smallest of `scores[:score_count]`, close to that score.

    The padding after `score_count` is overwritten.
    """
    if score_count <= _SMALL_COUNT or (score_count <= 2 * _SMALL_COUNT and 2 * rank <= _SMALL_COUNT):
        # With two vectors of scores, only their lane-wise minimum is ranked, which can only raise the result.
        low_half = where(lane_indices(_SMALL_COUNT) < score_count, load(scores, 0, _SMALL_COUNT), np.inf)
        in_high_half = lane_indices(_SMALL_COUNT) < score_count - _SMALL_COUNT
        values = minimum(low_half, where(in_high_half, load(scores, _SMALL_COUNT, _SMALL_COUNT), np.inf))
        store(scores, score_count, values)
        ranks = broadcast(np.int32(0), _SMALL_COUNT)
        for value in scores[score_count : score_count + min(score_count, _SMALL_COUNT)]:
            ranks = where(values >= value, ranks + 1, ranks)
        return max(np.float32(0), reduce_min(where(ranks >= rank, values, np.inf)))

    # Bisect on bit patterns, which have the same order as the non-negative floats. Stop within 3% of `rank`.
    store(scores, score_count, broadcast(np.float32(np.nan), MAX_PUSH_ROWS))
    lower_bits = -1
    upper_bits = _INFINITY_BITS
    while upper_bits - lower_bits > 1:
        middle_bits = (lower_bits + upper_bits) >> 1
        pivot = reinterpret_bits(np.int32(middle_bits))
        pivot_rank = 0
        for slot in range(0, score_count, MAX_PUSH_ROWS):
            pivot_rank += bit_count(to_bitmask(load(scores, slot, MAX_PUSH_ROWS) <= pivot))
        if pivot_rank < rank:
            lower_bits = middle_bits
        else:
            upper_bits = middle_bits
        if rank <= pivot_rank <= rank + rank // 32:
            break
    return reinterpret_bits(np.int32(upper_bits))


@jit_inline
def _drop_scores_above(
    buffers: CandidateBuffers, query_index: int, candidate_count: int, cutoff: float
) -> int:
    """Compact a query's buffer to the candidates with a score of at most `cutoff`, and return their count."""
    scores = buffers.scores[query_index]
    indices = buffers.indices[query_index]
    new_count = 0
    for slot in range(0, candidate_count, LANES):
        register_scores = load(scores, slot, LANES)
        keep_mask = to_bitmask((register_scores <= cutoff) & (lane_indices(LANES) < candidate_count - slot))
        store(indices, new_count, compress_lanes(load(indices, slot, LANES), keep_mask))
        store(scores, new_count, compress_lanes(register_scores, keep_mask))
        new_count += bit_count(keep_mask)
    return new_count
