"""`ClassEvaluation`: the metrics of a classifier."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.ranking import (
    compute_average_precision,
    compute_cumulative_gains,
    compute_roc_auc,
)
from vizinho.report.evaluation_text import describe_ranking
from vizinho.report.summaries import (
    ClassificationSummary,
    MissedClassSummary,
    RankingSummary,
    Score,
    ThresholdMetrics,
)
from vizinho.validation.evaluation import Evaluation, replace_nonfinite
from vizinho.validation.intervals import (
    NORMAL_QUANTILE,
    combine_intervals,
    compute_wilson_interval,
    estimate_uncertainty,
)
from vizinho.validation.thresholds import list_threshold_metrics

#: The confusion matrix grows with the square of the class count, so it is not computed for more classes than this.
MAX_CONFUSION_CLASSES = 1000
#: A classifier whose error is no lower than the baseline's is still useful for ranking if it reaches this AUC.
MIN_USEFUL_AUC = 0.6
#: If only one class has at least this recall, the other classes are reported as `missed_classes`.
MIN_USEFUL_RECALL = 0.1


class ClassMetrics(TypedDict):
    """The metrics of one class."""

    label: str
    rows: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassEvaluation(Evaluation):
    """The metrics of a classifier on held-out rows, as `evaluate` and `auto_fit` return them.

    It prints as `vizinho evaluate` does, and displays as tables in a notebook. The baseline always predicts the
    most frequent class of the training rows.

    Attributes
    ----------
    task : "classification"
        The kind of task.
    labels : list of str
        The classes, as text.
    truth, predicted, baseline : ndarray of shape (n_rows,)
        For each test row, as indices into `labels`: the true class, the model's prediction and the baseline's.
    probabilities : ndarray of shape (n_rows, n_labels) or None
        The predicted class probabilities. None for more than 50 classes.
    weights : ndarray of shape (n_rows,)
        The sample weights, scaled to a mean of 1. Row counts, such as `errors` and `confusion`, are not weighted.
    positive : str or None
        The positive class of a binary classifier.
    costs : ndarray of shape (n_labels, n_labels) or None
        The cost of each pair of a true class (row) and a predicted class (column), if the model has `costs`.
    balanced : bool
        Whether the model has `class_weight="balanced"`, so that the balanced error is its main metric.
    coverage : float or None
        The fraction of the prediction sets that contain the true class. None unless a coverage was requested.
    coverage_by_class : dict of str to float, or None
        The same fraction among the test rows of each class. None unless a coverage was requested.
    asked_coverage : float or None
        The requested coverage.
    mean_size : float or None
        The mean number of classes in a prediction set.
    target : str
        The name of the target.
    estimate : {"test file", "nested folds", "folds", "held-out rows", "later rows"} or None
        How `auto_fit` obtained the test rows, as a member of a `StrEnum`. None for the result of `evaluate`.
    fold_count : int
        The number of folds, or periods of a time series, that the test rows come from.
    variance_inflation : float
        The factor by which the confidence intervals' variance is raised, because the folds share training rows.
    test_file : str or None
        The name of the file that the test rows come from.
    warnings : list of str
        Warnings about the data and the error estimate.
    dependence : SplitConstraints
        The groups and times of the test rows. The confidence intervals account for them.

    See Also
    --------
    ValueEvaluation : The metrics of a regressor.

    Examples
    --------
    >>> from vizinho import KNNClassifier, evaluate
    >>> model = KNNClassifier(1).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> evaluation = evaluate(model, [[2], [3], [7], [9]], ["a", "b", "b", "b"])
    >>> evaluation.accuracy
    0.75
    >>> evaluation.mistakes()
    [('b', 'a', 1)]
    """

    labels: list[str]
    probabilities: NDArray[np.float64] | None = None
    positive: str | None = None
    costs: NDArray[np.float64] | None = None
    balanced: bool = False
    coverage_by_class: dict[str, float] | None = None

    task = "classification"
    _METRIC_KEYS = (
        "errors",
        "error",
        "accuracy",
        "error_interval",
        "baseline_error",
        "balanced_accuracy",
        "baseline_balanced_accuracy",
        "auc",
        "positive",
        "average_precision",
        "top_tenth_precision",
        "top_tenth_recall",
        "cost",
        "baseline_cost",
        "labels",
        "confusion",
        "classes",
        "missed_classes",
        "thresholds",
    )

    @property
    def errors(self) -> int:
        """The number of wrong predictions."""
        return int(np.count_nonzero(self._is_wrong))

    @property
    def error(self) -> float:
        """The fraction of wrong predictions."""
        return self._compute_mean(self._is_wrong)

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions."""
        return 1 - self.error

    @property
    def error_interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval for `error`, at the effective sample size of the test rows."""
        return self._compute_interval(np.arange(self.rows))

    @property
    def baseline_error(self) -> float:
        """The baseline's fraction of wrong predictions."""
        return self._compute_mean(self.truth != self.baseline)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur in the test rows."""
        return float(np.nanmean(self.recall))

    @property
    def balanced_error_interval(self) -> tuple[float, float]:
        """A 95% confidence interval for `1 - balanced_accuracy`."""
        rows_by_class = np.split(np.argsort(self.truth, kind="stable"), np.cumsum(self.support)[:-1])
        tested_codes = np.flatnonzero(~np.isnan(self.recall))
        intervals = [self._compute_interval(rows_by_class[code]) for code in tested_codes]
        return combine_intervals(1 - self.recall[tested_codes], np.array(intervals))

    @property
    def baseline_balanced_accuracy(self) -> float:
        """The balanced accuracy of always predicting one class."""
        return 1 / int(np.count_nonzero(self.support))

    @cached_property
    def auc(self) -> float | None:
        """The area under the ROC curve; for more than two classes, the mean of the one-vs-rest areas.

        None if the test rows have only one class, or if `probabilities` is None.
        """
        if self.probabilities is None:
            return None
        areas = [
            compute_roc_auc(self.probabilities[:, code], self.truth == code, self.weights)
            for code in np.flatnonzero(self._sum_weights_by_class(self.truth))
        ]
        return replace_nonfinite(float(np.mean(areas)))

    @cached_property
    def ranking(self) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.float64]] | None:
        """For each test row: the probability of the `positive` class, whether it is positive, and its weight.

        None unless the classifier is binary and there are both positive and negative test rows.
        """
        if self.probabilities is None or self.positive not in self.labels:
            return None
        positive_code = self.labels.index(self.positive)
        is_positive = self.truth == positive_code
        if len(np.unique(is_positive[self.weights > 0])) < 2:
            return None
        return self.probabilities[:, positive_code], is_positive, self.weights

    @property
    def average_precision(self) -> float | None:
        """The average precision of the `positive` class. None if `ranking` is None."""
        summary = self._ranking_summary
        return None if summary is None else summary.average_precision

    @property
    def top_tenth_precision(self) -> float | None:
        """The fraction of positives among the 10% of the rows most likely to be positive. None if `ranking` is None."""
        summary = self._ranking_summary
        return None if summary is None else summary.top_tenth_precision

    @property
    def top_tenth_recall(self) -> float | None:
        """The fraction of all positives that are among those 10%. None if `ranking` is None."""
        summary = self._ranking_summary
        return None if summary is None else summary.top_tenth_recall

    @property
    def cost(self) -> float | None:
        """The mean cost of a prediction. None if the model has no `costs`."""
        if self.costs is None:
            return None
        return self._compute_mean(self.costs[self.truth, self.predicted])

    @property
    def baseline_cost(self) -> float | None:
        """The mean cost of always predicting the cheapest class. None if the model has no `costs`."""
        if self.costs is None:
            return None
        total_costs = self._sum_weights_by_class(self.truth) @ self.costs
        return float(total_costs.min() / self.rows)

    @cached_property
    def support(self) -> NDArray[np.intp]:
        """The number of test rows of each class."""
        return np.bincount(self.truth, minlength=len(self.labels))

    @cached_property
    def precision(self) -> NDArray[np.float64]:
        """The precision of each class; NaN for a class that is never predicted."""
        return self._divide_true_positives_by(self._sum_weights_by_class(self.predicted))

    @cached_property
    def recall(self) -> NDArray[np.float64]:
        """The recall of each class; NaN for a class without test rows."""
        return self._divide_true_positives_by(self._sum_weights_by_class(self.truth))

    @property
    def classes(self) -> list[ClassMetrics]:
        """For each class, a dict with its `label`, `rows`, `precision` and `recall`."""
        return [
            ClassMetrics(
                label=label,
                rows=int(self.support[code]),
                precision=replace_nonfinite(self.precision[code]),
                recall=replace_nonfinite(self.recall[code]),
            )
            for code, label in enumerate(self.labels)
        ]

    @property
    def missed_classes(self) -> list[str]:
        """The classes with a recall below 0.1, if exactly one class reaches that recall. Otherwise empty."""
        return [self.labels[code] for code in self._missed_class_codes]

    @cached_property
    def thresholds(self) -> list[ThresholdMetrics]:
        """For a binary classifier with a class in `missed_classes`, that class's metrics at several thresholds.

        Each dict has the `threshold`, the number of rows `flagged` as that class, the `true_positives` among them, and
        the `precision` and `recall`. The list is empty in any other case.
        """
        if self.probabilities is None or self.positive is None or len(self._missed_class_codes) != 1:
            return []
        (code,) = self._missed_class_codes
        return list_threshold_metrics(self.probabilities[:, code], self.truth == code, self.weights)

    @cached_property
    def confusion(self) -> NDArray[np.intp] | None:
        """The confusion matrix, with true classes as rows. None for more than 1,000 classes."""
        class_count = len(self.labels)
        if class_count > MAX_CONFUSION_CLASSES:
            return None
        return np.bincount(self._pair_codes, minlength=class_count**2).reshape(class_count, class_count)

    def mistakes(self) -> list[tuple[str, str, int]]:
        """List the nonzero entries of the confusion matrix outside its diagonal.

        Returns
        -------
        list of (str, str, int)
            The true label, the predicted label and the number of rows, most frequent first.
        """
        pair_codes, row_counts = np.unique(self._pair_codes[self._is_wrong], return_counts=True)
        true_codes, predicted_codes = np.divmod(pair_codes, len(self.labels))
        return [
            (self.labels[true_codes[index]], self.labels[predicted_codes[index]], int(row_counts[index]))
            for index in np.argsort(-row_counts, kind="stable")
        ]

    def ranking_sentences(self) -> list[str]:
        """Describe `auc`, `average_precision` and the metrics of the top tenth, as they are printed.

        Returns
        -------
        list of str
            At most two sentences, in the current language.
        """
        return describe_ranking(self._summarize())

    def to_json(self) -> dict[str, Any]:
        """Return the metrics as `vizinho evaluate --json` prints them.

        Returns
        -------
        dict
            Values that `json.dumps` accepts, under the names of the attributes. NaN and infinity become None.
        """
        record = super().to_json()
        if self.coverage_by_class is not None:
            record["coverage_by_class"] = self.coverage_by_class
        return record

    def _summarize(self) -> ClassificationSummary:
        cost = None
        if self.cost is not None and self.baseline_cost is not None:
            cost = Score(self.cost, self.baseline_cost)
        return ClassificationSummary(
            holdout=self._summarize_holdout(),
            coverage=self._summarize_coverage(),
            warnings=self.warnings,
            beats_baseline=self._beats_baseline,
            error=Score(self.error, self.baseline_error, self.error_interval),
            error_count=self.errors,
            accuracy=Score(self.accuracy, 1 - self.baseline_error),
            balanced_error=Score(
                1 - self.balanced_accuracy, 1 - self.baseline_balanced_accuracy, self.balanced_error_interval
            ),
            balanced_accuracy=Score(self.balanced_accuracy, self.baseline_balanced_accuracy),
            is_balanced=self.balanced,
            cost=cost,
            baseline_label=self.labels[np.bincount(self.baseline).argmax()],
            auc=self.auc,
            ranking=self._ranking_summary,
            labels=self.labels,
            support=self.support,
            precision=self.precision,
            recall=self.recall,
            confusion=self.confusion,
            mistakes=self.mistakes(),
            coverage_by_class=self.coverage_by_class,
            missed=self._summarize_missed_classes(),
        )

    def _summarize_missed_classes(self) -> MissedClassSummary | None:
        if not self.missed_classes:
            return None
        is_missed_class = np.isin(self.truth, self._missed_class_codes)
        return MissedClassSummary(
            labels=self.missed_classes,
            row_count=int(np.count_nonzero(is_missed_class)),
            flagged_count=int(np.count_nonzero(np.isin(self.predicted, self._missed_class_codes))),
            true_positive_count=int(np.count_nonzero(is_missed_class & ~self._is_wrong)),
            thresholds=self.thresholds,
        )

    @cached_property
    def _missed_class_codes(self) -> NDArray[np.intp]:
        if np.count_nonzero(self.recall >= MIN_USEFUL_RECALL) != 1:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.recall < MIN_USEFUL_RECALL)

    @property
    def _beats_baseline(self) -> bool:
        """Whether the model is better than the baseline by its main metric, or at least ranks the rows well."""
        if self.cost is not None and self.baseline_cost is not None:
            return self.cost < self.baseline_cost
        if self.auc is not None and self.auc >= MIN_USEFUL_AUC:
            return True
        if self.balanced:
            return self.balanced_error_interval[1] < 1 - self.baseline_balanced_accuracy
        return self.error_interval[1] < self.baseline_error

    @cached_property
    def _ranking_summary(self) -> RankingSummary | None:
        if self.ranking is None or self.positive is None or self.auc is None:
            return None
        _, is_positive, _ = self.ranking
        positive_fraction = self._compute_mean(is_positive)
        gains = compute_cumulative_gains(*self.ranking)
        # Interpolation takes a proportional part of the tied rows at the boundary.
        top_row_count = self.rows / 10
        top_precision = float(np.interp(top_row_count, gains.rows, gains.positives)) / top_row_count
        return RankingSummary(
            positive_label=self.positive,
            positive_fraction=positive_fraction,
            auc=self.auc,
            average_precision=compute_average_precision(*self.ranking),
            top_tenth_precision=top_precision,
            top_tenth_recall=top_precision / 10 / positive_fraction,
            gains=gains,
        )

    @property
    def _is_wrong(self) -> NDArray[np.bool_]:
        return self.truth != self.predicted

    @property
    def _pair_codes(self) -> NDArray[np.intp]:
        """Each test row's index into the flattened confusion matrix."""
        return self.truth * len(self.labels) + self.predicted

    def _compute_interval(self, rows: NDArray[np.intp]) -> tuple[float, float]:
        """Compute Wilson's interval for the error of `rows`. Weights and dependence reduce their sample size."""
        is_wrong = self.truth[rows] != self.predicted[rows]
        weights = self.weights[rows] / self.weights[rows].mean()
        error = float(np.average(is_wrong, weights=weights))
        sample_size: float = len(rows)
        quantile = NORMAL_QUANTILE
        if self.dependence.keys or self._is_weighted:
            variance, quantile, min_sample_size = estimate_uncertainty(
                is_wrong, weights, self.dependence.take(rows)
            )
            # The number of independent rows whose error rate would have this variance.
            effective_size = error * (1 - error) / variance if variance > 0 else min_sample_size
            max_sample_size = sample_size if self.dependence.times is None else min_sample_size
            sample_size = min(effective_size, max_sample_size)
        return compute_wilson_interval(error, sample_size / self.variance_inflation, quantile)

    def _sum_weights_by_class(self, codes: NDArray[np.intp]) -> NDArray:
        return np.bincount(codes, self.weights, len(self.labels))

    def _divide_true_positives_by(self, class_totals: NDArray) -> NDArray[np.float64]:
        """Divide each class's weight of correct predictions by `class_totals`. A total of 0 gives NaN."""
        true_positives = np.bincount(self.truth, self.weights * ~self._is_wrong, len(self.labels))
        return true_positives / np.where(class_totals > 0, class_totals, np.nan)
