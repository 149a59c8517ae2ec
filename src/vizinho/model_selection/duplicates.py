"""A test that distinguishes duplicated rows from rows that are equal by chance.

Rows that are equal by chance also occur in new data, so only duplicated rows bias a validation error.

If chance makes some pairs of rows agree in every column, it makes many more pairs agree in all columns but one. Call
those *near matches*. If two rows agree in a column with odds of 1 to 20, then a row with 20 near matches in that
column is expected to have one exact match. This gives each sampled row an expected number of exact matches. A table
has duplicates if many rows have an exact match although their expected number is close to 0.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.threads import make_slices
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.sampling import PartitionMapper, hash_int64

#: Returns the encoded features and the targets of at most `size` rows, in hash order.
#: Duplicates have the same proportion in the sample as in the table.
RowSampler = Callable[[int], tuple[NDArray, Targets]]

#: The number of rows whose matches are counted in the whole table.
_SAMPLE_SIZE = 2_000
#: The number of values that are hashed at a time.
_CHUNK_SIZE = 1 << 18
#: The size of the bitmap that filters hashes before the binary search. It must be a power of 2.
_BITMAP_SIZE = 1 << 22

#: The minimum fraction of duplicated rows. A fraction f of duplicates lowers the estimated error by a relative amount
#: of at most f, which is negligible below this value.
_MIN_DUPLICATE_FRACTION = 0.06
#: The minimum fraction within one class. Duplicates of a rare class bias its recall even if they are few in total.
_MIN_CLASS_DUPLICATE_FRACTION = 0.4
#: A row is *isolated* if its expected number of exact matches is below this.
_MAX_EXPECTED_MATCHES = 0.1
#: This many of the most frequent rows, such as a row of zeros, are not counted as duplicates.
_IGNORED_ROW_COUNT = 2
#: The minimum number of other distinct rows that are duplicated.
_MIN_DUPLICATED_ROWS = 4

#: At most this many distinct rows, with a mean count of at least `_MIN_CATEGORY_COUNT`, are treated as categories:
#: if one were held out, the others would give no information about it.
_MAX_CATEGORY_ROWS = 50
_MIN_CATEGORY_COUNT = 5
#: A column is continuous if its number of distinct values is below this fraction of (range / smallest difference).
_MAX_GRID_OCCUPANCY = 0.2

#: The minimum number of row pairs that must confirm that a column is a function of the preceding columns.
_MIN_CONFIRMING_PAIRS = 10
#: A table counts as concatenated with itself only if this fraction of its rows were unique before.
_MIN_UNIQUE_FRACTION = 0.25
#: One-hot groups are detected among at most this many binary columns, since the cost is quadratic.
_MAX_BINARY_COLUMNS = 4_000


class _Variable(NamedTuple):
    """A column, or a group of one-hot columns."""

    column_indices: list[int]
    #: The odds that two rows agree in this variable.
    match_odds: float
    #: False for a target.
    is_feature: bool


def may_have_duplicates(sorted_hashes: NDArray, strata: NDArray | None) -> bool:
    """Return False if too few rows are equal for `has_duplicates` to succeed. This check is much cheaper.

    `sorted_hashes` holds the row hashes in ascending order, and `strata` the class codes in the same order.
    """
    equals_previous = np.append(False, sorted_hashes[1:] == sorted_hashes[:-1])
    # Each repeated hash implies at most two duplicated rows: itself and its predecessor.
    return _has_enough_duplicates(2.0 * equals_previous, np.ones(len(sorted_hashes)), strata)


def has_duplicates(sample_rows: RowSampler, map_partitions: PartitionMapper) -> bool:
    """Return whether a table has more equal rows than chance explains.

    The matches of a sample of rows are counted in the whole table, which `map_partitions` visits.
    """
    X_sample, targets = sample_rows(_SAMPLE_SIZE)
    values = _stack_values(X_sample, targets)
    row_hashes = _hash_values(values).sum(axis=1)
    _, distinct_indices, sample_counts = np.unique(row_hashes, return_index=True, return_counts=True)
    if len(distinct_indices) < _IGNORED_ROW_COUNT + _MIN_DUPLICATED_ROWS:
        return False
    if _has_few_frequent_rows(X_sample[distinct_indices], sample_counts):
        return False

    distinct_rows = values[distinct_indices]
    variables = _find_nonredundant_variables(distinct_rows, feature_count=X_sample.shape[1])
    table_counts, near_match_counts = _count_matches(distinct_rows, variables, map_partitions)
    duplicate_counts = _estimate_duplicate_counts(variables, sample_counts, table_counts, near_match_counts)
    strata = None if targets.strata is None else targets.strata[distinct_indices]
    if _has_enough_duplicates(duplicate_counts, sample_counts, strata):
        return True
    return _is_self_concatenation(distinct_rows, variables, sample_counts, table_counts)


def _has_enough_duplicates(duplicate_counts: NDArray, row_counts: NDArray, strata: NDArray | None) -> bool:
    """Return whether `duplicate_counts` is a large enough part of `row_counts`, in total or within one class."""
    is_duplicated = duplicate_counts > 0
    has_large_fraction = duplicate_counts.sum() >= _MIN_DUPLICATE_FRACTION * row_counts.sum()
    if has_large_fraction and np.count_nonzero(is_duplicated) >= _MIN_DUPLICATED_ROWS:
        return True
    if strata is None:
        return False
    class_sizes = np.bincount(strata, row_counts)
    has_large_class_fraction = (
        np.bincount(strata, duplicate_counts) >= _MIN_CLASS_DUPLICATE_FRACTION * class_sizes
    )
    has_enough_rows = np.bincount(strata, is_duplicated) >= 2 * _MIN_DUPLICATED_ROWS
    return bool((has_large_class_fraction & has_enough_rows).any())


def _has_few_frequent_rows(X_distinct: NDArray, sample_counts: NDArray) -> bool:
    """Return whether the rows take few, frequent values, and fewer than two features are continuous."""
    if len(X_distinct) > _MAX_CATEGORY_ROWS or sample_counts.mean() < _MIN_CATEGORY_COUNT:
        return False
    max_step = _MAX_GRID_OCCUPANCY / len(X_distinct)
    continuous_count = sum(_compute_grid_step(column) < max_step for column in X_distinct.T)
    return continuous_count < 2


def _estimate_duplicate_counts(
    variables: list[_Variable], sample_counts: NDArray, table_counts: NDArray, near_match_counts: NDArray
) -> NDArray[np.float64]:
    """Return, for each distinct row, how many of its occurrences in the sample are duplicates beyond chance."""
    expected_by_variable = near_match_counts * [variable.match_odds for variable in variables]
    expected_matches = expected_by_variable.sum(axis=1)
    is_isolated = expected_matches < _MAX_EXPECTED_MATCHES
    is_repeated = table_counts > 1
    is_duplicate = is_isolated & is_repeated

    # Rows with equal features and different targets are independent draws, such as the sales of one product.
    # If those are the majority, rows that also agree in the target are independent draws too.
    is_feature = [variable.is_feature for variable in variables]
    has_isolated_features = expected_by_variable[:, is_feature].sum(axis=1) < _MAX_EXPECTED_MATCHES
    is_independent_draw = has_isolated_features & ~is_isolated & is_repeated
    if sample_counts[is_duplicate].sum() <= sample_counts[is_independent_draw].sum():
        is_duplicate[:] = False

    frequency_order = np.argsort(sample_counts * is_duplicate, kind="stable")
    is_duplicate[frequency_order[-_IGNORED_ROW_COUNT:]] = False
    # Subtract the matches that chance explains among the isolated rows.
    return sample_counts * (is_duplicate - is_isolated * expected_matches)


def _is_self_concatenation(
    distinct_rows: NDArray, variables: list[_Variable], sample_counts: NDArray, table_counts: NDArray
) -> bool:
    """Return whether the table consists of several copies of one table.

    The count of every distinct row is then a multiple of the number of copies. If rows were equal by chance, some would
    be unique, and the greatest common divisor would be 1. This test also works where no row is isolated.
    """
    copy_count = np.gcd.reduce(table_counts)
    if copy_count <= 1 or len(distinct_rows) <= _MAX_CATEGORY_ROWS:
        return False
    was_unique = table_counts == copy_count
    if was_unique.all() and _is_full_factorial(distinct_rows, variables):
        # A replicated experiment repeats every combination of its factors equally often.
        return False
    return bool(sample_counts[was_unique].sum() >= _MIN_UNIQUE_FRACTION * sample_counts.sum())


def _is_full_factorial(distinct_rows: NDArray, variables: list[_Variable]) -> bool:
    """Return whether `distinct_rows` contains every combination of the features' values."""
    value_hashes = _hash_values(distinct_rows)
    category_counts = [
        len(np.unique(value_hashes[:, variable.column_indices].sum(axis=1)))
        for variable in variables
        if variable.is_feature
    ]
    # The product of the counts could overflow, so compare logarithms.
    return bool(np.log(category_counts).sum() < np.log(len(distinct_rows) + 0.5))


