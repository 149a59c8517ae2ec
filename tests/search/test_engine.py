"""Compares every search strategy with the oracle, on data that stresses the filters' error bounds."""

from functools import partial

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from vizinho.jit.compilation import resolve_overload
from vizinho.search.distance import COSINE, GOWER, MINKOWSKI, fill_distance_matrix, make_metric, make_queries
from vizinho.search.engine import Engine
from vizinho.search.filters.base import FilterRequest
from vizinho.search.filters.candidate_buffer import compute_score_bound
from vizinho.search.planner import STRATEGIES
from vizinho.search.searcher import Queries
from vizinho.search.tie_groups import make_row_votes

DATA_GENERATORS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: 1e9 + rng.normal(size=shape),
    "two offsets": lambda rng, shape: rng.choice([-1e9, 1e9], (shape[0], 1)) + rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-30 * rng.normal(size=shape),
    "huge": lambda rng, shape: 1e30 * rng.normal(size=shape),
    "extreme magnitudes": lambda rng, shape: (
        rng.choice([1e-290, 1, 1e290], (shape[0], 1)) * rng.normal(size=shape)
    ),
    "mixed column scales": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-12, 12, shape[1])
    ),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "near duplicates": lambda rng, shape: (
        rng.normal(size=(5, shape[1]))[rng.integers(5, size=shape[0])] + 1e-9 * rng.normal(size=shape)
    ),
    "lattice": lambda rng, shape: rng.integers(-1, 2, shape).astype(float),
    "sparse binary": lambda rng, shape: (rng.random(shape) < 0.03).astype(float),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
    "float32": lambda rng, shape: (100 + rng.normal(size=shape)).astype(np.float32),
}

# In these tests, a metric is either a Minkowski exponent or "cosine".
DIFFERENCE_STRATEGIES = ["tree", "differences"]
STRATEGY_METRIC_PAIRS = [(strategy, metric) for metric in (2, "cosine") for strategy in STRATEGIES]
STRATEGY_METRIC_PAIRS += [
    (strategy, power) for strategy in DIFFERENCE_STRATEGIES for power in (1, np.inf, 1.5, 3, 11.3, 200)
]
if "int8" in STRATEGIES:
    STRATEGY_METRIC_PAIRS.append(("int8", 1))
L1_L2_PAIRS = [(strategy, metric) for strategy, metric in STRATEGY_METRIC_PAIRS if metric in (1, 2)]


@st.composite
def generate_datasets(draw, max_rows=2300):
    """Draw (points, queries), with sizes around the tile sizes. Some of the queries are also points."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([1, 2, 63, 64, 65, 129, 700, max_rows]))
    generate_rows = DATA_GENERATORS[draw(st.sampled_from(list(DATA_GENERATORS)))]
    feature_count = draw(st.sampled_from([1, 2, 3, 8, 9, 17, 35]))
    query_count = draw(st.sampled_from([1, 6, 7, 25]))
    rows = generate_rows(rng, (row_count + 20, feature_count))
    points = np.ascontiguousarray(rows[:row_count])
    queries = np.vstack([rows[row_count:], points[:5]])[-query_count:]
    return points, queries


def build_engine(points, strategy, metric, thread_count=1):
    scale_factors = np.ones(points.shape[1])
    if metric == "cosine":
        return Engine(points, make_metric(COSINE, 2, scale_factors), thread_count, strategy)
    return Engine(points, make_metric(MINKOWSKI, metric, scale_factors), thread_count, strategy)


def compute_exact_distances(engine, queries):
    """Return the distances from `queries` to the engine's points, computed by the package without a filter."""
    distances = np.empty((len(queries), len(engine.points.values)))
    fill_distance_matrix(engine.metric, engine.points, make_queries(engine.metric, queries), distances)
    return distances


