from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix

from vizinho import load, read_table

LECTURE_POINTS = "x,y,colour\n3,4,blue\n4,2,orange\n2,2,orange\n5,5,blue\n1,4,blue\n5,3,orange\n"


def make_features(row_count):
    """Return a frame of two Gaussian columns, `a` and `b`, and the generator that drew them."""
    rng = np.random.default_rng(0)
    return pl.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(size=row_count)}), rng


def test_default_fit_prints_columns_search_and_error(vizinho):
    output = " ".join(vizinho("fit", vizinho.penguins, "--target", "SPECIES").stdout.split())
    for expected in (
        "344 rows, 7 predictors",
        "sex predictor text, 2 levels: 'female', 'male'; missing values written 'NA'; 11 missing",
        "settings: k from 1 to",
        "; uniform, distance, triangular; euclidean, manhattan, gower, mahalanobis",
        "baseline (always the commonest class, Adelie)",
        "55.8%",
        "Confusion matrix",
        "precision recall",
    ):
        assert expected in output


def test_metrics_on_test_file_match_saved_model(vizinho):
    table = read_table(vizinho.penguins).select("species", "body_mass_g", "sex")
    table[::2].write_csv("train.csv")
    test_table = table[1::2]
    test_table.write_parquet("test.parquet")
    record = vizinho.run_json(
        "fit", "train.csv", "--target", "species", "--test", "test.parquet", "--model", "m"
    )

    classifier = load("m")
    with pytest.warns(UserWarning, match="no observed predictor"):
        y_pred = classifier.predict(test_table)
    assert record["estimate"] == "test file"
    assert record["confusion"] == confusion_matrix(test_table["species"].to_list(), y_pred).tolist()
    assert record["params"]["n_neighbors"] == classifier.n_neighbors_
    assert vizinho.run_json("evaluate", "m", "test.parquet")["confusion"] == record["confusion"]


def test_vowel_error_matches_published_result(vizinho, data):
    files = [data / "esl_vowel_train.csv", "--test", data / "esl_vowel_test.csv"]
    options = ["-k", "1", "--scale", "none", "--metric", "euclidean", "--weights", "uniform"]
    record = vizinho.run_json("fit", *files, "--target", "y", *options)
    assert record["rows"] == 462
    assert record["errors"] == 462 - 260
    assert record["labels"] == [str(label) for label in range(1, 12)]


@pytest.mark.parametrize(
    ("file", "target", "task", "leaking_columns", "excluded_columns"),
    [
        ("titanic.csv", "survived", "classification", ["alive"], []),
        ("smarket.csv", "Direction", "classification", ["Today"], []),
        ("br_aluguel.csv", "rent amount", "regression", ["fireinsurance", "total"], ["column_1"]),
        ("german_credit.csv", "class", "classification", [], []),
        pytest.param("diamonds.csv.gz", "price", "regression", [], [], marks=pytest.mark.slow),
        ("br_seade_leitos.csv.gz", "ocupacao_leitos", "regression", [], []),
        (
            "penguins_raw.csv",
            "Species",
            "classification",
            [],
            ["Sample Number", "Region", "Stage", "Individual ID", "Comments"],
        ),
    ],
)
def test_screening_of_public_tables(vizinho, data, file, target, task, leaking_columns, excluded_columns):
    record = vizinho.run_json("fit", data / file, "--target", target, *vizinho.fixed_options)
    assert record["task"] == task
    assert [leak[0] for leak in record["leaks"]] == leaking_columns
    for name in leaking_columns:
        assert f"--drop '{name}'" in " ".join(record["warnings"])
    excluded = [column["name"] for column in record["columns"] if column["use"].startswith("set aside")]
    assert excluded == excluded_columns


def test_test_labels_with_trailing_period_match_training_labels(vizinho, data):
    files = [data / "adult_train.csv.gz", "--test", data / "adult_test.csv.gz"]
    record = vizinho.run_json("fit", *files, "--target", "income", *vizinho.fixed_options)
    assert record["labels"] == ["<=50K", ">50K"]
    assert record["error"] < 0.2
    assert "'<=50K.'" in record["warnings"][0]


