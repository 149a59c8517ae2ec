"""`KNNClassifier`, and the base class that it shares with `RadiusClassifier`."""

from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from vizinho.estimators.base import DaskCollection
from vizinho.estimators.inputs import read_targets
from vizinho.estimators.parameters import (
    ColumnSelection,
    Costs,
    Cycles,
    MissingValueMarkers,
    OrdinalCategories,
    PriorVote,
    Threshold,
    Weights,
)
from vizinho.estimators.supervised import KNNEstimator, SupervisedEstimator
from vizinho.i18n.messages import Message
from vizinho.model_selection.scoring import ScoringName
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.labels import match_labels
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import ClassWeight, check_same_output_count
from vizinho.preprocessing.columns import InputColumn, to_categorical
from vizinho.preprocessing.input_types import TableLike, TargetLike
from vizinho.preprocessing.params import Covariance, LearnableFeatureWeights, Scale
from vizinho.preprocessing.tables import InputTable
from vizinho.search.metrics import DeviceName, MetricName

if TYPE_CHECKING:
    import dask.array as da

    from vizinho.validation.class_evaluation import ClassEvaluation

# With several label columns these are lists of arrays. The `Any` member allows for that without making callers with
# one label column narrow the type.
type ClassLabels = NDArray[Any] | Any
type Probabilities = NDArray[np.float64] | Any


