"""The data that results pass to `report`.

A result computes every number here, and `report` only formats them. The terminal, the notebook and the page all read
the same summary, so they cannot disagree.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple, Protocol, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.predictor import FittedModel
from vizinho.prediction.ranking import CumulativeGains


class EstimateKind(StrEnum):
    """How `auto_fit` obtained the test rows. The values are those of the JSON key `estimate`."""

    TEST_FILE = "test file"
    NESTED_FOLDS = "nested folds"
    FOLDS = "folds"
    HELD_OUT_ROWS = "held-out rows"
    LATER_ROWS = "later rows"


class Score(NamedTuple):
    """One metric of the model and of the baseline, with the model's 95% confidence interval if there is one."""

    value: float
    baseline: float
    interval: tuple[float, float] | None = None


class BaselineKind(Enum):
    """What a baseline of a time series predicts."""

    LAST_VALUE = auto()
    SEASONAL = auto()
    MEAN = auto()


class BaselineScores(NamedTuple):
    """The errors of one baseline of a time series."""

    kind: BaselineKind
    #: The name or the period of the cycle that a seasonal baseline repeats.
    season: str | float | None
    rmse: float
    mae: float


class HoldoutSummary(NamedTuple):
    """The test rows and where they come from."""

    row_count: int
    is_weighted: bool
    estimate: EstimateKind | None
    fold_count: int
    file_name: str | None


class CoverageSummary(NamedTuple):
    """The coverage of prediction sets or intervals, and their mean size or width."""

    requested: float
    observed: float
    mean_size: float


class RankingSummary(NamedTuple):
    """The ranking metrics of a binary classifier."""

    positive_label: str
    positive_fraction: float
    auc: float
    average_precision: float
    #: The precision and recall among the 10% of the rows with the highest probabilities.
    top_tenth_precision: float
    top_tenth_recall: float
    gains: CumulativeGains


class ThresholdMetrics(TypedDict):
    """The result of predicting a class wherever its probability reaches a threshold."""

    threshold: float
    #: The number of rows for which the class is predicted.
    flagged: int
    #: The number of flagged rows that have the class.
    true_positives: int
    precision: float
    recall: float


class MissedClassSummary(NamedTuple):
    """The classes with a very low recall, for a classifier that almost always predicts one other class."""

    labels: Sequence[str]
    #: The number of test rows whose true class is in `labels`.
    row_count: int
    #: The number of test rows whose predicted class is in `labels`.
    flagged_count: int
    #: The number of test rows whose true class is in `labels` and is predicted correctly.
    true_positive_count: int
    thresholds: Sequence[ThresholdMetrics]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassificationSummary:
    """The metrics of a `ClassEvaluation`."""

    holdout: HoldoutSummary
    coverage: CoverageSummary | None
    warnings: Sequence[str]
    beats_baseline: bool
    error: Score
    error_count: int
    accuracy: Score
    balanced_error: Score
    balanced_accuracy: Score
    #: Whether the balanced error is the model's main metric.
    is_balanced: bool
    cost: Score | None
    #: The class that the baseline predicts.
    baseline_label: str
    auc: float | None
    ranking: RankingSummary | None
    labels: Sequence[str]
    support: NDArray[np.intp]
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    confusion: NDArray[np.intp] | None
    #: The true label, the predicted label and the row count of each kind of mistake, most frequent first.
    mistakes: Sequence[tuple[str, str, int]]
    #: The coverage of the prediction sets in each class that has test rows, by label.
    coverage_by_class: Mapping[str, float] | None
    missed: MissedClassSummary | None


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionSummary:
    """The metrics of a `ValueEvaluation`."""

    holdout: HoldoutSummary
    coverage: CoverageSummary | None
    warnings: Sequence[str]
    beats_baseline: bool
    rmse: Score
    mae: Score
    r2: float | None
    baseline_r2: float | None
    #: Empty unless the test rows are those of a time series.
    forecast_baselines: Sequence[BaselineScores]
    #: The quantiles of the absolute error by level, as in {0.5: 1.2, 0.8: 3.0, 0.95: 7.5}.
    error_quantiles: Mapping[float, float]
    y_true: NDArray[np.float64]
    y_pred: NDArray[np.float64]

    @property
    def best_forecast_baseline(self) -> BaselineScores:
        """The element of `forecast_baselines` with the lowest RMSE."""
        return min(self.forecast_baselines, key=lambda baseline: baseline.rmse)


