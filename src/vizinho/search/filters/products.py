"""The kernels that scan quantized rows. `quantization` defines the score and derives its bound.

As in a matrix multiplication, the training rows are packed into panels of `TILE_ROWS` rows, and the queries into
tiles of `TILE_QUERIES`. The micro-kernel multiplies one panel by one tile, with all its accumulators in registers.
Codes are packed into 32-bit words.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.cpu import IS_X86, LANES, TILE_ROWS
from vizinho.jit.vectors import (
    Vector,
    accumulate_dot,
    broadcast,
    count_trailing_zeros,
    dot_sums_to_float32,
    load,
    minimum,
    multiply_add,
    reduce_min_to_register,
    store,
    to_bitmask,
)
from vizinho.search.distance import Metric, Points
from vizinho.search.filters.base import allocate_aligned
from vizinho.search.filters.candidate_buffer import CandidateBuffers, init_buffer, push_candidates
from vizinho.search.filters.normalization import UNDERFLOW_SLACK, Normalization, prefetch_row
from vizinho.search.filters.quantization import (
    CHUNK_COLUMNS,
    HAS_INT16_ACCUMULATORS,
    QuantizerWorkspace,
    ScalarQuantizer,
    count_words,
    quantize_row,
)

TILE_QUERIES = 6
#: The number of rows by which prefetches run ahead of packing.
PREFETCH_DISTANCE = 4

#: The width of a vector that has a lane for each query of a tile.
_QUERY_LANES = 8
_CHUNK_WORDS = CHUNK_COLUMNS // 4
_TILE_SIZE = TILE_QUERIES * TILE_ROWS
#: Multiplying a byte by this constant repeats it in the four bytes of a word.
_BYTE_REPEATER = 0x01010101
_SAMPLE_PANELS = 8


class Panels(NamedTuple):
    """Quantized training rows. The last panel is padded with rows whose bias is NaN, which fails every threshold."""

    quantizer: ScalarQuantizer
    words: NDArray[np.int32]  # (panel_count, word_count, TILE_ROWS)
    steps: NDArray[np.float32]
    biases: NDArray[np.float32]
    #: The row index at each position.
    row_indices: NDArray[np.int32]


class QuantizedQueries(NamedTuple):
    """Quantized queries. The last tile is padded with queries whose bias is NaN, so that they accept no row.

    A tile stores only its *active* words: those that are nonzero in at least one of its queries, and the first of
    each chunk. With one-hot columns or a constant background, these are a small fraction of the words.
    """

    words: NDArray[np.int32]  # (tile_count, word_count, TILE_QUERIES)
    #: The offset of each active word in a panel.
    word_offsets: NDArray[np.int32]  # (tile_count, word_count)
    #: The boundaries of the chunks among the active words.
    chunk_starts: NDArray[np.int32]  # (tile_count, chunk_count + 1)
    #: The initial values of the accumulators, which cancel the zero point of the training rows.
    initial_sums: NDArray[np.int32]  # (tile_count, chunk_count, TILE_QUERIES)
    #: Each query's step, multiplied by -2.
    multipliers: NDArray[np.float32]
    biases: NDArray[np.float32]
    #: The scores of one tile, followed by its queries' thresholds, both with the queries' biases subtracted.
    workspace: NDArray[np.float32]


def allocate_quantized_queries(quantizer: ScalarQuantizer, query_count: int) -> QuantizedQueries:
    tile_count = ceil(query_count / TILE_QUERIES)
    word_count = count_words(quantizer)
    is_chunked = HAS_INT16_ACCUMULATORS and quantizer.prototype.itemsize == 1
    chunk_count = ceil(word_count / _CHUNK_WORDS) if is_chunked else 1
    return QuantizedQueries(
        words=np.zeros((tile_count, word_count, TILE_QUERIES), np.int32),
        word_offsets=np.empty((tile_count, word_count), np.int32),
        chunk_starts=np.zeros((tile_count, chunk_count + 1), np.int32),
        initial_sums=np.zeros((tile_count, chunk_count, TILE_QUERIES), np.int32),
        multipliers=np.zeros(query_count + _QUERY_LANES, np.float32),
        biases=np.full(query_count + _QUERY_LANES, np.nan, np.float32),
        workspace=allocate_aligned((_TILE_SIZE + _QUERY_LANES,), np.float32),
    )


def estimate_active_words(panels: Panels) -> float:
    """Return the mean number of active words in a tile of queries that are distributed like the training rows."""
    zero_word = np.uint32(_get_zero_point.py_func(panels.quantizer) * _BYTE_REPEATER).view(np.int32)
    is_active = (panels.words[:_SAMPLE_PANELS, :, :TILE_QUERIES] != zero_word).any(axis=2)
    return float(is_active.sum(axis=1).mean())


@jit_inline
def _get_zero_point(quantizer: ScalarQuantizer) -> int:
    """Return the offset that is added to the int8 codes of training rows. x86 requires one unsigned operand."""
    return 128 if IS_X86 and quantizer.prototype.itemsize == 1 and not quantizer.bin_width else 0


@jit_kernel
def pack_panels(
    normalization: Normalization,
    points: Points,
    panels: Panels,
    start_panel: int,
    stop_panel: int,
    workspace: QuantizerWorkspace,
) -> None:
    """Quantize the rows of the panels `start_panel:stop_panel`."""
    zero_word = np.int32(_get_zero_point(panels.quantizer) * _BYTE_REPEATER)
    row_count = len(panels.row_indices)
    for panel in range(start_panel, stop_panel):
        for lane in range(TILE_ROWS):
            position = panel * TILE_ROWS + lane
            prefetch_row(points, panels.row_indices[min(position + PREFETCH_DISTANCE, row_count - 1)])
            row = panels.row_indices[min(position, row_count - 1)]
            step, bias, _, _ = quantize_row(normalization, panels.quantizer, points, row, workspace)
            panels.steps[position] = step
            panels.biases[position] = bias if position < row_count else np.nan
            for word in range(panels.words.shape[1]):
                # With a zero point, the XOR adds 128 to each signed byte.
                panels.words[panel, word, lane] = workspace.words[word] ^ zero_word


@jit_kernel
def quantize_queries(
    metric: Metric,
    normalization: Normalization,
    quantizer: ScalarQuantizer,
    queries: Points,
    extra_differences: NDArray,
    radii: NDArray,
    out: QuantizedQueries,
    buffers: CandidateBuffers,
    workspace: QuantizerWorkspace,
) -> None:
    """Write the quantized `queries` to `out`, and initialize their `buffers`."""
    codes = workspace.codes
    zero_point = _get_zero_point(quantizer)
    for query_index in range(len(extra_differences)):
        step, bias, error_bound, typical_error_bound = quantize_row(
            normalization, quantizer, queries, query_index, workspace
        )
        out.biases[query_index] = bias
        out.multipliers[query_index] = -2 * step
        tile, slot = divmod(query_index, TILE_QUERIES)

        # The zero point adds `zero_point * sum(codes)` to every dot product, so the accumulators start from minus
        # that. The two corrections are for the low and the high two bytes of each word.
        low_correction = 0
        high_correction = 0
        for word in range(out.words.shape[1]):
            out.words[tile, word, slot] = workspace.words[word]
            if zero_point:
                if HAS_INT16_ACCUMULATORS and word % _CHUNK_WORDS == 0:
                    low_correction = 0
                    high_correction = 0
                low_correction -= zero_point * (int(codes[4 * word]) + int(codes[4 * word + 1]))
                high_correction -= zero_point * (int(codes[4 * word + 2]) + int(codes[4 * word + 3]))
                if HAS_INT16_ACCUMULATORS:
                    packed_corrections = (low_correction & 0xFFFF) | (high_correction << 16)
                    out.initial_sums[tile, word // _CHUNK_WORDS, slot] = packed_corrections
                else:
                    out.initial_sums[tile, 0, slot] = low_correction + high_correction

        # The error bound of a neighbour is expected to be near that of the query, or near the typical one.
        margin = error_bound + 1.5 * max(error_bound, typical_error_bound) + 2 * UNDERFLOW_SLACK
        init_buffer(
            buffers,
            query_index,
            metric,
            radii[query_index],
            extra_differences[query_index],
            UNDERFLOW_SLACK,
            margin,
        )
    for tile in range(len(out.words)):
        _compact_active_words(out.words[tile], out.word_offsets[tile], out.chunk_starts[tile])


@jit_inline
def _compact_active_words(words: NDArray, word_offsets: NDArray, chunk_starts: NDArray) -> None:
    """Move the active `words` of one tile to the front, and fill its `word_offsets` and `chunk_starts`."""
    chunk_length = _CHUNK_WORDS if len(chunk_starts) > 2 else len(words)
    active_count = 0
    for word in range(len(words)):
        is_active = word % chunk_length == 0  # The micro-kernel requires at least one word in each chunk.
        for slot in range(TILE_QUERIES):
            words[active_count, slot] = words[word, slot]
            is_active |= words[word, slot] != 0
        word_offsets[active_count] = word * TILE_ROWS
        active_count += is_active
        chunk_starts[word // chunk_length + 1] = active_count


@jit_inline
def _store_scores(
    panels: Panels,
    panel: int,
    queries: QuantizedQueries,
    slot: int,
    sums: Vector,
    multiplier: float,
    addends: tuple[NDArray, int, int],
) -> Vector:
    """Convert the `sums` of the query in `slot` of a tile to scores, and store them in `queries.workspace`.

    `addends` is the (array, offset, stride between queries) of the values to add to the products. Return one register
    of the lowest scores minus the query's threshold.
    """
    addend_array, addend_offset, addend_stride = addends
    row_steps = load(panels.steps, panel * TILE_ROWS, TILE_ROWS)
    products = dot_sums_to_float32(sums, panels.quantizer.prototype) * row_steps
    scores = multiply_add(
        products, multiplier, load(addend_array, addend_offset + slot * addend_stride, TILE_ROWS)
    )
    store(queries.workspace, slot * TILE_ROWS, scores)
    return reduce_min_to_register(scores) - queries.workspace[_TILE_SIZE + slot]


@jit_inline
def _multiply_chunk(
    panels: Panels, panel: int, queries: QuantizedQueries, first_query_index: int, tile: int, chunk: int
) -> Vector:
    """The micro-kernel: multiply one chunk of a panel by a tile of queries, and update the scores in the workspace.

    The loop over the six queries is unrolled, so that their sums stay in registers. Return a register that has a lane
    of at most 0 if any score is within its query's threshold.
    """
    word_count = panels.words.shape[1]
    prototype = panels.quantizer.prototype
    multipliers = queries.multipliers[first_query_index:]
    query_words = queries.words[tile]
    initial_sums = queries.initial_sums[tile, chunk]
    sums0 = broadcast(initial_sums[0], TILE_ROWS)
    sums1 = broadcast(initial_sums[1], TILE_ROWS)
    sums2 = broadcast(initial_sums[2], TILE_ROWS)
    sums3 = broadcast(initial_sums[3], TILE_ROWS)
    sums4 = broadcast(initial_sums[4], TILE_ROWS)
    sums5 = broadcast(initial_sums[5], TILE_ROWS)

    word_offsets = queries.word_offsets[tile]
    word = np.int64(queries.chunk_starts[tile, chunk])
    stop_word = queries.chunk_starts[tile, chunk + 1]
    while True:
        row_words = load(
            panels.words, panel * word_count * TILE_ROWS + word_offsets[np.uint64(word)], TILE_ROWS
        )
        sums0 = accumulate_dot(sums0, row_words, query_words, word * TILE_QUERIES, prototype)
        sums1 = accumulate_dot(sums1, row_words, query_words, word * TILE_QUERIES + 1, prototype)
        sums2 = accumulate_dot(sums2, row_words, query_words, word * TILE_QUERIES + 2, prototype)
        sums3 = accumulate_dot(sums3, row_words, query_words, word * TILE_QUERIES + 3, prototype)
        sums4 = accumulate_dot(sums4, row_words, query_words, word * TILE_QUERIES + 4, prototype)
        sums5 = accumulate_dot(sums5, row_words, query_words, word * TILE_QUERIES + 5, prototype)
        word += 1
        if word >= stop_word:
            break

    # The first chunk adds its products to the biases of the rows, and later chunks add to the stored scores.
    addends = (queries.workspace, 0, TILE_ROWS) if chunk else (panels.biases, panel * TILE_ROWS, 0)
    slot = np.int64(0)  # With literal slots, Numba would compile `_store_scores` six times.
    excess = broadcast(np.float32(1), LANES)
    excess = minimum(excess, _store_scores(panels, panel, queries, slot, sums0, multipliers[0], addends))
    excess = minimum(excess, _store_scores(panels, panel, queries, slot + 1, sums1, multipliers[1], addends))
    excess = minimum(excess, _store_scores(panels, panel, queries, slot + 2, sums2, multipliers[2], addends))
    excess = minimum(excess, _store_scores(panels, panel, queries, slot + 3, sums3, multipliers[3], addends))
    excess = minimum(excess, _store_scores(panels, panel, queries, slot + 4, sums4, multipliers[4], addends))
    return minimum(excess, _store_scores(panels, panel, queries, slot + 5, sums5, multipliers[5], addends))


def scan_panels(
    panels: Panels,
    start_panel: int,
    stop_panel: int,
    queries: QuantizedQueries,
    buffers: CandidateBuffers,
    first_query_index: int,
    rank: int,
) -> None:
    """Score the panels `start_panel:stop_panel` for one tile of queries, and push the rows within their thresholds.

    The `scan` module compiles this function as an overload. See `push_candidates` for `rank`.
    """
    tile = first_query_index // TILE_QUERIES
    biases = queries.biases[first_query_index:]
    is_chunked = HAS_INT16_ACCUMULATORS and panels.quantizer.prototype.itemsize == 1
    chunk_count = queries.initial_sums.shape[1] if is_chunked else 1
    # Subtracting each query's bias from its threshold saves adding it to every score.
    thresholds = queries.workspace[_TILE_SIZE:]
    query_thresholds = load(buffers.thresholds, first_query_index, _QUERY_LANES)
    store(thresholds, 0, query_thresholds - load(biases, 0, _QUERY_LANES))

    for panel in range(start_panel, stop_panel):
        excess = _multiply_chunk(panels, panel, queries, first_query_index, tile, np.int64(0))
        for chunk in range(1, chunk_count):
            excess = _multiply_chunk(panels, panel, queries, first_query_index, tile, chunk)
        if not to_bitmask(excess <= 0):
            continue

        query_mask = 0  # A bit for each query that has a candidate in this panel.
        for slot in range(TILE_QUERIES):
            slot_scores = load(queries.workspace, slot * TILE_ROWS, TILE_ROWS)
            has_candidate = to_bitmask(slot_scores <= thresholds[slot]) != 0
            query_mask |= has_candidate << slot
        while query_mask:
            slot = count_trailing_zeros(query_mask)
            query_mask &= query_mask - 1  # Clears the lowest set bit.
            query_index = first_query_index + slot
            scores = load(queries.workspace, slot * TILE_ROWS, TILE_ROWS) + biases[slot]
            candidate_mask = to_bitmask(scores <= buffers.thresholds[query_index])
            push_candidates(buffers, query_index, scores, candidate_mask, panel * TILE_ROWS, rank)
            thresholds[slot] = buffers.thresholds[query_index] - biases[slot]
