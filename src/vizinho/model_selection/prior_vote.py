"""Fit the prior vote, which smooths a classifier's probabilities towards the class frequencies.

    probability = (1 - prior_share) * (the class's fraction of the neighbours' vote) + prior_share * prior

where `prior` is the class's frequency in the training rows. `prior_share` minimizes the log loss on held-out rows.
"""

from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.folds import Fold, FoldSampler
from vizinho.model_selection.n_neighbors import get_max_test_rows
from vizinho.model_selection.scoring import PROBABILITY_SCORES, make_selection_scorer
from vizinho.model_selection.search import MIN_RELATIVE_DIFFERENCE, Candidate, CandidateSearch
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.voting import decide_classes
from vizinho.prediction.weighting import VotingParams

#: The candidate values of `prior_share` have odds from 2^-16 to 2^5, in this many equal steps for each doubling. A grid
#: is used because a continuous optimum would depend on the order in which the losses are summed.
_STEPS_PER_DOUBLING = 4
_CANDIDATE_ODDS = np.outer(
    np.ldexp(1.0, np.arange(-16, 5)), 1 + np.arange(_STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING
).ravel()
_CANDIDATE_SHARES = _CANDIDATE_ODDS / (1 + _CANDIDATE_ODDS)


def fit_prior_vote(predictor: Predictor, sample_folds: FoldSampler, thread_count: int) -> Predictor:
    """Return `predictor` with the prior share that has the lowest log loss on the folds of `sample_folds`."""
    params = predictor.voting_params._replace(prior_share=0.0)
    test_size = get_max_test_rows(params.k)
    # The empty batch keeps the concatenation valid if there are no folds.
    batches = [np.empty((0, 3))]
    for fold in sample_folds(test_size):
        batches += _collect_true_class_votes(fold, params, thread_count)
    vote_fractions, priors, weights = np.concatenate(batches).T

    best_index = int(_compute_log_losses(vote_fractions, priors, weights).argmin())
    scoring = predictor.fit_params.scoring
    if scoring is None or scoring in PROBABILITY_SCORES or not len(weights):
        return predictor.with_prior_share(float(_CANDIDATE_SHARES[best_index]))

    # The prior shifts predictions towards the majority class, which can lower a score such as "f1". Since the user
    # chose that score, halve the odds repeatedly, and take the largest share that scores about as well as the smallest
    # one.
    shares = _CANDIDATE_SHARES[best_index::-_STEPS_PER_DOUBLING].tolist()
    settings = [params._replace(prior_share=share) for share in shares]
    search = CandidateSearch(make_selection_scorer(scoring, predictor.targets), thread_count)
    scores = search.score_all(
        [Candidate(partial(sample_folds, test_size), settings)], pooled=True
    ).mean_scores
    min_score = scores[-1] - MIN_RELATIVE_DIFFERENCE * abs(scores[-1])
    return predictor.with_prior_share(shares[np.argmax(scores >= min_score)])


def _collect_true_class_votes(fold: Fold, params: VotingParams, thread_count: int) -> list[NDArray]:
    """Return arrays with a row for each query and label column whose class has a positive prior.

    The three columns are the true class's fraction of the neighbours' vote, its prior, and the query's weight.
    """
    predictor = fold.predictor
    targets = cast(ClassificationTargets, predictor.targets)
    # Holding out a large group can leave fewer than k training rows.
    params = params._replace(k=min(params.k, predictor.neighbors.count_available_neighbors(fold.queries)))
    batches = []

    def add_batch(neighborhoods: Neighborhoods) -> None:
        batch_y_true = cast(ClassificationTargets, fold.y_true).take(neighborhoods.query_indices)
        for y_train, output, y_true in targets.pair_outputs(neighborhoods, batch_y_true):
            decisions = decide_classes(
                output.compute_votes(params),
                y_train.prior_counts,
                y_true.codes,
                leave_one_out=False,
                return_probabilities=False,
            )
            priors = y_train.prior[y_true.codes]
            weights = y_true.sample_weights * y_train.get_class_weights(y_true.codes)
            batches.append(np.column_stack([decisions.true_probabilities, priors, weights])[priors > 0])

    predictor.run_vote(fold.queries, add_batch, thread_count, params_list=[params])
    return batches


def _compute_log_losses(vote_fractions: NDArray, priors: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Compute the summed log loss of each candidate share, with a Beta(2, 2) penalty.

    The penalty counts one more row that only the prior predicts, and one that only the neighbours predict, as in
    Laplace's rule of succession. So n test rows without an error give a share of the order of 1 / n, and not 0.
    """
    shares = _CANDIDATE_SHARES
    losses = -np.log(shares * (1 - shares))
    if weights.any():
        probabilities = np.outer(1 - shares, vote_fractions) + np.outer(shares, priors)
        losses -= np.log(probabilities) @ (weights / weights.mean())
    return losses
