"""The rules that TOSA 1.1 adds, and that a 1.0 graph may use none of its operators and types."""

import numpy as np
import pytest
from breaking import ERROR, OPERATORS_OF_1_0, UNPREDICTABLE, V1_0, V1_1, cases, found, ids, run, single, tensor
from cases import ROWS, random_case, row_id, seeded

import tosakit
from tosakit.ops import OPERATORS

MX = "bs32_fp8ue8m0_fp4e2m1"
BLOCKS = {"types": MX, "like": (32, 64), "version": V1_1}
WINDOWED = "AVG_POOL2D_ADAPTIVE MAX_POOL2D_ADAPTIVE CONV2D_BLOCK_SCALED"
DIVISIONS = "MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE"
LONG = [1] * 17

BROKEN = [
    *cases("SLICE", "block-start", **BLOCKS, start=[0, 16], size=[32, 32]),
    *cases("TRANSPOSE", "block-axis", **BLOCKS, perms=[1, 0]),
    *cases("RESIZE", "block-mode", types=f"{MX} {MX}", input=(1, 2, 2, 32), mode="BILINEAR", version=V1_1),
    *cases("MATMUL", "dimension", a=(2, 3), b=(4, 2), version=V1_1),
    *cases("MATMUL", "rank", a=(3,), b=(3, 2), version=V1_1),
    *cases("MATMUL", "rank", a=(2, 3), b=(1, 3, 2)),
    *cases("MATMUL", "dimension", a=(2, 2, 3), b=(1, 3, 2)),
    *cases("MATMUL MATMUL_T", "broadcast-shape", a=(2, 3, 3), b=(1, 4, 3, 3), version=V1_1),
    *cases("MATMUL_T", "dimension", b=(1, 3, 4)),
    *cases("MATMUL_T", "zero-point", types=f"{MX} fp32 fp32", a=(1, 32), b=(1, 32), a_zp=[1]),
    *cases("MATMUL_T_BLOCK_SCALED", "broadcast-shape", b_data=(3, 4, 32), b_scale=(3, 4, 1)),
    *cases("MATMUL_T_BLOCK_SCALED", "scale-shape", a_scale=(2, 3, 2), b_scale=(2, 4, 2)),
    *cases("CAST_TO_BLOCK_SCALED CAST_FROM_BLOCK_SCALED", "block-shape", input_data=(2, 33)),
    *cases("CAST_FROM_BLOCK_SCALED", "scale-shape", input_scale=(2, 1, 1)),
    *cases("CONV2D_BLOCK_SCALED", "bias-length", bias=(2,)),
    *cases("CONV2D_BLOCK_SCALED", "dilation-range", dilation=[0, 1]),
    *cases("AVG_POOL2D_ADAPTIVE MAX_POOL2D_ADAPTIVE", "kernel-range", kernel=[0, 1]),
    *cases("AVG_POOL2D_ADAPTIVE MAX_POOL2D_ADAPTIVE", "pad-too-large", pad=[2, 0, 0, 0]),
    *cases(WINDOWED, "pad-range", pad=[0, -1, 0, 0]),
    *cases(WINDOWED, "stride-range", stride=[1, 0]),
    *cases(WINDOWED, "inexact-stride", stride=[3, 3]),
    *cases("CONV2D_BLOCK_SCALED", "level-stride", UNPREDICTABLE, stride=[8193, 1], dilation=[3, 1]),
    *cases("ROW_GATHER ROW_GATHER_BLOCK_SCALED", "row_count-range", row_count=[0]),
    *cases("ROW_GATHER ROW_GATHER_BLOCK_SCALED", "index-range", UNPREDICTABLE, indices=[[0, 3]]),
    *cases("RESHAPE_BLOCK_SCALED", "size", new_value_shape=[7]),
    *cases("RESHAPE_BLOCK_SCALED", "input-count", block_size=32),
    *cases("DIM", "axis", axis=2),
    *cases("ASSERT_EQUAL_SHAPE", "unequal", input2=[2, 1]),
    *cases("ASSERT_EQUAL_SHAPE", "unequal", input2=[1, 4], allow_broadcast=True),
    *cases("CONCAT_SHAPE", "no-inputs", input=[]),
    *cases("CONCAT_SHAPE", "empty-input", input=[[2], []]),
    *cases("CONCAT_SHAPE", "level-shape-len", UNPREDICTABLE, input=[[1] * 9] * 2),
    *cases("ADD_SHAPE ASSERT_EQUAL_SHAPE", "level-shape-len", UNPREDICTABLE, input1=LONG, input2=LONG),
    *cases("SLICE_SHAPE", "start-range", start=[-1]),
    *cases("SLICE_SHAPE", "size-range", size=[0]),
    *cases("SLICE_SHAPE", "bounds", start=[1], size=[2]),
    *cases("ADD_SHAPE MUL_SHAPE", "overflow", UNPREDICTABLE, input1=[2**63 - 1, 1]),
    *cases(DIVISIONS, "input-range", UNPREDICTABLE, input2=[1, 0]),
    *cases(DIVISIONS, "input-range", UNPREDICTABLE, input1=[-1, 1]),
    *cases("LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE", "input-range", UNPREDICTABLE, input=[0]),
    *cases("EXP2_SHAPE", "input-range", UNPREDICTABLE, input=[63]),
    *cases("EXP2_SHAPE", "level-log2-size", UNPREDICTABLE, input=[31]),
    *cases("ADD", "overflow", UNPREDICTABLE, types="int64", input1=[2**63 - 1], input2=[1], version=V1_1),
    *cases("SUB", "overflow", UNPREDICTABLE, types="int64", input1=[0], input2=[-(2**63)], version=V1_1),
]
TRIPPED = {*ids(BROKEN), "graph.block-shape"}


