"""Selects the searcher class for dense rows, sparse rows or precomputed distances.

`sparse` imports SciPy, so it is imported only when needed.
"""

from vizinho.i18n.messages import Message
from vizinho.search.distance import PRECOMPUTED, Metric
from vizinho.search.engine import Engine
from vizinho.search.input_checks import is_sparse
from vizinho.search.local import LocalSearcher
from vizinho.search.precomputed import PrecomputedSearcher
from vizinho.search.searcher import RowMatrix


def build_searcher(
    values: RowMatrix, metric: Metric, thread_count: int, device: str = "cpu"
) -> LocalSearcher:
    """Return a searcher of the validated training rows `values`."""
    if metric.kind != PRECOMPUTED and not is_sparse(values):
        return Engine(values, metric, thread_count, device=device)
    if device != "cpu":
        raise ValueError(Message("Sparse rows and precomputed distances need the CPU: use {@device=cpu}."))
    if metric.kind == PRECOMPUTED:
        return PrecomputedSearcher(values)
    from vizinho.search.sparse import SparseEngine

    return SparseEngine(values, metric, thread_count)


def match_sparsity(queries: RowMatrix, training_rows: RowMatrix, name: str) -> RowMatrix:
    """Return the validated `queries` as a sparse matrix if `training_rows` is sparse, and as an array otherwise."""
    if is_sparse(queries) == is_sparse(training_rows):
        return queries
    if is_sparse(queries):
        return queries.toarray()
    from vizinho.search.sparse import as_sparse_rows

    return as_sparse_rows(queries, name)
