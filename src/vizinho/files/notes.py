"""Typed notes, which callers can filter without inspecting their text."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Self

from vizinho.i18n.messages import Message, prefix_source


class NoteKind(Enum):
    """The condition that a `ColumnNote` reports."""

    UNPARSED_VALUES = auto()
    """Cells of a numeric or date column could not be parsed, and became missing values."""
    UNSEEN_CATEGORIES = auto()
    """A text column has categories that the training column lacks."""
    MISSING_TARGET = auto()
    """Rows were dropped because their target is missing."""
    OTHER = auto()
    """Any condition that no caller needs to distinguish."""


class ColumnNote(Message):
    """A warning message about one column.

    Parameters
    ----------
    message : str
        The text of the note.
    column : str
        The column's name in the file.
    kind : NoteKind, default=NoteKind.OTHER
        The condition that the note reports.
    """

    message: str
    column: str
    kind: NoteKind

    def __new__(cls, message: str, column: str, kind: NoteKind = NoteKind.OTHER) -> Self:
        note = super().__new__(cls, "{message}", message=message)
        note.message = message
        note.column = column
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, NoteKind]]:
        return type(self), (self.message, self.column, self.kind)


def prefix_notes(source_name: str, notes: Iterable[str]) -> list[str]:
    """Return `notes` with `source_name` before each, preserving the column and kind of a `ColumnNote`."""
    prefixed_notes: list[str] = []
    for note in notes:
        if isinstance(note, ColumnNote):
            message = prefix_source(source_name, note.message)
            prefixed_notes.append(ColumnNote(message, note.column, note.kind))
        else:
            prefixed_notes.append(prefix_source(source_name, note))
    return prefixed_notes


def exclude_notes(notes: Iterable[str], *kinds: NoteKind) -> list[str]:
    """Return `notes` without those of the specified `kinds`."""
    return [note for note in notes if not (isinstance(note, ColumnNote) and note.kind in kinds)]


def exclude_column_notes(notes: Iterable[str], column: str) -> list[str]:
    """Return `notes` without those about `column`."""
    return [note for note in notes if not (isinstance(note, ColumnNote) and note.column == column)]
