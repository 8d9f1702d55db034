"""A cursor in MLIR text. It works on bytes and matches in place, so that large constants are never copied."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from tosakit.errors import FormatError, TosaError

T = TypeVar("T")

STRING = rb'"(?:[^"\\\n]++|\\.)*+"'

_GAP = re.compile(rb"(?:\s++|//[^\n]*+)*+").match
_WORD = re.compile(rb"[A-Za-z_][\w$.]*+")
_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t"}
_BRACKET = re.compile(STRING + rb"?|->|>=|[][<>(){}]")


def unquote(literal: bytes) -> bytes:
    return _ESCAPE.sub(lambda m: bytes([int(m[1], 16)]) if len(m[1]) == 2 else _ESCAPED.get(m[1], m[1]), literal[1:-1])


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class Scanner:
    """`at` always rests on a token, past spaces and comments."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.move(0)

    def move(self, to: int) -> None:
        gap = _GAP(self.data, to)
        self.at: int = gap.end() if gap else to

    def refuse(self, at: int, message: str, kind: type[TosaError] = FormatError) -> NoReturn:
        line, column = self.data.count(b"\n", 0, at) + 1, at - self.data.rfind(b"\n", 0, at)
        raise kind(f"line {line}, column {column}: {message}")

    def fail(self, expected: str) -> NoReturn:
        found = self.data[self.at : self.at + 24].split()
        self.refuse(
            self.at, f"expected {expected}; found {repr(as_text(found[0])) if found else 'the end of the file'}"
        )

    def sees(self, token: bytes | tuple[bytes, ...]) -> bool:
        return self.data.startswith(token, self.at)

    def accept(self, token: bytes) -> bool:
        if found := self.data.startswith(token, self.at):
            self.move(self.at + len(token))
        return found

    def expect(self, token: bytes) -> None:
        if not self.accept(token):
            self.fail(repr(token.decode()))

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.data, self.at):
            self.move(found.end())
        return found

    def take(self, pattern: re.Pattern[bytes], expected: str) -> bytes:
        return (self.match(pattern) or self.fail(expected))[0]

    def word(self, expected: str) -> str:
        return self.take(_WORD, expected).decode()

    def string(self) -> bytes:
        return unquote(self.take(_STRING, "a string that ends on its line"))

    def name(self, expected: str) -> str:
        """A word, or any text in quotes."""
        return as_text(self.string()) if self.sees(b'"') else self.word(expected)

    def items(self, item: Callable[[], T], closing: bytes) -> list[T]:
        """The rest of a list whose opening bracket has been read."""
        found: list[T] = []
        while not self.accept(closing):
            if found and not self.accept(b","):
                self.fail(f"',' or {closing.decode()!r}")
            found.append(item())
        return found

    def bracketed(self, depth: int = 0) -> bytes:
        """Skip to the end of the bracket that opens here, or of `depth` open ones, and return the text."""
        start = self.at
        for found in _BRACKET.finditer(self.data, start):
            if found[0] in b"<([{}])>":
                depth += 1 if found[0] in b"<([{" else -1
                if depth <= 0:
                    self.move(found.end())
                    return self.data[start : found.end()]
        self.refuse(start, "expected a closing bracket; found the end of the file")
