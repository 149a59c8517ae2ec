"""Train/test splits of rows in memory: for choosing k, for `tune`, for calibration and for the error estimate.

Splits are derived from hashes of the rows' content, so they are independent of the order of rows and columns.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from math import ceil
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.messages import Message
from vizinho.model_selection.blocks import PERIOD_COUNT, make_block_splits, make_rank_lookup
from vizinho.model_selection.dependence import find_constraints
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SplitConstraints
from vizinho.preprocessing.sampling import compute_row_hashes, hash_int64, subsample_evenly
from vizinho.search.input_checks import coerce_integer

#: An embedding has this many networks. Each is trained without a different one of `_NETWORK_FOLD_COUNT` folds.
NETWORK_COUNT = 4
_NETWORK_FOLD_COUNT = 6
#: The number of folds that replace leave-one-out for grouped rows.
_GROUP_FOLD_COUNT = 10
#: A holdout set is one of at least this many folds.
_HOLDOUT_FOLD_COUNT = 5


class Split(NamedTuple):
    """The row indices of one split."""

    #: None for leave-one-out: each test row is predicted from all the other rows.
    train: NDArray[np.intp] | None
    test: NDArray[np.intp]

    def get_train_indices(self, row_count: int) -> NDArray[np.intp]:
        """Return `train`, or for leave-one-out the indices of all the rows that are not in `test`."""
        if self.train is None:
            return np.delete(np.arange(row_count), self.test)
        return self.train


class LeaveOneOut(NamedTuple):
    """Leave-one-out, with the test rows divided into `split_count` splits to estimate the variance of a score.

    Dependent rows cannot be left out one at a time, so they get group folds or forward splits instead.
    """

    split_count: int = 1


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def get_n_splits(self, *args: Any, **kwargs: Any) -> int: ...

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


#: A user's own splits: a splitter, or pairs of training and test indices.
CustomSplits = Splitter | Iterable[tuple[ArrayLike, ArrayLike]]


def get_fold_count(key_names: Collection[str]) -> int:
    """Return the number of folds that replace leave-one-out, given the names in `SplitConstraints.keys`."""
    return PERIOD_COUNT if "times" in key_names else _GROUP_FOLD_COUNT


def is_builtin_cv(cv: object) -> bool:
    """Return whether `cv` is a number of folds or `LeaveOneOut`, as opposed to custom splits."""
    return isinstance(coerce_integer(cv), LeaveOneOut | Integral)


def make_splits(
    dataset: Dataset, cv: int | LeaveOneOut, *, seed: int = 0, max_test_rows: int | None = None
) -> Iterator[Split]:
    """Return the splits of `dataset` that respect its constraints.

    Independent rows are stratified by class. Groups and duplicates are never divided. A time series is tested on later
    rows and trained on earlier ones.

    Parameters
    ----------
    dataset : Dataset
        At least two rows.
    cv : int or LeaveOneOut
        The number of folds, or leave-one-out.
    seed : int
        Changes the assignment of rows and groups to folds.
    max_test_rows : int, optional
        The approximate limit on the test rows: of each fold for independent rows, and otherwise of all splits.
    """
    _check_row_count(dataset)
    constraints = find_constraints(dataset)
    if isinstance(cv, LeaveOneOut):
        fold_count = get_fold_count(constraints.keys)
    else:
        fold_count = int(cv)
        if fold_count < 2:
            raise _make_cv_error(cv)

    dependent_splits = _make_dependent_splits(dataset, constraints, fold_count, seed, max_test_rows)
    if dependent_splits:
        return iter(dependent_splits)
    if isinstance(cv, LeaveOneOut):
        return _iter_leave_one_out_splits(dataset, cv.split_count, seed, max_test_rows)
    return _iter_fold_splits(dataset, _assign_folds(dataset, fold_count, seed), max_test_rows)


def read_custom_splits(dataset: Dataset, cv: Any, X: object, groups: object) -> list[Split]:
    """Validate `cv` as `CustomSplits` and return its splits. A splitter receives the user's own `X` and `groups`."""
    _check_row_count(dataset)
    if hasattr(cv, "get_n_splits"):
        targets = dataset.targets
        y = targets.decode(targets.encoded) if targets.strata is None else targets.strata
        cv = cv.split(X, y, groups)
    elif not isinstance(cv, list | tuple | Iterator):
        raise _make_cv_error(cv)
    row_indices = np.arange(len(dataset))
    splits = [Split(row_indices[train], row_indices[test]) for train, test in cv]
    if not splits or not all(len(split.test) for split in splits):
        raise ValueError(Message("{@cv} must give at least one split, and each split at least one test row."))
    return splits


