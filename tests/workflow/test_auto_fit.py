"""`auto_fit` and `evaluate` accept any table and any labels, and match the command line."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from vizinho import auto_fit, evaluate, load, read_table
from vizinho.cli.arguments import app

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
COMPARED_KEYS = ["rows", "params", "error", "confusion", "rmse", "baseline_error", "baseline_rmse"]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize("target", ["species", pytest.param("body_mass_g", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_every_input_type_matches_the_command(target):
    expected = json.loads(run_command("fit", PENGUINS, "--target", target, "--json"))
    table = read_table(PENGUINS)
    frame = pd.read_csv(PENGUINS)
    inputs = [
        (PENGUINS, target),
        (table, target),
        (table.to_arrow(), target),
        (frame.drop(columns=target), frame[target]),
    ]
    for X, y in inputs:
        actual = auto_fit(X, y).to_json()
        assert [actual.get(key) for key in COMPARED_KEYS] == [expected.get(key) for key in COMPARED_KEYS]


def test_evaluate_matches_the_json_and_the_text_of_the_command(tmp_path):
    table = read_table(PENGUINS)
    test_path = tmp_path / "test.csv"
    table[1::2].write_csv(test_path)
    model = auto_fit(table[::2], "species", metric="euclidean").model
    model.save(tmp_path / "model.knn")

    evaluation = evaluate(model, test_path, "species")
    arguments = ["evaluate", tmp_path / "model.knn", test_path, "--target", "species"]
    expected = json.loads(run_command(*arguments, "--json"))
    assert {key: np.asarray(getattr(evaluation, key)).tolist() for key in expected} == expected
    assert run_command(*arguments).split() == str(evaluation).partition("Warnings")[0].split()


@pytest.mark.parametrize(
    "labels",
    [[3, 7], [False, True], ["não", "<b>sim</b>"], [1, "2"], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]],
    ids=str,
)
@pytest.mark.slow
def test_labels_of_any_type(labels, tmp_path):
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = [labels[int(is_positive)] for is_positive in X.sum(axis=1) > 0]
    result = auto_fit(X[:60], y[:60], task="classification")
    y_pred = result.model.predict(X[60:]).tolist()
    assert set(y_pred) == set(labels)
    error_count = sum(predicted != true for predicted, true in zip(y_pred, y[60:], strict=True))
    assert evaluate(result.model, X[60:], y[60:]).errors == error_count < 6

    html = result._repr_html_()
    assert "<table>" in html
    assert "<b>" not in html
    result.report(tmp_path / "report.html")
    assert "Predicting y" in (tmp_path / "report.html").read_text("utf-8")


def test_model_accepts_the_training_table_with_its_excluded_columns():
    table = pd.read_csv(PENGUINS).reset_index(names="id")
    model = auto_fit(table, "species", drop=["year"], n_neighbors=5).model
    assert model.drop == ["id", "species", "year"]
    assert model.predict(table[:2]).tolist() == ["Adelie", "Adelie"]


def test_unknown_keyword_raises():
    with pytest.raises(TypeError, match="'neighbours'"):
        auto_fit([[0], [1]], [0, 1], neighbours=3)


def test_target_column_is_stored_and_is_not_a_feature():
    table = pd.read_csv(PENGUINS).assign(tags=[[1, 2]] * 344)
    options = {"drop": ["tags"], "feature_weights": [1] * 7, "n_neighbors": "auto"}
    result = auto_fit(table[::2], "species", test=table[1::2], **options)
    assert result.evaluation.errors == evaluate(result.model, table[1::2]).errors < 17


def test_model_of_a_file_matches_categories_in_a_table():
    model = auto_fit(PENGUINS, "species", categorical=["year"], n_neighbors=3).model
    assert_array_equal(
        evaluate(model, read_table(PENGUINS)).probabilities, evaluate(model, PENGUINS).probabilities
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vizinho.TableWarning")
def test_sentinel_values_are_missing_in_features_and_targets(data, tmp_path):
    path = data / "wild" / "AirQualityUCI.csv"
    frame = pd.read_csv(path)
    file_result = auto_fit(path, "CO(GT)")
    frame_result = auto_fit(frame, "CO(GT)")
    assert file_result.evaluation.rmse == frame_result.evaluation.rmse < 0.45
    for result in file_result, frame_result:
        assert result.to_json()["training_rows"] == 7674
        result.model.save(tmp_path / "model.knn")
        model = load(tmp_path / "model.knn")
        assert_array_equal(model.predict(frame[:50]), model.predict(frame[:50].replace(-200, np.nan)))
        assert evaluate(model, frame[:900]).rmse == evaluate(model, read_table(path)[:900]).rmse < 0.45


@pytest.mark.filterwarnings("ignore::vizinho.TableWarning")
def test_zeros_and_capped_values_are_missing_only_on_request(data):
    path = data / "wild" / "pima.csv"
    assert auto_fit(path, "Outcome", n_neighbors=9).model.missing is None
    result = auto_fit(path, "Outcome", n_neighbors=9, missing={"glucose": 0})
    assert result.to_json()["columns"][1]["gaps"] == 5
    assert read_table(data / "california_housing.csv.gz")["median_house_value"].null_count() == 0
    assert read_table(data / "adult_train.csv.gz")["capital-gain"].null_count() == 0


@pytest.mark.filterwarnings("ignore::vizinho.TableWarning")
def test_near_leakage_gets_a_note(data):
    table = read_table(data / "br_aluguel.csv", drop=["total"])
    assert "'fireinsurance' nearly " in auto_fit(table, "rentamount", n_neighbors=9).notes[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vizinho.TableWarning")
def test_rent_intervals_are_nonnegative_and_narrower_for_low_rents(data):
    table = read_table(data / "br_aluguel.csv", drop=["total", "fireinsurance"])
    table = table.sample(fraction=1, shuffle=True, seed=0)
    model = auto_fit(table[:4500], "rentamount").model
    test_table = table[4500:]
    lower, upper = model.predict_interval(test_table).T
    y_true = test_table["rentamount"].to_numpy()
    assert lower.min() >= 0
    assert np.mean((lower <= y_true) & (y_true <= upper)) == pytest.approx(0.9, abs=0.025)
    widths = upper - lower
    assert widths[model.predict(test_table) < 2000].mean() < widths.mean() / 2
