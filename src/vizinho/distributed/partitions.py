"""Dask collections as lists of partitions, with each partition of `X` aligned to its part of `y`."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from distributed import Future

from vizinho.distributed.client import get_client
from vizinho.i18n.messages import Message
from vizinho.preprocessing.tables import is_dask_collection

#: The arguments of an estimator's `fit` for the rows of one partition: "X", "y", and optionally "groups" and "times".
type FitArguments = dict[str, Any]


def get_partitions(collection: Any) -> list[Delayed]:
    """Return the partitions of a Dask collection. An array is first rechunked into blocks of whole rows."""
    if isinstance(collection, da.Array):
        single_chunk_axes = dict.fromkeys(range(1, collection.ndim), -1)
        return collection.rechunk(single_chunk_axes).to_delayed().ravel().tolist()
    return collection.to_delayed()


def align_partitions(X: Any, **vectors: Any) -> list[Future]:
    """Return a future of `FitArguments` for each partition of the Dask collection `X`.

    `vectors` are `y` and the other arguments of `fit` that have a value for each row. Each is a Dask collection, an
    array in memory, or None.
    """
    if vectors["y"] is None:
        raise ValueError(Message("This estimator requires y to be passed, but the target y is None."))
    client = get_client()
    lazy_names = [name for name, vector in vectors.items() if is_dask_collection(vector)]
    # Persisting the collections together runs their shared tasks once, so that even after a random shuffle each row
    # keeps its own target.
    X, *persisted = client.persist([X, *(vectors[name] for name in lazy_names)])
    vectors |= dict(zip(lazy_names, persisted, strict=True))
    X_partitions = get_partitions(X)

    @cache
    def compute_row_counts() -> list[int]:
        return client.compute([delayed(len)(partition) for partition in X_partitions], sync=True)

    arguments = {"X": X_partitions}
    for name, vector in vectors.items():
        if vector is not None:
            arguments[name] = _partition_vector(vector, name, X_partitions, compute_row_counts)
    tasks = [
        delayed(dict)(**{name: partitions[index] for name, partitions in arguments.items()})
        for index in range(len(X_partitions))
    ]
    return client.compute(tasks)


def _partition_vector(
    vector: Any, name: str, X_partitions: list[Delayed], compute_row_counts: Callable[[], list[int]]
) -> list[Delayed]:
    """Split `vector` into partitions that match `X_partitions`. Their sizes are computed only if needed."""
    if not is_dask_collection(vector):
        row_counts = compute_row_counts()
        _check_length(vector, name, sum(row_counts))
        bounds = pairwise(accumulate(row_counts, initial=0))
        return [delayed(vector[start:stop], traverse=False) for start, stop in bounds]

    has_known_length = isinstance(vector, da.Array) and np.isfinite(vector.shape[0])
    if has_known_length:
        row_counts = compute_row_counts()
        _check_length(vector, name, sum(row_counts))
        vector = vector.rechunk({0: tuple(row_counts)})

    partitions = get_partitions(vector)
    if len(partitions) != len(X_partitions):
        raise ValueError(
            Message(
                "X has {expected_count} partitions but {name} has {partition_count}. Take both from one collection.",
                expected_count=len(X_partitions),
                name=name,
                partition_count=len(partitions),
            )
        )
    return [
        delayed(_check_same_index)(X_partition, partition, name)
        for X_partition, partition in zip(X_partitions, partitions, strict=True)
    ]


def _check_length(vector: Any, name: str, row_count: int) -> None:
    if len(vector) != row_count:
        raise ValueError(
            Message(
                "X has {row_count} rows but {name} has {length}.",
                row_count=row_count,
                name=name,
                length=len(vector),
            )
        )


def _check_same_index(X: Any, vector: Any, name: str) -> Any:
    """Return `vector`, after checking that its index equals that of `X` if both are pandas objects."""
    are_pandas = hasattr(X, "iloc") and hasattr(vector, "iloc")
    if are_pandas and not X.index.equals(vector.index):
        raise ValueError(
            Message(
                "A partition of X has a different index from that of {name}, so their rows may not belong together. "
                "Take both from one persisted DataFrame.",
                name=name,
            )
        )
    return vector
