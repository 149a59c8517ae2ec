"""The float64 function that defines every distance, and the rounding that defines ties."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.vectors import (
    Vector,
    absolute_value,
    broadcast,
    extract_lane,
    load,
    load_as_float64,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    reinterpret_bits,
    to_bitmask,
    where,
)

# The values of `Metric.kind`. They are plain integers, which kernels treat as constants.
MINKOWSKI, COSINE, GOWER, NAN_EUCLIDEAN, HAVERSINE, PRECOMPUTED = range(6)

#: The largest allowed magnitude of an input value. Differences and their sums then stay finite.
MAX_ABS_VALUE = 1e300
#: Below about this magnitude, float64 arithmetic loses precision to underflow.
MIN_ABS_VALUE = 1e-300
#: A sum of squares between these limits has neither underflowed nor overflowed.
MIN_SAFE_SQUARES = 1e-280
MAX_SAFE_SQUARES = 1e300
#: Smaller cosine distances are rounding error, and are set to zero.
MIN_COSINE_DISTANCE = 1e-24
#: Gower distance penalizes a pair of rows whose jointly observed columns have a smaller fraction of the weight.
GOWER_MIN_WEIGHT = 0.5

#: Distances tie if they are equal after rounding off this number of float64's 53 significant bits.
TIE_IGNORED_BITS = 21
_TIE_ROUNDING_BIAS = (1 << (TIE_IGNORED_BITS - 1)) - 1

#: Column c is added to partial sum c % 8 on every CPU. The order of the additions is part of the definition.
_VECTOR_WIDTH = 8


class Metric(NamedTuple):
    """The parameters of a distance: the `power`-norm of `min(|x - q|, max_differences) * scale_factors`.

    The first `numeric_count` columns are numeric, and their `max_differences` are infinite. The others hold category
    codes and have a maximum of 1, so any two categories differ by the column's scale factor.

    Values may be NaN only if `skips_missing` is true. In that case `weight_fractions` is each column's fraction of
    the total weight; Gower's `scale_factors` already include it. For haversine, points are on the unit sphere.

    The arrays are padded to a multiple of the vector width.
    """

    kind: int
    power: float
    numeric_count: int
    scale_factors: NDArray[np.float64]
    max_differences: NDArray[np.float64]
    weight_fractions: NDArray[np.float64]

    @property
    def skips_missing(self) -> bool:
        """Whether the distance uses only the columns that are observed in both rows."""
        return self.kind in (GOWER, NAN_EUCLIDEAN)

    @property
    def is_euclidean(self) -> bool:
        """Whether the distance is monotonic in the Euclidean distance, so that dot products can filter for it."""
        return self.power == 2 and not self.skips_missing


class Points(NamedTuple):
    """Training rows. For cosine, `inverse_norms` scales each row to unit norm (0 for a zero row); else it is empty."""

    values: NDArray[np.floating]
    inverse_norms: NDArray[np.float64]


class QueryPoints(NamedTuple):
    """Query rows. For cosine, they are already scaled to unit norm.

    `extra_differences` is one additional term in the distance from a query to every training row. It accounts for
    the query's missing values in columns that are complete in the training data. For cosine it is 1 for a zero row.
    """

    values: NDArray[np.float64]
    extra_differences: NDArray[np.float64]


def make_metric(
    kind: int,
    power: float,
    scale_factors: NDArray,
    *,
    nominal_count: int = 0,
    weight_fractions: NDArray | None = None,
) -> Metric:
    """Return a metric on `len(scale_factors)` columns, of which the last `nominal_count` hold category codes."""
    feature_count = len(scale_factors)
    numeric_count = feature_count - nominal_count
    padded_count = feature_count + -feature_count % _VECTOR_WIDTH
    padded_factors, max_differences, padded_fractions = np.zeros((3, padded_count))
    padded_factors[:feature_count] = scale_factors
    max_differences[:numeric_count] = np.inf
    max_differences[numeric_count:] = 1.0
    if weight_fractions is not None:
        padded_fractions[:feature_count] = weight_fractions
    return Metric(kind, float(power), numeric_count, padded_factors, max_differences, padded_fractions)


def as_read_only(array: NDArray) -> NDArray:
    """Return a read-only view of `array`, so that one kernel signature serves writable and read-only input."""
    view = array.view()
    view.flags.writeable = False
    return view


def make_points(metric: Metric, values: NDArray) -> Points:
    """Wrap the training rows `values`, and compute their inverse norms if the metric is cosine."""
    values = as_read_only(values)
    points = Points(values, np.empty(0))
    if metric.kind != COSINE or not len(values):
        return points

    feature_count = values.shape[1]
    origin = QueryPoints(np.zeros((1, feature_count)), np.zeros(1))
    inverse_norms = np.empty(len(values))
    _fill_inverse_norms(metric._replace(kind=MINKOWSKI), points, origin, inverse_norms)
    is_weighted = metric.scale_factors[:feature_count] > 0
    if values[inverse_norms == 0][:, is_weighted].any():
        raise ValueError(
            Message(
                "A row is too close to 0 to have a direction: its values are below {min_value:g}. Scale it up.",
                min_value=MIN_ABS_VALUE,
            )
        )
    return Points(values, inverse_norms)


def make_queries(metric: Metric, values: NDArray, extra_differences: NDArray | None = None) -> QueryPoints:
    """Convert the query rows `values` to float64, and scale them to unit norm if the metric is cosine."""
    values = values.astype(np.float64, order="C", copy=not values.flags.behaved)
    if metric.kind == COSINE:
        inverse_norms = make_points(metric, values).inverse_norms
        return QueryPoints(values * inverse_norms[:, None], (inverse_norms == 0).astype(np.float64))
    if extra_differences is None:
        extra_differences = np.zeros(len(values))
    return QueryPoints(values, extra_differences)


def to_unit_sphere(values: NDArray) -> NDArray[np.float64]:
    """Convert rows of (latitude, longitude) in radians to 3-D points on the unit sphere."""
    if values.shape[1] != 2:
        raise ValueError(
            Message(
                "The haversine distance requires a latitude and a longitude, not {feature_count} columns.",
                feature_count=values.shape[1],
            )
        )
    latitudes, longitudes = values.astype(np.float64).T
    is_out_of_range = np.abs(latitudes) > np.float32(np.pi / 2)  # float32 rounds pi / 2 up.
    if is_out_of_range.any():
        row = is_out_of_range.argmax()
        raise ValueError(
            Message(
                "The haversine distance requires radians, with the latitude first, but row {row} has a latitude "
                "of {latitude:g}. Convert degrees with np.radians.",
                row=row,
                latitude=latitudes[row],
            )
        )
    radii = np.cos(latitudes)
    return np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])


def compute_tie_keys(distances: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return integers that have the order of `distances`, and that are equal for tied distances."""
    return _round_bits.py_func(distances.view(np.int64))


