"""The MX formats: their numbers, their files, and the verifier's rules for them."""

import json
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cases import ROWS, random_case, seeded
from oracle.numbers import every_value, nearest
from support import assert_same_bits

import tosakit
from tosakit.cli import arm_model, arm_verify
from tosakit.formats import flatbuffer, schema, wire
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BF16, FP4E2M1, FP6E2M3, FP6E3M2, FP8UE8M0, FP16, MXINT8
from tosakit.numerics.packing import pack, unpack
from tosakit.ops import OPERATORS
from tosakit.runtime import dots

MX = "bs32_fp8ue8m0_fp4e2m1"
X = np.linspace(-3, 40, 128, dtype=np.float32).reshape(2, 64)


@pytest.mark.parametrize("dtype", [FP4E2M1, FP6E2M3, FP6E3M2, MXINT8, FP8UE8M0], ids=str)
def test_every_code(dtype):
    codes = np.arange(1 << dtype.bits, dtype=np.uint8)
    values = floats.decode(codes, dtype)
    assert str(values.tolist()) == str(every_value(str(dtype)))
    if dtype.ml_name:
        assert_same_bits(values, codes.view(getattr(ml_dtypes, dtype.ml_name)).astype(np.float32))
    assert_same_bits(floats.encode(floats.round_to(values, dtype), dtype), codes)
    for count in range(9):
        assert_same_bits(unpack(pack(codes[::-1][:count], dtype), dtype, (count,)), codes[::-1][:count])


@pytest.mark.parametrize("dtype", [FP4E2M1, FP6E2M3, FP6E3M2, MXINT8], ids=str)
def test_ties_go_to_even_and_overflow_saturates(dtype):
    values = np.sort(every_value(str(dtype)))
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 99), np.nextafter(ties, -99), 2 * values, [np.inf, -np.inf]])
    assert str(floats.round_to(x, dtype).tolist()) == str([nearest(value, str(dtype)) for value in x.tolist()])


def test_fp6_is_packed_from_the_lowest_bit():
    assert pack(np.array([0, 1, 2, 3], np.uint8), FP6E2M3) == bytes([0x40, 0x20, 0x0C])


def quantizer():
    b = tosakit.Builder((1, 1))
    b.output(b.cast(b.input("x", X.shape, "fp32"), MX), "y")
    return b.build()


def dequantizer(shape=X.shape):
    b = tosakit.Builder((1, 1))
    b.output(b.cast(b.input("y", shape, MX, example=X.shape), "fp32"), "x")
    return b.build()


@pytest.mark.parametrize("shape", [X.shape, (-1, -1)])
def test_block_scaled_inputs_in_every_form(shape):
    y = tosakit.run(quantizer(), [X])["y"]
    elements, scales = y["value"], y["scale"][:, ::32]
    assert (elements.dtype, scales.dtype) == (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu)
    assert scales.astype(float).tolist() == [[2, 4], [8, 8]]
    expected = elements.astype(np.float32) * y["scale"].astype(np.float32)
    codes = elements.view(np.uint8)
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    for given in y, (elements, scales), (codes, scales.view(np.uint8)), (packed, scales.astype(np.float32)):
        assert_same_bits(tosakit.run(dequantizer(shape), {"y": given})["x"], expected)


def test_wrong_block_scaled_inputs():
    y, ones = tosakit.run(quantizer(), [X])["y"], np.ones((2, 2), np.float32)
    y["scale"][0, 5] = 64
    for given, message in [
        (y["value"], "lacks its scales"),
        (y, "different scales within a block"),
        ((y["value"], ones[:1]), r"scales of input 'y' must have shape \[2, 2\]"),
        ((y["value"], 3 * ones), "is 3.0, which does not fit"),
        ((np.full(X.shape, 16, np.uint8), ones), "over 4 bits"),
    ]:
        with pytest.raises(tosakit.InputError, match=message):
            tosakit.run(dequantizer(), {"y": given})


def test_files_are_packed_and_scales_lie_beside_them(command):
    tosakit.save(quantizer(), "q.tosa")
    tosakit.save(dequantizer(), "d.tosa")
    np.save("x.npy", X)
    assert command("run", "q.tosa", "-i", "x.npy", "-o", "q").status == 0
    assert [(a.shape, a.dtype.str) for a in map(np.load, ["q/y.npy", "q/y_scale.npy"])] == [
        ((2, 32), "|u1"),
        ((2, 2), "|V1"),
    ]
    assert command("run", "d.tosa", "-i", "q/y.npy", "-o", "d").status == 0
    assert_same_bits(np.load("d/x.npy"), tosakit.run(dequantizer(), tosakit.run(quantizer(), [X]))["x"])
    assert command("run", "d.tosa", "--random", "--precise").status == 0
    Path("q/y_scale.npy").unlink()
    assert "NAME_scale.npy" in command("run", "d.tosa", "-i", "q/y.npy").err


