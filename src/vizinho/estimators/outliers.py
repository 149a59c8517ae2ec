"""`LocalOutlierFactor`."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.typing import IntoDataFrameT
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from vizinho.estimators.base import NeighborsEstimator, set_fitted
from vizinho.estimators.parameters import (
    ColumnSelection,
    Cycles,
    MissingValueMarkers,
    OrdinalCategories,
    is_auto,
)
from vizinho.estimators.unsupervised import fit_unsupervised_transformer
from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.outlier_factor import OutlierModel
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import Covariance, DistanceParams, FeatureWeights, Scale
from vizinho.preprocessing.scaling import rescale_constant_features
from vizinho.preprocessing.schema_inference import ColumnRoles, fit_schema
from vizinho.preprocessing.steps import Scaling
from vizinho.preprocessing.tables import InputTable
from vizinho.search.input_checks import check_k
from vizinho.search.metrics import DeviceName, MetricName

if TYPE_CHECKING:
    import polars as pl

_MAX_CONTAMINATION = 0.5
#: The automatic k, which is scikit-learn's default.
_DEFAULT_K = 20
#: In a small table, the automatic k is this fraction of the other rows. If an outlier is among the k neighbours of
#: every row, its distance is every row's k-distance, and all the factors are near 1.
_MAX_NEIGHBOR_FRACTION = Fraction(2, 3)


def _check_novelty_enabled(estimator: "LocalOutlierFactor") -> bool:
    if not estimator.novelty:
        raise AttributeError(
            Message(
                "Set novelty=True to score new rows. For the training rows, see negative_outlier_factor_."
            )
        )
    return True


def _check_novelty_disabled(estimator: "LocalOutlierFactor") -> bool:
    if estimator.novelty:
        raise AttributeError(Message("fit_predict labels the training rows, and requires novelty=False."))
    return True


def _available_if[Method](check: Callable[[Any], bool]) -> Callable[[Method], Method]:
    """Return scikit-learn's `available_if` decorator, typed so that methods keep their signatures."""
    return available_if(check)


