"""Explicit scales and covariances, fitted statistics, whole floats as R passes them, and pandas row labels."""

import numpy as np
import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table, save_and_load
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import KNeighborsRegressor

from vizinho import KNNClassifier, KNNRegressor, NearestNeighbors, auto_fit, pairwise_distances, tune

PEOPLE = pd.DataFrame(
    {"age": [25.0, 35, 45, 20, 52, 40], "income": [4000.0, 6000, 8000, 2000, 1800, 6200]},
    index=pd.Index(["Ana", "Bia", "Caio", "Davi", "Eva", "Gil"], name="name"),
)
LABELS = list("nnyyny")
COVARIANCE = np.array([[100.0, 9000], [9000, 4e6]])


@pytest.mark.parametrize("scale", [[10, 2000], (10, 2000), np.array([10, 2000]), {"income": 2000, "age": 10}])
def test_explicit_scale(scale, tmp_path):
    scaled = PEOPLE / [10, 2000]
    expected = cdist(scaled, scaled)
    assert_allclose(pairwise_distances(PEOPLE, scale=scale), expected)
    assert_allclose(pairwise_distances(PEOPLE[:1], PEOPLE, scale=scale), expected[:1])

    model = save_and_load(KNNClassifier(3, scale=scale).fit(PEOPLE, LABELS), tmp_path)
    assert_allclose(model.kneighbors(PEOPLE)[0], np.sort(expected)[:, :3])
    assert model.spreads_.tolist() == [10, 2000]
    assert "the spread that was given" in repr(model.explain(PEOPLE[:1]))
    assert auto_fit(PEOPLE, LABELS, scale=scale).model.spreads_.tolist() == [10, 2000]


def test_explicit_covariance(tmp_path):
    params = {"metric": "mahalanobis", "covariance": COVARIANCE}
    expected = cdist(PEOPLE, PEOPLE, "mahalanobis", VI=np.linalg.inv(COVARIANCE))
    assert_allclose(pairwise_distances(PEOPLE[:1], PEOPLE, **params), expected[:1], atol=1e-12)

    mixed_table = PEOPLE.assign(town="a")
    model = save_and_load(KNNClassifier(3, **params).fit(mixed_table, LABELS), tmp_path)
    assert_allclose(model.kneighbors(mixed_table)[0], np.sort(expected)[:, :3], atol=1e-12)
    assert_allclose(model.covariance_, COVARIANCE)

    result = tune(KNNClassifier(**params), PEOPLE, LABELS, metric=["euclidean", "mahalanobis"], cv="loo")
    assert set(result.cv_results_["param_metric"]) == {"euclidean", "mahalanobis"}


def test_fitted_statistics_match_pandas():
    model = NearestNeighbors(metric="mahalanobis").fit(PEOPLE)
    assert_allclose(model.means_, PEOPLE.mean())
    assert_allclose(model.spreads_, PEOPLE.std())
    assert_allclose(model.covariance_, PEOPLE.cov())
    assert_allclose(
        pairwise_distances(PEOPLE, metric="mahalanobis", covariance=PEOPLE.cov()),
        pairwise_distances(PEOPLE, metric="mahalanobis"),
    )
    assert not hasattr(NearestNeighbors().fit(PEOPLE), "covariance_")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scale": [10]}, "above 0 for each numeric column"),
        ({"scale": [10, 0]}, "above 0 for each numeric column"),
        ({"scale": {"age": 10}}, "above 0 for each numeric column"),
        ({"scale": {"agee": 10}}, "Is it 'age'"),
        ({"scale": [1, 2], "metric": "mahalanobis"}, "does not support explicit values"),
        ({"covariance": COVARIANCE}, "needs metric='mahalanobis'"),
        (
            {"covariance": PEOPLE[["income", "age"]].cov(), "metric": "mahalanobis"},
            "'age', 'income', in that order",
        ),
        ({"covariance": np.eye(3), "metric": "mahalanobis"}, "square matrix"),
        ({"covariance": [[1, 2], [2, 1]], "metric": "mahalanobis"}, "positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]], "metric": "mahalanobis"}, "symmetric"),
    ],
)
def test_invalid_scale_or_covariance_raises(params, message):
    with pytest.raises(ValueError, match=message):
        KNNClassifier(1, **params).fit(PEOPLE, LABELS)


