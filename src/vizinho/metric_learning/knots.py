"""Knot placement for the piecewise-linear functions of a numeric feature."""

import numpy as np
from numpy.typing import NDArray


def select_knot_indices(value_counts: NDArray, max_segment_count: int) -> NDArray[np.intp]:
    """Return the indices of the distinct values that bound at most `max_segment_count` segments.

    `value_counts` has the frequency of each distinct value of a feature, in ascending order of the values. The knots
    are quantiles under the square roots of the frequencies, so that one very common value uses up few of them.
    """
    if len(value_counts) <= max_segment_count + 1:
        return np.arange(len(value_counts))
    cumulative_weights = np.cumsum(np.sqrt(value_counts))
    quantile_weights = cumulative_weights[-1] * np.arange(1, max_segment_count) / max_segment_count
    inner_indices = np.searchsorted(cumulative_weights, quantile_weights)
    return np.unique([0, *inner_indices, len(value_counts) - 1])
