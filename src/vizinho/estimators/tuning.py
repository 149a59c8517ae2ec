"""`tune`: a cross-validated grid search that scores every k and weighting from one neighbour search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from vizinho.estimators.base import set_fitted, set_row_labels
from vizinho.estimators.inputs import read_dataset, read_test_targets
from vizinho.estimators.parameters import Weights, is_auto
from vizinho.estimators.supervised import KNNEstimator
from vizinho.i18n.messages import Message, Parameter, check_choice
from vizinho.i18n.progress import ProgressCallback, track_progress
from vizinho.jit.threads import resolve_thread_count
from vizinho.model_selection.folds import Fold
from vizinho.model_selection.grid_search import GridPoint, GridSearch
from vizinho.model_selection.score_table import ScoreTable
from vizinho.model_selection.scoring import ScoringName, make_scorer
from vizinho.model_selection.splits import (
    CustomSplits,
    LeaveOneOut,
    Split,
    is_builtin_cv,
    read_custom_splits,
)
from vizinho.model_selection.sweep import score_fold
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SearchGrid
from vizinho.prediction.weighting import VotingParams, Weighting, resolve_weighting
from vizinho.preprocessing.input_rows import InputRows
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike, VectorLike
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.tables import InputTable
from vizinho.search.input_checks import check_k, coerce_integer
from vizinho.search.metrics import METRICS, resolve_metric_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SelectionRule = Literal["best", "one_se"]

#: Leave-one-out has no folds, so `std_test_score` is computed over this many subsets of the rows.
_LEAVE_ONE_OUT_SPLIT_COUNT = 10
#: The parameters that only some metrics support, each with the boolean field of `MetricSpec` for that support.
_METRIC_SPECIFIC_PARAMS = {
    "p": "takes_p",
    "n_components": "takes_components",
    "covariance": "takes_covariance",
}


@dataclass(repr=False)
class TuningResult[Estimator: KNNEstimator]:
    """The result of `tune`.

    Attributes
    ----------
    best_estimator_ : KNNClassifier or KNNRegressor
        The estimator with the selected parameters, fitted on all the rows.
    best_index_ : int
        The index of the selected parameters in the entries of `cv_results_`.
    cv_results_ : dict
        The scores of all parameter combinations, under the keys of scikit-learn's `GridSearchCV`: ``params``,
        ``param_<name>``, ``split<i>_test_score``, ``mean_test_score``, ``std_test_score`` and ``rank_test_score``.
        With `return_train_score=True`, it also has the corresponding ``train`` scores.
    scoring : str
        The name of the score. Higher scores are better.
    n_splits_ : int
        The number of cross-validation splits.
    """

    best_estimator_: Estimator
    best_index_: int
    cv_results_: dict[str, Any]
    scoring: str
    n_splits_: int
    #: Whether the scores weight each row by the `class_weight` of its class.
    _uses_class_weights: bool = False

    @property
    def best_params_(self) -> dict[str, Any]:
        """The selected value of each parameter that was searched."""
        return self.cv_results_["params"][self.best_index_]

    @property
    def best_score_(self) -> float:
        """The mean test score of the selected parameters.

        It is optimistically biased, because it decided the selection. Estimate the error on rows that `tune` never saw.
        """
        return float(self.cv_results_["mean_test_score"][self.best_index_])

    def plot(self, ax: "Axes | None" = None, *, test: tuple[TableLike, TargetLike] | None = None) -> "Axes":
        """Plot the validation error against k.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.
        test : tuple of (X, y), optional
            Also plot the error on these rows.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        from vizinho.report.plots import plot_tuning

        return plot_tuning(self, test=test, ax=ax)

    def compute_test_scores(
        self, X: TableLike, y: TargetLike, k_values: Iterable[int]
    ) -> NDArray[np.float64]:
        """Score `best_estimator_` on test rows at several values of k, with the scorer of the search.

        Parameters
        ----------
        X : table
            The test rows.
        y : array-like
            Their targets.
        k_values : iterable of int
            The values of `n_neighbors`.

        Returns
        -------
        ndarray
            The score for each of `k_values`. Higher scores are better.
        """
        predictor = self.best_estimator_.fitted_
        thread_count = resolve_thread_count(self.best_estimator_.n_jobs)
        queries = predictor.make_queries(X, thread_count, type(self.best_estimator_).__name__)
        InputTable(X).check_aligned(y, "y")
        y_train, y_true = read_test_targets(predictor.targets, y, len(queries))
        scorer = make_scorer(self.scoring, y_train, use_class_weights=self._uses_class_weights)
        weighting = predictor.voting_params.weighting
        settings = [VotingParams(check_k(k, len(predictor), "n_neighbors"), weighting) for k in k_values]
        fold = Fold(replace(predictor, targets=y_train), queries, y_true)
        return scorer.compute_scores(score_fold(fold, settings, scorer, thread_count))

    def __repr__(self) -> str:
        setting_count = len(self.cv_results_["params"])
        return f"<TuningResult: {self.best_params_}, of {setting_count:,} settings by {self.scoring}>"


