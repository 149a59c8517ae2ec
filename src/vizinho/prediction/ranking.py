"""Ranking metrics of a binary classifier, with sample weights and tied scores.

All functions take three arrays of shape (n_rows,): `scores` (higher means more likely positive), the boolean
`is_positive`, and `weights`. Rows with equal scores count as one step, so the order of the rows has no effect.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class CumulativeGains(NamedTuple):
    """Cumulative weights at each distinct score, from the highest score to the lowest. Both arrays start at 0."""

    #: The total weight of the rows with at least this score.
    rows: NDArray[np.float64]
    #: The total weight of the positive rows among those.
    positives: NDArray[np.float64]


def compute_cumulative_gains(scores: NDArray, is_positive: NDArray, weights: NDArray) -> CumulativeGains:
    """Compute the cumulative gains curve. Rows with a weight of 0 are ignored."""
    has_weight = weights > 0
    weights = weights[has_weight]
    _, score_ranks = np.unique(-scores[has_weight], return_inverse=True)
    row_totals = np.bincount(score_ranks, weights)
    positive_totals = np.bincount(score_ranks, weights * is_positive[has_weight])
    return CumulativeGains(np.append(0, np.cumsum(row_totals)), np.append(0, np.cumsum(positive_totals)))


def compute_roc_auc(scores: NDArray, is_positive: NDArray, weights: NDArray) -> float:
    """Compute the area under the ROC curve. Return NaN unless there are both positive and negative rows."""
    rows, positives = compute_cumulative_gains(scores, is_positive, weights)
    negatives = rows - positives
    pair_weight = float(positives[-1] * negatives[-1])
    if not pair_weight:
        return np.nan
    return float(np.trapezoid(positives, negatives)) / pair_weight


def compute_average_precision(scores: NDArray, is_positive: NDArray, weights: NDArray) -> float:
    """Compute the average precision. Return NaN if there are no positive rows."""
    rows, positives = compute_cumulative_gains(scores, is_positive, weights)
    if not positives[-1]:
        return np.nan
    precisions = positives[1:] / rows[1:]
    return float(np.diff(positives) @ precisions / positives[-1])
