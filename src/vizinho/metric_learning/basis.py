"""The basis functions in which an embedding's lookup table is trained.

A numeric feature has a softly clipped z-score, and a ramp between each pair of adjacent knots. All are centred, so a
missing value starts at the mean. A category has an indicator, and so does a missing value. The lookup table is a
linear function of the coefficients of these functions, which are the trainable parameters.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function
from vizinho.jit.vectors import broadcast, load, reduce_sum, store
from vizinho.metric_learning.knots import select_knot_indices
from vizinho.preprocessing.network import BIAS_INDEX, LOOKUP_SIZE, LookupLayout
from vizinho.preprocessing.schema import Schema

#: A numeric feature has this factor times the cube root of the row count as segments, within the next two limits.
_SEGMENT_COUNT_FACTOR = 1.5
_MIN_SEGMENT_COUNT = 2
_MAX_SEGMENT_COUNT = 48
#: The approximate limit on the table rows of all numeric features. All categories together have the same limit.
_MAX_TABLE_ROWS = 4_000
#: The heights of a ramp and of an indicator, relative to a z-score.
_RAMP_SCALE = 0.5
_INDICATOR_SCALE = 0.5
#: The asymptote of the soft clipping.
_MAX_Z_SCORE = 3.0
#: With fewer knots, the inner ones say too little about the range to treat the outer ones as outliers.
_MIN_KNOTS_TO_CLIP = 5


class Basis(NamedTuple):
    """The linear map from the parameters P to the lookup table T, which have the same shape.

    The rows form blocks, `block_offsets[b]:block_offsets[b + 1]`: first the reserved rows, then one block for each
    feature. A row j with a nonzero indicator scale is `T[j] = indicator_scales[j] * P[j]`. Any other row is a knot:

        T[j] = z_scores[j] * P[start] + sum(ramp_scales[i] * P[i] for i <= j) - sum(ramp_means[i] * P[i])

    where `start` is the block's first row and i ranges over the block. Each block is then multiplied by its gate.
    """

    block_offsets: NDArray[np.int64]
    indicator_scales: NDArray[np.float32]
    z_scores: NDArray[np.float32]
    ramp_scales: NDArray[np.float32]
    ramp_means: NDArray[np.float32]


class LookupEncoding(NamedTuple):
    """The layout of a lookup table, and the basis in which it is trained."""

    layout: LookupLayout
    basis: Basis
    #: For each row of parameters. A row that the training data might never update starts at 0 instead.
    is_randomly_initialized: NDArray[np.bool_]


class _TableRow(NamedTuple):
    """The entries of `LookupEncoding` for one row of the table."""

    knot: float = 0.0
    indicator_scale: float = 0.0
    z_score: float = 0.0
    ramp_scale: float = 0.0
    ramp_mean: float = 0.0
    is_randomly_initialized: bool = True


def make_lookup_encoding(
    schema: Schema, X_encoded: NDArray, feature_order: NDArray, reserved_row_count: int
) -> LookupEncoding | None:
    """Lay out the non-constant features in `feature_order`, after the reserved rows. Return None if there are none."""
    is_nominal = schema.nominal_mask
    segment_count = _choose_segment_count(len(X_encoded), int((~is_nominal).sum()))
    histograms = {index: _count_values(X_encoded[:, index]) for index in feature_order.tolist()}
    category_masks = _select_categories(
        {index: counts for index, (_, counts) in histograms.items() if is_nominal[index]}
    )

    rows = _make_reserved_rows(reserved_row_count)
    block_offsets = [0, len(rows)]
    feature_indices = []
    for index, (values, counts) in histograms.items():
        has_missing = bool(counts.sum() < len(X_encoded))
        if len(values) + has_missing < 2:
            continue
        if is_nominal[index]:
            rows += [_TableRow(code, _INDICATOR_SCALE) for code in values[category_masks[index]]]
        else:
            rows += _make_numeric_rows(values, counts, segment_count)
        # The row for missing values.
        rows.append(_TableRow(indicator_scale=_INDICATOR_SCALE, is_randomly_initialized=has_missing))
        block_offsets.append(len(rows))
        feature_indices.append(index)
    if not feature_indices:
        return None

    offsets = np.array(block_offsets)
    knots = np.array([row.knot for row in rows])
    layout = LookupLayout(np.array(feature_indices), is_nominal[feature_indices], offsets[1:], knots)
    basis = Basis(
        block_offsets=offsets,
        indicator_scales=np.array([row.indicator_scale for row in rows], np.float32),
        z_scores=np.array([row.z_score for row in rows], np.float32),
        ramp_scales=np.array([row.ramp_scale for row in rows], np.float32),
        ramp_means=np.array([row.ramp_mean for row in rows], np.float32),
    )
    return LookupEncoding(layout, basis, np.array([row.is_randomly_initialized for row in rows]))


def _choose_segment_count(row_count: int, numeric_feature_count: int) -> int:
    segment_count = _SEGMENT_COUNT_FACTOR * row_count ** (1 / 3)
    segment_count = min(segment_count, _MAX_SEGMENT_COUNT, _MAX_TABLE_ROWS / max(1, numeric_feature_count))
    return max(_MIN_SEGMENT_COUNT, int(segment_count))


def _count_values(values: NDArray) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the distinct non-missing values in ascending order, and their frequencies."""
    return np.unique(values[~np.isnan(values)].astype(np.float64), return_counts=True)


