"""The table of nearest training rows from `explain --output`, and the options that select rows and columns."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from vizinho import load, read_table

FIT_COMMAND = ("fit", "homes.csv", "--target", "price", "-k", "2", "--model", "model.knn")
EXPLAIN_COMMAND = ("explain", "model.knn", "queries.csv")
TRAINING_ROW_COUNT = 50
LAST_TRAINING_ID = b"00343"


@pytest.fixture
def homes():
    """Write 50 training rows and 10 queries, and return all 60 rows."""
    rng = np.random.default_rng(0)
    area = rng.uniform(30, 200, 60).round(1)
    age = rng.uniform(0, 50, 60).round(1)
    ids = [f"{7 * index:05}" for index in range(60)]
    table = pl.DataFrame({"home_id": ids, "area": area, "age": age, "price": (area * 10 - age).round(1)})
    table[:TRAINING_ROW_COUNT].write_csv("homes.csv")
    table[TRAINING_ROW_COUNT:].drop("price").write_csv("queries.csv")
    return table


@pytest.mark.parametrize("extension", ["xlsx", "csv", "parquet"])
def test_output_lists_the_nearest_rows_with_their_ids(vizinho, homes, extension):
    assert "and their 'home_id'" in vizinho(*FIT_COMMAND, "--ids").stderr
    vizinho(*EXPLAIN_COMMAND, "--row", "all", "--top", "3", "--output", f"output.{extension}")
    output = read_table(f"output.{extension}", categorical=["home_id", "query_home_id"])

    X_train, X_test = np.split(homes.select("area", "age").to_numpy(), [TRAINING_ROW_COUNT])
    distances = np.linalg.norm((X_test[:, None] - X_train) / X_train.std(axis=0, ddof=1), axis=2)
    nearest_indices = np.argsort(distances)[:, :3]
    query_ids = homes["home_id"][TRAINING_ROW_COUNT:].to_list()
    assert output.columns == [
        *("query", "query_home_id", "prediction", "rank", "row", "home_id", "price"),
        *("distance", "vote_share", "area", "age"),
    ]
    assert output["home_id"].to_list() == homes["home_id"].gather(nearest_indices.ravel()).to_list()
    assert output["row"].to_list() == (nearest_indices.ravel() + 2).tolist()  # Row 1 is the header.
    assert output["query_home_id"].to_list() == np.repeat(query_ids, 3).tolist()
    assert output["vote_share"].to_list() == [0.5, 0.5, 0] * len(X_test)
    assert_allclose(output["distance"], np.sort(distances)[:, :3].ravel())
    assert_allclose(output["prediction"][::3], homes["price"].to_numpy()[nearest_indices[:, :2]].mean(axis=1))


@pytest.mark.parametrize("options", [[], ["--ids", "--drop", "home_id"]], ids=str)
def test_model_has_no_ids_by_default_or_if_they_are_dropped(vizinho, homes, options):
    vizinho(*FIT_COMMAND, *options)
    assert LAST_TRAINING_ID not in Path("model.knn").read_bytes()
    assert "home_id" not in vizinho(*EXPLAIN_COMMAND, "-o", "-").stdout


def test_ids_are_stored_on_request(vizinho, homes):
    vizinho(*FIT_COMMAND, "--ids")
    assert LAST_TRAINING_ID in Path("model.knn").read_bytes()


def test_dropping_one_id_column_does_not_store_another(vizinho, homes):
    homes.with_columns(owner=pl.format("Owner-{}", "home_id")).write_csv("homes.csv")
    vizinho(*FIT_COMMAND, "--ids", "--drop", "home_id")
    assert b"Owner" not in Path("model.knn").read_bytes()


def test_integers_and_dates_keep_their_notation(vizinho):
    Path("homes.csv").write_text("rooms,built,price\n2,2021-08-03,100\n2,2001-01-05,300\n5,2011-08-03,2000\n")
    vizinho(*FIT_COMMAND, "--task", "regression")
    lines = vizinho("explain", "model.knn", "homes.csv", "--top", "1", "-o", "-").stdout.splitlines()
    assert lines[1] == "2,1050.0,1,2,100,0.0,0.5,2,2021-08-03"


def test_condensed_model_keeps_the_ids_of_its_rows(vizinho, homes):
    vizinho(*FIT_COMMAND, "--ids", "--condense-to", "20")
    frame = load("model.knn").explain(homes[TRAINING_ROW_COUNT:]).to_frame()
    assert frame["home_id"].to_list() == homes["home_id"].gather(frame["row"]).to_list()


def test_row_ranges_including_a_row_without_values(vizinho, homes):
    vizinho(*FIT_COMMAND, "--ids")
    queries = Path("queries.csv")
    queries.write_text(queries.read_text() + "99999,,\n")

    csv_output = vizinho(*EXPLAIN_COMMAND, "--row", "2-3,12", "--top", "2", "-o", "-").stdout
    ranks = pl.read_csv(csv_output.encode()).select("query", "rank").rows()
    assert ranks == [(2, 1), (2, 2), (3, 1), (3, 2), (12, None)]

    text_output = vizinho(*EXPLAIN_COMMAND, "--row", "2-10", "--top", "1").stdout
    assert text_output.count("Query ") == 9
    assert text_output.count("Not shown: 1 farther row") == 9
    assert "Query 2 (00350)" in text_output


def test_invalid_row_ranges_are_errors(vizinho, homes):
    vizinho(*FIT_COMMAND)
    assert "from 2 to 11" in vizinho.run_failing(*EXPLAIN_COMMAND, "--row", "20-30", "-o", "output.csv")
    assert not Path("output.csv").exists()
    assert "a range such as 2-10" in vizinho(*EXPLAIN_COMMAND, "--row", "9-2", code=2).stderr


def test_options_accept_ranges_of_k_and_comma_separated_columns(vizinho):
    fit_command = (
        "fit",
        vizinho.penguins,
        "--target",
        "species",
        "--metric",
        "euclidean",
        "--weights",
        "uniform",
    )
    result = vizinho.run_json(
        *fit_command, "-k", "1-20", "--drop", "sex, Island", "--categorical", "year,sex"
    )
    assert result["settings_tried"] == 20
    assert {"sex", "island"}.isdisjoint(column["name"] for column in result["columns"])
    assert "is the target" in vizinho.run_failing(*fit_command, "--drop", "sex,species")


def test_column_name_with_a_comma_is_not_split(vizinho, write_file):
    rows = "".join(f"{index}.5,{index % 3},{index % 4},{index % 2}\n" for index in range(12))
    path = write_file('a,b,"a,b",y\n' + rows)
    result = vizinho.run_json("fit", path, "--target", "y", "-k", "1", "--drop", "a,b")
    assert [column["name"] for column in result["columns"]] == ["a", "b", "y"]


def test_misspelled_column_suggests_similar_names(vizinho):
    message = vizinho.run_failing("fit", vizinho.penguins, "--target", "BILL_LENGHT_MM")
    assert "Is it 'bill_length_mm' or 'bill_depth_mm'" in message


@pytest.mark.parametrize("name", ["report.pdf", "report.PDF", "report.docx"])
def test_report_name_with_another_extension_is_rejected(vizinho, name):
    message = vizinho.run_failing("fit", vizinho.penguins, "--target", "species", "--report", name)
    assert "end its name in .html" in message
    assert not Path(name).exists()


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("first_id", [10**17, 10**19, 9 * 10**19])
def test_long_integers_are_exact_in_the_outputs(vizinho, extension, first_id):
    table = pl.DataFrame(
        {
            "key": [str(first_id + index) for index in range(12)],
            "lot": [str(first_id + index % 3) for index in range(12)],
            "x": np.arange(12) + 0.5,
            "label": [str(first_id + index // 6) for index in range(12)],
        }
    )
    table.write_csv("table.csv")
    vizinho("fit", "table.csv", "--target", "label", "-k", 1, "--ids", "--model", "model.knn")
    path = f"output.{extension}"

    vizinho("predict", "model.knn", "table.csv", "-o", path)
    output = read_table(path).cast(pl.String)
    assert output.select("key", "lot", "label").equals(table.drop("x"))
    assert output["prediction"].to_list() == table["label"].to_list()

    vizinho("explain", "model.knn", "table.csv", "--row", "all", "-o", path)
    output = read_table(path).cast(pl.String)
    assert output.select("key", "lot", "label").equals(table.drop("x"))
    assert output["query_key"].to_list() == table["key"].to_list()


def test_comparables_with_a_prior_vote_add_up_to_the_probabilities(vizinho):
    options = ["--target", "species", "-k", "3-4", "--metric", "euclidean", "--test", vizinho.penguins]
    vizinho("fit", vizinho.penguins, *options, "--model", "m.knn")
    vizinho("explain", "m.knn", vizinho.penguins, "--row", 2, "--top", 4, "--output", "c.xlsx")
    comparables = pl.read_excel("c.xlsx")
    predictions = pl.read_csv(vizinho("predict", "m.knn", vizinho.penguins).stdout.encode(), n_rows=1)

    assert comparables["rank"].to_list() == [1, 2, 3, 4, None, None, None]
    assert comparables["prior"].to_list() == [False] * 4 + [True] * 3
    for label, share in comparables.group_by("species").agg(pl.col("vote_share").sum()).rows():
        assert 0 < share == pytest.approx(predictions[f"p_{label}"].item())
