"""Both sides of every limit of both levels. All are found by `check`, on tensors that are never allocated."""

import sys

import numpy as np
import pytest
from breaking import (
    CONVOLUTIONS,
    ERROR,
    OPERATORS_OF_1_0,
    POOLS,
    UNPREDICTABLE,
    block,
    constant,
    found,
    graph_of,
    passing,
    returning,
    run,
    single,
    subject,
    tensor,
)

import tosakit
from tosakit.graph import Node

LIMITS = {
    "rank": {"8k": 6, "none": 32},
    "kernel": {"8k": 8192, "none": 2**31 - 1},
    "stride": {"8k": 8192, "none": 2**31 - 1},
    "scale": {"8k": 256, "none": 2048},
    "log2-size": {"8k": 31, "none": 63},
    "nesting": {"8k": 6, "none": 256},
    "tensor-list-size": {"8k": 64, "none": 256},
}
FIXED_RANK = {*CONVOLUTIONS, *POOLS, "MATMUL", "FFT2D", "RFFT2D", "GATHER", "SCATTER", "RESIZE", "CONST_SHAPE"}
CONTROL_FLOW = ["COND_IF", "WHILE_LOOP"]

both_levels = pytest.mark.parametrize("level", ["8k", "none"])


def spot(count, at, value, rest=1):
    return [value if index == at else rest for index in range(count)]


def window(op, axis, size=1, kernel=1, **attributes):
    """An operator whose input and kernel are 1 but along one axis."""
    axes = 3 if op == "CONV3D" else 2
    taps = spot(axes, axis, kernel)
    weight = (*taps, 1, 1) if op == "DEPTHWISE_CONV2D" else (1, *taps, 1)
    return single(op, input=(1, *spot(axes, axis, size), 1), weight=weight, kernel=taps, **attributes)


def window_limits(op):
    """Pairs of a limit and a function that makes a graph in which the limited quantity has a given value."""
    axes = 3 if op == "CONV3D" else 2
    for axis in range(axes):
        yield "stride", lambda n, a=axis: window(op, a, stride=spot(axes, a, n))
        if op in POOLS:
            yield "kernel", lambda n, a=axis: window(op, a, 1, n, pad=spot(4, 2 * a, n - 1, 0))
            continue
        yield "kernel", lambda n, a=axis: window(op, a, 1 if op == "TRANSPOSE_CONV2D" else n, n)
        if op != "TRANSPOSE_CONV2D":
            yield "kernel", lambda n, a=axis: window(op, a, dilation=spot(axes, a, n))
        for side in (2 * axis, 2 * axis + 1):
            pad = "out_pad" if op == "TRANSPOSE_CONV2D" else "pad"
            yield "kernel", lambda n, s=side, pad=pad: window(op, 0, **{pad: spot(2 * axes, s, n, 0)})


def with_list(op, side, count):
    lists = {"input1": [(1,)], "input_list": [(1,)], "output_list": [(1,)]}
    sides = lists if op in CONTROL_FLOW else [side]
    return single(op, **lists | dict.fromkeys(sides, [(1,)] * count))


def nested(op, depth):
    """`depth` operators, each inside the last. The innermost block clears the flag that all of them carry."""
    flag = [tensor("x", (), "bool")]
    blocks = []
    for level in range(depth):
        inner = f"block{level + 1}"
        if op == "COND_IF":
            node = Node(op, ["x", "x"], ["y"], {"then_graph": inner, "else_graph": "same"})
        else:
            node = Node(op, ["x"], ["y"], {"cond_graph": "same", "body_graph": inner})
        values = [tensor(name, (), "bool") for name in "xy"]
        blocks.append(block([node], values, "x", "y", f"block{level}" if level else "main"))
    return graph_of(*blocks, returning(f"block{depth}", flag, constant("y", False, "bool")), passing("same", flag))


def resize(axis, n, d=1):
    return single("RESIZE", input=(1, 1, 1, 1), scale=[1, 1, n, d] if axis else [n, d, 1, 1])


