"""Compare the speed of vizinho with that of other libraries, and print the results as Markdown tables."""

import argparse
import platform
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

from llvmlite.binding import get_host_cpu_name

from benchmarks import cases, chart, search
from benchmarks.peers import PEER_DISTRIBUTIONS, THREAD_COUNT

SUITES = ("search", "smaller", "estimators", "family", "commands", "limits", "cluster")


def print_environment():
    print(
        f"{THREAD_COUNT} threads on {get_host_cpu_name()}, Python {platform.python_version()}, "
        f"Numba {version('numba')}."
    )
    descriptions = []
    for module_name, distribution in PEER_DISTRIBUTIONS.items():
        status = version(distribution) if find_spec(module_name) else "left out (no build here)"
        descriptions.append(f"{distribution} {status}")
    print(", ".join(descriptions))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=SUITES, help=f"any of: {', '.join(SUITES)}")
    parser.add_argument("--only", default="", help="a regular expression that selects search cases")
    parser.add_argument("--repeats", type=int, default=5, help="the number of timed runs of each job")
    parser.add_argument("--chart", help="the output path for a chart of the search results")
    options = parser.parse_args()

    print_environment()
    for suite in options.parts:
        if suite == "search":
            results = search.run_cases(cases.generate_main_cases(), options.only, options.repeats)
            if options.chart:
                chart.save_chart(results, options.chart)
        elif suite == "smaller":
            search.run_cases(cases.generate_small_cases(), options.only, options.repeats)
        else:
            import_module(f"benchmarks.{suite}").main(options.repeats)


if __name__ == "__main__":
    main()
