"""The rules that follow from the operators' declarations, for every operator that has them."""

import random

import numpy as np
import pytest
from breaking import ERROR, OPERATORS_OF_1_0, V1_1, constant, found, ids, single, subject, tensor, value_named

import tosakit
from tosakit.graph import Node
from tosakit.numerics.dtypes import BLOCK_SCALED, DTYPES, I4, I8, I64, SHAPE
from tosakit.ops import OPERATORS, fields

BROADCAST = {("MATMUL_T", "a"), ("MATMUL_T", "b")}  # their ranks and batches are free


def more(op, side):
    graph = single(op)
    graph.main.values.append(tensor("extra"))
    getattr(subject(graph), side).append("extra")
    if side == "inputs":
        graph.main.inputs.append("extra")
    return graph


def fewer(op, side):
    graph = single(op)
    names = getattr(subject(graph), side)
    del names[0 if op == "COND_IF" else -1 :]
    graph.main.outputs.clear()
    return graph


def retyped(op, name, dtype):
    graph = single(op)
    value = value_named(graph, name)
    value.dtype = dtype
    value.shape = (2,) if dtype is SHAPE else value.shape
    value.data = value.data and bytes(value.nbytes)
    return graph


def reshaped(op, name, change):
    graph = single(op)
    value = value_named(graph, name)
    value.shape = change(value.shape)
    value.data = value.data and bytes(value.nbytes)
    return graph


def longer(axis):
    return lambda shape: tuple(size + (index == axis) for index, size in enumerate(shape))


def with_attribute(op, name, change):
    graph = single(op)
    attributes = subject(graph).attributes
    attributes[name] = change(attributes.get(name))
    return graph


def operand_faults(op, definition):
    for side, declared in (("input", definition.input_fields), ("output", definition.output_fields)):
        if op != "VARIABLE" and not any(field.many for field in declared):
            yield f"{side}-count", more, side + "s"
        if op != "VARIABLE" and not all(field.many for field in declared):
            yield f"{side}-count", fewer, side + "s"
    for field in definition.input_fields + definition.output_fields:
        name = field.name + "0" * field.many
        yield "types", retyped, name, (I64 if op in OPERATORS_OF_1_0 else I4) if field.type else SHAPE
        if field.dims and field.type is not SHAPE and (op, name) not in BROADCAST:
            yield "rank", reshaped, name, lambda shape: (*shape, 1)
            yield "rank", reshaped, name, lambda shape: shape[1:]
        if field.min_rank:
            yield "rank", reshaped, name, lambda shape: ()
        for axis, dim in enumerate(field.dims if (op, name) not in BROADCAST else ()):
            if dim.isdigit() or sum(dim in other.dims for other in definition.input_fields) > 1:
                yield "dimension", reshaped, name, longer(axis)
        if field in definition.output_fields and definition.pure and definition.input_fields:
            yield "output-shape", reshaped, name, lambda shape: (1, *shape)
            for axis in range(len(value_named(single(op), name).shape)):
                yield "output-shape", reshaped, name, longer(axis)


def attribute_faults(definition):
    for field in definition.attribute_fields:
        name = field.name
        yield "attribute-type", with_attribute, name, lambda _: [1.5]
        if isinstance(field, fields.Ints):
            yield f"{name}-length", with_attribute, name, lambda values: values[1:]
            yield f"{name}-length", with_attribute, name, lambda values: [*values, 1]
            for at in range(field.length if field.at_least is not None else 0):
                low = field.at_least - 1
                yield f"{name}-range", with_attribute, name, lambda v, at=at, low=low: [*v[:at], low, *v[at + 1 :]]
        elif isinstance(field, fields.Choice | fields.BlockSize):
            yield f"{name}-value", with_attribute, name, lambda _: 9
        elif isinstance(field, fields.Element):
            yield f"{name}-length", with_attribute, name, lambda _: b""
        elif isinstance(field, fields.AccumulatorType):
            yield "types", with_attribute, name, lambda _: I8
            yield "types", with_attribute, name, lambda _: None


FAULTS = {
    op: [(f"{op}.{rule}", *how) for rule, *how in [*operand_faults(op, definition), *attribute_faults(definition)]]
    for op, definition in OPERATORS.items()
}
TRIPPED = {rule for faults in FAULTS.values() for rule in ids(faults)}


@pytest.mark.parametrize("op", OPERATORS)
def test_sample_is_valid(op):
    assert found(single(op)) == {}


@pytest.mark.parametrize("op", OPERATORS)
def test_declared_rules(op):
    assert FAULTS[op]
    for rule, make, *arguments in FAULTS[op]:
        assert found(make(op, *arguments)).get(rule) is ERROR, (rule, make.__name__, arguments)


