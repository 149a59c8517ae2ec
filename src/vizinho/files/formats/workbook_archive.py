"""Inspection and repair of the XML inside an XLSX or ODS archive, before fastexcel loads the workbook."""

import io
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from typing import IO, NamedTuple
from xml.etree import ElementTree
from xml.parsers.expat import ParserCreate

import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.formats.merged_cells import MergedRange
from vizinho.files.limits import MAX_SHEET_CELLS, check_compression_ratio
from vizinho.files.sources import CHUNK_BYTES
from vizinho.i18n.messages import Message

_ODS_CONTENT_MEMBER = "content.xml"
_ODS_MEDIA_TYPE_MEMBER = "mimetype"
_ODS_MEDIA_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
_XLSX_STYLES_MEMBER = "xl/styles.xml"
_XLSX_WORKBOOK_MEMBER = "xl/workbook.xml"
_XLSX_RELATIONSHIPS_MEMBER = "xl/_rels/workbook.xml.rels"

#: The start tag of an XLSX cell that has a reference such as r="B7", and is not self-closing.
_FILLED_CELL_TAG_PATTERN = r"""<(?:\w+:)?c\s(?:[^>]*\s)?r=["'][A-Z]+[0-9]+["'](?:[^>]*[^/>])?>"""
_COLUMN_LETTERS_PATTERN = r"""\sr=["']([A-Z]+)"""
_ROW_NUMBER_PATTERN = r"""\sr=["'][A-Z]+([0-9]{1,12})"""
_MERGED_RANGE_PATTERN = re.compile(r"""mergeCell\s+ref=["']([A-Z]+)([0-9]{1,12}):([A-Z]+)([0-9]{1,12})["']""")
_ERROR_TYPE_ATTRIBUTES = ['t="e"', "t='e'"]
#: An error cell up to the end of its value. The group ends where the value starts.
_ERROR_VALUE_PATTERN = re.compile(
    rb"""(\st=["']e["'][^<>]*>\s*(?:<(?:\w+:)?f\b[^<]*(?:</(?:\w+:)?f>\s*)?)?<(?:\w+:)?v>)[^<]*"""
)
#: Consecutive chunks overlap by this many characters, so that a tag on their boundary is not missed.
_MAX_TAG_LENGTH = 512
#: A valid reference has at most three letters. One more suffices to detect an invalid one.
_MAX_COLUMN_LETTERS = 4
_ALPHABET_SIZE = 26

#: An ISO 8601 duration of at least 24 hours.
_LONG_DURATION_PATTERN = re.compile(r"PT0*(2[4-9]|[3-9]\d|[1-9]\d\d+)H|P0*[1-9]\d*D")
#: XLSX number formats, by their format code or by the id of a built-in format.
_ELAPSED_TIME_FORMAT_PATTERN = re.compile(rb'formatCode="\[[hms]+\]|numFmtId="46"')
_TIME_OF_DAY_FORMAT_PATTERN = re.compile(rb'formatCode="(\[\$[^]]*\])?h+:|numFmtId="(18|19|20|21)"')


class WorkbookFile(NamedTuple):
    """A workbook that fastexcel can load, and the facts about it that fastexcel does not report."""

    content: bytes
    merged_ranges: dict[str, list[MergedRange]]
    """The merged ranges by sheet name."""
    times_are_durations: bool = False
    """Whether the workbook has an elapsed-time format, such as [h]:mm, and no time-of-day format."""
    is_ods: bool = False


@dataclass
class _SheetScan:
    """The numbers of the last row and the last column that hold a value, and other facts about a sheet."""

    row_count: int = 0
    column_count: int = 0
    merged_ranges: set[MergedRange] = field(default_factory=set)
    has_error_cells: bool = False


