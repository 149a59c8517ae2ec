"""Cross-validation of a parameter grid, with one neighbour search for each split and distance."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback
from vizinho.model_selection.dependence import resolve_constraints
from vizinho.model_selection.distance_learning import learn_transformer
from vizinho.model_selection.folds import (
    Fold,
    build_scoring_predictor,
    make_leave_one_out_fold,
    make_test_fold,
)
from vizinho.model_selection.n_neighbors import make_settings, search_k_range
from vizinho.model_selection.score_table import ScoreTable
from vizinho.model_selection.scoring import Scorer
from vizinho.model_selection.search import Candidate, CandidateSearch
from vizinho.model_selection.splits import LeaveOneOut, Split, make_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import ClassWeight, Targets
from vizinho.prediction.weighting import VotingParams, Weighting
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.input_checks import check_k


class GridPoint(NamedTuple):
    """The parameters that require their own neighbour search."""

    distance: DistanceParams
    class_weight: ClassWeight | None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], X_encoded: NDArray) -> "GridPoint":
        return cls(DistanceParams.from_params(params, X_encoded), params.get("class_weight"))


class GridScores(NamedTuple):
    """The result of `GridSearch.score_settings`. The tables repeat `settings` for each grid point."""

    settings: list[VotingParams]
    test_scores: ScoreTable
    #: The scores on the training rows, each of which is its own neighbour. None unless they were requested.
    train_scores: ScoreTable | None


@dataclass
class GridSearch:
    """Cross-validates values of k and weightings at several grid points.

    With folds, the transformer is fitted on each fold's training rows. With `LeaveOneOut`, the splits share the
    unsupervised statistics of the whole dataset and their test rows are scored together, but anything that is learned
    from the targets still excludes the test rows.
    """

    dataset: Dataset
    grid_points: Sequence[GridPoint]
    cv: int | LeaveOneOut | list[Split]
    scorer: Scorer
    thread_count: int
    device: str
    seed: int = 0
    return_train_score: bool = False
    report_progress: ProgressCallback | None = None
    #: Fitted transformers, which are reused when the range of k expands.
    #: The key is the grid point's index, followed by the split's index and test size unless the splits share one.
    _transformers: dict[tuple[int, ...], FeatureTransformer] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # With custom splits, only a learned distance needs the constraints.
        has_custom_splits = isinstance(self.cv, list)
        if not has_custom_splits or any(point.distance.needs_targets for point in self.grid_points):
            self.dataset = resolve_constraints(self.dataset)

    def score_settings(self, weightings: Sequence[Weighting], k_values: Sequence[int] | None) -> GridScores:
        """Score every combination of `weightings` and the ascending `k_values`, or the automatic range for None."""
        row_count = len(self.dataset)
        all_splits = self._make_splits(None)
        splits = all_splits
        if self._is_leave_one_out:
            max_k = row_count - 1
        else:
            max_k = min(len(split.get_train_indices(row_count)) for split in all_splits)

        def score_on_sample(settings: list[VotingParams], max_test_rows: int | None) -> ScoreTable:
            # The training scores below must use the splits of the last call.
            nonlocal splits
            is_sampled = max_test_rows is not None and max_test_rows < row_count
            splits = self._make_splits(max_test_rows) if is_sampled else all_splits
            return self._score_test_rows(splits, settings)

        if k_values is None:
            settings, test_scores = search_k_range(
                score_on_sample,
                self.dataset.targets,
                weightings,
                row_count,
                max_k=max_k,
                leave_one_out=self._is_leave_one_out,
            )
        else:
            check_k(k_values[0], max_k, "n_neighbors")
            settings = make_settings([k for k in k_values if k <= max_k], weightings)
            test_scores = score_on_sample(settings, None)
        train_scores = self._score_training_rows(splits, settings) if self.return_train_score else None
        return GridScores(settings, test_scores, train_scores)

    @property
    def _is_leave_one_out(self) -> bool:
        return isinstance(self.cv, LeaveOneOut)

    def _make_splits(self, max_test_rows: int | None) -> list[Split]:
        if isinstance(self.cv, list):
            return self.cv
        return list(make_splits(self.dataset, self.cv, seed=self.seed, max_test_rows=max_test_rows))

    def _score_test_rows(self, splits: list[Split], settings: list[VotingParams]) -> ScoreTable:
        scores = self._score_grid(self._iter_test_folds, splits, settings, finished_count=0)
        if np.isnan(scores.mean_scores).any():
            raise ValueError(
                Message(
                    "{scoring} is undefined on every test fold. Use fewer folds, or another scoring.",
                    scoring=self.scorer.name,
                )
            )
        return scores

    def _score_training_rows(self, splits: list[Split], settings: list[VotingParams]) -> ScoreTable:
        finished_count = len(self.grid_points) * sum(len(split.test) for split in splits)
        return self._score_grid(self._iter_training_folds, splits, settings, finished_count)

    def _score_grid(
        self,
        iter_folds: Callable[[int, list[Split]], Iterator[Fold]],
        splits: list[Split],
        settings: list[VotingParams],
        finished_count: int,
    ) -> ScoreTable:
        """Score `settings` at every grid point. Progress is counted in queries, starting from `finished_count`."""
        query_count = sum(len(split.test) for split in splits)
        if self.return_train_score:
            query_count += sum(len(_get_scored_training_rows(split)) for split in splits)
        total_count = len(self.grid_points) * query_count

        def count_queries(batch_size: int) -> None:
            nonlocal finished_count
            finished_count += batch_size
            if self.report_progress is not None:
                self.report_progress(finished_count / total_count)

        candidates = [
            Candidate(partial(iter_folds, point_index, splits), settings)
            for point_index in range(len(self.grid_points))
        ]
        search = CandidateSearch(self.scorer, self.thread_count, count_queries)
        return search.score_all(candidates, pooled=self._is_leave_one_out)

    def _iter_test_folds(self, point_index: int, splits: list[Split]) -> Iterator[Fold]:
        for split, predictor in zip(splits, self._iter_predictors(point_index, splits), strict=True):
            if split.train is None:
                yield make_leave_one_out_fold(predictor, split.test)
            else:
                yield make_test_fold(predictor, self.dataset, split.test, self.thread_count)

    def _iter_training_folds(self, point_index: int, splits: list[Split]) -> Iterator[Fold]:
        for split, predictor in zip(splits, self._iter_predictors(point_index, splits), strict=True):
            yield make_test_fold(predictor, self.dataset, _get_scored_training_rows(split), self.thread_count)

    def _iter_predictors(self, point_index: int, splits: list[Split]) -> Iterator[Predictor]:
        """Yield each split's predictor at one grid point."""
        distance, class_weight = self.grid_points[point_index]
        targets = self.dataset.targets.with_class_weight(class_weight)
        shares_transformer = self._is_leave_one_out and not distance.needs_targets
        predictor = None
        for split_index, split in enumerate(splits):
            key = (point_index,) if shares_transformer else (point_index, split_index, len(split.test))
            if key not in self._transformers:
                self._transformers[key] = self._fit_transformer(distance, targets, split)
            shares_predictor = shares_transformer and split.train is None
            if predictor is None or not shares_predictor:
                predictor = self._build_predictor(self._transformers[key], targets, split)
            yield predictor

    def _fit_transformer(
        self, distance: DistanceParams, targets: Targets, split: Split
    ) -> FeatureTransformer:
        dataset = replace(self.dataset, targets=targets)
        if self._is_leave_one_out and not distance.needs_targets:
            return learn_transformer(dataset, distance, self.thread_count)
        training_rows = dataset.take(split.get_train_indices(len(dataset)))
        if self._is_leave_one_out:
            return learn_transformer(dataset, distance, self.thread_count, labeled_rows=training_rows)
        return learn_transformer(training_rows, distance, self.thread_count)

    def _build_predictor(self, transformer: FeatureTransformer, targets: Targets, split: Split) -> Predictor:
        X_train = self.dataset.X_encoded
        if split.train is not None:
            X_train = X_train[split.train]
            # Folds that replace leave-one-out keep the class priors of the whole dataset.
            take_targets = targets.take_representatives if self._is_leave_one_out else targets.take
            targets = take_targets(split.train)
        return build_scoring_predictor(transformer, X_train, targets, self.thread_count, self.device)


def _get_scored_training_rows(split: Split) -> NDArray[np.intp]:
    """Return the rows behind the training score. In leave-one-out, the test rows are training rows too."""
    return split.test if split.train is None else split.train
