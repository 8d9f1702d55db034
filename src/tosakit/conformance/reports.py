"""What a run of tests leaves behind: counts by operator, and JUnit XML. Neither keeps the results in memory."""

import itertools
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tosakit.conformance.runner import BAD, Result
from tosakit.formats.files import write_files
from tosakit.markup import tag


class Tally:
    def __init__(self) -> None:
        self.by_operator: dict[str, Counter[str]] = defaultdict(Counter)
        self.total: Counter[str] = Counter()
        self.seconds = 0.0

    def add(self, result: Result) -> None:
        self.total[result.outcome] += 1
        self.seconds += result.seconds
        if result.outcome != "skipped":
            self.by_operator[result.operator][result.outcome] += 1

    @property
    def ran(self) -> int:
        return self.total.total() - self.total["skipped"]

    @property
    def bad(self) -> int:
        return sum(self.total[outcome] for outcome in BAD)


class JUnit:
    def __init__(self) -> None:
        self.cases = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, result: Result) -> None:
        if result.outcome == "skipped":
            return
        kind = {"failed": "failure", "xpassed": "failure", "broken": "error", "xfailed": "skipped"}.get(result.outcome)
        fault = tag(kind, result.message, message=result.message.partition("\n")[0]) if kind else ""
        case = tag("testcase", fault, classname=result.operator, name=result.name, time=f"{result.seconds:.4f}")
        self.cases.write(f"{case}\n".encode())

    def save(self, path: Path, tally: Tally) -> None:
        total = tally.total
        counts = f'tests="{tally.ran}" failures="{total["failed"] + total["xpassed"]}" errors="{total["broken"]}"'
        counts += f' skipped="{total["xfailed"]}"' * bool(total["xfailed"])
        start = f'<testsuites><testsuite name="tosakit" {counts} time="{tally.seconds:.3f}">\n'
        with self.cases:
            self.cases.seek(0)
            head = b'<?xml version="1.0" encoding="utf-8"?>\n', start.encode()
            write_files({path: itertools.chain(head, self.cases, [b"</testsuite></testsuites>\n"])})
