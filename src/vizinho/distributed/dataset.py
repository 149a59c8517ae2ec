"""Samples and folds of a sharded model's rows, equal to those that a `Dataset` gives on one machine.

A `Dataset` sorts its rows by a hash of their content, and samples at evenly spaced ranks. Here each shard sorts its own
rows, and `order_statistics` finds the hashes at those ranks across all the shards.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from vizinho.distributed.client import compute_map, submit_map
from vizinho.distributed.order_statistics import find_keys_at_ranks
from vizinho.distributed.searcher import ShardedSearcher
from vizinho.model_selection.blocks import BlockSplit, make_block_splits
from vizinho.model_selection.dependence import EqualRows, detect_dependence, select_features
from vizinho.model_selection.folds import Fold
from vizinho.model_selection.near_duplicates import Clusters
from vizinho.model_selection.splits import get_fold_count
from vizinho.model_selection.time_columns import encode_time_keys
from vizinho.prediction.dataset import Dataset, get_max_learning_rows
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets, concatenate_targets
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.sampling import HashSeeds, compute_even_ranks, compute_hash_seeds, hash_rows
from vizinho.preprocessing.schema import Schema

#: Masks of one shard's training rows and of its test rows.
type SplitMasks = tuple[NDArray[np.bool_], NDArray[np.bool_]]


class _SortedHashes(NamedTuple):
    """A shard's rows, sorted by `primary` and then by `tie_breakers`."""

    #: Index of each row in the shard.
    indices: NDArray[np.intp]
    primary: NDArray[np.int64]
    #: Shape (n_rows, n_keys): the row's group and time keys, if `fit` was given any, and its secondary hash.
    tie_breakers: NDArray[np.int64]

    def get_unsorted_hashes(self) -> NDArray[np.int64]:
        """Return the primary hashes in the shard's own row order."""
        return self.primary[np.argsort(self.indices)]


class _Sample(NamedTuple):
    """Some rows of the full table, fetched to the client."""

    #: Index of each row in the full table.
    indices: NDArray[np.intp]
    X_encoded: NDArray
    targets: Targets

    def take(self, positions: NDArray[np.intp]) -> "_Sample":
        return _Sample(self.indices[positions], self.X_encoded[positions], self.targets.take(positions))


class _Representatives(NamedTuple):
    """One row for each run of rows that have equal hashes and keys, and so are interchangeable."""

    rows: _Sample
    primary: NDArray[np.int64]
    tie_breakers: NDArray[np.int64]
    run_lengths: NDArray[np.intp]


