"""tosakit test"""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from tosakit.cli.common import table
from tosakit.conformance.cases import Selection, find_tests
from tosakit.conformance.reports import JUnit, Tally
from tosakit.conformance.runner import Settings, run_tests
from tosakit.errors import InputError, printable
from tosakit.runtime.engines import available_cores

_OUTCOMES = ("passed", "failed", "broken")


class Progress:
    """A bar on standard error, if that is a terminal."""

    def __init__(self, total: int) -> None:
        self.total, self.shown = total, 0.0

    def show(self, done: int, bad: int) -> None:
        if self.total and time.monotonic() > self.shown + 0.1:
            self.shown = time.monotonic()
            bar = f"[{'#' * (30 * done // self.total):<30}] {done}/{self.total}" + f", {bad} failed" * bool(bad)
            print(f"\r{bar}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.total:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def main(arguments: Namespace) -> int:
    start = time.perf_counter()
    selection = Selection(arguments.profile, arguments.extension, arguments.op, arguments.name, arguments.kind)
    selection.validate()

    def tests() -> Iterator[tuple[str, Path]]:
        return (test for test in find_tests(arguments.folders) if selection.takes_name(test[0]))

    progress = Progress(sum(1 for _ in tests()) if sys.stderr.isatty() else 0)
    tally, junit = Tally(), JUnit() if arguments.junit else None
    for result in run_tests(tests(), Settings(arguments.level, selection), arguments.jobs or available_cores()):
        tally.add(result)
        if junit:
            junit.add(result)
        if result.outcome in ("failed", "broken"):
            progress.clear()
            print(*map(printable, [f"{result.outcome.upper()} {result.name}", *result.message.split("\n")]), sep="\n  ")
        progress.show(tally.total.total(), tally.ran - tally.total["passed"])
    progress.clear()
    if not tally.ran:
        where = ", ".join(map(str, arguments.folders))
        filtered = tally.total["skipped"] or next(find_tests(arguments.folders), None)
        raise InputError(f"the filters leave no test in {where}" if filtered else f"found no desc.json in {where}")
    if junit:
        junit.save(arguments.junit, tally)
    rows = [(op, *(counts[outcome] or "" for outcome in _OUTCOMES)) for op, counts in sorted(tally.by_operator.items())]
    print(table([("operator", *_OUTCOMES), *rows], ""))
    counts = ", ".join(f"{tally.total[key]} {key}" for key in (*_OUTCOMES, "skipped") if tally.total[key])
    print(f"{counts} in {time.perf_counter() - start:.1f} s")
    return 0 if tally.total["passed"] == tally.ran else 2
