import pytest

from vizinho.files.errors import TableError
from vizinho.files.formats import delimited
from vizinho.files.reading import read_file

CONTENT = 'name,age,pay\nAna,31,\n"Reis, Bia",60,5.1\n'


@pytest.mark.parametrize("last_row", ["Caio,3", "Caio,3\n", "Cai", "Caio,", '5" disk,3'])
@pytest.mark.parametrize("block_bytes", [16, 2**20])
def test_last_row_cut_short_is_reported(read_content, monkeypatch, last_row, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    table = read_content(CONTENT + last_row)
    assert table.values.height == 3
    (note,) = table.notes
    assert "row 4 has fewer cells than the header, so" in note


def test_short_rows_are_counted(read_content):
    (note,) = read_content(CONTENT + "Caio,3\n\nDora,4\nEva,50,2.5\n").notes
    assert "row 4 has fewer cells than the header (2 rows do)" in note


@pytest.mark.parametrize(
    "content",
    [CONTENT + "Caio,,", CONTENT.replace("\n", "\r\n"), CONTENT.replace("pay", "pay,,"), CONTENT + "\n\n"],
)
def test_empty_cells_are_not_reported(read_content, content):
    assert read_content(content).notes == []


def test_extra_cell_in_last_row_raises(read_content):
    with pytest.raises(TableError, match="row 4 has 4 cells"):
        read_content(CONTENT + "Caio,30,5,0\n")


def test_whitespace_table_between_prose(read_content):
    content = (
        "Station report\nValues were measured at noon, and are provisional.\n"
        "year  rain  sun\n      mm  hours\n2001  8.5  30\n2002  7.5  41\n2003  9.5  22  Not final\n"
        "2004  6.5  35\n2005  6.0  31\n"
    )
    content += "".join(f"{year}  5.5  30\n" for year in range(2006, 2031))
    content += "Source: the national weather service\n"
    values = read_content(content).values
    assert values.columns == ["year", "rain", "sun", "column_4"]
    assert values.row(2) == (2003, 9.5, 22, "Not final")
    assert values.height == 30


def test_space_inside_cell_is_not_a_remark(read_content):
    with pytest.raises(TableError, match="row 4 has 3 cells"):
        read_content("city n\nRecife 1\nNatal 2\nSao Paulo 3\n", separator=" ")


def test_published_text_below_prose(data):
    path = data / "wild" / "heathrowdata.txt"
    expected_rows = [line.split() for line in path.read_text().splitlines()[7:]]
    values = read_file(path).values
    assert values.columns[:7] == ["yyyy", "mm", "tmax", "tmin", "af", "rain", "sun"]
    assert values["tmax"].to_list() == [float(row[2]) for row in expected_rows]
