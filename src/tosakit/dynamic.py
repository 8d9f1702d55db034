"""Graphs with dynamic dimensions, and the static graphs that they stand for."""

from dataclasses import replace
from functools import partial

import numpy as np

from tosakit.checker import Program, analyse
from tosakit.errors import Unsupported, raise_for
from tosakit.graph import Block, Family, Graph, Names, Node, Value
from tosakit.numerics.dtypes import SHAPE, Shape
from tosakit.ops import OPERATORS
from tosakit.target import LEVEL_NONE

_OPEN_SIZES = {"RESHAPE": 1, "RESHAPE_BLOCK_SCALED": -1, "SLICE": 2}  # the operand that may hold a -1


def with_family(graph: Graph) -> Graph:
    """Give a graph its `family`, if it has a dynamic dimension."""
    if not graph.family and [value for value in graph.main.values if -1 in value.shape]:
        shapes = {value.name: value.shape for value in graph.main.values}
        graph.family = Family({name: shapes.get(name, ()) for name in graph.main.inputs}, partial(_static, graph))
    return graph


def _static(graph: Graph, shapes: dict[str, Shape]) -> Graph:
    """The graph for these shapes of inputs, with every dimension worked out and every shape a constant."""
    values = [
        replace(value, shape=shapes[value.name]) if value.name in shapes else value for value in graph.main.values
    ]
    bound = Graph(graph.version, [replace(graph.main, values=values), *graph.blocks[1:]], graph.variables)
    program = analyse(bound, LEVEL_NONE, dynamic=True)
    require_static(program)
    return replace(bound, blocks=[_folded(block, program) for block in program.graph.blocks])


def require_static(program: Program) -> None:
    raise_for(program.findings)
    for value in program.open[:1]:
        raise Unsupported(f"the shape of {value.name!r}, {list(value.shape)}, does not follow from the inputs' shapes")


def _folded(block: Block, program: Program) -> Block:
    values = {value.name: value for value in block.values}
    taken = Names(values)
    constants: dict[Shape, Value] = {}
    nodes = []
    for node in block.nodes:
        if OPERATORS[node.op].folded and node.op != "CONST":
            continue
        inputs = list(node.inputs)
        for index, name in enumerate(inputs):
            if values[name].dtype is not SHAPE:
                continue
            dims = tuple(program.constants[values[name]].tolist())
            if node.op in _OPEN_SIZES and name == node.inputs[_OPEN_SIZES[node.op]] and -1 in dims:
                dims = values[node.outputs[0]].shape
            if dims not in constants:
                data = np.array(dims, np.int64).tobytes()
                constants[dims] = Value(taken.fresh(name), SHAPE, (len(dims),), data)
                nodes.append(Node("CONST_SHAPE", [], [constants[dims].name]))
            inputs[index] = constants[dims].name
        nodes.append(replace(node, inputs=inputs))
    tensors = [value for value in block.values if value.dtype is not SHAPE]
    return replace(block, nodes=nodes, values=[*tensors, *constants.values()])
