"""`auto_fit`'s model search, and the nested cross-validation that estimates the error of its result.

The search has three stages:

1. For a time series, select the cycles and the trend.
2. Select a *plain* model with `tune`: one whose metric is not the learned embedding.
3. Train the embedding, and select it if it is significantly better than the plain model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import clone

from vizinho.estimators.base import set_fitted
from vizinho.estimators.inputs import read_dataset
from vizinho.estimators.supervised import KNNEstimator, resolve_prior_vote
from vizinho.estimators.tuning import TuningResult, make_cv_results, tune
from vizinho.i18n.progress import ProgressCallback
from vizinho.jit.threads import resolve_thread_count
from vizinho.model_selection.comparison import (
    DistanceCandidate,
    EncodingCandidate,
    compare_distances,
    compare_encodings,
)
from vizinho.model_selection.dependence import find_constraints
from vizinho.model_selection.folds import make_fold_sampler
from vizinho.model_selection.n_neighbors import COARSE_K_VALUES, make_coarse_settings
from vizinho.model_selection.prior_vote import fit_prior_vote
from vizinho.model_selection.refit import LEARNING_FOLD_COUNT, build_predictor
from vizinho.model_selection.rolling_splits import make_rolling_splits
from vizinho.model_selection.score_table import ScoreTable
from vizinho.model_selection.scoring import Scorer, make_selection_scorer
from vizinho.model_selection.splits import make_holdout_splits, make_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import FitParams, SplitConstraints
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams, resolve_weighting
from vizinho.preprocessing.columns import InputColumn
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.tables import InputTable
from vizinho.validation.evaluation import Evaluation
from vizinho.validation.naive_forecasts import LAST_VALUE_COLUMN, forecast_for_split
from vizinho.validation.outcomes import pool_fold_outcomes
from vizinho.workflow.candidates import (
    DEFAULT_WEIGHTINGS,
    SearchSpace,
    SelectedModel,
    get_distance_family,
)
from vizinho.workflow.evaluation import compute_outcomes
from vizinho.workflow.time_candidates import (
    TimeParams,
    is_phase_only,
    list_time_candidates,
    make_time_params,
)

#: Up to `_MAX_ROWS_FOR_FOLDS` rows, the error is estimated with this many outer folds.
_OUTER_FOLD_COUNT = 5
_MAX_ROWS_FOR_FOLDS = 4_000
#: A larger table is tested on a holdout set of at most about this many rows.
MAX_TEST_ROWS = 10_000
#: Up to this many rows, `tune` uses leave-one-out. Above it, a holdout set of at most `_MAX_VALIDATION_ROWS`.
_MAX_ROWS_FOR_LEAVE_ONE_OUT = 16_000
_MAX_VALIDATION_ROWS = 5_000

#: With fewer rows, the raw time is used, without cycles or a trend.
_MIN_ROWS_FOR_TIME_SEARCH = 6
#: The cycles and the trend of a larger table are selected on a sample of this size.
_MAX_ROWS_FOR_TIME_SEARCH = 16_000

#: The indices of the training rows and of the test rows.
type _OuterSplit = tuple[NDArray, NDArray]


class EvaluatedModel(NamedTuple):
    """The selected model, fitted on all the rows, and its error on rows that the selection did not use."""

    selected: SelectedModel
    evaluation: Evaluation | None = None


class TrainingData(NamedTuple):
    """The arguments of an estimator's `fit`."""

    X: TableLike
    y: InputColumn
    constraints: SplitConstraints
    sample_weight: NDArray[np.float64] | None = None

    @property
    def row_count(self) -> int:
        """The number of rows with a positive weight. The others are excluded from the fit and its error."""
        if self.sample_weight is None:
            return self.y.row_count
        return int(np.count_nonzero(self.sample_weight))

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The keyword arguments for `fit` and `tune`, whose `groups` also accepts `SplitConstraints`."""
        return {"X": self.X, "y": self.y, "groups": self.constraints, "sample_weight": self.sample_weight}

    def take(self, row_indices: NDArray) -> "TrainingData":
        sample_weight = None if self.sample_weight is None else self.sample_weight[row_indices]
        X = InputTable(self.X).take(row_indices)
        return TrainingData(X, self.y.take(row_indices), self.constraints.take(row_indices), sample_weight)

    def encode(self, estimator: KNNEstimator) -> Dataset:
        """Return the rows as `estimator` reads them."""
        thread_count = resolve_thread_count(estimator.n_jobs)
        return read_dataset(
            estimator, self.X, self.y, thread_count, groups=self.constraints, sample_weight=self.sample_weight
        )


@dataclass(frozen=True)
class ModelSearch:
    """Selects parameters from `space`. `estimator` supplies all the others."""

    estimator: KNNEstimator
    space: SearchSpace
    #: If set, the selected model is condensed to this size, in each outer fold too.
    condensed_size: int | float | None = None
    #: If set, the selected model is calibrated, and its sets or intervals are evaluated at this coverage.
    coverage: float | None = None
    #: Whether the final search on a small table also scores the training rows.
    return_train_score: bool = False

    def select_model(self, data: TrainingData, report_progress: ProgressCallback) -> EvaluatedModel:
        """Run the search on all the rows, without estimating the error."""
        selected = self._search_all_stages(data, report_progress, is_final=True)
        return EvaluatedModel(self._postprocess_model(selected))

    def select_and_evaluate(
        self, data: TrainingData, dataset: Dataset, report_progress: ProgressCallback
    ) -> EvaluatedModel:
        """Estimate the error by running the whole search without each outer fold, then fit on all the rows.

        `dataset` holds the same rows as `data`, and determines the folds.
        """
        if data.sample_weight is not None:
            # Equal rows are assigned to folds in order of weight, and so independently of their order in the table.
            targets = dataset.targets.with_rows(dataset.targets.encoded, data.sample_weight)
            dataset = replace(dataset, targets=targets).exclude_zero_weight_rows()
        splits = _make_outer_splits(dataset, self.space.min_k)
        if not splits:
            return self.select_model(data, report_progress)
        # After a single holdout split, its selected parameters are refitted. After several, the search runs again.
        repeats_search = len(splits) > 1
        search_count = len(splits) + 1 if repeats_search else len(splits)

        outcomes = []
        for index, split in enumerate(splits):
            report_fold = _scale_progress(report_progress, index, search_count)
            selected, outcome = self._evaluate_split(
                data, dataset, split, report_fold, is_final=not repeats_search
            )
            outcomes.append(outcome)
        if repeats_search:
            report_final = _scale_progress(report_progress, len(splits), search_count)
            selected = self._search_all_stages(data, report_final, is_final=True)
        else:
            selected.model.fit(**data.fit_arguments)

        evaluation = _pool_split_outcomes(outcomes, dataset, splits, selected.model.fitted_.targets, selected)
        return EvaluatedModel(self._postprocess_model(selected), evaluation)

    def evaluate(self, data: TrainingData) -> Evaluation | None:
        """Estimate the error without fitting a final model. Return None if there are too few rows."""
        dataset = data.encode(self.estimator).exclude_zero_weight_rows()
        splits = _make_outer_splits(dataset, self.space.min_k)
        if not splits:
            return None
        outcomes = []
        for split in splits:
            selected, outcome = self._evaluate_split(
                data, dataset, split, lambda fraction: None, is_final=False
            )
            outcomes.append(outcome)
        return _pool_split_outcomes(outcomes, dataset, splits, dataset.targets, selected)

    def _evaluate_split(
        self,
        data: TrainingData,
        dataset: Dataset,
        split: _OuterSplit,
        report_progress: ProgressCallback,
        *,
        is_final: bool,
    ) -> tuple[SelectedModel, pl.DataFrame]:
        """Run the search on the training rows of `split`, and return its result with the outcomes of the test rows."""
        train, test = split
        train_data = data.take(dataset.to_input_indices(train))
        selected = self._search_all_stages(train_data, report_progress, is_final=is_final)
        X_test, y_test, _, test_weights = data.take(dataset.to_input_indices(test))
        model = self._postprocess_model(selected).model
        outcomes = compute_outcomes(model, X_test, y_test, self.coverage, test_weights)
        if LAST_VALUE_COLUMN not in outcomes:
            # The times of a series need not be one of the model's features.
            outcomes = outcomes.with_columns(forecast_for_split(dataset, train, test))
        return selected, outcomes

    def _search_all_stages(
        self, data: TrainingData, report_progress: ProgressCallback, *, is_final: bool
    ) -> SelectedModel:
        """Run the search on `data`. `is_final` is True for the search whose result is returned to the user."""
        space = self.space
        estimator = select_time_params(self.estimator, space, data)
        if estimator.n_neighbors != self.estimator.n_neighbors:
            # The naive forecast (k = 1) was selected. It is the same under every metric, so there is nothing to search.
            selected = self._fit_first_setting(estimator, data)
        elif not space.metrics:
            if data.row_count <= max(2, space.min_k):
                return self._fit_embedding_without_search(estimator, data)
            dataset = data.encode(estimator).exclude_zero_weight_rows()
            selected = self._search_embedding(estimator, dataset, None, report_progress)
        elif space.embedding_params is None or data.row_count < max(
            space.min_embedding_rows, space.min_k + 1
        ):
            return self._search_metrics(estimator, data, report_progress, is_final)
        else:
            plain = self._search_metrics(estimator, data, _scale_progress(report_progress, 0, 2), is_final)
            dataset = Dataset.from_predictor(plain.model.fitted_)
            selected = self._search_embedding(
                estimator, dataset, plain, _scale_progress(report_progress, 1, 2)
            )
        report_progress(1)
        return selected

    def _search_metrics(
        self, estimator: KNNEstimator, data: TrainingData, report_progress: ProgressCallback, is_final: bool
    ) -> SelectedModel:
        """Select the metric, k and the weighting with `tune`."""
        grid = self.space.grid
        has_one_setting = "n_neighbors" in grid and all(len(values) == 1 for values in grid.values())
        if has_one_setting or data.row_count <= self.space.min_k:
            return self._fit_first_setting(estimator, data)

        options: dict[str, Any] = {**grid, **data.fit_arguments}
        if DistanceParams.from_params(estimator.get_params()).learns_weights:
            options["cv"] = LEARNING_FOLD_COUNT
            is_small = data.row_count <= _MAX_ROWS_FOR_FOLDS
        else:
            options["cv"] = "loo"
            is_small = data.row_count <= _MAX_ROWS_FOR_LEAVE_ONE_OUT
        can_score_training_rows = is_small
        if not is_small:
            options["cv"] = make_holdout_splits(data.encode(estimator), _MAX_VALIDATION_ROWS)
        elif options["cv"] == "loo" and data.constraints.times is not None:
            options["cv"] = _make_forecast_splits(data.encode(estimator))
            # There are many rolling splits, and each would score all its training rows, so the limit is lower.
            can_score_training_rows = data.row_count <= _MAX_ROWS_FOR_FOLDS
        if is_phase_only(estimator.cycles):
            # The rolling splits favour a small k, because a test row's phase may have training rows on only one side. A
            # row in a later cycle has them on both sides, so take the largest k within one standard error of the best.
            options["select"] = "one_se"
            # The automatic range ends just above the best k, and so before the largest one that is as good.
            options.setdefault("n_neighbors", COARSE_K_VALUES)
        return_train_score = self.return_train_score and is_final and can_score_training_rows
        tuning = tune(estimator, return_train_score=return_train_score, progress=report_progress, **options)
        return SelectedModel(tuning.best_estimator_, tuning, searched_params=tuning.cv_results_["params"])

    def _search_embedding(
        self,
        estimator: KNNEstimator,
        dataset: Dataset,
        plain: SelectedModel | None,
        report_progress: ProgressCallback,
    ) -> SelectedModel:
        """Select the embedding's k and weighting, unless it is not significantly better than the `plain` model."""
        candidates = self._list_distance_candidates(estimator, dataset, plain)
        scorer = make_selection_scorer(estimator.scoring, dataset.targets)
        thread_count = resolve_thread_count(estimator.n_jobs)
        selection, transformer = compare_distances(dataset, candidates, scorer, thread_count, report_progress)
        selected_index, results = selection
        candidate = candidates[selected_index]._replace(transformer=transformer)
        scores = results[selected_index].make_score_table(scorer)
        if plain is None:
            tuning = _fit_best_setting(estimator, dataset, candidate, scores, scorer)
            if len(candidate.settings) == 1:
                return SelectedModel(tuning.best_estimator_)
            return SelectedModel(tuning.best_estimator_, tuning, None, tuning.cv_results_["params"])

        # If two candidates are of one family, the loss is that of the selected one, or else that of the later one.
        family_losses = {
            get_distance_family(candidates[index].distance).value: results[index].compute_mean_loss()
            for index in (*results, selected_index)
        }
        if selected_index == 0:
            return plain._replace(family_losses=family_losses)
        tuning = _fit_best_setting(estimator, dataset, candidate, scores, scorer)
        searched_params = [*plain.searched_params, *tuning.cv_results_["params"]]
        return SelectedModel(tuning.best_estimator_, tuning, family_losses, searched_params)

    def _list_distance_candidates(
        self, estimator: KNNEstimator, dataset: Dataset, plain: SelectedModel | None
    ) -> list[DistanceCandidate]:
        """Return the candidates in ascending order of complexity."""
        distance = DistanceParams.from_params({**vars(estimator), **(self.space.embedding_params or {})})
        embedding = DistanceCandidate(distance, self._make_settings(distance, len(dataset)))
        if plain is None:
            return [embedding]

        # Remove the prior vote, which the embedding candidate does not have yet.
        predictor = plain.model.fitted_.with_prior_share(0.0)
        distance = predictor.fit_params.distance
        tuned = DistanceCandidate(distance, [predictor.voting_params], predictor.transformer)
        other_settings = self._make_settings(distance, len(dataset))
        if dataset.targets.class_count and not estimator.scoring:
            # A k that was selected by accuracy can give poor probabilities. The comparison uses the Brier loss, so the
            # plain distance also competes with the k that suits that loss.
            return [tuned, tuned._replace(settings=other_settings), embedding]
        # The embedding is scored at its best k, so the plain distance is too. If it wins, it keeps the tuned k.
        return [tuned._replace(settings=[*tuned.settings, *other_settings]), embedding]

    def _make_settings(self, distance: DistanceParams, row_count: int) -> list[VotingParams]:
        """Return the combinations of k and the weighting at which `distance` is compared with other distances."""
        default_weights = ["auto"] if distance.uses_embedding else DEFAULT_WEIGHTINGS
        weights = self.space.user_grid.get("weights", default_weights)
        weightings = [resolve_weighting(value, distance.metric) for value in weights]
        return make_coarse_settings(row_count, weightings, self.space.user_grid.get("n_neighbors"))

    def _fit_first_setting(self, estimator: KNNEstimator, data: TrainingData) -> SelectedModel:
        """Fit `estimator` with the first value of each parameter in the grid."""
        params = {name: values[0] for name, values in self.space.grid.items()}
        return SelectedModel(clone(estimator).set_params(**params).fit(**data.fit_arguments))

    def _fit_embedding_without_search(self, estimator: KNNEstimator, data: TrainingData) -> SelectedModel:
        params = dict(self.space.embedding_params or {})
        for name in "n_neighbors", "weights":
            params[name] = self.space.user_grid.get(name, ["auto"])[0]
        return SelectedModel(clone(estimator).set_params(**params).fit(**data.fit_arguments))

    def _postprocess_model(self, selected: SelectedModel) -> SelectedModel:
        """Condense and calibrate the model, if that was requested."""
        model = selected.model
        if self.condensed_size is not None:
            model = model.condense(self.condensed_size)
        if self.coverage is not None:
            model = model.calibrate()
        return selected._replace(model=model)


