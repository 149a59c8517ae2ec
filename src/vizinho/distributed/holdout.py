"""Train/test splits of polars partitions, for estimating the error of a sharded model by fitting it again."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl
from distributed import Future

from vizinho.distributed.client import compute_map, submit_map
from vizinho.distributed.dataset import ShardedDataset, SplitMasks
from vizinho.distributed.partitions import FitArguments
from vizinho.model_selection.blocks import PERIOD_COUNT
from vizinho.model_selection.splits import make_sample_mask
from vizinho.prediction.metadata import SplitConstraints

#: A random split tests at most one row in this many.
_MIN_TEST_STRIDE = 5
#: Positions in `SplitMasks`.
_TRAIN = 0
_TEST = 1


class HoldoutSplit(NamedTuple):
    """Training partitions that stay on the workers, and test rows on the client."""

    #: Futures of `FitArguments`.
    train_partitions: list[Future]
    X_test: pl.DataFrame
    y_test: pl.Series
    test_constraints: SplitConstraints


def iter_holdout_splits(
    partitions: list[Future], dataset: ShardedDataset, max_test_rows: int
) -> Iterator[HoldoutSplit]:
    """Yield splits that respect the dataset's groups and times, and together test about `max_test_rows` at most.

    `partitions` are the futures of `FitArguments` from which `dataset` was built, one for each shard.
    """
    constraints = dataset.shard_constraints
    for masks in _submit_split_masks(dataset, max_test_rows):
        train_partitions = submit_map(partial(_select_rows, _TRAIN), partitions, constraints, masks)
        test_partitions = compute_map(partial(_select_rows, _TEST), partitions, constraints, masks)
        test_frames = [partition["X"].hstack([partition["y"]]) for partition in test_partitions]
        *feature_columns, y_test = pl.concat(test_frames, how="vertical_relaxed")
        test_constraints = SplitConstraints.concatenate(
            [partition["groups"] for partition in test_partitions]
        )
        yield HoldoutSplit(train_partitions, pl.DataFrame(feature_columns), y_test, test_constraints)


def _submit_split_masks(dataset: ShardedDataset, max_test_rows: int) -> list[list[Future]]:
    """Return, for each split, a future of each shard's `SplitMasks`."""
    splits = dataset.make_block_splits(max_test_rows, PERIOD_COUNT)
    if splits:
        # Each fit is expensive, so groups get a single split. A time series needs all its periods, which differ.
        if splits[0].times is None:
            splits = splits[:1]
        return [dataset.submit_masks(split) for split in splits]

    searcher = dataset.searcher
    stride = max(_MIN_TEST_STRIDE, len(dataset) // max_test_rows)
    make_masks = partial(_make_random_masks, stride)
    return [searcher.client.map(make_masks, searcher.row_offsets, searcher.row_counts, pure=False)]


def _make_random_masks(stride: int, row_offset: int, row_count: int) -> SplitMasks:
    test_mask = make_sample_mask(stride, row_offset, row_count)
    return ~test_mask, test_mask


def _select_rows(
    mask_index: int, arguments: FitArguments, constraints: SplitConstraints, masks: SplitMasks
) -> FitArguments:
    """Return a partition's training or test rows. Their `groups` is a `SplitConstraints`, which `fit` also accepts."""
    mask = masks[mask_index]
    return {
        "X": arguments["X"].filter(mask),
        "y": arguments["y"].filter(mask),
        "groups": constraints.take(mask),
    }
