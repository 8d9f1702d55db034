"""The float types narrower than fp32, as expressions: the symbolic side of `numerics.floats`."""

import math
from typing import Any

import numpy as np

from tosakit.kernels.expr import DOUBLE, FLOAT, INT, Expr, convert, wrap
from tosakit.kernels.targets import Target
from tosakit.numerics.dtypes import BF16, FP16, DType


def _bits(x: Any) -> Any:
    return Expr("bitcast", (x,), INT, -(1 << 31), (1 << 31) - 1)


def _from_bits(bits: Any) -> Any:
    return Expr("bitcast", (wrap(bits, 32),), FLOAT)


def _wrapping_add(a: Any, b: Any) -> Any:
    return Expr("add", (a, b), INT, -(1 << 31), (1 << 31) - 1)


def _infinity_code(dtype: DType) -> int:
    """The magnitude bits just past the largest finite value: infinity, or NaN where the type has none."""
    return dtype.max - ((1 << dtype.fraction) - 1) * dtype.has_infinity


def _rebias(dtype: DType) -> float:
    """The factor between a value and the fp32 number that has the same exponent and fraction fields."""
    return dtype.normal_min * 2.0**126


def round_to(x: Any, dtype: DType, target: Target) -> Any:
    if dtype is FP16 and target.has_fp16:
        return Expr("round_half", (x,), FLOAT)
    if dtype is BF16:
        rounded = _wrapping_add(_bits(x), ((_bits(x) >> 16) & 1) + 0x7FFF) & -0x10000
        return np.where(np.isnan(x), math.nan, _from_bits(rounded))
    # Adding a large enough power of two pushes the surplus bits out, with the hardware's rounding.
    size = np.abs(x)
    power = _from_bits(
        np.minimum(np.maximum(_bits(x) & 0x7F800000, _exponent_bits(dtype.normal_min)), _exponent_bits(2.0**20))
    )
    push = power * 2.0 ** (23 - dtype.fraction)
    rounded = (size + push) - push
    return np.copysign(np.where(rounded > dtype.normal_max, math.inf if dtype.has_infinity else math.nan, rounded), x)


def to_odd(x: Any) -> Any:
    """fp64 to fp32, toward zero and with the last bit set if anything is lost. That can safely be rounded again."""
    nearest = convert(x, FLOAT)
    back: Any = convert(nearest, DOUBLE)
    truncated = _wrapping_add(_bits(nearest), np.where(np.abs(back) > np.abs(x), -1, 0))
    return _from_bits(truncated | np.where(back != x, 1, 0))


def _exponent_bits(power: float) -> int:
    return int(np.float32(power).view(np.int32))


def decode(bits: Any, dtype: DType, target: Target) -> Any:
    """From an integer that holds the stored bits, signed."""
    if dtype is FP16 and target.has_fp16:
        return Expr("from_half", (bits,), FLOAT)
    if dtype is BF16:
        return _from_bits(wrap(bits, 16) << 16)
    code, infinity = bits & dtype.max, _infinity_code(dtype)
    size = _from_bits(code << (23 - dtype.fraction)) * _rebias(dtype)
    size = np.where(code >= infinity, math.inf, size)
    size = np.where(code >= infinity + dtype.has_infinity, math.nan, size)
    return np.copysign(size, _from_bits(bits))


def encode(x: Any, dtype: DType, target: Target) -> Any:
    """To an integer whose low bits are the stored ones. A NaN must be the canonical one."""
    if dtype is FP16 and target.has_fp16:
        return Expr("to_half", (x,), INT, -(1 << 15), (1 << 15) - 1)
    if dtype is BF16:
        return _bits(x) >> 16
    infinity = _infinity_code(dtype)
    code = np.minimum(_bits(np.abs(x) * (1 / _rebias(dtype))) >> (23 - dtype.fraction), infinity)
    code = np.where(np.isnan(x), infinity | 1 << (dtype.fraction - 1), code)
    return code | ((_bits(x) >> 31) & (dtype.max + 1))
