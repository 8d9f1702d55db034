"""The convolutions. Weights have the output channels first and the input channels last, whatever the data's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tosakit.errors import InputError
from tosakit.layers.dot_products import (
    Sums,
    as_bias,
    as_weight,
    emit_convolution,
    hybrid_sums,
    largest_sum,
    weight_scales,
)
from tosakit.layers.movement import crop, in_layout, join, split
from tosakit.layers.scaling import Activation, activate, centred, rescale
from tosakit.layers.tensor import Quant, Tensor, quantized
from tosakit.layers.windows import Padding, Sizes, fitted, padding_for, per_axis
from tosakit.numerics.dtypes import I16, I32


def _scaled(
    sums: Sums, x: Tensor, weight: Tensor, bias: Tensor | None, out: Quant | None, axis: int, asymmetric: bool = True,
    weights_first: bool = False,
) -> Tensor:  # fmt: skip
    if weight.dtype.is_float:
        return sums(x, weight, bias)
    scales = weight_scales(weight, axis)
    if x.dtype.is_float:
        return hybrid_sums(sums, x, weight, bias, scales, asymmetric, x.shape[0], weights_first)
    out, result = quantized(out), sums(x, weight, bias)
    if x.dtype is I16 and bias is not None and bias.dtype is I32:
        result = centred(result)
    scale = float(x.step) * scales.astype(np.float64) / float(out.step)
    return rescale(result, scale, out, largest_sum(x, weight, bias, axis))


def _window(x: Tensor, kernel: Sequence[int], stride: Sizes, padding: Padding, dilation: Sizes) -> tuple[Tensor, Any]:
    stride, dilation = per_axis(stride, len(kernel), "stride"), per_axis(dilation, len(kernel), "dilation")
    x, pads = fitted(x, padding, [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)], stride)
    return x, {"pad": pads, "stride": stride, "dilation": dilation}


def _checked_weight(x: Tensor, weight: Any, rank: int) -> Tensor:
    weight = as_weight(x, weight)
    if weight.rank != rank or x.rank != rank:
        raise InputError(f"the input is {list(x.shape)} and the weights {list(weight.shape)}; expected rank {rank}")
    return weight


def _convolve(
    x: Tensor, weight: Tensor, bias: Any, stride: Sizes, padding: Padding, dilation: Sizes, out: Quant | None
) -> Tensor:
    groups, rest = divmod(x.shape[-1], weight.shape[-1])
    if rest or weight.shape[0] % groups:
        raise InputError(f"weights of shape {list(weight.shape)} do not fit an input of {x.shape[-1]} channels")

    def sums(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, window = _window(x, weight.shape[1:-1], stride, padding, dilation)
        parts = zip(split(x, groups, -1), split(weight, groups), _shares(bias, groups))
        return join([emit_convolution(f"CONV{x.rank - 2}D", *part, **window) for part in parts], -1)

    bias = as_bias(x, bias)
    if groups > 1 and x.dtype is I16:  # int48 cannot be joined, so each group is finished first
        scales = np.split(np.broadcast_to(weight_scales(weight, 0), weight.shape[0]), groups)
        weights = [part.typed(Quant("int8", scale, weight.zero)) for part, scale in zip(split(weight, groups), scales)]
        parts = zip(split(x, groups, -1), weights, _shares(bias, groups))
        return join([_convolve(*part, stride, padding, dilation, out) for part in parts], -1)
    by_channel = groups > 1 or (weight.quant is not None and len(set(weight.quant.scales.tolist())) > 1)
    return _scaled(sums, x, weight, bias, out, 0, by_channel, by_channel)


def _shares(bias: Tensor | None, groups: int) -> Sequence[Tensor | None]:
    if bias is None or bias.size == 1 or groups == 1:
        return [bias] * groups
    return (
        [Tensor(part, bias.dtype) for part in np.split(bias.data, groups)] if bias.is_constant else split(bias, groups)
    )


def conv2d(
    x: Tensor, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Padding = "VALID", dilation: Sizes = 1,
    out: Quant | None = None, activation: Activation = None, layout: str = "NHWC",
) -> Tensor:  # fmt: skip
    """Weights are OHWI. If they have fewer input channels than `x`, the convolution is grouped."""
    arguments = _checked_weight(x, weight, 4), bias, stride, padding, dilation, out
    return in_layout(lambda x: activate(_convolve(x, *arguments), activation), x, layout)


def conv3d(
    x: Tensor, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Padding = "VALID", dilation: Sizes = 1,
    out: Quant | None = None, activation: Activation = None, layout: str = "NDHWC",
) -> Tensor:  # fmt: skip
    """Weights are ODHWI."""
    arguments = _checked_weight(x, weight, 5), bias, stride, padding, dilation, out
    return in_layout(lambda x: activate(_convolve(x, *arguments), activation), x, layout)


def depthwise_conv2d(
    x: Tensor, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Padding = "VALID", dilation: Sizes = 1,
    out: Quant | None = None, activation: Activation = None, layout: str = "NHWC",
) -> Tensor:  # fmt: skip
    """Weights are (1, H, W, output channels), with any scales along axis 3."""
    weight = _checked_weight(x, weight, 4)

    def sums(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, window = _window(x, weight.shape[1:3], stride, padding, dilation)
        weight = weight.reshape(*weight.shape[1:3], x.shape[3], weight.shape[3] // x.shape[3])
        return emit_convolution("DEPTHWISE_CONV2D", x, weight, bias, **window)

    return in_layout(lambda x: activate(_scaled(sums, x, weight, as_bias(x, bias), out, 3), activation), x, layout)


def transpose_conv2d(
    x: Tensor, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Padding = "VALID", size: Sizes | None = None,
    out: Quant | None = None, activation: Activation = None, layout: str = "NHWC",
) -> Tensor:  # fmt: skip
    """Weights are OHWI. `padding` is that of the forward convolution, and `size` the output's height and width."""
    weight, strides = _checked_weight(x, weight, 4), per_axis(stride, 2, "stride")
    kernel = weight.shape[1:3]

    def layer(x: Tensor) -> Tensor:
        full = [(length - 1) * step + taps for length, step, taps in zip(x.shape[1:3], strides, kernel)]
        if size is not None:
            sizes = per_axis(size, 2, "size")
        elif isinstance(padding, str) and padding.upper() == "SAME":
            sizes = [length * step for length, step in zip(x.shape[1:3], strides)]
        else:
            sizes = [length - sum(pair) for length, pair in zip(full, padding_for(padding, full, kernel, strides))]
        out_pad, start = [], []
        for (before, _), wanted, length, taps in zip(padding_for(padding, sizes, kernel, strides), sizes, full, kernel):
            out_pad += [max(-before, 1 - taps), max(before + wanted - length, 1 - taps)]  # TOSA cuts off no more
            start.append(before + out_pad[-2])

        def sums(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            return emit_convolution("TRANSPOSE_CONV2D", x, weight, bias, out_pad=out_pad, stride=strides)

        result = activate(_scaled(sums, x, weight, as_bias(x, bias), out, 0, weights_first=True), activation)
        return crop(result, [0, *start, 0], [x.shape[0], *sizes, weight.shape[0]])

    return in_layout(layer, x, layout)
