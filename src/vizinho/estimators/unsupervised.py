"""`NearestNeighbors`, `KNNTransformer`, and the base class of the estimators that have no targets."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from vizinho.estimators.base import NeighborsEstimator, set_fitted
from vizinho.estimators.graphs import GRAPH_MODES, RadiusMixin
from vizinho.estimators.inputs import read_appended_rows
from vizinho.estimators.parameters import (
    ColumnSelection,
    Cycles,
    GraphMode,
    MissingValueMarkers,
    OrdinalCategories,
)
from vizinho.i18n.messages import check_choice
from vizinho.jit.threads import resolve_thread_count
from vizinho.model_selection.distance_learning import learn_transformer
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.regression import RegressionTargets
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import Covariance, DistanceParams, FeatureWeights, Scale
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.schema_inference import ColumnRoles, fit_schema
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.input_checks import check_k, check_radius
from vizinho.search.metrics import DeviceName, MetricName


class UnsupervisedEstimator(NeighborsEstimator[NeighborIndex]):
    """Base class for estimators whose fitted state is only the indexed training rows."""

    n_neighbors: int

    @property
    def n_neighbors_(self) -> int:
        """Number of neighbours in use. It always equals `n_neighbors`, on which `fit` does not depend."""
        self._check_is_fitted()
        return self.n_neighbors

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the distance, and index the training rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Training rows, which are copied: an array, a list of rows or of dicts, or a pandas, polars or Arrow
            table. Numbers, dates, times and durations are numeric; text, booleans and unordered categoricals are
            nominal; ordered categoricals and polars enums are ordinal. None, NaN, NaT, `pd.NA` and null are missing
            values. A SciPy sparse matrix is supported with the Euclidean, Manhattan and cosine metrics. With
            `metric="precomputed"`, `X` is a square matrix of distances.
        y : None
            Ignored. Present for consistency with scikit-learn's API.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_params()
        return set_fitted(self, fit_neighbor_index(self, X))

    def partial_fit(self, X: TableLike, y: object = None) -> Self:
        """Add training rows.

        The result equals that of `fit` on all the rows, with any new categories and new scaling, and takes as long to
        compute.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows to add, in any format that `fit` accepts. Precomputed distances are not supported.
        y : None
            Ignored. Present for consistency with scikit-learn's API.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._check_params()
        thread_count = resolve_thread_count(self.n_jobs)
        schema, X_encoded = read_appended_rows(self, X, thread_count)
        return set_fitted(self, _build_index(self, schema, X_encoded, thread_count))

    def _check_params(self) -> None:
        check_k(self.n_neighbors, None, "n_neighbors")


