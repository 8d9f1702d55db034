"""A pool of local processes that outlives the death of any of them."""

import itertools
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def _each(work: Callable[[T], R], items: list[T]) -> list[R]:
    return [work(item) for item in items]


def _executor(jobs: int) -> ProcessPoolExecutor:
    # On Ctrl-C the workers die at once and in silence; the parent reports it.
    return ProcessPoolExecutor(jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL))


def in_processes(
    work: Callable[[T], R], items: Iterable[T], jobs: int, if_fatal: Callable[[T], R], batch: int = 8
) -> Iterator[R]:
    """`work(item)` for each item, in any order, or `if_fatal(item)` if it kills its process. Reads `items` lazily."""
    remaining = iter(items)
    batches = iter(lambda: list(itertools.islice(remaining, batch)), [])
    while True:
        running: dict[Future[list[R]], list[T]] = {}
        unsent: list[T] = []
        executor = _executor(jobs)
        try:
            while True:
                for unsent in itertools.islice(batches, 2 * jobs - len(running)):
                    running[executor.submit(_each, work, unsent)] = unsent
                unsent = []
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield from future.result()
                    del running[future]
        except BrokenExecutor:
            pass
        finally:
            executor.shutdown(cancel_futures=True)
        for item in itertools.chain(unsent, *running.values()):
            with _executor(1) as alone:
                future_result = alone.submit(work, item)
                yield (
                    if_fatal(item) if isinstance(future_result.exception(), BrokenExecutor) else future_result.result()
                )
