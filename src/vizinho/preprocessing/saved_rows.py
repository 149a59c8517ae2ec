"""Validation of the training rows in a model file."""

import numpy as np
from numpy.typing import NDArray

from vizinho.preprocessing.array_checks import Arrays, check_saved
from vizinho.preprocessing.encoded_rows import find_missing_values, restore_sparse_matrix
from vizinho.preprocessing.input_rows import InputRows
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.input_checks import to_float_matrix


def restore_training_rows(
    arrays: Arrays, transformer: FeatureTransformer, thread_count: int
) -> tuple[NDArray, InputRows | None]:
    """Validate the `arrays` from `NeighborIndex.get_state`, and return the index's `X_encoded` and `input_rows`."""
    schema = transformer.schema
    X_input_encoded = restore_sparse_matrix(arrays, len(schema.features))
    if X_input_encoded is None:
        X_input_encoded, has_missing = _restore_dense_matrix(arrays["cells"], schema, thread_count)
    else:
        has_only_scaling = len(transformer.steps) == 1
        check_saved(transformer.metric_spec.takes_sparse and has_only_scaling, "cells")
        has_missing = False

    input_rows = InputRows.restore(arrays, X_input_encoded)
    X_encoded = X_input_encoded if input_rows is None else X_input_encoded[input_rows.indices]
    # The statistics cover only the indexed rows.
    missing_mask = find_missing_values(X_encoded) if has_missing else None
    if missing_mask is not None:
        check_saved(transformer.statistics.has_missing[missing_mask.any(axis=0)].all(), "counts")
    return X_encoded, input_rows


def _restore_dense_matrix(matrix: NDArray, schema: Schema, thread_count: int) -> tuple[NDArray, bool]:
    """Validate `matrix`, and return it without copying, with whether it has missing values."""
    check_saved(matrix.shape[1:] == (len(schema.features),) and matrix.dtype.kind == "f", "cells")
    matrix, has_missing = to_float_matrix(
        matrix, "cells", thread_count, copy=False, column_names=schema.feature_names
    )
    for feature, codes in zip(schema.features, matrix.T, strict=True):
        if feature.has_categories:
            # Every comparison with NaN is false, so missing values pass.
            is_invalid = (codes < 0) | (codes >= len(feature.categories)) | (np.floor(codes) < codes)
            check_saved(not is_invalid.any(), "cells")
    return matrix, has_missing
