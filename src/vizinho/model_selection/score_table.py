"""The cross-validation scores of many settings, and the choice of k and the weighting from them."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.scoring import Scorer, ScoreTotals

#: A larger k must reduce the error by this fraction to count as an improvement.
MIN_K_IMPROVEMENT = 0.002
#: Scores within this relative tolerance differ only by rounding.
_ROUNDING_TOLERANCE = 1e-11
#: If the scorer `is_noisy`, accuracies within this many binomial standard errors of the highest are ties.
_NOISY_STANDARD_ERRORS = 2


class ScoreTable(NamedTuple):
    """The scores of several settings on the same folds. Higher scores are better."""

    #: Of shape (folds, settings).
    fold_scores: NDArray[np.float64]
    #: Of shape (settings,).
    mean_scores: NDArray[np.float64]
    #: The summed squared errors, of shape (settings,), which break ties.
    squared_errors: NDArray[np.float64]
    #: If the scorer `is_noisy`, the total weight of the test rows, in units of their mean sample weight.
    noisy_sample_size: float | None = None

    @classmethod
    def from_totals(cls, fold_totals: Sequence[ScoreTotals], scorer: Scorer, *, pooled: bool) -> "ScoreTable":
        """Compute the scores. With `pooled`, `mean_scores` scores all the folds' rows together."""
        # A fold whose rows all have weight 0 has the score NaN.
        with np.errstate(invalid="ignore"):
            fold_scores = np.array([scorer.compute_scores(totals) for totals in fold_totals])
            totals = reduce(operator.add, fold_totals)
        if pooled:
            mean_scores = scorer.compute_scores(totals)
        else:
            mean_scores = np.ma.masked_invalid(fold_scores).mean(axis=0).filled(np.nan)
        noisy_sample_size = totals.weight_sum / totals.mean_sample_weight if scorer.is_noisy else None
        return cls(fold_scores, mean_scores, totals.squared_errors, noisy_sample_size)

    @classmethod
    def concatenate(cls, tables: Sequence["ScoreTable"]) -> "ScoreTable":
        """Join tables of different settings on the same folds."""
        return cls(
            np.hstack([table.fold_scores for table in tables]),
            np.hstack([table.mean_scores for table in tables]),
            np.hstack([table.squared_errors for table in tables]),
            tables[0].noisy_sample_size,
        )

    def select_best(self, mask: NDArray[np.bool_] | None = None) -> int:
        """Return the index of the highest score within `mask`. Ties go to the lowest squared error, then the first."""
        if mask is None:
            mask = np.ones(len(self.mean_scores), bool)
        is_tied = _find_maxima(self.mean_scores, mask)
        if self.noisy_sample_size:
            accuracy = self.mean_scores[mask].max()
            standard_error = (max(accuracy * (1 - accuracy), 0) / self.noisy_sample_size) ** 0.5
            is_tied |= mask & (self.mean_scores >= accuracy - _NOISY_STANDARD_ERRORS * standard_error)
        return int(np.argmax(_find_maxima(-self.squared_errors, is_tied)))

    def select_first_sufficient(self, scoring: str | None) -> int:
        """Return the first index whose squared error is within `MIN_K_IMPROVEMENT` of the lowest.

        If the user named a `scoring`, return the index of the highest score instead.
        """
        if scoring is not None:
            return self.select_best()
        return int(np.argmax(self.squared_errors <= self.squared_errors.min() * (1 + MIN_K_IMPROVEMENT)))

    def select_largest_k(self, k_values: NDArray) -> int:
        """Return the index of the largest k whose score is within one standard error of the highest."""
        best_index = self.select_best()
        best_scores = self.fold_scores[:, best_index]
        best_scores = best_scores[np.isfinite(best_scores)]
        standard_error = 0.0
        if len(best_scores) > 1:
            standard_error = best_scores.std(ddof=1) / np.sqrt(len(best_scores))
        is_close = self.mean_scores >= self.mean_scores[best_index] - standard_error
        return self.select_best(is_close & (k_values == k_values[is_close].max()))


def _find_maxima(values: NDArray, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the values within `mask` that equal their maximum up to rounding."""
    maximum = values[mask].max()
    return mask & (values >= maximum - _ROUNDING_TOLERANCE * abs(maximum))
