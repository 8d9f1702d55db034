"""Convolutions and MATMUL. Every product and partial sum is rounded or checked, and padding adds no term."""

from oracle.numbers import FLOATS, fit, nearest, number, times
from oracle.tensor import Tensor, exact_quotient, operator, positions


def dot(pairs, a_zp, b_zp, acc):
    total = 0
    a_zero, b_zero = a_zp.only, b_zp.only
    for a, b in pairs:
        if acc in FLOATS:
            a, b = nearest(number(a), acc), nearest(number(b), acc)
        total = fit(total + times(a - a_zero, b - b_zero, acc), acc)
    return total


def window_counts(sizes, kernel, pad, stride, dilation):
    return [
        exact_quotient(size + pad[2 * i] + pad[2 * i + 1] - dilation[i] * (kernel[i] - 1) - 1, stride[i]) + 1
        for i, size in enumerate(sizes)
    ]


def taps(place, sizes, kernel, pad, stride, dilation):
    """The kernel positions of one window that fall on the input, each with where it falls, in row-major order."""
    for tap in positions(kernel):
        source = [place[i] * stride[i] + tap[i] * dilation[i] - pad[2 * i] for i in range(len(sizes))]
        if all(index in range(size) for index, size in zip(source, sizes)):
            yield tap, source


def _with_bias(out, shape, pairs, bias, input_zp, weight_zp, acc_type):
    def element(n, *rest):
        *place, channel = rest
        total = fit(dot(pairs(n, place, channel), input_zp, weight_zp, str(acc_type)), out)
        return fit(total + bias.at(channel if bias.shape != (1,) else 0), out)

    return Tensor.of(out, shape, element)


@operator("CONV2D", "CONV3D")
def convolution(out, x, weight, bias, input_zp, weight_zp, pad, stride, dilation, acc_type, local_bound=False):
    window = x.shape[1:-1], weight.shape[1:-1], pad, stride, dilation

    def pairs(n, place, channel):
        for tap, source in taps(place, *window):
            for c in range(x.shape[-1]):
                yield x.at(n, *source, c), weight.at(channel, *tap, c)

    shape = x.shape[0], *window_counts(*window), weight.shape[0]
    return _with_bias(out, shape, pairs, bias, input_zp, weight_zp, acc_type)


@operator("DEPTHWISE_CONV2D")
def depthwise(out, x, weight, bias, input_zp, weight_zp, pad, stride, dilation, acc_type, local_bound=False):
    window = x.shape[1:3], weight.shape[:2], pad, stride, dilation

    def pairs(n, place, channel):
        c, m = divmod(channel, weight.shape[3])
        for tap, source in taps(place, *window):
            yield x.at(n, *source, c), weight.at(*tap, c, m)

    shape = x.shape[0], *window_counts(*window), weight.shape[2] * weight.shape[3]
    return _with_bias(out, shape, pairs, bias, input_zp, weight_zp, acc_type)


@operator("TRANSPOSE_CONV2D")
def transposed(out, x, weight, bias, input_zp, weight_zp, out_pad, stride, acc_type, local_bound=False):
    sizes, kernel = x.shape[1:3], weight.shape[1:3]

    def pairs(n, place, channel):
        for tap in positions(kernel):
            (row, between_rows), (column, between_columns) = (
                divmod(place[i] - out_pad[2 * i] - tap[i], stride[i]) for i in (0, 1)
            )
            if not between_rows and not between_columns and row in range(sizes[0]) and column in range(sizes[1]):
                for c in range(x.shape[3]):
                    yield x.at(n, row, column, c), weight.at(channel, *tap, c)

    grown = [stride[i] * (sizes[i] - 1) + kernel[i] + out_pad[2 * i] + out_pad[2 * i + 1] for i in (0, 1)]
    return _with_bias(out, (x.shape[0], *grown, weight.shape[0]), pairs, bias, input_zp, weight_zp, acc_type)


@operator("MATMUL")
def matmul(out, a, b, a_zp, b_zp):
    rank = max(len(a.shape), len(b.shape))
    a, b = (Tensor(x.dtype, (1,) * (rank - len(x.shape)) + x.shape, x.values) for x in (a, b))

    def element(*position):
        *batch, row, column = position
        left, right = ([index % size for index, size in zip(batch, x.shape)] for x in (a, b))
        return dot(((a.at(*left, row, i), b.at(*right, i, column)) for i in range(a.shape[-1])), a_zp, b_zp, out)

    return Tensor.of(out, (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), element)


@operator("MATMUL_T")
def matmul_t(out, a, b, a_zp, b_zp):
    turned = Tensor.of(b.dtype, (*b.shape[:-2], *b.shape[:-3:-1]), lambda *p: b.at(*p[:-2], p[-1], p[-2]))
    return matmul(out, a, turned, a_zp, b_zp)
