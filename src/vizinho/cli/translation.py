"""`--language`, and the translation of Typer's help and usage errors."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from gettext import bindtextdomain, textdomain
from io import StringIO
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from vizinho.cli.terminal import handle_errors
from vizinho.i18n.language import (
    DOMAIN,
    LOCALE_DIRECTORY,
    get_language,
    get_locale,
    gettext,
    gettext_noop,
    set_language,
)

_LANGUAGE_OPTION = "--language"
#: Replaces the value of a `--language` that has none, so that it is reported as an unknown language.
_INVALID_LANGUAGE = "?"
_USAGE_ERROR_EXIT_CODE = 2

# Typer looks these ids up with gettext, and ships no catalogue. Listing them here adds them to ours.
gettext_noop("Arguments")
gettext_noop("Options")
gettext_noop("Commands")
gettext_noop("required")
gettext_noop("default: {default}")
gettext_noop("Missing command.")
gettext_noop("No such command {name!r}.")

#: Typer builds its other usage errors without gettext, so these phrases are replaced in the formatted error.
_USAGE_ERROR_PHRASES = (
    gettext_noop("Try '"),
    gettext_noop("' for help."),
    gettext_noop("Error:"),
    gettext_noop("Missing argument"),
    gettext_noop("Missing option"),
    gettext_noop("No such option:"),
    gettext_noop("Did you mean"),
    gettext_noop("Possible options:"),
    gettext_noop("Invalid value for"),
    gettext_noop("is not one of"),
    gettext_noop("Value error,"),
    gettext_noop("Option '"),
    gettext_noop("does not take a value"),
    gettext_noop("requires an argument"),
    gettext_noop("Got unexpected extra argument(s)"),
)


class _TranslatedHelpMixin:
    """Translates the usage line and the help option. The context and formatter types are private to Typer."""

    def format_usage(self: Any, ctx: Any, formatter: Any) -> None:
        arguments = " ".join(self.collect_usage_pieces(ctx))
        formatter.write_usage(ctx.command_path, arguments, prefix=gettext("Usage:") + " ")

    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.help = gettext("Show this message and exit.")
        return option


class TranslatedCommand(_TranslatedHelpMixin, TyperCommand):
    """A command whose help is in the selected language."""


class TranslatedGroup(_TranslatedHelpMixin, TyperGroup):
    """The top-level command, which selects the language for one run."""

    def main(self, args: Sequence[str] | None = None, *other_args: Any, **kwargs: Any) -> Any:
        arguments, language = _extract_language(sys.argv[1:] if args is None else args)
        try:
            with handle_errors():
                set_language(language or get_language())
        except typer.Exit as exit_request:
            sys.exit(exit_request.exit_code)
        try:
            self._translate_help_texts()
            with _use_catalogue_for_typer():
                return super().main(arguments, *other_args, **kwargs)
        finally:
            set_language(None)

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        with _translate_usage_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: Any) -> Any:
        with _translate_usage_errors():
            return super().invoke(ctx)

    def _translate_help_texts(self) -> None:
        """Translate in place, which is safe because Typer builds new command objects for each run."""
        for command in (self, *self.commands.values()):
            items: list[Any] = [command, *command.params]
            for item in items:
                if item.help:
                    item.help = gettext(item.help)


def _extract_language(arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """Return `arguments` without `--language`, which may stand at any position, and that option's value."""
    other_arguments = []
    language = None
    remaining = iter(arguments)
    for argument in remaining:
        name, equals_sign, value = argument.partition("=")
        if name == _LANGUAGE_OPTION:
            language = value if equals_sign else next(remaining, _INVALID_LANGUAGE)
            continue
        other_arguments.append(argument)
        if argument == "--":
            other_arguments.extend(remaining)
    return other_arguments, language


@contextmanager
def _use_catalogue_for_typer() -> Iterator[None]:
    """Point the global `gettext.gettext`, which Typer calls, at our catalogue for the selected language."""
    if get_language() == "en":
        yield
        return
    previous_domain = textdomain()
    previous_language = os.environ.get("LANGUAGE")
    bindtextdomain(DOMAIN, LOCALE_DIRECTORY)
    textdomain(DOMAIN)
    os.environ["LANGUAGE"] = get_locale()
    try:
        yield
    finally:
        textdomain(previous_domain)
        if previous_language is None:
            del os.environ["LANGUAGE"]
        else:
            os.environ["LANGUAGE"] = previous_language


@contextmanager
def _translate_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The class of usage errors is private to Typer, so they are recognised by their `show` method.
        if get_language() == "en" or not hasattr(error, "show"):
            raise
        buffer = StringIO()
        error.show(buffer)
        text = buffer.getvalue()
        for phrase in _USAGE_ERROR_PHRASES:
            text = text.replace(phrase, gettext(phrase))
        print(text, end="", file=sys.stderr)
        raise typer.Exit(getattr(error, "exit_code", _USAGE_ERROR_EXIT_CODE)) from None
