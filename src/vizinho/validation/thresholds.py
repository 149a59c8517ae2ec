"""The precision and recall of one class at several decision thresholds, for a class that is rarely predicted."""

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.costs import THRESHOLD_TOLERANCE
from vizinho.report.summaries import ThresholdMetrics

#: The thresholds that may be listed, in descending order.
_THRESHOLDS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001)
#: If more thresholds qualify, only the lowest ones are listed.
_MAX_THRESHOLD_COUNT = 6


def list_threshold_metrics(
    probabilities: NDArray, is_positive: NDArray[np.bool_], weights: NDArray
) -> list[ThresholdMetrics]:
    """Return the metrics of one class at some of `_THRESHOLDS`, in descending order.

    `probabilities` has each row's predicted probability of the class, and `is_positive` whether the row has that
    class. A row is flagged (predicted positive) if its probability reaches the threshold.

    A threshold is skipped if it flags the same rows as the previous one, or if it is below half the frequency of the
    class, where most rows would be flagged.
    """
    positive_weight = weights[is_positive].sum()
    min_threshold = positive_weight / weights.sum() / 2
    results = []
    previous_flagged_count = 0
    for threshold in _THRESHOLDS:
        if threshold < min_threshold:
            break
        is_flagged = probabilities >= threshold - THRESHOLD_TOLERANCE
        flagged_count = int(np.count_nonzero(is_flagged))
        flagged_weight = weights[is_flagged].sum()
        if flagged_count == previous_flagged_count or flagged_weight == 0:
            continue
        true_positive_weight = weights[is_flagged & is_positive].sum()
        results.append(
            ThresholdMetrics(
                threshold=threshold,
                flagged=flagged_count,
                true_positives=int(np.count_nonzero(is_flagged & is_positive)),
                precision=float(true_positive_weight / flagged_weight),
                recall=float(true_positive_weight / positive_weight),
            )
        )
        previous_flagged_count = flagged_count
    return results[-_MAX_THRESHOLD_COUNT:]