def compute_expected_distances(engine, queries, metric):
    """Return the reference distances from `queries` to the engine's rows."""
    if metric != "cosine":
        return oracle.compute_distances(queries, engine.values, "minkowski", metric)
    # Among near duplicates, the order depends on the last bits of the unit vectors. So the reference is the
    # package's own distance function, after checking it against the oracle.
    distances = compute_exact_distances(engine, queries)
    if engine.duplicates is not None:
        distances = distances[:, engine.duplicates.point_indices]
    oracle_distances = oracle.compute_distances(queries, engine.values, "cosine")
    assert_allclose(np.sqrt(distances), np.sqrt(oracle_distances), atol=2e-12)
    return distances


@pytest.mark.parametrize(("strategy", "metric"), STRATEGY_METRIC_PAIRS)
@settings(max_examples=60)
@given(
    dataset=generate_datasets(), k=st.sampled_from([1, 2, 10, 70, 600]), thread_count=st.sampled_from([1, 3])
)
def test_nearest_neighbors_match_oracle(strategy, metric, dataset, k, thread_count):
    points, queries = dataset
    k = min(k, len(points))
    engine = build_engine(points, strategy, metric, thread_count)

    distances, indices = engine.find_nearest(Queries(queries), k, thread_count)

    expected_distances, expected_indices = oracle.find_nearest(
        compute_expected_distances(engine, queries, metric), k
    )
    assert_array_equal(indices, expected_indices)
    assert_allclose(distances, expected_distances, rtol=1e-13)


@pytest.mark.parametrize(("strategy", "metric"), STRATEGY_METRIC_PAIRS)
@settings(max_examples=40)
@given(dataset=generate_datasets(max_rows=300), use_far_query_filter=st.booleans())
def test_no_score_exceeds_its_bound(strategy, metric, dataset, use_far_query_filter):
    points, queries = dataset
    engine = build_engine(points, strategy, metric)
    row_filter = engine.filter
    if use_far_query_filter:
        row_filter = row_filter.tighten_for_far_queries(engine.points, 1)
    radii = np.full(len(queries), np.inf)
    request = FilterRequest(make_queries(engine.metric, queries), radii, k=0, capacity=2048, optimistic=False)

    buffers = row_filter.find_candidates(request, 1)

    assert (buffers.counts == engine.point_count).all()
    # Numba's dispatch would take most of the test's time, so the overload is resolved once.
    compute_bound = resolve_overload(
        partial(compute_score_bound, engine.metric, buffers.bound, 0.0, 0.0, 0.0)
    ).func
    for query_index, distances in enumerate(compute_exact_distances(engine, queries)):
        slack = float(buffers.slacks[query_index])
        candidate_distances = distances[buffers.indices[query_index, : engine.point_count]].tolist()
        score_bounds = [
            compute_bound(engine.metric, buffers.bound, slack, distance, 0.0)
            for distance in candidate_distances
        ]
        assert (buffers.scores[query_index, : engine.point_count] <= score_bounds).all()


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=30)
@given(dataset=generate_datasets(max_rows=400), k=st.sampled_from([1, 5]))
def test_leave_one_out_neighbors_match_oracle(strategy, dataset, k):
    points = np.vstack(dataset)
    k = min(k, len(points) - 1)
    queries = Queries(points, excluded_indices=np.arange(len(points)))

    _, indices = build_engine(points, strategy, 2).find_nearest(queries, k, 2)

    _, expected_indices = oracle.find_nearest(oracle.compute_distances(points, points), k, exclude_self=True)
    assert_array_equal(indices, expected_indices)


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=40)
@given(dataset=generate_datasets(), quantile=st.sampled_from([0, 0.01, 1]))
def test_radius_neighbors_match_oracle(strategy, dataset, quantile):
    points, queries = dataset
    matrix = oracle.compute_distances(queries, points)
    radii = np.quantile(matrix, quantile, axis=1, method="lower")

    _, index_arrays = build_engine(points, strategy, 2).find_within_radius(Queries(queries), radii, 2)

    rounded = oracle.round_distances(matrix)
    sorted_indices = np.argsort(rounded, axis=1, kind="stable")
    expected_counts = (rounded <= oracle.round_distances(radii)[:, None]).sum(axis=1)
    assert len(index_arrays) == len(queries)
    for query_index, indices in enumerate(index_arrays):
        assert_array_equal(indices, sorted_indices[query_index, : expected_counts[query_index]])


