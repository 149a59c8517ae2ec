from datetime import date

import pytest

from vizinho.files.column import Column


def format_dates(years):
    return [f"25/11/{year % 100:02}" for year in years]


@pytest.mark.parametrize(
    "years",
    [
        [1959, 1975],
        [1959],
        [1925, 1931, 1944, 1958, 1991, 1999],
        [1945, 2005],
        [1948, 1975, 2012],
        [1935, 1959, 1975, 2005, 2022],
        [1998, 2024, 2029],
        [1928, 1933, 1948, 1959],
        list(range(1920, 2006)),
        list(range(1999, 2036)),
        [2024, 2026, 2028, 2030],
    ],
)
def test_two_digit_years_keep_close_years_together(read_column, years):
    table = read_column(format_dates(years))
    assert table.values["x"].to_list() == [date(year, 11, 25) for year in years]
    assert table.columns[0].low == (date(years[0], 11, 25) - date(1970, 1, 1)).total_seconds()

    training_columns = [Column.from_json(column.to_json()) for column in table.columns]
    for year in (years[0], years[-1]):
        assert read_column(format_dates([year]), like=training_columns).values[0, "x"].year == year


@pytest.mark.parametrize(("training_years", "year"), [([2020, 2029], 2031), ([1931, 1960], 1925)])
def test_later_file_takes_the_century_of_training(read_column, training_years, year):
    training_columns = read_column([f"{training_year}-01-01" for training_year in training_years]).columns
    assert read_column(format_dates([year]), like=training_columns).values[0, "x"].year == year


def test_only_an_ambiguous_century_gives_a_note(read_column):
    assert read_column(format_dates([1959, 1975])).notes == []
    (note,) = read_column(format_dates([1931, 1935])).notes
    assert "read as 1931 to 1935" in note
