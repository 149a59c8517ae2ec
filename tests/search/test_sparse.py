import pickle
import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from vizinho import Index

SPARSE_METRICS = ["cosine", "euclidean", "manhattan"]
FEATURE_COUNT = 37


def generate_rows(row_count, seed, distribution):
    """Return a dense array with frequent columns, rare columns and empty rows. "counts" gives many ties."""
    rng = np.random.default_rng(seed)
    shape = (row_count, FEATURE_COUNT)
    is_nonzero = rng.random(shape) < 0.5 / (1 + np.arange(FEATURE_COUNT))
    values = rng.integers(1, 3, shape) if distribution == "counts" else rng.normal(size=shape)
    scales = {"huge": 1e200, "tiny": 1e-200, "mixed": 10.0 ** rng.integers(-12, 12, (row_count, 1))}
    rows = np.where(is_nonzero, values * scales.get(distribution, 1.0), 0.0)
    if distribution == "offset":
        rows[:, 0] += 1e6
    return rows


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("distribution", ["normal", "counts", "huge", "tiny", "mixed", "offset"])
def test_neighbors_match_oracle(metric, distribution):
    row_count = 8300 if distribution == "normal" else 700  # 8300 rows span two blocks of the inverted index.
    points = generate_rows(row_count, 0, distribution)
    queries = generate_rows(41, 1, distribution)
    matrix = oracle.compute_distances(queries, points, metric)
    index = Index(sparse.coo_array(points), metric)

    for k in (1, 30):
        distances, indices = index.query(sparse.csc_matrix(queries), k)
        expected_distances, expected_indices = oracle.find_nearest(matrix, k)
        assert_allclose(distances, expected_distances, rtol=1e-7)
        if (distribution, metric) != (
            "offset",
            "cosine",
        ):  # In this case, rounding error determines the order.
            assert_array_equal(indices, expected_indices)

    radius = np.quantile(matrix, 0.01) * 1.001
    _, index_arrays = index.query_radius(queries, radius)
    assert_array_equal([len(indices) for indices in index_arrays], (matrix <= radius).sum(axis=1))


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_unpickled_sparse_index_matches_dense_index(metric):
    points = generate_rows(300, 0, "counts")
    dense_index = Index(points, metric)
    sparse_index = pickle.loads(pickle.dumps(Index(sparse.csr_array(points), metric)))
    assert_array_equal(sparse_index.query(None, 5)[1], dense_index.query(None, 5)[1])
    # Each index also accepts queries in the other format.
    assert_array_equal(
        sparse_index.query(points[:1], 5)[1], dense_index.query(sparse.csr_array(points[:1]), 5)[1]
    )


def test_wide_matrix_is_not_converted_to_dense():
    rng = np.random.default_rng(0)  # With an integer seed, SciPy shuffles the indices of all the elements.
    points = sparse.random_array((3000, 300_000), density=1e-4, random_state=rng, format="csr")
    Index(points[:20], "cosine").query(points[:20], 2)  # Loads the kernels before memory is traced.
    tracemalloc.start()
    _, indices = Index(points, "cosine").query(points, 2)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(indices[:, 0], np.arange(3000))
    assert peak_bytes < 6e7


def test_unsupported_metric_raises():
    with pytest.raises(ValueError, match="does not support sparse input"):
        Index(sparse.eye(3), "chebyshev")


def test_nan_entry_raises():
    with pytest.raises(ValueError, match="nan in row 1, column 0"):
        Index(sparse.csr_array([[1, 0], [np.nan, 2]]))
