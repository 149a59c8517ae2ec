import re

import pytest

from vizinho.files.errors import TableError

DATA_ROWS = "Ana,31,8.5\nBia,60,5.1\nCaio,30,5.0\n"
CONTENT = "name,age,pay\n" + DATA_ROWS
EXPECTED = {"name": ["Ana", "Bia", "Caio"], "age": [31, 60, 30], "pay": [8.5, 5.1, 5.0]}


def get_values(table):
    return table.values.to_dict(as_series=False)


@pytest.mark.parametrize(
    "content",
    [
        "Staff\n\n" + CONTENT,
        "Staff,,\n,,\n" + CONTENT,
        "Staff, by name\n" + CONTENT,
        "Region:,NE\nLatitude:,-8.05\n" * 6 + CONTENT,
        ",Measures,\n" + CONTENT,
        CONTENT.replace("\n", ",\n"),
        CONTENT.replace("\n", "\n \n,,\n"),
        "\n" + "".join(f",{line}\n" for line in CONTENT.splitlines()),
        ",name,age,pay\n0,Ana,31,8.5\n1,Bia,60,5.1\n3,Caio,30,5.0\n",
        "Unnamed: 0,name,age,pay\n0,Ana,31,8.5\n1,Bia,60,5.1\n2,Caio,30,5.0\n",
        " name , age,pay \n" + DATA_ROWS,
        "name,age,pay,\nAna,31,8.5,1.0\nBia,60,5.1,2.0\nCaio,30,5.0,3.0\n",
    ],
)
def test_titles_padding_and_index_columns_are_ignored(read_content, content):
    table = read_content(content)
    assert get_values(table) == EXPECTED
    assert table.notes == []


@pytest.mark.parametrize(
    ("content", "dropped_rows"),
    [
        (CONTENT + "Total,121,18.6\n", [5]),
        (CONTENT + "TOTAL GERAL,-,18.6\n\nFonte: IBGE\n", [5, 7]),
        ("name,age,pay\n,years,R$\n" + DATA_ROWS, [2]),
        ("name,age,pay\n----,---,---\n" + DATA_ROWS, [2]),
    ],
)
def test_units_totals_and_footnotes_are_dropped_with_note(read_content, content, dropped_rows):
    table = read_content(content)
    assert get_values(table) == EXPECTED
    assert [int(re.search(r": row (\d+) was left out", note)[1]) for note in table.notes] == dropped_rows


@pytest.mark.parametrize(
    "footer", ["Source: IBGE, 2020\nRevised\n", "Source: a survey\nSome rows were revised\n"]
)
def test_text_below_footnote_is_dropped(read_content, footer):
    table = read_content("x,y,name\n1.5,2,a b\n2.5,3,c\nTotal,5,\n" + footer)
    assert get_values(table) == {"x": [1.5, 2.5], "y": [2, 3], "name": ["a b", "c"]}


def test_data_rows_that_resemble_units_or_footers_are_preserved(read_content):
    assert get_values(read_content("sex,n\nM,1\nTotal,3\nM,2\nTotal,5\n"))["n"] == [1, 3, 2, 5]
    assert get_values(read_content("name,age,pay\nZé,unknown,NA\n" + DATA_ROWS))["age"] == [None, 31, 60, 30]
    assert get_values(read_content(CONTENT + "Zé\n"))["name"][-1] == "Zé"
    assert read_content("name,a,b\nA,1,2\nB,2,2\nSoma,3,4\nC,,\nD,,\n").values.height == 5


def test_metadata_as_wide_as_table_is_ignored(read_content):
    table = read_content("Exported by,Ana\n\nx,y\n1,a\n2,b\n")
    assert get_values(table) == {"x": [1, 2], "y": ["a", "b"]}


def test_empty_and_duplicate_names_are_replaced(read_content):
    table = read_content(",a,,a\nMazda,1,2,3\nFiat,4,5,6\n")
    assert table.values.columns == ["column_1", "a", "column_3", "a_4"]
    assert table.values.height == 2
    assert "'a' repeats" in table.notes[0]


def test_row_numbers_match_spreadsheet(read_content):
    assert read_content('Title\n\nx,y\n1,"a\nb"\n\n2,c\n').rows.to_list() == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty"), (" \n,,\n", "empty"), ("a,b\n", "no rows"), ("a,b\n,\n", "no rows")],
)
def test_file_without_data_raises(read_content, content, message):
    with pytest.raises(TableError, match=message):
        read_content(content)
