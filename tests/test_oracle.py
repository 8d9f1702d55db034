"""Every operator and type row against the scalar oracle. TOSAKIT_TEST_SEEDS sets how many cases each row gets."""

import ast
import math
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest
from cases import CUSTOM_NAMES, ROWS, Draw, random_case, row_id, seeded
from oracle.numbers import FLOATS, SCALED, every_value, nearest
from support import assert_same_bits

import tosakit
from tosakit.numerics.dtypes import BF16, FP16, FP32, I8, I16, I32, I64
from tosakit.ops import OPERATORS

SEEDS = int(os.environ.get("TOSAKIT_TEST_SEEDS", "12"))
ARRAY_TYPES = {
    "bool": np.bool_, "int4": np.int8, "int8": np.int8, "int16": np.int16, "int32": np.int32, "int48": np.int64,
    "int64": np.int64, "fp8e4m3": ml_dtypes.float8_e4m3fn, "fp8e5m2": ml_dtypes.float8_e5m2, "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp4e2m1": ml_dtypes.float4_e2m1fn, "mxint8": np.uint8,
    "fp6e2m3": ml_dtypes.float6_e2m3fn, "fp6e3m2": ml_dtypes.float6_e3m2fn, "fp8ue8m0": ml_dtypes.float8_e8m0fnu,
}  # fmt: skip
UNPREDICTABLE = "unpredictable"


def scalars(array, dtype):
    if dtype.startswith(SCALED):
        return list(zip(scalars(array["value"], dtype.removeprefix(SCALED)), scalars(array["scale"], "fp8ue8m0")))
    if dtype == "mxint8":
        return (array.view(np.int8) / 64).ravel().tolist()
    return (array.astype(float) if dtype in (*FLOATS, "fp8ue8m0") else array).ravel().tolist()


def oracle_results(case, runs):
    types = {value.name: str(value.dtype) for value in case.graph.main.values}
    inputs = {name: oracle.Tensor(types[name], x.shape, scalars(x, types[name])) for name, x in case.inputs.items()}
    machine = oracle.Machine(case.graph, {CUSTOM_NAMES: lambda tensors, positions: [tensors[i] for i in positions]})
    try:
        return [machine.run(inputs) for _ in range(runs)]
    except oracle.RequireFailed:
        return UNPREDICTABLE


def tosakit_results(graph, inputs, runs):
    try:
        model = tosakit.Interpreter(graph, engine="numpy")
        return [model.run(inputs) for _ in range(runs)]
    except tosakit.Unpredictable:
        return UNPREDICTABLE


def assert_matches(actual, expected):
    if expected.dtype.startswith(SCALED) or expected.dtype == "mxint8":
        assert actual.shape == expected.shape
        assert str(scalars(actual, expected.dtype)) == str(expected.values)
        return
    if expected.slack is None:
        assert_same_bits(actual, np.array(expected.values, ARRAY_TYPES[expected.dtype]).reshape(expected.shape))
        return
    assert (actual.dtype, actual.shape) == (ARRAY_TYPES[expected.dtype], expected.shape)
    for found, ideal, slack in zip(actual.astype(float).ravel().tolist(), expected.values, expected.slack):
        if not math.isfinite(ideal):
            assert str(found) == str(ideal)
        elif math.isinf(found):
            assert math.copysign(1, found) * ideal + slack > FLOATS[expected.dtype].largest
        else:
            assert abs(found - ideal) <= slack


def compare(case):
    """Hold the graph, and its copy from a file, against the oracle. True if the case is predictable."""
    runs = 2 if case.graph.variables else 1
    expected = oracle_results(case, runs)
    for graph in case.graph, tosakit.load(tosakit.serialize(case.graph)):
        actual = tosakit_results(graph, case.inputs, runs)
        assert (actual is UNPREDICTABLE) == (expected is UNPREDICTABLE)
        for found, wanted in zip(actual, expected) if expected is not UNPREDICTABLE else ():
            assert list(found) == list(wanted)
            for name in wanted:
                assert_matches(found[name], wanted[name])
    return expected is not UNPREDICTABLE


