"""Selection of neighbours from a full distance matrix. Small searches use it until the filters are compiled."""

import numpy as np
from numpy.typing import NDArray

from vizinho.search.distance import MIN_ABS_VALUE, compute_tie_keys
from vizinho.search.filters.normalization import TIE_TOLERANCE
from vizinho.search.input_checks import is_sparse
from vizinho.search.refine import SearchResult, sort_neighbors
from vizinho.search.searcher import RowMatrix

# Approximate costs of a brute-force search, in CPU cycles.
_CYCLES_PER_CALL = 3e5
_CYCLES_PER_PAIR = 50  # In addition to the cycles for each column.
_CYCLES_PER_NEIGHBOR = 500
_CYCLES_PER_EXPONENTIATION = 50

#: Far fewer cycles than compilation takes, because the compiled kernels are cached for all later processes.
_DEFAULT_BUDGET_CYCLES = 2e9


class CycleBudget:
    """The CPU cycles that a process may spend on brute-force searches before it compiles the filters."""

    def __init__(self, remaining_cycles: float = _DEFAULT_BUDGET_CYCLES) -> None:
        self.remaining_cycles = remaining_cycles

    def charge_search(self, query_count: int, shape: tuple[int, ...], k: int, power: float) -> bool:
        """Subtract the cost of searching training rows of `shape`, and return whether the budget covered it.

        A radius search has `k=0`, and is assumed to return every row.
        """
        row_count, feature_count = shape
        column_cycles = 1 if power in (1, 2, np.inf) else _CYCLES_PER_EXPONENTIATION
        pair_cycles = _CYCLES_PER_PAIR + feature_count * column_cycles
        neighbor_count = k if k else row_count
        query_cycles = row_count * pair_cycles + neighbor_count * _CYCLES_PER_NEIGHBOR
        self.remaining_cycles -= _CYCLES_PER_CALL + query_count * query_cycles
        return self.remaining_cycles > 0


BRUTE_FORCE_BUDGET = CycleBudget()


def select_neighbors(matrix: RowMatrix, k: int, radii: NDArray) -> SearchResult:
    """Return each query's `k` nearest rows (all rows if `k` is 0) within its radius, including ties.

    `matrix` holds distances, with shape (query_count, row_count). If it is sparse, only its stored entries count.
    """
    query_count, row_count = matrix.shape
    if is_sparse(matrix):
        query_indices = np.repeat(np.arange(query_count), np.diff(matrix.indptr))
        row_indices = matrix.indices
        values = matrix.data
    else:
        cutoffs = np.minimum(radii, np.partition(matrix, k - 1)[:, k - 1]) if k else radii
        max_tied_distances = cutoffs * (1 + TIE_TOLERANCE) + MIN_ABS_VALUE
        query_indices, row_indices = np.nonzero(matrix <= max_tied_distances[:, None])
        values = matrix[query_indices, row_indices]

    # Pack the entries into rectangular arrays. Padding has the largest index, so that it also sorts after rows at
    # an infinite distance.
    padding_index = row_count
    positions = np.arange(len(query_indices)) - np.searchsorted(query_indices, query_indices)
    shape = (query_count, max(k, positions.max(initial=0) + 1))
    distances = np.full(shape, np.inf)
    indices = np.full(shape, padding_index, np.int32)
    distances[query_indices, positions] = values + 0.0  # Converts -0.0 to 0.0.
    indices[query_indices, positions] = row_indices
    distances, indices = sort_neighbors(distances, indices)

    cutoffs = np.minimum(radii, distances[:, k - 1]) if k else radii
    cutoff_keys = compute_tie_keys(cutoffs)
    is_neighbor = (compute_tie_keys(distances) <= cutoff_keys[:, None]) & (indices != padding_index)
    return SearchResult(distances, indices, is_neighbor.sum(axis=1, dtype=np.int32))
