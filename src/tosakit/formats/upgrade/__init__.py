"""Files of TOSA 0.80, upgraded to 1.0 as they load."""

import operator
from collections.abc import Callable

import numpy as np

from tosakit.errors import FormatError, Unsupported
from tosakit.formats import flatbuffer_reader, wire
from tosakit.formats.flatbuffer import Document
from tosakit.formats.upgrade import layout
from tosakit.formats.upgrade.operators import Upgrader
from tosakit.graph import Graph, Node
from tosakit.numerics.dtypes import I48
from tosakit.numerics.packing import pack

_RENAMED = {"accum_dtype": "acc_type", **{f"{n}_branch": f"{n}_graph" for n in ("then", "else", "cond", "body")}}
_STORED_AS = {"UINT8": "INT8", "UINT16": "INT16", "SHAPE": "INT48"}
_SHAPE_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "INTDIV": lambda a, b: int(a / b),
}


def from_binary(data: bytes) -> Graph:
    outline = flatbuffer_reader.read(data, layout.OUTLINE)
    _check_version(outline)
    if any("tensors" in region for region in outline.get("regions", [])):
        raise Unsupported("the file is TOSA 0.50 or older; tosakit reads 0.80, 1.0 and 1.1")
    early = "_minor" not in outline.get("version", {}) and _has_early_tensors(data)
    return _from_document(flatbuffer_reader.read(data, layout.EARLY_GRAPH if early else layout.GRAPH))


def from_json(data: bytes) -> Graph:
    from tosakit.formats import flatbuffer_json

    document = flatbuffer_json.read(data, layout.GRAPH)
    _check_version(document)
    return _from_document(document)


def _check_version(document: Document) -> None:
    """Writers left out the numbers that matched their schema's defaults."""
    stamp = document.get("version", {})
    if stamp.get("_minor", 80) != 80:
        raise Unsupported(f"the file is TOSA 0.{stamp['_minor']}; tosakit reads 0.80, 1.0 and 1.1")


def _has_early_tensors(data: bytes) -> bool:
    """Where the release has a flag, they have an offset, which is a multiple of 4."""
    regions = flatbuffer_reader.read(data, layout.TENSOR_OUTLINE).get("regions", [])
    blocks = [block for region in regions for block in region.get("blocks", [])]
    return any(tensor.get("variable", 0) > 1 for block in blocks for tensor in block.get("tensors", []))


def _from_document(document: Document) -> Graph:
    old_types: dict[tuple[str, str], str] = {}
    for region in document.get("regions", []):
        for block in region.get("blocks", []):
            _respell(block, old_types)
    graph = wire.to_graph(document | {"version": {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}})
    for block in graph.blocks:
        for value in block.values:
            value.unsigned = "bits" if old_types.get((block.name, value.name), "").startswith("UINT") else ""
        upgrader = Upgrader(block)
        for node in block.nodes:
            if len(node.outputs) == 1 and old_types.get((block.name, node.outputs[0])) == "SHAPE":
                _fold_shape(node, upgrader)
        upgrader.run()
    return graph


def _respell(block: Document, old_types: dict[tuple[str, str], str]) -> None:
    """Give types, data and attribute names the form that 1.0 has for them."""
    for node in block.get("operators", []):
        if node.get("op", "UNKNOWN") not in layout.OPERATOR_NAMES:
            raise FormatError(f"it uses operator number {node['op']}, which TOSA 0.80 lacks")
        node["attribute"] = {_RENAMED.get(name, name): value for name, value in node.get("attribute", {}).items()}
    for tensor in block.get("tensors", []):
        name, kind = tensor.get("name", ""), tensor.get("type")
        if kind in _STORED_AS:
            old_types[block.get("name", ""), name], tensor["type"] = kind, _STORED_AS[kind]
        elif kind == "BF16" and (data := tensor.get("data")):
            tensor["data"] = np.frombuffer(data, "<u2", len(data) // 2)[1::2].tobytes()


def _fold_shape(node: Node, upgrader: Upgrader) -> None:
    """1.0 cannot compute shapes, but here they are all known. Each becomes an int48 constant."""
    if node.op == "CONST":
        return
    output = upgrader.value(node.outputs[0])
    if node.op == "DIM" and node.inputs:
        shape, axis = upgrader.value(node.inputs[0]).shape, node.attributes.get("axis", 0)
        if not 0 <= axis < len(shape):
            raise FormatError(f"{output.name} (DIM): axis is {axis}; expected 0 to {len(shape) - 1}")
        result = [shape[axis]]
    else:
        numbers = [number for name in node.inputs for number in upgrader.known(node, name)]
        if node.op in ("CONCAT", "IDENTITY", "REVERSE"):
            result = numbers[::-1] if node.op == "REVERSE" else numbers
        elif node.op in _SHAPE_ARITHMETIC and len(numbers) == 2 and (numbers[1] or node.op != "INTDIV"):
            result = [_SHAPE_ARITHMETIC[node.op](*numbers)]
        else:
            raise FormatError(f"{output.name} ({node.op}): no shape follows from {numbers!s:.80}")
    if len(result) != output.size or not all(I48.min <= number <= I48.max for number in result):
        raise FormatError(f"{output.name} ({node.op}): {result!s:.80} does not fit a shape of {output.size} values")
    output.data = pack(np.array(result, np.int64), I48)
    node.op, node.inputs, node.attributes = "CONST", [], {}
    upgrader.constants.add(output.name)
