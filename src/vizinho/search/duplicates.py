"""Groups of identical rows. If duplicates are common, the engine searches each group as a single point."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.vectors import reinterpret_bits
from vizinho.search.distance import as_read_only, compute_tie_key, compute_tie_keys
from vizinho.search.refine import SearchResult

#: Grouping is faster only if the average row has more duplicates than this.
_MIN_MEAN_DUPLICATES = 3
#: A sample of 4 * sqrt(row_count) rows contains about 8 identical pairs for each duplicate of the average row.
_SAMPLE_SIZE_FACTOR = 4

#: Odd 64-bit constants for multiplicative hashing.
_HASH_MULTIPLIER_1 = np.uint64(0x9E3779B97F4A7C15)
_HASH_MULTIPLIER_2 = np.uint64(0xD6E8FEB86659FD93)


class DuplicateGroups(NamedTuple):
    """Point i represents the rows `row_indices[indptr[i]:indptr[i + 1]]`, which are in ascending order.

    Points are ordered by their first row. `point_indices` maps each row to its point.
    """

    indptr: NDArray[np.int64]
    row_indices: NDArray[np.int32]
    point_indices: NDArray[np.int32]


def find_duplicates(values: NDArray) -> DuplicateGroups | None:
    """Group the identical rows of `values`, or return None if a sample shows that there are too few."""
    if not _has_many_duplicates(values):
        return None
    point_indices = label_unique_rows(values)
    indptr = np.concatenate([[0], np.cumsum(np.bincount(point_indices))])
    row_indices = np.empty(len(values), np.int32)
    _sort_rows_by_point(point_indices, indptr[:-1].copy(), row_indices)
    return DuplicateGroups(indptr, row_indices, point_indices)


def _has_many_duplicates(values: NDArray) -> bool:
    """Estimate from a sample whether the average row has more than `_MIN_MEAN_DUPLICATES` duplicates."""
    row_count = len(values)
    sample_indices = _sample_row_indices(row_count)
    group_sizes = np.bincount(label_unique_rows(values[sample_indices]))
    identical_pair_count = int(group_sizes @ (group_sizes - 1))
    pair_count = len(sample_indices) * (len(sample_indices) - 1)
    return identical_pair_count * (row_count - 1) > _MIN_MEAN_DUPLICATES * pair_count


def _sample_row_indices(row_count: int) -> NDArray[np.intp]:
    """Return a deterministic sample of distinct row indices, in ascending order."""
    sample_size = int(_SAMPLE_SIZE_FACTOR * row_count**0.5)
    if sample_size >= row_count:
        return np.arange(row_count)
    # The fractional parts of i^2 * sqrt(2) are pseudorandom. Evenly spaced indices would never be adjacent, and
    # would miss duplicates that are stored consecutively.
    fractions = np.arange(sample_size) ** 2 * 2**0.5 % 1
    indices = np.sort((fractions * row_count).astype(np.intp))
    return indices[np.append(True, indices[1:] != indices[:-1])]


def label_unique_rows(values: NDArray) -> NDArray[np.int32]:
    """Return a label for each row: identical rows share one, and labels count up in order of first occurrence."""
    labels = np.empty(len(values), np.int32)
    hash_table = np.zeros(1 << (2 * len(values)).bit_length(), np.int32)
    _fill_row_labels(as_read_only(values), hash_table, labels)
    return labels


@jit_inline
def to_canonical_bits(value: float) -> int:
    """Return the float64 bit pattern of `value`, with -0.0 mapped to 0.0 and every NaN to -1."""
    return reinterpret_bits(np.float64(value) + 0.0) if value == value else -1


@jit_inline
def _hash_row(row_values: NDArray) -> np.int64:
    """Return the sum of a hash of each (column, value). The terms are independent, so the CPU overlaps them."""
    hash_sum = np.uint64(0)
    for column in range(len(row_values)):
        term = np.uint64(to_canonical_bits(row_values[column]) + column)
        term = (term ^ (term >> np.uint64(32))) * _HASH_MULTIPLIER_1
        hash_sum += (term ^ (term >> np.uint64(32))) * _HASH_MULTIPLIER_2
    return np.int64(hash_sum >> np.uint64(31))


@jit_kernel
def _fill_row_labels(values: NDArray, hash_table: NDArray, labels: NDArray) -> None:
    """Fill `labels`, using `hash_table` with linear probing. A slot holds a row index plus one, or 0 if empty."""
    label_count = 0
    for row in range(len(values)):
        slot = _hash_row(values[row])
        while True:
            slot &= len(hash_table) - 1
            stored_row = hash_table[slot] - 1
            if stored_row < 0:
                hash_table[slot] = row + 1
                labels[row] = label_count
                label_count += 1
                break
            differing_bits = 0
            for column in range(values.shape[1]):
                row_bits = to_canonical_bits(values[row, column])
                differing_bits |= row_bits ^ to_canonical_bits(values[stored_row, column])
            if not differing_bits:
                labels[row] = labels[stored_row]
                break
            slot += 1


@jit_kernel
def _sort_rows_by_point(point_indices: NDArray, write_offsets: NDArray, row_indices: NDArray) -> None:
    """Fill `row_indices` by counting sort. `write_offsets` starts as each point's offset, and is modified."""
    for row in range(len(point_indices)):
        row_indices[write_offsets[point_indices[row]]] = row
        write_offsets[point_indices[row]] += 1


