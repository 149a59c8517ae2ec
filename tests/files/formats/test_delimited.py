import csv
import io
import random

import pytest

from vizinho.files.errors import TableError
from vizinho.files.formats import delimited

CONTENT = "cidade,preço\nSão Paulo,1.5\nBelém,2\n"
EXPECTED = {"cidade": ["São Paulo", "Belém"], "preço": [1.5, 2]}


def format_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CONTENT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "cp1252", "utf-16")),
        ("\ufeff" + CONTENT).encode("utf-16-be"),
        *(CONTENT.replace("\n", terminator) for terminator in ("\r\n", "\r")),
        *(CONTENT.replace(",", separator).replace(".", ",") for separator in ";\t|"),
        CONTENT.replace(",", ", "),
        CONTENT.strip(),
        "sep=~\n" + CONTENT.replace(",", "~"),
        '"cidade", "preço"\n"São Paulo", "1.5"\n"Belém", "2"\n',
    ],
)
def test_encoding_and_dialect_are_detected(read_content, content):
    assert read_content(content).values.to_dict(as_series=False) == EXPECTED


def test_encoding_is_detected_after_long_ascii_prefix(read_content):
    content = "x,y\n" + "some words of padding,1\n" * 50_000 + "ação,2\n"
    assert read_content(content.encode("cp1252")).values["x"][-1] == "ação"


def test_explicit_encoding_and_separator(read_content):
    table = read_content("имя:n\nШильд:1\n".encode("cp1251"), encoding="cp1251", separator=":")
    assert table.values.rows(named=True) == [{"имя": "Шильд", "n": 1}]


def test_single_column(read_content):
    assert read_content("x\n1,5\n2\n").values["x"].to_list() == [1.5, 2]
    assert read_content("x\nred\nblue\n").values["x"].to_list() == ["red", "blue"]


def test_first_cell_with_zlib_signature_is_text(read_content):
    assert read_content("x,y\nx^2,1\n").values.rows() == [("x^2", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(
            "x,y\n1,a\n2,5,b\n3,c\n",
            "row 3 has 3 cells and the header has 2, so 'b' is in no column",
            id="extra_cell",
        ),
        pytest.param('x,y\n1,a\n2,"b\n3,c\n', "row 3 has a quote that is not closed", id="unclosed_quote"),
        pytest.param(
            "x,y\n" + "1,a\n" * 300 + '2,"b\n3,c\n',
            "row 302 has a quote that is not closed",
            id="unclosed_quote_after_sample",
        ),
        pytest.param(
            "x,y\n" + "1,a\n" * 300 + "2," + "b" * 200_000 + "\n",
            r"column 'y' .*131,072 characters in row 302",
            id="long_cell",
        ),
        pytest.param(
            ",".join(["x"] * 50_001) + "\n", "50,001 columns, and the limit is 50,000", id="wide_table"
        ),
        pytest.param(b"x" * (17 * 2**20), "line of more than 16 MiB", id="long_line"),
        pytest.param(bytes(range(256)) * 9, "not UTF-8, UTF-16 or cp1252 text", id="invalid_encoding"),
        pytest.param(b"\x00\x00\x01\x00abc", "not a text, XLSX or Parquet table", id="binary"),
    ],
)
def test_invalid_content_raises(read_content, content, message):
    with pytest.raises(TableError, match=message):
        read_content(content)


@pytest.mark.parametrize("block_bytes", [37, 1000, 2**20])
@pytest.mark.parametrize("has_unescaped_quote", [False, True])
def test_cells_do_not_depend_on_block_size(read_content, monkeypatch, block_bytes, has_unescaped_quote):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    rng = random.Random(block_bytes)

    def generate_cell():
        return "w" + "".join(rng.choices('ab,"\né', k=rng.randint(0, 6)))

    first_rows = [(generate_cell(), generate_cell()) for _ in range(75)]
    last_rows = [(generate_cell(), generate_cell()) for _ in range(75)]
    content = "x,y\n" + format_csv(first_rows)
    expected = list(first_rows)
    if has_unescaped_quote:
        # This row makes the reader fall back from polars to the csv module.
        content += '5" disk,x\n'
        expected.append(('5" disk', "x"))
    content += format_csv(last_rows)
    expected += last_rows

    table = read_content(content)
    assert table.cells.rows() == expected
    assert table.rows.to_list() == list(range(2, len(expected) + 2))