def _stack_values(X_encoded: NDArray, targets: Targets) -> NDArray[np.float64]:
    """Return the features followed by the targets, with a single bit pattern for zero and for NaN."""
    values = np.column_stack([X_encoded, targets.encoded]).astype(np.float64, copy=False) + 0.0
    values[np.isnan(values)] = np.nan
    return values


def _hash_values(values: NDArray) -> NDArray[np.int64]:
    """Hash each entry of `values` together with its column index."""
    return hash_int64(values.view(np.int64) + hash_int64(np.arange(values.shape[1])))


def _hash_rows(values: NDArray, variables: list[_Variable]) -> NDArray[np.int64]:
    """Return hashes of shape (rows, 1 + variables): of all variables, and then without each variable in turn."""
    column_indices = [index for variable in variables for index in variable.column_indices]
    hashes = _hash_values(values.take(column_indices, axis=1))
    if len(variables) < len(column_indices):
        offsets = np.cumsum([0, *(len(variable.column_indices) for variable in variables[:-1])])
        hashes = np.add.reduceat(hashes, offsets, axis=1)
    row_hashes = hashes.sum(axis=1, keepdims=True)
    # The offset keeps the hashes that omit different variables distinct.
    return np.hstack([row_hashes, row_hashes - hashes + np.arange(1, len(variables) + 1)])


