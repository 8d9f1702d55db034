"""Each operator and type against LiteRT's reference kernels, and through Arm's model."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from tflite import elementwise, network, stateful, structure  # noqa: F401
from tflite.cases import CASES
from tflite.making import Model
from tflite.oracle import LiteRT, assert_agree, assert_converts

import tosakit
from tosakit.frontends import tflite

SEEDS = range(int(os.environ.get("TOSAKIT_TEST_SEEDS", 3)))
ROWS = [(name, dtype) for name, rule in sorted(tflite.RULES.items()) for dtype in rule.types or [""]]

# The operators that Arm's converter has patterns for, Custom aside.
USUAL = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BITWISE_XOR BROADCAST_TO
    BUCKETIZE CAST CEIL CONCATENATION CONV_2D CONV_3D COS DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EQUAL EXP
    EXPAND_DIMS FAKE_QUANT FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL
    HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PRELU PACK PAD PADV2 POW QUANTIZE
    RFFT2D RANK REAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU_0_TO_1 RELU_N1_TO_1 RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SCATTER_ND SELECT SELECT_V2 SHAPE SIGN SIN SLICE
    SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNPACK WHILE ZEROS_LIKE
""".split()  # noqa: SIM905


def drawn(name, dtype, seed):
    model = Model([seed, zlib.crc32(f"{name}{dtype}".encode())])
    CASES[name](model, name, dtype)
    return model


def tolerance(name, dtype):
    return (2e-3 if dtype == "float16" else 2e-6) if tflite.RULES[name].rounds else 0


def test_the_usual_operators_are_covered():
    assert len(USUAL) == 109
    assert set(USUAL) <= set(tflite.RULES) == set(CASES)


def test_the_manual_has_the_table():
    assert tflite.table() in (Path(__file__).parents[1] / "docs/tflite.md").read_text()


@pytest.mark.parametrize(("name", "dtype"), ROWS)
def test_operator_agrees_with_litert(name, dtype):
    for seed in SEEDS:
        model = drawn(name, dtype, seed)
        if (name, dtype) == ("GELU", "int16") and model.graph.operators[0].builtinOptions.approximate:
            # LiteRT's table depends on the last bit of the C library's tanhf; an entry serves 256 codes.
            ours, theirs = *tosakit.run(model.data(), model.inputs).values(), *LiteRT(model.data()).run(model.inputs)
            errors = np.abs(ours.astype(int) - theirs)
            assert errors.max() <= 1 and errors.sum() <= 512, seed
            continue
        is_hybrid = dtype == "float32" and "hybrid" in tflite.RULES[name].note and model.has_type("int8")
        assert_converts(model, 2e-6 if is_hybrid else tolerance(name, dtype), f"seed {seed}")


@pytest.mark.parametrize(("name", "dtype"), ROWS)
def test_arms_model_runs_the_graph(arm, name, dtype):
    for seed in SEEDS[:: 3 if len(SEEDS) == 3 else 1]:
        model = drawn(name, dtype, seed)
        binary, inputs = tosakit.serialize(tosakit.load(model.data())), model.tosa_inputs()
        ours = tosakit.run(binary, inputs).values()
        theirs, status, _ = arm.run(binary, [x.view("i1") if x.dtype == np.uint8 else x for x in inputs])
        assert status == 0, seed
        for mine, other in zip(ours, theirs, strict=True):
            assert_agree(mine, other.view(mine.dtype).reshape(mine.shape), tolerance(name, dtype), f"seed {seed}")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "MUL", "PRELU"])
