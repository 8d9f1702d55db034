"""Small files that ask for too much are refused, in a process with little memory and time."""

import os
import resource
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import tosakit
from tosakit.formats import flatbuffer, schema, wire


def huge_tensor():
    b = tosakit.Builder()
    return tosakit.serialize(b.build(b.reduce_max(b.tile(b.const(np.ones((1, 1), np.int8)), (1 << 20, 1 << 20)), 0)))


def huge_input():
    b = tosakit.Builder()
    return tosakit.serialize(b.build(b.abs(b.input("x", (1 << 20, 1 << 20), "fp32"))))


def looping(cond, body, start=0):
    b = tosakit.Builder()
    return tosakit.serialize(b.build(*b.while_loop([b.const([start])], lambda x: cond(b, x), lambda x: body(b, x))))


def shared_tables():
    """A thousand regions that are all one, of a thousand blocks that are all one, of a thousand tensors."""
    b = tosakit.Builder()
    document = wire.to_document(b.build(b.input("x", [1], "int8")))
    (region,) = document["regions"]
    (block,) = region["blocks"]
    block["tensors"] += [{}] * 999
    region["blocks"] += [{}] * 999
    document["regions"] += [{}] * 999
    data = bytearray(flatbuffer.write(document, schema.GRAPH, schema.IDENTIFIER))
    words = np.frombuffer(data, "<u4", len(data) // 4)
    for at in np.flatnonzero(words == 1000):
        if (words[at + 1 : at + 1001] >= 4 * np.arange(1000, 0, -1)).all():
            words[at + 1 : at + 1001] = words[at + 1] - 4 * np.arange(1000)
    return bytes(data)


def capped(folder, *arguments, **variables):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-m", "tosakit", *arguments]
    run = subprocess.run(
        command, cwd=folder, env=os.environ | variables, preexec_fn=cap, capture_output=True, text=True
    )
    return run.returncode, run.stderr


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (huge_tensor, "TOSAKIT_MAX_TENSOR_BYTES"),
        (huge_input, "TOSAKIT_MAX_TENSOR_BYTES"),
        (shared_tables, "refer to one another"),
        (lambda: looping(lambda b, x: b.const([True]), lambda b, x: b.add(x, 1)), "never ends"),
        (lambda: looping(lambda b, x: b.greater(9, x), lambda b, x: b.minimum(b.add(x, 1), 5)), "never ends"),
        (lambda: looping(lambda b, x: b.greater(9, x), lambda b, x: b.bitwise_not(x)), "TOSAKIT_MAX_LOOP_ITERATIONS"),
    ],
)
def test_a_tiny_hostile_model(tmp_path, make, message):
    (tmp_path / "m.tosa").write_bytes(data := make())
    status, error = capped(tmp_path, "run", "m.tosa", "--random", "--level", "none")
    assert len(data) < 50_000 and status == 3 and message in error, error


def test_both_sides_of_each_adjustable_limit(tmp_path):
    (tmp_path / "m.tosa").write_bytes(data := looping(lambda b, x: b.greater(100, x), lambda b, x: b.add(x, 1)))
    for name, needed in ("FILE_BYTES", len(data)), ("LOOP_ITERATIONS", 100), ("TENSOR_BYTES", 12):
        statuses = [
            capped(tmp_path, "run", "m.tosa", **{f"TOSAKIT_MAX_{name}": str(n)})[0] for n in (needed - 1, needed)
        ]
        assert statuses == [3, 0], name


def test_tensor_files_that_claim_too_much(tmp_path, monkeypatch):
    b = tosakit.Builder()
    tosakit.save(b.build(b.input("x", [1], "int8")), tmp_path / "m.tosa")
    header = b"{'descr': '|i1', 'fortran_order': False, 'shape': (1000000000000,)}"
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(10**6))
    for file, message in ("x.npy", "cut off"), ("x.npz", "unpacked size"), ("/dev/zero", "device"):
        status, error = capped(tmp_path, "run", "m.tosa", "-i", file, TOSAKIT_MAX_FILE_BYTES="100000")
        assert status == 3 and message in error
