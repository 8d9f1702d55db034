"""Graphs under construction. Nothing here refuses a broken rule, as negative tests need them."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tosakit.conformance.values import stored
from tosakit.graph import Block, Graph, Node, Value
from tosakit.numerics.dtypes import BLOCK, FP32, I32, SHAPE, Array, DType
from tosakit.numerics.packing import pack
from tosakit.ops import Operator, fields
from tosakit.ops.accuracy import Config
from tosakit.ops.checking import Abandon, Check
from tosakit.target import LEVEL_NONE, Version

Given = dict[str, Any]  # by field: an attribute's value; for an operand its shape, its data or an existing `Value`
Fields = list[fields.Operand[Any]]
Types = dict[str, DType]  # by column of the type table, or by field


class Dice(random.Random):
    """All the chance in one test, seeded by a text."""

    @cached_property
    def arrays(self) -> np.random.Generator:
        return np.random.default_rng(self.getrandbits(128))


class Needs(NamedTuple):
    """A device needs one of `profiles` and all of `extensions`. `level` is set if the test suits only that one."""

    profiles: frozenset[str]
    extensions: frozenset[str] = frozenset()
    level: str = ""


class Test(NamedTuple):
    """A negative test has no `configs`, and the id of the `rule` that it breaks."""

    graph: Graph
    inputs: dict[str, Array]
    configs: dict[str, Config]
    rule: str = ""


class Recipe(NamedTuple):
    """A test that is not made yet."""

    name: str
    operator: str
    needs: Needs
    make: Callable[[Dice], Test]
    negative: bool = False


def type_of(field: fields.Operand[Any], types: Types) -> DType:
    dtype = types.get(field.name) or (types[field.type] if isinstance(field.type, str) else field.type or FP32)
    return FP32 if dtype.element and isinstance(field, fields.ZeroPoint) else dtype


def operand_fields(definition: type[Operator], types: Types) -> tuple[Fields, Fields]:
    """Inputs and outputs. Scales that a row has, but no field declares, follow the first of each."""
    taken, made = definition.input_fields, definition.output_fields
    if "Scale" not in types or any(field.type == "Scale" for field in taken + made):
        return taken, made
    scales = fields.Input("Scale"), fields.Output("Scale")
    scales[0].name, scales[1].name = "scales", "output_scales"
    return [taken[0], scales[0], *taken[1:]], [*made, scales[1]]


class Draft:
    """One use of an operator. `data` has the stored operands that are settled so far."""

    def __init__(
        self, definition: type[Operator], types: Types, given: Given, version: Version, suffix: str = ""
    ) -> None:
        self.data: dict[Value, Array] = {}
        self.fields: dict[Value, fields.Operand[Any]] = {}

        def tensor(field: fields.Operand[Any], name: str, wish: Any) -> Value:
            dtype = type_of(field, types)
            if isinstance(wish, tuple):
                wish = Value(name + suffix, dtype, wish)
            elif not isinstance(wish, Value):
                array = stored(wish, dtype) if isinstance(wish, list) else wish
                wish = Value(name + suffix, dtype, array.shape)
                self.data[wish] = array
            self.fields.setdefault(wish, field)
            return wish

        taken, made = operand_fields(definition, types)
        inputs = [
            tensor(field, field.name + f"_{index}" * field.many, wish)
            for field in taken
            for index, wish in enumerate(given[field.name] if field.many else [given[field.name]])
        ]
        outputs = [tensor(field, field.name, given.get(field.name, ())) for field in made]
        attributes = {field.name: given[field.name] for field in definition.attribute_fields if field.name in given}
        node = Node(definition.name, [value.name for value in inputs], [value.name for value in outputs], attributes)
        self.op = definition(node, inputs, outputs)
        self.valid = infer(self.op, version, self.data)


def infer(op: Operator, version: Version, data: Mapping[Value, Array]) -> bool:
    """Give the outputs their shapes, where these can be worked out, and say whether the operator breaks no rule."""
    check = Check(version, LEVEL_NONE, {}, {})
    sizes = [value for value in op.inputs if value.dtype is SHAPE or (value.dtype is I32 and value.shape == (1,))]
    check.constants = {value: data[value] for value in sizes if value in data}
    with suppress(Abandon):
        shapes = op.derive(check)
        if all(size > 0 for shape in shapes for size in shape):
            for value, shape in zip(op.outputs, shapes):
                value.shape = shape
            blocked = [value.shape for value in op.inputs + op.outputs if value.dtype.element]
            return not check.findings and all(shape and shape[-1] % BLOCK == 0 for shape in blocked)
    return False


def assemble(
    version: Version, ops: Sequence[Operator], data: Mapping[Value, Array], constants: Collection[Value],
    outputs: Iterable[Value],
) -> tuple[Graph, dict[str, Array]]:  # fmt: skip
    """The graph of some operators, and its inputs: the operands that are neither constants, shapes nor results."""
    written = [value for op in ops for value in op.outputs]
    block, inputs = Block("main", "main", outputs=[value.name for value in outputs]), {}
    for value in dict.fromkeys(value for op in ops for value in op.inputs if value not in written):
        if value in constants or value.dtype is SHAPE:
            block.values.append(Value(value.name, value.dtype, value.shape, pack(data[value], value.dtype)))
            block.nodes.append(Node("CONST_SHAPE" if value.dtype is SHAPE else "CONST", [], [value.name]))
        else:
            block.values.append(Value(value.name, value.dtype, value.shape))
            inputs[value.name] = data[value]
    block.inputs = list(inputs)
    block.values += [Value(value.name, value.dtype, value.shape) for value in written]
    block.nodes += [op.node for op in ops]
    return Graph(version, [block]), inputs
