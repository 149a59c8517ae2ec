"""`KNNRegressor`, and the base class that it shares with `RadiusRegressor`."""

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from vizinho.estimators.base import DaskCollection
from vizinho.estimators.parameters import (
    ColumnSelection,
    Cycles,
    MissingValueMarkers,
    OrdinalCategories,
    Weights,
)
from vizinho.estimators.supervised import KNNEstimator, SupervisedEstimator
from vizinho.i18n.messages import Message
from vizinho.model_selection.scoring import ScoringName
from vizinho.parsing.column_names import ColumnKey
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.params import Covariance, LearnableFeatureWeights, Scale
from vizinho.search.metrics import DeviceName, MetricName

if TYPE_CHECKING:
    import dask.array as da

    from vizinho.validation.value_evaluation import ValueEvaluation


class BaseRegressor(RegressorMixin, SupervisedEstimator):
    """Base class of `KNNRegressor` and `RadiusRegressor`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @overload
    def predict(self, X: DaskCollection) -> "da.Array": ...
    @overload
    def predict(self, X: TableLike | None) -> NDArray[np.float64]: ...
    def predict(self, X: Any) -> Any:
        """Predict the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.

        Returns
        -------
        y_pred : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            Predicted values, with as many dimensions as the `y` given to `fit`.

        Warns
        -----
        UnseenLevelWarning
            If a category did not occur in training. It differs from all known categories, or counts as missing in an
            ordinal column.
        EmptyRowWarning
            If a row has no observed value. It is given the training mean.
        ExtrapolationWarning
            If a value lies far outside the training range of its column.
        """
        return self._predict(X)

    def _predict(self, X: TableLike | None) -> Any:
        return self._run_query(X, Predictor.predict)


class KNNRegressor(BaseRegressor, KNNEstimator):
    """Regressor that predicts the weighted mean of the k nearest training rows' targets.

    It accepts tables with numbers, text, booleans, dates and missing values, and one or several targets. By default it
    standardises the numeric columns, and selects k by leave-one-out error. The search is exact.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        Number of neighbours, k. "auto" selects the k with the best leave-one-out `scoring`, and stores it in
        `n_neighbors_`. A whole float such as 3.0 is accepted wherever an integer is.
    weights : str, callable or None, default="auto"
        Weight of each neighbour's vote. Below, `d` is its distance, `i` its rank from 1, and `u` its distance
        divided by that of neighbour k + 1.

        - "auto": "exponential" with `metric="learned"`, and otherwise "uniform".
        - "uniform" or None: equal weights.
        - "distance": `1 / d`. If any rows are at distance 0, they share all the weight.
        - "exponential": `exp(-d)`.
        - "triangular": `1 - u`.
        - "epanechnikov", "biweight", "triweight": `1 - u**2` to the power 1, 2 or 3.
        - "cosine": `cos(pi * u / 2)`.
        - "gaussian": `exp(-(u * z)**2 / 2)`, where `z` is the normal quantile of `1 / (2 * (k + 1))`.
        - "rank": `k + 1 - i`.
        - "optimal": Samworth's asymptotically optimal weights for `m` columns,
          `1 + m / 2 - m / (2 * k**(2 / m)) * (i**(1 + 2 / m) - (i - 1)**(1 + 2 / m))`.
        - A callable maps distances of shape (n_queries, k) to weights of the same shape. If it gives all neighbours
          0, all the training targets vote. A model with a callable cannot be saved.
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
        - "learned": Euclidean in an embedding that is learned from the targets. It is usually the most accurate.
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
    time : str or int, default=None
        Name or position of the column of dates or numbers that makes the table a time series. Unless `fit` is given
        `groups` or `times`, held-out rows are then predicted only from earlier rows. `evaluate` compares the model
        with naive forecasts. Queries need this column even if `drop` or `cycles` excludes it from the distance.
    trend : bool, str, int or list of those, default=False
        Whether to fit a linear trend in `time`. Each neighbour then votes with its target plus the trend's change
        from its own time to the query's, so predictions can leave the range of the training targets. For a panel,
        give the columns that identify a series, and each series gets its own line.
    feature_weights : array-like, mapping or "learn", default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
        "learn" fits the weights to the targets, together with a monotonic transformation of each numeric column and
        distances between categories; it requires the Euclidean, Manhattan or Gower metric.
    n_components : int or float, default=None
        Replace the scaled numeric columns with their principal components: an integer is their number, and a float
        below 1 the fraction of the variance to keep. Nominal columns are not affected.
    scoring : str, default=None
        Score by which `n_neighbors="auto"` and `tune` select: one of scikit-learn's names for regression, such as
        "neg_mean_squared_error", "neg_mean_absolute_error" or "r2". If None, it is the mean squared error.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    n_neighbors_ : int
        Number of neighbours in use: the selected k if `n_neighbors="auto"`.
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
    trend_slope_ : float or ndarray of shape (n_outputs,)
        Slope of the trend per day, or per unit of a numeric `time`. In a panel, it is the slope that the series have
        in common. Defined only with `trend`.
    condensation_ : Condensation or None
        For a model that `condense` returned: `rows` (the kept rows' positions in the full table), `rows_before`,
        `rows_after`, and `error_before` and `error_after` on `held_out` rows.
    origin_ : SourceSchema or None
        How the training file was read, so that later files are read in the same way. None after `fit`.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    KNNClassifier : Classification by the k nearest rows.
    RadiusRegressor : Regression by the rows within a radius.
    tune : Cross-validate k, weights and distances.
    auto_fit : Select a model for a table, and estimate its error.

    Notes
    -----
    All the rows tied at the k-th distance vote, and share the weight of the remaining ranks. With k = 2, one row at
    distance 1 and two at distance 1.4 have weights 1, 1/2 and 1/2. Predictions therefore do not depend on the order
    of the training rows.

    With `scale=None` and a fixed `n_neighbors`, on an array without ties, the results equal scikit-learn's. There
    is no `algorithm` or `leaf_size`, because the search strategy is selected automatically. `feature_weights` and
    `covariance` replace `metric_params`.

    Examples
    --------
    >>> from vizinho import KNNRegressor
    >>> model = KNNRegressor(n_neighbors=2).fit([[0], [1], [9]], [10, 20, 90])
    >>> model.predict([[0.4]])
    array([15.])
    """

    _kind = "regressor"
    _evaluation_type: "type[ValueEvaluation]"

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = "auto",
        *,
        weights: Weights = "auto",
        metric: MetricName = "minkowski",
        p: float | None = None,
        scale: Scale = "auto",
        covariance: Covariance = None,
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        cycles: Cycles | None = None,
        time: ColumnKey | None = None,
        trend: bool | ColumnSelection = False,
        feature_weights: LearnableFeatureWeights = None,
        n_components: int | float | None = None,
        scoring: ScoringName | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.scale = scale
        self.covariance = covariance
        self.categorical = categorical
        self.ordinal = ordinal
        self.drop = drop
        self.missing = missing
        self.cycles = cycles
        self.time = time
        self.trend = trend
        self.feature_weights = feature_weights
        self.n_components = n_components
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.device = device

    @property
    def trend_slope_(self) -> float | NDArray[np.float64]:
        """Slope of the trend per day, or per unit of a numeric `time`."""
        slopes = self.fitted_.transformer.trend_slopes
        if slopes is None:
            raise AttributeError(Message("Only a model with {@trend} has a slope."))
        return self.fitted_.targets.decode(slopes[None])[0]

    @overload
    def predict_quantiles(self, X: DaskCollection, quantiles: ArrayLike = ...) -> "da.Array": ...
    @overload
    def predict_quantiles(self, X: TableLike | None, quantiles: ArrayLike = ...) -> NDArray[np.float64]: ...
    def predict_quantiles(self, X: Any, quantiles: ArrayLike = (0.25, 0.5, 0.75)) -> Any:
        """Predict weighted quantiles of the neighbours' targets.

        A quantile is the smallest target at which the neighbours' cumulative weight reaches that level.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.
        quantiles : float or array-like of shape (n_quantiles,), default=(0.25, 0.5, 0.75)
            Quantile levels, from 0 to 1.

        Returns
        -------
        y_quantiles : ndarray of shape (n_queries, n_quantiles) or (n_queries, n_outputs, n_quantiles)
            The last axis is absent if `quantiles` is a single number.

        See Also
        --------
        predict_interval : Intervals with a calibrated coverage.

        Examples
        --------
        >>> from vizinho import KNNRegressor
        >>> model = KNNRegressor(3).fit([[0], [1], [2], [9]], [10, 20, 60, 90])
        >>> model.predict_quantiles([[1]], [0.1, 0.5, 0.9])
        array([[10., 20., 60.]])
        """
        return self._run_query(X, Predictor.predict_quantiles, quantiles)

    @overload
    def predict_interval(self, X: DaskCollection, coverage: float = 0.9) -> "da.Array": ...
    @overload
    def predict_interval(self, X: TableLike | None, coverage: float = 0.9) -> NDArray[np.float64]: ...
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict a conformal interval for each row.

        Intervals are wider where the neighbours' targets vary more, and beyond the training range. The first call runs
        `calibrate`.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.
        coverage : float, default=0.9
            Fraction of the intervals that contain the true value, if new rows are drawn as the training rows were. It
            must be between 0 and 1.

        Returns
        -------
        intervals : ndarray of shape (n_queries, 2) or (n_queries, n_outputs, 2)
            Lower and upper bounds. They are unbounded if there are too few training rows for `coverage`.

        Examples
        --------
        >>> from vizinho import KNNRegressor
        >>> X = [[float(x)] for x in range(100)]
        >>> model = KNNRegressor(5).fit(X, [x + x % 3 for x in range(100)])
        >>> [[lower, upper]] = model.predict_interval([[50.0]]).tolist()
        >>> lower < 51 < upper
        True
        """
        return self._predict_region(X, coverage)
