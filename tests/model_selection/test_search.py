"""The candidate search: its standard-error rule, its preference for simple candidates, and early stopping."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from vizinho import KNNClassifier, KNNRegressor
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.distance_learning import learn_transformer
from vizinho.model_selection.folds import make_split_fold
from vizinho.model_selection.scoring import make_scorer
from vizinho.model_selection.search import (
    Candidate,
    CandidateSearch,
    is_significantly_worse,
    sort_test_rows,
)
from vizinho.model_selection.splits import Split
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.params import DistanceParams

ROW_COUNT = 200
SPLITS = [Split(np.delete(np.arange(ROW_COUNT), test), test) for test in np.arange(ROW_COUNT).reshape(4, -1)]
K_VALUES = [1, 10]

SIGNAL, NOISE, ERRORS = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
Y = SIGNAL + ERRORS / 3


def run_search(features, y=Y, estimator_class=KNNRegressor, allows_early_stopping=True):
    """Search one candidate for each of `features`. Return the selection, and each candidate's tested fold count."""
    datasets = [read_dataset(estimator_class(), feature[:, None], y, 1) for feature in features]
    fold_counts = [0] * len(features)

    def make_candidate(index):
        def iter_folds():
            transformer = learn_transformer(datasets[index], DistanceParams(), 1)
            for split in SPLITS:
                fold_counts[index] += 1
                yield make_split_fold(transformer, datasets[index], split, 1)

        return Candidate(iter_folds, [VotingParams(k, "uniform") for k in K_VALUES], allows_early_stopping)

    search = CandidateSearch(make_scorer(None, datasets[0].targets), thread_count=1)
    selection = search.select_simplest([make_candidate(index) for index in range(len(features))])
    return selection, fold_counts


def compute_reference_mse(feature, k):
    errors = []
    for train, test in SPLITS:
        neighbors = np.argsort(np.abs(feature[test, None] - feature[train]), axis=1)[:, :k]
        errors.append(Y[train][neighbors].mean(axis=1) - Y[test])
    return np.mean(np.square(errors))


def test_rule_matches_paired_t_statistic():
    rng = np.random.default_rng(0)
    decisions = []
    for _ in range(200):
        losses, other_losses = rng.exponential(size=(2, 8))
        decisions.append(is_significantly_worse(losses, other_losses, min_difference=0))
        assert decisions[-1] == (ttest_rel(losses, other_losses).statistic > 1)
    assert 10 < sum(decisions) < 100


def test_small_differences_are_ties_even_without_variance():
    losses = np.full(8, 10.0)
    assert is_significantly_worse(losses, 0.98 * losses, min_difference=0)
    assert not is_significantly_worse(losses, 0.995 * losses, min_difference=0)
    assert not is_significantly_worse(losses, 0.98 * losses, min_difference=4)


def test_better_candidate_is_selected_with_the_loss_of_its_best_k():
    selection, _ = run_search([NOISE, SIGNAL])
    assert selection.selected_index == 1
    for result, feature in zip(selection.results.values(), [NOISE, SIGNAL], strict=True):
        expected = min(compute_reference_mse(feature, k) for k in K_VALUES)
        assert result.compute_mean_loss() == pytest.approx(expected)


def test_earlier_candidate_wins_a_tie_in_either_order():
    perturbed = SIGNAL + NOISE / 1000
    assert compute_reference_mse(perturbed, 10) != compute_reference_mse(SIGNAL, 10)
    assert run_search([SIGNAL, perturbed])[0].selected_index == 0
    assert run_search([perturbed, SIGNAL])[0].selected_index == 0


def test_losing_candidate_stops_after_half_of_the_folds():
    selection, fold_counts = run_search([SIGNAL + NOISE, NOISE, SIGNAL])
    assert fold_counts == [4, 2, 4]
    assert list(selection.results) == [0, 2]
    assert selection.selected_index == 2


def test_early_stopping_can_be_disabled():
    selection, fold_counts = run_search([SIGNAL, NOISE], allows_early_stopping=False)
    assert fold_counts == [4, 4]
    assert list(selection.results) == [0, 1]


def test_candidates_after_a_perfect_classifier_are_skipped():
    labels = SIGNAL > 0
    _, fold_counts = run_search([SIGNAL + 10 * labels, SIGNAL], labels, KNNClassifier)
    assert fold_counts == [4, 0]


def test_test_rows_are_sorted_by_group_and_then_by_time():
    constraints = SplitConstraints(groups=np.array([7, 3, 7, 3, 0]), times=np.array([2, 9, 1, 8, 0]))
    (split,) = sort_test_rows([Split(np.array([4]), np.arange(4))], constraints)
    assert split.test.tolist() == [3, 1, 2, 0]