def make_holdout_splits(dataset: Dataset, max_test_rows: int) -> list[Split]:
    """Return splits of a large dataset that together test about `max_test_rows` rows at most.

    Of independent or duplicated rows, at most a fifth is tested.
    """
    constraints = find_constraints(dataset)
    if not constraints.keys:
        fold_count = max(_HOLDOUT_FOLD_COUNT, ceil(len(dataset) / max_test_rows))
        return [next(make_splits(dataset, fold_count))]
    if constraints.groups_are_duplicates:
        max_test_rows = min(max_test_rows, len(dataset) // _HOLDOUT_FOLD_COUNT)
    return list(make_splits(dataset, _HOLDOUT_FOLD_COUNT, max_test_rows=max_test_rows))


def make_network_splits(sample: Dataset, max_test_rows: int | None = None) -> list[Split]:
    """Return one split of `sample` for each network of an embedding. A time series is tested on its latest periods.

    `sample` is in hash order. `max_test_rows` limits the test rows of all splits together, and does not change the
    training rows.
    """
    if len(sample) < 2:
        return []
    splits = list(make_splits(sample, _NETWORK_FOLD_COUNT))[-NETWORK_COUNT:]
    test_size = ceil(max_test_rows / NETWORK_COUNT) if max_test_rows else len(sample)
    # With fewer splits than networks, several networks share a split.
    return [
        Split(train, subsample_evenly(test, test_size))
        for train, test in islice(cycle(splits), NETWORK_COUNT)
    ]


def make_sample_mask(stride: int, row_offset: int, row_count: int) -> NDArray[np.bool_]:
    """Select one in `stride` of the `row_count` rows of a shard that starts at `row_offset`.

    The selection is random, because the rows of a table often alternate in a fixed pattern.
    """
    permutation = np.random.default_rng(row_offset).permutation(row_count)
    return (row_offset + permutation) % stride == 0


def _make_dependent_splits(
    dataset: Dataset, constraints: SplitConstraints, fold_count: int, seed: int, max_test_rows: int | None
) -> list[Split]:
    """Return group folds or forward splits. The result is empty if the rows are independent or cannot be divided."""
    if seed and constraints.groups is not None:
        constraints = replace(constraints, groups=hash_int64(constraints.groups ^ np.int64(seed % 2**63)))
    lookups = {name: make_rank_lookup(keys) for name, keys in constraints.keys.items()}
    splits = []
    for block_split in make_block_splits(len(dataset), lookups, fold_count, max_test_rows):
        train_mask, test_mask = block_split.compute_masks(constraints, lambda: dataset.row_hashes.primary)
        if train_mask.any() and test_mask.any():
            splits.append(Split(np.flatnonzero(train_mask), np.flatnonzero(test_mask)))
    return splits


def _iter_leave_one_out_splits(
    dataset: Dataset, split_count: int, seed: int, max_test_rows: int | None
) -> Iterator[Split]:
    test = np.arange(len(dataset)) if max_test_rows is None else dataset.sample_indices(max_test_rows)
    if max_test_rows is None and split_count > 1:
        assignments = _assign_folds(dataset, split_count, seed)
    else:
        # A sample is in hash order already.
        assignments = np.arange(len(test)) % split_count
    for split_index in range(min(split_count, len(test))):
        yield Split(None, test[assignments == split_index])


def _assign_folds(dataset: Dataset, fold_count: int, seed: int) -> NDArray[np.intp]:
    """Return each row's fold index, assigned round-robin in hash order within each class."""
    if seed:
        row_hashes = compute_row_hashes(dataset.X_encoded, dataset.targets, seed)
        order = row_hashes.sort_rows()
    else:
        row_hashes = dataset.row_hashes
        order = dataset.hash_order
    if dataset.targets.strata is not None:
        order = order[np.argsort(row_hashes.targets[order], kind="stable")]
    assignments = np.empty(len(dataset), np.intp)
    assignments[order] = np.arange(len(dataset)) % fold_count
    return assignments


def _iter_fold_splits(dataset: Dataset, assignments: NDArray, max_test_rows: int | None) -> Iterator[Split]:
    for fold_index in range(assignments.max() + 1):
        is_in_fold = assignments == fold_index
        if max_test_rows is None:
            test = np.flatnonzero(is_in_fold)
        else:
            test = subsample_evenly(dataset.hash_order[is_in_fold[dataset.hash_order]], max_test_rows)
        yield Split(np.delete(np.arange(len(dataset)), test), test)


def _check_row_count(dataset: Dataset) -> None:
    if len(dataset) < 2:
        raise ValueError(Message("Cross-validation needs at least 2 rows, but X has 1."))


def _make_cv_error(cv: object) -> ValueError:
    return ValueError(
        Message(
            "{@cv} must be 'loo', a splitter, or a number of folds of at least 2, not {value!r}.", value=cv
        )
    )
