"""Padding as frameworks state it, and the pools."""

import math
from collections.abc import Sequence

import numpy as np

from tosakit.errors import InputError
from tosakit.layers.dot_products import emit_convolution
from tosakit.layers.movement import Ints, Pairs, crop, in_layout, pad
from tosakit.layers.scaling import Activation, activate, centred, requantize
from tosakit.layers.tensor import Quant, Tensor, affordable, emit, held, one_of, select, truncated_quotient
from tosakit.numerics.dtypes import FP32, I8, I16, I32

Padding = str | Pairs
Sizes = int | Ints

_LARGEST_INT16_AVERAGE = 4096  # beyond this many elements AVG_POOL2D's 30-bit reciprocal misrounds


def per_axis(sizes: Sizes, count: int, what: str) -> list[int]:
    found = [int(size) for size in sizes] if isinstance(sizes, Sequence | np.ndarray) else [int(sizes)] * count
    if len(found) != count or min(found) < 1:
        raise InputError(f"{what} is {found}; expected {count} sizes of 1 or more")
    return found


def padding_for(padding: Padding, sizes: Ints, extents: Ints, strides: Ints) -> list[tuple[int, int]]:
    """(before, after) for each axis. SAME puts an odd element after."""
    if not isinstance(padding, str):
        if len(padding) != len(sizes):
            raise InputError(f"padding is {padding}; expected (before, after) for {len(sizes)} axes")
        return [(int(before), int(after)) for before, after in padding]
    one_of(padding := padding.upper(), "padding", "SAME", "VALID")
    totals = [
        max((size - 1) // stride * stride + extent - size, 0) for size, extent, stride in zip(sizes, extents, strides)
    ]
    return [(total // 2, total - total // 2) if padding == "SAME" else (0, 0) for total in totals]


def fitted(x: Tensor, padding: Padding, extents: Ints, strides: Ints) -> tuple[Tensor, list[int]]:
    """The input and TOSA's `pad`, less the rows that no window covers, which TOSA forbids."""
    if x.rank != len(extents) + 2:
        raise InputError(f"the input has shape {list(x.shape)}; expected rank {len(extents) + 2}")
    kept, pads, sizes = [], [], x.shape[1:-1]
    for size, extent, stride, (before, after) in zip(
        sizes, extents, strides, padding_for(padding, sizes, extents, strides)
    ):
        after -= max(before + size + after - extent, 0) % stride
        kept.append(max(size + min(after, 0), 1))
        pads += [before, max(after, 0)]
    return crop(x, [0] * x.rank, [x.shape[0], *kept, x.shape[-1]]), pads


def _pooled(x: Tensor, out: Quant | None, activation: Activation) -> Tensor:
    return activate(requantize(x, out) if out else x, activation)


def max_pool2d(
    x: Tensor, kernel: Sizes, stride: Sizes = 1, padding: Padding = "VALID", out: Quant | None = None,
    activation: Activation = None, layout: str = "NHWC",
) -> Tensor:  # fmt: skip
    window = {"kernel": per_axis(kernel, 2, "kernel"), "stride": per_axis(stride, 2, "stride")}

    def layer(x: Tensor) -> Tensor:
        x, pads = fitted(x, padding, *window.values())
        result = emit("MAX_POOL2D", x, out=None, pad=pads, nan_mode="PROPAGATE", **window)
        return _pooled(result.typed(x.type), out, activation)

    return in_layout(layer, x, layout)


def avg_pool2d(
    x: Tensor, kernel: Sizes, stride: Sizes = 1, padding: Padding = "VALID", out: Quant | None = None,
    activation: Activation = None, layout: str = "NHWC", count_padding: bool = False,
) -> Tensor:  # fmt: skip
    """Codes are averaged as they stand, with ties away from code 0. `count_padding` takes the padding for real 0s."""
    kernel, stride = per_axis(kernel, 2, "kernel"), per_axis(stride, 2, "stride")

    def layer(x: Tensor) -> Tensor:
        x, pads = fitted(x, padding, kernel, stride)
        if count_padding:
            x, pads = pad(x, [(0, 0), pads[:2], pads[2:], (0, 0)]), [0] * 4
        if x.dtype is I16 and math.prod(kernel) > _LARGEST_INT16_AVERAGE:
            result = _divided_sums(x, kernel, stride, pads)
        else:
            zero, acc = held([-128 * x.unsigned], x.dtype), FP32 if x.dtype.is_float else I32
            result = emit("AVG_POOL2D", x, zero, zero, kernel=kernel, stride=stride, pad=pads, acc_type=acc)
        return _pooled(result.typed(x.type), out, activation)

    return in_layout(layer, x, layout)


def _divided_sums(x: Tensor, kernel: Ints, stride: Ints, pads: Ints) -> Tensor:
    affordable(max(math.prod(kernel) * x.shape[3], math.prod(x.shape[1:3])))

    def sums(x: Tensor) -> Tensor:
        ones = held(np.ones((*kernel, x.shape[3], 1), np.int8), I8)
        return centred(emit_convolution("DEPTHWISE_CONV2D", x, ones, None, pad=pads, stride=stride, dilation=[1, 1]))

    total, count = sums(x.typed(I16)), sums(held(np.ones((1, *x.shape[1:3], 1), np.int8), I8))
    return truncated_quotient(total + select(total < 0, -(count >> 1), count >> 1), count).to(I16)
