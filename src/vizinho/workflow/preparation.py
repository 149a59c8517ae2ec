"""Prepare a training table for the model search: select the features, plan the splits, and check for leakage."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.estimators.inputs import TargetColumns, encode_classes, encode_values
from vizinho.estimators.source_schema import SourceSchema
from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.na_values import normalize_na_value
from vizinho.i18n.formatting import format_label
from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.targets import Task
from vizinho.preprocessing.columns import InputColumn
from vizinho.preprocessing.input_types import TableLike, TargetLike
from vizinho.workflow.leakage import LEAKAGE_SAMPLE_SIZE, TargetLeak, find_leaks
from vizinho.workflow.row_ids import ScreenedTable, describe_ambiguous_ids
from vizinho.workflow.screening import (
    ExclusionReason,
    find_excluded_columns,
    is_repeated_id,
    select_id_column,
)
from vizinho.workflow.series import describe_series
from vizinho.workflow.split_detection import SplitDetector, make_numeric_dataset
from vizinho.workflow.split_plan import SplitPlan, resolve_column_option
from vizinho.workflow.time_axis import TimeAxis, is_date_feature
from vizinho.workflow.training_table import (
    DatasetOptions,
    TrainingTable,
    read_training_table,
    resolve_sample_weight,
)

#: With fewer groups than this, one row per group is too small a sample to test for leakage.
_MIN_SAMPLED_GROUP_COUNT = 20
#: How many exclusions the error about an empty feature set lists.
_MAX_LISTED_EXCLUSIONS = 3


class ColumnRole(StrEnum):
    """How a column is used. The values appear in the JSON output."""

    FEATURE = gettext_noop("predictor")
    TARGET = gettext_noop("target")
    EXCLUDED = "set aside"


class ColumnUsage(NamedTuple):
    """How one column of the training table was read and used."""

    name: str
    kind: ColumnKind
    role: ColumnRole
    exclusion_reason: ExclusionReason | None
    #: One line about the column's values and their notation.
    description: str
    #: None unless the column is a feature.
    missing_count: int | None

    def to_json(self) -> dict[str, Any]:
        """Return the column's entry in the output of `vizinho fit --json`."""
        use = self.role.value
        if self.exclusion_reason is not None:
            use = f"{use}: {self.exclusion_reason}"
        return {
            "name": self.name,
            "kind": self.kind.value,
            "use": use,
            "reading": self.description,
            "gaps": self.missing_count,
        }


@dataclass(frozen=True)
class PreparedDataset:
    """The training rows that have a target, and the decisions about them that precede the model search."""

    #: The user's table, in its own library.
    X: Any
    y: InputColumn
    task: Task
    #: Whether the task was inferred from an integer target that would also allow the other task.
    is_task_ambiguous: bool
    #: The estimator parameters `categorical`, `ordinal`, `drop` and `missing`.
    column_params: dict[str, Any]
    #: The values to try for the estimator parameter `cycles`. `time_candidates` describes their format.
    cycle_candidates: list[dict[Any, list[str]]]
    #: The rows from which folds are assigned. It includes dropped columns, so that `drop` changes no fold.
    dataset: Dataset
    split_plan: SplitPlan
    target: Column
    #: The metadata of each column that the user did not drop, including `target`.
    columns: list[Column]
    excluded_columns: dict[str, ExclusionReason]
    #: The number of missing values of each feature, in the order of the features.
    missing_counts: dict[str, int]
    row_count: int
    leaks: list[TargetLeak]
    notes: list[str]
    #: The name of the training file, and the schema by which to read later files. None for a table in memory.
    source_name: str | None = None
    source_schema: SourceSchema | None = None
    #: The encoding of a text file.
    source_encoding: str | None = None
    #: The metadata of a file's group and time columns.
    split_columns: list[Column] = field(default_factory=list)
    sample_weight: NDArray[np.float64] | None = None
    weight_column: str | None = None
    #: Whether the user dropped an id column, in which case the model stores no ids.
    has_dropped_id: bool = False

    @property
    def feature_columns(self) -> list[Column]:
        """The metadata by which to read the features from another file. Empty for a table in memory."""
        return self.source_schema.features if self.source_schema else []

    def drop_rows(self) -> Self:
        """Return a copy without the feature values, which a result need not keep in memory."""
        return replace(self, X=None, sample_weight=None, dataset=self.dataset.take(np.arange(0)))

    def summarize_columns(self) -> list[ColumnUsage]:
        """Return how each of `columns` was read and used."""
        return [self._summarize_column(column) for column in self.columns]

    def columns_to_json(self) -> list[dict[str, Any]]:
        """Return the `columns` entry of `vizinho fit --json`."""
        return [usage.to_json() for usage in self.summarize_columns()]

    def _summarize_column(self, column: Column) -> ColumnUsage:
        ordinal = self.column_params["ordinal"] or {}
        if column.name in ordinal:
            order = " < ".join(map(format_label, ordinal[column.name]))
            description: str = Message("ordered: {categories}", categories=order)
        else:
            description = column.describe()

        # A target that was passed as an array may have the same name as a feature.
        if column is self.target:
            return ColumnUsage(column.name, column.kind, ColumnRole.TARGET, None, description, None)
        reason = self.excluded_columns.get(column.name)
        role = ColumnRole.FEATURE if reason is None else ColumnRole.EXCLUDED
        missing_count = self.missing_counts.get(column.name)
        return ColumnUsage(column.name, column.kind, role, reason, description, missing_count)