class BaseClassifier(ClassifierMixin, SupervisedEstimator):
    """Base class of `KNNClassifier` and `RadiusClassifier`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags

    @property
    def classes_(self) -> ClassLabels:
        """Class labels, in the order of `predict_proba`. With several label columns, a list of arrays."""
        if self._targets.is_multioutput:
            return [output.labels for output in get_outputs(self._targets)]
        return self._targets.labels

    @property
    def prior_share_(self) -> float:
        """Fraction of each vote that the class prior has. It is 0 without a prior vote."""
        return self.fitted_.voting_params.prior_share

    @overload
    def predict(self, X: DaskCollection) -> "da.Array": ...
    @overload
    def predict(self, X: TableLike | None) -> NDArray[Any]: ...
    def predict(self, X: Any) -> Any:
        """Predict the class of each row.

        A tied vote goes to the class with the nearest neighbour, then to the class with more training rows, and only
        then to the first label.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.

        Returns
        -------
        y_pred : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            Class labels, of the type that `fit` was given.

        Warns
        -----
        UnseenLevelWarning
            If a category did not occur in training. It differs from all known categories, or counts as missing in an
            ordinal column.
        EmptyRowWarning
            If a row has no observed value. It is predicted from the class proportions.
        ExtrapolationWarning
            If a value lies far outside the training range of its column.
        """
        return self._predict(X)

    @overload
    def predict_proba(self, X: DaskCollection) -> "da.Array": ...
    @overload
    def predict_proba(self, X: TableLike | None) -> Probabilities: ...
    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, including the prior vote if the model has one.

        `costs` and `threshold` do not affect the result. Without them, its argmax is the class that `predict` returns.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes), or list of such arrays
            Columns are in the order of `classes_`. Several label columns give one array each.
        """
        return self._predict_proba(X)

    def score(self, X: TableLike | None, y: TargetLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the given rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Test rows. If None, each training row is predicted from the other training rows.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            True labels, of any type.
        sample_weight : array-like of shape (n_queries,), default=None
            Weight of each row in the average.

        Returns
        -------
        accuracy : float
            Fraction of the rows whose labels are all predicted correctly.

        See Also
        --------
        evaluate : Compute more metrics, with confidence intervals.
        """
        is_correct = self._compute_correct_mask(X, y)
        return float(np.average(is_correct, weights=cast(Any, sample_weight)))

    @property
    def _targets(self) -> ClassificationTargets:
        return cast(ClassificationTargets, self.fitted_.targets)

    def _predict(self, X: TableLike | None) -> Any:
        return self._run_query(X, Predictor.predict)

    def _predict_proba(self, X: TableLike | None) -> Any:
        return self._run_query(X, Predictor.predict_proba)

    def _compute_correct_mask(self, X: TableLike | None, y: TargetLike) -> NDArray[np.bool_]:
        """Return whether all the labels of each row are predicted correctly."""
        if X is not None:
            InputTable(X).check_aligned(y, "y")
        outputs = get_outputs(self._targets)
        if self._targets.is_multioutput:
            predicted_codes = [probabilities.argmax(axis=1) for probabilities in self.predict_proba(X)]
        else:
            predicted_codes = [self._run_query(X, Predictor.predict_encoded)]

        row_count = len(predicted_codes[0])
        true_columns = read_targets(y, row_count).columns
        check_same_output_count(len(true_columns), len(outputs))
        is_correct = np.ones(row_count, bool)
        for output, codes, column in zip(outputs, predicted_codes, true_columns, strict=True):
            is_correct &= _encode_labels(column, output.labels) == codes
        return is_correct


class KNNClassifier(BaseClassifier, KNNEstimator):
    """Classifier that predicts by a vote of the k nearest training rows.

    It accepts tables with numbers, text, booleans, dates and missing values. By default it standardises the numeric
    columns, and selects k by leave-one-out error. The search is exact.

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
        Whether the class frequencies of all the training rows get a share of each vote, so that no probability is 0.
        The share is the one with the lowest log loss on held-out rows. "auto" is True with `metric="learned"`, and
        otherwise False, which gives the neighbours' plain shares.
    costs : mapping or array-like of shape (n_classes, n_classes), default=None
        Misclassification costs. `predict` then returns the class with the lowest expected cost. A key is either a true
        class, with the cost of missing it, or a pair `(true, predicted)`; nested mappings work too. Errors that are not
        listed cost 1. A matrix has true classes as rows, in the order of `classes_`.
    threshold : float or mapping, default=None
        For two classes, the share of the vote from which the positive class is predicted. The positive class is the
        "yes" of a yes/no pair (1, True, "yes", "sim"), or else the rarer class. `{label: threshold}` names it.
    scoring : str, default=None
        Score by which `n_neighbors="auto"` and `tune` select: one of scikit-learn's names for classification, such
        as "accuracy", "balanced_accuracy", "f1", "f1_macro", "roc_auc", "average_precision" or "neg_brier_score".
        If None, it is the accuracy. `costs` and `threshold` have no effect on the selection, unless this is "neg_cost".
    n_jobs : int or None, default=-1
        Number of threads. -1 uses all the cores available to the process, up to `OMP_NUM_THREADS`; None uses one.
        Results do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        Device for the search. "cuda" requires the `gpu` extra, and gives the same results.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or list of such arrays
        Class labels, in the order of `predict_proba`. Several label columns have one array each.
    n_neighbors_ : int
        Number of neighbours in use: the selected k if `n_neighbors="auto"`.
    prior_share_ : float
        Fraction of each vote that the class frequencies have. It is 0 without a prior vote.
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
    condensation_ : Condensation or None
        For a model that `condense` returned: `rows` (the kept rows' positions in the full table), `rows_before`,
        `rows_after`, and `error_before` and `error_after` on `held_out` rows.
    origin_ : SourceSchema or None
        How the training file was read, so that later files are read in the same way. None after `fit`.
    fitted_ : object
        The low-level fitted model. Its interface may change between versions.

    See Also
    --------
    KNNRegressor : Regression by the k nearest rows.
    RadiusClassifier : Classification by the rows within a radius.
    tune : Cross-validate k, weights and distances.
    auto_fit : Select a model for a table, and estimate its error.

    Notes
    -----
    All the rows tied at the k-th distance vote, and share the weight of the remaining ranks. With k = 2, one row at
    distance 1 and two at distance 1.4 have weights 1, 1/2 and 1/2. Predictions therefore do not depend on the order
    of the training rows.

    With several label columns, one search serves all of them and each has its own vote. `class_weight`, `costs`,
    `explain`, `condense` and `predict_set` then raise an error.

    With `scale=None` and a fixed `n_neighbors`, on an array without ties, the results equal scikit-learn's. There
    is no `algorithm` or `leaf_size`, because the search strategy is selected automatically. `feature_weights` and
    `covariance` replace `metric_params`.

    Examples
    --------
    >>> from vizinho import KNNClassifier
    >>> X = [[1.0, "red"], [2.0, "red"], [None, "red"], [8.0, "blue"], [9.0, "blue"]]
    >>> model = KNNClassifier(n_neighbors=3).fit(X, ["a", "a", "a", "b", "b"])
    >>> model.predict([[2.5, "red"], [7.0, "blue"]]).tolist()
    ['a', 'b']
    >>> model.predict_proba([[7.0, "blue"]]).round(2)
    array([[0.33, 0.67]])
    """

    _kind = "classifier"
    _evaluation_type: "type[ClassEvaluation]"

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
        feature_weights: LearnableFeatureWeights = None,
        n_components: int | float | None = None,
        class_weight: ClassWeight | None = None,
        prior_vote: PriorVote = "auto",
        costs: Costs | None = None,
        threshold: Threshold | None = None,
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
        self.feature_weights = feature_weights
        self.n_components = n_components
        self.class_weight = class_weight
        self.prior_vote = prior_vote
        self.costs = costs
        self.threshold = threshold
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.device = device

    @overload
    def predict_set(self, X: DaskCollection, coverage: float = 0.9) -> "da.Array": ...
    @overload
    def predict_set(self, X: TableLike | None, coverage: float = 0.9) -> NDArray[np.bool_]: ...
    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict a conformal set of classes for each row.

        An empty set, or a set of several classes, means that the model abstains. The first call runs `calibrate`.

        Each class is calibrated on its own rows, so a rare class is covered as often as a common one. That takes
        `coverage / (1 - coverage)` held-out rows, such as 9 for 0.9. A class with fewer may be covered less often.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. Named columns are matched by name, and extra columns are ignored. If None, the training rows
            are queried, and none is its own neighbour. A Dask collection gives a lazy Dask array.
        coverage : float, default=0.9
            Fraction of each class's rows whose set contains that class, if new rows are drawn as the training rows
            were. It must be between 0 and 1.

        Returns
        -------
        mask : ndarray of shape (n_queries, n_classes), dtype=bool
            Whether each class is in each row's set. Columns are in the order of `classes_`.

        Examples
        --------
        >>> from vizinho import KNNClassifier
        >>> X = [[float(x)] for x in range(100)]
        >>> model = KNNClassifier(5).fit(X, ["low"] * 50 + ["high"] * 50)
        >>> [model.classes_[mask].tolist() for mask in model.predict_set([[10.0], [90.0]], coverage=0.95)]
        [['low'], ['high']]
        """
        return self._predict_region(X, coverage)


def get_outputs(targets: ClassificationTargets) -> list[ClassificationTargets]:
    """Return the targets of each label column."""
    if targets.is_multioutput:
        return [output for output, _ in targets.outputs]
    return [targets]


def _encode_labels(column: InputColumn, labels: NDArray) -> NDArray[np.intp]:
    """Return the index in `labels` of each value of `column`. Unknown values get indices outside `labels`."""
    categorical = to_categorical(column)
    if categorical.missing_mask.any():
        raise ValueError(
            Message(
                "y is missing (None or NaN) in row {row_index}. Drop such rows.",
                row_index=categorical.missing_mask.argmax(),
            )
        )
    label_indices = match_labels(labels, categorical.categories)[1]
    return label_indices[categorical.codes]
