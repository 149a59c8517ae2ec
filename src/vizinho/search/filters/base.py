"""The interface between the engine and a filter."""

from abc import ABC, abstractmethod
from copy import copy
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vizinho.jit.compilation import KernelCall
from vizinho.search.distance import Metric, Points, QueryPoints
from vizinho.search.filters.candidate_buffer import CandidateBuffers, ScoreBound, allocate_buffers
from vizinho.search.filters.differences import (
    FAR_QUERY_H,
    LEAF_ROWS,
    NormalizedQueries,
    make_score_terms,
    normalize_queries,
)
from vizinho.search.filters.normalization import Normalization, as_points

_CACHE_LINE_BYTES = 64
_ELEMENT_BYTES = 4


class FilterRequest(NamedTuple):
    """A request for candidates that include each query's `k` nearest rows (all if `k` is 0) within its radius.

    A radius may be infinite. `capacity` is the size of each query's buffer. If `optimistic` is true, the filter may
    lower thresholds speculatively; in the rare case that this drops a neighbour, the engine retries the query.
    """

    queries: QueryPoints
    radii: NDArray[np.float64]
    k: int
    capacity: int
    optimistic: bool


class Filter(ABC):
    """Reduces the training rows to a few candidates for each query."""

    metric: Metric
    normalization: Normalization
    bound: ScoreBound
    #: An estimate of the CPU cycles for one query.
    cycles_per_query: float
    #: The range of efficient query counts for one request.
    min_batch_size = 12
    max_batch_size = 384
    #: The capacity of a first buffer beyond 4 * k, for ties and for false positives.
    extra_capacity = 384

    @abstractmethod
    def find_candidates(self, request: FilterRequest, thread_count: int) -> CandidateBuffers:
        """Return a finalized buffer for each query."""

    def prepare_calls(self, request: FilterRequest) -> tuple[CandidateBuffers, list[KernelCall]] | None:
        """Return uninitialized buffers, and the kernel calls that fill and finalize them.

        Return None if the filter should not run as a sequence of kernels on one thread.
        """
        return None

    def tighten_for_far_queries(self, points: Points, thread_count: int) -> "Filter | None":
        """Return a filter of the same `points` with a tight bound for queries far from all of them, if there is one."""
        return None

    def compute_query_order(self, query_values: NDArray, thread_count: int) -> NDArray[np.intp] | None:
        """Return a permutation of the queries that improves cache locality, or None to keep their order."""
        return None


class DifferenceFilter(Filter):
    """A filter that uses the scores and the bound of the `differences` module."""

    def tighten_for_far_queries(self, points: Points, thread_count: int) -> Filter:
        far_filter = copy(self)
        _, far_filter.bound = make_score_terms(self.metric, self.normalization, points, FAR_QUERY_H)
        return far_filter

    def prepare_queries(
        self, request: FilterRequest
    ) -> tuple[NormalizedQueries, CandidateBuffers, KernelCall]:
        """Allocate the normalized queries and their buffers, and return them with the call that initializes both."""
        query_count = len(request.radii)
        normalized_queries = NormalizedQueries(
            np.empty(request.queries.values.shape, np.float32), np.empty(query_count, np.float32)
        )
        buffers = allocate_buffers(query_count, request.capacity, request.k, self.bound)
        init_call = partial(
            normalize_queries,
            self.metric,
            self.normalization,
            as_points(request.queries),
            request.queries.extra_differences,
            request.radii,
            normalized_queries,
            buffers,
        )
        return normalized_queries, buffers, init_call


def fill_buffers(buffers: CandidateBuffers, calls: list[KernelCall]) -> CandidateBuffers:
    """Run the `calls` from `Filter.prepare_calls`, and return the `buffers` that they fill."""
    for call in calls:
        call()
    return buffers


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return an uninitialized array of a 4-byte `dtype`, aligned so that no vector load crosses a cache line."""
    size = prod(shape)
    storage = np.empty(size + _CACHE_LINE_BYTES // _ELEMENT_BYTES, dtype)
    address = storage.__array_interface__["data"][0]
    offset = (-address % _CACHE_LINE_BYTES) // _ELEMENT_BYTES
    return storage[offset : offset + size].reshape(shape)


def allocate_leaf_values(row_count: int, feature_count: int) -> NDArray[np.float32]:
    """Allocate `Leaves.values`, with zero padding for vector loads that extend past the last leaf."""
    values = allocate_aligned((row_count * feature_count + LEAF_ROWS,), np.float32)
    values[row_count * feature_count :] = 0
    return values