class LocalOutlierFactor(OutlierMixin, NeighborsEstimator[OutlierModel]):
    """Outlier detection by the local outlier factor (LOF).

    A row's factor is the ratio of its neighbours' local density to its own. It is near 1 for an inlier, and larger for
    an outlier. The estimator accepts tables with numbers, text, booleans, dates and missing values, and by default
    standardises the numeric columns, in a way that their extreme values do not affect.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        Number of neighbours that define the local density. "auto" is 20, or two thirds of the other training rows if
        that is fewer. A number that exceeds the other training rows is treated as "auto". Rows tied at the last rank
        share its weight.
    contamination : "auto" or float, default="auto"
        Fraction of the training rows to label as outliers, above 0 and up to 0.5. With "auto", the outliers are the
        rows whose factor exceeds 1.5.
    novelty : bool, default=False
        If False, `fit_predict` labels the training rows. If True, `predict`, `decision_function` and `score_samples`
        are available instead, for new rows.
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
        None disables scaling. "auto" is None for the cosine metric and for sparse input, and otherwise "trimmed".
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
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Negated factor of each training row. Inliers are near -1, and outliers are lower.
    offset_ : float
        Rows whose negated factor is below this value are outliers.
    n_neighbors_ : int
        Number of neighbours in use.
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
        Divisor of the differences in each of those columns. For a constant column it is a millionth of the value,
        or of 1 if that is 0, so that a new row with another value is an outlier.
    covariance_ : ndarray of shape (n_numeric, n_numeric)
        Covariance of those columns. Defined only for `metric="mahalanobis"` without principal components.
    origin_ : SourceSchema or None
        How the training file was read, so that later files are read in the same way. None after `fit`.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    NearestNeighbors : Find the neighbours themselves.

    Notes
    -----
    A row with `n_neighbors` or more duplicates has a k-distance of 0, which would give the rows near it infinite
    factors. The distance to its nearest distinct row is used instead. If at most `n_neighbors` rows are at that
    distance, it is reduced in proportion to their number, but not below the median k-distance.

    Examples
    --------
    >>> from vizinho import LocalOutlierFactor
    >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[1.0], [1.2], [1.4], [1.6], [9.0]])
    array([ 1,  1,  1,  1, -1])
    """

    _kind = "outliers"

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = "auto",
        *,
        contamination: float | Literal["auto"] = "auto",
        novelty: bool = False,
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
        self.contamination = contamination
        self.novelty = novelty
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
    def n_neighbors_(self) -> int:
        """Number of neighbours in use."""
        return self.fitted_.k

    @property
    def negative_outlier_factor_(self) -> NDArray[np.float64]:
        """Negated factor of each training row. Inliers are near -1, and outliers are lower."""
        return -self.fitted_.outlier_factors

    @property
    def offset_(self) -> float:
        """Rows whose negated factor is below this value are outliers."""
        return -self.fitted_.threshold

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the distance, and compute the outlier factor of each training row.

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
        n_neighbors = None if is_auto(self.n_neighbors) else check_k(self.n_neighbors, None, "n_neighbors")
        contamination = _check_contamination(self.contamination)
        thread_count = resolve_thread_count(self.n_jobs)
        neighbor_index = self._fit_neighbor_index(X, thread_count)
        row_count = len(neighbor_index)
        if row_count < 2:
            raise ValueError(Message("Outlier detection requires at least 2 rows, but X has 1 sample."))

        if n_neighbors is None or n_neighbors >= row_count:
            max_k = max(1, int(_MAX_NEIGHBOR_FRACTION * (row_count - 1)))
            n_neighbors = min(_DEFAULT_K, max_k)
        fitted = OutlierModel.fit(neighbor_index, n_neighbors, thread_count)
        if contamination is not None:
            offset = float(np.quantile(-fitted.outlier_factors, contamination))
            fitted = replace(fitted, threshold=-offset)
        return set_fitted(self, fitted)

    @_available_if(_check_novelty_disabled)
    def fit_predict(self, X: TableLike, y: object = None) -> NDArray[np.int_]:
        """Fit the model, and label the training rows. Requires `novelty=False`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Training rows, as in `fit`.
        y : None
            Ignored. Present for consistency with scikit-learn's API.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for outliers and 1 for inliers.
        """
        self.fit(X)
        return np.where(self.negative_outlier_factor_ < self.offset_, -1, 1)

    @_available_if(_check_novelty_enabled)
    def predict(self, X: TableLike) -> NDArray[np.int_]:
        """Label new rows. Requires `novelty=True`.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            New rows. Named columns are matched by name.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            -1 for outliers and 1 for inliers.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    @_available_if(_check_novelty_enabled)
    def decision_function(self, X: TableLike) -> NDArray[np.float64]:
        """Compute `score_samples(X) - offset_`. Requires `novelty=True`.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            New rows. Named columns are matched by name.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    @_available_if(_check_novelty_enabled)
    def score_samples(self, X: TableLike) -> NDArray[np.float64]:
        """Compute the negated outlier factor of new rows. Requires `novelty=True`.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            New rows. Named columns are matched by name.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            Inliers are near -1, and outliers are lower.
        """
        return -self._run_query(X, OutlierModel.compute_outlier_factors, warn_empty_rows=False)

    @overload
    def explain(self, X: IntoDataFrameT) -> IntoDataFrameT: ...
    @overload
    def explain(self, X: TableLike | None = None) -> "pl.DataFrame": ...
    def explain(self, X: Any = None) -> Any:
        """Compute each column's contribution to a row's distances from its neighbours.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            Rows to explain. If None, the training rows are explained.

        Returns
        -------
        contributions : DataFrame
            One row for each query and one column for each column that the distance uses. Each row sums to 1. It is of
            the same library as `X` if that is a data frame, and otherwise of polars.

        Examples
        --------
        >>> from vizinho import LocalOutlierFactor
        >>> X = [[1.0, 5.0], [1.1, 5.2], [1.2, 5.1], [1.1, 90.0]]
        >>> LocalOutlierFactor(2, scale=None).fit(X).explain()[3, "x1"] > 0.99
        True
        """
        neighbor_index = self.fitted_.neighbors
        schema = neighbor_index.transformer.schema
        thread_count = resolve_thread_count(self.n_jobs)
        neighbor_index.require_dense_rows("explain")
        queries = neighbor_index.make_queries(X, thread_count, type(self).__name__)
        X_encoded = neighbor_index.X_encoded
        if X is not None:
            X_encoded, _ = schema.encode(InputTable(X), thread_count, quiet=True)

        contributions = self.fitted_.compute_feature_contributions(queries, X_encoded, thread_count)
        column_names = [group.name for group in schema.feature_groups]
        columns = dict(zip(column_names, schema.sum_by_group(contributions).T, strict=True))
        frame = nw.from_native(X, pass_through=True)
        backend: Any = frame.implementation if isinstance(frame, nw.DataFrame) else "polars"
        return nw.from_dict(columns, backend=backend).to_native()

    def _fit_neighbor_index(self, X: TableLike, thread_count: int) -> NeighborIndex:
        """Index the rows of `X` with a scaling that hides no outliers."""
        schema, X_encoded = fit_schema(InputTable(X), thread_count, ColumnRoles.from_params(vars(self)))
        distance = DistanceParams.from_params(vars(self), X_encoded)
        if is_auto(self.scale) and distance.scale is not None:
            # One extreme value would inflate the standard deviation, and hide the other outliers in its column.
            distance = distance._replace(scale="trimmed")
        transformer = fit_unsupervised_transformer(schema, X_encoded, distance, thread_count)
        # Cosine distances depend on the values and not only on their differences, so a constant would dominate them.
        if distance.metric != "cosine":
            scaling = Scaling(rescale_constant_features(transformer.scaling.scales, transformer.statistics))
            steps = tuple(scaling if step is transformer.scaling else step for step in transformer.steps)
            transformer = replace(transformer, steps=steps)
        return NeighborIndex.build(transformer, X_encoded, thread_count, self.device)


def _check_contamination(contamination: object) -> float | None:
    """Return `contamination` as a float, or None for "auto"."""
    if is_auto(contamination):
        return None
    if not (isinstance(contamination, Real) and 0 < float(contamination) <= _MAX_CONTAMINATION):
        raise ValueError(
            Message(
                "{@contamination} must be 'auto' or a fraction above 0 and up to 0.5, not {value!r}.",
                value=contamination,
            )
        )
    return float(contamination)