def _select_categories(category_counts: dict[int, NDArray]) -> dict[int, NDArray[np.bool_]]:
    """Return, for each nominal feature, which categories get a table row: the most frequent over all features.

    A category that occurs once never gets a row, which could only memorise the target.
    """
    if not category_counts:
        return {}
    all_counts = np.concatenate(list(category_counts.values()))
    frequency_ranks = np.argsort(np.argsort(-all_counts, kind="stable"))
    is_selected = (all_counts > 1) & (frequency_ranks < _MAX_TABLE_ROWS)
    stops = np.cumsum([len(counts) for counts in category_counts.values()])
    return dict(zip(category_counts, np.split(is_selected, stops[:-1]), strict=True))


def _make_reserved_rows(row_count: int) -> list[_TableRow]:
    """Return the rows before the features: zeros before the bias, and from there on equal to their parameters."""
    return [
        _TableRow(indicator_scale=float(index >= BIAS_INDEX), is_randomly_initialized=False)
        for index in range(row_count)
    ]


def _make_numeric_rows(values: NDArray, counts: NDArray, segment_count: int) -> list[_TableRow]:
    """Return one row for each knot of a feature that has these distinct `values` with these `counts`."""
    knots = values[select_knot_indices(counts, segment_count)]
    knot_weights = _compute_knot_weights(values, counts, knots)
    z_scores = _compute_z_scores(knots, knot_weights)
    # Ramp j rises from knot j - 1 to knot j, so the first knot has none.
    ramp_scales = np.full(len(knots), _RAMP_SCALE)
    ramp_scales[0] = 0
    ramp_means = ramp_scales * np.cumsum(knot_weights[::-1])[::-1]
    return [
        _TableRow(knot, z_score=z_score, ramp_scale=ramp_scale, ramp_mean=ramp_mean)
        for knot, z_score, ramp_scale, ramp_mean in zip(knots, z_scores, ramp_scales, ramp_means, strict=True)
    ]


def _compute_knot_weights(values: NDArray, counts: NDArray, knots: NDArray) -> NDArray[np.float64]:
    """Compute each knot's mean interpolation weight over the non-missing rows."""
    # Rounding to float32 removes the last bits of `interp`, which depend on the CPU.
    positions = np.interp(values, knots, np.arange(len(knots))).astype(np.float32).astype(np.float64)
    lower_indices = positions.astype(np.intp)
    lower_weights = (1 + lower_indices - positions) * counts
    upper_weights = (positions - lower_indices) * counts
    totals = np.bincount(np.append(lower_indices, lower_indices + 1), np.append(lower_weights, upper_weights))
    return totals[: len(knots)] / counts.sum()


