"""Rounding, encoding, packing, fixed point and the fp64 functions, against the scalar oracle and `math`."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from cases import seeded
from oracle import elementwise, numbers
from support import assert_same_bits

import tosakit
from tosakit.numerics import fixed_point, floats, functions
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import BF16, BOOL, DTYPES, FP8E4M3, FP8E5M2, FP16, FP32, I32, public
from tosakit.numerics.packing import pack, unpack

NARROW = [FP8E4M3, FP8E5M2, FP16, BF16]
narrow_types = pytest.mark.parametrize("dtype", NARROW, ids=str)
float_types = pytest.mark.parametrize("dtype", [*NARROW, FP32], ids=str)


@pytest.fixture(autouse=True)
def quiet_floats():
    """Overflow and NaN are the subject here, and the interpreter silences them too."""
    with np.errstate(all="ignore"):
        yield


def every_pattern(dtype):
    return np.arange(1 << dtype.bits, dtype=f"u{dtype.bits // 8}").view(dtype.storage)


def rounded_by_oracle(values, dtype):
    return np.array([numbers.nearest(x, str(dtype)) for x in values.tolist()], np.float32)


def ladder(dtype):
    """The type's values from 0 up, then the one that would follow the largest."""
    steps = [x for x in numbers.every_value(str(dtype))[: 1 << (dtype.bits - 1)] if math.isfinite(x)]
    return np.array([*steps, 2 * steps[-1] - steps[-2]])


@pytest.mark.parametrize(("name", "code"), [("fp16", "e"), ("fp32", "f")])
def test_the_oracle_rounds_as_struct_does(name, code):
    rng, form = seeded(name), numbers.FLOATS[name]
    exponents = rng.integers(form.lowest_exponent - 30, -form.lowest_exponent, 20000)
    bits = form.fraction_bits + 3  # few enough for many ties
    for x in np.ldexp(rng.integers(-(1 << bits), 1 << bits, 20000) / (1 << bits), exponents).tolist():
        data = struct.pack("<" + code, x)
        (expected,) = struct.unpack("<" + code, data)
        assert numbers.nearest(x, name).hex() == numbers.from_bytes(data, name, 1)[0].hex() == expected.hex()


@float_types
def test_type_records(dtype):
    form = numbers.FLOATS[str(dtype)]
    assert (dtype.fraction, dtype.normal_max, dtype.has_infinity) == (
        form.fraction_bits,
        form.largest,
        form.has_infinity,
    )
    assert dtype.normal_min == 2.0**form.lowest_exponent


@narrow_types
def test_decode_every_pattern(dtype):
    expected = np.array(numbers.every_value(str(dtype)), np.float32)
    assert_same_bits(floats.decode(every_pattern(dtype), dtype), expected)
    assert_same_bits(public(every_pattern(dtype), dtype).astype(np.float32), expected)


@narrow_types
def test_encode_every_value(dtype):
    encoded = floats.encode(np.array(numbers.every_value(str(dtype)), np.float32), dtype)
    assert_same_bits(public(encoded, dtype), public(every_pattern(dtype), dtype))


@float_types
def test_every_nan_is_encoded_alike(dtype):
    nans = np.array([0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFC00000, 0xFFFFFFFF], np.uint32)
    data = floats.encode(floats.round_to(nans.view(np.float32), dtype), dtype).tobytes()
    assert data == data[: dtype.bits // 8] * len(nans)
    assert math.isnan(numbers.from_bytes(data, str(dtype), 1)[0])


@narrow_types
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_rounding_at_and_beside_every_tie(dtype, source):
    """From fp64, a value just beside a tie shows any rounding through fp32."""
    steps = ladder(dtype)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)
    values = np.concatenate([steps.astype(source), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    expected = rounded_by_oracle(values, dtype)
    assert_same_bits(floats.round_to(values, dtype), expected)
    assert_same_bits(floats.round_to(-values, dtype), -expected)


@float_types
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_rounding_over_the_whole_range(dtype, source):
    rng, info = seeded(dtype, source), np.finfo(source)
    edges = np.array([0, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan], source)
    scaled = np.ldexp(rng.uniform(-2, 2, 10000), rng.integers(-155, 130, 10000)).astype(source)
    values = np.concatenate([edges, -edges, scaled, np.frombuffer(rng.bytes(40000), source)])
    assert_same_bits(floats.round_to(values, dtype), rounded_by_oracle(values, dtype))


@pytest.mark.parametrize("dtype", [FP16, BF16, FP32], ids=str)
def test_integers_are_rounded_once(dtype):
    odd = 2 * seeded(dtype).integers(1 << dtype.fraction, 2 << dtype.fraction, 100) + 1
    ties = np.concatenate([odd << shift for shift in range(30 - dtype.fraction)])
    values = np.concatenate([ties - 1, ties, ties + 1, [0, 65519, 65520, I32.max, -I32.min]])
    values = np.concatenate([values, -values])
    assert_same_bits(floats.round_to(values, dtype), rounded_by_oracle(values, dtype))


@float_types
@pytest.mark.parametrize("x", [-0.0, 0.3, -1e39, math.nan])
def test_rank_0(dtype, x):
    stored = floats.encode(floats.round_to(np.array(x), dtype), dtype)
    assert_same_bits(floats.decode(np.asarray(stored), dtype), np.float32(numbers.nearest(x, str(dtype))))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (1,), (2,), (7,), (3, 5), (2, 3, 171)], ids=str)
