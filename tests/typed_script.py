"""A user's script. test_public_api.py type-checks it, and does not run it."""

from typing import assert_type

import dask.array as da
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho import (
    ClassEvaluation,
    KNNClassifier,
    KNNImputer,
    KNNRegressor,
    KNNTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusClassifier,
    RadiusRegressor,
    ValueEvaluation,
    auto_fit,
    evaluate,
    load,
    read_table,
    tune,
)

penguins = read_table("examples/penguins.csv")
X = penguins.drop("species")
y = penguins["species"]


def use_classifier() -> None:
    class_weight = {"Adelie": 2.0}
    classifier = KNNClassifier(5, metric="gower", weights="distance", class_weight=class_weight).fit(X, y)
    assert_type(classifier, KNNClassifier)
    assert_type(classifier.n_neighbors_, int)
    assert_type(classifier.score(X, y), float)
    assert_type(classifier.predict_set(X, coverage=0.95), NDArray[np.bool_])
    assert_type(classifier.condense(0.5), KNNClassifier)
    print(classifier.predict(None).tolist(), classifier.predict_proba(X)[:, 1], classifier.classes_.tolist())
    print(classifier.explain(X).to_frame())
    assert_type(evaluate(classifier, X, y), ClassEvaluation)
    print(evaluate(classifier, X, y).auc)

    classifier.save("penguins.knn")
    loaded: KNNClassifier = load("penguins.knn")
    print(tune(loaded, X, y, metric=["euclidean", "gower"]).best_params_)
    print(auto_fit(X, y).model.predict(X))


def use_regressor() -> None:
    regressor = KNNRegressor("auto", feature_weights="learn", scoring="r2").fit(
        [[0, "a"]], [1.5], groups="none"
    )
    assert_type(regressor.predict(np.zeros((2, 2))), NDArray[np.float64])
    assert_type(regressor.predict_quantiles(X, [0.1, 0.9]), NDArray[np.float64])
    assert_type(regressor.predict_interval(X), NDArray[np.float64])
    assert_type(evaluate(regressor, X, y), ValueEvaluation)


def use_dask(regressor: KNNRegressor, queries: da.Array) -> None:
    assert_type(regressor.predict(queries), da.Array)


def use_other_estimators() -> None:
    neighbors = NearestNeighbors(3, scale={"year": 2.0}, drop=["island"], cycles={"day": ["week"]}).fit(X)
    assert_type(neighbors.kneighbors(X), tuple[NDArray[np.float64], NDArray[np.intp]])
    assert_type(neighbors.kneighbors(return_distance=False), NDArray[np.intp])
    assert_type(KNNImputer(ordinal={"sex": ["male", "female"]}).fit(X).transform(X), pl.DataFrame)
    assert_type(LocalOutlierFactor(contamination=0.1).fit_predict(X), NDArray[np.int_])
    assert_type(RadiusClassifier("auto", outlier_label="most_frequent").fit(X, y).radius_, float)
    print(RadiusRegressor(1.5, weights=lambda distances: 1 / (1 + distances)))
    print(KNNTransformer(mode="connectivity").fit(X).transform(X))
    print(KNNClassifier(costs={("Chinstrap", "Adelie"): 5}, missing={"year": [-1, 999]}))


def make_mistakes(classifier: KNNClassifier, regressor: KNNRegressor) -> None:
    KNNClassifier(metric="euclidian")  # type: ignore[arg-type]
    KNNClassifier("automatic")  # type: ignore[arg-type]
    KNNClassifier(n_neighbours=5)  # type: ignore[call-arg]
    KNNClassifier(class_weight="balance")  # type: ignore[arg-type]
    KNNRegressor(weights="distances")  # type: ignore[arg-type]
    KNNRegressor(scoring="rmse")  # type: ignore[arg-type]
    KNNRegressor(device="gpu")  # type: ignore[arg-type]
    KNNTransformer(mode="distances")  # type: ignore[arg-type]
    classifier.kneighbors_graph(X, mode="ones")  # type: ignore[arg-type]
    print(evaluate(regressor, X, y).auc)  # type: ignore[attr-defined]
