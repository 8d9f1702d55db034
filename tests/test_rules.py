"""Each operator's own rules that need no input data, on both sides where they have a boundary."""

import numpy as np
import pytest
from breaking import (
    CONVOLUTIONS,
    ERROR,
    POOLS,
    UNPREDICTABLE,
    cases,
    constant,
    found,
    ids,
    passing,
    returning,
    single,
    subject,
    tensor,
)

import tosakit
from tosakit.graph import Value
from tosakit.numerics.dtypes import FP32, I8, I16
from tosakit.ops import OPERATORS
from tosakit.ops.elementwise import Binary
from tosakit.ops.reduction import Reduction

BROADCASTING = [op for op, definition in OPERATORS.items() if issubclass(definition, Binary)] + ["SELECT"]
WITH_AXIS = [op for op, definition in OPERATORS.items() if issubclass(definition, Reduction)] + ["CONCAT", "REVERSE"]
WINDOWED = "CONV2D DEPTHWISE_CONV2D AVG_POOL2D MAX_POOL2D"
SCALE16 = {"scale32": False, "multiplier": constant("multiplier", [1], I16)}


def resize(rule, axis, size=3, scale=(1, 1), offset=0, border=0):
    order = slice(None, None, -1 if axis else 1)
    scales = [list(scale), [1, 1]][order]
    return cases(
        "RESIZE", rule, input=(1, *(size, 3)[order], 1), scale=scales[0] + scales[1],
        offset=[offset, 0][order], border=[border, 0][order],
    )  # fmt: skip


def resizes(rule, **changes):
    return resize(rule, 0, **changes) + resize(rule, 1, **changes)


