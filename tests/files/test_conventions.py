from datetime import UTC, date, datetime

import pytest

from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError


def get_values(table):
    return table.values["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.750", "0.5"], [3.75, 0.5]),
        (["3.750", "1,5"], [3750, 1.5]),
        (["3.750", "1.000.000"], [3750, 1_000_000]),
        (["R$8,000", "R$820"], [8000, 820]),
        (["R$ 8.000,00", "R$ 820,00"], [8000, 820]),
        (["R$ 5,499", "R$ 5,5"], [5.499, 5.5]),
    ],
)
def test_decimal_separator_is_inferred_from_same_column(read_column, cells, expected):
    assert get_values(read_column(cells)) == expected


def test_decimal_separator_is_inferred_from_last_row(read_column):
    assert get_values(read_column(["3.750"] * 5000 + ["1,5"]))[0] == 3750


def test_decimal_separator_is_inferred_from_other_columns(read_content):
    assert get_values(read_content("x;z\n3.750;1,5\n")) == [3750]
    assert get_values(read_content("x;z\n3.750;1.5\n")) == [3.75]


@pytest.mark.parametrize("cells", [["3.750"], ["R$ 8,000", "R$ 9,500"], ["0", "1.250"]])
def test_ambiguous_decimal_separator_raises(read_column, cells):
    with pytest.raises(TableError, match=r"table\.csv: column 'x' has '.*' \(row \d\).*Set decimal to"):
        read_column(cells)


def test_digit_grouping_that_conflicts_with_other_columns_raises(read_content):
    with pytest.raises(TableError, match=r"'3\.750' \(row 3\)"):
        read_content("x,z\n3800,39.1\n3.750,40.2\n")


def test_decimal_option_applies_only_to_ambiguous_columns(read_content):
    content = "x;z;w\n3.750;1.5;2,5\n"
    assert read_content(content, decimal=",").values.row(0) == (3750, 1.5, 2.5)
    assert read_content(content, decimal={"X": "."}).values.row(0) == (3.75, 1.5, 2.5)


def test_comma_separated_file_defaults_to_decimal_point_with_note(read_content):
    table = read_content("x,y\n1.234,a\n")
    assert get_values(table) == [1.234]
    assert "'1.234' (row 2)" in table.notes[0]


def test_both_decimal_separators_in_one_column_raise(read_column):
    with pytest.raises(TableError, match=r"'1\.5' \(row 2\) and '2,5' \(row 3\)"):
        read_column(["1.5", "2,5"])


@pytest.mark.parametrize(("low", "high", "expected"), [(2700, 6300, 3750), (2.7, 6.3, 3.75), (-90, 90, 3.75)])
@pytest.mark.parametrize("cell", ["3.750", "3,750"])
def test_decimal_separator_is_inferred_from_training_range(read_column, cell, low, high, expected):
    training_columns = [Column("x", ColumnKind.NUMBER, low=low, high=high)]
    assert get_values(read_column([cell], like=training_columns)) == [expected]


def test_training_range_that_includes_both_interpretations_raises(read_column):
    with pytest.raises(TableError, match="Set decimal"):
        read_column(["3.750"], like=[Column("x", ColumnKind.NUMBER, low=0, high=9000)])


def test_integer_training_column_implies_thousands_separator(read_column):
    training_columns = read_column(["0", "99999"]).columns
    assert get_values(read_column(["2.174"], like=training_columns)) == [2174]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;z\n01/02/2026;a\n13/02/2026;a\n", {}, date(2026, 2, 1)),
        ("x;z\n01/02/2026;a\n02/13/2026;a\n", {}, date(2026, 1, 2)),
        ("x;z\n01/02/2026;a\n", {"date_order": "mdy"}, date(2026, 1, 2)),
        ("x;z\n02/02/2026;a\n", {}, date(2026, 2, 2)),
        ("x;z\n01/02/2026;31/12/2025\n", {}, date(2026, 2, 1)),
    ],
)
def test_date_order_is_resolved(read_content, content, options, expected):
    assert get_values(read_content(content, **options))[0] == expected


def test_ambiguous_date_order_raises(read_column):
    with pytest.raises(TableError, match=r"column 'x' has '01/02/2026' \(row 2\).*Set date_order"):
        read_column(["01/02/2026"])


def test_both_date_orders_in_one_column_raise(read_column):
    with pytest.raises(TableError, match=r"'13/02/2026' \(row 2\).*'02/13/2026' \(row 3\)"):
        read_column(["13/02/2026", "02/13/2026"])


@pytest.mark.parametrize("cell", ["01/02/2026", "02/01/2026"])
def test_date_order_is_inferred_from_training_range(read_column, cell):
    start = datetime(2026, 1, 20, tzinfo=UTC).timestamp()
    end = datetime(2026, 2, 20, tzinfo=UTC).timestamp()
    training_columns = [Column("x", ColumnKind.DATE, low=start, high=end)]
    assert get_values(read_column([cell], like=training_columns)) == [date(2026, 2, 1)]


def test_date_just_after_training_range_is_not_moved_into_it(read_column):
    iso_columns = read_column(["2026-01-01", "2026-01-31"]).columns
    with pytest.raises(TableError, match="Set date_order"):
        read_column(["01/02/2026"], like=iso_columns)

    day_first_columns = read_column(["01/01/2026", "31/01/2026"]).columns
    table = read_column(["01/02/2026"], like=day_first_columns)
    assert get_values(table) == [date(2026, 2, 1)]
    assert "as in training" in table.notes[0]
