"""Lazy results for a Dask collection of queries. Each partition goes through the model's in-memory method.

A task must not wait for other tasks, so it cannot search a sharded model's shards itself. For such a model the graph
has three stages: encode the queries; search the shards and merge their results; and run the in-memory method with a
searcher that replays the merged result.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

from vizinho.distributed.merging import ShardSearch
from vizinho.distributed.partitions import get_partitions
from vizinho.distributed.searcher import MAX_RESULT_SIZE, RemoteSearcher, ShardedSearcher
from vizinho.prediction.outlier_factor import OutlierModel
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.search.searcher import Queries

type Model = Predictor | NeighborIndex | OutlierModel
#: Takes a model and a table in memory. Returns an array, or a tuple or list of arrays, with one row for each query.
type QueryMethod = Callable[[Any, Any], Any]

#: Assumed size of a partition whose length is unknown.
_DEFAULT_PARTITION_SIZE = 250_000


class _ReplaySearcher(RemoteSearcher):
    """Returns a `result` that other tasks computed, and records the search that was requested."""

    requested_search: ShardSearch

    def __init__(self, row_count: int, result: object = None) -> None:
        self.row_count = row_count
        self.result = result

    def __len__(self) -> int:
        return self.row_count

    def run_search(self, queries: Queries, search: ShardSearch) -> Iterable[tuple[slice, Any]]:
        self.requested_search = search
        if len(queries) == 0:
            return []
        return [(slice(0, len(queries)), self.result)]


def make_delayed_model(model: Model) -> Delayed:
    """Wrap `model` as a task that unpickles it.

    Unpickling builds the search index. Sending bytes stops the scheduler from doing that when it reads the graph.
    """
    return delayed(cloudpickle.loads)(cloudpickle.dumps(model))


def map_partitions(model: Model, X: Any, method: QueryMethod) -> Any:
    """Return `method(model, X)` for the Dask collection `X`, with lazy Dask arrays in place of NumPy arrays."""
    partitions = get_partitions(X)
    row_counts: Sequence[float]
    results: list[Any]
    if isinstance(X, da.Array):
        row_counts = X.chunks[0]
        X_empty = np.empty((0, *X.shape[1:]), X.dtype)
    else:
        row_counts = [np.nan] * len(partitions)
        X_empty = make_meta(X)

    # Querying zero rows raises any error about the columns at once, and gives the results' dtypes and shapes.
    if isinstance(model, Predictor) and isinstance(model.neighbors.searcher, ShardedSearcher):
        searcher = model.neighbors.searcher
        recorder = _ReplaySearcher(len(searcher))
        model = _replace_searcher(model, recorder)
        # This call also sets `recorder.requested_search`.
        meta = method(model, X_empty)
        delayed_model = make_delayed_model(model)
        results = [
            _query_shards(searcher, recorder.requested_search, delayed_model, method, partition, row_count)
            for partition, row_count in zip(partitions, row_counts, strict=True)
        ]
    else:
        meta = method(model, X_empty)
        delayed_model = make_delayed_model(model)
        results = [delayed(method)(delayed_model, partition) for partition in partitions]

    if isinstance(meta, tuple | list):
        return type(meta)(
            _build_dask_array([result[index] for result in results], row_counts, item_meta)
            for index, item_meta in enumerate(meta)
        )
    return _build_dask_array(results, row_counts, meta)


def _build_dask_array(blocks: list[Delayed], row_counts: Sequence[float], meta: NDArray) -> da.Array:
    arrays = [
        da.from_delayed(block, (row_count, *meta.shape[1:]), meta=meta)
        for block, row_count in zip(blocks, row_counts, strict=True)
    ]
    return da.concatenate(arrays)


def _query_shards(
    searcher: ShardedSearcher,
    search: ShardSearch,
    model: Delayed,
    method: QueryMethod,
    partition: Delayed,
    row_count: float,
) -> Delayed:
    """Build the graph for one partition of queries, in batches that bound the size of each shard's result."""
    if math.isnan(row_count):
        row_count = _DEFAULT_PARTITION_SIZE
    batch_count = math.ceil(max(1, row_count) * search.rank_count / MAX_RESULT_SIZE)
    apply_method = delayed(partial(_apply_with_search_result, method))
    results = []
    for batch_index in range(batch_count):
        batch = delayed(_get_batch)(partition, batch_index, batch_count)
        search_result = searcher.build_search_graph(delayed(_make_queries)(model, batch), search)
        results.append(apply_method(model, batch, search_result))
    return delayed(_concatenate_results)(*results)


def _replace_searcher(model: Predictor, searcher: RemoteSearcher) -> Predictor:
    return replace(model, neighbors=NeighborIndex(model.transformer, searcher))


def _get_batch(partition: Any, batch_index: int, batch_count: int) -> Any:
    """Return the rows of one of `batch_count` nearly equal parts of `partition`."""
    start = len(partition) * batch_index // batch_count
    stop = len(partition) * (batch_index + 1) // batch_count
    return getattr(partition, "iloc", partition)[start:stop]


def _make_queries(model: Predictor, batch: Any) -> Queries:
    # `_apply_with_search_result` encodes the batch again, and emits its warnings.
    return model.make_queries(batch, thread_count=1, quiet=True)


def _apply_with_search_result(
    method: QueryMethod, model: Predictor, batch: Any, search_result: object
) -> Any:
    return method(_replace_searcher(model, _ReplaySearcher(len(model), search_result)), batch)


def _concatenate_results(*results: Any) -> NDArray | tuple[NDArray, ...]:
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return np.concatenate(results)