BROKEN = [
    *cases(BROADCASTING, "broadcast-rank", input2=(3,)),
    *cases(BROADCASTING, "broadcast-shape", input2=(2, 2)),
    *cases(WITH_AXIS, "axis", axis=-1),
    *cases(WITH_AXIS, "axis", axis=2),
    *cases(CONVOLUTIONS, "bias-length", bias=(2,)),
    *cases(CONVOLUTIONS, "zero-point", types="int16 int8 int48 int48", input_zp=[1]),
    *cases(CONVOLUTIONS, "zero-point", types="int8 int4 int32 int32", weight_zp=[-1]),
    *cases("AVG_POOL2D NEGATE", "zero-point", types="int16 int32", output_zp=[1]),
    *cases("AVG_POOL2D", "zero-point", types="fp32 fp32", input_zp=[np.nan]),
    *cases("NEGATE", "zero-point", types="fp16 fp16", input1_zp=[0.5]),
    *cases("MATMUL", "zero-point", types="int16 int16 int48", a_zp=[1]),
    *cases("MATMUL", "zero-point", types="bf16 bf16 fp32", b_zp=[1]),
    *cases(WINDOWED, "kernel-too-large", input=(1, 1, 4, 2)),
    *cases("CONV2D DEPTHWISE_CONV2D", "kernel-too-large", dilation=[1, 4]),
    *cases("CONV3D", "kernel-too-large", dilation=[4, 1, 1]),
    *cases(WINDOWED, "inexact-stride", stride=[3, 1]),
    *cases(WINDOWED, "inexact-stride", stride=[1, 3]),
    *cases("CONV3D", "inexact-stride", stride=[3, 1, 1]),
    *(case for pad in np.eye(4, dtype=int) for case in cases(POOLS, "pad-too-large", pad=list(2 * pad))),
    *(case for pad in np.eye(4, dtype=int) for case in cases("TRANSPOSE_CONV2D", "out_pad-range", out_pad=-2 * pad)),
    *cases("FFT2D RFFT2D", "power-of-two", input_real=(1, 3, 4), input_imag=(1, 3, 4)),
    *cases("FFT2D RFFT2D", "power-of-two", input_real=(1, 2, 6), input_imag=(1, 2, 6)),
    *cases("CLAMP", "bounds-order", min_val=2, max_val=1),
    *cases("CLAMP", "bounds-nan", types="fp32", min_val=np.nan),
    *cases("CLAMP", "bounds-nan", types="bf16", max_val=np.nan),
    *cases("CAST", "input-unsigned", types="int8 int32", input_unsigned=True),
    *cases("TABLE", "table-size", UNPREDICTABLE, table=[0] * 257),
    *cases("TABLE", "table-size", UNPREDICTABLE, types="int16 int32", table=[0] * 512),
    *cases("SCATTER", "too-many-indices", UNPREDICTABLE, values_in=(1, 2, 2)),
    *cases("CONCAT", "no-inputs", input1=[]),
    *cases("CONCAT", "input-rank", input1=[(2, 3), (2,)]),
    *cases("CONCAT", "input-shape", input1=[(2, 3), (2, 4)]),
    *cases("CONCAT", "input-shape", input1=[(2, 3), (1, 3)], axis=1),
    *cases("PAD", "padding-length", padding=[0, 0]),
    *cases("PAD", "padding-range", padding=[0, 0, 1, -1]),
    *cases("RESHAPE", "size", shape=[5]),
    *cases("RESHAPE", "size", shape=[-1, 4]),
    *cases("SLICE", "start-length", start=[0]),
    *cases("SLICE", "size-length", size=[1, 1, 1]),
    *cases("SLICE", "start-range", start=[0, -1]),
    *cases("SLICE", "size-range", size=[2, 0]),
    *cases("SLICE", "bounds", start=[0, 1]),
    *cases("TILE", "multiples-length", multiples=[1]),
    *cases("TILE", "multiples-range", multiples=[1, 0]),
    *cases("TRANSPOSE", "perms-range", perms=[0, 2]),
    *cases("TRANSPOSE", "perms-range", perms=[-1, 0]),
    *cases("TRANSPOSE", "perms-repeat", perms=[1, 1]),
    *cases("RESIZE", "mode-type", mode="BILINEAR"),
    *cases("RESIZE", "mode-type", types="int16 int48"),
    *resizes("scale-range", scale=(0, 1)),
    *resizes("scale-range", scale=(1, 0)),
    *resizes("scale-numerator", scale=(2049, 2049)),
    *resizes("scale-shrink", size=17, scale=(1, 16)),
    *resizes("offset-range", offset=-2),
    *resizes("offset-range", size=20, offset=16),
    *resizes("border-range", border=1),
    *resizes("border-range", size=20, border=-17),
    *resizes("inexact-scale", scale=(1, 3)),
    *resizes("image-size", size=16384, border=-1),
    *resizes("image-size", size=16383, offset=-1),
    *cases("RESCALE", "input-zero-point", types="int16 int8", input_zp=[-32768]),
    *cases("RESCALE", "output-zero-point", types="int8 int32", output_zp=[1]),
    *cases("RESCALE", "input-zero-point-uint16", types="int16 int8", input_zp=[1], input_unsigned=True),
    *cases("RESCALE", "output-zero-point-uint16", types="int8 int16", output_zp=[32767], output_unsigned=True),
    *cases("RESCALE", "scale32-int48", types="int48 int8"),
    *cases("RESCALE", "double-round-scale16", rounding_mode="DOUBLE_ROUND", **SCALE16),
    *cases("RESCALE", "both-unsigned", input_unsigned=True, output_unsigned=True),
    *cases("RESCALE", "unsigned-input-type", types="int32 int8", input_unsigned=True),
    *cases("RESCALE", "unsigned-input-type", types="int48 int8", input_unsigned=True, **SCALE16),
    *cases("RESCALE", "unsigned-input-to-int32", types="int8 int32", input_unsigned=True),
    *cases("RESCALE", "unsigned-output-type", types="int8 int32", output_unsigned=True),
    *cases("RESCALE", "unsigned-output-from-wide", types="int32 int8", output_unsigned=True),
    *cases("RESCALE", "unsigned-output-from-wide", types="int48 int16", output_unsigned=True, **SCALE16),
    *cases("RESCALE", "multiplier-type", scale32=False),
    *cases("RESCALE", "multiplier-type", multiplier=SCALE16["multiplier"]),
    *cases("RESCALE", "per-channel-rank", input=(), per_channel=True),
    *cases("RESCALE", "scale-length", per_channel=True),
    *cases("RESCALE", "scale-length", multiplier=[1] * 3, shift=[30] * 3),
    *cases("CONST", "data-length", output=Value("output", FP32, (2,), bytes(7))),
    *cases("CONST_SHAPE", "data-length", output=(2,)),
    *cases("COND_IF", "condition-size", condition=(2,)),
    *cases("COND_IF", "unknown-graph", else_graph="missing"),
    *cases("COND_IF", "then-outputs", then_graph="never"),
    *cases("COND_IF", "else-outputs", else_graph="never"),
    *cases("WHILE_LOOP", "unknown-graph", cond_graph="missing"),
    *cases("WHILE_LOOP", "outputs", output_list=[(3, 2)]),
    *cases("WHILE_LOOP", "body-outputs", body_graph="never"),
    *cases("WHILE_LOOP", "condition-type", like=(1,), cond_graph="same"),
    *cases("VARIABLE", "initial-value", UNPREDICTABLE, variable=Value("variable", I8, (4,), bytes(3))),
    *cases("VARIABLE_READ VARIABLE_WRITE", "variable-shape", UNPREDICTABLE, state=tensor("state", (6,), I8)),
    *cases("VARIABLE_READ VARIABLE_WRITE", "variable-type", UNPREDICTABLE, state=tensor("state")),
    *cases("VARIABLE_READ VARIABLE_WRITE", "undeclared", UNPREDICTABLE, state=tensor("other")),
]

