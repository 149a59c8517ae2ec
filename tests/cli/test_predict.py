"""Tests of the commands that apply a saved model: `predict`, `evaluate` and `explain`."""

import datetime as dt
import gzip
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from vizinho import KNNClassifier, KNNRegressor, load, read_table
from vizinho.files.formats import delimited
from vizinho.workflow import predictions

PENGUIN_HEADER = "island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\n"
PENGUIN_ROW = "Dream,39.1,18.7,181,3750,male,2007\n"


def parse_output(result):
    """Return a command's CSV output as a frame of strings."""
    return pl.read_csv(io.StringIO(result.stdout), infer_schema=False)


def test_predict_appends_predictions_to_unchanged_cells(vizinho, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 6000)
    monkeypatch.setattr(predictions, "BATCH_CELL_COUNT", 50)
    output = parse_output(vizinho("predict", model, vizinho.penguins))

    cells = pl.read_csv(vizinho.penguins, infer_schema=False)
    assert output.columns == [*cells.columns, "prediction", "p_Adelie", "p_Chinstrap", "p_Gentoo"]
    assert output[:, :8].equals(cells)
    classifier = load(model)
    X = read_table(vizinho.penguins)
    assert output["prediction"].to_list() == classifier.predict(X).tolist()
    assert_array_equal(output[:, 9:].cast(pl.Float64), classifier.predict_proba(X))


def test_predictions_do_not_depend_on_file_conventions(vizinho, model):
    table = pl.read_csv(vizinho.penguins, infer_schema=False).with_columns(
        pl.col("body_mass_g").str.replace(r"^(\d)(\d{3})$", "$1.$2"),
        pl.col("^bill.*$").str.replace(".", ",", literal=True),
        island=" " + pl.col("island").str.to_uppercase(),
    )
    table = table.rename(str.upper)[:, ::-1]
    text = "Pingüins;;;\r\n\r\n" + table.write_csv(separator=";", line_terminator="\r\n")
    assert ";3.750;" in text

    output = parse_output(vizinho("predict", model, "-", stdin=gzip.compress(text.encode("cp1252"))))
    expected = parse_output(vizinho("predict", model, vizinho.penguins))
    assert output[:, 8:].equals(expected[:, 8:])


def test_labels_and_cells_keep_their_text_in_every_format(vizinho, write_file):
    vizinho("fit", write_file("x,y\n1.5,007\n2.5,010\n"), "--target", "y", "-k", "1", "--model", "m")
    queries = write_file("code,x,note\n0042,1.50,=1+1\n", "new.csv")
    output = vizinho("predict", "m", queries).stdout
    assert output == "code,x,note,prediction,p_007,p_010\n0042,1.50,'=1+1,007,1.0,0.0\n"

    vizinho("predict", "m", queries, "--output", "out.xlsx")
    cells = list(openpyxl.load_workbook("out.xlsx").active.rows)[1]
    assert [cell.value for cell in cells] == ["0042", 1.5, "=1+1", "007", 1, 0]
    assert cells[2].data_type == "s"

    vizinho("predict", "m", "out.xlsx", "--output", "out.parquet")
    row = pl.read_parquet("out.parquet").select("code", "x", "input_prediction", "prediction").row(0)
    assert row == ("0042", 1.5, "007", "007")


def test_output_file_uses_separators_of_input(vizinho, write_file):
    vizinho("fit", write_file("x,y\n1.5,0.25\n2.5,0.5\n4,1\n"), "--target", "y", "-k", "1", "--model", "m")
    vizinho("predict", "m", write_file("x;z\n1,5;a\n", "new.csv"), "-o", "out.csv")
    assert Path("out.csv").read_text("utf-8") == "\ufeffx;z;prediction\n1,5;a;0,25\n"


def test_predict_warns_of_unseen_category_extreme_value_and_empty_row(vizinho, model):
    rows = "Atlantis,39.1,18.7,181,3.75,male,2007\nNA,,,,,,\n"
    result = vizinho("predict", model, "-", stdin=PENGUIN_HEADER + rows)
    category_warning, range_warning, empty_warning = result.stderr.splitlines()
    assert "'Atlantis'" in category_warning
    assert (
        "'body_mass_g' has values down to 3.75, far outside the training range of 2700 to 6300"
        in range_warning
    )
    assert "from row 3 on, every predictor is missing" in empty_warning
    assert float(parse_output(result)["p_Adelie"][1]) == 152 / 344


def test_prediction_sets_match_estimator(vizinho, model):
    classifier = load(model)
    table = read_table(vizinho.penguins)
    expected_sets = [classifier.classes_[mask].tolist() for mask in classifier.predict_set(table, 0.99)]

    output = parse_output(vizinho("predict", model, vizinho.penguins, "--coverage", "0.99"))
    assert output["prediction_set"].to_list() == ["|".join(labels) or None for labels in expected_sets]

    record = vizinho.run_json("evaluate", model, vizinho.penguins, "--coverage", "0.99")
    is_covered = [label in labels for label, labels in zip(table["species"], expected_sets, strict=True)]
    assert record["coverage"] == pytest.approx(np.mean(is_covered))
    assert "its own nearest neighbour" in record["warnings"][0]