@jit_inline
def compute_tie_key(distance: float) -> int:
    """Return the bit pattern of `distance`, rounded to 32 significant bits."""
    return _round_bits(reinterpret_bits(distance))


@jit_inline
def _round_bits(bits: int) -> int:
    """Drop the lowest `TIE_IGNORED_BITS` bits, rounding half to even."""
    is_odd = (bits >> TIE_IGNORED_BITS) & 1
    return (bits + _TIE_ROUNDING_BIAS + is_odd) >> TIE_IGNORED_BITS


@jit_inline
def _load_pair(
    points: Points, row: int, queries: QueryPoints, query_index: int, column: int
) -> tuple[Vector, Vector]:
    """Load one vector from a training row and one from a query, starting at `column` and padded with zeros."""
    feature_count = points.values.shape[1]
    remaining_count = feature_count - column
    row_values = load_as_float64(points.values, row * feature_count + column, remaining_count, _VECTOR_WIDTH)
    if len(points.inverse_norms):
        row_values *= points.inverse_norms[row]
    query_offset = query_index * feature_count + column
    return row_values, load_as_float64(queries.values, query_offset, remaining_count, _VECTOR_WIDTH)


@jit_inline
def _compute_differences(metric: Metric, pair: tuple[Vector, Vector], column: int) -> Vector:
    """Return the clipped and scaled absolute differences of a `pair` of vectors that start at `column`."""
    differences = minimum(
        absolute_value(pair[0] - pair[1]), load(metric.max_differences, column, _VECTOR_WIDTH)
    )
    return differences * load(metric.scale_factors, column, _VECTOR_WIDTH)


