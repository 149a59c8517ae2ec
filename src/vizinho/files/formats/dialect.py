"""Detection of the dialect of a delimited text file from a sample of its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vizinho.parsing.numbers import build_number_pattern

#: The separator that stands for any run of spaces and tabs.
WHITESPACE = " "

#: In order of preference. The comma is last, because commas also occur inside cells.
_CANDIDATE_SEPARATORS = "\t;|,"
#: Whitespace is the separator only if this fraction of the lines splits into the same number of cells.
_MIN_CONSISTENT_FRACTION = 0.9
#: Below title lines, a whitespace-delimited table needs this many rows, or one for each title line if that is fewer.
#: Otherwise the last lines of a file of prose could have equal word counts by chance.
_MIN_ROWS_BELOW_TITLES = 4

#: The first line with which Excel allows a file to declare its separator.
_DECLARATION_PATTERN = re.compile(r'"?sep=([ -~\t])"?\s*')
#: A header as R's write.table writes it.
_QUOTED_HEADER_PATTERN = re.compile(r'"[^"]*"( "[^"]*")+\s*')
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_DECIMAL_COMMA_PATTERN = re.compile(r"-?[\d.]*(,\d+)?\s*")
#: A number followed by the padding of a column that is aligned with spaces.
_PADDED_NUMBER_PATTERN = re.compile(r"\d\.? {2,}\S")
#: A single number with a unit, such as "12 kg". It is slow to compile, so that is deferred to its first use.
_QUANTITY_PATTERN = rf"(?=.*[^\d\s.,+-])(?:{build_number_pattern('.')}|{build_number_pattern(',')})"


class _ModalWidth(NamedTuple):
    """The most frequent cell count among the lines that a separator splits, and its frequency."""

    line_count: int
    cell_count: int


def split_lines(
    lines: Iterable[str], separator: str, quote_char: str = '"', strict: bool = False
) -> Iterator[list[str]]:
    """Split `lines` into records with the csv module. With `strict`, invalid quoting raises `csv.Error`."""
    if separator == WHITESPACE:
        lines = map(_normalize_whitespace_line, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote_char, strict=strict)


def _normalize_whitespace_line(line: str) -> str:
    # NumPy's savetxt prefixes the header with "# ", and R escapes a quote with a backslash.
    return line.strip().removeprefix("# ").replace("\t", " ").replace('\\"', '""') + "\n"


def detect_separator(sample: list[str]) -> str:
    """Return the separator that splits the most lines of `sample` into the same number of cells."""
    if not sample:
        return ","
    declaration = _DECLARATION_PATTERN.fullmatch(sample[0])
    if declaration:
        return declaration[1]
    has_single_name = set(sample[0]).isdisjoint(_CANDIDATE_SEPARATORS)
    if has_single_name and all(_DECIMAL_COMMA_PATTERN.fullmatch(line) for line in sample[1:]):
        # The file is one numeric column, so its commas are decimal separators and must not split it.
        return ";"
    if _QUOTED_HEADER_PATTERN.fullmatch(sample[0]):
        return WHITESPACE

    separator = _select_candidate_separator(sample)
    return WHITESPACE if _is_whitespace_delimited(sample, separator) else separator


def _select_candidate_separator(sample: list[str]) -> str:
    """Return the best of `_CANDIDATE_SEPARATORS`, or a comma if none occurs."""
    candidates = [
        separator for separator in _CANDIDATE_SEPARATORS if any(separator in line for line in sample)
    ]
    if len(candidates) == 1:
        return candidates[0]
    return max(
        candidates,
        key=lambda separator: _find_modal_width(_split_sample(sample, separator)).line_count,
        default=",",
    )


def _is_whitespace_delimited(sample: list[str], best_separator: str) -> bool:
    """Return whether whitespace splits `sample` better than `best_separator` does.

    Text contains spaces too, so whitespace must give a consistent table that has a numeric column.
    """
    if not any(" " in line or "\t\t" in line for line in sample):
        return False
    if all(re.search(_QUANTITY_PATTERN, line.strip()) for line in sample[1:]):
        return False

    rows = _split_sample(sample, WHITESPACE)
    line_count, cell_count = _find_modal_width(rows)
    if not _splits_more_lines(sample, best_separator, line_count, len(rows)):
        return False
    # The rows above the first that has the modal width are titles, or a header with fewer cells.
    first_index = next((index for index, row in enumerate(rows) if len(row) == cell_count), 0)
    data_row_count = len(rows) - max(1, first_index)
    if (
        data_row_count < min(max(1, first_index), _MIN_ROWS_BELOW_TITLES)
        or line_count < _MIN_CONSISTENT_FRACTION * data_row_count
    ):
        return False
    # Two cells per line may be one column of two-word values, unless the first line has two as well.
    if cell_count <= 2 and len(rows[0]) != cell_count:
        return False

    columns = zip(*(row for row in rows if len(row) == cell_count), strict=True)
    number_counts = (sum(_is_unformatted_number(cell) for cell in column) for column in columns)
    return any(2 * number_count >= line_count for number_count in number_counts)


def _splits_more_lines(
    sample: list[str], best_separator: str, whitespace_line_count: int, row_count: int
) -> bool:
    """Return whether whitespace splits enough more lines consistently than `best_separator` to replace it."""
    best_line_count = _find_modal_width(_split_sample(sample, best_separator)).line_count
    if best_separator == "\t":
        # Columns that are aligned with spaces break a tie.
        if any(_PADDED_NUMBER_PATTERN.search(line) for line in sample):
            return whitespace_line_count >= best_line_count
        return whitespace_line_count > best_line_count
    if best_separator == "," and whitespace_line_count == row_count and "," not in sample[0]:
        # The commas are decimal separators.
        return True
    return whitespace_line_count > 2 * best_line_count


def _split_sample(sample: list[str], separator: str) -> list[list[str]]:
    """Return the non-empty records of `sample`, or none if it cannot be split at `separator`."""
    try:
        return [cells for cells in split_lines(sample, separator) if cells]
    except csv.Error:
        # A wrong separator can produce a cell that exceeds the csv module's size limit.
        return []


def _find_modal_width(rows: list[list[str]]) -> _ModalWidth:
    frequencies = Counter(len(row) for row in rows if len(row) > 1)
    widths = (_ModalWidth(line_count, cell_count) for cell_count, line_count in frequencies.items())
    return max(widths, default=_ModalWidth(0, 0))


def _is_unformatted_number(cell: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def detect_quote_char(sample: list[str], separator: str) -> str:
    """Return the single quote if most lines use it, as Weka's exports do, and otherwise the double quote."""
    boundary = r"\s" if separator == WHITESPACE else re.escape(separator)
    quoted_cell_pattern = re.compile(rf"(^|{boundary}) ?'[^']*'({boundary}|\s*$)")
    quoted_line_count = sum(1 for line in sample if quoted_cell_pattern.search(line))
    if 2 * quoted_line_count > len(sample) and not any('"' in line for line in sample):
        return "'"
    return '"'


