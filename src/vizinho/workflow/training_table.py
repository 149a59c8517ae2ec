"""Read a training table: resolve the options' column names, mask sentinels, and drop rows without a target.

Arrays, data frames and the values that the file reader returns all go through `read_training_table`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.files.errors import TableError
from vizinho.files.na_values import MissingOption, MissingValues
from vizinho.files.sentinels import describe_sentinels, find_na_values
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import ColumnKey, find_column_index, find_columns
from vizinho.prediction.labels import check_distinct_labels
from vizinho.prediction.targets import Task
from vizinho.preprocessing.columns import InputColumn, declare_categorical, mask_sentinels
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike, VectorLike
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.vectors import read_sample_weight, read_vector
from vizinho.workflow.screening import find_long_integer_labels
from vizinho.workflow.series import describe_series, read_series, to_series
from vizinho.workflow.split_plan import resolve_column_option
from vizinho.workflow.target import (
    TargetColumn,
    check_class_count,
    choose_task,
    describe_missing_targets,
    describe_possible_counts,
    read_target,
)

#: The options that are either a column or an array with one value for each row.
PER_ROW_OPTIONS = ("groups", "time", "sample_weight")


@dataclass(frozen=True)
class DatasetOptions:
    """The parameters of `auto_fit` that describe the task and the columns."""

    task: Task | None = None
    drop: Collection[ColumnKey] = ()
    keep: Collection[ColumnKey] = ()
    categorical: Collection[ColumnKey] = ()
    ordinal: Mapping[Any, Sequence[Any]] = field(default_factory=dict)
    missing: MissingValues = None
    groups: ColumnKey | VectorLike | InputColumn | None = None
    time: ColumnKey | VectorLike | InputColumn | None = None
    sample_weight: str | SampleWeightLike | InputColumn | None = None
    #: The columns of a file that the user declared numeric.
    numeric: Collection[str] = ()
    #: The number of rows that were left out, if the table is a sample.
    unsampled_row_count: int = 0

    def list_quantities(self, column_names: list[str]) -> list[str]:
        """Return the columns that the options declare to be numbers or times, whatever their values look like."""
        time_column = resolve_column_option(self.time, column_names, "time")
        return [*self.numeric] if time_column is None else [*self.numeric, time_column]

    def take(self, indices: NDArray, row_count: int) -> Self:
        """Return the options for the rows at `indices`, of a table that has `row_count` rows."""
        vectors: dict[str, Any] = {}
        for option in PER_ROW_OPTIONS:
            value = getattr(self, option)
            if not isinstance(value, str | int | None):
                vectors[option] = read_vector(value, row_count, option).take(indices)
        return replace(self, **vectors)


class ResolvedColumns(NamedTuple):
    """The column options of `DatasetOptions`, with each key resolved to a column name."""

    dropped: set[str]
    #: The columns that are exempt from screening, which include the ordinal ones.
    kept: set[str]
    categorical: set[str]
    ordinal: dict[str, list[Any]]
    #: The column of the sample weights.
    weight: str | None


class _NaValues(NamedTuple):
    """The values that stand for a missing one, whether specified or detected."""

    by_column: dict[str, list[Any]]
    target: list[Any]
    notes: list[str]


@dataclass(frozen=True)
class TrainingTable:
    """The rows that have a target, with typed columns."""

    table: InputTable
    #: Every column except the target, including those that the user dropped.
    columns: dict[str, pl.Series]
    y: InputColumn
    #: `y` as a series, which is text for classification.
    target: pl.Series
    task: Task
    is_task_ambiguous: bool
    #: The options, with their arrays restricted to these rows.
    options: DatasetOptions
    #: The columns that `options` names.
    resolved: ResolvedColumns
    #: The sentinels of each column that has any, and those of the target.
    na_values: dict[str, list[Any]]
    target_na_values: list[Any]
    notes: list[str]
    #: The number of rows that have no target or were not sampled.
    omitted_row_count: int


def read_training_table(X: TableLike, y: TargetLike | str, options: DatasetOptions) -> TrainingTable:
    """Read `X` and `y`, which is either the target values or the name of their column in `X`."""
    table = InputTable(X)
    target = read_target(table, y)
    resolved = _resolve_columns(table.column_names, target, options)
    table.check_aligned(options.sample_weight, "sample_weight")
    na_values = _collect_na_values(table, target, options, resolved, options.task)
    target_values = _mask_target(target, na_values.target)
    task_choice = choose_task(target_values, options.task)
    task, is_task_ambiguous = task_choice
    if task == "classification" and options.task is None and (na_values.target or na_values.notes):
        # A class is never a sentinel, however far it lies from the others.
        na_values = _collect_na_values(table, target, options, resolved, task)
    resolved = _add_ordered_dtypes(resolved, table, target, na_values.by_column)

    y_column = mask_sentinels(target.values, na_values.target)
    is_unlabeled = y_column.missing_mask
    notes = na_values.notes + describe_missing_targets(None, target.name, np.flatnonzero(is_unlabeled))
    notes += describe_possible_counts(target_values, task_choice)
    if is_unlabeled.any():
        labeled_indices = np.flatnonzero(~is_unlabeled)
        options = options.take(labeled_indices, table.shape[0])
        table = InputTable(table.take(labeled_indices))
        y_column = y_column.take(labeled_indices)

    target_series = to_series(target.name, y_column)
    if task == "classification":
        y_column = declare_categorical(y_column)
        check_distinct_labels(y_column.categories)
        target_series = to_series(target.name, y_column).cast(pl.String)
        class_count = int(np.count_nonzero(np.bincount(y_column.codes)))
        check_class_count(target_series, class_count, options.task)

    columns = _read_columns(table, target, resolved, na_values.by_column)
    long_integer_names = find_long_integer_labels(
        columns.values(), options.list_quantities(table.column_names)
    )
    columns |= {name: columns[name].cast(pl.String) for name in long_integer_names}
    resolved = resolved._replace(categorical=resolved.categorical | long_integer_names)
    return TrainingTable(
        table=table,
        columns=columns,
        y=y_column,
        target=target_series,
        task=task,
        is_task_ambiguous=is_task_ambiguous,
        options=options,
        resolved=resolved,
        na_values=na_values.by_column,
        target_na_values=na_values.target,
        notes=notes,
        omitted_row_count=int(is_unlabeled.sum()) + options.unsampled_row_count,
    )


def resolve_sample_weight(
    table: InputTable, sample_weight: str | SampleWeightLike | InputColumn | None
) -> NDArray[np.float64] | None:
    """Return the weight of each row of `table`. A string `sample_weight` is the name of one of its columns."""
    if isinstance(sample_weight, str):
        index = find_column_index(table.column_names, sample_weight, "sample_weight")
        sample_weight = table.get_column(index)
    return read_sample_weight(sample_weight, table.shape[0])


def make_dropped_target_error(target_name: str) -> TableError:
    """Return the error for a `drop` option that lists the target."""
    return TableError(Message("{name:repr} is the target, so it cannot be dropped.", name=target_name))


def _mask_target(target: TargetColumn, na_values: Collection[Any]) -> pl.Series:
    """Return the target as a typed series, with null in place of `na_values`."""
    return to_series(target.name, mask_sentinels(target.values, na_values))


def _resolve_columns(names: list[str], target: TargetColumn, options: DatasetOptions) -> ResolvedColumns:
    """Resolve the column options against `names`. Raise TableError if the target is dropped or is the weight."""
    ordinal = {
        names[find_column_index(names, key, "ordinal")]: list(categories)
        for key, categories in options.ordinal.items()
    }
    dropped = set(find_columns(options.drop, names, parameter="drop"))
    kept = set(find_columns(options.keep, names, parameter="keep"))
    categorical = set(find_columns(options.categorical, names, parameter="categorical"))
    if target.is_in_table and target.name in dropped:
        raise make_dropped_target_error(target.name)

    weight = None
    if isinstance(options.sample_weight, str):
        (weight,) = find_columns(options.sample_weight, names, parameter="sample_weight")
        if target.is_in_table and weight == target.name:
            raise TableError(
                Message("{name:repr} is the target, so it cannot be the rows' weight.", name=target.name)
            )
    return ResolvedColumns(dropped, kept | ordinal.keys(), categorical, ordinal, weight)


def _add_ordered_dtypes(
    resolved: ResolvedColumns, table: InputTable, target: TargetColumn, na_values: Mapping[str, list[Any]]
) -> ResolvedColumns:
    """Make each column whose dtype orders its categories ordinal, unless an option says otherwise."""
    configured_names = resolved.dropped | resolved.categorical | resolved.ordinal.keys()
    ordinal = dict(resolved.ordinal)
    for index, name in enumerate(table.column_names):
        if name in configured_names or (target.is_in_table and name == target.name):
            continue
        categories = table.get_ordered_categories(index)
        if categories is not None:
            ordinal[name] = [category for category in categories if category not in na_values.get(name, ())]
    return resolved._replace(kept=resolved.kept | ordinal.keys(), ordinal=ordinal)


def _read_columns(
    table: InputTable, target: TargetColumn, resolved: ResolvedColumns, na_values: Mapping[str, list[Any]]
) -> dict[str, pl.Series]:
    """Read every column except the target."""
    columns = {}
    for index, name in enumerate(table.column_names):
        if target.is_in_table and name == target.name:
            continue
        is_categorical = name in resolved.categorical or name in resolved.ordinal
        try:
            columns[name] = read_series(
                table, index, name, is_categorical=is_categorical, na_values=na_values.get(name, ())
            )
        except (TypeError, ValueError):
            if name not in resolved.dropped:
                raise
            # A dropped column may have an unsupported type, such as lists.
            columns[name] = pl.repeat(None, table.shape[0], dtype=pl.Float64, eager=True).alias(name)
    return columns


def _collect_na_values(
    table: InputTable,
    target: TargetColumn,
    options: DatasetOptions,
    resolved: ResolvedColumns,
    task: Task | None,
) -> _NaValues:
    """Combine the values in the option `missing` with detected sentinels such as -999."""
    names = list(table.column_names)
    target_key = target.name
    if not target.is_in_table:
        # A target that was passed as an array may have the same name as a column.
        while target_key in names:
            target_key += "_"
        names.append(target_key)

    missing = MissingOption.parse(options.missing)
    na_values = {name: list(missing.global_values) for name in names}
    for key, values in missing.values_by_column.items():
        na_values[names[find_column_index(names, key, "missing")]] += values

    notes: list[str] = []
    if missing.detect_missing:
        columns = _read_columns(table, target, resolved, na_values)
        if task != "classification":
            columns[target_key] = _mask_target(target, na_values[target_key]).alias(target_key)
        described_columns, sentinels = find_na_values(
            [describe_series(series) for series in columns.values() if series.dtype.is_numeric()],
            lambda requested: (columns[column.name] for column in requested),
            detect=True,
        )
        notes = describe_sentinels(sentinels, resolved.dropped)
        for column in described_columns:
            na_values[column.name] += column.codes

    target_na_values = na_values.pop(target_key)
    return _NaValues({name: values for name, values in na_values.items() if values}, target_na_values, notes)
