"""Scores from float32 differences, computed column by column for a leaf of rows at once. They support every metric.

**The bound.** Let g be the differences between the exact normalized coordinates of a query q and a row x, and let u be
`UNIT_ROUNDOFF`. A stored coordinate y has an error of at most u|y|, and |x| <= |q| + g, so a computed difference is at
most (1 + u)^2 g + 3u|q|. By Minkowski's inequality, the p-norm of the computed differences is at most a + b, with
a = (1 + u)^2 ||g|| and b = 3u ||q||. By convexity, for any h > 0,

    (a + b)^p <= (1 + h)^(p - 1) a^p + (1 + 1/h)^(p - 1) b^p.

Raising to the power and adding w terms multiplies this by at most (1 + u)^(w + 2). The first term gives the gain of
the `ScoreBound`, and the second gives the query's slack. Neither depends on x, so an outlier among the rows does not
loosen the bound for any other row.

**Missing values.** Gower divides by an observed weight of at least 1/2, which doubles the slack. Summing that weight
contributes another factor (1 + u)^w, and its error is also subtracted from the penalty for a low observed weight.
nan_euclidean divides by an observed weight that can be as small as one column's, and its slack grows accordingly.

**Boxes.** In each column, the difference to a bounding box is no larger than that to any row in it, so the same bound
holds for boxes. The triangle inequality is not required.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.cpu import LANES
from vizinho.jit.vectors import (
    Vector,
    absolute_value,
    broadcast,
    convert_lanes,
    lane_indices,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret_bits,
    to_bitmask,
    where,
)
from vizinho.search.distance import GOWER, GOWER_MIN_WEIGHT, NAN_EUCLIDEAN, Metric, Points
from vizinho.search.filters.candidate_buffer import (
    MAX_PUSH_ROWS,
    CandidateBuffers,
    ScoreBound,
    init_buffer,
    push_candidates,
)
from vizinho.search.filters.normalization import UNDERFLOW_SLACK, UNIT_ROUNDOFF, Normalization, normalize_row

LEAF_ROWS = MAX_PUSH_ROWS

#: The parameter h of the bound, for queries that are closer to their neighbours than to the center.
_DEFAULT_H = 2.0**-10
#: The parameter h for queries that are far from all the rows.
FAR_QUERY_H = 2.0**-20

#: Higher powers exceed the range of float32. They are filtered by the largest difference, which bounds every p-norm.
_MAX_POWER = 16
#: The values of `ScoreTerms.reduction`.
_SUM_OF_SQUARES, _SUM_OF_MAGNITUDES, _MAX_MAGNITUDE, _SUM_OF_POWERS = range(4)
#: Weights are raised to this value, so that none underflows in float32.
_MIN_WEIGHT_FRACTION = 2.0**-60
#: A query needs at least this missing weight to have a Gower penalty against its duplicate: 1/2, less rounding error.
_MIN_PENALIZED_MISSING_WEIGHT = 0.499

# The bit layout of float32.
_MANTISSA_MASK = 0x7FFFFF
_ONE_BITS = 0x3F800000
_EXPONENT_UNIT = 2.0**23
_EXPONENT_BIAS = 127
# The coefficients of `_approximate_power`, and the base-2 exponent at which it saturates.
_LOG2_CORRECTION = 0.2786
_EXP2_CORRECTION = 0.3863
_MAX_EXPONENT = 100


class ScoreTerms(NamedTuple):
    """The parameters that combine differences into a score."""

    reduction: int
    power: np.float32
    numeric_count: int
    #: Whether the training rows have missing values that the metric skips.
    has_missing: bool
    #: For each nominal column, the difference between two categories.
    mismatch_differences: NDArray[np.float32]
    weight_fractions: NDArray[np.float32]


class Leaves(NamedTuple):
    """Normalized training rows. Leaf i has the positions `starts[i]:starts[i + 1]`, stored in column-major order."""

    terms: ScoreTerms
    values: NDArray[np.float32]
    starts: NDArray[np.int64]
    #: The row index at each position.
    row_indices: NDArray[np.int32]


class NormalizedQueries(NamedTuple):
    """Normalized queries. `missing_weights` is the fraction of the weight in each query's missing columns."""

    values: NDArray[np.float32]
    missing_weights: NDArray[np.float32]


