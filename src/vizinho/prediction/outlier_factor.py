"""The local outlier factor (Breunig et al., 2000): the density of a row's neighbours, relative to its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_array
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.distance import compute_tie_keys
from vizinho.search.duplicates import label_unique_rows
from vizinho.search.input_checks import check_k
from vizinho.search.local import WeightedNeighbors
from vizinho.search.searcher import Queries

#: `fit` caches the neighbours between its passes if there are at most this factor * k * rows. Ties can exceed that.
_CACHE_SIZE_FACTOR = 4

_BatchConsumer = Callable[[WeightedNeighbors], object]


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """A fitted local outlier factor. Each array has one entry for each training row."""

    neighbors: NeighborIndex
    k: int
    #: The distance to the k-th neighbour, made positive and finite.
    k_distances: NDArray[np.float64]
    #: The mean reachability distance to the k neighbours, which is the inverse of the local density.
    mean_reachabilities: NDArray[np.float64]
    outlier_factors: NDArray[np.float64]
    #: Rows with a larger factor are outliers.
    threshold: float = 1.5

    @classmethod
    def fit(cls, neighbors: NeighborIndex, k: int, thread_count: int) -> Self:
        """Fit in three passes over the neighbours: k-distances, then mean reachabilities, then outlier factors."""
        search = _CachedSearch(neighbors, k, thread_count)
        k_distances = _compute_k_distances(neighbors, search, k, thread_count)
        model = cls(neighbors, k, k_distances, np.zeros(len(neighbors)), np.zeros(len(neighbors)))

        def store_reachabilities(batch: WeightedNeighbors) -> None:
            model.mean_reachabilities[batch.query_indices] = model._compute_mean_reachabilities(batch)

        def store_factors(batch: WeightedNeighbors) -> None:
            model.outlier_factors[batch.query_indices] = model._compute_batch_factors(batch)

        search.visit_batches(store_reachabilities)
        search.visit_batches(store_factors)
        return model

    def __len__(self) -> int:
        return len(self.neighbors)

    @property
    def transformer(self) -> FeatureTransformer:
        return self.neighbors.transformer

    def compute_outlier_factors(self, queries: Queries, thread_count: int) -> NDArray[np.float64]:
        """Compute the outlier factor of each query."""
        factors = np.empty(len(queries))

        def store_factors(batch: WeightedNeighbors) -> None:
            factors[batch.query_indices] = self._compute_batch_factors(batch)

        self.neighbors.local_searcher.find_weighted_neighbors(queries, self.k, store_factors, thread_count)
        return factors

    def compute_feature_contributions(
        self, queries: Queries, X_encoded: NDArray, thread_count: int
    ) -> NDArray[np.float64]:
        """Compute each feature's fraction of the distances from each query to its neighbours.

        `X_encoded` holds the rows that `queries` were made from. The result has its shape.
        """
        contributions = np.zeros(X_encoded.shape)

        def add_contributions(batch: WeightedNeighbors) -> None:
            query_indices = batch.query_indices[batch.batch_positions]
            X_neighbors = self.neighbors.X_encoded[batch.indices]
            fractions = self.transformer.compute_contributions(X_encoded[query_indices], X_neighbors)
            weighted_distances = batch.weights * self._get_finite_distances(batch)
            np.add.at(contributions, query_indices, fractions * weighted_distances[:, None])

        self.neighbors.local_searcher.find_weighted_neighbors(
            queries, self.k, add_contributions, thread_count
        )
        totals = contributions.sum(axis=1, keepdims=True)
        return contributions / np.where(totals > 0, totals, 1)

    def get_state(self) -> State:
        """Return the model file's record and arrays."""
        record, arrays = self.neighbors.get_state()
        record = record | {"k": self.k, "threshold": self.threshold}
        arrays = arrays | {
            "k_distances": self.k_distances,
            "reaches": self.mean_reachabilities,
            "factors": self.outlier_factors,
        }
        return record, arrays

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int) -> Callable[[NeighborIndex], Self]:
        """Validate the result of `get_state`, and return a function that builds the model from its `NeighborIndex`."""
        k = check_k(record["k"], row_count, "k", exclude_self=True)
        threshold = float(record["threshold"])
        k_distances = read_saved_array(arrays, "k_distances", row_count)
        mean_reachabilities = read_saved_array(arrays, "reaches", row_count)
        outlier_factors = read_saved_array(arrays, "factors", row_count)
        check_saved(mean_reachabilities.min() > 0, "reaches")
        return lambda neighbors: cls(
            neighbors, k, k_distances, mean_reachabilities, outlier_factors, threshold
        )

    def _get_finite_distances(self, batch: WeightedNeighbors) -> NDArray[np.float64]:
        """Return the distances, with the largest k-distance for rows that share no observed feature."""
        is_infinite = np.isinf(batch.distances)
        if is_infinite.any():
            return np.where(is_infinite, self.k_distances.max(), batch.distances)
        return batch.distances

    def _compute_mean_reachabilities(self, batch: WeightedNeighbors) -> NDArray[np.float64]:
        reachabilities = np.maximum(self._get_finite_distances(batch), self.k_distances[batch.indices])
        return self._average_over_neighbors(batch, reachabilities)

    def _compute_batch_factors(self, batch: WeightedNeighbors) -> NDArray[np.float64]:
        neighbor_densities = self._average_over_neighbors(batch, 1 / self.mean_reachabilities[batch.indices])
        return self._compute_mean_reachabilities(batch) * neighbor_densities

    def _average_over_neighbors(self, batch: WeightedNeighbors, values: NDArray) -> NDArray[np.float64]:
        return np.bincount(batch.batch_positions, batch.weights * values, len(batch.query_indices)) / self.k


