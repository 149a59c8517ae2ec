"""Scaling with input size, worst-case inputs, Ctrl-C latency, and the fraction of peak CPU throughput."""

import signal
import threading
import time
import timeit
import tracemalloc
import warnings
from functools import partial
from statistics import median

import numba
import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.peers import THREAD_COUNT
from benchmarks.reporting import print_header, print_row
from benchmarks.tables import generate_points
from benchmarks.timing import compare_with_peers, time_interleaved
from vizinho import Index, KNNClassifier
from vizinho.jit.cpu import TILE_ROWS
from vizinho.jit.vectors import accumulate_dot, broadcast, load, store
from vizinho.search.distance import MINKOWSKI, make_metric
from vizinho.search.engine import Engine
from vizinho.search.planner import STRATEGIES
from vizinho.search.searcher import Queries

_K = 10
_CACHE_LINE_BYTES = 64
_PEAK_ITERATIONS = 20_000_000
#: The number of independent accumulators in `_run_multiply_adds`.
_ACCUMULATOR_COUNT = 6


def time_consecutive_runs(job, repeats):
    """Return the median seconds of `repeats` runs after one warm-up run.

    There is no pause between runs, because a virtual machine reclaims idle memory and is slow to return it.
    """
    return median(timeit.repeat(job, number=1, repeat=repeats + 1)[1:])


def benchmark_scaling(repeats):
    """Print the time and memory of indexes of increasing size, and return the last index."""
    print_header("Gaussian, float32", "Queries", "Build s", "Query s", "Index / input", "Peak / input")
    for row_count, feature_count, query_count in (
        (1_000_000, 8, 20_000),
        (10_000_000, 8, 20_000),
        (100_000, 128, 5_000),
        (1_000_000, 128, 5_000),
    ):
        points, queries = generate_points("Gaussian", row_count, feature_count, query_count)
        Index(points[:100_000]).query(queries, _K)  # Warm-up.

        tracemalloc.start()
        index = Index(points)
        index_bytes, _ = tracemalloc.get_traced_memory()
        index.query(queries, _K)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()

        build_seconds = time_consecutive_runs(partial(Index, points), repeats)
        query_seconds = time_consecutive_runs(partial(index.query, queries, _K), repeats)
        print_row(
            f"{row_count:,} x {feature_count}",
            f"{query_count:,}",
            f"{build_seconds:.3f}",
            f"{query_seconds:.3f}",
            f"{index_bytes / points.nbytes:.1f}",
            f"{peak_bytes / points.nbytes:.1f}",
        )
    return index


def benchmark_interrupt_latency(index):
    """Raise SIGINT one second into a long search, and print how long the search takes to stop."""
    signal_times = []

    def raise_interrupt():
        signal_times.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, raise_interrupt).start()
    try:
        index.query(None, _K)
    except KeyboardInterrupt:
        print(f"\nCtrl-C stops a search of {index} after {time.perf_counter() - signal_times[0]:.2f} s.")
    signal.signal(signal.SIGINT, previous_handler)


def benchmark_distant_queries(repeats):
    """Compare with brute force on inputs for which the error bounds of the search filters are loose."""
    feature_count = 32
    points, queries = generate_points("Gaussian", 100_000, feature_count, 1_000, np.float64)
    centers = 1e8 * np.random.default_rng(0).normal(size=(4, feature_count))
    column_factors = np.ones(feature_count)
    column_factors[0] = 10_000

    def add_cluster_centers(rows):
        return rows + centers[np.arange(len(rows)) % len(centers)]

    def search_with_vizinho(points, queries):
        return Index(points).query(queries, _K)

    def search_with_sklearn(points, queries):
        model = NearestNeighbors(n_neighbors=_K, algorithm="brute", n_jobs=THREAD_COUNT)
        return model.fit(points).kneighbors(queries)

    inputs = {
        "Queries 100 standard deviations off in every column": (points, queries + 100),
        "Queries 10,000 off in every column": (points, queries + 10_000),
        "One column of the queries times 10,000": (points, queries * column_factors),
        "Queries 1e7 off in every column": (points, queries + 1e7),
        "Four clusters, 1e8 apart": (add_cluster_centers(points), add_cluster_centers(queries)),
    }
    for title, arguments in inputs.items():
        peer_jobs = {"sklearn brute": partial(search_with_sklearn, *arguments)}
        compare_with_peers(title, partial(search_with_vizinho, *arguments), peer_jobs, repeats)


