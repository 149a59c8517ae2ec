import gzip
import io
import sys
import zipfile

import pytest

from vizinho import read_table
from vizinho.files import limits
from vizinho.files.errors import TableError

CONTENT = "x,y\n1,é\n"


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_streams_paths_and_standard_input(write_file, monkeypatch):
    compressed_content = gzip.compress(CONTENT.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(compressed_content)))
    sources = [
        io.StringIO(CONTENT),
        io.BytesIO(CONTENT.encode()),
        write_file(compressed_content),
        str(write_file(CONTENT, "[a]*")),
        "-",
    ]
    for source in sources:
        assert read_table(source).rows() == [(1, "é")]


def test_missing_file_raises(tmp_path):
    with pytest.raises(TableError, match=r"absent\.csv: it cannot be read \(No such file"):
        read_table(tmp_path / "absent.csv")


def test_truncated_gzip_raises(read_content):
    with pytest.raises(TableError, match="gzip data is corrupt"):
        read_content(gzip.compress(CONTENT.encode())[:-9])


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda content: make_zip({"table": content})], ids=["gzip", "zip"]
)
def test_excessive_compression_ratio_raises(read_content, monkeypatch, compress):
    monkeypatch.setattr(limits, "MAX_UNCHECKED_BYTES", 2**20)
    with pytest.raises(TableError, match="decompresses to more than 200 times its size"):
        read_content(compress(b"0\n" * 2**21))


@pytest.mark.parametrize(
    "other_members", [{}, {"data/": "", "__MACOSX/data/._table.csv": "\0", "README.txt": "About"}]
)
def test_zip_with_one_table(read_content, other_members):
    content = make_zip({"data/table.csv": CONTENT} | other_members)
    assert read_content(content).values.rows() == [(1, "é")]


def test_zip_with_several_tables_raises(read_content):
    with pytest.raises(TableError, match=r"one table, but has 'data/first.csv', 'second.csv'"):
        read_content(make_zip({"data/first.csv": CONTENT, "second.csv": CONTENT}))


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (b"<stata_dta><header>", "Stata"),
        (b"$FL2@(#) IBM SPSS", "SPSS"),
        (b"ARROW1\0\0", "Feather"),
        (b'[{"a": 1}]', "JSON"),
        (b'{"a": 1}\n{"a": 2}', "JSON"),
        (b"\x89PNG\r\n", "PNG"),
        pytest.param(gzip.compress(b"X\n\0\0\0\3"), "R data", id="rds"),
        pytest.param(make_zip({"word/document.xml": ""}), "Word", id="docx"),
    ],
)
def test_unsupported_format_is_named_in_error(read_content, content, format_name):
    with pytest.raises(TableError, match=f"{format_name}.*Save"):
        read_content(content)
