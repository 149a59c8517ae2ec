import io

import pytest

from vizinho.files.errors import TableError
from vizinho.files.formats import encoding
from vizinho.files.reading import read_file, stream_file

PORTUGUESE = "cidade,preço\nSão Paulo,1.5\nBelém,2\nGoiânia,3\n"
RUSSIAN = "город,цена\nМосква,1.5\nКазань,2\nСамара,3\n"  # noqa: RUF001
CHINESE = "城市,价格\n北京,1.5\n上海,2\n广州,3\n"


@pytest.mark.parametrize("name", ["utf-8", "utf-16", "cp1252"])
def test_detected_encoding_is_recorded(write_file, name):
    path = write_file(PORTUGUESE.encode(name))
    assert read_file(path).encoding == name
    with stream_file(path) as stream:
        assert stream.encoding == name


@pytest.mark.parametrize(("content", "name"), [(RUSSIAN, "cp1251"), (CHINESE, "gbk")])
def test_other_encodings_need_the_option(read_content, content, name):
    with pytest.raises(TableError, match="set encoding"):
        read_content(content.encode(name))
    table = read_content(content.encode(name), encoding=name)
    assert table.values.columns == content.splitlines()[0].split(",")
    assert table.encoding == name


def test_published_korean_file_needs_the_option(data):
    path = data / "wild" / "seoul_crime.csv"
    with pytest.raises(TableError, match="set encoding"):
        read_file(path)
    assert read_file(path, encoding="cp949").values[0, "관서명"] == "중부서"


def test_utf8_with_one_cp1252_row_raises(read_content):
    with pytest.raises(TableError, match="set encoding"):
        read_content(PORTUGUESE.encode() + "Maceió,4\n".encode("cp1252"))


@pytest.mark.parametrize("name", ["utf-8", "utf-16"])
@pytest.mark.parametrize("sample_bytes", range(60, 80, 2))
def test_sample_does_not_end_inside_character(read_content, monkeypatch, name, sample_bytes):
    monkeypatch.setattr(encoding, "SAMPLE_BYTES", sample_bytes)
    table = read_content((CHINESE + "深圳市,4\n" * 9).encode(name))
    assert table.values[-1, "城市"] == "深圳市"


def test_other_encoding_after_sample_raises(read_content, monkeypatch):
    monkeypatch.setattr(encoding, "SAMPLE_BYTES", 64)
    with pytest.raises(TableError, match=r"not UTF-8 text throughout.*set encoding"):
        read_content(("x,y\n" + "a,1\n" * 300 + "ação,2\n").encode("cp1252"))


def test_text_stream_is_not_decoded_again():
    assert read_file(io.StringIO("x,y\n1,½\n"), encoding="cp1252").cells.row(0) == ("1", "½")


def test_detected_cp1252_is_reported(read_content):
    (note,) = read_content(PORTUGUESE.encode("cp1252")).notes
    assert "read as cp1252" in note
    assert "set encoding" in note
    assert read_content(PORTUGUESE.encode("cp1252"), encoding="cp1252").notes == []
    assert read_content(PORTUGUESE).notes == []


def test_utf8_that_passes_for_cp1252_is_reported(read_content):
    content = "x;y\n1;a\n≥7;a\n2;a\n≥7;a\nNA;a\n"
    table = read_content(content)
    assert table.cells[1, "x"] == "≥7" or "read as cp1252" in table.notes[0]
    assert read_content(content, encoding="utf-8").cells[1, "x"] == "≥7"
