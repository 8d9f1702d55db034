"""Shrinks a failing test to the fewest operators, smallest shapes and simplest data that still fail."""

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosakit.compliance.folders import Files, derived_config, folder_files, write_test
from tosakit.conformance import values
from tosakit.conformance.cases import Case
from tosakit.conformance.generator.drafts import assemble, infer
from tosakit.errors import TosaError
from tosakit.graph import Node, Value
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import SHAPE, Array
from tosakit.ops import OPERATORS, Operator
from tosakit.runtime.interpreter import Interpreter

MOST_RUNS = 400  # of the implementation, for one test

_NEUTRAL = {"pad": 0, "out_pad": 0, "stride": 1, "dilation": 1, "kernel": 1, "multiples": 1, "scale": 1}


class Form(NamedTuple):
    """A test whose shapes all follow from `data`, which has the operands that no node writes."""

    nodes: list[Node]
    data: dict[str, Array]
    outputs: list[str]


class _Shrinker:
    def __init__(self, case: Case, fault_of: Callable[[Case], str], fault: str, scratch: Path) -> None:
        self.case, self.fault_of, self.scratch = case, fault_of, scratch
        self.fault, self.runs = fault, 0
        model = case.model()
        self.program, self.declared = model.program, model.program.main.values
        stored = {value.name: array for value, array in model.run_stored(case.inputs, model.tensors).values()}
        self.known = stored | {value.name: array for value, array in model.program.constants.items()}
        self.best = self.form([op.node for op in model.program.main.steps], case.outputs)
        self.found: Files | None = None
        self.seen: set[int] = set()

    def form(self, nodes: list[Node], outputs: list[str]) -> Form:
        written = {name for node in nodes for name in node.outputs}
        data = {name: self.known[name] for node in nodes for name in node.inputs if name not in written}
        return Form(nodes, data, outputs)

    def files(self, form: Form, folder: Path) -> Files | None:
        tensors = {name: Value(name, self.declared[name].dtype, array.shape) for name, array in form.data.items()}
        data, version = {tensors[name]: array for name, array in form.data.items()}, self.case.graph.version
        ops: list[Operator] = []
        for node in form.nodes:
            tensors |= {name: Value(name, self.declared[name].dtype, ()) for name in node.outputs}
            ops.append(
                OPERATORS[node.op](node, *([tensors[name] for name in side] for side in (node.inputs, node.outputs)))
            )
            if not infer(ops[-1], version, data):
                return None
        constants = [value for value in data if self.declared[value.name] in self.program.constants]
        graph, inputs = assemble(version, ops, data, constants, [tensors[name] for name in form.outputs])
        model = Interpreter(graph, self.case.level, threads=1)
        results = model.run_stored(inputs, model.tensors)
        configs = {
            value.name: self.config(op, value.name, [results[operand.name][1] for operand in op.operands])
            for op in model.program.main.steps
            for value in op.outputs
            if value.name in form.outputs
        }
        fields = {key: found for key in ("test_requirements", "tag") if (found := self.case.description.field(key))}
        judged_whole = len(ops) == 1 or self.case.description.field("meta", "compliance") is not None
        return folder_files(folder, graph, inputs, configs if judged_whole else {}, **fields)

    def config(self, op: Operator, name: str, operands: list[Array]) -> dict[str, Any]:
        if self.case.description.field("meta", "compliance", "tensors", name, "mode") == "FP_SPECIAL":
            return {"mode": "FP_SPECIAL"}
        config = derived_config(op, operands)
        if info := config.get("dot_product_info"):  # a few errors are no sample, so only each one's own limit counts
            info["variance_error_bound"] = info["abs_bound"] ** 2
        return config

    def fails(self, form: Form) -> bool:
        """Keep the form if it is a sound test that the implementation fails in the same way."""
        with suppress(TosaError):
            if self.runs >= MOST_RUNS or not (files := self.files(form, self.scratch)):
                return False
            if (key := hash(tuple(bytes(chunk) for chunks in files.values() for chunk in chunks))) in self.seen:
                return False
            self.seen.add(key)
            write_test(files)
            case = Case(self.scratch, self.case.level, 1)
            if not all(case.judge(case.run(), own=True)):
                return False
            self.runs += 1
            if (fault := self.fault_of(case)) and _kind(fault) == _kind(self.fault):
                self.best, self.fault, self.found = form, fault, files
                return True
        return False

    def fewer_operators(self, form: Form) -> Iterator[Form]:
        count = len(form.nodes)
        for length in range(1, count):
            for start in range(count - length + 1):
                nodes = form.nodes[start : start + length]
                if all(name in self.known for node in nodes for name in node.inputs):
                    yield self.form(nodes, nodes[-1].outputs)
        yield from (form._replace(outputs=[name]) for name in form.outputs if len(form.outputs) > 1 and count > 1)

    def smaller(self, form: Form) -> Iterator[Form]:
        shapes = [name for name in form.data if self.declared[name].dtype is SHAPE]
        tensors = {name: array for name, array in form.data.items() if name not in shapes}
        yield from _plainer_parameters(form, {name: self.field_of(form, name) for name in shapes})
        for size in sorted({size for array in tensors.values() for size in array.shape if size > 1}, reverse=True):
            places = [
                (name, axis) for name, array in tensors.items() for axis, n in enumerate(array.shape) if n == size
            ]
            # Dimensions that must agree have one size, and mostly one place counted from the end.
            groups = [places, *([p for p in places if tensors[p[0]].ndim - p[1] == back] for back in range(1, 7))]
            groups += [list(chosen) for count in (1, 2) for chosen in itertools.combinations(places[:8], count)]
            half, quarter = (size + 1) // 2, max(size // 4, 1)
            parts = [
                (0, 1),
                (0, half),
                (size - half, size),
                (0, size - quarter),
                (quarter, size),
                (0, size - 1),
                (1, size),
            ]
            for (start, stop), group in itertools.product(parts, filter(None, groups)):
                data = dict(form.data)
                for name, axis in group:
                    data[name] = data[name].take(range(start, stop), axis)
                yield form._replace(data=data)
                for name in shapes:  # a shape operand may repeat the size
                    yield form._replace(data=data | {name: np.where(data[name] == size, stop - start, data[name])})
        rank = max((array.ndim for array in tensors.values()), default=0)
        if rank > 1 and all(array.shape[0] == 1 for array in tensors.values() if array.ndim == rank):
            yield form._replace(data=form.data | {name: x[0] for name, x in tensors.items() if x.ndim == rank})

    def field_of(self, form: Form, name: str) -> str:
        node = next(node for node in form.nodes if name in node.inputs)
        declared = OPERATORS[node.op].input_fields
        return declared[min(node.inputs.index(name), len(declared) - 1)].name

    def simpler(self, form: Form) -> Iterator[Form]:
        """Whole tensors first, then ever smaller parts."""
        tensors = {name: self.declared[name].dtype for name in form.data if self.declared[name].dtype is not SHAPE}
        for pieces, (name, dtype) in itertools.product((1, 2, 4, 8, 16), tensors.items()):
            array = form.data[name]
            numbers = widen(array, dtype).astype(np.float64 if dtype.is_float else np.int64).reshape(-1)
            for part in np.array_split(np.arange(array.size), pieces) if pieces < 2 * array.size else ():
                old = numbers[part]
                with np.errstate(all="ignore"):
                    plainer = [np.zeros_like(old), np.sign(old), np.trunc(old / 256), np.trunc(old / 2), np.trunc(old)]
                for new in plainer:
                    if not np.array_equal(new, old, equal_nan=True):
                        changed = np.array(array).reshape(-1)
                        changed[part] = values.stored(new, dtype)
                        yield form._replace(data=form.data | {name: changed.reshape(array.shape)})

    def run(self) -> None:
        while any(map(self.fails, self.fewer_operators(self.best))):
            pass
        for _ in range(2):  # simpler data may allow smaller shapes
            for step in (self.smaller, self.simpler):
                while self.runs < MOST_RUNS and any(map(self.fails, step(self.best))):
                    pass


