"""Finding where another implementation first goes wrong.

Each dumped tensor is recomputed from the device's own earlier tensors, so an error is blamed only where it arises.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from tosakit.checker import Program, Routine
from tosakit.compliance import modes
from tosakit.compliance.config import Rule
from tosakit.compliance.dumps import Dump, Dumped
from tosakit.compliance.reference import judge_operator
from tosakit.compliance.verdict import Verdict, json_number
from tosakit.compliance.verifier import judge
from tosakit.errors import InputError, RuleError
from tosakit.graph import Value
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import FP32, Array, DType
from tosakit.ops import Operator
from tosakit.ops.conversion import Cast
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.interpreter import Interpreter

Outcome = Literal["identical", "compliant", "wrong", "unjudged"]


@dataclass(frozen=True)
class Distance:
    """How far one tensor is from another. `relative` is the RMS error over the other's RMS."""

    differing: int = 0
    largest: float = 0.0
    relative: float = 0.0

    def __str__(self) -> str:
        return f"{self.differing} elements differ, by at most {self.largest:.3g}; relative RMS {self.relative:.2g}"


class Cause(NamedTuple):
    """A classic mistake that gives the device's result."""

    kind: str
    detail: str
    where: str


@dataclass
class Layer:
    """One dumped tensor, and the operators between it and the dumped tensors before it."""

    name: str
    value: Value
    outcome: Outcome
    steps: list[Operator]
    accumulated: Distance  # from the pure reference
    verdict: Verdict | None = None
    local: Distance | None = None  # from `expected`
    note: str = ""
    result: Array | None = field(default=None, repr=False)
    expected: Array | None = field(default=None, repr=False)  # our result from the device's operands; set if it differs
    operands: dict[Value, Array] = field(default_factory=dict, repr=False)  # of `steps`; kept only if wrong
    causes: list[Cause] = field(default_factory=list)
    pattern: str = ""

    @property
    def operator(self) -> str:
        names = [op.name for op in self.steps]
        return "+".join(names or ["input"]) if len(names) <= 4 else f"{len(names)} operators to {names[-1]}"

    @property
    def location(self) -> str:
        return next((op.node.location for op in reversed(self.steps) if op.node.location), "")

    @property
    def detail(self) -> str:
        if self.verdict is not None:
            return f"{self.verdict.mode}: {self.verdict.detail}"
        return "; ".join(str(part) for part in (self.local, self.note) if part)

    @property
    def findings(self) -> list[str]:
        """What is known about it, a line each."""
        lines = [self.detail, *[f"at {self.location}"] * bool(self.location), *[self.pattern] * bool(self.pattern)]
        for index, (kind, detail, where) in enumerate(self.causes):
            lines.append(f"{'or' if index else 'cause'}: {kind} ({detail})" + f", in {where}" * (len(self.steps) > 1))
        return lines

    def fields(self) -> dict[str, Any]:
        def plain(distance: Distance | None) -> dict[str, Any] | None:
            return {key: json_number(number) for key, number in vars(distance).items()} if distance else None

        return {
            "name": self.name,
            "operators": [op.name for op in self.steps],
            "location": self.location,
            "outcome": self.outcome,
            "verdict": None if self.verdict is None else self.verdict.fields(),
            "local": plain(self.local),
            "accumulated": plain(self.accumulated),
            "note": self.note,
            "causes": [cause._asdict() for cause in self.causes],
            "pattern": self.pattern,
        }


@dataclass
class Diff:
    """`layers` are in execution order. `unmatched` lists the files that name no tensor."""

    layers: list[Layer]
    unmatched: list[str]
    program: Program = field(repr=False)

    def having(self, outcome: Outcome) -> list[Layer]:
        return [layer for layer in self.layers if layer.outcome == outcome]

    @property
    def first(self) -> str | None:
        """The name of the first wrong tensor."""
        return next((layer.name for layer in self.having("wrong")), None)

    @property
    def compliant(self) -> bool:
        """Whether every dumped tensor was judged, and passed."""
        return not self.having("wrong") and not self.having("unjudged")

    @property
    def summary(self) -> str:
        counts = Counter(layer.outcome for layer in self.layers)
        tally = f"Of {len(self.layers)} dumped tensors: " + ", ".join(f"{n} {outcome}" for outcome, n in counts.items())
        if self.first is not None:
            return f"{tally}. The first wrong one is {self.first}."
        advice = "Dump more tensors, or give a tolerance, to judge the rest."
        return f"{tally}. {'All are compliant.' if self.compliant else advice}"

    def fields(self) -> dict[str, Any]:
        names = {outcome: [layer.name for layer in self.having(outcome)] for outcome in ("wrong", "unjudged")}
        tensors = [layer.fields() for layer in self.layers]
        summary = {"first": self.first, "compliant": self.compliant}
        return summary | names | {"unmatched": self.unmatched, "tensors": tensors}


