"""`model.condense()`: a model on a subset of the training rows, with its effect on the held-out error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.metric_learning.prototypes import resolve_row_budget, select_condensed_rows
from vizinho.model_selection.calibration import compute_calibration, prepare_for_calibration
from vizinho.model_selection.folds import Fold, FoldSampler, make_fold_sampler
from vizinho.model_selection.n_neighbors import select_n_neighbors
from vizinho.model_selection.prior_vote import fit_prior_vote
from vizinho.model_selection.refit import iter_refitted_folds, with_cost_scoring
from vizinho.model_selection.scoring import Scorer, make_scorer
from vizinho.model_selection.sweep import score_fold
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import Condensation
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.neighbor_index import NeighborIndex


class _CondensedModel(NamedTuple):
    predictor: Predictor
    #: Tests `predictor` on the rows of the full dataset.
    sample_folds: FoldSampler
    #: The indices of its rows in the full dataset.
    row_indices: NDArray[np.intp]


def condense_predictor(predictor: Predictor, size: int | float, thread_count: int) -> Predictor:
    """Return a calibrated predictor on at most `size` rows, which is a row count or a fraction.

    Its `condensation` has the errors before and after, measured in folds that repeat the fit and the condensing.
    """
    if predictor.condensation is not None:
        raise ValueError(
            Message("This model is condensed already. Condense the full model to the size you want.")
        )
    predictor.require_single_output("condense")
    predictor.neighbors.require_dense_rows("condense")
    predictor = prepare_for_calibration(predictor)
    max_rows = resolve_row_budget(size, predictor)
    scorer = make_scorer(None, predictor.targets)._replace(applies_costs=True)

    condensed_folds = []
    # The summed losses of the full model and of the condensed one.
    losses = np.zeros(2)
    test_weight_sum = 0.0
    for full_fold in iter_refitted_folds(predictor, thread_count):
        fold_model = _condense_rows(full_fold.predictor, max_rows, thread_count)
        condensed_fold = full_fold._replace(predictor=fold_model.predictor)
        condensed_folds.append((condensed_fold, fold_model.sample_folds))
        losses += [_compute_loss(fold, scorer, thread_count) for fold in (full_fold, condensed_fold)]
        test_weight_sum += full_fold.y_true.sample_weights.sum()
    test_row_count = sum(len(fold.queries) for fold, _ in condensed_folds)
    error_before, error_after = ((losses / test_weight_sum) ** scorer.totals_class.ERROR_EXPONENT).tolist()

    model = _condense_rows(predictor, max_rows, thread_count)
    calibrated = compute_calibration(model.predictor, model.sample_folds, condensed_folds, thread_count)
    kept_indices = predictor.neighbors.to_input_indices(model.row_indices)
    condensation = Condensation(
        kept_indices, predictor.table_row_count, error_before, error_after, test_row_count
    )
    return replace(calibrated, condensation=condensation)


def _condense_rows(predictor: Predictor, max_rows: int, thread_count: int) -> _CondensedModel:
    """Select at most `max_rows` training rows, and the k with which they best predict all the training rows."""
    # Condensing preserves the predicted classes and not the probabilities, so the rows and k must be selected with any
    # `costs` or `threshold` applied.
    predictor = with_cost_scoring(predictor).with_prior_share(0.0)
    dataset = Dataset.from_predictor(predictor)
    row_indices = select_condensed_rows(predictor, dataset, max_rows, thread_count)
    device = predictor.neighbors.local_searcher.device
    neighbors = NeighborIndex.build(
        predictor.transformer, dataset.X_encoded[row_indices], thread_count, device
    )
    targets = predictor.targets
    if max_rows < len(predictor):
        targets = targets.take_representatives(row_indices)

    condensed = Predictor(neighbors, targets, predictor.voting_params, predictor.fit_params)
    sample_folds = make_fold_sampler(condensed, thread_count, dataset, row_indices)
    condensed = select_n_neighbors(condensed, sample_folds, thread_count)
    if condensed.fit_params.has_prior_vote:
        condensed = fit_prior_vote(condensed, sample_folds, thread_count)
    # A sampler's folds use its predictor's k, which has just changed.
    sample_folds = make_fold_sampler(condensed, thread_count, dataset, row_indices)
    return _CondensedModel(condensed, sample_folds, row_indices)


def _compute_loss(fold: Fold, scorer: Scorer, thread_count: int) -> float:
    return score_fold(fold, [fold.predictor.voting_params], scorer, thread_count).compute_loss()
