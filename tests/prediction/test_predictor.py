"""A saved predictor holds everything that it needs to predict."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from vizinho import KNNClassifier, KNNRegressor, load


def save_and_load(model, path):
    model.save(path)
    return load(path)


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize(
    "params",
    [
        {"drop": ["b"]},
        {"metric": "mahalanobis", "weights": "gaussian"},
        {"metric": "minkowski", "p": 3, "scale": "robust", "n_components": 2},
        {"metric": "gower", "feature_weights": "learn"},
    ],
    ids=str,
)
@pytest.mark.parametrize("condensed_size", [None, 20])
def test_loaded_model_predicts_and_saves_identically(estimator_class, params, condensed_size, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(70, 3)), columns=["a", "b", "c"])
    X["d"] = rng.choice(["x", "y", "z"], 70)
    y = (X["a"] > 0).astype(int) + (X["d"] == "x")
    X = X.mask(rng.random(X.shape) < 0.05)
    X_test = X[60:]
    model = estimator_class(**params).fit(X[:60], y[:60])
    if condensed_size is not None:
        model = model.condense(condensed_size)
    model = model.calibrate()

    loaded = save_and_load(model, tmp_path / "original.knn")

    region_method = "predict_set" if estimator_class is KNNClassifier else "predict_interval"
    for method in ("predict", "kneighbors", region_method):
        assert_array_equal(getattr(loaded, method)(X_test), getattr(model, method)(X_test))
    assert str(loaded.explain(X_test)) == str(model.explain(X_test))
    assert loaded.get_params() == model.get_params()
    loaded.save(tmp_path / "copy.knn")
    assert (tmp_path / "copy.knn").read_bytes() == (tmp_path / "original.knn").read_bytes()


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "7"]),
        np.array([b"a", b"bc"]),
        np.array([1, 2], np.int8),
        np.array([True, False]),
        np.array(["2024-01-31", "2024-02-01"], "M8[D]"),
        np.array([1, "2"], object),
        [("a", 1), ("b", 2)],
    ],
)
def test_loaded_model_preserves_label_dtype(labels, tmp_path):
    X = [[0], [1]]
    model = KNNClassifier(1).fit(X, labels)
    loaded = save_and_load(model, tmp_path / "model.knn")
    assert repr(loaded.predict(X)) == repr(model.predict(X))
