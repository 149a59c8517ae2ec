"""Search in a precomputed distance matrix. Each query is a row of distances to the training rows."""

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.jit.threads import run_in_chunks
from vizinho.search.brute_force import select_neighbors
from vizinho.search.input_checks import is_sparse
from vizinho.search.local import LocalSearcher, ResultCallback
from vizinho.search.refine import SearchResult
from vizinho.search.searcher import Queries, RowMatrix, TieGroupConsumer
from vizinho.search.tie_groups import NO_EXCLUSIONS, PointVotes, iter_tie_groups


class PrecomputedSearcher(LocalSearcher):
    """Searches precomputed distances. A sparse matrix is a graph, in which only stored entries are neighbours."""

    def __init__(self, values: RowMatrix) -> None:
        if values.shape[0] != values.shape[1]:
            raise ValueError(
                Message(
                    "Precomputed distances must be a square matrix at fit, not of shape {shape}.",
                    shape=values.shape,
                )
            )
        _check_non_negative(values)
        self.values = values

    @property
    def max_neighbor_count(self) -> int:
        return int(np.diff(self.values.indptr).min()) if is_sparse(self.values) else len(self)

    def find_tie_groups_within(
        self,
        queries: Queries,
        radius: float,
        votes: PointVotes,
        consumer: TieGroupConsumer,
        thread_count: int,
    ) -> NDArray[np.intp]:
        """Extend the base method for queries that have no edge in a graph.

        The caller cannot fall back on their nearest neighbour, so they get empty tie groups and are not returned.
        """
        outlier_indices = super().find_tie_groups_within(queries, radius, votes, consumer, thread_count)
        if not is_sparse(queries.points):
            return outlier_indices

        self_edge_count = 0 if queries.excluded_indices is None else 1
        is_isolated = np.diff(queries.points.indptr)[outlier_indices] <= self_edge_count
        isolated_indices = outlier_indices[is_isolated]
        isolated_count = len(isolated_indices)
        empty_result = SearchResult(
            distances=np.empty((isolated_count, 1)),
            indices=np.empty((isolated_count, 1), np.int32),
            counts=np.zeros(isolated_count, np.int32),
        )
        for batch, groups in iter_tie_groups(empty_result, votes, 1, NO_EXCLUSIONS):
            consumer(isolated_indices[batch], groups)
        return outlier_indices[~is_isolated]

    def _search_points(
        self, queries: Queries, k: int, radius: float | NDArray, on_result: ResultCallback, thread_count: int
    ) -> None:
        matrix = queries.points
        _check_non_negative(matrix)
        k = min(k, len(self))
        radii = np.full(len(queries), radius, np.float64)
        entry_counts = np.diff(matrix.indptr) if is_sparse(matrix) else np.array([len(self)])
        if entry_counts.min(initial=k) < k:
            raise ValueError(
                Message(
                    "The precomputed graph has only {neighbor_count} neighbours for some row, and {k} are needed, "
                    "counting a training row itself. Build the graph with more neighbours.",
                    neighbor_count=entry_counts.min(),
                    k=k,
                )
            )

        def search_chunk(chunk: slice) -> None:
            on_result(np.arange(chunk.start, chunk.stop), select_neighbors(matrix[chunk], k, radii[chunk]))

        run_in_chunks(search_chunk, len(queries), entry_counts.max(initial=1), thread_count)


def _check_non_negative(matrix: RowMatrix) -> None:
    values = matrix.data if is_sparse(matrix) else matrix
    if values.min(initial=0) < 0:
        raise ValueError(Message("Negative values in data: precomputed distances must be at least 0."))
