"""Two single-threaded Dask workers compared with two local threads: time, client memory and network traffic."""

import logging
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import psutil
from distributed import Client

from benchmarks.reporting import print_header, print_row
from benchmarks.timing import time_interleaved
from vizinho import KNNClassifier

_FEATURE_COUNT = 32
_CLASS_COUNT = 10
_QUERY_COUNT = 20_000
_K = 10


def make_dask_dataset(row_count, shard_count=2):
    """Return Gaussian rows and their classes as Dask arrays of `shard_count` chunks."""
    chunks = (row_count // shard_count, -1)
    X = da.random.default_rng(0).standard_normal((row_count, _FEATURE_COUNT), dtype=np.float32, chunks=chunks)
    y = (abs(X[:, 0] + X[:, 1]) * 5).astype(int) % _CLASS_COUNT
    return X, y


def fit_and_predict(X, y, queries):
    return KNNClassifier(_K, n_jobs=2).fit(X, y).predict(queries)


def get_loopback_bytes_sent():
    counters_by_interface = psutil.net_io_counters(pernic=True)
    return next(
        counters.bytes_sent for name, counters in counters_by_interface.items() if name.startswith("lo")
    )


def benchmark_time_and_memory(client, queries, repeats):
    print_header("Training rows", "Local s", "Two workers s", "Workers / local", "Client's peak MB")
    for row_count in (500_000, 2_000_000, 4_000_000):
        dataset = client.persist(make_dask_dataset(row_count))
        jobs = {
            "local": partial(fit_and_predict, *da.compute(*dataset), queries),
            "workers": partial(fit_and_predict, *dataset, queries),
        }
        if not np.array_equal(jobs["local"](), jobs["workers"]()):
            raise SystemExit("The workers' predictions differ from the local ones.")
        seconds = time_interleaved(jobs, repeats)

        tracemalloc.start()
        jobs["workers"]()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print_row(
            f"{row_count:,} x {_FEATURE_COUNT}",
            f"{seconds['local']:.2f}",
            f"{seconds['workers']:.2f}",
            f"{seconds['workers'] / seconds['local']:.2f}",
            f"{peak_bytes / 1e6:.0f}",
        )


def benchmark_network_traffic(queries):
    print_header("Shards", f"Bytes over the network for each query, k = {_K}")
    for shard_count in (2, 8, 32):
        model = KNNClassifier(_K).fit(*make_dask_dataset(64_000, shard_count))
        model.predict(queries[:100])  # Warm-up.
        initial_bytes = get_loopback_bytes_sent()
        model.predict(queries)
        print_row(shard_count, f"{(get_loopback_bytes_sent() - initial_bytes) / len(queries):,.0f}")


def main(repeats):
    queries = np.random.default_rng(1).standard_normal((_QUERY_COUNT, _FEATURE_COUNT), np.float32)
    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    ) as client:
        benchmark_time_and_memory(client, queries, repeats)
        benchmark_network_traffic(queries)
