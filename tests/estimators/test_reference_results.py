"""Results that are known from textbooks, publications and R, and small cases that can be computed by hand."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import KNNClassifier, KNNRegressor, UnseenLevelWarning

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"
#: The kernels whose name in R's kknn package differs from ours.
KKNN_KERNEL_NAMES = {"rectangular": "uniform", "inv": "distance", "cos": "cosine"}


def fit_classifier(n_neighbors, X, y, *, scale=None, **params):
    """Fit without scaling. `X` may be a single column, and `y` a string with one letter for each label."""
    X = np.reshape(X, (len(X), -1))
    return KNNClassifier(n_neighbors, scale=scale, **params).fit(X, list(y))


def read_kknn_file(name):
    return pd.read_csv(GOLDEN_DIRECTORY / f"kknn_{name}.csv")


@pytest.mark.parametrize(
    ("n_neighbors", "weights", "expected_label", "expected_probability"),
    [
        (1, "uniform", "blue", 1),
        (2, "uniform", "blue", 1 / 2),
        (3, "uniform", "orange", 2 / 3),
        (5, "uniform", "orange", 3 / 5),
        (6, "distance", "orange", 0.515269),
    ],
)
def test_vote_of_six_points(n_neighbors, weights, expected_label, expected_probability):
    X = [(3, 4), (4, 2), (2, 2), (5, 5), (1, 4), (5, 3)]
    y = ["blue", "orange", "orange", "blue", "blue", "orange"]
    model = fit_classifier(n_neighbors, X, y, weights=weights)
    assert model.predict([(3, 3)]).tolist() == [expected_label]
    assert model.predict_proba([(3, 3)]).max() == pytest.approx(expected_probability, abs=1e-6)


@pytest.mark.parametrize(
    ("feature_weights", "expected_indices", "expected_distances"),
    [(None, [1, 0], [104.4, 3000.0]), ([1 / 100, 1 / 4e6], [0, 1], [1.5, 3.0])],
)
def test_feature_weights_change_the_nearest_row(feature_weights, expected_indices, expected_distances):
    age_and_salary = [(31, 8000), (60, 5100)]
    model = fit_classifier(2, age_and_salary, "AB", feature_weights=feature_weights)
    distances, indices = model.kneighbors([(30, 5000)])
    assert indices[0].tolist() == expected_indices
    assert_allclose(distances[0], expected_distances, atol=0.005)


def test_standardization_has_no_cancellation_error():
    timestamps = np.array([1700000009, 1700000005, 1700000001])
    X = np.concatenate([timestamps, -timestamps])
    model = fit_classifier(1, X, "abcdef", scale="standard")
    distances, _ = model.kneighbors([[1700000000]])
    assert model.predict([[1700000000]]).tolist() == ["c"]
    assert distances.item() == pytest.approx(1 / np.std(X, ddof=1), rel=1e-14)


def test_exact_match_gets_all_the_weight():
    X = [(0.1, 0.2, 0.2), (0.1, 0.2, 0.20000001), (9, 9, 9)]
    model = KNNRegressor(2, weights="distance", scale=None).fit(X, [10, 20, 30])
    distances, _ = model.kneighbors(X[:1])
    assert distances[0, 0] == 0
    assert model.predict(X[:1]).item() == 10


@pytest.mark.parametrize("n_neighbors", [2, 4])
def test_exact_matches_share_the_weight(n_neighbors):
    model = KNNRegressor(n_neighbors, weights="distance", scale=None)
    model.fit([[2], [2], [2], [5]], [10, 20, 60, 100])
    assert model.predict([[2]]).item() == pytest.approx(30, rel=1e-15)


def test_tie_does_not_depend_on_row_order():
    X = np.array([-1, 1, 7, 8, 9])
    y = np.array(list("abccc"))
    for order in map(list, permutations(range(5))):
        model = fit_classifier(1, X[order], y[order])
        assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5, 0]]


def test_tied_vote_goes_to_nearest_class_and_argmax_agrees():
    model = fit_classifier(2, [1, 3, 20, 30], "zamm")
    assert model.predict([[0]]).tolist() == ["z"]
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0, np.nextafter(0.5, 1)]]


def test_tied_vote_at_equal_distance_goes_to_larger_class():
    assert fit_classifier(2, [-1, 1, 20], "azz").predict([[0]]).tolist() == ["z"]


def test_all_tied_rows_vote():
    model = fit_classifier(5, np.zeros(1200), "a" * 500 + "b" * 700)
    assert model.predict([[0]]).tolist() == ["b"]
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(7 / 12)


def test_leave_one_out_excludes_the_row_but_not_its_duplicate():
    assert fit_classifier(1, [0, 0, 5, 5, 9, 9], "ababab").predict(None).tolist() == list("bababa")


def test_mahalanobis_distances():
    model = fit_classifier(4, [(4, 0), (-4, 0), (0, 1), (0, -1)], "abcd", metric="mahalanobis")
    distances, indices = model.kneighbors([(1.5, 0)])
    assert indices.tolist() == [[0, 2, 3, 1]]
    assert_allclose(distances**2 * 128, [[75, 219, 219, 363]])


def test_mahalanobis_distances_with_singular_covariance():
    model = fit_classifier(4, [(0, 0), (1, 2), (2, 4), (5, 10)], "abcd", metric="mahalanobis")
    distances, _ = model.kneighbors([(4, 8)])
    assert_allclose(distances, np.array([[1, 2, 3, 4]]) / np.sqrt(14 / 3))


def test_unseen_category_is_equidistant_from_all_categories():
    model = fit_classifier(1, ["red", "green", "blue"], "abc")
    with pytest.warns(UnseenLevelWarning, match="'pink'"):
        assert_allclose(model.predict_proba([["pink"]]), 1 / 3)


def test_predictions_match_kknn():
    train = read_kknn_file("train")
    test = read_kknn_file("test")
    X = train.iloc[:, :4]
    probabilities = read_kknn_file("proba")
    regressions = read_kknn_file("regression").groupby(["kernel", "k", "distance"])
    assert probabilities.kernel.nunique() == 10

    for (kernel, k, p), expected in probabilities.groupby(["kernel", "k", "distance"]):
        weights = KKNN_KERNEL_NAMES.get(kernel, kernel)
        classifier = KNNClassifier(k, p=p, weights=weights).fit(X, train["class"])
        assert_allclose(classifier.predict_proba(test), expected[["p_A", "p_B", "p_C"]], atol=1e-12, rtol=0)
        regressor = KNNRegressor(k, p=p, weights=weights).fit(X, train.y)
        expected_means = regressions.get_group((kernel, k, p)).predicted
        assert_allclose(regressor.predict(test), expected_means, atol=1e-12, rtol=0)


def test_neighbors_match_kknn():
    train = read_kknn_file("train")
    test = read_kknn_file("test")
    for p, expected in read_kknn_file("neighbors").groupby("distance"):
        model = KNNRegressor(expected["rank"].max(), p=p).fit(train.iloc[:, :4], train.y)
        distances, indices = model.kneighbors(test)
        assert_array_equal(indices.ravel(), expected.train_row)
        assert_allclose(distances.ravel(), expected.dist, atol=1e-12, rtol=0)


def test_smarket_matches_introduction_to_statistical_learning(data):
    table = pd.read_csv(data / "smarket.csv")
    train = table[table.Year < 2005]
    test = table[table.Year == 2005]
    X = train[["Lag1", "Lag2"]]
    y_pred_1 = KNNClassifier(1, scale=None).fit(X, train.Direction).predict(test)
    y_pred_3 = KNNClassifier(3, scale=None).fit(X, train.Direction).predict(test)
    assert pd.crosstab(y_pred_1, test.Direction).to_numpy().tolist() == [[43, 58], [68, 83]]
    assert (y_pred_3 == test.Direction).sum() == 134


@pytest.mark.parametrize(
    ("train_file", "test_file", "target", "n_neighbors", "expected_correct_count"),
    [
        ("esl_vowel_train.csv", "esl_vowel_test.csv", "y", 1, 260),
        ("esl_mixture_train.csv", "esl_mixture_train.csv", "y", 15, 169),
        ("esl_zip_train.csv.gz", "esl_zip_test.csv.gz", "digit", 1, 2007 - 113),
    ],
)
def test_accuracy_matches_elements_of_statistical_learning(
    data, train_file, test_file, target, n_neighbors, expected_correct_count
):
    train = pd.read_csv(data / train_file)
    test = pd.read_csv(data / test_file)
    model = KNNClassifier(n_neighbors, scale=None).fit(train.drop(columns=target), train[target])
    assert (model.predict(test) == test[target]).sum() == expected_correct_count


@pytest.mark.parametrize(
    ("n_neighbors", "expected_risk"), [(1, 0.295518), (3, 0.241639), (7, 0.224503), (15, 0.250597)]
)
def test_risk_on_gaussian_mixture(data, n_neighbors, expected_risk):
    train = pd.read_csv(data / "esl_mixture_train.csv")
    grid = pd.read_csv(data / "esl_mixture_grid.csv")
    y_pred = KNNClassifier(n_neighbors, scale=None).fit(train[["x1", "x2"]], train.y).predict(grid)
    risk = grid.marginal @ np.where(y_pred == 1, 1 - grid.prob, grid.prob)
    bayes_risk = grid.marginal @ np.minimum(grid.prob, 1 - grid.prob)
    assert risk == pytest.approx(expected_risk, abs=1e-6)
    assert bayes_risk == pytest.approx(0.2101, abs=1e-4)
