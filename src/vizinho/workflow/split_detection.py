"""Make a `SplitPlan` from the `groups` and `time` options, and from the detected dependence where they are None."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count
from vizinho.i18n.messages import Message, Parameter
from vizinho.model_selection.dependence import (
    SAMPLE_SIZE,
    CandidateColumn,
    compute_duplicate_keys,
    could_be_groups,
    find_duplicates,
    has_equal_rows,
    select_group_column,
    select_time_column,
)
from vizinho.model_selection.near_duplicates import Clusters
from vizinho.model_selection.time_columns import TimeEvidence, encode_time_keys
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.encoders.categorical import NominalEncoder
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.input_types import VectorLike
from vizinho.preprocessing.sampling import subsample_evenly
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.vectors import hash_groups, read_times, read_vector
from vizinho.workflow.split_plan import (
    AlternativeSplit,
    NewRows,
    SplitPlan,
    is_disabled,
    resolve_column_option,
)
from vizinho.workflow.time_axis import TimeAxis, classify_time_axes, make_time_axis

#: A column of floats could hold groups only if it has this many rows for each value.
_MIN_ROWS_PER_FLOAT = 4
#: Clusters of near-duplicates span groups if they have rows of more than this many groups on average.
_MIN_GROUPS_PER_CLUSTER = 1.5


class _Timeline(NamedTuple):
    """The rows' time keys, with their columns unless the user passed an array."""

    axis: TimeAxis | None
    keys: NDArray[np.int64]


def make_numeric_dataset(columns: Sequence[pl.Series], targets: Targets) -> Dataset:
    """Return typed columns as a dataset whose values preserve equality and order. It lists no categories."""
    if not columns:
        # A dataset needs a feature. A constant one leaves the hashes to the targets.
        columns = [pl.zeros(len(targets.encoded), eager=True)]
    encoders = tuple(
        NominalEncoder(column.name) if column.dtype == pl.String else NumericEncoder(column.name)
        for column in columns
    )
    X_encoded = pl.DataFrame([_encode_column(column) for column in columns]).to_numpy(order="c")
    return Dataset(
        Schema(encoders, [column.name for column in columns], has_column_names=True), X_encoded, targets
    )


