"""The search benchmark: index construction plus query time, compared with the fastest peer's."""

import re
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.agreement import AgreementScorer
from benchmarks.peers import build_vizinho, get_peer_builders
from benchmarks.reporting import format_milliseconds, print_header, print_row
from benchmarks.timing import time_interleaved, time_job

#: A peer's total time is first estimated from every 40th query.
_SAMPLE_STRIDE = 40
#: A peer runs on all queries only if its estimate is within this factor of the fastest full run so far.
_MAX_ESTIMATED_SLOWDOWN = 3
#: A peer is timed repeatedly only if its full run is within this factor of the fastest.
_MAX_MEASURED_SLOWDOWN = 1.4


class CaseResult(NamedTuple):
    group: str
    name: str
    #: The fastest peer's time divided by vizinho's.
    speedup: float


def build_and_query(build, problem):
    return build(problem)(problem.queries)


def estimate_seconds(build, problem):
    """Extrapolate the time of `build_and_query` from a sample of the queries."""
    build_seconds, search = time_job(partial(build, problem))
    sample = problem.query_points[::_SAMPLE_STRIDE].copy()
    # The fixed overhead of a call must not be extrapolated.
    overhead_seconds = min(time_job(partial(search, sample[:1]))[0] for _ in range(2))
    sample_seconds, _ = time_job(partial(search, sample))
    return build_seconds + overhead_seconds + max(0, sample_seconds - overhead_seconds) * _SAMPLE_STRIDE


def benchmark_problem(problem, repeats):
    """Return the median seconds of vizinho and of the fastest peers, and the agreement of every full run."""
    builders = get_peer_builders(problem)
    scorer = AgreementScorer(problem)
    estimates = {name: estimate_seconds(build, problem) for name, build in builders.items()}
    agreements = {"vizinho": scorer.score(build_and_query(build_vizinho, problem))}
    full_run_seconds = {}
    for name in sorted(estimates, key=estimates.get):
        if full_run_seconds and estimates[name] >= _MAX_ESTIMATED_SLOWDOWN * min(full_run_seconds.values()):
            continue
        full_run_seconds[name], neighbor_indices = time_job(partial(build_and_query, builders[name], problem))
        agreements[name] = scorer.score(neighbor_indices)

    max_seconds = _MAX_MEASURED_SLOWDOWN * min(full_run_seconds.values())
    jobs = {
        name: partial(build_and_query, builders[name], problem)
        for name, seconds in full_run_seconds.items()
        if seconds < max_seconds
    }
    jobs["vizinho"] = partial(build_and_query, build_vizinho, problem)
    return time_interleaved(jobs, repeats), agreements


def run_case(case, repeats):
    """Benchmark one case and print its row. Exit if vizinho returns a wrong neighbor."""
    seconds, agreements = benchmark_problem(case.make_problem(), repeats)
    vizinho_seconds = seconds.pop("vizinho")
    fastest_peer = min(seconds, key=seconds.get)
    speedup = seconds[fastest_peer] / vizinho_seconds
    print_row(
        case.group,
        case.name,
        fastest_peer,
        format_milliseconds(seconds[fastest_peer]),
        format_milliseconds(vizinho_seconds),
        f"{speedup:.1f}",
        ", ".join(f"{name} {agreement:.1%}" for name, agreement in agreements.items() if agreement < 1),
    )
    if agreements["vizinho"] < 1:
        raise SystemExit(f"vizinho returned wrong neighbors for {case.name}.")
    return CaseResult(case.group, case.name, speedup)


def run_cases(cases, pattern, repeats):
    """Run the cases whose "group: name" matches the regular expression `pattern`, and return their results."""
    print_header("Work", "Case", "Fastest peer", "Its ms", "Our ms", "Ratio", "Agreement below 100%")
    results = [run_case(case, repeats) for case in cases if re.search(pattern, f"{case.group}: {case.name}")]
    if results:
        speedups = [result.speedup for result in results]
        print(
            f"\nGeometric mean of {len(speedups)} cases: {geometric_mean(speedups):.1f}. "
            f"Lowest: {min(speedups):.1f}."
        )
    return results
