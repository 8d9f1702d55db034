"""Between a `Graph` and the document that Arm's files hold."""

from typing import Any

import numpy as np

from tosakit.dynamic import with_family
from tosakit.errors import FormatError, Unsupported
from tosakit.formats import compatibility, flatbuffer
from tosakit.formats.flatbuffer import Document
from tosakit.formats.schema import GRAPH, IDENTIFIER, attribute_table_name
from tosakit.graph import UNRANKED, Block, Graph, Names, Node, Unranked, Value
from tosakit.numerics.dtypes import BLOCK, BLOCK_SCALED, DTYPES, SHAPE, DType
from tosakit.numerics.packing import Bytes, pack
from tosakit.ops import OPERATORS, fields
from tosakit.target import V1_0, V1_1, Version

_DTYPES = {dtype.name.upper(): dtype for dtype in DTYPES}
_MOST_INLINE = 15 << 27  # bytes of constants; a flatbuffer holds 2 GB, and the rest of the graph needs room too
_ALIGNMENT = 16
# The operators that call blocks, each with the attributes that name them.
_CALLERS = {
    op: names
    for op, definition in OPERATORS.items()
    if (names := {field.name for field in definition.attribute_fields if isinstance(field, fields.Region)})
}


def version_of(document: Document) -> Version:
    stamp = document.get("version", {})
    version = Version(
        stamp.get("_major", -1), stamp.get("_minor", -1), stamp.get("_patch", 0), stamp.get("_draft", True)
    )
    if version.series not in (V1_0, V1_1):
        found = "has no version, as files of TOSA 0.80 and before may" if version.major < 0 else f"is TOSA {version}"
        raise Unsupported(f"the file {found}; tosakit reads 1.0 and 1.1")
    return version


def to_graph(document: Document, file: bytes = b"") -> Graph:
    """`file` holds the constants that lie outside the flatbuffer."""
    graph = Graph(version_of(document), [])
    compatibility.require_readable(document)
    regions = [region for region in document.get("regions", []) if region.get("blocks")]
    if not regions:
        raise FormatError("it holds no graph")
    if len(regions) == len(regions[0]["blocks"]) == 1:
        graph.blocks.append(_to_block(regions[0]["blocks"][0], regions[0].get("name", ""), graph, file))
    else:
        _add_regions(graph, sorted(regions, key=lambda region: region.get("name") != "main"), file)
    return with_family(graph)


def _add_regions(graph: Graph, regions: list[Document], file: bytes) -> None:
    """Control flow names a region, or else a block. Here every block is a region of its own."""
    taken = Names()
    aliases: dict[str, str] = {}
    firsts = [(taken.fresh(region.get("name", "")), region["blocks"]) for region in regions]
    for region, blocks in firsts:
        for block in blocks:
            name = block.get("name", "")
            key = region if block is blocks[0] else taken.fresh(name)
            aliases.setdefault(name, key)
            graph.blocks.append(_to_block(block, key, graph, file))
    aliases |= {region: region for region, _ in firsts}
    for node in (node for block in graph.blocks for node in block.nodes if node.op in _CALLERS):
        for name in _CALLERS[node.op] & node.attributes.keys():
            node.attributes[name] = aliases.get(node.attributes[name], node.attributes[name])


def _number(entry: int | str) -> int:
    """Of a block size, which a document may name."""
    return entry if isinstance(entry, int) else int(entry.rpartition("_")[2].replace("UNKNOWN", "0"))


def _outside(tensor: Document, file: bytes, prefix: str = "") -> Bytes:
    start = tensor[f"{prefix}offset"]
    if (end := start + tensor.get(f"{prefix}size", 0)) > len(file):
        name = tensor.get("name", "")
        raise FormatError(f"the data of {name!r} ends at byte {end}, but the file at {len(file)}; it is cut off")
    return memoryview(file)[start:end]


def _without_gaps(data: Bytes, value: Value) -> Bytes:
    """tosa-translate gives each block-scaled fp4 or fp6 element a byte, and each fp8 element eight."""
    width = 1 if value.dtype.bits < 8 else 8
    if value.size < BLOCK or len(data) != value.size * width:
        return data
    codes = np.frombuffer(data, f"<u{width}")
    return data if int(codes.max()) >> value.dtype.bits else pack(codes.astype(np.uint8), value.dtype)