class _CachedSearch:
    """The leave-one-out search of the training rows, replayed from memory if its results fit there."""

    def __init__(self, neighbors: NeighborIndex, k: int, thread_count: int) -> None:
        self._neighbors = neighbors
        self._k = k
        self._thread_count = thread_count
        self._queries = neighbors.make_leave_one_out_queries()
        self._cached_batches: list[WeightedNeighbors] = []
        self._remaining_capacity = _CACHE_SIZE_FACTOR * k * len(neighbors)

    def visit_batches(self, consume_batch: _BatchConsumer) -> None:
        """Call `consume_batch` on batches that cover each training row once, possibly from several threads."""
        cached_query_count = sum(len(batch.query_indices) for batch in self._cached_batches)
        if cached_query_count == len(self._neighbors):
            for batch in self._cached_batches:
                consume_batch(batch)
            return

        def consume_and_cache(batch: WeightedNeighbors) -> None:
            consume_batch(batch)
            self._remaining_capacity -= len(batch.indices)
            if self._remaining_capacity >= 0:
                self._cached_batches.append(batch)

        self._cached_batches.clear()
        self._neighbors.local_searcher.find_weighted_neighbors(
            self._queries, self._k, consume_and_cache, self._thread_count
        )


def _compute_k_distances(
    neighbors: NeighborIndex, search: _CachedSearch, k: int, thread_count: int
) -> NDArray[np.float64]:
    """Compute each training row's k-distance, made positive and finite.

    A row with k or more duplicates has a k-distance of 0, which would give the rows around it infinite factors. Its
    k-distance is replaced by d, the distance to the nearest distinct row. For discrete features, d is their spacing.

    If only m <= k rows are at distance d, they may be outliers, and a k-distance of d would hide them. The replacement
    is then `d * m / (k + 1)`, but at least the smaller of d and the table's median k-distance.
    """
    k_distances = np.zeros(len(neighbors))
    # For each row: the number of rows within its k-distance, and the lowest index among them and itself.
    neighbor_counts = np.zeros(len(neighbors), np.intp)
    lowest_indices = np.zeros(len(neighbors), np.intp)

    def store_batch(batch: WeightedNeighbors) -> None:
        rows = batch.query_indices
        starts = np.flatnonzero(np.diff(batch.batch_positions, prepend=-1))
        k_distances[rows] = np.maximum.reduceat(batch.distances, starts)
        neighbor_counts[rows] = np.add.reduceat(batch.duplicate_counts, starts)
        lowest_indices[rows] = np.minimum(np.minimum.reduceat(batch.indices, starts), rows)

    search.visit_batches(store_batch)

    duplicated_rows = np.flatnonzero(k_distances == 0)
    if len(duplicated_rows):
        # Search once for each set of duplicates. If the metric skips missing values, two rows at distance 0 can have
        # different neighbours, so only identical rows form a set.
        set_labels: NDArray
        if neighbors.transformer.metric.skips_missing:
            set_labels = label_unique_rows(neighbors.X_encoded[duplicated_rows])
        else:
            set_labels = lowest_indices[duplicated_rows]
        _, first_positions, set_indices = np.unique(set_labels, return_index=True, return_inverse=True)
        rows = duplicated_rows[first_positions]
        distances, row_counts = _find_nearest_distinct_rows(
            neighbors, rows, neighbor_counts[rows], thread_count
        )
        reduced_distances = distances * np.minimum(row_counts / (k + 1), 1)
        substitutes = np.minimum(np.maximum(reduced_distances, np.median(k_distances)), distances)
        k_distances[duplicated_rows] = substitutes[set_indices]

    is_finite = k_distances < np.inf
    k_distances[~is_finite] = k_distances[is_finite].max() if is_finite.any() else 1
    return k_distances


def _find_nearest_distinct_rows(
    neighbors: NeighborIndex, rows: NDArray, duplicate_counts: NDArray, thread_count: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the distance from each of `rows` to the nearest distinct row, and the number of rows at that distance.

    If there is no distinct row, the distance is infinite, and the number is positive but has no meaning.
    """
    min_distances = np.full(len(rows), np.inf)
    row_counts = np.zeros(len(rows), np.int64)

    def store_batch(positions: NDArray, batch: WeightedNeighbors) -> None:
        entry_positions = positions[batch.query_indices[batch.batch_positions]]
        distances = np.where(batch.distances > 0, batch.distances, np.inf)
        np.minimum.at(min_distances, entry_positions, distances)
        is_nearest = compute_tie_keys(distances) == compute_tie_keys(min_distances[entry_positions])
        np.add.at(row_counts, entry_positions[is_nearest], batch.duplicate_counts[is_nearest])

    # Each row needs more neighbours than it has duplicates. Rounding up to a power of 2 keeps the searches few.
    depths = 2 << np.log2(duplicate_counts).astype(int)
    depths = np.minimum(depths, neighbors.local_searcher.max_neighbor_count - 1)
    for depth in np.unique(depths).tolist():
        positions = np.flatnonzero(depths == depth)
        queries = neighbors.make_leave_one_out_queries(rows[positions])
        neighbors.local_searcher.find_weighted_neighbors(
            queries, depth, partial(store_batch, positions), thread_count
        )
    return min_distances, row_counts
