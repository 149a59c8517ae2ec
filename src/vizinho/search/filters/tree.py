"""Tree search: a depth-first traversal that visits the nearest box first, and prunes boxes above the threshold."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import KernelCall, jit_inline, jit_kernel
from vizinho.jit.cpu import LANES
from vizinho.jit.threads import run_in_chunks
from vizinho.jit.vectors import (
    Vector,
    broadcast,
    count_trailing_zeros,
    lane_indices,
    load,
    reduce_min,
    store,
    to_bitmask,
    where,
)
from vizinho.search.distance import Metric, Points, make_queries
from vizinho.search.filters.base import DifferenceFilter, FilterRequest, fill_buffers
from vizinho.search.filters.candidate_buffer import CandidateBuffers, finalize_buffer
from vizinho.search.filters.differences import (
    Leaves,
    NormalizedQueries,
    ScoreTerms,
    compute_box_scores,
    compute_gower_scores,
    estimate_leaf_cycles,
    make_score_terms,
    scan_leaf,
)
from vizinho.search.filters.normalization import UNIT_ROUNDOFF, Normalization, as_points, normalize_row
from vizinho.search.filters.tree_builder import FANOUT, Nodes, build_tree

#: A tree of at least this size has enough cache misses to repay sorting the queries by leaf.
_MIN_BYTES_FOR_SORTING = 1 << 22
#: Queries are sorted by uint16 keys, for which NumPy uses a radix sort.
_MAX_SORT_KEY = 65535
#: Cycles to choose a child, including a branch misprediction.
_TRAVERSAL_CYCLES = 40
#: The cost of a leaf relative to a scan, which amortizes the memory latency of a leaf over many queries.
_LATENCY_FACTOR = 2.2
#: Above every score, and below the infinity that marks a box as unused or visited.
_MAX_THRESHOLD = 3e38


class _TraversalStack(NamedTuple):
    """For each depth on the current path, the node and the scores of its children's boxes."""

    nodes: NDArray[np.int64]  # (depth,)
    scores: NDArray[np.float32]  # (depth, FANOUT)


class Tree(DifferenceFilter):
    """A tree of bounding boxes. It is fastest on data of low intrinsic dimension."""

    min_batch_size = 1
    max_batch_size = 768
    extra_capacity = 96

    def __init__(
        self, metric: Metric, normalization: Normalization, points: Points, thread_count: int
    ) -> None:
        self.metric = metric
        self.normalization = normalization
        self.training_values = points.values
        terms, self.bound = make_score_terms(metric, normalization, points)
        self.nodes, self.leaves = build_tree(normalization, terms, points, thread_count)
        self.cycles_per_visit = _LATENCY_FACTOR * (estimate_leaf_cycles(terms) + _TRAVERSAL_CYCLES)
        self.cycles_per_query = len(self.leaves.starts) ** 0.5 * self.cycles_per_visit

    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        return fill_buffers(*self.prepare_calls(request))

    def prepare_calls(self, request: FilterRequest) -> tuple[CandidateBuffers, list[KernelCall]]:
        queries, buffers, init_call = self.prepare_queries(request)
        depth = self.nodes.depth
        stack = _TraversalStack(np.empty(depth, np.int64), np.empty((depth, FANOUT), np.float32))
        return buffers, [init_call, partial(_search_tree, self.nodes, self.leaves, queries, buffers, stack)]

    def measure_cycles(self, request: FilterRequest) -> float:
        """Update and return `cycles_per_query`, from the number of nodes and leaves that `request` visits."""
        _, (init_call, search_call) = self.prepare_calls(request)
        init_call()
        visit_count = search_call()
        self.cycles_per_query = visit_count / len(request.radii) * self.cycles_per_visit
        return self.cycles_per_query

    def compute_query_order(self, query_values: NDArray, thread_count: int) -> NDArray[np.intp] | None:
        query_count, feature_count = query_values.shape
        is_same_memory = query_values.ctypes.data == self.training_values.ctypes.data
        if is_same_memory and query_count == len(self.training_values):  # The queries are the training rows.
            return self.leaves.row_indices.astype(np.intp)
        if self.leaves.values.nbytes < _MIN_BYTES_FOR_SORTING:
            return None
        sort_keys = np.empty(query_count, np.uint16)

        def fill_chunk(chunk: slice) -> None:
            queries = as_points(make_queries(self.metric, query_values[chunk]))
            coordinates = np.empty(feature_count, np.float32)
            _fill_sort_keys(
                self.normalization, self.nodes, self.leaves, queries, sort_keys[chunk], coordinates
            )

        run_in_chunks(fill_chunk, query_count, FANOUT * feature_count, thread_count)
        return np.argsort(sort_keys, kind="stable")


