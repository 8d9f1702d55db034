"""Rules about a graph as a whole, the targets that it fits, and what must not be refused."""

import numpy as np
import pytest
from breaking import (
    ERROR,
    OPERATORS_OF_1_0,
    UNPREDICTABLE,
    block,
    constant,
    found,
    graph_of,
    ids,
    passing,
    run,
    single,
    subject,
    tensor,
    value_named,
)

import tosakit
from tosakit.formats.tensor_files import read_tensor
from tosakit.graph import Node, Value
from tosakit.numerics.dtypes import FP32, I4, I8, I48, SHAPE
from tosakit.ops import OPERATORS
from tosakit.target import Version


def chain(*steps, declared="xyz", inputs="x", outputs="z"):
    """A step "xy" is y = ABS(x)."""
    nodes = [Node("ABS", [source], [result]) for source, result in steps]
    return graph_of(block(nodes, [tensor(name, (2,)) for name in declared], inputs, outputs))


def alone(node, *values):
    return graph_of(block([node], values))


def shape_from_outside():
    return single("RESHAPE", shape=tensor("shape", (2,), SHAPE))


BROKEN = [
    ("graph.undefined-tensor", "'y' is never written", chain("yz")),
    ("graph.undefined-tensor", "'w' is never declared", chain("wz")),
    ("graph.undefined-tensor", "'w' is never declared", chain("xw", "xz")),
    ("graph.undefined-tensor", "z: an input or output of the block is never written", chain("xy")),
    ("graph.undefined-tensor", "w: an input or output of the block is never declared", chain("xz", inputs="xw")),
    ("graph.written-twice", "z: ", chain("xz", "xz")),
    ("graph.written-twice", "y: ", chain("xy", "yz", inputs="xy")),
    ("graph.written-twice", "x: ", chain("xz", inputs="xx")),
    ("graph.declared-twice", "x: ", chain("xz", declared="xxz")),
    ("graph.cycle", "'z' depends on its own result", chain("zz")),
    ("graph.cycle", "'z' depends on its own result", chain("yz", "zy")),
    ("graph.dimension-range", "[2, 0]", single("ABS", like=(2, 0))),
    ("graph.dimension-range", "[-1]", single("ABS", like=(-1,))),
    ("graph.unknown-operator", "TOSA 1.0.2", alone(Node("DIM", [], []))),
    ("graph.region-twice", "'main'", graph_of(passing("main", []), passing("main", []))),
    ("graph.shape-rank", "[-1]", alone(Node("CONST_SHAPE", [], ["s"]), tensor("s", (-1,), SHAPE))),
    ("graph.shape-rank", "[1, 1]", alone(Node("CONST_SHAPE", [], ["s"]), constant("s", [[1]], SHAPE))),
    ("graph.shape-at-boundary", "s: ", graph_of(passing("main", [tensor("s", (1,), SHAPE)]))),
    ("VARIABLE.in-block", "list", alone(Node("VARIABLE", [], ["v"]), tensor("v"))),
]
TRIPPED = {*ids(BROKEN), "graph.shape-not-constant", "VARIABLE.declared-twice", "target.profile", "target.extension"}


@pytest.mark.parametrize(("rule", "text", "graph"), BROKEN, ids=ids(BROKEN))
def test_broken(rule, text, graph):
    assert found(graph) == {rule: ERROR}
    with pytest.raises(tosakit.InvalidGraph) as caught:
        tosakit.Interpreter(graph)
    assert text in str(caught.value)


def test_shape_must_be_known_before_the_run():
    assert found(shape_from_outside()) == {"graph.shape-at-boundary": ERROR, "graph.shape-not-constant": ERROR}


def test_variable_declared_twice():
    graph = graph_of(block([], []), variables=[tensor("v"), tensor("v")])
    assert found(graph) == {"VARIABLE.declared-twice": UNPREDICTABLE}


def test_graph_without_blocks():
    with pytest.raises(tosakit.InputError, match="no blocks"):
        tosakit.check(graph_of())