def tune[Estimator: KNNEstimator](
    estimator: Estimator,
    X: TableLike,
    y: TargetLike,
    *,
    n_neighbors: Iterable[int] | int | None = None,
    weights: Iterable[Weights] | Weights = None,
    cv: int | Literal["loo"] | CustomSplits = 10,
    sample_weight: SampleWeightLike | None = None,
    groups: VectorLike | Literal["none"] | None = None,
    times: VectorLike | None = None,
    scoring: ScoringName | None = None,
    select: SelectionRule = "best",
    return_train_score: bool = False,
    random_state: int = 0,
    progress: bool | ProgressCallback = True,
    **grid: object,
) -> TuningResult[Estimator]:
    """Cross-validate every combination of parameter values, and fit the best one on all the rows.

    All values of `n_neighbors` and `weights` are scored from one neighbour search for each fold and distance, so
    testing many of them costs little more than testing the largest k.

    Parameters
    ----------
    estimator : KNNClassifier or KNNRegressor
        Supplies the parameters that are not searched. It is not modified.
    X : table
        The training rows, as in the estimator's `fit`.
    y : array-like
        The targets, as in the estimator's `fit`.
    n_neighbors : int or iterable of int, optional
        The values of k. Those above the size of the smallest training fold are skipped. The default is the estimator's
        own k. If that is "auto", the range grows with the table and expands while the best k is near its upper bound.
    weights : str, callable or list of those, optional
        The values of `weights`. "auto" stands for the default of each metric that is searched. The default is the
        estimator's own.
    cv : int, "loo", splitter, or iterable of (train, test) indices, default=10
        An integer gives that many shuffled folds, stratified for classification and independent of the row order.
        Duplicated rows stay in one fold, and a time series is tested on later rows. Scaling and everything else that is
        fitted is fitted within each fold. "loo" is leave-one-out, as `n_neighbors="auto"` uses it: the scaling comes
        from the whole table, and the ``split`` scores are those of ten subsets of the rows.
    sample_weight : array-like, optional
        Weights each row in the votes and in the scores. Rows of weight 0 are left out of every split.
    groups : array-like or "none", optional
        Rows of one group are held out together. "none" treats the rows as independent. A splitter receives `groups`.
    times : array-like, optional
        Later rows are predicted from earlier ones.
    scoring : str, optional
        For classification: "accuracy", "balanced_accuracy", "f1", "f1_micro", "f1_macro", "f1_weighted", "roc_auc",
        "roc_auc_ovr", "roc_auc_ovr_weighted", "average_precision", "neg_log_loss", "neg_brier_score" or "neg_cost".
        For regression: "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error" or "r2".
        The default is the estimator's `scoring`, or else the first of each list. The scores are those of the
        neighbours' vote, without a `prior_vote`, and only "neg_cost" applies `costs` or `threshold`.
    select : {"best", "one_se"}, default="best"
        Select the highest score, or the largest k whose score is within one standard error of it.
    return_train_score : bool, default=False
        Whether to also score the training rows, each of which is then its own neighbour.
    random_state : int, default=0
        The seed of the folds.
    progress : bool or callable, default=True
        Whether a long search shows a progress bar in a terminal or notebook. A callable receives the completed
        fraction instead.
    **grid : list
        The values of `metric`, `p`, `scale`, `feature_weights`, `n_components`, `covariance` and `class_weight`. A
        parameter is combined only with the metrics that support it, such as `p` with "minkowski".

    Returns
    -------
    TuningResult
        The fitted `best_estimator_`, the `best_params_`, and all the scores in `cv_results_`.

    Raises
    ------
    TypeError
        If `estimator` has another type, or `grid` names a parameter that cannot be searched.
    ValueError
        If a list of values is empty, or every k exceeds the smallest training fold.

    Examples
    --------
    >>> from vizinho import KNNClassifier
    >>> X = [[value] for value in range(20)]
    >>> y = [value >= 10 for value in range(20)]
    >>> result = tune(KNNClassifier(), X, y, n_neighbors=[3, 15], cv=5)
    >>> result.best_params_
    {'n_neighbors': 3}
    >>> result.best_estimator_.predict([[2], [17]]).tolist()
    [False, True]
    """
    if not isinstance(estimator, KNNEstimator):
        raise TypeError(
            Message("tune takes a KNNClassifier or KNNRegressor, not {name}.", name=type(estimator).__name__)
        )
    check_choice("select", select, get_args(SelectionRule))
    thread_count = resolve_thread_count(estimator.n_jobs)
    input_dataset = read_dataset(
        estimator, X, y, thread_count, sample_weight=sample_weight, groups=groups, times=times
    )
    dataset = input_dataset.exclude_zero_weight_rows()
    base_params = estimator.get_params()
    combinations = _list_combinations(base_params, grid)
    grid_points = [
        GridPoint.from_params(base_params | combination, dataset.X_encoded) for combination in combinations
    ]
    weightings = _list_weightings(estimator.weights if weights is None else weights, grid_points)
    k_values = _list_k_values(estimator, n_neighbors)

    scoring = scoring or estimator.scoring
    is_leave_one_out = isinstance(cv, str) and cv == "loo"
    # The default leave-one-out search must select the same k as n_neighbors="auto", so it also weights the score by
    # `class_weight`. It does not if `class_weight` is searched, because the scores would then not be comparable.
    is_auto_search = is_leave_one_out and k_values is None and scoring is None and "class_weight" not in grid
    scorer = make_scorer(scoring, dataset.targets, use_class_weights=is_auto_search)
    with track_progress(progress, Message("Cross-validating")) as report_progress:
        search = GridSearch(
            dataset,
            grid_points,
            _resolve_cv(cv, input_dataset, X, groups, dataset.input_rows),
            scorer,
            thread_count,
            estimator.device,
            seed=coerce_integer(random_state),
            return_train_score=return_train_score,
            report_progress=report_progress,
        )
        settings, test_scores, train_scores = search.score_settings(weightings, k_values)

    all_params = _list_params(
        combinations, settings, include_weights=weights is not None or len(weightings) > 1
    )
    cv_results = make_cv_results(all_params, test_scores, train_scores)
    if select == "best":
        best_index = test_scores.select_best()
    else:
        best_index = test_scores.select_largest_k(cv_results["param_n_neighbors"])

    best_estimator = clone(estimator).set_params(**all_params[best_index])
    best_estimator.fit(X, y, sample_weight, groups=groups, times=times)
    _record_search(
        best_estimator, scoring, SearchGrid([point.distance for point in grid_points], weightings, k_values)
    )
    set_row_labels(best_estimator, X)
    return TuningResult(
        best_estimator,
        best_index,
        cv_results,
        scorer.name,
        len(test_scores.fold_scores),
        scorer.uses_class_weights,
    )


