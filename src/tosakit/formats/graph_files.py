"""Loading and saving graphs."""

from pathlib import Path

from tosakit.errors import FormatError, InputError, Unsupported
from tosakit.formats import flatbuffer, schema, wire
from tosakit.formats.files import PathLike, read_bytes, reading, write_files
from tosakit.graph import Graph

Source = Graph | PathLike | bytes | bytearray | memoryview

_FOREIGN = {
    b"\x93NUMPY": "a NumPy tensor",
    b"PK\x03\x04": "a zip archive",
    b"ML\xefR": "MLIR bytecode",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with git lfs pull",
}


def load(source: Source) -> Graph:
    """Read a graph from a path or from bytes. Its constants are views of the file's bytes."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), "the graph"
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        data, name = read_bytes(source), str(source)
    else:
        raise InputError(f"expected a graph, a path or bytes; found {type(source).__name__}")
    with reading(name):
        return _parse(data)


def _parse(data: bytes) -> Graph:
    if data[4:8] == schema.IDENTIFIER:
        wire.version_of(flatbuffer.read(data, schema.HEADER))  # older files lay out the rest differently
        return wire.to_graph(flatbuffer.read(data, schema.GRAPH), data)
    found = f"a file of {len(data)} bytes that starts with {data[:12]!r}"
    found = next((kind for magic, kind in _FOREIGN.items() if data.startswith(magic)), found)
    raise FormatError(f"expected a TOSA flatbuffer; found {'a TFLite model' if data[4:8] == b'TFL3' else found}")


def serialize(graph: Graph) -> bytes:
    """The bytes of a binary .tosa file."""
    return flatbuffer.write(wire.to_document(graph), schema.GRAPH, schema.IDENTIFIER)


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph in the format that the path's suffix names."""
    path = Path(path)
    if path.suffix.lower() in (".json", ".mlir", ".tflite"):
        raise Unsupported(f"cannot write {path}: tosakit writes binary .tosa files")
    write_files({path: [serialize(graph)]})
