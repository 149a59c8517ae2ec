"""Reader for one sheet of an XLSX, XLS or ODS workbook."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import compress, pairwise
from typing import IO, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import fastexcel
import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.formats.header import HeaderOptions, detect_header
from vizinho.files.formats.layout import create_raw_table
from vizinho.files.formats.merged_cells import MergedRange, clip_ranges, fill_merged_ranges
from vizinho.files.formats.rows import get_sample_row_count
from vizinho.files.formats.workbook_archive import WorkbookFile, prepare_archive
from vizinho.files.formats.xls import read_merged_ranges
from vizinho.files.raw_table import BATCH_CELL_COUNT, Batch, RawTable
from vizinho.files.signatures import ZIP_SIGNATURE
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import fold_column_name

#: The exceptions that a corrupt or encrypted workbook causes.
_LOAD_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ExpatError,
    ParseError,
    struct.error,
    EOFError,
    RuntimeError,
    fastexcel.FastExcelError,
)
#: A spreadsheet stores both dates and durations as days since 1900. A column whose maximum is below this limit
#: holds durations or times of day, since as dates they would all precede 1902.
_MAX_DURATION = timedelta(days=730)


class _Sheet(NamedTuple):
    """All rows of a worksheet, from its first column with a value."""

    rows: Batch
    is_typed: pl.DataFrame
    """Whether each cell is stored as a number, a date, a time or a boolean."""
    merged_ranges: list[MergedRange]


def open_workbook(file: IO[bytes], sheet: str | int | None, header_options: HeaderOptions) -> RawTable:
    """Load one sheet into memory. `sheet` is a name, a one-based position, or None for the first table."""
    notes: list[str] = []
    rows, is_typed, merged_ranges = _read_sheet(file.read(), sheet, notes)
    column_count = rows.cells.width
    first_rows = rows.cells.head(get_sample_row_count(column_count)).rows()
    header = detect_header(first_rows, header_options, merged_ranges=merged_ranges)
    data_ranges = [
        merged_range for merged_range in merged_ranges if merged_range.row_start >= header.skip_rows
    ]
    rows = fill_merged_ranges(rows, data_ranges)
    batch_size = max(1, BATCH_CELL_COUNT // column_count)

    def iter_batches() -> Iterator[Batch]:
        for start in range(header.skip_rows, len(rows), batch_size):
            yield rows[start : start + batch_size]

    raw_table = create_raw_table(replace(header, notes=notes + header.notes), iter_batches)
    return replace(raw_table, text_columns=_find_text_columns(raw_table, is_typed))


def _read_sheet(content: bytes, sheet: str | int | None, notes: list[str]) -> _Sheet:
    try:
        is_archive = content.startswith(ZIP_SIGNATURE)
        # XLS needs no size check: it is not compressed, and has at most 65,536 rows of 256 cells.
        file = prepare_archive(content) if is_archive else WorkbookFile(content, {})
        workbook = fastexcel.read_excel(file.content)
        if not is_archive:
            # fastexcel has validated the compound file by now.
            file = WorkbookFile(content, read_merged_ranges(content))
        if sheet is None:
            sheet_name = _select_default_sheet(workbook, notes)
        else:
            sheet_name = _find_sheet(workbook.sheet_names, sheet)
        return _load_sheet(workbook, sheet_name, file)
    except _LOAD_ERRORS as error:
        reason = str(error).splitlines()[0] if str(error) else Message("it ends early")
        raise TableError(
            Message(
                "it is not a valid workbook, or has a password ({reason}). Save it again as XLSX or CSV.",
                reason=reason,
            )
        ) from None


def _find_text_columns(raw_table: RawTable, is_typed: pl.DataFrame) -> frozenset[str]:
    """Return the columns whose data is all stored as text."""
    typed_columns: set[str] = set()
    for batch in raw_table.iter_batches():
        has_typed_cell = is_typed[batch.row_numbers - 1].select(pl.all().any()).row(0)
        typed_columns.update(compress(raw_table.column_names, has_typed_cell))
    return frozenset(raw_table.column_names) - typed_columns


def _find_sheet(sheet_names: list[str], sheet: str | int) -> str:
    """Return the name that `sheet` matches exactly, or else loosely, or else as a one-based position."""
    if isinstance(sheet, str):
        if sheet in sheet_names:
            return sheet
        for name in sheet_names:
            if fold_column_name(name) == fold_column_name(sheet):
                return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(sheet_names):
        return sheet_names[int(sheet) - 1]
    raise TableError(
        Message(
            "it has no sheet {sheet!r}. Set {@sheet} to one of {sheet_names:list}, or a position from 1.",
            sheet=sheet,
            sheet_names=sheet_names,
        )
    )


def _select_default_sheet(workbook: fastexcel.ExcelReader, notes: list[str]) -> str:
    """Return the name of the first visible sheet with a table, and append a note if there are others."""
    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    non_empty_names = []
    table_names = []
    for name in workbook.sheet_names:
        sheet = workbook.load_sheet(name, dtypes="string")
        if sheet.height > 0 and sheet.visible == "visible":
            non_empty_names.append(name)
            if _has_adjacent_columns(sheet):
                table_names.append(name)

    candidate_names = table_names or non_empty_names
    if not candidate_names:
        return _find_sheet(workbook.sheet_names, 1)
    selected_name, *other_names = candidate_names
    if other_names:
        notes.append(
            Message(
                "sheet {sheet:repr} was read. Set {@sheet} to read another: {other_sheets:list}.",
                sheet=selected_name,
                other_sheets=other_names,
            )
        )
    return selected_name


def _has_adjacent_columns(sheet: fastexcel.ExcelSheet) -> bool:
    """Return whether two adjacent columns have values, which distinguishes a table from a sheet of comments."""
    has_values = [column.null_count() < len(column) for column in pl.DataFrame(sheet)]
    return any(left and right for left, right in pairwise(has_values))


def _load_sheet(workbook: fastexcel.ExcelReader, sheet_name: str, file: WorkbookFile) -> _Sheet:
    """Load all cells of a sheet as text, and the cells that are stored as numbers as floats.

    fastexcel coerces each column to one dtype, so the sheet is loaded once for each of several. As strings, numbers
    are rounded to nine decimals. As floats they are exact, but the text "3.750" becomes a float too. As booleans,
    only numbers and booleans have a value. As durations, only dates and times do, except the dates of ODS.
    """
    dtypes: list[fastexcel.DType] = ["string", "float", "boolean", "duration"]
    if file.is_ods:
        dtypes.append("datetime")
    frames = []
    for dtype in dtypes:
        sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)
        frames.append(pl.DataFrame(sheet))
    expressions = _build_cell_expressions(file)
    queries = [
        pl.LazyFrame(dict(zip(dtypes, coerced_columns, strict=True))).select(**expressions)
        for coerced_columns in zip(*frames, strict=True)
    ]
    columns = pl.collect_all(queries)

    def collect_frame(name: str) -> pl.DataFrame:
        return pl.DataFrame({str(index): column[name] for index, column in enumerate(columns)})

    rows = Batch.from_first_row(1, collect_frame("cell"), collect_frame("stored_number"))
    first_column = min((column.absolute_index for column in sheet.selected_columns), default=0)
    merged_ranges = clip_ranges(file.merged_ranges.get(sheet_name, []), first_column, rows.cells.shape)
    return _Sheet(rows, collect_frame("is_typed"), merged_ranges)


def _build_cell_expressions(file: WorkbookFile) -> dict[str, pl.Expr]:
    """Return expressions for `cell`, `stored_number` and `is_typed`, in terms of a cell's coerced values."""
    text = pl.col("string")
    number = pl.col("float")
    duration = pl.col("duration")
    rounded_number = text.cast(pl.Float64, strict=False)
    one_day = timedelta(days=1)

    is_duration = duration.is_not_null() & (duration.max() < _MAX_DURATION)
    if not file.times_are_durations:
        # The column holds times of day unless one of them is negative or reaches 24 hours.
        is_duration &= (duration.max() >= one_day) | (duration.min() < timedelta(0))
    is_number = pl.col("boolean").is_not_null() & rounded_number.is_not_null()
    stored_number = (
        pl.when(is_duration)
        .then(duration.dt.total_seconds(fractional=True))
        .when(is_number)
        .then(number.fill_nan(None))
    )

    # fastexcel adds the epoch to a time of day, which depends on the date system, and midnight to a date.
    is_time_of_day = duration.is_between(timedelta(0), one_day, closed="left")
    time_of_day = pl.lit(datetime(1970, 1, 1)) + pl.when(is_time_of_day).then(duration)
    cell = (
        pl.when(is_duration)
        .then(stored_number.cast(pl.String).str.strip_suffix(".0"))
        .when(stored_number != rounded_number)
        .then(number.cast(pl.String))
        .when(is_time_of_day)
        .then(time_of_day.dt.strftime("%T%.f"))
        .when(duration.is_not_null())
        .then(text.str.strip_suffix(" 00:00:00"))
        .otherwise(text)
    )
    is_typed = pl.any_horizontal(pl.exclude("string", "float").is_not_null())
    return {"cell": cell, "stored_number": stored_number, "is_typed": is_typed}
