"""Elementwise functions of one tensor. A quantized input needs the output's type as `out`."""

import math
from collections.abc import Callable

import numpy as np

from tosakit.errors import Unsupported
from tosakit.layers import fixed_point, real
from tosakit.layers.arithmetic import is_scaled, plain
from tosakit.layers.fixed_point import high_product, shift_away
from tosakit.layers.scaling import (
    Activation,
    activate,
    centred,
    multiplier_of,
    product_ratio,
    ratio,
    requantize,
    rescale,
    saturate,
    short_multiplier,
    tabulated,
)
from tosakit.layers.tables import Function, in_double, sampled, sigmoid16
from tosakit.layers.tensor import Quant, Tensor, clip, constant, emit, held, lookup, quantized, select
from tosakit.numerics.dtypes import I8, I16, I32, Array

_exp, _tanh, _log = in_double(np.exp), in_double(np.tanh), in_double(np.log)
_erfc = in_double(np.vectorize(math.erfc))


def _function(op: str, sample: Function, x: Tensor, out: Quant | None) -> Tensor:
    return emit(op, x) if x.dtype.is_float else sampled(sample, x, quantized(out))


def relu(x: Tensor, out: Quant | None = None, bounds: Activation = "relu") -> Tensor:
    """`bounds` is "relu", "relu6", "relu_n1_to_1", "relu_0_to_1" or (low, high)."""
    return activate(requantize(x, out) if out else x, bounds)


def leaky_relu(x: Tensor, alpha: float, out: Quant | None = None) -> Tensor:
    if x.dtype.is_float:
        return select(x > 0, x, x * alpha)
    kind = quantized(out or x.quant)

    def layer(x: Tensor) -> Tensor:
        below = rescale(x, abs(float(x.step) * float(np.float32(alpha)) / float(kind.step)))
        return saturate(select(centred(x) < 0, -below if alpha < 0 else below, rescale(x, ratio(x, kind))), kind)

    return tabulated(layer, x)


def prelu(x: Tensor, alpha: Tensor, out: Quant | None = None) -> Tensor:
    alpha = constant(alpha, x.dtype)
    if x.dtype.is_float:
        return select(x >= 0, x, x * alpha)
    out = quantized(out or x.quant)
    below = rescale(centred(x) * centred(alpha), product_ratio(x, alpha, out), out)
    return select(centred(x) < 0, below, requantize(x, out))


def _squashed(x: Tensor, out: Quant | None, is_tanh: bool) -> Tensor:
    if x.zero or (out and (out.zero or abs(out.step * 32768 - 1) > 1e-3)):
        raise Unsupported("int16 sigmoid and tanh need zero points of 0, and an output scale of 1/32768")
    return sigmoid16(x, is_tanh).typed(out or Quant("int16", 2**-15))


def sigmoid(x: Tensor, out: Quant | None = None) -> Tensor:
    return _squashed(x, out, False) if x.dtype is I16 else _function("SIGMOID", lambda x: 1 / (1 + _exp(-x)), x, out)


def tanh(x: Tensor, out: Quant | None = None) -> Tensor:
    return _squashed(x, out, True) if x.dtype is I16 else _function("TANH", _tanh, x, out)


def exp(x: Tensor, out: Quant | None = None) -> Tensor:
    return _function("EXP", _exp, x, out)


def log(x: Tensor, out: Quant | None = None) -> Tensor:
    def sample(x: Array) -> Array:
        kind = quantized(out)
        return np.where(x > 0, _log(x), kind.step * ((I16.min if kind.dtype == "int16" else I8.min) - kind.zero))

    return _function("LOG", sample, x, out)


def elu(x: Tensor, out: Quant | None = None) -> Tensor:
    if x.dtype.is_float:
        half = emit("TANH", x * 0.5)  # exp(x) - 1 would cancel near 0
        return select(x < 0, (half + half) * emit("RECIPROCAL", 1 - half), x)
    return sampled(lambda x: np.where(x < 0, in_double(np.expm1)(x), x), x, quantized(out))


