"""The forward and backward passes of one embedding network under the NCA loss.

For regression, the network also has a trend that is linear in the embedded point. The rows vote with their residuals
from the trend, and the trend's own squared error is added to the training loss.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_kernel
from vizinho.jit.vectors import broadcast, load, reduce_sum, store, where
from vizinho.metric_learning.arrays import VECTOR_SIZE, allocate_zeros, fill_zeros, round_up
from vizinho.metric_learning.batches import Batch
from vizinho.metric_learning.nca_loss import LossWorkspace, compute_query_loss, make_loss_workspace
from vizinho.preprocessing.network import (
    BIAS_INDEX,
    HIDDEN_SIZE,
    LOOKUP_SIZE,
    OUTPUT_SIZE,
    LookupCoordinates,
    accumulate_product,
)

#: Small, so that the vote is close to exp(-distance), as it is at prediction time.
_DISTANCE_SMOOTHING = 1e-3
#: The dot products of this many queries with all rows are computed at a time. It divides the padded batch size.
_QUERY_BLOCK_SIZE = VECTOR_SIZE


class Network(NamedTuple):
    """A network's weights. All are stored in `lookup_table`, so that one optimiser step updates them."""

    lookup_table: NDArray[np.float32]
    #: Shape (HIDDEN_SIZE, OUTPUT_SIZE); a view of the table's rows after the bias.
    output_weights: NDArray[np.float32]
    #: Shape (targets, OUTPUT_SIZE); a view of the rows after those.
    trend_coefficients: NDArray[np.float32]


def count_reserved_rows(target_count: int) -> int:
    """Return the number of rows of the lookup table that precede those of the features."""
    weight_count = (HIDDEN_SIZE + target_count) * OUTPUT_SIZE
    return BIAS_INDEX + 1 + round_up(weight_count, LOOKUP_SIZE) // LOOKUP_SIZE


def view_as_network(lookup_table: NDArray, target_count: int) -> Network:
    """Return a network whose weights are views of `lookup_table`."""
    weights = lookup_table[BIAS_INDEX + 1 :].reshape(-1, OUTPUT_SIZE)
    return Network(lookup_table, weights[:HIDDEN_SIZE], weights[HIDDEN_SIZE : HIDDEN_SIZE + target_count])


class ForwardBuffers(NamedTuple):
    """The intermediate values of a forward pass. "rows" is the padded batch size."""

    activations: NDArray[np.float32]  # (rows, LOOKUP_SIZE)
    points: NDArray[np.float32]  # (rows, OUTPUT_SIZE)
    transposed_points: NDArray[np.float32]  # (OUTPUT_SIZE, rows)
    squared_norms: NDArray[np.float32]  # (rows,)
    #: Shape (_QUERY_BLOCK_SIZE, rows). Holds dot products, then squared distances, then gradients.
    pair_values: NDArray[np.float32]
    loss_workspace: LossWorkspace


class BackwardBuffers(NamedTuple):
    """The gradients for the `ForwardBuffers` of the same names. They are zero between steps."""

    activations: NDArray[np.float32]
    points: NDArray[np.float32]
    transposed_points: NDArray[np.float32]
    #: The gradient for half of each squared norm.
    squared_norms: NDArray[np.float32]
    #: Not a gradient: the transposed output weights, padded with zeros to shape (OUTPUT_SIZE, LOOKUP_SIZE).
    transposed_weights: NDArray[np.float32]


def make_forward_buffers(batch: Batch) -> ForwardBuffers:
    """Allocate the buffers of a forward pass over `batch`."""
    row_count = len(batch.loss_weights)
    return ForwardBuffers(
        activations=allocate_zeros(row_count, LOOKUP_SIZE),
        points=allocate_zeros(row_count, OUTPUT_SIZE),
        transposed_points=allocate_zeros(OUTPUT_SIZE, row_count),
        squared_norms=allocate_zeros(row_count),
        pair_values=allocate_zeros(_QUERY_BLOCK_SIZE, row_count),
        loss_workspace=make_loss_workspace(batch),
    )


