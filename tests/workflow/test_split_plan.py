"""`auto_fit` holds out duplicates, groups and later periods, so that its error estimate holds on new rows."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import KNNRegressor, auto_fit, evaluate, load, read_table

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.TableWarning")

#: The splits do not depend on the metric, and one metric makes the search several times faster.
ONE_METRIC = {"metric": "euclidean"}


def get_strategy(result):
    return result.to_json()["validation"]["rule"]


def make_patient_table(seed=0):
    """Return ten almost equal rows for each of 60 patients, whose label is independent of the features."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 5)).repeat(10, axis=0) + rng.normal(size=(600, 5)) / 100
    patient_ids = np.arange(60).repeat(10)
    return pl.DataFrame(X).with_columns(patient_id=patient_ids, y=patient_ids % 2)


@pytest.mark.slow
def test_duplicates_in_heart_are_held_out_together(data):
    path = data / "wild" / "heart.csv"
    result = auto_fit(path, "target")
    assert get_strategy(result) == "copies"
    assert 0.15 < result.evaluation.error < 0.25
    assert "of training rows" in evaluate(result.model, read_table(path)[:200]).warnings[0]


@pytest.mark.slow
def test_table_concatenated_twice_has_the_same_error(data):
    table = read_table(data / "german_credit.csv")
    once = auto_fit(table.with_row_index("id"), "class", **ONE_METRIC).evaluation
    twice = auto_fit(pl.concat([table, table]).with_row_index("id"), "class", **ONE_METRIC).evaluation
    assert twice.error == pytest.approx(once.error, abs=0.025)
    assert np.ptp(twice.error_interval) == pytest.approx(np.ptp(once.error_interval), rel=0.1)


def test_dropping_columns_changes_neither_the_strategy_nor_the_test_rows():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), schema=["a", "b"])
    table = table.with_columns(y=pl.col("a") + pl.col("b"), c=pl.col("a").round(2), d=pl.col("b").round(1))
    full = auto_fit(table, "y", n_neighbors=5)
    reduced = auto_fit(table, "y", drop=["a", "b", "d"], n_neighbors=5)
    assert get_strategy(reduced) == "rows"
    assert_array_equal(reduced.evaluation.truth, full.evaluation.truth)


def test_binary_features_that_determine_the_label_are_not_duplicates():
    X = np.random.default_rng(0).integers(2, size=(3000, 5))
    result = auto_fit(X, X.sum(axis=1) % 2, **ONE_METRIC)
    assert get_strategy(result) == "rows"
    assert result.evaluation.error == 0
    assert result.notes == []


@pytest.mark.parametrize(("column_name", "drop"), [("product_id", []), ("item", ["item"])])
@pytest.mark.slow
def test_rows_repeated_by_a_join_are_detected_beside_an_excluded_column(column_name, drop):
    rng = np.random.default_rng(0)
    customers = pl.DataFrame(rng.normal(size=(400, 3))).with_columns(y=rng.integers(2, size=400))
    table = customers[np.arange(400).repeat(rng.integers(1, 6, 400))]
    table = table.with_columns(pl.Series(column_name, rng.integers(30, size=len(table))))
    assert auto_fit(table, "y", drop=drop, **ONE_METRIC).evaluation.error > 0.4


@pytest.mark.parametrize("source", ["detected", "dropped", "named", "array", "file"])
@pytest.mark.slow
def test_patients_are_held_out_together(source, tmp_path):
    X = table = make_patient_table()
    options = {}
    if source == "dropped":
        options = {"drop": ["patient_id"]}
    elif source == "named":
        X = table.rename({"patient_id": "who"})
        options = {"groups": "who"}
    elif source == "array":
        X = table.drop("patient_id")
        options = {"groups": table["patient_id"]}
    elif source == "file":
        X = tmp_path / "patients.csv"
        table.write_csv(X)
    # One case runs the whole search, so that the embedding is tested with groups too.
    if source != "detected":
        options |= ONE_METRIC

    result = auto_fit(X, "y", **options)
    assert get_strategy(result) == "groups"
    assert 0.35 < result.evaluation.error < 0.7
    assert result.model.fitted_.transformer.schema.feature_names == table.columns[:5]
    suggests_keep = any("keep=['patient_id']" in note for note in result.notes)
    assert suggests_keep == (source in ("detected", "file"))


@pytest.mark.slow
def test_id_in_keep_becomes_a_feature():
    rng = np.random.default_rng(0)
    store_ids = np.arange(600) % 30
    table = pl.DataFrame(
        {"store_id": store_ids, "x": rng.normal(size=600), "y": 10 * rng.normal(size=30)[store_ids]}
    )
    without_id = auto_fit(table, "y", **ONE_METRIC)
    assert get_strategy(without_id) == "groups"
    assert without_id.evaluation.error > 7
    with_id = auto_fit(table, "y", keep=["store_id"], **ONE_METRIC)
    assert get_strategy(with_id) == "rows"
    assert with_id.evaluation.error < 2


