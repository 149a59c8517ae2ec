"""Sections of sentences and tables, independent of the output format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

#: The maximum number of rows of a printed table.
MAX_TABLE_ROWS = 40
#: The maximum number of characters in a section title or a table cell.
MAX_TEXT_LENGTH = 200


class Style(StrEnum):
    """The emphasis of a table cell. Each value is both a Rich style and a CSS class."""

    NORMAL = ""
    BOLD = "bold"
    DIM = "dim"
    HIGHLIGHT = "yellow"


class Cell(NamedTuple):
    """A table cell. Its text is never interpreted as markup."""

    text: str
    style: Style = Style.NORMAL


@dataclass
class Table:
    """A table of formatted text."""

    header: Sequence[str]
    #: The indices of the left-aligned columns. The others hold numbers, and are right-aligned.
    text_columns: Sequence[int] = (0,)
    #: Whether to omit the padding between columns.
    is_compact: bool = False
    rows: list[list[Cell]] = field(default_factory=list)

    def add_row(self, *cells: str | Cell, style: Style = Style.NORMAL) -> None:
        """Append a row. `style` applies to the `cells` that are strings."""
        self.rows.append([cell if isinstance(cell, Cell) else Cell(cell, style) for cell in cells])


class Section(NamedTuple):
    """A title, followed by sentences and tables."""

    title: str
    blocks: Sequence[str | Table] = ()
