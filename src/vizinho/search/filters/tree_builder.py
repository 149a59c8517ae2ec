"""Builds the tree: a k-d tree whose binary splits are collapsed into nodes of up to 64 children with bounding boxes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_inline, jit_kernel
from vizinho.jit.cpu import LANES
from vizinho.jit.threads import run_in_chunks
from vizinho.jit.vectors import (
    bit_count,
    compress_lanes,
    count_trailing_zeros,
    lane_indices,
    load,
    reduce_max,
    reduce_min,
    reduce_sum,
    reinterpret_bits,
    store,
    to_bitmask,
    where,
)
from vizinho.search.distance import Points
from vizinho.search.filters.base import allocate_aligned, allocate_leaf_values
from vizinho.search.filters.differences import LEAF_ROWS, Leaves, ScoreTerms
from vizinho.search.filters.normalization import Normalization, normalize_row

#: The maximum number of children of a node.
FANOUT = LEAF_ROWS

#: The target ratio of a node's rows to a child's. It is below `FANOUT`, because splits are uneven.
_BRANCHING_FACTOR = 32
# A split is chosen from a sample of the minimum size plus one row in every `_SAMPLE_INTERVAL`, up to the maximum.
_MIN_SAMPLE_ROWS = 8
_SAMPLE_INTERVAL = 16
_MAX_SAMPLE_ROWS = 64
#: A prime that makes the offset of the sample a pseudorandom function of the row count.
_SAMPLE_OFFSET_MULTIPLIER = 7919
#: A split that separates less than 1/16 of the rows, as on a rare binary feature, moves only the misplaced rows.
_UNBALANCED_RATIO = 16
#: The smaller side of such a split is extended to this size, because a leaf costs the same at any occupancy.
_MIN_SPLIT_ROWS = 6


class Nodes(NamedTuple):
    """The inner nodes of the tree, of which node 0 is the root."""

    boxes: NDArray[np.float32]  # (node_count, feature_count, 2, FANOUT): each child's lower and upper corner
    children: NDArray[np.int32]  # (node_count, FANOUT): a node's index, or the bitwise complement of a leaf's
    child_counts: NDArray[np.int64]  # (node_count,)
    depth: int


class _SplitWorkspace(NamedTuple):
    #: For each register of rows, a bitmask of those that go to the left side.
    left_masks: NDArray[np.uint16]
    #: One column's values for the right side.
    right_values: NDArray[np.float32]
    misplaced_positions: NDArray[np.int32]
    sample: NDArray[np.float32]


def build_tree(
    normalization: Normalization, terms: ScoreTerms, points: Points, thread_count: int
) -> tuple[Nodes, Leaves]:
    """Partition the rows top-down, one level at a time, and then compute the bounding boxes bottom-up."""
    row_count, feature_count = points.values.shape
    columns = _make_columns(normalization, points, thread_count)

    # For each level, an array of shape (node_count, FANOUT + 1) with the boundaries of each node's children.
    levels = []
    node_ranges = np.array([[0, row_count]])
    while len(node_ranges):
        boundaries = _partition_level(terms, columns, node_ranges, thread_count)
        levels.append(boundaries)
        child_ranges = np.stack([boundaries[:, :-1], boundaries[:, 1:]], axis=-1)
        node_ranges = child_ranges[np.diff(boundaries) > LEAF_ROWS]

    # Nodes are numbered in breadth-first order, and leaves in order of position.
    boundaries = np.concatenate(levels)
    node_count = len(boundaries)
    child_sizes = np.diff(boundaries)
    is_leaf = (child_sizes > 0) & (child_sizes <= LEAF_ROWS)
    unsorted_leaf_starts = boundaries[:, :-1][is_leaf]
    leaf_starts = np.append(np.sort(unsorted_leaf_starts), row_count)
    children = np.zeros(child_sizes.shape, np.int32)
    children[child_sizes > LEAF_ROWS] = np.arange(1, node_count)
    children[is_leaf] = ~np.searchsorted(leaf_starts, unsorted_leaf_starts)

    row_indices = columns[feature_count, :row_count].view(np.int32).copy()
    leaves = Leaves(terms, allocate_leaf_values(row_count, feature_count), leaf_starts, row_indices)
    boxes = allocate_aligned((node_count, feature_count, 2, FANOUT), np.float32)
    nodes = Nodes(boxes, children, np.count_nonzero(child_sizes, axis=1), len(levels))

    def fill_chunk(level_start: int, chunk: slice) -> None:
        _fill_boxes_and_leaves(columns, nodes, leaves, level_start + chunk.start, level_start + chunk.stop)

    level_start = node_count
    for level in reversed(levels):  # The boxes of a node depend on those of its children.
        level_start -= len(level)
        run_in_chunks(
            partial(fill_chunk, level_start), len(level), FANOUT * LEAF_ROWS * feature_count, thread_count
        )
    return nodes, leaves


def _make_columns(normalization: Normalization, points: Points, thread_count: int) -> NDArray[np.float32]:
    """Return the transposed normalized rows, padded for vector loads.

    An additional last column has the bits of the int32 row indices, so that these move with the coordinates.
    """
    row_count, feature_count = points.values.shape
    columns = np.empty((feature_count + 1, row_count + LEAF_ROWS), np.float32)
    columns[:, row_count:] = 0

    def fill_chunk(rows: slice) -> None:
        coordinates = np.empty(feature_count, np.float32)
        _fill_columns(normalization, points, rows.start, rows.stop, columns, coordinates)

    run_in_chunks(fill_chunk, row_count, 4 * feature_count, thread_count)
    return columns


def _partition_level(
    terms: ScoreTerms, columns: NDArray, node_ranges: NDArray, thread_count: int
) -> NDArray[np.int64]:
    """Partition each (start, stop) in `node_ranges`, and return its children's boundaries, padded with `stop`."""
    boundaries = np.empty((len(node_ranges), FANOUT + 1), np.int64)
    max_node_size = int(np.diff(node_ranges).max())

    def partition_chunk(chunk: slice) -> None:
        workspace = _SplitWorkspace(
            left_masks=np.empty(max_node_size // LANES + 1, np.uint16),
            right_values=np.empty(max_node_size + 2 * LANES, np.float32),
            misplaced_positions=np.empty(2 * max_node_size // _UNBALANCED_RATIO, np.int32),
            sample=np.empty(_MAX_SAMPLE_ROWS, np.float32),
        )
        _partition_nodes(terms, columns, node_ranges[chunk], boundaries[chunk], workspace)

    run_in_chunks(partition_chunk, len(node_ranges), 2 * max_node_size * (len(columns) + 2), thread_count)
    return boundaries


@jit_kernel
def _fill_columns(
    normalization: Normalization,
    points: Points,
    start: int,
    stop: int,
    columns: NDArray,
    coordinates: NDArray,
) -> None:
    """Write the rows `start:stop` to `columns`. `coordinates` is a workspace for one row."""
    for row in range(start, stop):
        normalize_row(normalization, points, row, coordinates)
        for column in range(len(coordinates)):
            columns[column, row] = coordinates[column]
        columns[len(coordinates), row] = reinterpret_bits(np.int32(row))


@jit_inline
def _choose_split(
    terms: ScoreTerms, columns: NDArray, start: int, row_count: int, sample: NDArray
) -> tuple[int, np.float32]:
    """Return the column with the largest variance in a sample of the rows, and the sample's mean in that column."""
    sample_size = min(_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS + row_count // _SAMPLE_INTERVAL)
    stride = row_count // sample_size
    # The offset varies, so that a split that separates few rows is not followed by the same sample.
    sample_start = start + row_count * _SAMPLE_OFFSET_MULTIPLIER % stride
    in_sample = lane_indices(_MAX_SAMPLE_ROWS) < sample_size

    best_column = 0
    best_sum_of_squares = -1.0
    best_mean = np.float32(0)
    for column in range(len(columns) - 1):
        for sample_index in range(sample_size):
            sample[sample_index] = columns[column, sample_start + sample_index * stride]
        values = load(sample, 0, _MAX_SAMPLE_ROWS)
        is_observed = in_sample & (values == values)
        observed_count = bit_count(to_bitmask(is_observed))
        mean = reduce_sum(where(is_observed, values, 0)) / np.float32(max(1, observed_count))
        if column < terms.numeric_count:
            deviations = where(is_observed, values - mean, 0)
            sum_of_squares = np.float64(reduce_sum(deviations * deviations))
        elif to_bitmask(is_observed & (values > mean)):
            # Treat a nominal column as a binary one, whose two values are the sides of the split.
            left_count = bit_count(to_bitmask(is_observed & (values < mean)))
            squared_mismatch = terms.mismatch_differences[column] ** 2
            sum_of_squares = squared_mismatch * left_count * (sample_size - left_count) / sample_size
        else:
            sum_of_squares = np.float64(0)
        if sum_of_squares > best_sum_of_squares:
            best_column = column
            best_sum_of_squares = sum_of_squares
            best_mean = mean
    return best_column, best_mean


@jit_inline
def _swap_misplaced_rows(
    columns: NDArray, start: int, row_count: int, left_count: int, workspace: _SplitWorkspace
) -> None:
    """Partition the rows by `workspace.left_masks`, swapping only those that are on the wrong side."""
    positions = workspace.misplaced_positions
    misplaced_count = 0
    for register in range(row_count // LANES + 1):
        left_side_mask = to_bitmask(lane_indices(LANES) < left_count - register * LANES)
        misplaced_mask = left_side_mask ^ np.int64(workspace.left_masks[register])
        while misplaced_mask:
            positions[misplaced_count] = start + register * LANES + count_trailing_zeros(misplaced_mask)
            misplaced_count += 1
            misplaced_mask &= misplaced_mask - 1  # Clears the lowest set bit.

    swap_count = misplaced_count // 2  # Each side has half of the misplaced rows.
    for column in range(len(columns)):
        values = columns[column]
        for swap_index in range(swap_count):
            left = positions[swap_index]
            right = positions[swap_index + swap_count]
            values[left], values[right] = values[right], values[left]


@jit_function
def _split_rows(
    terms: ScoreTerms, columns: NDArray, start: int, stop: int, workspace: _SplitWorkspace
) -> int:
    """Reorder the positions `start:stop` into two non-empty sides, and return the start of the right side."""
    row_count = stop - start
    left_masks = workspace.left_masks
    right_values = workspace.right_values
    split_column, split_value = _choose_split(terms, columns, start, row_count, workspace.sample)
    register_count = row_count // LANES  # The number of full registers.
    left_count = 0
    for register in range(register_count + 1):
        is_left = load(columns[split_column], start + register * LANES, LANES) < split_value
        left_masks[register] = to_bitmask(is_left & (lane_indices(LANES) < row_count - register * LANES))
        left_count += bit_count(left_masks[register])

    if left_count == 0 or left_count == row_count:
        return start + row_count // 2
    if min(left_count, row_count - left_count) < row_count // _UNBALANCED_RATIO:
        _swap_misplaced_rows(columns, start, row_count, left_count, workspace)
        return start + min(max(left_count, _MIN_SPLIT_ROWS), row_count - _MIN_SPLIT_ROWS)

    # A stable partition of each column: compact the left side in place, and copy the right side out and back.
    for column in range(len(columns)):
        values = columns[column]
        left_stop = start
        right_count = 0
        for register in range(register_count):
            vector = load(values, start + register * LANES, LANES)
            left_mask = np.int64(left_masks[register])
            store(values, left_stop, compress_lanes(vector, left_mask))
            store(right_values, right_count, compress_lanes(vector, ~left_mask))
            left_stop += bit_count(left_mask)
            right_count += LANES - bit_count(left_mask)
        # The remainder is scalar. A vector store would overwrite rows beyond `stop`, which another thread may own.
        for lane in range(row_count - register_count * LANES):
            value = values[start + register_count * LANES + lane]
            values[left_stop] = value
            right_values[right_count] = value
            left_bit = (int(left_masks[register_count]) >> lane) & 1
            left_stop += left_bit
            right_count += 1 - left_bit
        right_side = values[left_stop:stop]
        for position in range(len(right_side)):
            right_side[position] = right_values[position]
    return start + left_count


@jit_kernel
def _partition_nodes(
    terms: ScoreTerms,
    columns: NDArray,
    node_ranges: NDArray,
    node_boundaries: NDArray,
    workspace: _SplitWorkspace,
) -> None:
    """For each node, split its largest child until all are within the target size or there are `FANOUT` children."""
    for node in range(len(node_ranges)):
        boundaries = node_boundaries[node]
        boundaries[0] = node_ranges[node, 0]
        for child in range(FANOUT):
            boundaries[child + 1] = node_ranges[node, 1]
        target_size = LEAF_ROWS
        while target_size * _BRANCHING_FACTOR < boundaries[1] - boundaries[0]:
            target_size *= _BRANCHING_FACTOR

        child_count = 1
        while child_count < FANOUT:
            largest_child = 0
            largest_size = 0
            for child in range(child_count):
                if boundaries[child + 1] - boundaries[child] > largest_size:
                    largest_child = child
                    largest_size = boundaries[child + 1] - boundaries[child]
            if largest_size <= target_size:
                break
            middle = _split_rows(
                terms, columns, boundaries[largest_child], boundaries[largest_child + 1], workspace
            )
            for child in range(child_count, largest_child, -1):
                boundaries[child + 1] = boundaries[child]
            boundaries[largest_child + 1] = middle
            child_count += 1


@jit_kernel
def _fill_boxes_and_leaves(
    columns: NDArray, nodes: Nodes, leaves: Leaves, start_node: int, stop_node: int
) -> None:
    """Fill the boxes of the nodes `start_node:stop_node`, and the values of the leaves among their children."""
    feature_count = len(columns) - 1
    for node in range(start_node, stop_node):
        for slot in range(FANOUT):
            child = nodes.children[node, slot]
            start = 0
            item_count = 0  # The rows of a leaf, or the children of a node. An unused slot has `child == 0`.
            if child < 0:
                start = leaves.starts[~child]
                item_count = leaves.starts[~child + 1] - start
            elif child > 0:
                item_count = nodes.child_counts[child]
            is_used = lane_indices(FANOUT) < item_count

            for column in range(feature_count):
                if child < 0:
                    values = load(columns[column], start, LEAF_ROWS)
                    source = columns[column, start:]
                    target = leaves.values[start * feature_count + column * item_count :]
                    for position in range(item_count):
                        target[position] = source[position]
                    # A missing value adds nothing to any distance, so it makes the box unbounded in its column.
                    lower = where(values == values, values, -np.inf)
                    upper = where(values == values, values, np.inf)
                else:
                    lower = load(nodes.boxes[child, column], 0, FANOUT)
                    upper = load(nodes.boxes[child, column], FANOUT, FANOUT)
                nodes.boxes[node, column, 0, slot] = reduce_min(where(is_used, lower, np.inf))
                nodes.boxes[node, column, 1, slot] = reduce_max(where(is_used, upper, -np.inf))
