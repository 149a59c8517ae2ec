"""Tests of GPU searches against the oracle, and of the estimators against the CPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from search.test_engine import DATA_GENERATORS

from vizinho import Index, KNNClassifier, KNNRegressor
from vizinho.search.gpu import scan
from vizinho.search.gpu.device import Device

for_each_kernel = pytest.mark.parametrize(("metric", "feature_count"), [("euclidean", 12), ("manhattan", 3)])
for_each_kernel_variant = pytest.mark.parametrize(
    ("metric", "feature_count"), [("euclidean", 70), ("cosine", 33), ("euclidean", 3), ("manhattan", 9)]
)


@pytest.fixture(autouse=True)
def short_first_stage(monkeypatch):
    """Gives small tables several stages. The interpreter is slowest in the first, where every row is a candidate."""
    monkeypatch.setattr(scan, "_FIRST_STAGE_ROWS", 8)


def make_gaussian(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def make_mixed_table(row_count, numeric_count):
    """Return a frame of numeric and nominal columns, and labels for it."""
    rng = np.random.default_rng(row_count)
    columns = {f"x{index}": rng.normal(size=row_count) * 10.0**index for index in range(numeric_count)}
    columns["colour"] = rng.choice(["red", "green", "blue"], row_count)
    columns["town"] = rng.integers(90, size=row_count).astype(str)
    return pl.DataFrame(columns), rng.integers(3, size=row_count)


def assert_matches_oracle(points, queries, metric, k, index=None):
    if index is None:
        index = Index(points, metric, device="cuda")
    distances, indices = index.query(queries, k)
    distance_matrix = oracle.compute_distances(points if queries is None else queries, points, metric)
    expected_distances, expected_indices = oracle.find_nearest(
        distance_matrix, k, exclude_self=queries is None
    )
    assert_array_equal(indices, expected_indices)
    assert_allclose(distances, expected_distances, rtol=1e-12)


@for_each_kernel_variant
@pytest.mark.parametrize("k", [1, 10])
def test_one_pass_returns_few_candidates(metric, feature_count, k, filter_calls):
    assert_matches_oracle(make_gaussian(1100, feature_count), make_gaussian(131, feature_count), metric, k)
    assert len(filter_calls) == 1
    assert filter_calls[0].buffers.counts.mean() < 1.2 * k + 0.2


@for_each_kernel
@pytest.mark.parametrize("distribution", DATA_GENERATORS)
def test_adversarial_data(metric, feature_count, distribution):
    X = DATA_GENERATORS[distribution](np.random.default_rng(1), (75, feature_count))
    assert_matches_oracle(X[:65], X[60:], metric, 3)


@for_each_kernel
@pytest.mark.parametrize("point_count", [1, 2, 129])
def test_k_equal_to_point_count(metric, feature_count, point_count):
    query = make_gaussian(1, feature_count) + 1
    assert_matches_oracle(make_gaussian(point_count, feature_count), query, metric, point_count)


def test_cosine_self_query_with_zero_row():
    points = make_gaussian(40, 12)
    points[7] = 0
    assert_matches_oracle(points, None, "cosine", 2)


@for_each_kernel
def test_radius_query(metric, feature_count, filter_calls):
    points = make_gaussian(300, feature_count)
    queries = make_gaussian(3, feature_count)
    distance_matrix = oracle.compute_distances(queries, points, metric)
    sorted_distances, order = oracle.find_nearest(distance_matrix, 300)
    index = Index(points, metric, device="cuda")

    _, neighborhoods = index.query_radius(queries, [0, sorted_distances[1, 20], np.inf])
    assert [indices.tolist() for indices in neighborhoods] == [[], order[1, :21].tolist(), order[2].tolist()]
    _, neighborhoods = index.query_radius(queries, 0)
    assert [indices.size for indices in neighborhoods] == [0, 0, 0]
    assert len(filter_calls) == 2


@for_each_kernel
@pytest.mark.parametrize("capacities", [[3, 400], [20, 400], [3]], ids=["on device", "on download", "always"])
def test_buffer_overflow_gives_exact_result(metric, feature_count, capacities, filter_calls, monkeypatch):
    monkeypatch.setattr("vizinho.search.engine._get_capacities", lambda *_: capacities)
    points = make_gaussian(150, feature_count)
    points[::3] = 5 + 1e-12 * points[::3]
    assert_matches_oracle(points, points[3:5], metric, 2)
    assert len(filter_calls) == len(capacities)
    assert filter_calls[0].buffers.thresholds[0] == -np.inf
    assert filter_calls[0].buffers.counts[0] == capacities[0]


@for_each_kernel
def test_buffer_overflow_does_not_affect_next_query(metric, feature_count, filter_calls, monkeypatch):
    monkeypatch.setattr("vizinho.search.engine._get_capacities", lambda *_: [4])
    monkeypatch.setattr(scan, "make_scattered_indices", lambda count, total: np.arange(count, dtype=np.int32))
    points = np.arange(100.0)[:, None] * np.ones(feature_count)
    # For the first query, each row is nearer than all the rows before it.
    assert_matches_oracle(points, points[[-1, 0]], metric, 2)
    assert np.isfinite(filter_calls[0].buffers.thresholds[:2]).tolist() == [False, True]


@for_each_kernel
def test_rows_beyond_device_memory_are_streamed(metric, feature_count, filter_calls, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_BLOCK_ROWS", 128)
    monkeypatch.setattr(scan, "_CHUNK_VALUES", 200)
    monkeypatch.setattr(Device, "get_free_bytes", lambda self: 800 * feature_count)
    points = make_gaussian(1100, feature_count)
    with torch.inference_mode():  # The threads that fill the blocks do not inherit this mode.
        index = Index(points, metric, n_jobs=3, device="cuda")
    assert_matches_oracle(points, make_gaussian(9, feature_count), metric, 4, index)
    assert len(filter_calls) == 1

    device_scan = index._engine.filter
    assert device_scan.min_batch_size == device_scan.max_batch_size
    device_types = [block[0].device.type for _, block in device_scan.blocks]
    assert len(device_types) == 9
    assert device_types[0] == device_scan.device.torch_device.type
    assert device_types[-1] == "cpu"


def test_concurrent_queries(filter_calls, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_BATCH_QUERIES", 8)
    points = make_gaussian(30, 12)
    index = Index(points, n_jobs=3, device="cuda")

    def check_queries(query_count):
        assert_matches_oracle(points, make_gaussian(query_count, 12), "euclidean", 2, index)

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(check_queries, [20, 23]))
    assert len(filter_calls) == 6


def test_device_is_usable_after_interrupt(monkeypatch):
    def raise_interrupt(self):
        raise KeyboardInterrupt

    points = make_gaussian(30, 12)
    index = Index(points, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(Device, "synchronize_stream", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            index.query(points, 2)
    assert_matches_oracle(points, points[:3], "euclidean", 2, index)


@pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")
@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis", "manhattan", "gower"])
@pytest.mark.parametrize("numeric_count", [2, 9])
def test_mixed_table_matches_cpu(metric, numeric_count, filter_calls):
    X, y = make_mixed_table(200, numeric_count)
    queries, _ = make_mixed_table(30, numeric_count)
    # Row i lacks its first i columns, so that Gower is tested at every fraction of missing weight.
    missing_counts = pl.int_range(30) % queries.width
    queries = queries.with_columns(
        pl.when(missing_counts <= index).then(name) for index, name in enumerate(queries.columns)
    )
    gpu_model = KNNClassifier(4, metric=metric, device="cuda").fit(X, y)
    cpu_model = KNNClassifier(4, metric=metric).fit(X, y)
    assert_array_equal(gpu_model.kneighbors(queries), cpu_model.kneighbors(queries))
    assert sum(len(call.request.radii) for call in filter_calls) < 45
    assert_array_equal(gpu_model.predict_proba(queries), cpu_model.predict_proba(queries))


def test_learned_metric_matches_cpu(filter_calls):
    X = make_gaussian(60, 4)
    queries = X[:5] + 0.5
    gpu_model = KNNRegressor(3, metric="learned", device="cuda").fit(X, X[:, 0])
    cpu_model = KNNRegressor(3, metric="learned").fit(X, X[:, 0])
    assert_array_equal(gpu_model.predict(queries), cpu_model.predict(queries))
    assert filter_calls


def test_automatic_k_and_pickling_match_cpu(filter_calls):
    X = make_gaussian(60, 10)
    queries = X[:5] + 0.5
    gpu_model = KNNRegressor(device="cuda").fit(X, X[:, 0])
    cpu_model = KNNRegressor().fit(X, X[:, 0])
    assert gpu_model.n_neighbors_ == cpu_model.n_neighbors_

    filter_calls.clear()
    restored_model = pickle.loads(pickle.dumps(gpu_model))
    assert_array_equal(restored_model.predict(queries), cpu_model.predict(queries))
    assert filter_calls
