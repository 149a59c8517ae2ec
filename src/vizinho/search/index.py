"""`Index`: the public interface for exact search on numeric arrays."""

from typing import cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.search.distance import HAVERSINE, MIN_ABS_VALUE, make_metric, to_unit_sphere
from vizinho.search.factory import build_searcher, match_sparsity
from vizinho.search.input_checks import SparseMatrix, check_k, check_matrix, is_sparse
from vizinho.search.metrics import METRICS, DeviceName, IndexMetricName, check_sparse_support, get_metric_spec
from vizinho.search.searcher import Queries, RowMatrix

#: The metrics that need no fitted parameters and do not support missing values.
_SUPPORTED_METRICS = [name for name in METRICS if name in get_args(IndexMetricName)]


class Index:
    """Exact nearest-neighbour search among the rows of a numeric array.

    The index copies `points` and does not scale them. It can be pickled, queried from several threads at once, and
    used after a fork.

    Parameters
    ----------
    points : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to search: finite values of any real dtype, with magnitudes of at most 1e300. A sparse matrix stays
        sparse, and requires the metric "euclidean", "manhattan" or "cosine".
    metric : {"euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "haversine"}, default="euclidean"
        The distance. "l2" is an alias of "euclidean"; "l1" and "cityblock" are aliases of "manhattan". "haversine"
        requires two columns, latitude and longitude in radians, and gives the great-circle angle in radians.
    p : float, default=None
        The exponent of "minkowski", at least 1. It must be None for the other metrics.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses every core available to the process, capped by ``OMP_NUM_THREADS``; -2 uses
        all but one, and None uses one.
    device : {"cpu", "cuda"}, default="cpu"
        The device that runs the search. "cuda" requires the ``gpu`` extra, and gives identical results.

    Raises
    ------
    TypeError
        If a dense `points` does not have a real dtype.
    ValueError
        If `points` is empty, is not two-dimensional or contains NaN or infinity, or if a parameter is invalid.

    See Also
    --------
    NearestNeighbors : Search in tables, with scaling, categorical columns and missing values.
    pairwise_distances : The distances between all pairs of rows.

    Examples
    --------
    >>> from vizinho import Index
    >>> index = Index([[0, 0], [3, 4], [1, 0]])
    >>> distances, indices = index.query([[0, 0]], k=3)
    >>> distances
    array([[0., 1., 5.]])
    >>> indices
    array([[0, 2, 1]])
    """

    def __init__(
        self,
        points: ArrayLike | SparseMatrix,
        metric: IndexMetricName = "euclidean",
        *,
        p: float | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.metric = metric
        self.p = p
        self.n_jobs = n_jobs
        self._spec = get_metric_spec(metric, p, _SUPPORTED_METRICS)
        thread_count = resolve_thread_count(n_jobs)
        if is_sparse(points):
            check_sparse_support(self._spec)

        values = _check_rows(points, "points", thread_count, copy=True)
        self._shape: tuple[int, int] = values.shape
        if not len(values):
            raise ValueError(Message("points is empty: an index needs at least one row."))
        if not is_sparse(values):
            _check_underflow(values)
        if self._spec.kind == HAVERSINE:
            values = to_unit_sphere(values)
        unscaled_metric = make_metric(self._spec.kind, self._spec.power, np.ones(values.shape[1]))
        self._engine = build_searcher(values, unscaled_metric, thread_count, device)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the indexed array, (n_samples, n_features)."""
        return self._shape

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Index of {self.shape[0]:,} x {self.shape[1]:,}, {self.metric}>"

    def query(
        self, queries: ArrayLike | SparseMatrix | None = None, k: int = 1
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Find the `k` nearest rows to each query.

        Distances that agree to 32 significant bits are tied. Tied rows are ordered by index, and all of them are
        reported with the smallest of their distances.

        Parameters
        ----------
        queries : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The query rows. If None, each indexed row is a query, and is excluded from its own neighbours.
        k : int, default=1
            The number of neighbours of each query.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The float64 distances to the neighbours, in ascending order.
        indices : ndarray of shape (n_queries, k)
            The row indices of the neighbours in `points`.

        Raises
        ------
        ValueError
            If `k` exceeds the number of available rows, or if `queries` has a different number of columns.

        Examples
        --------
        >>> from vizinho import Index
        >>> distances, indices = Index([[0], [1], [5]]).query(None, k=1)
        >>> indices.ravel(), distances.ravel()
        (array([1, 0, 1]), array([1., 1., 4.]))
        """
        k = check_k(k, len(self), "k", exclude_self=queries is None)
        thread_count = resolve_thread_count(self.n_jobs)
        return self._engine.find_nearest(self._check_queries(queries, thread_count), k, thread_count)

    def query_radius(
        self, queries: ArrayLike | SparseMatrix | None, radius: ArrayLike
    ) -> tuple[list[NDArray[np.float64]], list[NDArray[np.intp]]]:
        """Find the rows within `radius` of each query, including those on the boundary.

        Parameters
        ----------
        queries : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The query rows. If None, each indexed row is a query, and is excluded from its own neighbours.
        radius : float or array-like of shape (n_queries,)
            The maximum distance, for all queries or for each one.

        Returns
        -------
        distances : list of n_queries ndarrays
            The float64 distances to each query's neighbours, in ascending order. Ties are as in `query`.
        indices : list of n_queries ndarrays
            The row indices of those neighbours in `points`.

        Raises
        ------
        ValueError
            If `radius` is negative or has the wrong shape, or if `queries` has a different number of columns.

        Examples
        --------
        >>> from vizinho import Index
        >>> distances, indices = Index([[0], [1], [5]]).query_radius([[0], [4]], radius=1)
        >>> indices
        [array([0, 1]), array([2])]
        """
        thread_count = resolve_thread_count(self.n_jobs)
        checked_queries = self._check_queries(queries, thread_count)
        radii = np.asarray(radius, np.float64)
        if radii.shape not in ((), (len(checked_queries),)) or not (radii >= 0).all():
            raise ValueError(
                Message(
                    "radius must be a number of at least 0, or one for each query, not {radius!r}.",
                    radius=radius,
                )
            )
        return self._engine.find_within_radius(checked_queries, np.abs(radii), thread_count)

    def _check_queries(self, queries: ArrayLike | SparseMatrix | None, thread_count: int) -> Queries:
        if queries is None:
            return Queries(self._engine.values, excluded_indices=np.arange(len(self)))
        values = _check_rows(queries, "queries", thread_count, copy=False)
        if values.shape[1] != self.shape[1]:
            raise ValueError(
                Message(
                    "queries have {query_feature_count} columns, but the index has {index_feature_count}.",
                    query_feature_count=values.shape[1],
                    index_feature_count=self.shape[1],
                )
            )
        values = match_sparsity(values, self._engine.values, "queries")
        if self._spec.kind == HAVERSINE:
            values = to_unit_sphere(values)
        return Queries(values)


def _check_rows(data: ArrayLike | SparseMatrix, name: str, thread_count: int, *, copy: bool) -> RowMatrix:
    if not is_sparse(data):
        return check_matrix(cast("ArrayLike", data), name, thread_count, copy=copy)
    from vizinho.search.sparse import as_sparse_rows

    return as_sparse_rows(data, name)


def _check_underflow(values: NDArray) -> None:
    """Raise ValueError if `values` is not all zero, but too small for accurate distances."""
    # Checking one row first avoids a pass over the whole array in the usual case.
    if values.dtype != np.float64 or np.abs(values[-1]).max() >= MIN_ABS_VALUE:
        return
    if 0 < max(values.max(), -values.min()) < MIN_ABS_VALUE:
        raise ValueError(
            Message(
                "All the points are below {min_value:g}, where distances lose precision. Scale them up.",
                min_value=MIN_ABS_VALUE,
            )
        )