def _plainer_parameters(form: Form, shape_fields: dict[str, str]) -> Iterator[Form]:
    def plainer(name: str, numbers: list[int]) -> Iterator[list[int]]:
        neutral = _NEUTRAL.get(name, int(name == "size"))
        options = [[neutral] * len(numbers)]
        for at, number in enumerate(numbers):
            options += [[*numbers[:at], new, *numbers[at + 1 :]] for new in (neutral, (number + neutral) // 2)]
        return (option for option in options if option != numbers)

    for name, field in shape_fields.items():
        for numbers in plainer(field, form.data[name].tolist()):
            yield form._replace(data=form.data | {name: np.array(numbers, np.int64)})
    for index, node in enumerate(form.nodes):
        for name in filter(_NEUTRAL.__contains__, node.attributes):
            for numbers in plainer(name, list(node.attributes[name])):
                twin = copy.copy(node)
                twin.attributes = node.attributes | {name: numbers}
                yield form._replace(nodes=[*form.nodes[:index], twin, *form.nodes[index + 1 :]])


def _kind(fault: str) -> str:
    """A wrong result must not shrink to a crash, nor one crash to another."""
    first = fault.partition("\n")[0]
    return "wrong" if "compliant" in first else first if first.startswith(("it was", "it exited")) else first[:6]


def _size(form: Form) -> str:
    counts = {"operator": len(form.nodes), "element": sum(array.size for array in form.data.values())}
    return " and ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def shrink(case: Case, folder: Path, fault_of: Callable[[Case], str], fault: str) -> str:
    """Write the smallest form found, and say what became of the test. `fault_of` runs the implementation."""
    steps = case.model().program.main.steps
    if not steps or not all(op.pure for op in steps):
        return "not shrunk: only graphs of operators without control flow or variables are"
    with tempfile.TemporaryDirectory(prefix="tosakit-") as scratch:
        shrinker = _Shrinker(case, fault_of, fault, Path(scratch))
        before = _size(shrinker.best)
        shrinker.run()
    if shrinker.found is None:
        return "not shrunk: no simpler form of it fails"
    write_test({folder / path.name: chunks for path, chunks in shrinker.found.items()})
    return f"shrunk from {before} to {_size(shrinker.best)} in {folder}:\n{shrinker.fault}"
