"""Queries beyond the training range: the warning, the learned distance and the intervals."""

import io
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import ExtrapolationWarning, KNNClassifier, KNNRegressor, RadiusRegressor, load, read_file

forbid_extrapolation = pytest.mark.filterwarnings("error::vizinho.ExtrapolationWarning")

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"
X_TRAIN = pl.DataFrame({"x": np.linspace(50, 150, 200)})
Y_TRAIN = 3 * X_TRAIN["x"].to_numpy() + np.random.default_rng(0).normal(scale=10, size=200)


def make_queries(*values):
    return pl.DataFrame({"x": values}, schema={"x": pl.Float64})


def make_dates(days):
    return pl.Series(np.asarray(days) + 18_000).cast(pl.Date)


@pytest.fixture(scope="module", params=["euclidean", "learned"])
def model(request):
    return KNNRegressor(metric=request.param).fit(X_TRAIN, Y_TRAIN).calibrate()


@pytest.mark.parametrize("method", ["predict", "predict_quantiles", "predict_interval", "explain"])
@forbid_extrapolation
def test_predictions_warn_beyond_half_the_range(model, method):
    getattr(model, method)(make_queries(0, 200, 100))
    with pytest.warns(
        ExtrapolationWarning, match="'x' has values up to 4000, far outside .* 50 to 150"
    ) as caught:
        getattr(model, method)(make_queries(100, 4000))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("estimator", [KNNClassifier(3), RadiusRegressor(0.5)], ids=repr)
def test_other_estimators_warn(estimator):
    estimator.fit(X_TRAIN, Y_TRAIN // 100)
    with pytest.warns(ExtrapolationWarning, match="down to -0.5,"):
        estimator.predict(make_queries(-0.5))


@pytest.mark.parametrize("query", ["1,2020-01-05", "-5,2020-01-05", "99,2020-01-05", "1,2021-01-01"])
def test_warning_equals_the_note_of_the_file_reader(query):
    training = read_file(io.StringIO("x,day\n0.5,2020-01-01\n2.5,2020-01-09\n"))
    table = read_file(io.StringIO(f"x,day\n{query}\n"), like=training.columns)
    model = KNNRegressor(1).fit(training.values, [1, 2])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(table.values)
    assert [f"the table: {warning.message}" for warning in caught] == table.notes
    assert len(caught) == (query != "1,2020-01-05")


def test_one_warning_names_all_the_columns_and_ignores_missing_values():
    model = KNNRegressor(1).fit([[0, 0, 0], [1, 1, 1]], [1, 2])
    with pytest.warns(ExtrapolationWarning, match="'x0' has values up to 9,.* holds for 'x2'") as caught:
        model.predict([[9, 1, -9], [np.nan, np.nan, 1]])
    assert len(caught) == 1


@pytest.mark.parametrize("declaration", ["detected", "times", "cycles"])
@forbid_extrapolation
def test_later_times_of_a_series_do_not_warn_but_other_columns_do(declaration, tmp_path):
    rng = np.random.default_rng(0)
    days = np.arange(200)
    X = pl.DataFrame({"day": make_dates(days), "x": rng.random(200)})
    y = rng.normal(size=200).cumsum() // 3
    model = KNNRegressor(cycles={"day": ["date", "year"]} if declaration == "cycles" else None)
    model.fit(X, y, times=days if declaration == "times" else None).save(tmp_path / "model.knn")

    future = pl.DataFrame({"day": make_dates([2000]), "x": [0.5]})
    loaded = load(tmp_path / "model.knn")
    assert loaded.predict(future) == model.predict(future)
    assert [column.name for column in loaded.origin_.features if column.cyclic] == ["day"]
    with pytest.warns(ExtrapolationWarning, match="^column 'x'"):
        loaded.predict(future.with_columns(x=7))


@forbid_extrapolation
def test_numeric_time_axis_of_a_panel_does_not_warn():
    years = np.tile(np.arange(2000, 2010), 3)
    X = pl.DataFrame({"year": years, "size": np.repeat([1, 2, 3], 10)})
    model = KNNClassifier(1).fit(X, years > 2004, times=years)
    assert model.predict([{"year": 2030, "size": 2}]).tolist() == [True]
    with pytest.warns(ExtrapolationWarning, match="'size'"):
        model.predict([{"year": 2030, "size": 9}])


def test_random_feature_with_alternate_missing_values_is_no_time_axis():
    X = np.column_stack([np.arange(40), np.random.default_rng(0).random(40)])
    X[::2, 1] = np.nan
    model = KNNRegressor(1).fit(X, X[:, 0], times=X[:, 0])
    with pytest.warns(ExtrapolationWarning, match="^column 'x1'"):
        model.predict([[500, 9]])


def test_learned_distance_adds_the_excess_in_standard_deviations():
    model = KNNRegressor(5, metric="learned").fit(X_TRAIN, Y_TRAIN)
    distances, indices = model.kneighbors(make_queries(150, 160, 4000))
    excesses = np.array([[0], [10], [3850]]) / X_TRAIN["x"].std()
    assert_allclose(distances, np.hypot(distances[0], excesses))
    assert_array_equal(indices[1], indices[0])
    assert np.isfinite(model.kneighbors(make_queries(1e300))[0]).all()


def test_intervals_widen_to_cover_a_linear_target(model, tmp_path):
    x = np.array([150, 170, 300, 4000])
    intervals = model.predict_interval(make_queries(*x))
    lower, upper = intervals.T
    assert (np.diff(upper - lower) > 0).all()
    assert ((lower <= 3 * x) & (3 * x <= upper)).all()

    model.save(tmp_path / "model.knn")
    assert_array_equal(load(tmp_path / "model.knn").predict_interval(make_queries(*x)), intervals)


def test_version_2_embedding_still_clips_its_queries(tmp_path):
    load(GOLDEN_DIRECTORY / "version_2_embedding.knn").save(tmp_path / "model.knn")
    model = load(tmp_path / "model.knn")
    row = read_file(GOLDEN_DIRECTORY / "version_2_queries.csv", like=model.origin_.features).values[:1]
    near = row.with_columns(bill_length_mm=100)
    far = row.with_columns(bill_length_mm=10_000)
    assert_array_equal(model.kneighbors(far)[0], model.kneighbors(near)[0])
    assert_array_equal(model.predict_interval(far), model.predict_interval(near))
