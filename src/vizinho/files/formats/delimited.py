"""Reader for CSV and other delimited text."""

import codecs
import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode
from typing import IO, NamedTuple

import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.formats.dialect import (
    WHITESPACE,
    clear_preamble_rows,
    detect_quote_char,
    detect_separator,
    has_row_names,
    split_lines,
)
from vizinho.files.formats.encoding import decode_utf8
from vizinho.files.formats.header import Header, HeaderOptions, detect_header
from vizinho.files.formats.layout import create_raw_table
from vizinho.files.formats.row_lengths import RowLengthChecker
from vizinho.files.formats.rows import find_typed_columns, get_sample_row_count
from vizinho.files.formulas import unescape_formula, unescape_formulas
from vizinho.files.limits import MAX_CELL_CHARACTERS, MAX_LINE_BYTES, check_column_count
from vizinho.files.raw_table import BATCH_CELL_COUNT, Batch, RawTable
from vizinho.files.signatures import has_signature
from vizinho.i18n.messages import Message

#: The approximate size of the blocks that polars parses.
BLOCK_BYTES = 8 * 2**20

#: The number of lines from which the dialect and the header are detected.
_SAMPLE_LINE_COUNT = 200
#: A block that ends inside a quoted cell is extended line by line, up to this many reads in total.
_MAX_READS_PER_BLOCK = 200
_LINE_BUFFER_BYTES = 2**18
#: The csv module creates a Python object for each cell, so its batches are smaller.
_FALLBACK_BATCH_CELL_COUNT = BATCH_CELL_COUNT // 4

type _Schema = dict[str, type[pl.String]]


def open_delimited(file: IO[bytes], separator: str | None, header_options: HeaderOptions) -> RawTable:
    """Open a UTF-8 `file` of delimited text. If `separator` is None, it is detected."""
    start_offset = len(codecs.BOM_UTF8) if has_signature(file, codecs.BOM_UTF8) else 0
    sample = [decode_utf8(line) for line in islice(_iter_lines(file, start_offset), _SAMPLE_LINE_COUNT)]
    is_binary = bool(sample) and sample[0].count("\0") > 1
    if is_binary:
        raise TableError(Message("it is not a text, XLSX or Parquet table. Save it as one of those."))
    separator = separator or detect_separator(sample)
    reader = _DelimitedReader(file, separator, detect_quote_char(sample, separator))

    first_records = list(islice(reader.iter_records(start_offset, row_number=1), _SAMPLE_LINE_COUNT))
    max_cell_count = max((len(record.cells) for record in first_records), default=0)
    check_column_count(max_cell_count)
    first_rows = [record.cells for record in first_records[: get_sample_row_count(max_cell_count)]]
    first_rows = clear_preamble_rows(first_rows, sample, separator)
    has_name_column = header_options.has_header is not False and has_row_names(first_rows, sample, separator)
    header = detect_header(first_rows, header_options, has_row_names=has_name_column)
    length_checker = _create_length_checker(header, first_rows, separator)
    if length_checker.allow_trailing_comment:
        # Add an unnamed column for the trailing comments. It is dropped later if it is empty.
        header = replace(header, names=[*header.names, ""])

    data_offset = first_records[header.skip_rows - 1].end_offset if header.skip_rows else start_offset
    has_space_after_separator = all(
        line.count(f"{separator} ") == line.count(separator) for line in sample[header.skip_rows :]
    )

    def iter_batches() -> Iterator[Batch]:
        return reader.iter_batches(
            data_offset,
            row_number=header.skip_rows + 1,
            length_checker=length_checker,
            strip_leading_space=has_space_after_separator,
        )

    raw_table = create_raw_table(header, iter_batches, separator)
    return replace(
        raw_table,
        iter_batches=lambda: length_checker.check_batches(raw_table.iter_batches(), raw_table.notes),
    )


def _create_length_checker(header: Header, first_rows: list[list[str]], separator: str) -> RowLengthChecker:
    """Return a checker that requires the cells up to the last named column, or without a header the modal count."""
    column_count = len(header.names)
    if header.data_rows:
        required_cell_count = max(
            (position for position, name in enumerate(header.names, start=1) if name), default=1
        )
    else:
        required_cell_count = mode(
            [len(row) for row in first_rows[header.skip_rows :] if row] or [column_count]
        )
    last_index = column_count - 1
    allow_trailing_comment = separator == WHITESPACE and last_index in find_typed_columns(header.data_rows)
    return RowLengthChecker(
        column_count, min(required_cell_count, column_count), separator, allow_trailing_comment
    )


class _Record(NamedTuple):
    """The cells of one row, and the byte offset at which the next row starts."""

    cells: list[str]
    end_offset: int


