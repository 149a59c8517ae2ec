"""The loss of neighbourhood components analysis (NCA), for both feature weights and embeddings.

Each query of a batch is predicted by a softmax vote of the other rows. A row at squared distance `s` has the weight

    exp(-sqrt(s + smoothing))

The `smoothing` gives the square root a finite slope at 0. The loss is the negative log-probability of the true class,
or half the squared error. A model supplies the squared distances, and backpropagates the gradient for them.

The gradient uses no fused multiply-add and no library function, so every CPU learns the same parameters.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_inline
from vizinho.jit.vectors import (
    Vector,
    absolute_value,
    broadcast,
    load,
    maximum,
    minimum,
    reduce_min,
    reduce_sum,
    square_root,
    store,
    where,
)
from vizinho.metric_learning.arrays import FLUSH_THRESHOLD, VECTOR_SIZE, allocate_zeros
from vizinho.metric_learning.batches import EXCLUDED_SQUARED_DISTANCE, Batch

#: Added to the true class's probability, which bounds the loss and the gradient of an outlier.
PROBABILITY_FLOOR = 0.01
#: exp(-x) is approximated by (1 - x / n)^n, with n = 2 ** _EXP_SQUARINGS.
_EXP_SQUARINGS = 7
#: x is clipped to this value, at which the weight is negligible but not subnormal.
_MAX_EXP_ARGUMENT = 25.0


class LossWorkspace(NamedTuple):
    """Buffers for one query, with an entry for each row of the padded batch."""

    distances: NDArray[np.float32]
    #: The softmax weights, before normalisation.
    votes: NDArray[np.float32]
    #: Minus the derivative of the loss for each row's share of the vote, up to a factor and an additive constant.
    agreements: NDArray[np.float32]
    #: Shape (targets, rows). Accumulates the gradient for the batch's `target_values` over the queries.
    target_gradients: NDArray[np.float32]


def make_loss_workspace(batch: Batch) -> LossWorkspace:
    """Allocate the buffers for batches of the size of `batch`."""
    target_count, padded_size = batch.target_values.shape
    return LossWorkspace(
        distances=allocate_zeros(padded_size),
        votes=allocate_zeros(padded_size),
        agreements=allocate_zeros(padded_size),
        target_gradients=allocate_zeros(target_count, padded_size),
    )


@jit_function
def compute_query_loss(
    batch: Batch,
    query: int,
    squared_distances: NDArray,
    smoothing: float,
    workspace: LossWorkspace,
    needs_gradient: bool,
) -> float:
    """Return the weighted loss of row `query`, given its squared distance to each row of the batch.

    With `needs_gradient`, overwrite `squared_distances` with the gradient of the loss for half of each of them, and
    add to `workspace.target_gradients`.
    """
    nearest_distance = _compute_distances(batch, query, squared_distances, smoothing, workspace.distances)
    normalizer = np.float32(1) / _compute_votes(nearest_distance, workspace)
    weight = batch.loss_weights[query]
    if nearest_distance * nearest_distance >= EXCLUDED_SQUARED_DISTANCE / 2:  # Every row is excluded.
        weight = np.float32(0)

    if len(batch.class_codes):
        mean_agreement = _sum_true_class_votes(batch, query, workspace) * normalizer
        loss = -weight * np.log(mean_agreement + PROBABILITY_FLOOR)
        weight /= mean_agreement + np.float32(PROBABILITY_FLOOR)
    else:
        loss, mean_agreement = _compute_regression_loss(
            batch, query, weight, normalizer, workspace, needs_gradient
        )
    if needs_gradient:
        _compute_distance_gradients(workspace, mean_agreement, weight * normalizer, squared_distances)
    return loss


@jit_inline
def _compute_distances(
    batch: Batch, query: int, squared_distances: NDArray, smoothing: float, out: NDArray
) -> np.float32:
    """Write the smoothed distances to `out`, with excluded rows far away. Return the smallest."""
    nearest = broadcast(np.float32(EXCLUDED_SQUARED_DISTANCE), VECTOR_SIZE)
    for start in range(0, len(out), VECTOR_SIZE):
        squares = load(squared_distances, start, VECTOR_SIZE)
        squares += load(batch.distance_penalties, start, VECTOR_SIZE)
        for grouping in range(len(batch.group_keys)):
            keys = batch.group_keys[grouping]
            squares = where(load(keys, start, VECTOR_SIZE) == keys[query], EXCLUDED_SQUARED_DISTANCE, squares)
        distances = square_root(maximum(squares, 0) + smoothing)
        store(out, start, distances)
        nearest = minimum(nearest, distances)
    return reduce_min(nearest)


@jit_inline
def _approximate_negative_exp(values: Vector) -> Vector:
    """Approximate exp(-values), for non-negative values."""
    result = 1 - minimum(values, _MAX_EXP_ARGUMENT) * 0.5**_EXP_SQUARINGS
    for _ in range(_EXP_SQUARINGS):
        result *= result
    return result


@jit_inline
def _compute_votes(nearest_distance: np.float32, workspace: LossWorkspace) -> np.float32:
    """Fill `workspace.votes`, relative to the nearest row's, and zero the agreements. Return the sum of the votes."""
    zeros = broadcast(np.float32(0), VECTOR_SIZE)
    vote_sums = zeros
    for start in range(0, len(workspace.votes), VECTOR_SIZE):
        votes = _approximate_negative_exp(load(workspace.distances, start, VECTOR_SIZE) - nearest_distance)
        store(workspace.votes, start, votes)
        store(workspace.agreements, start, zeros)
        vote_sums += votes
    return reduce_sum(vote_sums)