class _Screening(NamedTuple):
    """The result of screening the columns of a `TrainingTable`."""

    features: list[str]
    #: Includes columns that the user dropped.
    exclusions: dict[str, ExclusionReason]
    #: The repeated ids that may group the rows.
    group_candidates: list[str]
    #: The user's categorical columns, and the repeated ids that the user keeps as features.
    categorical: set[str]


def prepare_table(X: TableLike, y: TargetLike | str, options: DatasetOptions) -> PreparedDataset:
    """Prepare `X` and `y`, which is either the target values or the name of their column in `X`."""
    training = read_training_table(X, y, options)
    columns = training.columns
    dropped = training.resolved.dropped
    screening = _screen_columns(training)

    dataset = _make_fold_dataset(training, screening.exclusions)
    sample_weight = resolve_sample_weight(training.table, training.options.sample_weight)
    detector = SplitDetector(
        table=training.table,
        columns=columns,
        feature_names=screening.features,
        repeated_id_names=screening.group_candidates,
        kept_names=training.resolved.kept,
        dropped_names=dropped,
        dataset=dataset,
        sample_weight=sample_weight,
    )
    split_plan = detector.make_plan(training.options.groups, training.options.time)
    time_columns, cycle_candidates = _plan_time_features(training, split_plan.time_axis, screening.features)
    selected = {*screening.features, *time_columns}
    features = [name for name in columns if name in selected]
    exclusions = {
        name: reason
        for name, reason in screening.exclusions.items()
        if name not in dropped and name not in selected
    }
    _check_has_features(features, exclusions)

    target = replace(
        describe_series(training.target),
        codes=[normalize_na_value(value) for value in training.target_na_values],
    )
    dropped_exclusions = {name: reason for name, reason in screening.exclusions.items() if name in dropped}
    row_ids = [name for name, reason in exclusions.items() if reason is ExclusionReason.ROW_ID]
    return PreparedDataset(
        X=training.table.native,
        y=training.y,
        task=training.task,
        is_task_ambiguous=training.is_task_ambiguous,
        column_params=_make_column_params(training, selected, screening.categorical),
        cycle_candidates=cycle_candidates,
        dataset=dataset.with_constraints(split_plan.constraints),
        split_plan=split_plan,
        target=target,
        columns=[
            *(describe_series(series) for name, series in columns.items() if name not in dropped),
            target,
        ],
        excluded_columns=exclusions,
        missing_counts={name: columns[name].null_count() for name in features},
        row_count=len(training.target),
        leaks=_find_feature_leaks(training, features, dataset, split_plan),
        notes=training.notes + describe_ambiguous_ids(_make_screened_table(training), row_ids),
        sample_weight=sample_weight,
        weight_column=training.resolved.weight,
        has_dropped_id=select_id_column(dropped_exclusions) is not None,
    )


def _make_screened_table(training: TrainingTable) -> ScreenedTable:
    return ScreenedTable(list(training.columns.values()), training.target, training.omitted_row_count)


