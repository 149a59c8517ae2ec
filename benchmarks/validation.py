"""Compare the error that `auto_fit` estimates with its error on new rows from the same data source."""

import argparse
import re
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.reporting import print_header, print_row
from benchmarks.timing import time_interleaved
from benchmarks.validation_sources import (
    DEPENDENT_SOURCES,
    FIRST_DAY,
    INDEPENDENT_SOURCES,
    PUBLIC_TABLES,
    load_public_table,
)
from vizinho import auto_fit, evaluate

COVERAGE = 0.9


def run_trial(source, seed):
    """Fit on one draw from `source`, and return the estimated error and the error on the test rows."""
    train, test = source.generate(np.random.default_rng(seed))
    result = auto_fit(train, "y", coverage=COVERAGE, progress=False)
    model = result.model
    rule = result.to_json()["validation"]["rule"]
    estimate = result.evaluation
    for alternative in result.alternatives:
        if alternative.to_json()["rule"] == source.alternative_rule:
            estimate = alternative.evaluation
            rule = f"{source.alternative_rule} as an alternative"
            if not alternative.split.new_rows.is_unseen:
                # This estimate is that of the model which its note tells the user to fit.
                model = auto_fit(train, "y", groups="none", progress=False).model
    test_evaluation = evaluate(model, test, "y", coverage=COVERAGE)
    lower, upper = estimate.error_interval
    return {
        "task": test_evaluation.task,
        "rule": rule,
        "estimated_error": estimate.error,
        "test_error": test_evaluation.error,
        "is_within_interval": lower <= test_evaluation.error <= upper,
        "coverage": test_evaluation.coverage,
    }


def print_trial_summary(name, trials):
    """Print the means of a DataFrame that has one row from `run_trial` for each seed."""
    if trials["task"][0] == "classification":
        error_format = ".1%"
    elif trials["test_error"][0] < 100:
        error_format = ",.3g"
    else:
        error_format = ",.0f"
    rule_counts = trials["rule"].value_counts(sort=True).rows()
    print_row(
        name,
        ", ".join(f"{rule} {trial_count}" for rule, trial_count in rule_counts),
        format(trials["estimated_error"].mean(), error_format),
        format(trials["test_error"].mean(), error_format),
        f"{trials['is_within_interval'].sum()} of {len(trials)}",
        f"{trials['coverage'].mean():.3f}",
    )


def benchmark_sources(sources, seed_count):
    """Print a table of `sources`, and return all their trials."""
    print_header("Source", "Rule", "Stated", "True", "Interval held it", f"Coverage at {COVERAGE}")
    all_trials = []
    for name, source in sources.items():
        trials = [run_trial(source, seed) for seed in range(seed_count)]
        print_trial_summary(name, pl.DataFrame(trials))
        all_trials += trials
    held_count = sum(trial["is_within_interval"] for trial in all_trials)
    print(f"\nThe interval held the true error in {held_count} of {len(all_trials)} fits.")
    return all_trials


def benchmark_whole_tables():
    """Print what is detected in each public table at its full size."""
    print_header("Table", "Rows", "Rule", "Alternatives")
    for name in PUBLIC_TABLES:
        record = auto_fit(load_public_table(name), "y", metric="manhattan", progress=False).to_json()
        alternatives = [f"{item['rule']} by {item['column']}" for item in record["alternatives"]]
        print_row(name, f"{record['training_rows']:,}", record["validation"]["rule"], ", ".join(alternatives))


def benchmark_detection_overhead(row_count, **fit_options):
    """Time `auto_fit` with and without the detector, on a file of independent rows with a date and a category."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(row_count, 20)).round(4)).with_columns(
        date=pl.Series(rng.integers(FIRST_DAY, FIRST_DAY + 1_000, row_count)).cast(pl.Date),
        city="city " + pl.Series(rng.integers(30, size=row_count)).cast(pl.String),
        y=pl.nth(0) + pl.nth(1) + rng.normal(size=row_count) > 0,
    )
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        table.write_csv(path)
        fit = partial(auto_fit, path, "y", progress=False, **fit_options)
        fit()  # Warm-up.
        jobs = {"enabled": fit, "disabled": partial(fit, groups="none", time="none")}
        seconds = time_interleaved(jobs, repeats=3)
    print_row(
        f"{row_count:,}",
        "k = 10" if fit_options else "default",
        f"{seconds['disabled']:.2f}",
        f"{seconds['enabled']:.2f}",
        f"{seconds['enabled'] / seconds['disabled']:.2f}",
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.validation", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help='a pattern of source names, "whole" or "cost"')
    parser.add_argument("--seeds", type=int, default=20, help="the number of trials for each source")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The test rows have unseen categories.

    def select_sources(sources):
        return {name: source for name, source in sources.items() if re.search(options.only, name)}

    if sources := select_sources(DEPENDENT_SOURCES):
        benchmark_sources(sources, options.seeds)
    if sources := select_sources(INDEPENDENT_SOURCES):
        trials = benchmark_sources(sources, options.seeds)
        detection_count = sum(trial["rule"] != "rows" for trial in trials)
        print(f"A dependence was falsely detected in {detection_count} of them.")
    if re.search(options.only, "whole"):
        benchmark_whole_tables()
    if re.search(options.only, "cost"):
        print_header("Rows", "Search", "Without the detector, s", "With it, s", "Ratio")
        benchmark_detection_overhead(600)
        benchmark_detection_overhead(600, n_neighbors=10)
        benchmark_detection_overhead(1_000_000, n_neighbors=10)


if __name__ == "__main__":
    main()
