"""Scalar quantization of rows, such that a product of their codes gives a lower bound on their distance.

The codes are int8, int16 or float32 for the Euclidean distance, and uint8 for Manhattan. A nominal column is one-hot
encoded into at most `_MAX_ONE_HOT_COLUMNS` columns; categories that share a column can only appear closer than they
are. For both distances, the score of a query q and a row x is

    bias(q) + bias(x) - 2 step(q) step(x) P,

where P is the product of their codes. Below, u is `UNIT_ROUNDOFF`, and d is the distance between the exact normalized
coordinates.

**Euclidean.** P is the dot product. Each row has its own step, so an outlier reduces only its own precision. Let q and
x be the quantized rows, and e_q and e_x their distances from the exact coordinates. By the triangle inequality, and
then for any h > 0,

    |q - x|^2 <= (d + e_q + e_x)^2 <= (1 + h) d^2 + 2 (1 + 1/h) (e_q^2 + e_x^2).

The left side is |q|^2 + |x|^2 - 2 q.x. Integer products are exact. Each float32 operation, in the norms, in a float32
dot product and in the score itself, has an error of at most u times a quantity below 2 (|q|^2 + |x|^2). With c such
operations, the total error is below r (|q|^2 + |x|^2) for r = 2cu. So with

    bias(x) = (1 - r) |x|^2 - 2 (1 + 1/h) e_x^2,

the computed score is at most (1 + h) d^2. Each row's error bound is part of its bias, so it costs the scan nothing.

**Manhattan.** P is the sum of the minima of the codes, since |a - b| = a + b - 2 min(a, b). All rows have the same bin
width s, each step is sqrt(s), and the 256 codes cover the range of every training column. The excess of a query
beyond that range adds equally to all of its distances. So with e the 1-norm of the quantization errors in the range,

    bias(x) = s sum(codes) + excess - e - r (255 s column_count + excess)

gives a score of at most d. The last term covers the float32 operations and the rounding of the range's limits.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from vizinho.jit.compilation import INLINE_OPTIONS, jit_inline
from vizinho.jit.cpu import INT8_DOT_INSTRUCTION
from vizinho.jit.vectors import (
    absolute_value,
    broadcast,
    lane_indices,
    load,
    maximum,
    minimum,
    multiply_add,
    reduce_max,
    reduce_sum,
    store,
    where,
)
from vizinho.search.distance import Points
from vizinho.search.filters.candidate_buffer import ScoreBound
from vizinho.search.filters.normalization import MAX_COORDINATE, UNIT_ROUNDOFF, Normalization, normalize_row

#: Whether byte products are summed in two int16 accumulators, each for half of the columns. They are widened after
#: every `CHUNK_COLUMNS` columns.
HAS_INT16_ACCUMULATORS = INT8_DOT_INSTRUCTION == "vpmaddubsw"
CHUNK_COLUMNS = 128
#: With int16 accumulators, the codes of half a chunk need a norm below sqrt(2^15), after each is rounded by up to 1/2.
_MAX_HALF_CHUNK_NORM = 180.9 - (CHUNK_COLUMNS / 2) ** 0.5 / 2
#: With int16 accumulators, the sum of two products of a query's code and an unsigned byte must also fit in int16.
_MAX_CODE_FOR_INT16_ACCUMULATORS = 63
#: The largest norm of a row of codes, so that a dot product fits in int32.
_MAX_CODE_NORM = 32000.0
_MAX_UINT8 = 255
_MIN_STEP = 2.0**-60
#: Adding and then subtracting this constant rounds a float32 of magnitude below 2^22 to an integer.
_ROUNDING_CONSTANT = 1.5 * 2.0**23

_MAX_ONE_HOT_COLUMNS = 48
_VECTOR_WIDTH = 16
#: A bound on the float32 operations in a score, apart from those that are counted for each vector or column.
_FIXED_OPERATION_COUNT = 16
#: The parameter h of the bound. It is best near (e_q + e_x) / d, which these values match on Gaussian data.
_H_BY_DTYPE = {"int8": 2.0**-5 if HAS_INT16_ACCUMULATORS else 2.0**-6, "int16": 2.0**-10, "float32": 2.0**-10}
#: NumPy reduces short rows slowly, so `_reduce_columns` joins this number of rows into one.
_ROWS_PER_BLOCK = 256

#: A quantized row's step, its bias, the error bound that is subtracted in that bias, and a typical error bound.
type RowParameters = tuple[np.float32, float, float, float]


class ScalarQuantizer(NamedTuple):
    """The parameters that convert normalized rows to codes."""

    #: An empty array with the dtype of the codes. Kernels are specialized on its type.
    prototype: NDArray
    #: The largest magnitude of a code, or 0 for float32 codes.
    max_code: float
    h: float
    #: The first one-hot column of each nominal column, followed by the total number of columns.
    one_hot_offsets: NDArray[np.int64]
    #: The bin width s for Manhattan, or 0 for Euclidean.
    bin_width: float = 0.0


class QuantizerWorkspace(NamedTuple):
    """Buffers for quantizing one row. `words` is a view of `codes` as 32-bit words."""

    coordinates: NDArray[np.float32]
    float_codes: NDArray[np.float32]
    codes: NDArray
    words: NDArray[np.int32]


def make_euclidean_quantizer(
    normalization: Normalization, points: Points, dtype: DTypeLike
) -> tuple[ScalarQuantizer, ScoreBound]:
    """Return a quantizer to codes of `dtype` (int8, int16 or float32), and the bound on its scores."""
    code_dtype = np.dtype(dtype)
    if code_dtype.kind == "f":
        max_code = 0
    elif code_dtype == np.int8 and HAS_INT16_ACCUMULATORS:
        max_code = _MAX_CODE_FOR_INT16_ACCUMULATORS
    else:
        max_code = np.iinfo(code_dtype.name).max
    h = _H_BY_DTYPE[code_dtype.name]
    one_hot_offsets = _compute_one_hot_offsets(normalization, points)
    quantizer = ScalarQuantizer(np.empty(0, code_dtype), float(max_code), h, one_hot_offsets)
    gain = (1 + h) * (1 + 4 * UNIT_ROUNDOFF)
    return quantizer, ScoreBound(
        power=2.0, scale=normalization.scale, gain=gain, threshold_factor=1 + 1.25 * h, h=h
    )


def make_manhattan_quantizer(
    normalization: Normalization, points: Points
) -> tuple[Normalization, ScalarQuantizer, ScoreBound]:
    """Return a normalization in which each column's minimum is 0, a quantizer to uint8, and the bound on its scores."""
    numeric_count = normalization.numeric_count
    column_minima = _reduce_columns(np.min, points.values)[:numeric_count].astype(np.float64)
    column_maxima = _reduce_columns(np.max, points.values)[:numeric_count].astype(np.float64)
    with np.errstate(over="ignore"):
        numeric_ranges = (column_maxima - column_minima) * normalization.scale_factors[:numeric_count]
    one_hot_ranges = normalization.scale_factors[numeric_count:] / 2
    max_range = np.append(np.minimum(numeric_ranges, MAX_COORDINATE), one_hot_ranges).max()
    quantizer = ScalarQuantizer(
        prototype=np.empty(0, np.uint8),
        max_code=float(_MAX_UINT8),
        h=0.0,
        one_hot_offsets=_compute_one_hot_offsets(normalization, points),
        bin_width=float(np.float32(max(max_range / _MAX_UINT8, _MIN_STEP))),
    )
    bound = ScoreBound(
        power=1.0,
        scale=normalization.scale,
        gain=1 + 4 * UNIT_ROUNDOFF,
        threshold_factor=1 + 16 * UNIT_ROUNDOFF,
    )
    return normalization._replace(centers=column_minima), quantizer, bound


