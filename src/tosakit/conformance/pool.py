"""A pool of local processes that outlives the death of any of them."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Pool(Protocol):
    """Gives `work(item)` once for each item, in any order, or `if_fatal(item)` if it kills its process."""

    def __call__(self, work: Callable[[T], R], items: Iterable[T], *, if_fatal: Callable[[T], R]) -> Iterator[R]: ...


def _each(work: Callable[[T], R], items: list[T]) -> list[R]:
    return [work(item) for item in items]


def _start_worker() -> None:
    """It dies at once and in silence on Ctrl-C, which the parent reports, and when the parent is killed."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=follow, daemon=True).start()


def _executor(jobs: int) -> ProcessPoolExecutor:
    # Python 3.14 would use a fork server, whose workers get the environment that the first pool was made in.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    return ProcessPoolExecutor(jobs, context, _start_worker)


def in_processes(
    work: Callable[[T], R], items: Iterable[T], jobs: int, if_fatal: Callable[[T], R], batch: int = 8
) -> Iterator[R]:
    """A `Pool` on this machine. It reads `items` lazily."""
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
        except BaseException:  # nobody waits for the work in hand, which may take minutes
            for worker in list(executor._processes.values()):
                worker.terminate()
            raise
        finally:
            executor.shutdown(cancel_futures=True)
        for item in itertools.chain(unsent, *running.values()):
            with _executor(1) as alone:
                future_result = alone.submit(work, item)
                yield (
                    if_fatal(item) if isinstance(future_result.exception(), BrokenExecutor) else future_result.result()
                )
