"""The candidate search, which every choice between models goes through.

A *candidate* is a distance with a list of *settings*: values of k and of the weighting, which one neighbour search
scores together. All the candidates of a search are tested on the same splits. A *block* is a consecutive part of a
fold's queries, and counts as one observation in a standard error.

- `CandidateSearch.score_all` returns the score of every setting. It serves `n_neighbors="auto"` and `tune`.
- `CandidateSearch.select_simplest` compares candidates in order of complexity with a paired standard-error rule, and
  stops early on those that are significantly worse. `auto_fit` selects the time features and the distance with it.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.folds import Fold
from vizinho.model_selection.score_table import ScoreTable
from vizinho.model_selection.scoring import ClassificationTotals, Scorer, ScoreTotals
from vizinho.model_selection.splits import Split
from vizinho.model_selection.sweep import score_fold
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.weighting import VotingParams

#: Smaller differences in summed Brier loss are ties. This is the loss of two confident misclassifications, and
#: fewer errors than that give no estimate of the variance.
MIN_BRIER_DIFFERENCE = 4.0
#: Smaller relative differences in loss are ties, whatever their standard error.
MIN_RELATIVE_DIFFERENCE = 0.01


class Candidate(NamedTuple):
    """A distance to test, with the settings to score."""

    #: Returns one fold for each of the search's splits. Do expensive work here, since early stopping may skip it.
    make_folds: Callable[[], Iterable[Fold]]
    settings: Sequence[VotingParams]
    #: False if most of the cost comes before the first fold, so that skipping the later folds would save little.
    allows_early_stopping: bool = True


class CandidateResult(NamedTuple):
    """The results of one candidate in `CandidateSearch.select_simplest`."""

    #: For each fold, the totals of each block.
    block_totals: list[list[ScoreTotals]]

    def compute_mean_loss(self) -> float:
        """Return the mean squared error of the best setting."""
        totals = self._sum_totals()
        return float(totals.squared_errors.min() / (totals.weight_sum or 1))

    def compute_block_losses(self, fold_count: int | None = None) -> NDArray[np.float64]:
        """Return the best setting's summed squared error in each block of the first `fold_count` folds."""
        best_index = self._sum_totals().squared_errors.argmin()
        folds = self.block_totals[:fold_count]
        return np.array([block.squared_errors[best_index] for blocks in folds for block in blocks])

    @property
    def mean_sample_weight(self) -> float:
        return self._sum_totals().mean_sample_weight

    def make_score_table(self, scorer: Scorer) -> ScoreTable:
        fold_totals = [reduce(operator.add, blocks) for blocks in self.block_totals]
        return ScoreTable.from_totals(fold_totals, scorer, pooled=True)

    def _sum_totals(self) -> ScoreTotals:
        return reduce(operator.add, (block for blocks in self.block_totals for block in blocks))


class Selection(NamedTuple):
    """The result of `CandidateSearch.select_simplest`."""

    selected_index: int
    #: The results of the candidates that were tested on all the folds, by candidate index.
    results: dict[int, CandidateResult]


@dataclass(frozen=True)
class CandidateSearch:
    """Tests candidates with one scorer."""

    scorer: Scorer
    thread_count: int
    #: Called with the number of queries in each finished batch.
    on_batch: Callable[[int], object] | None = None
    #: Each fold's queries are divided into this many consecutive blocks, whose losses give the standard error.
    blocks_per_fold: int = 4

    def score_all(self, candidates: Iterable[Candidate], *, pooled: bool) -> ScoreTable:
        """Return the scores of all settings, one candidate after another. See `ScoreTable.from_totals` for `pooled`."""
        tables = []
        for candidate in candidates:
            fold_totals = [self._score_fold(fold, candidate) for fold in candidate.make_folds()]
            tables.append(ScoreTable.from_totals(fold_totals, self.scorer, pooled=pooled))
        return ScoreTable.concatenate(tables)

    def select_simplest(self, candidates: Sequence[Candidate]) -> Selection:
        """Select one of `candidates`, which are in ascending order of complexity.

        A candidate replaces the current selection only if its loss is significantly lower. The loss is the squared
        error of its best setting. For classification that is the Brier loss, since on a few hundred rows the error
        rate is too coarse to separate two good models. Pass the splits through `sort_test_rows` first.
        """
        selected_index = 0
        results = {0: self._test_candidate(candidates[0], baseline=None)}
        for index in range(1, len(candidates)):
            baseline = results[selected_index]
            baseline_losses = baseline.compute_block_losses()
            min_difference = self._compute_min_difference(baseline)
            if baseline_losses.sum() <= min_difference:
                # Not even a loss of 0 would be significantly lower.
                break
            result = self._test_candidate(candidates[index], baseline)
            if len(result.block_totals) < len(baseline.block_totals):
                # The candidate was stopped early.
                continue
            results[index] = result
            if is_significantly_worse(baseline_losses, result.compute_block_losses(), min_difference):
                selected_index = index
        return Selection(selected_index, results)

    def _compute_min_difference(self, baseline: CandidateResult) -> float:
        """Return the smallest difference in summed loss that is not a tie. Only classification has one."""
        if self.scorer.totals_class is not ClassificationTotals:
            return 0.0
        return MIN_BRIER_DIFFERENCE * baseline.mean_sample_weight

    def _test_candidate(self, candidate: Candidate, baseline: CandidateResult | None) -> CandidateResult:
        """Test `candidate`, and stop after half of the folds if it is significantly worse than `baseline` on those."""
        result = CandidateResult([])
        for fold_count, fold in enumerate(candidate.make_folds(), start=1):
            query_count = len(fold.queries)
            blocks = np.array_split(np.arange(query_count), min(self.blocks_per_fold, query_count))
            result.block_totals.append([self._score_fold(fold.take(block), candidate) for block in blocks])
            if baseline is None or not candidate.allows_early_stopping:
                continue
            if fold_count == ceil(len(baseline.block_totals) / 2) and is_significantly_worse(
                result.compute_block_losses(),
                baseline.compute_block_losses(fold_count),
                self._compute_min_difference(baseline),
            ):
                break
        return result

    def _score_fold(self, fold: Fold, candidate: Candidate) -> ScoreTotals:
        return score_fold(fold, candidate.settings, self.scorer, self.thread_count, self.on_batch)


def is_significantly_worse(losses: NDArray, other_losses: NDArray, min_difference: float) -> bool:
    """Return whether the sum of `losses` exceeds that of the paired `other_losses` by more than one standard error.

    The difference must also exceed `min_difference`, and `MIN_RELATIVE_DIFFERENCE` times the sum of `losses`.
    """
    differences = losses - other_losses
    block_count = len(differences)
    # The standard error of a sum of n differences is sqrt(n) * std(ddof=1) = n * std(ddof=0) / sqrt(n - 1).
    standard_error = differences.std() * block_count / max(1, block_count - 1) ** 0.5
    threshold = max(standard_error, min_difference, MIN_RELATIVE_DIFFERENCE * losses.sum())
    return bool(differences.sum() > threshold)


def sort_test_rows(splits: Iterable[Split], constraints: SplitConstraints) -> list[Split]:
    """Sort each split's test rows by group and time, so that dependent rows fall in the same block.

    Otherwise the blocks would be correlated, and the standard error too small.
    """
    sorted_splits = []
    for train, test in splits:
        keys = list(constraints.take(test).keys.values())
        sorted_splits.append(Split(train, test[np.lexsort((test, *reversed(keys)))]))
    return sorted_splits
