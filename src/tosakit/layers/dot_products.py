"""What convolutions and matrix products share, for each combination of types; and the matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tosakit.errors import InputError, Unsupported
from tosakit.layers import double_scaling, real
from tosakit.layers.double_scaling import DIGIT_BITS, DIGIT_MASK, LARGEST_DIGIT
from tosakit.layers.fixed_point import wrapping_sum
from tosakit.layers.movement import broadcast_to, transpose
from tosakit.layers.scaling import Activation, activate, centred, product_ratio, rescale
from tosakit.layers.tensor import Quant, Tensor, clip, constant, emit, held, larger, one_of, quantized, select
from tosakit.numerics.dtypes import FP16, FP32, I8, I16, I32, I48, Array, DType

Sums = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # of an input, weights and a bias


def _sum_type(x: Tensor) -> DType:
    return {I8: I32, I16: I48}.get(x.dtype, x.dtype)


def emit_convolution(op: str, x: Tensor, weight: Tensor, bias: Tensor | None, **attributes: Any) -> Tensor:
    dtype = _sum_type(x)
    if dtype is I32 and bias is not None and bias.is_constant:
        axis = 2 if op == "DEPTHWISE_CONV2D" else 0
        if largest_sum(x, weight, bias, axis) > I32.max > 2 * largest_sum(x, weight, None, axis):
            # Exporters saturate the bias of a channel with tiny weights, and LiteRT lets its sums wrap.
            return wrapping_sum(emit_convolution(op, x, weight, None, **attributes), None, bias.reshape(-1))
    if bias is None or bias.dtype is not dtype:
        bias = held(0 if bias is None else bias.data, dtype, bias.name if bias is not None else "")
    zeros = held([x.zero], x.dtype), held([weight.zero], weight.dtype)
    acc = FP32 if dtype.is_float else dtype
    return emit(op, x, weight, bias.reshape(-1), *zeros, out=dtype, acc_type=acc, local_bound=False, **attributes)


def as_weight(x: Tensor, weight: Any) -> Tensor:
    if not isinstance(weight, Tensor) and not x.dtype.is_float:
        raise InputError("quantized weights need a scale; make them with layers.constant(codes, layers.Quant(...))")
    weight = constant(weight, x.dtype)
    return weight.to(FP32) if x.dtype is FP32 and weight.dtype is FP16 else weight


def as_bias(x: Tensor, bias: Any) -> Tensor | None:
    return None if bias is None else constant(bias, _sum_type(x))


def weight_scales(weight: Tensor, axis: int) -> Array:
    quant = quantized(weight.quant)
    scales = quant.scales
    if scales.size > 1 and (quant.axis % weight.rank != axis or scales.size != weight.shape[axis]):
        found = f"{scales.size} along axis {quant.axis}"
        raise Unsupported(f"the weights need one scale, or {weight.shape[axis]} along axis {axis}; found {found}")
    return scales


def largest_sum(x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, tight: bool = False) -> int:
    """A bound on the size of every sum. `axis` is that of the weights' output channels."""
    gain = weight.size // weight.shape[axis] * 255
    if tight and weight.is_constant:
        magnitudes = np.abs(np.moveaxis(weight.data, axis, 0).astype(np.int16) - weight.zero)
        gain = int(magnitudes.reshape(weight.shape[axis], -1).sum(1).max())
    offset = 0 if bias is None else int(np.abs(bias.data.astype(np.int64)).max()) if bias.is_constant else I32.max
    return gain * (255 if x.dtype is I8 else 32768 + abs(x.zero)) + offset


def _dynamic_codes(x: Tensor, asymmetric: bool) -> tuple[Tensor, Tensor]:
    """Each row as 8-bit codes less their zero point, held in fp32, and its scale."""
    if not asymmetric:
        peak = emit("REDUCE_MAX", abs(x), axis=1, nan_mode="PROPAGATE")
        peak = select(peak > 0, peak, 127)
        return clip(real.round_half_away(x * real.quotient(127, peak)), -127, 127), real.quotient(peak, 127)
    high, low = (larger(emit("REDUCE_MAX", side, axis=1, nan_mode="PROPAGATE"), 0) for side in (x, -x))
    span = select(high + low > 0, high + low, 255)
    scale = real.quotient(span, 255)
    zero = real.round_half_away(real.quotient(low, span) * 255 - 128)
    return clip(zero + real.round_half_away(x * emit("RECIPROCAL", scale)), -128, 127) - zero, scale


def hybrid_sums(
    sums: Sums, x: Tensor, weight: Tensor, bias: Tensor | None, scales: Array, asymmetric: bool, rows: int,
    weights_first: bool = False,
) -> Tensor:  # fmt: skip
    """Float data with 8-bit weights: each of `rows` parts of the input is quantized by its own range."""
    if weight.dtype is not I8 or weight.zero:
        raise Unsupported("float data need float weights, or int8 weights with a zero point of 0")
    codes, scale = _dynamic_codes(x.to(FP32).reshape(rows, -1), asymmetric)
    result = sums(codes.reshape(*x.shape), weight.to(FP32), None)
    shape, result, scale = result.shape, result.reshape(rows, -1, result.shape[-1]), scale.reshape(rows, 1, 1)
    result = result * scales * scale if weights_first else result * (scale * scales)
    return (result if bias is None else result + bias.to(FP32)).reshape(*shape).to(x.dtype)


