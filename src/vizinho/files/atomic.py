"""Atomic replacement of files."""

import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

#: Shells report a process that was terminated by a signal with this exit status plus the signal's number.
_SIGNAL_EXIT_STATUS_BASE = 128


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` when the block exits without an exception.

    Until then, and after a failure, an existing file at `path` is unchanged. A symbolic link is followed,
    and a replaced file keeps its permissions. A device or a pipe cannot be replaced, so it is opened directly.
    """
    if Path(path).exists() and not Path(path).is_file():
        with _set_error_filename(path), Path(path).open("wb") as stream:
            yield stream
        return

    target_path = Path(path).resolve()
    # Use the target's directory, because a rename cannot cross file systems.
    temporary_path = target_path.with_name(f".vizinho-{secrets.token_hex(8)}.tmp")
    try:
        with _set_error_filename(path, temporary_path):
            with _exit_on_sigterm(), temporary_path.open("xb") as file:
                if target_path.exists():
                    shutil.copymode(target_path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _set_error_filename(path: str | os.PathLike[str], temporary_path: Path | None = None) -> Iterator[None]:
    """Re-raise an `OSError` with `path` as its filename, if that is `temporary_path` or None (as after a write)."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Convert SIGTERM to `SystemExit`, so that `finally` blocks run.

    The default action terminates the process without cleanup. An application's own handler is not replaced.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signum, frame: sys.exit(_SIGNAL_EXIT_STATUS_BASE + signum))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
