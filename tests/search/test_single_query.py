from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho.search.distance import MINKOWSKI, make_metric
from vizinho.search.engine import Engine
from vizinho.search.planner import STRATEGIES
from vizinho.search.searcher import Queries

MAX_K = 12


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_reused_buffers_keep_no_state_between_queries(strategy):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(900, 9))
    unit_sphere = directions / np.linalg.norm(directions, axis=1)[:, None]
    points = np.vstack([unit_sphere, 5 + rng.normal(size=(900, 9))])
    # The origin has more ties than the first buffer can hold, so it falls back to the general search.
    queries = np.vstack([np.zeros((20, 9)), points[::20], 1e6 * directions[:10]])
    query_indices = rng.integers(len(queries), size=400)
    k_values = rng.integers(1, MAX_K + 1, size=400).tolist()
    engine = Engine(points, make_metric(MINKOWSKI, 2, np.ones(9)), 1, strategy)

    def search_one_query(query_index, k):
        return engine.find_nearest(Queries(queries[query_index, None]), k, 1)

    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(search_one_query, query_indices, k_values))

    expected_distances, expected_indices = oracle.find_nearest(
        oracle.compute_distances(queries, points), MAX_K
    )
    for query_index, k, (distances, indices) in zip(query_indices, k_values, results, strict=True):
        assert_array_equal(indices[0], expected_indices[query_index, :k])
        assert_allclose(distances[0], expected_distances[query_index, :k], rtol=1e-13)
