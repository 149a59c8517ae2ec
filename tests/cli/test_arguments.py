import subprocess
import sys

import pytest

from vizinho.prediction.weighting import WEIGHTING_NAMES
from vizinho.search.metrics import METRICS


def run_with_import_log(*arguments):
    """Run a command in a new process, and return its standard output and the names of the imported modules."""
    command = [sys.executable, "-X", "importtime", "-m", "vizinho", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    module_names = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    return process.stdout, module_names


def test_help_imports_no_heavy_library():
    output, module_names = run_with_import_log("--help")
    assert "typer" in module_names
    assert module_names.isdisjoint({"numpy", "numba", "polars", "sklearn", "rich"})
    for command in ("fit", "predict", "evaluate", "explain", "impute", "outliers", "warm-up"):
        assert command in output


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_predict_and_explain_do_not_import_scikit_learn(vizinho, model, command):
    _, module_names = run_with_import_log(command, model, vizinho.penguins)
    assert "polars" in module_names
    assert "sklearn" not in module_names


def test_help_lists_every_metric_and_weighting(vizinho):
    help_text = vizinho("fit", "--help").stdout
    for name in {*METRICS, *WEIGHTING_NAMES} - {"precomputed"}:
        assert name in help_text


@pytest.mark.slow
def test_closed_pipe_ends_predict_without_error(vizinho, model, write_file):
    header, *rows = vizinho.penguins.read_text().splitlines(keepends=True)
    path = write_file(header + "".join(rows) * 30)
    command = [sys.executable, "-m", "vizinho", "predict", model, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "prediction" in process.stdout.readline()
        process.stdout.close()
        assert "Error" not in process.stderr.read()


def test_decimal_option_applies_to_file_or_to_columns(vizinho, write_file):
    command = ["fit", write_file("a;b;y\n3.750;1.500;u\n2.500;2.250;v\n"), "--target", "y"]

    def get_feature_descriptions(*options):
        columns = vizinho.run_json(*command, *options)["columns"]
        return [column["reading"] for column in columns[:2]]

    assert get_feature_descriptions("--decimal", ",") == ["whole numbers", "whole numbers"]
    descriptions = get_feature_descriptions("--decimal", "a=,", "--decimal", "b=.")
    assert descriptions == ["whole numbers", "numbers, decimal point"]
    assert "COLUMN=VALUE" in vizinho.run_failing(*command, "--decimal", "a=,", "--decimal", ".")


def test_numeric_options_accept_decimal_comma(vizinho, write_file):
    header, *rows = vizinho.penguins.read_text().splitlines(keepends=True)
    path = write_file(header + "".join(rows[::8]))
    command = ["fit", path, "--target", "species", "-k", "5", "--metric", "minkowski"]
    with_comma = vizinho.run_json(*command, "-p", "1,5", "--coverage", "0,9")
    with_point = vizinho.run_json(*command, "-p", "1.5", "--coverage", ".9")
    assert with_comma == with_point
