"""Access to the message catalogue. As a script, it updates the .po file from the source and compiles it."""

from io import BytesIO
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

SOURCE_DIRECTORY = Path(__file__).parents[2] / "src" / "vizinho"
PO_PATH = SOURCE_DIRECTORY / "i18n" / "locale" / "pt_BR" / "LC_MESSAGES" / "vizinho.po"
MO_PATH = PO_PATH.with_suffix(".mo")
#: The functions whose string arguments are message ids, with the positions of the singular and the plural.
KEYWORDS = {
    "Message": None,
    "gettext_noop": None,
    "gettext": None,
    "format_count": (2, 3),
    "ngettext": (2, 3),
}
EXTRACTORS = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]
EXTRACTOR_OPTIONS = {"**.html": {"silent": "false"}}


def extract_messages():
    """Return a catalogue of the message ids in the source."""
    catalogue = Catalog()
    for path, _, message_id, *_ in extract_from_dir(
        SOURCE_DIRECTORY, EXTRACTORS, EXTRACTOR_OPTIONS, KEYWORDS
    ):
        catalogue.add(message_id, locations=[(path, None)])
    return catalogue


def read_catalogue():
    with PO_PATH.open("rb") as file:
        return read_po(file)


def compile_catalogue(catalogue):
    """Return the content of the .mo file for `catalogue`."""
    buffer = BytesIO()
    write_mo(buffer, catalogue)
    return buffer.getvalue()


def update_catalogue():
    catalogue = read_catalogue()
    catalogue.update(extract_messages(), no_fuzzy_matching=True, update_creation_date=False)
    for message in catalogue:  # Babel's format checks do not know the syntax of `Message`.
        message.flags -= {"python-format", "python-brace-format"}
    with PO_PATH.open("wb") as file:
        write_po(file, catalogue, width=110, ignore_obsolete=True, include_lineno=False)
    MO_PATH.write_bytes(compile_catalogue(read_catalogue()))


if __name__ == "__main__":
    update_catalogue()