type EvaluationSummary = ClassificationSummary | RegressionSummary


class TuningResultLike(Protocol):
    """The attributes of a `TuningResult` that are plotted."""

    cv_results_: dict[str, Any]
    best_estimator_: Any
    best_index_: int
    scoring: str
    n_splits_: int

    def compute_test_scores(self, X: Any, y: Any, k_values: Iterable[int]) -> NDArray[np.float64]: ...


class SearchSummary(NamedTuple):
    """The extent of a parameter search."""

    setting_count: int
    min_k: int
    max_k: int
    weightings: list[str]
    metrics: list[str]
    #: The name of the score, if the user chose it.
    scoring: str | None

    @classmethod
    def from_params(cls, searched_params: Sequence[Mapping[str, Any]], scoring: str | None) -> Self:
        """Summarize settings that each have the key `n_neighbors`, and optionally `weights` and `metric`."""
        k_values = [params["n_neighbors"] for params in searched_params]
        return cls(
            setting_count=len(searched_params),
            min_k=min(k_values),
            max_k=max(k_values),
            weightings=_list_distinct(searched_params, "weights"),
            metrics=_list_distinct(searched_params, "metric"),
            scoring=scoring,
        )


def _list_distinct(searched_params: Sequence[Mapping[str, object]], name: str) -> list[str]:
    """Return the distinct values of the parameter `name` as text, in order of first occurrence."""
    return list(dict.fromkeys(str(params[name]) for params in searched_params if name in params))


class ColumnSummary(NamedTuple):
    """How one input column was read and used. `kind` and `exclusion_reason` are untranslated message ids."""

    name: str
    kind: str
    description: str
    missing_count: int | None
    is_target: bool
    exclusion_reason: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class DatasetSummary:
    """The training table of `auto_fit`."""

    source_name: str | None
    row_count: int
    feature_count: int
    columns: Sequence[ColumnSummary]
    #: Whether the parameter `keep` can override the exclusion of at least one column.
    has_overridable_exclusions: bool
    target_name: str
    target_unit: str | None
    is_task_ambiguous: bool
    #: A sentence on how rows are held out.
    split_description: str
    has_independent_rows: bool
    #: The row number in the training file of each of the model's rows.
    row_numbers: NDArray[np.integer] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSummary:
    """The contents of a `FitResult`."""

    dataset: DatasetSummary
    model: FittedModel
    #: The model's `cycles` parameter.
    cycles: Mapping[Any, Sequence[str | float]]
    #: Whether the model has given or learned feature weights, or an embedding.
    has_feature_weights: bool
    #: The search of the selected distance, whose curve is plotted.
    tuning: TuningResultLike | None
    #: The search over all candidate distances.
    search: SearchSummary | None
    #: The mean squared loss of each candidate distance by its JSON key, with the plain distance first.
    candidate_losses: Mapping[str, float]
    selected_candidate: str
    evaluation: EvaluationSummary | None
    #: Sentences that compare the error of `evaluation` with the errors under other ways of splitting the rows.
    alternative_errors: Sequence[str]
    #: All warnings, including `leak_warnings` and `input_warnings`.
    warnings: Sequence[str]
    #: The warnings about target leakage.
    leak_warnings: Sequence[str]
    #: The warnings from reading the table.
    input_warnings: Sequence[str]
    #: The paths of the input files, which warnings may contain.
    input_paths: Sequence[str]
