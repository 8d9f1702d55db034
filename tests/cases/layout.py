"""Cases for reductions, data movement and constants."""

import math

import numpy as np

from cases.draw import NAN_MODES, maker, stored
from tosakit.numerics.dtypes import I32, I64


def _shape_and_axis(draw):
    shape = draw.shape(lowest_rank=1)
    return shape, int(np.argmax(shape)) if draw.chance() else draw.between(0, len(shape) - 1)


@maker("ARGMAX", "ARGMIN", "REDUCE_MAX", "REDUCE_MIN")
def extreme(draw, op, dtype, out=None):
    shape, axis = _shape_and_axis(draw)
    return draw.op(op, [draw.tensor(shape, dtype)], out, axis=axis, nan_mode=draw.pick(NAN_MODES))


@maker("REDUCE_ALL", "REDUCE_ANY", "REDUCE_PRODUCT", "REDUCE_SUM", "REVERSE")
def along_axis(draw, op, dtype, *_):
    shape, axis = _shape_and_axis(draw)
    values = draw.data(shape, dtype, summed=op != "REVERSE")
    if op == "REDUCE_SUM" and dtype in (I32, I64) and not (draw.risky and draw.chance()):
        # Differences of partial sums that fit. Shuffled, they keep their total but may overflow on the way.
        values = np.diff(draw.integers(shape, dtype.min // 2, dtype.max // 2), axis=axis, prepend=0)
        values = draw.rng.permuted(values, axis=axis) if draw.risky else values
    return draw.op(op, [draw.operand(values, dtype)], axis=axis)


@maker("CONCAT")
def concat(draw, op, dtype):
    shape, axis = _shape_and_axis(draw)
    lengths = [shape[axis]] + [draw.between(1, shape[axis] + 1) for _ in range(draw.between(0, 3))]
    if draw.blocks and axis == len(shape) - 1:
        lengths = [draw.channels() for _ in lengths]
    parts = [draw.tensor((*shape[:axis], length, *shape[axis + 1 :]), dtype) for length in lengths]
    return draw.builder.concat(parts + parts[:1] * draw.chance(0.2), axis)


@maker("PAD")
def pad(draw, op, dtype):
    shape = draw.shape(lowest_rank=1)
    padding = [draw.between(1, 3) * draw.chance(min(0.6, 1.2 / len(shape))) for _ in range(2 * len(shape))]
    return draw.builder.pad(draw.tensor(shape, dtype), padding, draw.parameter(draw.data((1,), dtype), dtype))


def refactored(draw, size):
    """A random shape of `size` elements."""
    if draw.blocks:
        size //= 32
    dims = []
    for _ in range(draw.between(int(size > 1 or draw.blocks), 6)):
        dims.append(math.gcd(size // math.prod(dims), draw.between(1, 12)))
    if dims:
        dims[draw.between(0, len(dims) - 1)] *= size // math.prod(dims)
    return [*dims[:-1], 32 * dims[-1]] if draw.blocks else dims


@maker("RESHAPE")
def reshape(draw, op, dtype):
    x = draw.tensor(draw.shape(), dtype)
    return draw.op(op, [x, draw.builder.const_shape(refactored(draw, x.size))])


@maker("CONST_SHAPE")
def const_shape(draw, op, _):
    """A shape cannot be an output, so it is seen through what it does."""
    return reshape(draw, "RESHAPE", I32)


@maker("CONST")
def const(draw, op, dtype):
    return draw.builder.const(stored(draw.data(draw.shape(), dtype), dtype), dtype)


@maker("SLICE")
def window(draw, op, dtype):
    shape = draw.shape(lowest_rank=1)
    size = [length if draw.chance(0.4) else draw.between(1, length) for length in shape]
    start = [draw.between(0, length - kept) for length, kept in zip(shape, size)]
    if draw.blocks:
        start[-1], size[-1] = draw.pick([(0, shape[-1]), (shape[-1] - 32, 32)])
    return draw.builder.slice(draw.tensor(shape, dtype), start, size)


@maker("TILE")
def tile(draw, op, dtype):
    shape = draw.shape(lowest_rank=1)
    multiples = [draw.between(2, 3) if draw.chance(min(0.8, 1.5 / len(shape))) else 1 for _ in shape]
    return draw.builder.tile(draw.tensor(shape, dtype), multiples)


@maker("TRANSPOSE")
def transpose(draw, op, dtype):
    shape = draw.shape(lowest_rank=1)
    perms = [*draw.rng.permutation(len(shape) - draw.blocks), *[len(shape) - 1] * draw.blocks]
    return draw.builder.transpose(draw.tensor(shape, dtype), perms)


@maker("GATHER", "SCATTER")
def indexed(draw, op, dtype, index_type):
    batch, rows, channels = shape = draw.grown([draw.between(1, 3), draw.between(1, 6), draw.channels()], [1])
    if op == "GATHER":
        indices = draw.integers((batch, draw.between(1, rows + 2)), 0, rows - 1)
    else:
        indices = draw.rng.permuted(np.tile(np.arange(rows), (batch, 1)), axis=1)[:, : draw.between(1, rows)]
    if draw.risky:
        repeats = indices.ravel().tolist()[:2] * 3 if op == "SCATTER" else []
        indices = draw.sprinkle(indices, [-1, rows, index_type.min, index_type.max, *repeats])
    operands = [draw.tensor(tuple(shape), dtype), draw.operand(indices, index_type, 0.5)]
    if op == "SCATTER":
        operands.append(draw.tensor((*indices.shape, channels), dtype))
    return draw.op(op, operands)