@dataclass(frozen=True)
class SplitDetector:
    """Builds the `SplitPlan` of a training table, whose columns are the candidates for the detector."""

    table: InputTable
    #: The typed columns of `table`, including the dropped ones and excluding the target.
    columns: Mapping[str, pl.Series]
    #: The columns that the model uses.
    feature_names: list[str]
    #: The columns whose names and values are those of repeated ids.
    repeated_id_names: list[str]
    #: The columns that the user keeps as features, and so has declared not to be groups.
    kept_names: Collection[str]
    dropped_names: Collection[str]
    #: The columns that are not ids, from `make_numeric_dataset`.
    dataset: Dataset
    #: Rows of weight 0 get keys like any other, but are no evidence of a dependence.
    sample_weight: NDArray | None = None

    def make_plan(self, groups: object, time: object) -> SplitPlan:
        """Return the plan for the options `groups` and `time` of `auto_fit`."""
        group_column = resolve_column_option(groups, self.table.column_names, "groups")
        time_column = resolve_column_option(time, self.table.column_names, "time")
        for parameter, column_name in ("groups", group_column), ("time", time_column):
            if column_name is not None and column_name not in self.columns:
                raise ValueError(Message("{name} cannot be the target.", name=Parameter(parameter)))

        has_group_effect = False
        if groups is None and self.repeated_id_names:
            group_column, has_group_effect = self._select_group_column(self.repeated_id_names)
        group_keys = self._read_group_keys(groups, group_column)
        if time is None:
            timeline = self._detect_timeline(TimeEvidence.STRONG, group_keys)
        else:
            timeline = self._read_timeline(time, time_column)
        constraints = SplitConstraints(group_keys, None if timeline is None else timeline.keys)
        _check_has_distinct_keys(constraints.groups, "groups")
        _check_has_distinct_keys(constraints.times, "time")
        duplicate_keys = None
        if not is_disabled(groups, self.table.column_names):
            duplicate_keys = self._detect_duplicate_keys(constraints)

        plan = SplitPlan(
            _add_duplicates(constraints, duplicate_keys),
            group_column,
            time_axis=None if timeline is None else timeline.axis,
            is_group_detected=groups is None and group_column is not None,
            is_time_detected=time is None and timeline is not None,
        )
        alternatives = []
        if plan.constraints.groups_are_duplicates:
            alternatives.append(AlternativeSplit(NewRows.REPEATED_ROWS, None, SplitConstraints()))
        if has_group_effect and group_column not in self.dropped_names:
            known_groups = _add_duplicates(replace(constraints, groups=None), duplicate_keys)
            alternatives.append(AlternativeSplit(NewRows.KNOWN_GROUPS, group_column, known_groups))
        if groups is None and (name := self._detect_group_column(plan)) is not None:
            new_groups = replace(constraints, groups=self._hash_column(name), duplicates=duplicate_keys)
            alternatives.append(AlternativeSplit(NewRows.NEW_GROUPS, name, new_groups))
        if time is None and timeline is None:
            alternatives += self._list_time_alternatives(replace(constraints, duplicates=duplicate_keys))
        return replace(plan, alternatives=alternatives)

    @cached_property
    def _feature_dataset(self) -> Dataset:
        """The model's features. A dropped column must not explain why rows are similar, as the model lacks it."""
        if self.feature_names == self.dataset.schema.feature_names:
            return self.dataset
        return make_numeric_dataset([self.columns[name] for name in self.feature_names], self.dataset.targets)

    @cached_property
    def _sample_indices(self) -> NDArray[np.intp]:
        return subsample_evenly(self._hash_order, SAMPLE_SIZE)

    @cached_property
    def _hash_order(self) -> NDArray[np.intp]:
        """The indices of the rows with a positive weight, in hash order."""
        weighted_rows = self._drop_zero_weights(self.dataset)
        if self.sample_weight is None or weighted_rows is self.dataset:
            return self.dataset.hash_order
        return np.flatnonzero(self.sample_weight)[weighted_rows.hash_order]

    def _drop_zero_weights(self, dataset: Dataset) -> Dataset:
        # If all weights are 0, the fit raises an error later.
        if self.sample_weight is None or self.sample_weight.all() or not self.sample_weight.any():
            return dataset
        return dataset.take(np.flatnonzero(self.sample_weight))

    @cached_property
    def _time_axes(self) -> dict[TimeAxis, TimeEvidence]:
        return classify_time_axes(self.columns, self.table, self._sample_indices)

    def _find_feature_indices(self, column_names: Collection[str]) -> list[int]:
        return [index for index, name in enumerate(self.feature_names) if name in column_names]

    def _hash_column(self, name: str) -> NDArray[np.int64]:
        return hash_groups(self.table.get_column(self.table.column_names.index(name)))

    def _read_group_keys(self, groups: object, group_column: str | None) -> NDArray[np.int64] | None:
        if group_column is not None:
            return self._hash_column(group_column)
        if groups is None or is_disabled(groups, self.table.column_names):
            return None
        return hash_groups(read_vector(cast(VectorLike, groups), self.table.shape[0], "groups"))

    def _read_timeline(self, time: object, time_column: str | None) -> _Timeline | None:
        """Return the times that the `time` option gives, or None if it is "none"."""
        if time_column is not None:
            axis = make_time_axis(time_column, self.columns, self.table)
            return _Timeline(axis, encode_time_keys(axis.read_timestamps(self.table)))
        if is_disabled(time, self.table.column_names):
            return None
        timestamps = read_times(read_vector(cast(VectorLike, time), self.table.shape[0], "time"))
        return _Timeline(None, encode_time_keys(timestamps))

    def _detect_timeline(self, evidence: TimeEvidence, group_keys: NDArray | None) -> _Timeline | None:
        """Return the axis, among those with this `evidence`, along which forecasts have a higher error, or None."""
        axes = [axis for axis, axis_evidence in self._time_axes.items() if axis_evidence is evidence]
        if evidence is TimeEvidence.POSSIBLE:
            # An excluded row counter is evenly spaced too, but it tells nothing about new rows.
            axes = [axis for axis in axes if axis.date_column in self.feature_names]
        if not axes:
            return None
        axes.sort(key=lambda axis: axis.column_names)
        rows = self._sample_indices
        timestamps = [self._read_timestamps(axis) for axis in axes]
        candidates = [
            CandidateColumn(times[rows], self._find_feature_indices(axis.column_names))
            for axis, times in zip(axes, timestamps, strict=True)
        ]
        sample_group_keys = None if group_keys is None else group_keys[rows]
        index = select_time_column(self._feature_dataset.take(rows), candidates, sample_group_keys)
        return None if index is None else _Timeline(axes[index], encode_time_keys(timestamps[index]))

    def _read_timestamps(self, axis: TimeAxis) -> NDArray[np.float64]:
        column = self.columns[axis.date_column]
        if column.dtype.is_numeric() and not axis.component_columns:
            # The table may hold these numbers as text, or with sentinels.
            return _encode_column(column).to_numpy()
        return axis.read_timestamps(self.table)

    def _select_group_column(self, names: Collection[str]) -> tuple[str, bool]:
        """Return the one of `names` whose groups raise the error most when held out, and whether they clearly do."""
        sorted_names = sorted(names)
        candidates = [
            CandidateColumn(_encode_column(self.columns[name]).to_numpy(), self._find_feature_indices([name]))
            for name in sorted_names
        ]
        index, gap = select_group_column(self._feature_dataset, self._hash_order, candidates)
        return sorted_names[index], gap.is_significant

    def _detect_duplicate_keys(self, constraints: SplitConstraints) -> NDArray[np.int64] | None:
        """Return keys that are equal for duplicates, or None if there are none that `constraints` could separate."""
        if has_equal_rows(self._drop_zero_weights(self.dataset)):
            return self.dataset.row_hashes.primary
        # The rows that a join repeats may differ in a column that is not a feature.
        features = self._drop_zero_weights(self._feature_dataset)
        if constraints.times is not None:
            # The near-duplicates of a series are adjacent in time.
            has_duplicates = self._feature_dataset is not self.dataset and has_equal_rows(features)
            return self._feature_dataset.row_hashes.primary if has_duplicates else None

        duplicates = find_duplicates(features)
        if duplicates is None:
            return None
        keys = compute_duplicate_keys(self._feature_dataset, duplicates)
        if isinstance(duplicates, Clusters) and constraints.groups is not None:
            return keys if _spans_groups(keys, constraints.groups) else None
        return keys

    def _detect_group_column(self, plan: SplitPlan) -> str | None:
        """Return a column without an id's name whose groups raise the error when held out, or None."""
        names = [name for name in self.dataset.schema.feature_names if self._could_be_groups(name, plan)]
        if not names:
            return None
        name, has_effect = self._select_group_column(names)
        return name if has_effect else None

    def _could_be_groups(self, name: str, plan: SplitPlan) -> bool:
        if name not in self.columns or name in self.kept_names or name in plan.column_names:
            return False
        column = self.columns[name]
        if column.dtype.is_temporal():
            return False
        if column.dtype.is_float():
            # A measurement repeats by rounding in any large table. A group's attribute repeats in a sample too.
            sample = column.gather(self._sample_indices)
            if _MIN_ROWS_PER_FLOAT * sample.n_unique() > len(sample):
                return False
        return could_be_groups(column.unique_counts().to_numpy())

    def _list_time_alternatives(self, constraints: SplitConstraints) -> list[AlternativeSplit]:
        """Return the forward split along a column that may or may not be time, if the error rises under it."""
        timeline = self._detect_timeline(TimeEvidence.POSSIBLE, constraints.groups)
        if timeline is None or timeline.axis is None:
            return []
        later_times = replace(constraints, times=timeline.keys)
        return [AlternativeSplit(NewRows.LATER_TIMES, timeline.axis.date_column, later_times)]


