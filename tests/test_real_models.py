"""Graphs from real exporters, against Arm's stored outputs and against Arm's model itself."""

import numpy as np
import pytest
from cases import seeded
from support import model_folders

import tosakit
from tosakit.formats.testdir import Description
from tosakit.graph import Value
from tosakit.numerics.conversion import widen
from tosakit.runtime.inputs import random_tensor

# The last bit of these depends on the maths library, so the bits of whatever they feed do too.
TRANSCENDENTAL = {"EXP", "LOG", "SIGMOID", "TANH", "ERF", "POW", "SIN", "COS"}


def inexact_tensors(model):
    inexact = set()
    for op in model.program.main.steps:
        bilinear = op.name == "RESIZE" and op.output.dtype.is_float and op.output.dtype.bits == 16
        if op.name in TRANSCENDENTAL or bilinear or not op.pure or not inexact.isdisjoint(op.operands):
            inexact.update(op.outputs)
    return inexact


def assert_as_arm(value: Value, ours, theirs, exact):
    assert theirs.shape == ours.shape and theirs.itemsize == ours.itemsize, value.name
    if exact or not value.dtype.is_float:
        assert ours.tobytes() == theirs.tobytes(), value.name
    else:
        ours, theirs = (widen(array.view(value.dtype.storage), value.dtype) for array in (ours, theirs))
        assert np.abs(ours - theirs).max() <= 16 * 2.0**-value.dtype.fraction * np.abs(theirs).max(), value.name


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
@pytest.mark.parametrize("name", model_folders("valid"))
def test_stored_outputs(models, name, engine):
    test = Description.read(models / "valid" / name)
    model = tosakit.Interpreter(test.graph_path, engine=engine)
    results = model.run_stored({name: test.load_input(name) for name, _ in test.inputs})
    inexact = inexact_tensors(model)
    assert list(results) == [name for name, _ in test.outputs]
    for tensor, file in test.outputs:
        value, ours = results[tensor]
        assert_as_arm(value, ours, np.load(test.folder / "expected" / file), value not in inexact)


@pytest.mark.parametrize("name", model_folders("valid"))
def test_intermediates_on_random_inputs(models, arm, name):
    graph = tosakit.load(Description.read(models / "valid" / name).graph_path)
    fused = tosakit.Interpreter(graph, engine="compiled")
    inputs = [random_tensor(value, seeded(name)) for value in fused.inputs]
    final = fused.run_stored(inputs)
    # Arm's Python API returns int48 tensors empty.
    computed = [value for op in fused.program.main.steps for value in op.outputs if value.dtype.bits != 48]
    graph.main.outputs = [value.name for value in computed]
    theirs, status, _ = arm.run(tosakit.serialize(graph), inputs)
    assert status == 0 and len(theirs) == len(computed)
    model = tosakit.Interpreter(graph, engine="compiled")
    ours, inexact = model.run_stored(inputs), inexact_tensors(model)
    for value, expected in zip(computed, theirs):
        assert_as_arm(value, ours[value.name][1], expected, value not in inexact)
    for tensor, (_, array) in final.items():
        assert array.tobytes() == ours[tensor][1].tobytes()


@pytest.mark.parametrize(
    ("name", "rule", "hint"),
    [
        ("et_unet_add_a16w8", "RESCALE.value-range", "16-bit data"),
        ("tfl_lstm_unrolled_16x8", "RESCALE.multiplier-negative", "32768"),
    ],
)
def test_unpredictable_exports(models, command, tmp_path, name, rule, hint):
    status, _, message = command("run", models / "unpredictable" / name, "-o", "out")
    assert status == 1 and rule in message and hint in message
    assert not list(tmp_path.iterdir())
