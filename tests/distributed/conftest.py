"""Dask clusters of real worker processes, and a table to fit on them."""

import logging
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster


class MixedTable(NamedTuple):
    X: pd.DataFrame
    labels: pd.Series
    values: pd.Series
    queries: pd.DataFrame


def start_cluster(worker_count):
    """Start a cluster whose scheduler, workers and dashboard listen only on the loopback interface."""
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="session")
def cluster():
    # By default, 15 s after a worker is lost, the cluster closes its nanny for good if the worker is absent at that
    # moment. One test's kill could then remove the worker that the next test is restarting.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"}), start_cluster(2) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def single_worker_cluster():
    with start_cluster(1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="session")
def table():
    """Return rows with many ties, duplicates and missing values.

    They are sorted so that some categories, and one class, occur in only one partition.
    """
    row_count = 2600
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "count": rng.integers(0, 4, row_count).astype(float),
            "size": rng.integers(0, 6, row_count) / 2,
            "colour": np.sort(
                rng.choice(["blue", "green", "red", "white"], row_count, p=[0.4, 0.3, 0.29, 0.01])
            ),
            "flag": rng.random(row_count) < 0.3,
        }
    )
    values = X["count"] + X["size"] + rng.normal(size=row_count)
    labels = pd.Series(np.where(values > 2.5, "high", "low"))
    labels[-4:] = "rare"
    X.loc[rng.random(row_count) < 0.05, "size"] = np.nan
    X.loc[rng.random(row_count) < 0.05, "colour"] = None

    # Half of the queries equal training rows, and the others lie midway between two.
    queries = X[::13].copy()
    queries["count"] += rng.integers(0, 2, len(queries)) / 2
    return MixedTable(X, labels, values, queries)
