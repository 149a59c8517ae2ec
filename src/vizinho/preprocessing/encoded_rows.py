"""The operations on `X_encoded` that depend on whether it is a dense array or a CSR matrix.

Both formats support `len`, `shape` and indexing by row. A sparse matrix has no missing values. SciPy is imported only
for sparse rows.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.preprocessing.array_checks import Arrays, check_saved
from vizinho.search.factory import match_sparsity
from vizinho.search.input_checks import is_sparse
from vizinho.search.searcher import RowMatrix


def find_missing_values(X_encoded: RowMatrix) -> NDArray[np.bool_] | None:
    """Return a mask of the missing values, or None if there are none."""
    if is_sparse(X_encoded):
        return None
    missing_mask = np.isnan(X_encoded)
    return missing_mask if missing_mask.any() else None


def find_observed_features(X_encoded: RowMatrix) -> NDArray[np.bool_]:
    """Return a mask of the features that have at least one value."""
    if is_sparse(X_encoded):
        return np.ones(X_encoded.shape[1], bool)
    # `fmax` ignores NaN unless every value is NaN.
    return ~np.isnan(np.fmax.reduce(X_encoded))


def take_features(X_encoded: RowMatrix, feature_indices: NDArray | list[int]) -> RowMatrix:
    """Return a copy of the features at `feature_indices`, in the layout that the search requires."""
    if is_sparse(X_encoded):
        return X_encoded[:, feature_indices].sorted_indices()
    return X_encoded.take(feature_indices, axis=1)


def concatenate_rows(old_rows: RowMatrix, new_rows: RowMatrix) -> RowMatrix:
    """Concatenate two matrices. The result has the format of `old_rows`."""
    new_rows = match_sparsity(new_rows, old_rows, "X")
    if not is_sparse(old_rows):
        return np.concatenate([old_rows, new_rows])
    from scipy.sparse import csr_array, vstack

    return type(old_rows)(vstack([csr_array(old_rows), csr_array(new_rows)]))


def require_dense_matrix(data: object, operation: str) -> None:
    """Raise a ValueError that names `operation` if `data` is a sparse matrix."""
    if is_sparse(data):
        raise ValueError(Message("{operation} needs a dense table, not sparse rows.", operation=operation))


def get_matrix_arrays(X_encoded: RowMatrix) -> dict[str, NDArray]:
    """Return the model file's arrays for `X_encoded`."""
    if is_sparse(X_encoded):
        return {"cells": X_encoded.data, "cell_columns": X_encoded.indices, "cell_starts": X_encoded.indptr}
    return {"cells": X_encoded}


def restore_sparse_matrix(arrays: Arrays, feature_count: int) -> RowMatrix | None:
    """Validate and load the result of `get_matrix_arrays`. Return None if the saved matrix is dense."""
    if "cell_columns" not in arrays:
        return None
    from vizinho.search.sparse import SparseRows, as_sparse_rows

    indptr = arrays["cell_starts"]
    check_saved(len(indptr) > 1, "cells")
    shape = (len(indptr) - 1, feature_count)
    return as_sparse_rows(SparseRows((arrays["cells"], arrays["cell_columns"], indptr), shape), "cells")
