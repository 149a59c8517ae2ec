"""The low-latency path for one query, where setting up a batch would take several times as long as the search."""

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import KernelCall, resolve_overload
from vizinho.search.distance import Points, QueryPoints
from vizinho.search.filters.base import Filter, FilterRequest
from vizinho.search.refine import SearchResult, prepare_refine

#: The first attempt lowers the radius to its k-th distance, which often lets a second one succeed.
_MAX_ATTEMPTS = 2


class SingleQuerySearch:
    """Preallocated buffers and bound kernel calls that are reused from one query to the next. Not thread-safe."""

    def __init__(self, row_filter: Filter, points: Points, k: int, capacity: int) -> None:
        self._query = QueryPoints(np.empty((1, points.values.shape[1])), np.empty(1))
        self._radii = np.empty(1)
        self._calls: list[KernelCall] = []
        prepared = row_filter.prepare_calls(
            FilterRequest(self._query, self._radii, k, capacity, optimistic=True)
        )
        if prepared is None:
            return
        buffers, filter_calls = prepared
        self._result, self._is_complete, refine_call = prepare_refine(
            row_filter.metric, points, self._query, buffers, self._radii, buffers.indices.shape[1]
        )
        self._calls = [resolve_overload(call) for call in (*filter_calls, refine_call)]

    def find_neighbors(self, query: QueryPoints, radius: float | NDArray) -> SearchResult | None:
        """Return the neighbours, which are valid until the next call, or None if the general search is required."""
        if not self._calls:
            return None
        self._query.values[:] = query.values
        self._query.extra_differences[0] = query.extra_differences[0]
        self._radii[:] = radius
        for _ in range(_MAX_ATTEMPTS):
            for call in self._calls:
                call()
            if self._is_complete[0]:
                return self._result
        return None