BOUNDED = [
    *((f"{op}.level-{limit}", make) for op in CONVOLUTIONS + POOLS for limit, make in window_limits(op)),
    *(
        ("graph.level-rank", lambda n, op=op: single(op, like=(1,) * n))
        for op in OPERATORS_OF_1_0
        if op not in FIXED_RANK
    ),
    ("graph.level-rank", lambda n: single("RESHAPE", input1=(1,), shape=[1] * n)),
    ("graph.level-rank", lambda n: single("RESHAPE", input1=(1,) * n, shape=[1])),
    ("graph.level-rank", lambda n: single("COND_IF", condition=(1,) * n)),
    ("CONCAT.level-tensor-list-size", lambda n: with_list("CONCAT", "input1", n)),
    ("CUSTOM.level-tensor-list-size", lambda n: with_list("CUSTOM", "input_list", n)),
    ("CUSTOM.level-tensor-list-size", lambda n: with_list("CUSTOM", "output_list", n)),
    *((f"{op}.level-tensor-list-size", lambda n, op=op: with_list(op, "", n)) for op in CONTROL_FLOW),
    *((f"{op}.level-nesting", lambda n, op=op: nested(op, n)) for op in CONTROL_FLOW),
    *(("RESIZE.level-scale", lambda n, axis=axis: resize(axis, n)) for axis in (0, 1)),
]
TRIPPED = {rule for rule, _ in BOUNDED} | {"graph.level-log2-size", "FFT2D.level-kernel", "RFFT2D.level-kernel"}


