"""Base classes of the classifiers and regressors."""

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from vizinho.estimators.base import NeighborsEstimator, set_fitted, set_row_labels
from vizinho.estimators.inputs import read_appended_dataset, read_dataset
from vizinho.estimators.parameters import Weights, is_auto
from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.model_selection.calibration import ensure_calibrated
from vizinho.model_selection.condensation import condense_predictor
from vizinho.model_selection.refit import fit_predictor
from vizinho.model_selection.scoring import ScoringName
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import Condensation, FitParams
from vizinho.prediction.predictor import Predictor, check_coverage
from vizinho.prediction.weighting import resolve_weighting
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike, VectorLike
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.tables import is_dask_collection
from vizinho.search.input_checks import check_k

if TYPE_CHECKING:
    from distributed import Future

    from vizinho.prediction.metadata import SplitConstraints
    from vizinho.report.explanation import Explanation
    from vizinho.validation.class_evaluation import ClassEvaluation
    from vizinho.validation.value_evaluation import ValueEvaluation


class SupervisedEstimator(NeighborsEstimator[Predictor]):
    """Base class for estimators that predict by a vote of the k nearest rows, or of the rows within a radius."""

    weights: Weights
    scoring: ScoringName | None

    @property
    def n_neighbors_(self) -> int:
        """Number of neighbours in use."""
        return self.fitted_.voting_params.k

    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: SampleWeightLike | None = None,
        *,
        groups: "VectorLike | Literal['none'] | SplitConstraints | None" = None,
        times: VectorLike | None = None,
    ) -> Self:
        """Fit the distance, index the training rows, and select the parameters that are "auto".

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Training rows, which are copied: an array, a list of rows or of dicts, or a pandas, polars or Arrow
            table. Numbers, dates, times and durations are numeric; text, booleans and unordered categoricals are
            nominal; ordered categoricals and polars enums are ordinal. None, NaN, NaT, `pd.NA` and null are missing
            values. A SciPy sparse matrix is supported with the Euclidean, Manhattan and cosine metrics. With
            `metric="precomputed"`, `X` is a square matrix of distances.

            `KNNClassifier` and `KNNRegressor` also accept a Dask array or DataFrame, whose partitions stay on the
            workers of the current `distributed.Client`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets, without missing values. Class labels may be of any type, and are predicted as given. A pandas `y`
            must not have the index of `X` in a different order.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Non-negative weight of each row. It multiplies the row's vote, and its contribution to scores, to
            `class_weight="balanced"`, to the selection of k and to learned distances. A row of weight 0 is no neighbour
            and has no effect on the fit, but indices still refer to the rows of `X`. Any other row counts as one
            neighbour, and once in the scaling, so a weight of 2 is not two copies. Not supported with Dask.
        groups : array-like of shape (n_samples,) or "none", default=None
            Group of each row. Whenever rows are held out, as when selecting k or calibrating, the rows of a group are
            held out together. If neither `groups` nor `times` is given, the model tests for duplicate rows, and for a
            time series along a date column. "none" skips these tests and treats the rows as independent.
        times : array-like of shape (n_samples,), default=None
            Date or number that orders the rows in time. Held-out rows are then predicted only from earlier rows.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        ValueError
            If `X` has infinite values or values beyond 1e300, if `y` has missing values, or if `n_neighbors` exceeds
            the number of rows with a positive weight.
        """
        thread_count = resolve_thread_count(self.n_jobs)
        if is_dask_collection(X) and isinstance(self, KNNEstimator):
            from vizinho.distributed.partitions import align_partitions

            if sample_weight is not None:
                raise ValueError(Message("{@sample_weight} does not work on shards. Fit on one machine."))
            return fit_partitions(self, align_partitions(X, y=y, groups=groups, times=times))

        dataset = read_dataset(
            self, X, y, thread_count, sample_weight=sample_weight, groups=groups, times=times
        )
        set_fitted(self, self._fit_predictor(dataset.exclude_zero_weight_rows(), thread_count))
        set_row_labels(self, X)
        return self

    def partial_fit(
        self,
        X: TableLike,
        y: TargetLike,
        classes: ArrayLike | None = None,
        sample_weight: SampleWeightLike | None = None,
    ) -> Self:
        """Add training rows.

        The result equals that of `fit` on all the rows, with any new categories and classes, new scaling and a new
        automatic k, and takes as long to compute.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows to add, in any format that `fit` accepts in memory.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        classes : array-like, default=None
            Accepted for compatibility with scikit-learn, and ignored: any call may bring new classes.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Weight of each added row, as in `fit`.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        ValueError
            If the distance is precomputed or learned from the targets, if the model is condensed, or if it was fitted
            with `groups` or `times`.
        """
        if DistanceParams.from_params(vars(self)).needs_targets:
            raise ValueError(
                Message(
                    "partial_fit does not support a distance that is learned from the labels. Call fit on all the "
                    "rows."
                )
            )
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        thread_count = resolve_thread_count(self.n_jobs)
        dataset = read_appended_dataset(self, X, y, sample_weight, thread_count)
        set_fitted(self, self._fit_predictor(dataset, thread_count))
        self._row_labels = None
        return self

    @abstractmethod
    def _fit_predictor(self, dataset: Dataset, thread_count: int) -> Predictor:
        """Validate the subclass's own parameters, and fit a predictor on `dataset`."""


