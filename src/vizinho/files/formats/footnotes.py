"""Detection of the footnotes below a table, from how their cells differ from the columns above them.

A row's label is its first non-empty cell. A typed column is one that holds mostly numbers, dates or times.
"""

import re
from collections.abc import Collection, Sequence

from vizinho.files.formats.rows import Row, find_typed_columns, is_separated_by_empty_row

#: A colon after a word, as in "Source: IBGE".
_COLON_PATTERN = re.compile(r"\D[:\uff1a]")
#: Patterns that match footnotes but not names or titles. A match counts only if no cell above it matches too.
_NOTE_PATTERNS = (
    re.compile(r"^[\W_]+$"),  # A horizontal rule, such as "-----".
    re.compile(r"^([*†‡]+|\(?\d\)|[¹²³]) ?\w.* "),  # A footnote mark before words.
    re.compile(r"\S \S+ \S+ .*\b[a-zà-ÿ]+\.$|\u3002"),  # The end of a sentence, unlike "Monsters, Inc.".
    re.compile(r"^\([^()]*\)$"),  # A remark in parentheses.
    re.compile(r":$"),  # A key, whose value is in the next cell.
    # A keyword is required before the colon, because "Source: IBGE" has the same form as "Dune: Part Three".
    re.compile(r"(?i)^(sources?|fontes?|fonti|fuentes?|quellen?|not[ae]s?|자료|출처) ?[:\uff1a]"),
)
#: A column whose cells have more words than this is free text, in which prose is data.
_MAX_LABEL_WORDS = 6
#: A row with fewer words is more likely to be a name than a sentence.
_MIN_SENTENCE_WORDS = 3


def find_first_footnote(rows: Sequence[Row], ragged_row_numbers: Collection[int]) -> int:
    """Return the index at which the notes start among the last `rows` of a table, or `len(rows)`.

    The rows with `ragged_row_numbers` have fewer or more cells than the header.
    """
    if not rows or len(rows[0].cells) == 1:
        return len(rows)
    classifier = _FootnoteClassifier(rows, ragged_row_numbers)
    # Scan upward to the last row that is certainly data.
    data_row_count = len(rows)
    while data_row_count > 1 and classifier.may_be_in_footer(rows[data_row_count - 1]):
        data_row_count -= 1
    # The rows below it may be data with missing values, so they are kept up to the first definite footnote.
    for row_index in range(data_row_count, len(rows)):
        row = rows[row_index]
        if not classifier.has_data(row) and classifier.is_footnote(row, rows[:row_index]):
            return row_index
    return len(rows)


def may_be_footnote(row: Row, rows_above: Sequence[Row]) -> bool:
    """Return whether `row` is a single cell of prose, and none of `rows_above` fills only that column."""
    if not rows_above or len(row.filled_columns) > 1 or not row.text_columns:
        return False
    return _has_unique_fill_pattern(row, rows_above) and _resembles_prose(row, rows_above)


def _has_unique_fill_pattern(row: Row, rows_above: Sequence[Row]) -> bool:
    """Return whether the set of non-empty columns of `row` differs from that of each of `rows_above`."""
    return all(other_row.filled_columns != row.filled_columns for other_row in rows_above)


def _resembles_prose(row: Row, rows_above: Sequence[Row]) -> bool:
    """Return whether the label of `row` has a colon or several words, unlike the cells above it."""
    labels = [other_row.cells[row.label_column] for other_row in rows_above]
    if _COLON_PATTERN.search(row.label) and not any(map(_COLON_PATTERN.search, labels)):
        return True
    word_count = sum(len(cell.split()) for cell in row.cells)
    return word_count >= _MIN_SENTENCE_WORDS and len(row.label.split()) > _count_max_words(labels)


def _count_max_words(texts: Sequence[str]) -> int:
    return max(len(text.split()) for text in texts)


class _FootnoteClassifier:
    """Classifies the last `rows` of a table as data or footnotes, by the column types that those rows show."""

    def __init__(self, rows: Sequence[Row], ragged_row_numbers: Collection[int]) -> None:
        self._ragged_row_numbers = ragged_row_numbers
        regular_rows = [row for row in rows if row.row_number not in ragged_row_numbers]
        multi_cell_rows = [row for row in regular_rows if len(row.filled_columns) > 1] or rows
        self._typed_columns = find_typed_columns(multi_cell_rows)
        self._max_filled_count = max(len(row.filled_columns) for row in multi_cell_rows)

    def may_be_in_footer(self, row: Row) -> bool:
        """Return whether `row` has no data, or only a number before its text, as a numbered note does."""
        is_numbered_text = row.typed_columns == {row.label_column} and len(row.text_columns) == 1
        return (is_numbered_text and self._is_sparse(row)) or not self.has_data(row)

    def _is_sparse(self, row: Row) -> bool:
        """Return whether `row` has at most half as many non-empty cells as the fullest row."""
        return 2 * len(row.filled_columns) <= self._max_filled_count

    def has_data(self, row: Row) -> bool:
        """Return whether `row` has a value of its column's type, or fills most of the columns."""
        is_ragged = row.row_number in self._ragged_row_numbers
        is_partial = len(row.filled_columns) < self._max_filled_count
        has_colon = _COLON_PATTERN.search(row.label) is not None
        is_key = row.label.endswith(":") or (has_colon and row.label_column in self._typed_columns)
        if (has_colon and is_ragged) or (is_key and (is_partial or not row.typed_columns)):
            # The other cells are the rest of a note such as "Source: IBGE, 2020".
            return False
        is_sparse = self._is_sparse(row)
        if is_sparse and row.label_column in row.text_columns & self._typed_columns:
            # The row starts with text where the data has numbers or dates.
            return False
        if row.typed_columns & self._typed_columns:
            return True
        if is_ragged and self._typed_columns:
            return False
        return not is_sparse

    def is_footnote(self, row: Row, rows_above: Sequence[Row]) -> bool:
        """Return whether `row`, which has no data, differs from `rows_above` in its type, position or text."""
        column = row.label_column
        if column not in row.text_columns or row.recurs_in(rows_above, column):
            return False
        is_ragged = row.row_number in self._ragged_row_numbers
        has_text_only_in_typed_columns = row.text_columns <= self._typed_columns
        if column in self._typed_columns and (
            is_ragged or has_text_only_in_typed_columns or _COLON_PATTERN.search(row.label)
        ):
            return True
        if _has_unique_fill_pattern(row, rows_above) and is_separated_by_empty_row(row, rows_above):
            return True
        # A line of prose in a text file lacks the separators that a data row has.
        if is_ragged and _resembles_prose(row, rows_above):
            return True
        labels = [other_row.cells[column] for other_row in rows_above]
        is_free_text = not is_ragged and _count_max_words(labels) > _MAX_LABEL_WORDS
        return not is_free_text and any(
            pattern.search(row.label) and not any(map(pattern.search, labels)) for pattern in _NOTE_PATTERNS
        )