def select_time_params(estimator: KNNEstimator, space: SearchSpace, data: TrainingData) -> KNNEstimator:
    """Return `estimator` with the cycles and the trend that forecast best, and k = 1 for the naive forecast."""
    cycle_candidates = space.cycle_candidates
    if not cycle_candidates:
        return estimator

    def clone_with(params: TimeParams) -> KNNEstimator:
        return clone(estimator).set_params(**params)

    if data.sample_weight is not None:
        data = data.take(np.flatnonzero(data.sample_weight))
    reference = data.encode(clone_with({"cycles": cycle_candidates[0]}))
    if not space.search_time_params or data.row_count < _MIN_ROWS_FOR_TIME_SEARCH:
        return clone_with(make_time_params(reference, cycle_candidates[0]))

    distance = DistanceParams.from_params({"metric": "manhattan", "scale": estimator.scale})
    # Explicit scales have no entries for the features of a cycle.
    include_cycles = not distance.has_explicit_scales
    # The naive forecast needs k = 1 and a plain, unweighted distance, so the user's options must allow both.
    include_naive_forecast = (
        bool(space.metrics) and "n_neighbors" not in space.user_grid and estimator.feature_weights is None
    )
    candidates = list_time_candidates(
        reference,
        cycle_candidates,
        include_cycles=include_cycles,
        include_naive_forecast=include_naive_forecast,
    )
    if len(candidates) == 1:
        return clone_with(candidates[0])
    if data.row_count > _MAX_ROWS_FOR_TIME_SEARCH:
        row_indices = reference.sample_indices(_MAX_ROWS_FOR_TIME_SEARCH)
        data = data.take(row_indices)
        reference = reference.take(row_indices)

    encodings = [
        EncodingCandidate(partial(data.encode, clone_with(params)), params.get("n_neighbors"))
        for params in candidates
    ]
    weighting = resolve_weighting(estimator.weights, "manhattan")
    thread_count = resolve_thread_count(estimator.n_jobs)
    return clone_with(candidates[compare_encodings(reference, encodings, distance, weighting, thread_count)])


