"""TOSA 0.80: a random graph of each operator is written the old way, and must give the same results once upgraded."""

import json
import struct

import numpy as np
import pytest
from cases import ROWS, random_case, seeded
from support import assert_same_bits

import tosakit
from tosakit.formats import flatbuffer, upgrade
from tosakit.formats.upgrade import layout
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BF16, SHAPE
from tosakit.numerics.packing import unpack
from tosakit.ops import OPERATORS

TABLES = {
    "Pool": "AVG_POOL2D MAX_POOL2D",
    "Conv": "CONV2D CONV3D DEPTHWISE_CONV2D",
    "TransposeConv": "TRANSPOSE_CONV2D",
    "Axis": "ARGMAX CONCAT REVERSE DIM " + " ".join(name for name in OPERATORS if name.startswith("REDUCE_")),
    "MatMul": "MATMUL",
    "FFT": "FFT2D",
    "RFFT": "RFFT2D",
}
TABLE_OF = {op: table for table, ops in TABLES.items() for op in ops.split()}
OLD_TYPES = {"bool", "int4", "int8", "int16", "int32", "int48", "fp16", "bf16", "fp32"}


def operator(op, inputs, outputs, **attributes):
    document = {"op": op, "inputs": inputs, "outputs": outputs}
    table = TABLE_OF.get(op, op.title().replace("_", "")) + "Attribute"
    return document | {"attribute_type": table, "attribute": attributes} if attributes else document


def tensor(name, kind, shape, data=None, **more):
    return {"name": name, "type": kind, "shape": list(shape), **more} | ({} if data is None else {"data": bytes(data)})


def block(operators, tensors, inputs, outputs, name="main"):
    return {"name": name, "operators": operators, "tensors": tensors, "inputs": inputs, "outputs": outputs}


def old_file(*blocks, minor=80):
    document = {"version": {"_major": 0, "_minor": minor}, "regions": [{"name": "main", "blocks": list(blocks)}]}
    return flatbuffer.write(document, layout.GRAPH, b"TOSA")


def single(op, source, target, **attributes):
    tensors = [tensor("x", *source), tensor("y", *target)]
    return old_file(block([operator(op, ["x"], ["y"], **attributes)], tensors, ["x"], ["y"]))


def old_number(stem, array, dtype):
    if dtype.is_float:
        return {f"{stem}_fp": struct.pack("<f", floats.decode(array, dtype).item())}
    return {f"{stem}_int": int(array.item())}


def old_operator(node, values, given):
    """Also fixes the node's modes at the only ones that 0.80 has."""
    if "nan_mode" in node.attributes:
        node.attributes["nan_mode"] = "PROPAGATE"
    attributes, inputs = dict(node.attributes), list(node.inputs)
    for field, name in zip(OPERATORS[node.op].input_fields, node.inputs):
        value = values[name]
        if field.constant or field.type is SHAPE:
            inputs.pop()
            array = value.stored() if value.data is not None else given[name].view(value.dtype.storage)
            if field.name == "pad_const":
                attributes |= old_number("pad_const", array, value.dtype)
            elif field.dims == ["1"]:
                unsigned = attributes.get(field.name.replace("_zp", "_unsigned"))
                number = 0 if value.dtype.is_float else int(array.item())
                attributes[field.name] = number % (1 << value.dtype.bits) if unsigned else number
            else:
                attributes["new_shape" if field.name == "shape" else field.name] = array.tolist()
    for end in ("min", "max") * (node.op == "CLAMP"):
        dtype = values[inputs[0]].dtype
        attributes |= old_number(end, unpack(attributes.pop(f"{end}_val"), dtype, ()), dtype)
    if "acc_type" in attributes:
        attributes["accum_dtype"] = attributes.pop("acc_type").name.upper()
    if node.op == "RESCALE":
        attributes["double_round"] = attributes.pop("rounding_mode") == "DOUBLE_ROUND"
    attributes = {name.replace("_graph", "_branch"): value for name, value in attributes.items()}
    attributes.pop("nan_mode", None)
    if node.op == "CAST":
        attributes.clear()
    return operator(node.op, inputs, node.outputs, **attributes)


def downgraded(case):
    blocks = []
    for source in case.graph.blocks:
        values = {value.name: value for value in source.values}
        operators = [old_operator(node, values, case.inputs) for node in source.nodes if node.op != "CONST_SHAPE"]
        tensors = []
        for value in source.values:
            data = value.data and (floats.decode(value.stored(), BF16).tobytes() if value.dtype is BF16 else value.data)
            if value.dtype is not SHAPE:
                tensors.append(tensor(value.name, value.dtype.name.upper(), value.shape, data))
        blocks.append(block(operators, tensors, source.inputs, source.outputs, source.region))
    return old_file(*blocks)


def existed(case):
    """0.80 has no fp8, and a convolution's accumulator is its result's type, or fp32 for bf16."""
    values = {value.name: value for source in case.graph.blocks for value in source.values}
    narrowed = any(
        "CONV" in node.op and (values[node.outputs[0]].dtype.name, node.attributes["acc_type"].name) == ("fp16", "fp32")
        for node in case.graph.main.nodes
    )
    return not narrowed and {value.dtype.name for value in values.values()} <= {*OLD_TYPES, "shape"}


