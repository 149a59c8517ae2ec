"""A merge sort of distinct integer keys that has no data-dependent branches."""

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function
from vizinho.jit.vectors import broadcast, extract_lane, load, store, where

#: Runs of this length are sorted with vector instructions, and then merged.
_RUN_LENGTH = 16
#: The elements that both arrays of `sort_distinct_keys` need beyond the keys.
SORT_PADDING = 2 * _RUN_LENGTH

# Sentinels for a run that is exhausted.
_MIN_KEY = -1
_MAX_KEY = 2**63 - 1


@jit_function
def sort_distinct_keys(keys: NDArray, workspace: NDArray, key_count: int) -> None:
    """Sort `keys[:key_count]` in place. The keys must be distinct, non-negative int64 values.

    Indices are cast to uint64 so that Numba omits its check for negative indices.
    """
    merge_pass_count = 0
    while _RUN_LENGTH << merge_pass_count < key_count:
        merge_pass_count += 1
    # Each pass merges from one array into the other, and the last one must write to `keys`.
    source, target = (workspace, keys) if merge_pass_count % 2 else (keys, workspace)

    # Sort each run by counting: the position of a key is the number of smaller keys.
    store(keys, key_count, broadcast(np.int64(_MAX_KEY), _RUN_LENGTH))
    run_copy = keys[len(keys) - _RUN_LENGTH :]
    for start in range(0, key_count, _RUN_LENGTH):
        run_length = min(_RUN_LENGTH, key_count - start)
        run = load(keys, start, _RUN_LENGTH)
        store(run_copy, 0, run)
        positions = broadcast(np.int64(start), _RUN_LENGTH)
        for key in run_copy[:run_length]:
            positions = where(run > key, positions + 1, positions)
        for lane in range(run_length):
            source[np.uint64(extract_lane(positions, lane))] = run_copy[lane]

    # Merge pairs of runs. Each step of a merge depends on the previous one, so merging from the front and from the
    # back in the same loop lets the CPU overlap two dependency chains.
    for merge_pass in range(merge_pass_count):
        sorted_length = _RUN_LENGTH << merge_pass
        for start in range(0, key_count, 2 * sorted_length):
            middle = min(start + sorted_length, key_count)
            stop = min(start + 2 * sorted_length, key_count)
            left_front = start
            right_front = middle
            left_back = middle - 1
            right_back = stop - 1
            for step in range((stop - start + 1) // 2):
                # The loads are unconditional, so that the conditions compile to selects.
                left_key = source[np.uint64(left_front)]
                right_key = source[np.uint64(right_front)]
                left_key = left_key if left_front < middle else _MAX_KEY
                right_key = right_key if right_front < stop else _MAX_KEY
                target[np.uint64(start + step)] = min(left_key, right_key)
                left_front += left_key < right_key
                right_front += left_key > right_key

                left_key = source[np.uint64(max(left_back, 0))]
                right_key = source[np.uint64(right_back)]
                left_key = left_key if left_back >= start else _MIN_KEY
                right_key = right_key if right_back >= middle else _MIN_KEY
                target[np.uint64(stop - 1 - step)] = max(left_key, right_key)
                left_back -= left_key > right_key
                right_back -= left_key < right_key
        source, target = target, source
