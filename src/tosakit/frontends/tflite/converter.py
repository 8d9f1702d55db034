"""Walks a model's subgraphs, applies each operator's rule, and gives the results the model's names."""

from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from tosakit import layers
from tosakit.builder import Builder
from tosakit.errors import FormatError, InputError, RuleError, Unsupported, printable
from tosakit.frontends.tflite.model import Operator, Subgraph, TensorInfo
from tosakit.frontends.tflite.rules import RULES, Op
from tosakit.graph import Graph, Names, Value
from tosakit.layers.tensor import Tensor, affordable, held_as, slow_work_builder
from tosakit.numerics.dtypes import I64, Shape
from tosakit.target import LEVEL_8K, Version

_MOST_CALLS = 1000  # of subgraphs, each of which is converted anew for every operator that calls it
_MOST_OPERATORS = 1_000_000

# What operands of the wrong number, rank or value make a rule raise.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError, MemoryError)


class Converter:
    def __init__(self, subgraphs: list[Subgraph]) -> None:
        needs_draft = any(info.type == "int64" for info in subgraphs[0].outputs)
        self.subgraphs, self.builder = subgraphs, Builder(Version(1, 1, 0, True) if needs_draft else Version(1, 0))
        self.names: dict[Value, str] = {}
        self.problems: dict[str, list[str]] = {}  # operator and reason, to the places
        self.variables: dict[object, layers.Variable] = {}
        self.guards: list[Value] = []  # kept although nothing reads them
        self.initializing = False
        self._calls: list[int] = []
        self._count = 0

    def convert(self, shapes: Sequence[Shape]) -> Graph:
        builder, main = self.builder, self.subgraphs[0]
        inputs: list[Tensor | None] = []
        for info, shape in zip(main.inputs, shapes):
            builder.location = f"input {info.name!r}"
            try:
                if min(shape, default=1) < 1 or len(shape) > LEVEL_8K.max_rank:
                    raise Unsupported(f"its shape is {list(shape)}")
                inputs.append(x := layers.input(builder, "input", shape, info.kind))
                self.guards.append(x.value(builder))  # its RESCALE is what marks a uint8 input in a file
            except Unsupported as error:
                self._problem("an input", error)
                inputs.append(None)
        context = copy_context()
        context.run(slow_work_builder.set, builder)
        results = context.run(self.call, 0, inputs)
        outputs: dict[Value, str] = {}
        for info, result in zip(main.outputs, results):
            builder.location = f"output {info.name!r}"
            try:
                if not self.problems:
                    outputs[self._output(info, result)] = info.name
            except (Unsupported, RuleError, InputError) as error:
                self._problem("an output", error)
        if self.problems:
            items = [f"[{i}] {what} (at {_few(places)})." for i, (what, places) in enumerate(self.problems.items(), 1)]
            raise Unsupported(printable(" ".join(["the TFLite model cannot be converted.", *items])))
        graph = builder.build()
        for moved in layers.simplify(graph, self.guards):
            self.names.pop(moved, None)
        declared = {value.name: value for value in graph.main.values}
        first = {declared[name]: info.name for name, info in zip(graph.main.inputs, main.inputs)} | outputs
        _rename(graph, first | {value: name for value, name in self.names.items() if value not in first})
        return graph

    def _output(self, info: TensorInfo, result: Any) -> Value:
        builder = self.builder
        if not isinstance(result, Tensor):
            raise Unsupported(f"it is {info.type}")
        if not result.is_constant and self.names.get(result.value(builder)) == info.name:
            del self.names[result.value(builder)]  # the name is the output's, which may be a conversion of this
        if info.type == "int64" and result.dtype is not I64:
            return builder.output(builder.cast(result.value(builder), I64))
        return layers.output(builder, result)

    def call(self, index: int, inputs: Sequence[Any]) -> list[Any]:
        """Converts a subgraph into the builder's current block."""
        if not 0 <= index < len(self.subgraphs) or len(inputs) != len(self.subgraphs[index].inputs):
            raise Unsupported(f"there is no subgraph {index} with {len(inputs)} inputs")
        self._count += 1
        if index in self._calls or len(self._calls) > LEVEL_8K.max_nesting or self._count > _MOST_CALLS:
            raise Unsupported("subgraphs call themselves, or too deeply or too often")
        subgraph, outer = self.subgraphs[index], self.builder.location
        known: dict[TensorInfo, Any] = {}
        for info, x in zip(subgraph.inputs, inputs):
            known[info] = x.typed(info.kind) if isinstance(x, Tensor) and x.dtype is not I64 else x
        guessed = {info for info, x in known.items() if x is None}  # stand-ins for what could not be converted
        self._calls.append(index)
        try:
            for number, operator in enumerate(subgraph.operators):
                place = f"operator {number}" + (f" of subgraph {index}" if index else "")
                result = f" {operator.outputs[0].name!r}" if operator.outputs else ""
                self.builder.location = f"{operator.name}{result}, {place}"
                try:
                    self._apply(operator, known)
                except (Unsupported, RuleError, InputError, *_MISFITS) as error:
                    if guessed.isdisjoint(operator.inputs) or type(error) is Unsupported:
                        self._problem(operator.name, error, place + result)
                    known.update((info, self._stand_in(info)) for info in operator.outputs)
                    guessed.update(operator.outputs)
                if not guessed.isdisjoint(operator.inputs):
                    guessed.update(operator.outputs)
                self.expect_operators(0)
            try:
                return [self._fetch(info, known) for info in subgraph.outputs]
            except _MISFITS as error:
                raise FormatError(f"it is damaged: an output's data do not fit its shape ({error})") from None
        finally:
            self._calls.pop()
            self.builder.location = outer

    def expect_operators(self, more: int) -> None:
        if len(self.builder.block.nodes) + more > _MOST_OPERATORS:
            raise FormatError(f"it needs more than {_MOST_OPERATORS} TOSA operators")

    def _apply(self, operator: Operator, known: dict[TensorInfo, Any]) -> None:
        if (rule := RULES.get(operator.name)) is None:
            raise Unsupported("tosakit has no lowering for it")
        typed = operator.inputs[rule.typed] if rule.types and operator.inputs else None
        if typed and typed.type not in rule.types:
            raise Unsupported(f"it cannot take {typed.type}, only {', '.join(rule.types)}")
        kinds = [None if info.type == "resource" else info.kind for info in operator.outputs]
        results = rule.lower(Op(operator, self), *(info and self._fetch(info, known) for info in operator.inputs))
        results = results if isinstance(results, list) else [results]
        if len(results) != len(kinds):
            raise Unsupported(f"it has {len(kinds)} outputs; expected {len(results)}")
        for info, kind, result in zip(operator.outputs, kinds, results):
            if kind is not None and result.dtype is not I64:
                if result.dtype is not held_as(kind) or result.unsigned != (info.type == "uint8"):
                    raise Unsupported(f"its inputs cannot give an output of {info.type}")
                if not result.is_constant and result.source not in self.names:
                    self.names[result.source] = info.name
                    result.source.unsigned = "shifted" if result.unsigned else ""
                result = result.typed(kind)
                result.name = info.name
            known[info] = result

    def _fetch(self, info: TensorInfo, known: dict[TensorInfo, Any]) -> Any:
        if info.is_variable and info not in known:
            return self.state(info).read()
        if info not in known:
            if not info.is_constant and not info.fields.get("external"):
                raise FormatError(
                    f"it is damaged: the tensor {info.name!r} is read, but has no data and is not written"
                )
            known[info] = info.constant()
        return known[info]

    def state(self, info: TensorInfo) -> layers.Variable:
        """The variable of a tensor that a fused operator updates. LiteRT starts int8 at its zero point."""
        if info not in self.variables:
            start = info.quant.zero if info.quant and info.type == "int8" else 0
            affordable(int(np.prod(info.shape, dtype=object)))
            initial = np.full(info.shape, start, held_as(info.kind).storage)
            self.variables[info] = layers.Variable(self.builder, info.name, info.shape, info.kind, initial)
        return self.variables[info]

    def _stand_in(self, info: TensorInfo) -> Tensor | None:
        """Lets the walk go on, to find the other problems."""
        try:
            return layers.input(self.builder, "unknown", info.shape + info.parts, info.kind)
        except (Unsupported, RuleError):
            return None

    def _problem(self, what: str, error: Exception, place: str = "") -> None:
        if isinstance(error, RuleError):
            reason = f"TOSA's {error.findings[0].operator} does not allow this: {error.findings[0].message}"
        elif isinstance(error, Unsupported | InputError):
            reason = str(error)
        else:
            reason = f"its operands or options do not fit together ({type(error).__name__}: {error})"
        self.problems.setdefault(f"{what}: {reason}", []).append(place or self.builder.location)


def _few(places: list[str]) -> str:
    return "; ".join(places[:3]) + (f"; and {len(places) - 3} more" if len(places) > 3 else "")


def _rename(graph: Graph, wanted: dict[Value, str]) -> None:
    """Gives tensors the wanted names, first come first served, and moves the others out of their way."""
    present = {value for block in graph.blocks for value in block.values}
    names, new = Names(), {}
    for value, name in wanted.items():
        if value in present:
            new[value] = names.fresh(name)
    for value in [*graph.variables, *(value for block in graph.blocks for value in block.values)]:
        new[value] = new.get(value) or names.fresh(value.name)
    by_old_name = {value.name: name for value, name in new.items()}
    for value, name in new.items():
        value.name = name
    for block in graph.blocks:
        for listed in (block.inputs, block.outputs, *(x for node in block.nodes for x in (node.inputs, node.outputs))):
            listed[:] = [by_old_name[name] for name in listed]
        for node in block.nodes:
            if node.op.startswith("VARIABLE_"):
                node.attributes["name"] = by_old_name[node.attributes["name"]]
