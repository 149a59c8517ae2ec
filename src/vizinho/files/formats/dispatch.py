"""Selection of a format's reader from the content of a file."""

from contextlib import ExitStack
from dataclasses import replace
from io import TextIOBase

from vizinho.files.errors import TableError
from vizinho.files.formats.arff import is_arff, open_arff
from vizinho.files.formats.delimited import open_delimited
from vizinho.files.formats.encoding import convert_to_utf8, detect_encoding
from vizinho.files.formats.header import HeaderOptions
from vizinho.files.formats.parquet import open_parquet
from vizinho.files.options import ReadConfig
from vizinho.files.raw_table import RawTable
from vizinho.files.signatures import OLE_SIGNATURE, ZIP_SIGNATURE, has_signature, is_parquet
from vizinho.files.sources import Source, open_source
from vizinho.i18n.messages import Message


def open_raw_table(source: Source, config: ReadConfig, stack: ExitStack) -> RawTable:
    """Open the table in `source`. It can be read until `stack` is closed."""
    file = open_source(source, stack)
    header_options = HeaderOptions(config.header, config.like or ())
    if has_signature(file, ZIP_SIGNATURE) or has_signature(file, OLE_SIGNATURE):
        # Imported lazily, so that other formats do not load fastexcel.
        from vizinho.files.formats.workbook import open_workbook

        return open_workbook(file, config.sheet, header_options)
    if config.sheet is not None:
        raise TableError(Message("it is not a workbook, so it has no sheets. Leave {@sheet} unset."))
    if is_parquet(file):
        return open_parquet(file)

    # A text stream was decoded by its owner, and `open_source` has encoded it as UTF-8.
    encoding = "utf-8" if isinstance(source, TextIOBase) else config.encoding or detect_encoding(file)
    file = convert_to_utf8(file, encoding, stack)
    raw_table = open_arff(file) if is_arff(file) else open_delimited(file, config.separator, header_options)
    if encoding == "cp1252" and not config.encoding:
        # Nearly any bytes are valid cp1252, so another encoding may be misdetected as it.
        note = Message("it was read as cp1252. If its accents or symbols look wrong, set {@encoding}.")
        raw_table.notes.insert(0, note)
    return replace(raw_table, encoding=encoding)
