"""Tests that must be refused. A valid graph is damaged in many ways, and the checker tells which rule each breaks."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tosakit.checker import analyse
from tosakit.conformance import values
from tosakit.conformance.generator.drafts import Draft, Given, Needs, Recipe, Test, assemble, operand_fields
from tosakit.conformance.generator.geometry import draw, unit_of
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.variants import Variant, variants_of
from tosakit.errors import Status, Unsupported
from tosakit.graph import Graph, Node, Value
from tosakit.numerics.dtypes import BOOL, FP32, I8, I16, I32, SHAPE, Shape
from tosakit.numerics.packing import pack
from tosakit.ops import fields
from tosakit.target import LEVEL_8K

Damaged = Iterator[Graph]

# Rules that no small change breaks alone.
_FAR_OFF: dict[str, list[Given]] = {
    "RESIZE": [
        {"scale": [2049, 2049, 1, 1]},
        {"input": (1, 17, 4, 1), "scale": [1, 16, 1, 1]},
        {"scale": [1, 2, 1, 1]},
        {"input": (1, 16384, 1, 1)},
        {"input": (1, 20, 4, 1), "border": [-17, 0]},
    ],
    "RESCALE": [
        {"input_unsigned": True, "output_unsigned": True},
        {"input_unsigned": True, "input_zp": [1]},
        {"output_unsigned": True, "output_zp": [1]},
        {"per_channel": True, "input": (), "multiplier": [1], "shift": [2]},
    ],
    "TRANSPOSE": [{"perms": [1, 1]}, {"input1": (32, 32), "perms": [1, 0]}],
    "SLICE": [{"input1": (2, 64), "start": [0, 1], "size": [1, 32]}],
    "MATMUL": [{"a": (2, 4, 4), "b": (3, 4, 4)}],
    "MATMUL_T": [{"a": (2, 4, 32), "b": (3, 4, 32)}],
    "MATMUL_T_BLOCK_SCALED": [{"b_data": (2, 4, 32)}],
    "ROW_GATHER": [{"row_count": [0]}],
    "ROW_GATHER_BLOCK_SCALED": [{"row_count": [0]}],
}


def by_rule(candidates: Iterable[Graph], prefix: str) -> dict[str, Graph]:
    """By id, for the rules with the prefix: the first graph that breaks fewest others and is not unpredictable."""
    best: dict[str, tuple[int, Graph]] = {}
    for graph in candidates:
        with suppress(Unsupported):
            findings = analyse(graph, LEVEL_8K).findings
            rules = dict.fromkeys(finding.rule for finding in findings)
            for rule in rules if all(finding.status is Status.ERROR for finding in findings) else ():
                if rule.startswith(prefix) and (rule not in best or len(rules) < best[rule][0]):
                    best[rule] = len(rules), graph
    return {rule: graph for rule, (_, graph) in best.items()}


def refused(graph: Graph, rule: str) -> Test:
    """Its inputs are ones, which break no REQUIRE."""
    declared = {value.name: value for value in graph.main.values}
    inputs = {name: _ones(declared[name]) for name in graph.main.inputs}
    return Test(graph, inputs, {}, rule)


def _ones(value: Value) -> Any:
    if value.dtype.element:  # its shape may not be whole blocks
        return np.full(value.shape, np.array((1, 127), value.dtype.storage))
    return values.stored(np.ones(value.shape), value.dtype)


def recipe_for(rule: str, stem: str, operator: str, needs: Needs, graph: Callable[[], Graph]) -> Recipe:
    return Recipe(f"{stem}_error-{rule.partition('.')[2]}", operator, needs, lambda _: refused(graph(), rule), True)


def recipes(operator: str, options: Options) -> Iterator[Recipe]:
    """One for each rule, on the first row of the device that can break it."""
    rows = [variants[0] for variants in variants_of(operator, options.version) if options.allows(variants[0].needs)]
    rows = [variant for variant in rows if not variant.mixed]
    done: set[str] = set()
    units: set[int] = set()  # shapes have more rules where they are in blocks
    for variant in sorted(rows, key=lambda variant: len(variant.needs.extensions)):
        unit = unit_of(variant.types)
        broken = by_rule(_by_values(variant), operator + ".") if unit in units else _broken(variant)
        units.add(unit)
        for rule in [rule for rule in broken if rule not in done]:
            done.add(rule)
            yield recipe_for(rule, variant.stem, operator, variant.needs, partial(_graph, variant, rule))


@lru_cache(4)
def _broken(variant: Variant) -> dict[str, Graph]:
    found = by_rule([*_by_shapes(variant), *by_structure(_changed(variant, {}))], variant.definition.name + ".")
    return by_rule([*_by_values(variant), *found.values()], variant.definition.name + ".")


def _graph(variant: Variant, rule: str) -> Graph:
    return _broken(variant)[rule]


def _changed(variant: Variant, changes: Given, redraw: bool = False) -> Graph:
    """The plain use, changed before the rest is drawn or after. An output with no shape keeps its old one."""
    wish = variant.plain(**changes) if redraw else variant.plain()
    given, outputs = draw(wish) | changes, _plain_outputs(variant)
    draft = Draft(variant.definition, wish.types, outputs | given, variant.version)
    for value, field in draft.fields.items():
        if value in draft.op.inputs and value not in draft.data:
            draft.data[value] = np.zeros_like(_ones(value)) if field.constant else _ones(value)
    constants = [value for value in draft.op.inputs if draft.fields[value].constant]
    return assemble(variant.version, [draft.op], draft.data, constants, draft.op.outputs)[0]


@lru_cache(1)
def _plain_outputs(variant: Variant) -> Given:
    draft = variant.draft(variant.plain())
    return {draft.fields[value].name: value.shape for value in draft.op.outputs}


def _by_values(variant: Variant) -> Damaged:
    """The damage whose effect depends on the types."""
    definition, source = variant.definition, variant.row.types[0]
    changes: list[Given] = [{field.name: [1]} for field in definition.input_fields if field.name.endswith("_zp")]
    for field in definition.attribute_fields:
        if isinstance(field, fields.Flag):
            changes.append({field.name: not variant.setting[field.name]})
        elif isinstance(field, fields.Choice) and not isinstance(field, fields.NanMode):
            changes += [{field.name: choice} for choice in field.choices if choice != variant.setting[field.name]]
        elif isinstance(field, fields.Element):
            numbers = [values.span(source)[1], *[np.nan] * source.is_float]
            changes += [{field.name: pack(values.stored(number, source), source)} for number in numbers]
    for change in changes + _FAR_OFF.get(definition.name, []):
        yield _changed(variant, change, redraw=True)


def _other_shapes(shape: Shape) -> list[Shape]:
    resized = [(*shape[:axis], size, *shape[axis + 1 :]) for axis in range(len(shape)) for size in (shape[axis] + 1, 1)]
    return [(*shape, 1), (), *(other for other in resized if other != shape)]


def _by_shapes(variant: Variant) -> Damaged:
    """The damage that acts alike on every row."""
    definition, given = variant.definition, draw(variant.plain())
    for field in [*operand_fields(definition, variant.types)[0], *definition.attribute_fields]:
        old: Any = given.get(field.name)
        others: list[Any] = []
        if isinstance(field, fields.Inputs):
            others = [[], *([old[0], shape] for shape in _other_shapes(old[0]))]
        elif isinstance(field, fields.Ints | fields.ShapeInput):
            others = [[*old, 1], *([first, *old[1:]] for first in (-1, 0, old[0] + 2, old[0] + 8, -2))]
        elif isinstance(field, fields.Operand):
            others = _other_shapes(old if isinstance(old, tuple) else np.shape(old))
        elif isinstance(field, fields.Choice):
            others = [len(field.choices) + 1]
        elif isinstance(field, fields.Flag):
            others = [not old]
        elif isinstance(field, fields.Int | fields.Element):
            others = [2, -1] if isinstance(field, fields.Int) else [b""]
        yield from (_changed(variant, {field.name: other}) for other in others)
    first = definition.input_fields[0]
    if not first.many:  # all operands of the first one's shape change together
        alike = [
            field.name for field in definition.input_fields if np.array_equal(given[field.name], given[first.name])
        ]
        yield from (_changed(variant, dict.fromkeys(alike, shape)) for shape in _other_shapes(given[first.name]))


def edited(graph: Graph, edit: Callable[[Graph], object]) -> Graph:
    twin = copy.copy(graph)
    twin.blocks = [copy.copy(block) for block in graph.blocks]
    for block in twin.blocks:
        block.values = [copy.copy(value) for value in block.values]
        block.nodes = [Node(node.op, [*node.inputs], [*node.outputs], dict(node.attributes)) for node in block.nodes]
        block.inputs, block.outputs = [*block.inputs], [*block.outputs]
    edit(twin)
    return twin


def by_structure(graph: Graph, at: int = -1) -> Damaged:
    """Damage to the lists of one node, and to the declaration of its first result."""

    def result(graph: Graph) -> Value:
        return next(value for value in graph.main.values if value.name == graph.main.nodes[at].outputs[0])

    def more(side: str, graph: Graph) -> None:
        like = result(graph) if graph.main.nodes[at].outputs else graph.main.values[0]
        graph.main.values.append(Value("surplus", FP32 if like.dtype is SHAPE else like.dtype, like.shape))
        getattr(graph.main.nodes[at], side).append("surplus")
        getattr(graph.main, side).append("surplus")

    def declare(name: str, change: Callable[[Value], object], graph: Graph) -> None:
        value = result(graph)
        setattr(value, name, change(value))

    def shape_operand(graph: Graph) -> None:
        graph.main.values.append(Value("surplus", SHAPE, (1,), bytes(8)))
        graph.main.nodes[at].inputs.append("surplus")
        graph.main.nodes.insert(0, Node("CONST_SHAPE", [], ["surplus"]))

    node = graph.main.nodes[at]
    yield from (edited(graph, partial(more, side)) for side in ("inputs", "outputs"))
    if node.inputs:
        yield edited(graph, lambda graph: graph.main.nodes[at].inputs.clear())
    if node.outputs:
        yield edited(graph, partial(declare, "shape", lambda value: (*value.shape[:-1], sum(value.shape[-1:]) + 1)))
        for dtype in (I32, I16, I8, FP32, BOOL):
            yield edited(graph, partial(declare, "dtype", lambda _, dtype=dtype: dtype))  # type: ignore[misc]
    yield edited(graph, shape_operand)
