import numpy as np
import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table, make_integer_table, save_and_load
from numpy.testing import assert_array_equal
from scipy import sparse

from vizinho import KNNClassifier, KNNImputer, KNNRegressor, NearestNeighbors, RadiusClassifier


def make_drifting_table():
    """Return 200 rows. Later rows have new categories, a new class, weights, and a column's only values."""
    X, y, sample_weight = make_integer_table(200)
    early_towns = np.array(list("mn"))[y % 2]
    late_towns = np.array(list("amz"))[y]
    table = (
        pd.DataFrame(X).add_prefix("x").assign(town=np.where(np.arange(200) < 90, early_towns, late_towns))
    )
    table.loc[:60, "x1"] = np.nan
    y[150:] -= 1
    sample_weight[:50] = 1
    return table, y, sample_weight


@pytest.mark.parametrize("params", [{}, {"metric": "gower"}, {"n_components": 1, "scale": "robust"}], ids=str)
@pytest.mark.parametrize(
    ("estimator_class", "method"),
    [(KNNClassifier, "predict_proba"), (KNNRegressor, "predict"), (RadiusClassifier, "predict_proba")],
)
def test_partial_fit_equals_fit(estimator_class, method, params, tmp_path):
    table, y, sample_weight = make_drifting_table()
    model = save_and_load(estimator_class(**params).partial_fit(table[:50], y[:50]), tmp_path)
    model.partial_fit(table[50:120], y[50:120], sample_weight=sample_weight[50:120])
    reversed_columns = table.iloc[120:, ::-1]
    model.partial_fit(reversed_columns, y[120:], sample_weight=sample_weight[120:])

    expected = estimator_class(**params).fit(table, y, sample_weight)
    assert model.fitted_.voting_params == expected.fitted_.voting_params
    assert_array_equal(getattr(model, method)(table), getattr(expected, method)(table))


@pytest.mark.parametrize(
    ("estimator_class", "container"), [(KNNImputer, np.asarray), (NearestNeighbors, sparse.csr_array)]
)
def test_unsupervised_partial_fit_equals_fit(estimator_class, container):
    X = container(make_gaussian_table(60)[0])
    model = estimator_class().partial_fit(X[:30]).partial_fit(X[30:])
    assert_array_equal(model.kneighbors(), estimator_class().fit(X).kneighbors())


def test_unsupported_cases_raise():
    X, y = make_gaussian_table(60)
    with pytest.raises(ValueError, match="learned from the labels"):
        KNNClassifier(feature_weights="learn").partial_fit(X, y)
    with pytest.raises(ValueError, match="groups"):
        KNNClassifier().fit(X, y, groups=np.arange(60) // 2).partial_fit(X, y)
    with pytest.raises(ValueError, match="y has 2 columns"):
        KNNClassifier().fit(X, y).partial_fit(X, np.column_stack([y, y]))
    with pytest.raises(ValueError, match="condensed"):
        KNNClassifier().fit(X, y).condense().partial_fit(X, y)