def _reduce_columns(reduction: Callable[..., NDArray], values: NDArray) -> NDArray:
    """Return `reduction(values, axis=0)` for `np.min` or `np.max`, faster than NumPy does for few columns."""
    row_count, feature_count = values.shape
    if row_count >= _ROWS_PER_BLOCK:
        blocked_row_count = row_count - row_count % _ROWS_PER_BLOCK
        blocks = values[:blocked_row_count].reshape(-1, _ROWS_PER_BLOCK * feature_count)
        values = np.vstack([reduction(blocks, axis=0).reshape(-1, feature_count), values[blocked_row_count:]])
    return reduction(values, axis=0)


def _compute_one_hot_offsets(normalization: Normalization, points: Points) -> NDArray[np.int64]:
    category_counts = points.values[:, normalization.numeric_count :].max(axis=0) + 1
    one_hot_counts = np.clip(category_counts, 1, _MAX_ONE_HOT_COLUMNS)
    return np.cumsum([normalization.numeric_count, *one_hot_counts]).astype(np.int64)


def count_words(quantizer: ScalarQuantizer) -> int:
    """Return the number of 32-bit words that hold the codes of one row."""
    return ceil(int(quantizer.one_hot_offsets[-1]) * quantizer.prototype.itemsize / 4)


def allocate_workspace(quantizer: ScalarQuantizer) -> QuantizerWorkspace:
    padded_count = ceil(int(quantizer.one_hot_offsets[-1]) / _VECTOR_WIDTH) * _VECTOR_WIDTH
    codes = np.empty(padded_count, quantizer.prototype.dtype)
    coordinates = np.zeros(padded_count + _VECTOR_WIDTH, np.float32)
    return QuantizerWorkspace(coordinates, np.empty(padded_count, np.float32), codes, codes.view(np.int32))


