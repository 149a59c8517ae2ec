"""Pseudo-random orders and samples of rows, derived from hashes of their content.

They do not depend on row order, column order, class names or partitioning. Folds and shard names come from these
hashes, so any change to them changes the chosen k and invalidates saved shards.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.search.distance import as_read_only
from vizinho.search.duplicates import to_canonical_bits
from vizinho.search.input_checks import is_sparse

#: Calls `function(X_encoded, targets)` for each partition of a table, local or remote, and returns the results.
PartitionMapper = Callable[[Callable[[NDArray, Any], Any]], list[Any]]


class HashableTargets(Protocol):
    """The attributes of `vizinho.prediction.targets.Targets` that row hashes depend on."""

    @property
    def encoded(self) -> NDArray: ...

    @property
    def strata(self) -> NDArray[np.intp] | None: ...

    @property
    def row_weights(self) -> NDArray[np.float64] | None: ...

    @property
    def class_count(self) -> int: ...

    @property
    def target_count(self) -> int: ...


class HashSeeds(NamedTuple):
    """A hash of each feature and of each class that depends on its content, and not on its name or index."""

    features: NDArray[np.int64]
    classes: NDArray[np.int64]


class RowHashes(NamedTuple):
    #: Of each row with its target, independent of column order and class names.
    primary: NDArray[np.int64]
    #: Also depends on column order and class codes. It breaks ties in `primary` between different rows.
    secondary: NDArray[np.int64]
    #: Of each row's target alone.
    targets: NDArray[np.int64]
    #: The sample weights, if any. They order identical rows by value, so their scale has no effect.
    weights: NDArray[np.float64] | None

    @property
    def sort_keys(self) -> list[NDArray]:
        """The keys of the hash order for `numpy.lexsort`, least significant first."""
        if self.weights is None:
            return [self.secondary, self.primary]
        return [self.weights, self.secondary, self.primary]

    def sort_rows(self) -> NDArray[np.intp]:
        """Return the row indices in hash order. Identical rows with the same target are adjacent."""
        order = np.argsort(self.primary)
        tie_starts = np.flatnonzero(np.diff(self.primary[order]) == 0)
        # The slower sort on all keys is needed only if rows with the same primary hash differ in another.
        if any((key[order[tie_starts]] != key[order[tie_starts + 1]]).any() for key in self.sort_keys):
            return np.lexsort(self.sort_keys)
        return order


class _HashSums(NamedTuple):
    """The hashes of a matrix's elements, summed modulo 2**64 along each axis."""

    rows: NDArray[np.int64]
    features: NDArray[np.int64]


def compute_row_hashes(X_encoded: NDArray, targets: HashableTargets, seed: int = 0) -> RowHashes:
    """Hash the rows of a table that is in memory."""
    return hash_rows(X_encoded, targets, _compute_local_hash_seeds(X_encoded, targets, seed))


def compute_column_order(X_encoded: NDArray, targets: HashableTargets) -> NDArray[np.intp]:
    """Return the feature indices in the order of their content hashes."""
    return np.argsort(_compute_local_hash_seeds(X_encoded, targets, 0).features, kind="stable")


def subsample_evenly(order: NDArray, max_size: int) -> NDArray[np.intp]:
    """Return at most `max_size` evenly spaced elements of `order`."""
    return order[compute_even_ranks(len(order), max_size)]


def compute_even_ranks(row_count: int, max_size: int) -> NDArray[np.intp]:
    """Divide `range(row_count)` into at most `max_size` equal intervals, and return their midpoints."""
    size = min(max_size, row_count)
    return (2 * np.arange(size) + 1) * row_count // max(1, 2 * size)


def compute_hash_seeds(
    map_partitions: PartitionMapper, feature_count: int, seed: int = 0, row_keys: NDArray | int = 0
) -> HashSeeds:
    """Hash the features and the classes in three passes over the partitions.

    The first pass hashes each feature's values, the second each class's rows, and the third each feature's values
    together with their rows and targets. Sums are modulo 2**64, so the order of the partitions has no effect. For a
    single partition, `row_keys` may hold an integer for each row, which is hashed with it.
    """

    def sum_over_partitions(function: Callable[..., NDArray], *arguments: NDArray | int) -> NDArray[np.int64]:
        return np.sum(map_partitions(partial(function, *arguments)), axis=0, dtype=np.int64)

    initial_seeds = np.full(feature_count, seed % 2**63, np.int64)
    value_seeds = sum_over_partitions(_hash_feature_values, initial_seeds)
    class_seeds = sum_over_partitions(_hash_classes, initial_seeds, value_seeds, row_keys)
    feature_seeds = sum_over_partitions(
        _hash_features_with_rows, initial_seeds, value_seeds, class_seeds, row_keys
    )
    return HashSeeds(feature_seeds, class_seeds)


