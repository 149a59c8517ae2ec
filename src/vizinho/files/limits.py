"""Size limits that protect the reader from malformed input. All are far above the sizes of real tables."""

from vizinho.files.errors import TableError
from vizinho.i18n.messages import Message

MAX_COLUMNS = 50_000
#: The default field size limit of the standard library's csv module.
MAX_CELL_CHARACTERS = 131_072
MAX_LINE_BYTES = 16 * 2**20
#: A worksheet is loaded as a dense rectangle, at 32 bytes per cell.
MAX_SHEET_CELLS = 50_000_000
#: A text column with more distinct values is still read, but its categories are not recorded.
MAX_CATEGORIES = 100_000

#: Real tables compress by a factor of 3 to 30. A limit on the ratio detects a decompression bomb much
#: earlier than a limit on the size would.
MAX_COMPRESSION_RATIO = 200
#: Decompressed data up to this size is accepted at any ratio.
MAX_UNCHECKED_BYTES = 256 * 2**20


def check_column_count(column_count: int) -> None:
    """Raise `TableError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise TableError(
            Message(
                "it has {column_count:,} columns, and the limit is {max_columns:,}. Remove some.",
                column_count=column_count,
                max_columns=MAX_COLUMNS,
            )
        )


def check_compression_ratio(decompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise `TableError` if the sizes suggest a decompression bomb."""
    if decompressed_bytes > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise TableError(
            Message(
                "it decompresses to more than {max_ratio} times its size, which is the limit. If you trust "
                "it, save it as a plain CSV file.",
                max_ratio=MAX_COMPRESSION_RATIO,
            )
        )
