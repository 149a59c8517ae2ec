"""Writing of a table, batch by batch, as delimited text, XLSX or Parquet."""

import codecs
import io
import math
import os
import sys
import traceback
import zlib
from collections.abc import Buffer, Callable, Iterable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, cast

import polars as pl

from vizinho.files.atomic import atomic_write
from vizinho.files.errors import TableError
from vizinho.files.formulas import escape_formulas
from vizinho.files.raw_table import cast_to_text
from vizinho.files.sources import STANDARD_STREAM
from vizinho.i18n.messages import Message
from vizinho.parsing.numbers import DecimalSeparator

if TYPE_CHECKING:
    from xlsxwriter import Workbook
    from xlsxwriter.format import Format

#: The number of rows below the header.
MAX_XLSX_ROWS = 1_048_575
MAX_XLSX_COLUMNS = 16_384
MAX_XLSX_CELL_CHARACTERS = 32_767

#: Spreadsheets keep 15 significant digits.
_MAX_XLSX_EXACT_MAGNITUDE = 10**15
#: Spreadsheets have no dates before 1900, and disagree about the dates within that year.
_MIN_XLSX_YEAR = 1901
#: Column widths, in characters.
_MIN_XLSX_COLUMN_WIDTH = 10
_MIN_XLSX_DATE_COLUMN_WIDTH = 20
_MAX_XLSX_COLUMN_WIDTH = 40
_XLSX_HEADER_PADDING = 2

#: Selects the gzip container, without a file name or a timestamp, so that equal tables give equal bytes.
_GZIP_WBITS = 16 + zlib.MAX_WBITS
#: The number of leading rows of a batch that are searched for an unambiguous decimal separator.
_SAMPLE_ROW_COUNT = 100
#: A number whose decimal separator could be a thousands separator, as in 3.125.
_AMBIGUOUS_NUMBER_PATTERN = r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$"
_MICROSECONDS_PER_MILLISECOND = 1000

type _CellValue = str | bool | int | float | Decimal | date | None


class OutputFormat(StrEnum):
    """A format that `write_table` supports. Each value is the format's file name suffix."""

    CSV = ".csv"
    TSV = ".tsv"
    TXT = ".txt"
    CSV_GZIP = ".csv.gz"
    TSV_GZIP = ".tsv.gz"
    XLSX = ".xlsx"
    PARQUET = ".parquet"

    @property
    def is_typed(self) -> bool:
        """Whether the format stores the type of each cell."""
        return self in (OutputFormat.XLSX, OutputFormat.PARQUET)

    @property
    def is_csv(self) -> bool:
        """Whether the format is CSV, compressed or not."""
        return self in (OutputFormat.CSV, OutputFormat.CSV_GZIP)

    @property
    def default_separator(self) -> str:
        """The field separator of a text format."""
        return "\t" if self in (OutputFormat.TSV, OutputFormat.TSV_GZIP) else ","


