"""The GPU filter for Manhattan and Gower, and for Euclidean with few features: float32 differences.

The bound is that of `filters.differences`, since a GPU rounds its float32 operations as a CPU does. The training rows
have no missing values here, so Gower's observed weight depends on the query alone. Its reciprocal is folded into the
weight of each term, and the sum starts from an offset for queries that lack more than half the weight. That adds
four roundings, which the bound's gain covers.
"""

import numpy as np
import torch

from vizinho.search.distance import GOWER_MIN_WEIGHT, Metric, Points
from vizinho.search.filters.base import DifferenceFilter, FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers
from vizinho.search.filters.differences import NormalizedQueries, make_score_terms
from vizinho.search.filters.normalization import UNIT_ROUNDOFF, Normalization
from vizinho.search.gpu.kernels import ScanRange, scan_differences
from vizinho.search.gpu.scan import Block, DeviceBuffers, DeviceScan

#: With these sizes, each GPU thread keeps one query's scores for a whole tile of rows in registers.
_TILE_QUERIES = 128
_TILE_ROWS = 64
_WARP_COUNT = 4


class DeviceDifferenceScan(DifferenceFilter, DeviceScan[NormalizedQueries]):
    """Scores pairs from the differences of their coordinates, which are stored feature by feature."""

    def __init__(
        self, metric: Metric, normalization: Normalization, points: Points, thread_count: int
    ) -> None:
        self.metric = metric
        self.normalization = normalization
        self.feature_count = len(normalization.scale_factors)
        _, self.bound = make_score_terms(metric, normalization, points)
        # Numeric coordinates are scaled already. A nominal feature adds its weight where two categories differ.
        nominal = slice(normalization.numeric_count, None)
        self.feature_weights = np.ones(self.feature_count)
        self.feature_weights[nominal] = normalization.scale_factors[nominal] ** metric.power
        self.upload_points(points, self.feature_count, thread_count)

    def allocate_block(self, row_count: int, device: torch.device) -> Block:
        return (torch.empty((self.feature_count, row_count), dtype=torch.float32, device=device).T,)

    def encode_rows(self, coordinates: torch.Tensor) -> Block:
        return (coordinates,)

    def prepare_on_host(self, request: FilterRequest) -> tuple[NormalizedQueries, CandidateBuffers]:
        queries, buffers, initialize = self.prepare_queries(request)
        initialize()
        return queries, buffers

    def upload_queries(
        self, queries: NormalizedQueries, buffers: CandidateBuffers
    ) -> tuple[Block, torch.Tensor]:
        missing_weights = queries.missing_weights.astype(np.float64)
        observed_weights = np.maximum(1 - missing_weights, GOWER_MIN_WEIGHT)
        max_missing_weight = 1 - GOWER_MIN_WEIGHT
        offsets = np.maximum(0, missing_weights - max_missing_weight - 2 * UNIT_ROUNDOFF) / GOWER_MIN_WEIGHT

        upload_array = self.device.upload_array
        values = upload_array(queries.values)
        is_missing = values.isnan()
        values.masked_fill_(is_missing, 0)
        feature_weights = upload_array(self.feature_weights.astype(np.float32))
        reciprocals = upload_array((1 / observed_weights).astype(np.float32))
        weights = feature_weights.outer(reciprocals).masked_fill_(is_missing.T, 0)
        block = (values.T.contiguous(), weights, upload_array(offsets.astype(np.float32)))
        return block, upload_array(buffers.margins[: len(values)])

    def launch_kernel(
        self, queries: Block, rows: Block, buffers: DeviceBuffers, scan_range: ScanRange
    ) -> None:
        scan_differences[scan_range.compute_grid(_TILE_QUERIES, _TILE_ROWS)](
            *queries,
            *rows,
            *buffers,
            *scan_range,
            block_row_count=len(rows[0]),
            numeric_count=self.normalization.numeric_count,
            feature_count=self.feature_count,
            tile_queries=_TILE_QUERIES,
            tile_rows=_TILE_ROWS,
            is_squared=self.metric.power == 2,
            num_warps=_WARP_COUNT,
            enable_fp_fusion=True,
        )
