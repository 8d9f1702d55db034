"""The operators' declarations against the specification's tosa.xml. TOSAKIT_SPEC names a checkout of v1.0.2."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from breaking import OPERATORS_OF_1_0

from tosakit.numerics.dtypes import SHAPE, DType
from tosakit.ops import OPERATORS
from tosakit.target import EXTENSIONS, LEVEL_8K, LEVEL_NONE, PROFILES, V1_0, Level

pytestmark = pytest.mark.skipif(not os.environ.get("TOSAKIT_SPEC"), reason="TOSAKIT_SPEC is not set")

each_operator = pytest.mark.parametrize("op", OPERATORS_OF_1_0)


@pytest.fixture(scope="module")
def spec():
    return ElementTree.parse(Path(os.environ["TOSAKIT_SPEC"]) / "tosa.xml").getroot()


@pytest.fixture(scope="module")
def operators(spec):
    return {operator.findtext("name"): operator for operator in spec.iter("operator")}


def arguments(operator, *categories):
    return [argument for argument in operator.iter("argument") if argument.get("category") in categories]


def operands(op, operator):
    """Pairs of our field and the specification's argument. A VARIABLE's tensor is an attribute there."""
    if op == "VARIABLE":
        return [(OPERATORS[op].output_fields[0], arguments(operator, "attribute")[-1])]
    ours = OPERATORS[op].input_fields + OPERATORS[op].output_fields
    return list(zip(ours, arguments(operator, "input") + arguments(operator, "output"), strict=True))


def type_name(name):
    return re.sub(r"^i(?=\d)", "int", name.removesuffix("_t"))


def test_operators(operators):
    assert {op for op, definition in OPERATORS.items() if definition.since == V1_0} == set(operators)


def test_levels(spec):
    theirs = {
        Level(level.get("name"), *(int(level.get(limit, 0)) for limit in Level._fields[1:]))
        for level in spec.find("levels")
    }
    assert theirs == {level._replace(max_shape_len=0) for level in (LEVEL_8K, LEVEL_NONE)}


def test_extensions(spec):
    theirs = {entry.get("name"): {child.text for child in entry} for entry in spec.iter("profile_extension")}
    older = list(EXTENSIONS)[: list(EXTENSIONS).index("EXT-INT64")]
    assert theirs == {name: set(EXTENSIONS[name]) for name in older}


@each_operator
def test_operands(op, operators):
    for field, argument in operands(op, operators[op]):
        if op != "VARIABLE":
            name = argument.get("name").lower()
            assert field.name == name or (field.name, name) == ("input1", "input")
        assert field.many == (argument.get("type") == "tensor_list_t")
        if argument.get("category") != "input":
            continue
        assert (field.type is SHAPE) == (argument.get("type") == "shape_t")
        assert (field.constant or field.type is SHAPE) == (argument.find("ctc") is not None)
        if (rank := argument.find("rank")) is not None:
            ours = (str(len(field.dims)),) * 2 if field.dims else (str(field.min_rank), "MAX_RANK")
            assert ours == (rank.get("min"), rank.get("max"))


@pytest.mark.parametrize("op", [op for op in OPERATORS_OF_1_0 if not op.startswith(("VARIABLE", "CONST"))])
def test_attributes(op, operators):
    ours = {field.name for field in OPERATORS[op].attribute_fields} - ({"input_unsigned"} if op == "CAST" else set())
    assert ours == {argument.get("name") for argument in arguments(operators[op], "attribute")}


@each_operator
def test_type_rows(op, operators):
    """Each row as the type of every operand and of the accumulator, and the profiles and extensions that it needs."""
    definition, operator = OPERATORS[op], operators[op]
    typed = [
        (field.type, argument.get("tensor-element-type"))
        for field, argument in operands(op, operator)
        if field.type not in (None, SHAPE) and op != "CONST_SHAPE"
    ]
    if any(entry.get("name") == "acc_t" for entry in operator.iter("type")):
        typed.append(("Acc", "acc_t"))

    theirs = set()
    for row in operator.iter("typesupport"):
        needs = {name for entry in row.iter("op_profile") for name in entry.attrib.values()}
        profiles, extensions = needs & set(PROFILES), needs - set(PROFILES)
        profiles = profiles or set(PROFILES).intersection(*(EXTENSIONS[name] for name in extensions))
        types = tuple(type_name(row.get(column, column)) for _, column in typed)
        theirs.add((types, frozenset(profiles), frozenset(extensions)))

    ours = set()
    for row in definition.types:
        if row.since == V1_0:
            columns = dict(zip(definition.columns.split(), row.types))
            types = tuple((column if isinstance(column, DType) else columns[column]).name for column, _ in typed)
            ours.add((types, row.profiles, row.extensions))
    assert ours == theirs
