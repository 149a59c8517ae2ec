"""The GPU filter for Euclidean distances: dot products of float16 rows on tensor cores.

The score and its bound are those of `filters.quantization`: for a small constant h, the score of a row at distance d
is at most (1 + h) d^2. Two things differ: the rounding of a row, and the number c of float32 rounding errors, each of
relative size u, in the arithmetic.

Rounding. float16 has the 11 significant bits of TF32 in half the memory. Each row is divided by its own power of
two, so that none overflows, and is rounded here, where its error e can be measured. Subnormal codes, which tensor
cores may flush, are set to zero first. So the hardware rounds no input, and every product is exact.

Arithmetic. NVIDIA guarantees single precision for the sums, but neither their order nor their rounding. Tensor
cores add several products and the accumulator at once: they truncate each term to the last bit of the largest, and
then truncate the result. With n >= 2 products at a time, these are n + 2 <= 2n errors, each below
2u sum |q_i x_i| <= u (|q|^2 + |x|^2). The score contains twice the sum of w products, which adds 2w to c.
Multiplying by the scales is exact. The offsets and the two additions add 3, which `_EXTRA_ERROR_COUNT` rounds up.
"""

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.search.distance import Metric, Points
from vizinho.search.filters.base import FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers, allocate_buffers, init_buffer
from vizinho.search.filters.normalization import UNDERFLOW_SLACK, UNIT_ROUNDOFF, Normalization, as_points
from vizinho.search.filters.quantization import make_euclidean_quantizer
from vizinho.search.gpu.kernels import ScanRange, scan_products
from vizinho.search.gpu.scan import Block, DeviceBuffers, DeviceScan

#: With these sizes, the registers and shared memory of an H100 multiprocessor fit two programs at once.
_TILE_SIZE = 128
_TILE_FEATURES = 32
_WARP_COUNT = 4
_PIPELINE_STAGES = 3

_EXTRA_ERROR_COUNT = 8
#: A row's largest code is scaled to between this value and twice it.
_MIN_PEAK_CODE = 2.0**14
_FLOAT16_MIN_NORMAL = 2.0**-14
_MIN_ROW_SCALE = 2.0**-60
_FLOAT32_EXPONENT_MASK = 0x7F800000
#: A row's rounding error seldom exceeds this fraction of its norm.
_TYPICAL_RELATIVE_ERROR = 2.0**-12


