"""Arithmetic for the decomposition of a distance into the contributions of its terms."""

import numpy as np
from numpy.typing import NDArray

from vizinho.search.distance import GOWER_MIN_WEIGHT, Metric, compute_tie_keys


def compute_power_fractions(differences: NDArray, power: float) -> NDArray[np.float64]:
    """Return `abs(differences) ** power`, normalized so that each row sums to 1. A row of zeros stays zero.

    For an infinite `power`, the largest differences of a row get equal fractions.
    """
    magnitudes = np.abs(differences)
    row_maximums = magnitudes.max(axis=1, keepdims=True)
    # Dividing by the maximum prevents overflow, and makes the sum of any nonzero row at least 1.
    ratios = magnitudes / np.where(row_maximums > 0, row_maximums, 1)
    if power == np.inf:
        key_of_maximum = compute_tie_keys(np.ones(1))
        terms = compute_tie_keys(ratios) == key_of_maximum
    else:
        terms = ratios**power
    return terms / np.maximum(terms.sum(axis=1, keepdims=True), 1)


def compute_gower_penalties(
    metric: Metric, query_points: NDArray, row_points: NDArray
) -> NDArray[np.float64]:
    """Distribute Gower's penalty for too few shared features over the missing ones, in proportion to their weights.

    Identical points have no penalty.
    """
    missing_weights = np.isnan(query_points - row_points) * metric.weight_fractions[: query_points.shape[1]]
    total_missing_weight = missing_weights.sum(axis=1, keepdims=True)
    both_missing = np.isnan(query_points) & np.isnan(row_points)
    points_differ = ((query_points != row_points) & ~both_missing).any(axis=1, keepdims=True)
    max_missing_weight = 1 - GOWER_MIN_WEIGHT
    penalties = np.maximum(total_missing_weight - max_missing_weight, 0)
    return missing_weights * points_differ * penalties / np.maximum(total_missing_weight, max_missing_weight)
