"""The last-value and seasonal baselines of a time series."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import KNNRegressor, auto_fit, evaluate, load


def make_sales(day_count):
    days = np.arange(day_count)
    noise = np.random.default_rng(0).normal(scale=2, size=day_count)
    sales = 100 + 0.2 * days + 15 * (days % 7 > 4) + noise
    return pd.DataFrame({"date": pd.date_range("2024-01-01", periods=day_count), "y": sales})


def evaluate_forecast(table, is_training, time):
    """Evaluate a model of the shuffled rows in `is_training` on the other rows."""
    train = table[is_training].sample(frac=1, random_state=0)
    model = KNNRegressor(1, time=time).fit(train.drop(columns="y"), train["y"])
    return evaluate(model, table[~is_training], "y")


@pytest.mark.parametrize(
    ("times", "period", "season"),
    [
        (pd.date_range("2024-01-01", periods=150, freq="h"), 24, "day"),
        (pd.date_range("2024-01-01", periods=150), 7, "week"),
        (pd.bdate_range("2024-01-01", periods=150), 5, "week"),
        (pd.date_range("2010-01-01", periods=150, freq="MS"), 12, "year"),
        (pd.date_range("1980-01-01", periods=150, freq="QE"), 4, "year"),
        (np.arange(150), 7, 7),
        (1990 + np.arange(150) / 4, 4, 1),
    ],
    ids=["hours", "days", "business days", "months", "quarters", "counter", "fractional years"],
)
def test_baselines_repeat_the_end_of_the_training_rows(times, period, season):
    rng = np.random.default_rng(0)
    y = np.resize(10 * rng.normal(size=period), 150) + rng.normal(size=150)
    evaluation = evaluate_forecast(pd.DataFrame({"time": times, "y": y}), np.arange(150) < 100, "time")
    expected = np.resize(y[100 - period : 100], 50)
    assert evaluation.season == season
    assert_array_equal(evaluation.last_value, np.full(50, y[99]))
    assert_array_equal(evaluation.seasonal, expected)
    assert evaluation.seasonal_rmse == pytest.approx(np.sqrt(np.mean((y[100:] - expected) ** 2)))
    assert evaluation.last_value_mae == pytest.approx(np.mean(np.abs(y[100:] - y[99])))


@pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")
def test_panel_repeats_the_own_series_and_a_new_series_gets_the_mean():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [range(2000, 2012), ["a", "b", "c"], [1, 2]], names=["year", "store", "product"]
    )
    table = table.to_frame(index=False).assign(
        price=rng.random(72), sale=rng.random(72) < 0.5, y=rng.random(72)
    )
    table.loc[71, "store"] = "new"
    evaluation = evaluate_forecast(table, table["year"] < 2010, "year")
    last_year = table["y"][table["year"] == 2009].to_numpy()
    assert_allclose(evaluation.last_value, [*last_year, *last_year[:-1], last_year.mean()])
    assert evaluation.seasonal is None
    assert evaluation.to_json()["seasonal_rmse"] is None


def test_unrelated_rows_with_equal_times_are_one_series():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"day": rng.integers(20, size=400), "rooms": rng.integers(9, size=400), "y": rng.random(400)}
    )
    evaluation = evaluate_forecast(table, table["day"] < 15, "day")
    assert_allclose(evaluation.last_value, table["y"][table["day"] == 14].mean())


def test_no_baseline_without_a_series_or_without_earlier_rows():
    table = make_sales(50)
    assert evaluate_forecast(table, table.index >= 10, "date").last_value is None
    evaluation = evaluate_forecast(table, table.index < 40, None)
    assert evaluation.last_value_rmse is None
    assert "last_value_rmse" not in evaluation.to_json()
    assert "R²" in str(evaluation)


@pytest.mark.parametrize("time_source", ["column", "array", "dropped column"])
def test_each_fold_repeats_its_own_training_rows(time_source):
    table = make_sales(140).assign(x=np.arange(140) % 3)
    options = {
        "column": {"time": "date"},
        "array": {"time": table["date"].to_numpy(), "drop": ["date"]},
        "dropped column": {"time": "date", "drop": ["date"]},
    }
    evaluation = auto_fit(table, "y", n_neighbors=3, **options[time_source]).evaluation
    y = table["y"].to_numpy()
    origins = range(70, 140, 14)
    assert_array_equal(evaluation.truth, y[70:])
    assert_array_equal(evaluation.last_value, np.repeat([y[origin - 1] for origin in origins], 14))
    assert_array_equal(
        evaluation.seasonal, np.ravel([np.tile(y[origin - 7 : origin], 2) for origin in origins])
    )


def test_model_that_loses_to_the_last_week_says_so_and_shows_no_r2():
    result = auto_fit(make_sales(200), "y", time="date", n_neighbors=7)
    record = json.loads(json.dumps(result.to_json()))
    assert record["r2"] > 0
    assert record["seasonal_rmse"] < record["rmse"]
    assert record["season"] == "week"
    for text in " ".join(str(result).split()), result.page():
        assert "no more accurate than the best baseline, repeating the last week" in text
        assert "repeating the last value" in text
        assert "R²" not in text


def test_saved_model_has_the_same_baselines_on_a_file(tmp_path):
    table = make_sales(100)
    model = KNNRegressor(1, time="date", cycles={"date": ["week"]}).fit(table[["date"]][:80], table["y"][:80])
    model.save(tmp_path / "model.knn")
    table[80:].to_csv(tmp_path / "test.csv", index=False)
    evaluation = evaluate(load(tmp_path / "model.knn"), tmp_path / "test.csv", "y")
    assert_array_equal(evaluation.seasonal, np.resize(table["y"][73:80], 20))