def test_categorical_id_still_defines_groups():
    result = auto_fit(make_patient_table(), "y", categorical=["patient_id"], n_neighbors=3)
    assert get_strategy(result) == "groups"


def test_groups_and_time_combine():
    table = make_patient_table().with_columns(visit=np.arange(600) % 10)
    result = auto_fit(table, "y", time="visit", n_neighbors=3)
    assert result.to_json()["validation"] == {
        "rule": "groups and time",
        "group": "patient_id",
        "time": ["visit"],
    }


def test_target_as_groups_raises():
    with pytest.raises(ValueError, match="groups cannot be the target"):
        auto_fit(make_patient_table(), "y", groups="y")


@pytest.mark.slow
def test_loaded_model_calibrates_with_its_groups(tmp_path):
    table = make_patient_table().with_columns(y=np.random.default_rng(1).normal(size=60).repeat(10))
    model = auto_fit(table, "y", **ONE_METRIC).model
    model.save(tmp_path / "model.knn")
    new_patients = make_patient_table(seed=1)
    intervals = model.predict_interval(new_patients)
    assert_array_equal(load(tmp_path / "model.knn").predict_interval(new_patients), intervals)
    assert np.diff(intervals).mean() > 2.5


@pytest.mark.slow
def test_random_walk_has_the_error_of_a_forecast():
    walk = np.random.default_rng(0).normal(size=1000).cumsum()
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=1000), "y": walk})
    result = auto_fit(table.sample(frac=1, random_state=0), "y")
    assert get_strategy(result) == "time"
    assert result.evaluation.estimate == "later rows"
    # The best forecast for each period of 100 days is the last value before it.
    naive_forecast = np.repeat(walk[499:900:100], 100)
    naive_rmse = np.mean((walk[500:] - naive_forecast) ** 2) ** 0.5
    assert result.evaluation.rmse == pytest.approx(naive_rmse, rel=0.35)

    assert auto_fit(table, "y", time="none", **ONE_METRIC).evaluation.rmse < 1
    numeric_times = table.assign(date=np.arange(1000) / 2)
    assert auto_fit(numeric_times, "y", time="date", **ONE_METRIC).evaluation.rmse > 4
    string_dates = table.assign(date=table["date"].astype(str), x=walk % 1)
    assert get_strategy(auto_fit(string_dates, "y", n_neighbors=3)) == "time"


@pytest.mark.slow
def test_weather_model_generalizes_to_the_next_year(data, tmp_path):
    train_path = data / "br_inmet_recife_2019.csv"
    names = read_table(train_path, encoding="cp1252").columns
    # Predict the temperature from the date and the hour alone.
    result = auto_fit(train_path, names[7], drop=names[2:7] + names[8:], coverage=0.9)
    assert result.model.cycles == {("Data", "Hora UTC"): ["day", "year"]}

    result.model.save(tmp_path / "model.knn")
    next_year = evaluate(load(tmp_path / "model.knn"), data / "br_inmet_recife_2020.csv", coverage=0.9)
    assert next_year.rmse < min(1.28, result.evaluation.rmse)
    assert next_year.coverage == pytest.approx(0.9, abs=0.04)
    assert not any("range" in warning for warning in next_year.warnings)


def test_file_with_a_time_of_day_column_is_evaluated_like_the_table(tmp_path):
    times = pd.date_range("2020-01-01", periods=120, freq="3h")
    table = pd.DataFrame({"date": times.strftime("%Y-%m-%d"), "time": times.strftime("%H%M UTC")})
    table["y"] = np.sin(times.hour.to_numpy() * np.pi / 12) + np.arange(120) / 1000
    path = tmp_path / "table.csv"
    table.to_csv(path, index=False)
    result = auto_fit(path, "y", time="date", test=path, **ONE_METRIC)
    assert "day" in result.model.cycles["date", "time"]
    assert result.evaluation.rmse == evaluate(result.model, read_table(path)).rmse


DAYS = pd.date_range("2020-01-01", periods=400)
TIME_COLUMNS = {
    "YYYYMMDD": {"date": DAYS.strftime("%Y%m%d").astype(int)},
    "Unix time": {"timestamp": np.arange(400) * 3600 + 1_600_000_000},
    "components": {"Year": DAYS.year, "Month": DAYS.month, "Day": DAYS.day},
    "strings": {"date": DAYS.strftime("%Y-%m-%d")},
    "periods": {"month": pd.period_range("1990-01", periods=400, freq="M")},
    "short trend": {"date": pd.date_range("2020-01-01", periods=20, freq="MS")},
    "name containing born": {"airborne_sample_date": DAYS},
}