def make_backward_buffers(batch: Batch) -> BackwardBuffers:
    """Allocate the buffers of a backward pass over `batch`."""
    row_count = len(batch.loss_weights)
    return BackwardBuffers(
        activations=allocate_zeros(row_count, LOOKUP_SIZE),
        points=allocate_zeros(row_count, OUTPUT_SIZE),
        transposed_points=allocate_zeros(OUTPUT_SIZE, row_count),
        squared_norms=allocate_zeros(row_count),
        transposed_weights=allocate_zeros(OUTPUT_SIZE, LOOKUP_SIZE),
    )


@jit_kernel
def compute_embedding_loss(
    network: Network,
    batch: Batch,
    query_count: int,
    forward: ForwardBuffers,
    backward: BackwardBuffers,
    needs_gradient: bool,
) -> float:
    """Return the NCA loss of the first `query_count` rows of `batch`, which are embedded at `forward.points`.

    The trend is subtracted from `batch.target_values` in place. `backward` is used only with `needs_gradient`.
    """
    points = forward.points
    for row in range(len(points)):
        point = load(points[row], 0, OUTPUT_SIZE)
        forward.squared_norms[row] = reduce_sum(point * point)
        for target in range(len(batch.target_values)):
            coefficients = load(network.trend_coefficients[target], 0, OUTPUT_SIZE)
            batch.target_values[target, row] -= reduce_sum(point * coefficients)
        for dimension in range(OUTPUT_SIZE):
            forward.transposed_points[dimension, row] = points[row, dimension]

    loss = 0.0
    for start in range(0, query_count, _QUERY_BLOCK_SIZE):
        stop = start + _QUERY_BLOCK_SIZE
        fill_zeros(forward.pair_values)
        accumulate_product(points[start:stop], forward.transposed_points, forward.pair_values)
        for query in range(start, stop):
            pair_values = forward.pair_values[query - start]
            _convert_to_squared_distances(pair_values, forward.squared_norms, query)
            loss += compute_query_loss(
                batch, query, pair_values, _DISTANCE_SMOOTHING, forward.loss_workspace, needs_gradient
            )
            if needs_gradient:
                _backpropagate_squared_distances(pair_values, backward.squared_norms, query)
        if needs_gradient:
            accumulate_product(forward.pair_values, points, backward.points[start:stop])
            accumulate_product(points[start:stop].T, forward.pair_values, backward.transposed_points)
    return loss


@jit_function
def _convert_to_squared_distances(products: NDArray, squared_norms: NDArray, query: int) -> None:
    """Replace each dot product q.p by |q - p|^2 = |p|^2 + |q|^2 - 2 q.p."""
    query_norm = squared_norms[query]
    for start in range(0, len(products), VECTOR_SIZE):
        norm_sums = load(squared_norms, start, VECTOR_SIZE) + query_norm
        store(products, start, norm_sums - 2 * load(products, start, VECTOR_SIZE))


@jit_function
def _backpropagate_squared_distances(pair_gradients: NDArray, norm_gradients: NDArray, query: int) -> None:
    """Turn the gradients for half the squared distances into those for the dot products and half the norms."""
    gradient_sums = broadcast(np.float32(0), VECTOR_SIZE)
    for start in range(0, len(pair_gradients), VECTOR_SIZE):
        gradients = load(pair_gradients, start, VECTOR_SIZE)
        store(pair_gradients, start, 0 - gradients)
        store(norm_gradients, start, load(norm_gradients, start, VECTOR_SIZE) + gradients)
        gradient_sums += gradients
    norm_gradients[query] += reduce_sum(gradient_sums)


