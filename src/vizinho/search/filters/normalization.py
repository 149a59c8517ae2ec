"""The normalized float32 coordinates on which filters operate.

A numeric value x becomes y = (x - center) * scale_factor * scale, clipped to +-2^40. The center cancels in every
difference, and clipping can only reduce differences. So in exact arithmetic, the distance between normalized rows is
at most `scale` times the true distance, for any center and scale. These are estimated from a sample, and affect only
how well the precision of float32 is used.

After three float64 roundings and one float32 rounding, each coordinate is within `UNIT_ROUNDOFF * |y| + 2^-149` of its
exact value. Category codes are only cast to float32, which at worst merges categories.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.vectors import prefetch
from vizinho.search.distance import (
    COSINE,
    GOWER,
    HAVERSINE,
    MAX_ABS_VALUE,
    MIN_ABS_VALUE,
    MIN_COSINE_DISTANCE,
    Metric,
    Points,
    QueryPoints,
    as_read_only,
)

#: A bound on the relative error of one float32 operation, enlarged to cover the preceding float64 operations.
UNIT_ROUNDOFF = 1.001 * 2.0**-24
#: Added to every bound on a score. It exceeds the total error that underflow can cause.
UNDERFLOW_SLACK = 2.0**-100
#: Tied distances have a relative difference of at most 2^-31. This tolerance doubles that, for float64 rounding.
TIE_TOLERANCE = 2.0**-30
MAX_COORDINATE = 2.0**40

_SAMPLE_ROWS = 63
_INVERSE_GOLDEN_RATIO = 0.6180339887498949
_CACHE_LINE_BYTES = 64
_MAX_PREFETCH_COLUMNS = 256


class Normalization(NamedTuple):
    """The parameters of the normalized coordinates.

    `scale_factors` include `scale`. For a nominal column, the scale factor is the difference between two categories.
    """

    centers: NDArray[np.float64]
    scale_factors: NDArray[np.float64]
    numeric_count: int
    scale: float


def make_scattered_indices(index_count: int, length: int) -> NDArray[np.int32]:
    """Return `min(index_count, length)` distinct indices below `length`, as a low-discrepancy sequence.

    Every contiguous part of the sequence is spread evenly over the whole range.
    """
    stride = max(1, round(length * _INVERSE_GOLDEN_RATIO))
    while np.gcd(stride, length) != 1:
        stride += 1
    indices = np.empty(min(index_count, length), np.int32)
    _fill_multiples(stride % length, length, indices)
    return indices


@jit_kernel
def _fill_multiples(stride: int, modulus: int, out: NDArray) -> None:
    """Set `out[i]` to `i * stride % modulus`, without a division."""
    value = 0
    for index in range(len(out)):
        out[index] = value
        value += stride if value + stride < modulus else stride - modulus


def fit_normalization(metric: Metric, points: Points) -> Normalization:
    """Estimate, from a sample, a normalization in which the coordinates of a typical row are in [-1, 1]."""
    row_count, feature_count = points.values.shape
    numeric_count = metric.numeric_count
    sample_indices = make_scattered_indices(_SAMPLE_ROWS, row_count)
    sample = np.nan_to_num(points.values[sample_indices, :numeric_count].astype(np.float64))
    if metric.kind == COSINE:
        sample *= points.inverse_norms[sample_indices, None]

    centers = _estimate_centers(sample)
    metric_factors = metric.scale_factors[:feature_count]
    scale = 1.0 if metric.kind == GOWER else _estimate_scale(sample, centers, metric_factors)
    scale_factors = metric_factors * scale
    scale_factors[numeric_count:] = np.minimum(scale_factors[numeric_count:], MAX_COORDINATE)
    return Normalization(centers, scale_factors, numeric_count, scale)


def _estimate_centers(sample: NDArray) -> NDArray[np.float64]:
    """Return each column's majority value if it has one, and its interquartile mean otherwise.

    Centering on a majority value makes most coordinates 0, which a product scan can skip.
    """
    sample_size = len(sample)
    sorted_sample = np.sort(sample, axis=0)
    medians = sorted_sample[sample_size // 2]
    trim_count = sample_size // 4
    trimmed_means = sorted_sample[trim_count : sample_size - trim_count].mean(axis=0)
    has_majority = 2 * np.count_nonzero(sample == medians, axis=0) > sample_size
    return np.where(has_majority, medians, trimmed_means)


def _estimate_scale(sample: NDArray, centers: NDArray, metric_factors: NDArray) -> float:
    """Return the reciprocal of the median, over the rows of `sample`, of the largest coordinate magnitude."""
    numeric_count = len(centers)
    with np.errstate(over="ignore"):
        numeric_maxima = (np.abs(sample - centers) * metric_factors[:numeric_count]).max(axis=1, initial=0.0)
        row_maxima = np.sort(np.maximum(numeric_maxima, metric_factors[numeric_count:].max(initial=0.0)))
        if not row_maxima[-1] > 0:
            return 1.0
        typical_maximum = row_maxima[len(sample) // 2]
        if typical_maximum == 0:
            typical_maximum = row_maxima[-1]
        return float(
            np.clip(1 / typical_maximum, MIN_ABS_VALUE, MAX_ABS_VALUE / max(1.0, metric_factors.max()))
        )


def as_points(queries: QueryPoints) -> Points:
    """Return a view of `queries` as `Points`, for `normalize_row`. Queries for cosine already have unit norm."""
    return Points(as_read_only(queries.values), inverse_norms=queries.extra_differences[:0])


@jit_inline
def normalize_row(normalization: Normalization, points: Points, row: int, out: NDArray) -> None:
    """Write the normalized coordinates of one row to `out`. NaN is preserved."""
    values = points.values[row]
    inverse_norm = points.inverse_norms[row] if len(points.inverse_norms) else 1.0
    for column in range(normalization.numeric_count):
        centered = values[column] * inverse_norm - normalization.centers[column]
        coordinate = centered * normalization.scale_factors[column]
        if coordinate > MAX_COORDINATE:
            coordinate = MAX_COORDINATE
        elif coordinate < -MAX_COORDINATE:
            coordinate = -MAX_COORDINATE
        out[column] = coordinate
    for column in range(normalization.numeric_count, len(values)):
        out[column] = values[column]


@jit_inline
def prefetch_row(points: Points, row: int) -> None:
    """Prefetch the first `_MAX_PREFETCH_COLUMNS` columns of a row, and its last column."""
    feature_count = points.values.shape[1]
    columns_per_line = _CACHE_LINE_BYTES // points.values.itemsize
    for column in range(0, min(feature_count, _MAX_PREFETCH_COLUMNS), columns_per_line):
        prefetch(points.values, row * feature_count + column)
    prefetch(points.values, row * feature_count + feature_count - 1)


@jit_inline
def normalize_radius(metric: Metric, scale: float, radius: float, extra_difference: float) -> float:
    """Return the largest distance in exact normalized coordinates of a row that is within `radius` or tied with it."""
    radius *= 1 + TIE_TOLERANCE
    if metric.kind == COSINE:
        radius = np.sqrt(2 * max(radius, MIN_COSINE_DISTANCE))
    elif metric.kind == HAVERSINE and radius < np.inf:
        radius = 2 * np.sin(min(radius, np.pi) / 2)
    elif 0 < extra_difference < radius < np.inf and metric.power < np.inf:
        # The extra difference is part of every distance, but not of the coordinates.
        radius *= (1 - (extra_difference / radius) ** metric.power) ** (1 / metric.power)
    return radius * scale