@jit_inline
def _sum_true_class_votes(batch: Batch, query: int, workspace: LossWorkspace) -> np.float32:
    """Set the agreements to 1 for the rows of the query's class, and return the sum of their votes."""
    vote_sums = broadcast(np.float32(0), VECTOR_SIZE)
    for start in range(0, len(workspace.votes), VECTOR_SIZE):
        is_same_class = where(load(batch.class_codes, start, VECTOR_SIZE) == batch.class_codes[query], 1, 0)
        store(workspace.agreements, start, is_same_class)
        vote_sums += is_same_class * load(workspace.votes, start, VECTOR_SIZE)
    return reduce_sum(vote_sums)


@jit_inline
def _compute_regression_loss(
    batch: Batch,
    query: int,
    weight: np.float32,
    normalizer: np.float32,
    workspace: LossWorkspace,
    needs_gradient: bool,
) -> tuple[float, np.float32]:
    """Return half the weighted squared error, and the vote-weighted mean of the agreements.

    With `needs_gradient`, also fill the agreements (error times target value), and add to the target gradients.
    """
    votes = workspace.votes
    loss = 0.0
    mean_agreement = np.float32(0)
    for target in range(len(batch.target_values)):
        values = batch.target_values[target]
        weighted_sums = broadcast(np.float32(0), VECTOR_SIZE)
        for start in range(0, len(votes), VECTOR_SIZE):
            weighted_sums += load(values, start, VECTOR_SIZE) * load(votes, start, VECTOR_SIZE)
        prediction = reduce_sum(weighted_sums) * normalizer
        error = values[query] - prediction
        loss += weight * error * error / 2
        mean_agreement += error * prediction

        if needs_gradient:
            gradients = workspace.target_gradients[target]
            gradients[query] += weight * error
            for start in range(0, len(votes), VECTOR_SIZE):
                agreements = load(workspace.agreements, start, VECTOR_SIZE)
                store(workspace.agreements, start, agreements + load(values, start, VECTOR_SIZE) * error)
                decrements = load(votes, start, VECTOR_SIZE) * (weight * error * normalizer)
                store(gradients, start, load(gradients, start, VECTOR_SIZE) - decrements)
    return loss, mean_agreement


@jit_inline
def _compute_distance_gradients(
    workspace: LossWorkspace, mean_agreement: np.float32, scale: np.float32, out: NDArray
) -> None:
    """Backpropagate through the softmax and the square root, to half of each squared distance."""
    for start in range(0, len(workspace.votes), VECTOR_SIZE):
        advantages = load(workspace.agreements, start, VECTOR_SIZE) - mean_agreement
        gradients = load(workspace.votes, start, VECTOR_SIZE) * advantages * scale
        gradients = gradients / load(workspace.distances, start, VECTOR_SIZE)
        store(out, start, where(absolute_value(gradients) < FLUSH_THRESHOLD, 0, gradients))
