"""Running tests, each on its own: whatever goes wrong with one is that test's result."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from tosakit.conformance.cases import Case, Selection
from tosakit.conformance.pool import in_processes
from tosakit.errors import RuleError, Status, TosaError

Outcome = Literal["passed", "failed", "broken", "skipped"]  # a broken test is one that could not be judged


class Settings(NamedTuple):
    level: str = "8k"
    selection: Selection = Selection()
    threads: int = 1


class Result(NamedTuple):
    name: str
    operator: str
    outcome: Outcome
    message: str = ""
    seconds: float = 0.0


def run_test(settings: Settings, test: tuple[str, Path]) -> Result:
    (name, path), start, operator = test, time.perf_counter(), "unknown"
    outcome: Outcome
    try:
        case = Case(path, settings.level, settings.threads)
        if not settings.selection.takes(case):
            return Result(name, "", "skipped")
        operator = case.operator
        outcome, message = _attempt(case)
    except TosaError as error:
        outcome, message = "broken", str(error)
    except Exception as error:
        outcome, message = "broken", f"internal error: {error!r}"
    return Result(name, operator, outcome, message, time.perf_counter() - start)


def _attempt(case: Case) -> tuple[Outcome, str]:
    try:
        results = case.run()
    except RuleError as error:
        if case.expects_failure and error.arm_status is Status.ERROR:
            return "passed", ""
        expected = "an error" if case.expects_failure else "a result"
        return "failed", f"expected {expected}, but the graph is {error.status.name}:\n{error}"
    if case.expects_failure:
        return "failed", "expected an error, but the graph ran"
    failures = [verdict for verdict in case.judge(results, own=True) if not verdict]
    return "failed" if failures else "passed", "\n".join(map(str, failures))


def run_tests(tests: Iterable[tuple[str, Path]], settings: Settings, jobs: int) -> Iterator[Result]:
    """Results in the order that they finish."""
    work = partial(run_test, settings)
    if jobs == 1:
        return map(work, tests)
    return in_processes(work, tests, jobs, lambda test: Result(test[0], "unknown", "broken", "its process died"))