def test_multipliers_have_the_kernels_precision(name, dtype):
    """The ratio of scales is 1/2 in fp32 but not quite in fp64, so that every odd sum tells the two apart."""
    for seed in range(8):
        m = Model(seed)
        a, b = np.float32(m.rng.uniform(0.01, 0.02, 2))
        middle = 128 * (dtype == "uint8")
        x = m.input(dtype, [1, 16, 16, 1], (a, middle), np.arange(256) + middle - 128)
        weight = m.const(np.full([1, 1] if name == "FULLY_CONNECTED" else [1] * 4, middle + 1), dtype, (b, middle))
        inputs, y = [x, weight, m.const([0], quant=(a * b, 0))], m.output(dtype, (a * b * 2, middle))
        options = {"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "TRANSPOSE_CONV": "TransposeConv"}
        if name in options:
            inputs = [m.const([1, 16, 16, 1]), weight, x] if name == "TRANSPOSE_CONV" else inputs
            m.op(name, inputs, y, options[name], stride_h=1, stride_w=1)
        else:
            m.op(name, inputs[:2], y, {"FULLY_CONNECTED": "FullyConnected", "MUL": "Mul"}.get(name))
        assert_converts(m, 0, f"seed {seed}")


def test_batch_matmul_multiplier_has_the_kernels_precision():
    for seed in range(8):
        m = Model(seed)
        a, b = np.float32(m.rng.uniform(0.01, 0.02, 2))
        inputs = [m.input("int8", [256, 1], (a, 0), np.arange(-128, 128)), m.const([[1]], "int8", (b, 0))]
        m.op("BATCH_MATMUL", inputs, m.output("int8", (a * b * 2, 0)), "BatchMatMul")
        assert_converts(m, 0, f"seed {seed}")


def test_batch_matmul_to_int32_refuses_zero_points():
    m = Model()
    inputs = [m.input("int8", [2, 2], (1, zero)) for zero in (0, 3)]
    m.op("BATCH_MATMUL", inputs, m.output("int32"), "BatchMatMul")
    with pytest.raises(tosakit.Unsupported, match="zero points are 0"):
        tosakit.load(m.data())


@pytest.mark.parametrize("name", ["EQUAL", "LESS"])
@pytest.mark.parametrize("scales", [(1e-4, 1e-4), (1e-4, 1.3e-4), (3e-3, 2e-4), (3, 1.7), (1e-7, 1e-2)])
def test_int16_comparisons_of_near_values(name, scales):
    m = Model()
    b = m.rng.integers(-32768, 32768, 20000)
    a = np.clip(np.rint(b * scales[1] / scales[0]) + m.rng.integers(-1, 2, len(b)), -32768, 32767)
    m.op(name, [m.input("int16", x.shape, (scale, 0), x) for x, scale in zip((a, b), scales)], m.output("bool"))
    assert_converts(m)


@pytest.mark.parametrize(("dtype", "bias_type"), [("int8", "int32"), ("int16", "int64")])
@pytest.mark.parametrize("divisor", [2, 6, 10, 14, 22, 49 * 2, 3 << 18, 5 << 21, 7 << 30])
def test_fully_connected_rounds_ties_as_fp64_does(dtype, bias_type, divisor):
    """With a scale of 1/divisor, whether a tie goes up depends on how fp64 rounds the product."""
    m, info = Model(), np.iinfo(dtype)
    ties = (np.unique(m.rng.integers(info.min - 5, info.max + 5, 1500)) * 2 + 1) * (divisor // 2)
    ties = np.append(ties[np.abs(ties) < 1 << (30 if dtype == "int8" else 46)], 0)
    x = m.input(dtype, [3, 1], (1, 0), [-1, 0, 1])
    weight, bias = m.const(np.ones((len(ties), 1)), "int8", (1, 0)), m.const(ties, bias_type, (1, 0))
    m.op("FULLY_CONNECTED", [x, weight, bias], m.output(dtype, (divisor, 0)), "FullyConnected")
    assert_converts(m)


@pytest.mark.parametrize("name", ["SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM"])
def test_integer_state_is_litert_s(name):
    """The 16-bit state shows errors of rounding that the 8-bit output hides."""
    for seed in range(4):
        m = Model(seed)
        CASES[name](m, name, "int8", batch=500)
        ours, theirs = tosakit.Interpreter(m.data(), engine="numpy"), LiteRT(m.data())
        assert_agree(*ours.run(m.inputs).values(), *theirs.run(m.inputs), 0, f"seed {seed}")
        index, state = next((i, t) for i, t in enumerate(m.graph.tensors) if t.isVariable and t.type == 7)
        high, low = ours.get_variable(state.name).astype(np.int16)
        np.testing.assert_array_equal(high << 8 | low & 255, theirs.model.get_tensor(index).ravel())


@pytest.mark.parametrize("name", ["SVDF", "SQUARED_DIFFERENCE", "MEAN", "SUM"])
def test_output_multipliers_have_the_kernels_precision(name):
    for seed in range(8):
        m = Model(seed)
        a, b = np.float32(m.rng.uniform(0.01, 0.02, 2))
        x = m.input("int8", [256, 1], (a, 0), np.arange(-128, 128))
        if name == "SVDF":
            inputs = [x, m.const([[1]], "int8", (1, 0)), m.const([[1]], "int16", (b, 0)), m.const([0], quant=(1, 0))]
            inputs.append(m.tensor("int16", [256, 1], (a, 0), is_variable=True))
            m.op(name, inputs, m.output("int8", (a * b * 2, 0)), "SVDF", rank=1, fused_activation_function=1)
        elif name == "SQUARED_DIFFERENCE":
            m.op(name, [x, m.const([0], "int8", (a, 0))], m.output("int8", (a * a * 2, 0)))
        else:
            m.op(name, [x, m.const([1])], m.output("int8", (a / np.float32(1.5), 0)), "Reducer")
        assert_converts(m, 0, f"seed {seed}")


def test_sums_wrap_with_a_saturated_bias():
    m = Model()
    weight, bias = m.const([[[[127]]], [[[127]]]], "int8", (1, 0)), m.const([2**31 - 1, -(2**31)], quant=(1, 0))
    x = m.input("int8", [1, 9, 9, 1], (1, 0))
    m.op("CONV_2D", [x, weight, bias], m.output("int8", (2**25, 0)), "Conv2D", stride_h=1, stride_w=1)
    assert_converts(m)


@pytest.mark.parametrize("name", ["DIV", "SQRT", "FLOOR_DIV", "FLOOR_MOD", "ATAN2", "POW", "ROUND"])
def test_float_functions_at_special_values(name):
    m = Model()
    special = [0.0, -0.0, 1, -1, 2, -3, 0.5, -2.5, 7, 1e-5, 3e7, np.inf, -np.inf, np.nan]
    a, b = np.meshgrid(special, [value for value in special if value or not name.startswith("FLOOR")])
    inputs = [m.input("float32", x.shape, None, x) for x in ((a,) if name in ("SQRT", "ROUND") else (a, b))]
    m.op(name, inputs, m.output("float32"), "Div" if name == "DIV" else None)
    (ours,), (theirs,) = tosakit.run(m.data(), m.inputs).values(), LiteRT(m.data()).run(m.inputs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6 * tflite.RULES[name].rounds)
