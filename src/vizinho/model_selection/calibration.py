"""Cross-conformal calibration: the nonconformity scores of held-out rows, for prediction sets and intervals."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.model_selection.dependence import find_constraints
from vizinho.model_selection.folds import Fold, FoldSampler, make_fold_sampler
from vizinho.model_selection.refit import iter_refitted_folds, with_cost_scoring
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.conformal import SCORE_TOLERANCE, ClassCalibration
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor

#: The maximum number of a model's training rows that are scored.
_MAX_TRAINING_SCORES = 10_000
#: The target number of scores for each class. With 200, a coverage of 0.9 has a standard error of 0.02.
_SUFFICIENT_CLASS_SCORES = 200
#: With many classes, the target is `_MAX_TRAINING_SCORES` divided by their number, but at least this. Twenty scores
#: suffice for a coverage of 0.95.
_MIN_CLASS_SCORES = 20
#: The sample grows by this factor at a time, to find more rows of the classes that have too few scores.
_SAMPLE_GROWTH_FACTOR = 10


class _Scores(NamedTuple):
    """The nonconformity scores of some rows."""

    #: Of shape (rows, targets).
    values: NDArray[np.float64]
    #: The rows' encoded targets.
    y_true: NDArray

    def sort_columns(self) -> NDArray[np.float64]:
        return np.sort(self.values, axis=0)

    def split_by_class(self, class_count: int) -> list[NDArray[np.float64]]:
        """Return the sorted scores of each class, as a column."""
        order = np.lexsort((self.values[:, 0], self.y_true))
        stops = np.cumsum(np.bincount(self.y_true, minlength=class_count))
        return np.split(self.values[order], stops[:-1])


def ensure_calibrated(predictor: Predictor, thread_count: int) -> Predictor:
    """Return `predictor` with its calibration scores, and compute them if it has none."""
    if predictor.calibration is not None:
        return predictor
    predictor.require_single_output(Message("Calibration"))
    predictor.neighbors.require_features(Message("Calibration"))
    predictor = prepare_for_calibration(predictor)

    # An embedding is expensive to retrain, and its fold sampler already uses rows that its networks held out. A time
    # series is always refitted, because only forecasts from several origins measure its drift.
    is_time_series = predictor.constraints is not None and predictor.constraints.times is not None
    needs_refits = is_time_series or not predictor.transformer.overfits_training_rows
    folds = iter_refitted_folds(_make_refit_template(predictor), thread_count) if needs_refits else ()
    folds_with_samplers = ((fold, make_fold_sampler(fold.predictor, thread_count)) for fold in folds)
    return compute_calibration(
        predictor, make_fold_sampler(predictor, thread_count), folds_with_samplers, thread_count
    )


def prepare_for_calibration(predictor: Predictor) -> Predictor:
    """Return `predictor` with its split constraints resolved, and with the nonconformity score that suits them."""
    constraints = find_constraints(Dataset.from_predictor(predictor))
    targets = predictor.targets if constraints.times is None else predictor.targets.as_time_series()
    return replace(predictor, constraints=constraints, targets=targets)


def compute_calibration(
    predictor: Predictor,
    sample_folds: FoldSampler,
    refitted_folds: Iterable[tuple[Fold, FoldSampler]],
    thread_count: int,
) -> Predictor:
    """Return `predictor` with estimates of the nonconformity scores that it would give to new rows.

    A model's scores on its training rows are optimistically biased. A refitted model's scores on its test rows are
    unbiased, but on a different scale, since it has its own k and distance. Quantile mapping combines both: each test
    score is ranked among the refitted model's training scores, and replaced by the training score of `predictor` at
    the same quantile.

    `sample_folds` samples the training rows of `predictor`, and each of `refitted_folds` has a sampler for its own.
    """
    reference = _score_folds(predictor, sample_folds(_MAX_TRAINING_SCORES), thread_count)
    fold_scores = []
    for fold, sample_inner_folds in refitted_folds:
        training_scores = _score_folds(predictor, sample_inner_folds(_MAX_TRAINING_SCORES), thread_count)
        fold_scores.append((_score_folds(predictor, [fold], thread_count), training_scores))

    calibration = reference.sort_columns()
    if fold_scores:
        mapped_scores = [
            _map_quantiles(test_scores.values, training_scores.sort_columns(), calibration)
            for test_scores, training_scores in fold_scores
        ]
        calibration = np.sort(np.vstack(mapped_scores), axis=0)
    class_calibration = None
    if predictor.targets.calibrates_by_class:
        class_references = _score_rare_classes(predictor, reference, sample_folds, thread_count)
        correct_bias = partial(_map_quantiles, source=reference.sort_columns(), reference=calibration)
        class_calibration = _calibrate_classes(class_references, fold_scores, correct_bias)
    return replace(predictor, calibration=calibration, class_calibration=class_calibration)


def _make_refit_template(predictor: Predictor) -> Predictor:
    """Return `predictor` with the `fit_params` that the calibration folds are refitted with."""
    if not predictor.targets.calibrates_by_class:
        # The classifiers of format versions 1 and 2 selected k by their costs.
        predictor = with_cost_scoring(predictor)
    # The scores do not depend on the prior vote.
    return replace(predictor, fit_params=predictor.fit_params._replace(has_prior_vote=False))


def _get_sufficient_score_count(class_count: int) -> int:
    """Return the number of scores that each class should have."""
    return max(_MIN_CLASS_SCORES, min(_SUFFICIENT_CLASS_SCORES, _MAX_TRAINING_SCORES // class_count))


def _score_rare_classes(
    predictor: Predictor, scores: _Scores, sample_folds: FoldSampler, thread_count: int
) -> list[NDArray[np.float64]]:
    """Split the `scores` of a sample of the training rows by class, and score larger samples of the rare classes."""
    targets = cast(ClassificationTargets, predictor.targets)
    class_scores = scores.split_by_class(targets.class_count)
    target_counts = np.minimum(targets.class_sizes, _get_sufficient_score_count(targets.class_count))
    sample_size = _MAX_TRAINING_SCORES
    while sample_size < targets.class_sizes.sum():
        is_rare = np.array([len(values) for values in class_scores]) < target_counts
        if not is_rare.any():
            break
        sample_size *= _SAMPLE_GROWTH_FACTOR
        folds = (
            fold.take(np.flatnonzero(is_rare[fold.y_true.encoded])) for fold in sample_folds(sample_size)
        )
        rare_scores = _score_folds(predictor, folds, thread_count).split_by_class(targets.class_count)
        for code in np.flatnonzero(is_rare):
            class_scores[code] = rare_scores[code]
    return class_scores


def _calibrate_classes(
    references: list[NDArray[np.float64]],
    fold_scores: list[tuple[_Scores, _Scores]],
    correct_bias: Callable[[NDArray], NDArray],
) -> ClassCalibration:
    """Apply the quantile mapping of `compute_calibration` within each class.

    `references` has the final model's sorted training scores of each class. `fold_scores` has the test scores and the
    training scores of each refitted model.

    A large table is refitted on few folds, which may test too few rows of a class. That class uses its training
    scores, raised by `correct_bias`, which maps the training scores of all classes to their unbiased scores.
    """
    class_count = len(references)
    mapped_scores = [[np.empty((0, 1))] for _ in references]
    for test_scores, training_scores in fold_scores:
        class_test_scores = test_scores.split_by_class(class_count)
        class_training_scores = training_scores.split_by_class(class_count)
        for code, reference in enumerate(references):
            mapped = _map_quantiles(class_test_scores[code], class_training_scores[code], reference)
            mapped_scores[code].append(mapped)

    class_scores = []
    for reference, parts in zip(references, mapped_scores, strict=True):
        mapped = np.vstack(parts)
        is_sufficient = len(mapped) >= min(len(reference), _get_sufficient_score_count(class_count))
        if is_sufficient:
            class_scores.append(mapped)
        else:
            class_scores.append(np.maximum(reference, correct_bias(reference)))
    return ClassCalibration.from_class_scores(class_scores)


def _map_quantiles(scores: NDArray, source: NDArray, reference: NDArray) -> NDArray[np.float64]:
    """Replace each score by the value of `reference` at the quantile that it has in `source`.

    All arrays have one column for each target. The columns of `source` and `reference` are sorted.
    """
    if not len(reference):
        return scores
    source_ranks = [
        np.searchsorted(source_column, score_column + SCORE_TOLERANCE, "right")
        for source_column, score_column in zip(source.T, scores.T, strict=True)
    ]
    ranks = (np.column_stack(source_ranks) + 1) * len(reference) // (len(source) + 1)
    mapped = np.take_along_axis(reference, np.minimum(ranks, len(reference) - 1), 0)
    # A score above all of `source` has no quantile, so it is never decreased.
    return np.where(ranks < len(reference), mapped, np.maximum(mapped, scores))


def _score_folds(predictor: Predictor, folds: Iterable[Fold], thread_count: int) -> _Scores:
    """Score the queries of `folds`. `predictor` gives only the shape of the targets, since there may be no query."""
    values = [np.empty((0, predictor.targets.target_count))]
    y_true = [predictor.targets.encoded[:0]]
    for fold in folds:
        if len(fold.queries):
            values.append(_score_test_rows(fold, thread_count))
            y_true.append(fold.y_true.encoded)
    return _Scores(np.vstack(values), np.concatenate(y_true))


def _score_test_rows(fold: Fold, thread_count: int) -> NDArray[np.float64]:
    """Return the nonconformity scores of the queries of `fold`, with k limited to the available neighbours."""
    predictor = fold.predictor
    max_k = predictor.neighbors.count_available_neighbors(fold.queries)
    if max_k < predictor.voting_params.k:
        predictor = predictor.with_k(max_k)
    return predictor.compute_nonconformity(fold.queries, fold.y_true, thread_count)
