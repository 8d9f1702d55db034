"""Softmax and its kin, which scale the elements along one axis together."""

import numpy as np

from tosakit.errors import Unsupported
from tosakit.layers import fixed_point
from tosakit.layers.fixed_point import high_product, shift_away
from tosakit.layers.scaling import apply_multiplier, centred, multiplier_of, rescale, saturate
from tosakit.layers.tables import interpolated, table16
from tosakit.layers.tensor import (
    Quant,
    Tensor,
    axis_of,
    clip,
    emit,
    held,
    held_as,
    larger,
    lookup,
    select,
    shift_rounding,
    smaller,
)
from tosakit.numerics.dtypes import FP32, I8, I16, I32, Array


def _total(x: Tensor, axis: int) -> Tensor:
    return emit("REDUCE_SUM", x, axis=axis_of(axis, x.rank))


def _below_peak(x: Tensor, axis: int) -> Tensor:
    peak = emit("REDUCE_MAX", x, axis=axis_of(axis, x.rank), nan_mode="PROPAGATE")
    return x - peak if x.dtype.is_float else x.to(I32) - peak.to(I32)


def _fixed_output(x: Tensor, out: Quant | None, scale: float, zero: int) -> Quant:
    """LiteRT's kernels have one output scale each, whatever the tensor says."""
    return out or Quant("uint8" if x.unsigned else x.dtype.name, scale, zero + 128 * x.unsigned)


def _exponentials(scale: float) -> tuple[Tensor, Tensor, Array, Array]:
    """For each distance below the peak that counts, its real value in Q5; for all 256, its exponential in Q0."""
    multiplier, shift = multiplier_of(min(scale * 2**26, 2**31 - 1))
    if shift[0] > 31:
        raise Unsupported(f"the input's scale times beta is {scale}; expected at least 2^-27")
    count = min((31 << 26 >> int(31 - shift[0])) + 1, 256)
    arguments = high_product(held(-np.arange(count) << (31 - shift), I32), int(multiplier[0]))
    values = np.pad(fixed_point.exp_of_negative(arguments, 5).data, (0, 256 - count))
    return arguments, held(values, I32), multiplier, shift


def softmax(x: Tensor, axis: int = -1, beta: float = 1.0, out: Quant | None = None) -> Tensor:
    """The quantized output has steps of 1/256 from the lowest code; or of 1/32768 from 0 for an int16 input."""
    if x.dtype.is_float and x.dtype is not FP32:
        return softmax(x.to(FP32), axis, beta).to(x.dtype)
    below = _below_peak(x, axis)
    if x.dtype.is_float:
        values = emit("EXP", below if beta == 1 else below * beta)
        return values * emit("RECIPROCAL", _total(values, axis))
    if x.dtype is I16:
        return _softmax16(below, float(x.step) * float(np.float32(beta)), axis).typed(_fixed_output(x, out, 2**-15, 0))
    out = _fixed_output(x, out, 1 / 256, I8.min)
    dtype = held_as(out)
    values = lookup(_exponentials(float(x.step) * float(np.float32(beta)))[1], -below)
    inverse, zeros = fixed_point.reciprocal(_total(shift_rounding(values, 12), axis))
    result = shift_rounding(high_product(values, inverse) >> smaller(42 - dtype.bits - zeros, 31), 1)
    return smaller(result + dtype.min, dtype.max).to(dtype).typed(out)


def _softmax16(below: Tensor, scale: float, axis: int) -> Tensor:
    step = np.float64(1) / 65535
    argument = larger(rescale(below, scale / (10 / 65535), I32, 65535), -65535) + I16.max
    values = interpolated(table16(np.exp, np.float64(10) / 65535, I16.max, 2 * step), argument.to(I16))
    total = _total(values, axis)
    headroom = emit("CLZ", total) - 1
    normalized = smaller(shift_rounding(total << headroom, 14) - (3 << 15), I16.max).to(I16)
    inverse = interpolated(table16(lambda x: 1 / (1 + x), step, I16.min, 2 * step), normalized)
    return clip(shift_rounding(values * inverse, 30 - headroom), 0, I16.max).to(I16)


def log_softmax(x: Tensor, axis: int = -1, out: Quant | None = None) -> Tensor:
    """The 8-bit output has steps of 1/16, down from the highest code."""
    below = _below_peak(x, axis)
    if x.dtype.is_float:
        return below - emit("LOG", _total(emit("EXP", below), axis))
    if x.dtype is not I8:
        raise Unsupported(f"log softmax has no {x.dtype} form")
    arguments, values, multiplier, shift = _exponentials(float(x.step))
    logarithm = fixed_point.logarithm(_total(shift_rounding(lookup(values, -below), 12), axis))
    unscale = multiplier_of(2.0 ** shift[0] / multiplier[0])
    counts = below > larger(apply_multiplier(logarithm + I32.min, *unscale), -arguments.size)
    difference = lookup(arguments, select(counts, -below, 0)) - logarithm
    result = select(counts, larger(shift_away(larger(difference, -I32.max), 22) + I8.max, I8.min), I8.min)
    return smaller(result, I8.max).to(I8).typed(_fixed_output(x, out, 1 / 16, I8.max))


def l2_normalize(x: Tensor, axis: int = -1, out: Quant | None = None) -> Tensor:
    """The 8-bit output has steps of 1/128 about the middle code."""
    if x.dtype.is_float:
        return x * smaller(emit("RSQRT", _total(x * x, axis)), min(1e6, x.dtype.normal_max))
    if x.dtype is not I8:
        raise Unsupported(f"L2 normalization has no {x.dtype} form")
    values = centred(x)
    multiplier, exponent = fixed_point.inverse_root(_total(values * values, axis))
    values, exponent = (values << 7, exponent) if x.unsigned else (values, exponent + 7)
    return saturate(fixed_point.scale_by(values, multiplier, exponent), I8).typed(_fixed_output(x, out, 1 / 128, 0))