class ShardedDataset:
    """The training rows of a sharded `predictor`, with the sampling interface of a `Dataset`."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.searcher = cast(ShardedSearcher, predictor.neighbors.searcher)
        seeds = compute_hash_seeds(self.map_partitions, predictor.transformer.weights.size)
        self._sorted_hashes = submit_map(partial(_sort_by_hash, seeds), self.searcher.shards)
        self._primary_hashes = submit_map(attrgetter("primary"), self._sorted_hashes)

    def __len__(self) -> int:
        return len(self.searcher)

    @property
    def schema(self) -> Schema:
        return self.predictor.transformer.schema

    def map_partitions[Result](self, function: Callable[[NDArray, Targets], Result]) -> list[Result]:
        """Run `function(X_encoded, targets)` on each shard's worker, and return the results."""
        return self.searcher.map_shards(lambda shard: function(shard.neighbors.X_encoded, shard.targets))

    def sample_rows(self, size: int) -> tuple[NDArray, Targets]:
        """Return the encoded rows and the targets of a sample of at most `size` rows."""
        sample = self._draw_sample(size)
        return sample.X_encoded, sample.targets

    @cached_property
    def learning_sample(self) -> Dataset:
        """The rows from which distances are learned, with their split constraints."""
        sample = self._draw_sample(get_max_learning_rows(self.schema))
        # Fetch the constraints shard by shard in table order, and then restore the sample's hash order.
        order = np.argsort(sample.indices)
        sorted_indices = sample.indices[order]
        row_offsets = self.searcher.row_offsets
        indices_by_shard = np.split(sorted_indices, np.searchsorted(sorted_indices, row_offsets[1:]))
        local_indices = [
            indices - offset for indices, offset in zip(indices_by_shard, row_offsets, strict=True)
        ]
        sorted_constraints = SplitConstraints.concatenate(
            compute_map(SplitConstraints.take, self.shard_constraints, local_indices)
        )
        return Dataset(
            self.schema, sample.X_encoded, sample.targets, sorted_constraints.take(np.argsort(order))
        )

    @cached_property
    def shard_constraints(self) -> list[Future]:
        """A future of each shard's `SplitConstraints`: those given to `fit`, or else the detected ones."""
        shards = self.searcher.shards
        [has_given_constraints] = compute_map(lambda shard: shard.constraints is not None, shards[:1])
        if has_given_constraints:
            return submit_map(attrgetter("constraints"), shards)
        time_index, duplicates = detect_dependence(self)
        if time_index is not None:
            return submit_map(partial(_make_time_constraints, time_index), shards)
        if duplicates is None:
            return submit_map(lambda hashes: SplitConstraints(), self._sorted_hashes)
        keys = self._submit_duplicate_keys(duplicates)
        return submit_map(partial(SplitConstraints, groups_are_duplicates=True), keys)

    def fetch_empty_constraints(self) -> SplitConstraints:
        """Return constraints for zero rows, which show which kinds of key every shard has."""
        no_rows = np.arange(0)
        return compute_map(SplitConstraints.take, self.shard_constraints[:1], [no_rows])[0]

    def sample_folds(self, size: int) -> Iterator[Fold]:
        """Yield folds that test about `size` rows: leave-one-out, or blocks if the rows are not independent."""
        splits = self.make_block_splits(size)
        if not splits:
            sample = self._draw_sample(size)
            queries = self.predictor.transformer.transform(sample.X_encoded, thread_count=1)
            yield Fold(self.predictor, replace(queries, excluded_indices=sample.indices), sample.targets)
        for split in splits:
            fold = self._make_fold(split)
            if fold is not None:
                yield fold

    def make_block_splits(self, max_test_rows: int, split_count: int | None = None) -> list[BlockSplit]:
        """Return splits by group or time, or none if the rows are independent.

        By default there are as many as replace leave-one-out on one machine.
        """
        rank_lookups = {}
        for name in self.fetch_empty_constraints().keys:
            sorted_keys = submit_map(partial(_sort_constraint_keys, name), self.shard_constraints)
            rank_lookups[name] = partial(find_keys_at_ranks, sorted_keys)
        return make_block_splits(
            len(self), rank_lookups, split_count or get_fold_count(rank_lookups), max_test_rows
        )

    def submit_masks(self, split: BlockSplit) -> list[Future]:
        """Return a future of each shard's `SplitMasks`."""
        return submit_map(partial(_compute_masks, split), self.shard_constraints, self._sorted_hashes)

    def _submit_duplicate_keys(self, duplicates: EqualRows | Clusters) -> list[Future]:
        """Return a future of each shard's part of the result of `compute_duplicate_keys`."""
        shards = self.searcher.shards
        if isinstance(duplicates, Clusters):
            return submit_map(lambda shard: duplicates.assign_keys(shard.neighbors.X_encoded), shards)
        feature_indices = duplicates.feature_indices
        if feature_indices is None:
            return submit_map(_SortedHashes.get_unsorted_hashes, self._sorted_hashes)
        map_partitions = select_features(self.map_partitions, feature_indices)
        seeds = compute_hash_seeds(map_partitions, len(feature_indices))
        return submit_map(partial(_hash_features, feature_indices, seeds), shards)

    def _make_fold(self, split: BlockSplit) -> Fold | None:
        """Index the split's training rows on the workers, and fetch its test rows. Return None if either is empty."""
        masks = self.submit_masks(split)
        train_counts = compute_map(_count_training_rows, masks)
        test_rows = self.searcher.map_shards(_select_test_rows, masks)
        X_test = np.concatenate([X_encoded for X_encoded, _ in test_rows])
        if sum(train_counts) == 0 or len(X_test) == 0:
            return None

        # Shards with no training rows are left out of the fold.
        train_shards = submit_map(
            _select_training_rows,
            list(compress(self.searcher.shards, train_counts)),
            list(compress(masks, train_counts)),
        )
        searcher = ShardedSearcher(train_shards, [count for count in train_counts if count > 0])
        transformer = self.predictor.transformer
        predictor = replace(self.predictor, neighbors=NeighborIndex(transformer, searcher))
        y_test = concatenate_targets([targets for _, targets in test_rows])
        return Fold(predictor, transformer.transform(X_test, thread_count=1), y_test)

    def _draw_sample(self, size: int) -> _Sample:
        """Fetch the rows at `size` evenly spaced ranks in hash order."""
        ranks = compute_even_ranks(len(self), size)
        sample_hashes, count_below, _ = find_keys_at_ranks(self._primary_hashes, ranks)
        find_representatives = partial(_find_representatives, np.unique(sample_hashes))
        runs = _concatenate_representatives(
            self.searcher.map_shards(find_representatives, self._sorted_hashes, self.searcher.row_offsets)
        )

        # Concatenate the fetched runs in hash order. They cover every row that has a sampled hash, so the position of a
        # rank is the start of its hash plus its offset among the rows with that hash.
        order = np.lexsort((*runs.tie_breakers.T, runs.primary))
        run_starts = np.cumsum(np.append(0, runs.run_lengths[order]))
        hash_starts = run_starts[np.searchsorted(runs.primary[order], sample_hashes)]
        positions = hash_starts + (ranks - count_below)
        run_indices = np.searchsorted(run_starts, positions, "right") - 1
        return runs.rows.take(order[run_indices])


