"""`NeighborIndex`: a fitted transformer with its searchable training rows. It has no targets."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.preprocessing.array_checks import State
from vizinho.preprocessing.encoded_rows import get_matrix_arrays, require_dense_matrix
from vizinho.preprocessing.input_rows import INDICES_ARRAY_NAME, InputRows
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.schema import DEFAULT_MODEL_NAME
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.distance import PRECOMPUTED
from vizinho.search.factory import build_searcher, match_sparsity
from vizinho.search.input_checks import check_k
from vizinho.search.local import LocalSearcher
from vizinho.search.searcher import Queries, Searcher


class LocalRows(NamedTuple):
    """Training rows that are in the memory of this process."""

    X_encoded: NDArray
    #: The transformed training rows, from which leave-one-out queries are taken.
    training_queries: Queries
    #: The same object as `NeighborIndex.searcher`, with the type that has the local-only methods.
    searcher: LocalSearcher


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """Finds the nearest training rows of a table's rows under the distance of `transformer`."""

    transformer: FeatureTransformer
    searcher: Searcher
    #: None if the training rows are sharded across Dask workers.
    local_rows: LocalRows | None = None
    #: Maps the indices that `searcher` returns to row indices in the user's table. None if they are the same, which
    #: is the case unless rows with a sample weight of 0 were excluded from the search.
    input_rows: InputRows | None = None

    @classmethod
    def build(
        cls,
        transformer: FeatureTransformer,
        X_encoded: NDArray,
        thread_count: int,
        device: str = "cpu",
        input_rows: InputRows | None = None,
    ) -> Self:
        """Transform and index the training rows. `X_encoded` is not copied, and must not be modified afterwards."""
        is_complete = not transformer.statistics.has_missing.any()
        training_queries = transformer.transform(X_encoded, thread_count, assume_complete=is_complete)
        searcher = build_searcher(training_queries.points, transformer.metric, thread_count, device)
        return cls(transformer, searcher, LocalRows(X_encoded, training_queries, searcher), input_rows)

    def __len__(self) -> int:
        return len(self.searcher)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows without the searcher, whose memory layout is specific to one CPU."""
        if self.local_rows is None:
            return NeighborIndex, (self.transformer, self.searcher)
        return _rebuild_index, (self.transformer, self.X_encoded, self.local_searcher.device, self.input_rows)

    @property
    def X_encoded(self) -> NDArray:
        return self._require_local_rows().X_encoded

    @property
    def X_input_encoded(self) -> NDArray:
        """The encoded rows of the user's table, including those that are not indexed."""
        return self.X_encoded if self.input_rows is None else self.input_rows.X_encoded

    @property
    def input_row_count(self) -> int:
        """The number of rows in the user's table."""
        return len(self) if self.input_rows is None else len(self.input_rows.X_encoded)

    @property
    def local_searcher(self) -> LocalSearcher:
        """`searcher`, for operations that shards do not support. Raises ValueError if the rows are sharded."""
        return self._require_local_rows().searcher

    def to_input_indices(self, indices: NDArray) -> NDArray[np.intp]:
        """Convert `indices` of indexed rows to indices in the user's table."""
        return indices if self.input_rows is None else self.input_rows.indices[indices]

    def make_queries(
        self,
        X: TableLike | None,
        thread_count: int,
        model_name: str = DEFAULT_MODEL_NAME,
        *,
        quiet: bool = False,
    ) -> Queries:
        """Encode and transform the user's table `X`. For None, return a leave-one-out query for each input row.

        Error messages mention `model_name`. `quiet` suppresses `UnseenLevelWarning`.
        """
        if X is None:
            return self._make_input_queries(thread_count)
        schema = self.transformer.schema
        X_encoded, has_missing = schema.encode(InputTable(X), thread_count, model_name, quiet=quiet)
        if not self._is_precomputed:
            training_rows = None if self.local_rows is None else self.local_rows.X_encoded
            X_encoded = match_sparsity(X_encoded, training_rows, "X")
        return self.transformer.transform(X_encoded, thread_count, assume_complete=not has_missing)

    def make_leave_one_out_queries(self, row_indices: NDArray | None = None) -> Queries:
        """Return training rows (by default all) as queries, each of which excludes itself from its neighbors."""
        training_queries = self._require_local_rows().training_queries
        if row_indices is None:
            queries = training_queries.take(slice(None))
            queries.excluded_indices = np.arange(len(self))
        else:
            queries = training_queries.take(row_indices)
            queries.excluded_indices = row_indices
        return queries

    def count_available_neighbors(self, queries: Queries) -> int:
        """Return the number of training rows that can be neighbors of each query."""
        return len(self) if queries.excluded_indices is None else len(self) - 1

    def check_n_neighbors(self, queries: Queries, k: object) -> int:
        """Return `k` as an integer, or raise a ValueError if `queries` cannot have that many neighbors."""
        return check_k(k, len(self), "n_neighbors", exclude_self=queries.excluded_indices is not None)

    def kneighbors(
        self, queries: Queries, k: int, thread_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the distances and indices of the nearest training rows, each of shape (queries, k)."""
        return self.searcher.find_nearest(queries, self.check_n_neighbors(queries, k), thread_count)

    def get_state(self) -> State:
        """Return the model file's entries. The searcher is omitted, because it is specific to one CPU."""
        record, arrays = self.transformer.get_state()
        if self.local_rows is not None:
            arrays |= get_matrix_arrays(self.X_input_encoded)
        if self.input_rows is not None:
            arrays[INDICES_ARRAY_NAME] = self.input_rows.indices.astype(np.int64)
        return record, arrays

    def require_dense_rows(self, operation: str) -> None:
        """Raise a ValueError that names `operation` unless the training rows are a dense matrix of features."""
        self.require_features(operation)
        require_dense_matrix(self.X_encoded, operation)

    def require_features(self, operation: str) -> None:
        """Raise a ValueError that names `operation` if the training data is a precomputed distance matrix."""
        if self._is_precomputed:
            raise ValueError(
                Message(
                    "{operation} needs the rows themselves, not precomputed distances.", operation=operation
                )
            )

    @property
    def _is_precomputed(self) -> bool:
        return self.transformer.metric_spec.kind == PRECOMPUTED

    def _make_input_queries(self, thread_count: int) -> Queries:
        if self.input_rows is None:
            return self.make_leave_one_out_queries()
        queries = self.transformer.transform(self.input_rows.X_encoded, thread_count)
        queries.excluded_indices = self.input_rows.invert_indices()
        return queries

    def _require_local_rows(self) -> LocalRows:
        if self.local_rows is None:
            raise ValueError(
                Message(
                    "This needs the training rows on one machine. A sharded model can predict, give "
                    "probabilities and neighbours for the queries that you pass, and save itself."
                )
            )
        return self.local_rows


def get_neighbor_index(fitted: Any) -> NeighborIndex:
    """Return `fitted` if it is a `NeighborIndex`, and otherwise the one that it wraps."""
    return fitted if isinstance(fitted, NeighborIndex) else fitted.neighbors


def _rebuild_index(
    transformer: FeatureTransformer, X_encoded: NDArray, device: str, input_rows: InputRows | None = None
) -> NeighborIndex:
    return NeighborIndex.build(transformer, X_encoded, resolve_thread_count(-1), device, input_rows)
