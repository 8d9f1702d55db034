"""A pool of the workers of a dask.distributed cluster."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from tosakit.conformance.pool import R, T
from tosakit.errors import InputError, Unsupported

_MOST_PENDING = 4096  # enough for a large farm, and few enough to keep memory flat
_TO_CONNECT = 20  # seconds


def on_cluster(work: Callable[[T], R], items: Iterable[T], address: str, if_fatal: Callable[[T], R]) -> Iterator[R]:
    """A `Pool`. Each item is one future, which the scheduler moves to another worker if its own dies."""
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise Unsupported("--scheduler needs dask.distributed: pip install 'tosakit[dask]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what goes wrong is reported here, without tracebacks
    try:
        distributed.comm.resolve_address(address)  # a client with a bad one is slow to close
        client = distributed.Client(address, timeout=_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a scheduler at {address}: {error}") from None
    remaining = iter(items)
    pending: dict[str, T] = {}
    with client:
        finished = distributed.as_completed(loop=client.loop)
        while True:
            for item in itertools.islice(remaining, _MOST_PENDING - len(pending)):
                future = client.submit(work, item, pure=False)
                pending[future.key] = item
                finished.add(future)
            if not pending:
                return
            future = next(finished)
            item = pending.pop(future.key)
            try:
                result = future.result()
            except distributed.KilledWorker:
                result = if_fatal(item)
            except Exception as error:
                raise Unsupported(f"the cluster at {address} failed ({error!r}); --resume goes on from here") from None
            future.release()
            yield result
