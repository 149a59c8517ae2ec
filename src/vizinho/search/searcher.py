"""The `Searcher` protocol, which in-memory and distributed searches both implement, and its input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vizinho.search.duplicates import label_unique_rows
from vizinho.search.input_checks import is_sparse
from vizinho.search.tie_groups import SparseVotes, TieGroups

#: A 2-D array or a sparse matrix. SciPy has no type annotations, so their union would also be `Any`.
type RowMatrix = Any
#: Receives the indices of a batch of queries and its tie groups. Batches arrive in any order, and from any thread.
type TieGroupConsumer = Callable[[NDArray[np.intp], TieGroups], object]


@dataclass(slots=True)
class Queries:
    """The query points of a search. The first axis of each array is the query."""

    points: RowMatrix
    #: An additional term in the distance to every training row; see `QueryPoints`.
    extra_differences: NDArray[np.float64] | None = None
    #: Whether the query has no observed value. Such a query gets no votes.
    is_empty: NDArray[np.bool_] | None = None
    #: The training row that must not be a neighbour of the query, or -1. It is used for leave-one-out.
    excluded_indices: NDArray[np.intp] | None = None
    #: The prediction of a learned metric or a trend in time for each target. The neighbours' residuals are added to it.
    trend: NDArray[np.float64] | None = None
    #: The encoded rows from which the points were computed. The search ignores them.
    X_encoded: RowMatrix = None

    def __len__(self) -> int:
        return len(self.points)

    def take(self, selection: NDArray | slice) -> "Queries":
        """Return the queries in `selection`."""

        def take_optional(array: NDArray | None) -> NDArray | None:
            return None if array is None else array[selection]

        return Queries(
            self.points[selection],
            take_optional(self.extra_differences),
            take_optional(self.is_empty),
            take_optional(self.excluded_indices),
            take_optional(self.trend),
            take_optional(self.X_encoded),
        )

    def drop_duplicates(self) -> "tuple[Queries, NDArray[np.int32] | slice]":
        """Return the unique queries, and an index that maps results for them back to all the queries."""
        if self.excluded_indices is not None or is_sparse(self.points) or len(self) < 2:
            return self, slice(None)
        extra_arrays = [
            array for array in (self.extra_differences, self.is_empty, self.trend) if array is not None
        ]
        rows = np.column_stack([self.points, *extra_arrays]) if extra_arrays else self.points
        labels = label_unique_rows(np.ascontiguousarray(rows))
        if labels[-1] == len(self) - 1:  # Every query is unique.
            return self, slice(None)
        _, first_indices = np.unique(labels, return_index=True)
        return self.take(first_indices), labels


class Searcher(Protocol):
    """Exact search among a set of training rows."""

    def __len__(self) -> int:
        """Return the number of training rows."""

    def find_nearest(
        self, queries: Queries, k: int, thread_count: int, /
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the distances and indices of the `k` nearest rows, each of shape (query_count, k)."""

    def prepare_votes(self, row_votes: SparseVotes, /) -> Any:
        """Convert one vote vector for each row to the implementation's format for `find_tie_groups`."""

    def find_tie_groups(
        self, queries: Queries, rank_count: int, votes: Any, consumer: TieGroupConsumer, thread_count: int, /
    ) -> None:
        """Pass to `consumer` the tie groups that cover each query's first `rank_count` ranks."""
