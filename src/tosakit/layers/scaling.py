"""Changing scale: RESCALE with LiteRT's multipliers, and conversion to and from floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosakit.errors import InputError, Unsupported
from tosakit.layers.tensor import (
    Quant,
    Tensor,
    Type,
    affordable,
    axis_of,
    clip,
    emit,
    held,
    held_as,
    lookup,
    multiply,
    quantized,
    select,
)
from tosakit.numerics.dtypes import FP32, I8, I16, I32, I48, Array

Activation = str | tuple[float, float] | None

_BOUNDS = {"relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1), "relu_0_to_1": (0, 1)}


def round_away(values: Any) -> Array:
    """C's round."""
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def multiplier_of(scale: Any) -> tuple[Array, Array]:
    """The 31-bit multipliers and the shifts with scale = multiplier / 2^shift. Tiny scales become 0."""
    scale = np.asarray(scale, np.float64).ravel()
    if not (scale.min() >= 0 and scale.max() < np.inf):
        raise Unsupported("the tensors' scales give a ratio that is negative or not finite")
    fraction, exponent = np.frexp(scale)
    multiplier = (fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    shift = 31 - exponent - carry
    vanishes = (shift > 62) | (multiplier == 0)
    return np.where(vanishes, 0, multiplier >> carry), np.where(vanishes, 62, shift)


def short_multiplier(multiplier: Any) -> Any:
    """The upper 15 bits, rounded. It stops at 32767, as 32768 would be a negative int16."""
    return np.minimum((multiplier + (1 << 15)) >> 16, I16.max)


def emit_rescale(
    x: Tensor, multiplier: Any, shift: Any, out: Type, zeros: tuple[int, int] = (0, 0), **attributes: Any
) -> Tensor:
    wide, dtype = x.dtype is not I48, held_as(out)
    multiplier, shift = np.ravel(multiplier), np.ravel(shift)
    operands = [
        Tensor(np.asarray(values).astype(kind.storage), kind)
        for values, kind in ((multiplier, I32 if wide else I16), (shift, I8), (zeros[:1], x.dtype), (zeros[1:], dtype))
    ]
    usual = {"rounding_mode": "SINGLE_ROUND", "input_unsigned": False, "output_unsigned": False}
    attributes = usual | attributes | {"scale32": wide, "per_channel": multiplier.size > 1}
    return emit("RESCALE", x, *operands, out=dtype, **attributes).typed(out)


def centred(x: Tensor) -> Tensor:
    """The codes less the zero point, in int32."""
    if x.dtype is I48:
        return emit_rescale(x, 1 << 14, 14, I32)
    if x.dtype is I8 and x.zero:
        return emit_rescale(x, 1 << 30, 30, I32, (x.zero, 0))
    return x.to(I32) - x.zero if x.zero else x.to(I32)


def saturate(x: Tensor, out: Type) -> Tensor:
    """The inverse of `centred`, for values well inside int32."""
    dtype, zero = held_as(out), out.zero if isinstance(out, Quant) else -128 * (out == "uint8")
    return clip(x + zero if zero else x, dtype.min, dtype.max).to(dtype).typed(out)


def apply_multiplier(
    x: Tensor, multiplier: Array, shift: Array, out: Type = I32, bound: Any = I32.max, twice: bool = True
) -> Tensor:
    """(x - its zero point) * multiplier / 2^shift, saturated in `out`. `bound` limits the first factor's size."""
    dtype, zero = held_as(out), out.zero if isinstance(out, Quant) else 0
    if zero and dtype is not I8:
        return saturate(apply_multiplier(x, multiplier, shift, I32, bound, twice), out)
    if x.dtype is I48:
        return emit_rescale(x, short_multiplier(multiplier), np.maximum(shift - 16, 2), out, (0, zero))
    bound = min(bound, max(x.dtype.max - x.zero, x.zero - x.dtype.min - 1))
    shift = np.maximum(shift, 2)
    limit = 1 << (np.minimum(shift, 32) - 1)
    if bound >= limit.min():  # RESCALE would break its REQUIRE on the value's range
        if dtype is I32 and shift.size == 1:
            return multiply(centred(x), int(multiplier[0]), int(shift[0])).typed(out)
        x = clip(centred(x), -limit.squeeze(), limit.squeeze() - 1)  # what this cuts off saturates anyway
    elif x.dtype is not I8 and x.zero:
        x = centred(x)
    mode = "DOUBLE_ROUND" if twice and (shift[multiplier > 0] > 31).any() else "SINGLE_ROUND"
    return emit_rescale(x, multiplier, shift, out, (x.zero, zero), rounding_mode=mode)


def rescale(x: Tensor, scale: Any, out: Type = I32, bound: Any = I32.max) -> Tensor:
    """Scales as LiteRT's integer kernels do: rounding twice, or once with a 15-bit multiplier for 48-bit sums."""
    return apply_multiplier(x, *multiplier_of(scale), out, bound)


def widened(x: Tensor, left_shift: int, scale: Any) -> Tensor:
    """The centred codes, shifted left and then scaled. The shift changes the result, as rounding is done twice."""
    multiplier, shift = multiplier_of(scale)
    if shift[0] <= 31:
        return apply_multiplier(x, multiplier, shift - left_shift)
    bound = (x.dtype.max - x.dtype.min) << left_shift
    return apply_multiplier(rescale(x, 2.0**left_shift), multiplier, shift, I32, bound)


def ratio(x: Tensor, out: Quant) -> float:
    return float(x.step) / float(out.step)


def product_ratio(a: Tensor, b: Tensor, out: Quant) -> float:
    return float(a.step) * float(b.step) / float(out.step)


def requantize(x: Tensor, out: Quant) -> Tensor:
    scale = ratio(x, out)
    if scale == 1 and x.dtype is held_as(out) and x.zero == out.zero:
        return x.typed(out)
    return rescale(x, scale, out)


def _per_channel(values: Array, quant: Quant, x: Tensor) -> Array:
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (x.rank - 1 - axis_of(quant.axis, x.rank)))


