"""Reductions over any set of axes. `axes` of None means all."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tosakit.errors import Unsupported
from tosakit.layers.arithmetic import is_scaled, plain
from tosakit.layers.movement import join, narrow, transpose, unstack
from tosakit.layers.scaling import apply_multiplier, centred, multiplier_of, ratio, saturate, short_multiplier
from tosakit.layers.tensor import Quant, Tensor, axis_of, emit, multiply, truncated_quotient
from tosakit.numerics.dtypes import FP32, I8, I32

Axes = int | Sequence[int] | None

_LONGEST_QUANTIZED_PRODUCT = 4096  # each factor is an operator


def _reduce(along_rows: Callable[[Tensor], Tensor], x: Tensor, axes: Axes, keep_dims: bool) -> Tensor:
    """Gathers the axes into one, in their order, and calls a reduction of axis 1 of three."""
    chosen = sorted({axis_of(axis, x.rank) for axis in (range(x.rank) if axes is None else np.ravel(axes))})
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keep_dims or axis not in chosen]
    first, count = min(chosen, default=0), math.prod(x.shape[axis] for axis in chosen)
    x = transpose(x, [*range(first), *chosen, *(axis for axis in range(first, x.rank) if axis not in chosen)])
    return along_rows(x.reshape(math.prod(x.shape[:first]), count, -1)).reshape(*shape)


def _sum(x: Tensor) -> Tensor:
    return emit("REDUCE_SUM", x, axis=1)


def _scaled_sum(x: Tensor, out: Quant | None, count: int) -> Tensor:
    out = out or x.quant
    assert out
    multiplier, shift = multiplier_of(ratio(x, out))
    extra = min(count.bit_length() - 1, 62 - int(shift[0]))
    bound = min(x.shape[1] << x.dtype.bits, I32.max)
    return apply_multiplier(_sum(centred(x)), (multiplier << extra) // count, shift + extra, out, bound)


def reduce_sum(x: Tensor, axes: Axes = None, keep_dims: bool = False, out: Quant | None = None) -> Tensor:
    return _reduce(lambda x: _scaled_sum(x, out, 1) if is_scaled(x) else plain(_sum, x), x, axes, keep_dims)


def mean(x: Tensor, axes: Axes = None, keep_dims: bool = False, out: Quant | None = None) -> Tensor:
    """Of plain integers, truncated."""

    def along_rows(x: Tensor) -> Tensor:
        count = x.shape[1]
        if x.dtype.is_float:
            return (_sum(x.to(FP32)) * (1 / count)).to(x.dtype)
        if is_scaled(x):
            return _scaled_sum(x, out, count)
        return plain(lambda x: _whole_mean(x, count), x)

    return _reduce(along_rows, x, axes, keep_dims)


def _whole_mean(x: Tensor, count: int) -> Tensor:
    """Quotients and remainders are summed apart, as the sum itself may not fit int32."""
    shares = truncated_quotient(x, count)
    rest = _sum(x - shares * count)
    carry = truncated_quotient(rest, count)
    whole, rest = _sum(shares) + carry, rest - carry * count
    return whole + ((whole < 0) & (rest > 0)).to(I32) - ((whole > 0) & (rest < 0)).to(I32)


def _whole_product(x: Tensor) -> Tensor:
    while x.shape[1] > 1:
        half = x.shape[1] // 2
        x = join([narrow(x, 1, 0, half) * narrow(x, 1, half, half), narrow(x, 1, 2 * half, x.shape[1] % 2)], 1)
    return x


def reduce_product(x: Tensor, axes: Axes = None, keep_dims: bool = False, out: Quant | None = None) -> Tensor:
    def along_rows(x: Tensor) -> Tensor:
        if not (kind := out or x.quant) or not is_scaled(x):
            return emit("REDUCE_PRODUCT", x, axis=1) if x.dtype.is_float else plain(_whole_product, x)
        if x.shape[1] > _LONGEST_QUANTIZED_PRODUCT:
            raise Unsupported(f"a quantized product of {x.shape[1]} factors; the most is {_LONGEST_QUANTIZED_PRODUCT}")
        multiplier, shift = multiplier_of(float(x.step) / float(kind.step) ** (1 / x.shape[1]))
        short, values = int(short_multiplier(multiplier[0])), centred(x)
        result = narrow(values, 1, 0, 1).reshape(x.shape[0], -1)
        for factor in itertools.chain(unstack(values * short, 1)[1:], [short]):
            result = multiply(result, factor, int(shift[0]) - 16)
        return saturate(result, kind)

    return _reduce(along_rows, x, axes, keep_dims)


def _selecting(op: str, **attributes: str) -> Callable[..., Tensor]:
    def layer(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
        return _reduce(lambda x: emit(op, x, out=None, axis=1, **attributes).typed(x.type), x, axes, keep_dims)

    return layer


reduce_max = _selecting("REDUCE_MAX", nan_mode="PROPAGATE")
reduce_min = _selecting("REDUCE_MIN", nan_mode="PROPAGATE")
reduce_all = _selecting("REDUCE_ALL")
reduce_any = _selecting("REDUCE_ANY")


def argmax(x: Tensor, axis: int = -1) -> Tensor:
    """The int32 position of the first largest element."""
    if x.dtype is I32:  # which TOSA 1.0's ARGMAX does not take
        x = x.equals(reduce_max(x, axis, keep_dims=True))
    return emit("ARGMAX", x.to(I8) if x.dtype.kind == "bool" else x, axis=axis_of(axis, x.rank), nan_mode="IGNORE")


def argmin(x: Tensor, axis: int = -1) -> Tensor:
    return argmax(-x if x.dtype.is_float else ~x, axis)