class DeviceProductScan(DeviceScan[torch.Tensor]):
    """Scores a pair as `offset(q) + offset(x) - 2 q.x`, which is at most their squared distance times the gain.

    The offset of a row x with rounding error e is `(1 - norm_error_weight) |x|^2 - rounding_error_weight e^2`.
    """

    def __init__(
        self, metric: Metric, normalization: Normalization, points: Points, thread_count: int
    ) -> None:
        self.metric = metric
        self.normalization = normalization
        quantizer, bound = make_euclidean_quantizer(normalization, points, np.float32)
        self.one_hot_offsets = quantizer.one_hot_offsets
        feature_count = int(self.one_hot_offsets[-1])
        self.padded_feature_count = triton.cdiv(feature_count, _TILE_FEATURES) * _TILE_FEATURES

        self.norm_error_weight = 2 * UNIT_ROUNDOFF * (2 * feature_count + _EXTRA_ERROR_COUNT)
        self.rounding_error_weight = 2 * (1 + 1 / quantizer.h)
        self.typical_error_bound = (
            self.norm_error_weight + self.rounding_error_weight * _TYPICAL_RELATIVE_ERROR**2
        )
        self.bound = bound._replace(threshold_factor=bound.threshold_factor + 2 * self.typical_error_bound)
        self.upload_points(points, self.padded_feature_count, thread_count)

    def allocate_block(self, row_count: int, device: torch.device) -> Block:
        codes = torch.empty((row_count, self.padded_feature_count), dtype=torch.float16, device=device)
        scales = torch.empty(row_count, dtype=torch.float32, device=device)
        offsets = torch.empty(row_count, dtype=torch.float32, device=device)
        return codes, scales, offsets

    def encode_rows(self, coordinates: torch.Tensor) -> Block:
        values = self._expand_one_hot(coordinates)
        # Clearing the mantissa rounds a float down to a power of two.
        peak_bits = values.abs().amax(1).view(torch.int32)
        peak_powers = (peak_bits & _FLOAT32_EXPONENT_MASK).view(torch.float32)
        scales = (peak_powers / _MIN_PEAK_CODE).clamp_(min=_MIN_ROW_SCALE)
        codes = (values / scales[:, None]).half()
        codes.masked_fill_(codes.abs() < _FLOAT16_MIN_NORMAL, 0)

        decoded = codes * scales[:, None]
        norms = torch.linalg.vector_norm(decoded, dim=1, dtype=torch.float64)
        errors = torch.linalg.vector_norm(values - decoded, dim=1, dtype=torch.float64)
        errors += 2 * UNIT_ROUNDOFF * (norms + errors)  # The coordinates were rounded to float32 before.
        offsets = (1 - self.norm_error_weight) * norms**2 - self.rounding_error_weight * errors**2
        return codes, scales, offsets.float()

    def _expand_one_hot(self, coordinates: torch.Tensor) -> torch.Tensor:
        """Return the numeric coordinates, followed by the one-hot encoded nominal ones and zero padding."""
        numeric_count = self.normalization.numeric_count
        padding = self.padded_feature_count - numeric_count
        values = torch.nn.functional.pad(coordinates[:, :numeric_count], (0, padding))
        if len(self.one_hot_offsets) > 1:
            starts = self.device.upload_array(self.one_hot_offsets[:-1])
            sizes = self.device.upload_array(np.diff(self.one_hot_offsets))
            indices = starts + coordinates[:, numeric_count:].long() % sizes
            # Two different categories differ in two one-hot features, so each has half the squared weight.
            weights = self.normalization.scale_factors[numeric_count:] * 0.5**0.5
            hot_values = self.device.upload_array(weights.astype(np.float32))
            values.scatter_(1, indices, hot_values.expand(len(values), -1))
        return values

    def prepare_on_host(self, request: FilterRequest) -> tuple[torch.Tensor, CandidateBuffers]:
        query_count = len(request.radii)
        buffers = allocate_buffers(query_count, request.capacity, request.k, self.bound)
        _init_buffers(self.metric, request.radii, request.queries.extra_differences, buffers)
        coordinates = self.normalize_points(
            as_points(request.queries), np.arange(query_count, dtype=np.int32)
        )
        return coordinates, buffers

    def upload_queries(self, queries: torch.Tensor, buffers: CandidateBuffers) -> tuple[Block, torch.Tensor]:
        codes, scales, offsets = self.encode_rows(queries.to(self.device.torch_device))
        # A neighbour has about the query's norm. Both offsets subtract an error bound, and the rounding of both
        # may lower the score by as much again.
        margins = offsets.abs() * (4 * self.typical_error_bound) + 2 * UNDERFLOW_SLACK
        return (codes, scales, offsets), margins

    def launch_kernel(
        self, queries: Block, rows: Block, buffers: DeviceBuffers, scan_range: ScanRange
    ) -> None:
        fits_double_tile = self.padded_feature_count % (2 * _TILE_FEATURES) == 0
        scan_products[scan_range.compute_grid(_TILE_SIZE, _TILE_SIZE)](
            *queries,
            *rows,
            *buffers,
            *scan_range,
            padded_feature_count=self.padded_feature_count,
            tile_queries=_TILE_SIZE,
            tile_rows=_TILE_SIZE,
            tile_features=2 * _TILE_FEATURES if fits_double_tile else _TILE_FEATURES,
            num_warps=_WARP_COUNT,
            num_stages=_PIPELINE_STAGES,
            enable_fp_fusion=True,
        )


@jit_kernel
def _init_buffers(
    metric: Metric, radii: NDArray, extra_differences: NDArray, buffers: CandidateBuffers
) -> None:
    for query_index in range(len(radii)):
        extra_difference = extra_differences[query_index]
        init_buffer(buffers, query_index, metric, radii[query_index], extra_difference, UNDERFLOW_SLACK, 0.0)
