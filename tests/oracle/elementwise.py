"""Activations, unary and binary operators, comparisons and SELECT."""

import math
from fractions import Fraction

from oracle.numbers import (
    FLOATS,
    INTEGERS,
    as_unsigned,
    clip,
    fit,
    from_bytes,
    larger,
    limits,
    nearest,
    require,
    smaller,
    times,
    wrap,
)
from oracle.tensor import each, operator


def exp(x):
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf


def log(x):
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def sigmoid(x):
    return 1 / (1 + exp(-x))


def reciprocal(x):
    return 1 / x if x else math.copysign(math.inf, x)


def rsqrt(x):
    return math.nan if x < 0 else nearest(reciprocal(nearest(math.sqrt(x), "fp32")), "fp32")


def power(x, y):
    require(math.isfinite(x) and math.isfinite(y), "POW of NaN or infinity")
    require(x > 0 or (x == 0 and y > 0), "POW outside its domain")
    try:
        return math.pow(x, y)
    except OverflowError:
        return math.inf


def truncated_quotient(a, b):
    require(b != 0, "division by zero")
    return int(Fraction(a, b))


def _periodic(function):
    return lambda x: function(x) if math.isfinite(x) else math.nan


def _whole(function):
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


# The result of these is rounded to the output type, or must fit it.
ARITHMETIC = {
    "ABS": abs,
    "ADD": lambda a, b: a + b,
    "CEIL": _whole(math.ceil),
    "COS": _periodic(math.cos),
    "ERF": math.erf,
    "EXP": exp,
    "FLOOR": _whole(math.floor),
    "INTDIV": truncated_quotient,
    "LOG": log,
    "POW": power,
    "RECIPROCAL": reciprocal,
    "RSQRT": rsqrt,
    "SIGMOID": sigmoid,
    "SIN": _periodic(math.sin),
    "SUB": lambda a, b: a - b,
    "TANH": math.tanh,
}
EXACT = {
    "BITWISE_AND": lambda a, b: a & b,
    "BITWISE_NOT": lambda a: -1 - a,
    "BITWISE_OR": lambda a, b: a | b,
    "BITWISE_XOR": lambda a, b: a ^ b,
    "EQUAL": lambda a, b: a == b,
    "GREATER": lambda a, b: a > b,
    "GREATER_EQUAL": lambda a, b: a >= b,
    "IDENTITY": lambda a: a,
    "LOGICAL_AND": lambda a, b: a and b,
    "LOGICAL_NOT": lambda a: not a,
    "LOGICAL_OR": lambda a, b: a or b,
    "LOGICAL_XOR": lambda a, b: a != b,
    "SELECT": lambda condition, a, b: a if condition else b,
}


def _fitted(function):
    return lambda out, *tensors: each(out, lambda *xs: fit(function(*xs), out), *tensors)


def _plain(function):
    return lambda out, *tensors: each(out, function, *tensors)


for _name, _function in ARITHMETIC.items():
    operator(_name)(_fitted(_function))
for _name, _function in EXACT.items():
    operator(_name)(_plain(_function))


@operator("CLZ")
def leading_zeros(out, a):
    return each(out, lambda x: INTEGERS[out] - as_unsigned(x, out).bit_length(), a)


@operator("MAXIMUM")
def maximum(out, a, b, nan_mode):
    return each(out, lambda x, y: larger(x, y, nan_mode), a, b)


@operator("MINIMUM")
def minimum(out, a, b, nan_mode):
    return each(out, lambda x, y: smaller(x, y, nan_mode), a, b)


@operator("CLAMP")
def clamp(out, a, min_val, max_val, nan_mode):
    (low,), (high,) = from_bytes(min_val, out, 1), from_bytes(max_val, out, 1)
    return each(out, lambda x: smaller(larger(x, low, nan_mode), high, nan_mode), a)


@operator("MUL")
def mul(out, a, b, shift):
    n = shift.only
    require(n in range(64 if a.dtype == "int32" else 1), "shift out of range")
    if n == 0:
        return each(out, lambda x, y: times(x, y, out), a, b)
    return each(out, lambda x, y: fit(math.floor(Fraction(x * y, 2**n) + Fraction(1, 2)), out), a, b)


@operator("NEGATE")
def negate(out, a, input_zp, output_zp):
    if out in FLOATS:
        return each(out, lambda x: -x, a)
    acc = "int64" if out == "int64" else "int32"
    return each(out, lambda x: clip(fit(input_zp.only - x, acc) + output_zp.only, *limits(out)), a)


def _shifted(out, a, amounts, function):
    require(all(n in range(INTEGERS[out]) for n in amounts.values), "shift out of range")
    return each(out, lambda x, n: wrap(function(x, n), out), a, amounts)


@operator("ARITHMETIC_RIGHT_SHIFT")
def arithmetic_right_shift(out, a, b, round):
    return _shifted(out, a, b, lambda x, n: (x + (2**n // 2 if round else 0)) // 2**n)


@operator("LOGICAL_LEFT_SHIFT")
def logical_left_shift(out, a, b):
    return _shifted(out, a, b, lambda x, n: x * 2**n)


@operator("LOGICAL_RIGHT_SHIFT")
def logical_right_shift(out, a, b):
    return _shifted(out, a, b, lambda x, n: as_unsigned(x, out) // 2**n)


@operator("TABLE")
def lookup(out, a, table):
    require(len(table.values) == (256 if a.dtype == "int8" else 513), "wrong table length")

    def interpolate(x):
        segment, along = divmod(x + 2**15, 128)
        left, right = table.values[segment : segment + 2]
        fit(right - left, "int16")
        return left * (128 - along) + right * along

    return each(out, (lambda x: table.values[x + 128]) if a.dtype == "int8" else interpolate, a)
