"""The scan that the GPU filters share: rows in blocks, and thresholds that decrease in stages.

Rows are stored in a scattered order, so that every prefix is a representative sample. A kernel cannot lower a
threshold while it runs, so the rows are scanned in stages, each ending `_STAGE_GROWTH` times as far as the previous
one. After a stage, the k-th smallest score so far sets the threshold, and the next stage adds about
(`_STAGE_GROWTH` - 1) k candidates. Thresholds only decrease, so a buffer that did not overflow contains every row
whose score is within its final threshold.
"""

from abc import abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.jit.threads import make_slices, run_tasks
from vizinho.search.distance import Points
from vizinho.search.filters.base import Filter, FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers
from vizinho.search.filters.normalization import Normalization, make_scattered_indices, normalize_row
from vizinho.search.gpu.device import Device
from vizinho.search.gpu.kernels import ScanRange

#: Encoded rows or queries: the tensors that a filter's kernel takes.
Block = tuple[torch.Tensor, ...]

_STAGE_GROWTH = 4
_FIRST_STAGE_ROWS = 128
#: A block is the unit of streaming, and the longest that Ctrl-C waits. These limits keep grids and offsets in 32 bits.
_MAX_BLOCK_VALUES = 1 << 27
_MAX_BLOCK_ROWS = 1 << 21
#: The number of values that one thread normalises and uploads at a time.
_CHUNK_VALUES = 1 << 22
#: The queries of a batch share each pass over the rows. The workspace limits their number.
_MAX_BATCH_QUERIES = 2048
_MAX_BATCH_VALUES = 1 << 24
#: A device buffer exceeds the requested capacity by this factor, since ties can fill a stage and be dropped later.
_CAPACITY_FACTOR = 4
#: The host only normalises and uploads a query.
_HOST_CYCLES_PER_VALUE = 4.0


class DeviceBuffers(NamedTuple):
    """Candidate buffers on the device, in the order of the kernels' parameters. Unused slots score infinity."""

    thresholds: torch.Tensor
    counts: torch.Tensor
    scores: torch.Tensor
    positions: torch.Tensor
    capacity: int


