"""A row of weight 0 is no neighbour and has no effect on the fit, but indices refer to the input rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table, save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, BaggingRegressor
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsClassifier

from vizinho import (
    KNNClassifier,
    KNNRegressor,
    ModelFileError,
    RadiusClassifier,
    RadiusRegressor,
    auto_fit,
    load,
    tune,
)
from vizinho.files.model import read_arrays, write_arrays

X, y = make_gaussian_table(120)
QUERIES, _ = make_gaussian_table(15, seed=1)
WEIGHTS = np.random.default_rng(0).integers(3, size=120).astype(float)
KEPT = np.flatnonzero(WEIGHTS)
IS_KEPT = WEIGHTS > 0


@pytest.mark.slow
def test_bagging_out_of_bag_score_on_digits():
    X_digits, y_digits = load_digits(return_X_y=True)
    bagging = BaggingClassifier(KNNClassifier(1), n_estimators=25, oob_score=True, random_state=0)
    assert bagging.fit(X_digits, y_digits).oob_score_ > 0.96


@pytest.mark.parametrize(
    ("bagging_class", "estimator", "reference"),
    [
        (BaggingClassifier, KNNClassifier(3, scale=None), KNeighborsClassifier(3)),
        (BaggingRegressor, KNNRegressor(3, scale=None), KNeighborsRegressor(3)),
    ],
)
def test_bagging_without_replacement_matches_sklearn(bagging_class, estimator, reference):
    params = {"bootstrap": False, "max_samples": 0.4, "random_state": 0}
    expected = bagging_class(reference, **params).fit(X, y.astype(int)).predict(QUERIES)
    assert_allclose(bagging_class(estimator, **params).fit(X, y.astype(int)).predict(QUERIES), expected)


def test_boosting_ignores_rows_of_weight_zero():
    boosting = AdaBoostClassifier(KNNClassifier(7), n_estimators=3, random_state=0)
    with np.errstate(divide="ignore"):  # scikit-learn takes the logarithm of the weights.
        boosting.fit(X, np.where(IS_KEPT, y, ~y), sample_weight=WEIGHTS)
    expected = KNNClassifier(7).fit(X[KEPT], y[KEPT], WEIGHTS[KEPT])
    assert_allclose(boosting.estimators_[0].predict_proba(QUERIES), expected.predict_proba(QUERIES))


@pytest.mark.parametrize(
    "estimator",
    [
        KNNClassifier(),
        KNNClassifier(4, metric="mahalanobis", class_weight="balanced"),
        KNNRegressor(weights="triangular", scale="range"),
        KNNRegressor(3, feature_weights="learn"),
        pytest.param(KNNRegressor(metric="learned"), marks=pytest.mark.slow),
        RadiusClassifier(),
        RadiusRegressor(0.8, outlier_value=-1),
    ],
    ids=repr,
)
def test_fit_equals_fit_without_the_rows(estimator, tmp_path):
    X_corrupt = np.where(IS_KEPT[:, None], X, [1e6, np.nan, 0, 0])
    y_corrupt = np.where(IS_KEPT, y, 0 if hasattr(estimator, "predict_proba") else -999)
    model = save_and_load(estimator.fit(X_corrupt, y_corrupt, WEIGHTS), tmp_path)
    expected = estimator.fit(X[KEPT], y_corrupt[KEPT], WEIGHTS[KEPT])

    for method in ("predict", "predict_proba", "predict_set", "predict_interval"):
        if hasattr(model, method):
            assert_array_equal(getattr(model, method)(QUERIES), getattr(expected, method)(QUERIES))
    distances, indices = model.kneighbors(QUERIES, 4)
    expected_distances, expected_indices = expected.kneighbors(QUERIES, 4)
    assert_array_equal(distances, expected_distances)
    assert_array_equal(indices, KEPT[expected_indices])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, "precomputed"])
def test_training_rows_are_all_queried_and_indexed_as_input_rows(container, tmp_path):
    distances = cdist(X, X)
    if container == "precomputed":
        model = KNNRegressor(3, metric="precomputed").fit(distances, y, WEIGHTS)
    else:
        model = KNNRegressor(3, scale=None).fit(container(X), y, WEIGHTS)
    np.fill_diagonal(distances, np.inf)
    distances[:, ~IS_KEPT] = np.inf
    expected_indices = distances.argsort()[:, :3]
    expected_predictions = np.average(y[expected_indices], axis=1, weights=WEIGHTS[expected_indices])

    for copy in (model, save_and_load(model, tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.n_samples_fit_ == len(X)
        assert_array_equal(copy.kneighbors()[1], expected_indices)
        assert_allclose(copy.predict(None), expected_predictions)
        assert copy.kneighbors_graph().shape == (len(X), len(X))


def test_radius_neighbors_match_sklearn():
    model = RadiusClassifier(1.5, scale=None).fit(X, y, WEIGHTS)
    expected = RadiusNeighborsClassifier(1.5).fit(X, y).radius_neighbors_graph().toarray() * IS_KEPT
    assert_array_equal(model.radius_neighbors_graph().toarray(), expected)


def test_class_without_weight_is_listed_but_never_predicted():
    model = KNNClassifier(1).fit([[0], [5], [9]], ["a", "b", "c"], sample_weight=[0, 1, 1])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]


def test_k_above_number_of_weighted_rows_raises():
    with pytest.raises(ValueError, match="n_neighbors=3"):
        KNNClassifier(3).fit(np.eye(4), [0, 1, 0, 1], sample_weight=[0, 1, 1, 0])


def test_explanation_labels_input_rows():
    table = pd.DataFrame(X, index=[f"row{index}" for index in range(len(X))]).add_prefix("x")
    model = KNNClassifier(3).fit(table, y, WEIGHTS)
    indices = model.kneighbors()[1].ravel()
    explanation = model.explain(None)
    assert_array_equal(explanation.left_out, np.arange(len(X)))
    assert_array_equal(explanation.to_frame()["row"], indices)
    assert_array_equal(explanation.to_frame()["index"], table.index[indices])
    assert_array_equal(explanation.relabel(rows=range(2, len(X) + 2)).to_frame()["row"], indices + 2)


def test_condensed_model_indexes_input_rows(tmp_path):
    model = save_and_load(KNNClassifier(3).fit(X, y, WEIGHTS).condense(20), tmp_path)
    expected = KNNClassifier(3).fit(X[KEPT], y[KEPT], WEIGHTS[KEPT]).condense(20)
    assert_array_equal(model.condensation_.rows, KEPT[expected.condensation_.rows])
    assert model.kneighbors_graph(QUERIES).shape == (len(QUERIES), len(X))


def test_partial_fit_equals_fit():
    weights = np.where(np.arange(len(X)) // 30 == 2, 0, WEIGHTS)
    model = KNNClassifier()
    for batch in np.split(np.arange(len(X)), 4):
        model.partial_fit(X[batch], y[batch], sample_weight=weights[batch])
    expected = KNNClassifier().fit(X, y, weights)
    assert_array_equal(model.predict_proba(None), expected.predict_proba(None))
    assert_array_equal(model.kneighbors(QUERIES)[1], expected.kneighbors(QUERIES)[1])


@pytest.mark.parametrize("cv", [4, "loo"])
def test_tuning_scores_equal_those_without_the_rows(cv):
    result = tune(KNNClassifier(), X, y, sample_weight=WEIGHTS, cv=cv)
    expected = tune(KNNClassifier(), X[KEPT], y[KEPT], sample_weight=WEIGHTS[KEPT], cv=cv)
    assert_array_equal(result.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


def test_custom_splits_index_input_rows():
    expected_scores = []
    for train, test in KFold(3).split(X):
        reference = KNeighborsClassifier(3).fit(X[train[IS_KEPT[train]]], y[train[IS_KEPT[train]]])
        expected_scores.append(reference.score(X[test], y[test], IS_KEPT[test]))
    result = tune(KNNClassifier(3, scale=None), X, y, sample_weight=1.0 * IS_KEPT, cv=KFold(3))
    assert result.best_score_ == pytest.approx(np.mean(expected_scores))


def test_custom_splits_without_weighted_test_rows_raise():
    with pytest.raises(ValueError, match="No split of cv"):
        tune(KNNClassifier(3), X, y, sample_weight=WEIGHTS, cv=[(KEPT, np.flatnonzero(~IS_KEPT))])


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("learned", marks=pytest.mark.slow)])
def test_auto_fit_on_file_equals_fit_without_the_rows(metric, tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(weight=WEIGHTS, label=np.where(y, "high", "low"))
    table.to_csv(tmp_path / "all.csv", index=False)
    table[IS_KEPT].to_csv(tmp_path / "kept.csv", index=False)
    result = auto_fit(tmp_path / "all.csv", "label", sample_weight="weight", metric=metric)
    expected = auto_fit(tmp_path / "kept.csv", "label", sample_weight="weight", metric=metric)
    assert result.evaluation.rows == len(KEPT)
    assert result.evaluation.error == expected.evaluation.error
    model = save_and_load(result.model, tmp_path)
    assert_array_equal(model.kneighbors(table)[1], KEPT[expected.model.kneighbors(table)[1]])


@pytest.mark.slow
def test_report_renders(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(weight=WEIGHTS, label=np.where(y, "high", "low"))
    table.to_csv(tmp_path / "all.csv", index=False)
    auto_fit(tmp_path / "all.csv", "label", sample_weight="weight", n_neighbors=3).report(
        tmp_path / "report.html"
    )
    assert f"Fitted on {len(KEPT)} rows" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("indices", [KEPT[:0], KEPT[1:], KEPT[::-1], KEPT + 100, KEPT[:, None]])
def test_invalid_saved_indices_raise(indices, tmp_path):
    path = tmp_path / "model.knn"
    KNNClassifier(3).fit(X, y, WEIGHTS).save(path)
    record, arrays = read_arrays(path)
    write_arrays(path, record, arrays | {"indexed": indices})
    with pytest.raises(ModelFileError):
        load(path)