@pytest.mark.parametrize("op", sorted(set(layout.OPERATOR_NAMES) - {"UNKNOWN", "RESERVED", "FULLY_CONNECTED", "DIM"}))
def test_every_operator(op):
    cases = [
        random_case(op, row, seeded("upgrade", op, row.types, seed), risk=0)
        for name, row in ROWS
        if name == op and row.since == (1, 0)
        for seed in range(6 if op in ("CUSTOM", "COND_IF", "WHILE_LOOP", "RESCALE") else 2)
    ]
    cases = list(filter(existed, cases))
    assert cases
    for case in cases:
        graph = tosakit.load(downgraded(case))
        again = tosakit.load(tosakit.graph_files.serialize(graph))
        assert again.version.series == (1, 0)
        assert_same_bits(tosakit.run(again, case.inputs), tosakit.run(case.graph, case.inputs))


@pytest.mark.parametrize(
    ("kind", "dtype", "result", "zero_points"),
    [("INT8", np.int8, "INT32", (3, -5)), ("FP32", np.float32, "FP32", (0, 0)), ("FP16", np.float16, "FP32", (0, 0))],
)
def test_fully_connected(kind, dtype, result, zero_points):
    rng = seeded("fully connected")
    x, weight = (rng.integers(-100, 100, shape).astype(dtype) for shape in ((3, 7), (5, 7)))
    bias = rng.integers(-100, 100, 5).astype(np.int32 if result == "INT32" else np.float32)
    tensors = [tensor("x", kind, x.shape), tensor("w", kind, weight.shape, weight), tensor("b", result, [5], bias)]
    operators = [operator("CONST", [], ["w"]), operator("CONST", [], ["b"])]
    operators.append(operator("FULLY_CONNECTED", [*"xwb"], ["y"], input_zp=zero_points[0], weight_zp=zero_points[1]))
    data = old_file(block(operators, [*tensors, tensor("y", result, (3, 5))], ["x"], ["y"]))
    expected = (x.astype(int) - zero_points[0]) @ (weight.astype(int) - zero_points[1]).T + bias
    assert_same_bits(tosakit.run(data, [x])["y"], expected.astype(bias.dtype))


def test_dim_and_shape_arithmetic():
    operators = [
        operator("CONST", [], ["two"]),
        operator("DIM", ["x"], ["rows"], axis=0),
        operator("DIM", ["x"], ["columns"], axis=1),
        operator("MUL", ["rows", "two"], ["a"], shift=0),
        operator("INTDIV", ["columns", "two"], ["b"]),
        operator("ADD", ["a", "b"], ["sum"]),
        operator("SUB", ["sum", "a"], ["c"]),
        operator("CONCAT", ["a", "c"], ["both"], axis=0),
        operator("REVERSE", ["both"], ["shape"], axis=0),
        operator("RESHAPE", ["x", "shape"], ["y"]),
    ]
    tensors = [tensor(name, "SHAPE", []) for name in ("rows", "columns", "a", "b", "sum", "c")]
    tensors += [tensor("two", "SHAPE", [], [2, 0, 0, 0, 0, 0]), tensor("both", "SHAPE", [2])]
    tensors += [tensor("shape", "SHAPE", [2]), tensor("x", "INT8", [3, 8]), tensor("y", "INT8", [4, 6])]
    x = np.arange(24, dtype=np.int8).reshape(3, 8)
    results = tosakit.run(old_file(block(operators, tensors, ["x"], ["y", "columns"])), [x])
    assert_same_bits(results, {"y": x.reshape(4, 6), "columns": np.int64(8)})


@pytest.mark.parametrize(
    ("source", "target", "input_zp", "output_zp"),
    [
        ("UINT8", "INT8", 200, -3),
        ("INT8", "UINT8", -7, 255),
        ("UINT16", "INT16", 32768, 0),
        ("INT16", "UINT16", 0, 32768),
        ("UINT8", "INT32", 130, 0),
        ("INT32", "UINT8", 0, 140),
        ("UINT8", "UINT8", 20, 200),
    ],
)
def test_rescale_with_unsigned_types(source, target, input_zp, output_zp):
    low, high = np.iinfo(source.lower()).min, np.iinfo(source.lower()).max
    x = np.linspace(max(low, -400), min(high, 400 if source == "INT32" else high), 256).astype(source.lower())
    attributes = {"input_zp": input_zp, "output_zp": output_zp, "multiplier": [3 << 28], "shift": [29], "scale32": True}
    result = tosakit.run(single("RESCALE", (source, [256]), (target, [256]), **attributes), [x])["y"]
    limits = np.iinfo(target.lower())
    expected = np.clip(((x.astype(int) - input_zp) * 3 + 1 >> 1) + output_zp, limits.min, limits.max)
    assert_same_bits(result, expected.astype(target.lower()))


