"""`RadiusClassifier` and `RadiusRegressor`."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.estimators.classifier import BaseClassifier, get_outputs
from vizinho.estimators.graphs import RadiusMixin
from vizinho.estimators.parameters import (
    ColumnSelection,
    Cycles,
    MissingValueMarkers,
    OrdinalCategories,
    PriorVote,
    Weights,
    is_auto,
)
from vizinho.estimators.regressor import BaseRegressor
from vizinho.estimators.supervised import SupervisedEstimator, resolve_prior_vote
from vizinho.i18n.formatting import format_count
from vizinho.i18n.messages import Message, emit_warning
from vizinho.jit.threads import make_slices
from vizinho.model_selection.folds import make_fold_sampler
from vizinho.model_selection.n_neighbors import estimate_radius
from vizinho.model_selection.prior_vote import fit_prior_vote
from vizinho.model_selection.refit import fit_predictor
from vizinho.model_selection.scoring import ScoringName
from vizinho.prediction.classification import ClassificationTargets, make_label_array
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import FitParams
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import ClassWeight
from vizinho.prediction.weighting import resolve_weighting
from vizinho.preprocessing.input_types import TableLike, TargetLike
from vizinho.preprocessing.params import Covariance, DistanceParams, LearnableFeatureWeights, Scale
from vizinho.search.input_checks import check_radius
from vizinho.search.metrics import DeviceName, MetricName
from vizinho.search.searcher import Queries

#: Number of queries whose neighbour lists are held in memory at once while looking for outliers.
_OUTLIER_BATCH_SIZE = 512
#: Weightings that are defined in terms of k.
_RANK_WEIGHTINGS = ("rank", "optimal")


class RadiusEstimator(RadiusMixin, SupervisedEstimator):
    """Base class of `RadiusClassifier` and `RadiusRegressor`."""

    radius: float | Literal["auto"]

    @property
    def radius_(self) -> float:
        """Radius in use."""
        return cast(float, self.fitted_.voting_params.radius)

    def _fit_predictor(self, dataset: Dataset, thread_count: int) -> Predictor:
        distance = DistanceParams.from_params(vars(self), dataset.X_encoded)
        radius = None if is_auto(self.radius) else check_radius(self.radius)
        weighting = resolve_weighting(self.weights, self.metric)
        if weighting in _RANK_WEIGHTINGS:
            raise ValueError(
                Message("{@weights=} depends on k, so it cannot be used with a radius.", weights=self.weights)
            )

        has_prior_vote = resolve_prior_vote(self, distance)

        # The automatic radius is derived from the automatic k, which None requests. A given radius skips that search.
        k = None if radius is None else 1
        fit_params = FitParams(distance, k, self.scoring)
        predictor = fit_predictor(dataset, fit_params, weighting, thread_count, self.device, progress=True)
        if radius is None:
            radius = estimate_radius(predictor, thread_count)
        # With k=1, the nearest row votes for queries that have no row within the radius.
        predictor = replace(predictor, voting_params=predictor.voting_params._replace(k=1, radius=radius))
        if not has_prior_vote:
            return predictor
        return fit_prior_vote(predictor, make_fold_sampler(predictor, thread_count, dataset), thread_count)


class RadiusClassifier(BaseClassifier, RadiusEstimator):
    """Classifier that predicts by a vote of all the training rows within a radius.

    Parameters
    ----------
    radius : float or "auto", default="auto"
        Largest distance of a neighbour, after scaling. Rows on the boundary are included. "auto" uses the median
        distance from a training row to its k-th neighbour, for the k that `n_neighbors="auto"` would select.
    weights : str, callable or None, default="auto"
        Weight of each neighbour's vote, as in `KNNClassifier`, except that "rank" and "optimal" are not supported.
        Kernels such as "triangular" fall to 0 at the radius. For "gaussian", the radius is two standard deviations.
    outlier_label : label, "most_frequent" or list of labels, default=None
        Prediction for queries with no training row within the radius. A list has one label for each label column. If
        the label is not a training class, `predict_proba` is 0 for all classes and a warning is emitted. If None, the
        nearest row votes, together with any rows tied with it.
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
    feature_weights : array-like, mapping or "learn", default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
        "learn" fits the weights to the targets, together with a monotonic transformation of each numeric column and
        distances between categories; it requires the Euclidean, Manhattan or Gower metric.
    n_components : int or float, default=None
        Replace the scaled numeric columns with their principal components: an integer is their number, and a float
        below 1 the fraction of the variance to keep. Nominal columns are not affected.
    class_weight : "balanced" or mapping, default=None
        Factor for the votes of each class, as `{label: weight}`. "balanced" uses weights inversely proportional to
        the class frequencies.
    prior_vote : bool or "auto", default="auto"
        Whether the class frequencies get a share of each vote, as in `KNNClassifier`.
    scoring : str, default=None
        Score that selects the k behind `radius="auto"`, as in `KNNClassifier`.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or list of such arrays
        Class labels, in the order of `predict_proba`. Several label columns have one array each.
    prior_share_ : float
        Fraction of each vote that the class frequencies have. It is 0 without a prior vote.
    radius_ : float
        Radius in use: the selected one if `radius="auto"`.
    n_neighbors_ : int
        Always 1: the number of neighbours used where none is within the radius, and the default of `kneighbors`.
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
    RadiusRegressor : Regression by the rows within a radius.
    KNNClassifier : Classification by the k nearest rows.

    Notes
    -----
    scikit-learn's `RadiusNeighborsClassifier` does not scale, defaults to `radius=1`, and raises an error if a query
    has no neighbour.

    Examples
    --------
    >>> from vizinho import RadiusClassifier
    >>> model = RadiusClassifier(radius=1.5, scale=None).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[1.4], [20]]).tolist()
    ['a', 'b']
    """

    _kind = "radius classifier"

    def __init__(
        self,
        radius: float | Literal["auto"] = "auto",
        *,
        weights: Weights = "auto",
        outlier_label: object = None,
        metric: MetricName = "minkowski",
        p: float | None = None,
        scale: Scale = "auto",
        covariance: Covariance = None,
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        cycles: Cycles | None = None,
        feature_weights: LearnableFeatureWeights = None,
        n_components: int | float | None = None,
        class_weight: ClassWeight | None = None,
        prior_vote: PriorVote = "auto",
        scoring: ScoringName | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.outlier_label = outlier_label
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
        self.class_weight = class_weight
        self.prior_vote = prior_vote
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.device = device

    def _fit_predictor(self, dataset: Dataset, thread_count: int) -> Predictor:
        # Report an invalid `outlier_label` now, rather than at the first prediction.
        self._resolve_outlier_labels(cast(ClassificationTargets, dataset.targets))
        return super()._fit_predictor(dataset, thread_count)

    def _predict(self, X: TableLike | None) -> Any:
        return self._run_query(X, _predict_with_outliers, self._resolve_outlier_labels(self._targets))

    def _predict_proba(self, X: TableLike | None) -> Any:
        return self._run_query(X, _predict_proba_with_outliers, self._resolve_outlier_labels(self._targets))

    def _compute_correct_mask(self, X: TableLike | None, y: TargetLike) -> NDArray[np.bool_]:
        if self.outlier_label is None:
            return super()._compute_correct_mask(X, y)
        # An outlier label need not have a class code, so compare the labels themselves.
        y_pred = self._predict(X)
        is_equal = y_pred == np.asarray(y, object).reshape(y_pred.shape)
        return is_equal.reshape(len(y_pred), -1).all(axis=1)

    def _resolve_outlier_labels(self, targets: ClassificationTargets) -> list[Any] | None:
        """Validate `outlier_label`, and return one label for each label column."""
        outlier_label = self.outlier_label
        if outlier_label is None:
            return None
        outputs = get_outputs(targets)
        if isinstance(outlier_label, str) and outlier_label == "most_frequent":
            return [output.labels.tolist()[output.class_sizes.argmax()] for output in outputs]

        if not isinstance(outlier_label, list | np.ndarray):
            outlier_label = [outlier_label] * len(outputs)
        labels: list[Any] = list(outlier_label)
        if len(labels) != len(outputs):
            raise ValueError(
                Message(
                    "{@outlier_label} must be one label, or one for each label column, not {value!r}.",
                    value=outlier_label,
                )
            )
        for label, output in zip(labels, outputs, strict=True):
            has_numeric_classes = isinstance(output.labels.tolist()[0], Real)
            if np.ndim(label) > 0 or isinstance(label, Real) != has_numeric_classes:
                raise TypeError(
                    Message("{@outlier_label} must be of the classes' type, but is {label!r}.", label=label)
                )
        return labels


class RadiusRegressor(BaseRegressor, RadiusEstimator):
    """Regressor that predicts the weighted mean target of all the training rows within a radius.

    Parameters
    ----------
    radius : float or "auto", default="auto"
        Largest distance of a neighbour, after scaling. Rows on the boundary are included. "auto" uses the median
        distance from a training row to its k-th neighbour, for the k that `n_neighbors="auto"` would select.
    weights : str, callable or None, default="auto"
        Weight of each neighbour's vote, as in `KNNClassifier`, except that "rank" and "optimal" are not supported.
        Kernels such as "triangular" fall to 0 at the radius. For "gaussian", the radius is two standard deviations.
    outlier_value : float, default=None
        Prediction for queries with no training row within the radius, such as NaN. If None, the nearest row's target is
        used, averaged with those of any rows tied with it.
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
    feature_weights : array-like, mapping or "learn", default=None
        Non-negative factor for each column's term in the distance. Columns that a mapping omits have weight 1.
        "learn" fits the weights to the targets, together with a monotonic transformation of each numeric column and
        distances between categories; it requires the Euclidean, Manhattan or Gower metric.
    n_components : int or float, default=None
        Replace the scaled numeric columns with their principal components: an integer is their number, and a float
        below 1 the fraction of the variance to keep. Nominal columns are not affected.
    scoring : str, default=None
        Score that selects the k behind `radius="auto"`, as in `KNNRegressor`.
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    radius_ : float
        Radius in use: the selected one if `radius="auto"`.
    n_neighbors_ : int
        Always 1: the number of neighbours used where none is within the radius, and the default of `kneighbors`.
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
    RadiusClassifier : Classification by the rows within a radius.
    KNNRegressor : Regression by the k nearest rows.

    Notes
    -----
    scikit-learn's `RadiusNeighborsRegressor` does not scale, defaults to `radius=1`, and predicts NaN if a query has no
    neighbour.

    Examples
    --------
    >>> from vizinho import RadiusRegressor
    >>> model = RadiusRegressor(radius=1.5, scale=None).fit([[0], [1], [9]], [10, 20, 90])
    >>> model.predict([[0.4], [20]])
    array([15., 90.])
    """

    _kind = "radius regressor"

    def __init__(
        self,
        radius: float | Literal["auto"] = "auto",
        *,
        weights: Weights = "auto",
        outlier_value: float | None = None,
        metric: MetricName = "minkowski",
        p: float | None = None,
        scale: Scale = "auto",
        covariance: Covariance = None,
        categorical: ColumnSelection | None = None,
        ordinal: OrdinalCategories | None = None,
        drop: ColumnSelection | None = None,
        missing: MissingValueMarkers | None = None,
        cycles: Cycles | None = None,
        feature_weights: LearnableFeatureWeights = None,
        n_components: int | float | None = None,
        scoring: ScoringName | None = None,
        n_jobs: int | None = -1,
        device: DeviceName = "cpu",
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.outlier_value = outlier_value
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
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.device = device

    def _fit_predictor(self, dataset: Dataset, thread_count: int) -> Predictor:
        if not isinstance(self.outlier_value, Real | None):
            raise TypeError(
                Message("{@outlier_value} must be a number, not {value!r}.", value=self.outlier_value)
            )
        return super()._fit_predictor(dataset, thread_count)

    def _predict(self, X: TableLike | None) -> Any:
        outlier_values = None if self.outlier_value is None else [float(self.outlier_value)]
        return self._run_query(X, _predict_with_outliers, outlier_values)


def _predict_with_outliers(
    predictor: Predictor, queries: Queries, outlier_targets: list[Any] | None, thread_count: int
) -> NDArray:
    """Predict, and assign `outlier_targets` to the queries that have no row within the radius."""
    y_pred = predictor.predict(queries, thread_count)
    if outlier_targets is None:
        return y_pred

    outlier_prediction = make_label_array(outlier_targets)
    # Widen the dtype to hold the outlier targets. Fixed-width strings stay fixed-width, and do not become objects.
    outlier_dtype = np.array(outlier_targets).dtype if y_pred.dtype.kind == "U" else outlier_prediction.dtype
    y_pred = y_pred.astype(np.result_type(y_pred, outlier_dtype))

    is_outlier = _find_outliers(predictor, queries, thread_count)
    if isinstance(predictor.targets, ClassificationTargets):
        _warn_unknown_labels(predictor.targets, outlier_targets, int(is_outlier.sum()))
    y_pred[is_outlier] = outlier_prediction
    return y_pred


def _predict_proba_with_outliers(
    predictor: Predictor, queries: Queries, outlier_labels: list[Any] | None, thread_count: int
) -> NDArray[np.float64] | list[NDArray[np.float64]]:
    """Predict probabilities, which are one-hot for `outlier_labels` where no row is within the radius."""
    probabilities = predictor.predict_proba(queries, thread_count)
    if outlier_labels is None:
        return probabilities

    targets = cast(ClassificationTargets, predictor.targets)
    is_outlier = _find_outliers(predictor, queries, thread_count)
    _warn_unknown_labels(targets, outlier_labels, int(is_outlier.sum()))
    arrays = probabilities if isinstance(probabilities, list) else [probabilities]
    for array, output, outlier_label in zip(arrays, get_outputs(targets), outlier_labels, strict=True):
        array[is_outlier] = [label == outlier_label for label in output.labels.tolist()]
    return probabilities


def _find_outliers(predictor: Predictor, queries: Queries, thread_count: int) -> NDArray[np.bool_]:
    """Return a mask of the queries that have no training row within the radius."""
    searcher = predictor.neighbors.local_searcher
    radius = cast(float, predictor.voting_params.radius)
    is_outlier = np.zeros(len(queries), bool)
    for batch in make_slices(len(queries), _OUTLIER_BATCH_SIZE):
        _, index_arrays = searcher.find_within_radius(queries.take(batch), radius, thread_count)
        is_outlier[batch] = [len(indices) == 0 for indices in index_arrays]
    return is_outlier


def _warn_unknown_labels(
    targets: ClassificationTargets, outlier_labels: list[Any], outlier_count: int
) -> None:
    """Warn about each outlier label that was assigned and is not a training class."""
    if outlier_count == 0:
        return
    for output, label in zip(get_outputs(targets), outlier_labels, strict=True):
        if label not in output.labels.tolist():
            message = Message(
                "Outlier label {label} is not in training classes, so {rows} out of range got none of them.",
                label=label,
                rows=format_count(outlier_count, "row", "rows"),
            )
            emit_warning(message, UserWarning)