@pytest.mark.parametrize("op", [op for op, definition in OPERATORS_OF_1_0.items() if definition.columns == "T"])
def test_exactly_the_listed_types_pass(op):
    legal = {row.types for row in OPERATORS[op].types if row.since == (1, 0)}
    for dtype in DTYPES:
        if legal == {()} or (dtype is not SHAPE and op != "CONST_SHAPE"):
            refused = f"{op}.types" in found(single(op, dtype.name))
            assert refused == (legal != {()} and (dtype,) not in legal), dtype


def test_faults_of_one_operator_are_reported_together():
    graph = single("CONV2D", input=(4, 4, 2), stride=[0, 1], pad=[0, 0], acc_type=I8)
    assert set(found(graph)) == {"CONV2D.rank", "CONV2D.stride-range", "CONV2D.pad-length", "CONV2D.types"}


def test_zero_point_is_reported_beside_a_wrong_window():
    graph = single("CONV2D", "int16 int8 int48 int48", input_zp=[1], stride=[3, 3])
    assert set(found(graph)) == {"CONV2D.inexact-stride", "CONV2D.zero-point"}


def test_cause_of_an_empty_output_is_reported():
    graph = single("CONV2D", stride=[0, 1], output=(1, 0, 3, 3))
    assert set(found(graph)) == {"graph.dimension-range", "CONV2D.stride-range"}


def test_builder_refuses_unknown_names():
    builder = tosakit.Builder()
    x = builder.input("x", [2], "fp32")
    with pytest.raises(tosakit.InputError, match="no operator is named 'SOFTMAX'"):
        builder.op("SOFTMAX", [x])
    with pytest.raises(tosakit.InputError, match="no attribute 'axes'; it has 'axis'"):
        builder.op("REDUCE_SUM", [x], axes=0)


NUMBERS = [0, 1, 1, 2, 2, 3, 4, -1, -2, 8193, 2**31 - 1, -(2**31), 2**63 - 1]


def mutate(graph, rng):
    part = rng.choice(graph.blocks)
    values = part.values + graph.variables
    value = rng.choice(values or [tensor("unused")])
    node = rng.choice(part.nodes[-1:] * 3 + part.nodes or [Node("", [], [])])
    numbers = [rng.choice(NUMBERS) for _ in range(rng.choice([0, 1, 2, 2, 3, 4, 4, 6]))]
    match rng.randrange(9):
        case 0:
            value.shape = tuple(numbers)
        case 1:
            value.shape = tuple(rng.choice([size, size, *numbers[:1]]) for size in value.shape)
        case 2:
            value.shape = (rng.choice([1, 1, 2**31 - 1]),) * rng.choice([7, 32, 33, 65, 600])
        case 3:
            value.dtype = rng.choice([*DTYPES, *BLOCK_SCALED.values()])
        case 4:
            numbers = [rng.choice(NUMBERS) for _ in range(8)]
            value.data = rng.choice([None, b"\x01", rng.randbytes(512), constant("", numbers, SHAPE).data])
        case 5 | 6:
            name = rng.choice([*node.attributes, "axis", "acc_type", "name"])
            old = node.attributes.get(name)
            similar = [rng.choice([item, rng.choice(NUMBERS)]) for item in old] if isinstance(old, list) else -1
            junk = [None, "main", "same", 1.5, b"\xff", {}, np.array(numbers), np.zeros((2, 2)), rng.choice(DTYPES)]
            node.attributes[name] = rng.choice([similar, similar, numbers, rng.choice(NUMBERS), rng.choice(junk)])
        case 7:
            names = rng.choice([node.inputs, node.outputs, part.inputs, part.outputs])
            at = rng.randrange(len(names) + 1)
            names[at : at + rng.randrange(2)] = rng.choice([[], [value.name], ["missing"]])
        case _:
            node.op = rng.choice(list(OPERATORS))


def mutant(op, rng):
    """A sample of any row of types, its inputs often made constant so that `check` evaluates it, then damaged."""
    row = rng.choice([row for row in OPERATORS[op].types if row.since == OPERATORS[op].since])
    graph = single(op, " ".join(map(str, row.types)), version=rng.choice([None, V1_1]))
    if rng.random() < 0.5:
        for name in graph.main.inputs:
            value_named(graph, name).data = rng.randbytes(1024)
            graph.main.nodes.insert(0, Node("CONST", [], [name]))
        graph.main.inputs = []
    for _ in range(rng.randint(0, 3)):
        mutate(graph, rng)
    return graph


@pytest.mark.parametrize("op", OPERATORS)
def test_check_gives_a_verdict_on_any_graph(op):
    rng = random.Random(op)
    for _ in range(60):
        report = tosakit.check(mutant(op, rng), rng.choice(["8k", "none"]))
        assert report.status == max((finding.status for finding in report.findings), default=0)
        assert all(f"[{finding.rule}]" in str(finding) for finding in report.findings)