@jit_inline
def quantize_row(
    normalization: Normalization,
    quantizer: ScalarQuantizer,
    points: Points,
    row: int,
    workspace: QuantizerWorkspace,
) -> RowParameters:
    """Write the codes of one row to `workspace.codes`, and return its `RowParameters`."""
    coordinates = workspace.coordinates
    padded_count = len(workspace.codes)
    normalize_row(normalization, points, row, coordinates)

    offsets = quantizer.one_hot_offsets
    if len(offsets) > 1:
        for column in range(normalization.numeric_count, padded_count):
            coordinates[column] = 0
        # Two categories differ in two one-hot columns, and their distance must be the column's scale factor.
        one_hot_value = 0.5 if quantizer.bin_width else 0.5**0.5
        for nominal_index in range(len(offsets) - 1):
            column = normalization.numeric_count + nominal_index
            start = offsets[nominal_index]
            category = int(points.values[row, column]) % (offsets[nominal_index + 1] - start)
            coordinates[start + category] = normalization.scale_factors[column] * one_hot_value

    row_parameters = _round_to_codes(quantizer, coordinates, workspace.float_codes)
    for column in range(padded_count):
        workspace.codes[column] = workspace.float_codes[column]
    return row_parameters


def _round_to_codes(quantizer: ScalarQuantizer, coordinates: NDArray, codes: NDArray) -> RowParameters:
    """Write the codes of `coordinates` as floats. The quantizer's type selects the implementation at compile time."""
    raise TypeError("_round_to_codes can only be called from compiled code.")


@overload(_round_to_codes, strict=False, jit_options=INLINE_OPTIONS)
def _select_rounding(
    quantizer: types.NamedTuple, coordinates: types.Array, codes: types.Array
) -> Callable[..., RowParameters]:
    prototype = quantizer[0]
    return _round_for_manhattan if prototype.dtype == types.uint8 else _round_for_euclidean


