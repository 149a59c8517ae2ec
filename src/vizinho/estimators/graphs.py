"""Radius queries and sparse neighbour graphs, in scikit-learn's formats."""

from abc import ABC, abstractmethod
from typing import Any, Literal, get_args, overload

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config

from vizinho.estimators.parameters import GraphMode
from vizinho.i18n.messages import check_choice
from vizinho.jit.threads import resolve_thread_count
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.neighbor_index import get_neighbor_index
from vizinho.search.input_checks import check_radius

GRAPH_MODES = get_args(GraphMode.__value__)


def make_graph(distances: NDArray, indices: NDArray, column_count: int, mode: GraphMode) -> csr_matrix:
    """Build a CSR graph with one row for each query, keeping the neighbours' order and explicit zeros.

    `distances` and `indices` are either 2-D arrays, or object arrays that hold one array for each query.
    """
    check_choice("mode", mode, GRAPH_MODES)
    query_count = len(indices)
    if indices.ndim == 2:
        neighbor_counts = np.full(query_count, indices.shape[1])
        columns = indices.ravel()
        values = distances.ravel()
    else:
        neighbor_counts = np.fromiter(map(len, indices), np.intp, query_count)
        # The leading empty arrays allow for zero queries.
        columns = np.concatenate([np.empty(0, np.intp), *indices])
        values = np.concatenate([np.empty(0), *distances])
    if mode == "connectivity":
        values = np.ones(len(values))

    indptr = np.append(0, neighbor_counts.cumsum())
    csr_class = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
    graph = csr_class((values, columns, indptr), shape=(query_count, column_count))
    # scikit-learn's compiled routines accept only 32-bit indices.
    if max(column_count, len(columns)) <= np.iinfo(np.int32).max:
        graph.indices = graph.indices.astype(np.int32)
        graph.indptr = graph.indptr.astype(np.int32)
    return graph


class RadiusMixin(ABC):
    """Mixin that adds radius queries to a `NeighborsEstimator`."""

    fitted_: Any
    n_jobs: int | None

    @property
    @abstractmethod
    def radius_(self) -> float | None:
        """Radius in use."""

    @overload
    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        return_distance: Literal[True] = True,
        sort_results: bool = True,
    ) -> tuple[NDArray[np.object_], NDArray[np.object_]]: ...
    @overload
    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        *,
        return_distance: Literal[False],
        sort_results: bool = True,
    ) -> NDArray[np.object_]: ...
    @overload
    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> Any: ...
    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> Any:
        """Find the training rows within a radius of each query, nearest first.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour.
        radius : float, default=None
            Largest distance, after scaling. Rows on the boundary are included. If None, `radius_` is used.
        return_distance : bool, default=True
            Whether to return the distances.
        sort_results : bool, default=True
            Accepted for compatibility with scikit-learn. Results are always sorted.

        Returns
        -------
        distances : ndarray of shape (n_queries,), dtype=object
            An array of distances for each query. Only returned if `return_distance=True`.
        indices : ndarray of shape (n_queries,), dtype=object
            An array of positions in the training table for each query.

        Examples
        --------
        >>> from vizinho import NearestNeighbors
        >>> model = NearestNeighbors(scale=None).fit([[0.0], [1.0], [5.0]])
        >>> distances, indices = model.radius_neighbors([[0.75]], radius=1)
        >>> distances[0], indices[0].tolist()
        (array([0.25, 0.75]), [1, 0])
        """
        neighbor_index = get_neighbor_index(self.fitted_)
        thread_count = resolve_thread_count(self.n_jobs)
        radius = check_radius(self.radius_ if radius is None else radius)
        queries = neighbor_index.make_queries(X, thread_count, type(self).__name__)
        distance_arrays, index_arrays = neighbor_index.local_searcher.find_within_radius(
            queries, radius, thread_count
        )
        distances = np.fromiter(distance_arrays, object, len(distance_arrays))
        indices = np.fromiter(map(neighbor_index.to_input_indices, index_arrays), object, len(index_arrays))
        return (distances, indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        mode: GraphMode = "connectivity",
        sort_results: bool = True,
    ) -> csr_matrix:
        """Compute the graph of the training rows within a radius of each query.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour.
        radius : float, default=None
            Largest distance, after scaling. Rows on the boundary are included. If None, `radius_` is used.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.
        sort_results : bool, default=True
            Accepted for compatibility with scikit-learn. Results are always sorted.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples)
            In CSR format, with each row's entries stored nearest first. Distances of 0 are stored explicitly.
        """
        distances, indices = self.radius_neighbors(X, radius)
        return make_graph(distances, indices, get_neighbor_index(self.fitted_).input_row_count, mode)
