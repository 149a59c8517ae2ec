"""Detection of a text file's encoding, and conversion to UTF-8."""

import codecs
import io
from contextlib import ExitStack
from typing import IO

from vizinho.files.errors import TableError
from vizinho.files.sources import CHUNK_BYTES, create_temporary_file
from vizinho.i18n.messages import Message

#: The encoding is detected from this many bytes, so that a file of any size is read in bounded memory.
SAMPLE_BYTES = 16 * 2**20

#: Without this restriction, charset_normalizer detects the wrong encoding for Portuguese text.
_CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_ASCII_BYTE = 0x7F


def detect_encoding(file: IO[bytes]) -> str:
    """Return "utf-8", "utf-16" or "cp1252". Raise `TableError` if `file` has another encoding, or several."""
    from charset_normalizer import from_bytes

    match = from_bytes(_read_sample(file), cp_isolation=_CANDIDATE_ENCODINGS).best()
    if match is None:
        raise _create_decode_error(Message("UTF-8, UTF-16 or cp1252"))
    return codecs.lookup(match.encoding).name


def _read_sample(file: IO[bytes]) -> bytes:
    """Return all of `file`, or about `SAMPLE_BYTES` that end at a character boundary."""
    file.seek(0)
    sample = file.read(SAMPLE_BYTES)
    if len(sample) < SAMPLE_BYTES:
        return sample
    # UTF-16 needs an even length, and no UTF-8 character continues after an ASCII byte.
    even_lengths = range(SAMPLE_BYTES, 0, -2)
    length = next((length for length in even_lengths if sample[length - 1] <= _MAX_ASCII_BYTE), SAMPLE_BYTES)
    return sample[:length]


def convert_to_utf8(file: IO[bytes], encoding: str, stack: ExitStack) -> IO[bytes]:
    """Return `file` if `encoding` is UTF-8, or else a converted copy that `stack` closes."""
    if codecs.lookup(encoding).name == "utf-8":
        return file

    file.seek(0)
    utf8_file = create_temporary_file(stack)
    with io.TextIOWrapper(file, encoding, newline="") as text_file:
        try:
            while chunk := text_file.read(CHUNK_BYTES):
                utf8_file.write(chunk.encode())
        except UnicodeError:
            raise _create_decode_error(encoding) from None
    return utf8_file


def decode_utf8(line: bytes) -> str:
    """Decode `line`, and raise `TableError` if it is not UTF-8."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise _create_decode_error("UTF-8") from None


def _create_decode_error(encoding: str) -> TableError:
    return TableError(
        Message(
            "it is not {encoding} text throughout. Save it as CSV in UTF-8, or set {@encoding}.",
            encoding=encoding,
        )
    )
