"""Reductions along an axis, ARGMAX and pooling."""

import functools
import math

from oracle.dot_products import taps, window_counts
from oracle.numbers import FLOATS, clip, fit, larger, limits, nearest, scale, smaller, times
from oracle.tensor import Tensor, operator, replaced


def _along(out, x, axis, function):
    def element(*position):
        return function([x.at(*replaced(position, axis, i)) for i in range(x.shape[axis])])

    return Tensor.of(out, replaced(x.shape, axis, 1), element)


def _sum(values, acc):
    return functools.reduce(lambda total, value: fit(total + value, acc), values, 0)


def _extreme(pick, values, nan_mode):
    """Starting from the first value is the same as starting from the identity of `pick`."""
    return functools.reduce(lambda best, value: pick(best, value, nan_mode), values)


@operator("REDUCE_ALL")
def reduce_all(out, x, axis):
    return _along(out, x, axis, all)


@operator("REDUCE_ANY")
def reduce_any(out, x, axis):
    return _along(out, x, axis, any)


@operator("REDUCE_MAX")
def reduce_max(out, x, axis, nan_mode):
    return _along(out, x, axis, lambda values: _extreme(larger, values, nan_mode))


@operator("REDUCE_MIN")
def reduce_min(out, x, axis, nan_mode):
    return _along(out, x, axis, lambda values: _extreme(smaller, values, nan_mode))


@operator("REDUCE_PRODUCT")
def reduce_product(out, x, axis):
    return _along(out, x, axis, lambda values: functools.reduce(lambda a, b: times(a, b, out), values, 1.0))


@operator("REDUCE_SUM")
def reduce_sum(out, x, axis):
    return _along(out, x, axis, lambda values: fit(_sum(values, "fp32" if out == "bf16" else out), out))


@operator("ARGMAX")
def argmax(out, x, axis, nan_mode, pick=larger):
    def first_largest(values):
        best = _extreme(pick, values, nan_mode)
        return [math.isnan(value) if math.isnan(best) else value == best for value in values].index(True)

    return Tensor(out, replaced(x.shape, axis), _along(out, x, axis, first_largest).values)


operator("ARGMIN")(functools.partial(argmax, pick=smaller))


def _pool(out, x, kernel, stride, pad, function):
    window = x.shape[1:3], kernel, pad, stride, (1, 1)

    def element(n, row, column, c):
        return function([x.at(n, *source, c) for _, source in taps((row, column), *window)])

    return Tensor.of(out, (x.shape[0], *window_counts(*window), x.shape[3]), element)


@operator("MAX_POOL2D")
def max_pool(out, x, kernel, stride, pad, nan_mode):
    return _pool(out, x, kernel, stride, pad, lambda values: _extreme(larger, values, nan_mode))


@operator("AVG_POOL2D")
def average_pool(out, x, input_zp, output_zp, kernel, stride, pad, acc_type):
    acc = str(acc_type)

    def mean(values):
        total, count = _sum([value - input_zp.only for value in values], acc), len(values)
        if out in FLOATS:
            return nearest(nearest(total / nearest(count, acc), acc), out)
        bits = (count - 1).bit_length()
        quotient = scale(total, (2**30 + 1) * 2**bits // count, 30 + bits, wide=True)
        return clip(fit(quotient + output_zp.only, acc), *limits(out))

    return _pool(out, x, kernel, stride, pad, mean)