class KNNEstimator(SupervisedEstimator):
    """Base class of `KNNClassifier` and `KNNRegressor`."""

    n_neighbors: int | Literal["auto"]
    #: Lets type checkers infer the result of `evaluate`. It is never assigned.
    _evaluation_type: "type[ClassEvaluation | ValueEvaluation]"

    @property
    def condensation_(self) -> Condensation | None:
        """The rows that `condense` kept, and the error before and after. None if the model is not condensed."""
        return self.fitted_.condensation

    def explain(self, X: TableLike | None) -> "Explanation":
        """List the neighbours behind each prediction.

        Sparse rows, precomputed distances, several label columns and shards are not supported.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            Query rows. If None, each training row is explained by the other training rows.

        Returns
        -------
        explanation : Explanation
            For each query, its neighbours in their original units, their shares of the vote, and each column's share
            of their distance. It prints as a table, and `to_frame` returns it as a data frame.

        Examples
        --------
        >>> from vizinho import KNNClassifier
        >>> model = KNNClassifier(2).fit([[1.0], [2.0], [9.0]], ["a", "a", "b"])
        >>> model.explain([[1.2]]).to_frame().select("row", "label", "vote_share").rows()
        [(0, 'a', 0.5), (1, 'a', 0.5)]
        """
        from vizinho.report.explanation import explain

        explanation = explain(self.fitted_, X, resolve_thread_count(self.n_jobs), type(self).__name__)
        if self._row_labels is not None:
            labels = self._row_labels.to_numpy()
            if self.condensation_ is not None:
                labels = labels[self.condensation_.rows]
            return explanation.with_ids(str(self._row_labels.name or "index"), labels)
        if self.origin_ is not None and self.origin_.ids is not None:
            return explanation.with_ids(self.origin_.ids.name, self.origin_.ids.values)
        return explanation

    def condense(self, size: int | float = 0.25) -> Self:
        """Build a smaller model from a subset of the training rows.

        The new model keeps this model's distance and class proportions, and selects its own k. A classifier keeps the
        rows that best separate the classes, at least one of each; they are a biased sample, so use `predict_set`
        rather than `predict_proba` to measure confidence. A regressor keeps an even sample.

        Parameters
        ----------
        size : int or float, default=0.25
            Maximum number of rows to keep, or their fraction of the training rows.

        Returns
        -------
        condensed : object
            A new fitted estimator. Its `condensation_` has the kept rows and the held-out error before and after.

        Examples
        --------
        >>> from vizinho import KNNClassifier
        >>> X = [[float(x)] for x in range(100)]
        >>> model = KNNClassifier(1).fit(X, ["low"] * 50 + ["high"] * 50)
        >>> model.condense(10).n_samples_fit_ <= 10
        True
        """
        predictor = condense_predictor(self.fitted_, size, resolve_thread_count(self.n_jobs))
        condensed: Self = set_fitted(clone(self), predictor)
        condensed._row_labels = self._row_labels
        return condensed

    def calibrate(self) -> Self:
        """Compute the held-out scores that conformal prediction sets and intervals need.

        The first call of `predict_set` or `predict_interval` does this automatically. Call it before `save` to store
        the result in the model file.

        Returns
        -------
        self : object
            The calibrated estimator.
        """
        self.fitted_ = ensure_calibrated(self.fitted_, resolve_thread_count(self.n_jobs))
        return self

    def _predict_region(self, X: TableLike | None, coverage: float) -> Any:
        """Return conformal prediction sets or intervals."""
        coverage = check_coverage(coverage)
        self.calibrate()
        return self._run_query(X, Predictor.predict_region, coverage)

    def _fit_predictor(self, dataset: Dataset, thread_count: int) -> Predictor:
        fit_params = _make_fit_params(self, dataset.X_encoded)
        weighting = resolve_weighting(self.weights, self.metric)
        return fit_predictor(dataset, fit_params, weighting, thread_count, self.device, progress=True)


def fit_partitions[Estimator: KNNEstimator](estimator: Estimator, partitions: "list[Future]") -> Estimator:
    """Fit `estimator` on Dask's workers, and return it.

    Each future in `partitions` holds a dict with the arguments of `fit` for the rows of one shard.
    """
    from vizinho.distributed.sharding import fit_shards

    read_partition = partial(read_dataset, clone(estimator))
    weighting = resolve_weighting(estimator.weights, estimator.metric)
    fit_params = _make_fit_params(estimator, X_encoded=None)
    predictor = fit_shards(partitions, read_partition, fit_params, weighting, estimator.device)
    set_row_labels(estimator, None)
    return set_fitted(estimator, predictor)


def resolve_prior_vote(estimator: SupervisedEstimator, distance: DistanceParams) -> bool:
    """Validate the parameter `prior_vote`, and return whether the class frequencies get a share of each vote.

    "auto" is True if `distance` is a learned embedding. A regressor lacks the parameter, and gives False.
    """
    prior_vote = getattr(estimator, "prior_vote", False)
    if is_auto(prior_vote):
        return distance.uses_embedding
    if not isinstance(prior_vote, bool | np.bool_):
        raise ValueError(
            Message("{@prior_vote} must be True, False or 'auto', not {value!r}.", value=prior_vote)
        )
    return bool(prior_vote)


def _make_fit_params(estimator: KNNEstimator, X_encoded: NDArray | None) -> FitParams:
    """Validate the estimator's parameters for the training rows `X_encoded`, which is None for shards."""
    distance = DistanceParams.from_params(vars(estimator), X_encoded)
    row_count = None if X_encoded is None else len(X_encoded)
    k = None if is_auto(estimator.n_neighbors) else check_k(estimator.n_neighbors, row_count, "n_neighbors")
    return FitParams(distance, k, estimator.scoring, has_prior_vote=resolve_prior_vote(estimator, distance))
