from itertools import product

import numpy as np
import oracle
import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table, make_integer_table, save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import KFold

from vizinho import KNNClassifier, KNNRegressor, auto_fit, evaluate, tune


def make_weighted_table(row_count):
    X, y = make_gaussian_table(row_count)
    _, _, sample_weight = make_integer_table(row_count)
    return X, y, sample_weight


@pytest.mark.parametrize("row_count", [40, 1500])
@pytest.mark.parametrize("weights", ["uniform", "distance", "rank"])
def test_sample_weight_multiplies_votes(row_count, weights, tmp_path):
    X, y, sample_weight = make_integer_table(row_count, value_count=3)
    queries, _, _ = make_integer_table(20, seed=1)
    distances = oracle.compute_distances(queries, X)
    vote_shares = sample_weight * [
        oracle.compute_vote_shares(row, 6, weights, X.shape[1]) for row in distances
    ]
    vote_shares /= vote_shares.sum(axis=1, keepdims=True)

    classifier = save_and_load(
        KNNClassifier(6, weights=weights, scale=None).fit(X, y, sample_weight), tmp_path
    )
    expected_probabilities = vote_shares @ np.eye(3)[y]
    votes = classifier.explain(queries).to_frame("pandas")
    assert_allclose(classifier.predict_proba(queries), expected_probabilities)
    assert_allclose(
        votes.pivot_table("vote_share", "query", "label", "sum", fill_value=0), expected_probabilities
    )

    regressor = save_and_load(KNNRegressor(6, weights=weights, scale=None).fit(X, y, sample_weight), tmp_path)
    expected_quantiles = [
        np.quantile(y, 0.47, weights=shares, method="inverted_cdf") for shares in vote_shares
    ]
    votes = regressor.explain(queries).to_frame("pandas")
    assert_allclose(regressor.predict(queries), vote_shares @ y)
    assert_array_equal(regressor.predict_quantiles(queries, 0.47), expected_quantiles)
    assert_allclose((votes.vote_share * votes.target).groupby(votes["query"]).sum(), vote_shares @ y)


@pytest.mark.parametrize(
    ("estimator_class", "scoring"),
    [
        (KNNClassifier, "accuracy"),
        (KNNClassifier, "balanced_accuracy"),
        (KNNClassifier, "f1"),
        (KNNClassifier, "roc_auc"),
        (KNNClassifier, "average_precision"),
        (KNNClassifier, "neg_brier_score"),
        (KNNRegressor, "neg_mean_absolute_error"),
        (KNNRegressor, "r2"),
    ],
)
def test_weighted_tuning_scores_match_sklearn(estimator_class, scoring):
    X, labels, sample_weight = make_weighted_table(150)
    y = labels.astype(int)
    splits = list(KFold(3).split(X))
    scorer = metrics.get_scorer(scoring)
    expected_scores = []
    for train, test in splits:
        model = estimator_class(5).fit(X[train], y[train], sample_weight[train])
        expected_scores.append(scorer(model, X[test], y[test], sample_weight=sample_weight[test]))

    result = tune(estimator_class(5), X, y, sample_weight=sample_weight, cv=splits, scoring=scoring)
    assert result.best_score_ == pytest.approx(np.mean(expected_scores))


def test_automatic_k_follows_heavier_rows():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 1))
    is_noise = X[:, 0] > 0.5
    y = np.where(is_noise, rng.normal(size=1000), np.sin(80 * X[:, 0]))
    k_for_noise = KNNRegressor().fit(X, y, 1e-4 + is_noise).n_neighbors_
    k_for_signal = KNNRegressor().fit(X, y, 1e-4 + ~is_noise).n_neighbors_
    assert k_for_noise > 5 * k_for_signal


def test_weighted_evaluation_matches_sklearn():
    X, y, sample_weight = make_weighted_table(300)
    model = KNNClassifier(9).fit(X[:100], y[:100])
    X_test = X[100:]
    y_test = y[100:]
    test_weight = sample_weight[100:]
    y_score = model.predict_proba(X_test)[:, 1]

    evaluation = evaluate(model, X_test, y_test, sample_weight=test_weight)
    assert evaluation.accuracy == pytest.approx(model.score(X_test, y_test, test_weight))
    assert evaluation.auc == pytest.approx(metrics.roc_auc_score(y_test, y_score, sample_weight=test_weight))
    assert evaluation.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(y_test, y_score > 0.5, sample_weight=test_weight)
    )