@pytest.mark.parametrize(("strategy", "power"), L1_L2_PAIRS)
@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32), numeric_count=st.integers(0, 9), category_count=st.sampled_from([2, 7, 500])
)
def test_nominal_columns_and_extra_differences(strategy, power, seed, numeric_count, category_count):
    rng = np.random.default_rng(seed)
    numeric_values = rng.integers(4, size=(930, numeric_count))
    category_codes = rng.integers(category_count, size=(930, 3))
    points, queries = np.split(np.hstack([numeric_values, category_codes]).astype(float), [900])
    queries[-5:, -1] = -1  # An unseen category.
    scale_factors = rng.choice([0.5, 1, 3], numeric_count + 3)
    extra_differences = rng.choice([0.0, 2.0, 1e6], len(queries))
    engine = Engine(points, make_metric(MINKOWSKI, power, scale_factors, nominal_count=3), 1, strategy)

    _, indices = engine.find_nearest(Queries(queries, extra_differences), 7, 1)

    differences = np.abs(queries[:, None] - points)
    differences[..., numeric_count:] = differences[..., numeric_count:] > 0
    power_sums = ((differences * scale_factors) ** power).sum(axis=-1) + extra_differences[:, None] ** power
    _, expected_indices = oracle.find_nearest(power_sums ** (1 / power), 7)
    assert_array_equal(indices, expected_indices)


def compute_gower_distances(queries, points):
    """Return Gower distances for four numeric columns of range 8, followed by three nominal columns."""
    differences = np.abs(queries[:, None] - points)
    terms = np.dstack([differences[..., :4] / 8, np.sign(differences[..., 4:])])
    observed_weights = np.isfinite(terms).sum(axis=-1) / 7
    penalties = np.maximum(0, 0.5 - observed_weights)
    distances = (np.nansum(terms, axis=-1) / 7 + penalties) / np.maximum(observed_weights, 0.5)
    is_duplicate = (np.nan_to_num(queries, nan=-1)[:, None] == np.nan_to_num(points, nan=-1)).all(axis=-1)
    distances[is_duplicate] = 0
    return distances


@pytest.mark.parametrize("strategy", DIFFERENCE_STRATEGIES)
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    missing_fraction=st.sampled_from([0, 0.05, 0.6]),
    complete_points=st.booleans(),
)
def test_gower_neighbors_match_oracle(strategy, seed, missing_fraction, complete_points):
    rng = np.random.default_rng(seed)
    rows = np.hstack([rng.integers(9, size=(940, 4)), rng.integers(3, size=(940, 3))]).astype(float)
    is_missing = rng.random(rows.shape) < missing_fraction
    if complete_points:
        is_missing[:900] = False
    rows[is_missing] = np.nan
    points = rows[:900]
    queries = rows[890:].copy()
    queries[-5:] *= 5  # Values outside the training range.
    weight_fractions = np.full(7, 1 / 7)
    scale_factors = weight_fractions / [8, 8, 8, 8, 1, 1, 1]
    metric = make_metric(GOWER, 1, scale_factors, nominal_count=3, weight_fractions=weight_fractions)

    distances, indices = Engine(points, metric, 1, strategy).find_nearest(Queries(queries), 6, 1)

    expected_distances, expected_indices = oracle.find_nearest(compute_gower_distances(queries, points), 6)
    assert_array_equal(indices, expected_indices)
    assert_allclose(distances, expected_distances, rtol=1e-13)


