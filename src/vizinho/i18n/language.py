"""The language of user-facing text. Option names, JSON keys and output columns are never translated."""

import os
from functools import cache
from gettext import NullTranslations, translation
from pathlib import Path
from typing import NamedTuple

DOMAIN = "vizinho"
LOCALE_DIRECTORY = Path(__file__).parent / "locale"


class _Locale(NamedTuple):
    name: str
    decimal_separator: str
    thousands_separator: str


_LOCALES = {"en": _Locale("en", ".", ","), "pt": _Locale("pt_BR", ",", ".")}

_selected_language: str | None = None


def set_language(language: str | None) -> None:
    """Set the language of messages, explanations, plots and reports for the whole process.

    Parameters
    ----------
    language : str or None
        "en" for English or "pt" for Brazilian Portuguese. A locale name such as "pt_BR.UTF-8" is accepted too.
        None restores the default, which is the environment variable `VIZINHO_LANGUAGE`, or else English.

    Raises
    ------
    ValueError
        If the language is not supported.
    """
    global _selected_language
    _selected_language = None if language is None else _parse_language(language)


def get_language() -> str:
    """Return the code of the current language: "en" or "pt"."""
    if _selected_language is not None:
        return _selected_language
    return _parse_language(os.environ.get("VIZINHO_LANGUAGE") or "en")


def get_locale() -> str:
    """Return the locale name of the current language, such as "pt_BR"."""
    return _LOCALES[get_language()].name


def gettext(message_id: str) -> str:
    """Return the translation of `message_id` in the current language."""
    if not message_id:  # The empty id is the key of the catalogue's header.
        return message_id
    return _load_catalogue(get_locale()).gettext(message_id)


def ngettext(count: int, singular: str, plural: str) -> str:
    """Return the translation of `singular` or `plural`, whichever agrees with `count`."""
    return _load_catalogue(get_locale()).ngettext(singular, plural, count)


def gettext_noop(message_id: str) -> str:
    """Mark `message_id` for extraction into the catalogue, and return it untranslated."""
    return message_id


def localize_number(formatted_number: str) -> str:
    """Replace Python's decimal and thousands separators with those of the current language."""
    locale = _LOCALES[get_language()]
    separators = str.maketrans(".,", locale.decimal_separator + locale.thousands_separator)
    return formatted_number.translate(separators)


def _parse_language(name: object) -> str:
    """Return the language code of a locale name: "pt" for "pt_BR", "pt-BR" or "pt_BR.UTF-8"."""
    code = str(name).lower().replace("-", "_").partition("_")[0]
    if code not in _LOCALES:
        # The user's language is unknown here, so the message is in both.
        raise ValueError(f"The language must be en or pt, not {name!r}. O idioma deve ser en ou pt.")
    return code


@cache
def _load_catalogue(locale_name: str) -> NullTranslations:
    if locale_name == "en":
        return NullTranslations()
    return translation(DOMAIN, LOCALE_DIRECTORY, [locale_name])
