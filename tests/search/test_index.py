import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import haversine_distances

from vizinho import Index
from vizinho.search.filters.tree import Tree


@pytest.fixture(scope="module")
def gaussian_points():
    return np.random.default_rng(0).normal(size=(3001, 9))


def test_neighbors_are_ordered_by_distance_then_index():
    distances, indices = Index([(3, 4), (4, 2), (2, 2), (5, 5), (1, 4), (5, 3)]).query([(3, 3)], k=6)
    assert_allclose(distances[0] ** 2, [1, 2, 2, 4, 5, 8])
    assert indices.tolist() == [[0, 1, 2, 5, 4, 3]]


@pytest.mark.parametrize("zero_column_count", [0, 20])
def test_large_offsets_cause_no_cancellation(zero_column_count):
    padding = [(0, 0), (0, zero_column_count)]
    points = np.pad([[1700000009], [1700000005], [1700000001]], padding)
    distances, indices = Index(points).query(np.pad([[1700000000]], padding))
    assert distances.item() == 1.0
    assert indices.item() == 2


@pytest.mark.parametrize("dtype", [bool, "u1", "i2", "i4", "u8", "f2", "f4", ">f8", np.longdouble])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "read-only"])
def test_supports_real_dtypes_and_memory_layouts(dtype, layout):
    points = np.random.default_rng(1).integers(0, 100, (150, 10)).astype(dtype)
    if layout == "F":
        points = np.asfortranarray(points)
    elif layout == "strided":
        points = points[::-2, ::2]
    elif layout == "read-only":
        points.flags.writeable = False
    expected = oracle.find_nearest(oracle.compute_distances(points[:9], points), 4)
    assert_allclose(Index(points).query(points[:9], 4), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(np.empty((0, 2))), "empty"),
        (lambda: Index([1, 2, 3]), r"shape \(rows, columns\)"),
        (lambda: Index([["a"]]), "real numbers"),
        (lambda: Index([[1j]]), "real numbers"),
        (lambda: Index([[0, 1], [2, np.inf]]), "inf in row 1, column 1"),
        (lambda: Index([[0.0]]).query([[np.nan]]), "nan in row 0"),
        (lambda: Index([[1.7e308]]), "above 1e"),
        (lambda: Index([[1e-305]]), "below 1e-300"),
        (lambda: Index([[1.0], [1e-320]], "cosine"), "too close to 0"),
        (lambda: Index(np.ma.masked_equal([[1, 2]], 1)), "masked"),
        (lambda: Index([[0, 1]]).query([[0]]), "1 columns, but the index has 2"),
        (lambda: Index([[0], [1], [2]]).query([[0]], 7), "k=7 .* only 3"),
        (lambda: Index([[0], [1], [2]]).query(None, 3), "only 2 other"),
        (lambda: Index([[0]]).query([[0]], 0), "at least 1"),
        (lambda: Index([[0]]).query_radius([[0]], -1), "radius"),
        (lambda: Index([[0]], "gower"), "metric must be one of"),
        (lambda: Index([[0]], "minkowski", p=0.5), "at least 1"),
        (lambda: Index([[0]], p=2), "no meaning"),
        (lambda: Index([[0]], n_jobs=0), "n_jobs"),
        (lambda: Index([[-23.5, -46.6]], "haversine"), "radians"),
        (lambda: Index(np.eye(3), "haversine"), "not 3 columns"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_empty_queries_give_empty_results(gaussian_points):
    index = Index(gaussian_points)
    _, indices = index.query(gaussian_points[:0], 3)
    assert indices.shape == (0, 3)
    assert index.query_radius(gaussian_points[:0], 1.0) == ([], [])


def test_index_copies_its_points(gaussian_points):
    points = gaussian_points.copy()
    index = Index(points)
    points[:] = 0
    _, indices = index.query(gaussian_points[:5])
    assert indices.ravel().tolist() == [0, 1, 2, 3, 4]


def test_unpickled_index_gives_same_results(gaussian_points):
    index = Index(gaussian_points, "minkowski", p=3)
    unpickled_index = pickle.loads(pickle.dumps(index))
    assert_array_equal(unpickled_index.query(gaussian_points[:9], 3), index.query(gaussian_points[:9], 3))


def test_haversine_uses_tree_and_matches_scikit_learn():
    coordinates = np.random.default_rng(0).uniform([-np.pi / 2, -np.pi], [np.pi / 2, np.pi], (3000, 2))
    queries, points = np.split(coordinates, [50])
    expected_distances = haversine_distances(queries, points)
    index = Index(points, "haversine")

    assert isinstance(index._engine.filter, Tree)
    for k in (7, len(points)):
        distances, _ = index.query(queries, k)
        assert_allclose(distances, np.sort(expected_distances)[:, :k], rtol=1e-9)
    for radius in (0.2, 4):
        _, index_arrays = index.query_radius(queries, radius)
        assert_array_equal(
            [len(indices) for indices in index_arrays], (expected_distances <= radius).sum(axis=1)
        )


def test_concurrent_queries_match_serial_query(gaussian_points):
    index = Index(gaussian_points)
    with ThreadPoolExecutor(6) as executor:
        futures = [executor.submit(index.query, None, 5) for _ in range(12)]
    expected = Index(gaussian_points, n_jobs=1).query(None, 5)
    for future in futures:
        assert_array_equal(future.result(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_query_works_in_forked_process(gaussian_points):
    index = Index(gaussian_points, n_jobs=2)
    expected = index.query(None, 5)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(index.query(None, 5), expected)
    )
    child.start()
    child.join(timeout=60)
    assert child.exitcode == 0


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
def test_keyboard_interrupt_stops_long_search(monkeypatch):
    points = np.random.default_rng(0).normal(size=(60_000, 32))
    index = Index(points, n_jobs=2)
    find_candidates = index._engine.filter.find_candidates
    batch_sizes = []

    def interrupt_second_batch(request, thread_count):
        batch_sizes.append(len(request.radii))
        if len(batch_sizes) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return find_candidates(request, thread_count)

    monkeypatch.setattr(index._engine.filter, "find_candidates", interrupt_second_batch)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            index.query(None, 5)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert sum(batch_sizes) < len(points) / 4


@pytest.mark.parametrize("shape", [(200_000, 2), (40_000, 12), (20_000, 100)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_index_memory_is_proportional_to_input(shape, metric):
    points = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    Index(points, metric)  # Loads the kernels before memory is traced.
    tracemalloc.start()
    index = Index(points, metric)
    index_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert index_bytes <= 2.5 * points.nbytes + 16 * len(index)


def test_importing_index_does_not_import_table_libraries():
    script = (
        "import sys; from vizinho import Index; print({'sklearn', 'polars', 'narwhals'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