def test_model_fitted_in_python_reads_files_with_its_column_types(vizinho, write_file):
    X = pd.DataFrame(
        {
            "zone": pd.Categorical([1, 2, 3, 1]),
            "day": pd.to_datetime(["2024-01-05", "2024-01-20", "2024-02-10", "2024-02-15"]),
            "wait": pd.to_timedelta([60, 90, 30, 45], unit="s"),
            "ok": [True, False, True, False],
            "mass": [3750.0, 4100, 5000, 2900],
        }
    )
    classifier = KNNClassifier(2, weights="distance").fit(X, [10, 2, 10, 2])
    classifier.save("m")
    path = write_file("mass;zone;day;wait;ok;y\n3.900;2;02/01/2024;70;sim;2\n")
    query = pd.DataFrame(
        [[2, dt.datetime(2024, 2, 1), dt.timedelta(seconds=70), True, 3900]], columns=X.columns
    )

    result = vizinho("predict", "m", path)
    assert result.stderr == ""
    probabilities = parse_output(result).select("p_2", "p_10").cast(pl.Float64)
    assert_array_equal(probabilities, classifier.predict_proba(query))

    assert "--target" in vizinho.run_failing("evaluate", "m", path)
    expected_error_count = int(classifier.predict(query)[0] != 2)
    assert vizinho.run_json("evaluate", "m", path, "--target", "y")["errors"] == expected_error_count


def test_predict_with_multioutput_regressor_fitted_on_array(vizinho):
    KNNRegressor(1).fit([[0.0], [9.0]], [[1, 2], [3, 4]]).save("m")
    assert vizinho("predict", "m", "-", stdin="x0\n8\n").stdout == "x0,prediction_0,prediction_1\n8,3.0,4.0\n"


def test_evaluate_counts_unseen_labels_as_errors_and_warns(vizinho, model):
    rows = "".join(f"{label},{PENGUIN_ROW}" for label in ("Adelie", "Emperor", ""))
    text = "species," + PENGUIN_HEADER + rows
    record = vizinho.run_json("evaluate", model, "-", stdin=text)
    assert record["rows"] == 2
    assert record["errors"] == 1
    assert "'Emperor'" in record["warnings"][0]
    assert "1 row without 'species'" in record["warnings"][1]
    assert "training never saw" in vizinho.run_failing(
        "evaluate", model, "-", stdin=text.replace("Adelie", "King")
    )


def test_explain_uses_spreadsheet_row_numbers(vizinho, write_file):
    vizinho("fit", write_file("A title\n\nx,y\n1,a\n5,\n9,b\n"), "--target", "y", "-k", "1", "--model", "m")
    queries = write_file("x\n0\n8\n", "new.csv")
    output = vizinho("explain", "m", queries, "--row", "3").stdout
    assert "Query 3: predicted y = b" in output
    assert ["6", "b"] in [line.split()[:2] for line in output.splitlines()]
    assert "Query 2: predicted y = a" in vizinho("explain", "m", queries).stdout
    assert "from 2 to 3" in vizinho.run_failing("explain", "m", queries, "--row", "4")


def test_error_in_late_batch_leaves_no_partial_output(vizinho, model, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    path = write_file(PENGUIN_HEADER + PENGUIN_ROW * 500 + PENGUIN_ROW.replace("181", "1e999"))
    Path("out.csv").write_text("old")
    assert "row 502" in vizinho.run_failing("predict", model, path)
    assert "row 502" in vizinho.run_failing("predict", model, path, "-o", "out.csv")
    assert Path("out.csv").read_text() == "old"


def test_invalid_arguments_give_one_message(vizinho, model, write_file):
    text = PENGUIN_HEADER + PENGUIN_ROW
    path = write_file(text)
    assert "'sex'" in vizinho.run_failing("predict", model, "-", stdin=text.replace("sex", "kind"))
    assert "would replace" in vizinho.run_failing("predict", model, path, "-o", f"./{path}")
    assert "gives no format" in vizinho.run_failing("predict", model, path, "-o", "out.ods")
    assert "not a vizinho model" in vizinho.run_failing("predict", path, model)
    assert "absent.knn" in vizinho.run_failing("predict", "absent.knn", path)


def test_loading_and_saving_reproduces_model_file(model):
    load(model).save("copy.knn")
    assert Path("copy.knn").read_bytes() == model.read_bytes()


@pytest.mark.parametrize(
    ("target", "training_text", "incomplete_row"),
    [
        ("column_1", "a,1.5,9\nb,8.5,2\na,1,8\nb,9,1\n", "a,1.5,\n"),
        ("column_3", "1.5,9,a\n8.5,2,b\n1,8,a\n9,1,b\n", "1.5,,a\n"),
    ],
)
def test_headerless_queries_may_omit_target_column(
    vizinho, write_file, target, training_text, incomplete_row
):
    training_path = write_file(training_text)
    vizinho("fit", training_path, "--target", target, "-k", 1, "--model", "m")
    assert vizinho.run_json("evaluate", "m", training_path)["errors"] == 0
    assert vizinho.run_json("evaluate", "m", write_file(incomplete_row, "new.csv"))["errors"] == 0
    output = vizinho("predict", "m", write_file("1,9\n", "new.csv")).stdout
    assert output.splitlines()[1].startswith("1,9,a")
    assert "must have the 3 columns" in vizinho.run_failing(
        "predict", "m", write_file("1,9,3,4\n", "new.csv")
    )