@dataclass(frozen=True)
class _DelimitedReader:
    """Splits UTF-8 text with polars while it conforms to RFC 4180, and with the csv module after that.

    The csv module is about twenty times slower. However, it accepts irregular input (`5" disk`, a space before
    an opening quote, a lone CR, runs of spaces), and it identifies the row at which a file is invalid.
    """

    file: IO[bytes]
    separator: str
    quote_char: str

    def iter_batches(
        self, offset: int, row_number: int, length_checker: RowLengthChecker, strip_leading_space: bool
    ) -> Iterator[Batch]:
        """Yield the rows from byte `offset` on, where the row `row_number` starts."""
        schema = {str(column_index): pl.String for column_index in range(length_checker.output_cell_count)}
        # polars cannot split at runs of whitespace.
        if self.separator != WHITESPACE:
            while block := self._read_block(offset):
                cells = self._parse_block(block, schema)
                if cells is None:
                    break
                is_short = length_checker.find_short_rows(block, cells, self.quote_char)
                if strip_leading_space:
                    cells = cells.select(pl.all().str.strip_prefix(" "))
                if b"'" in block:
                    cells = unescape_formulas(cells)
                yield replace(Batch.from_first_row(row_number, cells), is_ragged=is_short)
                offset += len(block)
                row_number += cells.height
        yield from self._iter_fallback_batches(offset, row_number, schema, length_checker)

    def iter_records(self, offset: int, row_number: int) -> Iterator[_Record]:
        """Yield the records from byte `offset` on with the csv module. The first is the row `row_number`."""

        def iter_decoded_lines() -> Iterator[str]:
            nonlocal offset
            for line in _iter_lines(self.file, offset):
                offset += len(line)
                yield decode_utf8(line)

        try:
            for cells in split_lines(iter_decoded_lines(), self.separator, self.quote_char, strict=True):
                if "'" in "".join(cells):
                    cells = list(map(unescape_formula, cells))
                yield _Record(cells, offset)
                row_number += 1
        except csv.Error as error:
            raise TableError(
                Message(
                    "row {row_number} has a quote that is not closed where its cell ends, or a cell of more than "
                    '{max_characters:,} characters ({reason}). Write a quote inside a quoted cell as "".',
                    row_number=row_number,
                    max_characters=MAX_CELL_CHARACTERS,
                    reason=error,
                )
            ) from None

    def _read_block(self, offset: int) -> bytes:
        """Read complete lines from `offset` on, up to a line end outside quotes if there is one nearby."""
        self.file.seek(offset)
        chunks = [self.file.read(BLOCK_BYTES), self.file.readline(MAX_LINE_BYTES)]
        quote = self.quote_char.encode()
        # The membership test is much faster than `count` for a chunk without quotes.
        quote_count = sum(chunk.count(quote) for chunk in chunks if quote in chunk)
        while quote_count % 2 == 1 and chunks[-1] and len(chunks) < _MAX_READS_PER_BLOCK:
            chunks.append(self.file.readline(MAX_CELL_CHARACTERS))
            quote_count += chunks[-1].count(quote)
        return b"".join(chunks)

    def _parse_block(self, block: bytes, schema: _Schema) -> pl.DataFrame | None:
        """Parse `block` with polars. Return None if it needs the csv module."""
        if not self._is_regular_block(block):
            return None
        try:
            # The empty first line prevents polars from mistaking the first bytes for a compression signature.
            cells = pl.read_csv(
                b"\n" + block,
                has_header=False,
                separator=self.separator,
                quote_char=self.quote_char,
                schema=schema,
                missing_columns="insert",
            )
        except pl.exceptions.PolarsError:
            return None
        return cells.slice(1)

    def _is_regular_block(self, block: bytes) -> bool:
        """Return whether `block` is free of the irregularities that polars would misread without an error."""
        ends_inside_line = len(block) > BLOCK_BYTES and not block.endswith(b"\n")
        has_lone_carriage_return = b"\r" in block and block.count(b"\r") != block.count(b"\r\n")
        if ends_inside_line or has_lone_carriage_return:
            return False
        quote = self.quote_char.encode()
        if quote not in block:
            return True
        has_space_before_quote = f"{self.separator} ".encode() + quote in block
        return block.count(quote) % 2 == 0 and not has_space_before_quote

    def _iter_fallback_batches(
        self, offset: int, row_number: int, schema: _Schema, length_checker: RowLengthChecker
    ) -> Iterator[Batch]:
        batch_size = max(1, _FALLBACK_BATCH_CELL_COUNT // len(schema))
        records = self.iter_records(offset, row_number)
        while batch_records := list(islice(records, batch_size)):
            resized_rows = [
                length_checker.resize_row(record.cells, record_number)
                for record_number, record in enumerate(batch_records, start=row_number)
            ]
            rows, is_ragged = zip(*resized_rows, strict=True)
            batch = Batch.from_first_row(row_number, pl.DataFrame(rows, schema=schema, orient="row"))
            yield replace(batch, is_ragged=pl.Series(is_ragged))
            row_number += len(rows)


def _iter_lines(file: IO[bytes], offset: int) -> Iterator[bytes]:
    """Yield the lines of `file` from byte `offset` on, including their LF, CRLF or CR terminators."""
    partial_line = b""
    while True:
        # Other readers may have moved the file position since the last chunk.
        file.seek(offset)
        # Doubling the buffer keeps the cost of a very long line linear.
        chunk = file.read(max(_LINE_BUFFER_BYTES, len(partial_line)))
        if not chunk:
            break
        offset += len(chunk)
        *lines, partial_line = (partial_line + chunk).splitlines(keepends=True)
        if len(partial_line) > MAX_LINE_BYTES:
            raise TableError(
                Message(
                    "it has a line of more than {max_mebibytes} MiB, which is the limit.",
                    max_mebibytes=MAX_LINE_BYTES // 2**20,
                )
            )
        yield from lines
    if partial_line:
        yield partial_line
