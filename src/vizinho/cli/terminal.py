"""Printing. Results go to standard output; warnings and errors go to standard error, one line each."""

import errno
import io
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from vizinho.i18n.formatting import escape_text, format_count
from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message, Parameter, render_message

#: Parameters whose option has another name.
_OPTION_NAMES = {
    "n_neighbors": "-k",
    "p": "-p",
    "n_components": "--components",
    "size": "--condense-to",
    "y": "--target",
    "groups": "--group",
    "times": "--time",
    "costs": "--cost",
    "sample_weight": "--row-weight",
    "numeric": gettext_noop("fit's --numeric"),
    "categorical": gettext_noop("fit's --categorical"),
}
#: Parameters that are set by a flag, which takes no value.
_FLAG_NAMES = {"feature_weights": "--learn-weights", "class_weight": "--balanced"}
#: The line width when standard output is not a terminal.
_PIPE_WIDTH = 120
#: Translatable texts for common error numbers, because `strerror` does not follow `--language`.
_OS_ERROR_MESSAGES: dict[int | None, str] = {
    errno.ENOENT: gettext_noop("No such file or directory"),
    errno.EACCES: gettext_noop("Permission denied"),
    errno.EISDIR: gettext_noop("Is a directory"),
    errno.ENOSPC: gettext_noop("No space left on device"),
}


def format_option(parameter: Parameter) -> str:
    """Render a parameter of the Python API as the command-line option that sets it."""
    name, value = parameter
    if name == "header":
        return "--header" if value else "--no-header"
    if name in _FLAG_NAMES:
        return _FLAG_NAMES[name]
    default_option = "--" + name.replace("_", "-")
    option = gettext(_OPTION_NAMES[name]) if name in _OPTION_NAMES else default_option
    if value is ...:  # The message names the parameter without a value.
        return option
    if isinstance(value, list):
        return " ".join(f"{option} {item!r}" for item in value)
    if isinstance(value, dict):
        return " ".join(f"{option} {column!r}={item}" for column, item in value.items())
    return f"{option} {value}"


def print_warnings(messages: Iterable[str]) -> None:
    """Print each message as a warning on standard error."""
    for message in messages:
        print(Message("Warning: {text}", text=_format_line(message)), file=sys.stderr)


def print_status(message: str) -> None:
    """Print `message` on standard error."""
    print(_format_line(message), file=sys.stderr)


def print_row_count(row_count: int, output: str) -> None:
    """Report that `row_count` rows were written to the file `output`."""
    rows = format_count(row_count, "row", "rows")
    print_status(Message("Wrote {rows} to {output}.", rows=rows, output=output))


def print_results(results: Iterable[object]) -> None:
    """Print `results`, separated by empty lines. Their text is never interpreted as markup."""
    from rich.console import Console

    from vizinho.report.display import Displayable, TerminalView

    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(markup=False, emoji=False, highlight=False, width=None if has_width else _PIPE_WIDTH)
    for index, result in enumerate(results):
        if index > 0:
            console.line()
        console.print(TerminalView(result, format_option) if isinstance(result, Displayable) else result)


def print_json(record: dict[str, Any]) -> None:
    """Print the JSON of a result, with its warnings rendered for the command line."""
    messages = [render_message(message, format_option) for message in record["warnings"]]
    print(json.dumps(record | {"warnings": messages}, indent=2, allow_nan=False))


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print an exception as one line and exit with code 1, unless VIZINHO_TRACEBACK is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a label's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except BrokenPipeError:  # A reader such as `head` closed the pipe. Typer then exits without a message.
        raise
    except Exception as error:
        if os.environ.get("VIZINHO_TRACEBACK"):
            raise
        print_status(Message("Error: {text}", text=_format_line(_describe_error(error))))
        raise typer.Exit(1) from None


def _show_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
    print_warnings([str(message)])


def _describe_error(error: Exception) -> str:
    """Return the text to print for `error`."""
    match error:
        case OSError(filename=str()):
            reason = _OS_ERROR_MESSAGES.get(error.errno, error.strerror or "")
            return f"{error.filename}: {gettext(reason)}."
        case MemoryError():
            return Message("there is not enough memory. Try fewer rows or columns.")
        case Exception(args=(Message() as message,)):
            return message
        case ValueError() | OSError() | ImportError() | RuntimeError():
            return str(error)
    return Message(
        "unexpected {name}: {error}. Set VIZINHO_TRACEBACK=1 to see where.",
        name=type(error).__name__,
        error=error,
    )


def _format_line(message: str) -> str:
    """Render the parameter names in `message` as options, and escape its control characters."""
    return escape_text(render_message(message, format_option), None)
