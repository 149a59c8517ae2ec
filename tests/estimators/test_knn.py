"""Votes, automatic k and input handling of `KNNClassifier` and `KNNRegressor`."""

import datetime as dt

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from estimators.helpers import make_tied_table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from vizinho import EmptyRowWarning, KNNClassifier, KNNRegressor, tune
from vizinho.model_selection import n_neighbors as k_selection

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from([12, 70, 900]),
    k=st.sampled_from([1, 2, 4, 11]),
    weights=st.sampled_from(["uniform", "distance", "triangular", "biweight", "rank", "optimal"]),
    p=st.sampled_from([1, 2, 3, np.inf]),
    scale=st.sampled_from(["standard", "range", "robust", None]),
    missing_fraction=st.sampled_from([0, 0.15]),
    leave_one_out=st.booleans(),
)
def test_votes_match_oracle(seed, row_count, k, weights, p, scale, missing_fraction, leave_one_out):
    query_count = 12
    feature_weights = [1, 2, 0.5, 1]
    params = {
        "p": p,
        "weights": weights,
        "scale": scale,
        "categorical": [3],
        "feature_weights": feature_weights,
    }
    X, y = make_tied_table(seed, row_count, missing_fraction)
    if leave_one_out:
        queries = None
        distances = oracle.compute_table_distances(X[:query_count], X, [3], p, scale, feature_weights)
        np.fill_diagonal(distances, np.nan)
    else:
        queries, _ = make_tied_table(seed + 1, query_count, 0.2)
        distances = oracle.compute_table_distances(queries, X, [3], p, scale, feature_weights)
    vote_shares = np.array([oracle.compute_vote_shares(row, k, weights, X.shape[1]) for row in distances])

    classifier = KNNClassifier(k, **params).fit(X, y)
    probabilities = classifier.predict_proba(queries)
    y_pred = classifier.predict(queries)
    expected_labels = [
        oracle.predict_class(row, shares, y) for row, shares in zip(distances, vote_shares, strict=True)
    ]
    assert_allclose(probabilities[:query_count], vote_shares @ (y[:, None] == classifier.classes_), atol=1e-9)
    assert y_pred[:query_count].tolist() == expected_labels
    assert_array_equal(classifier.classes_[probabilities.argmax(axis=1)], y_pred)
    assert_array_equal(classifier.kneighbors(queries)[1][:query_count], oracle.find_nearest(distances, k)[1])

    values = np.sin(np.arange(row_count) % 50)
    regressor = KNNRegressor(k, **params).fit(X, values)
    quantiles = [0.123456, 0.654321]
    expected_quantiles = [
        np.quantile(values, quantiles, weights=shares, method="inverted_cdf") for shares in vote_shares
    ]
    assert_allclose(regressor.predict(queries)[:query_count], vote_shares @ values, atol=1e-9)
    assert_array_equal(regressor.predict_quantiles(queries, quantiles)[:query_count], expected_quantiles)


def make_unbalanced_frame(seed, row_count):
    """Return rows whose class sizes differ by more than one, so that no vote is decided by the labels' order."""
    X, y = make_tied_table(seed, 4 * row_count)
    class_sizes = [row_count * percent // 100 for percent in (35, 45, 20)]
    indices = np.concatenate([np.flatnonzero(y == label)[:size] for label, size in enumerate(class_sizes)])
    return to_scaled_frame(X[indices]), y[indices]


def to_scaled_frame(X):
    return pd.DataFrame(X * [0.1, 1, 7, 1], columns=list("abcd"))


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from([40, 700]),
    metric=st.sampled_from(["euclidean", "manhattan", "gower", "mahalanobis"]),
    weights=st.sampled_from(["uniform", "distance", "gaussian"]),
)
def test_predictions_do_not_depend_on_order_labels_threads_or_batches(seed, row_count, metric, weights):
    X, y = make_unbalanced_frame(seed, row_count)
    queries = to_scaled_frame(make_tied_table(seed + 1, 30)[0])
    rng = np.random.default_rng(seed)
    order = rng.permutation(row_count)
    values = rng.normal(size=row_count)
    new_labels = np.array(["z", "a", "m"])
    params = {"metric": metric, "weights": weights, "categorical": ["d"]}

    with pytest.MonkeyPatch.context() as monkeypatch:
        # Select k on a sample of the rows, as for a large table.
        monkeypatch.setattr(k_selection, "_MAX_TEST_ROWS", 100)
        monkeypatch.setattr(k_selection, "_MIN_TEST_ROWS", 100)
        classifier = KNNClassifier(**params, class_weight="balanced").fit(X, y)
        shuffled = KNNClassifier(**params, class_weight="balanced", n_jobs=1).fit(X.iloc[order], y[order])
        relabeled = KNNClassifier(**params, class_weight="balanced").fit(X[list("cdba")], new_labels[y])
        regressor = KNNRegressor(**params).fit(X, values)
        shuffled_regressor = KNNRegressor(**params).fit(X.iloc[order], values[order])

    expected = classifier.predict_proba(queries)
    row_by_row = [classifier.predict_proba(queries[index : index + 1]) for index in range(len(queries))]
    assert_array_equal(np.vstack(row_by_row), expected)
    assert_array_equal(shuffled.predict_proba(queries), expected)
    assert_array_equal(shuffled_regressor.predict(queries), regressor.predict(queries))
    assert relabeled.n_neighbors_ == classifier.n_neighbors_
    assert_allclose(relabeled.predict_proba(queries)[:, [2, 0, 1]], expected, atol=1e-12)
    assert_array_equal(relabeled.predict(queries), new_labels[classifier.predict(queries)])


