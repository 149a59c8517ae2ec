"""`FeatureTransformer`: the fitted mapping from encoded rows to the points and the metric that are searched."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.parsing.dates import SECONDS_PER_DAY
from vizinho.preprocessing.array_checks import State, check_saved
from vizinho.preprocessing.contributions import compute_gower_penalties, compute_power_fractions
from vizinho.preprocessing.encoded_rows import find_missing_values, take_features
from vizinho.preprocessing.extrapolation import ExtrapolationCheck, TrainingRange
from vizinho.preprocessing.json_values import to_json
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.statistics import FeatureStatistics
from vizinho.preprocessing.steps import CategoryPositions, LinearMap, Projection, Scaling, Step, Warp
from vizinho.preprocessing.time_trend import TimeTrend
from vizinho.search.distance import PRECOMPUTED, Metric, make_metric, make_queries
from vizinho.search.metrics import MetricSpec
from vizinho.search.searcher import Queries

#: Scale factors are capped, because an infinite factor times a zero difference is NaN.
_MAX_SCALE_FACTOR = 1e308
#: The key of `FeatureTransformer.time_indices` in a model file's record.
TIME_FEATURES_KEY = "time_features"


@dataclass(frozen=True, eq=False)
class FeatureTransformer:
    """Maps encoded rows to points, with the weights, statistics and steps that were fitted on the training rows.

    This class implements the distances that have one term for each feature. Features of weight 0 are omitted, and
    the coordinates of a point are, in order:

    1. the numeric features with missing values imputed, or the outputs of a `LinearMap` of those;
    2. a missing-value indicator for each numeric feature that had missing values in training;
    3. the learned positions of nominal categories;
    4. the codes of the nominal features.

    A metric that skips missing values keeps them as NaN, and has no indicators. The subclasses
    `EmbeddingTransformer` and `HaversineTransformer` compute their points differently.
    """

    schema: Schema
    metric_spec: MetricSpec
    #: One weight for each feature.
    weights: NDArray[np.float64]
    statistics: FeatureStatistics
    steps: tuple[Step, ...]
    #: The features that increase with the times of a series, so that later rows are expected to exceed their range.
    time_indices: tuple[int, ...] = ()

    #: Whether the points fit the training targets so closely that leave-one-out estimates are optimistically biased.
    overfits_training_rows: ClassVar[bool] = False
    #: Whether `weights` only describe each feature's effect on the distance, and are not parameters of it.
    weights_are_importances: ClassVar[bool] = False

    def get_step[StepType: Step](self, step_type: type[StepType]) -> StepType | None:
        return next((step for step in self.steps if isinstance(step, step_type)), None)

    def with_steps(self, *steps: Step) -> Self:
        """Return a copy with `steps` appended."""
        return replace(self, steps=(*self.steps, *steps))

    def select_split(self, split_index: int) -> Self:
        """Return the part of this transformer that was trained without the test rows of one of its training splits.

        It differs from the whole only if the transformer `overfits_training_rows`.
        """
        return self

    @cached_property
    def scaling(self) -> Scaling:
        (scaling,) = (step for step in self.steps if isinstance(step, Scaling))
        return scaling

    @cached_property
    def nominal_indices(self) -> NDArray[np.intp]:
        """The nominal features with a nonzero weight."""
        return np.flatnonzero(self.schema.nominal_mask & (self.weights > 0))

    @cached_property
    def numeric_indices(self) -> NDArray[np.intp]:
        """The other features with a nonzero weight, which include dates and ordinals."""
        return np.flatnonzero(~self.schema.nominal_mask & (self.weights > 0))

    @property
    def numeric_weight_factors(self) -> NDArray[np.float64]:
        """The factor by which each numeric feature's weight multiplies its scaled differences."""
        return self._weight_factors[self.numeric_indices]

    @cached_property
    def metric(self) -> Metric:
        """The parameters with which the search computes the distance between two points."""
        spec = self.metric_spec
        linear_map = self._linear_map
        if linear_map is None:
            numeric_factors = self.scaling.transform(self.numeric_weight_factors, self.numeric_indices)
        else:
            numeric_factors = linear_map.get_scale_factors(self.numeric_weight_factors)
        indicator_factors = self._missing_differences[self.numeric_indices][self._has_indicator]
        position_factors = self._weight_factors[self._category_position_indices]
        # In a sum of powers, a mismatch counts 2, as it would after one-hot encoding.
        mismatch_difference = 1.0 if spec.is_weighted_mean else 2 ** (1 / spec.power)
        nominal_factors = self._weight_factors[self.nominal_indices] * mismatch_difference
        factors = np.concatenate([numeric_factors, indicator_factors, position_factors, nominal_factors])
        return make_metric(
            spec.kind,
            spec.power,
            np.minimum(factors, _MAX_SCALE_FACTOR),
            nominal_count=len(nominal_factors),
            weight_fractions=self._compute_weight_fractions() if self._skips_missing else None,
        )

    def transform(self, X_encoded: NDArray, thread_count: int, assume_complete: bool = False) -> Queries:
        """Compute the points of the rows of `X_encoded`. `assume_complete` skips the check for NaN."""
        X_warped = self._apply_warp(X_encoded, thread_count)
        missing_mask = None if assume_complete else find_missing_values(X_warped)
        queries = self._compute_points(X_warped, missing_mask, thread_count)
        queries.X_encoded = X_encoded
        time_trend = self.predict_time_trend(X_encoded)
        if time_trend is not None:
            queries.trend = time_trend if queries.trend is None else queries.trend + time_trend
        if missing_mask is not None:
            is_empty = missing_mask[:, self.weights > 0].all(axis=1)
            if is_empty.any():
                queries.is_empty = is_empty
        return queries

    @cached_property
    def time_trend(self) -> TimeTrend | None:
        return self.get_step(TimeTrend)

    @property
    def trend_slopes(self) -> NDArray[np.float64] | None:
        """Each target's common slope per day, or per unit of a numeric time. None without a trend in time."""
        if self.time_trend is None or self.schema.series is None:
            return None
        is_numeric = self.schema.features[self.schema.series.time_index].kind == "numeric"
        return self.time_trend.common_slopes * (1 if is_numeric else SECONDS_PER_DAY)

    def predict_time_trend(self, X_encoded: NDArray) -> NDArray[np.float64] | None:
        """Return each row's trend in time, of shape (rows, targets), or None if there is no such trend."""
        if self.time_trend is None or self.schema.series is None:
            return None
        return self.time_trend.predict(X_encoded, self.schema.series, self.schema.nominal_mask)

    @cached_property
    def training_range(self) -> TrainingRange:
        """The range of the numeric features in the distance."""
        return TrainingRange.from_statistics(self.statistics, self.weights, self.schema.nominal_mask)

    @cached_property
    def predictor_range(self) -> TrainingRange:
        """`training_range` without the time features in `unbounded_indices`."""
        is_ignored = self.schema.nominal_mask.copy()
        is_ignored[self.unbounded_indices] = True
        return TrainingRange.from_statistics(self.statistics, self.weights, is_ignored)

    @cached_property
    def time_range(self) -> TrainingRange:
        """The range of the time features that affect predictions, through the distance or through a trend."""
        is_ignored = np.ones(len(self.weights), bool)
        is_ignored[self.unbounded_indices] = self.weights[self.unbounded_indices] == 0
        if self.schema.series is not None and self.schema.series.has_trend:
            is_ignored[self.schema.series.time_index] = False
        return TrainingRange.from_statistics(self.statistics, np.ones(len(self.weights)), is_ignored)

    @cached_property
    def unbounded_indices(self) -> list[int]:
        """The features for which no value is out of range: times, and their phases in a cycle."""
        return sorted({*self.time_indices, *self.schema.time_feature_indices})

    def warn_about_extrapolation(self, X_encoded: NDArray) -> None:
        """Emit `ExtrapolationWarning` if `X_encoded` has values far outside the training range."""
        if isinstance(X_encoded, np.ndarray) and self.metric_spec.kind != PRECOMPUTED:
            self._extrapolation_check.check_rows(X_encoded)

    def standardize(self, X_encoded: NDArray, thread_count: int = 1) -> NDArray[np.float64]:
        """Return the input of a `LinearMap`: the centered and scaled numeric features, with 0 where missing."""
        numeric_values = self._apply_warp(X_encoded, thread_count).take(self.numeric_indices, axis=1)
        standardized = self._center_and_scale(numeric_values)
        standardized[np.isnan(standardized)] = 0
        return standardized

    def compute_contributions(self, X_queries: NDArray, X_rows: NDArray) -> NDArray[np.float64]:
        """Compute each feature's fraction of the distance between `X_queries[i]` and the training row `X_rows[i]`.

        Both are encoded, and have the shape of the result. Each row of it sums to 1, or to 0 if no feature differs.
        """
        metric = self.metric
        power = self.metric_spec.power
        query_points = make_queries(metric, self.transform(X_queries, 1).points).values
        row_points = make_queries(metric, self.transform(X_rows, 1).points).values
        coordinate_count = query_points.shape[1]
        max_differences = metric.max_differences[:coordinate_count]
        differences = np.nan_to_num(np.clip(query_points - row_points, -max_differences, max_differences))
        differences *= metric.scale_factors[:coordinate_count]

        term_feature_indices = self._coordinate_feature_indices
        if not self._skips_missing:
            # A value that is missing only in queries has no indicator coordinate, and is an additional term.
            complete_indices = self.numeric_indices[~self._has_indicator]
            missing_terms = (
                np.isnan(X_queries[:, complete_indices]) * self._missing_differences[complete_indices]
            )
            terms = np.hstack([differences, missing_terms])
            term_feature_indices = np.append(term_feature_indices, complete_indices)
        elif self.metric_spec.is_weighted_mean:
            terms = np.abs(differences) + compute_gower_penalties(metric, query_points, row_points)
        else:
            terms = differences
        fractions = compute_power_fractions(terms, power)

        projection = self.get_step(Projection)
        if projection is not None:
            fractions = self._attribute_components_to_features(projection, fractions, differences)
        contributions = np.zeros(X_queries.shape)
        combine = np.maximum if power == np.inf else np.add
        combine.at(contributions.T, term_feature_indices, fractions.T)
        return compute_power_fractions(contributions, 1)

    @property
    def trend_target_count(self) -> int:
        """The number of targets for which `transform` predicts a trend, whose residuals the neighbors vote on."""
        return 0 if self.time_trend is None else self.time_trend.target_count

    def check_saved_targets(self, regression_target_count: int) -> None:
        """Check that a restored transformer suits its model, whose `regression_target_count` is 0 for a classifier."""
        trend = self.time_trend
        check_saved(self.schema.has_trend == (trend is not None), "trend")
        if trend is not None and self.schema.series is not None:
            key_count = len(self.schema.series.key_indices)
            check_saved(trend.target_count == regression_target_count > 0, "trend")
            check_saved(trend.series_keys.shape[1] == key_count, "trend")
            check_saved(len(trend.series_keys) > 0 or key_count == 0, "trend")

    def clip_predictions(self, predictions: NDArray, target_slice: slice = slice(None)) -> NDArray:
        """Limit trend-adjusted `predictions` of shape (..., targets) to the range of the training targets.

        Only `EmbeddingTransformer` clips predictions and features. This class returns `predictions` unchanged.
        """
        return predictions

    def is_clipped(self, prediction: Any) -> bool:
        """Return whether one query's `prediction` is at a limit of `clip_predictions`."""
        return False

    def find_clipped_features(self, encoded_row: NDArray) -> list[str]:
        """Return the names of the features whose value in `encoded_row` is clipped to the training range."""
        return []

    def get_state(self) -> State:
        """Return the model file's entries, which `vizinho.preprocessing.pipeline.restore_transformer` reads."""
        spec = self.metric_spec
        record = {"metric": spec.name, "p": to_json(spec.power) if spec.takes_p else None}
        if self.time_indices:
            record[TIME_FEATURES_KEY] = list(self.time_indices)
        statistics_record, arrays = self.statistics.save()
        arrays["weights"] = self.weights
        for step in self.steps:
            arrays |= step.get_state()
        return record | self.schema.get_state() | statistics_record, arrays

    @cached_property
    def _extrapolation_check(self) -> ExtrapolationCheck:
        return ExtrapolationCheck(self.schema, self.statistics, self.unbounded_indices)

    @property
    def _skips_missing(self) -> bool:
        return self.metric_spec.missing_policy == "skipped"

    @cached_property
    def _linear_map(self) -> LinearMap | None:
        return next((step for step in self.steps if isinstance(step, LinearMap)), None)

    @cached_property
    def _has_indicator(self) -> NDArray[np.bool_]:
        """For each of `numeric_indices`, whether points have a missing-value indicator for it."""
        if self._skips_missing:
            return np.zeros(len(self.numeric_indices), bool)
        return self.statistics.has_missing[self.numeric_indices]

    @cached_property
    def _category_position_indices(self) -> NDArray[np.intp]:
        """The nominal features whose categories have learned positions."""
        positions = self.get_step(CategoryPositions)
        if positions is None:
            return np.empty(0, np.intp)
        is_active = positions.find_active_features(self.schema.category_offsets)
        return self.nominal_indices[is_active[self.nominal_indices]]

    @cached_property
    def _coordinate_feature_indices(self) -> NDArray[np.intp]:
        """The feature from which each coordinate of a point is computed, before any `LinearMap`."""
        indicator_indices = self.numeric_indices[self._has_indicator]
        return np.concatenate(
            [self.numeric_indices, indicator_indices, self._category_position_indices, self.nominal_indices]
        )

    @cached_property
    def _weight_factors(self) -> NDArray[np.float64]:
        """The factor by which each feature's weight multiplies its differences.

        For a sum of powers it is `weight ** (1 / p)`, whose limit for Chebyshev is 1.
        """
        if self.metric_spec.is_weighted_mean:
            return self.weights / self.weights.sum()
        return self.weights ** (1 / self.metric_spec.power)

    @cached_property
    def _missing_differences(self) -> NDArray[np.float64]:
        """Each feature's weighted difference when exactly one of two values is missing: one standard deviation."""
        if self.metric_spec.takes_covariance:
            return self._weight_factors * (self.statistics.deviations > 0)
        return self._weight_factors * (self.statistics.deviations / self.scaling.scales)

    @cached_property
    def _is_identity(self) -> bool:
        """Whether a warped row without missing values is already its own point."""
        if self._linear_map is not None:
            return False
        return np.array_equal(self._coordinate_feature_indices, np.arange(len(self.weights)))

    def _compute_weight_fractions(self) -> NDArray[np.float64]:
        """Return each coordinate's fraction of the total weight, for a metric that skips missing values."""
        fractions = self.weights / self.weights.sum()
        # A category position is part of its feature's term, and has no weight of its own.
        position_fractions = np.zeros(len(self._category_position_indices))
        return np.concatenate(
            [fractions[self.numeric_indices], position_fractions, fractions[self.nominal_indices]]
        )

    def _apply_warp(self, X_encoded: NDArray, thread_count: int) -> NDArray:
        warp = self.get_step(Warp)
        return X_encoded if warp is None else warp.transform(X_encoded, thread_count)

    def _center_and_scale(self, numeric_values: NDArray) -> NDArray[np.float64]:
        centered = numeric_values - self.statistics.means[self.numeric_indices]
        return self.scaling.transform(centered, self.numeric_indices)

    def _compute_points(self, X_encoded: NDArray, missing_mask: NDArray | None, thread_count: int) -> Queries:
        """Compute the points of warped rows. `missing_mask` is None if no value is missing."""
        if missing_mask is None and self._is_identity:
            return Queries(X_encoded)
        numeric_count = len(self.numeric_indices)
        indicators = slice(numeric_count, numeric_count + np.count_nonzero(self._has_indicator))
        points = take_features(X_encoded, self._coordinate_feature_indices)
        if indicators.start < indicators.stop:
            points[:, indicators] = 0

        extra_differences = None
        if missing_mask is not None and not self._skips_missing:
            points = points.astype(np.float64, copy=False)
            self._impute_missing(points, missing_mask, indicators)
            extra_differences = self._compute_extra_differences(missing_mask)

        positions = self.get_step(CategoryPositions)
        if positions is not None:
            codes = points[:, indicators.stop : indicators.stop + len(self._category_position_indices)]
            codes[:] = positions.transform(
                codes, self.schema.category_offsets[self._category_position_indices]
            )

        linear_map = self._linear_map
        if linear_map is not None:
            mapped = linear_map.transform(self._center_and_scale(points[:, :numeric_count]), thread_count)
            has_other_coordinates = points.shape[1] > numeric_count
            points = np.hstack([mapped, points[:, numeric_count:]]) if has_other_coordinates else mapped
        return Queries(points, extra_differences)

    def _impute_missing(self, points: NDArray, missing_mask: NDArray, indicators: slice) -> None:
        """Replace the missing values of `points` in place, and set the indicator coordinates."""
        is_numeric_missing = missing_mask[:, self.numeric_indices]
        if self.metric_spec.missing_policy == "error" and is_numeric_missing.any():
            incomplete_indices = self.numeric_indices[is_numeric_missing.any(axis=0)]
            raise ValueError(
                Message(
                    "The {metric_name} distance does not support the missing values in {names:list}. Try "
                    "{@metric=euclidean}.",
                    metric_name=self.metric_spec.name,
                    names=[self.schema.feature_names[index] for index in incomplete_indices],
                )
            )
        means = self.statistics.means[self.numeric_indices]
        np.copyto(points[:, : indicators.start], means, where=is_numeric_missing)
        points[:, indicators] = is_numeric_missing[:, self._has_indicator]

        # A missing nominal value is an additional category, after the training ones.
        nominal_feature_indices = self._coordinate_feature_indices[indicators.stop :]
        missing_codes = np.diff(self.schema.category_offsets)[nominal_feature_indices] - 1.0
        np.copyto(points[:, indicators.stop :], missing_codes, where=missing_mask[:, nominal_feature_indices])

    def _compute_extra_differences(self, missing_mask: NDArray) -> NDArray[np.float64] | None:
        """Return the norm of each row's terms for missing values that have no indicator, or None if there are none.

        No training row lacks those features, so the terms are the same for all of them.
        """
        complete_indices = self.numeric_indices[~self._has_indicator]
        is_missing = missing_mask[:, complete_indices]
        if not is_missing.any():
            return None
        differences = is_missing * self._missing_differences[complete_indices]
        # Dividing by the largest difference prevents overflow.
        row_maximums = differences.max(axis=1)
        ratios = differences / np.where(row_maximums > 0, row_maximums, 1)[:, None]
        return row_maximums * np.linalg.norm(ratios, self.metric_spec.power, axis=1)

    def _attribute_components_to_features(
        self, projection: Projection, fractions: NDArray, differences: NDArray
    ) -> NDArray[np.float64]:
        """Replace the components' columns of `fractions` by one column for each numeric feature.

        Their total is divided in proportion to the squares of the back-projected `differences`.
        """
        component_count = projection.component_count
        total = fractions[:, :component_count].sum(axis=1, keepdims=True)
        back_projected = projection.back_project(
            differences[:, :component_count], self.numeric_weight_factors
        )
        return np.hstack([total * compute_power_fractions(back_projected, 2), fractions[:, component_count:]])