def _screen_columns(training: TrainingTable) -> _Screening:
    """Select the features, and find the columns that may hold groups."""
    columns = training.columns
    resolved = training.resolved
    repeated_ids = [name for name, series in columns.items() if is_repeated_id(series)]
    group_candidates = [name for name in repeated_ids if name not in resolved.kept]
    kept_ids = resolved.kept.intersection(repeated_ids) - resolved.ordinal.keys()
    group_column = resolve_column_option(training.options.groups, training.table.column_names, "groups")

    exclusions = find_excluded_columns(_make_screened_table(training), resolved.kept)
    for name in columns:
        if name not in resolved.kept and (name in group_candidates or name == group_column):
            exclusions[name] = ExclusionReason.REPEATED_ID
    if resolved.weight is not None:
        exclusions[resolved.weight] = ExclusionReason.ROW_WEIGHT

    features = [name for name in columns if name not in exclusions and name not in resolved.dropped]
    return _Screening(features, exclusions, group_candidates, resolved.categorical | kept_ids)


def _make_fold_dataset(training: TrainingTable, exclusions: Mapping[str, ExclusionReason]) -> Dataset:
    """Return the dataset in which duplicate rows are found. Dropped columns and free text distinguish rows too."""
    compared_columns = [
        series
        for name, series in training.columns.items()
        if exclusions.get(name) in (None, ExclusionReason.FREE_TEXT)
    ]
    y = TargetColumns([training.y])
    targets = encode_classes(y) if training.task == "classification" else encode_values(y)
    return make_numeric_dataset(compared_columns, targets)


def _plan_time_features(
    training: TrainingTable, time_axis: TimeAxis | None, features: list[str]
) -> tuple[list[str], list[dict[Any, list[str]]]]:
    """Return the time columns to use as features even if screening excluded them, and the cycles to try."""
    dropped = training.resolved.dropped
    if time_axis is None or time_axis.date_column in dropped:
        return [], []
    dates = training.columns[time_axis.date_column]
    if dates.dtype.is_numeric():
        name = time_axis.date_column
        candidates = [{name: ["date"]}]
        if any(feature != name for feature in features):
            # An empty list of components leaves the time out of the distance.
            candidates.append({name: []})
        return [name], candidates
    if not is_date_feature(dates):
        return [], []

    if time_axis.time_of_day_column in dropped:
        time_axis = TimeAxis(time_axis.date_column)
    has_other_features = any(name not in time_axis.column_names for name in features)
    timestamps = time_axis.read_timestamps(training.table)
    return time_axis.column_names, time_axis.list_cycle_candidates(
        timestamps, allow_no_time=has_other_features
    )


def _check_has_features(features: list[str], exclusions: Mapping[str, ExclusionReason]) -> None:
    if features:
        return
    reasons = "".join(
        Message(" {name:repr} was set aside ({reason}).", name=name, reason=gettext(reason))
        for name, reason in islice(exclusions.items(), _MAX_LISTED_EXCLUSIONS)
    )
    hint = Message(" To use one, list it in {@keep}.") if exclusions else ""
    raise TableError(Message("no column is left to predict from.{reasons}{hint}", reasons=reasons, hint=hint))


def _make_column_params(
    training: TrainingTable, features: Collection[str], categorical: Collection[str]
) -> dict[str, Any]:
    """Return the estimator parameters that select and type the features, with None for an empty one."""
    names = training.table.column_names
    params = {
        "categorical": [name for name in names if name in categorical],
        "ordinal": training.resolved.ordinal,
        "drop": [name for name in names if name not in features],
        "missing": {name: values for name, values in training.na_values.items() if name in features},
    }
    return {parameter: value or None for parameter, value in params.items()}


def _find_feature_leaks(
    training: TrainingTable, features: list[str], dataset: Dataset, split_plan: SplitPlan
) -> list[TargetLeak]:
    """Test the features for leakage, except time columns, which are expected to explain a time series."""
    time_columns = split_plan.time_axis.column_names if split_plan.time_axis else []
    indices = _sample_independent_rows(dataset, split_plan.constraints)
    X = pl.DataFrame(
        [training.columns[name].gather(indices) for name in features if name not in time_columns]
    )
    return find_leaks(X, training.target.gather(indices))


def _sample_independent_rows(dataset: Dataset, constraints: SplitConstraints) -> NDArray[np.intp]:
    """Sample at most one row per group, because the agreement of rows within a group would look like leakage."""
    indices = dataset.sample_indices(LEAKAGE_SAMPLE_SIZE)
    if constraints.groups is None:
        return indices
    _, first_occurrences = np.unique(constraints.groups[indices], return_index=True)
    if constraints.groups_are_duplicates or len(first_occurrences) >= _MIN_SAMPLED_GROUP_COUNT:
        return indices[np.sort(first_occurrences)]
    return indices
