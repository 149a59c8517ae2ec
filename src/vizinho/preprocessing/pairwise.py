"""The full matrix of distances between the rows of two tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count
from vizinho.i18n.messages import Message, Parameter
from vizinho.jit.threads import resolve_thread_count, run_in_chunks
from vizinho.parsing.column_names import ColumnKey
from vizinho.preprocessing.encoded_rows import require_dense_matrix
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.params import Covariance, DistanceParams, FeatureWeights, Scale
from vizinho.preprocessing.pipeline import fit_transformer
from vizinho.preprocessing.schema_inference import ColumnRoles, fit_schema
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.distance import Metric, fill_distance_matrix, make_points, make_queries
from vizinho.search.metrics import MetricName
from vizinho.search.searcher import Queries


def pairwise_distances(
    X: TableLike,
    Y: TableLike | None = None,
    *,
    metric: MetricName = "euclidean",
    p: float | None = None,
    scale: Scale = None,
    covariance: Covariance = None,
    categorical: Iterable[ColumnKey] | None = None,
    ordinal: Mapping[Any, Sequence[Any]] | None = None,
    feature_weights: FeatureWeights = None,
    n_jobs: int | None = -1,
) -> NDArray[np.float64]:
    """Compute the distance between each row of `X` and each row of `Y`.

    The distances are those of the estimators, except that nothing is scaled by default. Scales, ranges, categories and
    the covariance are fitted on `X` alone.

    Parameters
    ----------
    X : table of shape (n_samples_X, n_features)
        A dense array, a list of rows, or a pandas, polars or Arrow table. It may have categorical columns, dates and
        missing values.
    Y : table of shape (n_samples_Y, n_features), optional
        A table with the same columns. By default, `X` itself.
    metric : str, default="euclidean"
        One of "euclidean" (or "l2"), "manhattan" (or "l1", "cityblock"), "minkowski", "chebyshev", "mahalanobis",
        "gower", "cosine", "nan_euclidean" and "haversine".
    p : float, optional
        The exponent of ``metric="minkowski"``, at least 1. Other metrics do not accept it.
    scale : {"standard", "range", "robust", "trimmed"}, sequence or mapping, optional
        What the differences in each numeric column are divided by: its standard deviation, its range, its
        interquartile range, or a number that you pass for it. By default, nothing is scaled.
    covariance : array-like of shape (n_numeric_columns, n_numeric_columns), optional
        The covariance matrix of ``metric="mahalanobis"``. By default, the sample covariance of `X`.
    categorical : list of str or int, optional
        The names or indices of columns to treat as nominal even though they hold numbers.
    ordinal : mapping, optional
        The categories of each ordinal column in ascending order, as in ``{"size": ["S", "M", "L"]}``.
    feature_weights : sequence or mapping, optional
        A non-negative weight for each column. A column that a mapping omits has weight 1.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        The distances, as float64.

    Raises
    ------
    ValueError
        If `X` has too few rows to estimate the scales or the covariance, or if a table is sparse.

    Warns
    -----
    UnseenLevelWarning
        If `Y` has a category that does not occur in `X`.

    See Also
    --------
    NearestNeighbors : Finds the nearest rows without computing all distances.

    Examples
    --------
    >>> from vizinho import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    >>> pairwise_distances([[0, "a"], [4, "a"], [1, "b"]], metric="gower")[0]
    array([0.   , 0.5  , 0.625])
    """
    thread_count = resolve_thread_count(n_jobs)
    params = DistanceParams.from_params(
        {"metric": metric, "scale": scale, "feature_weights": feature_weights, "covariance": covariance}
    )
    # The estimators ignore a `p` that the metric does not use, but this function rejects it.
    params = params._replace(metric=metric, p=p)
    params.check_unsupervised()
    for table in (X, Y):
        require_dense_matrix(table, "pairwise_distances")
    if metric == "precomputed":
        raise ValueError(
            Message(
                "{operation} needs the rows themselves, not precomputed distances.",
                operation="pairwise_distances",
            )
        )

    schema, X_encoded = fit_schema(InputTable(X), thread_count, ColumnRoles(categorical, ordinal))
    transformer = fit_transformer(schema, X_encoded, params, thread_count)
    X_transformed = transformer.transform(X_encoded, thread_count)
    if Y is None:
        Y_transformed = X_transformed
    else:
        Y_encoded, _ = schema.encode(InputTable(Y, "Y"), thread_count)
        if covariance is None and not params.has_explicit_scales:
            _check_enough_rows(transformer, Y_encoded, params.scale)
        Y_transformed = transformer.transform(Y_encoded, thread_count)
    return _compute_distances(transformer.metric, X_transformed.points, Y_transformed, thread_count).T


def _compute_distances(
    metric: Metric, row_points: NDArray, queries: Queries, thread_count: int
) -> NDArray[np.float64]:
    """Compute the distance matrix of shape (queries, rows)."""
    points = make_points(metric, row_points)
    distances = np.empty((len(queries), len(row_points)))

    def compute_chunk(query_slice: slice) -> None:
        batch = queries.take(query_slice)
        query_points = make_queries(metric, batch.points, batch.extra_differences)
        fill_distance_matrix(metric, points, query_points, distances[query_slice])

    run_in_chunks(compute_chunk, len(queries), points.values.size, thread_count)
    return distances


def _check_enough_rows(transformer: FeatureTransformer, Y_encoded: NDArray, scale: str | None) -> None:
    """Raise a ValueError if `X` has too few values to estimate a scale that the distances to `Y` depend on.

    A feature with a single value in `X` would be ignored, however much `Y` differs in it.
    """
    spec = transformer.metric_spec
    if spec.fixed_scaling == "unscaled" or not (spec.fixed_scaling or scale):
        return
    statistics = transformer.statistics
    numeric_indices = transformer.numeric_indices
    differs_in_Y = (np.abs(Y_encoded - statistics.minimums) > 0).any(axis=0)
    lacks_scale = (statistics.observed_counts < 2) & differs_in_Y
    unscaled_indices = numeric_indices[lacks_scale[numeric_indices]]
    if len(unscaled_indices) > 0:
        location = Message("column {name!r}", name=transformer.schema.feature_names[unscaled_indices[0]])
    elif spec.takes_covariance and statistics.row_count <= len(numeric_indices):
        location = Message("some directions")
    else:
        return
    raise ValueError(
        Message(
            "{parameter} is fitted on X, which has {rows} and no variance in {location}. Pass the table with more rows "
            "as X, or use {@metric=euclidean} without {@scale}.",
            parameter=Parameter("metric", spec.name) if spec.fixed_scaling else Parameter("scale", scale),
            rows=format_count(statistics.row_count, "row", "rows"),
            location=location,
        )
    )
