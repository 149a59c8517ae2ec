"""The Triton kernels.

A program scores one tile of queries against one tile of rows, and appends the few scores within a query's threshold
to its candidate buffer. The other scores never leave the registers. The query tile varies fastest along the grid, so
programs that run concurrently share their rows in the L2 cache.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class ScanRange(NamedTuple):
    """One launch: all queries against the rows `row_start:row_stop` of a block that starts at `block_offset`."""

    query_count: int
    block_offset: int
    row_start: int
    row_stop: int

    def compute_grid(self, tile_queries: int, tile_rows: int) -> tuple[int]:
        """Return a one-dimensional grid, since CUDA limits the other dimensions to 65,535."""
        query_tile_count = triton.cdiv(self.query_count, tile_queries)
        row_tile_count = triton.cdiv(self.row_stop - self.row_start, tile_rows)
        return (query_tile_count * row_tile_count,)


#: Triton would otherwise compile a variant whenever one of these arguments is 1 or a multiple of 16.
_UNSPECIALIZED = (*ScanRange._fields, "capacity", "numeric_count", "block_row_count", "feature_count")
_FLOAT32_MAX = tl.constexpr(3.4028234663852886e38)


@triton.jit
def _locate_tile(
    query_count: tl.int32, row_start: tl.int32, tile_queries: tl.constexpr, tile_rows: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the index of this program's first query and of its first row."""
    query_tile_count = tl.cdiv(query_count, tile_queries)
    query_tile = tl.program_id(0) % query_tile_count
    row_tile = tl.program_id(0) // query_tile_count
    return query_tile * tile_queries, row_start + row_tile * tile_rows


