"""Sparse neighbour graphs match scikit-learn's, and other libraries accept them."""

import numpy as np
import pytest
from estimators.helpers import make_gaussian_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as sklearn_neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from vizinho import KNNTransformer, NearestNeighbors

X, Y = make_gaussian_table(200)
X_NEW, _ = make_gaussian_table(20, seed=1)


def assert_graphs_equal(graph, expected):
    assert type(graph) is type(expected)
    assert graph.nnz == expected.nnz
    assert_allclose(graph.toarray(), expected.toarray(), atol=1e-7)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("queries", [None, X_NEW, X], ids=["leave-one-out", "new rows", "training rows"])
def test_graph_methods_match_sklearn(mode, queries):
    model = NearestNeighbors(4, radius=1.2, scale=None).fit(X)
    expected = sklearn_neighbors.NearestNeighbors(n_neighbors=4, radius=1.2).fit(X)
    assert_graphs_equal(
        model.kneighbors_graph(queries, mode=mode), expected.kneighbors_graph(queries, mode=mode)
    )
    assert_graphs_equal(
        model.radius_neighbors_graph(queries, mode=mode), expected.radius_neighbors_graph(queries, mode=mode)
    )


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize(
    ("params", "sklearn_class"),
    [
        ({"n_neighbors": 4}, sklearn_neighbors.KNeighborsTransformer),
        ({"radius": 1.2}, sklearn_neighbors.RadiusNeighborsTransformer),
    ],
)
def test_transformer_matches_sklearn(mode, params, sklearn_class):
    graph = KNNTransformer(**params, mode=mode, scale=None).fit_transform(X)
    assert_graphs_equal(graph, sklearn_class(**params, mode=mode).fit_transform(X))


def test_dbscan_accepts_graph():
    pipeline = make_pipeline(KNNTransformer(radius=0.9, scale=None), DBSCAN(0.9, metric="precomputed"))
    assert_array_equal(pipeline.fit_predict(X), DBSCAN(0.9).fit_predict(X))


def test_isomap_accepts_graph():
    pipeline = make_pipeline(KNNTransformer(8, scale=None), Isomap(n_neighbors=8, metric="precomputed"))
    expected = Isomap(n_neighbors=8).fit_transform(X)
    # The sign of each component is arbitrary.
    assert_allclose(np.abs(pipeline.fit_transform(X)), np.abs(expected), atol=1e-6)


def test_tsne_accepts_graph():
    tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
    # On so few rows, t-SNE's OpenMP threads would spend their time spinning.
    with threadpool_limits(1):
        assert make_pipeline(KNNTransformer(16), tsne).fit_transform(X[:60]).shape == (60, 2)


def test_smote_accepts_nearest_neighbors():
    over_sampling = pytest.importorskip("imblearn.over_sampling")
    smote = over_sampling.SMOTE(k_neighbors=NearestNeighbors(6, scale=None), random_state=0)
    expected = over_sampling.SMOTE(k_neighbors=5, random_state=0)
    assert_allclose(smote.fit_resample(X, Y)[0], expected.fit_resample(X, Y)[0])
