"""The REQUIREs that depend on data: found by the run, or by `check` alone where the data is constant."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from breaking import ERROR, UNPREDICTABLE, constant, found, ids, run, single, subject, tensor, value_named

import tosakit
from tosakit.checker import analyse
from tosakit.graph import Node
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import I8, I16
from tosakit.target import LEVEL_8K

TOP, BOTTOM = 2**31 - 1, -(2**31)
SCALE16 = {"scale32": False, "multiplier": constant("multiplier", [8], I16), "shift": [2]}


class Require(NamedTuple):
    """Element 1 of `operand` is just legal at `good`; at `bad` it breaks the rule, and the message has `text`."""

    rule: str
    types: str
    operand: str
    good: Any
    bad: Any
    text: str
    others: dict[str, Any] = {}  # noqa: RUF012
    alone: bool = False  # the rule reads no other operand

    def data(self, value):
        return np.array([[1, value, 2]] if self.operand == "indices" else [1, value, 2])

    def graph(self, operand, **more):
        op = self.rule.split(".")[0]
        rest = {name: [1, 1, 1] for name in ("input1", "input2")} | self.others | more
        return single(op, self.types, (3,), **rest | {self.operand: operand})


def shifts(op):
    for dtype, bits in (("int8", 8), ("int16", 16), ("int32", 32)):
        for good, bad in ((bits - 1, bits), (0, -1)):
            yield Require(f"{op}.shift-range", dtype, "input2", good, bad, f"the shift is {bad}", alone=True)


_PER_CHANNEL = {"input": [0] * 3, "per_channel": True, "multiplier": [1] * 3, "shift": [30] * 3}
_ROWS = {"values": np.zeros((1, 4, 2)), "values_in": np.zeros((1, 4, 2)), "input": np.zeros((1, 3, 2))}
_STEEP = {"table": [0] * 300 + [-1, 32767] + [0] * 211}

REQUIRES = [
    Require("ADD.overflow", "int32", "input1", TOP - 1, TOP, "2147483647 + 1 is 2147483648"),
    Require("SUB.overflow", "int32", "input1", BOTTOM + 1, BOTTOM, "-2147483648 - 1 is -2147483649"),
    Require("ABS.overflow", "int32", "input1", BOTTOM + 1, BOTTOM, "|-2147483648| is 2147483648"),
    Require("NEGATE.overflow", "int32 int32", "input1", BOTTOM + 1, BOTTOM, "is 2147483648"),
    Require("MUL.overflow", "int32 int32", "input1", 2**30 - 1, 2**30, "1073741824 * 4 >> 1 is 2147483648",
            {"input2": [4] * 3, "shift": [1]}),
    Require("INTDIV.overflow", "int32", "input1", BOTTOM + 1, BOTTOM, "-2147483648 / -1", {"input2": [-1] * 3}),
    Require("INTDIV.divide-by-zero", "int32", "input2", -1, 0, "the divisor is 0", alone=True),
    *shifts("ARITHMETIC_RIGHT_SHIFT"),
    *shifts("LOGICAL_LEFT_SHIFT"),
    *shifts("LOGICAL_RIGHT_SHIFT"),
    Require("POW.negative-base", "fp32", "input1", -0.0, -0.5, "the base -0.5", alone=True),
    Require("POW.nan", "fp32", "input1", 1, np.nan, "NaN", alone=True),
    Require("POW.nan", "fp16", "input2", 1, np.nan, "NaN", alone=True),
    Require("POW.infinite", "fp32", "input1", 1, np.inf, "is inf", alone=True),
    Require("POW.infinite", "fp32", "input2", 1, -np.inf, "is -inf", alone=True),
    Require("POW.zero-base", "fp32", "input2", 0.5, 0, "0 to the power 0", {"input1": [0] * 3}),
    Require("CAST.nan-to-integer", "fp32 int8", "input", np.inf, np.nan, "NaN has no int8 value"),
    Require("TABLE.slope-range", "int16 int32", "input1", 5631, 5632, "entry 300, for input 5632, is 32768", _STEEP),
    Require("RESCALE.value-range", "int32 int32", "input", 2**29 - 1, 2**29, "value 536870912 is outside"),
    Require("RESCALE.value-range", "int32 int32", "input", -(2**29), -(2**29) - 1, "value -536870913 is outside"),
    Require("RESCALE.scaled-overflow", "int48 int32", "input", 2**30 - 1, 2**30, "is 2147483648", SCALE16),
    Require("RESCALE.zero-point-overflow", "int48 int8", "input", 2**30 - 2, 2**30 - 1, "2147483646 + 2",
            SCALE16 | {"output_zp": [2]}),
    Require("RESCALE.multiplier-negative", "int8 int8", "multiplier", 0, -1, "multiplier -1", _PER_CHANNEL, True),
    Require("GATHER.index-range", "int8 int32", "indices", 3, 4, "index 4 is outside 0 to 3", _ROWS, True),
    Require("GATHER.index-range", "int8 int32", "indices", 0, -1, "index -1 is outside 0 to 3", _ROWS, True),
    Require("SCATTER.index-range", "int8 int32", "indices", 3, 4, "index 4 is outside 0 to 3", _ROWS, True),
    Require("SCATTER.index-repeat", "int8 int32", "indices", 0, 1, "index 1 is used twice", _ROWS, True),
]  # fmt: skip

# Rule, types, and a legal and an illegal shift.
SHIFT_OPERANDS = [
    ("MUL.shift-range", "int32 int32", 63, 64),
    ("MUL.shift-range", "int32 int32", 0, -1),
    ("MUL.shift-type", "int16 int32", 0, 1),
    ("MUL.shift-type", "fp32 fp32", 0, 1),
    ("RESCALE.shift-range", "int8 int8", 2, 1),
    ("RESCALE.shift-range", "int8 int8", 62, 63),
]

DOT_PRODUCTS = {
    "CONV2D": ((1, 1, 1, -1), (1, 1, 1, -1)),
    "CONV3D": ((1, 1, 1, 1, -1), (1, 1, 1, 1, -1)),
    "TRANSPOSE_CONV2D": ((1, 1, 1, -1), (1, 1, 1, -1)),
    "DEPTHWISE_CONV2D": ((1, 256, -1, 1), (256, -1, 1, 1)),
    "MATMUL": ((1, 1, -1), (1, -1, 1)),
}
BIASED = [op for op in DOT_PRODUCTS if op != "MATMUL"]

TRIPPED = {
    *ids(REQUIRES),
    *ids(SHIFT_OPERANDS),
    *(f"{op}.accumulator-overflow" for op in [*DOT_PRODUCTS, "REDUCE_SUM", "AVG_POOL2D"]),
    *(f"{op}.bias-overflow" for op in BIASED),
    "ARGMAX.index-overflow",
    "VARIABLE_READ.unwritten",
}


def failure(graph, *inputs):
    with pytest.raises(tosakit.Unpredictable) as caught:
        run(graph, *inputs)
    (finding,) = caught.value.findings
    assert finding.status is UNPREDICTABLE
    return finding


@pytest.mark.parametrize("case", REQUIRES, ids=ids(REQUIRES))
def test_run_names_operator_tensor_element_and_values(case):
    graph = case.graph(case.data(0).shape)
    assert found(graph) == {}
    storage = value_named(graph, case.operand).dtype.storage
    run(graph, case.data(case.good).astype(storage))
    finding = failure(graph, case.data(case.bad).astype(storage))
    assert (finding.rule, finding.operator, finding.tensor) == (case.rule, subject(graph).op, subject(graph).outputs[0])
    assert finding.message.startswith("element [0, 1]: " if case.operand == "indices" else "element [1]: ")
    assert case.text in finding.message
    assert repr(case.operand) in finding.message


@pytest.mark.parametrize("case", REQUIRES, ids=ids(REQUIRES))
def test_check_finds_it_in_constants(case):
    inputs = {name: np.shape(case.others.get(name, [0] * 3)) for name in ("input1", "input2", *_ROWS)}
    more = inputs if case.alone else {}
    assert found(case.graph(case.data(case.good), **more)) == {}
    (finding,) = tosakit.check(case.graph(case.data(case.bad), **more)).findings
    assert (finding.rule, finding.status) == (case.rule, UNPREDICTABLE)
    assert case.text in finding.message


@pytest.mark.parametrize(("rule", "types", "good", "bad"), SHIFT_OPERANDS)
def test_shift_operand(rule, types, good, bad):
    op = rule.split(".")[0]
    assert found(single(op, types, shift=[good])) == {}
    assert found(single(op, types, shift=[bad])) == {rule: UNPREDICTABLE}
    dynamic = single(op, types, (1,), input=[0], input1=[0], input2=[0], shift=(1,))
    assert run(dynamic, np.int8([good])).tolist() == [0]
    finding = failure(dynamic, np.int8([bad]))
    assert finding.rule == rule
    assert f"shift is {bad};" in finding.message


def test_zero_point_given_at_run_time_is_still_an_error():
    graph = single("NEGATE", "int16 int32", input1=[1], input1_zp=(1,))
    assert run(graph, np.int16([0])).tolist() == [-1]
    with pytest.raises(tosakit.InvalidGraph, match=r"input1_zp is 5.*NEGATE\.zero-point"):
        run(graph, np.int16([5]))


@pytest.mark.parametrize("op", DOT_PRODUCTS)
def test_partial_sum_overflows_although_the_total_fits(op):
    """33156 terms of 254 * 255 pass 2^31; the terms of -1 * 255 that follow bring the sum back."""
    x, w = np.full(256 * 130, -128, np.int8), np.full(256 * 130, 127, np.int8)
    x[:33156] = 127
    assert (x.astype(np.int64) + 127).sum() * 255 <= TOP
    zero_points = {"input_zp": [-127], "a_zp": [-127], "weight_zp": [-128], "b_zp": [-128]}
    x, w = x.reshape(DOT_PRODUCTS[op][0]), w.reshape(DOT_PRODUCTS[op][1])
    finding = failure(single(op, input=x.shape, a=x.shape, weight=w, b=w, bias=[0], **zero_points), x)
    assert finding.rule == f"{op}.accumulator-overflow"
    assert finding.message.startswith(f"element {[0] * x.ndim}: a partial sum is {33156 * 254 * 255},")


def test_reduce_sum_checks_partial_sums_in_order():
    graph = single("REDUCE_SUM", axis=1)
    assert run(graph, np.int32([[0, 0, 0], [TOP, -1, 1]])).tolist() == [[0], [TOP]]
    data = np.int32([[0, 0, 0], [TOP, 1, -1]])
    finding = failure(graph, data)
    assert finding.rule == "REDUCE_SUM.accumulator-overflow"
    assert finding.message.startswith("element [1, 0]: a partial sum is 2147483648")
    assert found(single("REDUCE_SUM", input=data, axis=1)) == {finding.rule: UNPREDICTABLE}


def test_average_pool_sum_overflows():
    x = np.full((1, 256, 257, 1), -32768, np.int16)
    finding = failure(single("AVG_POOL2D", "int16 int32", input=x.shape, kernel=[256, 257]), x)
    assert finding.rule == "AVG_POOL2D.accumulator-overflow"
    assert str(-32768 * 65537) in finding.message


@pytest.mark.parametrize("op", BIASED)
def test_bias_overflows(op):
    one = np.ones((1,) * len(DOT_PRODUCTS[op][0]), np.int8)
    assert run(single(op, input=one.shape, weight=one, bias=[TOP - 1]), one).item() == TOP
    finding = failure(single(op, input=one.shape, weight=one, bias=[TOP]), one)
    assert finding.rule == f"{op}.bias-overflow"
    assert "1 + 2147483647 is 2147483648" in finding.message
    assert found(single(op, input=one, weight=one, bias=[TOP])) == {finding.rule: UNPREDICTABLE}


def test_argmax_index_overflows():
    """An axis longer than 2^31 is too big for a test, so the index type is narrowed after checking instead."""
    (op,) = analyse(single("ARGMAX", "fp32 int32", (129,)), LEVEL_8K).main.steps
    op.output.dtype = I8
    with pytest.raises(tosakit.Unpredictable, match=r"the index is 128.*ARGMAX\.index-overflow"):
        op.run(Arithmetic(), [np.arange(129, dtype=np.float32)])


def test_variable_read_before_any_write():
    finding = failure(single("VARIABLE_READ"))
    assert finding.rule == "VARIABLE_READ.unwritten"
    assert "'state'" in finding.message


def test_constant_overflow_is_reported_beside_other_faults():
    graph = single("ADD", input1=[TOP], input2=[1])
    graph.main.values.append(tensor("wrong", (1,), "int32"))
    graph.main.nodes.append(Node("CEIL", ["input2"], ["wrong"]))
    assert found(graph) == {"ADD.overflow": UNPREDICTABLE, "CEIL.types": ERROR}


def test_require_in_a_branch_counts_only_if_it_is_taken():
    graph = single("COND_IF", input_list=[tensor("x", (1,), "int32")], output_list=[tensor("y", (1,), "int32")])
    branch = single("INTDIV", input1=(1,), input2=[0]).main
    branch.name = branch.region = subject(graph).attributes["then_graph"] = "divide"
    graph.blocks.append(branch)
    assert found(graph) == {}
    assert run(graph, np.array(False), np.int32([7])).tolist() == [7]
    assert failure(graph, np.array(True), np.int32([7])).rule == "INTDIV.divide-by-zero"
