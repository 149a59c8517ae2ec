"""`scale="auto"`: the cosine metric and sparse input are unscaled, and everything else is standardised."""

import numpy as np
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor

from vizinho import (
    KNNClassifier,
    KNNRegressor,
    KNNTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusClassifier,
    RadiusRegressor,
    auto_fit,
    tune,
)

ESTIMATOR_CLASSES = [
    KNNClassifier,
    KNNRegressor,
    RadiusClassifier,
    RadiusRegressor,
    NearestNeighbors,
    KNNTransformer,
    LocalOutlierFactor,
]


def make_tfidf_table(row_count=90):
    """Return a sparse TF-IDF matrix, whose columns have very different variances, and two classes."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(8 / np.arange(1, 41), size=(row_count, 40))
    return TfidfTransformer().fit_transform(counts), (counts[:, 1] > counts[:, 2]).astype(int)


def test_cosine_orders_rows_by_angle():
    model = NearestNeighbors(3, metric="cosine").fit([[1, 0], [0, 1], [100, 1]])
    assert model.kneighbors([[2, 1]])[1].tolist() == [[2, 0, 1]]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    ("metric", "is_sparse"), [("cosine", False), ("cosine", True), ("euclidean", True), ("manhattan", True)]
)
def test_distances_match_sklearn(estimator_class, metric, is_sparse, tmp_path):
    X, y = make_tfidf_table()
    if not is_sparse:
        X = X.toarray()
    model = save_and_load(estimator_class(metric=metric).fit(X[:80], y[:80]), tmp_path)
    expected = np.sort(pairwise_distances(X[80:], X[:80], metric))[:, :4]
    assert_allclose(model.kneighbors(X[80:], 4)[0], expected)


@pytest.mark.parametrize("estimator_class", [KNNRegressor, NearestNeighbors])
def test_partial_fit_keeps_sparse_rows_unscaled(estimator_class):
    X, y = make_tfidf_table()
    model = estimator_class(3).fit(X[:50], y[:50]).partial_fit(X[50:].toarray(), y[50:])
    assert (model.spreads_ == 1).all()


@pytest.mark.parametrize(
    ("params", "container"),
    [
        ({}, np.asarray),
        ({"scale": "standard"}, sparse.csr_array),
        ({"scale": "standard", "metric": "cosine"}, np.asarray),
    ],
)
def test_other_input_and_explicit_scale_are_standardised(params, container):
    X = make_tfidf_table()[0].toarray()
    assert_allclose(NearestNeighbors(**params).fit(container(X)).spreads_, X.std(axis=0, ddof=1))


def test_tuning_scores_on_sparse_rows_match_sklearn():
    X, y = make_tfidf_table()
    grid = {"metric": ["cosine", "manhattan"], "n_neighbors": [1, 5]}
    expected = GridSearchCV(KNeighborsRegressor(), grid, cv=KFold(3), scoring="r2").fit(X, y)
    result = tune(KNNRegressor(), X, y, cv=KFold(3), scoring="r2", **grid)
    assert_allclose(result.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@pytest.mark.parametrize(("metric", "expected"), [("cosine", None), ("euclidean", "standard")])
def test_auto_fit_resolves_scale_for_its_metric(metric, expected):
    X, y = make_tfidf_table()
    result = auto_fit(X[:, :4].toarray(), y, metric=metric, n_neighbors=3)
    assert result.to_json()["params"]["scale"] == expected
    assert (result.model.spreads_ == 1).all() == (expected is None)