def write_table(
    batches: pl.DataFrame | Iterable[pl.DataFrame],
    destination: str | os.PathLike[str] = "-",
    *,
    separator: str | None = None,
    decimal: DecimalSeparator = ".",
    height: int = 0,
) -> None:
    """Write a data frame, or batches of one, to a file or to standard output.

    Only one batch is held in memory at a time. A file appears only when it is complete, and a failure leaves
    an existing file unchanged.

    Parameters
    ----------
    batches : polars.DataFrame or iterable of polars.DataFrame
        The rows to write. All batches must have the same schema.
    destination : str or path-like, default="-"
        The output path, or "-" for CSV on standard output. The suffix selects the format: .csv, .tsv, .txt,
        .csv.gz, .tsv.gz, .xlsx or .parquet.
    separator : str, optional
        The field separator of a text format. By default, a tab for .tsv and .tsv.gz, and otherwise a comma.
    decimal : {".", ","}, default="."
        The decimal separator of a text format.
    height : int, default=0
        The total number of rows, if the caller has it. A table that is too long for XLSX is then rejected
        before the first batch is computed.

    Raises
    ------
    TableError
        If the suffix is not supported, or the table exceeds a limit of XLSX.
    OSError
        If writing fails, as on a full disk. Its `filename` is `destination`.

    See Also
    --------
    vizinho.files.reading.stream_file : Read a file in batches.

    Notes
    -----
    In text formats, a string that a spreadsheet would evaluate as a formula, such as ``=1+1``, is prefixed
    with an apostrophe. The readers remove it. A text file starts with a byte order mark, from which they and
    Excel detect UTF-8.

    Examples
    --------
    >>> import polars as pl
    >>> from vizinho.files.writing import write_table
    >>> frame = pl.DataFrame({"city": ["Recife", "Natal"], "rent": [1200.5, None]})
    >>> write_table(frame, separator=";", decimal=",")
    city;rent
    Recife;1200,5
    Natal;
    """
    name = os.fspath(destination)
    output_format = get_output_format(destination)
    separator = separator or output_format.default_separator
    frames = [batches] if isinstance(batches, pl.DataFrame) else batches

    if name == STANDARD_STREAM:
        sys.stdout.flush()
        _write_delimited(frames, _write_to_stdout, separator, decimal)
        sys.stdout.flush()
        return

    if not output_format.is_typed:
        frames = (_pad_ambiguous_numbers(frame, decimal) for frame in frames)
    with atomic_write(Path(destination).expanduser()) as file:
        match output_format:
            case OutputFormat.XLSX:
                _write_xlsx(frames, file, name, height)
            case OutputFormat.PARQUET:
                _write_parquet(frames, file)
            case OutputFormat.CSV_GZIP | OutputFormat.TSV_GZIP:
                # `GzipFile` would print a traceback from its finalizer after a failed write.
                compressor = zlib.compressobj(wbits=_GZIP_WBITS)
                file.write(compressor.compress(codecs.BOM_UTF8))
                _write_delimited(
                    frames, lambda data: file.write(compressor.compress(data)), separator, decimal
                )
                file.write(compressor.flush())
            case _:
                file.write(codecs.BOM_UTF8)
                _write_delimited(frames, file.write, separator, decimal)


def get_output_format(destination: str | os.PathLike[str]) -> OutputFormat:
    """Return the format that the suffix of `destination` selects. Raise `TableError` if there is none."""
    name = os.fspath(destination)
    if name == STANDARD_STREAM:
        return OutputFormat.CSV
    for output_format in OutputFormat:
        if name.lower().endswith(output_format):
            return output_format
    raise TableError(
        Message(
            "{path}: the name gives no format. End it in one of {suffixes}.",
            path=name,
            suffixes=", ".join(OutputFormat),
        )
    )


def _write_to_stdout(data: bytes) -> None:
    binary_stream = getattr(sys.stdout, "buffer", None)
    if binary_stream is None:
        # A notebook's standard output accepts only text.
        sys.stdout.write(str(data, "utf-8"))
    else:
        binary_stream.write(data)


def _write_delimited(
    frames: Iterable[pl.DataFrame],
    write_bytes: Callable[[bytes], object],
    separator: str,
    decimal: DecimalSeparator,
) -> None:
    def write_rows(frame: pl.DataFrame) -> None:
        # polars writes only to a buffer, so that a closed pipe or a full disk raises Python's usual OSError.
        buffer = io.BytesIO()
        escape_formulas(frame).write_csv(
            buffer, include_header=False, separator=separator, decimal_comma=decimal == ","
        )
        write_bytes(buffer.getvalue())

    for batch_index, frame in enumerate(frames):
        rows = _cast_unsupported_dtypes(frame)
        if batch_index == 0:
            # The header is written as a data row, so that it is escaped too.
            write_rows(pl.DataFrame({name: [name] for name in frame.columns}))
        write_rows(rows)