def _row_sums(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    units, depth = weight.shape
    return emit_convolution("CONV2D", x.reshape(-1, 1, 1, depth), weight.reshape(units, 1, 1, depth), bias, **window)


def row_sums(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The unscaled (rows, units) products with weights of shape (units, depth)."""
    return _row_sums(x, weight, bias).reshape(-1, weight.shape[0])


def int16_bytes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The signed high byte and the unsigned low byte."""
    return (x >> 8).to(I8), (x ^ 128).to(I8).typed("uint8")


def _scaled_rows(x: Tensor, weight: Tensor, bias: Tensor | None, out: Quant) -> Tensor:
    scale = float(x.step) * weight_scales(weight, 0).astype(np.float64) / float(out.step)
    if x.dtype is I16 and x.zero:
        offsets = -x.zero * (weight.data.astype(np.int64) - weight.zero).sum(1)
        x, bias = x.typed(I16), held(offsets if bias is None else offsets + bias.data, I48)
    bound = largest_sum(x, weight, bias, 0, tight=x.dtype is I16)
    if x.dtype is I8 or bound < LARGEST_DIGIT:
        return double_scaling.scale_sums(centred(_row_sums(x, weight, bias)), scale, out, min(bound, I32.max))
    # Nothing reads the low bits of an int48, so wider sums are made from those of the two bytes.
    high, low = (_row_sums(part, weight, None) for part in int16_bytes(x.typed(I16)))
    offset = held(0 if bias is None else bias.data, I48).data
    lower = (high << 8 & DIGIT_MASK) + (low & DIGIT_MASK) + (offset & DIGIT_MASK)
    upper = (high >> DIGIT_BITS - 8) + (low >> DIGIT_BITS) + (offset >> DIGIT_BITS)
    return double_scaling.scale_digits([lower, upper], scale, out)


def fully_connected(
    x: Tensor, weight: Any, bias: Any = None, out: Quant | None = None, activation: Activation = None,
    dynamic: str = "symmetric",
) -> Tensor:  # fmt: skip
    """Along the last axis, with weights of shape (units, depth).

    `dynamic` is how float data are quantized for int8 weights: "symmetric" or "asymmetric".
    """
    one_of(dynamic, "dynamic", "symmetric", "asymmetric")
    weight, bias = as_weight(x, weight), as_bias(x, bias)
    if weight.rank != 2 or x.shape[-1:] != weight.shape[1:]:
        raise InputError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    if weight.dtype.is_float:
        result = _row_sums(x, weight, bias)
    elif x.dtype.is_float:
        rows = x.size // x.shape[-1]
        result = hybrid_sums(_row_sums, x, weight, bias, weight_scales(weight, 0), dynamic == "asymmetric", rows)
    else:
        result = _scaled_rows(x, weight, bias, quantized(out))
    return activate(result, activation).reshape(*x.shape[:-1], -1)


def _products(a: Tensor, b: Tensor, finish: Callable[[Tensor], Tensor] = lambda sums: sums) -> Tensor:
    a_batch, b_batch, (rows, depth), columns = a.shape[:-2], b.shape[:-2], a.shape[-2:], b.shape[-1]
    try:
        batch = np.broadcast_shapes(a_batch, b_batch)
    except ValueError:
        raise InputError(f"the batches {list(a_batch)} and {list(b_batch)} do not broadcast") from None
    if math.prod(b_batch) == 1:
        a, b = a.reshape(1, -1, depth), b.reshape(1, -1, columns)
    else:
        a, b = (broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]) for x in (a, b))
    zeros = held([a.zero], a.dtype), held([b.zero], b.dtype)
    result = emit("MATMUL", a, b, *zeros, out=FP32 if a.dtype.is_float else _sum_type(a))
    return finish(result.to(a.dtype) if a.dtype.is_float else result).reshape(*batch, rows, columns)


def batch_matmul(
    a: Tensor, b: Any, out: Quant | None = None, transpose_a: bool = False, transpose_b: bool = False,
    dynamic: str = "symmetric",
) -> Tensor:  # fmt: skip
    """Products of the last two axes; the others broadcast. int8 inputs without `out` give their int32 sums."""
    one_of(dynamic, "dynamic", "symmetric", "asymmetric")
    b = as_weight(a, b)
    if min(a.rank, b.rank) < 2:
        raise InputError(f"shapes {list(a.shape)} and {list(b.shape)} are not both matrices")
    a, b = (
        transpose(x, [*range(x.rank - 2), -1, -2]) if swap else x for x, swap in ((a, transpose_a), (b, transpose_b))
    )
    if b.dtype.is_float or (out is None and a.dtype is I8):
        return _products(a, b)
    if a.dtype.is_float:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = broadcast_to(a, (*batch, *a.shape[-2:]))
        rows, asymmetric = a.size // a.shape[-1], dynamic == "asymmetric"
        return hybrid_sums(lambda a, b, _: _products(a, b), a, b, None, np.array([b.step]), asymmetric, rows)
    kind = quantized(out)
    scale = product_ratio(a, b, kind)
    b = centred(b).to(I16) if a.dtype is I16 and b.dtype is I8 else b
    return _products(a, b, lambda sums: rescale(sums, scale, kind, a.shape[-1] * 255 * 255))