def test_options_override_screening(vizinho):
    table, rng = make_features(60)
    table = table.with_columns(id=np.arange(60), zone=rng.integers(3, size=60), y=rng.integers(1, 6, 60))
    table.write_csv("t.csv")

    def run_screening(*options):
        record = vizinho.run_json("fit", "t.csv", "--target", "y", *vizinho.fixed_options, *options)
        columns = {column["name"]: (column["kind"], column["use"]) for column in record["columns"]}
        return record["task"], columns

    task, columns = run_screening()
    assert task == "classification"
    assert columns["id"] == ("number", "set aside: row id")
    assert columns["zone"] == ("number", "predictor")

    task, columns = run_screening(
        "--task", "regression", "--keep", "ID", "--drop", "a", "--categorical", "zone"
    )
    assert task == "regression"
    assert columns["id"] == ("number", "predictor")
    assert columns["zone"] == ("text", "predictor")
    assert "a" not in columns


def test_ordinal_option_orders_categories(vizinho, write_file):
    command = ["fit", write_file("size,y\nsmall,1.5\nhuge,9.5\n"), "--target", "y"]
    vizinho(
        *command,
        "--task",
        "regression",
        "-k",
        "1",
        "--ordinal",
        "size=Small,medium,large,huge",
        "--model",
        "m",
    )
    output = vizinho("predict", "m", "-", stdin="size\nLARGE\nmedium\n").stdout
    assert output == "size,prediction\nLARGE,9.5\nmedium,1.5\n"
    assert "'huge'" in vizinho.run_failing(*command, "--ordinal", "size=small,large")


def test_rows_with_missing_target_are_dropped_with_warning(vizinho, write_file):
    record = vizinho.run_json("fit", write_file("x,y\n1,a\n2,\n3,b\n4,NA\n5,a\n"), "--target", "y")
    assert record["training_rows"] == 3
    marker_warning, row_warning = record["warnings"]
    assert "'NA', and both were taken as missing" in marker_warning
    assert row_warning == "t.csv: 2 rows without 'y' were left out, from row 3 on."


def test_lecture_example_with_distance_weights(vizinho, write_file):
    command = ["fit", write_file(LECTURE_POINTS), "--target", "colour"]
    options = ["-k", "6", "--weights", "distance", "--metric", "euclidean", "--scale", "none"]
    assert vizinho.run_json(*command, *options, "--model", "m")["estimate"] is None
    output = vizinho("predict", "m", "-", stdin="x,y\n3,3\n").stdout
    assert output.splitlines()[1].startswith("3,3,orange,0.48473")

    message = vizinho.run_failing(*command, "-k", "7")
    assert "-k 7" in message
    assert "only 6" in message


def test_single_k_gives_textbook_model(vizinho, write_file):
    command = ["fit", write_file(LECTURE_POINTS), "--target", "colour"]
    record = vizinho.run_json(*command, "-k", 3, "--scale", "none", "--model", "m")
    assert record["params"]["metric"] == "euclidean"
    assert record["params"]["weights"] == "uniform"
    assert record["settings_tried"] == 1
    assert record["baseline_error"] == 0.5
    output = vizinho("predict", "m", "-", stdin="x,y\n3,3\n").stdout
    assert output.splitlines()[1].startswith("3,3,orange,0.333")