def test_scales_never_displace_another_tensor(command):
    b = tosakit.Builder((1, 1))
    x = b.input("y_scale", X.shape, "fp32")
    b.output(b.cast(x, MX), "y")
    tosakit.save(b.build(), "q.tosa")
    tosakit.save(dequantizer(), "d.tosa")
    np.save("x.npy", X)
    assert command("run", "q.tosa", "-i", "x.npy", "--dump", "q").status == 0
    assert_same_bits(np.load("q/y_scale.npy"), X)
    assert command("run", "d.tosa", "-i", "q/y.npy").status == 0


def pair_config(dtype="FP4E2M1", shape=(32,)):
    rule = {"mode": "ULP", "block_size": 32, "ulp_info": {"ulp": 1.0}}
    tensors = {
        "y": rule | {"data_type": dtype, "shape": list(shape), "scale_tensor_name": "y_scale"},
        "y_scale": rule | {"data_type": "FP8UE8M0", "shape": [*shape[:-1], shape[-1] // 32]},
    }
    return {"version": "1.2", "tensors": tensors}


def codes(values, dtype, count=32):
    return floats.encode(np.full(count, values, np.float32), dtype)


@pytest.mark.parametrize(
    ("ideal", "ideal_scale", "element", "scale", "compliant"),
    [
        (3.1, 4, 3, 4, True),
        (3.1, 4, 4, 4, True),
        (3.1, 4, 2, 4, False),
        (3.1, 4, 1.5, 8, True),  # the next scale, with elements to suit it
        (3.1, 4, 3, 8, False),
        (3.1, 4, 1, 16, False),
        (6.9, 4, 6, 4, True),  # saturated
        (-6.9, 4, 6, 4, False),
        (math.nan, math.nan, 2, 1, True),
        (3.1, 4, 3, math.nan, False),
        (3.1, 2.0**127, 3, math.nan, False),
    ],
)
def test_elements_are_judged_at_the_scale_that_the_result_chose(ideal, ideal_scale, element, scale, compliant):
    reference = np.full(32, ideal), np.full(1, ideal_scale, np.float64)
    result = codes(element, FP4E2M1), codes(scale, FP8UE8M0, 1)
    assert bool(tosakit.verify_data(reference, None, result, pair_config(), "y")) == compliant


def test_a_result_without_scales_is_not_compliant():
    verdict = tosakit.verify_data((np.ones(32), np.ones(1)), None, codes(1, FP4E2M1), pair_config(), "y")
    assert "lacks its scales" in verdict.reason


def single_verdict(mode, dtype, reference, bound, result, **info):
    config = {"version": "1.2", "tensors": {"y": {"mode": mode, "data_type": dtype, **info}}}
    bounds = None if bound is None else np.array([bound], np.float64)
    return bool(tosakit.verify_data(np.array([reference], np.float64), bounds, np.float16([result]), config, "y"))


@pytest.mark.parametrize(
    ("reference", "scale", "result", "compliant"),
    [(12, 4, 12 + 2**-7, True), (12, 4, 12 + 2**-6, False), (2**-30, 2**-30, 2**-14, True), (0, 1, 2**-24, False)],
)
def test_from_block(reference, scale, result, compliant):
    assert single_verdict("FROM_BLOCK", "FP16", reference, scale, result) == compliant


@pytest.mark.parametrize(
    ("reference", "largest", "result", "compliant"),
    [
        (1, 100, 1.03, True),
        (1, 100, 1.04, False),
        (1, 60000, 1.12, True),  # a partial product may be subnormal
        (1, 60000, 1.13, False),
        (1, 63500, np.inf, False),
        (1, 63600, np.inf, True),
        (1, 63600, -np.inf, False),
        (0.01, 1e6, np.nan, True),  # one may reach zero, and another infinity
        (0.1, 1e6, np.nan, False),
        (0, 100, 1e-7, False),
        (1, None, 1.04, False),
    ],
)
def test_reduce_product_with_bounds(reference, largest, result, compliant):
    info = {"reduce_product_info": {"n": 64}}
    assert single_verdict("REDUCE_PRODUCT", "FP16", reference, largest, result, **info) == compliant


def test_the_stand_ins_take_comma_separated_files(command):
    tosakit.save(quantizer(), "q.tosa")
    np.save("x.npy", X)
    files = {"tosa_file": "q.tosa", "ifm_name": ["x"], "ifm_file": ["x.npy"], "ofm_name": ["y"], "ofm_file": ["y.npy"]}
    Path("desc.json").write_text(json.dumps(files | {"meta": {"compliance": pair_config(shape=X.shape)}}))
    assert command("--output_dir", "imp", main=arm_model.main).status == 0
    assert command("--output_dir", "ref", "--precise_mode", 1, main=arm_model.main).status == 0
    arguments = ["--test_desc", "desc.json"]
    arguments += [f"--{side}_result_file={side}/y.npy,{side}/y_scale.npy" for side in ("imp", "ref")]
    for status in 0, 2:
        assert command(*arguments, main=arm_verify.main).status == status
        assert command("verify", ".", "--results", "imp").status == status
        np.save("imp/y_scale.npy", np.load("imp/y_scale.npy").view(np.uint8) + 1)


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("op", ["CONV2D", "TRANSPOSE_CONV2D", "MATMUL_T", "CONV2D_BLOCK_SCALED"])
def test_compiled_dot_products_give_the_same_bits(op, precise, monkeypatch):
    used, run_steps = [], dots.run_steps
    monkeypatch.setattr(dots, "_FEWEST_MACS", 0)
    monkeypatch.setattr(dots, "run_steps", lambda *arguments: used.append(1) or run_steps(*arguments))
    monkeypatch.setattr("tosakit.runtime.fragments.compile_cost", lambda steps: 0)
    rows = [row for name, row in ROWS if name == op and row.since > (1, 0)]
    for row in rows[:: len(rows) // 5]:
        graph, inputs = random_case(op, row, seeded(op, row.types), scale=10, risk=0)
        engines = (tosakit.Interpreter(graph, precise=precise, engine=engine) for engine in ("compiled", "numpy"))
        assert_same_bits(*(model.run(inputs) for model in engines))
    assert used


@pytest.mark.parametrize("op", ["CONV2D", "MATMUL_T"])
def test_fp16_beside_a_bf16_accumulator_compiles_to_the_same_bits(op):
    for row in OPERATORS[op].types:
        if row.types[-1] is BF16 and FP16 in row.types[:2] and not any(dtype.element for dtype in row.types):
            graph, inputs = random_case(op, row, seeded(op, row.types), risk=0)
            assert_same_bits(*(tosakit.Interpreter(graph, engine=name).run(inputs) for name in ("compiled", "numpy")))


def restamped(graph, **stamp):
    return flatbuffer.write(wire.to_document(graph) | {"compatibility": stamp}, schema.GRAPH, schema.IDENTIFIER)


def test_a_file_that_needs_a_newer_reader_is_refused():
    graph, later = quantizer(), {"_major": 2027, "_minor": 2, "_micro": 0}
    assert wire.to_document(graph)["compatibility"]["features"] == 2
    tosakit.load(restamped(graph, features=6, min_reader_version={"_major": 2026, "_minor": 11, "_micro": 0}))
    with pytest.raises(tosakit.Unsupported, match="newer reader for compatibility feature 5;"):
        tosakit.load(restamped(graph, features=2 | 32))
    document = wire.to_document(graph) | {"compatibility": {"min_reader_version": later}}
    document["regions"][0]["blocks"][0]["operators"][0]["op"] = 200
    with pytest.raises(tosakit.Unsupported, match=r"tosa-tools 2027\.2\.0 for operator number 200;"):
        tosakit.load(flatbuffer.write(document, schema.GRAPH, schema.IDENTIFIER))


def test_constants_may_follow_the_flatbuffer():
    b = tosakit.Builder((1, 1))
    graph = b.build(b.const(X, MX), b.const([1, 2, 3], "int8"), b.reshape(b.const(X), [128]))
    head, *rest = wire.to_chunks(graph, most_inline=100)
    assert X.tobytes() not in head
    data = b"".join([head, *rest])
    assert_same_bits(tosakit.run(data), tosakit.run(graph))
    with pytest.raises(tosakit.FormatError, match="cut off"):
        tosakit.load(data[:-1])