def hash_rows(X_encoded: NDArray, targets: HashableTargets, seeds: HashSeeds) -> RowHashes:
    """Hash the rows of one partition, with the `seeds` of the whole table."""
    target_hashes = _hash_targets(targets, seeds.classes)
    secondary_seeds = target_hashes
    if targets.strata is not None:
        secondary_seeds = secondary_seeds + targets.strata
    return RowHashes(
        primary=_sum_hashes(X_encoded, seeds.features, target_hashes).rows,
        secondary=_sum_hashes(X_encoded, np.arange(X_encoded.shape[1]), secondary_seeds).rows,
        targets=target_hashes,
        weights=targets.row_weights,
    )


def hash_int64(values: NDArray) -> NDArray[np.int64]:
    """Hash the bits of each element of an array of 64-bit integers or floats."""
    # Adding 1 keeps 0 from hashing to 0.
    return _mix_bits.py_func(values.view(np.uint64) + np.uint64(1)).view(np.int64)


def _compute_local_hash_seeds(X_encoded: NDArray, targets: HashableTargets, seed: int) -> HashSeeds:
    compute_seeds = partial(
        compute_hash_seeds, lambda function: [function(X_encoded, targets)], X_encoded.shape[1], seed
    )
    seeds = compute_seeds()
    if targets.row_weights is None or all(len(np.unique(hashes)) == len(hashes) for hashes in seeds):
        return seeds
    # In a table of counts, with one row for each combination of values, only the weights distinguish the features and
    # the classes. Their ranks do not depend on their scale.
    _, weight_ranks = np.unique(targets.row_weights, return_inverse=True)
    return compute_seeds(weight_ranks)


def _hash_feature_values(
    initial_seeds: NDArray, X_encoded: NDArray, targets: HashableTargets
) -> NDArray[np.int64]:
    return _sum_hashes(X_encoded, initial_seeds).features


def _hash_classes(
    initial_seeds: NDArray,
    value_seeds: NDArray,
    row_keys: NDArray | int,
    X_encoded: NDArray,
    targets: HashableTargets,
) -> NDArray[np.int64]:
    class_hashes = np.zeros(targets.class_count, np.int64)
    if targets.strata is not None:
        row_seeds = _sum_hashes(X_encoded, initial_seeds).rows + row_keys
        np.add.at(class_hashes, targets.strata, _sum_hashes(X_encoded, value_seeds, row_seeds).rows)
    return class_hashes


def _hash_features_with_rows(
    initial_seeds: NDArray,
    value_seeds: NDArray,
    class_seeds: NDArray,
    row_keys: NDArray | int,
    X_encoded: NDArray,
    targets: HashableTargets,
) -> NDArray[np.int64]:
    row_seeds = _sum_hashes(X_encoded, initial_seeds).rows + _hash_targets(targets, class_seeds) + row_keys
    return _sum_hashes(X_encoded, value_seeds, row_seeds).features


def _hash_targets(targets: HashableTargets, class_seeds: NDArray) -> NDArray[np.int64]:
    if targets.strata is not None:
        return class_seeds[targets.strata]
    return _sum_hashes(targets.encoded, np.arange(targets.target_count)).rows


def _sum_hashes(matrix: Any, feature_seeds: NDArray, row_seeds: NDArray | None = None) -> _HashSums:
    """Hash each element of a dense or sparse matrix with the seeds of its feature and its row, and sum the hashes.

    In a sparse matrix, only the nonzero elements are hashed.
    """
    row_count, feature_count = matrix.shape
    if row_seeds is None:
        row_seeds = np.zeros(row_count, np.int64)
    mixed_seeds = hash_int64(feature_seeds)
    sums = _HashSums(np.zeros(row_count, np.int64), np.zeros(feature_count, np.int64))
    if not is_sparse(matrix):
        _accumulate_hashes(as_read_only(matrix), mixed_seeds, row_seeds, sums.rows, sums.features)
        return sums
    entries = matrix.tocoo()
    is_nonzero = entries.data != 0
    rows = entries.row[is_nonzero]
    features = entries.col[is_nonzero]
    bits = entries.data[is_nonzero].view(np.int64)
    hashes = hash_int64((bits + mixed_seeds[features]) ^ row_seeds[rows])
    np.add.at(sums.rows, rows, hashes)
    np.add.at(sums.features, features, hashes)
    return sums


@jit_inline
def _mix_bits(state: np.uint64) -> np.uint64:
    """Apply a bijective xorshift-multiply finalizer."""
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(29))) * np.uint64(0xD6E8FEB86659FD93)
    return state ^ (state >> np.uint64(32))


@jit_kernel
def _accumulate_hashes(
    matrix: NDArray, feature_seeds: NDArray, row_seeds: NDArray, row_sums: NDArray, feature_sums: NDArray
) -> None:
    """Write the sum of each row's element hashes to `row_sums`, and add each feature's to `feature_sums`."""
    for row in range(len(matrix)):
        row_sum = np.int64(0)
        for feature in range(len(feature_sums)):
            seeded_bits = (to_canonical_bits(matrix[row, feature]) + feature_seeds[feature]) ^ row_seeds[row]
            element_hash = np.int64(_mix_bits(np.uint64(seeded_bits)))
            row_sum += element_hash
            feature_sums[feature] += element_hash
        row_sums[row] = row_sum
