"""The candidates that `auto_fit` compares with `CandidateSearch.select_simplest`: distances, and feature encodings."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from vizinho.i18n.progress import ProgressCallback
from vizinho.metric_learning.feature_weights import learn_weights
from vizinho.metric_learning.time_trend import add_time_trend
from vizinho.model_selection.dependence import find_constraints, resolve_constraints
from vizinho.model_selection.distance_learning import learn_transformer
from vizinho.model_selection.folds import Fold, make_split_fold
from vizinho.model_selection.n_neighbors import make_coarse_settings
from vizinho.model_selection.rolling_splits import make_rolling_splits
from vizinho.model_selection.scoring import Scorer, make_selection_scorer
from vizinho.model_selection.search import Candidate, CandidateSearch, Selection, sort_test_rows
from vizinho.model_selection.splits import NETWORK_COUNT, Split, make_network_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.weighting import VotingParams, Weighting
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.pipeline import fit_transformer
from vizinho.preprocessing.transformer import FeatureTransformer

#: Distances are compared on at most this many test rows of each split.
_MAX_TEST_ROWS_PER_SPLIT = 1_500
#: From this many independent rows on, `_LARGE_SAMPLE_SPLIT_COUNT` splits are precise enough.
_LARGE_SAMPLE_SIZE = 6_000
_LARGE_SAMPLE_SPLIT_COUNT = 2
#: In a fold, column weights are trained for this fraction of the usual steps, which gives most of the improvement.
_FOLD_STEP_FRACTION = 0.3


class DistanceCandidate(NamedTuple):
    """A distance for `compare_distances`, with the settings to score."""

    distance: DistanceParams
    settings: Sequence[VotingParams]
    #: Its transformer for the whole dataset, if that is fitted already.
    transformer: FeatureTransformer | None = None


class EncodingCandidate(NamedTuple):
    """An encoding of the rows for `compare_encodings`, with its k, or None to score a coarse grid of k."""

    read_dataset: Callable[[], Dataset]
    k: int | None


def compare_distances(
    dataset: Dataset,
    candidates: Sequence[DistanceCandidate],
    scorer: Scorer,
    thread_count: int,
    report_progress: ProgressCallback,
) -> tuple[Selection, FeatureTransformer]:
    """Select one of `candidates`, which are in ascending order of complexity, and also return its transformer.

    The test rows are those that the networks of an embedding hold out, so an embedding is trained only once.
    """
    dataset = resolve_constraints(dataset)
    sample = dataset.learning_sample
    splits = _make_distance_splits(sample)

    @cache
    def get_transformer(index: int) -> FeatureTransformer:
        distance, _, transformer = candidates[index]
        if transformer is not None:
            return transformer
        return learn_transformer(dataset, distance, thread_count, progress=report_progress)

    def iter_folds(index: int) -> Iterator[Fold]:
        distance = candidates[index].distance
        for split_index, split in enumerate(splits):
            if distance.learns_weights:
                transformer = _learn_fold_weights(sample, distance, split, thread_count)
            else:
                transformer = get_transformer(index).select_split(split_index)
            yield make_split_fold(transformer, sample, split, thread_count)

    # One thread adds the batches in a fixed order, so the reported losses are reproducible to the last bit.
    selection = CandidateSearch(scorer, thread_count=1).select_simplest(
        [
            Candidate(partial(iter_folds, index), settings, allows_early_stopping=not distance.uses_embedding)
            for index, (distance, settings, _) in enumerate(candidates)
        ]
    )
    return selection, get_transformer(selection.selected_index)


def compare_encodings(
    reference: Dataset,
    candidates: Sequence[EncodingCandidate],
    distance: DistanceParams,
    weighting: Weighting,
    thread_count: int,
) -> int:
    """Select one of the encodings of a time series, which are in ascending order of complexity, and return its index.

    `reference` is any encoding of those rows, and determines the splits.
    """
    splits = make_rolling_splits(reference)

    def iter_folds(read_dataset: Callable[[], Dataset]) -> Iterator[Fold]:
        dataset = read_dataset()
        transformer = fit_transformer(dataset.schema, dataset.X_encoded, distance, thread_count)
        for split in splits:
            yield make_split_fold(transformer, dataset, split, thread_count)

    # The errors of forecasts from one origin are correlated, so each fold is a single observation for the standard
    # error.
    search = CandidateSearch(make_selection_scorer(None, reference.targets), thread_count, blocks_per_fold=1)
    coarse_settings = make_coarse_settings(len(reference), [weighting])
    selection = search.select_simplest(
        [
            Candidate(
                partial(iter_folds, read_dataset),
                coarse_settings if k is None else [VotingParams(k, weighting)],
            )
            for read_dataset, k in candidates
        ]
    )
    return selection.selected_index


def _make_distance_splits(sample: Dataset) -> list[Split]:
    """Return the splits that the networks of an embedding hold out, with subsampled test rows."""
    constraints = find_constraints(sample)
    splits = make_network_splits(sample, NETWORK_COUNT * _MAX_TEST_ROWS_PER_SPLIT)
    if len(sample) >= _LARGE_SAMPLE_SIZE and not constraints.keys:
        splits = splits[:_LARGE_SAMPLE_SPLIT_COUNT]
    return sort_test_rows(splits, constraints)


def _learn_fold_weights(
    sample: Dataset, distance: DistanceParams, split: Split, thread_count: int
) -> FeatureTransformer:
    """Return a transformer whose column weights are learned from the training rows of `split` alone."""
    transformer = fit_transformer(sample.schema, sample.X_encoded, distance, thread_count)
    training_rows = sample.take(split.get_train_indices(len(sample)))
    if sample.schema.has_trend:
        transformer = add_time_trend(transformer, training_rows)
    return learn_weights(transformer, training_rows, _FOLD_STEP_FRACTION)
