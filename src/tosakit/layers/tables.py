"""Functions of quantized tensors, by the tables that LiteRT's kernels build."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosakit.errors import Unsupported
from tosakit.layers.scaling import round_away, tabulated
from tosakit.layers.tensor import Quant, Tensor, emit, held, held_as, lookup, select, shift_rounding, smaller
from tosakit.numerics.dtypes import I8, I16, I32, Array, DType

Function = Callable[[Array], Array]


def in_double(function: Function) -> Function:
    """An fp32 function that is correctly rounded, and so the same on every CPU."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def _codes(values: Array, dtype: DType) -> Array:
    return np.clip(np.nan_to_num(values), dtype.min, dtype.max).astype(dtype.storage)


def sampled(function: Function, x: Tensor, out: Quant) -> Tensor:
    """A function of fp32 arrays: exact for each 8-bit code, and interpolated between 513 samples for int16."""
    if x.dtype is not held_as(out) or x.dtype not in (I8, I16):
        raise Unsupported(f"a table cannot take {x.dtype} to {out.dtype}")
    if x.dtype is I16:
        return interpolated(table16(function, x.step, x.zero, out.step, out.zero), x).to(I16).typed(out)

    def exact(x: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            values = function(x.step * (x.data.astype(np.float32) - x.zero)) * (1 / out.step)
            return held(_codes(round_away(values) + out.zero, I8), I8).typed(out)

    return tabulated(exact, x)


def table16(function: Function, step: Any, zero: int, out_step: Any, out_zero: int = 0) -> Array:
    """Each sample is moved by half the error at the next midpoint. The arithmetic is in the type of `step`."""
    low, high = step * (I16.min - zero), step * (I16.max - zero)
    gap, gain = (high - low) / 512, 65536 / (out_step * (I16.max - out_zero) - out_step * (I16.min - out_zero))
    points = low + np.arange(513, dtype=step.dtype) * gap
    with np.errstate(all="ignore"):
        values, middles = function(points) * gain, round_away(function(points[:-1] + gap / 2) * gain)
        samples = round_away(values[:-1])
        errors = round_away((round_away((values[1:] + samples) / 2) - middles) / 2)
        moved = np.where(np.isfinite(errors), samples - errors, samples)
        return _codes(np.append(moved, round_away(function(np.array([high])) * gain)), I16)


def interpolated(table: Array, x: Tensor) -> Tensor:
    """int16 to int32 values in the range of int16."""
    slopes = np.diff(table.astype(np.int32))
    if (slopes == slopes.astype(np.int16)).all():
        return shift_rounding(emit("TABLE", x, held(table, I16)), 7)
    # TABLE forbids a step that int16 cannot hold; LiteRT wraps it.
    x = x.to(I32)
    index = (x >> 7) + 256
    rise = lookup(held(slopes.astype(np.int16), I32), index) * (x & 127)
    return lookup(held(table, I32), index) + shift_rounding(rise, 7)


def _sigmoid_samples() -> Array:
    """65536 * sigmoid(i / 24), moved like the samples of `table16`."""
    values = 65536 / (1 + np.exp(-np.arange(513) / 48))
    errors = values[1::2] - (values[:-1:2] + values[2::2]) / 2
    return np.append(np.rint(values[:-1:2] + errors / 2)[:-1], 65535).astype(np.int32)


def power_of_two(scale: Any) -> int | None:
    """The exponent, if LiteRT takes the scale for a power of two."""
    exponent = float(np.log2(scale))
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def sigmoid16(x: Tensor, is_tanh: bool) -> Tensor:
    """int16 sigmoid or tanh in steps of 2^-15. Both interpolate one table of the sigmoid."""
    exponent, shift = power_of_two(x.step), 0
    if exponent is not None and 0 <= exponent + 12 <= is_tanh:
        multiplier = 3.0 * 2 ** (exponent + 12)
    else:
        multiplier = float(x.step) * 3 * 4096
        while multiplier <= I16.max / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    scaled = shift_rounding(x.to(I32) * min(int(multiplier), 65535), shift)
    bits, samples = 9 - is_tanh, _sigmoid_samples()
    samples_ended = np.append(samples[:-1], [65535 if is_tanh else 65534])
    magnitude = abs(scaled)
    entry = lookup(held(samples_ended << 10 | np.diff(samples, append=65535), I32), smaller(magnitude >> bits, 255))
    value = (entry >> 10 << bits) + (entry & 1023) * (magnitude & (1 << bits) - 1)
    if is_tanh:
        return shift_rounding(select(scaled < 0, (1 << 23) - 1 - value, value - (1 << 23)), 8).to(I16)
    return shift_rounding(select(scaled < 0, (1 << 25) - 1 - value, value), 10).to(I16)