def _fit_best_setting(
    estimator: KNNEstimator,
    dataset: Dataset,
    candidate: DistanceCandidate,
    scores: ScoreTable,
    scorer: Scorer,
) -> TuningResult:
    """Select one of the settings of `candidate` by its `scores`, and index `dataset` with its fitted transformer."""
    distance, settings, transformer = candidate
    assert transformer is not None
    best_index = scores.select_first_sufficient(estimator.scoring)
    best = settings[best_index]
    has_prior_vote = resolve_prior_vote(estimator, distance)
    fit_params = FitParams(distance, best.k, estimator.scoring, has_prior_vote=has_prior_vote)
    thread_count = resolve_thread_count(estimator.n_jobs)
    predictor = build_predictor(
        transformer, dataset, fit_params, best.weighting, thread_count, estimator.device
    )
    if has_prior_vote:
        sample_folds = make_fold_sampler(predictor, thread_count, dataset)
        predictor = fit_prior_vote(predictor, sample_folds, thread_count)

    all_params = [
        {"metric": distance.metric, "n_neighbors": setting.k, "weights": setting.weighting}
        for setting in settings
    ]
    model = clone(estimator).set_params(**(distance._asdict() | all_params[best_index]))
    set_fitted(model, predictor)
    cv_results = make_cv_results(all_params, scores)
    return TuningResult(
        model, best_index, cv_results, scorer.name, len(scores.fold_scores), scorer.uses_class_weights
    )


