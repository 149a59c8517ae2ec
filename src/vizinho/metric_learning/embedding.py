"""`metric="learned"`: train an ensemble of small networks under the NCA loss.

This is neighbourhood components analysis with a neural embedding and sampled neighbours (Ye et al., ModernNCA,
arXiv 2407.03257). Each network is trained on one split of the rows, with early stopping on the ensemble's total
validation loss. Each feature has a gate with an L1 penalty, which suppresses uninformative features.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.progress import ProgressCallback
from vizinho.jit.threads import run_tasks
from vizinho.metric_learning.backpropagation import Network, count_reserved_rows
from vizinho.metric_learning.basis import make_lookup_encoding
from vizinho.metric_learning.batches import make_training_rows
from vizinho.metric_learning.network_trainer import NetworkTrainer
from vizinho.metric_learning.time_trend import remove_time_trend
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.embedding import Embedding, EmbeddingTransformer
from vizinho.preprocessing.network import LookupLayout
from vizinho.preprocessing.sampling import compute_column_order, compute_even_ranks
from vizinho.preprocessing.statistics import multiply_matrices
from vizinho.preprocessing.transformer import FeatureTransformer

_MAX_STEP_COUNT = 800
#: Training stops after this many validations without an improvement.
_MAX_VALIDATIONS_SINCE_BEST = 3
#: The steps between validations: this fraction of the steps so far, but at least the minimum.
_VALIDATION_INTERVAL_FRACTION = 0.2
_MIN_VALIDATION_INTERVAL = 5
#: The number of rows on which feature importances are estimated.
_IMPORTANCE_SAMPLE_SIZE = 400
#: The smallest importance of an embedded feature, relative to the largest. A weight of 0 would mark it as unused.
_MIN_RELATIVE_IMPORTANCE = 1e-9


def learn_embedding(
    transformer: FeatureTransformer,
    dataset: Dataset,
    splits: Sequence[tuple[NDArray, NDArray]],
    thread_count: int,
    progress: ProgressCallback,
) -> FeatureTransformer:
    """Return `transformer` with an embedding that has one network for each (train, validation) split of `dataset`.

    The rows of `dataset` must be in hash order. The result's `weights` are feature importances. If every feature is
    constant, `transformer` is returned unchanged.
    """
    dataset = remove_time_trend(transformer, dataset)
    targets = dataset.targets
    trend_count = targets.target_count if isinstance(targets, RegressionTargets) else 0
    feature_order = compute_column_order(dataset.X_encoded, targets)
    feature_order = feature_order[transformer.weights[feature_order] > 0]
    encoding = make_lookup_encoding(
        transformer.schema, dataset.X_encoded, feature_order, count_reserved_rows(trend_count)
    )
    if encoding is None:
        return transformer

    coordinates = encoding.layout.compute_coordinates(dataset.X_encoded)
    trainers = []
    for seed, (train_indices, validation_indices) in enumerate(splits):
        rows = make_training_rows(dataset, train_indices)
        trainers.append(NetworkTrainer(encoding, coordinates, rows, validation_indices, seed))
    networks = _train_with_early_stopping(trainers, thread_count, progress)

    embedding = _build_embedding(encoding.layout, networks, targets)
    importances = _compute_feature_importances(embedding, dataset)
    return EmbeddingTransformer.from_transformer(replace(transformer, weights=importances), embedding)


def _train_with_early_stopping(
    trainers: list[NetworkTrainer], thread_count: int, progress: ProgressCallback
) -> list[Network]:
    """Train the networks in lockstep, and return them as they were at the lowest total validation loss.

    The total has less variance than the loss of one network, so it gives a better stopping point.
    """
    best_networks = []
    best_loss = np.inf
    step_count = 0
    validations_since_best = 0
    while step_count < _MAX_STEP_COUNT and validations_since_best < _MAX_VALIDATIONS_SINCE_BEST:
        interval = max(_MIN_VALIDATION_INTERVAL, int(step_count * _VALIDATION_INTERVAL_FRACTION))
        step_count = min(_MAX_STEP_COUNT, step_count + interval)
        run_tasks(partial(NetworkTrainer.train_until, step_count=step_count), trainers, thread_count)
        # Rounding to float32 removes the last bits of the logarithms, which depend on the CPU.
        loss = float(np.float32(sum(trainer.validation_loss for trainer in trainers)))
        if loss < best_loss:
            best_networks = [trainer.copy_averaged_network() for trainer in trainers]
            best_loss = loss
            validations_since_best = 0
        else:
            validations_since_best += 1
        progress(step_count / _MAX_STEP_COUNT)
    return best_networks


def _build_embedding(layout: LookupLayout, networks: list[Network], targets: Targets) -> Embedding:
    """Stack the networks' weights, and convert their trends to the units of the targets."""
    lookup_tables = np.array([network.lookup_table for network in networks])
    output_weights = np.array([network.output_weights for network in networks])
    trend_coefficients = np.array([network.trend_coefficients.T for network in networks], np.float64)
    target_range = np.empty((2, 0))
    if isinstance(targets, RegressionTargets):
        trend_coefficients *= targets.scales
        target_range = np.array([targets.statistics.minimums, targets.statistics.maximums])
    return Embedding(layout, lookup_tables, output_weights, trend_coefficients, target_range)


def _compute_feature_importances(embedding: Embedding, dataset: Dataset) -> NDArray[np.float64]:
    """Compute permutation importances, with mean 1 over the embedded features.

    A feature's importance is the squared displacement of a point when the feature takes another row's value. Only the
    displacement along the directions that covary with the targets counts.
    """
    sample_indices = compute_even_ranks(len(dataset), _IMPORTANCE_SAMPLE_SIZE)
    X_sample = dataset.X_encoded[sample_indices]
    y_sample = dataset.targets.numeric_values[sample_indices]
    points = embedding.transform(X_sample, 1)
    directions = multiply_matrices(points.T, y_sample - y_sample.mean(axis=0), 1)
    if directions.any():
        directions /= np.abs(directions).max()

    X_permuted = np.roll(X_sample, len(X_sample) // 2, axis=0)
    displacements = embedding.compute_displacements(X_sample, X_permuted, directions)
    importances = (displacements**2).sum(axis=0)
    is_embedded = np.isin(np.arange(len(importances)), embedding.layout.feature_indices)
    min_importance = _MIN_RELATIVE_IMPORTANCE * importances.max()
    importances[is_embedded] += min_importance if min_importance > 0 else 1
    return importances / importances[is_embedded].mean()
