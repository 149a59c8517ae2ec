import datetime as dt

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute as sklearn_impute

from vizinho import KNNImputer, NearestNeighbors, UnseenLevelWarning
from vizinho.search.engine import Engine
from vizinho.search.searcher import Queries


def make_incomplete_array(row_count, column_count, missing_fraction, seed=0):
    """Return correlated columns with NaN at random. `missing_fraction` may have a value for each column."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, column_count))
    X = signal + 0.3 * rng.normal(size=signal.shape)
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X)


def make_mixed_table(*, imputed):
    """Return two clusters of three rows, with a column of each type.

    With `imputed`, each missing value is replaced by the mean or the vote of the other two rows of its cluster.
    """

    def fill(value):
        return value if imputed else None

    hours = [1, 3, fill(2), 20, 21, 22]
    timestamps = [None if hour is None else dt.datetime(2020, 1, 1, hour) for hour in hours]
    first_dates = [dt.date(2020, 1, 1), dt.date(2020, 1, 5), fill(dt.date(2020, 1, 3))]
    return pl.DataFrame(
        {
            "x": pl.Series([1.0, 1.1, 1.2, 9.0, 9.1, 9.2], dtype=pl.Float32),
            "float": pl.Series([0.5, 1.5, fill(1.0), 7.0, 8.0, 7.5], dtype=pl.Float32),
            "integer": pl.Series([2, 6, fill(4), 70, 80, 75], dtype=pl.Int16),
            "text": ["a", "a", fill("a"), "b", "b", "b"],
            "category": pl.Series(["u", "u", "u", "v", fill("v"), "v"], dtype=pl.Categorical),
            "boolean": [True, True, fill(True), False, False, False],
            "date": first_dates + [dt.date(2024, 1, 1)] * 3,
            "timestamp": pl.Series(timestamps).dt.replace_time_zone("America/Recife"),
            "duration": [None if hour is None else dt.timedelta(hours=hour) for hour in hours],
            "empty": pl.Series([None] * 6, dtype=pl.Float64),
        }
    )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("missing_fraction", [0.1, 0.6, [0.99, 0.9, 0.5, 0.1, 0.1, 0.1, 0]])
def test_imputation_matches_sklearn(weights, missing_fraction):
    X = make_incomplete_array(600, 7, missing_fraction)
    queries = make_incomplete_array(150, 7, 0.4, seed=1)
    imputer = KNNImputer(4, weights=weights, scale=None).fit(X)
    expected = sklearn_impute.KNNImputer(n_neighbors=4, weights=weights).fit(X)
    assert_allclose(imputer.transform(queries), expected.transform(queries), atol=1e-6)


@pytest.mark.parametrize("strategy", ["tree", "differences"])
@pytest.mark.parametrize("missing_fraction", [0, 0.5])
def test_nan_euclidean_search_matches_oracle(strategy, missing_fraction):
    offset = 1e4
    X = make_incomplete_array(3000, 5, missing_fraction) + offset
    queries = make_incomplete_array(60, 5, 0.5, seed=1) + offset
    metric = NearestNeighbors(metric="nan_euclidean", scale=None).fit(X).fitted_.transformer.metric
    distances, _ = Engine(X, metric, 1, strategy).find_nearest(Queries(queries), 6, 1)
    expected = np.sort(oracle.compute_nan_euclidean_distances(queries, X))[:, :6]
    assert_allclose(distances, expected, rtol=1e-9)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_tied_neighbors_match_oracle_in_any_row_order(weights):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((400, 4)) < 0.15, np.nan, rng.integers(4, size=(400, 4)))
    X = X[~np.isnan(X).all(axis=1)]
    nominal_column = 3
    imputer = KNNImputer(7, weights=weights, categorical=[nominal_column])
    X_imputed = imputer.fit_transform(X).astype(float)

    all_distances = oracle.compute_nan_euclidean_distances(
        X, X, [nominal_column], np.nanstd(X, axis=0, ddof=1)
    )
    for row, column in np.argwhere(np.isnan(X)):
        is_observed = ~np.isnan(X[:, column])
        distances = all_distances[row, is_observed]
        values = X[is_observed, column]
        vote_shares = oracle.compute_vote_shares(distances, 7, weights, X.shape[1])
        if column == nominal_column:
            assert X_imputed[row, column] == oracle.predict_class(distances, vote_shares, values)
        else:
            assert X_imputed[row, column] == pytest.approx(vote_shares @ values)
    assert_allclose(imputer.fit_transform(X[::-1]).astype(float)[::-1], X_imputed, rtol=1e-12)


def test_polars_table_keeps_its_types():
    table = make_mixed_table(imputed=False)
    imputed = KNNImputer(2).fit_transform(table)
    assert imputed.schema == table.schema
    assert imputed.equals(make_mixed_table(imputed=True))


def test_arrow_table_keeps_its_types():
    table = make_mixed_table(imputed=False).to_arrow()
    imputed = KNNImputer(2).fit_transform(table)
    assert type(imputed) is type(table)
    assert imputed.schema == table.schema
    assert imputed.to_pylist() == make_mixed_table(imputed=True).to_arrow().to_pylist()


@pytest.mark.parametrize(
    "to_pandas",
    [
        lambda table: table.to_pandas().astype({"integer": "Int16"}).set_axis(list("qwerty")),
        lambda table: table.drop("category").to_pandas(use_pyarrow_extension_array=True),
    ],
    ids=["numpy dtypes", "arrow dtypes"],
)
def test_pandas_table_keeps_its_types_and_index(to_pandas):
    table = to_pandas(make_mixed_table(imputed=False))
    expected = to_pandas(make_mixed_table(imputed=True)).astype(table.dtypes)
    imputed = KNNImputer(2).fit_transform(table)
    assert imputed.dtypes.equals(table.dtypes)
    pd.testing.assert_frame_equal(imputed, expected)
    assert table["integer"].isna().any(), "the input was modified"


def test_loaded_imputer_handles_sentinels_unseen_categories_and_dropped_columns(tmp_path):
    train = pd.DataFrame(
        {"x": [1.0, 2, 8, 9], "size": list("SSLL"), "town": pd.Categorical(list("aabb")), "id": range(4)}
    )
    queries = pd.DataFrame(
        {"town": pd.Categorical([None, "a"]), "size": ["XL", "S"], "x": [8.9, -999], "id": [None, 7]}
    )
    imputer = KNNImputer(1, ordinal={"size": list("SML")}, missing={"x": -999}, drop=["id"]).fit(train)
    with pytest.warns(UnseenLevelWarning, match="XL"):
        imputed = save_and_load(imputer, tmp_path).transform(queries)
    assert imputed.drop(columns="id").to_numpy().tolist() == [[8.9, "XL", "b"], [1.5, "S", "a"]]
    assert imputed.id.isna().tolist() == [True, False]


def test_set_output():
    X = make_incomplete_array(30, 3, 0.2)
    frame = KNNImputer().set_output(transform="polars").fit_transform(X)
    assert frame.columns == ["x0", "x1", "x2"]
    assert_array_equal(frame.to_numpy(), KNNImputer().fit_transform(X))


def test_set_output_with_reordered_columns():
    table = pd.DataFrame(make_incomplete_array(30, 3, 0.2), columns=list("abc"))
    imputer = KNNImputer().set_output(transform="pandas").fit(table)
    pd.testing.assert_frame_equal(imputer.transform(table[list("cab")]), imputer.transform(table))


def test_list_of_dicts_gives_list_of_dicts():
    assert KNNImputer(1).fit_transform([{"a": 1, "b": "u"}, {"a": 2}])[1] == {"a": 2, "b": "u"}


def test_metric_without_missing_value_support_raises():
    with pytest.raises(ValueError, match="cannot fill"):
        KNNImputer(metric="cosine").fit(np.eye(3))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([dt.time(1), dt.time(2), dt.time(3)]),
        pd.Series([dt.date(2020, 1, day) for day in (1, 2, 3)]),
        pd.Series(pd.period_range("2020-01-01", periods=3, freq="D")),
        pd.Series(pd.to_timedelta([100, 200, 300], "ms")),
        pd.Series(pd.arrays.SparseArray([1.0, 2.0, 3.0])),
        pl.Series([dt.time(1), dt.time(2), dt.time(3)]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_uncommon_dtypes_are_preserved(column):
    if isinstance(column, pd.Series):
        table = pd.DataFrame({"x": [1.0, 2, 3], "y": column.where([True, False, True])})
    else:
        table = pl.DataFrame({"x": [1.0, 2, 3], "y": column.clone().scatter(1, None)})
    imputed = KNNImputer().fit_transform(table)["y"]
    assert imputed.dtype == column.dtype
    assert imputed.to_list() == column.to_list()


def test_large_integers_stay_exact():
    X = np.array([[2**60 + 1, 2], [2**60, -1], [2**59, 5]])
    assert KNNImputer(missing={1: -1}).fit_transform(X).tolist() == [[2**60 + 1, 2], [2**60, 4], [2**59, 5]]
