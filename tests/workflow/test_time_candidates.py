"""How `auto_fit` uses the time of a series: the cycles, the trend, and the last value."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from vizinho import auto_fit, load

pytestmark = pytest.mark.filterwarnings("error::vizinho.ExtrapolationWarning")


def make_dates(days):
    return pl.Series(days + 18_000).cast(pl.Date)


def fit_forecast(table, is_training, time, **options):
    """Run `auto_fit` on the rows in `is_training`, and evaluate it on the others."""
    options = {"metric": "manhattan"} | options
    return auto_fit(table.filter(is_training), "y", time=time, test=table.filter(~is_training), **options)


@pytest.mark.parametrize(
    ("day_count", "compute_target", "cycles", "trend"),
    [
        (365, lambda days, noise: 3 * np.sin(2 * np.pi * days / 365) + noise, ["year"], False),
        (200, lambda days, noise: 3 * (days % 7 > 4) + noise, ["week"], False),
        (200, lambda days, noise: 10 * (days % 7 > 4) + days / 5 + noise, ["week"], True),
    ],
    ids=["season", "weekend", "weekend and trend"],
)
def test_selected_model_matches_the_generating_process(day_count, compute_target, cycles, trend):
    days = np.arange(2 * day_count)
    y = compute_target(days, np.random.default_rng(0).normal(size=len(days)))
    result = fit_forecast(pl.DataFrame({"when": make_dates(days), "y": y}), days < day_count, "when")
    assert (result.model.cycles, result.model.trend) == ({"when": cycles}, trend)
    assert result.evaluation.rmse < 1.2


@pytest.mark.slow
def test_daily_sales_are_forecast_to_the_noise_by_default(tmp_path):
    days = np.arange(420)
    y = 100 + 0.2 * days + 15 * (days % 7 > 4) + np.random.default_rng(0).normal(scale=2, size=420)
    table = pl.DataFrame({"date": make_dates(days), "y": y})
    table[:365].write_csv(tmp_path / "sales.csv")
    result = auto_fit(tmp_path / "sales.csv", "y")
    assert result.evaluation.rmse < 2.3 < result.evaluation.seasonal_rmse < result.evaluation.last_value_rmse
    assert result.to_json()["params"].items() >= {"time": "date", "trend": True}.items()
    for text in " ".join(str(result).split()), result.page():
        assert f"adjusted by a linear trend of {result.model.trend_slope_:.3g} per day" in text

    predictions = result.model.predict(table[365:])
    assert np.sqrt(np.mean((predictions - y[365:]) ** 2)) < 2.3
    result.model.save(tmp_path / "model.knn")
    refitted = clone(load(tmp_path / "model.knn")).fit(table[:365].drop("y"), y[:365])
    assert_array_equal(refitted.predict(table[365:]), predictions)


def test_random_walk_repeats_its_last_value():
    days = np.arange(220)
    y = np.random.default_rng(0).normal(size=220).cumsum()
    result = fit_forecast(pl.DataFrame({"when": make_dates(days), "y": y}), days < 200, "when", metric=None)
    assert_array_equal(result.evaluation.predicted, y[199])


def test_day_counter_gets_its_period_and_a_trend():
    days = np.arange(300)
    y = days / 5 + 10 * (days % 7 > 4) + np.random.default_rng(0).normal(size=300)
    result = fit_forecast(pl.DataFrame({"day": days, "y": y}), days < 150, "day")
    assert (result.model.cycles, result.model.trend) == ({"day": [7]}, True)
    assert result.evaluation.rmse < 1.3
    assert result.evaluation.season == 7


def test_short_annual_series_in_an_array_is_extrapolated():
    years = np.arange(2005.0, 2020)
    y = 3 * (years - 2000) + np.random.default_rng(0).normal(scale=0.5, size=15)
    result = auto_fit(years[:, None], y, time=0, test=([[2030]], [90]))
    assert result.evaluation.rmse < 1.5


@pytest.mark.parametrize(("slopes", "trend"), [([2] * 6, True), ([-1, 0, 1, 2, 3, 4], ["store"])], ids=str)
def test_panel_follows_its_slopes_whatever_the_row_order(slopes, trend):
    stores = np.repeat(np.arange(6), 25)
    years = np.tile(np.arange(25), 6)
    y = 50 * stores + np.take(slopes, stores) * years + np.random.default_rng(0).normal(size=150)
    table = pl.DataFrame({"store": np.take(list("abcdef"), stores), "year": 2000 + years, "y": y})
    result = fit_forecast(table, years < 20, "year")
    assert result.model.trend in (trend, ["store"])
    assert result.evaluation.rmse < 1.4 < result.evaluation.last_value_rmse

    reordered = fit_forecast(table.reverse().select("year", "store", "y"), years[::-1] < 20, "year")
    assert_array_equal(reordered.evaluation.predicted[::-1], result.evaluation.predicted)


def test_single_k_gives_the_textbook_model():
    days = np.arange(60)
    result = fit_forecast(
        pl.DataFrame({"when": make_dates(days), "y": days / 2}), days < 50, "when", n_neighbors=3
    )
    assert_array_equal(result.evaluation.predicted, 24)
