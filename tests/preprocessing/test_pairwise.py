"""Tests of the distance definitions, through `pairwise_distances`."""

import datetime as dt
import tracemalloc
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from vizinho import NearestNeighbors, UnseenLevelWarning, pairwise_distances

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"

SIZES = ["small", "medium", "large", "huge"]
SIZE_DTYPE = pd.CategoricalDtype(SIZES, ordered=True)
MIXED_COLUMNS = {
    "count": [1, 5, None, 2, 2, 9],
    "mass": [0.5, None, 2.5, 1.0, 7.0, 3.0],
    "colour": ["red", "blue", None, "red", "green", None],
    "wild": [True, False, None, True, True, False],
    "size": ["small", "huge", "large", None, "small", "large"],
    "day": [None if day is None else dt.datetime(2020, 1, day) for day in (1, 9, None, 2, 30, 4)],
    "wait": [None if hours is None else dt.timedelta(hours=hours) for hours in (1, None, 5, 2, 3, 4)],
}
#: The same table as numbers, for the oracle.
MIXED_ENCODED = np.array(
    [
        [1, 5, np.nan, 2, 2, 9],
        [0.5, np.nan, 2.5, 1, 7, 3],
        [0, 1, np.nan, 0, 2, np.nan],
        [1, 0, np.nan, 1, 1, 0],
        [0, 3, 2, np.nan, 0, 2],
        [1, 9, np.nan, 2, 30, 4],
        [1, np.nan, 5, 2, 3, 4],
    ]
).T
MIXED_NOMINAL_INDICES = [2, 3]

compute_standardized_distances = partial(pairwise_distances, scale="standard")


def make_pandas_table():
    return pd.DataFrame(MIXED_COLUMNS).astype({"size": SIZE_DTYPE})


def make_nullable_pandas_table():
    return pd.DataFrame(MIXED_COLUMNS).convert_dtypes().astype({"size": SIZE_DTYPE, "colour": "category"})


def make_arrow_backed_pandas_table():
    return pd.DataFrame(MIXED_COLUMNS).convert_dtypes(dtype_backend="pyarrow").astype({"size": SIZE_DTYPE})


def make_utc_pandas_table():
    table = make_pandas_table()
    return table.assign(day=table["day"].dt.tz_localize("UTC"))


def make_polars_table():
    return pl.DataFrame(MIXED_COLUMNS).cast(
        {"size": pl.Enum(SIZES), "day": pl.Date, "colour": pl.Categorical}
    )


def make_arrow_table():
    return pa.Table.from_pandas(make_pandas_table())


def make_row_lists():
    return [list(row) for row in zip(*MIXED_COLUMNS.values(), strict=True)]


TABLE_FACTORIES = [
    make_pandas_table,
    make_nullable_pandas_table,
    make_arrow_backed_pandas_table,
    make_utc_pandas_table,
    make_polars_table,
    make_arrow_table,
]


def compute_expected_mixed_distances():
    return oracle.compute_table_distances(MIXED_ENCODED, MIXED_ENCODED, MIXED_NOMINAL_INDICES)


# One query is encoded row by row, and six column by column.
@pytest.mark.parametrize("query_count", [1, 6])
@pytest.mark.parametrize("make_queries", [*TABLE_FACTORIES, make_row_lists])
@pytest.mark.parametrize("make_training_table", TABLE_FACTORIES)
def test_distances_do_not_depend_on_table_library(make_training_table, make_queries, query_count):
    start = len(MIXED_ENCODED) - query_count
    distances = compute_standardized_distances(make_training_table(), make_queries()[start:])
    assert_allclose(distances, compute_expected_mixed_distances()[:, start:], atol=1e-12)


def test_row_lists_with_decimals_match_oracle():
    rows = make_row_lists()
    for row in rows:
        if row[0] is not None:
            row[0] = Decimal(row[0])
    distances = compute_standardized_distances(rows, ordinal={4: SIZES})
    assert_allclose(distances, compute_expected_mixed_distances(), atol=1e-12)


@pytest.mark.parametrize("query_count", [2, 6])
def test_query_columns_are_matched_by_name(query_count):
    table = make_pandas_table()
    queries = table.iloc[:query_count, ::-1].assign(note="ignored")
    expected = compute_standardized_distances(table)[:, :query_count]
    assert_array_equal(compute_standardized_distances(table, queries), expected)


@pytest.mark.parametrize("query_count", [2, 6])
def test_invalid_query_column_is_named_in_error(query_count):
    table = make_pandas_table()
    queries = table.iloc[:query_count, ::-1]
    with pytest.raises(ValueError, match=r"lacks .* 'mass'"):
        compute_standardized_distances(table, queries.drop(columns="mass"))
    with pytest.raises(ValueError, match="'mass' holds numbers, but has the value 'heavy'"):
        compute_standardized_distances(table, queries.assign(mass="heavy"))
    with pytest.raises(ValueError, match="'day'"):
        compute_standardized_distances(table, queries.assign(day=3))


@pytest.mark.parametrize("query_count", [2, 6])
def test_unseen_ordinal_category_is_missing_with_warning(query_count):
    table = make_pandas_table()
    queries = table.iloc[:query_count, ::-1]
    with pytest.warns(UnseenLevelWarning, match="'size' .* count as missing: 'vast'"):
        distances = compute_standardized_distances(table, queries.assign(size="vast"))
    assert_array_equal(distances, compute_standardized_distances(table, queries.assign(size=None)))


