from datetime import date, datetime

import polars as pl
import pytest

from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.formats import delimited
from vizinho.files.reading import stream_file


def get_values(table):
    return table.values["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected_dtype", "expected"),
    [
        (["1", " 2 ", "NA", "-", "", "#DIV/0!", "NaN"], pl.Int64, [1, 2, None, None, None, None, None]),
        (["12.0", "1e2"], pl.Int64, [12, 100]),
        (["1.5", "inf", "nan"], pl.Float64, [1.5, float("inf"), None]),
        (["12,3%", "0", "100 %"], pl.Float64, [0.123, 0, 1]),
        (["1\u00a0234,5"], pl.Float64, [1234.5]),
        (["007", "12"], pl.String, ["007", "12"]),
        (["TRUE", "falso", "NA"], pl.Boolean, [True, False, None]),
        (["yes", "no", "Yes", "yes"], pl.String, ["yes", "no", "yes", "yes"]),
        (["2024-01-31", "?", ""], pl.Date, [date(2024, 1, 31), None, None]),
        (["2024-01-31", "2024-01-31 10:00"], pl.Datetime, [datetime(2024, 1, 31), datetime(2024, 1, 31, 10)]),
        (["None", "Na", "NA", " ? ", " "], pl.String, ["None", "Na", None, None, None]),
        (["+", "-"], pl.String, ["+", "-"]),
        ([" São\u00a0 Paulo", "SA\u0303O PAULO", "São Paulo"], pl.String, ["São Paulo"] * 3),
        (["NA", ""], pl.Float64, [None, None]),
        (["1,25,000", "12,34,56,789.50", "900"], pl.Float64, [125_000, 123_456_789.5, 900]),
        (["CHF 1\u2019234", "CHF 12\u2019345.5"], pl.Float64, [1234, 12_345.5]),
        (["\u20131.5", "2", "\u2013", "#SPILL!"], pl.Float64, [-1.5, 2, None, None]),
        (["\uff11\uff12", "\uff13\uff0e\uff15"], pl.Float64, [12, 3.5]),
        (["\uff12\uff10\uff12\uff14/1/31"], pl.Date, [date(2024, 1, 31)]),
        (["P1DT2H", "-PT1.5S", ""], pl.Float64, [93_600, -1.5, None]),
        (["2024-01-31", "9999-12-31"], pl.Date, [date(2024, 1, 31), date(9999, 12, 31)]),
        (["2001-02", "2001-03"], pl.Date, [date(2001, 2, 1), date(2001, 3, 1)]),
        (["1e20", "3"], pl.Float64, [1e20, 3]),
    ],
)
def test_inferred_dtype_and_values(read_column, cells, expected_dtype, expected):
    table = read_column(cells)
    assert table.values["x"].dtype == expected_dtype
    assert get_values(table) == expected
    assert table.notes == []


@pytest.mark.parametrize(
    "cells",
    [
        [f"{year}-{year % 100 + 1:02}" for year in range(2001, 2014)],
        ["2001-02", "2002-03"],
        ["2017.1/4", "2017.2/4", "2018.1/4"],
        ["008", "971", "356,064"],
    ],
)
def test_seasons_quarters_and_codes_are_text(read_column, cells):
    table = read_column(cells)
    assert get_values(table) == cells
    assert table.notes == []


@pytest.mark.parametrize(
    ("integers", "expected_dtype"),
    [
        ([2**53 + 1, 2**53, 7], pl.Int64),
        ([2**63 - 1, 2**63 - 2, -(2**63)], pl.Int64),
        ([2**64 - 1, 2**63, 0], pl.UInt64),
        ([2**63, -1], pl.String),
        ([10**20 + 1, 10**20 + 2, 3], pl.String),
        ([10**400 + 1, 10**400 + 2], pl.String),
    ],
)
@pytest.mark.parametrize("template", ["{}", " {}", "{:,}"])
def test_integers_of_any_length_are_exact(read_column, integers, expected_dtype, template):
    table = read_column([*map(template.format, integers), "NA"])
    assert table.values["x"].dtype == expected_dtype
    *values, missing_value = get_values(table)
    assert [int(str(value).replace(",", "")) for value in values] == integers
    assert missing_value is None
    assert table.numeric_cells == []