def benchmark_high_cardinality(repeats):
    train_count = 50_000
    query_count = 500
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30_000, size=(train_count + query_count, 3))).astype(str)
    y = rng.integers(2, size=train_count)

    def make_job(model):
        return lambda: model.fit(X[:train_count], y).predict(X[train_count:])

    peer = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"), KNeighborsClassifier(_K, n_jobs=THREAD_COUNT)
    )
    with warnings.catch_warnings(action="ignore"):  # The queries have unseen categories.
        compare_with_peers(
            "50,000 rows of three columns with 30,000 levels each",
            make_job(KNNClassifier(_K)),
            {"sklearn on dummies": make_job(peer)},
            repeats,
        )


@numba.njit
def _run_multiply_adds(words, dtype_sample, iteration_count):
    """Run only the scan's multiply-add instructions, on operands in the L1 cache.

    `words` holds 32-bit words, which are interpreted as packed elements of the dtype of `dtype_sample`.
    """
    sums_0 = sums_1 = sums_2 = sums_3 = sums_4 = sums_5 = broadcast(np.int32(0), TILE_ROWS)
    for iteration in range(iteration_count):
        tile = load(words, iteration % 8 * TILE_ROWS, TILE_ROWS)
        offset = iteration % 64
        sums_0 = accumulate_dot(sums_0, tile, words, offset, dtype_sample)
        sums_1 = accumulate_dot(sums_1, tile, words, offset + 1, dtype_sample)
        sums_2 = accumulate_dot(sums_2, tile, words, offset + 2, dtype_sample)
        sums_3 = accumulate_dot(sums_3, tile, words, offset + 3, dtype_sample)
        sums_4 = accumulate_dot(sums_4, tile, words, offset + 4, dtype_sample)
        sums_5 = accumulate_dot(sums_5, tile, words, offset + 5, dtype_sample)
    # Storing the sums keeps the compiler from eliminating the loop.
    store(words, 0, (sums_0 | sums_1) & (sums_2 | sums_3) & (sums_4 | sums_5))


def benchmark_peak_throughput(repeats):
    """Print one core's peak rate of multiply-adds, and the fraction of it that each scan strategy achieves."""
    print_header("One core", "Peak, G multiply-adds/s", "Whole query, 100,000 x 128", "60,000 x 784")
    # Each of these strategies is named after the dtype that it computes in.
    for strategy in sorted({"int8", "int16", "float32"} & STRATEGIES.keys()):
        dtype_sample = np.empty(0, strategy)
        words = np.zeros(16 * TILE_ROWS, np.int32)
        aligned_words = words[-words.ctypes.data % _CACHE_LINE_BYTES // words.itemsize :]
        elements_per_word = words.itemsize / dtype_sample.itemsize
        jobs = {"peak": partial(_run_multiply_adds, aligned_words, dtype_sample, _PEAK_ITERATIONS)}
        operation_counts = {"peak": _PEAK_ITERATIONS * _ACCUMULATOR_COUNT * TILE_ROWS * elements_per_word}
        for row_count, feature_count, query_count in ((100_000, 128, 3_000), (60_000, 784, 1_000)):
            points, queries = generate_points("Gaussian", row_count, feature_count, query_count)
            engine = Engine(points, make_metric(MINKOWSKI, 2, np.ones(feature_count)), 1, strategy)
            name = f"{row_count} x {feature_count}"
            jobs[name] = partial(engine.find_nearest, Queries(queries), _K, 1)
            operation_counts[name] = row_count * feature_count * query_count

        for job in jobs.values():
            job()  # Warm-up.
        rates = {
            name: operation_counts[name] / seconds
            for name, seconds in time_interleaved(jobs, repeats).items()
        }
        peak_rate = rates.pop("peak")
        print_row(strategy, f"{peak_rate / 1e9:.0f}", *(f"{rate / peak_rate:.0%}" for rate in rates.values()))


def main(repeats):
    largest_index = benchmark_scaling(repeats)
    benchmark_interrupt_latency(largest_index)
    del largest_index  # Frees its memory for the next benchmarks.
    print_header("Awkward input", "Peer", "Its ms", "Our ms", "Ratio")
    benchmark_distant_queries(repeats)
    benchmark_high_cardinality(repeats)
    benchmark_peak_throughput(repeats)
