"""Folds: a predictor together with test queries whose targets it was not trained on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.metric_learning.time_trend import add_time_trend
from vizinho.model_selection.dependence import resolve_constraints
from vizinho.model_selection.splits import LeaveOneOut, Split, make_network_splits, make_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import FitParams
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.searcher import Queries


class Fold(NamedTuple):
    """A predictor, its test queries, and their targets."""

    predictor: Predictor
    queries: Queries
    y_true: Targets

    def take(self, query_indices: NDArray) -> "Fold":
        """Return the fold with a subset of its queries."""
        return Fold(self.predictor, self.queries.take(query_indices), self.y_true.take(query_indices))


#: A function `sample_folds(size)` that returns folds which test about `size` of a model's training rows. Each row is
#: predicted without itself and without the rows that it depends on.
FoldSampler = Callable[[int], Iterable[Fold]]


def make_test_fold(predictor: Predictor, dataset: Dataset, row_indices: NDArray, thread_count: int) -> Fold:
    """Return a fold that queries `predictor` with rows of `dataset`, as if they were new rows."""
    queries = predictor.transformer.transform(dataset.X_encoded[row_indices], thread_count)
    return Fold(predictor, queries, dataset.targets.take(row_indices))


def make_leave_one_out_fold(predictor: Predictor, row_indices: NDArray) -> Fold:
    """Return a fold that predicts some of the training rows of `predictor`, each from all the others."""
    queries = predictor.neighbors.make_leave_one_out_queries(row_indices)
    return Fold(predictor, queries, predictor.targets.take(row_indices))


def build_scoring_predictor(
    transformer: FeatureTransformer,
    X_encoded: NDArray,
    targets: Targets,
    thread_count: int,
    device: str = "cpu",
) -> Predictor:
    """Index the rows, and return a predictor whose voting parameters are placeholders for `score_fold` to override.

    A trend in time is fitted again on these rows, because `transformer` may have seen the targets of later ones.
    """
    if transformer.schema.has_trend:
        transformer = add_time_trend(
            transformer, Dataset(transformer.schema, X_encoded, targets).learning_sample
        )
    neighbors = NeighborIndex.build(transformer, X_encoded, thread_count, device)
    return Predictor(neighbors, targets, VotingParams(1, "uniform"), FitParams(DistanceParams(), 1))


def make_split_fold(
    transformer: FeatureTransformer, dataset: Dataset, split: Split, thread_count: int
) -> Fold:
    """Index the training rows of `split` with a fitted `transformer`, and return the fold of its test rows."""
    if split.train is None:
        predictor = build_scoring_predictor(transformer, dataset.X_encoded, dataset.targets, thread_count)
        return make_leave_one_out_fold(predictor, split.test)
    y_train = dataset.targets.take_representatives(split.train)
    predictor = build_scoring_predictor(transformer, dataset.X_encoded[split.train], y_train, thread_count)
    return make_test_fold(predictor, dataset, split.test, thread_count)


def iter_network_folds(
    transformer: FeatureTransformer,
    sample: Dataset,
    size: int,
    thread_count: int,
    train_mask: NDArray[np.bool_] | None = None,
) -> Iterator[Fold]:
    """Yield folds with about `size` rows of an embedding's training `sample`, each in the network that held it out.

    Training moves rows towards those with similar targets, so leave-one-out would be optimistically biased. If there
    is a `train_mask`, only those rows of `sample` vote.
    """
    for split_index, split in enumerate(make_network_splits(sample, size)):
        train = split.get_train_indices(len(sample))
        if train_mask is not None:
            train = train[train_mask[train]]
        if len(train):
            split_transformer = transformer.select_split(split_index)
            yield make_split_fold(split_transformer, sample, Split(train, split.test), thread_count)


def make_fold_sampler(
    predictor: Predictor,
    thread_count: int,
    dataset: Dataset | None = None,
    indexed_rows: NDArray | None = None,
) -> FoldSampler:
    """Return a sampler of folds that test `predictor` on rows of `dataset`, by default on its training rows.

    If `predictor` contains only some rows of `dataset`, then `indexed_rows` holds their indices in ascending order.
    """
    if dataset is None:
        dataset = Dataset.from_predictor(predictor)
    if indexed_rows is None:
        indexed_rows = np.arange(len(dataset))
    needs_holdout = predictor.transformer.overfits_training_rows
    iter_folds = _iter_held_out_folds if needs_holdout else _iter_leave_one_out_folds
    return partial(iter_folds, predictor, resolve_constraints(dataset), indexed_rows, thread_count)


def _iter_held_out_folds(
    predictor: Predictor, dataset: Dataset, indexed_rows: NDArray, thread_count: int, size: int
) -> Iterator[Fold]:
    """Implement `make_fold_sampler` for an embedding: test each row in a network that was not trained on it."""
    train_mask = np.isin(dataset.learning_indices, indexed_rows)
    sample = dataset.learning_sample
    for fold in iter_network_folds(predictor.transformer, sample, size, thread_count, train_mask):
        yield fold._replace(predictor=replace(fold.predictor, voting_params=predictor.voting_params))


def _iter_leave_one_out_folds(
    predictor: Predictor, dataset: Dataset, indexed_rows: NDArray, thread_count: int, size: int
) -> Iterator[Fold]:
    """Implement `make_fold_sampler` for other distances: leave out each test row, or its whole group or period."""
    if len(dataset) < 2:
        return
    for train, test in make_splits(dataset, LeaveOneOut(), max_test_rows=size):
        if train is not None:
            # The rows are dependent, so the test rows' groups or period must be removed from the index.
            remaining_rows = np.flatnonzero(np.isin(indexed_rows, train))
            if len(remaining_rows):
                subset = predictor.select_rows(remaining_rows, thread_count)
                yield make_test_fold(subset, dataset, test, thread_count)
            continue

        # A test row that is in the index must be excluded from its own neighbours. Any other is an ordinary query.
        is_indexed = np.ones(len(test), bool)
        if len(indexed_rows) < len(dataset):
            is_indexed = np.isin(test, indexed_rows)
        if is_indexed.any() and len(predictor) > 1:
            yield make_leave_one_out_fold(predictor, np.searchsorted(indexed_rows, test[is_indexed]))
        if not is_indexed.all():
            yield make_test_fold(predictor, dataset, test[~is_indexed], thread_count)
