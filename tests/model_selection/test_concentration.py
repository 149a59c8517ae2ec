import numpy as np
import pytest
from scipy.spatial.distance import cdist

from vizinho import KNNClassifier, measure_concentration


def fit_and_measure(X, **params):
    return measure_concentration(KNNClassifier(1, **params).fit(X, X[:, 0] > 0))


def test_ratio_is_nearest_distance_over_median_distance():
    X = np.random.default_rng(0).normal(size=(150, 5))
    distances = np.sort(cdist(X, X))
    expected = np.median(distances[:, 1] / np.median(distances, axis=1))
    assert fit_and_measure(X, scale=None).ratio == pytest.approx(expected)


def test_many_independent_features_get_advice_whose_remedies_work():
    X = np.random.default_rng(0).normal(size=(600, 60))
    assert "learned column weights, or principal components" in fit_and_measure(X).advice
    assert "components" not in fit_and_measure(X, metric="gower").advice
    assert fit_and_measure(X, n_components=5).advice is None
    assert fit_and_measure(X, feature_weights="learn").advice is None


def test_low_intrinsic_dimension_gets_no_advice():
    rng = np.random.default_rng(0)
    assert fit_and_measure(rng.normal(size=(600, 4)) @ rng.normal(size=(4, 200))).advice is None


@pytest.mark.parametrize("row_count", [1, 3, 50])
def test_identical_rows_get_no_advice(row_count):
    assert fit_and_measure(np.ones((row_count, 30))).advice is None
