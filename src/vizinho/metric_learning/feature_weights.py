"""`feature_weights="learn"`: fit feature weights, warps and category positions under the NCA loss.

The objective is the negative log-likelihood of all rows, estimated on mini-batches, plus priors centred on the
unweighted distance. The priors therefore matter less as the number of rows grows.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.metric_learning.additive_distance import AdditiveLoss
from vizinho.metric_learning.arrays import allocate_zeros, round_up
from vizinho.metric_learning.batches import (
    TrainingRows,
    draw_random_integers,
    make_batch,
    make_training_rows,
    sample_batch,
)
from vizinho.metric_learning.optimizer import apply_adamw_step, make_adam_state
from vizinho.metric_learning.time_trend import remove_time_trend
from vizinho.metric_learning.weights_model import WeightsModel
from vizinho.prediction.dataset import Dataset
from vizinho.preprocessing.sampling import compute_column_order
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.metrics import METRICS

# The hyperparameters were chosen on the tuning tables of benchmarks/accuracy.py.
_LEARNING_RATE = 0.1
#: The first rows of a batch are its queries. All its rows are their neighbours.
_QUERIES_PER_STEP = 128
#: The batch size is this number divided by the number of dimensions, clipped to the next two limits.
_BATCH_VALUE_COUNT = 300_000
_MIN_BATCH_SIZE = 1_000
_MAX_BATCH_SIZE = 6_000
#: A batch never has more than this fraction of the rows, so that the distance cannot overfit particular pairs.
_MAX_BATCH_FRACTION = 0.6
#: Each row is a query this many times on average, within the next two limits on the number of steps.
_EPOCH_COUNT = 8
_MIN_STEP_COUNT = 150
_MAX_STEP_COUNT = 500

#: The precision of the prior on each part of `Parameters`.
_PRIOR_PRECISIONS = {
    "log_global_scale": 50.0,
    "shared_exponents": 15.0,
    "log_feature_scales": 12.0,
    "log_slopes": 50.0,
    "category_positions": 6.0,
}
#: The priors are Huber losses with this threshold, so that strong evidence can move a parameter far.
_HUBER_THRESHOLD = 0.3
#: The sum of the initial feature weights, for up to `_REFERENCE_FEATURE_COUNT` features. With more features, the sum
#: grows as the square root of their number.
_INITIAL_TOTAL_WEIGHT = 6.0
_REFERENCE_FEATURE_COUNT = 10
#: The weight of the latest batch in the moving average of the loss, which estimates the error variance.
_LOSS_AVERAGING_WEIGHT = 0.1
#: The smallest error variance, relative to the target's, so that a perfect fit does not cancel the priors.
_MIN_ERROR_VARIANCE = 1e-6

#: Pruning tries to remove the features whose squared scale is below each of these fractions of the mean.
_PRUNING_THRESHOLDS = (0.3, 0.1, 0.02)
_PRUNING_QUERY_COUNT = 1_024


def learn_weights(
    transformer: FeatureTransformer, dataset: Dataset, step_fraction: float = 1.0
) -> FeatureTransformer:
    """Return `transformer` with the feature weights, warps and category positions learned from `dataset`.

    The rows of `dataset` must be in hash order. `step_fraction` scales the number of optimiser steps. If every feature
    is constant, `transformer` is returned unchanged.
    """
    metric_spec = transformer.metric_spec
    if not metric_spec.learns_weights:
        raise ValueError(
            Message(
                "{@feature_weights=learn} needs one of the metrics {metrics:all}, not {name!r}.",
                metrics=[name for name, spec in METRICS.items() if spec.learns_weights],
                name=metric_spec.name,
            )
        )
    dataset = remove_time_trend(transformer, dataset)
    feature_order = compute_column_order(dataset.X_encoded, dataset.targets)
    feature_order = feature_order[transformer.weights[feature_order] > 0]
    model = WeightsModel(transformer, dataset.X_encoded, feature_order)
    if len(model.feature_indices) == 0:
        return transformer

    step_count = _EPOCH_COUNT * len(dataset) // _QUERIES_PER_STEP
    step_count = int(step_fraction * min(max(_MIN_STEP_COUNT, step_count), _MAX_STEP_COUNT))
    rows = make_training_rows(dataset, np.arange(len(dataset)))
    trainer = _WeightsTrainer(model, rows, metric_spec.power)
    vector = trainer.fit_parameters(step_count)
    is_selected = trainer.select_features(vector, batch_count=max(1, step_count // _MIN_STEP_COUNT))
    return model.build_transformer(vector, is_selected)


class _WeightsTrainer:
    """Fits a `WeightsModel` on `rows`, for a Minkowski metric whose `power` is 1 or 2."""

    def __init__(self, model: WeightsModel, rows: TrainingRows, power: float) -> None:
        self._model = model
        self._rows = rows
        self._power = power
        self._rng = np.random.default_rng(0)
        row_count, dimension_count = model.coordinates.indices.shape
        batch_size = min(max(_MIN_BATCH_SIZE, _BATCH_VALUE_COUNT // dimension_count), _MAX_BATCH_SIZE)
        batch_size = min(batch_size, max(2, int(row_count * _MAX_BATCH_FRACTION)))
        # A view, which `sample_batch` updates along with the batch.
        self._batch_indices = rows.train_indices[:batch_size]
        self._batch = make_batch(rows, self._batch_indices)
        self._loss = AdditiveLoss(model.coordinates, power == 2, self._batch)

    def fit_parameters(self, step_count: int) -> NDArray[np.float32]:
        """Take `step_count` optimiser steps, and return the parameter vector."""
        model = self._model
        prior_means, prior_precisions = self._make_prior()
        padded_count = round_up(model.parameter_count)
        optimizer = make_adam_state(padded_count)
        padded_gradient = allocate_zeros(padded_count)
        padded_vector = allocate_zeros(padded_count)
        vector = padded_vector[: model.parameter_count]
        vector[:] = model.make_initial_vector() + prior_means

        query_count = min(_QUERIES_PER_STEP, len(self._batch_indices))
        average_loss = 0.0
        for step in range(step_count):
            self._sample_next_batch()
            forward = model.compute_distance(vector)
            loss, distance_gradient = self._loss.compute_loss_and_gradient(
                forward.distance, self._batch_indices, query_count
            )
            average_loss = (
                loss if step == 0 else average_loss + _LOSS_AVERAGING_WEIGHT * (loss - average_loss)
            )

            gradient = model.backpropagate_gradient(forward, distance_gradient)
            gradient *= self._compute_likelihood_scale(average_loss, query_count)
            gradient += prior_precisions * (vector - prior_means).clip(-_HUBER_THRESHOLD, _HUBER_THRESHOLD)
            padded_gradient[: model.parameter_count] = gradient
            # The learning rate is constant for the first half of the steps, and then decays linearly.
            learning_rate = _LEARNING_RATE * min(1.0, 2 * (step_count - step) / (step_count + 1))
            apply_adamw_step(padded_vector, padded_gradient, optimizer, learning_rate, 0.0)
        return vector

    def select_features(self, vector: NDArray, batch_count: int) -> NDArray[np.bool_]:
        """Return which of the model's features to keep, comparing losses on `batch_count` batches.

        A set of low-weight features is removed if it adds less than one nat of log-likelihood for each feature, as
        in the Akaike information criterion.
        """
        model = self._model
        weights = model.compute_distance(vector).feature_scales ** 2
        masks = [np.ones(len(weights), bool)]
        for threshold in _PRUNING_THRESHOLDS:
            mask = weights >= threshold * weights.mean()
            if not mask.all():
                masks.append(mask)
        if len(masks) == 1:
            return masks[0]

        distances = []
        for mask in masks:
            pruned_vector = vector.copy()
            model.split_parameters(pruned_vector).log_feature_scales[~mask] = -np.inf
            distances.append(model.compute_distance(pruned_vector).distance)

        query_count = min(_PRUNING_QUERY_COUNT, len(self._batch_indices))
        losses = np.zeros(len(masks))
        for _ in range(batch_count):
            self._sample_next_batch()
            losses += [
                self._loss.compute_loss(distance, self._batch_indices, query_count) for distance in distances
            ]
        losses /= batch_count
        negative_log_likelihoods = losses * self._compute_likelihood_scale(losses[0], query_count)
        return masks[np.argmin(negative_log_likelihoods + np.sum(masks, axis=1))]

    def _make_prior(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the prior's mean and precision for each parameter."""
        model = self._model
        feature_count = len(model.feature_indices)
        total_weight = _INITIAL_TOTAL_WEIGHT * max(1, feature_count / _REFERENCE_FEATURE_COUNT) ** 0.5
        means = np.zeros(model.parameter_count)
        model.split_parameters(means).log_global_scale[:] = np.log(total_weight / feature_count) / self._power

        precisions = np.empty(model.parameter_count)
        for name, part in model.split_parameters(precisions)._asdict().items():
            part[:] = _PRIOR_PRECISIONS[name]
        return means, precisions

    def _sample_next_batch(self) -> None:
        sample_batch(self._rows, draw_random_integers(self._rng, len(self._batch_indices)), self._batch)

    def _compute_likelihood_scale(self, batch_loss: float, query_count: int) -> float:
        """Return the factor from the loss of `query_count` queries to the negative log-likelihood of all rows.

        Regression assumes Gaussian errors, whose variance is estimated from `batch_loss`.
        """
        scale = len(self._rows.train_indices) / query_count
        if self._rows.target_count == 0:
            return scale
        error_variance = 2 * batch_loss / (query_count * self._rows.target_count)
        return scale / max(error_variance, _MIN_ERROR_VARIANCE)
