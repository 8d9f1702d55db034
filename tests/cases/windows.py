"""Cases for convolutions, MATMUL, pooling, the Fourier transforms and RESIZE."""

import math

import numpy as np

from cases.draw import NAN_MODES, maker


def _widths(draw):
    """Input and output channels. Small cases make only one of them wide, to keep the oracle quick."""
    wide = [draw.channels(), draw.channels()]
    if draw.scale < 10:
        wide[draw.blocks or draw.between(0, 1)] = draw.between(1, 3)
    return wide


def _geometry(draw, axes, channels, work, pooling=False):
    """The input's shape, the kernel and the attributes of a sliding window that costs `work` for each tap."""
    batch = draw.pick([1, 1, 2, 3])
    kernel = [draw.pick([1, 2, 3, 3, draw.between(1, 5)]) for _ in range(axes)]
    counts = [draw.between(1, 4) for _ in range(axes)]
    while draw.scale < 10 and batch * math.prod(kernel + counts) * work > 1500 * draw.scale:
        sizes = draw.pick([kernel, counts])
        axis = draw.between(0, axes - 1)
        sizes[axis] = max(sizes[axis] - 1, 1)
    stride = [draw.pick([1, 1, 2, 3]) for _ in range(axes)]
    dilation = [1 if pooling else draw.pick([1, 1, 2, 3]) for _ in range(axes)]
    counts = draw.grown([*counts, batch * channels * math.prod(stride)], range(axes))[:axes]
    padded = draw.chance(0.75)
    sizes, pad = [], []
    for taps, count, step, gap in zip(kernel, counts, stride, dilation):
        span = (count - 1) * step + (taps - 1) * gap + 1
        most = 0 if not padded else taps - 1 if pooling else (taps - 1) * gap + draw.pick([0, 0, 2])
        before = draw.between(0, min(most, span - 1))
        after = draw.between(0, min(most, span - 1 - before))
        pad += [before, after] if draw.chance() else [after, before]
        sizes.append(span - before - after)
    attributes = {"pad": pad, "stride": stride} | ({} if pooling else {"dilation": dilation})
    return (batch, *sizes, channels), kernel, attributes


def _convolve(draw, op, shape, weight_shape, outputs, types, attributes):
    source, weight, out, acc = types
    bias = draw.data((1 if draw.chance(0.25) else outputs,), out, summed=True)
    if out.is_int:
        bias = draw.sprinkle(bias, [out.min, out.max], 0.7) if draw.risky else bias >> 1
    operands = [draw.tensor(shape, source, summed=True)]
    operands += [draw.parameter(draw.data(weight_shape, weight, summed=True), weight), draw.parameter(bias, out)]
    operands += [draw.zero_point(source), draw.zero_point(weight)]
    return draw.op(op, operands, out, acc_type=acc, local_bound=draw.chance(), **attributes)


@maker("CONV2D", "CONV3D")
def convolution(draw, op, *types):
    inputs, outputs = _widths(draw)
    shape, kernel, attributes = _geometry(draw, 2 if op == "CONV2D" else 3, inputs, inputs * outputs)
    return _convolve(draw, op, shape, (outputs, *kernel, inputs), outputs, types, attributes)


@maker("DEPTHWISE_CONV2D")
def depthwise(draw, op, *types):
    channels, multiplier = draw.channels(), draw.pick([1, 1, 2, 3])
    if draw.chance(0.15):
        channels, multiplier = multiplier, channels
    shape, kernel, attributes = _geometry(draw, 2, channels, 2 * channels * multiplier)
    return _convolve(draw, op, shape, (*kernel, channels, multiplier), channels * multiplier, types, attributes)


@maker("TRANSPOSE_CONV2D")
def transposed(draw, op, *types):
    inputs, outputs = _widths(draw)
    most = 2 if draw.scale < 10 and inputs * outputs > 16 else 4
    shape = draw.grown([draw.pick([1, 1, 2]), draw.between(1, most), draw.between(1, most), inputs], (1, 2))
    kernel, stride = ([draw.between(1, limit) for _ in range(2)] for limit in (most + 1, 3))
    out_pad = []
    for size, taps, step in zip(shape[1:3], kernel, stride):
        full = (size - 1) * step + taps
        before = draw.between(1 - taps, 2) if draw.chance(0.7) else 0
        out_pad += [before, draw.between(max(1 - taps, 1 - full - before), 2) if draw.chance(0.7) else 0]
    attributes = {"out_pad": out_pad, "stride": stride}
    return _convolve(draw, op, tuple(shape), (outputs, *kernel, inputs), outputs, types, attributes)


