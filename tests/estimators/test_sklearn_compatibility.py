"""The estimators pass scikit-learn's checks, and work inside its tools."""

import pickle
from pathlib import Path

import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from vizinho import (
    KNNClassifier,
    KNNImputer,
    KNNRegressor,
    KNNTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusClassifier,
    RadiusRegressor,
)

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"

SAMPLE_WEIGHT_FAILURES = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "a weighted row counts as one neighbour and once in the scaling, unlike repeated rows",
)
LEARNED_METRIC_FAILURES = dict.fromkeys(
    [
        "check_dont_overwrite_parameters",
        "check_estimators_partial_fit_n_features",
        "check_fit2d_1feature",
        "check_fit2d_1sample",
        "check_fit2d_predict1d",
        "check_fit_score_takes_y",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_n_features_in_after_fitting",
    ],
    "sets n_components=1 or calls partial_fit, which the learned metric does not support",
)


def get_expected_failures(estimator):
    if estimator.metric == "learned":
        return SAMPLE_WEIGHT_FAILURES | LEARNED_METRIC_FAILURES
    return SAMPLE_WEIGHT_FAILURES


@parametrize_with_checks(
    [
        KNNClassifier(),
        KNNRegressor(),
        RadiusClassifier(),
        RadiusRegressor(),
        NearestNeighbors(),
        KNNTransformer(),
        KNNImputer(),
        LocalOutlierFactor(),
        LocalOutlierFactor(novelty=True),
    ],
    expected_failed_checks=get_expected_failures,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [KNNClassifier(metric="learned"), KNNRegressor(metric="learned")],
    expected_failed_checks=get_expected_failures,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks_with_learned_metric(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")
def test_mixed_table_in_pipeline_grid_search_and_pickle():
    table = pd.read_csv(PENGUINS_PATH).dropna(subset="body_mass_g")
    X = table.drop(columns="species")
    search = GridSearchCV(make_pipeline(KNNClassifier()), {"knnclassifier__metric": ["gower", "euclidean"]})
    search.fit(X, table.species)
    assert search.best_score_ > 0.97
    unpickled = pickle.loads(pickle.dumps(search))
    assert_array_equal(unpickled.predict_proba(X), search.predict_proba(X))
    assert cross_val_score(KNNRegressor(), X.drop(columns="body_mass_g"), X.body_mass_g, cv=2).shape == (2,)


def test_grid_search_scores_match_sklearn():
    X, y = make_gaussian_table(150)
    param_grid = {"p": [1, 2, 3], "metric": ["minkowski", "l1"], "weights": [None, "distance"]}
    search = GridSearchCV(KNNClassifier(5, scale=None), param_grid, error_score="raise").fit(X, y)
    expected = GridSearchCV(KNeighborsClassifier(), param_grid, error_score="raise").fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "estimator",
    [
        KNNClassifier(),
        KNNClassifier(metric="mahalanobis"),
        KNNRegressor(metric="gower"),
        pytest.param(KNNRegressor(metric="learned"), marks=pytest.mark.slow),
        RadiusClassifier(),
        RadiusRegressor(n_components=2),
        NearestNeighbors(metric="cosine"),
        KNNTransformer(),
        KNNTransformer(radius=1.0),
        KNNImputer(),
        LocalOutlierFactor(),
        LocalOutlierFactor(novelty=True),
    ],
    ids=repr,
)
def test_notebook_display_before_and_after_fit(estimator):
    name = type(estimator).__name__
    assert name in estimator._repr_mimebundle_()["text/html"]
    estimator.fit(*make_gaussian_table(30))
    assert name in estimator._repr_mimebundle_()["text/html"]
    assert "n_samples_fit_" in dir(estimator)
