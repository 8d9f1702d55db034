"""Rounding to, and the bits of, the float types. Values travel as float32, which holds each of them exactly."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tosakit.numerics import blocks
from tosakit.numerics.dtypes import BF16, FP8E4M3, FP8E5M2, FP8UE8M0, FP16, FP32, FP64, MXINT8, Array, DType


def round_to(values: Array, dtype: DType) -> Array:
    """Round once, to nearest with ties to even. Overflow gives infinity, or else NaN, or else the largest value.

    For a block-scaled type, plain numbers first get their scales.
    """
    values = np.asarray(values)
    if dtype is FP32 or dtype is FP64:
        return values.astype(dtype.storage, copy=False)
    if dtype.element:
        values = values if values.dtype.names else blocks.joined(*blocks.quantized(values, dtype.element))
        return _by_field(round_to, values, dtype.element, np.float32)
    if dtype is FP16 and values.size < 2000:  # beyond that, NumPy's own conversion is the slower way
        return values.astype(np.float16).astype(np.float32)
    if dtype is BF16 and values.dtype == np.float32:
        bits = values.view(np.uint32)
        upper = np.asarray((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).view(np.float32)
        return np.where(values != values, np.float32("nan"), upper)
    if dtype is MXINT8:
        return np.asarray(np.rint(np.nan_to_num(values * 64.0)).clip(-128, 127) / 64 + 0.0, np.float32)
    if not dtype.has_nan:
        values = np.nan_to_num(values).clip(-dtype.normal_max, dtype.normal_max)
    elif dtype is FP8UE8M0:  # has no sign and no zero
        values = np.where(values < 0, np.nan, np.maximum(values, dtype.normal_min, dtype=np.float64))
    carrier = FP32 if values.dtype == np.float32 else FP64
    values = values.astype(carrier.storage, copy=False)
    power = np.asarray(values.view(f"i{values.itemsize}") & carrier.max >> carrier.fraction << carrier.fraction)
    # Adding a large enough power of two pushes the surplus bits out, with the hardware's rounding.
    push = np.minimum(np.maximum(power.view(values.dtype), dtype.normal_min), 2 * dtype.normal_max)
    push *= 2.0 ** (carrier.fraction - dtype.fraction)
    rounded = np.asarray(np.abs(values) + push - push)
    np.copyto(rounded, np.inf if dtype.has_infinity else np.nan, where=rounded > dtype.normal_max)
    return np.copysign(rounded, values, out=rounded).astype(np.float32, copy=False)


def _by_field(convert: Callable[[Array, DType], Array], values: Array, element: DType, kind: type) -> Array:
    """Convert the elements and the scales of a block-scaled tensor."""
    result = np.empty(values.shape, [("value", kind), ("scale", kind)])
    result["value"], result["scale"] = convert(values["value"], element), convert(values["scale"], FP8UE8M0)
    return result


@cache
def _every_value(dtype: DType) -> Array:
    """Of a type of at most 8 bits, in the order of its codes."""
    codes = np.arange(256)
    if dtype is MXINT8:
        return codes.astype(np.int8) / np.float32(64)
    if dtype is FP8UE8M0:
        return np.append(2.0 ** (codes[:-1] - 127), np.nan).astype(np.float32)
    exponent, fraction = np.divmod(codes & dtype.max, 1 << dtype.fraction)
    sizes = (fraction / (1 << dtype.fraction) + (exponent > 0)) * dtype.normal_min * 2.0 ** np.maximum(exponent - 1, 0)
    if dtype.has_nan:
        sizes[sizes > dtype.normal_max] = np.nan
        sizes[(exponent == exponent.max()) & (fraction == 0) & dtype.has_infinity] = np.inf
    return np.where((codes & -dtype.min != 0) & (sizes == sizes), -sizes, sizes).astype(np.float32)


def decode(stored: Array, dtype: DType) -> Array:
    """Stored elements as float32."""
    if dtype is BF16:
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    if dtype.storage.itemsize == 1:
        return np.asarray(_every_value(dtype).take(stored))
    if dtype.element:
        return decode(stored["value"], dtype.element) * decode(stored["scale"], FP8UE8M0)
    return stored.astype(np.float32, copy=False)


def encode(values: Array, dtype: DType) -> Array:
    """The stored form of values that `dtype` holds exactly. Every NaN becomes the same one: CPUs differ on payloads."""
    if dtype.element:
        return _by_field(encode, values, dtype.element, np.uint8)
    values = np.asarray(values, np.float64 if dtype is FP64 else np.float32)
    nan = values != values
    if np.count_nonzero(nan):
        values = np.where(nan, np.nan, values)
    if dtype is BF16:
        return np.asarray(values.view(np.uint32) >> 16).astype(np.uint16)
    if dtype is FP8E5M2:
        return np.asarray(values.astype(np.float16).view(np.uint16) >> 8).astype(np.uint8)
    if dtype is FP8E4M3:
        bits = np.asarray(values / 256).astype(np.float16).view(np.uint16)
        return np.where(nan, 0x7F, (bits >> 8 & 0x80) | (bits >> 7 & 0x7F)).astype(np.uint8)
    if dtype is FP8UE8M0:
        return np.asarray(values.view(np.uint32) >> 23).astype(np.uint8)
    if dtype is MXINT8:
        return np.asarray(values * 64).astype(np.int8).view(np.uint8)
    if not dtype.has_nan:
        sizes = np.searchsorted(_every_value(dtype)[: -dtype.min], np.abs(values))
        return np.asarray(sizes | np.signbit(values) << (dtype.bits - 1)).astype(np.uint8)
    return values.astype(dtype.storage, copy=False)
