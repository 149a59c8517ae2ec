"""The values of k to search, and the choice for `n_neighbors="auto"`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.folds import FoldSampler
from vizinho.model_selection.score_table import MIN_K_IMPROVEMENT, ScoreTable
from vizinho.model_selection.scoring import make_selection_scorer
from vizinho.model_selection.search import Candidate, CandidateSearch
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams, Weighting

# The automatic range of k.
#: The upper bound starts at half the square root of the row count, and at least at this value.
_MIN_UPPER_BOUND = 30
#: The upper bound never exceeds this value.
_MAX_K = 2000
#: Every k up to this value is tested. Larger values form a geometric sequence with the ratio `_K_RATIO`.
_MAX_CONSECUTIVE_K = 50
_K_RATIO = 1.1
#: The upper bound is multiplied by this factor while the best k exceeds `_BOUNDARY_FRACTION` of it.
_EXPANSION_FACTOR = 4
_BOUNDARY_FRACTION = 0.8
#: From this upper bound on, the range is expanded only while the error still decreases.
_EXPENSIVE_K = 500

#: Leave-one-out tests `_NEIGHBOR_BUDGET // k` rows, within these limits. A large k gets fewer rows, because each costs
#: more and the error then changes little with k.
_MIN_TEST_ROWS = 2_000
_MAX_TEST_ROWS = 10_000
_NEIGHBOR_BUDGET = 2_000_000

#: The values of k for an embedding, and for comparisons between candidates.
COARSE_K_VALUES = (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 128, 200)
#: Exponential weights decay with distance, so a smaller k than this gains nothing.
_MIN_EXPONENTIAL_K = 8
#: The number of training rows from which `estimate_radius` takes its median.
_RADIUS_SAMPLE_SIZE = 2_000

#: A function `score_settings(settings, max_test_rows)` that scores the settings under one or more distances. If
#: `max_test_rows` is None, it tests all the rows.
SettingScorer = Callable[[list[VotingParams], int | None], ScoreTable]


def select_n_neighbors(predictor: Predictor, sample_folds: FoldSampler, thread_count: int) -> Predictor:
    """Return `predictor` with the k that scores best on the folds of `sample_folds`."""
    row_count = len(predictor)
    if row_count < 3:
        return predictor.with_k(1)
    scoring = predictor.fit_params.scoring
    search = CandidateSearch(make_selection_scorer(scoring, predictor.targets), thread_count)

    def score_settings(settings: list[VotingParams], max_test_rows: int | None) -> ScoreTable:
        candidate = Candidate(partial(sample_folds, max_test_rows or row_count), settings)
        return search.score_all([candidate], pooled=True)

    weightings = [predictor.voting_params.weighting]
    if predictor.transformer.overfits_training_rows and weightings == ["exponential"]:
        # The distances were scaled for these weights, so the error is flat in k, and a smaller k predicts faster.
        settings = make_coarse_settings(row_count, weightings)
        best_index = score_settings(settings, _MIN_TEST_ROWS).select_first_sufficient(scoring)
    else:
        settings, scores = search_k_range(
            score_settings, predictor.targets, weightings, row_count, max_k=row_count - 1, leave_one_out=True
        )
        best_index = scores.select_best()
    return predictor.with_k(settings[best_index].k)


def estimate_radius(predictor: Predictor, thread_count: int) -> float:
    """Return the median distance from a training row to its k-th neighbour."""
    if len(predictor) < 2:
        return 0.0
    row_indices = Dataset.from_predictor(predictor).sample_indices(_RADIUS_SAMPLE_SIZE)
    queries = predictor.neighbors.make_leave_one_out_queries(row_indices)
    distances, _ = predictor.neighbors.kneighbors(queries, predictor.voting_params.k, thread_count)
    return float(np.median(distances[:, -1]))


def search_k_range(
    score_settings: SettingScorer,
    targets: Targets,
    weightings: Sequence[Weighting],
    row_count: int,
    *,
    max_k: int,
    leave_one_out: bool,
) -> tuple[list[VotingParams], ScoreTable]:
    """Score a range of k up to `max_k`, and expand it while the best k is near its upper bound.

    With `leave_one_out`, the test rows of a large table are sampled, and a uniform vote between two classes gets only
    odd values of k. Return the settings of the last range and their scores.
    """
    odd_only = leave_one_out and targets.is_binary and list(weightings) == ["uniform"]
    upper_bound = min(max(_MIN_UPPER_BOUND, int(row_count**0.5 / 2)), _MAX_K)
    max_k = min(max_k, _MAX_K)
    while True:
        settings = make_settings(_list_k_values(min(upper_bound, max_k), odd_only), weightings)
        max_test_rows = get_max_test_rows(upper_bound) if leave_one_out else None
        scores = score_settings(settings, max_test_rows)

        # The table repeats the settings for each distance.
        k_values = np.resize([setting.k for setting in settings], len(scores.mean_scores))
        if upper_bound >= max_k or k_values[scores.select_best()] <= _BOUNDARY_FRACTION * upper_bound:
            return settings, scores
        if upper_bound >= _EXPENSIVE_K and _has_plateaued(scores, k_values):
            return settings, scores
        upper_bound = min(_EXPANSION_FACTOR * upper_bound, max_k)


def get_max_test_rows(k: int) -> int:
    """Return how many rows of a large table to test with `k` neighbours each."""
    return min(_MAX_TEST_ROWS, max(_MIN_TEST_ROWS, _NEIGHBOR_BUDGET // k))


def make_settings(k_values: Iterable[int], weightings: Sequence[Weighting]) -> list[VotingParams]:
    """Return every combination, with the weighting varying fastest."""
    return [VotingParams(k, weighting) for k in k_values for weighting in weightings]


def make_coarse_settings(
    row_count: int, weightings: Sequence[Weighting], k_values: Sequence[int] | None = None
) -> list[VotingParams]:
    """Return the settings for those `k_values` that are below `row_count`, by default for a coarse grid of k."""
    if k_values is None:
        min_k = _MIN_EXPONENTIAL_K if list(weightings) == ["exponential"] else 1
        k_values = [min(k, row_count - 1) for k in COARSE_K_VALUES if k >= min_k]
    return make_settings(sorted({k for k in k_values if k < row_count}), weightings)


def _list_k_values(upper_bound: int, odd_only: bool) -> list[int]:
    """Return every k up to `_MAX_CONSECUTIVE_K`, followed by a geometric sequence that ends at `upper_bound`."""
    exponents = np.arange(max(0, np.log(upper_bound / _MAX_CONSECUTIVE_K) / np.log(_K_RATIO)))
    k_values = set(range(1, min(upper_bound, _MAX_CONSECUTIVE_K) + 1))
    k_values.update((upper_bound / _K_RATIO**exponents).astype(int).tolist())
    if odd_only:
        k_values = {k if k % 2 else k - 1 for k in k_values}
    return sorted(k_values)


def _has_plateaued(scores: ScoreTable, k_values: NDArray) -> bool:
    """Return whether the last doubling of k gave a negligible improvement, as when the target is mostly noise."""
    best_score = scores.mean_scores.max()
    improvement = best_score - scores.mean_scores[k_values <= k_values.max() / 2].max()
    # Negated losses have the optimum 0, and the other scores 1.
    error = -best_score if best_score < 0 else 1 - best_score
    return bool(improvement <= MIN_K_IMPROVEMENT * error)
