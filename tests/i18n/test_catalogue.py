import re
from string import Formatter

from i18n import catalogue
from i18n.untranslated import find_untranslated_phrases

#: Text that stays English: values in JSON and model files, format strings, month names, types and internal errors.
ALLOWED_ENGLISH = re.compile(
    r"radius (classifier|regressor)|test file|(later|held-out) rows|nested folds|set aside(: \{\})?"
    r"|free text|learned weights|(row|repeated) id| and |vizinho \{\}|upper center|yyyy-.*|<.*"
    r"|\(\?:.*|jan(uary|eiro) .*|groups and time|tuple\[.*|.* can only be called from compiled code\."
    r"|module 'vizinho'.*|vizinho\.\{\} could not.*|The language must be.*",
    re.DOTALL,
)


def get_field_names(template):
    return {re.split(r"[.\[]", name)[0] for _, name, _, _ in Formatter().parse(template) if name}


def read_messages():
    """Return the entries of the .po file, without its header."""
    return [message for message in catalogue.read_catalogue() if message.id]


def test_catalogue_is_complete_and_compiled():
    """If this fails, run `make messages`."""
    messages = read_messages()
    assert {message.id for message in messages} == {
        message.id for message in catalogue.extract_messages()
    } - {""}
    for message in messages:
        translations = message.string if message.pluralizable else [message.string]
        assert all(translations), message.id
        assert not message.fuzzy, message.id
    assert catalogue.MO_PATH.read_bytes() == catalogue.compile_catalogue(catalogue.read_catalogue())


def test_translations_keep_placeholders():
    for message in read_messages():
        has_literal_braces = "as in {'" in message.id
        if message.pluralizable or has_literal_braces:
            continue
        expected = get_field_names(message.id)
        if "{unit}(s)" in message.id:  # scikit-learn's checks fix this English text, but not its translation.
            expected.remove("unit")
        assert get_field_names(message.string) == expected, message.id


def test_source_has_no_untranslated_phrase():
    phrases = [
        f"{path.name}:{line_number}: {text}"
        for path in sorted(catalogue.SOURCE_DIRECTORY.rglob("*.py"))
        for line_number, text in find_untranslated_phrases(path)
        if not ALLOWED_ENGLISH.fullmatch(text)
    ]
    assert phrases == []


def test_page_template_has_no_untranslated_word():
    template = (catalogue.SOURCE_DIRECTORY / "report" / "page.html").read_text("utf-8")
    markup = re.sub(r"(?s)\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", "", template)
    text = re.sub(r"<.*?>|&\w+;", "", markup)
    assert re.findall(r"[a-z]{2,}", text) == []