def to_list(values: object) -> list[Any]:
    """Return one value or an iterable of values as a list. A string or a dict is one value."""
    if isinstance(values, str | dict) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def read_grid_values(values: object, name: str) -> list[Any]:
    """Return the values to search for the parameter `name` as a list, which must not be empty."""
    value_list = to_list(values)
    if not value_list:
        raise ValueError(Message("{name} is empty: give at least one value to try.", name=Parameter(name)))
    return value_list


def make_cv_results(
    all_params: list[dict[str, Any]], test_scores: ScoreTable, train_scores: ScoreTable | None = None
) -> dict[str, Any]:
    """Return `TuningResult.cv_results_`. `all_params` has one entry for each column of the score tables."""
    results: dict[str, Any] = {"params": all_params}
    for name in dict.fromkeys(name for params in all_params for name in params):
        dtype = int if name == "n_neighbors" else object
        values = (params.get(name) for params in all_params)
        results[f"param_{name}"] = np.fromiter(values, dtype, len(all_params))
    results |= _make_score_columns(test_scores, "test")
    if train_scores is not None:
        results |= _make_score_columns(train_scores, "train")
    losses = -test_scores.mean_scores
    results["rank_test_score"] = np.searchsorted(np.sort(losses), losses) + 1
    return results


def _make_score_columns(scores: ScoreTable, subset: Literal["train", "test"]) -> dict[str, np.ndarray]:
    columns = {f"split{index}_{subset}_score": row for index, row in enumerate(scores.fold_scores)}
    columns[f"mean_{subset}_score"] = scores.mean_scores
    columns[f"std_{subset}_score"] = np.ma.masked_invalid(scores.fold_scores).std(axis=0).filled(np.nan)
    return columns


def _resolve_cv(
    cv: object, input_dataset: Dataset, X: object, groups: object, input_rows: InputRows | None
) -> int | LeaveOneOut | list[Split]:
    """Convert the parameter `cv` to a fold count, `LeaveOneOut` or a list of splits.

    Custom splits index `input_dataset`, which has all the rows of `X`. `input_rows` is None unless some have weight 0.
    """
    if isinstance(cv, str) and cv == "loo":
        return LeaveOneOut(_LEAVE_ONE_OUT_SPLIT_COUNT)
    if is_builtin_cv(cv):
        return coerce_integer(cv)
    splits = read_custom_splits(input_dataset, cv, X, groups)
    return splits if input_rows is None else _exclude_zero_weight_rows(splits, input_rows)