class NearestNeighbors(RadiusMixin, UnsupervisedEstimator):
    """Exact neighbour search in a table, without targets.

    It accepts tables with numbers, text, booleans, dates and missing values, and by default standardises the numeric
    columns. With `scale=None` it is a drop-in replacement for scikit-learn's class of the same name.

    Parameters
    ----------
    n_neighbors : int, default=5
        Default number of neighbours for `kneighbors`.
    radius : float, default=1.0
        Default radius for `radius_neighbors`, as a distance after scaling.
    metric : str, default="minkowski"
        Distance between rows:

        - "minkowski": with exponent `p`, and Euclidean if `p` is None.
        - "euclidean" or "l2"; "manhattan", "l1" or "cityblock"; "chebyshev".
        - "mahalanobis": uses the covariance of the numeric columns, so `scale` has no effect.
        - "gower": mean of the range-scaled differences and category mismatches, over the columns observed in both
          rows.
        - "nan_euclidean": Euclidean over the columns observed in both rows, scaled up to all the columns.
        - "cosine": for numeric columns without missing values.
        - "haversine": great-circle angle, from a latitude and a longitude column in radians. They are taken in that
          order, unless their names say otherwise.
        - "precomputed": `fit` takes the square matrix of distances between the training rows, and other methods the
          distances from each query to those rows. In a sparse matrix, only stored entries are neighbours.
    p : float, default=None
        Exponent of the "minkowski" metric, at least 1. Other metrics ignore it.
    scale : {"auto", "standard", "range", "robust", "trimmed"}, array-like, mapping or None, default="auto"
        Divisor of the differences in each numeric column: its standard deviation, range, interquartile range or
        standard deviation without extreme values in the training rows, or the given number for each numeric column.
        None disables scaling. "auto" is None for the cosine metric and for sparse input, and otherwise "standard".
    covariance : array-like of shape (n_numeric, n_numeric), default=None
        Covariance of the numeric columns for `metric="mahalanobis"`. If None, it is estimated from the training
        rows.
    categorical : list of str or int, default=None
        Names or positions of columns to treat as nominal, in addition to text, boolean and unordered categorical
        columns.
    ordinal : mapping, default=None
        Maps a column to its categories in order, as in `{"size": ["S", "M", "L"]}`. Ordered categoricals and polars
        enums need no entry.
    drop : list of str or int, default=None
        Names or positions of columns to exclude from the distance. Later tables may omit them.
    missing : mapping, default=None
        Maps a column to the value or values that mean "missing", as in `{"age": [-1, 999]}`. Other numbers are used
        as given.
    cycles : mapping, default=None
        Maps a date column, or a pair of a date column and a time-of-day column, to the components to compare in its
        place, as in `{"date": ["week", "year"]}`. "day", "week" and "year" are cyclic, and "date" is the timestamp
        itself. For a numeric column, a cycle is given by its period, as in `{"day": [7]}`.
    feature_weights : array-like or mapping, default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
    n_components : int or float, default=None
        Replace the scaled numeric columns with their principal components: an integer is their number, and a float
        below 1 the fraction of the variance to keep. Nominal columns are not affected.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    n_neighbors_ : int
        Equal to `n_neighbors`.
    radius_ : float
        Equal to `radius`.
    n_samples_fit_ : int
        Number of training rows that the model holds.
    n_features_in_ : int
        Number of columns seen during `fit`, including dropped columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the columns seen during `fit`. Defined only if `X` had column names.
    feature_weights_ : ndarray of shape (n_features,)
        Weight of each column in the distance. Dropped columns have weight 0.
    means_ : ndarray of shape (n_numeric,)
        Training mean of each numeric column that the distance uses.
    spreads_ : ndarray of shape (n_numeric,)
        Divisor of the differences in each of those columns. It is infinite for a constant column.
    covariance_ : ndarray of shape (n_numeric, n_numeric)
        Covariance of those columns. Defined only for `metric="mahalanobis"` without principal components.
    origin_ : SourceSchema or None
        How the training file was read, so that later files are read in the same way. None after `fit`.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    KNNTransformer : Transform rows into a graph of their neighbours.
    Index : Search an array of points, without preprocessing.
    pairwise_distances : Compute the distances between all pairs of rows.

    Examples
    --------
    >>> from vizinho import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[1.0, "red"], [2.0, "red"], [1.0, "blue"], [9.0, "red"]])
    >>> model.kneighbors([[1.2, "red"]], return_distance=False)
    array([[0, 1]])
    """

    _kind = "neighbors"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        metric: MetricName = "minkowski",
        p: float | None = None,
        scale: Scale = "auto",
        covariance: Covariance = None,
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        cycles: Cycles | None = None,
        feature_weights: FeatureWeights = None,
        n_components: int | float | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.p = p
        self.scale = scale
        self.covariance = covariance
        self.categorical = categorical
        self.ordinal = ordinal
        self.drop = drop
        self.missing = missing
        self.cycles = cycles
        self.feature_weights = feature_weights
        self.n_components = n_components
        self.n_jobs = n_jobs
        self.device = device

    @property
    def radius_(self) -> float:
        """Radius in use. It always equals `radius`, on which `fit` does not depend."""
        self._check_is_fitted()
        return self.radius


class KNNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RadiusMixin, UnsupervisedEstimator):
    """Transform rows into a sparse graph of their nearest training rows.

    The graph is the input of estimators that accept `metric="precomputed"`, such as DBSCAN, Isomap and t-SNE. This
    class replaces both `KNeighborsTransformer` and `RadiusNeighborsTransformer` of scikit-learn.

    Parameters
    ----------
    n_neighbors : int, default=5
        Number of neighbours of each row. With `mode="distance"` one more is stored, because each training row is its
        own nearest neighbour. For t-SNE, use `3 * perplexity + 1`.
    radius : float, default=None
        If given, the graph has all the rows within this distance, after scaling, and `n_neighbors` is ignored.
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    metric : str, default="minkowski"
        Distance between rows:

        - "minkowski": with exponent `p`, and Euclidean if `p` is None.
        - "euclidean" or "l2"; "manhattan", "l1" or "cityblock"; "chebyshev".
        - "mahalanobis": uses the covariance of the numeric columns, so `scale` has no effect.
        - "gower": mean of the range-scaled differences and category mismatches, over the columns observed in both
          rows.
        - "nan_euclidean": Euclidean over the columns observed in both rows, scaled up to all the columns.
        - "cosine": for numeric columns without missing values.
        - "haversine": great-circle angle, from a latitude and a longitude column in radians. They are taken in that
          order, unless their names say otherwise.
        - "precomputed": `fit` takes the square matrix of distances between the training rows, and other methods the
          distances from each query to those rows. In a sparse matrix, only stored entries are neighbours.
    p : float, default=None
        Exponent of the "minkowski" metric, at least 1. Other metrics ignore it.
    scale : {"auto", "standard", "range", "robust", "trimmed"}, array-like, mapping or None, default="auto"
        Divisor of the differences in each numeric column: its standard deviation, range, interquartile range or
        standard deviation without extreme values in the training rows, or the given number for each numeric column.
        None disables scaling. "auto" is None for the cosine metric and for sparse input, and otherwise "standard".
    covariance : array-like of shape (n_numeric, n_numeric), default=None
        Covariance of the numeric columns for `metric="mahalanobis"`. If None, it is estimated from the training
        rows.
    categorical : list of str or int, default=None
        Names or positions of columns to treat as nominal, in addition to text, boolean and unordered categorical
        columns.
    ordinal : mapping, default=None
        Maps a column to its categories in order, as in `{"size": ["S", "M", "L"]}`. Ordered categoricals and polars
        enums need no entry.
    drop : list of str or int, default=None
        Names or positions of columns to exclude from the distance. Later tables may omit them.
    missing : mapping, default=None
        Maps a column to the value or values that mean "missing", as in `{"age": [-1, 999]}`. Other numbers are used
        as given.
    cycles : mapping, default=None
        Maps a date column, or a pair of a date column and a time-of-day column, to the components to compare in its
        place, as in `{"date": ["week", "year"]}`. "day", "week" and "year" are cyclic, and "date" is the timestamp
        itself. For a numeric column, a cycle is given by its period, as in `{"day": [7]}`.
    feature_weights : array-like or mapping, default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
    n_components : int or float, default=None
        Replace the scaled numeric columns with their principal components: an integer is their number, and a float
        below 1 the fraction of the variance to keep. Nominal columns are not affected.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    n_neighbors_ : int
        Equal to `n_neighbors`.
    radius_ : float or None
        Equal to `radius`.
    n_samples_fit_ : int
        Number of training rows that the model holds.
    n_features_in_ : int
        Number of columns seen during `fit`, including dropped columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the columns seen during `fit`. Defined only if `X` had column names.
    feature_weights_ : ndarray of shape (n_features,)
        Weight of each column in the distance. Dropped columns have weight 0.
    means_ : ndarray of shape (n_numeric,)
        Training mean of each numeric column that the distance uses.
    spreads_ : ndarray of shape (n_numeric,)
        Divisor of the differences in each of those columns. It is infinite for a constant column.
    covariance_ : ndarray of shape (n_numeric, n_numeric)
        Covariance of those columns. Defined only for `metric="mahalanobis"` without principal components.
    origin_ : SourceSchema or None
        How the training file was read, so that later files are read in the same way. None after `fit`.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    NearestNeighbors : Neighbour search with the results as arrays.

    Examples
    --------
    >>> from vizinho import KNNTransformer
    >>> KNNTransformer(n_neighbors=1, scale=None).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    _kind = "transformer"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float | None = None,
        mode: GraphMode = "distance",
        metric: MetricName = "minkowski",
        p: float | None = None,
        scale: Scale = "auto",
        covariance: Covariance = None,
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        cycles: Cycles | None = None,
        feature_weights: FeatureWeights = None,
        n_components: int | float | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.mode = mode
        self.metric = metric
        self.p = p
        self.scale = scale
        self.covariance = covariance
        self.categorical = categorical
        self.ordinal = ordinal
        self.drop = drop
        self.missing = missing
        self.cycles = cycles
        self.feature_weights = feature_weights
        self.n_components = n_components
        self.n_jobs = n_jobs
        self.device = device

    @property
    def radius_(self) -> float | None:
        """Radius in use. It always equals `radius`, on which `fit` does not depend."""
        self._check_is_fitted()
        return self.radius

    def transform(self, X: TableLike | None) -> csr_matrix:
        """Compute the graph of each row's neighbours among the training rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. If None, the training rows are queried, and none is its own neighbour.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples)
            In CSR format, with each row's entries stored nearest first. Distances of 0 are stored explicitly.
        """
        if self.radius is not None:
            return self.radius_neighbors_graph(X, mode=self.mode)
        n_neighbors = self.n_neighbors_
        if self.mode == "distance":
            n_neighbors += 1
        return self.kneighbors_graph(X, n_neighbors, self.mode)

    @property
    def _n_features_out(self) -> int:
        """Number of output columns, for `get_feature_names_out`."""
        return self.n_samples_fit_

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("mode", self.mode, GRAPH_MODES)
        if self.radius is not None:
            check_radius(self.radius)


def fit_neighbor_index(estimator: NeighborsEstimator, X: TableLike) -> NeighborIndex:
    """Index the rows of `X` under the estimator's column and distance parameters, which must need no targets."""
    thread_count = resolve_thread_count(estimator.n_jobs)
    roles = ColumnRoles.from_params(vars(estimator))
    schema, X_encoded = fit_schema(InputTable(X), thread_count, roles)
    return _build_index(estimator, schema, X_encoded, thread_count)


def fit_unsupervised_transformer(
    schema: Schema, X_encoded: NDArray, distance: DistanceParams, thread_count: int
) -> FeatureTransformer:
    """Fit the transformer for `distance`, or raise ValueError if that needs targets."""
    distance.check_unsupervised()
    no_targets = RegressionTargets(np.empty((len(X_encoded), 0)), is_1d=False)
    return learn_transformer(Dataset(schema, X_encoded, no_targets), distance, thread_count)


def _build_index(
    estimator: NeighborsEstimator, schema: Schema, X_encoded: NDArray, thread_count: int
) -> NeighborIndex:
    distance = DistanceParams.from_params(vars(estimator), X_encoded)
    transformer = fit_unsupervised_transformer(schema, X_encoded, distance, thread_count)
    return NeighborIndex.build(transformer, X_encoded, thread_count, estimator.device)
