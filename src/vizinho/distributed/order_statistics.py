"""Order statistics of integer keys that are spread over the workers, without gathering the keys."""

from functools import partial
from typing import NamedTuple

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from vizinho.distributed.client import compute_map

_MIN_KEY = np.iinfo(np.int64).min
_MAX_KEY = np.iinfo(np.int64).max


class _PivotStatistics(NamedTuple):
    """How some keys lie around each of several pivots."""

    #: Number of keys below each pivot.
    count_below: NDArray[np.int64]
    #: Largest key below each pivot, or `_MIN_KEY`.
    max_below: NDArray[np.int64]
    #: Smallest key at or above each pivot, or `_MAX_KEY`.
    min_above: NDArray[np.int64]


def find_keys_at_ranks(
    sorted_keys: list[Future], ranks: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Find the keys that have the given 0-based `ranks` among all the keys.

    Each future in `sorted_keys` holds a non-empty int64 array in ascending order. Return the keys, the number of keys
    below each, and the number of keys up to and including each.
    """
    keys = _bisect_ranks(sorted_keys, ranks)
    counts = _compute_pivot_statistics(sorted_keys, np.append(keys, keys + 1)).count_below
    return keys, counts[: len(keys)], counts[len(keys) :]


def _bisect_ranks(sorted_keys: list[Future], ranks: NDArray) -> NDArray[np.int64]:
    """Bisect the range of keys for all `ranks` at once, so that each step costs one round trip to the workers."""
    lower = np.full(len(ranks), _MIN_KEY)
    upper = np.full(len(ranks), _MAX_KEY)
    active = np.arange(len(ranks))
    while active.size > 0:
        statistics = _compute_pivot_statistics(sorted_keys, _compute_midpoints(lower[active], upper[active]))
        is_below_pivot = ranks[active] < statistics.count_below
        # Each bound moves to a key that exists, which skips the empty ranges between keys.
        upper[active[is_below_pivot]] = statistics.max_below[is_below_pivot]
        lower[active[~is_below_pivot]] = statistics.min_above[~is_below_pivot]
        active = np.flatnonzero(lower < upper)
    return lower


def _compute_midpoints(lower: NDArray[np.int64], upper: NDArray[np.int64]) -> NDArray[np.int64]:
    """Compute `ceil((lower + upper) / 2)` without overflow."""
    return (lower >> 1) + (upper >> 1) + ((lower | upper) & 1)


def _compute_pivot_statistics(sorted_keys: list[Future], pivots: NDArray[np.int64]) -> _PivotStatistics:
    partials = compute_map(partial(_compute_local_statistics, pivots), sorted_keys)
    count_below, max_below, min_above = np.stack(partials, axis=1)
    return _PivotStatistics(count_below.sum(axis=0), max_below.max(axis=0), min_above.min(axis=0))


def _compute_local_statistics(pivots: NDArray[np.int64], keys: NDArray[np.int64]) -> _PivotStatistics:
    count_below = np.searchsorted(keys, pivots)
    last_index = len(keys) - 1
    max_below = np.where(count_below > 0, keys[count_below - 1], _MIN_KEY)
    min_above = np.where(count_below <= last_index, keys[np.minimum(count_below, last_index)], _MAX_KEY)
    return _PivotStatistics(count_below, max_below, min_above)