def _make_forecast_splits(dataset: Dataset) -> list[tuple[NDArray, NDArray]]:
    """Return the rolling splits of the rows with a positive weight, as indices into all the rows of `dataset`."""
    dataset = dataset.exclude_zero_weight_rows()
    return [
        (
            dataset.to_input_indices(split.get_train_indices(len(dataset))),
            dataset.to_input_indices(split.test),
        )
        for split in make_rolling_splits(dataset)
    ]


def _make_outer_splits(dataset: Dataset, min_training_rows: int) -> list[_OuterSplit]:
    """Return the splits that estimate the error, or none if one of them has fewer than `min_training_rows`."""
    row_count = len(dataset)
    if row_count < 2:
        return []
    if row_count <= _MAX_ROWS_FOR_FOLDS:
        splits = list(make_splits(dataset, _OUTER_FOLD_COUNT))
    else:
        splits = make_holdout_splits(dataset, MAX_TEST_ROWS)
    index_pairs = [(split.get_train_indices(row_count), split.test) for split in splits]
    return index_pairs if all(len(train) >= min_training_rows for train, _ in index_pairs) else []


def _pool_split_outcomes(
    outcomes: Sequence[pl.DataFrame],
    dataset: Dataset,
    splits: Sequence[_OuterSplit],
    targets: Targets,
    selected: SelectedModel,
) -> Evaluation:
    """Pool the `outcomes` of `splits` into one evaluation. `selected` shows whether the model was tuned."""
    constraints = find_constraints(dataset).take(np.concatenate([test for _, test in splits]))
    is_tuned = selected.tuning is not None
    return pool_fold_outcomes(outcomes, targets, constraints, row_count=len(dataset), is_tuned=is_tuned)


def _scale_progress(report_progress: ProgressCallback, step_index: int, step_count: int) -> ProgressCallback:
    """Return a callback for one of `step_count` equal steps, which reports its progress as a fraction of them all."""
    return lambda fraction: report_progress((step_index + fraction) / step_count)
