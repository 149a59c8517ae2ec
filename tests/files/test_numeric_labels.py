import polars as pl
import pytest

from vizinho.files.formats import delimited
from vizinho.files.reading import read_file, stream_file
from vizinho.files.writing import write_table


@pytest.mark.parametrize(
    ("cells", "other_cells", "expected"),
    [
        (["1.10", "1.1"], [1, 2], ["1.10", "1.1"]),
        (["1.10", "1.1"], ["a", "b"], ["1.10", "1.1"]),
        (["12", "13"], [1, 2], ["12", "13"]),
        (["12", "13"], ["a", "b"], [12, 13]),
        (["1.25", "2.50"], [True, False], [1.25, 2.5]),
        (["998 CC", "1086 CC"], [1, 2], [998, 1086]),
        (["1.234,5", "2,5"], [1, 2], [1234.5, 2.5]),
        ([str(10**18 + 1), str(10**18 + 2)], [1, 2], [10**18 + 1, 10**18 + 2]),
    ],
)
def test_text_cells_stay_text_if_they_could_have_been_numbers(tmp_path, cells, other_cells, expected):
    path = tmp_path / "table.xlsx"
    write_table(pl.DataFrame({"x": cells, "y": other_cells}), path)
    assert read_file(path).values["x"].to_list() == expected


def test_numbers_stored_as_text_name_the_option(tmp_path):
    path = tmp_path / "table.xlsx"
    numbers = [index / 4 for index in range(4)]
    write_table(pl.DataFrame({"x": map(str, numbers), "y": numbers[::-1]}), path)
    (note,) = read_file(path).notes
    assert "stores its numbers as text. To read them as numbers, list it in numeric" in note
    assert read_file(path, numeric=["x"]).values["x"].to_list() == numbers


def test_versions_in_a_text_file_stay_distinct(read_column):
    cells = ["1.1", "1.9", "1.10", "2", "1.11", "1.1"]
    table = read_column(cells)
    assert table.values["x"].to_list() == cells
    (note,) = table.notes
    assert "'1.1', '1.10', so it was read as text" in note
    assert read_column(["1.10"], like=table.columns).values["x"].to_list() == ["1.10"]
    assert read_column(cells, numeric=["x"]).values["x"].to_list() == list(map(float, cells))


def test_one_padded_measurement_is_no_version(read_column):
    cells = [f"{tenths / 10:.1f}" for tenths in range(43, 80)] + ["5.10"]
    assert read_column(cells).values["x"].to_list() == list(map(float, cells))


def test_many_versions_stay_distinct(read_column):
    cells = [f"{major}.{minor}" for major in range(1, 9) for minor in range(15)]
    assert read_column([*cells, "NA"]).values["x"].to_list() == [*cells, None]


def test_number_that_is_written_in_two_ways_names_the_option(read_column):
    table = read_column(["2.5", "3.75", "2.50", "4.05"])
    assert table.values["x"].to_list() == [2.5, 3.75, 2.5, 4.05]
    (note,) = table.notes
    assert "read as one number. If they are codes, list it in categorical" in note


@pytest.mark.parametrize(
    "cells", [["1.10", "1.20", "1.25"], ["0", "0.0", "0.00", "1.5"], ["1.1", "1.2", "1.1"]]
)
def test_numbers_without_equal_fractions_give_no_note(read_column, cells):
    table = read_column(cells)
    assert table.values["x"].to_list() == list(map(float, cells))
    assert table.notes == []


def test_published_measurements_with_inconsistent_padding_give_no_note(data):
    assert not any("acceleration" in note for note in read_file(data / "wild" / "Auto.data").notes)


def test_versions_are_compared_across_batches(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    cells = ["1.1"] * 300 + ["1.9", "1.10", "1.11"] * 100
    with stream_file(write_file("\n".join(["x", *cells]))) as stream:
        assert pl.concat(batch.values for batch in stream)["x"].to_list() == cells
