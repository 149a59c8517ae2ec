"""The base class of all estimators: fitted attributes, `kneighbors`, `kneighbors_graph` and `save`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, overload

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from vizinho.estimators.graphs import make_graph
from vizinho.estimators.parameters import GraphMode
from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.outlier_factor import OutlierModel
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.neighbor_index import NeighborIndex, get_neighbor_index
from vizinho.preprocessing.steps import Whitening
from vizinho.preprocessing.tables import get_pandas_index, is_dask_collection
from vizinho.search.metrics import DeviceName, MetricName
from vizinho.search.searcher import Queries

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

    from vizinho.estimators.serialization import EstimatorKind, FittedState
    from vizinho.estimators.source_schema import SourceSchema


class DaskCollection(Protocol):
    """A Dask array or DataFrame. Queries of this type give lazy results."""

    def __dask_keys__(self) -> Any: ...


class NeighborsEstimator[Fitted: (NeighborIndex, Predictor, OutlierModel)](BaseEstimator, ABC):
    """Base class for estimators that search training rows.

    An estimator consists of its parameters and one immutable fitted object, `fitted_`, from which the other fitted
    attributes are derived. A subclass builds that object in `fit` and passes it to `set_fitted`.
    """

    #: The value of the model file's "estimator" key.
    _kind: ClassVar["EstimatorKind"]

    metric: MetricName
    n_jobs: int | None
    device: DeviceName

    origin_: "SourceSchema | None"
    _fitted: Fitted
    #: The pandas index of the training table, which explanations show.
    _row_labels: "pd.Index | None" = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.allow_nan = not is_precomputed
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.positive_only = is_precomputed
        tags.input_tags.sparse = self.metric != "learned"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def fitted_(self) -> Fitted:
        """The low-level fitted model. Its interface may change between versions."""
        self._check_is_fitted()
        return self._fitted

    @fitted_.setter
    def fitted_(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @property
    @abstractmethod
    def n_neighbors_(self) -> int:
        """Number of neighbours in use."""

    @property
    def n_samples_fit_(self) -> int:
        """Number of training rows that the model holds."""
        return get_neighbor_index(self.fitted_).input_row_count

    @property
    def n_features_in_(self) -> int:
        """Number of columns seen during `fit`, including dropped columns."""
        return len(self.fitted_.transformer.schema.input_names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """Names of the columns seen during `fit`. Defined only if `X` had column names."""
        schema = self.fitted_.transformer.schema
        if not schema.has_column_names:
            raise AttributeError(Message("The training table had no column names."))
        return np.array(schema.input_names, object)

    @property
    def feature_weights_(self) -> NDArray[np.float64]:
        """Weight of each input column in the distance. Dropped columns have weight 0."""
        transformer = self.fitted_.transformer
        weights = np.zeros(self.n_features_in_)
        # A date column with `cycles` has several features. Report the largest of their weights.
        np.maximum.at(weights, transformer.schema.input_indices, transformer.weights)
        return weights

    @property
    def means_(self) -> NDArray[np.float64]:
        """Training mean of each numeric column that the distance uses, in column order."""
        transformer = self.fitted_.transformer
        return transformer.statistics.means[transformer.numeric_indices]

    @property
    def spreads_(self) -> NDArray[np.float64]:
        """Divisor of the differences in each numeric column. It is infinite for a constant column."""
        transformer = self.fitted_.transformer
        return transformer.scaling.scales[transformer.numeric_indices]

    @property
    def covariance_(self) -> NDArray[np.float64]:
        """Covariance of the numeric columns, as the Mahalanobis distance uses it.

        A direction with zero variance is given the variance of a single column.
        """
        step = self.fitted_.transformer.get_step(Whitening)
        if step is None:
            raise AttributeError(
                Message("Only {@metric=mahalanobis}, without {@n_components}, has a covariance.")
            )
        # The whitening matrix is an inverse square root of the covariance of the scaled columns.
        finite_scales = np.where(np.isinf(self.spreads_), 0, self.spreads_)
        square_root = np.linalg.inv(step.matrix) * finite_scales
        return square_root.T @ square_root

    @overload
    def kneighbors(
        self, X: DaskCollection, n_neighbors: int | None = None, return_distance: Literal[True] = True
    ) -> "tuple[da.Array, da.Array]": ...
    @overload
    def kneighbors(
        self, X: DaskCollection, n_neighbors: int | None = None, *, return_distance: Literal[False]
    ) -> "da.Array": ...
    @overload
    def kneighbors(
        self,
        X: TableLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]: ...
    @overload
    def kneighbors(
        self, X: TableLike | None = None, n_neighbors: int | None = None, *, return_distance: Literal[False]
    ) -> NDArray[np.intp]: ...
    @overload
    def kneighbors(
        self, X: TableLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any: ...
    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest training rows of each query.

        Exactly `n_neighbors` rows are returned, nearest first. Two distances tie if they are equal after rounding
        to 32 significant bits. Tied rows are sorted by index, and are all given the smallest of their distances.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives lazy Dask arrays.
        n_neighbors : int, default=None
            Number of neighbours of each query. If None, `n_neighbors_` is used.
        return_distance : bool, default=True
            Whether to return the distances.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Distances to the neighbours, after scaling. Only returned if `return_distance=True`.
        indices : ndarray of shape (n_queries, n_neighbors)
            Positions of the neighbours in the training table. A condensed model returns positions in the full table.

        Examples
        --------
        >>> from vizinho import NearestNeighbors
        >>> model = NearestNeighbors(2, scale=None).fit([[0.0], [1.0], [5.0]])
        >>> model.kneighbors([[4.0]])
        (array([[1., 3.]]), array([[2, 1]]))
        """
        if n_neighbors is None:
            n_neighbors = self.n_neighbors_
        return self._run_query(X, _find_neighbors, n_neighbors, return_distance, warn_empty_rows=False)

    def kneighbors_graph(
        self, X: TableLike | None = None, n_neighbors: int | None = None, mode: GraphMode = "connectivity"
    ) -> csr_matrix:
        """Compute the graph of the nearest training rows of each query.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour.
        n_neighbors : int, default=None
            Number of neighbours of each query. If None, `n_neighbors_` is used.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples)
            In CSR format, with each row's entries stored nearest first. Distances of 0 are stored explicitly.

        See Also
        --------
        KNNTransformer : Compute this graph as a step of a pipeline.
        """
        if is_dask_collection(X):
            raise TypeError(
                Message("kneighbors_graph does not support Dask input. Compute X first, or call kneighbors.")
            )
        distances, indices = self.kneighbors(X, n_neighbors)
        fitted = self.fitted_
        table_row_count = fitted.table_row_count if isinstance(fitted, Predictor) else len(fitted)
        return make_graph(distances, indices, table_row_count, mode)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to a file.

        The file contains the training rows and their targets, so share it only with those who may see them. It
        contains no pickle and no code.

        Parameters
        ----------
        path : str or path-like
            File to write. An existing file is replaced only once the new one is complete. A model fitted on Dask also
            writes its shards to the directory `<path>.shards`, which all workers must be able to reach.

        Raises
        ------
        TypeError
            If a parameter, such as `weights`, is a function.

        See Also
        --------
        load : Read a saved model.
        """
        from vizinho.estimators.serialization import write_model

        write_model(path, self._kind, self.get_params(), self.fitted_, self.origin_)

    def _check_is_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                Message("This {name} is not fitted yet. Call fit first.", name=type(self).__name__)
            )

    def _run_query(
        self, X: TableLike | None, method: Callable[..., Any], *args: object, warn_empty_rows: bool = True
    ) -> Any:
        """Return `method(self.fitted_, queries, *args, thread_count)`, lazily if `X` is a Dask collection.

        `warn_empty_rows` is whether to warn about queries in which every value is missing.
        """
        model_name = type(self).__name__
        if is_dask_collection(X):
            from vizinho.distributed.queries import map_partitions

            # Each Dask task uses one thread.
            query_partition = partial(_query_table, method, args, model_name, warn_empty_rows, 1)
            return map_partitions(self.fitted_, X, query_partition)
        thread_count = resolve_thread_count(self.n_jobs)
        return _query_table(method, args, model_name, warn_empty_rows, thread_count, self.fitted_, X)


def set_fitted[Estimator: NeighborsEstimator[Any]](
    estimator: Estimator, fitted: "FittedState", origin: "SourceSchema | None" = None
) -> Estimator:
    """Store `fitted` in `estimator`, and return the estimator.

    `origin` records how the training file was read, if there was one. `save` writes it to the model file.
    """
    estimator.fitted_ = fitted
    estimator.origin_ = origin
    return estimator


def set_row_labels(estimator: NeighborsEstimator[Any], X: object) -> None:
    """Make explanations label the training rows with the pandas index of `X`, if it has one."""
    estimator._row_labels = get_pandas_index(X)  # noqa: SLF001 (the attribute belongs to this module)


def _query_table(
    method: Callable[..., Any],
    args: tuple[object, ...],
    model_name: str,
    warn_empty_rows: bool,
    thread_count: int,
    fitted: Any,
    X: TableLike | None,
) -> Any:
    """Convert the in-memory table `X` to queries, and call `method` on them."""
    # Only a `Predictor` treats a row without observed values specially, so only its `make_queries` warns.
    query_factory = fitted if warn_empty_rows else get_neighbor_index(fitted)
    queries = query_factory.make_queries(X, thread_count, model_name)
    return method(fitted, queries, *args, thread_count)


def _find_neighbors(
    fitted: "FittedState", queries: Queries, n_neighbors: int, return_distance: bool, thread_count: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]] | NDArray[np.intp]:
    if isinstance(fitted, OutlierModel):
        fitted = fitted.neighbors
    distances, indices = fitted.kneighbors(queries, n_neighbors, thread_count)
    return (distances, indices) if return_distance else indices
