import numpy as np
import pytest
from estimators.helpers import make_gaussian_table, save_and_load
from numpy.testing import assert_allclose
from scipy import sparse

from vizinho import KNNClassifier, KNNRegressor, tune


def make_sparse_table():
    X, y = make_gaussian_table(200)
    return sparse.csr_array(np.where(X > -0.5, X, 0)), y


@pytest.mark.parametrize("metric", ["l2", "cityblock", "cosine"])
@pytest.mark.parametrize(
    "params",
    [
        {"scale": "standard"},
        {"scale": None},
        {"scale": "range", "drop": [1], "feature_weights": {0: 3, 2: 0}},
    ],
    ids=str,
)
def test_predictions_match_dense_input(metric, params, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(340, 12)) * (rng.random((340, 12)) < 0.5)
    X, queries = np.split(rows, [300])
    X[:, 5] = 0
    X[:, 6] = 2
    y = X[:, 0] + X[:, 3]
    model = KNNRegressor(metric=metric, **params).fit(sparse.csr_matrix(X), y)
    dense_model = KNNRegressor(metric=metric, **params).fit(X, y)
    assert model.n_neighbors_ == dense_model.n_neighbors_
    assert sparse.issparse(model.fitted_.neighbors.X_encoded)

    loaded = save_and_load(model, tmp_path)
    for table in (queries, sparse.coo_array(queries)):
        assert_allclose(loaded.predict(table), dense_model.predict(table))


def test_duplicate_detection_matches_dense_input():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 5))
    y = X[:, 0] + rng.normal(size=400) > 0.5
    expected_k = KNNClassifier(scale=None).fit(X, y).n_neighbors_
    assert KNNClassifier().fit(sparse.csr_array(X), y).n_neighbors_ == expected_k


def test_tune_and_predict_set_are_supported():
    X, y = make_sparse_table()
    model = tune(KNNClassifier(), X, y, metric=["cosine", "l1"], cv=3).best_estimator_
    assert model.predict_set(X[:5]).shape == (5, 2)


def test_explain_raises():
    X, y = make_sparse_table()
    model = KNNClassifier(3).fit(X, y)
    with pytest.raises(ValueError, match="dense table"):
        model.explain(X[:1])


@pytest.mark.parametrize(
    "params",
    [{"metric": "learned"}, {"scale": "robust"}, {"n_components": 2}, {"categorical": [0]}, {"p": 3}],
    ids=str,
)
def test_unsupported_params_raise(params):
    X, y = make_sparse_table()
    with pytest.raises(ValueError, match=r"[Ss]parse"):
        KNNClassifier(**params).fit(X, y)
