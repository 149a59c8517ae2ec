"""The divisor of each feature's differences, computed from the training rows or set by the user."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import find_column_index
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.statistics import BlockMapper, FeatureStatistics, compute_statistics
from vizinho.search.metrics import MetricSpec

#: Tukey's outer fences: a value is extreme if it is this many interquartile ranges beyond the nearer quartile.
_FENCE_DISTANCE = 3
#: The scale of a constant feature in `rescale_constant_features`, as a fraction of its value. It is well above the
#: rounding error of float32.
_CONSTANT_RELATIVE_SCALE = 1e-6


def compute_scales(
    metric_spec: MetricSpec, scale: str | None, map_blocks: BlockMapper, statistics: FeatureStatistics
) -> NDArray[np.float64]:
    """Compute each feature's scale with the statistic that the metric requires, or else the one named `scale`.

    The scale is infinite for a feature that must not contribute: one without values, or a constant one when
    features are scaled.
    """
    match metric_spec.fixed_scaling or scale:
        case "covariance":
            # Imputing missing values with the mean shrinks the standard deviation.
            degrees_of_freedom = np.maximum(statistics.observed_counts - 1, 0)
            scales = statistics.deviations * np.sqrt(degrees_of_freedom / max(1, statistics.row_count - 1))
        case "range":
            scales = statistics.maximums - statistics.minimums
        case "robust":
            scales = _compute_interquartile_ranges(map_blocks, statistics)
        case "trimmed":
            scales = _compute_trimmed_deviations(map_blocks, statistics)
        case "standard":
            scales = statistics.deviations
        case _:
            scales = np.ones(len(statistics.observed_counts))

    fixed_scaling = metric_spec.fixed_scaling
    is_unscaled = fixed_scaling == "unscaled" or (scale is None and fixed_scaling != "range")
    constant_scales = np.where(is_unscaled & (statistics.observed_counts > 0), 1.0, np.inf)
    return np.where(statistics.minimums < statistics.maximums, scales, constant_scales)


def rescale_constant_features(scales: NDArray, statistics: FeatureStatistics) -> NDArray[np.float64]:
    """Replace the infinite scale of each constant feature by a small one, so that any other value is far away.

    Such a feature cannot change which rows are nearest, but a query that differs in it is unlike all of them.
    """
    small_scales = _CONSTANT_RELATIVE_SCALE * np.abs(statistics.means)
    small_scales[small_scales == 0] = _CONSTANT_RELATIVE_SCALE
    return np.where(np.isinf(scales) & (statistics.observed_counts > 0), small_scales, scales)


def check_explicit_scales(schema: Schema, metric_spec: MetricSpec, scale: Any) -> NDArray[np.float64]:
    """Validate a sequence or mapping with a value for each numeric feature, and return the scales of all features."""
    if metric_spec.uses_embedding or metric_spec.fixed_scaling not in (None, "range"):
        raise ValueError(
            Message("{@metric=} does not support explicit values in {@scale}.", metric=metric_spec.name)
        )
    numeric_indices = np.flatnonzero(~schema.nominal_mask)
    values = scale
    if isinstance(scale, Mapping):
        values_by_index = {
            find_column_index(schema.feature_names, key, "scale"): value for key, value in scale.items()
        }
        values = [values_by_index.get(index) for index in numeric_indices.tolist()]
    scales = to_float_array(values)
    if scales is None or scales.shape != numeric_indices.shape or not _are_positive_and_finite(scales):
        raise ValueError(
            Message(
                "{@scale} must give a number above 0 for each numeric column ({names:list}), not {value!r}.",
                names=[schema.feature_names[index] for index in numeric_indices],
                value=scale,
            )
        )
    return expand_numeric_scales(schema, scales)


def expand_numeric_scales(schema: Schema, numeric_scales: NDArray) -> NDArray[np.float64]:
    """Return a scale for every feature: `numeric_scales` for the numeric ones, and 1 for the nominal ones."""
    scales = np.ones(len(schema.features))
    scales[~schema.nominal_mask] = numeric_scales
    return scales


def to_float_array(values: Any) -> NDArray[np.float64] | None:
    """Convert `values` to a float64 array, or return None if they are not numeric."""
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError):
        return None


def _are_positive_and_finite(values: NDArray) -> bool:
    return bool(((values > 0) & (values < np.inf)).all())


def _compute_interquartile_ranges(
    map_blocks: BlockMapper, statistics: FeatureStatistics
) -> NDArray[np.float64]:
    """Compute each feature's interquartile range, and use the standard deviation where that is 0."""
    lower_quartiles, upper_quartiles = _compute_quartiles(map_blocks, statistics)
    ranges = upper_quartiles - lower_quartiles
    return np.where(ranges > 0, ranges, statistics.deviations)


def _compute_trimmed_deviations(
    map_blocks: BlockMapper, statistics: FeatureStatistics
) -> NDArray[np.float64]:
    """Compute each feature's standard deviation without its extreme values, or with them if the rest are equal."""
    lower_quartiles, upper_quartiles = _compute_quartiles(map_blocks, statistics)
    margins = _FENCE_DISTANCE * (upper_quartiles - lower_quartiles)

    def mask_extreme_values(block: NDArray) -> NDArray:
        is_extreme = (block < lower_quartiles - margins) | (block > upper_quartiles + margins)
        return np.where(is_extreme, np.nan, block)

    def map_trimmed_blocks(function: Callable[[NDArray], Any]) -> list[Any]:
        return map_blocks(lambda block: function(mask_extreme_values(block)))

    trimmed = compute_statistics(map_trimmed_blocks)
    return np.where(trimmed.deviations > 0, trimmed.deviations, statistics.deviations)


def _compute_quartiles(map_blocks: BlockMapper, statistics: FeatureStatistics) -> NDArray[np.float64]:
    """Compute each feature's lower and upper quartile, of shape (2, features). They are 0 if it has no values."""
    # One vectorized sort is several times faster than `numpy.nanquantile`. It puts the missing values last.
    counts = statistics.observed_counts
    blocks = map_blocks(np.transpose)
    columns = np.concatenate(
        blocks, axis=1, out=np.empty((len(counts), statistics.row_count), blocks[0].dtype)
    )
    columns.sort(axis=1)

    ranks = np.outer([0.25, 0.75], np.maximum(counts - 1, 0))
    feature_indices = np.arange(len(counts))
    below = columns[feature_indices, np.floor(ranks).astype(np.intp)].astype(np.float64)
    above = columns[feature_indices, np.ceil(ranks).astype(np.intp)].astype(np.float64)
    # Interpolating from the nearer value rounds as `numpy.quantile` does.
    fractions = ranks % 1
    steps = above - below
    quartiles = np.where(fractions < 0.5, below + steps * fractions, above - steps * (1 - fractions))
    return np.where(counts > 0, quartiles, 0)