def test_condense_coverage_and_components_combine(vizinho):
    options = ["--condense-to", "40", "--coverage", "0.8", "--components", "2", "--model", "m"]
    record = vizinho.run_json(
        "fit", vizinho.penguins, "--target", "body_mass_g", *vizinho.fixed_options, *options
    )
    assert record["condensation"]["rows_before"] == 342
    assert load("m").n_samples_fit_ == 40
    assert record["params"]["n_components"] == 2
    assert record["coverage"] == pytest.approx(0.8, abs=0.08)

    # The neighbours of a condensed model keep their row numbers in the training file.
    neighbor_table = vizinho("explain", "m", vizinho.penguins).stdout.split("query")[1]
    row_number, body_mass = neighbor_table.splitlines()[1].split()[:2]
    training_line = vizinho.penguins.read_text().splitlines()[int(row_number) - 1]
    assert training_line.split(",")[5] == body_mass


def test_json_has_learned_weights(vizinho):
    table, _ = make_features(100)
    table.with_columns(y=pl.col("a").abs() > 0.7).write_csv("t.csv")
    options = ["--learn-weights", "--test", "t.csv", *vizinho.fixed_options]
    weights = vizinho.run_json("fit", "t.csv", "--target", "y", *options)["feature_weights"]
    assert weights["a"] > 5 * weights["b"]


def test_distance_concentration_gives_warning(vizinho):
    pl.DataFrame(np.random.default_rng(0).normal(size=(100, 80))).write_csv("t.csv")
    result = vizinho("fit", "t.csv", "--target", "column_0", *vizinho.fixed_options)
    assert "neighbours mean little" in result.stderr
    assert "79 columns" in result.stdout


