import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import EmptyRowWarning, KNNClassifier, KNNRegressor, pairwise_distances


def make_rings(row_count, seed, label_noise=0.0):
    """Return three concentric classes, with tied distances and with features on different scales."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2)).round(1)
    y = np.digitize(np.hypot(*X.T), [0.9, 1.9])
    is_random = rng.random(row_count) < label_noise
    return X * [1, 100], np.where(is_random, rng.integers(3, size=row_count), y)


@pytest.mark.parametrize("label_noise", [0, 0.3])
def test_selected_rows_beat_a_random_sample_and_errors_match_test_rows(label_noise):
    X, y = make_rings(2000, 0, label_noise)
    X_test, y_test = make_rings(4000, 1, label_noise)
    model = KNNClassifier().fit(X, y)
    condensed = model.condense(60)
    summary = condensed.condensation_
    assert condensed.n_samples_fit_ == summary.rows_after <= 60
    assert model.n_samples_fit_ == summary.rows_before == 2000

    accuracy = condensed.score(X_test, y_test)
    assert accuracy > KNNClassifier().fit(X[:60], y[:60]).score(X_test, y_test) + 0.03
    assert summary.error_before == pytest.approx(1 - model.score(X_test, y_test), abs=0.025)
    assert summary.error_after == pytest.approx(1 - accuracy, abs=0.025)


def test_error_on_random_labels_is_chance():
    X = np.random.default_rng(0).normal(size=(600, 3))
    condensed = KNNClassifier(1).fit(X, np.arange(600) % 2).condense()
    assert condensed.condensation_.error_after == pytest.approx(0.5, abs=0.06)


def test_distances_indices_and_priors_are_those_of_the_full_table():
    X, y = make_rings(300, 0)
    queries, _ = make_rings(20, 1)
    condensed = pickle.loads(pickle.dumps(KNNClassifier().fit(X, y).condense(0.1)))
    distances, indices = condensed.kneighbors(queries, 3)
    assert np.isin(indices, condensed.condensation_.rows).all()
    all_distances = pairwise_distances(X, queries, scale="standard").T
    assert_allclose(distances, np.take_along_axis(all_distances, indices, 1))
    with pytest.warns(EmptyRowWarning):
        assert_allclose(condensed.predict_proba([[np.nan, np.nan]])[0], np.bincount(y) / 300)


def test_k_minimizes_the_error_on_the_full_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X[:, 0] + rng.normal(size=200)
    condensed = KNNRegressor(1).fit(X, y).condense(25)

    rows = condensed.condensation_.rows
    distances = pairwise_distances(X, scale="standard")
    np.fill_diagonal(distances, np.inf)
    neighbor_targets = y[rows][np.argsort(distances[:, rows])]
    y_pred_by_k = np.cumsum(neighbor_targets, axis=1)[:, :24] / np.arange(1, 25)
    assert condensed.n_neighbors_ == 1 + ((y_pred_by_k - y[:, None]) ** 2).sum(axis=0).argmin()
    assert condensed.condensation_.error_after == pytest.approx(1.1, abs=0.2)


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_result_is_invariant_to_order_labels_and_threads(metric):
    X, y = make_rings(500, 0, label_noise=0.1)
    queries, _ = make_rings(200, 1)
    order = np.random.default_rng(0).permutation(500)
    original = KNNClassifier(metric=metric).fit(X, y).condense(0.1)
    permuted = KNNClassifier(metric=metric, n_jobs=1).fit(X[order, ::-1], -y[order]).condense(0.1)
    assert_array_equal(
        np.unique(X[order][permuted.condensation_.rows], axis=0),
        np.unique(X[original.condensation_.rows], axis=0),
    )
    assert_allclose(permuted.predict_proba(queries[:, ::-1])[:, ::-1], original.predict_proba(queries))


def test_every_class_keeps_a_row():
    X, y = make_rings(200, 0)
    y[7] = 9
    condensed = KNNClassifier().fit(X, y).condense(4)
    assert sorted(y[condensed.condensation_.rows]) == [0, 1, 2, 9]


@pytest.mark.slow
def test_one_percent_of_shuttle_loses_under_half_a_point(data):
    table = pd.read_csv(data / "shuttle.csv.gz")
    X = table.drop(columns="Class")
    y = table["Class"]
    model = KNNClassifier().fit(X[:43_500], y[:43_500])
    condensed = model.condense(0.01)
    assert condensed.n_samples_fit_ <= 435
    assert condensed.score(X[43_500:], y[43_500:]) > model.score(X[43_500:], y[43_500:]) - 0.005


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize(("row_count", "size"), [(2, 2), (3, 2), (5, 100)])
def test_tiny_tables(estimator_class, row_count, size):
    model = estimator_class().fit(np.arange(row_count)[:, None], np.arange(row_count) > 0)
    assert model.condense(size).n_samples_fit_ == min(row_count, size)


@pytest.mark.parametrize(
    ("size", "message"),
    [(2, "3 classes"), (0, "size must be"), (1.5, "size must be"), ("half", "size must be")],
)
def test_invalid_size_raises(size, message):
    model = KNNClassifier().fit(*make_rings(50, 0))
    with pytest.raises(ValueError, match=message):
        model.condense(size)


def test_condensing_twice_raises():
    condensed = KNNClassifier().fit(*make_rings(50, 0)).condense()
    with pytest.raises(ValueError, match="condensed already"):
        condensed.condense()
