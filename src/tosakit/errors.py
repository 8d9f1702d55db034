"""The outcomes of a graph, the findings that explain them, and the exceptions that carry them."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple


class Status(IntEnum):
    """The specification's three outcomes. The values are also the command line's exit statuses."""

    VALID = 0
    UNPREDICTABLE = 1
    ERROR = 2


class Finding(NamedTuple):
    """One broken rule. `tensor` is the operator's first output, which is how operators are named."""

    status: Status
    rule: str
    message: str
    operator: str = ""
    tensor: str = ""
    location: str = ""
    hint: str = ""

    def __str__(self) -> str:
        subject = f"{self.tensor} ({self.operator})" if self.tensor and self.operator else self.tensor or self.operator
        lines = [f"{subject}{': ' if subject else ''}{self.message} [{self.rule}]"]
        if self.location:
            lines.append(f"at {self.location}")
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n  ".join(map(printable, lines))


class TosaError(Exception):
    """Base of every failure that tosakit reports."""


class RuleError(TosaError):
    """The graph breaks rules of the specification; `findings` lists them."""

    status: Status

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = list(findings)

    @property
    def arm_status(self) -> Status:
        """Arm's tools and tests count too high a rank as an error; the specification, as a level failure."""
        return Status.ERROR if any(finding.rule == "graph.level-rank" for finding in self.findings) else self.status

    def __str__(self) -> str:
        shown = [str(finding) for finding in self.findings[:10]]
        if len(self.findings) > len(shown):
            shown.append(f"... and {len(self.findings) - len(shown)} more")
        return "\n".join(shown)


class InvalidGraph(RuleError):
    """An ERROR_IF holds, or the graph's structure is broken."""

    status = Status.ERROR


class Unpredictable(RuleError):
    """A REQUIRE or LEVEL_CHECK fails, so the specification promises no result."""

    status = Status.UNPREDICTABLE


class FormatError(TosaError):
    """A file cannot be read or written."""


class InputError(TosaError):
    """A tensor or option given by the caller does not fit the graph."""


class Unsupported(TosaError):
    """The graph may be legal, but tosakit cannot handle it."""


def status_of(findings: Iterable[Finding]) -> Status:
    return max((finding.status for finding in findings), default=Status.VALID)


def raise_for(findings: Sequence[Finding]) -> None:
    if findings:
        ordered = sorted(findings, key=lambda finding: -finding.status)
        raise (InvalidGraph if ordered[0].status is Status.ERROR else Unpredictable)(ordered)


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most] + [f"and {len(quoted) - most} more"] * (len(quoted) > most)) or "none"
