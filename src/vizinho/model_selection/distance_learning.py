"""Fitting of a `FeatureTransformer` together with its learned steps: a trend, weights, an embedding or components."""

from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback, track_progress
from vizinho.metric_learning.embedding import learn_embedding
from vizinho.metric_learning.feature_weights import learn_weights
from vizinho.metric_learning.pca import check_n_components, fit_projection
from vizinho.metric_learning.time_trend import add_time_trend
from vizinho.model_selection.dependence import resolve_constraints
from vizinho.model_selection.folds import iter_network_folds
from vizinho.model_selection.scoring import make_selection_scorer
from vizinho.model_selection.search import Candidate, CandidateSearch
from vizinho.model_selection.splits import make_network_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams, compute_exponential_weights
from vizinho.preprocessing.embedding import EmbeddingTransformer
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.pipeline import fit_transformer
from vizinho.preprocessing.transformer import FeatureTransformer

#: After training, an embedding's distances are multiplied by the best of these.
_INVERSE_TEMPERATURES = (0.5, 0.7, 0.85, 1.0, 1.2, 1.4, 2.0, 2.8)
#: They are compared with this k, on about this many held-out rows.
_TEMPERATURE_K = 128
_TEMPERATURE_TEST_ROWS = 4_000


class SampleSource(Protocol):
    """Training rows, in memory or in shards, that provide the same samples as a `Dataset`."""

    def sample_rows(self, size: int, /) -> tuple[NDArray, Targets]: ...

    @property
    def learning_sample(self) -> Dataset: ...


def learn_transformer(
    dataset: Dataset,
    distance: DistanceParams,
    thread_count: int,
    labeled_rows: Dataset | None = None,
    progress: bool | ProgressCallback = False,
) -> FeatureTransformer:
    """Fit the transformer for `distance` on `dataset`.

    Column weights and embeddings are learned from `labeled_rows`, which is the whole dataset by default.
    """
    transformer = fit_transformer(dataset.schema, dataset.X_encoded, distance, thread_count)
    if distance.needs_targets:
        labeled_rows = resolve_constraints(dataset if labeled_rows is None else labeled_rows)
    return add_learned_steps(transformer, dataset, distance, thread_count, labeled_rows, progress)


def add_learned_steps(
    transformer: FeatureTransformer,
    rows: SampleSource,
    distance: DistanceParams,
    thread_count: int,
    labeled_rows: Dataset | None = None,
    progress: bool | ProgressCallback = False,
) -> FeatureTransformer:
    """Return `transformer` with the steps of `distance` that are learned from samples of `rows`."""
    if distance.n_components is not None:
        check_n_components(distance.n_components, transformer)
    if distance.needs_targets or transformer.schema.has_trend:
        sample = rows.learning_sample if labeled_rows is None else labeled_rows.learning_sample
        if transformer.schema.has_trend:
            transformer = add_time_trend(transformer, sample)
        if distance.uses_embedding:
            transformer = _add_embedding(transformer, sample, thread_count, progress)
        elif distance.learns_weights:
            transformer = learn_weights(transformer, sample)
    if distance.n_components is not None:
        transformer = fit_projection(transformer, rows.sample_rows, distance.n_components, thread_count)
    return transformer


def _add_embedding(
    transformer: FeatureTransformer, sample: Dataset, thread_count: int, progress: bool | ProgressCallback
) -> FeatureTransformer:
    """Train an embedding, and scale it so that weights of exp(-distance) best predict the held-out rows."""
    splits = [(split.get_train_indices(len(sample)), split.test) for split in make_network_splits(sample)]
    with track_progress(progress, Message("Learning the distance")) as report_progress:
        transformer = learn_embedding(transformer, sample, splits, thread_count, report_progress)
    if not isinstance(transformer, EmbeddingTransformer):
        # No feature varies, so there was nothing to learn.
        return transformer

    settings = [
        VotingParams(_TEMPERATURE_K, partial(compute_exponential_weights, inverse_temperature=value))
        for value in _INVERSE_TEMPERATURES
    ]
    make_folds = partial(iter_network_folds, transformer, sample, _TEMPERATURE_TEST_ROWS, thread_count)
    search = CandidateSearch(make_selection_scorer(None, sample.targets), thread_count)
    scores = search.score_all([Candidate(make_folds, settings)], pooled=False)
    inverse_temperature = _INVERSE_TEMPERATURES[np.argmin(scores.squared_errors)]
    return transformer.with_inverse_temperature(inverse_temperature)
