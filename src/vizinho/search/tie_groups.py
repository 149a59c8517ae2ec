"""Tie groups: the votes of all rows at a tied distance are summed, so memory does not grow with the number of ties."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.search.distance import compute_tie_key, compute_tie_keys
from vizinho.search.refine import SearchResult

#: A batch of tie groups ends with the query at which its votes exceed this number of stored entries.
_MAX_BATCH_ENTRIES = 1 << 20
#: The `exclusions` of queries that exclude no row.
NO_EXCLUSIONS = np.empty((0, 2), np.int64)
#: The tie key after a query's last neighbour. Real tie keys are not negative.
_END_KEY = -1


class SparseVotes(NamedTuple):
    """Vote vectors in CSR format: vector i has the values `data` at `indices`, both in `indptr[i]:indptr[i + 1]`.

    For classification, a row's vector has a 1 at its class. For regression, it has each target's value at that
    target's index. `residuals` holds the rounding error of `data` (double-double arithmetic), so sums have about 106
    significant bits and their rounded values do not depend on the order of the terms.
    """

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    data: NDArray[np.float64]
    residuals: NDArray[np.float64]
    column_count: int


class TieGroups(NamedTuple):
    """The first ranks of a batch of queries. A tie group consists of all the rows at one tied distance.

    Every rank has the smallest distance in its tie group. The first rank of a group has the group's size and, in
    vector `query_index * rank_count + rank` of `votes`, the sum of its votes. Its other ranks have the size 0 and
    an empty vector. Ranks beyond the last row have an infinite distance.
    """

    distances: NDArray[np.float64]  # (query_count, rank_count)
    sizes: NDArray[np.int64]  # (query_count, rank_count)
    votes: SparseVotes


class PointVotes(NamedTuple):
    """The votes of a searcher's points. Point i represents `sizes[i]` rows, and has vector i of `votes`.

    `sizes` is empty if every point is a single row. The vote of the individual row r is vector `row_offset + r`,
    which is subtracted if a query excludes that row.
    """

    votes: SparseVotes
    sizes: NDArray[np.int64]
    row_offset: int

    @classmethod
    def from_row_votes(cls, row_votes: SparseVotes) -> "PointVotes":
        """Return the votes of points that are single rows."""
        return cls(row_votes, np.empty(0, np.int64), 0)


def make_row_votes(indices: NDArray, data: NDArray | float, column_count: int) -> SparseVotes:
    """Return one vector for each row, from `indices` and `data` that broadcast to (row_count, entries_per_row)."""
    indices, data = np.broadcast_arrays(indices, data)
    row_count, entries_per_row = indices.shape
    return SparseVotes(
        indptr=np.arange(row_count + 1) * entries_per_row,
        indices=indices.astype(np.int32).ravel(),
        data=data.astype(np.float64).ravel(),
        residuals=np.zeros(indices.size),
        column_count=column_count,
    )


def concatenate_votes(batches: list[SparseVotes]) -> SparseVotes:
    """Return the vectors of all the `batches`, in order."""
    offsets = np.cumsum([0] + [votes.indptr[-1] for votes in batches])
    vector_starts = [votes.indptr[:-1] + offset for votes, offset in zip(batches, offsets[:-1], strict=True)]
    return SparseVotes(
        indptr=np.concatenate([*vector_starts, offsets[-1:]]),
        indices=np.concatenate([votes.indices[: votes.indptr[-1]] for votes in batches]),
        data=np.concatenate([votes.data[: votes.indptr[-1]] for votes in batches]),
        residuals=np.concatenate([votes.residuals[: votes.indptr[-1]] for votes in batches]),
        column_count=batches[0].column_count,
    )


def sum_votes(
    votes: SparseVotes, group_indptr: NDArray, members: NDArray, max_entry_count: int
) -> SparseVotes:
    """Return, for each group i, the sum of the vectors `members[group_indptr[i]:group_indptr[i + 1]]` of `votes`.

    The member `~v` subtracts vector v. `max_entry_count` is an upper bound on the stored entries of the result.
    """
    sums = SparseVotes(
        indptr=np.empty(len(group_indptr), np.int64),
        indices=np.empty(max_entry_count, np.int32),
        data=np.empty(max_entry_count),
        residuals=np.empty(max_entry_count),
        column_count=votes.column_count,
    )
    _fill_vote_sums(votes, group_indptr, members, sums, np.empty(votes.column_count, np.int64))
    return sums


def iter_tie_groups(
    result: SearchResult, point_votes: PointVotes, rank_count: int, exclusions: NDArray
) -> Iterator[tuple[slice, TieGroups]]:
    """Yield consecutive slices of the queries in `result` with their tie groups, each of bounded size.

    `exclusions` has shape (query_count, 2), with each query's excluded row and its point, or is `NO_EXCLUSIONS`.
    """
    query_count = len(result.counts)
    max_members_per_query = result.indices.shape[1] + 1  # The excluded row is one more member.
    start = 0
    while start < query_count:
        remaining_count = query_count - start
        distances = np.empty((remaining_count, rank_count))
        sizes = np.zeros((remaining_count, rank_count), np.int64)
        group_indptr = np.empty(remaining_count * rank_count + 1, np.int64)
        members = np.empty(remaining_count * max_members_per_query, np.int32)
        batch_size, entry_count = _fill_tie_groups(
            result, point_votes, exclusions, start, distances, sizes, group_indptr, members
        )
        votes = sum_votes(
            point_votes.votes, group_indptr[: batch_size * rank_count + 1], members, entry_count
        )
        yield slice(start, start + batch_size), TieGroups(distances[:batch_size], sizes[:batch_size], votes)
        start += batch_size


def merge_tie_groups(partitions: list[TieGroups]) -> TieGroups:
    """Merge the tie groups of the same queries in disjoint sets of rows into those of the union."""
    query_count, rank_count = partitions[0].sizes.shape
    distances = np.hstack([groups.distances for groups in partitions])
    sizes = np.hstack([groups.sizes for groups in partitions])

    # Treat each input group as a point whose index is that of its vote vector, and group these points again.
    vector_indices = np.arange(sizes.size, dtype=np.int32).reshape(len(partitions), query_count, rank_count)
    order = np.lexsort((compute_tie_keys(distances), sizes == 0))
    result = SearchResult(
        distances=np.take_along_axis(distances, order, axis=1),
        indices=np.take_along_axis(np.hstack(list(vector_indices)), order, axis=1),
        counts=np.count_nonzero(sizes, axis=1).astype(np.int32),
    )
    point_votes = PointVotes(
        votes=concatenate_votes([groups.votes for groups in partitions]),
        sizes=np.concatenate([groups.sizes.ravel() for groups in partitions]),
        row_offset=0,
    )
    batches = [groups for _, groups in iter_tie_groups(result, point_votes, rank_count, NO_EXCLUSIONS)]
    return stack_tie_groups(batches)


def stack_tie_groups(batches: list[TieGroups]) -> TieGroups:
    """Concatenate the tie groups of several batches of queries."""
    return TieGroups(
        distances=np.vstack([groups.distances for groups in batches]),
        sizes=np.vstack([groups.sizes for groups in batches]),
        votes=concatenate_votes([groups.votes for groups in batches]),
    )


@jit_inline
def two_sum(a: float, b: float) -> tuple[float, float]:
    """Return the rounded sum of two floats or vectors and its exact rounding error (Knuth's TwoSum)."""
    rounded_sum = a + b
    rounded_b = rounded_sum - a
    rounded_a = rounded_sum - rounded_b
    return rounded_sum, (a - rounded_a) + (b - rounded_b)


@jit_kernel
def _fill_vote_sums(
    votes: SparseVotes, group_indptr: NDArray, members: NDArray, sums: SparseVotes, column_entries: NDArray
) -> None:
    """Fill `sums` as described in `sum_votes`.

    `column_entries` maps a column to its entry in the current sum. Each lookup is verified, so the array needs no
    initialization and no reset between groups.
    """
    entry_count = 0
    sums.indptr[0] = 0
    for group in range(len(group_indptr) - 1):
        group_start = entry_count
        for member in members[group_indptr[group] : group_indptr[group + 1]]:
            vector_index = member if member >= 0 else ~member
            sign = 1.0 if member >= 0 else -1.0
            for entry in range(votes.indptr[vector_index], votes.indptr[vector_index + 1]):
                column = votes.indices[entry]
                value = sign * votes.data[entry]
                residual = sign * votes.residuals[entry]
                sum_entry = column_entries[column]
                if group_start <= sum_entry < entry_count and sums.indices[sum_entry] == column:
                    value, error = two_sum(sums.data[sum_entry], value)
                    value, residual = two_sum(value, error + (sums.residuals[sum_entry] + residual))
                else:
                    sum_entry = entry_count
                    column_entries[column] = sum_entry
                    entry_count += 1
                sums.indices[sum_entry] = column
                sums.data[sum_entry] = value
                sums.residuals[sum_entry] = residual
        sums.indptr[group + 1] = entry_count


@jit_kernel
def _fill_tie_groups(
    result: SearchResult,
    point_votes: PointVotes,
    exclusions: NDArray,
    first_query_index: int,
    distances: NDArray,
    sizes: NDArray,
    group_indptr: NDArray,
    members: NDArray,
) -> tuple[int, int]:
    """Group tied points for the queries from `first_query_index` on, until the votes exceed `_MAX_BATCH_ENTRIES`.

    Fill `distances` and `sizes` as in `TieGroups`, and `group_indptr` and `members` as in `sum_votes`. Return the
    number of queries processed, and an upper bound on the stored entries of their votes.
    """
    rank_count = sizes.shape[1]
    vote_indptr = point_votes.votes.indptr
    member_count = 0
    entry_count = 0
    group_indptr[0] = 0
    for batch_position in range(len(sizes)):
        query_index = first_query_index + batch_position
        point_count = result.counts[query_index]
        position = 0
        rank = 0
        while rank < rank_count:
            group_size = 0
            group_distance = np.inf
            group_entry_count = 0
            key = _END_KEY
            if position < point_count:
                key = compute_tie_key(result.distances[query_index, position])
            while position < point_count and compute_tie_key(result.distances[query_index, position]) == key:
                point = result.indices[query_index, position]
                row_count = point_votes.sizes[point] if len(point_votes.sizes) else 1
                has_excluded_row = len(exclusions) > 0 and exclusions[query_index, 1] == point
                if has_excluded_row:
                    row_count -= 1
                if row_count > 0:
                    members[member_count] = point
                    member_count += 1
                    if has_excluded_row:
                        members[member_count] = ~(point_votes.row_offset + exclusions[query_index, 0])
                        member_count += 1
                    group_size += row_count
                    group_distance = min(group_distance, result.distances[query_index, position])
                    group_entry_count += vote_indptr[point + 1] - vote_indptr[point]
                position += 1
            entry_count += min(group_entry_count, point_votes.votes.column_count)

            sizes[batch_position, rank] = group_size
            stop_rank = rank_count if key < 0 else min(rank + group_size, rank_count)
            for covered_rank in range(rank, stop_rank):
                distances[batch_position, covered_rank] = group_distance
                group_indptr[batch_position * rank_count + covered_rank + 1] = member_count
            rank = stop_rank
        if entry_count > _MAX_BATCH_ENTRIES:
            return batch_position + 1, entry_count
    return len(sizes), entry_count