def make_score_terms(
    metric: Metric, normalization: Normalization, points: Points, h: float = _DEFAULT_H
) -> tuple[ScoreTerms, ScoreBound]:
    """Return the parameters of the scores for `metric`, and the bound on those scores."""
    feature_count = len(normalization.scale_factors)
    power = metric.power
    gain = (1 + UNIT_ROUNDOFF) ** (2 * feature_count + 4 * _MAX_POWER)
    # `max_underestimate` is the largest expected ratio of a distance, raised to `power`, to its score.
    if power > _MAX_POWER:
        reduction = _MAX_MAGNITUDE
        max_underestimate = feature_count ** (1 / power)
        power = 1.0
    elif power in (1, 2):
        reduction = _SUM_OF_MAGNITUDES if power == 1 else _SUM_OF_SQUARES
        max_underestimate = 1.0
    else:  # These factors cover the approximation error and the rounding error of `_approximate_power`.
        reduction = _SUM_OF_POWERS
        max_underestimate = 1.012**power * 1.008
        gain *= (1 + 2.0**-12) ** power
    gain *= (1 + h) ** (power - 1)

    numeric_count = normalization.numeric_count
    mismatch_differences = np.zeros(feature_count, np.float32)
    mismatch_differences[numeric_count:] = normalization.scale_factors[numeric_count:]
    terms = ScoreTerms(
        reduction=reduction,
        power=np.float32(power),
        numeric_count=numeric_count,
        has_missing=metric.skips_missing and bool(np.isnan(points.values.min())),
        mismatch_differences=mismatch_differences,
        weight_fractions=metric.weight_fractions.astype(np.float32).clip(_MIN_WEIGHT_FRACTION),
    )
    threshold_factor = gain * gain * max_underestimate
    return terms, ScoreBound(power, normalization.scale, gain, threshold_factor, h)


def estimate_leaf_cycles(terms: ScoreTerms) -> float:
    """Return the approximate CPU cycles to score one leaf for one query."""
    if terms.reduction == _SUM_OF_POWERS:
        cycles_per_register = 5.0
    elif terms.has_missing:
        cycles_per_register = 1.5
    else:
        cycles_per_register = 0.9
    column_count = len(terms.mismatch_differences) + 2  # The fixed overhead is about that of two columns.
    return column_count * cycles_per_register * LEAF_ROWS / LANES


@jit_kernel
def normalize_queries(
    metric: Metric,
    normalization: Normalization,
    queries: Points,
    extra_differences: NDArray,
    radii: NDArray,
    out: NormalizedQueries,
    buffers: CandidateBuffers,
) -> None:
    """Write the normalized `queries` to `out`, and initialize their `buffers`."""
    bound = buffers.bound
    min_observed_weight = GOWER_MIN_WEIGHT if metric.kind == GOWER else 1.0
    if metric.kind == NAN_EUCLIDEAN:
        for column in range(len(normalization.scale_factors)):
            column_weight = max(metric.weight_fractions[column], _MIN_WEIGHT_FRACTION)
            min_observed_weight = min(min_observed_weight, column_weight)

    for query_index in range(len(extra_differences)):
        coordinates = out.values[query_index]
        normalize_row(normalization, queries, query_index, coordinates)
        l1_norm = 0.0  # An upper bound on every p-norm.
        missing_weight = 0.0
        for column in range(len(coordinates)):
            if np.isnan(coordinates[column]):
                # The small constant makes the sum positive even for a column of weight 0.
                missing_weight += metric.weight_fractions[column] + UNDERFLOW_SLACK
            elif column < normalization.numeric_count:
                l1_norm += abs(coordinates[column])
        out.missing_weights[query_index] = missing_weight

        # The slack is (1 + 1/h)^(p - 1) b^p, in the notation of the module docstring.
        error_weight = 1 + 1 / bound.h
        error = 3 * UNIT_ROUNDOFF * l1_norm * error_weight
        slack = (error * error if bound.power == 2 else error**bound.power) / error_weight
        slack = (bound.gain * slack + UNDERFLOW_SLACK) / min_observed_weight
        margin = 3 * slack
        init_buffer(
            buffers, query_index, metric, radii[query_index], extra_differences[query_index], slack, margin
        )


