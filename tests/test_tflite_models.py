"""Real models against LiteRT's reference kernels, tensor by tensor."""

import os
from pathlib import Path

import numpy as np
import pytest
from tflite.oracle import LiteRT, assert_agree

import tosakit

FOLDERS = sorted(path.parent for path in Path(os.environ.get("TOSAKIT_MODELS", "none")).glob("*/*/model.tflite"))
RANDOM_INPUTS = 20
FLOAT_TOLERANCE = 5e-6

# LiteRT's reference kernels are slow, so larger models get all their random inputs only if TOSAKIT_TEST_SEEDS is set.
SLOW = 1 << 15  # elements in the largest tensor


def stored_inputs(folder):
    return [np.load(path) for path in sorted(folder.glob("input_*.npy"))]


def random_like(x, rng):
    if x.dtype == np.int32:  # a shape
        return x
    if x.dtype.kind == "f":
        return rng.standard_normal(x.shape, np.float32)
    return rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, x.shape, x.dtype, endpoint=True)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_tensor_agrees_with_litert(folder):
    data, inputs, rng = (folder / "model.tflite").read_bytes(), stored_inputs(folder), np.random.default_rng(0)
    ours, theirs = tosakit.Interpreter(data, engine="numpy"), LiteRT(data)
    is_integer = not any(value.dtype.is_float for value in ours.inputs)
    tolerance, results = 0 if is_integer else FLOAT_TOLERANCE, theirs.results()
    shared = [name for name in results if name in ours.tensors]
    assert len(shared) > 0.75 * len(results)
    assert ours.graph.main.inputs == [details["name"] or f"tensor_{details['index']}" for details in theirs.inputs]

    count = RANDOM_INPUTS if is_integer else 2
    if max(value.size for value in ours.tensors.values()) > SLOW and "TOSAKIT_TEST_SEEDS" not in os.environ:
        count = 1
    for number in range(1 + count):
        expected, found = theirs.run(inputs), ours.run(inputs, {*shared, *ours.graph.main.outputs})
        for index, (name, output) in enumerate(zip(ours.graph.main.outputs, expected, strict=True)):
            assert_agree(found[name], output, tolerance, f"input {number}, {name}")
            if not number:
                assert_agree(found[name], np.load(folder / f"tflite_output_{index}.npy"), tolerance, name)
        for name in shared:
            mine = found[name].view(np.uint8) ^ 128 if ours.tensors[name].unsigned == "shifted" else found[name]
            assert_agree(mine, theirs.model.get_tensor(results[name]), tolerance, f"input {number}, {name}")
        inputs = [random_like(x, rng) for x in inputs]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_arms_model_runs_the_converted_model(arm, folder):
    graph, inputs = tosakit.load(folder / "model.tflite"), stored_inputs(folder)
    assert tosakit.check(graph).status is tosakit.Status.VALID
    assert graph.version.series == ((1, 1) if "deeplab" in folder.name else (1, 0))
    outputs, status, _ = arm.run(tosakit.serialize(graph), [x.view("i1") if x.dtype == np.uint8 else x for x in inputs])
    assert status == 0
    for index, output in enumerate(outputs):
        expected = np.load(folder / f"tflite_output_{index}.npy")
        assert_agree(output.view(expected.dtype), expected, FLOAT_TOLERANCE, folder.name)
