"""Detection of columns that look like numbers but hold labels, such as the versions 1.1 and 1.10."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from vizinho.files.column_profile import ColumnProfile
from vizinho.files.notes import ColumnNote
from vizinho.files.profiling import count_distinct_cells
from vizinho.files.raw_table import Batch
from vizinho.i18n.messages import Message
from vizinho.parsing.literals import parse_number
from vizinho.parsing.numbers import NumberStyle

#: A version such as 3 or 3.12. The minor number is at most 29 and has no leading zero, which distinguishes a column
#: of versions from measurements with two decimals, such as 3.05 and 3.87.
_VERSION_PATTERN = re.compile(r"[0-9]+(\.[12]?[0-9])?")
#: The maximum number of distinct cells in a column of versions, and in a column of other labels. A column with more
#: holds measurements, in which 1.1 and 1.10 differ only in formatting.
_MAX_VERSION_COUNT = 500
_MAX_LABEL_COUNT = 50


class DecimalLabelDetector:
    """Finds the columns of a text file in which distinct cells, such as 1.1 and 1.10, parse to the same number.

    Such cells may be different labels, which a numeric dtype would merge. Call `update` with each batch, and
    then `find_version_columns`.

    Parameters
    ----------
    headers : iterable of str
        The columns to examine.
    """

    def __init__(self, headers: Iterable[str]) -> None:
        self._distinct_cells: dict[str, set[str | None]] = {header: set() for header in headers}

    def update(self, batch: Batch, profiles: Mapping[str, ColumnProfile]) -> None:
        """Collect the distinct cells of `batch`, which `profiles` already include."""
        for header, distinct_cells in list(self._distinct_cells.items()):
            if all(summary.is_integer for summary in profiles[header].numbers.values()):
                continue
            cells = batch.cells.get_column(header)
            # The leading rows rule out most columns of measurements without a full scan.
            sample_row_count = 2 * _MAX_LABEL_COUNT
            distinct_cells.update(cells[:sample_row_count].to_list())
            if len(cells) > sample_row_count and _may_be_labels(distinct_cells):
                distinct_cells.update(cells.alias("text").unique()[: _MAX_VERSION_COUNT + 1].to_list())
            if not _may_be_labels(distinct_cells):
                del self._distinct_cells[header]

    def find_version_columns(self, profiles: Mapping[str, ColumnProfile], notes: list[str]) -> set[str]:
        """Return the headers of the columns that hold versions, and must therefore be read as text.

        Append a note for each column in which distinct cells parse to the same non-integer, whether or not it
        holds versions.
        """
        version_headers = set()
        for header, distinct_cells in self._distinct_cells.items():
            if 2 * profiles[header].number_count <= profiles[header].value_count:
                continue
            texts = {cell.strip() for cell in distinct_cells if cell}
            # Parse the cells only if some pair of them differs by trailing zeros alone.
            if not any(text.rstrip("0") in texts for text in texts if text.endswith("0")):
                continue
            cells_by_number = _group_by_number(texts)
            # Integers are ignored, because measurements often mix spellings such as 0 and 0.00.
            equal_cells = [
                cells for number, cells in cells_by_number.items() if len(cells) > 1 and number % 1 != 0
            ]
            if not equal_cells:
                continue
            if _are_versions(texts) and _has_minor_versions_around_ten(texts):
                version_headers.add(header)
                outcome = Message("so it was read as text. If they are equal, list it in {@numeric}")
            else:
                outcome = Message(
                    "which were read as one number. If they are codes, list it in {@categorical}"
                )
            message = Message(
                "column {column:repr} has {cells:list}, {outcome}.",
                column=header,
                cells=min(map(sorted, equal_cells)),
                outcome=outcome,
            )
            notes.append(ColumnNote(message, header))
        return version_headers


def _may_be_labels(cells: set[str | None]) -> bool:
    """Return whether the distinct `cells` of a column are few enough to be labels."""
    return len(cells) <= _MAX_LABEL_COUNT or (len(cells) <= _MAX_VERSION_COUNT and _are_versions(cells))


def _are_versions(cells: Iterable[str | None]) -> bool:
    """Return whether every number among `cells` has the form of a version."""
    other_cells = (cell for cell in cells if cell and not _VERSION_PATTERN.fullmatch(cell.strip()))
    return all(_parse_non_missing_number(cell) is None for cell in other_cells)


def _has_minor_versions_around_ten(cells: set[str]) -> bool:
    """Return whether `cells` include x.9, x.10 and x.11 for some major version x.

    This distinguishes versions from measurements of which one has a trailing zero, such as 5.10.
    """
    majors = (cell.removesuffix(".10") for cell in cells if cell.endswith(".10"))
    return any({f"{major}.9", f"{major}.11"} <= cells for major in majors)


def find_numeric_labels(
    text_columns: Collection[str],
    profiles: Mapping[str, ColumnProfile],
    iter_batches: Callable[[], Iterable[Batch]],
) -> set[str]:
    """Return the columns of a worksheet that look like numbers but must be read as text.

    `text_columns` are the columns whose cells are all stored as text. If another column holds numbers, the text
    type is taken to be deliberate. Otherwise the exporting program may have stored every number as text, so a
    column stays text only if parsing would merge two of its values, such as 1.10 and 1.1.
    """
    candidates = [
        name for name in text_columns if name in profiles and _could_be_stored_as_numbers(profiles[name])
    ]
    if any(profile.number_count > 0 for name, profile in profiles.items() if name not in text_columns):
        return set(candidates)
    cell_counts = count_distinct_cells(iter_batches(), candidates)
    return {
        name for name, counts in cell_counts.items() if counts is not None and has_duplicate_numbers(counts)
    }


def _could_be_stored_as_numbers(profile: ColumnProfile) -> bool:
    """Return whether most cells are numbers that the workbook could have stored in numeric cells.

    If not, the text type is no evidence that they are labels. This applies to 998 CC, R$ 5,00 and integers of 19
    digits. It also applies if every point may be a thousands separator, as in 3.750, because the numbers may
    have been formatted for another locale.
    """
    styles = {number_format.style for number_format in profile.numbers}
    if NumberStyle.AMBIGUOUS_POINT in styles and NumberStyle.POINT not in styles:
        return False
    are_literals = all(number_format.is_literal for number_format in profile.numbers)
    return are_literals and profile.exact_range is None and 2 * profile.number_count > profile.value_count


def has_duplicate_numbers(cells: Iterable[str]) -> bool:
    """Return whether two of the distinct `cells`, such as "1.1" and "1.10", parse to the same number."""
    return any(len(equal_cells) > 1 for equal_cells in _group_by_number(cells).values())


def _group_by_number(cells: Iterable[str]) -> dict[float, set[str]]:
    """Return the spellings of each number among `cells`, without surrounding spaces."""
    cells_by_number = defaultdict(set)
    for cell in map(str.strip, cells):
        number = _parse_non_missing_number(cell)
        if number is not None:
            cells_by_number[number].add(cell)
    return cells_by_number


def _parse_non_missing_number(cell: str) -> float | None:
    number = parse_number(cell)
    return None if number is None or math.isnan(number) else number
