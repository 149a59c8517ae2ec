import io
import zipfile
from contextlib import ExitStack
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from vizinho.files.errors import TableError
from vizinho.files.formats.dispatch import open_raw_table
from vizinho.files.options import ReadConfig
from vizinho.files.reading import read_file


def make_xlsx(**sheets):
    """Return the bytes of a workbook. Each sheet is a mapping from row index to the row's values, or a list."""
    buffer = io.BytesIO()
    options = {"in_memory": True, "default_date_format": "dd/mm/yyyy hh:mm"}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        for name, rows in sheets.items():
            worksheet = workbook.add_worksheet(name)
            indexed_rows = rows.items() if isinstance(rows, dict) else enumerate(rows)
            for row_index, row in indexed_rows:
                worksheet.write_row(row_index, 0, row)
    return buffer.getvalue()


def replace_in_archive(content, old, new):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as original, zipfile.ZipFile(buffer, "w") as modified:
        for name in original.namelist():
            modified.writestr(name, original.read(name).replace(old, new))
    return buffer.getvalue()


def make_formatted_xlsx(cells, merges=(), **options):
    """Return a workbook with `cells`, a mapping from reference to a value, or to a value and its number format."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, **options}) as workbook:
        worksheet = workbook.add_worksheet()
        for reference, value in merges:
            worksheet.merge_range(reference, value, workbook.add_format())
        for reference, cell in cells.items():
            value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
            worksheet.write(reference, value, workbook.add_format({"num_format": number_format}))
    return buffer.getvalue()


@pytest.fixture
def multi_sheet_xlsx():
    return make_xlsx(
        Notes=[["Read me"], ["Made today"]], Blank=[], Preços=[["a", "b"], [1, 2]], Old=[["a", "b"], [3, 4]]
    )


@pytest.fixture
def ods_content():
    frame = pd.DataFrame({"x": [1.25, 3750], "day": [date(2024, 1, 2)] * 2, "code": ["007", "a"]})
    buffer = io.BytesIO()
    frame.to_excel(buffer, index=False, engine="odf")
    return buffer.getvalue()


def test_all_cell_types_below_title(read_content):
    rows = [
        [],
        [None, "Title"],
        [None, "number", "code", "date", "datetime", "time", "boolean"],
        [None, 1 / 3, "007", date(2026, 2, 1), datetime(2026, 2, 1, 10, 30), time(10, 30), True],
        [None, 1e-12, "12", date(2026, 2, 2), datetime(2026, 2, 2), time(11), False],
    ]
    table = read_content(make_xlsx(Data=rows))
    assert table.values.rows() == [
        (1 / 3, "007", date(2026, 2, 1), datetime(2026, 2, 1, 10, 30), "10:30:00", True),
        (1e-12, "12", date(2026, 2, 2), datetime(2026, 2, 2), "11:00:00", False),
    ]
    assert table.cells.row(0)[:3] == ("0.3333333333333333", "007", "2026-02-01")
    assert table.rows.to_list() == [4, 5]


def test_stored_numbers_do_not_depend_on_decimal_separator(read_content):
    rows = [["x"], [3.125], [-3.125], [123456789012.0625], ["3.750"], ["2,5"]]
    values = read_content(make_xlsx(Data=rows)).values
    assert values["x"].to_list() == [3.125, -3.125, 123456789012.0625, 3750, 2.5]


def test_stored_numbers_do_not_disambiguate_text(read_content):
    with pytest.raises(TableError, match=r"'3\.750' \(row 3\)"):
        read_content(make_xlsx(Data=[["x"], [3.125], ["3.750"]]))


def test_default_sheet_is_first_with_table(read_content, multi_sheet_xlsx):
    table = read_content(multi_sheet_xlsx)
    assert table.values.row(0) == (1, 2)
    assert "sheet 'Preços' was read" in table.notes[0]


@pytest.mark.parametrize(("sheet", "expected"), [("precos", (1, 2)), (4, (3, 4)), ("4", (3, 4))])
def test_sheet_option_accepts_name_or_position(read_content, multi_sheet_xlsx, sheet, expected):
    assert read_content(multi_sheet_xlsx, sheet=sheet).values.row(0) == expected


@pytest.mark.parametrize(
    ("sheet", "message"), [("New", r"no sheet 'New'.*'Notes', 'Blank', 'Preços', 'Old'"), ("Blank", "empty")]
)
def test_missing_or_empty_sheet_raises(read_content, multi_sheet_xlsx, sheet, message):
    with pytest.raises(TableError, match=message):
        read_content(multi_sheet_xlsx, sheet=sheet)


def test_xlsx_with_distant_cell_exceeds_size_limit(read_content):
    content = make_xlsx(Data={0: ["x"], 1_048_575: [None] * 16_383 + [1]})
    with pytest.raises(TableError, match="1,048,576 rows by 16,384 columns"):
        read_content(content)


def test_truncated_workbooks_raise(read_content):
    with pytest.raises(TableError, match="not a valid XLSX"):
        read_content(make_xlsx(Data=[["x"], [1]])[:-200])
    with pytest.raises(TableError, match="not a valid workbook, or has a password"):
        read_content(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")


@pytest.mark.parametrize("hours", [[1.5, 26, 50], [1.5, 3]])
def test_durations_become_seconds(read_content, hours):
    durations = [timedelta(hours=value) for value in hours]
    workbook = openpyxl.Workbook()
    for value in ["duration", *durations]:
        workbook.active.append([value])
    buffer = io.BytesIO()
    workbook.save(buffer)
    values = read_content(buffer.getvalue()).values
    assert values["duration"].to_list() == [duration.total_seconds() for duration in durations]


def test_ods_cell_types(read_content, ods_content):
    expected = [(1.25, date(2024, 1, 2), "007"), (3750, date(2024, 1, 2), "a")]
    assert read_content(ods_content).values.rows() == expected


def test_ods_with_repeated_rows_exceeds_size_limit(read_content, ods_content):
    row_tag = b"<table:table-row"
    repeated_row_tag = row_tag + b' table:number-rows-repeated="9000000"'
    with pytest.raises(TableError, match="a sheet spans"):
        read_content(replace_in_archive(ods_content, row_tag, repeated_row_tag))


@pytest.mark.parametrize("date_1904", [False, True])
def test_times_of_day_and_dates_match_csv(read_content, date_1904):
    cells = {"A1": "day", "B1": "hour"}
    for row_number, hour in enumerate([0, 6, 23], start=2):
        cells[f"A{row_number}"] = (date(2024, 3, 20), "dd/mm/yyyy")
        cells[f"B{row_number}"] = (hour / 24, "hh:mm")
    expected = read_content("day,hour\n2024-03-20,00:00:00\n2024-03-20,06:00:00\n2024-03-20,23:00:00\n")
    table = read_content(make_formatted_xlsx(cells, date_1904=date_1904))
    assert table.values.rows() == expected.values.rows()
    assert table.cells.rows() == expected.cells.rows()


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#FIELD!", "#DIV/0!"])
def test_error_cell_is_missing(read_content, error):
    workbook = openpyxl.Workbook()
    for row in [["x", "y"], [1.5, "a"], [error, "b"], [2.5, error]]:
        workbook.active.append(row)
    workbook.active["A3"].data_type = "e"
    workbook.active["B4"].data_type = "e"
    buffer = io.BytesIO()
    workbook.save(buffer)
    assert read_content(buffer.getvalue()).values.rows() == [(1.5, "a"), (None, "b"), (2.5, None)]


def test_error_result_of_formula_is_missing(read_content):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_column("A1", ["x", 1, 7])
        worksheet.write_column("B1", ["y", 3])
        worksheet.write_formula("B3", "=A1:A9", None, "#REF!")
    content = replace_in_archive(buffer.getvalue(), b"#REF!", b"#SPILL!")
    assert read_content(content).values.rows() == [(1, 3), (7, None)]


def test_merged_cells_fill_their_range(read_content):
    cells = {"B2": "region", "C2": "x", "D2": "y", "C3": 1, "C4": 5, "C5": 2, "B6": "Sul"}
    merges = [("B3:B5", "Norte"), ("D3:D4", 0.125), ("C6:D6", 9), ("B8:D8", "Source: a survey")]
    table = read_content(make_formatted_xlsx(cells, merges))
    assert table.values.rows() == [
        ("Norte", 1, 0.125),
        ("Norte", 5, 0.125),
        ("Norte", 2, None),
        ("Sul", 9, 9),
    ]


def test_record_merged_over_two_rows_is_one_row(read_content):
    merges = [
        ("A1:A2", "name"),
        ("B1:B2", "x"),
        ("A3:A4", "Ana"),
        ("B3:B4", 7),
        ("A5:A6", "Bia"),
        ("B5:B6", 2),
    ]
    values = read_content(make_formatted_xlsx({}, merges)).values
    assert values.to_dict(as_series=False) == {"name": ["Ana", "Bia"], "x": [7, 2]}


@pytest.mark.parametrize("data_rows", [[("Ana", 170, 67, 9), ("Bia", 160, 63, 4)], [("Ana", "a", "b", "c")]])
def test_merged_names_are_joined(read_content, data_rows):
    merges = [("A1:D1", "Pupils"), ("A2:A3", "Name"), ("B2:C2", "Height")]
    cells = {"B3": "cm", "C3": "in", "D3": "Score"}
    for row_number, row in enumerate(data_rows, start=4):
        cells |= {f"{letter}{row_number}": value for letter, value in zip("ABCD", row, strict=True)}
    values = read_content(make_formatted_xlsx(cells, merges)).values
    assert values.columns == ["Name", "Height cm", "Height in", "Score"]
    assert values.rows() == data_rows


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter", "odf"])
def test_hierarchical_frame_from_pandas(read_content, engine):
    index = pd.MultiIndex.from_product([["N", "S"], ["p", "q"]], names=["region", "shop"])
    columns = pd.MultiIndex.from_product([[2020, 2021], ["men", "women"], ["n", "pay"]])
    frame = pd.DataFrame(np.random.default_rng(0).integers(10, 99, (4, 8)), index, columns)
    buffer = io.BytesIO()
    frame.to_excel(buffer, engine=engine)
    values = read_content(buffer.getvalue()).values
    assert values.columns == ["region", "shop", *(" ".join(map(str, parts)) for parts in columns)]
    assert values.rows() == list(frame.reset_index().itertuples(index=False, name=None))


def test_only_number_cells_are_stored_numbers(read_content):
    rows = [["id", "x"], ["1234567890123456789", 1e15 + 1], ["1234567890123456788", 2]]
    with ExitStack() as stack:
        raw_table = open_raw_table(io.BytesIO(make_xlsx(Data=rows)), ReadConfig(), stack)
        (batch,) = raw_table.iter_batches()
    assert batch.stored_numbers.rows() == [(None, 1e15 + 1), (None, 2)]
    assert raw_table.text_columns == {"id"}


def test_ods_without_media_type(data):
    path = data / "wild" / "col_types.ods"
    assert read_file(path).values.rows() == list(pd.read_excel(path).itertuples(index=False, name=None))


def test_merged_cells_in_xls():
    # xlwt wrote this file, with the ranges A1:A2, B1:C1 and A3:A5 in its second sheet.
    values = read_file(Path(__file__).with_name("merged_cells.xls"), sheet="Região").values
    assert values.columns == ["region", "Height cm", "Height in"]
    assert values.rows() == [("Norte", 170, 67), ("Norte", 160, 63), ("Norte", 181, 71), ("Sul", 155, 61)]
