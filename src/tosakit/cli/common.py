"""What the subcommands share: opening a model with its inputs, and printing."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tosakit.conformance.input_data import read_inputs
from tosakit.errors import Finding, InputError, listing, printable
from tosakit.formats.tensor_files import read_tensor, read_tensors
from tosakit.formats.testdir import Description, is_test
from tosakit.graph import Value, specialize
from tosakit.graph_files import load
from tosakit.numerics.dtypes import Array
from tosakit.runtime.inputs import random_tensor


class Model:
    """A MODEL|TESTDIR argument. `sources` are the files read so far, which must not be overwritten."""

    def __init__(self, arguments: Namespace) -> None:
        path = arguments.model
        self.test = Description.read(path) if is_test(path) else None
        self.sources = [self.test.graph_path, self.test.folder / "desc.json"] if self.test else [path]
        self.graph = load(self.sources[0])
        if arguments.shape:
            names = self.graph.main.inputs
            self.graph = specialize(self.graph, {name or "".join(names[:1]): dims for name, dims in arguments.shape})

    def named_file(self, text: str, names: Iterable[str], kind: str) -> tuple[str | None, Path]:
        """Split [NAME=]FILE, where either part may hold an equals sign."""
        names = list(names)
        name = max((name for name in names if text.startswith(name + "=")), key=len, default=None)
        if name is None and "=" in text and not Path(text).exists():
            raise InputError(f"no {kind} is named {text.partition('=')[0]!r}; the graph's are {listing(names)}")
        self.sources.append(Path(text if name is None else text[len(name) + 1 :]))
        return name, self.sources[-1]

    def inputs(self, expected: list[Value], arguments: Namespace, required: bool = True) -> dict[str, Array]:
        """From -i first, then from --random or the test folder."""
        names = [value.name for value in expected]
        named: list[tuple[str, Array]] = []
        unnamed: list[Array] = []
        for text in arguments.input:
            name, path = self.named_file(text, names, "input")
            arrays = read_tensors(path) if name is None else {name: read_tensor(path, name)}
            for key, array in arrays.items():
                if key not in names and (key in ("", f"arr_{len(unnamed)}") or len(arrays) == len(names) == 1):
                    unnamed.append(array)
                else:
                    named.append((key, array))
        given = dict(named)
        remaining = [name for name in names if name not in given]
        if len(given) < len(named) or len(unnamed) > len(remaining):
            raise InputError(f"an input was given twice, or too many were; the graph's inputs are {listing(names)}")
        given.update(zip(remaining, unnamed))
        if arguments.random:
            rng = np.random.default_rng(arguments.seed)
            return {value.name: random_tensor(value, rng) for value in expected} | given
        if self.test:
            self.sources += [self.test.folder / file for _, file in self.test.inputs]
            given = read_inputs(self.test, given)
        missing = [value for value in expected if value.name not in given]
        if required and missing and given.keys() <= set(names):
            raise InputError(f"input {missing[0].name!r} ({missing[0]}) is missing; pass -i FILE, or --random")
        return given


def table(rows: Sequence[Sequence[object]], indent: str = "  ") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def finding_fields(finding: Finding) -> dict[str, Any]:
    return finding._asdict() | {"status": finding.status.name}
