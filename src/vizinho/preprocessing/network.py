"""The layers of the embedding networks, shared by training and prediction.

The lookup layer sums one (interpolated) row of a lookup table for each feature, so a one-hot encoding is never
stored. Its first `HIDDEN_SIZE` outputs pass through a ReLU and the output layer. The other `OUTPUT_SIZE` outputs are
a skip connection, added directly to the embedded point.

All arithmetic is float32, without fused multiply-add and in a fixed order, so a row maps to the same point on every
CPU and in every batch.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_kernel
from vizinho.jit.vectors import load, maximum, store

HIDDEN_SIZE = 96
OUTPUT_SIZE = 32
#: The length of a row of the lookup table.
LOOKUP_SIZE = HIDDEN_SIZE + OUTPUT_SIZE
#: `accumulate_product` computes this many rows at a time, so its output is padded to a multiple of it.
ROW_TILE_SIZE = 4
#: The row of the lookup table for categories that have no row of their own. It is all zeros.
UNKNOWN_CATEGORY_INDEX = 0
#: The row of the lookup table that holds the bias.
BIAS_INDEX = 1


class LookupCoordinates(NamedTuple):
    """Positions in a lookup table, for linear interpolation. Both arrays have shape (rows, features).

    A position stands for `table[index] + fraction * (table[index + 1] - table[index])`.
    """

    indices: NDArray[np.int32]
    fractions: NDArray[np.float32]

    def take(self, rows: NDArray) -> "LookupCoordinates":
        """Return a copy of the coordinates of `rows`."""
        return LookupCoordinates(self.indices[rows], self.fractions[rows])


class LookupLayout(NamedTuple):
    """The mapping from feature values to rows of the lookup table.

    Feature `feature_indices[i]` owns the rows `offsets[i]:offsets[i + 1]`. The last of them is for missing values. The
    others have ascending `knots`: interpolation points for a numeric feature, or category codes for a nominal one.
    """

    feature_indices: NDArray[np.int64]
    is_nominal: NDArray[np.bool_]
    offsets: NDArray[np.int64]
    knots: NDArray[np.float64]

    def compute_coordinates(self, X_encoded: NDArray) -> LookupCoordinates:
        """Locate each value in the lookup table. Numeric values are clipped to the range of their knots."""
        shape = (len(X_encoded), len(self.feature_indices))
        coordinates = LookupCoordinates(np.empty(shape, np.int32), np.empty(shape, np.float32))
        _fill_coordinates(self, np.array(X_encoded, np.float64, order="C"), coordinates)
        return coordinates


@jit_kernel
def _fill_coordinates(layout: LookupLayout, X_encoded: NDArray, out: LookupCoordinates) -> None:
    knots = layout.knots
    for row in range(len(X_encoded)):
        for feature in range(len(layout.feature_indices)):
            value = X_encoded[row, layout.feature_indices[feature]]
            missing_index = layout.offsets[feature + 1] - 1

            # Branchless binary search for the last knot that is at most `value`.
            index = layout.offsets[feature]
            remaining = missing_index - index
            while remaining > 1:
                half = remaining // 2
                index += half * (knots[index + half] <= value)
                remaining -= half

            fraction = 0.0
            if np.isnan(value):
                index = missing_index
            elif layout.is_nominal[feature]:
                if index == missing_index or knots[index] != value:
                    index = UNKNOWN_CATEGORY_INDEX
            elif index + 1 < missing_index and value > knots[index]:
                fraction = (value - knots[index]) / (knots[index + 1] - knots[index])
            out.indices[row, feature] = index
            out.fractions[row, feature] = fraction


@jit_function
def accumulate_product(left: NDArray, right: NDArray, out: NDArray) -> None:
    """Compute `out += left @ right`.

    The rows of `right` and `out` must be contiguous, and the shape of `out` a multiple of
    (`ROW_TILE_SIZE`, `OUTPUT_SIZE`).
    """
    for column in range(0, out.shape[1], OUTPUT_SIZE):
        for row in range(0, len(out), ROW_TILE_SIZE):
            sum0 = load(out[row], column, OUTPUT_SIZE)
            sum1 = load(out[row + 1], column, OUTPUT_SIZE)
            sum2 = load(out[row + 2], column, OUTPUT_SIZE)
            sum3 = load(out[row + 3], column, OUTPUT_SIZE)
            for signed_inner in range(len(right)):
                inner = np.uint64(signed_inner)  # An unsigned index skips Numba's wraparound check.
                right_values = load(right[inner], column, OUTPUT_SIZE)
                sum0 += right_values * left[row, inner]
                sum1 += right_values * left[row + 1, inner]
                sum2 += right_values * left[row + 2, inner]
                sum3 += right_values * left[row + 3, inner]
            store(out[row], column, sum0)
            store(out[row + 1], column, sum1)
            store(out[row + 2], column, sum2)
            store(out[row + 3], column, sum3)


@jit_kernel
def apply_lookup_layer(lookup_table: NDArray, coordinates: LookupCoordinates, activations: NDArray) -> None:
    """Write the bias plus each feature's interpolated table row to `activations`, of shape (rows, LOOKUP_SIZE)."""
    for row in range(len(coordinates.indices)):
        total = load(lookup_table, BIAS_INDEX * LOOKUP_SIZE, LOOKUP_SIZE)
        for feature in range(coordinates.indices.shape[1]):
            offset = coordinates.indices[row, feature] * LOOKUP_SIZE
            fraction = coordinates.fractions[row, feature]
            values = load(lookup_table, offset, LOOKUP_SIZE)
            if fraction:
                next_values = load(lookup_table, offset + LOOKUP_SIZE, LOOKUP_SIZE)
                values += (next_values - values) * fraction
            total += values
        store(activations, row * LOOKUP_SIZE, total)


@jit_kernel
def apply_output_layer(output_weights: NDArray, activations: NDArray, points: NDArray) -> None:
    """Apply the ReLU to the hidden units of `activations` in place, and write the embedded rows to `points`."""
    for row in range(len(activations)):
        for unit in range(0, HIDDEN_SIZE, OUTPUT_SIZE):
            store(activations[row], unit, maximum(load(activations[row], unit, OUTPUT_SIZE), 0))
        store(points[row], 0, load(activations[row], HIDDEN_SIZE, OUTPUT_SIZE))
    accumulate_product(activations, output_weights, points)
