"""A progress bar that appears only after a delay, so that short jobs show none."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: Receives the completed fraction of a job, from 0 to 1.
ProgressCallback = Callable[[float], object]

_DELAY_SECONDS = 1.0


@contextmanager
def track_progress(progress: bool | ProgressCallback, description: str) -> Iterator[ProgressCallback]:
    """Yield the callback for a `progress` parameter: the caller's own, a bar's for True, or a no-op for False."""
    if callable(progress):
        yield progress
        return
    if not progress:
        yield _ignore_progress
        return

    start_time = time.monotonic()
    update_bar: ProgressCallback | None = None
    with ExitStack() as stack:

        def report_progress(fraction: float) -> None:
            nonlocal update_bar
            if update_bar is None and time.monotonic() - start_time > _DELAY_SECONDS:
                update_bar = _open_bar(stack, description)
            if update_bar is not None:
                update_bar(fraction)

        yield report_progress


def _ignore_progress(fraction: float) -> None:
    pass


def _open_bar(stack: ExitStack, description: str) -> ProgressCallback:
    """Show a bar on standard error until `stack` closes, if that is a terminal or a notebook."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return _ignore_progress
    bar = stack.enter_context(Progress(console=console, transient=True, redirect_stdout=False))
    task = bar.add_task(description, total=1.0)
    return lambda fraction: bar.update(task, completed=fraction)
