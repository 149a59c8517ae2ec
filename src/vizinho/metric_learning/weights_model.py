"""The model behind `feature_weights="learn"`: its parameters, the distance that they define, and its gradient.

Each feature has a weight. A numeric feature is also warped by an increasing piecewise-linear function. The frequent
categories of a nominal feature also have positions on a line, so that some pairs are closer than others.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.metric_learning.additive_distance import AdditiveDistance
from vizinho.metric_learning.knots import select_knot_indices
from vizinho.preprocessing.network import LookupCoordinates
from vizinho.preprocessing.steps import CategoryPositions, Warp
from vizinho.preprocessing.transformer import FeatureTransformer

#: The number of segments of each warp. A feature with few distinct values leaves the last ones unused.
_SEGMENT_COUNT = 16
#: A segment's initial increment is at least this fraction of its increment in standardised ranks. Otherwise one
#: extreme outlier would flatten all other segments.
_MIN_RANK_FRACTION = 0.2
#: A category with fewer rows stays at position 0, because a position of its own could memorise their targets.
_MIN_CATEGORY_SIZE = 10
#: Between two categories, a position adds nothing to the weight of a mismatch.
_MIN_POSITIONED_CATEGORIES = 3
#: The initial positions are random within an interval of this length, because equal positions have no gradient.
_INITIAL_POSITION_RANGE = 0.2
#: Codes are multiplied by this, so that the difference between any two exceeds the dimension's cap.
_CODE_SPACING = 1e9


class Parameters(NamedTuple):
    """Views of the parameter vector. At 0 they give the unweighted distance on standardised features."""

    #: Shape (1,). Scales all features, and so acts as the inverse temperature of the vote.
    log_global_scale: NDArray[np.float64]
    #: Shape (2,). Moves all numeric features from values to ranks, and from standard scaling to range scaling.
    shared_exponents: NDArray[np.float64]
    log_feature_scales: NDArray[np.float64]
    #: Flattened from (numeric features, segments).
    log_slopes: NDArray[np.float64]
    category_positions: NDArray[np.float64]


class ForwardResult(NamedTuple):
    """The distance for some parameters, with the intermediate values that the backward pass needs."""

    distance: AdditiveDistance
    feature_scales: NDArray[np.float64]
    #: Shape (numeric features, segments): how much each warp rises over each segment.
    increments: NDArray[np.float64]


class _Dimension(NamedTuple):
    """One column of the `LookupCoordinates`."""

    indices: NDArray | int
    fractions: NDArray | float


class WeightsModel:
    """The parametrisation of a distance over the non-constant features of `X_encoded`.

    The model orders the features as in `feature_order`, but with the numeric ones first. The dimensions of its
    `AdditiveDistance` are, in order:

    1. Each numeric feature, warped.
    2. The category position of each nominal feature that has enough frequent categories.
    3. A missing-value indicator for each numeric feature that has missing values (capped).
    4. The code of each nominal feature (capped).

    The knot values are those of each warp, then each category's position, and then 0 and `_CODE_SPACING`.
    """

    def __init__(self, transformer: FeatureTransformer, X_encoded: NDArray, feature_order: NDArray) -> None:
        self._transformer = transformer
        features = transformer.schema.features
        self._numeric_indices: list[int] = []
        codes_by_feature: dict[int, NDArray[np.intp]] = {}
        for index in feature_order.tolist():
            values = X_encoded[:, index]
            if features[index].is_nominal:
                # A missing value is one more category.
                codes = np.nan_to_num(values, nan=len(features[index].categories)).astype(np.intp)
                if np.ptp(codes) > 0:
                    codes_by_feature[index] = codes
            elif np.fmin.reduce(values) < np.fmax.reduce(values):
                self._numeric_indices.append(index)
        self._nominal_indices = list(codes_by_feature)
        self.feature_indices = np.array(self._numeric_indices + self._nominal_indices, np.intp)

        dimensions = self._add_warps(X_encoded)
        dimensions += self._add_category_positions(codes_by_feature)
        self._uncapped_count = len(dimensions)
        dimensions += self._add_mismatch_terms(X_encoded, codes_by_feature)

        shape = (len(X_encoded), len(dimensions))
        self.coordinates = LookupCoordinates(np.empty(shape, np.int32), np.empty(shape, np.float32))
        for column, dimension in enumerate(dimensions):
            self.coordinates.indices[:, column] = dimension.indices
            self.coordinates.fractions[:, column] = dimension.fractions

        part_sizes = [1, 2, len(self.feature_indices), self._base_increments.size, len(self._has_position)]
        offsets = np.cumulative_sum(part_sizes, include_initial=True).tolist()
        self._parameter_slices = [slice(start, stop) for start, stop in pairwise(offsets)]
        self.parameter_count = offsets[-1]

    def _add_warps(self, X_encoded: NDArray) -> list[_Dimension]:
        numeric_count = len(self._numeric_indices)
        self._knots = np.empty((numeric_count, _SEGMENT_COUNT + 1))
        self._used_segment_counts = np.empty(numeric_count, np.intp)
        # The increments when all parameters are 0, in standard deviations; 0 for unused segments.
        self._base_increments = np.zeros((numeric_count, _SEGMENT_COUNT))
        # The logarithms of the factors that turn those increments into ranks, and into range scaling.
        self._log_rank_factors = np.zeros((numeric_count, _SEGMENT_COUNT))
        self._log_range_factors = np.empty((numeric_count, 1))
        return [
            self._add_warp(position, X_encoded[:, index].astype(np.float64))
            for position, index in enumerate(self._numeric_indices)
        ]

    def _add_warp(self, position: int, values: NDArray) -> _Dimension:
        """Choose the knots of the numeric feature at `position`, and locate its `values` between them."""
        statistics = self._transformer.statistics
        mean = statistics.means[self._numeric_indices[position]]
        std = statistics.deviations[self._numeric_indices[position]]
        distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        value_range = distinct_values[-1] - distinct_values[0]
        knot_indices = select_knot_indices(counts, _SEGMENT_COUNT)
        knots = distinct_values[knot_indices]
        used_count = len(knots) - 1
        unused_knots = knots[-1] + 2.0 * value_range * np.arange(1, 1 + _SEGMENT_COUNT - used_count)
        self._knots[position] = np.append(knots, unused_knots)
        self._used_segment_counts[position] = used_count

        ranks = np.cumsum(counts) - counts / 2
        ranks /= np.sqrt(np.average((ranks - counts.sum() / 2) ** 2, weights=counts))
        rank_increments = np.diff(ranks[knot_indices])
        base_increments = np.maximum(np.diff(knots) / std, _MIN_RANK_FRACTION * rank_increments)
        self._base_increments[position, :used_count] = base_increments
        self._log_rank_factors[position, :used_count] = np.log(rank_increments / base_increments)
        self._log_range_factors[position] = np.log(12**0.5 * std / value_range)  # 0 for a uniform feature.

        values = np.where(np.isnan(values), np.clip(mean, knots[0], knots[-1]), values)
        segments = np.searchsorted(knots[1:-1], values, "right")
        fractions = (values - knots[segments]) / np.diff(knots)[segments]
        return _Dimension(position * (_SEGMENT_COUNT + 1) + segments, fractions)

    def _add_category_positions(self, codes_by_feature: dict[int, NDArray[np.intp]]) -> list[_Dimension]:
        features = self._transformer.schema.features
        self._category_counts = np.array(
            [len(features[index].categories) + 1 for index in self._nominal_indices], np.intp
        )
        nominal_positions = np.arange(len(self._numeric_indices), len(self.feature_indices))
        # For each category of each feature: the feature's position in the model, and whether the category can move.
        self._category_features = np.repeat(nominal_positions, self._category_counts)
        self._has_position = np.zeros(len(self._category_features), bool)

        dimensions = []
        start = 0
        for codes, category_count in zip(codes_by_feature.values(), self._category_counts, strict=True):
            is_frequent = np.bincount(codes, minlength=category_count) >= _MIN_CATEGORY_SIZE
            if is_frequent.sum() >= _MIN_POSITIONED_CATEGORIES:
                self._has_position[start : start + category_count] = is_frequent
                dimensions.append(_Dimension(self._knots.size + start + codes, 0.0))
            start += category_count
        return dimensions

    def _add_mismatch_terms(
        self, X_encoded: NDArray, codes_by_feature: dict[int, NDArray[np.intp]]
    ) -> list[_Dimension]:
        is_missing = np.isnan(X_encoded[:, self._numeric_indices])
        incomplete_positions = np.flatnonzero(is_missing.any(axis=0))
        nominal_positions = np.arange(len(self._numeric_indices), len(self.feature_indices))
        # For each capped dimension: its feature's position in the model, and its cap at a scale of 1. A mismatch of
        # categories counts as two differences of 1, as it would under one-hot encoding.
        self._capped_features = np.concatenate([incomplete_positions, nominal_positions])
        self._base_caps = np.ones(len(self._capped_features))
        self._base_caps[len(incomplete_positions) :] = 2 ** (1 / self._transformer.metric_spec.power)

        # A code is used as a fraction, which extrapolates from the knot values 0 and `_CODE_SPACING`.
        zero_index = self._knots.size + len(self._category_features)
        dimensions = [_Dimension(zero_index, is_missing[:, position]) for position in incomplete_positions]
        return dimensions + [_Dimension(zero_index, codes) for codes in codes_by_feature.values()]

    def split_parameters(self, vector: NDArray) -> Parameters:
        """Return views of the parts of a parameter vector. Any padding at its end is ignored."""
        return Parameters._make(vector[part] for part in self._parameter_slices)

    def make_initial_vector(self) -> NDArray[np.float64]:
        """Return the parameters of the unweighted distance, with slightly different category positions."""
        vector = np.zeros(self.parameter_count)
        offsets = [np.random.default_rng(0).random(count) - 0.5 for count in self._category_counts]
        if offsets:
            positions = self.split_parameters(vector).category_positions
            positions[:] = np.concatenate(offsets) * _INITIAL_POSITION_RANGE
        return vector

    def compute_distance(self, vector: NDArray) -> ForwardResult:
        """Compute the distance that the parameters in `vector` define."""
        parameters = self.split_parameters(vector.astype(np.float64))
        numeric_count = len(self._numeric_indices)
        scales = _compute_portable_exp(parameters.log_global_scale + parameters.log_feature_scales)

        rank_exponent, range_exponent = parameters.shared_exponents
        log_slopes = parameters.log_slopes.reshape(numeric_count, _SEGMENT_COUNT)
        log_slopes = log_slopes + rank_exponent * self._log_rank_factors
        log_slopes += range_exponent * self._log_range_factors
        increments = self._base_increments * _compute_portable_exp(log_slopes) * scales[:numeric_count, None]
        warp_values = np.zeros(self._knots.shape)
        increments.cumsum(axis=1, out=warp_values[:, 1:])
        # Centre on the middle knot: beyond one extreme outlier, float32 could not resolve the other values.
        warp_values -= warp_values[np.arange(numeric_count), self._used_segment_counts // 2, None]

        positions = parameters.category_positions * self._has_position * scales[self._category_features]
        knot_values = np.concatenate([warp_values.ravel(), positions, [0, _CODE_SPACING]])
        mismatch_caps = scales[self._capped_features] * self._base_caps
        caps = np.concatenate([np.full(self._uncapped_count, np.inf), mismatch_caps])
        return ForwardResult(AdditiveDistance(knot_values, caps), scales, increments)

    def backpropagate_gradient(
        self, forward: ForwardResult, gradient: AdditiveDistance
    ) -> NDArray[np.float64]:
        """Convert a gradient for `forward.distance` into the gradient for the parameter vector."""
        feature_count = len(self.feature_indices)
        # A segment's increment raises every later knot, so it takes the suffix sum of their gradients.
        warp_gradients = gradient.knot_values[: self._knots.size].reshape(self._knots.shape)
        slope_gradients = warp_gradients[:, :0:-1].cumsum(axis=1)[:, ::-1] * forward.increments

        categories = slice(self._knots.size, self._knots.size + len(self._category_features))
        position_gradients = gradient.knot_values[categories] * self._has_position
        position_gradients *= forward.feature_scales[self._category_features]

        # The derivative for a logarithmic scale is the sum of value * gradient over all that it scales.
        capped = slice(self._uncapped_count, None)
        cap_terms = gradient.caps[capped] * forward.distance.caps[capped]
        position_terms = gradient.knot_values[categories] * forward.distance.knot_values[categories]
        scale_gradients = np.zeros(feature_count)
        scale_gradients[: len(self._numeric_indices)] = slope_gradients.sum(axis=1)
        scale_gradients += np.bincount(self._capped_features, cap_terms, feature_count)
        scale_gradients += np.bincount(self._category_features, position_terms, feature_count)

        shared_gradients = [
            scale_gradients.sum(),
            (slope_gradients * self._log_rank_factors).sum(),
            (slope_gradients * self._log_range_factors).sum(),
        ]
        return np.concatenate(
            [shared_gradients, scale_gradients, slope_gradients.ravel(), position_gradients]
        )

    def build_transformer(self, vector: NDArray, is_selected: NDArray[np.bool_]) -> FeatureTransformer:
        """Return a transformer whose distance is the model's, up to a factor, on the selected features only."""
        forward = self.compute_distance(vector)
        # The model counts a mismatch of categories as 2, like the other metrics, but Gower counts it as 1.
        nominal_unit = 2.0 if self._transformer.metric_spec.is_weighted_mean else 1.0
        weights = self._compute_weights(forward.feature_scales * is_selected, nominal_unit)
        weights /= weights[self.feature_indices][is_selected].mean()
        positions = self._build_category_positions(vector, nominal_unit)
        return replace(self._transformer, weights=weights).with_steps(self._build_warp(forward), positions)

    def _compute_weights(self, feature_scales: NDArray, nominal_unit: float) -> NDArray[np.float64]:
        """Convert the model's scales, which apply to standardised features, into weights of at most 1."""
        transformer = self._transformer
        numeric = self._numeric_indices
        units = np.full(len(feature_scales), nominal_unit)
        units[: len(numeric)] = (
            transformer.scaling.scales[numeric] / transformer.statistics.deviations[numeric]
        )
        factors = feature_scales * units
        weights = np.zeros(len(transformer.weights))
        weights[self.feature_indices] = (factors / factors.max()) ** transformer.metric_spec.power
        return weights

    def _build_warp(self, forward: ForwardResult) -> Warp:
        """Return the warps in the features' own units. Features outside the model get the identity."""
        numeric = self._numeric_indices
        means = self._transformer.statistics.means[numeric, None]
        stds = self._transformer.statistics.deviations[numeric]
        segment_lengths = np.diff(self._knots)
        increments = forward.increments * (stds / forward.feature_scales[: len(numeric)])[:, None]
        # Unused segments continue the slope of the last used one.
        source_segments = np.minimum(np.arange(_SEGMENT_COUNT), self._used_segment_counts[:, None] - 1)
        slopes = np.take_along_axis(increments / segment_lengths, source_segments, 1)
        # Each warp maps the mean to itself, because missing values are filled with the mean after warping.
        values_at_mean = (np.diff(np.minimum(self._knots, means)) * slopes).sum(axis=1, keepdims=True)
        values_at_knots = np.cumulative_sum(segment_lengths * slopes, axis=1, include_initial=True)

        knots = np.tile(np.arange(_SEGMENT_COUNT + 1.0), (len(self._transformer.weights), 1))
        knot_values = knots.copy()
        knots[numeric] = self._knots
        knot_values[numeric] = means + (values_at_knots - values_at_mean)
        return Warp(knots, knot_values)

    def _build_category_positions(self, vector: NDArray, nominal_unit: float) -> CategoryPositions:
        """Return the category positions in the schema's order."""
        learned_positions = self.split_parameters(vector).category_positions * self._has_position
        offsets = self._transformer.schema.category_offsets
        positions = np.zeros(offsets[-1])
        for position, index in enumerate(self._nominal_indices, start=len(self._numeric_indices)):
            positions[offsets[index] : offsets[index + 1]] = learned_positions[
                self._category_features == position
            ]
        return CategoryPositions(positions / nominal_unit)


def _compute_portable_exp(exponents: NDArray) -> NDArray[np.float64]:
    """Compute exp, rounded to float32. That removes the last bits, in which NumPy's result depends on the CPU."""
    return np.exp(exponents).astype(np.float32).astype(np.float64)
