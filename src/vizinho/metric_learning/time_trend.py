"""`trend`: fit a linear trend in time by weighted least squares.

The rounding of a BLAS solver depends on the CPU and on the order of the table. To be reproducible, this module uses
NumPy's own sums instead, over rows and features in hash order.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.dataset import Dataset
from vizinho.preprocessing.group_means import compute_group_means
from vizinho.preprocessing.sampling import compute_column_order
from vizinho.preprocessing.time_trend import SeriesLayout, TimeTrend, find_series
from vizinho.preprocessing.transformer import FeatureTransformer

#: The number of passes over the features in `_remove_feature_effects`.
_BACKFITTING_ITERATIONS = 5
#: If the other features explain all but this fraction of the variance of the times, their effects are not removed.
_MIN_UNEXPLAINED_FRACTION = 1e-6
#: A series gets a slope of its own only if the sum of squares of its centered times exceeds this fraction of the
#: largest such sum.
_MIN_RELATIVE_TIME_SPREAD = 1e-6


def add_time_trend(transformer: FeatureTransformer, sample: Dataset) -> FeatureTransformer:
    """Return `transformer` with a trend fitted to `sample`, replacing any previous one.

    The rows of `sample` must be in hash order.
    """
    layout = transformer.schema.series
    assert layout is not None
    other_steps = [step for step in transformer.steps if not isinstance(step, TimeTrend)]
    return replace(transformer, steps=(*other_steps, _fit_time_trend(sample, layout)))


def remove_time_trend(transformer: FeatureTransformer, dataset: Dataset) -> Dataset:
    """Return `dataset` with the trend of `transformer`, if it has one, subtracted from its targets."""
    trend = transformer.predict_time_trend(dataset.X_encoded)
    if trend is None:
        return dataset
    targets = dataset.targets
    return replace(dataset, targets=targets.with_rows(targets.encoded - trend, targets.row_weights))


def _fit_time_trend(sample: Dataset, layout: SeriesLayout) -> TimeTrend:
    """Fit a common slope for each target and, in a panel, a line for each series. Without times, the trend is 0."""
    has_time = ~np.isnan(sample.X_encoded[:, layout.time_index])
    zeros = np.zeros((1, sample.targets.target_count))
    if not has_time.any():
        series_keys = np.full((1, len(layout.key_indices)), np.nan)
        return TimeTrend(0.0, series_keys, zeros.repeat(2, axis=0), zeros.repeat(2, axis=0))
    sample = sample.take(np.flatnonzero(has_time))
    weights = sample.targets.sample_weights / sample.targets.sample_weights.mean()
    times = sample.X_encoded[:, layout.time_index].astype(np.float64)
    center = float(np.clip((weights * times).mean(), times.min(), times.max()))
    # In units of the span, the squares of the times cannot overflow.
    span = np.ptp(times) or 1.0
    elapsed = (times - center) / span

    series_keys = np.empty((0, 0))
    series_codes = None
    if layout.key_indices:
        series_keys, series_codes = find_series(sample.X_encoded[:, layout.key_indices])
    time_residuals = _remove_feature_effects(elapsed, sample, layout.time_index, series_codes, weights)
    if (weights * time_residuals * elapsed).sum() <= _MIN_UNEXPLAINED_FRACTION * (weights * elapsed**2).sum():
        time_residuals = elapsed

    intercepts = zeros.repeat(len(series_keys) + 1, axis=0)
    slopes = intercepts.copy()
    for target_index, values in enumerate(sample.targets.encoded.T):
        y = values - (weights * values).mean()
        # The Frisch-Waugh theorem: this is the coefficient of the time in a regression on all the features.
        slope = (weights * time_residuals * y).sum() / ((weights * time_residuals * elapsed).sum() or 1.0)
        slopes[:, target_index] = slope
        if series_codes is not None:
            offsets, deviations = _fit_series_lines(elapsed, y - slope * elapsed, series_codes, weights)
            intercepts[:-1, target_index] = offsets
            slopes[:-1, target_index] += deviations
    return TimeTrend(center, series_keys, intercepts, slopes / span)


def _remove_feature_effects(
    elapsed: NDArray, sample: Dataset, time_index: int, series_codes: NDArray | None, weights: NDArray
) -> NDArray[np.float64]:
    """Return the part of `elapsed` that the other features do not explain linearly, by backfitting.

    A slope that is estimated from these residuals is not confounded by the other features, such as the month in an
    incomplete year, or the identifier of a series that starts late.

    The exception is a numeric feature that increases with time. Neighbors cannot extrapolate its effect, so the trend
    should include it. Each numeric coefficient is therefore multiplied by 1 - r**4, where r is that feature's
    correlation with the time: the factor is near 1 for a moderate correlation, and 0 for a perfect one.
    """
    numeric_columns = []
    nominal_codes = []
    for index in compute_column_order(sample.X_encoded, sample.targets):
        values = sample.X_encoded[:, index]
        if sample.schema.nominal_mask[index]:
            nominal_codes.append(np.unique(values, return_inverse=True)[1])
        elif index != time_index:
            numeric_columns.append(_normalize_values(values, weights))
    if series_codes is not None:
        nominal_codes.append(series_codes)

    normalized_times = _normalize_values(elapsed, weights)
    shrinkages = [1 - (weights * column * normalized_times).sum() ** 4 for column in numeric_columns]
    coefficients = np.zeros(len(numeric_columns))
    time_residuals = elapsed.copy()
    for _ in range(_BACKFITTING_ITERATIONS):
        for index, column in enumerate(numeric_columns):
            time_residuals += coefficients[index] * column
            coefficients[index] = shrinkages[index] * (weights * column * time_residuals).sum()
            time_residuals -= coefficients[index] * column
        for codes in nominal_codes:
            time_residuals -= compute_group_means(time_residuals, codes, weights)[codes]
    return time_residuals


def _fit_series_lines(
    elapsed: NDArray, residuals: NDArray, codes: NDArray, weights: NDArray
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each series' intercept, and the deviation of its slope from the common slope.

    `residuals` are the centered targets minus the common trend, and `codes` identify each row's series.
    The deviations are shrunk towards 0 by empirical Bayes, so a short or noisy series keeps the common slope.
    """
    mean_times = compute_group_means(elapsed, codes, weights)
    mean_residuals = compute_group_means(residuals, codes, weights)
    x = elapsed - mean_times[codes]
    y = residuals - mean_residuals[codes]
    x_sums_of_squares = np.bincount(codes, weights * x * x)
    has_slope = x_sums_of_squares > _MIN_RELATIVE_TIME_SPREAD * x_sums_of_squares.max()
    degrees_of_freedom = len(codes) - len(x_sums_of_squares) - np.count_nonzero(has_slope)
    if not has_slope.any() or degrees_of_freedom < 1:
        return mean_residuals, np.zeros(len(x_sums_of_squares))

    # A slope that all the series share is the effect of another feature, such as a partial season.
    y -= x * ((weights * x * y).sum() / x_sums_of_squares.sum())
    products = np.bincount(codes, weights * x * y)
    explained_sum_of_squares = (products[has_slope] ** 2 / x_sums_of_squares[has_slope]).sum()
    noise_variance = max((weights * y * y).sum() - explained_sum_of_squares, 0) / degrees_of_freedom
    slope_variance = (
        explained_sum_of_squares - noise_variance * np.count_nonzero(has_slope)
    ) / x_sums_of_squares.sum()
    deviations = np.zeros(len(x_sums_of_squares))
    if slope_variance > 0:
        deviations[has_slope] = products[has_slope] / (
            x_sums_of_squares[has_slope] + noise_variance / slope_variance
        )
    return mean_residuals - deviations * mean_times, deviations


def _normalize_values(values: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Center `values`, and scale them to a weighted sum of squares of 1. Missing or constant values become 0."""
    is_observed = ~np.isnan(values)
    observed = values[is_observed].astype(np.float64)
    normalized = np.zeros(len(values))
    if len(observed) == 0 or not np.ptp(observed):
        return normalized
    observed = (observed - observed.min()) / np.ptp(observed)
    normalized[is_observed] = observed - np.average(observed, weights=weights[is_observed])
    return normalized / np.sqrt((weights * normalized**2).sum())
