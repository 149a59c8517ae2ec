"""A thread pool for short tasks.

Kernels are serial and release the GIL, so Python threads run them in parallel. Unlike Numba's threading layers,
a `ThreadPoolExecutor` is safe both with concurrent callers and after a fork.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from numbers import Real

from vizinho.i18n.messages import Message

#: Array elements in one chunk: about a millisecond of work, well above the latency of waking a thread.
_ELEMENTS_PER_CHUNK = 1 << 19
_MIN_EXECUTOR_THREADS = 32


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`: -1 is every available core, -2 all but one, and None is one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Real) or not float(n_jobs).is_integer() or n_jobs == 0:
        raise ValueError(
            Message("n_jobs must be a non-zero integer, not {n_jobs!r}. Use -1 for all cores.", n_jobs=n_jobs)
        )
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, _count_available_cores() + 1 + int(n_jobs))


def _count_available_cores() -> int:
    """Return the number of cores in this process's affinity mask, capped by OMP_NUM_THREADS."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if not core_count:
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        return min(core_count, int(limit))
    return core_count


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of a process. A forked child needs its own, because it inherits no threads."""
    max_workers = max(_MIN_EXECUTOR_THREADS, os.cpu_count() or 1)
    return ThreadPoolExecutor(max_workers, thread_name_prefix="vizinho")


def run_tasks[Task](function: Callable[[Task], object], tasks: Sequence[Task], thread_count: int) -> None:
    """Call `function` on every task, using the calling thread and up to `thread_count - 1` workers.

    After an exception or Ctrl-C, running tasks finish and pending tasks are dropped.
    """
    if thread_count == 1 or len(tasks) == 1:
        for task in tasks:
            function(task)
        return

    # A cancelled future stays in the executor's queue for some time. It references `function` only through this
    # list, so clearing the list releases the arrays that `function` holds.
    pending_calls = [partial(function, task) for task in reversed(tasks)]

    def run_pending_calls() -> None:
        try:
            while True:
                try:
                    call = pending_calls.pop()
                except IndexError:
                    return
                call()
        finally:
            pending_calls.clear()

    worker_count = min(thread_count, len(tasks)) - 1
    futures = [_get_executor(os.getpid()).submit(run_pending_calls) for _ in range(worker_count)]
    run_pending_calls()
    for future in futures:
        if not future.cancel():
            future.result()


def make_slices(length: int, slice_length: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of `slice_length`. The last one may be shorter."""
    return [slice(start, min(start + slice_length, length)) for start in range(0, length, slice_length)]


def run_in_chunks(
    function: Callable[[slice], object], row_count: int, elements_per_row: int, thread_count: int
) -> None:
    """Call `function` in parallel on slices that cover `range(row_count)`.

    `elements_per_row` estimates the work for one row, and determines the length of the slices.
    """
    chunk_size = max(1, _ELEMENTS_PER_CHUNK // max(1, elements_per_row))
    if 0 < row_count <= chunk_size:
        function(slice(0, row_count))
    else:
        run_tasks(function, make_slices(row_count, chunk_size), thread_count)
