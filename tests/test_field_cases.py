"""Mistakes from public bug reports on TOSA compilers and lowerings, each as a small graph."""

import numpy as np
import pytest
from breaking import ERROR, UNPREDICTABLE, block, found, run, single, subject, tensor

import tosakit
from tosakit.graph import Node


@pytest.mark.parametrize(("mode", "expected"), [("SINGLE_ROUND", [11, -11]), ("DOUBLE_ROUND", [12, -12])])
def test_single_and_double_rounding_differ(mode, expected):
    """tensorflow#25087"""
    graph = single("RESCALE", "int32 int8", (2,), multiplier=[1583594044], shift=[40], rounding_mode=mode)
    assert run(graph, np.int32([7984, -7984])).tolist() == expected


@pytest.mark.parametrize("bits", [8, 16])
def test_unsigned_zero_point_is_not_sign_extended(bits):
    """llvm-project#138780"""
    half = 1 << (bits - 1)
    graph = single("RESCALE", f"int{bits} int{bits}", (3,), input_zp=[-half], input_unsigned=True)
    x = np.array([0, half, 2 * half - 1], f"uint{bits}").view(f"int{bits}")
    assert run(graph, x).tolist() == [-half, 0, half - 1]


@pytest.mark.parametrize("target", ["int8", "int16"])
def test_int32_cannot_rescale_to_unsigned(target):
    """executorch#21393"""
    graph = single("RESCALE", f"int32 {target}", output_unsigned=True)
    assert found(graph) == {"RESCALE.unsigned-output-from-wide": ERROR}


@pytest.mark.parametrize("axis", [0, 1])
def test_bilinear_resize_with_half_pixel_centres(axis):
    """llvm-project#59585"""
    x = np.float32([1, 2, 3, 4]).reshape((1, 1, 4, 1) if axis else (1, 4, 1, 1))
    scale, edge = ([1, 1, 4, 2], np.array([0, 1])) if axis else ([4, 2, 1, 1], np.array([1, 0]))
    graph = single("RESIZE", "fp32 fp32", input=x.shape, scale=scale, offset=-edge, border=edge, mode="BILINEAR")
    assert run(graph, x).ravel().tolist() == [1, 1.25, 1.75, 2.25, 2.75, 3.25, 3.75, 4]


@pytest.mark.parametrize("mode", ["NEAREST", "BILINEAR"])
def test_resize_cannot_shrink_by_16(mode):
    """executorch f5c1c7e179"""
    geometry = {"scale": [2, 32, 2, 32], "offset": [15, 15], "border": [-15, -15]}
    graph = single("RESIZE", "fp32 fp32", input=(1, 16, 16, 1), mode=mode, **geometry)
    assert found(graph) == {"RESIZE.scale-shrink": ERROR}


def test_average_pool_does_not_count_padding():
    """torch-mlir#3822"""
    graph = single("AVG_POOL2D", "fp32 fp32", input=(1, 2, 2, 1), kernel=[3, 3], pad=[1] * 4)
    assert run(graph, np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1)).ravel().tolist() == [2.5] * 4


@pytest.mark.parametrize("op", ["MAX_POOL2D", "AVG_POOL2D", "CONV2D", "DEPTHWISE_CONV2D"])
def test_window_must_end_at_the_edge(op):
    """llvm-project#134907"""
    (finding,) = tosakit.check(single(op, input=(1, 2, 59, 2), stride=[2, 2])).findings
    assert (finding.rule, finding.status) == (f"{op}.inexact-stride", ERROR)
    assert "SLICE off the last 1" in finding.message
    assert found(single(op, input=(1, 2, 58, 2), stride=[2, 2])) == {}


def test_int16_convolution_accumulates_in_48_bits():
    """torch-mlir#4583"""
    shape = (1, 1, 1, 1024)
    graph = single("CONV2D", "int16 int8 int48 int48", input=shape, weight=np.full(shape, 127), bias=[1])
    assert run(graph, np.full(shape, 32767, np.int16)).item() == 4261282817


@pytest.mark.parametrize("target", ["int8", "int16", "int32"])
def test_cast_to_integer_rounds_ties_to_even(target):
    """torch-mlir#3946"""
    result = run(single("CAST", f"fp32 {target}", (5,)), np.float32([0.5, 1.5, 2.5, -1.5, 2.7]))
    assert result.tolist() == [0, 2, 2, -2, 3]


@pytest.mark.parametrize("target", ["int8", "int16", "int32"])
def test_true_casts_to_one(target):
    """llvm-project#57951"""
    assert run(single("CAST", f"bool {target}", (2,)), np.array([True, False])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("target", "given", "expected"),
    [("fp16", [65519, 65520], [65504, np.inf]), ("fp8e4m3", [464, 465], [448, np.nan])],
)
def test_cast_overflows_without_saturating(target, given, expected):
    """ai-ml-emulation-layer-for-vulkan#356"""
    result = run(single("CAST", f"fp32 {target}", (2,)), np.float32(given))
    np.testing.assert_array_equal(result.astype(np.float32), expected)


@pytest.mark.parametrize(("mode", "expected"), [("PROPAGATE", 1), ("IGNORE", 2)])
def test_argmax_with_nan(mode, expected):
    """llvm-project#133074"""
    graph = single("ARGMAX", "fp32 int32", (4,), nan_mode=mode)
    assert run(graph, np.float32([1, np.nan, 5, np.nan])).item() == expected


@pytest.mark.parametrize("op", ["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"])
def test_shift_past_the_width(op):
    """llvm-project#154332"""
    with pytest.raises(tosakit.Unpredictable, match="the shift is 53"):
        run(single(op, "int16", (1,)), np.int16([10]), np.int16([53]))
    assert found(single(op, "int16", input1=[10], input2=[53])) == {f"{op}.shift-range": UNPREDICTABLE}


def test_division_by_zero():
    """llvm-project#128682"""
    with pytest.raises(tosakit.Unpredictable, match=r"INTDIV\.divide-by-zero"):
        run(single("INTDIV", like=(1,)), np.int32([1]), np.int32([0]))


def test_rank_0():
    """torch-mlir#4596"""
    assert found(single("REDUCE_SUM", like=())) == {"REDUCE_SUM.rank": ERROR}
    assert found(single("ADD", input1=(1,), input2=())) == {"ADD.broadcast-rank": ERROR}
    result = run(single("ABS", like=()), np.array(-3, np.int32))
    assert (result.shape, result.item()) == ((), 3)


def test_branches_may_use_the_same_names():
    """executorch#15381"""
    graph = single("COND_IF", like=(1,))
    for side, op in (("then_graph", "CEIL"), ("else_graph", "FLOOR")):
        graph.blocks.append(block([Node(op, ["x"], ["y"])], [tensor(name, (1,)) for name in "xy"], "x", "y", side))
        subject(graph).attributes[side] = side
    for form in (graph, tosakit.serialize(graph)):
        assert [run(form, np.array(taken), np.float32([1.5])).item() for taken in (True, False)] == [2, 1]
