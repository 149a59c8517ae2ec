"""The merged ranges of an XLS workbook, which fastexcel does not report.

An XLS file is a compound file, a small FAT file system, whose stream "Workbook" is a sequence of BIFF8 records.
"""

import struct
from collections.abc import Iterator, Sequence

from vizinho.files.formats.merged_cells import MergedRange

# The offsets of fields in the compound file's header.
_SECTOR_SHIFT_OFFSET = 0x1E
_DIRECTORY_START_OFFSET = 0x30
_MINI_FAT_START_OFFSET = 0x3C
_DIFAT_START_OFFSET = 0x44
_DIFAT_OFFSET = 0x4C
_HEADER_BYTES = 512

#: A directory entry has a name, the name's size, the stream's first sector and the stream's size.
_DIRECTORY_ENTRY = struct.Struct("<64sH50xII4x")
#: A smaller stream is stored in mini sectors, inside the stream of the root entry.
_MIN_STREAM_BYTES = 4096
_MINI_SECTOR_BYTES = 64

#: Each BIFF8 record starts with its type and the size of its data. The types that are needed follow.
_RECORD_HEADER = struct.Struct("<HH")
_BOF_RECORD = 0x0809
_EOF_RECORD = 0x000A
_SHEET_RECORD = 0x0085
_MERGED_CELLS_RECORD = 0x00E5
#: A sheet record has the sheet's offset, its name's length, and whether the name has two bytes per character.
_SHEET_RECORD_FIELDS = struct.Struct("<I2xB?")


def read_merged_ranges(content: bytes) -> dict[str, list[MergedRange]]:
    """Return the merged ranges by sheet name. Raise `struct.error` if `content` is corrupt."""
    stream = _read_workbook_stream(content)
    merged_ranges = {}
    for record in _iter_records(stream, 0, _SHEET_RECORD):
        offset, name_length, is_utf16 = _SHEET_RECORD_FIELDS.unpack_from(record)
        name = record[_SHEET_RECORD_FIELDS.size :].decode("utf-16-le" if is_utf16 else "latin-1", "replace")
        merged_ranges[name[:name_length]] = sorted(
            MergedRange(first_row, last_row + 1, first_column, last_column + 1)
            for ranges_record in _iter_records(stream, offset, _MERGED_CELLS_RECORD)
            for first_row, last_row, first_column, last_column in struct.iter_unpack("<4H", ranges_record[2:])
        )
    return merged_ranges


def _iter_records(stream: bytes, offset: int, record_type: int) -> Iterator[bytes]:
    """Yield the data of each record of `record_type` in the substream that starts at `offset`.

    A substream runs from a BOF record to the matching EOF record. Embedded charts are nested substreams.
    """
    depth = 0
    while offset + _RECORD_HEADER.size <= len(stream):
        current_type, size = _RECORD_HEADER.unpack_from(stream, offset)
        offset += _RECORD_HEADER.size + size
        if current_type == record_type:
            yield stream[offset - size : offset]
        elif current_type == _BOF_RECORD:
            depth += 1
        elif current_type == _EOF_RECORD:
            depth -= 1
        if depth <= 0:
            return


def _read_workbook_stream(content: bytes) -> bytes:
    """Return the stream "Workbook", or b"" for the formats before Excel 97, which have no merged cells."""
    sector_bytes = max(_HEADER_BYTES, 1 << struct.unpack_from("<H", content, _SECTOR_SHIFT_OFFSET)[0])
    sectors = _split_sectors(content[sector_bytes:], sector_bytes)
    fat = _read_fat(content, sectors)
    directory = _read_chain(sectors, fat, _read_header_field(content, _DIRECTORY_START_OFFSET))
    entries = list(_DIRECTORY_ENTRY.iter_unpack(directory))
    for name, name_size, start, size in entries:
        if name[:name_size].decode("utf-16-le", "replace").lower() != "workbook\0":
            continue
        if size < _MIN_STREAM_BYTES:
            _, _, root_start, _ = entries[0]
            mini_fat = _read_chain(sectors, fat, _read_header_field(content, _MINI_FAT_START_OFFSET))
            mini_sectors = _split_sectors(_read_chain(sectors, fat, root_start), _MINI_SECTOR_BYTES)
            return _read_chain(mini_sectors, _unpack_indices(mini_fat), start)[:size]
        return _read_chain(sectors, fat, start)[:size]
    return b""


def _read_fat(content: bytes, sectors: list[bytes]) -> list[int]:
    """Return the index of the sector that follows each sector. The DIFAT lists the sectors of this table."""
    difat = _unpack_indices(content[_DIFAT_OFFSET:_HEADER_BYTES])
    index = _read_header_field(content, _DIFAT_START_OFFSET)
    while index < len(sectors) and len(difat) < len(sectors):
        *fat_indices, index = _unpack_indices(sectors[index])
        difat.extend(fat_indices)
    fat_indices = [index for index in dict.fromkeys(difat) if index < len(sectors)]
    return _unpack_indices(b"".join(sectors[index] for index in fat_indices))


def _read_chain(sectors: Sequence[bytes], fat: Sequence[int], index: int) -> bytes:
    """Join the sectors from `index` on. The end marker is an index out of range."""
    sector_count = min(len(sectors), len(fat))
    chain: list[bytes] = []
    # The limit on the length ends a cycle in a corrupt file.
    while index < sector_count and len(chain) < sector_count:
        chain.append(sectors[index])
        index = fat[index]
    return b"".join(chain)


def _read_header_field(content: bytes, offset: int) -> int:
    return struct.unpack_from("<I", content, offset)[0]


def _split_sectors(content: bytes, sector_bytes: int) -> list[bytes]:
    """Split `content` into sectors. Some programs omit the padding of the last one."""
    offsets = range(0, len(content), sector_bytes)
    return [content[offset : offset + sector_bytes].ljust(sector_bytes, b"\0") for offset in offsets]


def _unpack_indices(content: bytes) -> list[int]:
    return [index for (index,) in struct.iter_unpack("<I", content)]