@jit_inline
def compute_distance(
    metric: Metric, points: Points, row: int, queries: QueryPoints, query_index: int
) -> float:
    """Return the distance between one training row and one query."""
    feature_count = points.values.shape[1]
    power = metric.power
    extra_difference = queries.extra_differences[query_index]
    zeros = broadcast(0.0, _VECTOR_WIDTH)
    sums = zeros

    # Metrics that skip missing values: normalize by the weight of the columns that are observed in both rows.
    if metric.kind == GOWER or metric.kind == NAN_EUCLIDEAN:
        observed_weights = zeros
        nan_mismatches = 0
        for column in range(0, feature_count, _VECTOR_WIDTH):
            pair = _load_pair(points, row, queries, query_index, column)
            differences = _compute_differences(metric, pair, column)
            sums += maximum(0.0, differences * differences if power == 2 else differences)  # NaN becomes 0.
            is_observed = differences == differences
            observed_weights += where(is_observed, load(metric.weight_fractions, column, _VECTOR_WIDTH), 0.0)
            nan_mismatches |= to_bitmask(pair[0] == pair[0]) ^ to_bitmask(pair[1] == pair[1])
        term_sum = reduce_sum(sums)
        observed_weight = reduce_sum(observed_weights)
        if metric.kind == NAN_EUCLIDEAN:
            return np.sqrt(term_sum / observed_weight) if observed_weight else np.inf
        if term_sum == 0 and nan_mismatches == 0:
            return 0.0
        if observed_weight >= GOWER_MIN_WEIGHT:
            return term_sum / observed_weight
        return (term_sum + (GOWER_MIN_WEIGHT - observed_weight)) / GOWER_MIN_WEIGHT

    # Manhattan, and the metrics that derive from the Euclidean distance.
    if power == 1 or power == 2:
        for column in range(0, feature_count, _VECTOR_WIDTH):
            differences = _compute_differences(
                metric, _load_pair(points, row, queries, query_index, column), column
            )
            sums += differences * differences if power == 2 else differences
        if power == 1:
            return reduce_sum(sums) + extra_difference
        squared_distance = reduce_sum(sums) + extra_difference * extra_difference
        if metric.kind == COSINE:
            if extra_difference != 0 or points.inverse_norms[row] == 0:  # One of the rows is zero.
                return 1.0
            cosine_distance = squared_distance / 2
            return cosine_distance if cosine_distance >= MIN_COSINE_DISTANCE else 0.0
        if metric.kind == HAVERSINE:
            return 2 * np.arcsin(min(np.sqrt(squared_distance) / 2, 1.0))
        if MIN_SAFE_SQUARES < squared_distance < MAX_SAFE_SQUARES:
            return np.sqrt(squared_distance)

    # Any other power, or squares that underflow or overflow: divide by the largest difference first.
    maxima = zeros
    for column in range(0, feature_count, _VECTOR_WIDTH):
        differences = _compute_differences(
            metric, _load_pair(points, row, queries, query_index, column), column
        )
        maxima = maximum(maxima, differences)
    max_difference = max(reduce_max(maxima), extra_difference)
    if power == np.inf or max_difference == 0 or max_difference == np.inf:
        return max_difference
    power_sum = (extra_difference / max_difference) ** power
    for column in range(0, feature_count, _VECTOR_WIDTH):
        differences = _compute_differences(
            metric, _load_pair(points, row, queries, query_index, column), column
        )
        ratios = differences / max_difference
        for lane in range(min(_VECTOR_WIDTH, feature_count - column)):
            power_sum += extract_lane(ratios, lane) ** power
    return max_difference * power_sum ** (1 / power)


@jit_kernel
def _fill_inverse_norms(metric: Metric, points: Points, origin: QueryPoints, out: NDArray) -> None:
    """Set `out[row]` to the reciprocal of the row's distance from `origin`, or to 0 if that overflows."""
    for row in range(len(out)):
        inverse_norm = 1 / compute_distance(metric, points, row, origin, 0)
        out[row] = inverse_norm if inverse_norm < np.inf else 0.0


@jit_kernel
def fill_distance_matrix(metric: Metric, points: Points, queries: QueryPoints, out: NDArray) -> None:
    """Write the distance of every pair to `out`, of shape (query_count, row_count)."""
    for query_index in range(out.shape[0]):
        for row in range(out.shape[1]):
            out[query_index, row] = compute_distance(metric, points, row, queries, query_index)
