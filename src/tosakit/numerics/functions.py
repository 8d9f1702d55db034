"""fp64 forms of the functions that networks spend time in, good to a few units in the last place.

Each reduces its argument, mostly by a table, and adds a short Taylor series. That uses only operations that the kernel
generator knows, so NumPy and generated code give the same bits.
"""

import math
from functools import cache

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import FP64, Array

_EXP_RANGE, _EXP_STEPS = (-746, 710), 16
_EXP_LAST_FINITE = 709.75  # of the grid; exp itself overflows a little later
_TANH_LIMIT = 20  # tanh is 1 in fp64 from here on
_SINE_LIMIT = 100_000.0
# Their sum is pi. The first two have 33 bits, so their products with a number of steps are exact.
_PI_PARTS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
_ERF_LIMIT, _ERF_STEPS = 6, 512


def _grid(low: int, high: int, steps: int) -> Array:
    return np.arange(low * steps, high * steps + 1) / steps


@cache
def _exp_table() -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(_grid(*_EXP_RANGE, _EXP_STEPS))


@cache
def _expm1_table() -> Array:
    return np.expm1(_grid(0, 2 * _TANH_LIMIT, _EXP_STEPS))


@cache
def _erf_tables() -> tuple[Array, Array]:
    grid = _grid(0, _ERF_LIMIT, _ERF_STEPS)
    return np.array([math.erf(x) for x in grid]), np.exp(-grid * grid) * (2 / math.sqrt(math.pi))


def _nearest(
    arith: Arithmetic, x: Values, low: int, high: int, steps: int, last: float = 0
) -> tuple[Values, Values, Values]:
    """The index and position of the grid point nearest to x, clamped to the grid, and x's exact distance from it."""
    x = np.where(x < low, float(low), np.where(x > high, float(high), x))
    point = np.rint((np.where(x > last, last, x) if last else x) * float(steps))
    return arith.to_int(point, low * steps, high * steps) - low * steps, point * (1 / steps), x - point * (1 / steps)


def _small_expm1(r: Values) -> Values:
    series: Values = 1 / math.factorial(8)
    for power in range(7, 1, -1):
        series = series * r + 1 / math.factorial(power)
    return series * (r * r) + r


def exp(arith: Arithmetic, x: Values) -> Values:
    index, _, rest = _nearest(arith, x, *_EXP_RANGE, _EXP_STEPS, last=_EXP_LAST_FINITE)
    return arith.lookup(_exp_table(), index) * (_small_expm1(rest) + 1.0)


def log(arith: Arithmetic, x: Values) -> Values:
    fraction, exponent = arith.frexp(x)
    low = fraction < math.sqrt(0.5)
    fraction, exponent = np.where(low, fraction * 2.0, fraction), np.where(low, exponent - 1.0, exponent)
    s = (fraction - 1.0) / (fraction + 1.0)  # the logarithm of the fraction is twice atanh(s)
    square = s * s
    series: Values = 2 / 21
    for power in range(19, 1, -2):
        series = series * square + 2 / power
    result = exponent * math.log(2) + (series * square * s + s * 2.0)
    result = np.where(x > 0.0, np.where(x < math.inf, result, x), np.where(x == 0.0, x - math.inf, x * math.nan))
    return arith.patched(result, (x > 0.0) & (x < FP64.normal_min), np.log, x)


def sigmoid(arith: Arithmetic, x: Values) -> Values:
    return 1.0 / (exp(arith, -x) + 1.0)


def tanh(arith: Arithmetic, x: Values) -> Values:
    index, _, rest = _nearest(arith, np.abs(x) * 2.0, 0, 2 * _TANH_LIMIT, _EXP_STEPS)
    base = arith.lookup(_expm1_table(), index)
    expm1 = (base + 1.0) * _small_expm1(rest) + base
    return np.copysign(expm1 / (expm1 + 2.0), x)


@cache
def _sine_table() -> Array:
    quarter = np.sin(np.arange(17) * (math.pi / 32))
    half = np.concatenate([quarter, quarter[-2:0:-1]])
    return np.concatenate([half, -half])


def _sine(arith: Arithmetic, size: Values, shift: int) -> Values:
    """The sine of `size` plus `shift` thirty-seconds of pi, for `size` from 0 to `_SINE_LIMIT`."""
    steps = np.rint(size * (32 / math.pi))
    r = size
    for part in _PI_PARTS:
        r = r - steps * (part / 32)
    index = arith.to_int(steps, 0, 1 << 20) + shift
    base, slope = (arith.lookup(_sine_table(), (index + quarter) & 63) for quarter in (0, 16))
    square = r * r
    odd = (((square * (1 / 362880) - 1 / 5040) * square + 1 / 120) * square - 1 / 6) * square * r + r
    even = (((square * (1 / 40320) - 1 / 720) * square + 1 / 24) * square - 0.5) * square
    return base + (slope * odd + base * even)


def sin(arith: Arithmetic, x: Values) -> Values:
    return arith.patched(_sine(arith, np.abs(x), 0) * np.copysign(1.0, x), np.abs(x) > _SINE_LIMIT, np.sin, x)


def cos(arith: Arithmetic, x: Values) -> Values:
    return arith.patched(_sine(arith, np.abs(x), 16), np.abs(x) > _SINE_LIMIT, np.cos, x)


def erf(arith: Arithmetic, x: Values) -> Values:
    index, a, d = _nearest(arith, np.abs(x), 0, _ERF_LIMIT, _ERF_STEPS)
    value, slope = (arith.lookup(table, index) for table in _erf_tables())
    # The derivatives of erf are Hermite polynomials times its slope.
    square = a * a
    series = (square * (square * (1 / 30) - 0.1) + 0.025) * 4.0
    series = series * d - a * (square * (1 / 3) - 0.5)
    series = series * d + (square * (2 / 3) - 1 / 3)
    series = series * d - a
    return np.copysign(value + slope * (series * (d * d) + d), x)
