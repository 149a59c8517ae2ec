import gzip
import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from vizinho import read_table
from vizinho.files import writing
from vizinho.files.errors import TableError
from vizinho.files.writing import OutputFormat, write_table

FRAME = pl.DataFrame(
    {
        "id": ["007", "008", None],
        "comment": ['a, "b"', "ação", "c"],
        "probability": [0.125, None, 1e-20],
        "day": [date(2026, 2, 1), date(1850, 1, 1), None],
        "timestamp": [datetime(2026, 2, 1, 10, 30), None, None],
        "is_valid": [True, False, None],
    }
)
FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+A1", "\t=1", "=1\n+1", "+ve", "'=1"]
NON_FORMULAS = [
    "-5",
    "-1e-5",
    "-R$ 5,00",
    "-",
    "+",
    "+55 81 9999-0000",
    "a=b",
    "<r><t>x</t></r>",
    "http://a.invalid",
]


@pytest.mark.parametrize("name", ["table.csv", "table.TSV", "table.csv.gz", "table.xlsx", "table.parquet"])
def test_batches_round_trip(tmp_path, name):
    write_table(FRAME.iter_slices(2), tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), FRAME)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_standard_output_with_custom_separators(capsysbinary):
    write_table(FRAME.select("id", "probability").head(2).iter_slices(1), separator=";", decimal=",")
    assert capsysbinary.readouterr().out == b"id;probability\n007;0,125\n008;\n"


def test_text_only_standard_output():
    with redirect_stdout(io.StringIO()) as output:
        write_table(pl.DataFrame({"y": ["não"]}))
    assert output.getvalue() == "y\nnão\n"


def test_csv_starts_with_byte_order_mark(tmp_path):
    path = tmp_path / "table.csv"
    write_table(pl.DataFrame({"y": ["não"]}), path)
    assert path.read_bytes() == "\ufeffy\nnão\n".encode()


def test_csv_formulas_are_escaped(tmp_path):
    path = tmp_path / "table.csv.gz"
    write_table(pl.DataFrame({"=name": pl.Series(FORMULAS + NON_FORMULAS, dtype=pl.Categorical)}), path)
    frame = pl.read_csv(gzip.decompress(path.read_bytes()))
    assert frame["'=name"].to_list() == ["'" + formula for formula in FORMULAS] + NON_FORMULAS


@pytest.mark.parametrize("separator", [",", ";"])
def test_formula_is_text_in_a_spreadsheet_that_splits_at_another_separator(tmp_path, separator):
    path = tmp_path / "table.csv"
    texts = ["x;=1+1", "x,=1+1", "x\n=1+1", 'x;"=1+1"', "x;@A1;-A2"]
    write_table(pl.DataFrame({"n": range(len(texts)), "text": texts}), path, separator=separator)
    cells = re.split(r'[,;\n]"*', path.read_text())
    assert not [cell for cell in cells if cell.startswith(("=", "@", "-"))]


def test_numbers_with_three_decimals_are_unambiguous(tmp_path):
    path = tmp_path / "table.tsv"
    frame = pl.DataFrame({"x": [3.125, -12.001, None], "n": [1, 2, 3]})
    write_table(frame, path, decimal=",")
    assert_frame_equal(read_table(path), frame)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires a device that is always full")
@pytest.mark.parametrize("row_count", [3, 5000])
@pytest.mark.parametrize("suffix", OutputFormat)
def test_full_disk_error_names_the_file(tmp_path, suffix, row_count):
    path = tmp_path / f"table{suffix}"
    path.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left") as error:
        write_table(pl.DataFrame({"x": np.random.default_rng(0).random(row_count)}), path)
    assert error.value.filename == str(path)


@pytest.mark.skipif(os.name != "posix", reason="requires resource limits")
def test_failed_write_of_temporary_data_names_the_file(tmp_path):
    script = """
import gc, resource, polars as pl, xlsxwriter
from vizinho.files.writing import OutputFormat, write_table

frame = pl.select(x=pl.int_range(20_000).hash())
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for suffix in OutputFormat:
    try:
        write_table(frame, f"table{suffix}")
    except OSError as error:
        print(error.filename)
    gc.collect()
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr == ""
    assert process.stdout.split() == [f"table{suffix}" for suffix in OutputFormat]
    assert list(tmp_path.iterdir()) == []


def test_column_names_are_not_interpreted_as_patterns(capsysbinary):
    write_table(pl.DataFrame({"*": ["=1"], "^a$": ["=2"], "a": ["b"]}))
    assert capsysbinary.readouterr().out == b"*,^a$,a\n'=1,'=2,b\n"


def test_xlsx_strings_do_not_become_formulas_or_links(tmp_path):
    path = tmp_path / "table.xlsx"
    texts = [*FORMULAS, *NON_FORMULAS, "{=1}"]
    write_table(pl.DataFrame({"=name": texts}), path)
    cells = openpyxl.load_workbook(path).active["A"]
    assert [cell.value for cell in cells] == ["=name", *texts]
    assert all(cell.data_type == "s" and cell.hyperlink is None for cell in cells)


def test_xlsx_unrepresentable_values_become_text(tmp_path):
    path = tmp_path / "table.xlsx"
    write_table(pl.DataFrame({"a": [2**60], "b": [float("inf")], "c": [timedelta(days=1)]}), path)
    rows = list(openpyxl.load_workbook(path).active.values)
    assert rows[1] == (str(2**60), "inf", "P1D")


def test_xlsx_height_is_checked_before_first_batch(tmp_path):
    def iter_batches():
        yield pytest.fail("write_table requested a batch")

    with pytest.raises(TableError, match="holds 1,048,575 rows"):
        write_table(iter_batches(), tmp_path / "table.xlsx", height=1_048_576)
    assert not list(tmp_path.iterdir())


def test_xlsx_cell_length_limit(tmp_path):
    with pytest.raises(TableError, match="column 'x' has a cell of 40,000 characters in row 2"):
        write_table(pl.DataFrame({"x": ["a" * 40_000]}), tmp_path / "table.xlsx")
    assert not list(tmp_path.iterdir())


def test_xlsx_row_limit_applies_across_batches(tmp_path, monkeypatch):
    path = tmp_path / "table.xlsx"
    monkeypatch.setattr(writing, "MAX_XLSX_ROWS", FRAME.height)
    with pytest.raises(TableError, match="Write CSV or Parquet"):
        write_table([FRAME, FRAME.head(1)], path)
    assert not list(tmp_path.iterdir())

    write_table(FRAME.iter_slices(1), path)
    assert read_table(path).height == FRAME.height


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table.parquet"])
def test_failure_preserves_existing_file(write_file, tmp_path, name):
    def iter_batches():
        yield FRAME
        raise KeyboardInterrupt

    path = write_file("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_table(iter_batches(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_unsupported_suffix_raises(tmp_path):
    with pytest.raises(TableError, match=r"table\.xls: the name gives no format"):
        write_table(FRAME, tmp_path / "table.xls")