@pytest.mark.parametrize(("target", "dtype"), [("FP32", np.float32), ("INT32", np.int32), ("INT16", np.int16)])
def test_cast_keeps_the_value_of_an_unsigned_tensor(target, dtype):
    x = np.array([0, 127, 128, 255], np.uint8)
    assert_same_bits(tosakit.run(single("CAST", ("UINT8", [4]), (target, [4])), [x])["y"], x.astype(dtype))


def test_clamp_bounds_may_exceed_the_type():
    data = single("CLAMP", ("INT8", [3]), ("INT8", [3]), min_int=-5, max_int=2**31 - 1)
    assert tosakit.run(data, [np.array([-9, 0, 127], np.int8)])["y"].tolist() == [-5, 0, 127]


def test_concat_of_scalars():
    tensors = [tensor("a", "INT32", []), tensor("b", "INT32", []), tensor("y", "INT32", [2])]
    data = old_file(block([operator("CONCAT", ["a", "b"], ["y"], axis=0)], tensors, ["a", "b"], ["y"]))
    assert tosakit.run(data, [np.int32(4), np.int32(5)])["y"].tolist() == [4, 5]


def test_rules_still_apply():
    data = single("NEGATE", ("FP32", [1]), ("FP32", [1]), input1_zp=1)
    assert [finding.rule for finding in tosakit.check(tosakit.load(data)).findings] == ["NEGATE.zero-point"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (old_file(block([], [], [], []), minor=70), "TOSA 0.70"),
        (old_file(block([], [], [], []), minor=90), "TOSA 0.90"),
        (
            flatbuffer.write(
                {"v": {}, "b": [{"t": "x"}]}, {"v": {}, "b": flatbuffer.Vector({"n": str, "o": str, "t": str})}, b"TOSA"
            ),
            "0.50 or older",
        ),
        (single("NEGATE", ("INT8", [1]), ("INT8", [1]), input1_zp=200), "200, which int8 cannot hold"),
        (single("CLAMP", ("UINT8", [1]), ("UINT8", [1]), max_int=200), "'x' is unsigned"),
        (single("DIM", ("INT8", [1]), ("SHAPE", []), axis=1), "axis is 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, message):
    with pytest.raises(tosakit.TosaError, match=message):
        tosakit.load(data)


@pytest.mark.parametrize("schema", [layout.GRAPH, layout.EARLY_GRAPH], ids=["released", "early"])
def test_variables_in_a_file_without_a_version(schema):
    operators = [operator("IDENTITY", ["v"], ["old"]), operator("ADD", ["x", "old"], ["y"])]
    tensors = [tensor(name, "FP32", [1]) for name in ("x", "old", "y")]
    tensors.append(tensor("v", "FP32", [1], np.float32([10]), variable=True))
    main = block([*operators, operator("IDENTITY", ["y"], ["v"])], tensors, ["x"], ["y"])
    document = {"version": {}, "regions": [{"name": "main", "blocks": [main]}]}
    model = tosakit.Interpreter(flatbuffer.write(document, schema, b"TOSA"))
    assert [model.run([np.float32([2])])["y"].item() for _ in range(2)] == [12, 14]


def test_json_form():
    tensors = [tensor("x", "INT8", [2]), tensor("y", "INT8", [2])]
    main = block([operator("NEGATE", ["x"], ["y"], input1_zp=1, output_zp=5)], tensors, ["x"], ["y"])
    text = json.dumps({"version": {"_major": 0, "_minor": 80}, "regions": [{"name": "main", "blocks": [main]}]})
    assert tosakit.run(upgrade.from_json(text.encode()), [np.array([1, 9], np.int8)])["y"].tolist() == [5, -3]


def test_damage_is_reported():
    rng = seeded("damage")
    for op, row in [(op, row) for op, row in ROWS if op in layout.OPERATOR_NAMES and row.since == (1, 0)][::3]:
        if existed(case := random_case(op, row, rng, risk=0)):
            clean = downgraded(case)
            for _ in range(10):
                data = bytearray(clean)
                data[rng.integers(8, len(data))] = rng.choice([0, 1, 2, 12, 255])
                try:
                    assert isinstance(tosakit.check(tosakit.load(data)).status, tosakit.Status)
                except tosakit.TosaError as error:
                    assert str(error)


@pytest.mark.parametrize("name", ["add_fp32", "conv2d_fp32", "conv2d_int8"])
def test_published_examples(models, name):
    folder = models / "tosa-0.80" / name
    (result,) = tosakit.run(folder / "model.tosa", [np.load(p) for p in sorted(folder.glob("placeholder*"))]).values()
    expected = np.load(folder / "expected" / "ref_model_output_0.npy")
    if name == "conv2d_fp32":  # TensorFlow's result, which sums eight products in another order
        np.testing.assert_allclose(result, expected, rtol=0, atol=8 * 2.0**-24 * np.abs(expected).max())
    else:
        assert_same_bits(result, expected)


def test_published_variable_example(models):
    model = tosakit.Interpreter(models / "tosa-0.80" / "variable_add" / "test_variable_add.tosa")
    assert model.variables == {"Variable_0": np.float32(3.14)}
    model.set_variable("Variable_0", np.float32(1.5))
    for expected in (3.5, 5.5):
        model.run([np.float32(2)])
        assert model.get_variable("Variable_0") == expected
