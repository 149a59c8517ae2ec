"""The connection to a Dask cluster, and helpers for submitting tasks to it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from vizinho.i18n.messages import Message

if TYPE_CHECKING:
    from distributed import Client, Future


def get_client() -> "Client":
    """Return the current Dask client. Raise RuntimeError if there is none, or if Dask is not installed."""
    try:
        from distributed import Client

        return Client.current()
    except (ImportError, ValueError):
        raise RuntimeError(
            Message(
                "Shards need a Dask cluster. Install vizinho's dask extra, and start a distributed.Client or "
                "give --scheduler ADDRESS."
            )
        ) from None


def submit_map(
    function: Callable[..., Any], futures: "Sequence[Future]", *args: Sequence[Any]
) -> "list[Future]":
    """Submit `function(future, *items)` for each future and the matching items of `args`.

    The tasks run on the futures' own client, which need not be the current one. `pure=False` stops Dask from hashing
    the arguments to name the tasks.
    """
    return futures[0].client.map(function, futures, *args, pure=False)


def compute_map[Result](
    function: Callable[..., Result], futures: "Sequence[Future]", *args: Sequence[Any]
) -> list[Result]:
    """Run the tasks of `submit_map`, and return their results."""
    return futures[0].client.gather(submit_map(function, futures, *args))


def iter_results(futures: "Iterable[Future]", prefetch_count: int) -> Iterator[Any]:
    """Yield the results of lazily submitted `futures` in order, with at most `prefetch_count` submitted ahead."""
    pending: deque[Future] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > prefetch_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
