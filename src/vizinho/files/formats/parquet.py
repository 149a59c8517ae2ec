"""Reader for Parquet, which stores the names and types of its columns."""

import io
import json
import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import polars as pl
import polars.selectors as cs

from vizinho.files.errors import TableError
from vizinho.files.limits import check_column_count
from vizinho.files.raw_table import BATCH_CELL_COUNT, Batch, RawTable
from vizinho.i18n.messages import Message

#: A file ends with its metadata, the metadata's length in 4 bytes, and this magic number.
_MAGIC_NUMBER = b"PAR1"
_LENGTH_BYTES = 4
#: Each slice decodes its row groups again, so the batches are larger than those of other formats.
_SLICE_CELL_COUNT = 4 * BATCH_CELL_COUNT
#: The column names under which pandas and Dask store the levels of an unnamed index.
_INDEX_NAME_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")
#: A UTC offset that is not a whole number of hours, such as +05:30. polars cannot parse it.
_FRACTIONAL_OFFSET_PATTERN = re.compile(rb"[-+]\d\d:[1-5]\d")

#: The length of each pandas period, as a multiple of a polars duration unit.
_PERIOD_LENGTHS = {
    "Y": (12, "mo"),
    "A": (12, "mo"),
    "Q": (3, "mo"),
    "M": (1, "mo"),
    "W": (7, "d"),
    "D": (1, "d"),
    "h": (1, "h"),
    "H": (1, "h"),
    "min": (1, "m"),
    "s": (1, "s"),
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
#: pandas counts periods from this Thursday.
_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAYS_AFTER_MONDAY = 3
_BUSINESS_DAYS_PER_WEEK = 5
#: Week 0 of the frequency W-SUN starts on Monday, 1969-12-22.
_FIRST_WEEK_OFFSET_DAYS = -10
#: The notation of a pandas interval, by the side on which it is closed.
_INTERVAL_TEMPLATES = {"right": "({}, {}]", "left": "[{}, {})", "both": "[{}, {}]", "neither": "({}, {})"}


def open_parquet(file: IO[bytes]) -> RawTable:
    """Open a Parquet `file` for reading in batches."""
    with translate_parquet_errors():
        raw_table = wrap_typed_frame(scan_parquet(file))
        # An ordered column whose order could not be read is Categorical instead of Enum.
        unordered_names = [
            name for name in _list_ordered_columns(file) if raw_table.dtypes.get(name) == pl.Categorical
        ]
    if unordered_names:
        raw_table.notes.append(
            Message(
                "the order of the categories in {columns:list} was not read. Install pyarrow, or give {@ordinal}.",
                columns=unordered_names,
            )
        )
    return raw_table


def scan_parquet(file: str | IO[bytes]) -> pl.LazyFrame:
    """Scan a Parquet path or file.

    pandas' periods become timestamps, its intervals categories, and its ordered categories an Enum.
    """
    arrow_schema = b64decode(_read_metadata(file).get("ARROW:schema", ""))
    has_fractional_offset = _FRACTIONAL_OFFSET_PATTERN.search(arrow_schema) is not None
    if has_fractional_offset:
        os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    frame = pl.scan_parquet(file, glob=False)
    if not arrow_schema:
        frame = _rescan_overflowed_timestamps(file, frame)
    category_orders = _read_category_orders(file, frame.collect_schema())

    columns = []
    for column_index, (name, dtype) in enumerate(frame.collect_schema().items()):
        # Select by index, because polars interprets some column names as patterns.
        column = pl.nth(column_index)
        if name in category_orders:
            column = column.cast(pl.String).cast(pl.Enum(category_orders[name]))
        elif isinstance(dtype, pl.Extension):
            column = _convert_extension_type(column, dtype)
        elif has_fractional_offset and isinstance(dtype, pl.Datetime) and dtype.time_zone:
            column = column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
        columns.append(column.alias(name))
    return frame.select(columns)


def _rescan_overflowed_timestamps(file: str | IO[bytes], frame: pl.LazyFrame) -> pl.LazyFrame:
    """Return `frame` with microseconds in each column that has a time outside the range of nanoseconds.

    polars reads the INT96 timestamps of Spark and Impala as nanoseconds, and clips them to the years 1677 to 2262.
    """
    schema = frame.collect_schema()
    nanoseconds = cs.datetime("ns", time_zone=None).to_physical()
    is_clipped = (nanoseconds == pl.Int64.min()) | (nanoseconds == pl.Int64.max())
    clipped_names = [column.name for column in frame.select(is_clipped.any()).collect() if column.item()]
    if not clipped_names:
        return frame
    return pl.scan_parquet(
        file, glob=False, schema={**schema, **dict.fromkeys(clipped_names, pl.Datetime("us"))}
    )


def _list_ordered_columns(file: str | IO[bytes]) -> list[str]:
    """Return the names of the columns that pandas wrote as ordered categories."""
    pandas_metadata = json.loads(_read_metadata(file).get("pandas", "{}"))
    columns = pandas_metadata.get("columns", [])
    return [column.get("field_name") for column in columns if (column.get("metadata") or {}).get("ordered")]


def _read_category_orders(file: str | IO[bytes], schema: pl.Schema) -> dict[str, list[str]]:
    """Return the categories of each ordered column, in order.

    The order is stored only in the dictionary pages, which polars does not expose, so it is read with pyarrow.
    That dependency is optional because of its size. Without it, the result is empty.
    """
    if pl.Categorical not in schema.dtypes() or find_spec("pyarrow") is None:
        return {}
    from pyarrow import ArrowException, parquet

    orders: dict[str, dict[str, None]] = {}
    # pyarrow rejects some files that polars reads, such as those with Int128.
    with suppress(ArrowException), parquet.ParquetFile(file) as parquet_file:
        orders = {
            field.name: {}
            for field in parquet_file.schema_arrow
            if schema.get(field.name) == pl.Categorical and getattr(field.type, "ordered", False)
        }
        for batch in parquet_file.iter_batches(columns=list(orders)) if orders else ():
            for name, order in orders.items():
                order.update(dict.fromkeys(batch.column(name).dictionary.to_pylist()))
    return {name: list(order) for name, order in orders.items() if order}


def _read_metadata(file: str | IO[bytes]) -> dict[str, str]:
    """Return the key-value metadata in the footer of `file`."""
    if isinstance(file, str):
        with Path(file).open("rb") as opened_file:
            return _read_metadata(opened_file)

    metadata_end = file.seek(0, os.SEEK_END) - _LENGTH_BYTES - len(_MAGIC_NUMBER)
    file.seek(max(0, metadata_end))
    metadata_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    file.seek(max(0, metadata_end - metadata_length))
    footer_only_file = io.BytesIO(_MAGIC_NUMBER + file.read())
    file.seek(0)
    return pl.read_parquet_metadata(footer_only_file)


def _convert_extension_type(column: pl.Expr, dtype: pl.Extension) -> pl.Expr:
    """Convert a column of an Arrow extension type to a native dtype."""
    storage = column.ext.storage()
    match dtype.ext_name():
        case "pandas.interval":
            metadata = json.loads(dtype.ext_metadata() or "{}")
            template = _INTERVAL_TEMPLATES[metadata["closed"]]
            text = pl.format(template, storage.struct.field("left"), storage.struct.field("right"))
            return text.cast(pl.Categorical)
        case "pandas.period":
            metadata = json.loads(dtype.ext_metadata() or "{}")
            return _convert_periods(storage, metadata["freq"])
    return storage


def _convert_periods(ordinals: pl.Expr, frequency: str) -> pl.Expr:
    """Convert the `ordinals` of pandas periods to their start times. Periods below a second stay integers.

    The suffix of a `frequency` such as Q-MAR or W-WED is the month or weekday on which the periods end.
    """
    period, _, anchor = frequency.lstrip("0123456789").partition("-")
    if period == "B":
        ordinals = _convert_business_days(ordinals)
        period = "D"
    if period not in _PERIOD_LENGTHS:
        return ordinals

    length, unit = _PERIOD_LENGTHS[period]
    if period == "W":
        offset = _FIRST_WEEK_OFFSET_DAYS + _WEEKDAYS.index(anchor)
    else:
        offset = _MONTHS.index(anchor or "DEC") - _MONTHS.index("DEC")
    return pl.lit(_EPOCH).dt.offset_by((ordinals * length + offset).cast(pl.String) + unit)


def _convert_business_days(ordinals: pl.Expr) -> pl.Expr:
    """Convert business days since the epoch to calendar days since the epoch."""
    days_since_monday = ordinals + _EPOCH_DAYS_AFTER_MONDAY
    week_count = days_since_monday // _BUSINESS_DAYS_PER_WEEK
    weekday = days_since_monday % _BUSINESS_DAYS_PER_WEEK
    return week_count * len(_WEEKDAYS) + weekday - _EPOCH_DAYS_AFTER_MONDAY


def wrap_typed_frame(frame: pl.LazyFrame) -> RawTable:
    """Return a `RawTable` whose cells are the typed columns of `frame`."""
    with translate_parquet_errors():
        schema = frame.collect_schema()
        check_column_count(len(schema))
        row_count = frame.select(pl.len()).collect().item()
    stored_numbers = [
        _select_stored_numbers(pl.nth(column_index), dtype).alias(name)
        for column_index, (name, dtype) in enumerate(schema.items())
    ]
    batch_size = max(1, _SLICE_CELL_COUNT // max(1, len(schema)))

    def iter_batches() -> Iterator[Batch]:
        for start in range(0, row_count, batch_size):
            with translate_parquet_errors():
                cells = frame.slice(start, batch_size).collect()
            batch = Batch.from_first_row(start + 1, cells, cells.with_columns(stored_numbers))
            batch.check_cell_sizes()
            yield batch

    return RawTable(
        schema.names(),
        iter_batches,
        notes=[],
        index_columns=frozenset(name for name, dtype in schema.items() if _is_index(name, dtype)),
        dtypes=schema,
    )


def _is_index(name: str, dtype: pl.DataType) -> bool:
    """Return whether a column only labels the rows. An index of dates or of measurements is data."""
    return _INDEX_NAME_PATTERN.fullmatch(name) is not None and (dtype.is_integer() or dtype == pl.String)


def _select_stored_numbers(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return `column` as Float64: durations in seconds, and null for NaN and for non-numeric dtypes."""
    if dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    return pl.lit(None, pl.Float64)


@contextmanager
def translate_parquet_errors() -> Iterator[None]:
    """Re-raise the exceptions of polars' Parquet decoder as `TableError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        first_line = str(error).partition("\n")[0]
        raise TableError(
            Message("the Parquet data is corrupt ({reason}). Get a new copy.", reason=first_line)
        ) from None