def _pad_ambiguous_numbers(frame: pl.DataFrame, decimal: DecimalSeparator) -> pl.DataFrame:
    """Append a zero to numbers such as 3.125, so that a reader cannot take the separator for a thousands one.

    Only the columns whose leading rows are all ambiguous are changed, and they become text.
    """
    fractional_columns = pl.selectors.float() | pl.selectors.decimal()
    is_ambiguous = fractional_columns.cast(pl.String).str.contains(f"{_AMBIGUOUS_NUMBER_PATTERN}|inf|NaN")
    new_columns = []
    for are_all_ambiguous in frame.head(_SAMPLE_ROW_COUNT).select(is_ambiguous.all()):
        if are_all_ambiguous.item():
            name = are_all_ambiguous.name
            texts = cast_to_text(frame.get_column(name)).str.replace(_AMBIGUOUS_NUMBER_PATTERN, "${1}0")
            new_columns.append(texts.str.replace(".", decimal, literal=True).alias(name))
    return frame.with_columns(new_columns)


def _cast_unsupported_dtypes(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast the columns whose dtype CSV and XLSX cannot represent to strings."""
    columns = []
    for series in frame:
        if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Date, pl.Datetime):
            columns.append(series)
            continue
        try:
            columns.append(cast_to_text(series).alias(series.name))
        except TableError:
            raise TableError(
                Message(
                    "column {column:repr} holds {dtype} values, which only Parquet can store. Write a .parquet file.",
                    column=series.name,
                    dtype=series.dtype,
                )
            ) from None
    return pl.DataFrame(columns)


class _ErrorRecordingWriter(io.RawIOBase):
    """Forwards writes to `file`, and re-raises their `OSError` on exit.

    polars replaces that error by one of its own, which keeps only the message.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: Buffer) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self._error = error
            raise

    def __exit__(self, *exception_info: object) -> None:
        if self._error is not None:
            raise self._error from None


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    # polars cannot append to a Parquet file, so the batches are spilled to disk and then streamed into it.
    with TemporaryDirectory() as directory:
        batch_paths = []
        for batch_index, frame in enumerate(frames):
            batch_path = Path(directory, f"{batch_index}.arrow")
            with batch_path.open("wb") as batch_file, _ErrorRecordingWriter(batch_file) as writer:
                frame.write_ipc(cast(IO[bytes], writer), compression="lz4")
            batch_paths.append(batch_path)
        table = pl.scan_ipc(batch_paths, glob=False) if batch_paths else pl.LazyFrame()
        with _ErrorRecordingWriter(file) as writer:
            table.sink_parquet(cast(IO[bytes], writer))


def _write_xlsx(frames: Iterable[pl.DataFrame], file: IO[bytes], path: str, expected_row_count: int) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    _check_xlsx_shape(path, expected_row_count, column_count=0)
    # The archive is built in memory, because after a failed write its finalizer would print a traceback.
    archive = io.BytesIO()
    with TemporaryDirectory() as directory:
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": directory}
        try:
            with Workbook(archive, options) as workbook:
                writer = _WorksheetWriter(workbook, path)
                for frame in frames:
                    writer.write_batch(frame)
        except FileCreateError as error:
            cause = error.args[0]
            # This releases XlsxWriter's `ZipFile` now. Later, its finalizer could find `archive` closed.
            traceback.clear_frames(cause.__traceback__)
            raise OSError(*cause.args) from None
    file.write(archive.getvalue())


