"""Dynamic dimensions: bound from inputs or --shape, carried through a graph, and written as a static one."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from breaking import ERROR, V1_0, V1_1, found, single, value_named
from cases import CUSTOM_NAMES, ROWS, random_case, seeded
from support import assert_same_bits

import tosakit
from tosakit.cli import infer_shapes
from tosakit.graph import UNRANKED
from tosakit.numerics.dtypes import SHAPE
from tosakit.ops import OPERATORS


def flattening():
    """[N, H, 4] to [N, H * 4], with the new shape worked out by shape operators."""
    b = tosakit.Builder((1, 1))
    x = b.input("x", [-1, -1, 4], "int32", example=[2, 3, 4])
    shape = b.concat_shape([b.dim(x, 0), b.mul_shape(b.dim(x, 1), [4])])
    b.output(b.add(b.reshape(x, shape), 1), "y")
    return b.build()


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


@pytest.mark.parametrize("suffix", [".tosa", ".json", ".mlir"])
def test_shapes_are_bound_from_the_inputs(suffix, tmp_path):
    tosakit.save(flattening(), tmp_path / f"m{suffix}")
    model = tosakit.Interpreter(tmp_path / f"m{suffix}")
    for n, h in (1, 1), (5, 2), (2, 7), (5, 2):
        assert_same_bits(model.run([counting(n, h, 4)]), {"y": counting(n, 4 * h) + 1})


def test_plans_are_kept_for_shapes_seen_before():
    model = tosakit.Interpreter(flattening())
    first = model.for_inputs([counting(2, 3, 4)])
    assert model.for_inputs([counting(3, 2, 4)]) is not first
    assert model.for_inputs({"x": counting(2, 3, 4)}) is first


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 3, 5), r"must have shape \[-1, -1, 4\]"), ((3, 4), "must have"), ((0, 3, 4), "least 1")]
)
def test_an_input_must_fit_its_signature(shape, message):
    with pytest.raises(tosakit.InputError, match=message):
        tosakit.run(flattening(), [counting(*shape)])


@pytest.mark.parametrize("unranked", [False, True])
@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - {"CUSTOM"}))
def test_every_operator_passes_shapes_on(op, unranked):
    tosakit.register_custom(*CUSTOM_NAMES, lambda arrays, positions: [arrays[i] for i in positions])
    row = [row for name, row in ROWS if name == op][-1]
    graph, inputs = random_case(op, row, seeded("dynamic", op), risk=0, version=(1, 1))
    expected = tosakit.run(graph, inputs)
    for block in graph.blocks:
        block.values = [
            value
            if value.data is not None or value.dtype is SHAPE
            else replace(value, shape=UNRANKED if unranked else (-1,) * len(value.shape))
            for value in block.values
        ]
    graph = tosakit.load(tosakit.serialize(graph))
    assert found(graph) == {}
    assert_same_bits(tosakit.run(graph, inputs), expected)


def test_a_shape_that_breaks_a_rule_is_an_invalid_graph():
    b = tosakit.Builder((1, 1))
    graph = b.build(b.max_pool2d(b.input("x", [1, -1, 2, 1], "int8", example=[1, 2, 2, 1]), (2, 2), (2, 2)))
    model = tosakit.Interpreter(graph)
    assert next(iter(model.run([np.ones((1, 6, 2, 1), np.int8)]).values())).shape == (1, 3, 1, 1)
    with pytest.raises(tosakit.InvalidGraph, match="inexact-stride"):
        model.run([np.ones((1, 5, 2, 1), np.int8)])


def test_levels_apply_to_bound_shapes():
    graph = tosakit.load(tosakit.serialize(flattening()), {"x": (1 << 15, 1 << 15, 4)})
    assert set(found(graph)) == {"graph.level-log2-size"}


def test_rules_that_need_no_sizes_are_checked_without_them():
    graph = single("CONV2D", version=V1_1, input=(-1, -1, 4, 5), stride=[0, 1], output=(-1, -1, 3, 3))
    assert set(found(graph)) == {"CONV2D.dimension", "CONV2D.stride-range"}
    report = tosakit.check(flattening())
    assert (report.status, report.dynamic, report.extensions) == (0, True, ["EXT-SHAPE"])


def test_a_declared_size_is_held_against_the_derived_one():
    graph = single("ABS", version=V1_1, like=(-1, 3), output=(2, -1))
    assert tosakit.run(graph, [counting(2, 3)])["output"].shape == (2, 3)
    with pytest.raises(tosakit.InvalidGraph, match="output-shape"):
        tosakit.run(graph, [counting(4, 3)])


def test_a_slice_of_dynamic_size_takes_the_rest():
    graph = single("SLICE", "int32", (-1, 3), V1_1, start=[1, 1], size=[-1, 2], output=(-1, 2))
    assert_same_bits(tosakit.run(graph, [counting(4, 3)])["output"], counting(4, 3)[1:, 1:])


def test_a_shape_that_nothing_settles_is_named():
    graph = single("CUSTOM", version=V1_1, output_list=[(-1, 3)])
    with pytest.raises(tosakit.Unsupported, match="'output_list0'"):
        tosakit.Interpreter(graph)


def test_variables_last_across_shapes():
    b = tosakit.Builder((1, 1))
    total = b.variable("total", [1], "fp32", initial_value=0)
    y = b.add(b.variable_read(total), b.reduce_sum(b.input("x", [-1], "fp32"), 0))
    b.variable_write(total, y)
    model = tosakit.Interpreter(b.build(y))
    assert [model.run([np.ones(n, np.float32)])[y.name].item() for n in (2, 3, 2)] == [2, 5, 7]


def test_in_1_0_only_an_explicit_shape_binds():
    graph = single("ABS", version=V1_0, like=(-1, 3))
    assert found(graph) == {"graph.dimension-range": ERROR}
    assert "--shape" in str(tosakit.check(graph).findings[0])
    assert value_named(tosakit.load(tosakit.serialize(graph), {"input1": (5, 3)}), "output").shape == (5, 3)


def test_commands(command):
    tosakit.save(flattening(), "m.tosa")
    np.save("x.npy", counting(2, 5, 4))
    assert command("run", "m.tosa", "-i", "x.npy", "-o", "out", "--dump", "dump").status == 0
    assert_same_bits(np.load("out/y.npy"), counting(2, 20) + 1)
    assert "--shape" in command("run", "m.tosa", "--random").err
    assert "[3, 8]" in command("run", "m.tosa", "--random", "--shape", "3x2x4").out
    for name in "check", "info":
        status, text, _ = command(name, "m.tosa")
        assert (status, "--shape" in text, "EXT-SHAPE" in text) == (0, True, True)
        assert not json.loads(command(name, "m.tosa", "--shape", "x=1x1x4", "--json").out)["dynamic"]
    assert command("convert", "m.tosa", "s.tosa", "--shape", "x=2x5x4", "--tosa-version", "1.0").status == 0
    assert {node.op for node in tosakit.load("s.tosa").main.nodes} == {"CONST", "CONST_SHAPE", "RESHAPE", "ADD"}
    assert_same_bits(tosakit.run("s.tosa", [counting(2, 5, 4)])["y"], counting(2, 20) + 1)


def test_check_reports_what_a_shape_breaks(command):
    tosakit.save(single("ADD", version=V1_1, input1=(-1, 3), input2=(2, 3)), "m.tosa")
    status, text, _ = command("check", "m.tosa", "--shape", "5x3", "--json")
    assert (status, json.loads(text)["findings"][0]["rule"]) == (2, "ADD.broadcast-shape")


def test_infer_shapes_as_executorch_calls_it(tmp_path):
    tosakit.save(flattening(), tmp_path / "model.tosa")
    request = {"tosa_file": str(tmp_path / "model.tosa"), "shapes": {"x": [3, 2, 4], "unused": [1]}}
    (tmp_path / "case.json").write_text(json.dumps(request))
    script = "import subprocess, sys, tosakit.arm as a; a.install(); subprocess.run(['infer_shapes', sys.argv[1]])"
    subprocess.run([sys.executable, "-c", script, tmp_path / "case.json"], check=True, env=os.environ | {"PATH": ""})
    assert value_named(tosakit.load(tmp_path / "resolved_model.tosa"), "y").shape == (3, 8)


@pytest.mark.parametrize("fields", [[], {"tosa_file": "m.tosa"}, {"tosa_file": "m.tosa", "shapes": {"x": [1.5]}}])
def test_infer_shapes_refuses_a_bad_request(fields, command):
    Path("case.json").write_text(json.dumps(fields))
    status, _, message = command("case.json", main=infer_shapes.main)
    assert (status, '"shapes"' in message) == (3, True)


def test_a_real_model_with_a_dynamic_batch(models, arm):
    folder = models / "valid" / "tfl_kws_int8"
    x, y = np.load(folder / "input_0.npy"), np.load(folder / "expected" / "output_0.npy")
    batch = np.concatenate([x, x[:, ::-1], x])
    (found,) = tosakit.run(folder / "dynamic_batch.tosa", [batch]).values()
    assert_same_bits(found[::2], np.concatenate([y, y]))
    static = tosakit.load(folder / "dynamic_batch.tosa")
    static = tosakit.load(static, {static.main.inputs[0]: batch.shape})
    (theirs,), status, _ = arm.run(tosakit.serialize(static), [batch])
    assert status == 0
    assert_same_bits(theirs, found)


def test_convert_settles_dynamic_dimensions_behind_static_inputs(command):
    tosakit.save(single("ABS", version=V1_1, output=(-1, -1)), "m.tosa")
    assert command("convert", "m.tosa", "s.tosa", "--shape", "2x3").status == 0
    assert value_named(tosakit.load("s.tosa"), "output").shape == (2, 3)