@jit_inline
def _compute_mantissa_parabola(bits: Vector) -> Vector:
    """Return f (1 - f), where f in [0, 1) is the fractional part of the mantissa in the float32 `bits`."""
    mantissa = reinterpret_bits((bits & _MANTISSA_MASK) | _ONE_BITS)
    return (mantissa - 1) * (2 - mantissa)


@jit_inline
def _approximate_power(values: Vector, power: float) -> Vector:
    """Return a lower bound on `values ** power`, which is too small by about 1% for each unit of `power`.

    The bits of a float, read as an integer, are its base-2 logarithm with log2(1 + f) replaced by f. On [0, 1],

        log2(1 + f) >= f + 0.2786 f (1 - f)    and    2^f >= 1 + f - 0.3863 f (1 - f),

    where the coefficients match the slopes at f = 1. Rounding changes the logarithm by less than 2^-14 for each unit
    of `power`, which the gain covers.
    """
    bits = reinterpret_bits(values)
    linear_logarithm = convert_lanes(bits - _ONE_BITS)
    logarithm = multiply_add(
        _compute_mantissa_parabola(bits), _LOG2_CORRECTION * _EXPONENT_UNIT, linear_logarithm
    )
    exponent = multiply_add(logarithm, power, _EXPONENT_BIAS * _EXPONENT_UNIT)
    exponent = minimum(maximum(exponent, _EXPONENT_UNIT), (_EXPONENT_BIAS + _MAX_EXPONENT) * _EXPONENT_UNIT)
    bits = convert_lanes(exponent)
    correction = convert_lanes(_compute_mantissa_parabola(bits) * (_EXP2_CORRECTION * _EXPONENT_UNIT))
    return reinterpret_bits(bits - correction)


@jit_inline
def _accumulate_column(terms: ScoreTerms, scores: Vector, differences: Vector) -> Vector:
    """Return `scores` updated with one column's `differences`, which may have either sign."""
    if terms.reduction == _SUM_OF_SQUARES:
        return multiply_add(differences, differences, scores)
    if terms.reduction == _SUM_OF_MAGNITUDES:
        return scores + absolute_value(differences)
    if terms.reduction == _MAX_MAGNITUDE:
        return maximum(scores, absolute_value(differences))
    return scores + _approximate_power(absolute_value(differences), terms.power)


@jit_inline
def compute_box_scores(terms: ScoreTerms, boxes: NDArray, node: int, query: NDArray) -> Vector:
    """Return, for each bounding box of `node`, the lowest score that a row in it can have.

    `boxes` has shape (node_count, feature_count, 2, LEAF_ROWS).
    """
    scores = broadcast(np.float32(0), LEAF_ROWS)
    for column in range(len(query)):
        offset = (node * len(query) + column) * 2 * LEAF_ROWS
        below_box = load(boxes, offset, LEAF_ROWS) - query[column]
        above_box = query[column] - load(boxes, offset + LEAF_ROWS, LEAF_ROWS)
        differences = maximum(0, maximum(below_box, above_box))
        if column >= terms.numeric_count:
            differences = where(differences > 0, terms.mismatch_differences[column], 0)
        scores = _accumulate_column(terms, scores, differences)
    return scores