@pytest.mark.parametrize("class_weight", [None, {0: 5.0}])
@pytest.mark.parametrize("seed", range(4))
def test_automatic_k_minimizes_leave_one_out_error(seed, class_weight):
    X, y = make_tied_table(seed, 31, missing_fraction=0)
    row_weights = np.array([(class_weight or {}).get(label, 1.0) for label in y])
    losses = {}
    for k in range(1, 31):
        model = KNNClassifier(k, class_weight=class_weight).fit(X, y)
        error = row_weights @ (model.predict(None) != y)
        brier_loss = row_weights @ ((model.predict_proba(None) - np.eye(3)[y]) ** 2).sum(axis=1)
        losses[k] = (error, round(brier_loss, 9))
    assert KNNClassifier(class_weight=class_weight).fit(X, y).n_neighbors_ == min(losses, key=losses.get)


@pytest.mark.parametrize(
    ("estimator", "row_count"),
    [
        (KNNClassifier(), 90),
        (KNNClassifier(weights="distance", class_weight="balanced"), 400),
        (KNNClassifier(metric="gower"), 1200),
        (KNNRegressor(weights="triangular"), 400),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_automatic_k_equals_tune_with_leave_one_out(estimator, row_count, seed, monkeypatch):
    # The largest table is scored on a sample of its rows.
    monkeypatch.setattr(k_selection, "_MAX_TEST_ROWS", 1000)
    X, labels = make_tied_table(seed, row_count)
    X += np.random.default_rng(seed).normal(size=X.shape)
    y = labels > 0
    assert tune(estimator, X, y, cv="loo").best_params_ == {"n_neighbors": estimator.fit(X, y).n_neighbors_}


def test_automatic_k_widens_its_range_for_noisy_targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1))
    y = 0.1 * X[:, 0] + rng.normal(size=1500)
    assert KNNRegressor().fit(X, y).n_neighbors_ > 30


@pytest.mark.parametrize("seed", range(8))
def test_automatic_k_is_odd_for_two_classes(seed):
    X = np.random.default_rng(0).normal(size=(90, 1))
    y = np.random.default_rng(seed).integers(2, size=90)
    assert KNNClassifier().fit(X, y).n_neighbors_ % 2 == 1


def test_dropped_column_is_ignored_and_optional():
    X, y = make_tied_table(0, 60)
    table = pd.DataFrame(X, columns=list("abcd"))
    model = KNNClassifier(drop=["b"]).fit(table, y)
    expected = KNNClassifier().fit(table[list("acd")], y).predict_proba(table)
    assert model.feature_weights_.tolist() == [1, 0, 1, 1]
    for queries in (table, table[list("dca")], X):
        assert_array_equal(model.predict_proba(queries), expected)


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_tiny_table(row_count):
    X = [[1.0, "a"], [5.0, "b"], [9.0, "c"]][:row_count]
    y = ["p", "q", "r"][:row_count]
    assert KNNClassifier().fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [7.0, -1.0],
        ["b", 3],
        [("a", 1), ("b", 2)],
        [dt.date(2020, 1, 2), dt.date(2019, 1, 1)],
        np.array([b"x", b"y"]),
        np.array([2**63 + 1, 2**63], np.uint64),
        np.array(["2020-01-02", "2019-01-01"], "datetime64[D]"),
        pd.Series([2**60 + 1, 2**60], dtype="Int64"),
        pd.Series([2.5, 0.5], dtype="category"),
        pl.Series(["b", "a"], dtype=pl.Categorical),
    ],
)
def test_predicted_labels_keep_their_type(labels):
    y_pred = KNNClassifier(1).fit([[0], [1]], labels).predict([[0], [1]])
    assert list(y_pred) == list(labels)
    assert [isinstance(label, float) for label in y_pred] == [isinstance(label, float) for label in labels]