@pytest.mark.parametrize("case", BROKEN, ids=ids(BROKEN))
def test_broken(case):
    assert found(case.graph()) == {case.rule: case.status}


@pytest.mark.parametrize("shape", [(), (48,), (32, 1)])
def test_block_scaled_tensors_hold_whole_blocks(shape):
    assert found(single("IDENTITY", MX, shape, V1_1)) == {"graph.block-shape": ERROR}
    builder = tosakit.Builder((1, 1))
    with pytest.raises(tosakit.InvalidGraph, match="multiple of 32"):
        builder.cast(builder.input("x", shape, "fp32"), MX)


@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - OPERATORS_OF_1_0.keys()))
def test_1_0_has_no_such_operator(op):
    (finding,) = tosakit.check(single(op, version=V1_0)).findings
    assert (finding.rule, finding.message[-17:]) == ("graph.unknown-operator", "it needs TOSA 1.1")


NEWER_ROWS = [
    (op, row)
    for op, row in ROWS
    if op in OPERATORS_OF_1_0 and all(old.since > (1, 0) for old in OPERATORS[op].types if old.types == row.types)
]


def test_1_0_is_held_to_its_own_types():
    for op, row in NEWER_ROWS:
        graph = random_case(op, row, seeded(op), risk=0).graph
        graph.version = V1_0
        assert found(graph).get(f"{op}.types") is ERROR, row_id(op, row)


def test_1_0_cannot_pass_newer_types_through_control_flow():
    assert found(single("COND_IF", input_list=[tensor("x", dtype="int64")])) == {"COND_IF.types": ERROR}


def test_a_failed_shape_is_not_blamed_on_its_readers():
    builder = tosakit.Builder((1, 1))
    divisor = builder.const_shape([2])
    graph = builder.build(builder.reshape(builder.input("x", [2, 2], "int8"), builder.div_floor_shape([8], divisor)))
    divisor.data = bytes(8)
    assert found(graph) == {"DIV_FLOOR_SHAPE.input-range": UNPREDICTABLE}


def test_row_count_from_an_input_must_suit_the_output():
    graph = single("ROW_GATHER", "int8 int32", values=(1, 4, 1), indices=[[1]], row_count=(1,), output=(1, 2, 1))
    assert "EXT-DYNAMIC" in tosakit.check(graph).extensions
    rows = np.arange(4, dtype=np.int8).reshape(1, 4, 1)
    assert run(graph, rows, [2]).ravel().tolist() == [1, 2]
    with pytest.raises(tosakit.InvalidGraph, match="row_count is 3, but the output has 2"):
        run(graph, rows, [3])


def test_assertion_may_have_the_output_that_executorch_gives_it():
    graph = single("ASSERT_EQUAL_SHAPE")
    graph.main.values.append(tensor("unused", [2], "shape"))
    graph.main.nodes[-1].outputs.append("unused")
    assert found(graph) == {}


def test_needs():
    report = tosakit.check(single("MATMUL_T_BLOCK_SCALED", "fp8e4m3 fp8ue8m0 fp32"))
    assert (report.profiles, report.extensions) == (["PRO-FP"], ["EXT-MX-COMMON", "EXT-MX-FP8E4M3"])
    assert tosakit.check(single("ARGMIN")).extensions == ["EXT-ARGMIN"]
    assert found(single("ADD_SHAPE"), extensions=[]) == {"target.extension": ERROR}
