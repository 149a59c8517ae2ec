"""Conformal prediction intervals for regression.

An interval is `prediction +/- (threshold * error_scale + margin)`. The error scale is the spread of the neighbours'
targets, and the margin is 0 unless the query is outside the training range or belongs to a new series.

Intervals are symmetric on the "interval scale". For non-negative targets that is the square root, which stabilises a
variance that grows with the mean. For other targets, and for residuals from a trend in time, it is the identity.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.regions import RegionPredictor
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.weighting import VotingParams
from vizinho.search.tie_groups import SparseVotes

#: The smallest error scale, in standard deviations of the target. Without it, neighbours that have equal targets by
#: chance would give an interval of width 0.
_MIN_ERROR_SCALE = 0.01
#: The same for a time series, where a low variance in one period does not imply a low variance in the next.
_MIN_TIME_SERIES_ERROR_SCALE = 0.5
#: The margin for a series of a panel that is not in the training data, in standard deviations of the series' trends.
_NEW_SERIES_DEVIATIONS = 2.0


class IntervalPredictor(RegionPredictor):
    """Predicts intervals, of shape (queries, targets, 2), or (queries, 2) if the user's `y` was one-dimensional.

    `residuals` are the training `targets` minus the model's trend, if it has one. With `has_time_trend`, the error
    scale is the spread of the residuals, and otherwise that of the targets.
    """

    MIN_NEIGHBOR_COUNT = 20

    def __init__(
        self, targets: RegressionTargets, residuals: RegressionTargets, *, has_time_trend: bool
    ) -> None:
        self._targets = targets
        self._has_time_trend = has_time_trend
        self._uses_square_root = targets.is_nonnegative and not has_time_trend
        values = residuals.values if has_time_trend else targets.values
        self._interval_scale_targets = RegressionTargets(self._to_interval_scale(values), is_1d=False)

        # One search averages three blocks of columns, each with one column for each target: the values, their
        # z-scores on the interval scale, and the squares of the z-scores.
        z_scores = self._interval_scale_targets.standardized_values
        moments = np.hstack([values, z_scores, z_scores * z_scores])
        self._moment_targets = RegressionTargets(moments, is_1d=False, row_weights=targets.row_weights)
        self._residuals = residuals

    def make_votes(self) -> SparseVotes:
        """Return the votes of `_moment_targets`, with the residuals as the first block of columns."""
        moments = self._moment_targets
        columns = np.hstack([self._residuals.values, moments.values[:, self._targets.target_count :]])
        return moments.with_rows(columns, moments.row_weights).make_votes()

    def compute_nonconformity(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        y_true: NDArray,
    ) -> NDArray[np.float64]:
        predictions, error_scales = self._predict_with_error_scales(
            neighborhoods, params, nonconformity_params
        )
        errors = np.abs(self._to_interval_scale(y_true) - predictions)
        return np.maximum(errors - self._compute_extrapolation_margins(neighborhoods), 0) / error_scales

    def predict_regions(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        thresholds: NDArray,
    ) -> NDArray[np.float64]:
        predictions, error_scales = self._predict_with_error_scales(
            neighborhoods, params, nonconformity_params
        )
        half_widths = thresholds * error_scales + self._compute_extrapolation_margins(neighborhoods)
        bounds = np.stack([predictions - half_widths, predictions + half_widths], axis=-1)
        if self._uses_square_root:
            bounds = np.maximum(bounds, 0) ** 2
        elif self._targets.is_nonnegative:
            # A falling trend can make a prediction negative. Its interval is not clipped at 0, so that it contains it.
            bounds = np.where(predictions[..., None] >= 0, np.maximum(bounds, 0), bounds)
        return self._targets.decode(bounds)

    def allocate_regions(self, query_count: int) -> NDArray[np.float64]:
        return self._targets.decode(np.empty((query_count, self._targets.target_count, 2)))

    def compute_marginal_interval(self, coverage: float) -> NDArray[np.float64]:
        """Compute the central interval of the training targets, for a query that has no observed feature."""
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        bounds = np.quantile(self._targets.values, levels, axis=0, method="inverted_cdf")
        return self._targets.decode(bounds.T[None])

    def _to_interval_scale(self, values: NDArray) -> NDArray[np.float64]:
        return np.sqrt(np.maximum(values, 0)) if self._uses_square_root else values

    def _compute_extrapolation_margins(self, neighborhoods: Neighborhoods) -> NDArray[np.float64] | float:
        """Compute the extra half-width of each query's interval, on the interval scale.

        It is `d * std(y)` for a query that lies d standard deviations outside the training range. A least-squares
        line on one feature x has a slope of at most `std(y) / std(x)`, so it changes by at most that much.

        A series that is not in the training data has an unknown level, and gets an additional margin.
        """
        if not self._targets.widens_intervals:
            return 0.0
        extrapolation_distances = neighborhoods.compute_extrapolation_distances(
            neighborhoods.transformer.predictor_range
        )
        new_series_margins = _NEW_SERIES_DEVIATIONS * neighborhoods.compute_new_series_deviations()
        return (
            extrapolation_distances * self._interval_scale_targets.statistics.deviations + new_series_margins
        )

    def _predict_with_error_scales(
        self, neighborhoods: Neighborhoods, params: VotingParams, nonconformity_params: VotingParams
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the predictions, and the neighbours' RMS deviation from them, both on the interval scale."""
        moments = self._moment_targets
        neighbor_means = moments.compute_means(neighborhoods.compute_votes(params))[
            :, : self._targets.target_count
        ]
        predictions = self._to_interval_scale(neighborhoods.add_trend(neighbor_means))

        # For the neighbours' z-scores z and the prediction's z-score p, E[(z - p)^2] = E[z^2] - 2 p E[z] + p^2.
        scaled_targets = self._interval_scale_targets
        _, mean_z, mean_squared_z = np.hsplit(
            moments.compute_means(neighborhoods.compute_votes(nonconformity_params)), 3
        )
        centers = neighbor_means if self._has_time_trend else predictions
        predicted_z = (centers - scaled_targets.statistics.means) / scaled_targets.scales
        squared_deviations = np.maximum(mean_squared_z - 2 * predicted_z * mean_z + predicted_z**2, 0)
        min_scale = _MIN_TIME_SERIES_ERROR_SCALE if self._targets.is_time_series else _MIN_ERROR_SCALE
        error_scales = np.sqrt(squared_deviations + min_scale**2) * scaled_targets.scales
        if self._targets.widens_intervals:
            # The calibration covers only short forecasts, so the scale grows by sqrt(1 + h^2), for a horizon of h
            # standard deviations of the training times. Evenly spaced times span sqrt(12) standard deviations, so a
            # horizon as long as the training period gives sqrt(13) = 3.6, about the growth of a random walk's error.
            horizons = neighborhoods.compute_extrapolation_distances(neighborhoods.transformer.time_range)
            error_scales *= np.hypot(1, horizons)
        return predictions, error_scales
