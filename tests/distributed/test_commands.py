"""The command line on a directory of Parquet files, with `--scheduler`."""

import json
import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from vizinho.cli.arguments import app
from vizinho.workflow import sharded_training

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def get_column_usage(summary):
    return [(column["use"], column["gaps"]) for column in summary["columns"]]


@pytest.fixture
def scheduler_option(cluster):
    return ["--scheduler", cluster.scheduler_address]


@pytest.fixture
def parquet_table(table, tmp_path, monkeypatch):
    """Write the same rows to `whole.parquet` and to the directory `parts`, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    labels = table.labels.mask(table.labels.index == 9)
    frame = pl.from_pandas(table.X.assign(label=labels)).with_row_index("n")
    # Only one row, which the sample does not include, has this category.
    frame = frame.with_columns(colour=pl.when(pl.col("n") == 1001).then(pl.lit("pink")).otherwise("colour"))
    frame.write_parquet("whole.parquet")
    (tmp_path / "parts").mkdir()
    # The file names are in order only if their digits are compared as numbers.
    for file_number, start, row_count in [(1, 0, 900), (2, 900, 0), (9, 900, 1697), (10, 2597, 3)]:
        frame.slice(start, row_count).write_parquet(f"parts/part.{file_number}.parquet")
    return frame


def test_directory_gives_same_model_as_single_file(scheduler_option, parquet_table, monkeypatch):
    monkeypatch.setattr(sharded_training, "_SAMPLE_SIZE", 400)
    options = ["--target", "label", "--metric", "gower"]
    selected_params = run_json_command("fit", "parts", *options, *scheduler_option)["params"]
    assert selected_params["prior_vote"]
    options += ["-k", selected_params["n_neighbors"]]
    summary = run_json_command("fit", "parts", *options, "--model", "shards.knn", *scheduler_option)
    expected = run_json_command("fit", "whole.parquet", *options, "--model", "local.knn")
    assert summary["training_rows"] == expected["training_rows"]
    assert summary["params"] == expected["params"]
    assert get_column_usage(summary) == get_column_usage(expected)
    assert get_column_usage(summary)[0] == ("set aside: row id", None)
    assert summary["estimate"] == "held-out rows"
    assert summary["rows"] == 520
    assert summary["error"] == pytest.approx(expected["error"], abs=0.06)
    [warning] = summary["warnings"]
    assert warning.endswith("part.1.parquet: 1 row without 'label' was left out, from row 10 on.")

    run_command("predict", "local.knn", "whole.parquet", "-o", "expected.parquet")
    expected_predictions = pl.read_parquet("expected.parquet")
    for arguments in (
        ["shards.knn", "parts", *scheduler_option],
        ["local.knn", "parts", *scheduler_option],
        ["local.knn", "parts"],
    ):
        assert "Warning" not in run_command("predict", *arguments, "-o", "predictions.parquet").stderr
        assert_frame_equal(pl.read_parquet("predictions.parquet"), expected_predictions, check_exact=True)

    evaluation = run_json_command("evaluate", *scheduler_option, "shards.knn", "parts/part.1.parquet")
    assert evaluation["errors"] == run_json_command("evaluate", "local.knn", "parts/part.1.parquet")["errors"]
    assert "--scheduler" in run_command("predict", "shards.knn", "whole.parquet", exit_code=1).stderr


def test_sample_is_not_biased_by_periodic_rows(scheduler_option, tmp_path, monkeypatch):
    """Labels repeat every five rows, `store` restarts in each file, and `flag` is almost constant."""
    monkeypatch.setattr(sharded_training, "_SAMPLE_SIZE", 300)
    for day in range(3):
        stores = pl.DataFrame({"store": range(1000), "__null_dask_index__": range(1000)})
        flag = pl.when(pl.col("store") == 501 + day).then(pl.lit("yes")).otherwise(pl.lit("no"))
        label = (pl.col("store") % 5).cast(pl.String) + "th"
        stores.with_columns(flag=flag.cast(pl.Categorical), label=label).write_parquet(
            tmp_path / f"{day}.parquet"
        )

    summary = run_json_command("fit", tmp_path, "--target", "label", *scheduler_option)
    uses = [column["use"] for column in summary["columns"]]
    assert uses == ["predictor", "set aside: row id", "predictor", "target"]
    assert all(90 < class_summary["rows"] < 150 for class_summary in summary["classes"])


def test_directory_requires_scheduler(parquet_table):
    assert "--scheduler" in run_command("fit", "parts", "--target", "label", exit_code=1).stderr


@pytest.mark.parametrize(
    "options", [["--report", "report.html"], ["--condense"], ["-k", 1, "-k", 2]], ids=str
)
def test_unsupported_options_fail(scheduler_option, parquet_table, options):
    result = run_command("fit", "parts", "--target", "label", *scheduler_option, *options, exit_code=1)
    assert "does not work on shards" in result.stderr


def test_error_names_the_invalid_file(scheduler_option, parquet_table):
    arguments = ["fit", "parts", "--target", "label", *scheduler_option]
    infinite_size = pl.when(pl.col("n") == 77).then(np.inf).otherwise("size")
    parquet_table.with_columns(size=infinite_size).write_parquet("parts/part.3.parquet")
    assert re.search(r"part\.3\.parquet.*row 78", run_command(*arguments, exit_code=1).stderr)

    parquet_table.drop("size").write_parquet("parts/part.3.parquet")
    assert "part.3.parquet: it has other columns" in run_command(*arguments, exit_code=1).stderr


@pytest.mark.parametrize(
    "strategy",
    ["groups", "copies", "time"],
)
def test_error_estimate_accounts_for_dependent_rows(scheduler_option, tmp_path, strategy):
    """Labels are random, so they can be predicted only from a duplicate, the same patient, or an adjacent day."""
    row_count = 2400
    group_count = 300
    rng = np.random.default_rng(0)
    group_ids = np.arange(row_count) // (row_count // group_count)
    noise_scale = 0 if strategy == "copies" else 0.01
    X = rng.normal(size=(group_count, 3))[group_ids] + noise_scale * rng.normal(size=(row_count, 3))
    frame = pl.DataFrame(X).with_columns(label=rng.integers(2, size=group_count)[group_ids])
    if strategy == "groups":
        frame = frame.with_columns(patient_id=group_ids)
    if strategy == "time":
        frame = frame.with_columns(day=pl.Series(np.arange(row_count)).cast(pl.Date))
    for file_number in range(3):
        frame[file_number::3].write_parquet(tmp_path / f"{file_number}.parquet")

    summary = run_json_command("fit", tmp_path, "--target", "label", "-k", "1", *scheduler_option)
    assert summary["validation"]["rule"] == strategy
    assert 0.35 < summary["error"] < 0.65
