"""Detection of rows that are not independent, for the estimators, `auto_fit` and shards.

There are three kinds of candidate split: later rows along a column that could be time, clusters of duplicates, and the
groups of a column with repeated values. `error_gap` measures whether the error rises under each.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.duplicates import has_duplicates, may_have_duplicates
from vizinho.model_selection.error_gap import ErrorGap, ErrorGapTest
from vizinho.model_selection.near_duplicates import (
    NEIGHBOR_COUNT,
    Clusters,
    ContinuousSpace,
    find_clusters,
    has_clustered_rows,
)
from vizinho.model_selection.time_columns import encode_time_keys, list_time_features
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.targets import Targets, concatenate_targets
from vizinho.preprocessing.sampling import PartitionMapper, compute_row_hashes, hash_int64, subsample_evenly
from vizinho.preprocessing.schema import Schema

#: Splits are tested on at most this many rows.
SAMPLE_SIZE = 20_000
#: Of more time or group columns than this, only the best in a screening are tested with a neighbour search.
_MAX_TESTED_COLUMNS = 3
#: A sparse matrix of at most this many entries, zeros included, is converted to a dense one for the duplicate test.
_MAX_DENSE_SIZE = 10_000_000

#: The neighbours of this many rows are examined for near-duplicates.
_PROBE_COUNT = 300
#: Equal rows are counted in the continuous features alone if this fraction of the probes have an equal neighbour.
_MIN_EQUAL_FRACTION = 0.05
#: With fewer clusters than this, or than `_MIN_CLUSTERS_PER_CLASS` for each class, the clusters are the structure of
#: the population, and new rows will fall in them too.
_MIN_CLUSTER_COUNT = 15
_MIN_CLUSTERS_PER_CLASS = 3

#: A column could hold groups if it has this many distinct values, of which none fills `_MAX_GROUP_FRACTION` of the
#: rows, and if `_MIN_REPEATED_FRACTION` of the rows repeat the value of an earlier one.
_MIN_GROUP_COUNT = 10
_MAX_GROUP_FRACTION = 0.3
_MIN_REPEATED_FRACTION = 0.2
#: Such a column is tested with a neighbour search only if its screened loss ratio exceeds this.
_MIN_SCREENED_RATIO = 1.02
#: Groups are sampled whole if a random sample would leave them fewer rows than this on average.
_MIN_SAMPLED_GROUP_SIZE = 4


class RowSource(Protocol):
    """Training rows that are stored in partitions, such as the shards of a distributed model."""

    def __len__(self) -> int: ...

    @property
    def schema(self) -> Schema: ...

    def sample_rows(self, size: int, /) -> tuple[NDArray, Targets]:
        """Return the encoded features and the targets of at most `size` rows, in hash order."""

    def map_partitions(self, task: Callable[[NDArray, Targets], Any], /) -> list[Any]:
        """Return the result of `task(X_encoded, targets)` for each partition."""


class CandidateColumn(NamedTuple):
    """A time or a group for each row of a dataset."""

    values: NDArray
    #: The features that hold the same information.
    feature_indices: Sequence[int] = ()


class EqualRows(NamedTuple):
    """Duplicates that are equal in their targets and in the features at `feature_indices`, by default in all."""

    feature_indices: NDArray[np.intp] | None = None


type Duplicates = EqualRows | Clusters


class DetectedDependence(NamedTuple):
    """The result of `detect_dependence`. At most one field is set."""

    #: The feature along which the rows are a time series.
    time_index: int | None = None
    duplicates: Duplicates | None = None


def detect_dependence(rows: Dataset | RowSource) -> DetectedDependence:
    """Detect the dependence that decides the splits of an estimator: a time series, or else duplicates.

    Duplicates in a time series have equal times, so they are held out together already.
    """
    time_index = _find_time_feature(rows)
    if time_index is not None:
        return DetectedDependence(time_index)
    return DetectedDependence(duplicates=find_duplicates(rows))


def find_constraints(dataset: Dataset) -> SplitConstraints:
    """Return the split constraints of `dataset`, and detect them if it has none."""
    if dataset.constraints is not None:
        return dataset.constraints
    time_index, duplicates = detect_dependence(dataset)
    if time_index is not None:
        return SplitConstraints(times=encode_time_keys(dataset.X_encoded[:, time_index]))
    if duplicates is not None:
        return SplitConstraints(compute_duplicate_keys(dataset, duplicates), groups_are_duplicates=True)
    return SplitConstraints()


def resolve_constraints(dataset: Dataset) -> Dataset:
    """Return `dataset` with its `constraints` set.

    Call this before taking subsets, so that they inherit the constraints detected on the whole dataset.
    """
    if dataset.constraints is not None:
        return dataset
    return dataset.with_constraints(find_constraints(dataset))


def select_time_column(
    sample: Dataset, columns: Sequence[CandidateColumn], group_keys: NDArray | None = None
) -> int | None:
    """Return the index of the column along which forecasts have the largest clear error gap, or None.

    `sample` is in hash order. With `group_keys`, only the dependence within groups counts.
    """
    indices = list(range(len(columns)))
    if len(columns) > _MAX_TESTED_COLUMNS:
        screening = ErrorGapTest(sample, {index for column in columns for index in column.feature_indices})
        indices.sort(key=lambda index: screening.screen_time(columns[index].values), reverse=True)

    gaps = {}
    for index in indices[:_MAX_TESTED_COLUMNS]:
        times, feature_indices = columns[index]
        rows = _find_distinct_rows(sample, times)
        rows = rows[~np.isnan(times[rows])]
        if len(rows):
            test = ErrorGapTest(sample.take(rows), ignored_features=feature_indices)
            gaps[index] = test.measure_time(times[rows], None if group_keys is None else group_keys[rows])
    significant_indices = [index for index, gap in gaps.items() if gap.is_significant]
    return max(significant_indices, key=gaps.__getitem__, default=None)


def could_be_groups(value_counts: NDArray) -> bool:
    """Return whether a column whose distinct values have these `value_counts` could hold many groups."""
    row_count = value_counts.sum()
    return bool(
        _MIN_GROUP_COUNT <= len(value_counts) <= (1 - _MIN_REPEATED_FRACTION) * row_count
        and value_counts.max() <= _MAX_GROUP_FRACTION * row_count
    )


def select_group_column(
    dataset: Dataset, hash_order: NDArray, columns: Sequence[CandidateColumn]
) -> tuple[int, ErrorGap]:
    """Return the index of the one of `columns` whose groups have the largest error gap, and that gap."""
    common_rows = subsample_evenly(hash_order, SAMPLE_SIZE)
    common_test = ErrorGapTest(dataset.take(common_rows))

    def prepare_test(values: NDArray) -> tuple[ErrorGapTest, NDArray]:
        rows = _sample_small_groups(values, hash_order)
        if rows is None:
            return common_test, values[common_rows]
        return ErrorGapTest(dataset.take(rows)), values[rows]

    gaps = []
    for column in columns:
        test, values = prepare_test(column.values)
        gaps.append(test.screen_groups(values))
    ranking = sorted(range(len(columns)), key=gaps.__getitem__, reverse=True)[:_MAX_TESTED_COLUMNS]
    for index in ranking:
        if gaps[index].loss_ratio > _MIN_SCREENED_RATIO:
            test, values = prepare_test(columns[index].values)
            gaps[index] = test.measure_groups(values, columns[index].feature_indices)
    best_index = max(ranking, key=gaps.__getitem__)
    return best_index, gaps[best_index]


def find_duplicates(rows: Dataset | RowSource) -> Duplicates | None:
    """Return the rule that identifies the duplicates or near-duplicates in `rows`, or None if it has neither."""
    if has_equal_rows(rows):
        return EqualRows()
    if len(rows) <= NEIGHBOR_COUNT or (isinstance(rows, Dataset) and rows.is_sparse):
        return None
    X_probes, _ = rows.sample_rows(_PROBE_COUNT)
    space = ContinuousSpace.from_sample(X_probes, rows.schema.nominal_mask)
    if not len(space.feature_indices):
        return None

    partition_distances = _map_partitions(rows, partial(_measure_distances, space, X_probes))
    # The nearest row is the probe itself.
    distances = np.sort(np.hstack(partition_distances), axis=1)[:, 1 : NEIGHBOR_COUNT + 1]
    # Copies may also differ in a discrete feature only, such as the name of their source.
    has_equal_neighbors = np.mean(distances[:, 0] == 0) >= _MIN_EQUAL_FRACTION
    duplicates: Duplicates
    if has_clustered_rows(space, distances):
        sample = _sample_neighborhoods(rows, space, X_probes, distances[:, -1])
        duplicates = find_clusters(space, sample.X_encoded)
        keys = duplicates.keys
    elif has_equal_neighbors and _has_equal_features(rows, space.feature_indices):
        sample = _sample_neighborhoods(rows, space, X_probes, distances[:, -1])
        duplicates = EqualRows(space.feature_indices)
        keys = np.unique(space.transform(sample.X_encoded), axis=0, return_inverse=True)[1]
    else:
        return None

    min_cluster_count = max(_MIN_CLUSTER_COUNT, _MIN_CLUSTERS_PER_CLASS * sample.targets.class_count)
    if (
        len(np.unique(keys)) < min_cluster_count
        or not ErrorGapTest(sample).measure_groups(keys).is_significant
    ):
        return None
    if isinstance(duplicates, Clusters) and len(rows) > SAMPLE_SIZE:
        return find_clusters(space, _draw_sample(rows).X_encoded)
    return duplicates


def has_equal_rows(rows: Dataset | RowSource) -> bool:
    """Return whether more rows are equal than chance explains. That is conclusive, so the error needs no test."""
    if not isinstance(rows, Dataset):
        return has_duplicates(rows.sample_rows, rows.map_partitions)

    strata = rows.targets.strata
    sorted_strata = None if strata is None else strata[rows.hash_order]
    if not may_have_duplicates(rows.row_hashes.primary[rows.hash_order], sorted_strata):
        return False
    if rows.is_sparse:
        row_count, feature_count = rows.X_encoded.shape
        if row_count * feature_count > _MAX_DENSE_SIZE:
            # Rows with this many features are very unlikely to be equal by chance.
            return True
        return has_equal_rows(replace(rows, X_encoded=cast(Any, rows.X_encoded).toarray()))
    return has_duplicates(rows.sample_rows, partial(_map_partitions, rows))


def compute_duplicate_keys(dataset: Dataset, duplicates: Duplicates) -> NDArray[np.int64]:
    """Return keys that are equal for the rows of `dataset` that are `duplicates` of each other."""
    if isinstance(duplicates, Clusters):
        return duplicates.assign_keys(dataset.X_encoded)
    if duplicates.feature_indices is None:
        return dataset.row_hashes.primary
    return compute_row_hashes(dataset.X_encoded[:, duplicates.feature_indices], dataset.targets).primary


def select_features(map_partitions: PartitionMapper, feature_indices: NDArray) -> PartitionMapper:
    """Return a mapper whose tasks receive only the features at `feature_indices`."""
    return lambda task: map_partitions(
        lambda X_encoded, targets: task(X_encoded[:, feature_indices], targets)
    )


def _map_partitions(rows: Dataset | RowSource, task: Callable[[NDArray, Targets], Any]) -> list[Any]:
    if isinstance(rows, Dataset):
        return [task(rows.X_encoded, rows.targets)]
    return rows.map_partitions(task)


def _draw_sample(rows: Dataset | RowSource) -> Dataset:
    return Dataset(rows.schema, *rows.sample_rows(SAMPLE_SIZE))


def _find_time_feature(rows: Dataset | RowSource) -> int | None:
    """Return the feature that is evidently time, and along which the error rises, or None."""
    if rows.schema.series is not None:
        return rows.schema.series.time_index
    if isinstance(rows, Dataset) and rows.is_sparse:
        return None
    sample = _draw_sample(rows)
    time_indices = list_time_features(rows.schema, sample.X_encoded)
    columns = [CandidateColumn(sample.X_encoded[:, index], [index]) for index in time_indices]
    selected_index = select_time_column(sample, columns)
    return None if selected_index is None else time_indices[selected_index]


def _find_distinct_rows(sample: Dataset, times: NDArray) -> NDArray[np.intp]:
    """Return the row indices without duplicates, which look autocorrelated. Hash order makes them adjacent."""
    values = np.column_stack([times, sample.X_encoded, sample.targets.encoded])
    values[np.isnan(values)] = np.inf
    return np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(axis=1)))


def _sample_small_groups(values: NDArray, hash_order: NDArray) -> NDArray[np.intp] | None:
    """Return the rows of a sample of whole groups, in hash order, or None if a sample of rows preserves the groups."""
    if len(values) <= SAMPLE_SIZE:
        return None
    keys = hash_int64(values)
    sorted_keys = np.sort(keys)
    group_count = 1 + np.count_nonzero(np.diff(sorted_keys))
    if _MIN_SAMPLED_GROUP_SIZE * group_count <= SAMPLE_SIZE:
        return None
    is_sampled = keys <= sorted_keys[SAMPLE_SIZE - 1]
    return subsample_evenly(hash_order[is_sampled[hash_order]], SAMPLE_SIZE)


def _measure_distances(space: ContinuousSpace, X_probes: NDArray, X_encoded: NDArray, _: Targets) -> NDArray:
    distances, _indices = space.find_nearest(X_encoded, X_probes, NEIGHBOR_COUNT + 1)
    return distances


def _select_neighbors(
    space: ContinuousSpace, X_probes: NDArray, radii: NDArray, X_encoded: NDArray, targets: Targets
) -> tuple[NDArray, Targets]:
    """Return the rows of one partition that are nearer to a probe than its radius."""
    distances, indices = space.find_nearest(X_encoded, X_probes, NEIGHBOR_COUNT + 1)
    row_indices = np.unique(indices[distances < radii[:, None]])
    return X_encoded[row_indices], targets.take(row_indices)


def _sample_neighborhoods(
    rows: Dataset | RowSource, space: ContinuousSpace, X_probes: NDArray, radii: NDArray
) -> Dataset:
    """Return all of a small table, or the rows around the probes. A random sample would separate near-duplicates."""
    if len(rows) > SAMPLE_SIZE:
        parts = _map_partitions(rows, partial(_select_neighbors, space, X_probes, radii))
        X_neighbors = np.concatenate([X_encoded for X_encoded, _ in parts])
        if len(X_neighbors) > NEIGHBOR_COUNT:
            rows = Dataset(rows.schema, X_neighbors, concatenate_targets([targets for _, targets in parts]))
    return _draw_sample(rows)


def _has_equal_features(rows: Dataset | RowSource, feature_indices: NDArray) -> bool:
    """Return whether more rows than chance explains are equal in their targets and in some of their features."""
    if len(feature_indices) == len(rows.schema.features):
        return False

    def sample_rows(size: int) -> tuple[NDArray, Targets]:
        X_encoded, targets = rows.sample_rows(size)
        return X_encoded[:, feature_indices], targets

    return has_duplicates(sample_rows, select_features(partial(_map_partitions, rows), feature_indices))
