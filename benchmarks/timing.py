"""Wall-clock timing of jobs, which are functions without arguments."""

import time
from statistics import median

from benchmarks.reporting import format_milliseconds, print_row

#: Thread pools busy-wait for a while after a job, which would slow down the next one.
_PAUSE_SECONDS = 0.12


def time_job(job):
    """Call `job` once, and return the elapsed seconds and its result."""
    time.sleep(_PAUSE_SECONDS)
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def time_interleaved(jobs, repeats):
    """Run the dict `jobs` in round-robin order, and return each one's median seconds. The caller warms them up."""
    timings = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            seconds, _ = time_job(job)
            timings[name].append(seconds)
    return {name: median(values) for name, values in timings.items()}


def compare_with_peers(title, vizinho_job, peer_jobs, repeats, call_count=1):
    """Warm up and time the jobs, and print a row with the fastest peer, both times and their ratio.

    If each job makes `call_count` calls, the printed times are per call.
    """
    for job in (vizinho_job, *peer_jobs.values()):
        job()
    seconds = time_interleaved(peer_jobs | {"vizinho": vizinho_job}, repeats)
    vizinho_seconds = seconds.pop("vizinho")
    fastest_peer = min(seconds, key=seconds.get)
    print_row(
        title,
        fastest_peer,
        format_milliseconds(seconds[fastest_peer] / call_count),
        format_milliseconds(vizinho_seconds / call_count),
        f"{seconds[fastest_peer] / vizinho_seconds:.1f}",
    )