def _sort_by_hash(seeds: HashSeeds, shard: Predictor) -> _SortedHashes:
    hashes = hash_rows(shard.neighbors.X_encoded, shard.targets, seeds)
    constraint_keys = [] if shard.constraints is None else list(shard.constraints.keys.values())
    tie_breakers = np.column_stack([*constraint_keys, hashes.secondary])
    order = np.lexsort((*tie_breakers.T, hashes.primary))
    return _SortedHashes(order, hashes.primary[order], tie_breakers[order])


def _find_representatives(
    sample_hashes: NDArray[np.int64], shard: Predictor, hashes: _SortedHashes, row_offset: int
) -> _Representatives:
    """Return the first row of each of the shard's runs whose primary hash is in `sample_hashes`."""
    differs_from_previous = (np.diff(hashes.primary) != 0) | np.diff(hashes.tie_breakers, axis=0).any(axis=1)
    run_starts = np.flatnonzero(np.append(True, differs_from_previous))
    run_lengths = np.diff(run_starts, append=len(hashes.indices))
    is_sampled = np.isin(hashes.primary[run_starts], sample_hashes)
    positions = run_starts[is_sampled]
    indices = hashes.indices[positions]
    rows = _Sample(indices + row_offset, shard.neighbors.X_encoded[indices], shard.targets.take(indices))
    return _Representatives(
        rows, hashes.primary[positions], hashes.tie_breakers[positions], run_lengths[is_sampled]
    )


def _concatenate_representatives(shard_runs: list[_Representatives]) -> _Representatives:
    rows = _Sample(
        np.concatenate([runs.rows.indices for runs in shard_runs]),
        np.concatenate([runs.rows.X_encoded for runs in shard_runs]),
        concatenate_targets([runs.rows.targets for runs in shard_runs]),
    )
    return _Representatives(
        rows,
        np.concatenate([runs.primary for runs in shard_runs]),
        np.concatenate([runs.tie_breakers for runs in shard_runs]),
        np.concatenate([runs.run_lengths for runs in shard_runs]),
    )


def _make_time_constraints(time_index: int, shard: Predictor) -> SplitConstraints:
    return SplitConstraints(times=encode_time_keys(shard.neighbors.X_encoded[:, time_index]))


def _hash_features(feature_indices: NDArray, seeds: HashSeeds, shard: Predictor) -> NDArray[np.int64]:
    return hash_rows(shard.neighbors.X_encoded[:, feature_indices], shard.targets, seeds).primary


def _sort_constraint_keys(name: str, constraints: SplitConstraints) -> NDArray[np.int64]:
    return np.sort(constraints.keys[name])


def _compute_masks(split: BlockSplit, constraints: SplitConstraints, hashes: _SortedHashes) -> SplitMasks:
    return split.compute_masks(constraints, hashes.get_unsorted_hashes)


def _count_training_rows(masks: SplitMasks) -> int:
    train_mask, _ = masks
    return int(train_mask.sum())


def _select_training_rows(shard: Predictor, masks: SplitMasks) -> Predictor:
    train_mask, _ = masks
    return shard.select_rows(np.flatnonzero(train_mask), thread_count=1)


def _select_test_rows(shard: Predictor, masks: SplitMasks) -> tuple[NDArray, Targets]:
    _, test_mask = masks
    return shard.neighbors.X_encoded[test_mask], shard.targets.take(np.flatnonzero(test_mask))
