"""Rounding to, and the bits of, the float types. Values travel as float32, which holds each of them exactly."""

import numpy as np

from tosakit.numerics.dtypes import BF16, FP8E4M3, FP8E5M2, FP16, FP32, FP64, Array, DType


def round_to(values: Array, dtype: DType) -> Array:
    """Round once, to nearest with ties to even. Overflow gives infinity, or NaN where the type has none."""
    values = np.asarray(values)
    if dtype is FP32 or dtype is FP64:
        return values.astype(dtype.storage, copy=False)
    if dtype is FP16 and values.size < 2000:  # beyond that, NumPy's own conversion is the slower way
        return values.astype(np.float16).astype(np.float32)
    if dtype is BF16 and values.dtype == np.float32:
        bits = values.view(np.uint32)
        upper = np.asarray((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).view(np.float32)
        return np.where(values != values, np.float32("nan"), upper)
    carrier = FP32 if values.dtype == np.float32 else FP64
    values = values.astype(carrier.storage, copy=False)
    power = np.asarray(values.view(f"i{values.itemsize}") & carrier.max >> carrier.fraction << carrier.fraction)
    # Adding a large enough power of two pushes the surplus bits out, with the hardware's rounding.
    push = power.view(values.dtype).clip(dtype.normal_min, 2 * dtype.normal_max)
    push *= 2.0 ** (carrier.fraction - dtype.fraction)
    rounded = np.asarray(np.abs(values) + push - push)
    np.copyto(rounded, np.inf if dtype.has_infinity else np.nan, where=rounded > dtype.normal_max)
    return np.copysign(rounded, values, out=rounded).astype(np.float32, copy=False)


def decode(stored: Array, dtype: DType) -> Array:
    """Stored elements as float32."""
    if dtype is BF16:
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    if dtype is FP8E5M2:
        return np.asarray(stored.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    if dtype is FP8E4M3:
        # With the fields lined up, fp16 differs only by 8 in its exponent bias, subnormals included.
        bits = stored.astype(np.uint16)
        half = np.asarray((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16)
        return np.where(bits & 0x7F == 0x7F, np.float32("nan"), half.astype(np.float32) * 256)
    return stored.astype(np.float32, copy=False)


def encode(values: Array, dtype: DType) -> Array:
    """The stored form of values that `dtype` holds exactly. Every NaN becomes the same one: CPUs differ on payloads."""
    values = np.asarray(values, np.float64 if dtype is FP64 else np.float32)
    nan = values != values
    if nan.any():
        values = np.where(nan, np.nan, values)
    if dtype is BF16:
        return np.asarray(values.view(np.uint32) >> 16).astype(np.uint16)
    if dtype is FP8E5M2:
        return np.asarray(values.astype(np.float16).view(np.uint16) >> 8).astype(np.uint8)
    if dtype is FP8E4M3:
        bits = np.asarray(values / 256).astype(np.float16).view(np.uint16)
        return np.where(nan, 0x7F, (bits >> 8 & 0x80) | (bits >> 7 & 0x7F)).astype(np.uint8)
    return values.astype(dtype.storage, copy=False)
