"""Loading and saving graphs in any format. The readers of the rarer ones are imported only when needed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tosakit.errors import FormatError, InputError, Unsupported
from tosakit.formats import flatbuffer_reader, schema, wire
from tosakit.formats.files import PathLike, read_bytes, reading, write_files
from tosakit.graph import Graph, NoCollections, specialize

Source = Graph | PathLike | bytes | bytearray | memoryview

_FOREIGN = {
    b"\x93NUMPY": "a NumPy tensor",
    b"PK\x03\x04": "a zip archive",
    b"ML\xefR": "MLIR bytecode; turn it into text with: tosa-opt IN -o OUT.mlir",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with git lfs pull",
}


def load(source: Source, shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """Read a .tosa, .json, .mlir or .tflite model from a path or bytes. `shapes` fixes inputs' dynamic dimensions."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        with reading("the graph"), NoCollections():
            source = _parse(bytes(source), "")
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        path = Path(source)
        data = read_bytes(path)
        with reading(path), NoCollections():
            source = _parse(data, path.suffix.lower())
    if not isinstance(source, Graph):
        raise InputError(f"expected a graph, a path or bytes; found {type(source).__name__}")
    return specialize(source, shapes) if shapes else source


def _parse_flatbuffer(data: bytes) -> Graph:
    try:
        document = flatbuffer_reader.read(data, schema.GRAPH)
    except FormatError:  # other versions lay out all but the header differently
        document = flatbuffer_reader.read(data, schema.HEADER)
        if document.get("version", {}).get("_major"):
            wire.version_of(document)
            raise
    if document.get("version", {}).get("_major"):
        return wire.to_graph(document, data)
    from tosakit.formats import upgrade

    return upgrade.from_binary(data)


def _parse(data: bytes, suffix: str) -> Graph:
    if data[4:8] == schema.IDENTIFIER:
        return _parse_flatbuffer(data)
    if data[4:8] == b"TFL3":
        from tosakit.frontends import tflite

        return tflite.convert(data)
    found = next((kind for magic, kind in _FOREIGN.items() if data.startswith(magic)), "")
    start = data[:4096].replace(b"\0", b"")
    if not found and re.match(rb"[\xef\xbb\xbf\xff\xfe\s]*+(//.*\s*+)*+\{(?!-#)", start):
        from tosakit.formats import flatbuffer_json

        if re.search(rb'\bversion"?\s*:\s*\{\s*(\}|"?_major"?\s*:\s*0\b)', start):
            from tosakit.formats import upgrade

            return upgrade.from_json(data)
        return wire.to_graph(flatbuffer_json.read(data, schema.GRAPH))
    if not found and (suffix == ".mlir" or re.search(rb"\bmodule\b|func\.func|^#\w+ = |^// ", start, re.MULTILINE)):
        from tosakit.formats import mlir

        return mlir.parse(data)
    found = found or f"a file of {len(data)} bytes that starts with {data[:12]!r}"
    raise FormatError(f"expected a TOSA flatbuffer, its JSON form, MLIR text or a TFLite model; found {found}")


def serialize(graph: Graph) -> bytes:
    """The bytes of a binary .tosa file."""
    return b"".join(wire.to_chunks(graph))


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as JSON or MLIR text if the path ends in .json or .mlir, and otherwise as a flatbuffer."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".tflite":
        raise Unsupported(f"cannot write {path}: tosakit writes .tosa, .json and .mlir files")
    if suffix == ".json":
        from tosakit.formats import flatbuffer_json

        write_files({path: [flatbuffer_json.write(wire.to_document(graph))]})
    elif suffix == ".mlir":
        from tosakit.formats import mlir

        write_files({path: mlir.write(graph)})
    else:
        write_files({path: wire.to_chunks(graph)})
