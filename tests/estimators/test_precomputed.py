"""Estimators with `metric="precomputed"`, on dense distance matrices and on sparse graphs."""

import numpy as np
import pytest
from estimators.helpers import make_gaussian_table, make_integer_table, save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from vizinho import KNNClassifier, KNNRegressor, KNNTransformer, LocalOutlierFactor, RadiusRegressor


def make_table_with_duplicates():
    X, _ = make_gaussian_table(60)
    return np.vstack([X, np.zeros((9, 4))])


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor, RadiusRegressor])
def test_predictions_match_those_from_rows(estimator_class, tmp_path):
    X, y, _ = make_integer_table(120, value_count=9)
    queries, _, _ = make_integer_table(30, seed=1, value_count=9)
    distances = cdist(X, X)
    model = save_and_load(estimator_class(metric="precomputed").fit(distances, y), tmp_path)
    expected = estimator_class(scale=None).fit(X, y, groups="none")
    assert_allclose(model.predict(cdist(queries, X)), expected.predict(queries))
    assert_allclose(model.predict(None), expected.predict(None))
    assert_allclose(
        cross_val_predict(estimator_class(3, metric="precomputed"), distances, y),
        cross_val_predict(estimator_class(3, scale=None), X, y),
    )


def test_graph_must_have_enough_neighbors():
    X, y = make_gaussian_table(100)
    queries, _ = make_gaussian_table(20, seed=1)
    pipeline = make_pipeline(KNNTransformer(5), KNNClassifier(5, metric="precomputed")).fit(X, y)
    assert_array_equal(pipeline.predict_proba(queries), KNNClassifier(5).fit(X, y).predict_proba(queries))
    pipeline.set_params(knnclassifier__n_neighbors=9)
    with pytest.raises(ValueError, match="only 6 neighbours"):
        pipeline.fit(X, y).predict(queries)


def test_invalid_distance_matrix_raises():
    X, y = make_gaussian_table(100)
    with pytest.raises(ValueError, match="square"):
        KNNClassifier(metric="precomputed").fit(X, y)
    with pytest.raises(ValueError, match="Negative"):
        KNNClassifier(metric="precomputed").fit(-cdist(X, X), y)


@pytest.mark.parametrize("outlier_value", [np.nan, None])
def test_radius_graph_may_have_empty_rows(outlier_value):
    X = make_table_with_duplicates()
    y = X[:, 0]
    regressor = RadiusRegressor(0.3, metric="precomputed", outlier_value=outlier_value)
    pipeline = make_pipeline(KNNTransformer(radius=0.3), regressor).fit(X, y)
    expected_outlier = y.mean() if outlier_value is None else outlier_value
    assert_allclose(pipeline.predict([X[0], [50] * 4]), [y[0], expected_outlier])


def test_outlier_factors_are_finite_for_graph_with_duplicates():
    graph = KNNTransformer(3).fit_transform(make_table_with_duplicates())
    model = LocalOutlierFactor(3, metric="precomputed").fit(graph)
    assert np.isfinite(model.negative_outlier_factor_).all()
