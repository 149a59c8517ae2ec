"""Opening of a path, a stream or standard input as a seekable file of decompressed bytes."""

import gzip
import os
import re
import sys
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from vizinho.files.errors import TableError
from vizinho.files.limits import check_compression_ratio
from vizinho.files.signatures import (
    GZIP_SIGNATURE,
    ZIP_SIGNATURE,
    check_supported_format,
    check_supported_zip_format,
    has_signature,
)
from vizinho.i18n.messages import Message

#: A path, an open file, or "-" for standard input.
Source = str | os.PathLike[str] | IO[bytes] | IO[str]

#: The path that stands for standard input or standard output.
STANDARD_STREAM = "-"
CHUNK_BYTES = 2**20

_MAX_IN_MEMORY_BYTES = 16 * 2**20
#: Each XLSX or ODS workbook is a zip archive with one of these members.
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype", "META-INF/manifest.xml"})
#: Directories, hidden files, and the metadata that operating systems add to an archive.
_SYSTEM_MEMBER_PATTERN = re.compile(r"(^|/)(__MACOSX/|\.[^./]|Thumbs\.db)|/$")
_DOCUMENTATION_MEMBER_PATTERN = re.compile(
    r"(^|/)(readme|leia-?me|licen[cs]e)(\.\w+)?$|\.(md|pdf|names|docx?)$", re.IGNORECASE
)


def get_source_name(source: Source) -> str:
    """Return the name by which messages refer to `source`."""
    if not isinstance(source, str | os.PathLike):
        return str(getattr(source, "name", Message("the table")))
    if source == STANDARD_STREAM:
        return Message("standard input")
    return os.fspath(source)


def open_source(source: Source, stack: ExitStack) -> IO[bytes]:
    """Return the decompressed content of `source` as a seekable file, which `stack` closes."""
    file = _open_seekable(source, stack)
    if has_signature(file, ZIP_SIGNATURE):
        file = _extract_table(file, stack)
    if has_signature(file, GZIP_SIGNATURE):
        file = _decompress_stream(gzip.GzipFile(fileobj=file, mode="rb"), file, stack)
    check_supported_format(file)
    return file


def create_temporary_file(stack: ExitStack) -> IO[bytes]:
    """Return a temporary file that stays in memory while it is small, and that `stack` closes."""
    return stack.enter_context(SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES))


def _open_seekable(source: Source, stack: ExitStack) -> IO[bytes]:
    """Open `source` in binary mode. A stream is copied, because reading takes several passes."""
    if not isinstance(source, str | os.PathLike):
        return _copy_stream(source, stack)
    if source == STANDARD_STREAM:
        return _copy_stream(sys.stdin.buffer, stack)
    path = Path(source).expanduser()
    if path.is_dir():
        raise TableError(
            Message(
                "it is a directory. Give one file; only predict, and fit with --scheduler, accept a directory."
            )
        )
    file = stack.enter_context(path.open("rb"))
    return file if file.seekable() else _copy_stream(file, stack)


def _copy_stream(stream: IO[bytes] | IO[str], stack: ExitStack) -> IO[bytes]:
    """Copy the rest of `stream` to a temporary file. Text is encoded as UTF-8."""
    copy = create_temporary_file(stack)
    while chunk := stream.read(CHUNK_BYTES):
        copy.write(chunk.encode() if isinstance(chunk, str) else chunk)
    return copy


def _extract_table(zip_file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Return the only table in a zip archive, or `zip_file` itself if it is a workbook."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(zip_file))
        member_names = archive.namelist()
        check_supported_zip_format(member_names)
        if not _WORKBOOK_MEMBERS.isdisjoint(member_names):
            return zip_file
        return _decompress_stream(archive.open(_find_table_member(member_names)), zip_file, stack)
    # zipfile raises RuntimeError for an encrypted member or an unknown compression method.
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise TableError(
            Message(
                "it is not a valid XLSX workbook or zip archive ({reason}). Get a new copy.", reason=error
            )
        ) from None


def _find_table_member(member_names: list[str]) -> str:
    """Return the name of the only archive member that is neither system metadata nor documentation."""
    file_names = [name for name in member_names if not _SYSTEM_MEMBER_PATTERN.search(name)]
    table_names = [name for name in file_names if not _DOCUMENTATION_MEMBER_PATTERN.search(name)]
    if not table_names:
        table_names = file_names
    if len(table_names) != 1:
        raise TableError(
            Message(
                "the archive must hold one table, but has {members:list}. Extract it, and give one file.",
                members=table_names or member_names,
            )
        )
    return table_names[0]


def _decompress_stream(
    stream: IO[bytes] | gzip.GzipFile, compressed_file: IO[bytes], stack: ExitStack
) -> IO[bytes]:
    """Copy `stream`, which decompresses `compressed_file`, to a temporary file."""
    compressed_bytes = compressed_file.seek(0, os.SEEK_END)
    compressed_file.seek(0)
    decompressed_file = create_temporary_file(stack)
    try:
        with stream:
            while chunk := stream.read(CHUNK_BYTES):
                check_compression_ratio(decompressed_file.tell() + len(chunk), compressed_bytes)
                decompressed_file.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TableError(
            Message("the zip or gzip data is corrupt ({reason}). Get a new copy.", reason=error)
        ) from None
    return decompressed_file
