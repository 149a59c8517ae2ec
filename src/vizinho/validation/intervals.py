"""95% confidence intervals for a mean loss, for rows that may be weighted, grouped or ordered in time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from vizinho.model_selection.blocks import PERIOD_COUNT
from vizinho.prediction.metadata import SplitConstraints

#: The cumulative probability at the upper bound of a two-sided 95% interval.
UPPER_PROBABILITY = 0.975
#: The quantile of the standard normal distribution at `UPPER_PROBABILITY`.
NORMAL_QUANTILE = 1.959964


class MeanUncertainty(NamedTuple):
    """The sampling uncertainty of a mean loss."""

    #: The variance of the mean; NaN if there are fewer than two clusters.
    variance: float
    #: Student's t quantile for a 95% interval; infinite if there are fewer than two clusters.
    t_quantile: float
    #: A conservative effective sample size, for when the variance is 0 or cannot be trusted.
    min_sample_size: float


def estimate_uncertainty(
    losses: NDArray, weights: NDArray[np.float64], constraints: SplitConstraints
) -> MeanUncertainty:
    """Estimate the cluster-robust uncertainty of the weighted mean of `losses`. `weights` has a mean of 1.

    The clusters are the groups, or the periods of a time series, or else the single rows. For a time series, the
    result describes the mean loss of one future period, and not the mean over all periods.
    """
    row_count = len(losses)
    mean_loss = float(np.mean(losses * weights))
    cluster_totals = np.bincount(_assign_clusters(constraints, row_count), weights * (losses - mean_loss))
    cluster_count = len(cluster_totals)
    if cluster_count < 2:
        return MeanUncertainty(variance=np.nan, t_quantile=np.inf, min_sample_size=1)

    # The sandwich estimator, with Bessel's correction for the number of clusters.
    variance = cluster_totals @ cluster_totals / row_count**2 * cluster_count / (cluster_count - 1)
    t_quantile = stdtrit(cluster_count - 1, UPPER_PROBABILITY)
    if constraints.times is None:
        # Kish's design effect of unequal weights.
        design_effect = float(np.mean(weights * weights))
        return MeanUncertainty(variance, t_quantile, cluster_count / design_effect)
    # A prediction interval adds the variance of one future period, `cluster_count * variance`, to that of the mean.
    inflation = cluster_count + 1
    return MeanUncertainty(variance * inflation, t_quantile, row_count / inflation)


def compute_wilson_interval(proportion: float, sample_size: float, quantile: float) -> tuple[float, float]:
    """Compute Wilson's score interval for a `proportion`, at the confidence level of `quantile`."""
    if np.isinf(quantile):
        return 0.0, 1.0
    center = sample_size * proportion + quantile**2 / 2
    half_width = quantile * (sample_size * proportion * (1 - proportion) + quantile**2 / 4) ** 0.5
    denominator = sample_size + quantile**2
    # At a proportion of 0 or 1, the formula gives that bound only up to rounding.
    lower = float((center - half_width) / denominator) if proportion else 0.0
    upper = float((center + half_width) / denominator) if proportion < 1 else 1.0
    return lower, upper


def combine_intervals(estimates: NDArray, intervals: NDArray) -> tuple[float, float]:
    """Compute the interval for the mean of independent `estimates`, from their `intervals` of shape (estimates, 2).

    The variances add. Each is recovered from the bound on that side (the MOVER method of Zou and Donner), so a small
    sample without errors still widens the interval.
    """
    margins = np.linalg.norm(intervals - estimates[:, None], axis=0) / len(estimates)
    mean = estimates.mean()
    return max(0.0, float(mean - margins[0])), min(1.0, float(mean + margins[1]))


def compute_variance_inflation(test_row_count: int, training_row_count: float) -> float:
    """Compute the factor by which cross-validation's variance exceeds that of independent test rows.

    Each test row also trains the other folds' models and the final one, so the losses are correlated. This is the
    correction of Nadeau and Bengio (2003): 2.25 for five folds, and close to 1 for a small holdout set.
    `test_row_count` is the total over the folds, and `training_row_count` is that of one fold.
    """
    return 1 + test_row_count / max(1.0, training_row_count)


def _assign_clusters(constraints: SplitConstraints, row_count: int) -> NDArray[np.intp]:
    """Return each row's cluster index. The indices are consecutive and start at 0."""
    keys = constraints.groups
    if constraints.times is not None:
        # Divide the rows into `PERIOD_COUNT` periods of about equal size. Rows with the same time stay together.
        time_ranks = np.searchsorted(np.sort(constraints.times), constraints.times)
        keys = time_ranks * PERIOD_COUNT // row_count
    if keys is None:
        return np.arange(row_count)
    return np.unique(keys, return_inverse=True)[1]
