"""Duplicated rows are distinguished from rows that are equal by chance."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import BaggingClassifier

from vizinho import KNNClassifier, KNNRegressor, read_table, tune
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.dependence import detect_dependence

#: Each returns the row indices of a table with duplicates.
RESAMPLERS = {
    "concatenated twice": lambda y, rng: np.tile(np.arange(len(y)), 2),
    "bootstrap": lambda y, rng: rng.integers(len(y), size=len(y)),
    "one tenth repeated": lambda y, rng: np.r_[: len(y), : len(y) // 10],
    "oversampled": lambda y, rng: np.r_[: len(y), rng.choice(np.flatnonzero(y == y[-1]), len(y) // 2)],
}


def has_duplicates(X, y):
    estimator = KNNClassifier() if len(set(y)) < 30 else KNNRegressor()
    return detect_dependence(read_dataset(estimator, X, y, 1)).duplicates is not None


def make_noisy_classes(row_count, feature_count=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    return X, X[:, 0] + 1.5 * rng.normal(size=row_count) > 1


@pytest.mark.parametrize(
    ("file_name", "target"),
    [
        ("titanic.csv", "survived"),
        ("letter.csv", "lettr"),
        ("br_aluguel.csv", "city"),
        ("oj.csv", "Purchase"),
    ],
)
@pytest.mark.filterwarnings("ignore::vizinho.TableWarning")
def test_public_tables_have_duplicates_only_after_resampling(data, file_name, target):
    table = read_table(data / file_name)
    X = table.drop(target)
    y = table[target].to_numpy()
    assert X.n_unique() < len(X)
    assert not has_duplicates(X, y)
    for resample in RESAMPLERS.values():
        rows = resample(y, np.random.default_rng(0))
        assert has_duplicates(X[rows], y[rows])


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize("feature_count", [1, 2, 30])
def test_duplicates_of_continuous_rows_are_detected(resampler, feature_count):
    X, y = make_noisy_classes(300, feature_count)
    rows = RESAMPLERS[resampler](y, np.random.default_rng(0))
    assert has_duplicates(X[rows], y[rows])


@pytest.mark.parametrize(
    ("row_count", "feature_count", "category_count"),
    [(400, 5, 2), (200, 10, 2), (2000, 5, 5), (500, 3, 10), (3000, 1, 40), (3000, 2, 30)],
)
@pytest.mark.parametrize("encoding", ["integer", "one-hot", "with derived columns"])
def test_equal_rows_of_few_categories_are_not_duplicates(row_count, feature_count, category_count, encoding):
    codes = np.random.default_rng(0).integers(category_count, size=(row_count, feature_count))
    tables = {
        "integer": codes,
        "one-hot": pl.DataFrame(codes).to_dummies(),
        "with derived columns": np.hstack([codes, codes**2 + 0.5]),
    }
    assert not has_duplicates(tables[encoding], codes.sum(axis=1) % 2)


def test_replicated_factorial_design_has_no_duplicates():
    design = np.array(list(product([0, 1, 2], repeat=4)) * 3)
    assert not has_duplicates(design, design.sum(axis=1) % 2)


def test_one_frequent_row_is_not_a_duplicate():
    X, y = make_noisy_classes(300)
    X[:100] = 0
    y[:100] = False
    assert not has_duplicates(X, y)


def test_dense_grid_concatenated_twice_has_duplicates():
    rng = np.random.default_rng(0)
    X = rng.integers(10, size=(500, 3))
    y = rng.integers(2, size=500)
    assert has_duplicates(np.tile(X, (2, 1)), np.tile(y, 2))


def test_few_distinct_continuous_rows_are_duplicates():
    X, y = make_noisy_classes(40)
    assert has_duplicates(X.repeat(5, axis=0), y.repeat(5))


def test_duplicates_of_a_rare_class_are_detected():
    X, _ = make_noisy_classes(1000)
    y = np.arange(1000) < 20
    assert has_duplicates(np.vstack([X, X[:20]]), np.r_[y, y[:20]])


def test_equal_features_with_independent_targets_are_not_duplicates():
    rng = np.random.default_rng(0)
    products = rng.normal(size=(120, 4))
    product_indices = rng.integers(120, size=2000)
    y = (product_indices % 2 == 0) ^ (rng.random(2000) < 0.12)
    assert not has_duplicates(products[product_indices], y)


def test_bootstrap_samples_keep_a_large_k():
    X, y = make_noisy_classes(800)
    assert KNNClassifier().fit(X, y).n_neighbors_ > 15
    ensemble = BaggingClassifier(KNNClassifier(), n_estimators=5, random_state=0).fit(X, y)
    assert np.median([model.n_neighbors_ for model in ensemble.estimators_]) > 15


@pytest.mark.slow
def test_repeated_rows_do_not_bias_k_coverage_or_error():
    X, y = make_noisy_classes(800)
    X = X.repeat(3, axis=0)
    y = y.repeat(3)
    model = KNNClassifier().fit(X, y)
    assert model.n_neighbors_ > 15
    assert model.n_neighbors_ == tune(KNNClassifier(), X, y, cv="loo").best_params_["n_neighbors"]
    assert KNNClassifier().fit(X, y, groups="none").n_neighbors_ == 1

    X_test, y_test = make_noisy_classes(4000, seed=1)
    is_covered = model.predict_set(X_test)[np.arange(4000), y_test.astype(int)]
    assert is_covered.mean() == pytest.approx(0.9, abs=0.03)
    assert model.condense().condensation_.error_before > 0.2


def test_weights_are_not_learned_from_duplicates():
    X, _ = make_noisy_classes(200, 8)
    y = X[:, 0] + np.random.default_rng(1).normal(size=200) / 3 > 0
    model = KNNClassifier(5, feature_weights="learn").fit(X.repeat(10, axis=0), y.repeat(10))
    assert model.feature_weights_[0] > 3 * model.feature_weights_[1:].max()