@pytest.mark.parametrize(("class_weight", "expected"), [({"b": 6}, [1 / 3, 2 / 3]), ("balanced", [0.5, 0.5])])
def test_class_weight_multiplies_votes(class_weight, expected):
    model = KNNClassifier(4, class_weight=class_weight).fit([[0], [1], [2], [3]], list("aaab"))
    assert_allclose(model.predict_proba([[0]]), [expected])


def test_callable_weights():
    X, y = make_tied_table(0, 80)
    queries = X.copy()
    queries[1::2] += 1 / 3  # The other queries have exact matches, whose weight is infinite.
    model = KNNClassifier(5, weights=lambda distances: 1 / distances).fit(X, y)
    expected = KNNClassifier(5, weights="distance").fit(X, y).predict_proba(queries)
    assert_allclose(model.predict_proba(queries), expected)


def test_empty_row_gets_training_distribution_with_warning():
    X = [[0, "a"], [1, "a"], [2, "b"], [9, "b"]]
    queries = [[None, None], [9, "b"]]
    classifier = KNNClassifier(1).fit(X, list("pqqr"))
    regressor = KNNRegressor(1).fit(X, [1, 2, 3, 10])
    with pytest.warns(EmptyRowWarning, match="1 of 2 rows"):
        assert classifier.predict_proba(queries).tolist() == [[0.25, 0.5, 0.25], [0, 0, 1]]
    with pytest.warns(EmptyRowWarning):
        assert regressor.predict(queries).tolist() == [4, 10]
    with pytest.warns(EmptyRowWarning):
        assert regressor.predict_quantiles(queries, 0.5).tolist() == [2, 10]


def test_fit_copies_its_input():
    X, labels = make_tied_table(0, 60, missing_fraction=0)
    y = labels.astype(float)
    queries = X.copy()
    model = KNNRegressor(3).fit(X, y)
    expected = KNNRegressor(3).fit(X.copy(), y.copy()).predict(queries)
    X[:] = 0
    y[:] = 0
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ({}, np.empty((0, 2)), [], "empty"),
        ({}, [[1], [np.inf]], "ab", "inf in row 1, column 'x0'"),
        ({}, [[1], [2]], ["a", None], "missing .* row 1"),
        ({}, [[1], [2]], "abc", "2 rows but y has 3"),
        ({}, [[1], [2]], [0.5, 1.5], "KNNRegressor"),
        ({}, [[1, 2], [3]], "ab", "same length"),
        ({}, [[1], ["n/a"]], "ab", "mixes .* 'n/a'"),
        ({}, pd.DataFrame({"n": np.int32([1, -(2**31)])}), "ab", "how R passes a missing integer"),
        ({"metric": "gower"}, sparse.eye(2), "ab", "sparse"),
        ({"n_neighbors": 1.5}, [[1], [2]], "ab", "integer"),
        ({"n_neighbors": 7}, [[1], [2], [3]], "abc", "n_neighbors=7 .* 3 training rows"),
        ({"metric": "hamming"}, [[1], [2]], "ab", "metric must be"),
        ({"p": 0.5}, [[1], [2]], "ab", "at least 1"),
        ({"scale": "max"}, [[1], [2]], "ab", "scale must be"),
        ({"weights": "near"}, [[1], [2]], "ab", "weights must be"),
        ({"weights": np.negative}, [[1], [2], [4]], "aba", "none negative"),
        ({"n_neighbors": 1, "class_weight": {"c": 2}}, [[1], [2]], "ab", "class_weight names 'c'"),
        ({"feature_weights": [1, 2]}, [[1], [2]], "ab", "each of 1 columns"),
        ({"feature_weights": [-1]}, [[1], [2]], "ab", "not negative"),
        ({"categorical": ["age"]}, [[1], [2]], "ab", "'age'"),
        ({"ordinal": {0: ["S"]}}, [["S"], ["M"]], "ab", "'M'"),
        ({"metric": "cosine"}, [["S"], ["M"]], "ab", "nominal"),
        ({"metric": "cosine"}, [[1], [None]], "ab", "missing values"),
        ({"metric": "mahalanobis"}, np.eye(5), "abcde", "euclidean"),
    ],
)
def test_invalid_input_raises(params, X, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KNNClassifier(**params).fit(X, list(y))
