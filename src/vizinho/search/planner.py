"""Chooses the fastest filter, from cost estimates on a sample of the training rows.

The estimates count operations, in approximate CPU cycles for one query. They do not read a clock.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from vizinho.i18n.messages import Message
from vizinho.jit.cpu import INT8_DOT_INSTRUCTION, IS_X86, LANES
from vizinho.search.distance import MINKOWSKI, Metric, Points, make_points, make_queries
from vizinho.search.filters.base import Filter, FilterRequest
from vizinho.search.filters.differences import LEAF_ROWS, estimate_leaf_cycles, make_score_terms
from vizinho.search.filters.normalization import Normalization, fit_normalization, make_scattered_indices
from vizinho.search.filters.products import TILE_QUERIES
from vizinho.search.filters.scan import DifferenceScan, ProductScan, estimate_row_cycles
from vizinho.search.filters.tree import Tree

type FilterFactory = Callable[[Metric, Normalization, Points, int], Filter]

STRATEGIES: dict[str, FilterFactory] = {
    "tree": Tree,
    "differences": DifferenceScan,
    "float32": partial(ProductScan, dtype=np.float32),
    "int16": partial(ProductScan, dtype=np.int16),
}
if INT8_DOT_INSTRUCTION:
    STRATEGIES["int8"] = partial(ProductScan, dtype=np.int8)

# For data this narrow or this small, no filter is enough faster than the tree to repay the cost of planning.
_NARROW_FEATURE_COUNT = 6
_SMALL_ROW_COUNT = 2048
_SMALL_ELEMENT_COUNT = 1 << 14

# The sample has the target fraction of the rows, up to the target size. It is never below either minimum.
_TARGET_SAMPLE_FRACTION = 1 / 8
_MIN_SAMPLE_FRACTION = 1 / 32
_MIN_SAMPLE_ROWS = 256
_TARGET_SAMPLE_ROWS = 2048
_TARGET_SAMPLE_ELEMENTS = 1 << 18
_SAMPLE_QUERY_COUNT = 24
_SAMPLE_BUFFER_CAPACITY = 3072
_TYPICAL_K = 10

#: Cycles for the candidates that a scan buffers before the query's threshold has converged.
_SCAN_STARTUP_CYCLES = 4000
#: With fewer elements, dot products are too small a part of a scan to repay int8 codes or a test on the sample.
_LARGE_SCAN_ELEMENTS = 1 << 19
#: For Manhattan, the alternative to int8 codes is the slower scan of differences, so they repay their cost sooner.
_LARGE_MANHATTAN_SCAN_ELEMENTS = 1 << 17
#: The number of codes in a 32-bit word, for each product scan.
_CODES_PER_WORD = {"int8": 4, "int16": 2, "float32": 1}
#: False positives are assumed to grow as this power of the row count. In the worst case they grow linearly.
_FALSE_POSITIVE_EXPONENT = 0.25
#: A sum of minima costs this multiple of an int8 dot product.
_MANHATTAN_COST_FACTOR = 1.5
#: Cycles to refine a candidate, in addition to half a cycle for each byte of its row.
_CYCLES_PER_CANDIDATE = 150
#: A buffer overflows above this fraction of its capacity.
_MAX_BUFFER_LOAD = 0.75

#: Cycles for each column in the best case for a tree, including the amortized cost of building it.
_MIN_TREE_CYCLES_PER_COLUMN = 120
#: A tree is often faster than its extrapolation from a sample by this factor.
_TREE_SPEEDUP = 2
#: A large table has a second sample, which is this many times as large as the first.
_SECOND_SAMPLE_FACTOR = 4
#: The second sample is used only if the table is at least this many times as large.
_MIN_SECOND_SAMPLE_RATIO = 3
#: The additional speedup that is assumed in an estimate that the second sample will check.
_PROVISIONAL_TREE_SPEEDUP = 3
#: With more elements, a tree is too expensive to build on the assumption of that speedup.
_LARGE_TREE_ELEMENTS = 1 << 23


class _Estimate(NamedTuple):
    """The cycles for one query with some filter. The final estimate includes the filter, built on all the rows."""

    cycles: float
    built_filter: Filter | None = None


def choose_filter(
    metric: Metric, points: Points, thread_count: int, strategy: str | None, device: str
) -> Filter:
    """Build the filter for `device` or `strategy`. By default, build the CPU filter with the lowest estimated cost."""
    if device not in ("cpu", "cuda"):
        raise ValueError(Message("device must be 'cpu' or 'cuda', not {device!r}.", device=device))
    normalization = fit_normalization(metric, points)
    if device == "cuda":
        from vizinho.search.gpu import make_filter

        return make_filter(metric, normalization, points, thread_count)
    if strategy is not None:
        return STRATEGIES[strategy](metric, normalization, points, thread_count)

    row_count, feature_count = points.values.shape
    is_small = row_count <= _SMALL_ROW_COUNT and points.values.size <= _SMALL_ELEMENT_COUNT
    if is_small or feature_count <= _NARROW_FEATURE_COUNT:
        return Tree(metric, normalization, points, thread_count)

    # Best-first search. Each refinement of an estimate can cost a tenth of a small search, so only the lowest
    # estimate is refined.
    estimators = _CostModel(metric, normalization, points, thread_count).make_estimators()
    estimates = [next(estimator) for estimator in estimators]
    while True:
        best_index = min(range(len(estimates)), key=lambda index: estimates[index].cycles)
        built_filter = estimates[best_index].built_filter
        if built_filter is not None:
            return built_filter
        estimates[best_index] = next(estimators[best_index])


def _get_sample_size(row_count: int, feature_count: int) -> int:
    max_target_size = min(_TARGET_SAMPLE_ROWS, _TARGET_SAMPLE_ELEMENTS // feature_count)
    target_size = min(int(_TARGET_SAMPLE_FRACTION * row_count), max_target_size)
    return max(target_size, int(_MIN_SAMPLE_FRACTION * row_count), _MIN_SAMPLE_ROWS)


class _CostModel:
    """Estimates the cost of each filter from a sample of the rows, a few of which serve as queries."""

    def __init__(
        self, metric: Metric, normalization: Normalization, points: Points, thread_count: int
    ) -> None:
        self.metric = metric
        self.normalization = normalization
        self.points = points
        self.thread_count = thread_count
        self.row_count, self.feature_count = points.values.shape

        self.sample = self._sample_points(_get_sample_size(self.row_count, self.feature_count))
        queries = make_queries(metric, self.sample.values[:_SAMPLE_QUERY_COUNT])
        radii = np.full(len(queries.values), np.inf)
        k = 1 + _TYPICAL_K  # Each query is its own nearest neighbour.
        self.request = FilterRequest(queries, radii, k, _SAMPLE_BUFFER_CAPACITY, optimistic=False)

        # A product scan skips the columns in which all the queries of a tile are at the center.
        is_centered = queries.values[:TILE_QUERIES, : normalization.numeric_count] == normalization.centers
        self.active_column_count = self.feature_count - np.count_nonzero(is_centered.all(axis=0))

    def make_estimators(self) -> list[Iterator[_Estimate]]:
        """Return, for each applicable filter, an iterator of increasingly accurate and expensive estimates."""
        estimators = [self._estimate_tree(), self._estimate_scan("differences", self.feature_count / LANES)]
        is_manhattan = self.metric.kind == MINKOWSKI and self.metric.power == 1
        if (
            INT8_DOT_INSTRUCTION
            and is_manhattan
            and self.points.values.size >= _LARGE_MANHATTAN_SCAN_ELEMENTS
        ):
            estimators.append(self._estimate_product_scan("int8", _MANHATTAN_COST_FACTOR))
        if self.metric.is_euclidean:
            if INT8_DOT_INSTRUCTION and self.row_count * self.active_column_count >= _LARGE_SCAN_ELEMENTS:
                estimators.append(self._estimate_product_scan("int8"))
            estimators.append(self._estimate_product_scan("int16" if IS_X86 else "float32"))
        return estimators

    def _sample_points(self, sample_size: int) -> Points:
        sample_indices = make_scattered_indices(sample_size, self.row_count)
        return make_points(self.metric, self.points.values[sample_indices])

    def _estimate_tree(self) -> Iterator[_Estimate]:
        yield _Estimate(_MIN_TREE_CYCLES_PER_COLUMN * self.feature_count)

        speedup = _TREE_SPEEDUP if self.points.values.size < _LARGE_TREE_ELEMENTS else 1
        second_sample_size = _SECOND_SAMPLE_FACTOR * len(self.sample.values)
        if _MIN_SECOND_SAMPLE_RATIO * second_sample_size > self.row_count:
            yield self._extrapolate_tree(self.sample, speedup)
        else:
            # With many one-hot columns, a tree overtakes a scan only on more rows. So the first estimate is more
            # optimistic, and a larger sample checks it.
            yield self._extrapolate_tree(self.sample, _PROVISIONAL_TREE_SPEEDUP * speedup)
            yield self._extrapolate_tree(self._sample_points(second_sample_size), speedup)

        tree = Tree(self.metric, self.normalization, self.points, self.thread_count)
        yield _Estimate(tree.measure_cycles(self.request), tree)

    def _extrapolate_tree(self, sample: Points, speedup: float) -> _Estimate:
        """Estimate the cost of a tree of all the rows from that of a tree of `sample`."""
        tree = Tree(self.metric, self.normalization, sample, self.thread_count)
        size_ratio = self.row_count / len(sample.values)
        sample_k = 1 + max(1, round(_TYPICAL_K / size_ratio))
        sample_cycles = tree.measure_cycles(self.request._replace(k=sample_k))
        # Assume that the number of visits is leaf_count ** exponent, with the same exponent at every size.
        exponent = min(1, np.log(sample_cycles / tree.cycles_per_visit) / np.log(len(tree.leaves.starts)))
        search_cycles = sample_cycles * size_ratio**exponent / speedup
        return _Estimate(_MIN_TREE_CYCLES_PER_COLUMN * self.feature_count + search_cycles)

    def _estimate_product_scan(self, strategy: str, cost_factor: float = 1.0) -> Iterator[_Estimate]:
        word_count = self.active_column_count / _CODES_PER_WORD[strategy]
        return self._estimate_scan(strategy, estimate_row_cycles(cost_factor * word_count))

    def _estimate_scan(self, strategy: str, min_row_cycles: float) -> Iterator[_Estimate]:
        yield _Estimate(_SCAN_STARTUP_CYCLES + self.row_count * min_row_cycles)

        build_scan = partial(STRATEGIES[strategy], self.metric, self.normalization)
        size_ratio = self.row_count / len(self.sample.values)
        if strategy == "differences":
            terms, _ = make_score_terms(self.metric, self.normalization, self.sample)
            scan_cycles = self.row_count / LEAF_ROWS * estimate_leaf_cycles(terms)
            false_positive_cycles = 0.0
        elif strategy != "int8" and self.points.values.size < _LARGE_SCAN_ELEMENTS:
            # int16 and float32 codes rarely give false positives, so they are not measured on small data.
            scan = build_scan(self.points, self.thread_count)
            yield _Estimate(_SCAN_STARTUP_CYCLES + scan.cycles_per_query, scan)
            return
        else:
            sample_scan = build_scan(self.sample, 1)
            scan_cycles = size_ratio * sample_scan.cycles_per_query
            # Neighbours are closer among all the rows than in the sample, so more rows are within the rounding error.
            growth = size_ratio**_FALSE_POSITIVE_EXPONENT
            false_positive_cycles = growth * self._measure_false_positive_cycles(sample_scan)
        yield _Estimate(_SCAN_STARTUP_CYCLES + scan_cycles + false_positive_cycles)

        # Measure again on all the rows if the sample may be misleading. In the worst case, such as tight clusters,
        # false positives grow linearly with the rows. And one outlier coarsens all the codes for Manhattan.
        scan = build_scan(self.points, self.thread_count)
        worst_case_cycles = false_positive_cycles * size_ratio ** (1 - _FALSE_POSITIVE_EXPONENT)
        if worst_case_cycles > scan_cycles / 2 or (strategy == "int8" and not self.metric.is_euclidean):
            false_positive_cycles = self._measure_false_positive_cycles(scan)
        yield _Estimate(_SCAN_STARTUP_CYCLES + scan_cycles + false_positive_cycles, scan)

    def _measure_false_positive_cycles(self, scan: Filter) -> float:
        """Return the cycles that one query spends on candidates that are not neighbours."""
        buffers = scan.find_candidates(self.request, self.thread_count)
        if not (buffers.thresholds[: len(buffers.counts)] > -np.inf).all():
            return np.inf  # The codes are too coarse to distinguish the rows.
        false_positive_counts = np.maximum(buffers.counts - self.request.k, 0)
        candidate_cycles = _CYCLES_PER_CANDIDATE + self.points.values[0].nbytes / 2
        # A query that overflows its first buffer is scanned again.
        retry_fraction = (false_positive_counts > _MAX_BUFFER_LOAD * scan.extra_capacity).mean()
        return false_positive_counts.mean() * candidate_cycles + retry_fraction * scan.cycles_per_query
