"""Binary .tosa files: what we read, and that Arm's tools read what we write."""

import numpy as np
import pytest
from cases import ROWS, random_case, row_id, seeded

import tosakit
from tosakit.formats import flatbuffer, flatbuffer_reader, schema, wire

WEIGHTS = np.arange(1000, dtype=np.float32)


def adding():
    b = tosakit.Builder()
    return b.build(b.add(b.input("x", [1000], "fp32"), b.const(WEIGHTS, name="weights")))


def with_outside_constant():
    document = wire.to_document(adding())
    (tensor,) = [tensor for tensor in document["regions"][0]["blocks"][0]["tensors"] if tensor.pop("data", None)]
    tensor |= {"offset": 4096, "size": WEIGHTS.nbytes}
    return flatbuffer.write(document, schema.GRAPH, schema.IDENTIFIER).ljust(4096, b"\0") + WEIGHTS.tobytes()


@pytest.mark.parametrize("file", [lambda: tosakit.serialize(adding()), with_outside_constant])
def test_constants_are_not_copied(file):
    data = file()
    model = tosakit.Interpreter(data)
    (constant,) = model.program.constants.values()
    assert np.shares_memory(constant, np.frombuffer(data, np.uint8))
    assert model.run([WEIGHTS])["add"].tolist() == (2 * WEIGHTS).tolist()


def test_an_outside_constant_that_is_cut_off():
    with pytest.raises(tosakit.FormatError, match="the data of 'weights' ends at byte 8096"):
        tosakit.load(with_outside_constant()[:-1])


def test_damaged_files_give_only_our_errors():
    rng, outcomes = seeded("damage"), set()
    for op, row in ROWS[::9]:
        whole = np.frombuffer(tosakit.serialize(random_case(op, row, rng, risk=0).graph), np.uint8)
        for _ in range(20):
            data = whole.copy()
            data[rng.integers(len(data))] = rng.choice([0, 1, 255, rng.integers(256)])
            try:
                outcomes.add(tosakit.check(tosakit.load(data.tobytes())).status)
            except tosakit.TosaError as error:
                outcomes.add(type(error))
    assert {tosakit.Status.VALID, tosakit.Status.ERROR, tosakit.FormatError} <= outcomes


# Arm's model runs CUSTOM only from a shared library.
FIRST_ROWS = list({op: (op, row) for op, row in reversed(ROWS) if op != "CUSTOM" and row.since == (1, 0)}.values())


@pytest.mark.parametrize(("op", "row"), FIRST_ROWS, ids=[row_id(*case) for case in FIRST_ROWS])
def test_arm_runs_what_we_write(arm, op, row):
    graph, inputs = random_case(op, row, seeded("arm", op), risk=0)
    ours = tosakit.run(graph, inputs)
    theirs, status, _ = arm.run(tosakit.serialize(graph), [inputs[name] for name in graph.main.inputs])
    assert status == 0
    for name, expected in zip(graph.main.outputs, theirs, strict=True):
        assert ours[name].shape == expected.shape
        if ours[name].dtype.kind in "bi":
            assert ours[name].tolist() == expected.tolist()


def read_with(monkeypatch, fewest_in_bulk, data):
    monkeypatch.setattr(flatbuffer_reader, "_FEWEST_IN_BULK", fewest_in_bulk)
    try:
        return flatbuffer_reader.read(data, schema.GRAPH)
    except tosakit.FormatError:
        return "refused"


def test_tables_read_together_equal_those_read_one_by_one(monkeypatch):
    rng, refused = seeded("bulk"), 0
    for op, row in ROWS[::7]:
        graph = random_case(op, row, rng, risk=0).graph
        graph.main.nodes[-1].location = "é\0" * int(rng.choice([1, 100]))
        whole = tosakit.serialize(graph)
        assert read_with(monkeypatch, 1, whole) == read_with(monkeypatch, 1 << 30, whole) != "refused"
        for _ in range(8):
            data = bytearray(whole)
            data[rng.integers(len(data))] = rng.choice([0, 1, 4, 255, rng.integers(256)])
            together, apart = (read_with(monkeypatch, fewest, bytes(data)) for fewest in (1, 1 << 30))
            assert together == apart
            refused += together == "refused"
    assert refused > 50