@jit_inline
def _find_min_lane(scores: Vector) -> int:
    return count_trailing_zeros(to_bitmask(scores == reduce_min(scores)))


@jit_inline
def _compute_child_scores(nodes: Nodes, leaves: Leaves, node: int, query: NDArray) -> Vector:
    """Return the box score of each child of `node`, and infinity for its unused slots."""
    scores = compute_box_scores(leaves.terms, nodes.boxes, node, query)
    return where(lane_indices(FANOUT) < nodes.child_counts[node], scores, np.inf)


@jit_inline
def _adjust_for_missing_weight(box_scores: NDArray, terms: ScoreTerms, missing_weight: float) -> None:
    """Raise Gower `box_scores` in place by the amount that the query's missing values add to the score of any row."""
    max_observed_weights = broadcast(np.float32(1 - missing_weight + 4 * UNIT_ROUNDOFF), LANES)
    feature_count = len(terms.mismatch_differences)
    for offset in range(0, FANOUT, LANES):
        term_sums = load(box_scores, offset, LANES)
        scores = compute_gower_scores(term_sums, max_observed_weights, feature_count, terms.has_missing)
        store(box_scores, offset, scores)


@jit_kernel
def _fill_sort_keys(
    normalization: Normalization,
    nodes: Nodes,
    leaves: Leaves,
    queries: Points,
    sort_keys: NDArray,
    coordinates: NDArray,
) -> None:
    """Set each query's key to the index of its first leaf, rescaled to uint16. `coordinates` is a workspace."""
    for query_index in range(len(sort_keys)):
        normalize_row(normalization, queries, query_index, coordinates)
        child = 0
        while child >= 0:  # A leaf is stored as the bitwise complement of its index.
            child_scores = _compute_child_scores(nodes, leaves, child, coordinates)
            child = nodes.children[child, _find_min_lane(child_scores)]
        sort_keys[query_index] = ~child * _MAX_SORT_KEY // len(leaves.starts)


@jit_kernel
def _search_tree(
    nodes: Nodes,
    leaves: Leaves,
    queries: NormalizedQueries,
    buffers: CandidateBuffers,
    stack: _TraversalStack,
) -> int:
    """Fill and finalize `buffers`. Return the number of visits, in which a leaf counts once and a node twice."""
    visit_count = 0
    for query_index in range(len(buffers.counts)):
        child = np.int64(0)
        depth = -1
        while True:
            if child < 0:  # A leaf is stored as the bitwise complement of its index.
                scan_leaf(leaves, ~child, queries, buffers, query_index, buffers.k)
                visit_count += 1
            else:
                depth += 1
                stack.nodes[depth] = child
                child_scores = _compute_child_scores(nodes, leaves, child, queries.values[query_index])
                store(stack.scores, depth * FANOUT, child_scores)
                if queries.missing_weights[query_index] > 0 and leaves.terms.power == 1:  # Gower
                    _adjust_for_missing_weight(
                        stack.scores[depth], leaves.terms, queries.missing_weights[query_index]
                    )
                visit_count += 2

            # Backtrack to the deepest node that has an unvisited child within the threshold.
            threshold = min(buffers.thresholds[query_index], np.float32(_MAX_THRESHOLD))
            while depth >= 0 and not to_bitmask(load(stack.scores, depth * FANOUT, FANOUT) <= threshold):
                depth -= 1
            if depth < 0:
                break

            # Descend to its nearest child, and mark that child as visited.
            scores = load(stack.scores, depth * FANOUT, FANOUT)
            slot = _find_min_lane(scores)
            store(stack.scores, depth * FANOUT, where(lane_indices(FANOUT) == slot, np.inf, scores))
            child = nodes.children[stack.nodes[depth], slot]
        finalize_buffer(buffers, query_index, leaves.row_indices)
    return visit_count
