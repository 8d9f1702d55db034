"""Suites as pytest parameters."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from tosakit.compliance.folders import write_test
from tosakit.conformance import host
from tosakit.conformance.cases import find_tests
from tosakit.conformance.generator import Options, Recipe, files_of, recipes
from tosakit.conformance.implementations import implementation_named, in_this_process
from tosakit.conformance.runner import Settings, run_test
from tosakit.errors import InputError, TosaError
from tosakit.formats.files import PathLike

_named = cache(implementation_named)


class Parameter:
    """One test. pytest takes its id from `__name__`."""

    def __init__(self, name: str, level: str, place: Callable[[Path], Path]) -> None:
        self.name = self.__name__ = name
        self.level, self._place = level, place

    def __repr__(self) -> str:
        return f"<test {self.name}>"

    def folder(self, scratch: PathLike) -> Path:
        """The test's folder. A generated test is written to `scratch` first."""
        return self._place(Path(scratch))

    def check(self, sut: str | host.Function | None = None, timeout: float = 600) -> None:
        """Raise AssertionError unless the implementation passes. A function is called in this process."""
        __tracebackhide__ = True
        implementation = _named(sut) if isinstance(sut, str) else in_this_process(sut) if sut else None
        settings = Settings(self.level, implementation=implementation, seconds=timeout)
        with tempfile.TemporaryDirectory(prefix="tosakit-") as scratch:
            result = run_test(settings, (self.name, self.folder(scratch)))
        if result.outcome == "skipped":
            import pytest

            pytest.skip(f"{self.name} is not for level {self.level}")
        if result.outcome != "passed":
            raise (AssertionError if result.outcome == "failed" else TosaError)(f"{self.name}: {result.message}")


def _written(recipe: Recipe, seed: int, folder: Path) -> Path:
    write_test(files_of(recipe, seed, folder))
    return folder


def _some(tests: list[Parameter]) -> list[Parameter]:
    if not tests:  # pytest would skip, and the run would be green
        raise InputError("found no test")
    return tests


def generated(**options: Any) -> list[Parameter]:
    """The tests of `tosakit generate`, with the fields of `Options`. Each is made when it runs."""
    chosen = Options(**options)
    return _some([Parameter(item.name, chosen.level, partial(_written, item, chosen.seed)) for item in recipes(chosen)])


def found_in(*folders: PathLike, level: str = "8k") -> list[Parameter]:
    """The tests that `tosakit test` finds."""
    tests = find_tests(map(Path, folders))
    return _some([Parameter(name, level, partial(lambda path, _: path, path.resolve().parent)) for name, path in tests])
