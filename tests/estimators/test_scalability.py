"""Inputs on which a naive implementation would need quadratic time or memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import KNNClassifier, KNNRegressor, tune
from vizinho.prediction.predictor import Predictor


def measure_peak_memory(function):
    """Return the result of `function()`, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        result = function()
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("row_spacing", "query_count"), [(0, 2000), (1e-7, 2)], ids=["duplicates", "distinct"]
)
def test_a_million_tied_rows_need_little_memory(row_spacing, query_count):
    row_count = 1_000_000
    X = np.column_stack([np.arange(row_count) * row_spacing, np.zeros(row_count)])
    y = np.random.default_rng(0).normal(size=row_count)
    model = KNNRegressor(5, metric="chebyshev", scale=None).fit(X, y)
    # The second column puts every row at distance 1.
    queries = np.tile([0.0, 1.0], (query_count, 1))
    model.predict(queries[:1])  # Compile the kernels before measuring.

    y_pred, peak_bytes = measure_peak_memory(lambda: model.predict(queries))
    assert_allclose(y_pred, y.mean(), rtol=1e-12)
    assert peak_bytes < 8e6


def test_thousands_of_classes_need_little_memory():
    class_count = 5000
    centers = np.random.default_rng(0).normal(size=(class_count, 3))
    X = np.vstack([centers, centers + 1e-6])
    y = np.tile(np.arange(class_count), 2)
    KNNClassifier().fit(X[:50], y[:50]).predict(X[:50])  # Compile the kernels before measuring.

    y_pred, peak_bytes = measure_peak_memory(lambda: KNNClassifier().fit(X, y).predict(centers))
    assert_array_equal(y_pred, np.arange(class_count))
    assert peak_bytes < 40e6


def test_quantiles_are_computed_once_for_equal_queries(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(900, 2)).astype(float)
    model = KNNRegressor(5).fit(X, rng.normal(size=900))
    expected = np.vstack([model.predict_quantiles([row]) for row in X[:60]])

    query_counts = []
    run_vote = Predictor.run_vote

    def record_vote(self, queries, *args, **kwargs):
        query_counts.append(len(queries))
        return run_vote(self, queries, *args, **kwargs)

    monkeypatch.setattr(Predictor, "run_vote", record_vote)
    assert_array_equal(model.predict_quantiles(X[:60]), expected)
    assert query_counts == [3 * 3]


def test_range_of_k_stops_widening_when_error_is_flat():
    rng = np.random.default_rng(1)
    result = tune(KNNRegressor(), rng.normal(size=(16_000, 2)), rng.normal(size=16_000), cv="loo")
    assert result.best_params_["n_neighbors"] == 1008
    assert result.cv_results_["param_n_neighbors"].max() == 1008
