"""The whitening matrix of the Mahalanobis distance, from the training rows or from the user's covariance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.scaling import to_float_array
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.statistics import BlockMapper, compute_gram_matrix
from vizinho.preprocessing.steps import Whitening
from vizinho.preprocessing.tables import get_pandas_index
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.metrics import MetricSpec

#: An eigenvalue of a correlation matrix below this fraction of the largest one is treated as zero.
VARIANCE_TOLERANCE = 1e-11
#: Smaller tables are accepted even if whitening makes all their rows equidistant.
_MIN_ROWS_FOR_RANK_CHECK = 4


def fit_whitening(transformer: FeatureTransformer, map_blocks: BlockMapper) -> Whitening:
    """Compute the inverse square root of the correlation matrix of the numeric features.

    Directions without variance are left in standardized units.
    """
    row_count = transformer.statistics.row_count
    if row_count < len(transformer.numeric_indices):
        # `Z @ Z.T` has the nonzero eigenvalues of `Z.T @ Z` and is smaller, so rejecting a wide table is cheap.
        standardized = np.concatenate(map_blocks(transformer.standardize))
        eigenvalues = np.linalg.eigvalsh(standardized @ standardized.T)
        _check_rank(_find_nonzero_variances(eigenvalues), transformer)
    correlation = compute_gram_matrix(map_blocks, transformer.standardize) / max(1, row_count - 1)
    variances, directions = np.linalg.eigh(correlation)
    is_nonzero = _find_nonzero_variances(variances)
    _check_rank(is_nonzero, transformer)
    return _make_whitening(np.where(is_nonzero, variances, 1.0), directions)


def compute_whitening_from_covariance(transformer: FeatureTransformer, covariance: NDArray) -> Whitening:
    """Compute the whitening of the numeric features of nonzero weight from the result of `check_covariance`."""
    is_used = transformer.weights[~transformer.schema.nominal_mask] > 0
    correlation = _to_correlation(covariance)[np.ix_(is_used, is_used)]
    variances, directions = np.linalg.eigh(correlation)
    return _make_whitening(variances, directions)


def check_covariance(schema: Schema, metric_spec: MetricSpec, params: DistanceParams) -> NDArray[np.float64]:
    """Validate `params.covariance` as a covariance matrix of the numeric features, and return it as an array."""
    if not metric_spec.takes_covariance or params.n_components is not None:
        raise ValueError(Message("{@covariance} needs {@metric=mahalanobis}, without {@n_components}."))
    names = [feature.name for feature in schema.features if not feature.is_nominal]
    matrix = to_float_array(params.covariance)
    if matrix is None or matrix.shape != (len(names), len(names)) or not np.isfinite(matrix).all():
        raise ValueError(
            Message(
                "{@covariance} must be a square matrix of numbers, with a row for each numeric column "
                "({names:list}).",
                names=names,
            )
        )
    if schema.has_column_names:
        _check_labels(params.covariance, names)
    if not _is_symmetric_positive_definite(matrix):
        raise ValueError(Message("{@covariance} must be symmetric and positive definite."))
    return matrix


def _check_labels(covariance: Any, names: list[str]) -> None:
    """Raise a ValueError if `covariance` is a DataFrame whose string labels differ from `names`."""
    for labels in (getattr(covariance, "columns", None), get_pandas_index(covariance)):
        if labels is None:
            continue
        string_labels = [label for label in labels if isinstance(label, str)]
        if string_labels and string_labels != names:
            raise ValueError(
                Message("The labels of {@covariance} must be {names:list}, in that order.", names=names)
            )


def _is_symmetric_positive_definite(covariance: NDArray) -> bool:
    if not (np.diag(covariance) > 0).all():
        return False
    correlation = _to_correlation(covariance)
    if not np.allclose(correlation, correlation.T):
        return False
    return not np.linalg.eigvalsh(correlation).min(initial=1) < VARIANCE_TOLERANCE


def _to_correlation(covariance: NDArray) -> NDArray[np.float64]:
    deviations = np.sqrt(np.diag(covariance))
    return covariance / deviations / deviations[:, None]


def _make_whitening(variances: NDArray, directions: NDArray) -> Whitening:
    """Return the inverse square root of the matrix with this eigendecomposition."""
    return Whitening((directions / np.sqrt(variances)) @ directions.T)


def _find_nonzero_variances(ascending_variances: NDArray) -> NDArray[np.bool_]:
    return ascending_variances > VARIANCE_TOLERANCE * ascending_variances[-1]


def _check_rank(is_nonzero: NDArray[np.bool_], transformer: FeatureTransformer) -> None:
    """Raise a ValueError if the centered rows have the highest possible rank, since whitening makes them a simplex."""
    row_count = transformer.statistics.row_count
    if row_count >= _MIN_ROWS_FOR_RANK_CHECK and is_nonzero.sum() >= row_count - 1:
        raise ValueError(
            Message(
                "With {row_count} rows and {column_count} numeric columns, all training rows are the same "
                "Mahalanobis distance apart. Use {@metric=euclidean}, {@n_components}, or more rows.",
                row_count=row_count,
                column_count=len(transformer.numeric_indices),
            )
        )
