"""Float functions that TOSA lacks, built from those that it has."""

import math
from typing import Any

import numpy as np

from tosakit.layers.tensor import Tensor, aligned, emit, larger, select, smaller
from tosakit.numerics.dtypes import FP32

_WHOLE = 2.0**23  # from here on, every fp32 is a whole number


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    spread = x * 4097.0
    upper = spread - (spread - x)
    return upper, x - upper


def _residual(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """total - a * b with the product unrounded (Dekker's method), as there is no fused multiply-add."""
    product, (a1, a0) = a * b, _halves(a)
    b1, b0 = (a1, a0) if a is b else _halves(b)
    return (total - product) - ((((a1 * b1 - product) + a1 * b0) + a0 * b1) + a0 * b0)


def _corrected(estimate: Tensor, correction: Tensor) -> Tensor:
    return select(abs(correction) < abs(estimate), estimate + correction, estimate)  # not at 0, infinity or NaN


def quotient(a: Any, b: Any) -> Tensor:
    """a / b. A product with the reciprocal is off in the last bit, which a later rounding may magnify."""
    a, b = aligned(a, b)
    if a.dtype is not FP32:
        return quotient(a.to(FP32), b.to(FP32)).to(a.dtype)
    inverse = emit("RECIPROCAL", b)
    estimate = a * inverse
    if b.is_constant and (np.abs(np.frexp(b.data)[0]) == 0.5).all():
        return estimate
    return _corrected(estimate, _residual(a, estimate, b) * inverse)


def root(x: Tensor) -> Tensor:
    if x.dtype is not FP32:
        return root(x.to(FP32)).to(x.dtype)
    inverse = emit("RSQRT", x)
    estimate = emit("RECIPROCAL", inverse)
    return _corrected(estimate, _residual(x, estimate, estimate) * (inverse * 0.5))


def truncate(x: Tensor) -> Tensor:
    return select(x < 0, emit("CEIL", x), emit("FLOOR", x))


def round_half_away(x: Tensor) -> Tensor:
    whole = truncate(x)
    return whole + truncate((x - whole) * 2)


def round_half_even(x: Tensor) -> Tensor:
    if x.dtype is not FP32:
        return round_half_even(x.to(FP32)).to(x.dtype)
    magnitude = abs(x)
    rounded = (magnitude + _WHOLE) - _WHOLE
    return select(magnitude < _WHOLE, select(x < 0, -rounded, rounded), x)


def floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    """The floor of the exact quotient, which may be below that of the rounded one."""
    top, bottom = a.to(FP32), b.to(FP32)
    whole = emit("FLOOR", quotient(top, bottom))
    rest = _residual(top, whole, bottom)
    over = select(bottom < 0, rest > 0, rest < 0) & (abs(whole) < 2 * _WHOLE)
    return select(over, whole - 1, whole).to(a.dtype)


def floor_modulo(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `b`. Each pass takes 22 bits off the quotient."""
    rest, divisor = abs(a.to(FP32)), abs(b.to(FP32))
    for _ in range(3):
        times = round_half_even(rest * emit("RECIPROCAL", divisor))
        rest = select(times.equals(0), rest, _residual(rest, times, divisor))
    rest = select(rest < 0, rest + divisor, rest)
    rest = select(((a < 0) ^ (b < 0)) & (rest > 0), divisor - rest, rest)
    return select(b < 0, -rest, rest).to(a.dtype)


def general_power(base: Tensor, exponent: Tensor) -> Tensor:
    """C's pow. TOSA's POW takes only finite operands and a base above 0."""
    magnitude = abs(base)
    plain = (magnitude > 0) & (magnitude < np.inf)
    finite = abs(exponent) < np.inf
    usual = emit("POW", *aligned(select(plain, magnitude, 1), select(finite, exponent, 1)))
    result = select(plain & finite, usual, emit("EXP", emit("LOG", magnitude) * exponent))
    result = select(exponent.equals(0) | magnitude.equals(1), 1, result)
    whole = emit("FLOOR", exponent).equals(exponent)
    odd = whole & (emit("FLOOR", exponent * 0.5) < exponent * 0.5)
    return select((base < 0) & plain & ~whole, np.nan, select(is_negative(base) & odd, -result, result))


def is_negative(x: Tensor) -> Tensor:
    """Also of -0."""
    return (x < 0) | (emit("RECIPROCAL", x) < 0)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """A rough angle in the first octant, improved by the tangent of its error."""
    low, high = smaller(abs(y), abs(x)), larger(abs(y), abs(x))
    ratio = select(low.equals(0), 0, select(low.equals(high), 1, low * emit("RECIPROCAL", high)))
    rough = ratio * emit("RECIPROCAL", ratio * ratio * 0.28 + 1)
    sine, cosine = emit("SIN", rough), emit("COS", rough)
    angle = rough + (ratio * cosine - sine) * emit("RECIPROCAL", cosine + ratio * sine)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = select(is_negative(x), math.pi - angle, angle)
    return select(is_negative(y), -angle, angle)
