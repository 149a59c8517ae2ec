"""Classifiers with several label columns, and regressors with several targets."""

import numpy as np
import pandas as pd
import pytest
from estimators.helpers import make_gaussian_table, make_integer_table, make_tied_table, save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from vizinho import KNNClassifier, KNNRegressor, RadiusClassifier


def make_multilabel_table():
    X, y = make_gaussian_table(200)
    return X, np.column_stack([y, X[:, 2] > 0, X[:, 3] > 1])


@pytest.mark.parametrize("estimator", [KNNClassifier(4), RadiusClassifier(1.0)], ids=repr)
def test_classifier_equals_one_model_for_each_column(estimator, tmp_path):
    X, y, sample_weight = make_integer_table(300)
    queries, _, _ = make_integer_table(50, seed=1, value_count=7)
    labels = pd.DataFrame({"a": y, "b": np.where(X[:, 1] + y > 3, "big", "small")})
    model = save_and_load(clone(estimator).fit(X, labels, sample_weight), tmp_path)
    for index, name in enumerate(labels):
        expected = clone(estimator).fit(X, labels[name], sample_weight)
        assert_array_equal(model.classes_[index], expected.classes_)
        assert_array_equal(model.predict(queries)[:, index], expected.predict(queries))
        assert_allclose(model.predict_proba(None)[index], expected.predict_proba(None))
    assert model.score(X, labels) == (model.predict(X) == labels).all(axis=1).mean()


def test_regressor_equals_one_model_for_each_column():
    X, y = make_tied_table(0, 60)
    targets = pd.DataFrame({"a": y, "b": X[:, 0]})
    quantiles = [0, 0.5, 1]
    model = KNNRegressor(4).fit(X, targets)
    for index, name in enumerate(targets):
        expected = KNNRegressor(4).fit(X, targets[name])
        assert_array_equal(model.predict(X)[:, index], expected.predict(X))
        assert_array_equal(
            model.predict_quantiles(X, quantiles)[:, index], expected.predict_quantiles(X, quantiles)
        )
    assert model.predict_quantiles(X, 0.5).shape == (60, 2)


def test_automatic_k_maximizes_mean_accuracy():
    X, labels = make_multilabel_table()
    accuracies = {k: (KNNClassifier(k).fit(X, labels).predict(None) == labels).mean() for k in range(1, 31)}
    assert accuracies[KNNClassifier().fit(X, labels).n_neighbors_] == max(accuracies.values())


def test_single_output_methods_raise():
    X, labels = make_multilabel_table()
    model = KNNClassifier(3).fit(X, labels)
    with pytest.raises(ValueError, match="one column of labels"):
        model.explain(X)
    with pytest.raises(ValueError, match="one column of labels"):
        model.predict_set(X)
    with pytest.raises(ValueError, match="one column of labels"):
        model.condense()