def _count_matches(
    distinct_rows: NDArray, variables: list[_Variable], map_partitions: PartitionMapper
) -> tuple[NDArray, NDArray]:
    """Count each row's occurrences in the table, of shape (rows,), and its near matches, (rows, variables)."""
    query_hashes, inverse = np.unique(_hash_rows(distinct_rows, variables), return_inverse=True)
    hash_counts = np.sum(map_partitions(partial(_count_hashes, variables, query_hashes)), axis=0)
    counts = hash_counts[inverse.reshape(len(distinct_rows), -1)]
    return counts[:, 0], counts[:, 1:] - counts[:, :1]


def _count_hashes(
    variables: list[_Variable], query_hashes: NDArray, X_encoded: NDArray, targets: Targets
) -> NDArray[np.intp]:
    """Count how often each of the sorted `query_hashes` occurs among the hashes of one partition."""
    counts = np.zeros(len(query_hashes), np.intp)
    bitmap = np.zeros(_BITMAP_SIZE, bool)
    bitmap[query_hashes & (_BITMAP_SIZE - 1)] = True
    for chunk in make_slices(len(X_encoded), max(1, _CHUNK_SIZE // X_encoded.shape[1])):
        hashes = _hash_rows(_stack_values(X_encoded[chunk], targets.take(chunk)), variables).ravel()
        hashes, chunk_counts = np.unique(hashes[bitmap[hashes & (_BITMAP_SIZE - 1)]], return_counts=True)
        indices = np.searchsorted(query_hashes, hashes) % len(query_hashes)
        is_match = query_hashes[indices] == hashes
        counts[indices[is_match]] += chunk_counts[is_match]
    return counts


def _find_nonredundant_variables(distinct_rows: NDArray, feature_count: int) -> list[_Variable]:
    """Return the variables that are not functions of other variables.

    A redundant variable, such as the price of a product, is never the only difference between two rows. It would
    therefore hide the near matches of the variables that determine it.
    """
    row_count = len(distinct_rows)
    total_pairs = row_count * (row_count - 1) // 2
    variables = []
    # Rows have the same partition code if they agree in all the variables selected so far.
    partition = np.zeros(row_count, np.intp)
    equal_pairs = total_pairs
    for column_indices, codes in _encode_variables(distinct_rows, feature_count):
        refined_partition = partition
        refined_pairs = 0
        if equal_pairs:
            refined_partition = np.unique(partition * row_count + codes, return_inverse=True)[1]
            refined_pairs = _count_equal_pairs(refined_partition)
        is_feature = column_indices[0] < feature_count
        # A variable is redundant if it separates none of the pairs that are still equal. With too few such pairs to
        # confirm that, a feature is kept.
        is_unconfirmed = is_feature and equal_pairs < _MIN_CONFIRMING_PAIRS
        if codes.any() and (refined_pairs < equal_pairs or is_unconfirmed):
            matching_pairs = _count_equal_pairs(codes)
            observed_odds = matching_pairs / (total_pairs - matching_pairs)
            # Values on a grid agree at a rate set by its size, even if no pair in the sample does.
            grid_step = _compute_grid_step(distinct_rows[:, column_indices[0]])
            min_odds = min(grid_step, 1 / (codes.max() + 1))
            variables.append(_Variable(column_indices, max(observed_odds, min_odds), is_feature))
            partition = refined_partition
            equal_pairs = refined_pairs
    return variables


def _encode_variables(distinct_rows: NDArray, feature_count: int) -> list[tuple[list[int], NDArray[np.intp]]]:
    """Return each variable's column indices and integer codes: features first, in descending selectivity."""
    # Ties are ordered by a hash of the column's content, so that the result is independent of the column order.
    hashes = hash_int64(distinct_rows.view(np.int64))
    column_hashes = hash_int64(hashes + hashes[:, :feature_count].sum(axis=1, keepdims=True)).sum(axis=0)
    column_groups = _group_one_hot_columns(distinct_rows, np.argsort(column_hashes[:feature_count]))
    column_groups += [[index] for index in range(feature_count, distinct_rows.shape[1])]

    value_hashes = _hash_values(distinct_rows)
    encoded = [
        (column_indices, np.unique(value_hashes[:, column_indices].sum(axis=1), return_inverse=True)[1])
        for column_indices in column_groups
    ]

    def get_sort_key(variable: tuple[list[int], NDArray]) -> tuple[bool, int]:
        column_indices, codes = variable
        return column_indices[0] >= feature_count, _count_equal_pairs(codes)

    return sorted(encoded, key=get_sort_key)


def _compute_grid_step(column: NDArray) -> float:
    """Return the smallest difference between distinct values of `column`, as a fraction of their range."""
    values = np.unique(column[np.isfinite(column)])
    if len(values) < 2:
        return 1.0
    return float(np.diff(values).min() / np.ptp(values))


def _group_one_hot_columns(distinct_rows: NDArray, column_order: NDArray) -> list[list[int]]:
    """Group mutually exclusive binary columns, greedily in `column_order`. Every other column is its own group."""
    values = distinct_rows[:, column_order]
    is_max = values == values.max(axis=0)
    is_min = values == values.min(axis=0)
    is_binary = (is_max ^ is_min).all(axis=0)
    groups = [[index] for index in column_order[~is_binary].tolist()]
    binary_indices = column_order[is_binary]
    if len(binary_indices) > _MAX_BINARY_COLUMNS:
        return groups + [[index] for index in binary_indices.tolist()]

    indicators = is_max[:, is_binary].astype(np.float32)
    are_exclusive = indicators.T @ indicators == 0
    is_ungrouped = np.ones(len(binary_indices), bool)
    while is_ungrouped.any():
        is_compatible = is_ungrouped.copy()
        members = []
        while is_compatible.any():
            member = int(is_compatible.argmax())
            members.append(member)
            is_compatible &= are_exclusive[member]
        is_ungrouped[members] = False
        groups.append(binary_indices[members].tolist())
    return groups


def _count_equal_pairs(codes: NDArray) -> int:
    counts = np.bincount(codes)
    return int(counts @ (counts - 1)) // 2
