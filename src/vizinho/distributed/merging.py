"""The searches that run on each shard, and how their results merge into the result of a single search."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.predictor import Predictor
from vizinho.search.refine import sort_neighbors
from vizinho.search.searcher import Queries
from vizinho.search.tie_groups import TieGroups, merge_tie_groups, stack_tie_groups, sum_votes

#: Distances and row indices, each of shape (n_queries, n_neighbors).
type NeighborArrays = tuple[NDArray[np.float64], NDArray[np.intp]]
type ShardSearch = NearestSearch | TieGroupSearch

#: Dask schedules one task for each of a worker's threads, so a task starts no threads of its own.
_TASK_THREAD_COUNT = 1


@dataclass(frozen=True)
class NearestSearch:
    """A search for the distances and indices of the `rank_count` nearest rows."""

    rank_count: int

    def search_shard(self, row_offset: int, shard: Predictor, queries: Queries) -> NeighborArrays:
        """Search a shard whose first row has index `row_offset` in the full table."""
        searcher = shard.neighbors.local_searcher
        distances, indices = searcher.find_nearest(
            queries, min(self.rank_count, len(searcher)), _TASK_THREAD_COUNT
        )
        return distances, indices + row_offset

    def merge_results(self, *results: NeighborArrays) -> NeighborArrays:
        distances = np.hstack([distances for distances, _ in results])
        indices = np.hstack([indices for _, indices in results])
        return sort_neighbors(distances, indices, self.rank_count)


@dataclass(frozen=True)
class TieGroupSearch:
    """A search for the tie groups that cover the first `rank_count` ranks. With no queries, the result is None."""

    rank_count: int

    def search_shard(self, row_offset: int, shard: Predictor, queries: Queries) -> TieGroups | None:
        """Search a shard whose first row has index `row_offset` in the full table."""
        searcher = shard.neighbors.local_searcher
        if queries.excluded_indices is not None:
            local_indices = queries.excluded_indices - row_offset
            is_in_shard = (local_indices >= 0) & (local_indices < len(searcher))
            # -1 excludes no row, for a query whose own row is in another shard.
            queries = replace(queries, excluded_indices=np.where(is_in_shard, local_indices, -1))

        batches: list[tuple[NDArray[np.intp], TieGroups]] = []

        def collect_batch(query_indices: NDArray[np.intp], tie_groups: TieGroups) -> None:
            batches.append((query_indices, tie_groups))

        searcher.find_tie_groups(
            queries, self.rank_count, shard.prepared_votes, collect_batch, _TASK_THREAD_COUNT
        )
        return _concatenate_in_query_order(batches) if batches else None

    def merge_results(self, *results: TieGroups | None) -> TieGroups | None:
        tie_groups = [result for result in results if result is not None]
        return merge_tie_groups(tie_groups) if tie_groups else None


def _concatenate_in_query_order(batches: list[tuple[NDArray[np.intp], TieGroups]]) -> TieGroups:
    """Concatenate `(query_indices, tie_groups)` batches, which the searcher produces in any order."""
    order = np.argsort(np.concatenate([query_indices for query_indices, _ in batches]))
    distances, sizes, votes = stack_tie_groups([tie_groups for _, tie_groups in batches])
    # There is one sparse vote vector for each query and rank. `sum_votes` with one vector in each sum reorders them.
    vector_order = np.arange(sizes.size, dtype=np.int32).reshape(sizes.shape)[order].ravel()
    sorted_votes = sum_votes(votes, np.arange(sizes.size + 1), vector_order, len(votes.indices))
    return TieGroups(distances[order], sizes[order], sorted_votes)
