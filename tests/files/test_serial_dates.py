import io
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from vizinho.files.cell_format import format_like_cells
from vizinho.files.errors import TableError
from vizinho.files.reading import read_file
from vizinho.files.writing import write_table

#: Excel shows 45292 as 1 January 2024.
SERIALS = list(range(45292, 45304))
DATES = [date(2024, 1, 1) + timedelta(days=index) for index in range(12)]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_serial_numbers_are_dates_where_training_had_dates(read_column, tmp_path, suffix):
    training_columns = read_column(DATES).columns[:1]
    path = tmp_path / f"query.{suffix}"
    write_table(pl.DataFrame({"x": [*SERIALS, None], "y": range(13)}), path)
    table = read_file(path, like=training_columns)
    assert table.values["x"].to_list() == [*DATES, None]
    assert (table.columns[0].low, table.columns[0].high) == (
        training_columns[0].low,
        training_columns[0].high,
    )
    (note,) = table.notes
    assert "serial numbers, from 2024-01-01 to 2024-01-12" in note


@pytest.mark.parametrize("cells", [["45292.04167", "45293.5"], ["45292,0416666667", "45293,5"]])
def test_fraction_is_the_time_of_day(read_column, cells):
    values = read_column(cells, date_order={"x": "dmy"}).values
    assert values["x"].to_list() == [datetime(2024, 1, 1, 1), datetime(2024, 1, 2, 12)]


def test_serial_numbers_among_dates_are_dates(read_column):
    assert read_column(["2024-01-01", "45293", "2024-01-03", "NA"]).values["x"].to_list() == [
        *DATES[:3],
        None,
    ]


@pytest.mark.parametrize("cell", ["2024", "202401", "20240101", "R$ 45292", "-45292", "45.292", "inf"])
def test_other_numbers_are_not_dates(read_column, cell):
    with pytest.raises(TableError, match="must hold dates"):
        read_column([cell], like=read_column(DATES).columns[:1])


@pytest.mark.parametrize(
    ("name", "numbers"), [("when", SERIALS), ("Order Date", SERIALS[:2]), ("birth", [9000, 31000])]
)
def test_possible_serial_numbers_are_kept_with_note(name, numbers):
    content = pl.DataFrame({name: numbers}).write_csv()
    table = read_file(io.StringIO(content))
    assert table.values[name].to_list() == numbers
    (note,) = table.notes
    assert f"serial numbers. If so, give date_order={{'{name}': 'dmy'}}" in note
    assert read_file(io.StringIO(content), numeric=[name]).notes == []
    assert read_file(io.StringIO(content), date_order={name: "dmy"}).values[name].dtype == pl.Date


@pytest.mark.parametrize("salaries", [[41000, 45292, 48000], range(30000, 90000, 2500)])
def test_other_quantities_give_no_note(read_column, salaries):
    table = read_column(salaries, date_order="dmy")
    assert table.values["x"].to_list() == list(salaries)
    assert table.notes == []


def test_new_dates_are_serial_numbers_in_a_column_of_integers(tmp_path):
    write_table(pl.DataFrame({"x": SERIALS}), tmp_path / "table.parquet")
    table = read_file(tmp_path / "table.parquet", date_order={"x": "dmy"})
    cells = format_like_cells(
        pl.Series(DATES[:2]), table.values["x"], table.cells["x"], table.columns[0], "."
    )
    assert cells.to_list() == SERIALS[:2]


def test_code_far_from_the_written_dates_is_no_date(read_column):
    dates = [f"2020-01-{day:02}" for day in range(1, 29)]
    assert read_column([*dates, *dates, "99999"]).values["x"][-1] is None
