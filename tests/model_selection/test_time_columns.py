"""A time series is distinguished from a table that only has a date column."""

import numpy as np
import polars as pl
import pytest

from vizinho import KNNRegressor
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.dependence import detect_dependence
from vizinho.model_selection.time_columns import TimeEvidence, classify_numeric_column


def is_time_series(days, y, column_name="when", **other_columns):
    X = pl.DataFrame({column_name: pl.Series(days).cast(pl.Date), **other_columns})
    return detect_dependence(read_dataset(KNNRegressor(), X, y, 1)).time_index is not None


@pytest.mark.parametrize("row_count", [120, 1000, 60_000])
@pytest.mark.parametrize("seed", range(3))
def test_random_walk_is_detected_at_regular_and_irregular_times(row_count, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=row_count).cumsum()
    assert is_time_series(np.arange(row_count), y)
    assert is_time_series(rng.integers(1, 4, row_count).cumsum(), y, x=rng.normal(size=row_count))


def test_panel_of_random_walks_is_detected():
    walks = np.random.default_rng(0).normal(size=(100, 40)).cumsum(axis=0)
    # With a mean of 0 on each day, only the individual stores show the autocorrelation.
    walks -= walks.mean(axis=1, keepdims=True)
    stores = np.tile(np.arange(40), 100).astype(str)
    assert is_time_series(np.arange(100).repeat(40), walks.ravel(), store=stores)


def test_trend_is_detected_unless_the_date_is_one_of_birth():
    rng = np.random.default_rng(0)
    days = rng.integers(20_000, size=500)
    y = days / 8000 + rng.normal(size=500)
    assert is_time_series(days, y)
    assert not is_time_series(days, y, column_name="birth_date")


def test_trend_that_another_feature_explains_is_not_a_time_series():
    rng = np.random.default_rng(0)
    x = np.arange(500) / 100 + rng.normal(size=500)
    assert not is_time_series(np.arange(500), 2 * x + rng.normal(size=500), x=x)


@pytest.mark.parametrize("as_array", [False, True])
def test_estimators_detect_a_walk_along_years(as_array):
    X = pl.DataFrame({"season": np.arange(1820, 2020)})
    y = np.random.default_rng(0).normal(size=200).cumsum()
    dataset = read_dataset(KNNRegressor(), X.to_numpy() if as_array else X, y, 1)
    assert detect_dependence(dataset).time_index == 0


RNG = np.random.default_rng(0)
COLUMNS = [
    ("year", np.arange(1990, 2020).repeat(12), TimeEvidence.STRONG),
    ("wave", np.arange(1990, 2020).repeat(12), TimeEvidence.STRONG),
    ("Ano da venda", RNG.integers(2010, 2020, 500), TimeEvidence.STRONG),
    ("day", RNG.integers(3_000, size=500), TimeEvidence.STRONG),
    ("t", np.arange(40), TimeEvidence.STRONG),
    ("order_date", RNG.choice([20200105, 20200230, 20200301, 20200418, 20210102], 500), TimeEvidence.STRONG),
    ("month", np.tile(np.arange(1, 13), 20), TimeEvidence.POSSIBLE),
    ("temperature", np.arange(20, 101), TimeEvidence.POSSIBLE),
    ("model year", np.arange(1990, 2020).repeat(12), TimeEvidence.POSSIBLE),
    ("year", 2020 - RNG.geometric(0.15, 500), TimeEvidence.POSSIBLE),
    ("age", RNG.integers(18, 80, 500), TimeEvidence.NONE),
    ("total day minutes", RNG.random(500), TimeEvidence.NONE),
    ("year", RNG.integers(2007, 2010, 500), TimeEvidence.NONE),
]


@pytest.mark.parametrize(("name", "values", "expected"), COLUMNS, ids=[column[0] for column in COLUMNS])
def test_numeric_columns_are_classified_by_values_and_name(name, values, expected):
    assert classify_numeric_column(name, values) is expected


def test_false_positives_on_independent_rows_are_rare():
    rng = np.random.default_rng(0)
    assert sum(is_time_series(np.arange(300), rng.normal(size=300)) for _ in range(100)) <= 2


def test_duplicates_are_not_mistaken_for_autocorrelation():
    rng = np.random.default_rng(0)
    assert not is_time_series(rng.integers(20_000, size=300).repeat(4), rng.normal(size=300).repeat(4))