def test_packing(dtype, shape):
    count = math.prod(shape)
    size = -(-count * numbers.WIDTHS[str(dtype)] // 8)
    data = seeded(dtype, shape).bytes(size + 3)  # files often hold more than the shape needs
    expected = numbers.from_bytes(data, str(dtype), count)
    stored = unpack(data, dtype, shape)
    assert (stored.dtype, stored.shape) == (dtype.storage, shape)
    values = floats.decode(stored, dtype) if dtype.is_float else stored
    assert repr(values.ravel().tolist()) == repr(expected)
    for array in stored, np.array(stored, order="F"):
        packed = pack(array, dtype)
        assert len(packed) == size == dtype.byte_size(count)
        assert repr(numbers.from_bytes(packed, str(dtype), count)) == repr(expected)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.is_int or dtype is BOOL], ids=str)
def test_packing_the_extremes(dtype):
    low, high = (0, 1) if dtype is BOOL else numbers.limits(str(dtype))
    stored = np.array([low, high, 0, high, low], dtype.storage)
    assert numbers.from_bytes(pack(stored, dtype), str(dtype), 5) == stored.tolist()
    assert_same_bits(unpack(pack(stored, dtype), dtype, (5,)), stored)


def test_reciprocal_scale():
    counts = [*range(1, 5000), *((1 << bits) + step for bits in range(12, 27) for step in (-1, 0, 1))]
    multipliers, shifts = fixed_point.reciprocal_scale(np.array(counts))
    for count, multiplier, shift in zip(counts, multipliers.tolist(), shifts.tolist()):
        assert count <= 2 ** (shift - 30) < 2 * count
        assert multiplier == math.floor(Fraction(2**shift, count) * (1 + Fraction(1, 2**30)))


@pytest.mark.parametrize("double_round", [False, True])
def test_scale_32_at_every_shift(double_round):
    rng = seeded(double_round)
    for shift in range(2, 63):
        limit = 1 << min(shift - 1, 31)
        values = np.array([-limit, -1, 0, 1, limit - 1, *rng.integers(-limit, limit, 20)])
        for multiplier in 0, 1, 1 << 30, I32.max, int(rng.integers(1 << 31)):
            actual = fixed_point.scale_32(Arithmetic(), values, np.int64(multiplier), np.int64(shift), double_round)
            assert actual.tolist() == [numbers.scale(x, multiplier, shift, True, double_round) for x in values.tolist()]


# Each with its reference and the reach of the arguments for which it is neither constant nor out of range.
FUNCTIONS = {
    "exp": (elementwise.exp, 709),
    "sigmoid": (elementwise.sigmoid, 709),
    "tanh": (math.tanh, 21),
    "erf": (math.erf, 7),
}


def evaluate(name, x):
    return getattr(functions, name)(Arithmetic(), x), np.array([FUNCTIONS[name][0](value) for value in x.tolist()])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fp64_functions_are_good_to_a_few_units(name):
    rng, reach = seeded(name), FUNCTIONS[name][1]
    joints = np.arange(-7 * 1024, 7 * 1024) / 1024  # table points, and the midpoints where the nearest one changes
    small = np.ldexp(rng.uniform(-1, 1, 10000), rng.integers(-160, 0, 10000))
    x = np.concatenate([rng.uniform(-reach, reach, 40000), rng.standard_normal(20000), small, joints])
    actual, expected = evaluate(name, np.concatenate([x, np.nextafter(joints, 0)]))
    assert (np.abs(actual - expected) / np.spacing(np.abs(expected))).max() <= 8


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_fp64_log(engine):
    def log(x):
        b = tosakit.Builder()
        graph = b.build(b.log(b.input("x", [len(x)], "fp32")))
        return next(iter(tosakit.Interpreter(graph, precise=True, engine=engine).run([np.array(x)]).values()))

    rng = seeded("log")
    near_one = 1 + np.ldexp(rng.uniform(-1, 1, 10000), rng.integers(-52, 0, 10000))
    normal = np.concatenate([np.exp(rng.uniform(-708, 709, 20000)), rng.uniform(0.5, 2, 20000), near_one])
    for x in normal, [5e-324, 1e-310, 3.0]:
        expected = np.array([math.log(value) for value in x])
        assert (np.abs(log(x) - expected) / np.spacing(np.abs(expected))).max() <= 3
    special = log([0.0, -0.0, 1.0, np.inf, -1.0, -np.inf, np.nan])
    assert_same_bits(special, np.array([-np.inf, -np.inf, 0.0, np.inf, np.nan, np.nan, np.nan]))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fp64_functions_at_special_values(name):
    x = np.array([0.0, 800.0, 1e30, 1.7e308, np.inf, np.nan])
    assert_same_bits(*evaluate(name, np.concatenate([x, -x])))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fp64_functions_round_to_the_same_fp32(name):
    rng = seeded(name)
    x = np.concatenate([np.frombuffer(rng.bytes(80000), np.float32), rng.uniform(-110, 110, 20000).astype(np.float32)])
    actual, expected = evaluate(name, x.astype(np.float64))
    assert_same_bits(floats.round_to(actual, FP32), rounded_by_oracle(expected, FP32))


def test_exp_up_to_overflow_and_down_to_zero():
    """Precise mode shows these fp64 results unrounded."""
    actual, expected = evaluate("exp", np.concatenate([np.arange(709, 711, 1 / 4096), np.arange(-747, -708, 1 / 256)]))
    assert np.isinf(actual).tolist() == np.isinf(expected).tolist()
    finite = np.isfinite(expected)
    assert (np.abs(actual - expected) / np.spacing(expected))[finite].max() <= 8


def test_same_bits_tells_zeros_apart_but_not_nans():
    assert_same_bits(np.array([np.nan, 1]), np.array([-np.nan, 1]))
    for actual, expected in [(0.0, -0.0), (np.nan, 1.0), (np.int8(1), np.uint8(1)), ([1], 1), ({"a": 1}, {"b": 1})]:
        with pytest.raises(AssertionError):
            assert_same_bits(actual, expected)
