"""Running tests, each on its own: whatever goes wrong with one is that test's result."""

import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from tosakit.conformance.cases import Case, Selection
from tosakit.conformance.expectations import ExpectedFailures
from tosakit.conformance.pool import Pool, in_processes
from tosakit.errors import RuleError, Status, TosaError
from tosakit.numerics.dtypes import Array

if TYPE_CHECKING:
    from tosakit.conformance.implementations import Implementation

# A broken test is one that could not be judged. An xfailed one failed as expected, and an xpassed one did not.
Outcome = Literal["passed", "failed", "broken", "xfailed", "xpassed", "skipped"]
BAD = ("failed", "broken", "xpassed")

_QUOTED_LINES = 3  # from the end of a log


class Settings(NamedTuple):
    level: str = "8k"
    selection: Selection = Selection()
    threads: int = 1
    implementation: "Implementation | None" = None  # tosakit itself by default
    seconds: float = 600
    shrunk: Path | None = None  # where the smallest forms of failing tests go
    expected: ExpectedFailures | None = None


class Result(NamedTuple):
    name: str
    operator: str
    outcome: Outcome
    message: str = ""
    seconds: float = 0.0
    dtype: str = ""  # of the first operand
    log: str = ""

    def against(self, expected: ExpectedFailures | None) -> "Result":
        """A pattern may cover tests that pass, but a test that is listed by name must fail."""
        if expected and self.outcome == "failed" and expected.covers(self.name):
            return self._replace(outcome="xfailed")
        if expected and self.outcome == "passed" and expected.names(self.name):
            return self._replace(outcome="xpassed", message="it passes, but is listed as an expected failure")
        return self


def run_test(settings: Settings, test: tuple[str, Path]) -> Result:
    (name, path), start = test, time.perf_counter()
    result = Result(name, "unknown", "broken")
    try:
        case = Case(path, settings.level, settings.threads)
        if not _suits_level(case) or not settings.selection.takes(case):
            return Result(name, "", "skipped")
        result = result._replace(operator=case.operator, dtype=_type_under_test(case))
        fault, log = attempt(case, settings)
        result = result._replace(outcome="failed" if fault else "passed", message=fault, log=log if fault else "")
        if settings.shrunk and not case.expects_failure and result.against(settings.expected).outcome == "failed":
            from tosakit.conformance.shrinking import shrink

            folder = settings.shrunk.joinpath(*(part for part in name.split("/") if part != ".."))
            note = shrink(case, folder, lambda smaller: attempt(smaller, settings)[0], fault)
            result = result._replace(message=f"{fault}\n{note}")
    except Exception as error:
        cause = str(error) if isinstance(error, TosaError | OSError) else f"internal error: {error!r}"
        result = result._replace(message=f"{result.message}\n{cause}".lstrip())
    return result._replace(seconds=time.perf_counter() - start)


def _suits_level(case: Case) -> bool:
    tags = case.description.field("tag")
    levels = [tag for tag in tags if str(tag).startswith("tosa-level-")] if isinstance(tags, list) else []
    return not levels or f"tosa-level-{case.level}" in levels


def _type_under_test(case: Case) -> str:
    try:
        block = case.graph.main
    except TosaError:
        return ""
    nodes = [node for node in block.nodes if not node.op.startswith("CONST") and node.inputs]
    names = (nodes[0].inputs[nodes[0].op in ("SELECT", "COND_IF", "WHILE_LOOP") :] if nodes else []) + block.outputs
    return next((value.dtype.name for value in block.values if names and value.name == names[0]), "")


def attempt(case: Case, settings: Settings) -> tuple[str, str]:
    """Why the implementation fails a test, or nothing if it passes, and its log."""
    if settings.implementation is None:
        return _attempt_ourselves(case), ""
    from tosakit.conformance.implementations import ask

    status, results, fault, log = ask(settings.implementation, case, settings.seconds)
    if case.expects_failure:
        if status is Status.ERROR:
            return "", log
        fault = f"expected an error (status 2), but {fault or 'it accepted the graph'}"
    if fault:
        return "\n".join([fault, *(f"| {line[:200]}" for line in log.strip().splitlines()[-_QUOTED_LINES:])]), log
    return failures_of(case, results), log


def failures_of(case: Case, results: Mapping[str, Array], own: bool = False) -> str:
    """The verdicts on the results that are not compliant."""
    return "\n".join(str(verdict) for verdict in case.judge(results, own=own) if not verdict)


def _attempt_ourselves(case: Case) -> str:
    try:
        results = case.run()
    except RuleError as error:
        if case.expects_failure and error.arm_status is Status.ERROR:
            return ""
        expected = "an error" if case.expects_failure else "a result"
        return f"expected {expected}, but the graph is {error.status.name}:\n{error}"
    if case.expects_failure:
        return "expected an error, but the graph ran"
    return failures_of(case, results, own=True)


def _lost(test: tuple[str, Path]) -> Result:
    return Result(test[0], "unknown", "broken", "its process died")


def run_tests(
    tests: Iterable[tuple[str, Path]], settings: Settings, jobs: int, scheduler: str | None = None
) -> Iterator[Result]:
    """One result for each test, in the order that they finish."""
    work = partial(run_test, settings)
    if scheduler is None and jobs == 1:
        return map(work, tests)
    pool: Pool = partial(in_processes, jobs=jobs, batch=1 if settings.implementation else 8)
    if scheduler is not None:
        from tosakit.conformance.cluster import on_cluster

        pool, tests = partial(on_cluster, address=scheduler), ((name, path.resolve()) for name, path in tests)
    return pool(work, tests, if_fatal=_lost)