@jit_inline
def compute_gower_scores(
    term_sums: Vector, observed_weights: Vector, feature_count: int, may_be_duplicate: bool
) -> Vector:
    """Return Gower scores from the sums of the terms and from upper bounds on the observed weights.

    A row with the same values and the same missing columns as the query has no penalty. If `may_be_duplicate` is
    true, every row whose sum is 0 is treated as such a row.
    """
    weight_error = 2 * UNIT_ROUNDOFF * (feature_count + 2)
    penalties = maximum(0, GOWER_MIN_WEIGHT - weight_error - observed_weights)
    if may_be_duplicate:
        penalties = where(term_sums > 0, penalties, 0)
    return (term_sums + penalties) / minimum(maximum(observed_weights, GOWER_MIN_WEIGHT), 1)


@jit_inline
def _compute_scores_with_missing(
    leaves: Leaves, offset: int, row_count: int, query: NDArray, missing_weight: float, threshold: float
) -> Vector:
    """Return a leaf's scores: the sum over the columns that are observed in both rows, divided by their weight."""
    terms = leaves.terms
    scores = broadcast(np.float32(0), LEAF_ROWS)
    for column in range(terms.numeric_count):
        differences = load(leaves.values, offset + column * row_count, LEAF_ROWS) - query[column]
        is_squared = terms.reduction == _SUM_OF_SQUARES
        column_terms = differences * differences if is_squared else absolute_value(differences)
        scores += maximum(0, column_terms)  # NaN adds 0.
    for column in range(terms.numeric_count, len(query)):
        differences = load(leaves.values, offset + column * row_count, LEAF_ROWS) - query[column]
        is_mismatch = absolute_value(differences) > 0  # False for NaN.
        scores = _accumulate_column(terms, scores, where(is_mismatch, terms.mismatch_differences[column], 0))
    # The division can only increase a score, so it is skipped if no row is within the threshold.
    if not to_bitmask(scores <= threshold):
        return scores

    observed_weights = broadcast(np.float32(0), LEAF_ROWS)
    for column in range(len(query)):
        if query[column] == query[column]:
            values = load(leaves.values, offset + column * row_count, LEAF_ROWS)
            observed_weights += where(values == values, terms.weight_fractions[column], 0)
    if terms.reduction == _SUM_OF_SQUARES:  # nan_euclidean
        return where(observed_weights > 0, scores / minimum(observed_weights, 1), np.inf)
    may_be_duplicate = terms.has_missing and missing_weight >= _MIN_PENALIZED_MISSING_WEIGHT
    return compute_gower_scores(scores, observed_weights, len(query), may_be_duplicate)


@jit_inline
def scan_leaf(
    leaves: Leaves,
    leaf: int,
    queries: NormalizedQueries,
    buffers: CandidateBuffers,
    query_index: int,
    rank: int,
) -> None:
    """Score the rows of `leaf` for one query, and push those within its threshold. See `push_candidates` for `rank`."""
    terms = leaves.terms
    query = queries.values[query_index]
    start = leaves.starts[leaf]
    row_count = leaves.starts[leaf + 1] - start
    offset = start * len(query)
    if terms.has_missing or queries.missing_weights[query_index] > 0:
        scores = _compute_scores_with_missing(
            leaves,
            offset,
            row_count,
            query,
            queries.missing_weights[query_index],
            buffers.thresholds[query_index],
        )
    else:
        scores = broadcast(np.float32(0), LEAF_ROWS)
        for column in range(terms.numeric_count):
            differences = load(leaves.values, offset + column * row_count, LEAF_ROWS) - query[column]
            scores = _accumulate_column(terms, scores, differences)
        for column in range(terms.numeric_count, len(query)):
            is_mismatch = load(leaves.values, offset + column * row_count, LEAF_ROWS) != query[column]
            differences = where(is_mismatch, terms.mismatch_differences[column], 0)
            scores = _accumulate_column(terms, scores, differences)
    is_within_threshold = scores <= buffers.thresholds[query_index]
    candidate_mask = to_bitmask(is_within_threshold & (lane_indices(LEAF_ROWS) < row_count))
    if candidate_mask:
        push_candidates(buffers, query_index, scores, candidate_mask, start, rank)