def _compute_z_scores(knots: NDArray, knot_weights: NDArray) -> NDArray[np.float64]:
    """Compute the centred, softly clipped z-score of each knot."""
    scores = knots - knots[len(knots) // 2]
    if len(knots) > 1:
        scores /= np.ptp(knots)  # In units of the range, the squares below cannot overflow.
    if len(knots) >= _MIN_KNOTS_TO_CLIP:
        # Clip the outer knots, so that an outlier does not compress all other values.
        inner_range = np.ptp(scores[1:-1])
        if inner_range > 0:
            scores = np.clip(scores, scores[1] - inner_range, scores[-2] + inner_range) / inner_range
    scores -= (scores * knot_weights).sum()
    std = np.sqrt((scores * scores * knot_weights).sum())
    if std > 0:
        scores /= std
    scores /= np.sqrt(1 + (scores / _MAX_Z_SCORE) ** 2)
    return scores - (scores * knot_weights).sum()


@jit_function
def build_lookup_table(basis: Basis, parameters: NDArray, gates: NDArray, lookup_table: NDArray) -> None:
    """Compute `lookup_table` from `parameters` and `gates`, as `Basis` defines it."""
    for block in range(len(gates)):
        start = basis.block_offsets[block]
        stop = basis.block_offsets[block + 1]
        z_coefficients = load(parameters, start * LOOKUP_SIZE, LOOKUP_SIZE)
        ramp_sums = broadcast(np.float32(0), LOOKUP_SIZE)
        for row in range(start, stop):
            ramp_sums -= load(parameters, row * LOOKUP_SIZE, LOOKUP_SIZE) * basis.ramp_means[row]
        for row in range(start, stop):
            coefficients = load(parameters, row * LOOKUP_SIZE, LOOKUP_SIZE)
            ramp_sums += coefficients * basis.ramp_scales[row]
            if basis.indicator_scales[row]:
                values = coefficients * basis.indicator_scales[row]
            else:
                values = ramp_sums + z_coefficients * basis.z_scores[row]
            store(lookup_table, row * LOOKUP_SIZE, values * gates[block])


@jit_function
def backpropagate_basis(
    basis: Basis, lookup_table: NDArray, gates: NDArray, gradient: NDArray, log_gate_gradient: NDArray
) -> None:
    """Convert `gradient` in place from the lookup table to the parameters, and fill `log_gate_gradient`."""
    zeros = broadcast(np.float32(0), LOOKUP_SIZE)
    for block in range(len(gates)):
        start = basis.block_offsets[block]
        stop = basis.block_offsets[block + 1]
        gate_terms = zeros
        knot_gradient_sums = zeros
        z_gradients = zeros
        for row in range(start, stop):
            row_gradient = load(gradient, row * LOOKUP_SIZE, LOOKUP_SIZE)
            gate_terms += row_gradient * load(lookup_table, row * LOOKUP_SIZE, LOOKUP_SIZE)
            if not basis.indicator_scales[row]:
                knot_gradient_sums += row_gradient
                z_gradients += row_gradient * basis.z_scores[row]
        log_gate_gradient[block] = reduce_sum(gate_terms)

        # A ramp raises its own knot and all later ones, so it needs the suffix sums of their gradients.
        suffix_sums = zeros
        for row in range(stop - 1, start - 1, -1):
            row_gradient = load(gradient, row * LOOKUP_SIZE, LOOKUP_SIZE)
            if basis.indicator_scales[row]:
                row_gradient *= basis.indicator_scales[row]
            elif row == start:
                row_gradient = z_gradients
            else:
                suffix_sums += row_gradient
                row_gradient = (
                    suffix_sums * basis.ramp_scales[row] - knot_gradient_sums * basis.ramp_means[row]
                )
            store(gradient, row * LOOKUP_SIZE, row_gradient * gates[block])