def test_faults_all_over_the_graph_are_reported_at_once():
    graph = chain("xy", "xy", "wz")
    graph.blocks.append(single("REVERSE", axis=2).main)
    graph.blocks[1].region = "inner"
    assert set(found(graph)) == {"graph.written-twice", "graph.undefined-tensor", "REVERSE.axis"}


def test_operators_out_of_order_are_sorted():
    names = [f"t{index}" for index in range(2001)]  # more than Python's recursion limit
    steps = list(zip(names, names[1:]))[::-1]  # noqa: RUF007
    graph = chain(*steps, declared=names, inputs=names[:1], outputs=names[-1:])
    assert run(graph, np.float32([-1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize(("dtype", "needed"), [(I4, 2), (I8, 3), (FP32, 12), (I48, 18)])
def test_constant_needs_enough_data_and_may_have_more(dtype, needed):
    def holding(data):
        return single("CONST", output=Value("output", dtype, (3,), data))

    for data in (None, bytes(needed - 1)):
        assert found(holding(data)) == {"CONST.data-length": ERROR}
    for data in (bytes(needed), bytes(needed) + b"\xff" * 13):
        assert run(holding(data)).tolist() == [0, 0, 0]


CONSTANT_OPERANDS = [
    (op, field.name) for op in OPERATORS_OF_1_0 for field in OPERATORS[op].input_fields if field.constant
]


@pytest.mark.parametrize(("op", "operand"), CONSTANT_OPERANDS)
def test_operand_from_an_input_needs_ext_dynamic(op, operand):
    assert found(single(op), extensions=[]) == {}
    graph = single(op, **{operand: value_named(single(op), operand).shape})
    report = tosakit.check(graph)
    assert (report.findings, report.extensions) == ([], ["EXT-DYNAMIC"])
    (finding,) = tosakit.check(graph, extensions=[]).findings
    assert (finding.rule, finding.status) == ("target.extension", ERROR)
    assert finding.message == f"needs EXT-DYNAMIC, or a CONST for {operand}"


@pytest.mark.parametrize(
    ("graph", "profile", "extensions"),
    [
        (single("ABS", "int32"), "PRO-INT", []),
        (single("ABS", "fp16"), "PRO-FP", []),
        (single("CLAMP", "int16"), "PRO-INT", ["EXT-INT16"]),
        (single("CONV2D", "int8 int4 int32 int32"), "PRO-INT", ["EXT-INT4"]),
        (single("CAST", "bf16 fp8e4m3"), "PRO-FP", ["EXT-BF16", "EXT-FP8E4M3"]),
        (single("CAST", "fp8e5m2 fp32"), "PRO-FP", ["EXT-FP8E5M2"]),
        (single("RFFT2D"), "PRO-FP", ["EXT-FFT"]),
        (single("VARIABLE_WRITE", "fp32"), "PRO-FP", ["EXT-VARIABLE"]),
        (single("RESCALE", rounding_mode="DOUBLE_ROUND"), "PRO-INT", ["EXT-DOUBLEROUND"]),
        (single("RESCALE", rounding_mode="INEXACT_ROUND"), "PRO-INT", ["EXT-INEXACTROUND"]),
    ],
)
def test_restricted_target(graph, profile, extensions):
    report = tosakit.check(graph)
    assert (report.profiles, report.extensions) == ([profile], extensions)
    assert found(graph, profiles=[profile], extensions=extensions) == {}
    assert found(graph, profiles={"PRO-INT", "PRO-FP"} - {profile}) == {"target.profile": ERROR}
    for missing in extensions:
        assert found(graph, extensions=set(extensions) - {missing}) == {"target.extension": ERROR}
        assert subject(graph) in report.causes[missing]


@pytest.mark.parametrize("profile", ["PRO-INT", "PRO-FP"])
def test_operators_of_either_profile(profile):
    assert tosakit.check(single("ADD", "int32"), profiles=[profile]).profiles == [profile]
    assert found(single("COND_IF"), profiles=[profile], extensions=["EXT-CONTROLFLOW"]) == {}
    assert found(single("COND_IF"), profiles=[profile], extensions=[]) == {"target.extension": ERROR}


def test_error_beats_level_failure():
    graph = single("REVERSE", like=(1,) * 7, axis=7)
    assert found(graph) == {"graph.level-rank": UNPREDICTABLE, "REVERSE.axis": ERROR}
    assert tosakit.check(graph).status is ERROR
    with pytest.raises(tosakit.InvalidGraph) as caught:
        tosakit.Interpreter(graph)
    assert caught.value.findings[0].rule == "REVERSE.axis"
    assert tosakit.check(single("ABS", like=(1,) * 6 + (0,))).status is ERROR


# What a strict reading would refuse, although other tools write it.


def test_rank_7_alone_is_a_level_failure():
    assert tosakit.check(single("ABS", like=(1,) * 7)).status is UNPREDICTABLE


@pytest.mark.parametrize("draft", [False, True])
def test_major_and_minor_version_choose_the_type_table(draft):
    assert found(single("ADD", version=Version(1, 0, 2, draft))) == {}
    assert found(single("CAST", "bool fp32", version=Version(1, 0, 2, draft))) == {"CAST.types": ERROR}
    assert found(single("CAST", "bool fp32", version=Version(1, 1, 0, draft))) == {}


def test_stored_data_on_an_input_means_nothing():
    graph = single("INTDIV", like=(1,))
    value_named(graph, "input2").data = bytes(4)
    assert run(graph, np.int32([6]), np.int32([3])).tolist() == [2]


def test_stored_data_on_a_block_input_means_nothing():
    graph = single("COND_IF", like=(1,))
    graph.blocks[1].values[0].data = bytes(4)
    assert run(graph, np.array(True), np.float32([5])).tolist() == [5]


def test_block_may_return_its_input_under_a_name_of_the_outer_block():
    graph = single("WHILE_LOOP", like=(1,))
    assert graph.blocks[1].inputs == graph.blocks[1].outputs == graph.main.inputs
    assert run(graph, np.float32([5])).tolist() == [5]


def test_block_cannot_see_the_tensors_of_the_outer_block():
    graph = single("COND_IF")
    graph.blocks[1].nodes.append(Node("CUSTOM", ["condition"], []))
    assert found(graph) == {"graph.undefined-tensor": ERROR}


@pytest.mark.parametrize(
    ("dtype", "stored", "one"), [("fp8e5m2", "u1", 0x3C), ("fp8e4m3", "V1", 0x38), ("bf16", "V2", 0x3F80)]
)
def test_unsigned_and_void_data_are_the_bits_of_narrow_floats(tmp_path, dtype, stored, one):
    np.save(tmp_path / "x.npy", np.array([one], f"<u{stored[1]}").view(stored))
    assert run(single("CAST", f"{dtype} fp32", (1,)), read_tensor(tmp_path / "x.npy", "x")).tolist() == [1]


# Errata in the pseudocode of 1.0.2.


def test_matmul_takes_zero_points_for_int8_only():
    assert run(single("MATMUL", a=[[[5]]], b=[[[7]]], a_zp=[2], b_zp=[3])).item() == 12
    assert found(single("MATMUL", "int16 int16 int48", b_zp=[3])) == {"MATMUL.zero-point": ERROR}


def test_abs_of_a_small_negative_float():
    assert run(single("ABS", "fp32", input1=[-0.5])).tolist() == [0.5]


def test_average_pool_count_is_not_rounded_to_the_element_type():
    """fp8e5m2 would hold the count 9 as 8, and give 1.75."""
    graph = single("AVG_POOL2D", "fp8e5m2 fp16", input=np.full((1, 3, 3, 1), 1.5), kernel=[3, 3])
    assert float(run(graph).item()) == 1.5


def test_negative_result_clips_to_zero_when_unsigned():
    result = run(single("RESCALE", "int16 int8", input=[-5, 5, 300], output_unsigned=True))
    assert result.view(np.uint8).tolist() == [0, 5, 255]