def same_bits(a: Array, b: Array) -> bool:
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")).all())


def distance(result: Array, other: Array, value: Value) -> Distance:
    bits = f"u{result.itemsize}"
    result, other = result.reshape(-1), other.reshape(-1)
    differing, largest, errors, energy = 0, 0.0, 0.0, 0.0
    for start in range(0, 0 if same_bits(result, other) else len(result), 1 << 15):
        a, b = result[start : start + (1 << 15)], other[start : start + (1 << 15)]
        equal = a.view(bits) == b.view(bits)
        x, y = (numbers(part, value.dtype).astype(np.float64, copy=False) for part in (a, b))
        error = np.abs(x - y)
        if value.dtype.is_float and not math.isfinite(error.sum()):
            error = np.where(equal | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(error), np.inf, error))
            y = np.where(np.isfinite(y), y, 0)
        differing += int(np.count_nonzero(error))
        largest, errors, energy = max(largest, float(error.max())), errors + float(error @ error), energy + float(y @ y)
    return Distance(differing, largest, math.sqrt(errors / energy) if energy else math.inf if errors else 0.0)


class Walk:
    """Follows the device through the graph. `tolerance` bounds float stretches, as a share of the largest value."""

    def __init__(self, model: Interpreter, inputs: list[Any], dump: Dump, tolerance: float | None = None) -> None:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(f"the tolerance is {tolerance}; expected a finite number, 0 or more")
        self.model, self.dumped, self.tolerance = model, dump.tensors, tolerance
        self.machine = model.machine()
        self.names = {value: name for name, value in model.tensors.items()}
        computed = [name for name, value in model.tensors.items() if value not in model.program.constants]
        self.pure = {
            value: array.view(value.dtype.storage)
            for value, array in model.run_stored(inputs, computed, once=True).values()
        }
        self.pure |= model.program.constants
        self.held: dict[Value, Array] = {}  # the device's tensors that differ from the pure ones, dumped or inferred
        self.unknown: set[Value] = set()  # not dumped, and not to be had from those that are
        self.loose: set[Value | str] = set()  # not dumped, and legally open to rounding; a name is a variable's
        self.writers = {
            value: op for routine in model.program.routines.values() for op in routine.steps for value in op.outputs
        }
        self.order = {op: index for index, op in enumerate(model.program.operators)}
        self.visited: set[str] = set()

    def layers(self) -> list[Layer]:
        with np.errstate(all="ignore"):
            return list(self._block(self.model.graph.main.region))

    def _block(self, region: str) -> Iterator[Layer]:
        self.visited.add(region)
        routine: Routine = self.model.program.routines[region]
        if routine is not self.model.program.main:  # a dump has the last pass through a block, and its inputs
            self.unknown.update(value for value in routine.inputs if value not in self.dumped)
            self.held |= {v: a for v in routine.inputs if v in self.dumped and (a := self.dumped[v].array) is not None}
            self.unknown.update(value for value in routine.inputs if value not in self.held)
        for value in routine.values.values():
            if value in self.dumped and (value in self.model.program.constants or value in self.model.inputs):
                layer = self._layer(value, self.pure[value], False)
                yield from [layer] * (layer.outcome != "identical")
        for op in routine.steps:
            for inner in op.regions:
                yield from self._block(inner) if inner not in self.visited else ()
            yield from self._step(op)

    def _step(self, op: Operator) -> Iterator[Layer]:
        variable = [op.node.attributes["name"]] if op.name.startswith("VARIABLE_") else []
        loose = not self.loose.isdisjoint([*op.operands, *variable])
        opaque = bool(op.regions) and not self._is_determined(op)
        dumped = [value for value in op.outputs if value in self.dumped]
        if loose or not self._is_determined(op):
            self.loose.update(value for value in [*op.outputs, *variable] if value not in self.dumped)
        problem = "it depends on a tensor that the dump lacks"
        expected: list[Array] | None = None
        if self.unknown.isdisjoint(op.operands) and all(
            value in self.held or value in self.pure for value in op.operands
        ):
            try:
                expected = self._recompute(op)
            except RuleError as error:
                problem = f"the device's operands make it unpredictable [{error.findings[0].rule}]"
        for value, array in zip_longest(op.outputs, expected or ()):
            if value in dumped:
                yield self._layer(value, array, loose or opaque, problem)
            elif array is None:
                self.unknown.add(value)
            elif array is not self.pure.get(value):
                self.held[value] = array

    def _is_determined(self, op: Operator) -> bool:
        """Whether every legal implementation gives the same values."""
        if op.regions:
            inner = [step for region in op.regions for step in self.model.program.routines[region].steps]
            return all(map(self._is_determined, inner))
        return op.accuracy.exact or (isinstance(op, Cast) and op.output.dtype.bits > op.input.dtype.bits)

    def _operand(self, value: Value) -> Array:
        return self.held[value] if value in self.held else self.pure[value]

    def _recompute(self, op: Operator) -> list[Array]:
        if op.pure and self.held.keys().isdisjoint(op.operands) and all(value in self.pure for value in op.outputs):
            return [self.pure[value] for value in op.outputs]
        return run_operator(op, self.machine, list(map(self._operand, op.operands)))

    def _stretch(self, value: Value) -> list[Operator]:
        found: set[Operator] = set()
        waiting = [value]
        while waiting:
            if (op := self.writers.get(waiting.pop())) and op not in found:
                found.add(op)
                waiting += [operand for operand in op.operands if operand not in self.dumped]
        return sorted(found, key=self.order.__getitem__)

    def _layer(self, value: Value, expected: Array | None, loose: bool, problem: str = "") -> Layer:
        dumped: Dumped = self.dumped[value]
        result, pure = dumped.array, self.pure.get(value)
        layer = Layer(self.names[value], value, "identical", self._stretch(value), Distance(), result=result)
        if result is None:
            self.unknown.add(value)
        elif pure is None or not same_bits(result, pure):
            self.held[value] = result
            layer.accumulated = Distance() if pure is None else distance(result, pure, value)
        if dumped.fault:
            layer.outcome, layer.verdict = "wrong", Verdict(layer.name, "EXACT", value.size, reason=dumped.fault)
        elif expected is None:
            layer.outcome, layer.note = "unjudged", problem
        elif result is not None and (expected is not pure or value in self.held) and not same_bits(result, expected):
            layer.local = layer.accumulated if expected is pure else distance(result, expected, value)
            layer.verdict = self._judge(layer, result, expected, loose)
            layer.outcome = "unjudged" if layer.verdict is None else "compliant" if layer.verdict else "wrong"
            if layer.verdict is None:
                layer.note = "the specification sets no bound on a stretch of float operators"
        if layer.outcome in ("wrong", "unjudged"):
            layer.expected = expected
        if layer.outcome == "wrong" and expected is not None:
            read = [operand for op in layer.steps for operand in op.operands]
            layer.operands = {operand: self._operand(operand) for operand in read}
        return layer

    def _judge(self, layer: Layer, result: Array, expected: Array, loose: bool) -> Verdict | None:
        value, op = layer.value, layer.steps[-1] if layer.steps else None
        if loose and layer.local and layer.local.differing:
            return None if self.tolerance is None else _within(layer, result, expected, self.tolerance)
        if loose or op is None or not op.pure or (not any(v.dtype.is_float for v in op.operands) and op.accuracy.exact):
            dtype, result, reference = _as_numbers(value, result, expected)
            return judge(Rule("EXACT", {}, dtype), layer.name, reference, None, result)
        operands = list(map(self._operand, op.operands))
        verdict = judge_operator(op, operands, {value: result})[value]
        # The tests on a whole tensor are meant for the specification's data sets. On other data, even the
        # pseudocode's own order of summation can fail them.
        if verdict.reason and not verdict.failures and not judge_operator(op, operands, {value: expected})[value]:
            verdict = replace(verdict, reason="", used=1.0)
        return replace(verdict, name=layer.name)