def prepare_archive(content: bytes) -> WorkbookFile:
    """Inspect an XLSX or ODS workbook. Raise `TableError` if loading it would need too much memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_compression_ratio(sum(member.file_size for member in archive.infolist()), len(content))
        if _ODS_CONTENT_MEMBER in archive.namelist():
            return _prepare_ods(archive, content)
        return _prepare_xlsx(archive, content)


def _prepare_ods(archive: zipfile.ZipFile, content: bytes) -> WorkbookFile:
    with archive.open(_ODS_CONTENT_MEMBER) as xml_file:
        scans = _OdsScanner().scan_sheets(xml_file)
    # The media type is optional in the standard, but fastexcel requires it.
    if _ODS_MEDIA_TYPE_MEMBER not in archive.namelist():
        content = _replace_members(archive, {_ODS_MEDIA_TYPE_MEMBER: _ODS_MEDIA_TYPE.encode()})
    merged_ranges = {sheet_name: sorted(scan.merged_ranges) for sheet_name, scan in scans.items()}
    return WorkbookFile(content, merged_ranges, is_ods=True)


def _prepare_xlsx(archive: zipfile.ZipFile, content: bytes) -> WorkbookFile:
    sheet_names = _read_sheet_names(archive)
    merged_ranges = {}
    repaired_members = {}
    for member_name in archive.namelist():
        if not member_name.lower().endswith(".xml"):
            continue
        with archive.open(member_name) as xml_file:
            scan = _scan_xlsx_sheet(xml_file)
        _check_sheet_size(scan)
        if member_name in sheet_names:
            merged_ranges[sheet_names[member_name]] = sorted(scan.merged_ranges)
        if scan.has_error_cells:
            # fastexcel reads the errors of Excel 2007 as null, but rejects a sheet with a later one: #SPILL!.
            repaired_members[member_name] = _ERROR_VALUE_PATTERN.sub(rb"\1#N/A", archive.read(member_name))
    if repaired_members:
        content = _replace_members(archive, repaired_members)
    return WorkbookFile(content, merged_ranges, _has_only_elapsed_time_formats(archive))


def _replace_members(archive: zipfile.ZipFile, new_members: dict[str, bytes]) -> bytes:
    """Return an uncompressed copy of `archive`, in which `new_members` are added or replaced."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as new_archive:
        for name in dict.fromkeys([*new_members, *archive.namelist()]):
            new_archive.writestr(name, new_members[name] if name in new_members else archive.read(name))
    return buffer.getvalue()


def _check_sheet_size(scan: _SheetScan) -> None:
    """Limit the dense rectangle that fastexcel allocates: two cells in opposite corners would need 500 GB."""
    if scan.row_count * scan.column_count > MAX_SHEET_CELLS:
        raise TableError(
            Message(
                "a sheet spans {row_count:,} rows by {column_count:,} columns, and the limit is "
                "{max_cells:,} cells. Delete stray cells far from the table, or save as CSV.",
                row_count=scan.row_count,
                column_count=scan.column_count,
                max_cells=MAX_SHEET_CELLS,
            )
        )


