"""File signatures (magic numbers), including those of unsupported formats, which errors name."""

import os
import re
from collections.abc import Collection
from typing import IO, NamedTuple

from vizinho.files.errors import TableError
from vizinho.i18n.language import gettext_noop
from vizinho.i18n.messages import Message

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\x03\x04"
#: The compound file format of XLS workbooks, and of encrypted XLSX workbooks.
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"
#: The header of the first field of a Parquet page, which is a Thrift structure.
_THRIFT_FIELD_HEADER = b"\x15"

_MAX_SIGNATURE_BYTES = 128
_DEFAULT_ADVICE = gettext_noop("Save the table as CSV, XLSX or Parquet.")


class _UnsupportedFormat(NamedTuple):
    """A regular expression for the first bytes of a format, and the untranslated texts of its error."""

    pattern: bytes
    name: str
    advice: str = _DEFAULT_ADVICE


_UNSUPPORTED_FORMATS = (
    _UnsupportedFormat(
        rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00",
        gettext_noop("a Stata file"),
        gettext_noop("Save it as CSV, with export delimited."),
    ),
    _UnsupportedFormat(rb"\$FL[23]", gettext_noop("an SPSS file"), gettext_noop("Save it as CSV or XLSX.")),
    _UnsupportedFormat(
        rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
        gettext_noop("a SAS file"),
        gettext_noop("Save it as CSV, with PROC EXPORT."),
    ),
    _UnsupportedFormat(
        rb"RD[ABX][23]\n|X\n\x00\x00\x00",
        gettext_noop("an R data file"),
        gettext_noop("Save it as CSV, with write.csv."),
    ),
    _UnsupportedFormat(
        rb"ARROW1\x00|FEA1",
        gettext_noop("a Feather (Arrow) file"),
        gettext_noop("Save it as Parquet or CSV."),
    ),
    _UnsupportedFormat(rb"SQLite format 3", gettext_noop("an SQLite database")),
    _UnsupportedFormat(rb"\x89HDF|MATLAB \d", gettext_noop("an HDF5 or MATLAB file")),
    _UnsupportedFormat(rb"\x93NUMPY|\x80[\x02-\x05][\x95c\]}]", gettext_noop("a NumPy or pickle file")),
    _UnsupportedFormat(rb'(\xef\xbb\xbf)?\s*(\[\s*(\[|\{)|\{\s*")', "JSON"),
    _UnsupportedFormat(rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)", gettext_noop("HTML or XML")),
    _UnsupportedFormat(
        rb".{8}\{\"__metadata__\":\{\"vizinho",
        gettext_noop("a vizinho model"),
        gettext_noop("Give a table here."),
    ),
    _UnsupportedFormat(rb"%PDF-", gettext_noop("a PDF document")),
    _UnsupportedFormat(rb"\x89PNG", gettext_noop("a PNG image")),
    _UnsupportedFormat(rb"\xff\xd8\xff|GIF8[79]a", gettext_noop("a JPEG or GIF image")),
    _UnsupportedFormat(
        rb"7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
        gettext_noop("a 7z, RAR, bzip2, xz or zstd archive"),
        gettext_noop("Extract it, or compress the table with gzip or zip."),
    ),
)


def has_signature(file: IO[bytes], signature: bytes) -> bool:
    """Return whether `file` starts with `signature`, and rewind it."""
    return _read_prefix(file, len(signature)) == signature


def is_parquet(file: IO[bytes]) -> bool:
    """Return whether `file` is Parquet, even if its start or its end is damaged, and rewind it."""
    if not has_signature(file, _PARQUET_SIGNATURE):
        return False
    # "PAR1" alone could begin a text file.
    file.seek(-len(_PARQUET_SIGNATURE), os.SEEK_END)
    ends_with_signature = file.read() == _PARQUET_SIGNATURE
    return has_signature(file, _PARQUET_SIGNATURE + _THRIFT_FIELD_HEADER) or ends_with_signature


def check_supported_format(file: IO[bytes]) -> None:
    """Raise `TableError` if `file` has the signature of an unsupported format. Rewind it otherwise."""
    prefix = _read_prefix(file, _MAX_SIGNATURE_BYTES)
    for file_format in _UNSUPPORTED_FORMATS:
        if re.match(file_format.pattern, prefix, re.DOTALL):
            raise _create_format_error(file_format.name, file_format.advice)


def check_supported_zip_format(member_names: Collection[str]) -> None:
    """Raise `TableError` if a zip archive with `member_names` is a document in an unsupported format."""
    if "word/document.xml" in member_names:
        raise _create_format_error(gettext_noop("a Word document"), _DEFAULT_ADVICE)


def _create_format_error(format_name: str, advice: str) -> TableError:
    return TableError(
        Message(
            "it is {format_name}, which is not supported. {advice}",
            format_name=Message(format_name),
            advice=Message(advice),
        )
    )


def _read_prefix(file: IO[bytes], byte_count: int) -> bytes:
    file.seek(0)
    prefix = file.read(byte_count)
    file.seek(0)
    return prefix
