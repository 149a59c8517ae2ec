import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import train_test_split

from vizinho import KNNClassifier, KNNRegressor, evaluate, tune
from vizinho.metric_learning import feature_weights
from vizinho.model_selection import calibration
from vizinho.prediction.conformal import compute_score_thresholds


def make_heteroscedastic_data(row_count, seed):
    """The first feature is the signal, and the noise grows with the second."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    return X, X[:, 0] + 0.3 * np.exp(X[:, 1]) * rng.normal(size=row_count)


def measure_coverage(model, X, y, coverage):
    """Return the fraction of the rows whose prediction set or interval contains the target."""
    if isinstance(model, KNNClassifier):
        return model.predict_set(X, coverage)[y[:, None] == model.classes_].mean()
    lower, upper = model.predict_interval(X, coverage).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(
    ("coverage", "expected"), [(0.5, 10), (0.9, 18), (0.91, 19), (0.95, 19), (0.96, np.inf)]
)
def test_threshold_rank_includes_the_new_row(coverage, expected):
    scores = np.arange(1.0, 20)[:, None]
    assert compute_score_thresholds(scores, coverage)[0].round() == expected


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_neighbors": 1},
        pytest.param({"weights": "biweight", "n_components": 2}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("is_condensed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_measured_coverage_matches_requested_coverage(estimator_class, is_condensed, params):
    X, y = make_heteroscedastic_data(2000, 0)
    X_test, y_test = make_heteroscedastic_data(4000, 1)
    if estimator_class is KNNClassifier:
        y = np.digitize(y, [-1, 0, 1])
        y_test = np.digitize(y_test, [-1, 0, 1])
    model = estimator_class(**params).fit(X, y)
    if is_condensed:
        model = model.condense(0.1)
    for coverage in 0.5, 0.9, 0.98:
        standard_error = np.sqrt(coverage * (1 - coverage) * (1 / 2000 + 1 / 4000))
        measured = measure_coverage(model, X_test, y_test, coverage)
        assert measured == pytest.approx(coverage, abs=3.5 * standard_error)


def test_overfitted_weights_do_not_lower_the_coverage(monkeypatch):
    monkeypatch.setattr(
        feature_weights, "_PRIOR_PRECISIONS", dict.fromkeys(feature_weights._PRIOR_PRECISIONS, 0)
    )
    rng = np.random.default_rng(0)
    y = np.arange(700) % 2
    coverages = []
    for _ in range(3):
        X = rng.normal(size=(700, 80))
        model = KNNClassifier(feature_weights="learn").fit(X[:100], y[:100])
        # The labels are random, so the agreement of neighbours shows that the weights overfit.
        assert np.mean(y[model.kneighbors(return_distance=False)] == y[:100, None]) > 0.6
        coverages.append(measure_coverage(model, X[100:], y[100:], 0.7))
    assert np.mean(coverages) > 0.64


@pytest.mark.slow
def test_selection_bias_of_k_does_not_lower_the_coverage():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(60):
        X = rng.normal(size=(300, 3))
        y = rng.integers(2, size=300)
        auto_model = KNNClassifier().fit(X[:30], y[:30])
        # This model has the same k, but its calibration does not repeat the selection.
        fixed_model = KNNClassifier(auto_model.n_neighbors_).fit(X[:30], y[:30])
        coverages.append(
            [measure_coverage(model, X[30:], y[30:], 0.6) for model in (auto_model, fixed_model)]
        )
    auto_coverage, fixed_coverage = np.mean(coverages, axis=0)
    assert auto_coverage > 0.58 > fixed_coverage


def test_calibration_repeats_the_grid_search():
    """On pure noise, the selected k looks good only through selection bias."""
    coverages = []
    for seed in range(12):
        values = np.random.default_rng(seed).normal(size=(2030, 4))
        X = values[:, :3]
        y = values[:, 3]
        result = tune(KNNRegressor(), X[:30], y[:30], cv="loo", metric=["euclidean", "manhattan"])
        tuned = result.best_estimator_.calibrate()
        fixed = KNNRegressor(**tuned.get_params()).fit(X[:30], y[:30]).calibrate()
        assert not np.array_equal(tuned.fitted_.calibration, fixed.fitted_.calibration)
        coverages.append(evaluate(tuned, X[30:], y[30:], coverage=0.9).coverage)
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.035)


def test_embedding_is_refitted_only_for_a_time_series(monkeypatch):
    training_sizes = []
    iter_refitted_folds = calibration.iter_refitted_folds

    def record_training_sizes(*args):
        for fold in iter_refitted_folds(*args):
            training_sizes.append(len(fold.predictor))
            yield fold

    monkeypatch.setattr(calibration, "iter_refitted_folds", record_training_sizes)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = rng.normal(size=100).cumsum()
    KNNRegressor(metric="learned").fit(X, y).calibrate()
    assert training_sizes == []
    KNNRegressor(metric="learned").fit(X, y, times=np.arange(100)).calibrate()
    assert training_sizes == [50, 60, 70, 80, 90]


def test_one_neighbor_gives_small_sets_on_letter(data):
    table = pd.read_csv(data / "letter.csv")
    X = table.drop(columns="lettr")
    y = table["lettr"].to_numpy()
    model = KNNClassifier(1).fit(X[:15_000], y[:15_000])
    assert measure_coverage(model, X[15_000:], y[15_000:], 0.99) > 0.985
    # Scores from the single vote alone would put all 26 classes in every set.
    assert model.predict_set(X[15_000:], 0.99).sum(axis=1).mean() < 1.75


@pytest.mark.slow
def test_coverage_holds_if_each_fold_learns_a_different_distance(data):
    table = pd.read_csv(data / "shuttle.csv.gz")
    y = table.pop("Class").to_numpy()
    # The features are integers. If most are pruned, most rows tie at distance 0, and the sets must then overcover.
    X = table + np.random.default_rng(0).uniform(-0.5, 0.5, table.shape)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    model = KNNClassifier(feature_weights="learn").fit(X_train, y_train)
    assert measure_coverage(model, X_test, y_test, 0.9) == pytest.approx(0.9, abs=0.02)


def test_sets_are_nested():
    X, y = make_heteroscedastic_data(300, 0)
    queries, _ = make_heteroscedastic_data(200, 1)
    model = KNNClassifier(5).fit(X, np.digitize(y, [-1, 0, 1]))
    small_sets = model.predict_set(queries, 0.5)
    large_sets = model.predict_set(queries, 0.95)
    assert (small_sets <= large_sets).all()
    assert small_sets.sum(axis=1).min() == 0
    assert large_sets.sum(axis=1).max() > 1


def test_intervals_follow_the_local_noise_of_each_target():
    X, y = make_heteroscedastic_data(1500, 0)
    model = KNNRegressor(10).fit(X, np.column_stack([y, 1e6 - 100 * y]))
    queries = [[0, -1.5], [0, 1.5]]
    bounds = model.predict_interval(queries)
    assert_allclose(bounds.mean(axis=-1), model.predict(queries))
    widths = np.diff(bounds)[..., 0]
    assert widths[1, 0] > 3 * widths[0, 0]
    assert_allclose(widths[:, 1], 100 * widths[:, 0])


def test_result_is_invariant_to_order_labels_and_threads():
    X, y = make_heteroscedastic_data(300, 0)
    X = X.round(1)
    queries = make_heteroscedastic_data(100, 1)[0].round(1)
    order = np.random.default_rng(0).permutation(300)

    labels = np.digitize(y, [-0.2, 1])
    expected_sets = KNNClassifier().fit(X, labels).predict_set(queries)
    classifier = KNNClassifier(n_jobs=1).fit(X[order, ::-1], -labels[order])
    assert_array_equal(classifier.predict_set(queries[:, ::-1])[:, ::-1], expected_sets)

    expected_intervals = KNNRegressor().fit(X, y).predict_interval(queries)
    regressor = KNNRegressor().fit(X[order, ::-1], y[order])
    assert_allclose(regressor.predict_interval(queries[:, ::-1]), expected_intervals)


@pytest.mark.parametrize("row_count", [1, 2, 8])
def test_too_few_rows_give_unbounded_regions(row_count):
    X = np.arange(row_count)[:, None]
    y = np.arange(row_count) % 2
    assert KNNClassifier(row_count).fit(X, y).predict_set([[0]]).all()
    assert KNNRegressor(row_count).fit(X, y - 1).predict_interval([[0]]).tolist() == [[-np.inf, np.inf]]
    assert KNNRegressor(row_count).fit(X, y).predict_interval([[0]]).tolist() == [[0, np.inf]]


def test_calibration_depends_only_on_the_last_fit():
    X, y = make_heteroscedastic_data(200, 0)
    expected = KNNRegressor().fit(X, y).predict_interval(X)
    model = KNNRegressor().fit(X[:50], -(y[:50] ** 3)).calibrate()
    model.fit(X, y).set_params(metric="cosine")
    assert_array_equal(model.predict_interval(X), expected)


def test_unfitted_model_raises():
    with pytest.raises(NotFittedError):
        KNNClassifier().predict_set([[1]])


@pytest.mark.parametrize("coverage", [90, 1, 0, np.nan, "0.9"])
def test_invalid_coverage_raises(coverage):
    model = KNNRegressor().fit(*make_heteroscedastic_data(20, 0))
    with pytest.raises(ValueError, match=r"coverage must be a \w+ between 0 and 1"):
        model.predict_interval([[0, 0]], coverage)
