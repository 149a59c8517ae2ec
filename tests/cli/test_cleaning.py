"""The `impute` and `outliers` commands."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from vizinho import read_table

BRAZILIAN_CSV = """\
área;cidade;preço;taxa;dia;quartos;ativo
10;Recife;R$ 1.200,50;10%;13/01/2024;1;sim
20;Recife;R$ 1.300,00;12%;15/01/2024;1;sim
30;-;;;;-;
40;Natal;R$ 9.000,00;50%;20/12/2024;4;não
"""
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "xlsx": pl.DataFrame.write_excel,
    "parquet": pl.DataFrame.write_parquet,
}


def test_impute_preserves_cells_and_fills_in_their_notation(vizinho):
    Path("input.csv").write_text(BRAZILIAN_CSV, "utf-8")
    result = vizinho("impute", "input.csv", "-k", 2, "-o", "output.csv")

    input_lines = BRAZILIAN_CSV.splitlines()
    output_lines = Path("output.csv").read_text("utf-8-sig").splitlines()
    assert output_lines[1:] == [
        input_lines[1] + ";",
        input_lines[2] + ";",
        "30;Recife;R$ 5.150,00;31%;03/07/2024;2;sim;cidade|preço|taxa|dia|quartos|ativo",
        input_lines[4] + ";",
    ]
    assert "Filled 6 cells in 1 row" in result.stderr
    assert read_table("output.csv").drop("imputed").null_count().sum_horizontal().item() == 0


@pytest.mark.parametrize("input_format", WRITERS)
def test_impute_gives_the_same_values_in_every_format(vizinho, input_format):
    table = read_table(vizinho.penguins)
    WRITERS[input_format](table, f"input.{input_format}")
    vizinho("impute", vizinho.penguins, "-o", "expected.csv")
    expected = read_table("expected.csv")
    assert expected.filter(pl.col("imputed").is_null()).drop("imputed").equals(table.drop_nulls())
    assert expected.drop("imputed").drop_nulls().height == table.height

    for output_format in WRITERS:
        vizinho("impute", f"input.{input_format}", "-o", f"output.{output_format}")
        assert read_table(f"output.{output_format}").equals(expected), output_format


def test_outliers_reports_the_row_and_the_responsible_column(vizinho):
    table = read_table(vizinho.penguins).with_row_index("id")
    table[40, "body_mass_g"] = 31_500
    table.write_csv("input.csv")
    result = vizinho("outliers", "input.csv", "--contamination", 0.01)

    scored = pl.read_csv(result.stdout.encode())
    assert scored["outlier_score"].arg_max() == 40
    assert scored.row(40)[-2:] == (True, "body_mass_g")
    assert scored["outlier"].sum() == 4
    assert "Row 42 scores" in result.stderr
    assert "'id' (row id)" in result.stderr


def test_outliers_flags_a_row_in_a_table_with_fewer_than_20_rows(vizinho):
    table = pl.DataFrame({"height": [*[168, 171, 170, 173] * 3, 1750], "weight": [*[63, 67, 65] * 4, 7000]})
    table.write_csv("input.csv")
    scored = pl.read_csv(vizinho("outliers", "input.csv").stdout.encode())
    assert scored["outlier"].arg_true().to_list() == [12]


@pytest.mark.parametrize("command", ["impute", "outliers"])
def test_overwriting_the_input_or_having_no_features_is_an_error(vizinho, command):
    Path("input.csv").write_text("a,b\n1,x\n1,x\n")
    assert "would replace" in vizinho.run_failing(command, "input.csv", "-o", "input.csv")
    assert "no column is left" in vizinho.run_failing(command, "input.csv")


def test_row_weights_from_a_column(vizinho):
    weight = pl.when(species="Gentoo").then(9).otherwise(1)
    read_table(vizinho.penguins).with_columns(Weight=weight).write_csv("input.csv")
    fit_command = ("fit", "input.csv", "--target", "species")
    weighted_fit_command = (*fit_command, "--row-weight", "weight", *vizinho.fixed_options)
    cross_validated = vizinho.run_json(*weighted_fit_command, "--model", "model.knn")
    tested = vizinho.run_json(*weighted_fit_command, "--test", "input.csv")
    evaluated = vizinho.run_json("evaluate", "model.knn", "input.csv", "--row-weight", "weight")

    # The baseline predicts Gentoo, which has 124 rows of weight 9, and misclassifies the other 220.
    assert (
        cross_validated["baseline_error"] == tested["baseline_error"] == pytest.approx(220 / (220 + 9 * 124))
    )
    assert cross_validated["columns"][-1]["use"] == "set aside: row weight"
    assert evaluated["error"] == tested["error"]
    assert "--row-weight must be from 0" in vizinho.run_failing(*fit_command, "--row-weight", "body_mass_g")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e-12", "4e-12"], "2.5e-12"),
        (["22.0", "25.4"], "23.7"),
        (["22.0", "26.0"], "24.0"),
        (["39.1 mm", "39.5 mm"], "39.3 mm"),
        (["$1,000.50", "$2,000.00"], "$1,500.25"),
        (["-1.5", "-2.5"], "-2.0"),
        (["13.02.2020", "17.02.2020"], "15.02.2020"),
        (["2020/02/13 10:00", "2020/02/13 12:00"], "2020/02/13 11:00"),
        (["13 Nov 2007", "17 Nov 2007"], "15 Nov 2007"),
    ],
    ids=str,
)
def test_imputed_cell_has_the_notation_of_its_column(vizinho, cells, expected):
    pl.DataFrame({"x": [1.5, 2.5, 2.1], "y": [*cells, None]}).write_csv("input.csv")
    output = pl.read_csv(vizinho("impute", "input.csv").stdout.encode(), infer_schema=False)
    assert output["y"][2] == expected


def test_text_in_a_numeric_column_is_imputed_only_if_declared_missing(vizinho):
    fees = [*map(str, range(100, 4000, 50)), "included", "NA"]
    pl.DataFrame({"x": [index / 2 for index in range(len(fees))], "fee": fees}).write_csv("input.csv")
    default_lines = vizinho("impute", "input.csv").stdout.splitlines()
    declared_lines = vizinho("impute", "input.csv", "--missing", "included").stdout.splitlines()
    assert default_lines[-2:] == ["39.0,included,", "39.5,3850,fee"]
    assert declared_lines[-2] == "39.0,3850,fee"


def test_chained_commands_ignore_result_columns_and_keep_workbook_types(vizinho):
    table = read_table(vizinho.penguins).with_columns(
        day=pl.date("year", 1, 13), is_late=pl.col("year") > 2007
    )
    table.write_excel("input.xlsx")
    vizinho("impute", "input.xlsx", "-o", "filled.xlsx")
    assert "no cell to fill" in vizinho("impute", "filled.xlsx").stderr
    assert "imputed" not in vizinho("outliers", "filled.xlsx", "-o", "scored.xlsx").stderr
    assert pl.read_excel("scored.xlsx", columns=["day", "is_late"]).equals(table.select("day", "is_late"))


def test_impute_keeps_north_america(vizinho, data):
    path = data / "wild" / "drinks.csv"
    result = vizinho("impute", path, "-o", "output.csv")
    assert "There was no cell to fill" in result.stderr
    output = pl.read_csv("output.csv", infer_schema=False)
    assert output.drop("imputed").equals(pl.read_csv(path, infer_schema=False))
    assert output.filter(country="USA")["continent"].item() == "NA"


@pytest.mark.parametrize("output_format", ["csv", "parquet"])
def test_impute_changes_no_observed_cell(vizinho, output_format):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "fee": [*rng.integers(10, 80, 57).tolist(), *[1000] * 3],
            "balance": [*rng.integers(10, 80, 58).tolist(), *[-500] * 2],
            "price": [*[999] * 10, *rng.integers(20, 200, 50).tolist()],
            "lot": [10**18 + index % 3 for index in range(60)],
            "key": [10**19 + 7 * index**2 for index in range(60)],
        }
    ).cast(pl.String)
    for row_index, name in enumerate(["fee", "balance", "price", "lot"], start=20):
        table[row_index, name] = None
    table.write_csv("input.csv")
    vizinho("impute", "input.csv", "-o", f"output.{output_format}")

    if output_format == "csv":
        output = pl.read_csv("output.csv", infer_schema=False)
    else:
        output = pl.read_parquet("output.parquet").cast(pl.String)
    for column in table:
        assert output[column.name].filter(column.is_not_null()).equals(column.drop_nulls())
    assert output["imputed"].drop_nulls().to_list() == ["fee", "balance", "price", "lot"]
    assert output["lot"][23] in table["lot"].to_list()


def test_impute_fills_a_measurement_with_the_name_of_an_id(vizinho):
    index = np.random.default_rng(0).choice(500, 100, replace=False)
    pl.DataFrame({"air_quality_index": [None, *index[1:].tolist()], "ozone": index / 7}).write_csv(
        "input.csv"
    )
    output = pl.read_csv(vizinho("impute", "input.csv").stdout.encode())
    assert output["air_quality_index"][0] == pytest.approx(index[0], abs=15)


def test_impute_fills_categories_that_look_like_numbers_or_dates_with_a_category(vizinho, write_file):
    path = write_file(
        "x,version,month\n1.5,1.5,2024-01\n2.5,,\n3.5,2.5,2024-05\n9.5,2.5,2024-05\n9.6,1.5,2024-01\n"
    )
    result = vizinho("impute", path, "-k", 3, "--categorical", "version,month")
    assert result.stdout.splitlines()[2] == "2.5,2.5,2024-05,version|month"