def expand_all_duplicates(
    duplicates: DuplicateGroups, query_indices: NDArray, distances: NDArray, point_indices: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Replace each point in a sorted flat list of neighbours by all of its rows.

    Return the expanded query indices, distances and row indices. Tied rows of a query are ordered by row index.
    """
    starts = duplicates.indptr[point_indices]
    group_sizes = duplicates.indptr[point_indices + 1] - starts
    output_starts = np.cumsum(group_sizes) - group_sizes
    offsets = np.repeat(starts - output_starts, group_sizes) + np.arange(group_sizes.sum())
    row_indices = duplicates.row_indices[offsets]

    starts_tie_group = np.ones(len(query_indices), bool)
    starts_tie_group[1:] = (np.diff(query_indices) != 0) | (np.diff(compute_tie_keys(distances)) != 0)
    tie_group_ids = np.repeat(np.cumsum(starts_tie_group), group_sizes)
    # The stable sort is a merge sort, which is fast on the runs that are already in order.
    order = np.argsort((tie_group_ids << 32) | row_indices, kind="stable")
    return np.repeat(query_indices, group_sizes), np.repeat(distances, group_sizes)[order], row_indices[order]


@jit_kernel
def expand_nearest_duplicates(
    duplicates: DuplicateGroups, result: SearchResult, distances: NDArray, indices: NDArray
) -> None:
    """Fill `distances` and `indices`, of shape (query_count, k), with the first k rows of the points in `result`."""
    k = indices.shape[1]
    for query_index in range(len(indices)):
        filled_count = 0
        tie_start = 0
        for rank in range(result.counts[query_index]):
            point = result.indices[query_index, rank]
            distance = result.distances[query_index, rank]
            if rank and compute_tie_key(distance) != compute_tie_key(result.distances[query_index, rank - 1]):
                tie_start = filled_count
            if tie_start == k:
                break

            # Merge the point's rows with the tied rows that are already in the output. Merging from the back
            # needs no temporary array. Rows that fall beyond rank k are dropped.
            group_start = duplicates.indptr[point]
            new_count = min(duplicates.indptr[point + 1] - group_start, k - tie_start)
            old_count = filled_count
            filled_count = min(k, filled_count + new_count)
            while new_count:
                target_rank = old_count + new_count - 1
                new_row = duplicates.row_indices[group_start + new_count - 1]
                if old_count > tie_start and indices[query_index, old_count - 1] > new_row:
                    old_count -= 1
                    row = indices[query_index, old_count]
                    row_distance = distances[query_index, old_count]
                else:
                    new_count -= 1
                    row = new_row
                    row_distance = distance
                if target_rank < k:
                    indices[query_index, target_rank] = row
                    distances[query_index, target_rank] = row_distance