def _round_for_euclidean(quantizer: ScalarQuantizer, coordinates: NDArray, codes: NDArray) -> RowParameters:
    padded_count = len(codes)
    zeros = broadcast(np.float32(0), _VECTOR_WIDTH)

    # Choose the smallest step for which no code and no accumulator overflows.
    maxima = zeros
    squared_norm = np.float32(0)
    max_half_chunk_squares = np.float32(0)
    in_low_accumulator = (lane_indices(_VECTOR_WIDTH) & 2) == 0  # The first two bytes of each word.
    for chunk_start in range(0, padded_count, CHUNK_COLUMNS):
        squares = zeros
        for column in range(chunk_start, min(chunk_start + CHUNK_COLUMNS, padded_count), _VECTOR_WIDTH):
            values = load(coordinates, column, _VECTOR_WIDTH)
            maxima = maximum(maxima, absolute_value(values))
            squares = multiply_add(values, values, squares)
        squared_norm += reduce_sum(squares)
        if HAS_INT16_ACCUMULATORS and quantizer.prototype.itemsize == 1:
            low_squares = reduce_sum(where(in_low_accumulator, squares, 0))
            high_squares = reduce_sum(where(in_low_accumulator, 0, squares))
            max_half_chunk_squares = max(max_half_chunk_squares, low_squares, high_squares)
    norm = np.sqrt(squared_norm)
    step = np.float32(1)
    if quantizer.max_code:
        required_step = max(
            reduce_max(maxima) / quantizer.max_code,
            norm / _MAX_CODE_NORM,
            np.sqrt(max_half_chunk_squares) / _MAX_HALF_CHUNK_NORM,
        )
        step = np.float32(max(required_step, _MIN_STEP))

    # Round to codes, and measure the quantization error.
    inverse_step = np.float32(1) / step
    squares = zeros
    squared_errors = zeros
    for column in range(0, padded_count, _VECTOR_WIDTH):
        values = load(coordinates, column, _VECTOR_WIDTH)
        rounded = values
        if quantizer.max_code:
            rounded = (values * inverse_step + _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT
        store(codes, column, rounded)
        quantized = rounded * step
        errors = values - quantized
        squares = multiply_add(quantized, quantized, squares)
        squared_errors = multiply_add(errors, errors, squared_errors)

    # In the notation of the module docstring, these are c, r, |x|^2 and e_x.
    operation_count = padded_count // _VECTOR_WIDTH + padded_count // CHUNK_COLUMNS + _FIXED_OPERATION_COUNT
    if not quantizer.max_code:  # A float32 dot product is not exact.
        operation_count += padded_count
    relative_error = 2 * UNIT_ROUNDOFF * operation_count
    quantized_squared_norm = np.float64(reduce_sum(squares))
    error_norm = np.sqrt(reduce_sum(squared_errors) * (1 + relative_error)) + 4 * UNIT_ROUNDOFF * norm

    error_weight = 2 * (1 + 1 / quantizer.h)
    error_bound = relative_error * quantized_squared_norm + error_weight * error_norm * error_norm
    typical_error_bound = 0.0
    if quantizer.max_code:  # A uniform rounding error has the variance step^2 / 12.
        typical_error_bound = error_weight * step * step * quantizer.one_hot_offsets[-1] / 12
    return step, quantized_squared_norm - error_bound, error_bound, typical_error_bound


def _round_for_manhattan(quantizer: ScalarQuantizer, coordinates: NDArray, codes: NDArray) -> RowParameters:
    padded_count = len(codes)
    bin_width = np.float32(quantizer.bin_width)
    zeros = broadcast(np.float32(0), _VECTOR_WIDTH)
    code_sums = zeros
    errors = zeros
    excesses = zeros
    for column in range(0, padded_count, _VECTOR_WIDTH):
        values = load(coordinates, column, _VECTOR_WIDTH)
        clipped = minimum(maximum(values, 0), np.float32(_MAX_UINT8) * bin_width)
        rounded = (clipped * (np.float32(1) / bin_width) + _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT
        store(codes, column, rounded)
        code_sums += rounded
        errors += absolute_value(clipped - rounded * bin_width)
        excesses += absolute_value(values - clipped)

    operation_count = padded_count // _VECTOR_WIDTH + padded_count // CHUNK_COLUMNS + _FIXED_OPERATION_COUNT
    relative_error = 2 * UNIT_ROUNDOFF * operation_count
    excess = np.float64(reduce_sum(excesses))
    column_count = quantizer.one_hot_offsets[-1]
    max_magnitude = _MAX_UINT8 * quantizer.bin_width * column_count + excess
    error_bound = reduce_sum(errors) + relative_error * max_magnitude
    bias = quantizer.bin_width * reduce_sum(code_sums) + excess - error_bound
    # A uniform rounding error has a mean magnitude of a quarter of a bin. The square root allows for its variance.
    typical_error_bound = quantizer.bin_width * (column_count / 4 + np.sqrt(column_count))
    return np.sqrt(bin_width), bias, error_bound, typical_error_bound
