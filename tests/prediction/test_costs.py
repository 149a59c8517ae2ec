"""Cost-sensitive classification with `costs` and `threshold`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets
from sklearn.metrics import roc_auc_score

from vizinho import KNNClassifier, auto_fit, evaluate, load, tune

COST_MATRIX = [[0, 0.3, 1], [1, 0, 1], [5, 5, 0]]


def make_classification(row_count=600, labels=("common", "rare"), bin_edges=(2,)):
    """Return a table whose class is the first feature plus noise, binned at `bin_edges`."""
    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count, 3))
    codes = np.digitize(X[:, 0] + rng.normal(size=row_count), bin_edges)
    return X, np.array(labels)[codes]


@pytest.mark.parametrize(
    "costs",
    [{"c": 5, ("a", "b"): 0.3}, {"a": {"b": 0.3}, "c": {"a": 5, "b": 5}}, COST_MATRIX],
    ids=["classes_and_pairs", "nested_mapping", "matrix"],
)
def test_loaded_model_predicts_min_expected_cost_class(costs, tmp_path):
    X_train, y_train = make_classification(600, labels=("a", "b", "c"), bin_edges=(0, 2))
    X_test, y_test = make_classification(300, labels=("a", "b", "c"), bin_edges=(0, 2))
    KNNClassifier(9, weights="distance", costs=costs).fit(X_train, y_train).save(tmp_path / "model.knn")
    model = load(tmp_path / "model.knn")

    probabilities = KNNClassifier(9, weights="distance").fit(X_train, y_train).predict_proba(X_test)
    assert_array_equal(model.predict_proba(X_test), probabilities)

    cost_matrix = np.array(COST_MATRIX)
    expected_codes = (probabilities @ cost_matrix).argmin(axis=1)
    assert_array_equal(model.predict(X_test), model.classes_[expected_codes])

    expected_cost = cost_matrix[model.classes_.searchsorted(y_test), expected_codes].mean()
    assert evaluate(model, X_test, y_test).cost == pytest.approx(expected_cost)


@pytest.mark.parametrize(
    ("labels", "threshold", "positive_label"),
    [(("z", "a"), 0.2, "a"), (("a", "z"), 0.7, "z"), ((1, 0), 0.7, 1), (("z", "a"), {"z": 0.9}, "z")],
)
def test_positive_class_is_predicted_at_and_above_threshold(labels, threshold, positive_label):
    X, y = make_classification(labels=labels, bin_edges=(1,))
    model = KNNClassifier(10, threshold=threshold).fit(X, y)
    positive_code = model.classes_.tolist().index(positive_label)
    probabilities = model.predict_proba(None)[:, positive_code].round(9)
    min_probability = threshold[positive_label] if isinstance(threshold, dict) else threshold

    assert min_probability in probabilities
    assert_array_equal(model.predict(None) == positive_label, probabilities >= min_probability)


def test_neg_cost_scoring_minimizes_leave_one_out_cost():
    X, y = make_classification(100)
    error_costs = np.where(y == "rare", 9, 1)

    def compute_total_cost(n_neighbors):
        model = KNNClassifier(n_neighbors, costs={"rare": 9}, scoring="neg_cost").fit(X, y)
        return error_costs @ (model.predict(None) != y)

    assert compute_total_cost("auto") <= min(compute_total_cost(k) for k in range(1, 30, 2))


def test_threshold_keeps_the_probabilities_of_a_rare_class():
    X, y = datasets.make_classification(6000, weights=[0.96], flip_y=0, class_sep=0.5, random_state=0)
    expected = KNNClassifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])
    model = KNNClassifier(threshold=0.1).fit(X[:4000], y[:4000])

    assert_array_equal(model.predict_proba(X[4000:]), expected)
    assert roc_auc_score(y[4000:], expected[:, 1]) == pytest.approx(0.78, abs=0.01)
    assert_array_equal(model.predict(X[4000:]), expected[:, 1] >= 0.1)


@pytest.mark.parametrize("decision_params", [{"threshold": 0.1}, {"costs": {"rare": 9}}], ids=str)
@pytest.mark.parametrize("params", [{}, {"scoring": "f1"}, {"class_weight": "balanced"}], ids=str)
@pytest.mark.parametrize(
    "fit_model",
    [
        lambda X, y, **params: KNNClassifier(**params).fit(X, y),
        lambda X, y, **params: tune(KNNClassifier(**params), X, y, cv=3).best_estimator_,
        lambda X, y, **params: auto_fit(X, y, metric="manhattan", test=(X[:9], y[:9]), **params).model,
    ],
    ids=["fit", "tune", "auto_fit"],
)
def test_costs_and_threshold_do_not_change_the_selected_model(fit_model, params, decision_params):
    X, y = make_classification(200)
    expected = fit_model(X, y, **params)
    model = fit_model(X, y, **params, **decision_params)
    assert_array_equal(model.predict_proba(X + 0.3), expected.predict_proba(X + 0.3))


def test_condensed_model_keeps_the_decisions_of_its_costs():
    X, y = make_classification(600, bin_edges=(1,))
    X_test, y_test = make_classification(3000, bin_edges=(1,))
    model = KNNClassifier(25, costs={"rare": 6}).fit(X, y)
    assert evaluate(model.condense(60), X_test, y_test).cost < 1.1 * evaluate(model, X_test, y_test).cost


def test_default_scoring_is_brier_score_for_imbalanced_classes():
    X, y = make_classification(1500, bin_edges=(2.2,))

    def find_best_params(scoring):
        return tune(KNNClassifier(), X, y, n_neighbors=range(1, 120), scoring=scoring).best_params_

    default_params = find_best_params(None)
    assert default_params == find_best_params("neg_brier_score")
    assert default_params != find_best_params("accuracy")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"costs": {"rear": 5}}, "names 'rear'"),
        ({"costs": {"rare": -1}}, "not negative"),
        ({"costs": [1, 2]}, "2 x 2 matrix"),
        ({"threshold": 20}, "between 0 and 1"),
        ({"threshold": {"rear": 0.2}}, "names 'rear'"),
        ({"threshold": 0.2, "costs": {"rare": 2}}, "Give one"),
    ],
)
def test_invalid_costs_or_threshold_raise(params, message):
    with pytest.raises(ValueError, match=message):
        KNNClassifier(3, **params).fit(*make_classification(100))
