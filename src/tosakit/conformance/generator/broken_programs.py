"""Negative tests of constants, control flow, variables and the structure of graphs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from tosakit.conformance import values
from tosakit.conformance.generator import programs
from tosakit.conformance.generator.drafts import Dice, Recipe
from tosakit.conformance.generator.negative import Damaged, by_rule, by_structure, edited, recipe_for
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.programs import Program, Script
from tosakit.conformance.generator.variants import stem
from tosakit.graph import Block, Graph, Node, Value
from tosakit.numerics.dtypes import BLOCK, BLOCK_SCALED, BOOL, FP8E4M3, I4, I8, I16, I32, SHAPE, DType
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS
from tosakit.target import V1_0, level_named

STRUCTURE = "graph"  # stands for an operator in the ids of rules on whole graphs

Edit = Callable[[Graph], object]


def _named(block: Block, name: str) -> Value:
    return next(value for value in block.values if value.name == name)


def _custom(p: Program) -> list[Value]:
    return p.custom("tosakit", "test", [p.given()], [(p.shape, p.dtype)])


def _reshaped(p: Program) -> list[Value]:
    return [p.reshape(p.reverse(p.given(), 0), p.shape[::-1])]


def _constants(graph: Graph) -> Iterator[Edit]:
    def cut(graph: Graph) -> None:
        value = next(value for value in graph.main.values if value.data)
        value.data = (value.data or b"")[:-1]

    def as_shape(graph: Graph) -> None:
        graph.main.values += [Value("dims", SHAPE, (1,), bytes(8))]
        graph.main.nodes.insert(0, Node("CONST", [], ["dims"]))

    yield from (cut, as_shape)


def _shape_operands(graph: Graph) -> Iterator[Edit]:
    def rewritten(name: str, numbers: list[int], graph: Graph) -> None:
        value = _named(graph.main, name)
        value.shape, value.data = (len(numbers),), pack(values.stored(numbers, value.dtype), value.dtype)

    def scalar(name: str, graph: Graph) -> None:
        _named(graph.main, name).shape = ()

    def as_tensor(graph: Graph) -> None:
        graph.main.values.append(Value("tensor", I32, (3,), bytes(12)))
        graph.main.nodes[at].inputs[0] = "tensor"
        graph.main.nodes.insert(0, Node("CONST", [], ["tensor"]))

    node = next(node for node in graph.main.nodes if not node.op.startswith("CONST"))
    at = graph.main.nodes.index(node)
    for value in (_named(graph.main, name) for name in node.inputs):
        wrong = ([], [-1], [0], [9], [3, 3], [3, 3, 3]) if value.data else ()
        yield from (partial(rewritten, value.name, numbers) for numbers in wrong)
        yield from [partial(scalar, value.name)] * (value.dtype is not SHAPE)
    yield as_tensor if "axis" not in node.attributes else lambda graph: graph.main.nodes[at].attributes.update(axis=2)


def _control_flow(graph: Graph) -> Iterator[Edit]:
    def surplus(index: int, side: str, graph: Graph) -> None:
        block = graph.blocks[index]
        block.values.append(Value("surplus", I32, (1,), bytes(4) if side == "outputs" else None))
        block.nodes += [Node("CONST", [], ["surplus"])] * (side == "outputs")
        getattr(block, side).append("surplus")

    def condition(dtype: DType, size: int, graph: Graph) -> None:
        if graph.main.nodes[-1].op == "COND_IF":
            value = _named(graph.main, graph.main.inputs[0])
            value.dtype, value.shape = dtype, (size,)
            return
        block = graph.blocks[1]
        block.values.append(Value("never", dtype, (size,), bytes(dtype.byte_size(size))))
        block.nodes.append(Node("CONST", [], ["never"]))
        block.outputs = ["never"]

    yield from (partial(condition, dtype, size) for dtype, size in ((BOOL, 2), (I8, 1)))
    yield from (partial(surplus, index, side) for index in (1, 2) for side in ("inputs", "outputs"))
    name = next(iter(graph.main.nodes[-1].attributes))
    yield lambda graph: graph.main.nodes[-1].attributes.update({name: "missing"})


def _variables(graph: Graph) -> Iterator[Edit]:
    def retyped(dtype: DType, graph: Graph) -> None:
        old = graph.variables[0]
        graph.variables = [Value(old.name, dtype, old.shape, bytes(dtype.byte_size(old.size)))]
        for value in graph.main.values:
            value.dtype = dtype

    yield from (partial(retyped, dtype) for dtype in (I16, I32, I4))


def _structure(graph: Graph) -> Iterator[Edit]:
    """The graph is REVERSE, CONST_SHAPE and RESHAPE."""
    first, dims, last = graph.main.nodes

    def empty(graph: Graph) -> None:
        graph.main.nodes, graph.main.outputs = graph.main.nodes[:1], first.outputs
        graph.main.values = [Value(value.name, value.dtype, (2, 0)) for value in graph.main.values[:2]]

    def shape_input(graph: Graph) -> None:
        del graph.main.nodes[1]
        graph.main.inputs += dims.outputs

    def cycle(graph: Graph) -> None:
        graph.main.nodes[0].inputs = first.outputs

    def too_new(graph: Graph) -> None:
        graph.main.nodes[0] = Node("DIM", first.inputs, first.outputs)

    def ragged(graph: Graph) -> None:
        empty(graph)
        for value in graph.main.values:
            value.dtype, value.shape = BLOCK_SCALED[FP8E4M3], (2, BLOCK + 1)

    yield from (empty, shape_input, cycle, too_new, *[ragged] * (graph.version.series > V1_0))
    yield lambda graph: graph.main.outputs.extend(dims.outputs)
    yield lambda graph: graph.main.nodes.pop(0)
    yield lambda graph: graph.main.nodes.insert(0, Node(first.op, first.inputs, first.outputs, first.attributes))
    yield lambda graph: graph.main.values.append(_named(graph.main, last.outputs[0]))


# A sound graph for each, and the damage that is particular to it.
_SUBJECTS: dict[str, tuple[Script, Callable[[Graph], Iterable[Edit]]]] = {
    "CONST": (programs.constant, _constants),
    "CONST_SHAPE": (programs.shape_constant, _constants),
    "COND_IF": (programs.branch, _control_flow),
    "WHILE_LOOP": (programs.loop, _control_flow),
    "CUSTOM": (_custom, lambda _: ()),
    "VARIABLE": (programs.initial_value, _variables),
    "VARIABLE_READ": (programs.write_then_read, _variables),
    "VARIABLE_WRITE": (programs.write_then_read, _variables),
    STRUCTURE: (_reshaped, _structure),
}
_SUBJECTS |= {
    name: (partial(programs.computed_shape, operator=name), _shape_operands)
    for name, definition in OPERATORS.items()
    if definition.folded and name not in _SUBJECTS
}


def _damaged(operator: str, graph: Graph) -> Damaged:
    used = [node.op for node in graph.main.nodes]
    if operator in used and not graph.variables:  # files hold no operators for variables
        yield from by_structure(graph, used.index(operator))
    for edit in _SUBJECTS[operator][1](graph):
        yield edited(graph, edit)


def recipes(operator: str, options: Options) -> Iterator[Recipe]:
    if operator not in _SUBJECTS:
        return
    types = programs.carried_types("CONST_SHAPE" if operator == STRUCTURE else operator, options.version)
    for dtype in sorted(types, key=lambda dtype: dtype is BOOL):
        sound = programs.written(_SUBJECTS[operator][0], options.version, dtype, Dice(0))
        if options.allows(needs := programs.needs_of(sound.graph)):
            break
    else:
        return
    start = stem(operator, [dtype])
    for rule, graph in by_rule(_damaged(operator, sound.graph), operator + ".").items():
        yield recipe_for(rule, start, operator, needs, partial(edited, graph, id))
    if sound.graph.blocks[1:]:
        depth = level_named(options.level).max_nesting + 1
        script = partial(programs.nested, operator=operator, depth=depth)
        deep = programs.written(script, options.version, dtype, Dice(0)).graph
        needs = needs._replace(level=options.level)
        yield recipe_for(f"{operator}.level-nesting", f"{start}_depth{depth}", operator, needs, lambda: deep)