def compare_seeds(op, row, seeds, **options):
    outcomes = []
    for seed in seeds:
        try:
            outcomes.append(compare(random_case(op, row, seeded(row_id(op, row), seed), **options)))
        except Exception as error:
            error.add_note(f"the case is {row_id(op, row)} with seed {seed} and options {options}")
            raise
    return outcomes


@pytest.mark.parametrize(("op", "row"), ROWS, ids=[row_id(*pair) for pair in ROWS])
def test_predictable_cases(op, row):
    # Operators with few rows get more cases for each.
    least = SEEDS if row.since == (1, 0) else SEEDS // 4
    assert all(compare_seeds(op, row, range(max(least, 4 * least // len(OPERATORS[op].types))), risk=0))


def can_trip(op, row):
    """Whether a small case of this row can fail a REQUIRE."""
    if op in ("ABS", "ADD", "NEGATE", "REDUCE_SUM", "SUB"):
        return row.types[0] in (I32, I64)
    if op == "CAST":
        return row.types[0].is_float and row.types[1].is_int
    if op == "TABLE":
        return row.types[0] is I16
    if "CONV" in op:
        return row.types[0].is_int
    always = "COND_IF", "GATHER", "INTDIV", "MUL", "POW", "RESCALE", "SCATTER", "WHILE_LOOP"
    return op in always or op.endswith("SHIFT") or op.startswith(("VARIABLE", "ROW_GATHER"))


@pytest.mark.parametrize(("op", "row"), [pytest.param(*pair, id=row_id(*pair)) for pair in ROWS if can_trip(*pair)])
def test_unpredictable_exactly_when_the_oracle_is(op, row):
    assert not all(compare_seeds(op, row, range(1000, 1000 + SEEDS), risk=1))


@pytest.mark.parametrize("op", sorted(set(OPERATORS) - {"FFT2D", "RFFT2D"}))
def test_larger_tensors(op):
    rng = seeded(op)
    for index in rng.permutation(len(OPERATORS[op].types))[: max(2, SEEDS // 6)]:
        assert all(compare_seeds(op, OPERATORS[op].types[index], ["larger"], scale=10, risk=0))


@pytest.mark.parametrize("op", sorted(op for op in OPERATORS if op == "CONST_SHAPE" or not op.endswith("_SHAPE")))
def test_scale_gives_big_valid_cases(op):
    cases = [random_case(op, OPERATORS[op].types[0], seeded(op, seed), scale=200, risk=0) for seed in range(4)]
    assert all(tosakit_results(*case, runs=1) is not UNPREDICTABLE for case in cases)
    assert max(value.size for case in cases for value in case.graph.main.values) > 2000


@pytest.mark.parametrize(
    "row", [row for row in OPERATORS["CAST"].types if row.types[0].is_int], ids=lambda r: str(r.types)
)
def test_cast_from_unsigned(row):
    assert all(compare_seeds("CAST", row, range(SEEDS), risk=0, version=(1, 1)))


@pytest.mark.parametrize("op", ["MATMUL", "CONV2D", "DEPTHWISE_CONV2D"])
@pytest.mark.parametrize(("rising", "predictable"), [(33155, True), (33156, False)])
def test_a_partial_sum_overflows_though_the_total_fits(op, rising, predictable):
    """int32 holds 33,155 products of 255 * 254. The terms of 255 * -1 after them undo one too many."""
    draw, length = Draw(seeded(op)), 183 * 183
    x, w = np.full(length, 127), np.where(np.arange(length) < rising, 127, -128)
    assert (rising * 254 - (length - rising)) * 255 <= I32.max
    shapes = {
        "MATMUL": [(1, 1, length), (1, length, 1)],
        "CONV2D": [(1, 3, 3, length // 9)] * 2,
        "DEPTHWISE_CONV2D": [(1, 183, 183, 1), (183, 183, 1, 1)],
    }[op]
    operands = [draw.input(values.reshape(shape), I8) for values, shape in zip((x, w), shapes)]
    zero_points = {"a_zp": -128, "b_zp": -127} if op == "MATMUL" else {"input_zp": -128, "weight_zp": -127}
    assert compare(draw.finish(getattr(draw.builder, op.lower())(*operands, **zero_points))) == predictable


@pytest.mark.parametrize(("height", "predictable"), [(256, True), (257, False)])
def test_average_pool_accumulator_overflows(height, predictable):
    draw = Draw(seeded(height))
    x = draw.input(np.full((1, height, 256, 1), -32768), I16)
    assert compare(draw.finish(draw.builder.avg_pool2d(x, (height, 256)))) == predictable


@pytest.mark.parametrize("acc", [FP16, FP32])
def test_average_pool_with_a_count_that_fp16_cannot_hold(acc):
    draw = Draw(seeded(acc))
    x = draw.input(draw.rng.standard_normal((1, 47, 47, 8)), FP16)
    assert compare(draw.finish(draw.builder.avg_pool2d(x, (47, 47), acc_type=acc)))


@pytest.mark.parametrize("shift", [0, 1, 31, 32, 62, 63])
def test_mul_of_the_extremes(shift):
    draw = Draw(seeded(shift))
    x, y = draw.input([[I32.min], [I32.max]], I32), draw.input([[I32.min, I32.max]], I32)
    assert compare(draw.finish(draw.builder.mul(x, y, shift))) == (shift not in (1, 31))


@pytest.mark.parametrize(("zero_point", "predictable"), [(0, True), (1, False)])
def test_rescale_overflows_on_adding_the_zero_point(zero_point, predictable):
    draw = Draw(seeded(zero_point))
    y = draw.builder.rescale(draw.input([I32.max], I32), I8, 4, 2, output_zp=zero_point, scale32=False)
    assert compare(draw.finish(y)) == predictable


@pytest.mark.parametrize("shift", [2, 17, 31])
@pytest.mark.parametrize(("end", "step", "predictable"), [(-1, -1, False), (-1, 0, True), (1, -1, True), (1, 0, False)])
def test_rescale_at_the_ends_of_the_range_that_its_shift_allows(shift, end, step, predictable):
    draw = Draw(seeded(shift))
    x = draw.input([0, end * 2 ** (shift - 1) + step], I32)
    assert compare(draw.finish(draw.builder.rescale(x, I32, I32.max, shift))) == predictable


@pytest.mark.parametrize("shift", [30, 31, 32, 33, 40])
def test_double_rounding_on_both_sides_of_a_half(shift):
    draw = Draw(seeded(shift))
    x = draw.input(np.arange(-600, 601), I32)
    assert compare(draw.finish(draw.builder.rescale(x, I32, 1 << 29, shift, rounding_mode="DOUBLE_ROUND")))


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
@pytest.mark.parametrize(
    "op", ["CEIL", "COS", "ERF", "EXP", "FLOOR", "LOG", "RECIPROCAL", "RSQRT", "SIGMOID", "SIN", "TANH"]
)
def test_functions_of_every_16_bit_float(op, dtype):
    builder = tosakit.Builder()
    graph = builder.build(*builder.op(op, [builder.input("x", [1 << 16], dtype)]))
    x = np.arange(1 << 16, dtype=np.uint16).view(ARRAY_TYPES[str(dtype)])
    (actual,) = tosakit.Interpreter(graph, engine="numpy").run([x]).values()
    function = oracle.elementwise.ARITHMETIC[op]
    values = [nearest(function(value), str(dtype)) for value in every_value(str(dtype))]
    assert_matches(actual, oracle.Tensor(str(dtype), actual.shape, values))


def test_the_oracle_knows_every_operator():
    in_machine = {
        "CONST",
        "CONST_SHAPE",
        "COND_IF",
        "WHILE_LOOP",
        "CUSTOM",
        "VARIABLE",
        "VARIABLE_READ",
        "VARIABLE_WRITE",
    }
    assert set(oracle.OPERATORS) | in_machine == set(OPERATORS)
    assert len(OPERATORS) == 101


def test_the_oracle_imports_only_the_standard_library():
    imported = set()
    for path in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"oracle"}
