from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as sklearn_neighbors
from sklearn.preprocessing import StandardScaler

from vizinho import LocalOutlierFactor
from vizinho.prediction import outlier_factor

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.mark.parametrize(
    "params", [{}, {"metric": "manhattan", "contamination": 0.1, "n_neighbors": 5}, {"metric": "cosine"}]
)
def test_scores_match_sklearn(params, tmp_path):
    X, X_new = np.split(np.random.default_rng(0).standard_t(3, (700, 4)), [600])
    model = LocalOutlierFactor(scale=None, **params)
    expected = sklearn_neighbors.LocalOutlierFactor(**params)
    assert_array_equal(model.fit_predict(X), expected.fit_predict(X))
    assert_allclose(model.negative_outlier_factor_, expected.negative_outlier_factor_, rtol=1e-6)
    assert model.offset_ == pytest.approx(expected.offset_)
    assert not hasattr(model, "predict")

    model = save_and_load(model.set_params(novelty=True), tmp_path)
    expected.set_params(novelty=True)
    assert_allclose(model.decision_function(X_new), expected.decision_function(X_new), atol=1e-6)
    assert_array_equal(model.predict(X_new), expected.predict(X_new))
    assert_array_equal(model.kneighbors(X_new)[1], expected.kneighbors(X_new)[1])
    assert not hasattr(model, "fit_predict")


@pytest.mark.parametrize(
    ("row_count", "value_count", "cache_size_factor"), [(60, 6, 4), (900, 4, 4), (900, 30, 4), (900, 4, 0)]
)
def test_factors_match_oracle_with_ties_and_duplicates(
    row_count, value_count, cache_size_factor, monkeypatch
):
    monkeypatch.setattr(outlier_factor, "_CACHE_SIZE_FACTOR", cache_size_factor)
    inliers = np.random.default_rng(0).integers(value_count, size=(row_count, 2))
    X = np.vstack([inliers, np.zeros((12, 2)), [[40, 40]]])
    factors = -LocalOutlierFactor(7, scale=None).fit(X).negative_outlier_factor_
    assert_allclose(factors, oracle.compute_outlier_factors(oracle.compute_distances(X, X), 7))
    assert factors.argmax() == len(X) - 1
    assert factors.max() < 100


def find_outliers(X, **params):
    return np.flatnonzero(LocalOutlierFactor(**params).fit_predict(X) < 0).tolist()


@pytest.mark.parametrize("params", [{}, {"n_neighbors": 50}, {"scale": None}], ids=str)
@pytest.mark.parametrize(("inlier_count", "outlier_count"), [(4, 1), (14, 1), (20, 1), (19, 3)])
def test_outliers_in_small_table_are_flagged(inlier_count, outlier_count, params):
    inliers = np.random.default_rng(0).uniform([165, 60], [175, 70], size=(inlier_count, 2))
    outliers = [[1750, 7000], [1760, 7100], [1700, 6900]][:outlier_count]
    X = np.vstack([inliers, outliers])
    assert find_outliers(X, **params) == list(range(inlier_count, len(X)))


def test_extreme_value_does_not_hide_other_outliers_in_its_column():
    X = np.random.default_rng(0).uniform(160, 180, size=(200, 5))
    X[:2, 0] = [1750, 1.75e9]
    assert find_outliers(X) == [0, 1]


def test_default_matches_sklearn_on_standardised_table_without_extreme_values():
    X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 50, 0.01]
    expected = sklearn_neighbors.LocalOutlierFactor().fit(StandardScaler().fit_transform(X))
    assert_allclose(LocalOutlierFactor().fit(X).negative_outlier_factor_, expected.negative_outlier_factor_)


@pytest.mark.parametrize(
    ("inliers", "outliers"),
    [
        ([[0, 0]] * 100, [[1000, 1000]]),
        ([[0, 0]] * 14, [[1000, 1000]]),
        ([[0, 0]] * 2, [[1000, 1000]]),
        ([[0, 0]] * 100, [[1000, 1000]] * 4),
        ([[0, 0]] * 100, [[1000, 1000], [-1000, -1000], [1001, 999]]),
        ([[0, 0]] * 50 + [[9000, 9000]] * 50, [[1000, 1000]]),
        ([[0, 0]] * 50 + [[500 + step, 500 + step] for step in range(100)], [[-200, -200]]),
    ],
)
def test_outliers_beside_duplicates_are_flagged(inliers, outliers):
    X = np.array(inliers + outliers)
    assert find_outliers(X) == list(range(len(inliers), len(X)))
    novelty_model = LocalOutlierFactor(novelty=True).fit(X)
    assert novelty_model.predict([[0, 0], [-3000, -3000]]).tolist() == [1, -1]


@pytest.mark.parametrize("row_count", [300, 600, 5000])
def test_uniform_discrete_values_have_no_outliers(row_count):
    assert find_outliers(np.random.default_rng(0).integers(5, size=(row_count, 2))) == []


@pytest.mark.parametrize(
    "params", [{}, {"scale": "standard"}, {"metric": "mahalanobis"}, {"metric": "gower"}], ids=str
)
@pytest.mark.parametrize(("constant", "new_value"), [(0, 1000), (0, 0.01), (0.1, 0.2), (-5e6, -6e6)])
def test_new_value_in_constant_column_is_flagged(constant, new_value, params, tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[:, 2] = constant
    model = save_and_load(LocalOutlierFactor(novelty=True, **params).fit(X), tmp_path)
    queries = [[0, 0, constant], [0, 0, float(np.float32(constant))], [0, 0, new_value]]
    assert model.predict(queries).tolist() == [1, 1, -1]
    assert model.explain(queries)[2, "x2"] > 0.99


def test_identical_rows_are_all_inliers():
    assert_array_equal(LocalOutlierFactor().fit(np.ones((50_000, 2))).negative_outlier_factor_, -1)


def test_explain_identifies_the_outlying_column():
    table = pd.read_csv(PENGUINS_PATH).dropna().reset_index(drop=True)
    table.loc[5, "bill_length_mm"] *= 10
    model = LocalOutlierFactor().fit(table)
    assert model.negative_outlier_factor_.argmin() == 5
    assert model.explain()["bill_length_mm"][5] > 0.9

    contributions = model.explain(table[:2].assign(body_mass_g=40_000))
    assert_allclose(contributions.sum(axis=1), 1)
    assert (contributions.idxmax(axis=1) == "body_mass_g").all()


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
def test_factors_with_missing_values_are_bounded_and_independent_of_row_order(metric):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((80, 2)) < 0.3, np.nan, rng.integers(6, size=(80, 2)))
    scores = LocalOutlierFactor(3, metric=metric).fit(X).negative_outlier_factor_
    reversed_scores = LocalOutlierFactor(3, metric=metric).fit(X[::-1]).negative_outlier_factor_
    assert_allclose(scores, reversed_scores[::-1])
    assert scores.min() > -100


@pytest.mark.parametrize("contamination", [0, 0.6, "most"])
def test_invalid_contamination_raises(contamination):
    with pytest.raises(ValueError, match="contamination must be"):
        LocalOutlierFactor(contamination=contamination).fit(np.eye(3))
