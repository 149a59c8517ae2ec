"""Tests of `FeatureTransformer.compute_contributions`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from vizinho import KNNRegressor

WEIGHTS = np.array([2, 1, 0.5])
NOMINAL_INDEX = 2


def make_correlated_rows(row_count, feature_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count)) @ rng.normal(size=(feature_count, feature_count))
    return X * np.arange(1, feature_count + 1)


def fit_transformer(X, **params):
    return KNNRegressor(1, **params).fit(X, np.arange(len(X), dtype=float)).fitted_.transformer


@pytest.fixture
def mixed_rows():
    """Training rows and queries. Feature 0 is missing only in queries, and feature 1 in both.

    Query i and training row i have different categories.
    """
    X = make_correlated_rows(30, 3)
    X[25:, 0] = np.nan
    X[::4, 1] = np.nan
    X[:, NOMINAL_INDEX] = np.arange(30) % 3
    return X[:20], X[20:]


def compute_mixed_contributions(X_train, queries, **params):
    transformer = fit_transformer(X_train, categorical=[NOMINAL_INDEX], feature_weights=WEIGHTS, **params)
    return transformer.compute_contributions(queries, X_train[: len(queries)])


def to_weighted_fractions(terms):
    return terms * WEIGHTS / (terms @ WEIGHTS)[:, None]


@pytest.mark.parametrize(
    ("params", "power"),
    [({"metric": "euclidean"}, 2), ({"metric": "manhattan"}, 1), ({"metric": "minkowski", "p": 3}, 3)],
)
def test_minkowski_contributions_are_fractions_of_terms(mixed_rows, params, power):
    X_train, queries = mixed_rows
    rows = X_train[: len(queries)]
    means = np.nanmean(X_train, axis=0)
    differences = np.where(np.isnan(queries), means, queries) - np.where(np.isnan(rows), means, rows)
    terms = (np.abs(differences) / np.nanstd(X_train, axis=0, ddof=1)) ** power
    terms += np.isnan(queries) != np.isnan(rows)
    terms[:, NOMINAL_INDEX] = 2
    assert_allclose(compute_mixed_contributions(X_train, queries, **params), to_weighted_fractions(terms))


def test_gower_contributions_assign_penalty_to_missing_features(mixed_rows):
    X_train, queries = mixed_rows
    differences = queries - X_train[: len(queries)]
    ranges = np.nanmax(X_train, axis=0) - np.nanmin(X_train, axis=0)
    terms = np.nan_to_num(np.abs(differences) / ranges)
    terms[:, NOMINAL_INDEX] = 1
    is_missing = np.isnan(differences)
    missing_fraction = (is_missing @ WEIGHTS / WEIGHTS.sum())[:, None]
    terms += is_missing * np.maximum(missing_fraction - 0.5, 0) / np.maximum(missing_fraction, 0.5)
    assert_allclose(
        compute_mixed_contributions(X_train, queries, metric="gower"), to_weighted_fractions(terms)
    )


def test_mahalanobis_contributions_sum_to_one(mixed_rows):
    assert_allclose(compute_mixed_contributions(*mixed_rows, metric="mahalanobis").sum(axis=1), 1)


def test_full_rank_projection_preserves_contributions():
    X = make_correlated_rows(40, 6)
    expected = fit_transformer(X).compute_contributions(X[:20], X[20:])
    assert_allclose(fit_transformer(X, n_components=6).compute_contributions(X[:20], X[20:]), expected)


def test_single_component_contributions_are_squared_loadings():
    X = make_correlated_rows(40, 6)
    transformer = fit_transformer(X, n_components=1)
    loadings = PCA(1).fit(X / X.std(axis=0)).components_
    assert_allclose(transformer.compute_contributions(X[:1], X[1:2]), loadings**2)
    assert not transformer.compute_contributions(X[:1], X[:1]).any()