@pytest.mark.parametrize(
    ("weights", "golden_name"),
    [(None, "gower_daisy.csv"), ([1, 2, 0.5, 1, 3, 1, 2], "gower_daisy_weighted.csv")],
)
def test_gower_matches_r_daisy(weights, golden_name):
    table = pd.read_csv(GOLDEN_DIRECTORY / "gower_input.csv").iloc[:, 2:]
    expected = pd.read_csv(GOLDEN_DIRECTORY / golden_name, header=None).to_numpy()
    distances = pairwise_distances(table, metric="gower", ordinal={"size": SIZES}, feature_weights=weights)

    # daisy has no penalty for pairs that share less than half of the column weight, so those are excluded.
    is_observed = table.notna().to_numpy()
    column_weights = np.ones(table.shape[1]) if weights is None else np.array(weights)
    is_comparable = (is_observed * column_weights) @ is_observed.T >= column_weights.sum() / 2
    assert 0.8 < is_comparable.mean() < 1
    assert_allclose(distances[is_comparable], expected[is_comparable], atol=1e-12, rtol=0)


def test_gower_counts_constant_columns_and_penalizes_few_shared_columns():
    rows = [[0, 0, 0, 5], [4, 4, 4, 5], [1, None, None, None], [1, None, None, None]]
    distances = pairwise_distances(rows, metric="gower")
    assert_allclose(distances[0, 1], 3 / 4)
    assert_allclose(distances[0, 2], (1 / 4 + 1) / 2)
    assert distances[2, 3] == 0


def test_mahalanobis_is_invariant_to_column_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 37)) @ rng.normal(size=(37, 37))
    expected = cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    units = 10.0 ** rng.integers(-30, 30, 37)
    assert_allclose(compute_standardized_distances(X * units, metric="mahalanobis"), expected, rtol=1e-7)


def test_mahalanobis_adds_missing_value_and_nominal_terms():
    numeric = MIXED_ENCODED[:, :2]
    nominal = MIXED_ENCODED[:, 2:3]
    imputed = np.where(np.isnan(numeric), np.nanmean(numeric, axis=0), numeric)
    indicators = np.isnan(numeric).astype(float)
    expected_squares = (
        cdist(imputed, imputed, "mahalanobis", VI=np.linalg.inv(np.cov(imputed.T))) ** 2
        + cdist(indicators, indicators) ** 2
        + oracle.compute_table_distances(nominal, nominal, [0]) ** 2
    )
    distances = compute_standardized_distances(MIXED_ENCODED[:, :3], metric="mahalanobis", categorical=[2])
    assert_allclose(distances**2, expected_squares)


def test_mahalanobis_rejects_wide_table_without_allocating_covariance():
    X = np.random.default_rng(0).normal(size=(20, 4000))
    NearestNeighbors().fit(X)  # Loads the kernels before memory is traced.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the same Mahalanobis distance"):
            NearestNeighbors(metric="mahalanobis").fit(X)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 * X.nbytes


def test_cosine_scales_without_centering():
    X = np.random.default_rng(0).normal(5, [1, 10, 100], (20, 3))
    X[3] = 0
    X[4] = 3 * X[5]
    scaled = X / X.std(axis=0, ddof=1)
    distances = compute_standardized_distances(X, metric="cosine")
    assert_allclose(distances, oracle.compute_cosine_distances(scaled, scaled), atol=1e-14)
    assert distances[4, 5] == 0
    assert distances[3, 3] == 1


@pytest.mark.parametrize(("scale", "expected"), [("standard", 0), ("range", 0), ("robust", 0), (None, 2)])
def test_constant_column_counts_only_without_scaling(scale, expected):
    assert_allclose(pairwise_distances([[0.1]] * 7, [[2.1]], scale=scale), expected)


@pytest.mark.parametrize("magnitude", [1e-300, 1e-30, 1e30, 1e299])
@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis", "gower", "cosine"])
def test_scaled_distances_are_invariant_to_extreme_magnitudes(metric, magnitude):
    X = np.random.default_rng(0).normal(size=(9, 3))
    expected = compute_standardized_distances(X, metric=metric)
    assert_allclose(compute_standardized_distances(X * magnitude, metric=metric), expected, atol=1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "mahalanobis", "gower"])
def test_metric_axioms_hold_on_complete_rows(metric):
    X = np.random.default_rng(0).integers(5, size=(30, 4))
    distances = compute_standardized_distances(X, metric=metric, categorical=[1])
    assert (distances >= 0).all()
    assert_array_equal(distances, distances.T)
    assert_array_equal(distances.diagonal(), 0)
    # Element [i, j, k] is the length of the path from i through j to k.
    path_lengths = distances[:, :, None] + distances
    assert (distances[:, None] <= path_lengths + 1e-12).all()


def test_high_cardinality_column_is_not_one_hot_encoded():
    # One-hot encoding would need 80 GB.
    table = pl.DataFrame({"id": [f"u{index}" for index in range(100_000)]})
    assert_allclose(np.unique(compute_standardized_distances(table, table[:5])), [0, 2**0.5])


def test_default_is_unscaled_euclidean():
    assert_allclose(pairwise_distances([[3, 3]], [[3, 4], [4, 2], [5, 5]]), [[1, 2**0.5, 8**0.5]])
    assert pairwise_distances([[0, 0], [3, 4]]).tolist() == [[0, 5], [5, 0]]


@pytest.mark.parametrize(
    "params", [{"scale": "standard"}, {"scale": "range"}, {"metric": "gower"}, {"metric": "mahalanobis"}]
)
def test_scaling_fitted_on_one_row_raises(params):
    with pytest.raises(ValueError, match="1 row and no variance"):
        pairwise_distances([[3, 3]], [[3, 4], [4, 2], [5, 5]], **params)