def _exclude_zero_weight_rows(splits: list[Split], input_rows: InputRows) -> list[Split]:
    """Convert splits of the user's table to splits of its rows with a positive weight. Omit those left empty."""
    positions = input_rows.invert_indices()
    converted_splits = []
    for split in splits:
        train = positions[split.train]
        test = positions[split.test]
        if (train >= 0).any() and (test >= 0).any():
            converted_splits.append(Split(train[train >= 0], test[test >= 0]))
    if not converted_splits:
        raise ValueError(
            Message("No split of {@cv} has both training and test rows with a positive {@sample_weight}.")
        )
    return converted_splits


def _list_k_values(estimator: KNNEstimator, n_neighbors: object) -> list[int] | None:
    """Return the distinct values of k in ascending order, or None for the automatic range."""
    if n_neighbors is None:
        if is_auto(estimator.n_neighbors):
            return None
        n_neighbors = estimator.n_neighbors
    return sorted({check_k(k, None, "n_neighbors") for k in read_grid_values(n_neighbors, "n_neighbors")})


def _list_weightings(weights: object, grid_points: Sequence[GridPoint]) -> list[Weighting]:
    """Return the distinct weightings, with "auto" replaced by the default of each grid point's metric."""
    weightings = (
        resolve_weighting(value, point.distance.metric)
        for value in read_grid_values(weights, "weights")
        for point in grid_points
    )
    return list(dict.fromkeys(weightings))


def _list_combinations(base_params: dict[str, Any], grid: Mapping[str, object]) -> list[dict[str, Any]]:
    """Return the combinations of the values in `grid`.

    A parameter that a metric does not support is None for that metric, and does not multiply its combinations. So
    `metric=["minkowski", "gower"]` with `p=[1, 2]` gives three: minkowski with each `p`, and gower with `p=None`.
    """
    _check_grid_names(base_params, grid)
    value_lists = {name: read_grid_values(values, name) for name, values in grid.items()}
    metrics = [resolve_metric_name(metric) for metric in value_lists.get("metric", [base_params["metric"]])]
    _check_metrics(metrics, value_lists.get("p", []))

    combinations = []
    for values in product(*value_lists.values()):
        combination = dict(zip(value_lists, values, strict=True))
        unused_names = _find_unused_params(base_params | combination, metrics)
        # The values of an unused parameter are equivalent, so only the first is kept.
        if all(combination[name] is value_lists[name][0] for name in unused_names if name in combination):
            combinations.append(combination | dict.fromkeys(unused_names))
    return combinations


def _find_unused_params(params: Mapping[str, Any], metrics: Sequence[str]) -> list[str]:
    """Return the parameters set in `params` that its metric does not support, but one of `metrics` does."""
    metric_spec = METRICS[resolve_metric_name(params["metric"])]
    return [
        name
        for name, flag in _METRIC_SPECIFIC_PARAMS.items()
        if params[name] is not None
        and not getattr(metric_spec, flag)
        and any(getattr(METRICS[metric], flag) for metric in metrics)
    ]


def _check_grid_names(base_params: Mapping[str, object], grid: Mapping[str, object]) -> None:
    valid_names = [name for name in (*DistanceParams._fields, "class_weight") if name in base_params]
    invalid_names = [name for name in grid if name not in valid_names]
    if invalid_names:
        raise TypeError(
            Message(
                "tune cannot search {invalid_names:list}. It takes {valid_names:all}.",
                invalid_names=invalid_names,
                valid_names=["n_neighbors", "weights", *valid_names],
            )
        )


def _check_metrics(metrics: Sequence[str], p_values: Sequence[float | None]) -> None:
    """Raise ValueError if `metrics` includes "precomputed", or if `p` is searched and no metric supports it."""
    if "precomputed" in metrics:
        raise ValueError(
            Message("tune needs the rows themselves, not precomputed distances. Use {@n_neighbors=auto}.")
        )
    if any(p is not None for p in p_values) and not any(METRICS[metric].takes_p for metric in metrics):
        raise ValueError(
            Message("{@p} has no meaning for these metrics. Use {@metric=minkowski}, or leave out {@p}.")
        )


def _list_params(
    combinations: Sequence[dict[str, Any]], settings: Sequence[VotingParams], *, include_weights: bool
) -> list[dict[str, Any]]:
    """Return the estimator parameters for each column of the score table."""
    all_params = []
    for combination, setting in product(combinations, settings):
        params = combination | {"n_neighbors": setting.k}
        if include_weights:
            params["weights"] = setting.weighting
        all_params.append(params)
    return all_params


def _record_search(estimator: KNNEstimator, scoring: str | None, grid: SearchGrid) -> None:
    """Store the search in the fitted model, so that calibration can repeat it in each fold."""
    fit_params = estimator.fitted_.fit_params._replace(scoring=scoring, grid=grid)
    set_fitted(estimator, replace(estimator.fitted_, fit_params=fit_params))
