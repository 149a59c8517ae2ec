"""Tests of the `n_components` parameter."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.model_selection import KFold, cross_val_score

from vizinho import KNNRegressor, tune


def make_correlated_regression(row_count, feature_count=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count)) @ rng.normal(size=(feature_count, feature_count))
    X *= np.arange(1, feature_count + 1)
    y = X[:, 0] + rng.normal(size=row_count)
    return X, y


@pytest.mark.parametrize(
    ("metric", "scipy_metric"),
    [
        ("euclidean", "euclidean"),
        ("manhattan", "cityblock"),
        ("cosine", "cosine"),
        ("mahalanobis", "euclidean"),
    ],
)
@pytest.mark.parametrize(("feature_count", "n_components"), [(6, 3), (6, 0.8), (70, 5)])
def test_distances_match_scikit_learn_pca(metric, scipy_metric, feature_count, n_components):
    X, y = make_correlated_regression(60, feature_count)
    train = slice(50)
    test = slice(50, None)
    weights = np.linspace(1, 3, feature_count)
    # A weight multiplies the squared difference, except under Manhattan, where it multiplies the difference itself.
    weight_factors = weights if metric == "manhattan" else np.sqrt(weights)
    scaled = X / X[train].std(axis=0, ddof=1) * weight_factors
    pca = PCA(n_components, whiten=metric == "mahalanobis", svd_solver="full").fit(scaled[train])
    expected = np.sort(cdist(pca.transform(scaled[test]), pca.transform(scaled[train]), scipy_metric))[:, :4]

    model = KNNRegressor(
        4, metric=metric, scale="standard", n_components=n_components, feature_weights=weights
    )
    distances, _ = model.fit(X[train], y[train]).kneighbors(X[test])

    assert_allclose(distances, expected, atol=1e-9)


def test_keeping_all_components_preserves_distances_on_mixed_table():
    X, y = make_correlated_regression(80)
    table = pd.DataFrame(X).assign(colour=np.resize(list("rgb"), 80))
    table.iloc[::7, 1] = np.nan
    table.iloc[70:, 2] = np.nan
    expected, _ = KNNRegressor(3).fit(table[:70], y[:70]).kneighbors(table[70:])
    distances, _ = KNNRegressor(3, n_components=6).fit(table[:70], y[:70]).kneighbors(table[70:])
    assert_allclose(distances, expected)


def test_tune_refits_projection_in_each_fold():
    X, y = make_correlated_regression(60)
    candidates = [1, 3, None]
    result = tune(KNNRegressor(3), X, y, n_components=candidates, cv=KFold(3), scoring="r2")
    expected = [
        cross_val_score(KNNRegressor(3, n_components=n_components), X, y, cv=3).mean()
        for n_components in candidates
    ]
    assert_allclose(result.cv_results_["mean_test_score"], expected)


def test_tune_tries_gower_once_without_components():
    X, y = make_correlated_regression(30)
    result = tune(KNNRegressor(3), X, y, metric=["gower", "euclidean"], n_components=[2, 3], cv=2)
    assert_array_equal(result.cv_results_["param_n_components"], [None, 2, 3])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_components": 7}, "too many: X has 6"),
        ({"n_components": 0}, "must be a number"),
        ({"n_components": 2.5}, "must be a number"),
        ({"n_components": "mle"}, "must be a number"),
        ({"n_components": 2, "metric": "gower"}, "does not support n_components"),
    ],
)
def test_invalid_n_components_raises(params, message):
    X, y = make_correlated_regression(20)
    with pytest.raises(ValueError, match=message):
        KNNRegressor(**params).fit(X, y)
