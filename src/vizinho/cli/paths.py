"""Checks of a command's output paths, made before any work starts."""

from collections.abc import Iterable
from pathlib import Path

from vizinho.files.writing import get_output_format
from vizinho.i18n.messages import Message

#: The path that stands for standard input or output.
STANDARD_STREAM = "-"


def check_output_paths(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Raise ValueError if an output cannot be created, or would overwrite an input or another output."""
    used_paths = {Path(name).expanduser().resolve() for name in inputs if name and name != STANDARD_STREAM}
    for name in filter(None, outputs):
        path = Path(name).expanduser().resolve()
        if any(_is_same_file(path, used_path) for used_path in used_paths):
            raise ValueError(
                Message("{name} would replace another file of this command. Choose another name.", name=name)
            )
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(
                Message("{name} cannot be written. Give a file name in a directory that exists.", name=name)
            )
        used_paths.add(path)


def check_table_output(output: str, inputs: Iterable[str | None]) -> None:
    """Check the suffix and the path of an output table, which may be standard output."""
    get_output_format(output)
    if output != STANDARD_STREAM:
        check_output_paths([output], inputs)


def _is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether two resolved paths are equal, or are links to one file."""
    if path == other_path:
        return True
    return path.is_file() and other_path.exists() and path.samefile(other_path)
