"""Graphs written without the builder, so that they may be wrong in any way."""

from typing import Any, NamedTuple

import numpy as np

import tosakit
from tosakit.graph import Block, Graph, Node, Value
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BOOL, FP32, I8, I32, SHAPE, dtype_named
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS, fields
from tosakit.ops.checking import Abandon, Check
from tosakit.target import LEVEL_NONE, Version

ERROR, UNPREDICTABLE = tosakit.Status.ERROR, tosakit.Status.UNPREDICTABLE
V1_0, V1_1 = Version(1, 0, 2), Version(1, 1, 0, True)
OPERATORS_OF_1_0 = {op: definition for op, definition in OPERATORS.items() if definition.since == (1, 0)}

CONVOLUTIONS = ["CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"]
POOLS = ["AVG_POOL2D", "MAX_POOL2D"]

_STEP = {"stride": [1, 1], "dilation": [1, 1], "pad": [0] * 4, "out_pad": [0] * 4}
_CONV = {"input": (1, 4, 4, 2), "weight": (3, 2, 2, 2), "bias": (1,), **_STEP}
_POOL = {"input": (1, 4, 4, 2), "kernel": [2, 2], **_STEP}
_ROWS = {"values": (1, 4, 2), "indices": (1, 3), "row_count": [2]}
_SHAPES = {"input": [2, 3], "input1": [2, 3], "input2": [2, 3], "start": [0], "size": [1]}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "CONV2D": _CONV,
    "DEPTHWISE_CONV2D": _CONV | {"weight": (2, 2, 2, 3)},
    "TRANSPOSE_CONV2D": _CONV,
    "CONV3D": _CONV
    | {"input": (1, 4, 4, 4, 2), "weight": (3, 2, 2, 2, 2), "pad": [0] * 6, "stride": [1] * 3, "dilation": [1] * 3},
    "AVG_POOL2D": _POOL,
    "MAX_POOL2D": _POOL,
    "MATMUL": {"a": (1, 2, 3), "b": (1, 3, 4)},
    "FFT2D": {"input_real": (1, 2, 4), "input_imag": (1, 2, 4)},
    "RFFT2D": {"input_real": (1, 2, 4)},
    "GATHER": {"values": (1, 4, 2), "indices": (1, 3)},
    "SCATTER": {"values_in": (1, 4, 2), "indices": (1, 3), "input": (1, 3, 2)},
    "RESIZE": {"input": (1, 3, 3, 1), "scale": [1] * 4, "offset": [0, 0], "border": [0, 0], "mode": "NEAREST"},
    "RESCALE": {"multiplier": [1 << 30], "shift": [30], "scale32": True, "rounding_mode": "SINGLE_ROUND"},
    "AVG_POOL2D_ADAPTIVE": _POOL,
    "MAX_POOL2D_ADAPTIVE": _POOL,
    "MATMUL_T": {"a": (1, 2, 3), "b": (1, 4, 3)},
    "ROW_GATHER": _ROWS,
    "ROW_GATHER_BLOCK_SCALED": _ROWS | {"block_size": 1},
    "RESHAPE_BLOCK_SCALED": {"new_value_shape": [6], "block_size": 1},
    "CAST_TO_BLOCK_SCALED": {"input_data": (2, 32), "block_size": 32},
    "CAST_FROM_BLOCK_SCALED": {"input_data": (2, 32), "input_scale": (2, 1), "block_size": 32},
    "MATMUL_T_BLOCK_SCALED": {"a_data": (2, 3, 32), "a_scale": (2, 3, 1), "b_data": (2, 4, 32), "b_scale": (2, 4, 1)}
    | {"block_size": 32},
    "CONV2D_BLOCK_SCALED": {"input_data": (1, 4, 4, 32), "input_scale": (1, 4, 4, 1), "bias": (1,), **_STEP}
    | {"weight_data": (3, 2, 2, 32), "weight_scale": (3, 2, 2, 1), "block_size": 32},
    **{op: _SHAPES for op in OPERATORS if op.endswith("_SHAPE") and op != "CONST_SHAPE"},
    "CONCAT_SHAPE": {"input": [[2, 3], [4]]},
    "CLAMP": {"min_val": 0, "max_val": 1},
    "TABLE": {"table": [0] * 256},
    "COND_IF": {"condition": (), "then_graph": "same", "else_graph": "same"},
    "WHILE_LOOP": {"cond_graph": "never", "body_graph": "same"},
}


def tensor(name, shape=(2, 3), dtype=FP32):
    return Value(name, dtype_named(dtype), tuple(shape))


def constant(name, data, dtype):
    dtype, array = dtype_named(dtype), np.asarray(data)
    if dtype.is_float:
        array = floats.encode(floats.round_to(array.astype(np.float64), dtype), dtype)
    return Value(name, dtype, np.shape(data), pack(np.asarray(array).astype(dtype.storage), dtype))


def block(nodes, values, inputs=(), outputs=(), name="main"):
    return Block(name, name, list(inputs), list(outputs), list(nodes), list(values))


def graph_of(*blocks, version=V1_0, variables=()):
    return Graph(version, list(blocks), list(variables))


def passing(name, values):
    """A block that returns its inputs."""
    names = [value.name for value in values]
    return block([], [tensor(value.name, value.shape, value.dtype) for value in values], names, names, name)