class _ExactFloat(float):
    """A float that XlsxWriter writes with all of its digits. It would round to 16, and some floats need 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


def _check_xlsx_shape(path: str, row_count: int, column_count: int) -> None:
    if row_count > MAX_XLSX_ROWS or column_count > MAX_XLSX_COLUMNS:
        raise TableError(
            Message(
                "{path}: an XLSX sheet holds {max_rows:,} rows and {max_columns:,} columns, and the table has "
                "more. Write CSV or Parquet.",
                path=path,
                max_rows=MAX_XLSX_ROWS,
                max_columns=MAX_XLSX_COLUMNS,
            )
        )


class _WorksheetWriter:
    """Appends batches to a new worksheet of `workbook`. Error messages refer to the file as `path`."""

    def __init__(self, workbook: "Workbook", path: str) -> None:
        self._path = path
        self._worksheet = workbook.add_worksheet()
        self._worksheet.freeze_panes(1, 0)
        self._date_formats = {
            pl.Date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            pl.Datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        self._row_index = 0

    def write_batch(self, frame: pl.DataFrame) -> None:
        """Append the rows of `frame`, preceded by a header if it is the first batch."""
        previous_data_rows = max(self._row_index - 1, 0)
        _check_xlsx_shape(self._path, previous_data_rows + frame.height, frame.width)
        frame = _cast_unsupported_dtypes(frame)
        column_names = frame.columns
        date_formats = [self._date_formats.get(dtype.base_type()) for dtype in frame.dtypes]
        if self._row_index == 0:
            self._set_column_widths(column_names, date_formats)
            self._write_row(column_names, column_names, date_formats)
        for row in frame.iter_rows():
            self._write_row(row, column_names, date_formats)

    def _set_column_widths(self, column_names: list[str], date_formats: "list[Format | None]") -> None:
        for column_index, (name, date_format) in enumerate(zip(column_names, date_formats, strict=True)):
            min_width = _MIN_XLSX_COLUMN_WIDTH if date_format is None else _MIN_XLSX_DATE_COLUMN_WIDTH
            width = min(max(len(name) + _XLSX_HEADER_PADDING, min_width), _MAX_XLSX_COLUMN_WIDTH)
            self._worksheet.set_column(column_index, column_index, width)

    def _write_row(
        self, row: Sequence[_CellValue], column_names: list[str], date_formats: "list[Format | None]"
    ) -> None:
        for column_index, value in enumerate(row):
            if isinstance(value, str) and len(value) > MAX_XLSX_CELL_CHARACTERS:
                raise TableError(
                    Message(
                        "{path}: column {column:repr} has a cell of {character_count:,} characters in row "
                        "{row_number}, and XLSX holds {max_characters:,}. Write CSV or Parquet.",
                        path=self._path,
                        column=column_names[column_index],
                        character_count=len(value),
                        row_number=self._row_index + 1,
                        max_characters=MAX_XLSX_CELL_CHARACTERS,
                    )
                )
            self._write_cell(column_index, value, date_formats[column_index])
        self._row_index += 1

    def _write_cell(self, column_index: int, value: _CellValue, date_format: "Format | None") -> None:
        """Write `value` as its own type, or as text if XLSX cannot represent it exactly.

        XlsxWriter's generic `write` is avoided, because it converts strings to formulas and links.
        """
        worksheet = self._worksheet
        row_index = self._row_index
        match value:
            case None:
                pass
            case str():
                worksheet.write_string(row_index, column_index, value)
            case bool():
                worksheet.write_boolean(row_index, column_index, value)
            case date():
                self._write_date(column_index, value, date_format)
            case float() if math.isfinite(value):
                worksheet.write_number(row_index, column_index, _ExactFloat(value))
            case int() | Decimal() if math.fabs(value) < _MAX_XLSX_EXACT_MAGNITUDE:
                worksheet.write_number(row_index, column_index, _ExactFloat(value))
            case _:
                worksheet.write_string(row_index, column_index, str(value))

    def _write_date(self, column_index: int, value: date, date_format: "Format | None") -> None:
        """Write a date, or a time in UTC, since XLSX has no time zones. It keeps only milliseconds."""
        is_representable = value.year >= _MIN_XLSX_YEAR
        if isinstance(value, datetime):
            is_representable &= value.microsecond % _MICROSECONDS_PER_MILLISECOND == 0
            if value.tzinfo is not None:
                value = value.astimezone(UTC).replace(tzinfo=None)
        if is_representable:
            self._worksheet.write_datetime(self._row_index, column_index, value, date_format)
        else:
            self._worksheet.write_string(self._row_index, column_index, str(value))
