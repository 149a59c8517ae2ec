"""Splits of dependent rows, defined by ranges of group keys and time keys.

A split contains no row indices, so each shard can apply it to its own rows.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.metadata import SplitConstraints
from vizinho.preprocessing.sampling import hash_int64

#: Maps ranks in the sorted keys of all rows to three arrays: the key at each rank, the number of rows with a smaller
#: key, and the number of rows with a smaller or equal key.
RankLookup = Callable[[NDArray], tuple[NDArray, NDArray, NDArray]]
#: A half-open range of keys.
KeyRange = tuple[int, int]

#: By default, the later half of a time series is tested in this many periods.
PERIOD_COUNT = 5

_MIN_KEY = np.iinfo(np.int64).min
_MAX_KEY = np.iinfo(np.int64).max
#: The test rows of a large table come from at least about this many groups.
_MIN_TEST_GROUPS = 100
#: With both groups and times, the groups are divided into this many ranges, and each period tests one of them.
_GROUP_RANGES_PER_SERIES = 3
#: Test rows are subsampled by their hash modulo this number.
_HASH_BUCKET_COUNT = 1 << 20


class BlockSplit(NamedTuple):
    """Tests the rows whose keys are in `groups` and `times`, and trains on earlier rows of other groups."""

    groups: KeyRange | None = None
    times: KeyRange | None = None
    #: The fraction of the rows in the ranges that is tested. A value above 1 tests all of them.
    test_fraction: float = 1.0

    def compute_masks(
        self, constraints: SplitConstraints, get_row_hashes: Callable[[], NDArray]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the training mask and the test mask. `get_row_hashes` is called only to subsample the test rows."""
        # A scalar True selects every row, and broadcasts to the masks below.
        train_mask = np.array(True)
        test_mask = np.array(True)
        if self.groups is not None and constraints.groups is not None:
            test_mask = _is_in_range(constraints.groups, self.groups)
            train_mask = ~test_mask
        if self.times is not None and constraints.times is not None:
            test_mask = test_mask & _is_in_range(constraints.times, self.times)
            train_mask = train_mask & (constraints.times < self.times[0])
        if constraints.duplicates is not None:
            train_mask = train_mask & ~np.isin(constraints.duplicates, constraints.duplicates[test_mask])
        if self.test_fraction < 1:
            buckets = hash_int64(get_row_hashes()) % _HASH_BUCKET_COUNT
            test_mask = test_mask & (buckets < self.test_fraction * _HASH_BUCKET_COUNT)
        return train_mask, test_mask


class _Boundaries(NamedTuple):
    """Boundaries between distinct keys, in ascending order."""

    #: The smallest key above each boundary. A boundary with no row above it is omitted.
    keys: list[int]
    #: The number of rows below each boundary.
    row_offsets: NDArray
    #: The median number of rows that share a key.
    rows_per_key: float


def make_rank_lookup(keys: NDArray) -> RankLookup:
    """Return a `RankLookup` for `keys` that are in memory."""
    sorted_keys = np.sort(keys)

    def look_up(ranks: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        selected = sorted_keys[ranks]
        starts = np.searchsorted(sorted_keys, selected)
        stops = np.searchsorted(sorted_keys, selected, "right")
        return selected, starts, stops

    return look_up


def make_block_splits(
    row_count: int, lookups: Mapping[str, RankLookup], split_count: int, max_test_rows: int | None
) -> list[BlockSplit]:
    """Return at most `split_count` splits that together test about `max_test_rows` rows at most.

    `lookups` has an entry for each key array of the `SplitConstraints`. The result is empty if all keys are equal.
    """
    test_row_count = min(row_count, max_test_rows or row_count)
    if "times" in lookups:
        splits = _make_forward_splits(row_count, lookups, split_count, test_row_count)
        if splits:
            return splits
    if "groups" in lookups:
        return _make_group_splits(row_count, lookups["groups"], split_count, test_row_count)
    return []


def _make_forward_splits(
    row_count: int, lookups: Mapping[str, RankLookup], split_count: int, test_row_count: int
) -> list[BlockSplit]:
    """Return one split for each of the latest periods, as many as are needed to test `test_row_count` rows."""
    # Only the later half of the series is tested, so the whole series has twice as many periods as are tested.
    period_count = 2 * max(split_count, PERIOD_COUNT)
    test_period_count = min(split_count, ceil(test_row_count * period_count / row_count))
    start_ranks = np.arange(period_count - test_period_count, period_count) * row_count // period_count
    boundaries = _find_boundaries(lookups["times"], row_count, start_ranks)
    if not boundaries.keys:
        return []

    group_ranges: list[KeyRange] | list[None] = []
    if "groups" in lookups:
        group_ranges, _ = _make_key_ranges(lookups["groups"], row_count, _GROUP_RANGES_PER_SERIES)
    if not group_ranges:
        group_ranges = [None]
    test_fraction = test_row_count * len(group_ranges) / (row_count - boundaries.row_offsets[0])
    return [
        BlockSplit(group_ranges[index % len(group_ranges)], period, test_fraction)
        for index, period in enumerate(pairwise([*boundaries.keys, _MAX_KEY]))
    ]


def _make_group_splits(
    row_count: int, lookup: RankLookup, split_count: int, test_row_count: int
) -> list[BlockSplit]:
    """Return one split for each of the first ranges of groups, as many as are needed to test `test_row_count` rows."""
    ranges, group_size = _make_key_ranges(lookup, row_count, split_count)
    if not ranges:
        return []
    held_out_row_count = max(test_row_count, _MIN_TEST_GROUPS * group_size)
    used_count = min(len(ranges), ceil(held_out_row_count * len(ranges) / row_count))
    test_fraction = test_row_count * len(ranges) / (used_count * row_count)
    return [BlockSplit(key_range, None, test_fraction) for key_range in ranges[:used_count]]


def _make_key_ranges(lookup: RankLookup, row_count: int, range_count: int) -> tuple[list[KeyRange], float]:
    """Return at most `range_count` ranges with similar row counts, and the median number of rows that share a key."""
    boundaries = _find_boundaries(lookup, row_count, np.arange(1, range_count) * row_count // range_count)
    if not boundaries.keys:
        return [], boundaries.rows_per_key
    return list(pairwise([_MIN_KEY, *boundaries.keys, _MAX_KEY])), boundaries.rows_per_key


def _find_boundaries(lookup: RankLookup, row_count: int, ranks: NDArray) -> _Boundaries:
    """Return the boundaries between distinct keys that are nearest to `ranks`."""
    keys, starts, stops = lookup(ranks)
    is_stop_nearer = (stops - ranks < ranks - starts) & (stops < row_count)
    # A boundary at offset 0 would have no row below it.
    is_after_key = (starts == 0) | is_stop_nearer
    row_offsets, first_indices = np.unique(np.where(is_after_key, stops, starts), return_index=True)
    # The boundary after a key is key + 1, since the ranges are half-open.
    boundary_keys = (keys + is_after_key)[first_indices[row_offsets < row_count]]
    return _Boundaries(boundary_keys.tolist(), row_offsets, float(np.median(stops - starts)))


def _is_in_range(keys: NDArray, key_range: KeyRange) -> NDArray[np.bool_]:
    start, stop = key_range
    return (start <= keys) & (keys < stop)
