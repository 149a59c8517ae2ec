"""Tight clusters of rows are held out together, unless they are the structure of the population."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from vizinho import KNNClassifier, read_table
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.dependence import SAMPLE_SIZE, find_constraints


def find_keys(X, y):
    return find_constraints(read_dataset(KNNClassifier(), X, y, 1)).groups


def make_jittered_copies(original_count, copy_count, feature_count=5, noise=0.01):
    """Return the rows, their noisy labels, and the index of each one's original."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(original_count, feature_count))
    y = X[:, 0] + 2 * rng.normal(size=original_count) > 0
    originals = np.arange(original_count).repeat(copy_count)
    return X[originals] + noise * rng.normal(size=(len(originals), feature_count)), y[originals], originals


@pytest.mark.parametrize(
    ("original_count", "copy_count", "feature_count", "noise"),
    [(200, 3, 5, 0.01), (200, 2, 3, 1e-4), (30, 12, 5, 0.1), (100, 4, 50, 0.2)],
)
def test_clusters_are_the_copies_of_each_row(original_count, copy_count, feature_count, noise):
    X, y, originals = make_jittered_copies(original_count, copy_count, feature_count, noise)
    assert adjusted_rand_score(originals, find_keys(X, y)) > 0.9


def test_clusters_do_not_depend_on_row_order_column_order_or_class_names():
    X, y, _ = make_jittered_copies(100, 3, noise=0.1)
    order = np.random.default_rng(1).permutation(len(X))
    assert_array_equal(find_keys(X[order, ::-1], ~y[order]), find_keys(X, y)[order])


@pytest.mark.slow
def test_clusters_are_found_in_a_table_that_is_larger_than_the_sample():
    X, y, _ = make_jittered_copies(SAMPLE_SIZE, 2, noise=0.001)
    keys = find_keys(X, y)
    assert np.mean(keys[::2] == keys[1::2]) > 0.95


def test_copies_that_differ_in_a_label_are_found(data):
    table = read_table(data / "german_credit.csv")
    doubled = pl.concat([table.with_columns(source=pl.lit(name)) for name in "ab"])
    keys = find_keys(doubled.drop("class"), doubled["class"])
    assert_array_equal(keys[:1000], keys[1000:])


@pytest.mark.parametrize("feature_count", [1, 2, 5, 40])
@pytest.mark.parametrize("distribution", ["normal", "lognormal", "rounded"])
def test_independent_rows_have_no_clusters(feature_count, distribution):
    rng = np.random.default_rng(feature_count)
    X = rng.normal(size=(500, feature_count))
    y = X[:, 0] + rng.normal(size=500) / 2 > 0
    transforms = {"normal": X, "lognormal": np.exp(2 * X), "rounded": X.round(1)}
    assert find_keys(transforms[distribution], y) is None


@pytest.mark.parametrize("class_count", [3, 20])
def test_clusters_that_are_the_classes_are_not_held_out(class_count):
    X, y = make_blobs(18 * class_count, 4, centers=class_count, cluster_std=0.1, random_state=0)
    assert find_keys(X, y) is None


def test_clusters_that_do_not_raise_the_error_are_not_held_out():
    X, _, _ = make_jittered_copies(200, 3)
    assert find_keys(X, np.random.default_rng(1).integers(2, size=len(X))) is None
