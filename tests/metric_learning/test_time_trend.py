"""The parameters `time` and `trend` of `KNNRegressor`."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from vizinho import KNNRegressor, ModelFileError, load, tune
from vizinho.files.model import read_arrays, write_arrays

TRAIN_COUNT = 280
WEEKLY_TREND = {"time": "date", "cycles": {"date": ["week"]}, "trend": True}
DISTANCES = {"plain": {}, "learned": {"metric": "learned"}, "weights": {"feature_weights": "learn"}}


def make_sales(slope=0.2):
    """Return daily rows with a weekend effect and a discount, the noiseless targets, and targets with noise of 2."""
    rng = np.random.default_rng(0)
    days = np.arange(TRAIN_COUNT + 70)
    X = pl.DataFrame(
        {"date": pl.Series(days + 18_000).cast(pl.Date), "discount": rng.integers(2, size=len(days))}
    )
    signal = 100 + slope * days + 15 * (days % 7 > 4) + 5 * X["discount"].to_numpy()
    return X, signal, signal + rng.normal(scale=2, size=len(days))


def make_panel(slopes, noise=0.0):
    """Return 20 years of one series for each of `slopes`. Series i starts in year i, at a level of 100 i."""
    rows = [
        (year, f"s{index}", 100 * index + slope * (year - 2000))
        for index, slope in enumerate(slopes)
        for year in range(2000 + index, 2020)
    ]
    table = pl.DataFrame(rows, schema=["year", "store", "y"], orient="row")
    return table.drop("y"), table["y"].to_numpy() + np.random.default_rng(0).normal(
        scale=noise, size=len(table)
    )


@pytest.fixture(scope="module", params=DISTANCES)
def model(request):
    X, _, y = make_sales()
    estimator = KNNRegressor(**WEEKLY_TREND, **DISTANCES[request.param])
    return estimator.fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT])


def test_neighbors_are_adjusted_by_the_least_squares_slope():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 50, 40))
    y = 3 * times + rng.normal(size=40)
    weights = rng.uniform(1, 3, 40)
    model = KNNRegressor(3, time=0, trend=True).fit(times[:, None], y, weights)

    slope, _ = np.polyfit(times, y, 1, w=np.sqrt(weights))
    adjusted = y[-3:] + slope * (80 - times[-3:])
    assert model.trend_slope_ == pytest.approx(slope)
    assert_allclose(model.predict([[80]]), np.average(adjusted, weights=weights[-3:]))
    assert_allclose(model.predict_quantiles([[80]], [0, 1]), [[adjusted.min(), adjusted.max()]])


def test_forecast_follows_the_trend_beyond_the_training_targets(model):
    X, signal, y = make_sales()
    predictions = model.predict(X[TRAIN_COUNT:])
    assert np.sqrt(np.mean((predictions - signal[TRAIN_COUNT:]) ** 2)) < 1
    assert predictions.max() > y[:TRAIN_COUNT].max() + 5
    assert model.trend_slope_ == pytest.approx(0.2, abs=0.005)
    assert_allclose(model.predict_quantiles(X[TRAIN_COUNT:], 0.5), predictions, atol=1.5)


def test_intervals_are_centered_on_the_forecast_and_widen_with_the_horizon(model):
    X, _, y = make_sales()
    lower, upper = pickle.loads(pickle.dumps(model)).predict_interval(X[TRAIN_COUNT:]).T
    assert_allclose((lower + upper) / 2, model.predict(X[TRAIN_COUNT:]))
    assert np.mean((lower <= y[TRAIN_COUNT:]) & (y[TRAIN_COUNT:] <= upper)) > 0.8
    widths = upper - lower
    assert widths[:14].mean() < widths[-14:].mean() < 12


def test_explanation_sums_to_the_prediction_and_shows_the_time(model):
    X, _, _ = make_sales()
    frame = model.explain(X[-3:]).to_frame()
    votes = (pl.col("target") + pl.col("adjustment")) * pl.col("vote_share")
    assert_allclose(frame.group_by("query").agg(votes.sum()).sort("query")["target"], model.predict(X[-3:]))
    assert str(X["date"][-1]) in str(model.explain(X[-1:]))


def test_aggregate_of_tied_rows_has_their_mean_target():
    days = np.arange(100.0)
    y = 2 * days + np.sin(days)
    model = KNNRegressor(1, time=0, drop=[0], trend=True).fit(np.column_stack([days, np.zeros(100)]), y)
    frame = model.explain([[120, 0]]).to_frame()
    unlisted = np.setdiff1d(np.arange(100), frame["row"].drop_nulls())
    assert frame["count"][-1] == len(unlisted)
    assert frame["target"][-1] == pytest.approx(y[unlisted].mean())
    assert frame["adjustment"][-1] == pytest.approx(model.trend_slope_ * (120 - unlisted.mean()))


def test_saved_and_refitted_models_predict_identically(model, tmp_path):
    X, _, y = make_sales()
    model.save(tmp_path / "model.knn")
    loaded = load(tmp_path / "model.knn")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_quantiles(X), model.predict_quantiles(X))

    reordered = X[:TRAIN_COUNT].reverse().select("discount", "date")
    refitted = clone(loaded).fit(reordered, y[:TRAIN_COUNT][::-1])
    assert refitted.trend_slope_ == model.trend_slope_
    assert_allclose(refitted.predict(X), model.predict(X), rtol=1e-12)


def test_falling_trend_crosses_zero_inside_its_interval():
    X, _, y = make_sales(slope=-0.3)
    model = KNNRegressor(5, **WEEKLY_TREND).fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT])
    query = pl.DataFrame({"date": pl.Series([18_504]).cast(pl.Date), "discount": [0]})
    [[lower, upper]] = model.predict_interval(query)
    assert y[:TRAIN_COUNT].min() > 0
    assert lower < model.predict(query)[0] == pytest.approx(100 - 0.3 * 504, abs=3)
    assert upper < 0


def test_common_slope_is_not_biased_by_series_that_start_late():
    X, y = make_panel([2, 2, 2, 2])
    model = KNNRegressor(1, time="year", trend=True).fit(X, y)
    assert np.polyfit(X["year"], y, 1)[0] > 3
    assert model.trend_slope_ == pytest.approx(2)
    assert_allclose(model.predict([{"year": 2030, "store": "s3"}]), 360)


def test_slope_is_not_biased_by_a_season():
    days = np.arange(730)
    X = pl.DataFrame({"date": pl.Series(days).cast(pl.Date)})
    y = 10 * np.sin(2 * np.pi * days / 365.2425) + 0.02 * days
    model = KNNRegressor(1, time="date", cycles={"date": ["year"]}, trend=True).fit(X, y)
    assert np.polyfit(days, y, 1)[0] < 0.01
    assert model.trend_slope_ == pytest.approx(0.02, abs=0.001)


def test_feature_that_rises_with_time_does_not_flatten_the_forecast():
    days = np.arange(200.0)
    X = np.column_stack([days, days + np.random.default_rng(0).normal(scale=5, size=200)])
    model = KNNRegressor(3, time=0, trend=True).fit(X, 2 * X[:, 1])
    assert model.trend_slope_ == pytest.approx(2, abs=0.05)


@pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")
def test_each_series_of_a_panel_gets_its_own_slope(tmp_path):
    X, y = make_panel([-1, 0, 2, 5], noise=0.1)
    KNNRegressor(3, time="year", trend="store").fit(X, y).save(tmp_path / "model.knn")
    model = load(tmp_path / "model.knn")
    queries = pl.DataFrame({"year": [2030] * 5, "store": ["s0", "s1", "s2", "s3", "new"]})
    assert_allclose(model.predict(queries[:4]), [-30, 100, 260, 450], atol=0.5)
    new_series = pl.concat([queries[4:], queries[4:].with_columns(pl.col("year") + 1)])
    assert np.diff(model.predict(new_series)) == pytest.approx(np.mean([-1, 0, 2, 5]), abs=0.02)
    (known_lower, known_upper), (lower, upper) = model.predict_interval(queries[3:])
    assert known_upper - known_lower < 10
    assert lower < -30 < 450 < upper


def test_new_series_takes_the_line_of_the_nearest_numeric_keys():
    sizes = np.repeat([10.0, 40, 70, 100], 20)
    years = np.tile(np.arange(20.0), 4)
    model = KNNRegressor(3, time=0, trend=1).fit(np.column_stack([years, sizes]), sizes * (5 + years))
    assert_allclose(model.predict([[25, 100], [25, 99], [25, 25]]), [3000, 3000, 750])
    [[lower, upper]] = model.predict_interval([[25, 99]])
    assert lower < 99 * 30 < upper


def test_each_target_has_its_own_slope_and_a_missing_time_is_the_mean():
    X = np.column_stack([[0, 1, 2, 3, 4, np.nan], np.zeros(6)])
    y = np.outer([0, 1, 2, 3, 4, 2], [1, -2])
    model = KNNRegressor(1, time=0, drop=[0], trend=True).fit(X, y)
    assert_allclose(model.trend_slope_, [1, -2])
    assert_allclose(model.predict([[10, 0], [np.nan, 0]]), [[10, -20], [2, -4]])


@pytest.mark.parametrize("times", [[5, 5, 5], [np.nan] * 3], ids=["constant", "missing"])
def test_times_that_do_not_vary_give_no_slope(times):
    model = KNNRegressor(1, time=0, trend=True).fit(np.column_stack([times, [0, 1, 2]]), [3, 4, 8])
    assert model.trend_slope_ == 0


def test_validation_fits_the_trend_on_earlier_rows_only():
    days = np.arange(100.0)
    y = np.maximum(days - 89, 0)
    result = tune(KNNRegressor(1, time=0, trend=True), days[:, None], y, cv="loo")
    # Every fold trains on zeros, so it predicts 0. The last one tests the rise.
    assert result.best_score_ == pytest.approx(-np.mean(y[50:] ** 2))


def test_partial_fit_equals_fit():
    X, _, y = make_sales()
    model = KNNRegressor(5, **WEEKLY_TREND).fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    assert_array_equal(model.predict(X), clone(model).fit(X, y).predict(X))


def test_numeric_cycle_finds_the_same_phase():
    days = np.arange(21)
    model = KNNRegressor(1, cycles={"day": [7]}).fit(pl.DataFrame({"day": days}), days % 7)
    assert_allclose(model.predict(pl.DataFrame({"day": [7003, -1]})), [3, 6])
    X = np.column_stack([days, np.zeros(21)])
    assert KNNRegressor(1, cycles={0: [7]}).fit(X, days % 7).predict([[24, 0]]) == 3
    assert "day: % 7" in str(model.explain([{"day": 24}]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"trend": True}, "trend needs time"),
        ({"time": "store"}, "dates or numbers, not 'store'"),
        ({"time": "yaer"}, "Is it 'year'"),
        ({"time": "year", "trend": "year"}, "must be True, or the predictors"),
        ({"time": "year", "trend": "store", "drop": ["store"]}, "must be True, or the predictors"),
        ({"cycles": {"year": [-7]}}, "cycles must be one of"),
    ],
    ids=str,
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        KNNRegressor(1, **params).fit(*make_panel([1, 2]))


def test_sparse_rows_and_models_without_a_trend_raise():
    with pytest.raises(ValueError, match="sparse matrix does not support"):
        KNNRegressor(1, time=0).fit(sparse.eye_array(3).tocsr(), [1, 2, 3])
    assert not hasattr(KNNRegressor(1, time=0).fit([[1], [2]], [1, 2]), "trend_slope_")


def test_corrupt_trend_raises(tmp_path):
    KNNRegressor(1, time="year", trend="store").fit(*make_panel([1, 2])).save(tmp_path / "model.knn")
    record, arrays = read_arrays(tmp_path / "model.knn")
    corruptions = [
        (record | {"time_axis": record["time_axis"] | {"position": 2}}, arrays),
        (record | {"time_axis": record["time_axis"] | {"keys": []}}, arrays),
        (record, arrays | {"trend_slopes": arrays["trend_slopes"][1:]}),
        (record, arrays | {"trend_slopes": np.ones((3, 2)), "trend_intercepts": np.ones((3, 2))}),
        (record, {name: array for name, array in arrays.items() if not name.startswith("trend")}),
    ]
    for corrupt_record, corrupt_arrays in corruptions:
        write_arrays(tmp_path / "corrupt.knn", corrupt_record, corrupt_arrays)
        with pytest.raises(ModelFileError, match=r"trend|time_axis"):
            load(tmp_path / "corrupt.knn")
