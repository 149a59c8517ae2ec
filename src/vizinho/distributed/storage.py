"""Files of a sharded model: a manifest, and a directory with one file for each shard.

The workers write and read the shard files, so all machines must see the directory at the same path.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

from vizinho.distributed.client import get_client
from vizinho.distributed.searcher import ShardedSearcher, make_shard
from vizinho.files.model import (
    SHARD_NAME_PATTERN,
    compute_checksum,
    get_shard_directory,
    read_arrays,
    remove_shards,
    translate_parse_errors,
    write_arrays,
)
from vizinho.i18n.messages import Message
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.array_checks import Arrays, Record, check_saved
from vizinho.preprocessing.saved_rows import restore_training_rows
from vizinho.preprocessing.transformer import FeatureTransformer

#: Restores a shard's targets from its arrays and its row count.
type TargetRestorer = Callable[[Arrays, int], Targets]

#: A shard file is named with this many hexadecimal digits of its checksum, as `SHARD_NAME_PATTERN` requires.
_NAME_DIGIT_COUNT = 32


def write_sharded_model(predictor: Predictor, path: Path, record: Record, arrays: Arrays) -> None:
    """Write the shards, then the manifest with `record` and `arrays`, then remove the shards of an earlier save.

    In this order, the model at `path` is complete at every moment.
    """
    searcher = cast(ShardedSearcher, predictor.neighbors.searcher)
    directory = get_shard_directory(path)
    directory.mkdir(exist_ok=True)
    file_names = searcher.map_shards(partial(_write_shard, directory))
    if not all((directory / file_name).is_file() for file_name in file_names):
        raise OSError(
            Message(
                "The workers and this machine do not share {directory}. Save to a shared directory.",
                directory=directory,
            )
        )
    write_arrays(path, {**record, "shards": {"files": file_names, "rows": searcher.row_counts}}, arrays)
    remove_shards(path, file_names)


def read_shards(
    manifest_path: str,
    record: Record,
    transformer: FeatureTransformer,
    restore_targets: TargetRestorer,
    device: str,
) -> ShardedSearcher:
    """Load the shards that the manifest's `record` lists onto the current cluster, which may be of any size."""
    with translate_parse_errors(manifest_path):
        file_names = record["shards"]["files"]
        row_counts = record["shards"]["rows"]
        check_saved(all(SHARD_NAME_PATTERN.fullmatch(file_name) for file_name in file_names), "shards")
        check_saved(len(file_names) == len(row_counts), "shards")
        check_saved(sum(row_counts) == transformer.statistics.row_count, "shards")
    directory = get_shard_directory(manifest_path)
    paths = [str(directory / file_name) for file_name in file_names]
    read_shard = partial(_read_shard, transformer, restore_targets, device)
    return ShardedSearcher(get_client().map(read_shard, paths, row_counts, pure=False), row_counts)


def _write_shard(directory: Path, shard: Predictor) -> str:
    """Write one shard, and return its file name."""
    arrays = {**shard.targets.get_row_arrays(), "cells": shard.neighbors.X_encoded}
    file_name = f"{compute_checksum(arrays)[:_NAME_DIGIT_COUNT]}.knn"
    write_arrays(directory / file_name, {"shard": file_name}, arrays)
    return file_name


def _read_shard(
    transformer: FeatureTransformer, restore_targets: TargetRestorer, device: str, path: str, row_count: int
) -> Predictor:
    record, arrays = read_arrays(path)
    with translate_parse_errors(path):
        X_encoded, _ = restore_training_rows(arrays, transformer, 1)
        if record != {"shard": Path(path).name} or len(X_encoded) != row_count:
            raise ValueError(Message("it is not the shard that the manifest names"))
        targets = restore_targets(arrays, row_count)
    return make_shard(transformer, X_encoded, targets, device)
