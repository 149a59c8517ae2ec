"""Means within groups of rows."""

import numpy as np
from numpy.typing import NDArray


def compute_group_means(
    values: NDArray, codes: NDArray, weights: NDArray | None = None
) -> NDArray[np.float64]:
    """Return the weighted mean of `values`, of shape (rows,) or (rows, columns), within each group.

    `codes` has each row's group. The groups are numbered from 0, and none may be empty.
    """
    if values.ndim > 1:
        return np.column_stack([compute_group_means(column, codes, weights) for column in values.T])
    weighted_values = values if weights is None else weights * values
    return np.bincount(codes, weighted_values) / np.bincount(codes, weights)