def _to_value(tensor: Document, file: bytes) -> Value:
    name, kind = tensor.get("name", ""), tensor.get("type", "UNKNOWN")
    if kind not in _DTYPES:
        if kind == "UNKNOWN":
            raise FormatError(f"tensor {name!r} has no type")
        raise Unsupported(f"tensor {name!r} has type number {kind}, which is newer than tosakit")
    data = _outside(tensor, file) if tensor.get("offset", 0) > 1 else tensor.get("data")
    shape = UNRANKED if tensor.get("is_unranked") else tuple(tensor.get("shape", ()))
    value = Value(name, _DTYPES[kind], (0,) if kind == "SHAPE" and not shape else shape, data or None)
    if "block_shape" in tensor and (block := _number(tensor["block_shape"])):
        scale = tensor.get("scale_type", "UNKNOWN")
        if block != BLOCK or scale != "FP8UE8M0" or value.dtype not in BLOCK_SCALED:
            found = f"{kind} in blocks of {block} with {scale} scales"
            raise Unsupported(f"tensor {name!r} is {found}; tosakit knows the MX types, with 32 and FP8UE8M0")
        if data:
            data = _without_gaps(data, value)
            scales = _outside(tensor, file, "scale_") if tensor.get("scale_offset", 0) > 1 else tensor.get("scale_data")
            value.data = b"".join([data[: value.nbytes], scales or b""] if len(data) >= value.nbytes else [data])
        value.dtype = BLOCK_SCALED[value.dtype]
    return value


def _to_block(document: Document, region: str, graph: Graph, file: bytes) -> Block:
    block = Block(document.get("name", ""), region, document.get("inputs", []), document.get("outputs", []))
    earlier = {value.name for value in graph.variables}  # every block declares the variables again
    variables = {}
    for tensor in document.get("tensors", []):
        value = _to_value(tensor, file)
        if tensor.get("variable"):
            value.label = tensor.get("variable_name", "")
            variables[value.name] = value
            graph.variables += [value] * (value.name not in earlier)
        else:
            block.values.append(value)
    for shape in document.get("shapes", []):
        block.values.append(Value(shape.get("name", ""), SHAPE, (shape.get("rank", 0),), shape.get("data")))
    inputs = set(block.inputs)
    unfilled: set[str] = set()
    for operator in document.get("operators", []):
        op, attributes = operator.get("op", "UNKNOWN"), operator.get("attribute", {})
        if isinstance(op, int):
            raise Unsupported(f"the file uses operator number {op}, which is newer than tosakit")
        outputs = operator.get("outputs", [])
        if op == "CONST" and not inputs.isdisjoint(outputs):
            unfilled = unfilled or {value.name for value in block.values if not value.data}
            if unfilled.issuperset(outputs):  # Arm's lazily generated tests turn constants into inputs
                continue
        if "acc_type" in attributes:
            attributes["acc_type"] = _DTYPES.get(attributes["acc_type"])
        elif "block_size" in attributes:
            attributes["block_size"] = _number(attributes["block_size"])
        location = operator["location"].get("text", "") if "location" in operator else ""
        location = "" if location == "loc(unknown)" else location
        block.nodes.append(Node(op, operator.get("inputs", []), outputs, attributes, location))
    if variables:
        _make_variable_access_explicit(block, variables)
    return block


def _make_variable_access_explicit(block: Block, variables: dict[str, Value]) -> None:
    """In files a variable is a tensor that any operator may read or write; IDENTITY is the usual one."""
    taken = Names([*variables, *(value.name for value in block.values)])
    nodes, block.nodes = block.nodes, []

    def through(op: str, name: str, accesses: list[Node], location: str = "") -> str:
        if name not in variables:
            return name
        copy = Value(taken.fresh(name), variables[name].dtype, variables[name].shape)
        block.values.append(copy)
        ends = ([], [copy.name]) if op == "VARIABLE_READ" else ([copy.name], [])
        accesses.append(Node(op, *ends, {"name": name}, location))
        return copy.name

    block.inputs = [through("VARIABLE_WRITE", name, block.nodes) for name in block.inputs]
    for node in nodes:
        if node.op == "VARIABLE":
            continue
        ends = [name in variables for name in node.inputs], [name in variables for name in node.outputs]
        is_copy = node.op in ("IDENTITY", "VARIABLE_READ", "VARIABLE_WRITE")
        if is_copy and ends == ([True], [False]):
            block.nodes.append(Node("VARIABLE_READ", [], node.outputs, {"name": node.inputs[0]}, node.location))
        elif is_copy and ends == ([False], [True]):
            block.nodes.append(Node("VARIABLE_WRITE", node.inputs, [], {"name": node.outputs[0]}, node.location))
        else:
            writes: list[Node] = []
            node.inputs = [through("VARIABLE_READ", name, block.nodes, node.location) for name in node.inputs]
            node.outputs = [through("VARIABLE_WRITE", name, writes, node.location) for name in node.outputs]
            block.nodes += [node, *writes]
    block.outputs = [through("VARIABLE_READ", name, block.nodes) for name in block.outputs]


