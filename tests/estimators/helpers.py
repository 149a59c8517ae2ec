"""Synthetic data and utilities that the estimator tests share."""

import numpy as np

from vizinho import load


def make_tied_table(seed, row_count, missing_fraction=0.1):
    """Return four columns of small integers, which have many ties and duplicates, and three classes.

    The last column is meant to be nominal. The first column and the first two rows have no missing values.
    """
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(row_count, 4)).astype(float)
    y = (X[:, 0] + X[:, 3] + rng.integers(2, size=row_count)).astype(int) % 3
    is_missing = rng.random((row_count - 2, 3)) < missing_fraction
    X[2:, 1:][is_missing] = np.nan
    return X, y


def make_integer_table(row_count, seed=0, value_count=5):
    """Return three columns of integers below `value_count`, three classes, and sample weights."""
    rng = np.random.default_rng(seed)
    X = rng.integers(value_count, size=(row_count, 3)).astype(float)
    y = (X[:, 0] + rng.integers(3, size=row_count)).astype(int) % 3
    sample_weight = rng.integers(1, 9, row_count) / 2
    return X, y, sample_weight


def make_gaussian_table(row_count, seed=0):
    """Return four standard normal columns, which have no ties, and two classes."""
    X = np.random.default_rng(seed).normal(size=(row_count, 4))
    y = X[:, 0] + X[:, 1] ** 2 > 1
    return X, y


def save_and_load(model, directory):
    path = directory / "model.knn"
    model.save(path)
    return load(path)
