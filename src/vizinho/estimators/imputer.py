"""`KNNImputer`."""

from typing import Any, Self, overload

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrameT
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from vizinho.estimators.imputer_limits import get_integer_limits, record_integer_limits
from vizinho.estimators.imputer_output import fill_table
from vizinho.estimators.parameters import (
    ColumnSelection,
    MissingValueMarkers,
    OrdinalCategories,
    Weights,
)
from vizinho.estimators.unsupervised import UnsupervisedEstimator
from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.imputation import impute_missing
from vizinho.prediction.weighting import VotingParams, resolve_weighting
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.params import (
    DistanceParams,
    FeatureWeights,
    Scale,
)
from vizinho.preprocessing.tables import InputTable, reject_sparse_input
from vizinho.search.metrics import METRICS, DeviceName, MetricName


class KNNImputer(OneToOneFeatureMixin, TransformerMixin, UnsupervisedEstimator):
    """Impute each missing value from the nearest training rows in which that column is observed.

    A number, date or duration is imputed by the neighbours' weighted mean, and a category by their vote. If no such
    neighbour shares a column with the row, the training mean or the most frequent category is used. Columns in `drop`,
    and columns with no observed training value, pass through unchanged.

    Parameters
    ----------
    n_neighbors : int, default=5
        Number of neighbours for each missing value. Rows tied at the last rank share its weight.
    weights : str or callable, default="uniform"
        Weight of each neighbour: "uniform", "distance", or any other value that `KNNRegressor` accepts.
    metric : str, default="nan_euclidean"
        "nan_euclidean" and "gower" compare two rows on the columns that are observed in both. "minkowski", "euclidean",
        "manhattan", "chebyshev" and "mahalanobis" are as in `NearestNeighbors`.
    p : float, default=None
        Exponent of the "minkowski" metric, at least 1. Other metrics ignore it.
    scale : {"auto", "standard", "range", "robust", "trimmed"}, array-like, mapping or None, default="auto"
        Divisor of the differences in each numeric column: its standard deviation, range, interquartile range or
        standard deviation without extreme values in the training rows, or the given number for each numeric column.
        None disables scaling. "auto" is "standard".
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
    feature_weights : array-like or mapping, default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    n_neighbors_ : int
        Equal to `n_neighbors`.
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
        The training columns and their ranges. After `fit`, it is None unless some value is beyond 2**53.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    KNNRegressor : Predict one column from the others.
    sklearn.impute.MissingIndicator : Add indicator columns for missing values.

    Notes
    -----
    Unlike scikit-learn's `KNNImputer`, this class scales by default, keeps the table's types and its empty columns, and
    always copies `X`. Use `missing` in place of `missing_values`.

    Examples
    --------
    >>> from vizinho import KNNImputer
    >>> X = [[1.0, "a", 10.0], [2.0, "a", 20.0], [1.5, None, None], [9.0, "b", 90.0]]
    >>> KNNImputer(n_neighbors=2).fit_transform(X)[2]
    array([1.5, 'a', 15.0], dtype=object)
    """

    _kind = "imputer"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        metric: MetricName = "nan_euclidean",
        p: float | None = None,
        scale: Scale = "auto",
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        feature_weights: FeatureWeights = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.scale = scale
        self.categorical = categorical
        self.ordinal = ordinal
        self.drop = drop
        self.missing = missing
        self.feature_weights = feature_weights
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the distance, and index the training rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Training rows, which are copied: an array, a list of rows or of dicts, or a pandas, polars or Arrow table.
            None, NaN, NaT, `pd.NA` and null are missing values. Sparse matrices are not supported.
        y : None
            Ignored. Present for consistency with scikit-learn's API.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        reject_sparse_input(X, "X")
        super().fit(X)
        self.origin_ = record_integer_limits(self.fitted_.transformer, InputTable(X), {})
        return self

    def partial_fit(self, X: TableLike, y: object = None) -> Self:
        """Add training rows. The result equals that of `fit` on all the rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows to add, in any format that `fit` accepts.
        y : None
            Ignored. Present for consistency with scikit-learn's API.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        previous_limits = get_integer_limits(self.origin_)
        super().partial_fit(X)
        self.origin_ = record_integer_limits(self.fitted_.transformer, InputTable(X), previous_limits)
        return self

    @overload
    def transform(self, X: NDArray[Any]) -> NDArray[Any]: ...
    @overload
    def transform(self, X: IntoDataFrameT) -> IntoDataFrameT: ...
    @overload
    def transform(self, X: TableLike) -> Any: ...
    def transform(self, X: Any) -> Any:
        """Return a copy of `X` with its missing values imputed.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            Rows to complete. Named columns are matched by name.

        Returns
        -------
        X_imputed : table of shape (n_queries, n_features)
            A pandas, polars or Arrow table keeps its library, types and index, and has its columns in the training
            table's order. Means are rounded in columns of integers or of dates. A list of dicts gives a list of dicts,
            and other input gives an array.
        """
        neighbor_index = self.fitted_
        thread_count = resolve_thread_count(self.n_jobs)
        reject_sparse_input(X, "X")
        table = InputTable(X)
        schema = neighbor_index.transformer.schema
        voting_params = VotingParams(self.n_neighbors, resolve_weighting(self.weights, self.metric))

        X_encoded = schema.encode(table, thread_count, type(self).__name__)[0]
        X_imputed = impute_missing(neighbor_index, X_encoded, voting_params, thread_count)
        # A mean can round to just beyond the values that it averages.
        statistics = neighbor_index.transformer.statistics
        X_imputed = X_imputed.clip(statistics.minimums, statistics.maximums)
        # `fill_table` writes only the entries that are not NaN, so observed values keep their exact form.
        new_values = np.where(np.isnan(X_encoded), X_imputed, np.nan)
        return fill_table(X, table, schema, new_values, get_integer_limits(self.origin_))

    def _check_params(self) -> None:
        super()._check_params()
        resolve_weighting(self.weights, self.metric)
        metric_spec = METRICS[DistanceParams.from_params(vars(self)).metric]
        if metric_spec.missing_policy == "error":
            raise ValueError(
                Message(
                    "{@metric=} does not support missing values, so it cannot fill them.", metric=self.metric
                )
            )
