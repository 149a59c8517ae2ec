"""Brute force, which replaces the filters until they are compiled, must give bit-identical results."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vizinho import Index, KNNClassifier, KNNImputer, LocalOutlierFactor, NearestNeighbors, RadiusRegressor
from vizinho.search import engine
from vizinho.search.brute_force import BRUTE_FORCE_BUDGET, CycleBudget

RNG = np.random.default_rng(0)
DATASETS = {
    "gaussian": RNG.normal(size=(300, 9)),
    "float32": RNG.normal(size=(300, 9)).astype(np.float32),
    "near ties": RNG.integers(-2, 3, (300, 5)) * 0.1,
    "duplicates": RNG.integers(0, 3, (300, 2)).astype(float),
    "extreme magnitudes": RNG.normal(size=(300, 3)) * RNG.choice([1e-290, 1, 1e290], (300, 1)),
}


def simulate_empty_cache(monkeypatch, budget_cycles):
    monkeypatch.setattr(engine, "is_refine_compiled", lambda: False)
    monkeypatch.setattr(BRUTE_FORCE_BUDGET, "remaining_cycles", budget_cycles)


def assert_brute_force_matches_filters(monkeypatch, compute_results):
    """Check that the arrays from `compute_results` are identical with and without filters."""
    monkeypatch.setattr(BRUTE_FORCE_BUDGET, "remaining_cycles", 0)
    filtered_results = compute_results()
    simulate_empty_cache(monkeypatch, budget_cycles=np.inf)
    monkeypatch.setattr(engine, "choose_filter", lambda *_: pytest.fail("A filter was built."))
    for actual, expected in zip(compute_results(), filtered_results, strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "cosine"])
@pytest.mark.parametrize("dataset_name", DATASETS)
def test_index_results_are_identical(monkeypatch, dataset_name, metric):
    points = DATASETS[dataset_name][20:]
    queries = DATASETS[dataset_name][:25]

    def compute_results():
        index = Index(points, metric)
        distances, indices = index.query(queries, 7)
        results = [
            distances,
            indices,
            *index.query(None, len(points) - 1),
            *index.query(queries[:1], len(points)),
        ]
        for arrays in (*index.query_radius(queries, distances[:, 3]), *index.query_radius(queries + 50, 0)):
            results.extend(arrays)
        return results

    assert_brute_force_matches_filters(monkeypatch, compute_results)


def test_estimator_results_are_identical_including_infinite_distances(monkeypatch):
    X = DATASETS["near ties"]
    y = X.sum(axis=1)
    X_missing = np.where(np.random.default_rng(1).random(X.shape) < 0.5, np.nan, X)
    X_missing[np.isnan(X_missing).all(axis=1), 0] = 0.1

    def compute_results():
        distances, indices = NearestNeighbors(299, metric="nan_euclidean").fit(X_missing).kneighbors()
        assert np.isinf(distances).any()
        return [
            distances,
            indices,
            KNNClassifier(metric="gower").fit(X_missing, y > 0).predict_proba(X),
            KNNClassifier(metric="manhattan").fit(X_missing, y > 0).predict_proba(X),
            RadiusRegressor(0.8).fit(X, y).predict(X + 0.03),
            KNNImputer().fit_transform(X_missing),
            LocalOutlierFactor().fit(X).negative_outlier_factor_,
        ]

    assert_brute_force_matches_filters(monkeypatch, compute_results)


def test_expensive_metric_or_large_k_exceeds_budget():
    assert CycleBudget().charge_search(2000, (2000, 200), k=5, power=2.0)
    assert not CycleBudget().charge_search(2000, (2000, 200), k=5, power=3.0)
    assert not CycleBudget().charge_search(2000, (2000, 4), k=2000, power=2.0)


def test_filter_is_built_when_budget_is_exhausted(monkeypatch):
    simulate_empty_cache(monkeypatch, budget_cycles=1e7)
    index = Index(DATASETS["gaussian"])
    index.query()
    assert "filter" not in vars(index._engine)
    index.query()
    assert "filter" in vars(index._engine)
