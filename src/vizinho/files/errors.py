"""Exceptions and warnings about tabular files."""

from collections.abc import Iterator
from contextlib import contextmanager

from vizinho.i18n.messages import Message, prefix_source
from vizinho.parsing.column_names import ColumnLookupError


class TableError(ValueError):
    """Exception raised when a table cannot be read or written.

    The message names the file, the row or column at fault, and a way to correct it.

    Examples
    --------
    >>> import io
    >>> from vizinho import TableError, read_table
    >>> try:
    ...     read_table(io.StringIO(""))
    ... except TableError as error:
    ...     print(error)
    the table: it is empty. Check the export that made it.
    """


class TableWarning(UserWarning):
    """Warning emitted when reading a table involved a decision that may lose data.

    For example, a word in a numeric column became a missing value, or a row of totals was dropped.
    """


@contextmanager
def prefix_errors(source_name: str) -> Iterator[None]:
    """Re-raise table, column lookup and I/O errors as a `TableError` that starts with `source_name`."""
    try:
        yield
    except (TableError, ColumnLookupError) as error:
        raise TableError(prefix_source(source_name, error.args[0])) from None
    except OSError as error:
        raise TableError(
            Message(
                "{source}: it cannot be read ({reason}). Check the path.",
                source=source_name,
                reason=error.strerror or error,
            )
        ) from error