def _add_duplicates(constraints: SplitConstraints, duplicate_keys: NDArray | None) -> SplitConstraints:
    """Return `constraints` under which no row is predicted from one with the same duplicate key."""
    if duplicate_keys is None:
        return constraints
    if constraints.groups is None and constraints.times is None:
        return SplitConstraints(duplicate_keys, groups_are_duplicates=True)
    return replace(constraints, duplicates=duplicate_keys)


def _spans_groups(cluster_keys: NDArray, group_keys: NDArray) -> bool:
    """Return whether clusters often have rows of several groups. Otherwise they are the groups' own rows."""
    pairs = pl.DataFrame({"cluster": cluster_keys, "group": group_keys})
    return pairs.n_unique() > _MIN_GROUPS_PER_CLUSTER * pairs["cluster"].n_unique()


def _check_has_distinct_keys(keys: NDArray | None, parameter: str) -> None:
    if keys is not None and keys.min() == keys.max():
        raise ValueError(
            Message(
                "{name} has one value in all {rows}, so none can be held out by it.",
                name=Parameter(parameter),
                rows=format_count(len(keys), "row", "rows"),
            )
        )


def _encode_column(column: pl.Series) -> pl.Series:
    """Return floats, with strings as their rank among the sorted categories, and dates as seconds."""
    if column.dtype == pl.String:
        column = column.cast(pl.Enum(column.drop_nulls().unique().sort())).to_physical()
    elif column.dtype.is_temporal():
        column = column.dt.epoch("us") / 1e6
    return column.cast(pl.Float64)
