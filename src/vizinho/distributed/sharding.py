"""Fitting a model whose training rows stay on Dask's workers, as one shard for each partition.

Categories, classes and column statistics are reduced over all the partitions. Learned distances and the automatic k
use the same sample of rows that one machine would draw.
"""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from vizinho.distributed.client import compute_map, submit_map
from vizinho.distributed.dataset import ShardedDataset
from vizinho.distributed.partitions import FitArguments
from vizinho.distributed.searcher import ShardedSearcher, make_shard
from vizinho.files.model import compute_checksum
from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.model_selection.distance_learning import add_learned_steps
from vizinho.model_selection.folds import iter_network_folds
from vizinho.model_selection.refit import fit_voting_params
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import FitParams
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams, Weighting
from vizinho.preprocessing.encoded_rows import require_dense_matrix
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.pipeline import fit_transformer_on_blocks
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.schema_merge import find_observed_columns, merge_schemas
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.input_checks import check_k


class PartitionReader(Protocol):
    """Reads a partition as a `Dataset`, under `schema` or else under a schema that it infers."""

    def __call__(
        self, X: Any, y: Any, thread_count: int, schema: Schema | None = None, /, **vectors: Any
    ) -> Dataset: ...


class _PartitionSummary(NamedTuple):
    """What the client needs to know about a partition that was read under its own schema."""

    row_count: int
    schema: Schema
    #: Whether each column has at least one observed value.
    is_observed: NDArray[np.bool_]
    target_class: type[Targets]


class _InspectedPartition(NamedTuple):
    summary: _PartitionSummary
    #: Has a value for each row, so it stays on the worker.
    targets: Targets


def fit_shards(
    partitions: list[Future],
    reader: PartitionReader,
    fit_params: FitParams,
    weighting: Weighting,
    device: str,
) -> Predictor:
    """Fit a sharded predictor on futures of `FitArguments`. Each non-empty partition becomes a shard."""
    distance = fit_params.distance
    _check_distance(distance)
    partitions = list(compress(partitions, compute_map(_has_rows, partitions)))
    if not partitions:
        raise ValueError(Message("X is empty: none of its partitions has a row."))

    # The first pass finds a schema and a target encoding that cover all the partitions. The second applies them.
    row_counts, schema, targets = _merge_partition_metadata(partitions, reader)
    voting_params = VotingParams(check_k(fit_params.k or 1, sum(row_counts), "n_neighbors"), weighting)
    datasets = submit_map(partial(_encode_partition, reader, schema, targets), partitions)
    checksums = compute_map(_compute_dataset_checksum, datasets)

    def map_blocks(function: Callable[[NDArray], Any]) -> list[Any]:
        return compute_map(lambda dataset: function(dataset.X_encoded), datasets)

    def build_predictor(transformer: FeatureTransformer) -> Predictor:
        shards = submit_map(partial(_build_shard, transformer, device), datasets, checksums)
        neighbor_index = NeighborIndex(transformer, ShardedSearcher(shards, row_counts))
        return Predictor(neighbor_index, targets, voting_params, fit_params)

    transformer = fit_transformer_on_blocks(schema, map_blocks, distance)
    predictor = build_predictor(transformer)
    if distance.needs_targets or distance.n_components is not None or schema.has_trend:
        # These steps are learned on the client, which may use all its cores. The shards are then indexed again.
        thread_count = resolve_thread_count(-1)
        dataset = ShardedDataset(predictor)
        transformer = add_learned_steps(transformer, dataset, distance, thread_count, progress=True)
        predictor = build_predictor(transformer)
        if transformer.overfits_training_rows:
            sampler = partial(
                iter_network_folds, transformer, dataset.learning_sample, thread_count=thread_count
            )
            return fit_voting_params(predictor, sampler, thread_count)
    if fit_params.k is None or fit_params.has_prior_vote:
        return fit_voting_params(predictor, ShardedDataset(predictor).sample_folds, thread_count=1)
    return predictor


def _check_distance(distance: DistanceParams) -> None:
    """Raise ValueError if `distance` needs all the rows on one machine."""
    if distance.metric == "precomputed":
        raise ValueError(Message("{@metric=precomputed} does not work on shards. Fit on one machine."))
    if distance.scales_by_quartiles:
        raise ValueError(
            Message(
                "{@scale=} does not work on shards. Use 'standard' or 'range', or fit on one machine.",
                scale=distance.scale,
            )
        )


def _merge_partition_metadata(
    partitions: list[Future], reader: PartitionReader
) -> tuple[list[int], Schema, Targets]:
    """Return each partition's row count, the merged schema, and the merged targets, which hold only totals."""
    inspected = submit_map(partial(_inspect_partition, reader), partitions)
    summaries: list[_PartitionSummary] = compute_map(lambda partition: partition.summary, inspected)
    schema = merge_schemas(
        [summary.schema for summary in summaries], [summary.is_observed for summary in summaries]
    )

    def map_targets(function: Callable[[Any], Any]) -> list[Any]:
        return compute_map(lambda partition: function(partition.targets), inspected)

    targets = summaries[0].target_class.merge_partitions(map_targets)
    return [summary.row_count for summary in summaries], schema, targets


def _has_rows(arguments: FitArguments) -> bool:
    # A partition with targets and no rows is kept, so that reading it reports the mismatch.
    return len(arguments["X"]) > 0 or len(arguments["y"]) > 0


def _read_partition(reader: PartitionReader, arguments: FitArguments, schema: Schema | None) -> Dataset:
    thread_count = 1
    return reader(
        arguments["X"],
        arguments["y"],
        thread_count,
        schema,
        groups=arguments.get("groups"),
        times=arguments.get("times"),
    )


def _inspect_partition(reader: PartitionReader, arguments: FitArguments) -> _InspectedPartition:
    dataset = _read_partition(reader, arguments, schema=None)
    require_dense_matrix(dataset.X_encoded, Message("A sharded model"))
    if dataset.targets.is_multioutput:
        raise ValueError(Message("Shards do not support several label columns. Fit on one machine."))
    is_observed = find_observed_columns(dataset.schema, dataset.X_encoded)
    summary = _PartitionSummary(len(dataset), dataset.schema, is_observed, type(dataset.targets))
    return _InspectedPartition(summary, dataset.targets)


def _encode_partition(
    reader: PartitionReader, schema: Schema, merged_targets: Targets, arguments: FitArguments
) -> Dataset:
    """Read one partition under the merged `schema`, with the class codes of `merged_targets`."""
    dataset = _read_partition(reader, arguments, schema)
    return Dataset(
        schema, dataset.X_encoded, dataset.targets.recode_like(merged_targets), dataset.constraints
    )


def _compute_dataset_checksum(dataset: Dataset) -> str:
    return compute_checksum({"cells": dataset.X_encoded, **dataset.targets.get_row_arrays()})


def _build_shard(transformer: FeatureTransformer, device: str, dataset: Dataset, checksum: str) -> Predictor:
    """Index one partition.

    If a worker is lost, Dask runs this again on rows that it reads from the source again. `checksum` ensures that they
    are the rows that were fitted.
    """
    if _compute_dataset_checksum(dataset) != checksum:
        raise RuntimeError(
            Message(
                "A lost shard was rebuilt, but its source has changed since the fit. Fit the model again."
            )
        )
    return make_shard(transformer, dataset.X_encoded, dataset.targets, device, dataset.constraints)
