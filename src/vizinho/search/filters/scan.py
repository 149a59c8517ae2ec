"""Linear scans: every query is compared with every row, one cache-sized block at a time, without a distance matrix."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from vizinho.jit.compilation import INLINE_OPTIONS, KernelCall, jit_inline, jit_kernel
from vizinho.jit.cpu import LANES, TILE_ROWS
from vizinho.jit.threads import make_slices, run_in_chunks, run_tasks
from vizinho.search.distance import MINKOWSKI, Metric, Points
from vizinho.search.filters.base import (
    DifferenceFilter,
    Filter,
    FilterRequest,
    allocate_aligned,
    allocate_leaf_values,
    fill_buffers,
)
from vizinho.search.filters.candidate_buffer import (
    CandidateBuffers,
    allocate_buffers,
    finalize_buffer,
    merge_buffers,
)
from vizinho.search.filters.differences import (
    LEAF_ROWS,
    Leaves,
    NormalizedQueries,
    estimate_leaf_cycles,
    make_score_terms,
    scan_leaf,
)
from vizinho.search.filters.normalization import (
    Normalization,
    as_points,
    make_scattered_indices,
    normalize_row,
    prefetch_row,
)
from vizinho.search.filters.products import (
    PREFETCH_DISTANCE,
    TILE_QUERIES,
    Panels,
    QuantizedQueries,
    allocate_quantized_queries,
    estimate_active_words,
    pack_panels,
    quantize_queries,
    scan_panels,
)
from vizinho.search.filters.quantization import (
    allocate_workspace,
    count_words,
    make_euclidean_quantizer,
    make_manhattan_quantizer,
)

#: A block of this size stays in the L2 cache while all the queries of a batch scan it.
_BLOCK_BYTES = 192 * 1024
#: The panels in the first block. Blocks then double up to `_BLOCK_BYTES`, so that thresholds tighten early.
_FIRST_BLOCK_PANELS = 8
#: The limit on bytes times queries in one kernel call: tens of milliseconds, so that Ctrl-C stays responsive.
_MAX_BYTES_PER_CALL = 1 << 30
#: With fewer bytes for each thread, dividing the rows of one batch among threads costs more than it saves.
_MIN_PARTITION_BYTES = 1 << 21

# The additional buffer capacity for 8-bit codes.
_INT8_CAPACITY_PER_WORD = 8
_MAX_INT8_CAPACITY = 2048
#: The fixed cost of scoring a row, as a number of words.
_ROW_OVERHEAD_WORDS = 6
#: The fixed cost of quantizing a row, as a number of columns.
_PACKING_OVERHEAD_COLUMNS = 32

# An optimistic rank exceeds its expected value by this number of standard deviations, plus a constant.
_RANK_STANDARD_DEVIATIONS = 3.5
_RANK_MARGIN = 3

type ScanRows = Panels | Leaves
type ScanQueries = QuantizedQueries | NormalizedQueries


class Scan(Filter):
    """The base class of linear scans. For `DifferenceScan`, a panel is a leaf.

    Rows are stored in a scattered order, so that every prefix is a uniform sample even if the input is sorted.
    """

    rows: ScanRows
    panel_count: int
    panel_bytes: int

    @abstractmethod
    def prepare_queries(self, request: FilterRequest) -> tuple[ScanQueries, CandidateBuffers, KernelCall]:
        """Allocate the encoded queries and their buffers, and return them with the call that initializes both."""

    @property
    def _max_partition_count(self) -> int:
        return self.panel_count * self.panel_bytes // _MIN_PARTITION_BYTES

    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        partition_count = min(thread_count, self._max_partition_count)
        if partition_count <= 1:
            return fill_buffers(*self._prepare_partition(request, slice(0, self.panel_count)))
        partition_buffers: list[CandidateBuffers] = []

        def scan_partition(partition: slice) -> None:
            partition_buffers.append(fill_buffers(*self._prepare_partition(request, partition)))

        partitions = make_slices(self.panel_count, ceil(self.panel_count / partition_count))
        run_tasks(scan_partition, partitions, partition_count)
        return merge_buffers(partition_buffers)

    def prepare_calls(self, request: FilterRequest) -> tuple[CandidateBuffers, list[KernelCall]] | None:
        if self._max_partition_count > 1:
            return None
        return self._prepare_partition(request, slice(0, self.panel_count))

    def _prepare_partition(
        self, request: FilterRequest, partition: slice
    ) -> tuple[CandidateBuffers, list[KernelCall]]:
        """Return uninitialized buffers, and the calls that fill them from the panels in `partition`."""
        queries, buffers, init_call = self.prepare_queries(request)
        panels_per_block = max(1, _BLOCK_BYTES // self.panel_bytes)
        panels_per_call = max(1, _MAX_BYTES_PER_CALL // (self.panel_bytes * len(request.radii)))
        scan = partial(_scan_blocks, self.rows, queries, buffers, partition.start, partition.stop)
        calls = [init_call]
        for start_panel in range(partition.start, partition.stop, panels_per_call):
            stop_panel = min(start_panel + panels_per_call, partition.stop)
            calls.append(partial(scan, start_panel, stop_panel, panels_per_block, request.optimistic))
        return buffers, calls


def estimate_row_cycles(word_count: float) -> float:
    """Return the approximate CPU cycles in which a product scan scores a row of `word_count` words for one query."""
    return (word_count + _ROW_OVERHEAD_WORDS) / (2 * LANES)


class ProductScan(Scan):
    """A scan of rows quantized to `dtype`. It supports Euclidean metrics and, with int8, Manhattan."""

    def __init__(
        self,
        metric: Metric,
        normalization: Normalization,
        points: Points,
        thread_count: int,
        dtype: DTypeLike,
    ) -> None:
        if metric.is_euclidean:
            self.quantizer, self.bound = make_euclidean_quantizer(normalization, points, dtype)
        else:
            assert (metric.kind, metric.power, dtype) == (MINKOWSKI, 1, np.int8)
            normalization, self.quantizer, self.bound = make_manhattan_quantizer(normalization, points)
        self.metric = metric
        self.normalization = normalization

        row_count = len(points.values)
        word_count = count_words(self.quantizer)
        self.panel_count = ceil(row_count / TILE_ROWS)
        self.panel_bytes = 4 * TILE_ROWS * word_count
        panels = Panels(
            self.quantizer,
            words=allocate_aligned((self.panel_count, word_count, TILE_ROWS), np.int32),
            steps=allocate_aligned((self.panel_count * TILE_ROWS,), np.float32),
            biases=allocate_aligned((self.panel_count * TILE_ROWS,), np.float32),
            row_indices=make_scattered_indices(row_count, row_count),
        )

        def pack_chunk(chunk: slice) -> None:
            workspace = allocate_workspace(self.quantizer)
            pack_panels(normalization, points, panels, chunk.start, chunk.stop, workspace)

        column_count = int(self.quantizer.one_hot_offsets[-1])
        elements_per_panel = TILE_ROWS * (column_count + _PACKING_OVERHEAD_COLUMNS)
        run_in_chunks(pack_chunk, self.panel_count, elements_per_panel, thread_count)
        self.rows = panels
        row_cycles = estimate_row_cycles(estimate_active_words(panels))
        self.cycles_per_query = self.panel_count * TILE_ROWS * row_cycles
        if self.quantizer.prototype.itemsize == 1:
            # Distances concentrate in high dimensions, so more rows are within the quantization error of the k-th.
            self.extra_capacity += min(_INT8_CAPACITY_PER_WORD * word_count, _MAX_INT8_CAPACITY)

    def tighten_for_far_queries(self, points: Points, thread_count: int) -> Filter:
        scan = DifferenceScan(self.metric, self.normalization, points, thread_count)
        return scan.tighten_for_far_queries(points, thread_count)

    def prepare_queries(
        self, request: FilterRequest
    ) -> tuple[QuantizedQueries, CandidateBuffers, KernelCall]:
        query_count = len(request.radii)
        quantized_queries = allocate_quantized_queries(self.quantizer, query_count)
        buffers = allocate_buffers(query_count, request.capacity, request.k, self.bound)
        init_call = partial(
            quantize_queries,
            self.metric,
            self.normalization,
            self.quantizer,
            as_points(request.queries),
            request.queries.extra_differences,
            request.radii,
            quantized_queries,
            buffers,
            allocate_workspace(self.quantizer),
        )
        return quantized_queries, buffers, init_call


class DifferenceScan(DifferenceFilter, Scan):
    """A scan of float32 differences. It supports every metric."""

    def __init__(
        self, metric: Metric, normalization: Normalization, points: Points, thread_count: int
    ) -> None:
        self.metric = metric
        self.normalization = normalization
        terms, self.bound = make_score_terms(metric, normalization, points)

        row_count, feature_count = points.values.shape
        self.panel_count = ceil(row_count / LEAF_ROWS)
        self.panel_bytes = 4 * LEAF_ROWS * feature_count
        leaves = Leaves(
            terms,
            values=allocate_leaf_values(row_count, feature_count),
            starts=np.minimum(np.arange(self.panel_count + 1) * LEAF_ROWS, row_count),
            row_indices=make_scattered_indices(row_count, row_count),
        )

        def pack_chunk(chunk: slice) -> None:
            coordinates = np.empty(feature_count, np.float32)
            _pack_leaves(normalization, points, leaves, chunk.start, chunk.stop, coordinates)

        run_in_chunks(pack_chunk, self.panel_count, LEAF_ROWS * feature_count, thread_count)
        self.rows = leaves
        self.cycles_per_query = self.panel_count * estimate_leaf_cycles(terms)


@jit_kernel
def _pack_leaves(
    normalization: Normalization,
    points: Points,
    leaves: Leaves,
    start_leaf: int,
    stop_leaf: int,
    coordinates: NDArray,
) -> None:
    """Fill the values of the leaves `start_leaf:stop_leaf`. `coordinates` is a workspace for one row."""
    feature_count = len(coordinates)
    last_position = len(leaves.row_indices) - 1
    for leaf in range(start_leaf, stop_leaf):
        start = leaves.starts[leaf]
        row_count = leaves.starts[leaf + 1] - start
        for lane in range(row_count):
            prefetch_row(points, leaves.row_indices[min(start + lane + PREFETCH_DISTANCE, last_position)])
            normalize_row(normalization, points, leaves.row_indices[start + lane], coordinates)
            for column in range(feature_count):
                leaves.values[start * feature_count + column * row_count + lane] = coordinates[column]


def _scan_leaves(
    leaves: Leaves,
    start_leaf: int,
    stop_leaf: int,
    queries: NormalizedQueries,
    buffers: CandidateBuffers,
    first_query_index: int,
    rank: int,
) -> None:
    """The counterpart of `scan_panels` for `Leaves`."""
    for leaf in range(start_leaf, stop_leaf):
        stop_query_index = min(first_query_index + TILE_QUERIES, len(buffers.counts))
        for query_index in range(first_query_index, stop_query_index):
            scan_leaf(leaves, leaf, queries, buffers, query_index, rank)


def _scan_tile(
    rows: ScanRows,
    start_panel: int,
    stop_panel: int,
    queries: ScanQueries,
    buffers: CandidateBuffers,
    first_query_index: int,
    rank: int,
) -> None:
    """Scan panels for one tile of queries. The type of `rows` selects the implementation at compile time."""
    raise TypeError("_scan_tile can only be called from compiled code.")


@overload(_scan_tile, strict=False, jit_options=INLINE_OPTIONS)
def _select_tile_scan(rows: types.NamedTuple, *other_types: types.Type) -> Callable[..., None]:
    return scan_panels if rows.instance_class is Panels else _scan_leaves


@jit_inline
def _estimate_rank(k: int, scanned_fraction: float) -> int:
    """Return a rank among the scanned rows whose score is very unlikely to be below the k-th score of all the rows.

    The number of the k nearest rows that are in a uniform sample is approximately binomial.
    """
    expected_rank = k * scanned_fraction
    standard_deviation = np.sqrt(expected_rank * (1 - scanned_fraction))
    return min(k, int(expected_rank + _RANK_STANDARD_DEVIATIONS * standard_deviation + _RANK_MARGIN))


@jit_kernel
def _scan_blocks(
    rows: ScanRows,
    queries: ScanQueries,
    buffers: CandidateBuffers,
    partition_start: int,
    partition_stop: int,
    start_panel: int,
    stop_panel: int,
    panels_per_block: int,
    optimistic: bool,
) -> None:
    """Scan the panels `start_panel:stop_panel` of a partition, and finalize `buffers` if they are its last panels."""
    block_start = start_panel
    while block_start < stop_panel:
        block_size = min(panels_per_block, block_start - partition_start + _FIRST_BLOCK_PANELS)
        block_stop = min(block_start + block_size, stop_panel)
        rank = buffers.k
        if optimistic:
            scanned_fraction = (block_stop - partition_start) / (partition_stop - partition_start)
            rank = _estimate_rank(buffers.k, scanned_fraction)
        for first_query_index in range(0, len(buffers.counts), TILE_QUERIES):
            _scan_tile(rows, block_start, block_stop, queries, buffers, first_query_index, rank)
        block_start = block_stop
    if stop_panel == partition_stop:
        for query_index in range(len(buffers.counts)):
            finalize_buffer(buffers, query_index, rows.row_indices)