def _read_sheet_names(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the name of each XLSX sheet, by the name of the archive member that holds its cells."""
    if not {_XLSX_WORKBOOK_MEMBER, _XLSX_RELATIONSHIPS_MEMBER} <= set(archive.namelist()):
        return {}
    member_names = {}
    for relationship in ElementTree.fromstring(archive.read(_XLSX_RELATIONSHIPS_MEMBER)):
        # A target is an absolute path, or is relative to the workbook's directory.
        path = posixpath.join("/xl", relationship.get("Target", ""))
        member_names[relationship.get("Id")] = posixpath.normpath(path).lstrip("/")

    sheet_names = {}
    for sheet in ElementTree.fromstring(archive.read(_XLSX_WORKBOOK_MEMBER)).iterfind("{*}sheets/{*}sheet"):
        for attribute, value in sheet.attrib.items():
            # The namespace of r:id differs between the strict and the transitional format.
            if attribute.endswith("}id") and value in member_names:
                sheet_names[member_names[value]] = sheet.get("name", "")
    return sheet_names


def _has_only_elapsed_time_formats(archive: zipfile.ZipFile) -> bool:
    if _XLSX_STYLES_MEMBER not in archive.namelist():
        return False
    styles = archive.read(_XLSX_STYLES_MEMBER)
    has_elapsed_time = _ELAPSED_TIME_FORMAT_PATTERN.search(styles) is not None
    return has_elapsed_time and _TIME_OF_DAY_FORMAT_PATTERN.search(styles) is None


def _scan_xlsx_sheet(xml_file: IO[bytes]) -> _SheetScan:
    """Scan a sheet. Its size comes from its cell references, because the declared dimension is often wrong."""
    scan = _SheetScan()
    text = ""
    while chunk := xml_file.read(CHUNK_BYTES):
        text = text[-_MAX_TAG_LENGTH:] + chunk.decode("latin-1")
        text_series = pl.Series([text])
        tags = text_series.str.extract_all(_FILLED_CELL_TAG_PATTERN)[0]
        for letters in tags.str.extract(_COLUMN_LETTERS_PATTERN).unique():
            scan.column_count = max(scan.column_count, _parse_column_letters(letters))
        row_numbers = tags.str.extract(_ROW_NUMBER_PATTERN).cast(pl.Int64)
        scan.row_count = max(scan.row_count, row_numbers.max() or 0)
        scan.has_error_cells |= text_series.str.contains_any(_ERROR_TYPE_ATTRIBUTES).item()
        scan.merged_ranges.update(map(_parse_merged_range, _MERGED_RANGE_PATTERN.finditer(text)))
    return scan


def _parse_merged_range(reference: re.Match[str]) -> MergedRange:
    """Convert a match of `_MERGED_RANGE_PATTERN`."""
    first_letters, first_row_number, last_letters, last_row_number = reference.groups()
    return MergedRange(
        row_start=int(first_row_number) - 1,
        row_stop=int(last_row_number),
        column_start=_parse_column_letters(first_letters) - 1,
        column_stop=_parse_column_letters(last_letters),
    )


def _parse_column_letters(letters: str) -> int:
    """Convert column letters to a one-based column number: A is 1, and AA is 27."""
    column_number = 0
    for letter in letters[-_MAX_COLUMN_LETTERS:]:
        column_number = column_number * _ALPHABET_SIZE + ord(letter) - ord("A") + 1
    return column_number


class _OdsScanner:
    """Scans the sheets of an ODS document, in which one element may stand for many rows or cells."""

    def __init__(self) -> None:
        self._scans: dict[str, _SheetScan] = {}
        self._scan = _SheetScan()
        self._row_number = 0
        self._column_number = 0

    def scan_sheets(self, xml_file: IO[bytes]) -> dict[str, _SheetScan]:
        """Return the scans by sheet name. Raise `TableError` for a sheet that fastexcel cannot load or misreads."""
        parser = ParserCreate()
        parser.StartElementHandler = self._handle_start_tag
        parser.ParseFile(xml_file)
        return self._scans

    def _handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._scan = _SheetScan()
            self._scans[attributes.get("table:name", "")] = self._scan
            self._row_number = 0
        elif tag == "table:table-row":
            self._row_number += int(attributes.get("table:number-rows-repeated", 1))
            self._column_number = 0
        elif tag.endswith("table-cell"):
            self._handle_cell(attributes)

    def _handle_cell(self, attributes: dict[str, str]) -> None:
        column_start = self._column_number
        self._column_number += int(attributes.get("table:number-columns-repeated", 1))
        if "office:value-type" not in attributes:
            return
        if _LONG_DURATION_PATTERN.match(attributes.get("office:time-value", "")):
            raise TableError(
                Message(
                    "row {row_number} has a duration of a day or more, which is not supported in ODS. "
                    "Save it as XLSX.",
                    row_number=self._row_number,
                )
            )
        self._scan.row_count = self._row_number
        self._scan.column_count = max(self._scan.column_count, self._column_number)
        _check_sheet_size(self._scan)

        row_span = int(attributes.get("table:number-rows-spanned", 1))
        column_span = max(1, int(attributes.get("table:number-columns-spanned", 1)))
        if row_span > 1 or column_span > 1:
            row_start = self._row_number - 1
            for column in range(column_start, self._column_number):
                merged_range = MergedRange(row_start, row_start + row_span, column, column + column_span)
                self._scan.merged_ranges.add(merged_range)