@triton.jit
def _push_candidates(
    tile_scores: tl.tensor,
    row_axis: tl.constexpr,
    tile_thresholds: tl.tensor,
    query_indices: tl.tensor,
    first_position: tl.int32,
    counts: tl.tensor,
    scores: tl.tensor,
    positions: tl.tensor,
    capacity: tl.int32,
) -> None:
    """Append the scores within their query's threshold to its buffer. The tile's rows start at `first_position`.

    Padding never passes: its rows score infinity, and its queries have a threshold of minus infinity. `counts`
    keeps increasing when a buffer is full, which is how the host detects an overflow.
    """
    finite_thresholds = tl.expand_dims(tl.minimum(tile_thresholds, _FLOAT32_MAX), row_axis)
    pass_counts = tl.sum((tile_scores <= finite_thresholds).to(tl.int32), row_axis)
    if tl.max(pass_counts) > 0:
        previous_counts = tl.atomic_add(counts + query_indices, pass_counts, pass_counts > 0, sem="relaxed")
        write_counts = tl.where(pass_counts > 0, tl.minimum(pass_counts, capacity - previous_counts), 0)
        slots = query_indices.to(tl.int64) * capacity + previous_counts
        row_indices = tl.expand_dims(tl.arange(0, tile_scores.shape[row_axis]), 1 - row_axis)
        for rank in range(tl.max(write_counts)):
            min_scores, min_rows = tl.min(tile_scores, row_axis, return_indices=True)
            tl.store(scores + slots + rank, min_scores, rank < write_counts)
            tl.store(positions + slots + rank, first_position + min_rows, rank < write_counts)
            is_written = row_indices == tl.expand_dims(min_rows, row_axis)
            tile_scores = tl.where(is_written, float("inf"), tile_scores)


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def scan_products(
    query_codes: tl.tensor,
    query_scales: tl.tensor,
    query_offsets: tl.tensor,
    row_codes: tl.tensor,
    row_scales: tl.tensor,
    row_offsets: tl.tensor,
    thresholds: tl.tensor,
    counts: tl.tensor,
    scores: tl.tensor,
    positions: tl.tensor,
    capacity: tl.int32,
    query_count: tl.int32,
    block_offset: tl.int32,
    row_start: tl.int32,
    row_stop: tl.int32,
    padded_feature_count: tl.int32,
    tile_queries: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_features: tl.constexpr,
) -> None:
    """Score on tensor cores. Codes are row-major float16, and `tile_features` divides `padded_feature_count`."""
    first_query, first_row = _locate_tile(query_count, row_start, tile_queries, tile_rows)
    query_indices = first_query + tl.arange(0, tile_queries)
    row_indices = first_row + tl.arange(0, tile_rows)
    query_mask = query_indices < query_count
    row_mask = row_indices < row_stop

    # These loads come first, so that their latency overlaps the products.
    query_scale = tl.load(query_scales + query_indices, query_mask, other=0.0)
    query_offset = tl.load(query_offsets + query_indices, query_mask, other=0.0)
    row_scale = tl.load(row_scales + row_indices, row_mask, other=0.0)
    row_offset = tl.load(row_offsets + row_indices, row_mask, other=float("inf"))
    tile_thresholds = tl.load(thresholds + query_indices, query_mask, other=-float("inf"))

    features = tl.arange(0, tile_features)
    query_pointers = (
        query_codes + query_indices.to(tl.int64)[:, None] * padded_feature_count + features[None, :]
    )
    row_pointers = row_codes + row_indices.to(tl.int64)[None, :] * padded_feature_count + features[:, None]
    products = tl.zeros((tile_queries, tile_rows), tl.float32)
    for feature in range(0, padded_feature_count, tile_features):
        q = tl.load(query_pointers + feature, query_mask[:, None], other=0.0)
        x = tl.load(row_pointers + feature, row_mask[None, :], other=0.0)
        products = tl.dot(q, x, products)

    cross_terms = products * row_scale[None, :] * (-2 * query_scale)[:, None]
    tile_scores = cross_terms + row_offset[None, :] + query_offset[:, None]
    first_position = block_offset + first_row
    _push_candidates(
        tile_scores, 1, tile_thresholds, query_indices, first_position, counts, scores, positions, capacity
    )


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def scan_differences(
    query_values: tl.tensor,
    query_weights: tl.tensor,
    query_offsets: tl.tensor,
    row_values: tl.tensor,
    thresholds: tl.tensor,
    counts: tl.tensor,
    scores: tl.tensor,
    positions: tl.tensor,
    capacity: tl.int32,
    query_count: tl.int32,
    block_offset: tl.int32,
    row_start: tl.int32,
    row_stop: tl.int32,
    block_row_count: tl.int32,
    numeric_count: tl.int32,
    feature_count: tl.int32,
    tile_queries: tl.constexpr,
    tile_rows: tl.constexpr,
    is_squared: tl.constexpr,
) -> None:
    """Score from float32 differences. Values and weights are column-major, with the numeric features first."""
    first_query, first_row = _locate_tile(query_count, row_start, tile_queries, tile_rows)
    query_indices = first_query + tl.arange(0, tile_queries)
    row_indices = first_row + tl.arange(0, tile_rows)
    query_mask = query_indices < query_count
    row_mask = row_indices < row_stop
    query_offset = tl.load(query_offsets + query_indices, query_mask, other=0.0)
    tile_thresholds = tl.load(thresholds + query_indices, query_mask, other=-float("inf"))

    # Triton distributes the last axis over the threads. With the queries there, no reduction crosses threads.
    tile_scores = tl.where(row_mask, 0.0, float("inf"))[:, None] + query_offset[None, :]
    for is_nominal in tl.static_range(2):
        feature_start = numeric_count if is_nominal else 0
        feature_stop = feature_count if is_nominal else numeric_count
        for feature in tl.range(feature_start, feature_stop, num_stages=4):
            q = tl.load(query_values + feature * query_count + query_indices, query_mask, other=0.0)[None, :]
            weights = tl.load(query_weights + feature * query_count + query_indices, query_mask, other=0.0)[
                None, :
            ]
            x = tl.load(row_values + feature * block_row_count + row_indices, row_mask, other=0.0)[:, None]
            if is_nominal:
                tile_scores += tl.where(q != x, weights, 0.0)
            elif is_squared:
                tile_scores = tl.fma(q - x, q - x, tile_scores)
            else:
                tile_scores = tl.fma(tl.abs(q - x), weights, tile_scores)

    first_position = block_offset + first_row
    _push_candidates(
        tile_scores, 0, tile_thresholds, query_indices, first_position, counts, scores, positions, capacity
    )