@both_levels
@pytest.mark.parametrize(("rule", "make"), BOUNDED, ids=[rule for rule, _ in BOUNDED])
def test_limit(rule, make, level):
    limit = LIMITS[rule.split("level-")[1]][level]
    at, past = tosakit.check(make(limit), level), make(limit + 1)
    assert at.findings == []
    assert at.level == level
    expected = {rule: ERROR if rule.endswith("nesting") else UNPREDICTABLE}
    if (rule, level) == ("RESIZE.level-scale", "none"):
        expected["RESIZE.scale-numerator"] = ERROR
    assert found(past, level) == expected
    if level == "8k":
        assert found(past, "none") == {}
    for finding in tosakit.check(past, level).findings:
        if finding.rule == rule:
            assert f"is {limit + 1}, above" in finding.message
            assert f"= {limit} of level" in finding.message
            assert ("--level none" in finding.hint) == (level == "8k")


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize("side", range(4))
@both_levels
def test_pool_padding(op, side, level):
    """Padding is below the kernel, so it passes the limit only together with it."""
    limit = LIMITS["kernel"][level]
    for pad in (limit, limit + 1):
        report = tosakit.check(window(op, side // 2, 1, pad + 1, pad=spot(4, side, pad, 0)), level)
        assert {finding.rule for finding in report.findings} == {f"{op}.level-kernel"}
        assert any("of pad" in finding.message for finding in report.findings) == (pad > limit)


@pytest.mark.parametrize("op", ["FFT2D", "RFFT2D"])
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(("level", "largest"), [("8k", 8192), ("none", 2**30)])
def test_fourier_size(op, axis, level, largest):
    at, past = (tuple(spot(3, axis, size)) for size in (largest, 2 * largest))
    assert found(single(op, input_real=at, input_imag=at), level) == {}
    assert found(single(op, input_real=past, input_imag=past), level) == {f"{op}.level-kernel": UNPREDICTABLE}


@both_levels
@pytest.mark.parametrize(("dtype", "width"), [("bool", 1), ("int4", 1), ("bf16", 2), ("fp32", 4), ("int48", 6)])
def test_tensor_size(dtype, width, level):
    most = (2 ** LIMITS["log2-size"][level] - 1) // width
    assert found(single("IDENTITY", dtype, (most,)), level) == {}
    assert found(single("IDENTITY", dtype, (most + 1,)), level) == {"graph.level-log2-size": UNPREDICTABLE}


def test_size_of_a_result_counts_although_the_inputs_are_small():
    (finding,) = tosakit.check(single("ADD", input1=(2**15, 1), input2=(1, 2**14))).findings
    assert (finding.rule, finding.operator, finding.tensor) == ("graph.level-log2-size", "ADD", "output")


@pytest.mark.parametrize("op", CONTROL_FLOW)
def test_deepest_nesting_runs(op):
    before = sys.getrecursionlimit()
    assert run(nested(op, 256), np.array(True), level="none").item() is False
    assert sys.getrecursionlimit() == before


@both_levels
def test_block_that_calls_itself(level):
    graph = nested("COND_IF", 1)
    subject(graph).attributes["then_graph"] = "main"
    assert found(graph, level) == {"COND_IF.level-nesting": ERROR}


def test_highest_rank_runs():
    shape = (1,) * 31 + (2,)
    x = np.int32([1, 2]).reshape(shape)
    assert run(single("ADD", like=shape), x, x, level="none").ravel().tolist() == [2, 4]


@pytest.mark.parametrize("rank", [33, 65, 5000])
@pytest.mark.parametrize("size", [1, 2**31 - 1])
def test_absurd_rank_of_a_constant(rank, size):
    graph = single("ABS", input1=[1])
    for value in graph.main.values:
        value.shape = (size,) * rank
    assert found(graph, "none") == {"graph.level-rank": UNPREDICTABLE}


def test_huge_kernel_over_a_constant_is_not_evaluated():
    kernel = 2**31 - 1
    graph = single("MAX_POOL2D", input=[[[[1]]]], kernel=[kernel, 1], pad=[kernel - 1, 0, 0, 0])
    assert found(graph, "none") == {}


def test_report_names_the_operators_that_need_level_none():
    graph = window("CONV2D", 0, stride=[8193, 1])
    assert tosakit.check(graph, "none").causes["level none"] == [subject(graph)]


# Faults that the first level checks of Arm's reference model had.


def test_average_pool_divides_by_the_counts_of_its_own_axis():
    graph = single("AVG_POOL2D", "fp32 fp32", input=(1, 4, 1, 1), kernel=[3, 1], pad=[1, 1, 0, 0], stride=[1, 2])
    result = run(graph, np.float32([6, 12, 24, 48]).reshape(1, 4, 1, 1))
    assert result.ravel().tolist() == [18 / 2, 42 / 3, 84 / 3, 72 / 2]


@pytest.mark.parametrize("axis", [0, 1])
def test_zero_denominator_is_refused_before_it_divides(axis):
    assert found(resize(axis, 2, 0)) == {"RESIZE.scale-range": ERROR}


def test_level_none_has_limits():
    with pytest.raises(tosakit.Unpredictable, match="MAX_RANK = 32 of level none"):
        tosakit.Interpreter(single("ABS", like=(1,) * 33), "none")


def test_rank_check_can_fail_and_8k_is_the_default():
    with pytest.raises(tosakit.Unpredictable, match="MAX_RANK = 6 of level 8K"):
        tosakit.Interpreter(single("ABS", like=(1,) * 7))


def test_kernel_stride_and_scale_are_found_without_running():
    graph = window("CONV2D", 0, 8193, 8193, stride=[1, 8193])
    assert set(found(graph)) == {"CONV2D.level-kernel", "CONV2D.level-stride"}
    assert set(found(resize(0, 257))) == {"RESIZE.level-scale"}


@both_levels
def test_dilation_times_kernel_does_not_wrap(level):
    graph = window("CONV2D", 0, 3 * 2**30 + 1, 4, dilation=np.int32([2**30, 1]))
    assert found(graph, level)["CONV2D.level-kernel"] is UNPREDICTABLE


def test_scale_limit_is_not_the_64_of_early_versions():
    assert found(resize(0, 65)) == {}


def test_scale_ratio_truncates():
    assert found(resize(1, 513, 2)) == {}
    assert found(resize(1, 514, 2)) == {"RESIZE.level-scale": UNPREDICTABLE}


def test_too_deep_a_nesting_is_an_error():
    with pytest.raises(tosakit.InvalidGraph, match="nesting depth is 7"):
        tosakit.Interpreter(nested("WHILE_LOOP", 7))