@jit_function
def backpropagate_network(
    network: Network,
    coordinates: LookupCoordinates,
    batch: Batch,
    forward: ForwardBuffers,
    backward: BackwardBuffers,
    keep_probability: float,
    gradient: Network,
) -> None:
    """Continue from `compute_embedding_loss` to the weights, adding to `gradient`, and then zero the buffers.

    `keep_probability` is the fraction of the hidden units that dropout kept in the forward pass.
    """
    row_count = len(coordinates.indices)
    residual_gradients = forward.loss_workspace.target_gradients
    _add_trend_loss_gradient(batch.target_values, row_count, residual_gradients)

    for row in range(row_count):
        for dimension in range(OUTPUT_SIZE):
            backward.points[row, dimension] += backward.transposed_points[dimension, row]
        point = load(forward.points[row], 0, OUTPUT_SIZE)
        point_gradient = load(backward.points[row], 0, OUTPUT_SIZE) + point * backward.squared_norms[row]
        for target in range(len(residual_gradients)):
            residual_gradient = residual_gradients[target, row]
            point_gradient -= load(network.trend_coefficients[target], 0, OUTPUT_SIZE) * residual_gradient
            trend_gradient = gradient.trend_coefficients[target]
            store(trend_gradient, 0, load(trend_gradient, 0, OUTPUT_SIZE) - point * residual_gradient)
        store(backward.points[row], 0, point_gradient)
        store(backward.activations[row], HIDDEN_SIZE, point_gradient)  # The skip connection.

    # The output layer.
    for unit in range(HIDDEN_SIZE):
        for dimension in range(OUTPUT_SIZE):
            weight = network.output_weights[unit, dimension]
            backward.transposed_weights[dimension, unit] = weight / keep_probability
    accumulate_product(forward.activations.T, backward.points[:row_count], gradient.output_weights)
    accumulate_product(backward.points, backward.transposed_weights, backward.activations)

    _backpropagate_lookup_layer(coordinates, forward.activations, backward.activations, gradient.lookup_table)

    fill_zeros(backward.activations)
    fill_zeros(backward.points)
    fill_zeros(backward.transposed_points)
    fill_zeros(backward.squared_norms)
    fill_zeros(residual_gradients)


@jit_function
def _add_trend_loss_gradient(residuals: NDArray, row_count: int, residual_gradients: NDArray) -> None:
    """Add the gradient of half the trend's squared error, given the best intercept for the batch."""
    for target in range(len(residuals)):
        residual_sum = np.float32(0)
        for row in range(row_count):
            residual_sum += residuals[target, row]
        intercept = residual_sum / np.float32(row_count)
        for row in range(row_count):
            residual_gradients[target, row] += residuals[target, row] - intercept


@jit_function
def _backpropagate_lookup_layer(
    coordinates: LookupCoordinates,
    activations: NDArray,
    activation_gradients: NDArray,
    table_gradient: NDArray,
) -> None:
    """Backpropagate through the ReLU, and add each row's gradient to the table rows that it looked up."""
    for row in range(len(coordinates.indices)):
        for unit in range(0, HIDDEN_SIZE, VECTOR_SIZE):
            is_active = load(activations[row], unit, VECTOR_SIZE) > 0
            unit_gradients = load(activation_gradients[row], unit, VECTOR_SIZE)
            store(activation_gradients[row], unit, where(is_active, unit_gradients, 0))

        row_gradient = load(activation_gradients[row], 0, LOOKUP_SIZE)
        bias_offset = BIAS_INDEX * LOOKUP_SIZE
        store(table_gradient, bias_offset, load(table_gradient, bias_offset, LOOKUP_SIZE) + row_gradient)
        for feature in range(coordinates.indices.shape[1]):
            offset = coordinates.indices[row, feature] * LOOKUP_SIZE
            fraction = coordinates.fractions[row, feature]
            lower_gradient = row_gradient * (np.float32(1) - fraction)
            store(table_gradient, offset, load(table_gradient, offset, LOOKUP_SIZE) + lower_gradient)
            if fraction:
                offset += LOOKUP_SIZE
                upper_gradient = row_gradient * fraction
                store(table_gradient, offset, load(table_gradient, offset, LOOKUP_SIZE) + upper_gradient)