def dequantize(x: Tensor) -> Tensor:
    """To fp32, from a quantized type or a narrower float."""
    if x.dtype.is_float:
        return x.to(FP32)
    quant = quantized(x.quant)
    zeros, codes = quant.zeros, x.to(FP32)
    return (codes - _per_channel(zeros, quant, x) if zeros.any() else codes) * _per_channel(quant.scales, quant, x)


def quantize(x: Tensor, out: Quant) -> Tensor:
    """round(x / scale) + zero point, with ties away from zero after a true fp32 division; or a change of scale.

    TOSA cannot divide. A product finds the two codes to choose from, and a table holds the float between them.
    """
    if not x.dtype.is_float:
        return requantize(x, out)
    x, dtype, scales = x.to(FP32), held_as(out), out.scales[:, None]
    if dtype.bits > 16 or scales.min() < FP32.normal_min:
        raise Unsupported(f"cannot quantize to {out.dtype} with a scale of {scales.min()}")
    zeros = _per_channel(out.zeros, out, x)
    most = int(max(dtype.max - zeros.min(), zeros.max() - dtype.min))
    affordable(most * scales.size)
    halves = np.arange(most, dtype=np.float32) + np.float32(0.5)
    with np.errstate(over="ignore", invalid="ignore"):
        nearby = (halves * scales).view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None, None]
        edges = (nearby[0] + (nearby.view(np.float32) / scales < halves).sum(0, dtype=np.int32)).view(np.float32)
    magnitude = abs(x)
    estimate = clip(magnitude * _per_channel(1 / scales.ravel(), out, x), 0, most - 1, nan_mode="IGNORE")
    lower = emit("FLOOR", estimate).to(I32)
    row = lower + _per_channel(np.arange(len(scales)) * most, out, x) if len(scales) > 1 else lower
    code = lower + (magnitude >= lookup(held(edges, FP32), row)).to(I32)
    code = select(x < 0, zeros - code, code + zeros)
    return clip(code, dtype.min, dtype.max).to(dtype).typed(out)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """Limits the real values to a named range, or to (low, high)."""
    if activation is None:
        return x
    if isinstance(activation, str) and activation not in _BOUNDS:
        raise InputError(f"activation is {activation!r}; expected (low, high) or one of {', '.join(_BOUNDS)}")
    bounds = np.array(_BOUNDS[activation] if isinstance(activation, str) else activation, np.float32)
    if x.dtype.is_float:
        return clip(x, bounds[0], bounds[1])
    with np.errstate(invalid="ignore", over="ignore"):
        codes = round_away(bounds / (x.step if x.quant else 1)).astype(np.float64) + x.zero
    return clip(x, *np.clip(codes, x.dtype.min, x.dtype.max).astype(np.int64))


def tabulated(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """An elementwise layer that keeps the width. For 8 bits it becomes one TABLE."""
    if x.dtype is not I8 or x.is_constant:
        return layer(x)
    table = layer(held(np.arange(-128, 128, dtype=np.int8), I8).typed(x.type))
    return emit("TABLE", x, table).typed(table.type)