def to_document(graph: Graph) -> Document:
    # Arm's tools want tensor names to be unique across blocks, and the first region and block to be "main".
    taken = Names(value.name for value in graph.variables)
    regions = []
    for block in graph.blocks:
        names = {name: taken.fresh(name) for name in dict.fromkeys(value.name for value in block.values)}
        regions.append({"name": block.region, "blocks": [_block_document(block, names, graph.variables)]})
    version = dict(zip(("_major", "_minor", "_patch", "_draft"), graph.version))
    version["_draft"] |= graph.version.series == V1_1  # 1.1 is not released, and tosa-translate insists on that
    return {"version": version, "regions": regions} | compatibility.stamp(graph)


def to_chunks(graph: Graph, most_inline: int = _MOST_INLINE) -> list[Bytes]:
    """The contents of a binary file. Constants that are too much for a flatbuffer follow it, and are not copied."""
    document = to_document(graph)
    tensors = [tensor for region in document["regions"] for tensor in region["blocks"][0]["tensors"]]
    parts = [(tensor, prefix) for tensor in tensors for prefix in ("", "scale_") if f"{prefix}data" in tensor]
    if sum(len(tensor[f"{prefix}data"]) for tensor, prefix in parts) <= most_inline:
        return [flatbuffer.write(document, GRAPH, IDENTIFIER)]
    outside = [(tensor, prefix, tensor.pop(f"{prefix}data")) for tensor, prefix in parts]
    for tensor, prefix, data in outside:
        tensor |= {f"{prefix}offset": 1, f"{prefix}size": len(data)}
    end = len(flatbuffer.write(document, GRAPH, IDENTIFIER))  # the true offsets take the same room
    chunks: list[Bytes] = []
    for tensor, prefix, data in outside:
        chunks += [bytes(-end % _ALIGNMENT), data]
        tensor[f"{prefix}offset"] = end + -end % _ALIGNMENT
        end = tensor[f"{prefix}offset"] + len(data)
    return [flatbuffer.write(document, GRAPH, IDENTIFIER), *chunks]


def _block_document(block: Block, names: dict[str, str], variables: list[Value]) -> Document:
    def renamed(originals: list[str]) -> list[str]:
        return [names.get(name, name) for name in originals]

    def tensor(value: Value, name: str, **more: Any) -> Document:
        element = value.dtype.element
        described = {"name": name, "shape": value.shape, "type": (element or value.dtype).name.upper(), **more}
        if isinstance(value.shape, Unranked):
            described |= {"shape": (), "is_unranked": True}
        if element:
            described |= {"scale_type": "FP8UE8M0", "block_shape": BLOCK}
        if value.data and element:
            data, size = memoryview(value.data), element.byte_size(value.size)
            return described | {"data": data[:size], "scale_data": data[size:]}
        return described | {"data": value.data} if value.data else described

    operators = []
    for node in block.nodes:
        attributes = {
            k: v.name.upper() if isinstance(v, DType) else v for k, v in node.attributes.items() if v is not None
        }
        operator = {"op": node.op, "attribute_type": attribute_table_name(node.op), "attribute": attributes}
        operator |= {"inputs": renamed(node.inputs), "outputs": renamed(node.outputs)}
        if node.op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            operator |= {
                "op": "IDENTITY",
                "inputs" if node.op == "VARIABLE_READ" else "outputs": [attributes.pop("name")],
            }
        operators.append(operator | {"location": {"text": node.location}} if node.location else operator)
    return {
        "name": block.name,
        "operators": operators,
        "tensors": [
            tensor(value, value.name, variable=True, variable_name=value.label or value.name) for value in variables
        ]
        + [tensor(value, names[value.name]) for value in block.values if value.dtype is not SHAPE],
        "inputs": renamed(block.inputs),
        "outputs": renamed(block.outputs),
        "shapes": [
            {"name": names[value.name], "rank": value.size, "data": value.data or b""}
            for value in block.values
            if value.dtype is SHAPE
        ],
    }
