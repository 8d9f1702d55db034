"""What a run of tests leaves behind: counts by operator, and JUnit XML. Neither keeps the results in memory."""

import html
import itertools
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tosakit.conformance.runner import Result
from tosakit.errors import printable
from tosakit.formats.files import write_files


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


def _text(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))


class JUnit:
    def __init__(self) -> None:
        self.cases = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, result: Result) -> None:
        if result.outcome == "skipped":
            return
        line = (
            f'<testcase classname="{_text(result.operator)}" name="{_text(result.name)}" time="{result.seconds:.4f}">'
        )
        if tag := {"failed": "failure", "broken": "error"}.get(result.outcome):
            summary = result.message.partition("\n")[0]
            line += f'<{tag} message="{_text(summary)}">{_text(result.message)}</{tag}>'
        self.cases.write(f"{line}</testcase>\n".encode())

    def save(self, path: Path, tally: Tally) -> None:
        counts = f'tests="{tally.ran}" failures="{tally.total["failed"]}" errors="{tally.total["broken"]}"'
        start = f'<testsuites><testsuite name="tosakit" {counts} time="{tally.seconds:.3f}">\n'
        with self.cases:
            self.cases.seek(0)
            head = b'<?xml version="1.0" encoding="utf-8"?>\n', start.encode()
            write_files({path: itertools.chain(head, self.cases, [b"</testsuite></testsuites>\n"])})
