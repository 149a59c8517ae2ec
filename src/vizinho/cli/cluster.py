"""`--scheduler`: the connection to a Dask cluster."""

from contextlib import AbstractContextManager, nullcontext

from vizinho.i18n.messages import Message

_TIMEOUT_SECONDS = 10


def connect_to_cluster(address: str | None) -> AbstractContextManager[object]:
    """Return a context in which the scheduler at `address` is Dask's default. With None, it does nothing."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            Message("--scheduler needs Dask. Install vizinho's dask extra: pip install '.[dask]'.")
        ) from None
    client = Client(address, timeout=_TIMEOUT_SECONDS)
    if not client.nthreads():
        client.close()
        raise RuntimeError(
            Message(
                "The scheduler at {address} has no workers. Start one with: dask worker {address}",
                address=address,
            )
        )
    return client
