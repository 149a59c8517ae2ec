"""Temporary filters for queries on which the score bound of the index's filter is too loose.

There are two such cases: a query that is far from all the rows, and a query in a cluster that is far from the center
of the normalization, where float32 cannot resolve the distances within the cluster.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from vizinho.search.distance import (
    MINKOWSKI,
    Metric,
    Points,
    QueryPoints,
    fill_distance_matrix,
    make_points,
    make_queries,
)
from vizinho.search.filters.base import Filter, FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers
from vizinho.search.planner import choose_filter

# A filter is built only if it serves at least this number and this fraction of the queries.
_MIN_QUERY_COUNT = 8
_MIN_QUERY_FRACTION = 0.01

#: A query is far if its normalized k-th distance exceeds this fraction of 1 / h, the limit of the filter's bound.
_FAR_FRACTION_OF_LIMIT = 0.1
#: A query is in a remote cluster if its distance from the center exceeds this multiple of its k-th distance.
_REMOTE_DISTANCE_RATIO = 100
#: The radius of a cluster, as a multiple of the k-th distance of the query at its center.
_CLUSTER_RADIUS_RATIO = 4
#: A cluster includes rows up to this multiple of its radius, which covers ties and rounding error.
_CLUSTER_RADIUS_TOLERANCE = 1.001
#: The search for clusters stops after this number of clusters with too few queries.
_MAX_SMALL_CLUSTERS = 3


class _ClusterFilter(Filter):
    """Filters the rows `row_indices` in their own normalization. The queries must have no neighbours elsewhere."""

    def __init__(self, metric: Metric, points: Points, row_indices: NDArray, thread_count: int) -> None:
        self.row_indices = row_indices
        cluster_points = make_points(metric, points.values[row_indices])
        self.inner_filter = choose_filter(metric, cluster_points, thread_count, strategy=None, device="cpu")
        self.cycles_per_query = self.inner_filter.cycles_per_query
        self.extra_capacity = self.inner_filter.extra_capacity
        self.min_batch_size = self.inner_filter.min_batch_size
        self.max_batch_size = self.inner_filter.max_batch_size

    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        buffers = self.inner_filter.find_candidates(request, thread_count)
        indices = buffers.indices[:, : buffers.counts.max()]
        indices[:] = self.row_indices.take(indices, mode="clip")  # Unused entries are uninitialized.
        return buffers


def iter_fallback_filters(
    index_filter: Filter,
    points: Points,
    pending: NDArray,
    select_queries: Callable[[NDArray], QueryPoints],
    radii: NDArray,
    thread_count: int,
) -> Iterator[tuple[Filter, NDArray]]:
    """Yield tighter filters, each with the indices of the `pending` queries that it serves.

    `radii` has an entry for every query of the search: a distance that contains at least k rows, or infinity.
    """
    min_query_count = max(_MIN_QUERY_COUNT, _MIN_QUERY_FRACTION * len(radii))
    bound = index_filter.bound
    if len(pending) < min_query_count or not bound.h:
        return
    pending = pending[radii[pending] < np.inf]

    # At a normalized distance d, the bound is too high by h * d^2, while the squared distances of the rows differ by
    # about d. So it stops being selective as d approaches 1 / h. Typical rows have normalized coordinates in [-1, 1],
    # so no two of them are more than 2 * sqrt(feature_count) apart; a far query is at least twice as far.
    typical_diameter = 2 * points.values.shape[1] ** 0.5
    min_far_distance = max(_FAR_FRACTION_OF_LIMIT / bound.h, 2 * typical_diameter) / bound.scale
    is_far = radii[pending] > min_far_distance
    if bound.power > 1 and is_far.sum() >= min_query_count:
        far_filter = index_filter.tighten_for_far_queries(points, thread_count)
        if far_filter is not None:
            yield far_filter, pending[is_far]

    near_indices = pending[~is_far]
    if index_filter.metric.kind == MINKOWSKI and len(near_indices) >= min_query_count:
        query_values = select_queries(near_indices).values
        clusters = _iter_remote_clusters(
            index_filter, points, query_values, radii[near_indices], min_query_count
        )
        for row_indices, in_cluster in clusters:
            cluster_filter = _ClusterFilter(index_filter.metric, points, row_indices, thread_count)
            yield cluster_filter, near_indices[in_cluster]


def _iter_remote_clusters(
    index_filter: Filter, points: Points, query_values: NDArray, radii: NDArray, min_query_count: float
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.bool_]]]:
    """Yield the row indices of each remote cluster, with a mask of the queries whose neighbours are all in it."""
    metric = index_filter.metric
    normalization = index_filter.normalization
    numeric_count = normalization.numeric_count
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = np.abs(query_values[:, :numeric_count] - normalization.centers)
        max_coordinates = (offsets * normalization.scale_factors[:numeric_count]).max(axis=1, initial=0)
        is_unassigned = max_coordinates > _REMOTE_DISTANCE_RATIO * radii * normalization.scale

    small_cluster_count = 0
    while is_unassigned.sum() >= min_query_count and small_cluster_count < _MAX_SMALL_CLUSTERS:
        center_index = is_unassigned.argmax()
        center = make_queries(metric, query_values[center_index][None])
        cluster_radius = _CLUSTER_RADIUS_RATIO * radii[center_index]
        # By the triangle inequality, all the neighbours of these queries are within `cluster_radius` of the center.
        query_distances = _compute_distances(metric, make_points(metric, query_values), center)
        in_cluster = is_unassigned & (query_distances + radii <= cluster_radius)
        is_unassigned &= ~in_cluster
        is_unassigned[center_index] = False
        if in_cluster.sum() < min_query_count:
            small_cluster_count += 1
            continue
        row_distances = _compute_distances(metric, points, center)
        row_indices = np.flatnonzero(row_distances <= _CLUSTER_RADIUS_TOLERANCE * cluster_radius)
        yield row_indices.astype(np.int32), in_cluster


def _compute_distances(metric: Metric, points: Points, query: QueryPoints) -> NDArray[np.float64]:
    """Return the distance from a single query to each of the `points`."""
    distances = np.empty((1, len(points.values)))
    fill_distance_matrix(metric, points, query, distances)
    return distances[0]
