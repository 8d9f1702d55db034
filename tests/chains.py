"""Random graphs of several operators, with shared intermediates: what fusion and memory reuse must get right."""

import numpy as np
from cases import Draw

from tosakit.numerics.dtypes import BF16, FP16, FP32, I8, I16, I32


def _requantize(draw, x):
    count = x.shape[-1] if draw.chance() else 1
    target = draw.pick([I8, I8, I16, I32])
    low = {I8: 26, I16: 28, I32: 34}[x.dtype] - 8 * (target is I32 and x.dtype is I8)
    multiplier = draw.rng.integers(1 << 30, 1 << 31, count) if draw.chance(0.8) else np.full(count, 1 << 30)
    zero_points = [draw.between(-128, 127) if dtype is I8 else 0 for dtype in (x.dtype, target)]
    mode = draw.pick(["SINGLE_ROUND", "DOUBLE_ROUND"])
    return draw.builder.rescale(x, target, multiplier, draw.rng.integers(low, low + 8, count), *zero_points, mode)


def _window(draw, x):
    b, channels = draw.builder, x.shape[3]
    kernel = [draw.between(1, min(3, size)) for size in x.shape[1:3]]
    pad = [draw.between(0, taps - 1) for taps in kernel for _ in "ab"]
    zero_point = draw.between(-128, 127) if x.dtype is I8 else 0
    kind = draw.between(0, 4)
    if kind == 0:
        return b.max_pool2d(x, kernel, pad=pad)
    if kind == 1:
        return b.avg_pool2d(x, kernel, pad=pad, input_zp=zero_point)
    shape = (*kernel, channels, draw.between(1, 2)) if kind == 2 else (draw.channels(), *kernel, channels)
    weights = draw.rng.integers(-128, 128, shape) if x.dtype is I8 else draw.rng.normal(0, 0.4, shape)
    if kind == 3:
        return b.transpose_conv2d(x, weights, 1, stride=(draw.between(1, 2), 1), input_zp=zero_point)
    return (b.depthwise_conv2d if kind == 2 else b.conv2d)(x, weights, 1, pad, input_zp=zero_point)


def _rearrange(draw, x):
    b, axis = draw.builder, draw.between(0, 3)
    start = [draw.between(0, size // 3) for size in x.shape]
    return draw.pick(
        [
            lambda: b.transpose(x, [0, *draw.rng.permutation([1, 2, 3])]),
            lambda: b.reverse(x, axis),
            lambda: b.slice(x, start, np.subtract(x.shape, start)),
            lambda: b.reshape(x, (1, x.shape[0] * x.shape[2], x.shape[1], -1)),
            lambda: b.concat([x, b.reverse(x, 1)], axis),
            lambda: b.pad(x, draw.rng.integers(0, 2, 8), 3),
            lambda: b.reduce_max(x, axis),
        ]
    )()


def _elementwise(draw, x, made):
    b = draw.builder
    partners = [y for y in made if y.dtype is x.dtype and all(n in (1, m) for n, m in zip(y.shape, x.shape))]
    y = draw.pick(partners)
    if x.dtype.is_float:
        unary = [b.abs, b.negate, b.floor, b.tanh, b.sigmoid, b.erf, lambda x: b.clamp(x, -1, 6)]
        unary += [lambda x: b.cast(x, FP32 if x.dtype is not FP32 else draw.pick([FP16, BF16]))]
        unary += [lambda x: b.reduce_sum(x, draw.between(0, 3))]
        binary = [b.add, b.sub, b.mul, b.minimum, lambda x, y: b.select(b.greater(x, y), y, x)]
    elif x.dtype is I32:
        unary = [b.abs, b.clz, lambda x: b.arithmetic_right_shift(x, 5, True), lambda x: b.cast(x, I8)]
        binary = [b.add, b.sub, b.maximum, b.bitwise_xor, lambda x, y: b.mul(x, y, 20)]
    else:
        table = draw.rng.integers(-128, 128, 256 if x.dtype is I8 else 513)
        unary = [b.negate, b.bitwise_not, lambda x: b.table(x, table), lambda x: b.clamp(x, -100, 90)]
        binary = [b.mul, b.bitwise_and]
    return draw.pick(unary)(x) if draw.chance() else draw.pick(binary)(x, y)


def _narrowed(draw, x):
    """Into a range that may be one value, or lie wholly on one side of 0."""
    b, ends = draw.builder, sorted(draw.pick([-128, -1, 0, 0, 1, 127, draw.between(-128, 127)]) for _ in "ab")
    if x.dtype is not I32:
        return b.clamp(x, *ends)
    return b.minimum(b.maximum(x, ends[0]), ends[1]) if draw.chance() else b.select(b.greater(x, ends[0]), x, ends[1])


def random_chain(rng, narrow=False):
    draw = Draw(rng)
    dtype = I8 if narrow else draw.pick([I8, I8, I8, FP32, FP16, BF16])
    shape = (draw.between(1, 2), draw.between(1, 20), draw.between(1, 20), draw.channels())
    made = [draw.input(draw.data(shape, dtype, summed=True), dtype) for _ in range(2)]
    for _ in range(draw.between(3, 14)):
        x = made[-1] if draw.chance(0.75) else draw.pick(made)
        if narrow and draw.chance(0.3):
            made.append(_narrowed(draw, x))
        elif x.dtype.is_int and draw.chance(0.7 if x.dtype is I32 else 0.25):
            made.append(_requantize(draw, x))
        elif x.dtype not in (I16, I32) and x.size < 50_000 and draw.chance(0.35):
            made.append(_window(draw, x))
        elif x.size < 50_000 and draw.chance(0.25):
            made.append(_rearrange(draw, x))
        else:
            made.append(_elementwise(draw, x, made))
    return draw.finish([x for x in made[2:-1] if draw.chance(0.1)] + made[-1:])
