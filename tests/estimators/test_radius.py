import numpy as np
import oracle
import pytest
from estimators.helpers import make_gaussian_table, make_integer_table, save_and_load
from numpy.testing import assert_allclose

from vizinho import RadiusClassifier, RadiusRegressor


def compute_unit_radius_weights(distances, weights):
    """Return each row's vote weight for radius 1. If no row is that near, the nearest rows vote."""
    min_distances = distances.min(axis=1, keepdims=True)
    is_neighbor = oracle.round_distances(distances) <= np.maximum(1, oracle.round_distances(min_distances))
    if weights == "distance":
        return is_neighbor * np.where(min_distances == 0, distances == 0, 1 / np.maximum(distances, 1e-9))
    if weights == "triangular":
        return is_neighbor * np.clip(1 - distances, 1e-6, 1 - 1e-6)
    return is_neighbor


@pytest.mark.parametrize("row_count", [40, 1500])
@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular"])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_votes_match_oracle(row_count, weights, leave_one_out, tmp_path):
    X, y, sample_weight = make_integer_table(row_count)
    if leave_one_out:
        queries = None
        distances = oracle.compute_distances(X, X)
        np.fill_diagonal(distances, np.inf)
    else:
        queries, _, _ = make_integer_table(30, seed=1, value_count=9)
        distances = oracle.compute_distances(queries, X)
    vote_shares = compute_unit_radius_weights(distances, weights) * sample_weight
    vote_shares /= vote_shares.sum(axis=1, keepdims=True)

    classifier = RadiusClassifier(1, weights=weights, scale=None).fit(X, y, sample_weight)
    regressor = RadiusRegressor(1, weights=weights, scale=None).fit(X, y, sample_weight)
    probabilities = save_and_load(classifier, tmp_path).predict_proba(queries)
    assert_allclose(probabilities, vote_shares @ np.eye(3)[y], atol=1e-9)
    assert_allclose(save_and_load(regressor, tmp_path).predict(queries), vote_shares @ y, atol=1e-9)


def test_automatic_radius_follows_scale_of_data():
    X, y = make_gaussian_table(2000)
    X_test, y_test = make_gaussian_table(1000, seed=1)
    model = RadiusClassifier(scale=None).fit(1000 * X, y)
    assert 100 < model.radius_ < 1500
    assert model.score(1000 * X_test, y_test) > 0.9


def test_outlier_label_that_is_not_a_class():
    X, y = make_gaussian_table(2000)
    model = RadiusClassifier(outlier_label="no neighbours").fit(X, np.where(y, "a", "b"))
    queries = [[0, 0, 0, 0], [99, 0, 0, 0]]
    with pytest.warns(UserWarning, match="1 row out of range"):
        assert model.predict(queries).tolist() == ["b", "no neighbours"]
    with pytest.warns(UserWarning, match="1 row out of range"):
        assert model.predict_proba(queries)[1].tolist() == [0, 0]
    with pytest.warns(UserWarning, match="1 row out of range"):
        assert model.score(queries, ["b", "a"]) == 0.5


def test_most_frequent_outlier_label():
    model = RadiusClassifier(1, scale=None, outlier_label="most_frequent").fit([[0], [1], [9]], list("aab"))
    assert model.predict([[9], [20]]).tolist() == ["b", "a"]
    assert model.predict_proba([[20]]).tolist() == [[1, 0]]


def test_outlier_value():
    X, _ = make_gaussian_table(2000)
    model = RadiusRegressor(outlier_value=np.nan).fit(X, X[:, 0])
    assert np.isnan(model.predict([[0] * 4, [99] * 4])).tolist() == [False, True]


def compute_relative_weights(distances):
    return np.exp(-distances / distances.mean(axis=1, keepdims=True))


@pytest.mark.parametrize("weights", ["gaussian", compute_relative_weights])
def test_vote_does_not_depend_on_other_queries(weights):
    X, _ = make_gaussian_table(300)
    queries, _ = make_gaussian_table(20, seed=1)
    model = RadiusRegressor(1.2, weights=weights).fit(X, X[:, 0])
    assert_allclose(model.predict(queries), [model.predict([query])[0] for query in queries])


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (RadiusClassifier(1, weights="rank"), ValueError, "cannot be used with a radius"),
        (RadiusClassifier(1, outlier_label=[0, 1]), ValueError, "one for each label column"),
        (RadiusClassifier(1, outlier_label="other"), TypeError, "of the classes' type"),
        (RadiusRegressor(1, outlier_value="other"), TypeError, "must be a number"),
    ],
)
def test_invalid_params_raise(estimator, error, message):
    with pytest.raises(error, match=message):
        estimator.fit([[0], [1]], [0, 1])
