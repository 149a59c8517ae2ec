"""The `Searcher` for training rows that stay on Dask's workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from math import ceil
from typing import Any, NoReturn

import numpy as np
from dask.delayed import Delayed, delayed
from distributed import Future
from numpy.typing import NDArray

from vizinho.distributed.client import compute_map, iter_results
from vizinho.distributed.merging import NearestSearch, NeighborArrays, ShardSearch, TieGroupSearch
from vizinho.i18n.messages import Message
from vizinho.jit.threads import make_slices
from vizinho.prediction.metadata import FitParams, SplitConstraints
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.searcher import Queries, TieGroupConsumer
from vizinho.search.tie_groups import SparseVotes

#: Limit on queries times ranks in one batch, which keeps each shard's result within some tens of megabytes.
MAX_RESULT_SIZE = 1 << 19
#: Smaller batches of queries would cost more to schedule than to search.
_MIN_BATCH_SIZE = 64
_MAX_BATCH_SIZE = 4096
#: Number of results that one task merges. A tree of merges avoids one worker collecting those of every shard.
_MERGE_FAN_IN = 8


def make_shard(
    transformer: FeatureTransformer,
    X_encoded: NDArray,
    targets: Targets,
    device: str,
    constraints: SplitConstraints | None = None,
) -> Predictor:
    """Index some training rows under the full table's `transformer`.

    A shard is searched but never votes, so its voting and fit parameters are placeholders.
    """
    neighbor_index = NeighborIndex.build(transformer, X_encoded, thread_count=1, device=device)
    voting_params = VotingParams(1, "uniform")
    fit_params = FitParams(DistanceParams(), 1)
    return Predictor(neighbor_index, targets, voting_params, fit_params, constraints=constraints)


class RemoteSearcher(ABC):
    """Implements the `Searcher` protocol from results that are merged across shards."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def run_search(self, queries: Queries, search: ShardSearch) -> Iterable[tuple[slice, Any]]:
        """Return each batch's slice of `queries`, with its result of `search` merged across all shards."""

    def find_nearest(self, queries: Queries, k: int, thread_count: int) -> NeighborArrays:
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), np.intp)
        for batch, result in self.run_search(queries, NearestSearch(k)):
            distances[batch], indices[batch] = result
        return distances, indices

    def prepare_votes(self, votes: SparseVotes) -> None:
        """Do nothing: each shard prepares the votes of its own rows."""
        return

    def find_tie_groups(
        self, queries: Queries, rank_count: int, votes: None, consume: TieGroupConsumer, thread_count: int
    ) -> None:
        for batch, tie_groups in self.run_search(queries, TieGroupSearch(rank_count)):
            consume(np.arange(batch.start, batch.stop), tie_groups)


class ShardedSearcher(RemoteSearcher):
    """Searches the shards that the futures `shards` hold, which have `row_counts` rows.

    The futures must be the results of tasks, not scattered data, so that Dask can rebuild a lost shard.
    """

    def __init__(self, shards: list[Future], row_counts: list[int]) -> None:
        self.shards = shards
        self.row_counts = row_counts
        self.row_offsets = list(accumulate(row_counts[:-1], initial=0))
        self.client = shards[0].client
        # Wait for the shards, so that an error in one is raised now rather than at the first query.
        self.map_shards(len)

    def __len__(self) -> int:
        return sum(self.row_counts)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            Message(
                "A sharded model's rows are on the workers, so it cannot be pickled. Use its save method."
            )
        )

    def map_shards[Result](self, function: Callable[..., Result], *args: Sequence[Any]) -> list[Result]:
        """Run `function(shard, *items)` on each shard's worker, with the matching items of `args`."""
        return compute_map(function, self.shards, *args)

    def build_search_graph(self, queries: Delayed, search: ShardSearch) -> Delayed:
        """Return the delayed result of `search` for `queries`, merged across all shards."""
        results = [
            delayed(partial(search.search_shard, row_offset))(shard, queries)
            for shard, row_offset in zip(self.shards, self.row_offsets, strict=True)
        ]
        while len(results) > 1:
            groups = make_slices(len(results), _MERGE_FAN_IN)
            results = [delayed(search.merge_results)(*results[group]) for group in groups]
        return results[0]

    def run_search(self, queries: Queries, search: ShardSearch) -> Iterator[tuple[slice, Any]]:
        # Submit just enough batches ahead to keep every worker thread busy, so that results do not accumulate.
        cluster_thread_count = max(1, sum(self.client.nthreads().values()))
        prefetch_count = 1 + ceil(cluster_thread_count / len(self.shards))
        batch_size = max(_MIN_BATCH_SIZE, ceil(len(queries) / prefetch_count))
        batch_size = min(batch_size, _MAX_BATCH_SIZE, max(1, MAX_RESULT_SIZE // search.rank_count))

        def submit_batch(batch: slice) -> Future:
            delayed_queries = delayed(queries.take(batch), traverse=False)
            return self.client.compute(self.build_search_graph(delayed_queries, search))

        batches = make_slices(len(queries), batch_size)
        return zip(batches, iter_results(map(submit_batch, batches), prefetch_count), strict=True)
