"""The stamp by which a file says which release of Arm's library, and which of its features, a reader needs."""

from tosakit.errors import Unsupported
from tosakit.formats.flatbuffer import Document
from tosakit.graph import Graph
from tosakit.target import V1_0

_FIRST_STAMPED, _NEWEST_KNOWN = (2026, 8, 0), (2026, 11, 0)
_MXFP, _CAST_INPUT_UNSIGNED = 1 << 1, 1 << 2
_PARTS = "_major", "_minor", "_micro"


def require_readable(document: Document) -> None:
    """A newer file may hold fields that change its meaning, which a reader would skip without notice."""
    if not (stamp := document.get("compatibility")):
        return
    needed = tuple(stamp.get("min_reader_version", {}).get(part, -1) for part in _PARTS)
    unknown = stamp.get("features", 0) & ~(_MXFP | _CAST_INPUT_UNSIGNED | 1)
    if needed <= _NEWEST_KNOWN and not unknown:
        return
    features = [f"compatibility feature {bit}" for bit in range(64) if unknown >> bit & 1]
    for block in (block for region in document.get("regions", []) for block in region.get("blocks", [])):
        for items, key, what in (("operators", "op", "operator"), ("tensors", "type", "type")):
            features += [f"{what} number {item[key]}" for item in block.get(items, []) if type(item.get(key)) is int]
    reader = f"a reader of tosa-tools {_release(needed)}" if needed > _NEWEST_KNOWN else "a newer reader"
    cause = " for " + ", ".join(list(dict.fromkeys(features))[:8]) if features else ""
    raise Unsupported(f"the file needs {reader}{cause}; tosakit reads the files of up to {_release(_NEWEST_KNOWN)}")


def _release(numbers: tuple[int, ...]) -> str:
    return ".".join(str(max(number, 0)) for number in numbers)


def stamp(graph: Graph) -> Document:
    """Nothing, unless a reader could go wrong without it: older schemas lack the field."""
    if graph.version.series == V1_0:
        return {}
    nodes = [node for block in graph.blocks for node in block.nodes]
    scaled = any(value.dtype.element for block in graph.blocks for value in block.values)
    unsigned = any(node.op == "CAST" and node.attributes.get("input_unsigned") for node in nodes)
    newest = unsigned or any(node.op == "ARGMIN" for node in nodes)
    if not scaled and not newest:
        return {}
    reader = dict(zip(_PARTS, _NEWEST_KNOWN if newest else _FIRST_STAMPED)) | {"_modifier": ""}
    features = _MXFP * scaled | _CAST_INPUT_UNSIGNED * unsigned
    return {"compatibility": {"min_reader_version": reader, "features": features}}
