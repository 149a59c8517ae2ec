"""`Evaluation`: the base class of a model's metrics on held-out rows."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.targets import Task
from vizinho.report.display import Displayable
from vizinho.report.evaluation_text import describe_holdout_source
from vizinho.report.summaries import CoverageSummary, EstimateKind, EvaluationSummary, HoldoutSummary


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Displayable[EvaluationSummary]):
    """The metrics of a model, and of a baseline that ignores the features, on held-out rows.

    The subclasses `ClassEvaluation` and `ValueEvaluation` document the attributes.
    """

    task: ClassVar[Task]
    #: The attributes that `to_json` returns for this task only.
    _METRIC_KEYS: ClassVar[tuple[str, ...]]

    truth: NDArray
    predicted: NDArray
    baseline: NDArray
    weights: NDArray[np.float64]
    coverage: float | None = None
    asked_coverage: float | None = None
    mean_size: float | None = None
    target: str = "y"
    estimate: EstimateKind | None = None
    fold_count: int = 1
    variance_inflation: float = 1.0
    test_file: str | None = None
    warnings: list[str] = field(default_factory=list)
    dependence: SplitConstraints = field(default_factory=SplitConstraints)

    @property
    def rows(self) -> int:
        """The number of test rows."""
        return len(self.truth)

    @property
    def source(self) -> str:
        """A phrase on where the test rows come from, such as "in 5-fold cross-validation"; empty if unknown."""
        return describe_holdout_source(self._summarize_holdout())

    @property
    @abstractmethod
    def error(self) -> float:
        """The error rate of a classifier, or the root mean squared error of a regressor."""

    @property
    @abstractmethod
    def error_interval(self) -> tuple[float, float]:
        """A 95% confidence interval for `error`."""

    def to_json(self) -> dict[str, Any]:
        """Return the metrics as `vizinho evaluate --json` prints them.

        Returns
        -------
        dict
            Values that `json.dumps` accepts, under the names of the attributes. NaN and infinity become None.
        """
        keys = ["task", "target", "rows", *self._list_metric_keys()]
        if self.coverage is not None:
            keys += ["coverage", "mean_size"]
        keys.append("warnings")
        return {key: _to_json_value(getattr(self, key)) for key in keys}

    def _list_metric_keys(self) -> list[str]:
        """Return the names of the task-specific attributes that `to_json` includes."""
        return list(self._METRIC_KEYS)

    @property
    def _is_weighted(self) -> bool:
        return bool(np.ptp(self.weights))

    def _compute_mean(self, values: NDArray) -> float:
        """Compute the weighted mean of one value per test row. `weights` has a mean of 1."""
        return float(np.mean(values * self.weights))

    def _summarize_holdout(self) -> HoldoutSummary:
        return HoldoutSummary(
            row_count=self.rows,
            is_weighted=self._is_weighted,
            estimate=self.estimate,
            fold_count=self.fold_count,
            file_name=self.test_file,
        )

    def _summarize_coverage(self) -> CoverageSummary | None:
        if self.coverage is None:
            return None
        return CoverageSummary(
            requested=self.asked_coverage or 0.0, observed=self.coverage, mean_size=self.mean_size or 0.0
        )


def replace_nonfinite(value: float) -> float | None:
    """Return `value`, or None if it is NaN or infinite."""
    return float(value) if np.isfinite(value) else None


def _to_json_value(value: object) -> object:
    if isinstance(value, tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, float):
        return replace_nonfinite(value)
    return value