def clear_preamble_rows(rows: list[list[str]], sample: list[str], separator: str) -> list[list[str]]:
    """Return `rows` with any prose above the header replaced by empty rows, so that it is not taken for names.

    `rows` are the first records of the file, and `sample` its first lines.
    """
    width = _find_modal_width(rows).cell_count

    def is_prose(row_index: int) -> bool:
        line = sample[row_index]
        if separator == WHITESPACE:
            return len(rows[row_index]) != width or line.rstrip().endswith((".", ":"))
        return line.count(f"{separator} ") == line.count(separator)

    row_count = min(len(rows), len(sample))
    header_index = next((index for index in range(row_count) if not is_prose(index)), None)
    if header_index is None:
        return rows
    names = rows[header_index]
    has_only_names = len(names) == width and all(name and not _is_unformatted_number(name) for name in names)
    has_numbers_below = any(_is_unformatted_number(cell) for row in rows[header_index + 1 :] for cell in row)
    if has_only_names and has_numbers_below:
        return [[] for _ in range(header_index)] + rows[header_index:]
    return rows


def has_row_names(rows: list[list[str]], sample: list[str], separator: str) -> bool:
    """Return whether the first column has row names and no header cell, as in the output of R's write.table.

    `rows` are the first records of the file, and `sample` its first lines.
    """
    non_empty_rows = [row for row in rows if row]
    if len(non_empty_rows) < 2:
        return False
    header, *data_rows = non_empty_rows
    if any(len(row) != len(header) + 1 for row in data_rows):
        return False
    if not any(row[-1] for row in data_rows):
        # The extra cell comes from a trailing separator.
        return False

    # Row names must be distinct. They must also be non-numeric in a file delimited by spaces or tabs, or be the
    # sequence 1, 2, 3, ..., or be quoted.
    labels = [row[0] for row in data_rows]
    if len(set(labels)) < len(labels):
        return False
    if len(labels) > 1:
        if separator in (WHITESPACE, "\t") and not any(map(_is_unformatted_number, labels)):
            return True
        if labels == [str(row_number) for row_number in range(1, len(labels) + 1)]:
            return True
    return sample[0].startswith('"') and sample[1].startswith('"')