@pytest.mark.parametrize("time_format", TIME_COLUMNS)
def test_time_axis_is_detected_in_each_format(time_format):
    table = pd.DataFrame(TIME_COLUMNS[time_format])
    drift = 1 if time_format == "short trend" else 0
    table["y"] = np.random.default_rng(0).normal(drift, size=len(table)).cumsum()
    result = auto_fit(table, "y", **ONE_METRIC)
    assert get_strategy(result) == "time"
    assert result.to_json()["leaks"] == []
    assert np.isfinite(result.model.predict(table[-2:])).all()


@pytest.mark.parametrize(
    "hours", [[23, 12], ["23:00", "12:00:00"], ["11:00 pm", "1200 UTC"], [dt.time(23), dt.time(12)]], ids=str
)
@pytest.mark.parametrize(
    ("cycle", "phase_differences"),
    [("day", [2 / 24, 11 / 24]), ("week", [2 / 7, 1 / 7]), ("year", [1 / 365, 19 / 365])],
)
def test_cyclic_distance_is_the_chord_of_a_circle(hours, cycle, phase_differences):
    X = pl.DataFrame({"day": [dt.date(2020, 12, 31), dt.date(2021, 1, 20)], "hour": hours})
    query = pl.DataFrame({"hour": ["01:00"], "day": [dt.date(2030, 1, 1)]})
    model = KNNRegressor(2, scale=None, cycles={("day", "hour"): [cycle]}).fit(X, [0, 1])
    chords = 2 * np.sin(np.pi * np.array(phase_differences))
    assert_allclose(model.kneighbors(query)[0][0], np.sort(chords), atol=0.015)
    if cycle == "year":
        assert "day: time of year" in str(model.explain(query))


@pytest.mark.parametrize("time_column", ["year", "day", "quarter"])
def test_walk_along_numbers_or_quarters_is_forecast(time_column):
    times = {
        "year": np.arange(1860, 2020),
        "day": np.arange(1, 161),
        "quarter": [f"{1980 + index // 4}Q{index % 4 + 1}" for index in range(160)],
    }
    walk = np.random.default_rng(0).normal(size=160).cumsum()
    result = auto_fit(pl.DataFrame({time_column: times[time_column], "y": walk}), "y", n_neighbors=3)
    assert result.to_json()["validation"] == {"rule": "time", "group": None, "time": [time_column]}
    assert result.evaluation.rmse > 2


def test_panel_by_integer_year_is_forecast():
    walks = np.random.default_rng(0).normal(size=(30, 20)).cumsum(axis=0)
    countries = np.tile([f"C{index}" for index in range(20)], 30)
    table = pl.DataFrame({"country": countries, "year": np.arange(1990, 2020).repeat(20), "y": walks.ravel()})
    assert auto_fit(table, "y", n_neighbors=3).to_json()["validation"]["time"] == ["year"]


@pytest.mark.slow
def test_vowel_error_is_that_of_new_speakers(data):
    result = auto_fit(data / "esl_vowel_train.csv", "y", **ONE_METRIC)
    lower, upper = result.evaluation.error_interval
    assert get_strategy(result) == "copies"
    assert lower < evaluate(result.model, data / "esl_vowel_test.csv").error < upper


@pytest.mark.slow
def test_weather_from_all_columns_is_a_series(data):
    path = data / "br_inmet_recife_2019.csv"
    target = read_table(path, encoding="cp1252").columns[7]
    assert get_strategy(auto_fit(path, target, n_neighbors=5)) == "time"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "target"),
    [
        ("penguins.csv", "species"),
        ("letter.csv", "lettr"),
        ("adult_train.csv.gz", "income"),
        ("titanic.csv", "survived"),
        ("diamonds.csv.gz", "price"),
        ("california_housing.csv.gz", "median_house_value"),
        ("tables/telco_churn.csv.gz", "Churn"),
        ("tables/magic.csv.gz", "Class"),
    ],
)
def test_independent_public_tables_keep_random_folds(data, file_name, target):
    result = auto_fit(data / file_name, target, n_neighbors=5)
    assert get_strategy(result) == "rows"
    assert result.alternatives == []


def test_near_duplicates_are_found_beside_an_unrelated_id():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5)).repeat(2, axis=0) + rng.normal(size=(400, 5)) / 100
    table = pl.DataFrame(X).with_columns(
        clerk_id=rng.integers(40, size=400), y=rng.normal(size=200).repeat(2)
    )
    assert auto_fit(table, "y", n_neighbors=1).evaluation.rmse > 1


def test_time_column_is_found_among_many_columns_of_years():
    rng = np.random.default_rng(0)
    years = {f"event {index} year": rng.integers(1800, 2000, 200) for index in range(10)}
    table = pl.DataFrame(years).with_columns(year=np.arange(1800, 2000), y=rng.normal(size=200).cumsum())
    assert auto_fit(table, "y", n_neighbors=3).to_json()["validation"]["time"] == ["year"]