@maker("MATMUL", "MATMUL_T")
def matmul(draw, op, left, right, out):
    depth, columns = _widths(draw)
    batch, rows, _ = draw.grown([draw.between(1, 3), draw.between(1, 9), max(depth, columns)], [1])
    batches = [(batch,)] * 2
    if draw.builder.graph.version.series >= (1, 1):
        batches = draw.pick(
            [batches, [(batch,), (1,)], [(2, batch), ()], [(), ()], [(), (2,)], [(2, 1), (1, 1, batch)]]
        )
    matrix = (depth, columns) if op == "MATMUL" else (columns, depth)
    a = draw.tensor((*batches[0], rows, depth), left, summed=True)
    b = draw.data((*batches[1], *matrix), right, summed=True)
    return draw.op(op, [a, draw.operand(b, right, 0.5), draw.zero_point(left), draw.zero_point(right)], out)


@maker("AVG_POOL2D", "MAX_POOL2D", "AVG_POOL2D_ADAPTIVE", "MAX_POOL2D_ADAPTIVE")
def pool(draw, op, dtype, acc=None):
    channels = draw.channels()
    shape, kernel, attributes = _geometry(draw, 2, channels, 2 * channels, pooling=True)
    x = draw.tensor(shape, dtype, summed=acc is not None)
    attributes["kernel"] = kernel
    window = [draw.builder.const_shape(attributes.pop(name)) for name in ("kernel", "stride", "pad") if "ADAPT" in op]
    if acc is None:
        return draw.op(op, [x, *window], nan_mode=draw.pick(NAN_MODES), **attributes)
    return draw.op(op, [x, draw.zero_point(dtype), draw.zero_point(dtype), *window], acc_type=acc, **attributes)


@maker("CONV2D_BLOCK_SCALED")
def scaled_convolution(draw, op, dtype, _, out):
    inputs, outputs = _widths(draw)
    shape, kernel, attributes = _geometry(draw, 2, inputs, inputs * outputs)
    operands = [*draw.scaled(shape, dtype), *draw.scaled((outputs, *kernel, inputs), dtype)]
    operands.append(draw.tensor((draw.pick([1, outputs]),), out, summed=True))
    window = [draw.builder.const_shape(attributes[name]) for name in ("pad", "stride", "dilation")]
    return draw.op(op, operands + window, block_size=32)


@maker("FFT2D", "RFFT2D")
def fourier(draw, op, dtype):
    bits = draw.between(0, 5) if draw.scale < 10 else (24 * draw.scale).bit_length() - 1
    height = draw.between(max(0, bits - 10), min(bits, 10))
    shape = draw.between(1, 3), 1 << height, 1 << (bits - height)
    parts = [draw.data(shape, dtype, summed=True) for _ in range(2 if op == "FFT2D" else 1)]
    if draw.scale >= 10:  # each NaN or infinity costs a pass over the whole output
        parts = [np.where(np.isfinite(part), part, 1.0) for part in parts]
    attributes = {"inverse": draw.chance()} if op == "FFT2D" else {}
    return draw.op(op, [draw.operand(part, dtype) for part in parts], local_bound=draw.chance(), **attributes)


def _resize_axis(draw, size):
    """Numerator, denominator, offset and border."""
    while True:
        n = draw.pick([1, 2, 3, 4, 6, 8, 2048, draw.between(1, 64), draw.between(1, 2048)])
        d = draw.between(max(1, n // 4), 2 * n) if draw.chance(0.9) else draw.between(n, 16 * n - 1)
        offset = draw.pick([0, -n, draw.between(-n, n), draw.between(-n, n), draw.between(-n, 16 * n - 1)])
        last = ((size - 1) * n + n - 1 - offset) // d - draw.pick([0, 0, 1, 2])
        border = last * d + offset - (size - 1) * n
        if 0 <= last < 16383 and border >= -16 * n:
            return n, d, offset, border


@maker("RESIZE")
def resize(draw, op, source, out):
    channels = draw.channels()
    most = 2 if draw.scale < 10 and channels > 9 else 5
    shape = draw.grown([draw.pick([1, 1, 2]), draw.between(1, most), draw.between(1, most), channels], (1, 2))
    y, x = (_resize_axis(draw, size) for size in shape[1:3])
    bilinear = draw.chance(0.65 * (not draw.blocks)) if source.is_float else out is not source
    image = draw.tensor(tuple(shape), source, summed=bilinear)
    return draw.builder.resize(image, y[:2] + x[:2], (y[2], x[2]), (y[3], x[3]), "BILINEAR" if bilinear else "NEAREST")
