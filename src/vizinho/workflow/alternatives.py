"""Error estimates under alternative cross-validation splits, for tables whose appropriate split is ambiguous."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import clone

from vizinho.estimators.supervised import KNNEstimator
from vizinho.estimators.tuning import to_list
from vizinho.i18n.formatting import format_percent
from vizinho.i18n.messages import Message
from vizinho.report.evaluation_text import format_target_error
from vizinho.validation.evaluation import Evaluation
from vizinho.workflow.candidates import SearchSpace
from vizinho.workflow.model_search import ModelSearch, TrainingData
from vizinho.workflow.preparation import PreparedDataset
from vizinho.workflow.split_plan import AlternativeSplit, NewRows, SplitNote

#: An alternative is reported if one error exceeds the other by this factor.
_MIN_ERROR_RATIO = 1.1
#: A model for known groups is evaluated on whole groups with about this many rows, and at most twice as many.
_SAMPLE_SIZE = 4_000


@dataclass(frozen=True)
class AlternativeEstimate:
    """The error under an alternative split."""

    split: AlternativeSplit
    evaluation: Evaluation

    def to_json(self) -> dict[str, Any]:
        """Return the entry of `alternatives` in the output of `vizinho fit --json`."""
        error_key = "error" if self.evaluation.task == "classification" else "rmse"
        record = self.evaluation.to_json()
        return {
            "rule": self.split.strategy.value,
            "column": self.split.column_name,
            error_key: record[error_key],
            f"{error_key}_interval": record[f"{error_key}_interval"],
        }

    def make_note(self, main_evaluation: Evaluation) -> SplitNote:
        """Return a note with both errors and the option that selects the alternative split."""
        return SplitNote("{description}", description=self._describe(main_evaluation))

    def _describe(self, main_evaluation: Evaluation) -> Message:
        name = self.split.column_name
        fields: dict[str, Any] = {
            "measure": Message("error") if main_evaluation.task == "classification" else "RMSE",
            "main": _format_error(main_evaluation),
            "other": _format_error(self.evaluation),
        }
        match self.split.new_rows:
            case NewRows.NEW_GROUPS:
                return Message(
                    "The {measure} is {main} for rows whose {groups:repr} is one that the table has, and about {other} "
                    "for a new one. To choose the model for new ones, give {@groups=}.",
                    groups=name,
                    **fields,
                )
            case NewRows.LATER_TIMES:
                return Message(
                    "The {measure} is {main} for rows within the table's range of {time:repr}, and about {other} for "
                    "rows beyond its end. To choose the model for those, give {@time=}.",
                    time=name,
                    **fields,
                )
            case NewRows.KNOWN_GROUPS:
                return Message(
                    "The {measure} is {main} for rows of a new {keep[0]:repr}. For one that the table has, a model "
                    "that uses it has about {other}. To get that model, give {@keep=}.",
                    keep=[name],
                    **fields,
                )
            case NewRows.REPEATED_ROWS:
                return Message(
                    "The {measure} is {main} for rows that are new. If new rows repeat the table's as its own do, a "
                    "model for those has about {other}. To get that model, give {@groups=none}.",
                    **fields,
                )


def iter_alternative_estimates(
    prepared: PreparedDataset, data: TrainingData, model: KNNEstimator, main_evaluation: Evaluation
) -> Iterator[AlternativeEstimate]:
    """Evaluate the alternative splits of `prepared`, and yield those whose error differs from `main_evaluation`."""
    for split in prepared.split_plan.alternatives:
        split_data = data._replace(constraints=split.constraints)
        # Unseen rows can only be harder, and known ones easier. A difference the other way is noise.
        if split.new_rows.is_unseen:
            evaluation = _evaluate_selected_model(model, split_data)
            if evaluation is not None and evaluation.error > _MIN_ERROR_RATIO * main_evaluation.error:
                yield AlternativeEstimate(split, evaluation)
        else:
            evaluation = _evaluate_on_known_groups(prepared, model, split_data, split.column_name)
            if evaluation is not None and _MIN_ERROR_RATIO * evaluation.error < main_evaluation.error:
                yield AlternativeEstimate(split, evaluation)


def _evaluate_selected_model(model: KNNEstimator, data: TrainingData) -> Evaluation | None:
    """Evaluate the parameters of `model`, since that is the model which the user will apply to such rows."""
    fixed_params: dict[str, list[Any]] = {"n_neighbors": [model.n_neighbors_], "weights": [model.weights]}
    search = ModelSearch(clone(model), SearchSpace([model.metric], fixed_params))
    return search.evaluate(data)


def _evaluate_on_known_groups(
    prepared: PreparedDataset, model: KNNEstimator, data: TrainingData, id_column: str | None
) -> Evaluation | None:
    """Evaluate an unweighted Manhattan model on rows of its training groups, with `id_column` as a feature."""
    group_keys = prepared.split_plan.constraints.groups
    assert group_keys is not None
    row_indices = _sample_groups(prepared, group_keys)
    data = data.take(row_indices)
    estimator = clone(model).set_params(n_neighbors="auto", metric="manhattan", p=None, feature_weights=None)
    if id_column is not None:
        if prepared.source_name is not None and isinstance(data.X, pl.DataFrame):
            # File input omits `id_column`, so it is reconstructed from `group_keys`.
            ids = pl.Series(id_column, group_keys[row_indices]).cast(pl.String)
            data = data._replace(X=data.X.with_columns(ids))
        dropped_columns = [column for column in to_list(model.drop or ()) if column != id_column]
        categorical = [*to_list(model.categorical or ()), id_column]
        estimator.set_params(drop=dropped_columns or None, categorical=categorical)
    search = ModelSearch(estimator, SearchSpace(["manhattan"], default_weightings=["uniform", "distance"]))
    return search.evaluate(data)


def _sample_groups(prepared: PreparedDataset, group_keys: NDArray) -> NDArray[np.intp]:
    """Return the row indices of a sample of whole groups."""
    # The keys are in random order, so the smallest ones are a random sample of the groups.
    max_key = np.sort(group_keys)[min(_SAMPLE_SIZE, len(group_keys)) - 1]
    row_indices = np.flatnonzero(group_keys <= max_key)
    return row_indices[prepared.dataset.take(row_indices).sample_indices(2 * _SAMPLE_SIZE)]


def _format_error(evaluation: Evaluation) -> str:
    if evaluation.task == "classification":
        return format_percent(evaluation.error)
    return format_target_error(evaluation.error)
