"""Piecewise-linear interpolation of each feature, with which learned weights expand or compress value ranges."""

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.jit.threads import run_in_chunks
from vizinho.search.distance import as_read_only


def apply_warp(
    X_encoded: NDArray, knots: NDArray, knot_values: NDArray, thread_count: int
) -> NDArray[np.float64]:
    """Interpolate each feature between its increasing `knots` and their `knot_values`.

    Both have shape (features, knots). The first and last segments are extrapolated, and NaN is preserved.
    """
    X_encoded = as_read_only(np.ascontiguousarray(X_encoded))
    knots = as_read_only(np.ascontiguousarray(knots))
    knot_values = as_read_only(np.ascontiguousarray(knot_values))
    warped = np.empty(X_encoded.shape)

    def warp_chunk(rows: slice) -> None:
        _interpolate_features(X_encoded[rows], knots, knot_values, warped[rows])

    run_in_chunks(warp_chunk, len(X_encoded), knots.size, thread_count)
    return warped


@jit_kernel
def _interpolate_features(X_encoded: NDArray, knots: NDArray, knot_values: NDArray, out: NDArray) -> None:
    for row in range(len(X_encoded)):
        for feature in range(len(knots)):
            value = X_encoded[row, feature]
            # Branch-free search: the segment index is the number of interior knots that do not exceed the value.
            segment = 0
            for knot in range(1, knots.shape[1] - 1):
                segment += value >= knots[feature, knot]
            start = knots[feature, segment]
            start_value = knot_values[feature, segment]
            slope = (knot_values[feature, segment + 1] - start_value) / (knots[feature, segment + 1] - start)
            out[row, feature] = start_value + (value - start) * slope