def _as_numbers(value: Value, result: Array, expected: Array) -> tuple[DType, Array, Array]:
    """A type, a result and a reference for the verifier. Block-scaled tensors are compared by their scaled values."""
    if value.dtype.element:
        return FP32, numbers(result, value.dtype).astype(np.float32), numbers(expected, value.dtype)
    return value.dtype, result, numbers(expected, value.dtype)


def _within(layer: Layer, result: Array, expected: Array, tolerance: float) -> Verdict:
    dtype, result, reference = _as_numbers(layer.value, result, expected)
    if dtype.is_float:
        allowed = tolerance * np.abs(reference[np.isfinite(reference)]).max(initial=0)
        verdict = judge(Rule("PRECOMPUTED", {}, dtype), layer.name, reference, np.full(result.shape, allowed), result)
    else:
        wide = reference.astype(np.int64)
        allowed = int(tolerance * np.abs(wide).max())
        wrong = modes.between(result.reshape(-1), wide.reshape(-1) - allowed, wide.reshape(-1) + allowed).wrong
        verdict = Verdict(layer.name, "", result.size, len(wrong), wrong=wrong)
    return replace(verdict, mode="your tolerance")


def judge_outputs(
    model: Interpreter, inputs: Any, results: Mapping[str, Array], tolerance: float | None = None
) -> Diff:
    """Judge results that no configuration covers. They must have the exact types and shapes."""
    dump = Dump({value: Dumped.strict(results[name], value) for name, value in model.named(results).items()}, [])
    return Diff(Walk(model, inputs, dump, tolerance).layers(), [], model.program)
