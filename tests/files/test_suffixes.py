import re

import polars as pl
import pytest

from vizinho.files.errors import TableError
from vizinho.files.formats import delimited
from vizinho.files.reading import read_file, stream_file


def get_values(table):
    return table.values["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected", "expected_unit"),
    [
        (["998 CC", "1086CC", "NA", "1396 CC", "0"], [998, 1086, None, 1396, 0], "CC"),
        (["20,3 km/l", "1.022,5 km/l"], [20.3, 1022.5], "km/l"),
        (["1 year", "2 years", "-3 years"], [1, 2, -3], "years"),
        (["5 s", "10 s"], [5, 10], "s"),
    ],
)
def test_word_that_the_column_shares_is_a_unit(read_column, cells, expected, expected_unit):
    table = read_column(cells)
    assert get_values(table) == expected
    assert table.columns[0].unit == expected_unit
    assert table.notes == []


@pytest.mark.parametrize(
    "cells",
    [
        ["4G", "5G", "3G"],
        ["9th", "10th", "11th"],
        ["9 am", "10 am", "1 pm"],
        ["0000 UTC", "0100 UTC", "1200 UTC"],
        ["12 Oak", "3 Elm", "7 Main"],
        ["1", "2b", "3c", "2b", "3c"],
        [f"{index} {'x' * index}" for index in range(1, 13)] + [f"1 {'y' * index}" for index in range(1, 13)],
    ],
)
def test_codes_and_names_that_start_with_a_number_are_text(read_column, cells):
    table = read_column(cells)
    assert get_values(table) == cells
    assert table.notes == []


def test_mixed_units_are_text_unless_numbers_are_requested(read_column):
    cells = ["4.55 Lakh"] * 20 + ["1.2 Cr"]
    table = read_column(cells)
    assert get_values(table) == cells
    assert re.search(
        r"mixes units: '4.55 Lakh' \(row 2\) and '1.2 Cr' \(row 22\).* in numeric", table.notes[0]
    )
    assert get_values(read_column(cells, numeric=["x"])) == [4.55] * 20 + [None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["2 million", "3 million", "5 million", "900000"],
            ["2 million", "3 million", "5 million", "900000"],
        ),
        (["6 months", "9 months", "2", "3"], ["6 months", "9 months", "2", "3"]),
        (["3 bn", "500", "900", "700"], [None, 500, 900, 700]),
    ],
)
def test_word_is_not_removed_beside_numbers_that_lack_it(read_column, cells, expected):
    assert get_values(read_column(cells)) == expected
    assert get_values(read_column(cells, numeric=["x"]))[0] is None


def test_word_is_no_unit_if_training_had_none(read_column):
    with pytest.raises(TableError, match="must hold numbers"):
        read_column(["2 million"], like=read_column(["900000", "800000"]).columns)


def test_later_file_must_have_the_training_unit(read_column):
    training_columns = read_column(["1 year", "2 years", "3 years"]).columns
    assert get_values(read_column(["1 year", "2", "3"], like=training_columns)) == [1, 2, 3]
    with pytest.raises(TableError, match=r"'2 months'.*but training had years"):
        read_column(["2 months"], like=training_columns)


def test_text_that_was_missing_in_training_stays_missing(read_column):
    training_columns = read_column([*range(20, 40), "5 approx"]).columns
    assert get_values(read_column(["5 approx"], like=training_columns)) == [None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["8.9*", "126.4#", "7"], [8.9, 126.4, 7]),
        (["12p", "13 e", ":", ": c"], [12, 13, None, None]),
    ],
)
def test_flags_are_removed_with_a_note(read_column, cells, expected):
    table = read_column(cells)
    assert get_values(table) == expected
    assert f"with a flag, such as '{cells[0]}' (row 2)" in table.notes[0]
    assert get_values(read_column(cells[:1], like=table.columns)) == expected[:1]


def test_units_do_not_depend_on_batches(write_file, monkeypatch):
    path = write_file("x,y\n" + "".join(f"{index} bhp,{index}\n" for index in range(300)) + "null bhp,1*\n")
    expected = read_file(path)
    assert expected.columns[0].words == ["null bhp"]

    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    with stream_file(path) as stream:
        assert stream.columns == expected.columns
        assert pl.concat(batch.values for batch in stream).equals(expected.values)


def test_used_cars_have_numeric_engines(data):
    table = read_file(data / "wild" / "used_cars.xlsx")
    for name in ("Engine", "Power"):
        assert table.values[name].to_list() == [float(cell.split()[0]) for cell in table.cells[name]]


def test_eurostat_table_is_numeric(data):
    path = data / "wild" / "tps00001.tsv"
    rows = [line.split("\t")[1:] for line in path.read_text().splitlines()[1:]]
    expected = [tuple(None if ":" in cell else int(cell.strip(" p")) for cell in row) for row in rows]
    assert read_file(path).values[:, 1:].rows() == expected
