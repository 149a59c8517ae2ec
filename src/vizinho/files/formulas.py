"""Escaping of the text in a delimited file that a spreadsheet would evaluate as a formula.

An apostrophe is inserted before each formula, and the reader removes it. Text that already has apostrophes there
gets one more, so that every text is read back as it was written.
"""

import re
from collections.abc import Callable

import polars as pl

from vizinho.parsing.numbers import is_number

#: A leading sign is a risk only if a function, a reference or a link can follow it, and each of those contains a
#: letter or "|".
_FORMULA = r"(?:[=@].|[-+].*(?:[^\W\d_]|\|))"
#: The characters after which a formula may start inside a cell. A spreadsheet that expects another field separator
#: ignores the quotes around the cell, and splits it there.
_CELL_BREAK = r"[;,\r\n]"
_LEADING_FORMULA = rf"['\"\s]*{_FORMULA}"
_INNER_FORMULA = rf"['\"]*{_FORMULA}"

_ESCAPE_PATTERN = re.compile(rf"^(?={_LEADING_FORMULA})|(?<={_CELL_BREAK})(?={_INNER_FORMULA})", re.DOTALL)
_UNESCAPE_PATTERN = re.compile(
    rf"^'(?={_LEADING_FORMULA})|(?<={_CELL_BREAK})'(?={_INNER_FORMULA})", re.DOTALL
)
#: polars has no lookaround assertions, so it only selects the cells to which the patterns above are applied.
_UNESCAPED_CELL = rf"(?s)^{_LEADING_FORMULA}|{_CELL_BREAK}{_INNER_FORMULA}"
_ESCAPED_CELL = rf"(?s)^'{_LEADING_FORMULA}|{_CELL_BREAK}'{_INNER_FORMULA}"


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Insert an apostrophe, which marks text, before each formula in the string columns of `frame`."""

    def escape_cells(cells: pl.Series) -> list[str]:
        are_numbers = pl.select(is_number(pl.lit(cells).str.strip_chars())).to_series()
        return [
            cell if is_numeric else _ESCAPE_PATTERN.sub("'", cell)
            for cell, is_numeric in zip(cells, are_numbers, strict=True)
        ]

    return _replace_cells(frame, _UNESCAPED_CELL, escape_cells)


def unescape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Invert `escape_formulas`."""
    return _replace_cells(frame, _ESCAPED_CELL, lambda cells: [unescape_formula(cell) for cell in cells])


def unescape_formula(cell: str) -> str:
    """Invert `escape_formulas` for one cell."""
    return _UNESCAPE_PATTERN.sub("", cell)


def _replace_cells(
    frame: pl.DataFrame, pattern: str, convert: Callable[[pl.Series], list[str]]
) -> pl.DataFrame:
    """Replace the distinct strings of each column that match `pattern` by the results of `convert`."""
    column_matches = frame.lazy().select(pl.col(pl.String).str.contains(pattern).any()).collect()
    new_columns = []
    for has_match in column_matches:
        if has_match.item():
            # polars interprets some column names as patterns.
            cells = frame.get_column(has_match.name).alias("text")
            matches = cells.filter(cells.str.contains(pattern)).unique()
            new_columns.append(cells.replace(matches, convert(matches)).alias(has_match.name))
    return frame.with_columns(new_columns)
