"""Conformal thresholds: the largest nonconformity score that a prediction set or interval admits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.prediction.class_sets import MAX_NEARBY_CLASS_SCORE
from vizinho.preprocessing.array_checks import Arrays, check_saved, read_saved_array, read_saved_indices

#: Nonconformity scores that differ by less than this are equal: the difference is rounding error.
SCORE_TOLERANCE = 1e-13
#: A rank is rounded to this many decimals before its ceiling is taken, so that 100 * 0.55 gives 55 and not 56.
_RANK_DECIMALS = 9


def compute_score_thresholds(calibration: NDArray, coverage: float) -> NDArray[np.float64]:
    """Compute each target's conformal threshold. It is infinite if `calibration` has too few rows for `coverage`.

    `calibration` holds nonconformity scores of shape (rows, targets), with each column in ascending order.
    """
    rank = _compute_ranks(len(calibration), coverage)
    if rank > len(calibration):
        return np.full(1, np.inf)
    return calibration[rank - 1] + SCORE_TOLERANCE


class ClassCalibration(NamedTuple):
    """The nonconformity scores of each class's held-out rows, for class-conditional (Mondrian) prediction sets."""

    #: Sorted by class code, and then by value.
    scores: NDArray[np.float64]
    #: The number of scores of each class.
    counts: NDArray[np.int64]

    @classmethod
    def from_class_scores(cls, class_scores: Sequence[NDArray]) -> Self:
        """Join one array of scores for each class."""
        scores = np.concatenate([np.sort(values, axis=None) for values in class_scores])
        return cls(scores, np.array([values.size for values in class_scores], np.int64))

    def compute_thresholds(
        self, coverage: float, marginal_threshold: float, class_sizes: NDArray
    ) -> NDArray[np.float64]:
        """Compute the threshold of each class. `marginal_threshold` gives `coverage` over all the classes together.

        A rare class has too few scores for the rank that `coverage` requires. Its threshold is its largest score, or
        `marginal_threshold` if that is larger. The score is capped at `MAX_NEARBY_CLASS_SCORE`, so that one mislabelled
        row does not put its class in every set.

        Rare classes can therefore be covered less often than `coverage`. The coverage of the other classes is adjusted
        by the expected number of rows that this leaves uncovered, so that `coverage` still holds over all the rows.
        """
        counts = self.counts
        has_enough_scores = _compute_ranks(counts, coverage) <= counts
        starts = np.cumsum(counts) - counts
        thresholds = np.empty(len(counts))

        row_deficit = 0.0
        for code in np.flatnonzero(~has_enough_scores).tolist():
            scores = self.scores[starts[code] : starts[code] + counts[code]]
            max_score = min(scores[-1], MAX_NEARBY_CLASS_SCORE) if len(scores) else MAX_NEARBY_CLASS_SCORE
            thresholds[code] = max(max_score + SCORE_TOLERANCE, marginal_threshold)
            expected_coverage = np.count_nonzero(scores <= thresholds[code]) / (len(scores) + 1)
            row_deficit += (coverage - expected_coverage) * class_sizes[code]

        adjusted_coverage = coverage + row_deficit / max(1, class_sizes[has_enough_scores].sum())
        ranks = np.minimum(_compute_ranks(counts, adjusted_coverage), counts)
        thresholds[has_enough_scores] = self.scores[(starts + ranks - 1)[has_enough_scores]] + SCORE_TOLERANCE
        return thresholds

    def get_state(self) -> dict[str, NDArray]:
        """Return the model file's arrays."""
        return {"class_calibration": self.scores, "class_calibration_counts": self.counts}

    @classmethod
    def restore(cls, arrays: Arrays, class_count: int) -> Self | None:
        """Validate and load the result of `get_state`, or return None if `arrays` lacks it."""
        if "class_calibration" not in arrays:
            return None
        scores = read_saved_array(arrays, "class_calibration", None)
        counts = read_saved_indices(arrays, "class_calibration_counts", class_count, len(scores) + 1)
        check_saved(class_count > 0 and counts.sum() == len(scores), "class_calibration")
        return cls(scores, counts)


def _compute_ranks(score_counts: ArrayLike, coverage: float) -> NDArray[np.intp]:
    """Compute the 1-based rank of the threshold, `ceil((n + 1) * coverage)`, for each n in `score_counts`."""
    # Under exchangeability, a new row's score is equally likely to take each of the n + 1 ranks.
    fractional_ranks = np.round((np.asarray(score_counts) + 1) * coverage, _RANK_DECIMALS)
    return np.maximum(1, np.ceil(fractional_ranks)).astype(np.intp)
