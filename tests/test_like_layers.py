"""Checking and planning reuse their work for like layers. Nearly like ones must be told apart."""

import os
from dataclasses import replace

import numpy as np
import pytest
from cases import ROWS, random_case, row_id, seeded
from test_compiled import SETTINGS, WITHOUT_KERNELS, compare

import tosakit
from tosakit.checker.nodes import check_tensor, is_ordinary
from tosakit.graph import Block, Graph, Node, Value
from tosakit.numerics.dtypes import BLOCK_SCALED, DTYPES, I8, I32
from tosakit.ops import OPERATORS
from tosakit.ops.checking import Check
from tosakit.runtime.inputs import random_tensor
from tosakit.target import LEVEL_8K, Version

SEEDS = int(os.environ.get("TOSAKIT_TEST_SEEDS", "1"))
ONE_ROW_EACH = list({(op, row.types[:1] == (I8,)): (op, row) for op, row in ROWS[::-1] if OPERATORS[op].pure}.values())
WITH_KERNELS = [(op, row) for op, row in ONE_ROW_EACH if op not in WITHOUT_KERNELS]


def side_by_side(graphs):
    whole = Block("main", "main")
    for number, graph in enumerate(graphs):

        def own(names, number=number):
            return [f"{number}/{name}" for name in names]

        whole.inputs += own(graph.main.inputs)
        whole.outputs += own(graph.main.outputs)
        whole.values += [replace(value, name=own([value.name])[0]) for value in graph.main.values]
        whole.nodes += [replace(node, inputs=own(node.inputs), outputs=own(node.outputs)) for node in graph.main.nodes]
    return Graph(graphs[0].version, [whole])


def changed(graph, rng):
    """With one small change to a constant, a shape or an attribute. It may well be invalid."""
    values, nodes = list(map(replace, graph.main.values)), list(map(replace, graph.main.nodes))
    value, node, choice = values[rng.integers(len(values))], nodes[-1], rng.integers(3)
    if choice == 0 and node.attributes:
        name, old = list(node.attributes.items())[rng.integers(len(node.attributes))]
        new = not old if isinstance(old, bool) else old - 1 if isinstance(old, int) else old
        node.attributes = node.attributes | {name: new[::-1] if isinstance(new, list | tuple | bytes) else new}
    elif value.data:
        data = bytearray(value.data)
        data[rng.integers(len(data))] = rng.choice([0, 1, 2, 33, 255])
        value.data = bytes(data)
    else:
        value.shape = value.shape[::-1]
    return replace(graph, blocks=[replace(graph.main, values=values, nodes=nodes)])


def rules(graph):
    return sorted((finding.rule, finding.status) for finding in tosakit.check(graph).findings)


@pytest.mark.parametrize(("op", "row"), ONE_ROW_EACH, ids=[row_id(*case) for case in ONE_ROW_EACH])
def test_a_layer_breaks_the_same_rules_after_a_sound_one_like_it(op, row):
    rng = seeded("like rules", op, row.types)
    for _ in range(3 * SEEDS):
        sound = random_case(op, row, rng, risk=0).graph
        for other in [changed(sound, rng) for _ in range(6)]:
            assert rules(side_by_side([sound, other])) == rules(other)


@pytest.mark.parametrize(("op", "row"), WITH_KERNELS, ids=[row_id(*case) for case in WITH_KERNELS])
def test_nearly_like_layers_in_one_plan(op, row):
    for seed in range(SEEDS):
        rng = seeded("like plans", op, row.types, seed)
        first = random_case(op, row, rng, scale=(12, 1)[seed % 2], risk=0)
        graphs = [first.graph, first.graph]
        for other in [changed(first.graph, rng) for _ in range(12)]:
            try:
                tosakit.run(other, first.inputs)
                graphs.append(other)
            except tosakit.TosaError:
                pass
        inputs = [first.inputs[name] for _ in graphs for name in first.graph.main.inputs]
        compare(side_by_side(graphs), inputs, [SETTINGS[rng.integers(len(SETTINGS))]])


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_convolutions_of_one_size_that_differ_in_all_else(options):
    b, rng = tosakit.Builder(), seeded("like convolutions")
    x = b.input("x", (1, 12, 12, 10), I8)
    windows = [((1, 1, 1, 1), (1, 1)), ((2, 0, 0, 2), (1, 1)), ((0, 2, 1, 1), (1, 1)), ((2, 2, 1, 1), (2, 1))]
    outputs = []
    for start, (pad, dilation) in [(start, window) for start in (0, 1, 2, 0) for window in windows]:
        part = b.slice(x, (0, start, 0, start), (1, 10, 10, 8))
        zero_points = {"input_zp": int(rng.integers(-9, 9)), "weight_zp": int(rng.integers(2)) * int(rng.integers(9))}
        for layer, shape in (b.conv2d, (8, 3, 3, 8)), (b.depthwise_conv2d, (3, 3, 8, 1)):
            weights, bias = rng.integers(-127, 128, shape), rng.integers(-999, 999, 8)
            sums = layer(part, weights, bias, pad=pad, dilation=dilation, **zero_points)
            outputs.append(b.rescale(sums, I8, rng.integers(1 << 30, 1 << 31, 8), rng.integers(38, 42, 8)))
    compare(b.build(*outputs), [random_tensor(x, rng)], [options])


def test_each_like_layer_is_named_for_its_own_constants_and_data():
    b = tosakit.Builder()
    x, y = b.input("x", [4], I32), b.input("y", [4], I32)
    graph = b.build(b.rename(b.intdiv(x, 3), "first"), b.rename(b.intdiv(x, np.int32([1, 2, 3, 4])), "second"),
                    b.rename(b.intdiv(x, y), "third"))  # fmt: skip
    with pytest.raises(tosakit.Unpredictable, match=r"third \(INTDIV\): element \[2\]: the divisor is 0.*reading 'y'"):
        tosakit.run(graph, [[1, 2, 3, 4], [1, 1, 0, 1]])


def test_no_ordinary_tensor_breaks_a_rule():
    """`is_ordinary` lets the checker skip `check_tensor`, so their limits must agree."""
    rng, ordinary = seeded("ordinary"), 0
    for dtype in (*DTYPES, *BLOCK_SCALED.values()) * 100:
        shape = tuple(rng.choice([-1, 0, 1, 1, 1, 2, 32, 1 << 14, (1 << 28) - 1, 1 << 28], rng.integers(9)).tolist())
        if is_ordinary(value := Value("x", dtype, shape)):
            check = Check(Version(1, 0), LEVEL_8K, {}, {})
            check.node = Node("ABS", [], ["x"])
            check_tensor(check, value)
            assert not check.findings and not check.beyond_8k, value
            ordinary += 1
    assert ordinary > 100