@pytest.mark.usefixtures("coarse_regions")
def test_markup_and_control_characters_in_data_are_escaped(vizinho, write_file):
    labels = ["[bold]b", "<script>x</script>"]
    rows = "".join(f"{index % 7}.5,{index % 5},{labels[index % 2]}\n" for index in range(30))
    result = vizinho("fit", write_file("<img>,\x1b[31mz,y\n" + rows), "--target", "y", "--report", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
    assert "[bold]b" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_many_classes_replace_confusion_matrix_with_commonest_errors(vizinho):
    table, rng = make_features(300)
    labels = pl.Series([f"c{code}" for code in rng.integers(50, size=300)])
    table.with_columns(y=labels).write_csv("t.csv")
    output = vizinho("fit", "t.csv", "--target", "y", *vizinho.fixed_options).stdout
    assert "Commonest mistakes" in output
    assert "10 smaller classes" in output


@pytest.mark.parametrize(
    ("text", "options", "expected_fragments"),
    [
        ("x,y\n1,a\n2,b\n", ["--target", "why"], ["t.csv", "'why'"]),
        ("x,y\n1,a\n2,b\n", ["--drop", "Y"], ["is the target"]),
        ("x,y\n1,a\n2,a\n", [], ["'a' in every row"]),
        ("x,y\n1,\n2,\n", [], ["has no values"]),
        ("x,y\n1,a\n1,b\n", [], ["no column is left", "constant"]),
        ("x,y\n1,2024-01-31\n2,2024-02-01\n", [], ["holds dates"]),
        ("x,y\n1,a\ninf,b\n", [], ["'inf' (row 3)"]),
        ("x;y\n3.750;a\n2.500;b\n", [], ["column 'x'", "--decimal"]),
        ("x;y\n01/02/2026;a\n03/04/2026;b\n", [], ["column 'x'", "--date-order"]),
        ("x,y\n1,a\n2,b\n", ["--task", "regression"], ["must hold numbers"]),
        ("x,y\n1,a\n2,b\n", ["--metric", "taxi"], ["--metric must be one of"]),
        ("x,y\n1,a\n2,b\n", ["--metric", "minkowski"], ["give -p"]),
        ("x,y\n1,a\n2,b\n", ["--report", "t.csv"], ["would replace"]),
        ("x,y\n1,a\n2,b\n", ["--report", "no/r.html"], ["directory that exists"]),
        ("x,y\n1,a\n2,b\n", ["--test", "absent.csv"], ["absent.csv", "cannot be read"]),
    ],
)
def test_invalid_input_gives_one_message_and_writes_nothing(
    vizinho, write_file, text, options, expected_fragments
):
    message = vizinho.run_failing("fit", write_file(text), "--target", "y", "--model", "m", *options)
    for fragment in expected_fragments:
        assert fragment in message
    assert [path.name for path in Path().iterdir()] == ["t.csv"]
    assert Path("t.csv").read_text() == text


@pytest.mark.usefixtures("coarse_regions")
def test_report_contains_no_local_directory(vizinho, write_file, tmp_path):
    rows = "".join(f"{index % 7},{'ab'[index % 2]}\n" for index in range(30))
    path = tmp_path / write_file(f"x,y\n{rows}3,\n")
    vizinho("fit", path, "--target", "y", "--test", path, "--report", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "t.csv: 1 row without" in page
    assert tmp_path.name not in page


@pytest.mark.slow
def test_options_for_imbalanced_classes(vizinho, data):
    path = data / "wild" / "bank-additional.csv"
    command = ["fit", path, "--target", "y", "--drop", "duration"]
    default_record = vizinho.run_json(*command)
    assert default_record["auc"] > 0.72
    assert default_record["top_tenth_precision"] > 0.35

    output_lines = vizinho(*command, "--balanced").stdout.splitlines()
    error_rows = [line.split() for line in output_lines if line.startswith("  ") and "error" in line]
    assert error_rows[0][:2] == ["balanced", "error"]
    assert error_rows[0][3] == "50.0%"
    assert error_rows[1][0] == "error"

    for option in (["--threshold", "yes=0,15"], ["--cost", "yes:no=6"]):
        record = vizinho.run_json(*command, *option, "--scoring", "roc_auc", "--model", "m")
        assert record["balanced_accuracy"] > default_record["balanced_accuracy"] + 0.08
        assert record["params"]["scoring"] == "roc_auc"
        output = pl.read_csv(vizinho("predict", "m", path).stdout.encode(), infer_schema=False)
        lowest_positive_probability = output.filter(prediction="yes")["p_yes"].cast(float).min()
        assert 0.14 < lowest_positive_probability < 0.16


def test_group_time_and_missing_options(vizinho):
    table, _ = make_features(300)
    table = table.with_columns(
        Clínica=np.arange(300) % 20, week=np.arange(300) // 6, y=pl.col("a").round() + 0.5
    )
    table.write_csv("t.csv")
    command = ["fit", "t.csv", "--target", "y", "-k", 3]

    assert "Rows are held out at random" in vizinho(*command).stdout
    validation = vizinho.run_json(*command, "--group", "clinica", "--time", "WEEK")["validation"]
    assert validation == {"rule": "groups and time", "group": "Clínica", "time": ["week"]}
    assert vizinho.run_json(*command, "--missing", "y=0.5")["training_rows"] == (table["y"] != 0.5).sum()
    assert "no column 'nothing'" in vizinho.run_failing(*command, "--group", "nothing")
    assert "--threshold is for classes" in vizinho.run_failing(*command, "--threshold", "0.2")
    assert "--scoring must be one of" in vizinho.run_failing(*command, "--scoring", "auc")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_json_names_the_encoding(vizinho, encoding):
    Path("table.csv").write_text(
        "preço;região\n1,5;São Luís\n2,5;São Luís\n3,5;Maceió\n4,5;Maceió\n", encoding
    )
    assert vizinho.run_json("fit", "table.csv", "--target", "região", "-k", 1)["encoding"] == encoding


def test_errors_on_known_and_on_new_groups_are_printed(vizinho, tmp_path):
    rng = np.random.default_rng(0)
    codes = np.arange(40).repeat(12)
    y = rng.normal(size=40)[codes] + rng.normal(size=480) / 5
    path = tmp_path / "hospitals.csv"
    pl.DataFrame({"hospital": [f"H{code}" for code in codes], "y": y}).write_csv(path)
    output = " ".join(vizinho("fit", path, "--target", "y", "-k", "3").stdout.split())
    assert "for a new one. To choose the model for new ones, give --group hospital." in output