def test_haversine_matches_sklearn(tmp_path):
    coordinates = np.random.default_rng(0).uniform(-1.5, 1.5, (200, 2))
    queries, X = np.split(coordinates, [9])
    y = make_gaussian_table(len(X))[0][:, 0]
    model = KNNRegressor(3, metric="haversine", weights="distance").fit(X, y)
    expected = KNeighborsRegressor(3, metric="haversine", weights="distance").fit(X, y)
    assert_allclose(save_and_load(model, tmp_path).predict(queries), expected.predict(queries))
    assert_allclose(model.explain(queries[:2]).to_frame()[["x0_share", "x1_share"]].sum_horizontal(), 1)


@pytest.mark.parametrize(
    ("latitude_name", "longitude_name"),
    [
        ("latitude", "longitude"),
        ("LAT", "LNG"),
        ("pickupLat", "pickup_long2"),
        ("Latitud (rad)", "decimallongitude"),
        ("long_trip_lat", "long_trip_lon"),
        ("north", "lon"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_haversine_columns_are_identified_by_name(latitude_name, longitude_name, step, tmp_path):
    coordinates = np.random.default_rng(0).uniform([-1.5, -3], [1.5, 3], (30, 2))
    table = pd.DataFrame(coordinates, columns=[latitude_name, longitude_name]).iloc[:, ::step]
    expected = haversine_distances(coordinates)
    assert_allclose(pairwise_distances(table, metric="haversine"), expected, atol=1e-12)

    model = save_and_load(KNNRegressor(3, metric="haversine").fit(table, coordinates[:, 0]), tmp_path)
    assert_allclose(model.kneighbors(table.iloc[:, ::-1])[0], np.sort(expected)[:, :3], atol=1e-12)
    reference = KNNRegressor(3, metric="haversine").fit(coordinates, coordinates[:, 0])
    shares = model.explain(None).to_frame()[f"{longitude_name}_share"]
    assert_allclose(shares, reference.explain(None).to_frame()["x1_share"])


def test_haversine_on_two_latitudes_raises():
    with pytest.raises(ValueError, match=r"'start_lat'.*'end_lat' name the same"):
        pairwise_distances(pd.DataFrame({"start_lat": [0.1], "end_lat": [0.2]}), metric="haversine")


def test_whole_floats_are_accepted_as_integers():
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = np.arange(40.0)
    result = tune(KNNRegressor(n_jobs=1.0, n_components=2.0), X, y, n_neighbors=[1.0, 3.0], cv=4.0)
    expected = tune(KNNRegressor(n_jobs=1, n_components=2), X, y, n_neighbors=[1, 3], cv=4)
    assert result.cv_results_["mean_test_score"].tolist() == expected.cv_results_["mean_test_score"].tolist()
    assert KNNRegressor(3.0).fit(X, y).kneighbors(X, 2.0)[1].shape == (40, 2)
    with pytest.raises(ValueError, match="must be an integer"):
        KNNRegressor(2.5).fit(X, y)


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: KNNClassifier(1).fit(PEOPLE, LABELS),
        lambda: tune(KNNClassifier(), PEOPLE, LABELS, n_neighbors=[1], cv="loo").best_estimator_,
        lambda: auto_fit(PEOPLE, LABELS, n_neighbors=1).model,
    ],
    ids=["fit", "tune", "auto_fit"],
)
def test_explanation_shows_pandas_index_and_scaling(fit_model):
    query = pd.DataFrame({"age": [51.0], "income": [1900.0]}, index=["Zeca"])
    explanation = fit_model().explain(query)
    text = repr(explanation)
    assert text.startswith("Query 0 (Zeca)")
    assert "Eva" in text
    assert "standardised" in text
    frame = explanation.to_frame()
    assert frame[["query", "row", "query_index", "name"]].to_numpy().tolist() == [[0, 4, "Zeca", "Eva"]]


def test_condensed_model_keeps_pandas_index():
    X, y = make_gaussian_table(80)
    table = pd.DataFrame(X, index=pd.Index(np.arange(80) + 1000, name="id"))
    frame = KNNClassifier(1).fit(table, y).condense(20).explain(table[:5]).to_frame()
    assert (frame["id"] == frame["row"] + 1000).all()