JUST_LEGAL = [
    *cases(BROADCASTING, "broadcast-shape", input1=(1, 3), input2=(2, 1)),
    *cases(WITH_AXIS, "axis", axis=1),
    *cases("CONV2D CONV3D TRANSPOSE_CONV2D", "bias-length", bias=(3,)),
    *cases("DEPTHWISE_CONV2D", "bias-length", bias=(6,)),
    *cases(CONVOLUTIONS, "zero-point", input_zp=[-128], weight_zp=[127]),
    *cases(CONVOLUTIONS, "zero-point", types="int16 int8 int48 int48", weight_zp=[1]),
    *cases("NEGATE", "zero-point", types="fp32 fp32", output_zp=[-0.0]),
    *cases(WINDOWED, "kernel-too-large", input=(1, 2, 1, 2), pad=[0, 0, 1, 0]),
    *cases(POOLS, "pad-too-large", kernel=[2, 3], pad=[1, 1, 2, 2]),
    *cases("TRANSPOSE_CONV2D", "out_pad-range", out_pad=[-1] * 4),
    *cases("FFT2D RFFT2D", "power-of-two", input_real=(3, 1, 1), input_imag=(3, 1, 1)),
    *cases("CLAMP", "bounds-order", min_val=1, max_val=1),
    *cases("TABLE", "table-size", types="int16 int32", table=[0] * 513),
    *cases("SCATTER", "too-many-indices", values_in=(1, 3, 2)),
    *cases("RESHAPE", "size", input1=(1,), shape=[]),
    *cases("SLICE", "bounds", start=[1, 2], size=[1, 1]),
    *resizes("scale-numerator", scale=(2048, 2048)),
    *resizes("scale-shrink", size=32, scale=(2, 31)),
    *resizes("offset-range", offset=-1),
    *resizes("offset-range", size=20, offset=15),
    *resizes("border-range", scale=(4, 1), border=3),
    *resizes("border-range", size=20, border=-16),
    *resizes("image-size", size=16383),
    *cases("RESCALE", "input-zero-point-uint16", types="int16 int8", input_zp=[-32768], input_unsigned=True),
    *cases("RESCALE", "output-zero-point-uint16", types="int8 int16", output_zp=[-32768], output_unsigned=True),
    *cases("RESCALE", "scale-length", multiplier=[1] * 3, shift=[30] * 3, per_channel=True),
    *cases("COND_IF", "condition-size", condition=(1, 1, 1)),
]

_OTHER, _CARRIED = [tensor("x", (3, 2))], [tensor("x")]
WRONG_BLOCKS = [
    ("COND_IF.then-inputs", "then_graph", returning("wrong", _OTHER, constant("y", np.zeros((2, 3)), FP32))),
    ("COND_IF.else-inputs", "else_graph", returning("wrong", [], constant("y", np.zeros((2, 3)), FP32))),
    ("WHILE_LOOP.cond-inputs", "cond_graph", returning("wrong", _OTHER, constant("y", False, "bool"))),
    ("WHILE_LOOP.body-inputs", "body_graph", returning("wrong", _OTHER, constant("y", np.zeros((2, 3)), FP32))),
    ("WHILE_LOOP.condition-size", "cond_graph", returning("wrong", _CARRIED, constant("y", [False] * 2, "bool"))),
]

TRIPPED = {*ids(BROKEN), *ids(WRONG_BLOCKS)}


@pytest.mark.parametrize("case", BROKEN, ids=ids(BROKEN))
def test_broken(case):
    assert found(case.graph()) == {case.rule: case.status}
    with pytest.raises(tosakit.InvalidGraph if case.status is ERROR else tosakit.Unpredictable, match=case.rule):
        tosakit.Interpreter(case.graph(), engine="numpy")


@pytest.mark.parametrize("case", JUST_LEGAL, ids=ids(JUST_LEGAL))
def test_just_legal(case):
    assert found(case.graph()) == {}


@pytest.mark.parametrize(("rule", "attribute", "wrong"), WRONG_BLOCKS, ids=ids(WRONG_BLOCKS))
def test_block_with_the_wrong_signature(rule, attribute, wrong):
    graph = single(rule.split(".")[0], **{attribute: "wrong"})
    graph.blocks.append(wrong)
    assert found(graph) == {rule: ERROR}


def test_block_signatures_compare_types_too():
    graph = single("COND_IF", then_graph="wrong")
    graph.blocks.append(passing("wrong", [tensor("x", dtype="fp16")]))
    assert set(found(graph)) == {"COND_IF.then-inputs", "COND_IF.then-outputs"}


def test_message_gives_the_rule_the_numbers_and_the_location():
    graph = single("CONV2D", weight=(8, 2, 2, 2), bias=(3,))
    subject(graph).location = "model.py:12"
    (finding,) = tosakit.check(graph).findings
    assert (
        str(finding) == "output (CONV2D): bias has 3 elements; expected 1 or 8 [CONV2D.bias-length]\n  at model.py:12"
    )
