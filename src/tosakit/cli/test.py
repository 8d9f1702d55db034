"""tosakit test"""

import sys
import time
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from tosakit.cli.common import table
from tosakit.conformance.cases import Selection, find_tests
from tosakit.conformance.expectations import ExpectedFailures
from tosakit.conformance.journal import Journal
from tosakit.conformance.page import Page
from tosakit.conformance.reports import JUnit, Tally
from tosakit.conformance.runner import BAD, Result, Settings, run_tests
from tosakit.errors import InputError, printable
from tosakit.formats.files import write_files
from tosakit.runtime.engines import available_cores

_OUTCOMES = ("passed", "failed", "broken", "xfailed", "xpassed")
_DEFAULT_RESULTS = Path("tosakit-results")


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


def _settings(arguments: Namespace) -> Settings:
    selection = Selection(arguments.profile, arguments.extension, arguments.op, arguments.name, arguments.kind)
    selection.validate()
    expected = ExpectedFailures.read(arguments.expected_failures) if arguments.expected_failures else None
    settings = Settings(arguments.level, selection, seconds=arguments.timeout, expected=expected)
    if arguments.resume and arguments.rerun_failures:
        raise InputError("--resume and --rerun-failures exclude each other")
    for report in filter(None, (arguments.junit, arguments.html)):  # rather now than after hours of tests
        report.parent.mkdir(parents=True, exist_ok=True)
        if report.is_dir():
            raise InputError(f"cannot write {report}: it is a folder")
    if arguments.sut is None:
        if arguments.shrink:
            raise InputError("--shrink needs --sut")
        return settings
    from tosakit.conformance.implementations import implementation_named

    shrunk = arguments.shrink and arguments.shrink.resolve()
    if shrunk and any(shrunk.is_relative_to(folder.resolve()) for folder in arguments.folders):
        raise InputError(f"{arguments.shrink} is among the tests; give --shrink a folder outside them")
    return settings._replace(implementation=implementation_named(arguments.sut, not arguments.scheduler), shrunk=shrunk)


def _journal(arguments: Namespace) -> Journal | None:
    wanted = arguments.sut or arguments.scheduler or arguments.resume or arguments.rerun_failures
    options = {f"--{name}": vars(arguments)[name] for name in ("sut", "level", "profile", "extension", "op", "kind")}
    options["folders"] = [str(folder.resolve()) for folder in arguments.folders]
    return Journal(arguments.results or _DEFAULT_RESULTS, options) if wanted or arguments.results else None


def main(arguments: Namespace) -> int:
    start = time.perf_counter()
    settings, journal, where = _settings(arguments), _journal(arguments), ", ".join(map(str, arguments.folders))
    if not next(find_tests(arguments.folders), None):
        raise InputError(f"found no desc.json in {where}")
    earlier: dict[str, Result] = {}
    if journal and (arguments.rerun_failures or (arguments.resume and journal.path.exists())):
        earlier = journal.earlier(same_options=arguments.resume)
    elif journal:
        journal.begin()
    failed = {name for name, result in earlier.items() if result.against(settings.expected).outcome in BAD}
    if arguments.rerun_failures and not failed:
        print("the earlier run has no failures")
        return 0

    def tests() -> Iterator[tuple[str, Path]]:
        named = (test for test in find_tests(arguments.folders) if settings.selection.takes_name(test[0]))
        return (test for test in named if test[0] in failed or not arguments.rerun_failures)

    def results() -> Generator[Result, None, None]:
        done = earlier if arguments.resume else {}
        yield from (done[name] for name, _ in (tests() if done else ()) if name in done)
        rest = (test for test in tests() if test[0] not in done)
        for result in run_tests(rest, settings, arguments.jobs or available_cores(), arguments.scheduler):
            if journal and result.outcome != "skipped":
                journal.add(result)
            yield result

    progress = Progress(sum(1 for _ in tests()) if sys.stderr.isatty() else 0)
    tally, junit, page = Tally(), JUnit() if arguments.junit else None, Page() if arguments.html else None
    with closing(results()) as running:
        for result in (result.against(settings.expected) for result in running):
            tally.add(result)
            for report in (junit, page) if result.outcome != "skipped" else ():
                if report:
                    report.add(result)
            if result.outcome in BAD:
                progress.clear()
                lines = [f"{result.outcome.upper()} {result.name}", *result.message.split("\n")]
                print(*map(printable, lines), sep="\n  ", flush=True)
            progress.show(tally.total.total(), tally.bad)
    progress.clear()
    if not tally.ran:
        raise InputError(f"the filters leave no test in {where}")
    counts = ", ".join(f"{tally.total[key]} {key}" for key in (*_OUTCOMES, "skipped") if tally.total[key])
    if junit:
        junit.save(arguments.junit, tally)
    if page:
        write_files(
            {arguments.html: [page.render(where, f"{counts}; the implementation is {arguments.sut or 'tosakit'}")]}
        )
    shown = [outcome for index, outcome in enumerate(_OUTCOMES) if index < 3 or tally.total[outcome]]
    rows = [(op, *(counts[outcome] or "" for outcome in shown)) for op, counts in sorted(tally.by_operator.items())]
    print(table([("operator", *shown), *rows], ""))
    if journal and tally.bad:
        print(printable(f"the logs are in {journal.logs}"))
    print(f"{counts} in {time.perf_counter() - start:.1f} s")
    return 2 if tally.bad else 0
