"""The type rows of TOSA 1.1 against tosa.xml. TOSAKIT_DRAFT_SPEC names a checkout of the specification's main."""

import itertools
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from test_type_tables import arguments, type_name

from tosakit.numerics.dtypes import BLOCK_SCALED, SHAPE
from tosakit.ops import OPERATORS, fields
from tosakit.target import EXTENSIONS

pytestmark = pytest.mark.skipif(not os.environ.get("TOSAKIT_DRAFT_SPEC"), reason="TOSAKIT_DRAFT_SPEC is not set")

SETS = {"bs32_fp8ue8m0_set_t": [f"{dtype}_t" for dtype in BLOCK_SCALED.values()]}
BEYOND = {"CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "GATHER", "SCATTER"}  # Arm's tools have more rows for these


@pytest.fixture(scope="module")
def spec():
    return ElementTree.parse(Path(os.environ["TOSAKIT_DRAFT_SPEC"]) / "tosa.xml").getroot()


def test_operators_and_extensions(spec):
    assert {operator.findtext("name") for operator in spec.iter("operator")} | {"ARGMIN"} == set(OPERATORS)
    assert {entry.get("name") for entry in spec.iter("profile_extension")} | {"EXT-ARGMIN"} == set(EXTENSIONS)


def expanded(row):
    sets = {entry.get("name"): entry.get("values").split() for entry in row.iter("type_set")}
    binds = [bind for bind in row.iter("type_bind") if "access_elem_type" not in bind.attrib]
    free = [bind for bind in binds if len(bind.attrib) == 2]
    choices = ([name for value in sets[bind.get("set")] for name in SETS.get(value, [value])] for bind in free)
    for chosen in itertools.product(*choices):
        types = row.attrib | {bind.get("type"): name for bind, name in zip(free, chosen)}
        yield types | {bind.get("type"): types[[*bind.attrib.values()][2]] for bind in binds if bind not in free}


@pytest.mark.parametrize("op", [op for op in OPERATORS if op != "ARGMIN" and not op.startswith("VARIABLE")])
def test_type_rows(op, spec):
    definition = OPERATORS[op]
    (operator,) = (operator for operator in spec.iter("operator") if operator.findtext("name") == op)
    ours = definition.input_fields + definition.output_fields
    typed = [
        (field.type, argument.get("tensor-element-type"))
        for field, argument in zip(ours, arguments(operator, "input") + arguments(operator, "output"), strict=True)
        if isinstance(field.type, str) and not isinstance(field, fields.ZeroPoint) and op != "CONST_SHAPE"
    ]
    typed += [(column, f"{column.lower()}_t") for column in ("Acc", "Scale") if column in definition.columns.split()]
    assert [field.type is SHAPE for field in definition.input_fields] == [
        argument.get("type").startswith("shape") for argument in arguments(operator, "input")
    ]
    rows = [types for row in operator.iter("typesupport") for types in expanded(row)]
    theirs = {tuple(type_name(row.get(name, "-")) for _, name in typed) for row in rows}
    columns = [dict(zip(definition.columns.split(), map(str, row.types))) for row in definition.types]
    found = {tuple(row.get(column, "-") for column, _ in typed) for row in columns}
    assert found > theirs if op in BEYOND else found == theirs
