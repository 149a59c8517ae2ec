import pickle

from vizinho.files.notes import ColumnNote, NoteKind, exclude_notes
from vizinho.i18n.messages import render_message


def test_notes_have_kind_and_column(read_content):
    training = read_content("size;color\n10;red\n20;blue\n")
    notes = read_content("SIZE;color\n10;red\n20;green\nten;RED\n", like=training.columns).notes
    assert [(note.column, note.kind) for note in notes] == [
        ("SIZE", NoteKind.UNPARSED_VALUES),
        ("color", NoteKind.OTHER),
        ("color", NoteKind.UNSEEN_CATEGORIES),
    ]
    assert exclude_notes(["untyped", *notes], NoteKind.UNPARSED_VALUES, NoteKind.OTHER) == [
        "untyped",
        notes[2],
    ]


def test_pickled_note_keeps_attributes_and_parameters(read_content):
    (note,) = read_content("x,y\n1.234,a\n").notes
    restored_note = pickle.loads(pickle.dumps(note))
    assert isinstance(restored_note, ColumnNote)
    assert restored_note == note
    assert restored_note.column == "x"
    assert restored_note.kind is NoteKind.OTHER
    assert render_message(restored_note, lambda parameter: f"--{parameter.name}").endswith("set --decimal.")


def test_as_categorical_removes_only_that_columns_notes(read_content):
    table = read_content("x;y\n10;10\n20;20\nten;ten\n")
    assert [note.column for note in table.notes] == ["x", "y"]
    assert table.as_categorical("x").notes == table.notes[1:]
