"""A file of the tests that an implementation is known to fail."""

import re
from fnmatch import translate
from pathlib import Path
from typing import NamedTuple

from tosakit.errors import FormatError


class ExpectedFailures(NamedTuple):
    """An entry is a test's path, the end of that, or a pattern for either."""

    listed: frozenset[str]
    patterns: re.Pattern[str]

    @classmethod
    def read(cls, path: Path) -> "ExpectedFailures":
        """An entry on each line; # starts a comment."""
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None
        entries = {re.sub(r"(^|\s)#.*", "", line).strip().removeprefix("./").rstrip("/") for line in lines} - {""}
        patterns = [translate(entry) for entry in sorted(entries) if not set(entry).isdisjoint("*?[")]
        return cls(frozenset(entries), re.compile("|".join(patterns) or "(?!)"))

    def names(self, test: str) -> bool:
        return not self.listed.isdisjoint(_endings(test))

    def covers(self, test: str) -> bool:
        return self.names(test) or any(map(self.patterns.match, _endings(test)))


def _endings(test: str) -> list[str]:
    parts = test.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