def returning(name, values, result):
    """A block that takes tensors like `values` and returns a constant."""
    made = passing(name, values)
    made.values.append(result)
    made.nodes, made.outputs = [Node("CONST", [], [result.name])], [result.name]
    return made


def single(op, types=None, like=(2, 3), version=None, **changes):
    """A graph of one operator, valid but for `changes` to its operands and attributes.

    `types` names a row of the type table. Operands of free rank have the shape `like`. For an operand, a tuple is
    the shape of a graph input, a list or array the data of a constant, and a `Value` is used as it is; a list of
    tensors takes a list of those. Tensors are named after their operands. Outputs are inferred unless given.
    """
    definition = OPERATORS[op]
    version = version or (V1_0 if op in OPERATORS_OF_1_0 else V1_1)
    first = next(row for row in definition.types if row.since == definition.since).types
    columns = dict(zip(definition.columns.split(), map(dtype_named, types.split()) if types else first))
    rank = len(like)
    given = {"padding": [0] * 2 * rank, "shape": list(like), "start": [0] * rank, "size": list(like)}
    given |= {"multiples": [1] * rank, "perms": list(range(rank)), "acc_type": columns.get("Acc")}
    given |= _DEFAULTS.get(op, {}) | changes

    def operands(field, default):
        dtype = columns.get(field.type, field.type) or (I32 if field.name == "multiplier" else FP32)
        dtype = FP32 if isinstance(field, fields.ZeroPoint) and dtype.element else dtype
        specs = given.get(field.name, [default]) if field.many else [given.get(field.name, default)]
        for index, spec in enumerate(specs):
            name = f"{field.name}{index}" if field.many else field.name
            make = tensor if isinstance(spec, tuple) else constant
            yield spec if isinstance(spec, Value) else make(name, spec, dtype)

    inputs = [v for field in definition.input_fields for v in operands(field, [0] if field.constant else like)]
    stored = {"CONST": np.zeros(like) if op == "CONST" else None, "CONST_SHAPE": [1, 2]}.get(
        op, (1,) if definition.folded else like
    )
    outputs = [v for field in definition.output_fields for v in operands(field, stored)]
    attributes = {field.name: given[field.name] for field in definition.attribute_fields if field.name in given}
    for field in definition.attribute_fields:
        if isinstance(field, fields.Element) and isinstance(attributes[field.name], int | float):
            attributes[field.name] = constant("", attributes[field.name], inputs[0].dtype).data
    if op == "VARIABLE":
        return graph_of(block([], []), version=version, variables=outputs)

    node = Node(op, [value.name for value in inputs], [value.name for value in outputs], attributes)
    if definition.pure and inputs:
        for field, value, shape in zip(definition.output_fields, outputs, _inferred(node, inputs, outputs, version)):
            value.shape = value.shape if field.name in changes else shape
    constants = [value for value in inputs if value.data is not None]
    nodes = [Node("CONST_SHAPE" if value.dtype is SHAPE else "CONST", [], [value.name]) for value in constants]
    sources = [value.name for value in inputs if value.data is None]
    results = [value.name for value in outputs if value.dtype is not SHAPE]
    graph = graph_of(block([*nodes, node], inputs + outputs, sources, results), version=version)
    if op in ("COND_IF", "WHILE_LOOP"):
        carried = inputs[op == "COND_IF" :]
        graph.blocks += [passing("same", carried), returning("never", carried, constant("no", False, BOOL))]
    if op in ("VARIABLE_READ", "VARIABLE_WRITE"):
        attributes["name"] = "state"
        graph.variables.append(changes.get("state") or tensor("state", like, columns.get("T", I8)))
    return graph


def _gives_shape(node, value):
    return value.dtype is SHAPE or value.name == "row_count" or node.op == "SLICE_SHAPE"


def _inferred(node, inputs, outputs, version):
    check = Check(version, LEVEL_NONE, {}, {})
    check.constants = {
        value: value.stored() for value in inputs if _gives_shape(node, value) and value.data is not None
    }
    try:
        return OPERATORS[node.op](node, inputs, outputs).derive(check)
    except Abandon:
        return []


def subject(graph):
    """The node that `single` was asked for."""
    return graph.main.nodes[-1]


def value_named(graph, name):
    return next(value for value in graph.main.values + graph.variables if value.name == name)


def found(graph, level="8k", **target):
    """The status of each rule that `check` reports."""
    return {finding.rule: finding.status for finding in tosakit.check(graph, level, **target).findings}


def run(graph, *inputs, level="8k"):
    """The first output, from the NumPy engine."""
    return next(iter(tosakit.Interpreter(graph, level, engine="numpy").run(list(inputs)).values()))


class Case(NamedTuple):
    """A rule id, and the arguments of `single` that break it."""

    rule: str
    changes: dict[str, Any]
    status: tosakit.Status = ERROR

    def graph(self, **more):
        return single(self.rule.split(".")[0], **self.changes | more)


def cases(ops, rule, status=ERROR, **changes):
    return [Case(f"{op}.{rule}", changes, status) for op in (ops.split() if isinstance(ops, str) else ops)]


def ids(table):
    return [entry[0] for entry in table]