def gelu(x: Tensor, out: Quant | None = None, approximate: bool = False) -> Tensor:
    """`approximate` selects the form with tanh."""
    gain, root_half = math.sqrt(2 / math.pi), math.sqrt(0.5)
    if x.dtype.is_float:
        step = emit("TANH", gain * (x + 0.044715 * x * x * x)) if approximate else emit("ERF", x * root_half)
        return 0.5 * x * (1 + step)
    if approximate:
        return sampled(lambda x: 0.5 * x * (1 + _tanh(gain * (x + 0.044715 * x * x * x))), x, quantized(out))
    return sampled(lambda x: 0.5 * x * _erfc(x * -root_half), x, quantized(out))


def hard_swish(x: Tensor, out: Quant | None = None) -> Tensor:
    if x.dtype.is_float:
        return x * clip(x + 3, 0, 6) * (1 / 6)
    kind = quantized(out)
    if x.dtype is not I8:
        return sampled(lambda x: x * np.clip(x + 3, 0, 6) / 6, x, kind)

    def layer(x: Tensor) -> Tensor:
        def scaled(ratio: np.float32) -> tuple[int, int]:
            multiplier, shift = multiplier_of(x.step / 128 / ratio)
            return int(short_multiplier(multiplier[0])), 31 - int(shift[0])

        fine = centred(x) << 7
        multiplier, exponent = scaled(np.float32(3 / 32768))
        gate = high_product(clip(fine << min(max(exponent - 1, 0), 15), I16.min, I16.max), multiplier, 16)
        gate = clip(gate << 1, I16.min, I16.max) if exponent > 0 else shift_away(gate, -exponent)
        multiplier, exponent = scaled(kind.step)
        if exponent > 0:
            raise Unsupported("hard swish needs an output scale above 1/128 of the input's")
        product = ((gate + 32768) >> 1) * high_product(fine, multiplier, 16)
        return saturate(shift_away((product + (product >> 31 & 32767)) >> 15, -exponent), kind)

    return tabulated(layer, x)


def rsqrt(x: Tensor, out: Quant | None = None) -> Tensor:
    """A quantized input of 0 or less gives the largest code."""
    if x.dtype.is_float:
        return emit("RSQRT", x)
    kind = quantized(out)
    if x.dtype is not I8:
        return sampled(lambda x: np.where(x > 0, 1 / np.sqrt(x), I16.max * kind.step), x, kind)

    def layer(x: Tensor) -> Tensor:
        multiplier, exponent = fixed_point.inverse_root(centred(x))
        inverse = fixed_point.scale_by(held(1, I32), multiplier, exponent + 20)
        return select(centred(x) > 0, rescale(inverse, 2**-20 / float(np.sqrt(x.step) * kind.step), kind), I8.max)

    return tabulated(layer, x)


def sqrt(x: Tensor, out: Quant | None = None) -> Tensor:
    """The quantized form truncates, as LiteRT's does."""
    if x.dtype.is_float:
        return real.root(x)
    kind = quantized(out)

    def exact(codes: Array) -> Tensor:
        roots = np.trunc(np.sqrt(x.step * np.maximum(codes.astype(np.float32) - x.zero, 0)) / kind.step)
        return held(np.minimum(roots + kind.zero, x.dtype.max), x.dtype)

    if x.dtype is I8:
        return tabulated(lambda x: exact(x.data), x).typed(kind)
    return lookup(exact(np.arange(x.zero, I16.max + 1)), clip(centred(x), 0, I32.max)).typed(kind)


def _odd(function: Callable[[Tensor], Tensor], x: Tensor, out: Quant | None) -> Tensor:
    if not is_scaled(x):
        return plain(function, x)
    kind = quantized(out or x.quant)
    return tabulated(lambda x: rescale(function(centred(x)), ratio(x, kind), kind, 1 << 16), x)


def absolute(x: Tensor, out: Quant | None = None) -> Tensor:
    return _odd(abs, x, out)


def negate(x: Tensor, out: Quant | None = None) -> Tensor:
    return _odd(lambda x: -x, x, out)