def test_long_integers_are_exact_across_batches(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    integers = [*range(300), *range(2**63 - 50, 2**63 + 50)]
    with stream_file(write_file("x\n" + "".join(f"{integer}\n" for integer in integers))) as stream:
        assert pl.concat(batch.values for batch in stream)["x"].to_list() == integers


def test_integers_beyond_64_bits_are_floats_on_request(read_column):
    assert get_values(read_column([10**25, 3], numeric=["x"])) == [1e25, 3]


def test_placeholder_text_among_numbers_becomes_null_with_note(read_column):
    table = read_column(["10", "20", "Incluso", "30", "Incluso"])
    assert get_values(table) == [10, 20, None, 30, None]
    assert table.columns[0].words == ["Incluso"]
    assert "2 other cells became missing, from row 4 on: 'Incluso'" in table.notes[0]


def test_invalid_date_becomes_null_with_note(read_column):
    table = read_column(["30/01/2024", "31/01/2024", "31/02/2024"])
    assert get_values(table)[2] is None
    assert "'31/02/2024'" in table.notes[0]


def test_frequent_text_among_small_integers_gives_text_with_note(read_column):
    cells = ["2", "3", "4", "5more"] * 3
    table = read_column(cells)
    assert get_values(table) == cells
    assert "'5more' (row 5). List it in numeric" in table.notes[0]
    assert get_values(read_column(cells, numeric=["x"])) == [2, 3, 4, None] * 3


def test_many_distinct_texts_among_numbers_are_values(read_column):
    cells = [str(code) for code in range(200, 450)] + [f"1-{code}" for code in range(600, 625)]
    table = read_column(cells)
    assert get_values(table) == cells
    assert "was read as text" in table.notes[0]


def test_numeric_and_categorical_options_override_inference(read_column):
    assert get_values(read_column(["007", "12"], numeric=["x"])) == [7, 12]
    assert get_values(read_column(["1.50", "true", "3.750"], categorical=["x"])) == ["1.50", "true", "3.750"]
    with pytest.raises(TableError, match=r"must hold numbers, but it has 'red' \(row 2\)"):
        read_column(["red", "blue"], numeric=["x"])


@pytest.mark.parametrize("cells", [["R$ 5", "US$ 5"], ["2 kg", "500 g"], ["50%", "0.5"]])
def test_mixed_units_raise(read_column, cells):
    with pytest.raises(TableError, match=r"mixes units: .* \(row 2\) and .* \(row 3\)"):
        read_column(cells)


def test_unit_different_from_training_raises(read_column):
    training_columns = read_column(["3750 g", "4000"]).columns
    assert get_values(read_column(["3800"], like=training_columns)) == [3800]
    with pytest.raises(TableError, match=r"'4 kg' \(row 2\), but training had g"):
        read_column(["4 kg"], like=training_columns)


@pytest.mark.parametrize(
    ("training_cells", "cell", "expected"),
    [
        (["10%", "90%"], "45", 0.45),
        (["10%", "90%"], "0.45", 0.45),
        (["10", "90"], "45%", 45),
        (["0", "90"], "45%", 45),
        (["0", "0.9"], "2%", 0.02),
    ],
)
def test_percentages_use_training_scale(read_column, training_cells, cell, expected):
    table = read_column([cell], like=read_column(training_cells).columns)
    assert get_values(table) == [expected]
    assert "percent sign" in table.notes[0]


def test_numeric_training_column_determines_kind(read_column):
    training_columns = read_column(["10", "20", "Incluso"]).columns
    assert get_values(read_column(["incluso"], like=training_columns)) == [None]
    assert get_values(read_column(["007"], like=training_columns)) == [7]
    assert get_values(read_column([""], like=training_columns)) == [None]
    with pytest.raises(TableError, match=r"as it did in training, but it has 'heavy' \(row 2\)"):
        read_column(["heavy"], like=training_columns)


def test_date_training_column_determines_kind(read_column):
    training_columns = [Column("x", ColumnKind.DATE)]
    assert read_column([""], like=training_columns).values["x"].dtype == pl.Date
    with pytest.raises(TableError, match=r"must hold dates.*'2024'"):
        read_column(["2024"], like=training_columns)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("3+", 3), ("10 ou mais", 10), ("<5", 4), ("> 12", 13), ("≥7", 7), ("5 or more", 5), ("<0.5", 0.5)],
)
def test_bounds_among_numbers_are_numbers(read_column, cell, expected):
    table = read_column(["1", cell, "2", cell, "NA"], encoding="utf-8")
    assert get_values(table) == [1, expected, 2, expected, None]
    assert "open-ended values" in table.notes[0]


def test_bounds_without_other_numbers_are_text(read_column):
    cells = ["<30", ">30", "<30", "NO"]
    assert get_values(read_column(cells)) == cells