class DeviceScan[HostQueries](Filter):
    """Base class of the GPU filters. Blocks that do not fit on the device are uploaded again for each batch."""

    @abstractmethod
    def allocate_block(self, row_count: int, device: torch.device) -> Block:
        """Return uninitialised tensors for `row_count` encoded rows, which lie along their first axis."""

    @abstractmethod
    def encode_rows(self, coordinates: torch.Tensor) -> Block:
        """Encode normalised coordinates that are on the device."""

    @abstractmethod
    def prepare_on_host(self, request: FilterRequest) -> tuple[HostQueries, CandidateBuffers]:
        """Return the normalised queries and their initialised buffers. This runs outside the device's lock."""

    @abstractmethod
    def upload_queries(self, queries: HostQueries, buffers: CandidateBuffers) -> tuple[Block, torch.Tensor]:
        """Return the encoded queries and their threshold margins, on the device."""

    @abstractmethod
    def launch_kernel(
        self, queries: Block, rows: Block, buffers: DeviceBuffers, scan_range: ScanRange
    ) -> None:
        """Append the rows of `scan_range` that are within a query's threshold to its buffer."""

    def upload_points(self, points: Points, encoded_feature_count: int, thread_count: int) -> None:
        """Encode `points` into blocks, with `encoded_feature_count` values in each row."""
        point_count = len(points.values)
        self.device = Device()
        self.order = make_scattered_indices(point_count, point_count)
        self.cycles_per_query = _HOST_CYCLES_PER_VALUE * encoded_feature_count
        is_streamed = self._allocate_blocks(point_count, encoded_feature_count)

        self.max_batch_size = max(1, min(_MAX_BATCH_QUERIES, _MAX_BATCH_VALUES // encoded_feature_count))
        # Smaller batches let more threads refine at once, but each batch repeats the streaming.
        self.min_batch_size = self.max_batch_size if is_streamed else (self.max_batch_size + 1) // 2

        def upload_chunk(task: tuple[slice, Block, slice]) -> None:
            block_slice, block, chunk = task
            coordinates = self.normalize_points(points, self.order[block_slice][chunk])
            with self.device.acquire_lock():
                encoded = self.encode_rows(coordinates.to(self.device.torch_device))
                for tensor, values in zip(block, encoded, strict=True):
                    tensor[chunk] = values

        chunk_size = max(1, _CHUNK_VALUES // encoded_feature_count)
        tasks = [
            (block_slice, block, chunk)
            for block_slice, block in self.blocks
            for chunk in make_slices(len(block[0]), chunk_size)
        ]
        run_tasks(upload_chunk, tasks, thread_count)

    def _allocate_blocks(self, point_count: int, encoded_feature_count: int) -> bool:
        """Allocate `self.blocks`, on the device while they fit. Return whether any is left on the host."""
        block_size = max(1, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES // encoded_feature_count))
        self.blocks: list[tuple[slice, Block]] = []
        with self.device.acquire_lock():
            free_bytes = self.device.get_free_bytes()
            for block_slice in make_slices(point_count, block_size):
                row_count = block_slice.stop - block_slice.start
                free_bytes -= sum(
                    tensor.nbytes for tensor in self.allocate_block(row_count, torch.device("meta"))
                )
                device = self.device.torch_device if free_bytes >= 0 else torch.device("cpu")
                self.blocks.append((block_slice, self.allocate_block(row_count, device)))
        return free_bytes < 0

    def normalize_points(self, points: Points, indices: NDArray[np.int32]) -> torch.Tensor:
        """Return the normalised coordinates of the points at `indices`, in pinned host memory."""
        coordinates = self.device.allocate_pinned(len(indices), points.values.shape[1])
        _normalize_rows(self.normalization, points, indices, coordinates.numpy())
        return coordinates

    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        host_queries, buffers = self.prepare_on_host(request)
        query_count = len(request.radii)
        point_count = len(self.order)
        stage_ends = []
        if request.k > 0 and np.isinf(request.radii).any():
            stage_ends = _compute_stage_ends(request.k, point_count)
        expected_candidate_count = len(stage_ends) * (_STAGE_GROWTH - 1) * request.k
        capacity = min(point_count, _CAPACITY_FACTOR * request.capacity + expected_candidate_count)

        with self.device.acquire_lock():
            queries, margins = self.upload_queries(host_queries, buffers)
            initial_thresholds = self.device.upload_array(buffers.thresholds[:query_count])
            device_buffers = _allocate_device_buffers(initial_thresholds, capacity)
            for block_slice, block in self.blocks:
                rows = tuple(tensor.to(self.device.torch_device) for tensor in block)
                offset = block_slice.start
                inner_ends = [end for end in stage_ends if offset < end < block_slice.stop]
                for start, stop in pairwise([offset, *inner_ends, block_slice.stop]):
                    scan_range = ScanRange(query_count, offset, start - offset, stop - offset)
                    self.launch_kernel(queries, rows, device_buffers, scan_range)
                    if stop in stage_ends:
                        self._lower_thresholds(device_buffers, margins, request.k)
                self.device.synchronize_stream()  # Python handles Ctrl-C only between synchronisations.
                del rows  # Frees a streamed block before the next is uploaded.
            thresholds, counts, scores, positions = _download_candidates(device_buffers, request)

        buffers.thresholds[:query_count] = thresholds
        return buffers._replace(scores=scores, indices=self.order[positions], counts=counts)

    def _lower_thresholds(self, buffers: DeviceBuffers, margins: torch.Tensor, k: int) -> None:
        """Lower each threshold to `margin + threshold_factor * score`, for the k-th smallest score."""
        smallest_scores = buffers.scores.topk(k, largest=False, sorted=False).values
        kth_scores = smallest_scores.amax(1).clamp_(min=0)
        buffers.thresholds.clamp_(max=margins.add(kth_scores, alpha=self.bound.threshold_factor))


def _compute_stage_ends(k: int, point_count: int) -> list[int]:
    """Return the number of rows scanned by the end of each stage."""
    stage_ends = []
    end = max(_FIRST_STAGE_ROWS, k)
    while end < point_count:
        stage_ends.append(end)
        end *= _STAGE_GROWTH
    return [*stage_ends, point_count]


def _allocate_device_buffers(thresholds: torch.Tensor, capacity: int) -> DeviceBuffers:
    query_count = len(thresholds)
    return DeviceBuffers(
        thresholds=thresholds,
        counts=thresholds.new_zeros(query_count, dtype=torch.int32),
        scores=thresholds.new_full((query_count, capacity), np.inf),
        positions=thresholds.new_zeros((query_count, capacity), dtype=torch.int32),
        capacity=capacity,
    )


def _download_candidates(buffers: DeviceBuffers, request: FilterRequest) -> list[NDArray]:
    """Return the final thresholds, and the counts, sorted scores and positions of the candidates within them."""
    scores, slots = buffers.scores[:, : int(buffers.counts.max())].sort()
    counts = (scores <= buffers.thresholds[:, None]).sum(1, dtype=torch.int32).minimum(buffers.counts)

    # A buffer that overflowed is incomplete, which a threshold of -inf tells `refine`. Its best candidates
    # still give a radius for the next attempt.
    has_overflowed = (buffers.counts > buffers.capacity) | (counts > request.capacity)
    thresholds = buffers.thresholds.masked_fill(has_overflowed, -np.inf)
    overflow_count = request.capacity if request.k else 0
    counts = counts.masked_fill(has_overflowed, overflow_count).minimum(counts)

    max_count = int(counts.max())
    positions = buffers.positions.gather(1, slots[:, :max_count])
    tensors = (thresholds, counts, scores[:, :max_count], positions)
    return [tensor.contiguous().cpu().numpy() for tensor in tensors]


@jit_kernel
def _normalize_rows(normalization: Normalization, points: Points, indices: NDArray, out: NDArray) -> None:
    for position in range(len(indices)):
        normalize_row(normalization, points, indices[position], out[position])