def test_auto_fit_reads_weights_from_a_column():
    X, y, sample_weight = make_weighted_table(300)
    table = pd.DataFrame(X).add_prefix("x").assign(w=sample_weight)
    result = auto_fit(table, y, sample_weight="w", metric="euclidean")
    assert_array_equal(result.model.fitted_.targets.row_weights, sample_weight)
    assert result.model.feature_weights_[-1] == 0
    assert_allclose(np.sort(result.evaluation.weights), np.sort(sample_weight) / sample_weight.mean())


def make_repeated_rows():
    """Return a table with many equal rows that differ in their weights."""
    return make_integer_table(150, value_count=3)


def make_count_table():
    """Return one row for each combination of features and class, so that only the weights tell those apart."""
    combinations = np.array(list(product(range(3), repeat=4)))
    X = combinations[:, :3].astype(float)
    y = combinations[:, 3]
    counts = 1 + np.random.default_rng(0).poisson(np.where(X[:, 0] == y, 20, 3))
    return X, y, counts.astype(float)


@pytest.mark.parametrize("make_table", [make_repeated_rows, make_count_table])
@pytest.mark.parametrize(
    "params",
    [{}, {"feature_weights": "learn"}, pytest.param({"metric": "learned"}, marks=pytest.mark.slow)],
    ids=str,
)
def test_fit_is_independent_of_order_class_names_and_weight_scale(make_table, params):
    X, y, sample_weight = make_table()
    expected = KNNClassifier(**params).fit(X, y, sample_weight).predict_proba(X)
    rows = np.random.default_rng(0).permutation(len(X))
    columns = [2, 0, 1]
    model = KNNClassifier(**params).fit(X[rows][:, columns], 2 - y[rows], 1024 * sample_weight[rows])
    assert_allclose(model.predict_proba(X[:, columns])[:, ::-1], expected, atol=1e-9)


def test_stated_error_is_independent_of_the_order_of_equal_rows():
    X, y, sample_weight = make_repeated_rows()
    expected = auto_fit(X, y, sample_weight=sample_weight, n_neighbors=3).evaluation.error
    evaluation = auto_fit(X[::-1], y[::-1], sample_weight=sample_weight[::-1], n_neighbors=3).evaluation
    assert evaluation.error == pytest.approx(expected)


@pytest.mark.parametrize("factor", [2.0**-20, 2.0**20])
def test_automatic_k_for_rare_class_is_independent_of_weight_scale(factor):
    X, _, sample_weight = make_weighted_table(400)
    y = X[:, 0] + np.random.default_rng(1).normal(size=400) > 1.7
    expected = KNNClassifier().fit(X, y, sample_weight).n_neighbors_
    assert KNNClassifier().fit(X, y, factor * sample_weight).n_neighbors_ == expected


@pytest.mark.slow
def test_auto_fit_selection_is_independent_of_weight_scale():
    X, y, sample_weight = make_weighted_table(400)
    test = (X[:10], y[:10])
    for factor in (1, 2.0**-20):
        model = auto_fit(X, y, sample_weight=factor * sample_weight, test=test).model
        assert model.metric == "learned"


def test_condensation_errors_are_independent_of_weight_scale():
    X, y, sample_weight = make_weighted_table(120)
    expected = KNNClassifier(3).fit(X, y, sample_weight).condense(20).condensation_
    condensation = KNNClassifier(3).fit(X, y, 1024 * sample_weight).condense(20).condensation_
    assert 0 < condensation.error_before == expected.error_before < 0.5


def test_balanced_class_weight_accounts_for_sample_weight():
    model = KNNClassifier(4, class_weight="balanced")
    model.fit([[0], [1], [2], [9]], [0, 0, 0, 1], sample_weight=[1, 2, 3, 50])
    assert_allclose(model.predict_proba([[0]]), 0.5)


@pytest.mark.parametrize(
    "sample_weight", [[1, -1, 1], [1, np.nan, 1], [0, 0, 0], [1, 1], ["a", "b", "c"]], ids=str
)
def test_invalid_sample_weight_raises(sample_weight):
    with pytest.raises(ValueError, match="sample_weight"):
        KNNClassifier().fit(np.eye(3), [0, 1, 1], sample_weight)