def assert_tie_groups_match(groups, batch_position, distances, labels):
    """Check one query's tie groups against its reference `distances`, in which NaN marks an excluded row."""
    rank_count = groups.sizes.shape[1]
    rounded = oracle.round_distances(distances)
    sorted_rounded = np.sort(rounded[~np.isnan(rounded)])
    for rank in range(min(rank_count, len(sorted_rounded))):
        is_tied = rounded == sorted_rounded[rank]
        assert groups.distances[batch_position, rank] == pytest.approx(
            distances[is_tied].min(), rel=1e-13, abs=0
        )

        starts_group = rank == 0 or sorted_rounded[rank] != sorted_rounded[rank - 1]
        expected_labels = labels[is_tied & starts_group]
        vector_index = batch_position * rank_count + rank
        entries = slice(groups.votes.indptr[vector_index], groups.votes.indptr[vector_index + 1])
        votes = np.bincount(groups.votes.indices[entries], groups.votes.data[entries], minlength=3)
        assert groups.sizes[batch_position, rank] == len(expected_labels)
        assert_array_equal(votes, np.bincount(expected_labels, minlength=3))


@pytest.mark.parametrize("exhaustive", [False, True])
@settings(max_examples=40)
@given(
    dataset=generate_datasets(max_rows=300),
    rank_count=st.sampled_from([1, 4, 30]),
    exclude_self=st.booleans(),
)
def test_tie_groups_match_oracle(exhaustive, dataset, rank_count, exclude_self):
    points, queries = dataset
    excluded_indices = None
    if exclude_self:
        queries = points[:9]
        excluded_indices = np.arange(len(queries))
    matrix = oracle.compute_distances(queries, points)
    if exclude_self:
        np.fill_diagonal(matrix, np.nan)
    labels = np.arange(len(points)) % 3
    engine = build_engine(points, None, 2)
    votes = engine.prepare_votes(make_row_votes(labels[:, None], 1, 3))
    checked_indices = []

    def check_batch(query_indices, groups):
        for batch_position, query_index in enumerate(query_indices):
            assert_tie_groups_match(groups, batch_position, matrix[query_index], labels)
            checked_indices.append(query_index)

    with pytest.MonkeyPatch.context() as monkeypatch:
        if exhaustive:
            monkeypatch.setattr(
                "vizinho.search.engine._get_capacities", lambda first_capacity, point_count: []
            )
            monkeypatch.setattr("vizinho.search.engine._EXHAUSTIVE_CHUNK_ROWS", 97)
        engine.find_tie_groups(
            Queries(queries, excluded_indices=excluded_indices), rank_count, votes, check_batch, 1
        )
    assert sorted(checked_indices) == list(range(len(queries)))


def test_ties_can_exceed_every_buffer_capacity():
    points = np.arange(150_000.0)[::-1, None].copy()  # Distinct categories, which are all at distance 1.
    engine = Engine(points, make_metric(MINKOWSKI, 2, np.ones(1), nominal_count=1), 2)

    distances, indices = engine.find_nearest(Queries(np.array([[-1.0], [7.0]])), 3, 2)
    assert indices.tolist() == [[0, 1, 2], [149_992, 0, 1]]
    assert distances.tolist() == [[1, 1, 1], [0, 1, 1]]

    _, (radius_indices,) = engine.find_within_radius(Queries(np.array([[7.0]])), 1.0, 2)
    assert len(radius_indices) == 150_000


@pytest.mark.parametrize("strategy", [strategy for strategy in STRATEGIES if strategy != "tree"])
def test_scan_partitions_rows_among_threads(strategy, monkeypatch):
    monkeypatch.setattr("vizinho.search.filters.scan._MIN_PARTITION_BYTES", 1000)
    monkeypatch.setattr("vizinho.search.filters.scan._MAX_BYTES_PER_CALL", 20_000)
    queries, points = np.split(np.random.default_rng(3).integers(6, size=(3004, 7)).astype(float), [3])

    _, indices = build_engine(points, strategy, 2).find_nearest(Queries(queries), 20, 5)

    _, expected_indices = oracle.find_nearest(oracle.compute_distances(queries, points), 20)
    assert_array_equal(indices, expected_indices)


@pytest.mark.parametrize("distribution", DATA_GENERATORS)
def test_planned_search_matches_oracle_on_large_data(distribution):
    points = DATA_GENERATORS[distribution](np.random.default_rng(5), (70_000, 10))
    queries = points[:1500]

    _, indices = build_engine(points, None, 2, thread_count=2).find_nearest(Queries(queries), 10, 2)

    _, expected_indices = oracle.find_nearest(oracle.compute_distances(queries[::150], points), 10)
    assert_array_equal(indices[::150], expected_indices)


