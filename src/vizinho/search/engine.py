"""Exact search in three steps: filter, refine and check.

1. Filter. A scan or a tree, chosen by `planner`, computes a cheap score for each row. Each filter has a proven upper
   bound on the score of any row within a distance. A buffer for each query collects the rows whose scores are at
   most a threshold, which decreases during the search.
2. Refine. `refine` computes the float64 distances of these candidates, and sorts them.
3. Check. If the score bound for the k-th distance is at most the threshold, no neighbour and no tie can be missing,
   and the result is complete. Otherwise the query is retried with that distance as a fixed radius and with a larger
   buffer; `fallback` builds tighter filters for some of these queries. If all attempts fail, the query is compared
   with every row, one chunk at a time.

Filters and their heuristics therefore affect the running time, but never the result. Until the filters are compiled,
small searches use `brute_force` instead.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.jit.threads import make_slices, resolve_thread_count, run_in_chunks, run_tasks
from vizinho.search.brute_force import BRUTE_FORCE_BUDGET, select_neighbors
from vizinho.search.distance import Metric, fill_distance_matrix, make_points, make_queries
from vizinho.search.duplicates import find_duplicates
from vizinho.search.fallback import iter_fallback_filters
from vizinho.search.filters.base import Filter, FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers, allocate_buffers
from vizinho.search.local import LocalSearcher, ResultCallback
from vizinho.search.planner import choose_filter
from vizinho.search.refine import MAX_CANDIDATES, SearchResult, is_refine_compiled, refine_candidates
from vizinho.search.searcher import Queries
from vizinho.search.single_query import SingleQuerySearch

MAX_ROWS = 2**30

#: Training data with more elements than this never uses brute force; its filter is built immediately.
_MAX_BRUTE_FORCE_ELEMENTS = 1 << 20
#: Rows in one chunk, when a query is compared with every row.
_EXHAUSTIVE_CHUNK_ROWS = 1 << 14

#: Candidates in one thread's buffers, at about 20 bytes each.
_MAX_BATCH_CANDIDATES = 1 << 20
#: A shorter batch of queries does not amortize the overhead of a task.
_MIN_BATCH_CYCLES = 5e5
#: A longer batch of queries delays Ctrl-C noticeably.
_MAX_BATCH_CYCLES = 3e8
# The cost model of the refine step: (k + extra candidates) * (cycles per candidate + cycles for its values).
_EXTRA_CANDIDATES = 4
_CYCLES_PER_CANDIDATE = 100
_CYCLES_PER_VALUE = 2

#: The first buffer has this many entries for each neighbour, in addition to the filter's `extra_capacity`.
_CAPACITY_PER_NEIGHBOR = 4
#: A radius search has no k, so its first buffer is this multiple of the filter's `extra_capacity`.
_RADIUS_CAPACITY_FACTOR = 4
#: Each retry multiplies the buffer capacity by this factor.
_CAPACITY_GROWTH = 4
_SECOND_ATTEMPT_EXTRA_CAPACITY = 3072
_MIN_THIRD_ATTEMPT_CAPACITY = 1 << 16

# Limits on the preallocated single-query searches, of which there is one for each k.
_MAX_CACHED_SINGLE_SEARCHES = 8
_MAX_SINGLE_SEARCH_K = 2048
_SINGLE_QUERY_INDICES = np.arange(1)


class Engine(LocalSearcher):
    """Searches the rows of `values`, a C-contiguous float32 or float64 array that must not be modified afterwards.

    `strategy` is a key of `planner.STRATEGIES` that overrides the planner's choice of filter.
    """

    def __init__(
        self,
        values: NDArray,
        metric: Metric,
        thread_count: int,
        strategy: str | None = None,
        device: str = "cpu",
    ) -> None:
        if len(values) > MAX_ROWS:
            raise ValueError(
                Message(
                    "One index holds at most {max_rows:,} rows, but there are {row_count:,}.",
                    max_rows=MAX_ROWS,
                    row_count=len(values),
                )
            )
        self.values = values
        self.metric = metric
        self.device = device
        self.duplicates = find_duplicates(values)
        if self.duplicates is not None:
            first_rows = self.duplicates.row_indices[self.duplicates.indptr[:-1]]
            values = values[first_rows]
        self.points = make_points(metric, values)
        self._single_searches: dict[int, SingleQuerySearch] = {}
        self._build_filter = partial(choose_filter, metric, self.points, thread_count, strategy, device)
        if strategy or device != "cpu" or values.size > _MAX_BRUTE_FORCE_ELEMENTS or is_refine_compiled():
            self.filter = self._build_filter()

    @cached_property
    def filter(self) -> Filter:
        return self._build_filter()

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[object, ...]]:
        # The memory layout of a filter depends on the CPU, so unpickling builds a new one.
        return _rebuild_engine, (type(self), self.values, self.metric, self.device)

    # `SparseEngine` overrides the next four members.

    @property
    def _values_per_row(self) -> float:
        """The cost of computing one distance, as a number of dense columns."""
        return self.values.shape[1]

    def _select_queries(self, queries: Queries, query_indices: NDArray) -> Any:
        """Return the queries at `query_indices`, in the format of the filter and of `_refine_candidates`."""
        values = queries.points.take(query_indices, axis=0)
        if queries.extra_differences is None:
            return make_queries(self.metric, values)
        return make_queries(self.metric, values, queries.extra_differences[query_indices])

    def _refine_candidates(
        self, query_points: Any, buffers: CandidateBuffers, radii: NDArray
    ) -> tuple[SearchResult, NDArray[np.bool_]]:
        return refine_candidates(self.metric, self.points, query_points, buffers, radii)

    def _search_single_query(
        self, queries: Queries, k: int, radius: float | NDArray, on_result: ResultCallback
    ) -> bool:
        """Try the low-latency path for one query, and return whether it delivered the result."""
        if k > _MAX_SINGLE_SEARCH_K:
            return False
        # Removing the entry while it is in use gives this thread exclusive access to its buffers.
        search = self._single_searches.pop(k, None)
        if search is None:
            search = SingleQuerySearch(self.filter, self.points, k, _get_first_capacity(k, self.filter))
        query_points = make_queries(self.metric, queries.points, queries.extra_differences)
        result = search.find_neighbors(query_points, radius)
        if result is not None:
            on_result(_SINGLE_QUERY_INDICES, result)
        if len(self._single_searches) >= _MAX_CACHED_SINGLE_SEARCHES:
            self._single_searches.clear()
        self._single_searches[k] = search
        return result is not None

    def _search_points(
        self, queries: Queries, k: int, radius: float | NDArray, on_result: ResultCallback, thread_count: int
    ) -> None:
        query_count = len(queries)
        k = min(k, self.point_count)
        if self._should_use_brute_force(query_count, k):
            search_batches = self._search_brute_force
        elif query_count == 1 and self._search_single_query(queries, k, radius, on_result):
            return
        else:
            search_batches = self._search_filtered
        search_batches(queries, k, np.full(query_count, radius, np.float64), on_result, thread_count)

    def _should_use_brute_force(self, query_count: int, k: int) -> bool:
        """Return whether no filter is built yet, and the brute-force budget covers this search."""
        if "filter" in vars(self):  # Reading the cached property would build the filter.
            return False
        return BRUTE_FORCE_BUDGET.charge_search(query_count, self.points.values.shape, k, self.metric.power)

    def _search_brute_force(
        self, queries: Queries, k: int, radii: NDArray, on_result: ResultCallback, thread_count: int
    ) -> None:
        def search_chunk(chunk: slice) -> None:
            query_indices = np.arange(chunk.start, chunk.stop)
            distances = np.empty((len(query_indices), self.point_count))
            query_points = self._select_queries(queries, query_indices)
            fill_distance_matrix(self.metric, self.points, query_points, distances)
            on_result(query_indices, select_neighbors(distances, k, radii[chunk]))

        run_in_chunks(search_chunk, len(queries), self.point_count, thread_count)

    def _search_filtered(
        self, queries: Queries, k: int, radii: NDArray, on_result: ResultCallback, thread_count: int
    ) -> None:
        """Run attempts with increasing buffer capacities until the result of every query is complete."""
        select_queries = partial(self._select_queries, queries)
        run_attempt = partial(self._run_attempt, queries, k, radii, on_result, thread_count)
        pending = None
        if len(queries) > self.filter.max_batch_size:
            pending = self.filter.compute_query_order(queries.points, thread_count)
        if pending is None:
            pending = np.arange(len(queries))

        capacities = _get_capacities(_get_first_capacity(k, self.filter), self.point_count)
        for attempt, capacity in enumerate(capacities):
            pending = run_attempt(self.filter, pending, capacity, optimistic=attempt == 0)
            if attempt == 0 and k and len(pending):
                # Fallback filters are discarded after this search, so the memory of the index does not grow.
                fallbacks = iter_fallback_filters(
                    self.filter, self.points, pending, select_queries, radii, thread_count
                )
                for fallback, query_indices in fallbacks:
                    fallback_capacity = max(capacity, min(_get_first_capacity(k, fallback), MAX_CANDIDATES))
                    incomplete = run_attempt(fallback, query_indices, fallback_capacity, optimistic=False)
                    pending = np.concatenate([pending[~np.isin(pending, query_indices)], incomplete])
            if not len(pending):
                return

        def search_exhaustively(query_indices: NDArray) -> None:
            chunk_results = self._iter_chunk_results(queries, query_indices, k, radii[query_indices])
            on_result(query_indices, chunk_results)

        single_query_batches = list(pending[:, None])
        run_tasks(search_exhaustively, single_query_batches, thread_count)

    def _run_attempt(
        self,
        queries: Queries,
        k: int,
        radii: NDArray,
        on_result: ResultCallback,
        thread_count: int,
        row_filter: Filter,
        pending: NDArray,
        capacity: int,
        *,
        optimistic: bool,
    ) -> NDArray[np.intp]:
        """Filter, refine and check the `pending` queries, and return the indices of the incomplete ones.

        The `radii` of incomplete queries are lowered to their k-th distance so far.
        """
        incomplete_batches = [pending[:0]]
        batches = self._make_batches(row_filter, pending, k, capacity, thread_count)
        threads_per_batch = thread_count if len(batches) == 1 else 1

        def search_batch(query_indices: NDArray) -> None:
            query_points = self._select_queries(queries, query_indices)
            batch_radii = radii[query_indices]
            request = FilterRequest(query_points, batch_radii, k, capacity, optimistic)
            buffers = row_filter.find_candidates(request, threads_per_batch)
            result, is_complete = self._refine_candidates(query_points, buffers, batch_radii)
            if np.count_nonzero(is_complete) == len(query_indices):
                on_result(query_indices, result)
                return
            radii[query_indices] = batch_radii
            incomplete_batches.append(query_indices[~is_complete])
            if is_complete.any():
                on_result(query_indices[is_complete], result.take(is_complete))

        run_tasks(search_batch, batches, thread_count)
        return np.concatenate(incomplete_batches) if len(incomplete_batches) > 1 else incomplete_batches[0]

    def _make_batches(
        self, row_filter: Filter, pending: NDArray, k: int, capacity: int, thread_count: int
    ) -> list[NDArray]:
        """Split `pending` into batches of about equal size, within the limits on memory and on running time."""
        if not len(pending):
            return []
        candidate_cycles = _CYCLES_PER_CANDIDATE + _CYCLES_PER_VALUE * self._values_per_row
        query_cycles = row_filter.cycles_per_query + (k + _EXTRA_CANDIDATES) * candidate_cycles
        min_size = max(row_filter.min_batch_size, _MIN_BATCH_CYCLES / query_cycles)
        max_size = max(row_filter.min_batch_size, int(_MAX_BATCH_CYCLES / query_cycles))
        max_size = max(1, min(max_size, row_filter.max_batch_size, _MAX_BATCH_CANDIDATES // capacity))

        batch_count = ceil(len(pending) / max_size)
        if len(pending) >= 2 * min_size:
            # Give every thread the same number of batches.
            balanced_count = ceil(batch_count / thread_count) * thread_count
            batch_count = max(batch_count, min(balanced_count, int(len(pending) / min_size)))
        return [pending[batch] for batch in make_slices(len(pending), ceil(len(pending) / batch_count))]

    def _iter_chunk_results(
        self, queries: Queries, query_indices: NDArray, k: int, radii: NDArray
    ) -> Iterator[SearchResult]:
        """Yield one query's neighbours in each chunk of the rows, without a filter.

        This handles a query with more ties than any buffer can hold, or for which no filter's bound is tight enough.
        """
        query_points = self._select_queries(queries, query_indices)
        for chunk in make_slices(self.point_count, _EXHAUSTIVE_CHUNK_ROWS):
            indices = np.arange(chunk.start, chunk.stop, dtype=np.int32)[None]
            buffers = allocate_buffers(1, 0, k, self.filter.bound)._replace(indices=indices)
            buffers.counts[0] = indices.size
            result, _ = self._refine_candidates(query_points, buffers, radii)
            yield result


def _rebuild_engine(engine_class: type[Engine], values: NDArray, metric: Metric, device: str) -> Engine:
    return engine_class(values, metric, resolve_thread_count(-1), device=device)


def _get_first_capacity(k: int, row_filter: Filter) -> int:
    """Return the buffer capacity for the first attempt. A radius search has `k=0`."""
    if k:
        return _CAPACITY_PER_NEIGHBOR * k + row_filter.extra_capacity
    return _RADIUS_CAPACITY_FACTOR * row_filter.extra_capacity


def _get_capacities(first_capacity: int, point_count: int) -> list[int]:
    """Return the buffer capacity for each attempt."""
    capacities = [first_capacity, _CAPACITY_GROWTH * first_capacity + _SECOND_ATTEMPT_EXTRA_CAPACITY]
    third_capacity = max(_CAPACITY_GROWTH**2 * first_capacity, _MIN_THIRD_ATTEMPT_CAPACITY)
    if point_count > third_capacity:  # With fewer points, comparing the query with all of them is faster.
        capacities.append(third_capacity)
    # A buffer of this capacity holds every point without overflowing.
    max_useful_capacity = 2 * point_count + 2
    return [min(capacity, max_useful_capacity) for capacity in capacities if capacity <= MAX_CANDIDATES]
