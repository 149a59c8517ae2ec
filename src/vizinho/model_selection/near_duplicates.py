"""Clusters of rows that are closer to each other than independent draws would be.

Under a smooth density of intrinsic dimension D, the rows nearer than the n-th neighbour are uniform in a ball, so the
volume ratio (d[m] / d[n]) ** D of the m-th follows a Beta(m, n - m) distribution. A row is *clustered* if that ratio
is improbably small for some m: its first m neighbours are then jittered copies, interpolations, or rows of its group.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.threads import make_slices
from vizinho.model_selection.error_gap import standardize_columns
from vizinho.search.index import Index

#: The rank n of the neighbour that gives the scale of independent rows. Larger clusters are not detected.
_REFERENCE_RANK = 24
#: The dimension is estimated from the growth of the distance between that rank and this one.
NEIGHBOR_COUNT = 2 * _REFERENCE_RANK

#: A row is clustered below this p-value. The table has near-duplicates if `_MIN_CLUSTERED_FRACTION` of its rows are.
#: Independent Gaussian rows give about 0.06, and most real tables less than 0.25.
_CLUSTERED_P_VALUE = 0.01
_MIN_CLUSTERED_FRACTION = 0.3

#: A feature is continuous if two rows agree in it with less than this probability. Other features form clusters of
#: their own, which recur in new rows.
_MAX_MATCH_PROBABILITY = 0.1
#: The width, in standard deviations, of a uniform distribution whose values match as often as normal ones: 2 sqrt(pi).
_NORMAL_WIDTH = 3.545
#: The number of values that are standardized and searched at a time.
_CHUNK_SIZE = 1 << 21


class ContinuousSpace(NamedTuple):
    """The standardized continuous features of a table."""

    feature_indices: NDArray[np.intp]
    #: A sample of those features, which gives their means and standard deviations.
    X_sample: NDArray
    #: The distance that rounding may hide, so that rows which are equal by chance do not count as infinitely close.
    resolution: float

    @classmethod
    def from_sample(cls, X_sample: NDArray, is_nominal: NDArray[np.bool_]) -> Self:
        match_probabilities = _compute_match_probabilities(X_sample)
        feature_indices = np.flatnonzero(~is_nominal & (match_probabilities < _MAX_MATCH_PROBABILITY))
        # Two values that round to the same grid point of width w differ by a variance of w ** 2 / 6.
        grid_widths = _NORMAL_WIDTH * match_probabilities[feature_indices]
        # Sorting makes the sum independent of the column order.
        resolution = float(np.sqrt(np.sum(np.sort(grid_widths) ** 2) / 6))
        return cls(feature_indices, X_sample[:, feature_indices], resolution)

    def transform(self, X_encoded: NDArray) -> NDArray[np.float64]:
        return standardize_columns(X_encoded[:, self.feature_indices], self.X_sample)

    def find_nearest(self, X_encoded: NDArray, X_queries: NDArray, k: int) -> tuple[NDArray, NDArray]:
        """Return the distances and indices of each query's `k` nearest rows of `X_encoded`, or of all its rows."""
        queries = self.transform(X_queries)
        distances = np.empty((len(queries), 0))
        indices = np.empty((len(queries), 0), np.intp)
        for chunk in self.make_chunks(len(X_encoded)):
            index = Index(self.transform(X_encoded[chunk]), n_jobs=1)
            chunk_distances, chunk_indices = index.query(queries, min(k, len(index)))
            distances = np.hstack([distances, chunk_distances])
            indices = np.hstack([indices, chunk_indices + chunk.start])
            nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
            distances = np.take_along_axis(distances, nearest, axis=1)
            indices = np.take_along_axis(indices, nearest, axis=1)
        return distances, indices

    def make_chunks(self, row_count: int) -> Iterable[slice]:
        """Return slices of rows whose standardized copies take bounded memory."""
        return make_slices(row_count, max(1, _CHUNK_SIZE // len(self.feature_indices)))


class Clusters(NamedTuple):
    """The clusters of a sample of rows. Any other row belongs to the cluster of its nearest sampled row."""

    space: ContinuousSpace
    X_sample: NDArray
    keys: NDArray[np.int64]

    def assign_keys(self, X_encoded: NDArray) -> NDArray[np.int64]:
        keys = np.empty(len(X_encoded), np.int64)
        for chunk in self.space.make_chunks(len(X_encoded)):
            _, nearest = self.space.find_nearest(self.X_sample, X_encoded[chunk], 1)
            keys[chunk] = self.keys[nearest[:, 0]]
        return keys


def has_clustered_rows(space: ContinuousSpace, distances: NDArray) -> bool:
    """Return whether many rows are clustered, given the `distances` from sampled rows to their neighbours.

    Rows with an equal neighbour do not count, since `has_duplicates` tests whether chance explains those.
    """
    p_values = _compute_p_values(space, distances).min(axis=1)
    is_clustered = (p_values < _CLUSTERED_P_VALUE) & (distances[:, 0] > 0)
    return bool(is_clustered.mean() >= _MIN_CLUSTERED_FRACTION)


def find_clusters(space: ContinuousSpace, X_sample: NDArray) -> Clusters:
    """Cluster `X_sample`, which is in hash order and has more than `NEIGHBOR_COUNT` rows."""
    distances, neighbors = Index(space.transform(X_sample), n_jobs=1).query(None, NEIGHBOR_COUNT)
    p_values = _compute_p_values(space, distances)
    # A clustered row is linked to its neighbours up to the most improbable rank.
    link_counts = np.where(p_values.min(axis=1) < _CLUSTERED_P_VALUE, p_values.argmin(axis=1) + 1, 0)
    rows, ranks = np.nonzero(np.arange(NEIGHBOR_COUNT) < link_counts[:, None])
    links = np.column_stack([rows, neighbors[rows, ranks]])
    labels = _compute_cluster_labels(len(X_sample), links[np.argsort(distances[rows, ranks], kind="stable")])
    # Folds are ranges of keys, so the keys must be in random order.
    keys = np.random.default_rng(0).permutation(len(labels))[labels]
    return Clusters(space, X_sample, keys.astype(np.int64))


def _compute_cluster_labels(row_count: int, links: NDArray) -> list[int]:
    """Return cluster labels from single linkage, taking `links` in order.

    No cluster grows beyond `_REFERENCE_RANK` rows. Chains of links would otherwise join a whole oversampled class.
    """
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(range(row_count))
    for row, neighbor in links.tolist():
        if clusters.subset_size(row) + clusters.subset_size(neighbor) <= _REFERENCE_RANK:
            clusters.merge(row, neighbor)
    return [clusters[row] for row in range(row_count)]


def _compute_p_values(space: ContinuousSpace, distances: NDArray) -> NDArray[np.float64]:
    """Return, for each row and each rank below `_REFERENCE_RANK`, the probability of so near a neighbour."""
    from scipy.special import betainc

    # Add the variance of rounding.
    distances = np.hypot(distances, max(space.resolution, np.finfo(np.float64).eps))
    reference_distances = distances[:, _REFERENCE_RANK - 1, None]
    log_growth = np.median(np.log(distances[:, -1:] / reference_distances))
    feature_count = len(space.feature_indices)
    log_rank_ratio = np.log(NEIGHBOR_COUNT / _REFERENCE_RANK)
    # The distance grows as rank ** (1 / dimension), and the dimension is at most the number of features.
    dimension = log_rank_ratio / max(log_growth, log_rank_ratio / feature_count)

    ranks = np.arange(1, _REFERENCE_RANK)
    volume_ratios = (distances[:, ranks - 1] / reference_distances) ** dimension
    return betainc(ranks, _REFERENCE_RANK - ranks, volume_ratios)


def _compute_match_probabilities(X_sample: NDArray) -> NDArray[np.float64]:
    """Return, for each column, the probability that two different rows have the same value, or both lack one."""
    values = np.sort(np.where(np.isnan(X_sample), np.inf, X_sample), axis=0)
    positions = np.arange(1, len(values))[:, None]
    run_starts = np.maximum.accumulate(np.where(values[1:] == values[:-1], 0, positions), axis=0)
    # Each value matches the earlier ones of its run.
    return (positions - run_starts).sum(axis=0) / (len(values) * (len(values) - 1) / 2)
