"""The forward and backward passes of a distance that is a sum of one term for each dimension, under the NCA loss.

A row's value in each dimension is interpolated from a table of knot values. A dimension's term is
`min(abs(difference), cap)`, or its square for the Euclidean metric.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_inline, jit_kernel
from vizinho.jit.vectors import (
    absolute_value,
    broadcast,
    count_trailing_zeros,
    load,
    minimum,
    store,
    to_bitmask,
    where,
)
from vizinho.metric_learning.arrays import VECTOR_SIZE, allocate_zeros, round_up
from vizinho.metric_learning.batches import Batch
from vizinho.metric_learning.nca_loss import LossWorkspace, compute_query_loss, make_loss_workspace
from vizinho.preprocessing.network import LookupCoordinates

#: For a sum of terms d, the loss gets the squared distance 2 * c * d and the smoothing c^2, where c is this constant.
#: The vote exp(-sqrt(2 * c * d + c^2)) is then proportional to exp(-d) for d << c, and has a heavier tail beyond.
#: The tail provides a gradient for rows in sparse regions, and for rows whose distances are dominated by noise.
_TAIL_DISTANCE = 16.0
#: The backward pass skips pairs whose absolute gradient is at most this threshold. Most pairs are skipped.
_MIN_PAIR_GRADIENT = 1e-5
#: The backward pass processes this many dimensions at a time.
_DIMENSION_STEP = 16


class AdditiveDistance(NamedTuple):
    """The parameters of the distance. A gradient for them has the same type."""

    #: The table that `LookupCoordinates` index.
    knot_values: NDArray[np.float64]
    #: The largest difference that counts in each dimension.
    caps: NDArray[np.float64]


class _Buffers(NamedTuple):
    """The working arrays for one batch. Both rows and dimensions are padded to whole vectors, except as noted."""

    points: NDArray[np.float32]  # (rows, dimensions)
    #: The points, transposed in tiles of rows: shape (tiles, unpadded dimensions, VECTOR_SIZE).
    tiles: NDArray[np.float32]
    caps: NDArray[np.float32]  # (dimensions,)
    #: Shape (VECTOR_SIZE, rows), for a block of queries. Holds squared distances, and then their gradients.
    pair_values: NDArray[np.float32]
    point_gradients: NDArray[np.float32]  # (rows, dimensions)
    cap_gradients: NDArray[np.float32]  # (dimensions,)
    loss_workspace: LossWorkspace


class AdditiveLoss:
    """Evaluates the NCA loss on the current contents of `batch`, whose first rows are the queries.

    `coordinates` locates all training rows. With `is_squared`, the terms of the distance are squared.
    """

    def __init__(self, coordinates: LookupCoordinates, is_squared: bool, batch: Batch) -> None:
        self._coordinates = coordinates
        self._is_squared = is_squared
        self._batch = batch
        row_count = len(batch.loss_weights)
        dimension_count = coordinates.indices.shape[1]
        padded_dimension_count = round_up(dimension_count, _DIMENSION_STEP)
        self._buffers = _Buffers(
            points=allocate_zeros(row_count, padded_dimension_count),
            tiles=allocate_zeros(row_count // VECTOR_SIZE, dimension_count, VECTOR_SIZE),
            caps=allocate_zeros(padded_dimension_count),
            pair_values=allocate_zeros(VECTOR_SIZE, row_count),
            point_gradients=allocate_zeros(row_count, padded_dimension_count),
            cap_gradients=allocate_zeros(padded_dimension_count),
            loss_workspace=make_loss_workspace(batch),
        )

    def compute_loss(self, distance: AdditiveDistance, row_indices: NDArray, query_count: int) -> float:
        """Return the summed loss of the queries. `row_indices` are the training rows that the batch holds."""
        self._load_distance(distance, row_indices)
        return _compute_batch_loss(self._batch, query_count, self._is_squared, self._buffers, False)

    def compute_loss_and_gradient(
        self, distance: AdditiveDistance, row_indices: NDArray, query_count: int
    ) -> tuple[float, AdditiveDistance]:
        """Return the result of `compute_loss`, and its gradient for `distance`."""
        buffers = self._buffers
        buffers.point_gradients.fill(0)
        buffers.cap_gradients.fill(0)
        self._load_distance(distance, row_indices)
        loss = _compute_batch_loss(self._batch, query_count, self._is_squared, buffers, True)

        knot_gradients = np.zeros(len(distance.knot_values))
        _backpropagate_interpolation(self._coordinates, row_indices, buffers.point_gradients, knot_gradients)
        cap_gradients = buffers.cap_gradients[: len(distance.caps)].astype(np.float64)
        return loss, AdditiveDistance(knot_gradients, cap_gradients)

    def _load_distance(self, distance: AdditiveDistance, row_indices: NDArray) -> None:
        buffers = self._buffers
        buffers.caps[: len(distance.caps)] = distance.caps
        knot_values = distance.knot_values.astype(np.float32)
        _interpolate_points(self._coordinates, row_indices, knot_values, buffers.points, buffers.tiles)


@jit_kernel
def _interpolate_points(
    coordinates: LookupCoordinates,
    row_indices: NDArray,
    knot_values: NDArray,
    points: NDArray,
    tiles: NDArray,
) -> None:
    """Fill `points` and `tiles` with the values of the rows at `row_indices`."""
    for position in range(len(row_indices)):
        indices = coordinates.indices[row_indices[position]]
        fractions = coordinates.fractions[row_indices[position]]
        for dimension in range(len(indices)):
            # An unsigned index skips Numba's wraparound check.
            lower = knot_values[np.uint32(indices[dimension])]
            upper = knot_values[np.uint32(indices[dimension] + 1)]
            value = lower + fractions[dimension] * (upper - lower)
            points[position, dimension] = value
            tiles[position // VECTOR_SIZE, dimension, position % VECTOR_SIZE] = value


@jit_kernel
def _backpropagate_interpolation(
    coordinates: LookupCoordinates, row_indices: NDArray, point_gradients: NDArray, knot_gradients: NDArray
) -> None:
    """Add the gradient of each value to the two knots that it was interpolated from."""
    for position in range(len(row_indices)):
        indices = coordinates.indices[row_indices[position]]
        fractions = coordinates.fractions[row_indices[position]]
        for dimension in range(len(indices)):
            gradient = point_gradients[position, dimension]
            index = np.uint32(indices[dimension])
            knot_gradients[index] += gradient * (np.float32(1) - fractions[dimension])
            knot_gradients[index + np.uint32(1)] += gradient * fractions[dimension]


@jit_kernel
def _compute_batch_loss(
    batch: Batch, query_count: int, is_squared: bool, buffers: _Buffers, needs_gradient: bool
) -> float:
    """Return the summed loss of the queries. With `needs_gradient`, add to the gradients in `buffers`."""
    loss = 0.0
    for start in range(0, query_count, VECTOR_SIZE):
        stop = min(start + VECTOR_SIZE, query_count)
        _compute_squared_distances(start, stop, is_squared, buffers)
        for query in range(start, stop):
            pair_values = buffers.pair_values[query - start]
            loss += compute_query_loss(
                batch, query, pair_values, _TAIL_DISTANCE**2, buffers.loss_workspace, needs_gradient
            )
            if needs_gradient:
                _backpropagate_query(query, pair_values, is_squared, buffers)
    return loss


@jit_function
def _compute_squared_distances(start: int, stop: int, is_squared: bool, buffers: _Buffers) -> None:
    """Write the loss's squared distance, `2 * _TAIL_DISTANCE * sum(terms)`, to `buffers.pair_values`.

    A term is a capped difference, or its square if `is_squared`. Each tile serves all the queries `start:stop` while
    it is in cache.
    """
    for tile_index in range(len(buffers.tiles)):
        tile = buffers.tiles[tile_index]
        for query in range(start, stop):
            sums = broadcast(np.float32(0), VECTOR_SIZE)
            for dimension in range(len(tile)):
                values = load(tile, dimension * VECTOR_SIZE, VECTOR_SIZE)
                differences = absolute_value(values - buffers.points[query, dimension])
                differences = minimum(differences, buffers.caps[dimension])
                sums += differences * differences if is_squared else differences
            store(buffers.pair_values[query - start], tile_index * VECTOR_SIZE, sums * (2 * _TAIL_DISTANCE))


@jit_function
def _backpropagate_query(query: int, pair_gradients: NDArray, is_squared: bool, buffers: _Buffers) -> None:
    """Backpropagate `pair_gradients`, the loss gradients for half the squared distances from `query`."""
    for start in range(0, len(pair_gradients), VECTOR_SIZE):
        sum_gradients = load(pair_gradients, start, VECTOR_SIZE) * _TAIL_DISTANCE
        bitmask = to_bitmask(absolute_value(sum_gradients) > _MIN_PAIR_GRADIENT)
        while bitmask:
            row = start + count_trailing_zeros(bitmask)
            _backpropagate_pair(
                query, row, pair_gradients[row] * np.float32(_TAIL_DISTANCE), is_squared, buffers
            )
            bitmask &= bitmask - 1


@jit_inline
def _backpropagate_pair(
    query: int, row: int, sum_gradient: np.float32, is_squared: bool, buffers: _Buffers
) -> None:
    """Pass the gradient for a pair's sum of terms on to the two points, or to the cap where a term is capped."""
    dimension_count = len(buffers.caps)
    for start in range(0, dimension_count, _DIMENSION_STEP):
        query_offset = query * dimension_count + start
        row_offset = row * dimension_count + start
        caps = load(buffers.caps, start, _DIMENSION_STEP)
        differences = load(buffers.points, query_offset, _DIMENSION_STEP) - load(
            buffers.points, row_offset, _DIMENSION_STEP
        )
        if is_squared:
            gradients = differences * (sum_gradient + sum_gradient)
            cap_gradients = caps * (sum_gradient + sum_gradient)
        else:
            gradients = where(differences > 0, sum_gradient, 0) - where(differences < 0, sum_gradient, 0)
            cap_gradients = broadcast(sum_gradient, _DIMENSION_STEP)
        is_capped = absolute_value(differences) > caps
        gradients = where(is_capped, 0, gradients)
        cap_gradients = where(is_capped, cap_gradients, 0)

        point_gradients = buffers.point_gradients
        store(point_gradients, query_offset, load(point_gradients, query_offset, _DIMENSION_STEP) + gradients)
        store(point_gradients, row_offset, load(point_gradients, row_offset, _DIMENSION_STEP) - gradients)
        store(
            buffers.cap_gradients, start, load(buffers.cap_gradients, start, _DIMENSION_STEP) + cap_gradients
        )