def test_positive_and_negative_zeros_are_duplicates():
    points = np.random.default_rng(0).normal(size=(3000, 20)) * 0
    assert build_engine(points, None, 2).point_count == 1


def measure_mean_candidates(engine, queries, expected_matrix):
    """Check a search against the distances in `expected_matrix`, and return the candidates refined for each query."""
    refine_candidates = engine._refine_candidates
    candidate_counts = []

    def count_and_refine(query_points, buffers, radii):
        candidate_counts.append(buffers.counts.sum())
        return refine_candidates(query_points, buffers, radii)

    engine._refine_candidates = count_and_refine
    distances, indices = engine.find_nearest(Queries(queries), 5, 1)
    assert_allclose(distances, np.sort(expected_matrix)[:, :5], rtol=1e-9)
    assert_allclose(np.take_along_axis(expected_matrix, indices, axis=1), distances, rtol=1e-9)
    return sum(candidate_counts) / len(queries)


def measure_minkowski_candidates(points, queries, strategy, power):
    expected_matrix = oracle.compute_distances(queries, points, "minkowski", power)
    return measure_mean_candidates(build_engine(points, strategy, power), queries, expected_matrix)


@pytest.mark.parametrize(("strategy", "power"), L1_L2_PAIRS)
def test_far_queries_have_few_candidates(strategy, power):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20_000, 12))
    queries = rng.normal(size=(60, 12))
    queries[:20] += 3000
    queries[20:40, 0] += 20_000
    assert measure_minkowski_candidates(points, queries, strategy, power) < 500


@pytest.mark.parametrize("power", [1, 2])
def test_queries_in_remote_clusters_have_few_candidates(power):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(18_090, 12))
    cluster_centers = 1e9 * rng.normal(size=(3, 12))
    queries, points = np.split(noise + cluster_centers[np.arange(len(noise)) % 3], [90])
    assert measure_minkowski_candidates(points, queries, "tree", power) < 500


@pytest.mark.parametrize("strategy", DIFFERENCE_STRATEGIES)
@pytest.mark.parametrize("missing_fraction", [0, 0.01])
def test_mostly_missing_gower_queries_have_few_candidates(strategy, missing_fraction):
    rng = np.random.default_rng(0)
    points = rng.random((5000, 8))
    queries = rng.random((30, 8))
    points[:, 2:][rng.random((5000, 6)) < missing_fraction] = np.nan
    queries[:, 2:] = np.nan
    weight_fractions = np.full(8, 1 / 8)
    engine = Engine(
        points, make_metric(GOWER, 1, weight_fractions, weight_fractions=weight_fractions), 1, strategy
    )
    expected_matrix = 2 * (np.abs(queries[:, None, :2] - points[:, :2]).sum(axis=-1) / 8 + 0.25)
    assert measure_mean_candidates(engine, queries, expected_matrix) < 20


@pytest.mark.skipif("int8" not in STRATEGIES, reason="the CPU has no int8 dot product")
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("feature_count", [64, 129, 300, 1030])
def test_int8_accumulators_do_not_overflow_on_wide_rows(power, feature_count):
    """Products are largest for values of equal magnitude, including those that fill only half of each word."""
    rng = np.random.default_rng(feature_count)
    word_patterns = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, -1, 1, -1]]).repeat(100, axis=0)
    signs = rng.choice([-1, 1], (400, 1))
    noise = 0.02 * rng.normal(size=(400, feature_count))
    rows = np.tile(word_patterns, feature_count)[:, :feature_count] * signs + noise
    assert measure_minkowski_candidates(rows[1::2].copy(), rows[::20], "int8", power) < 120


def test_manhattan_has_few_candidates_despite_one_outlier():
    rng = np.random.default_rng(0)
    points = rng.random((70_000, 24))
    queries = rng.random((20, 24))
    points[12_345, 3] = 1e4
    assert measure_minkowski_candidates(points, queries, None, 1) < 100
