"""Fuzzes one of tosakit's parsers with atheris (pip install atheris). Only a TosaError may come out.

    python -m tools.fuzz flatbuffer|json|mlir|tflite|tensor|config FOLDER [-max_total_time=600]

FOLDER keeps the corpus, which starts from files that the tests generate. A finding is saved there as crash-*; add it
to tests/findings/, under a name that starts with the target's.
"""

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

_SCRATCH = tempfile.TemporaryDirectory()


def graph_file(data: bytes) -> None:
    import tosakit
    from tosakit.summary import summarize

    graph = tosakit.load(data)
    if not tosakit.check(graph).status:
        summarize(graph)
        tosakit.serialize(graph)


def flatbuffer_file(data: bytes) -> None:
    """The files are small, so the reader of long vectors is also tried on every vector. The two must agree."""
    from tosakit.errors import FormatError
    from tosakit.formats import flatbuffer_reader, schema

    documents = []
    for fewest in 1, 1 << 30:
        with mock.patch.object(flatbuffer_reader, "_FEWEST_IN_BULK", fewest), contextlib.suppress(FormatError):
            documents.append(flatbuffer_reader.read(data, schema.GRAPH))
    assert documents[1:] in ([], documents[:1])  # either may refuse alone, as they count shared strings differently
    graph_file(data)


def tensor_file(data: bytes) -> None:
    from tosakit.formats.tensor_files import read_tensors
    from tosakit.numerics.conversion import to_stored
    from tosakit.numerics.dtypes import BF16, BOOL, FP32, I8

    path = Path(_SCRATCH.name, "x.json" if data.startswith(b"{") else "x.npy")
    path.write_bytes(data)
    for array in read_tensors(path).values():
        to_stored(array, (I8, FP32, BF16, BOOL)[len(data) % 4], "x")


def configuration(data: bytes) -> None:
    import tosakit

    for dtype in np.float32, np.int8:
        reference = np.ones(2, np.float64 if dtype is np.float32 else dtype)
        str(tosakit.verify_data(reference, reference, np.array([1, 2], dtype), data, "t"))


TARGETS: dict[str, Callable[[bytes], None]] = {
    "flatbuffer": flatbuffer_file,
    **dict.fromkeys(["json", "mlir", "tflite"], graph_file),
    "tensor": tensor_file,
    "config": configuration,
}


def attempt(target: str, data: bytes) -> None:
    from tosakit import TosaError

    with contextlib.suppress(TosaError):
        TARGETS[target](data)


def seeds(target: str) -> Iterator[bytes]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from cases import ROWS, random_case, seeded

    import tosakit

    if target == "tensor":
        yield b'{"type": "bfloat16", "data": [[1.5, NaN], [2, 3]]}'
        for save in np.save, np.savez, np.savez_compressed:
            for dtype in "i1", ">f4", "V2", "?":
                save(file := io.BytesIO(), np.zeros((2, 3), dtype))
                yield file.getvalue()
    elif target == "config":
        from test_verifier import AGAINST_ARM, config

        yield from (json.dumps(config(mode, "FP32", **info)).encode() for mode, info in AGAINST_ARM)
        yield json.dumps(config("RESCALE_INEXACT", "INT8", unsigned_data=True)).encode()
    elif target == "tflite":
        import test_tflite_operators as operators

        yield from (operators.drawn(name, dtype, 0).data() for name, dtype in operators.ROWS)
    else:
        path = Path(_SCRATCH.name, "graph." + target.replace("flatbuffer", "tosa"))
        for op, row in ROWS[::3]:
            with contextlib.suppress(tosakit.TosaError):
                tosakit.save(random_case(op, row, seeded(op), risk=0).graph, path)
                yield path.read_bytes()


def main() -> None:
    import pkgutil

    import atheris

    target, folder, *options = sys.argv[1:]
    with atheris.instrument_imports(include=["tosakit"]):
        import tosakit

        for module in pkgutil.walk_packages(tosakit.__path__, "tosakit."):
            if module.name.split(".")[1] not in ("__main__", "kernels", "runtime", "conformance", "cli", "arm"):
                __import__(module.name)
    # Instrumented, a valid model of very many operators would pass for a hang.
    mock.patch("tosakit.frontends.tflite.converter._MOST_OPERATORS", 10_000).start()
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(seeds(target)):
        Path(folder, f"seed-{number}").write_bytes(data)
    # atheris 3.0 never frees the result of a comparison. Lowering compares tensors, whose results hold whole graphs.
    megabytes = 14_000 if target == "tflite" else 4000
    options = [f"-artifact_prefix={folder}/", "-max_len=6000", "-timeout=60", f"-rss_limit_mb={megabytes}", *options]
    atheris.Setup([sys.argv[0], folder, *options], lambda data: attempt(target, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
