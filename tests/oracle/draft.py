"""The operators of TOSA 1.1 that have no like in 1.0, or take as operands what it has as attributes."""

import math
from fractions import Fraction

from oracle.dot_products import taps, window_counts
from oracle.numbers import block_of, nearest, require, times
from oracle.reductions import average_pool, max_pool
from oracle.tensor import Tensor, operator


@operator("MAX_POOL2D_ADAPTIVE")
def adaptive_max_pool(out, x, kernel, stride, pad, nan_mode):
    return max_pool(out, x, kernel.values, stride.values, pad.values, nan_mode)


@operator("AVG_POOL2D_ADAPTIVE")
def adaptive_average_pool(out, x, input_zp, output_zp, kernel, stride, pad, acc_type):
    return average_pool(out, x, input_zp, output_zp, kernel.values, stride.values, pad.values, acc_type)


@operator("ROW_GATHER", "ROW_GATHER_BLOCK_SCALED")
def row_gather(out, *operands, block_size=1):
    *tensors, indices, count = operands
    (batch, width), rows = indices.shape, count.only
    require(all(k >= 0 and k + rows <= tensors[0].shape[1] for k in indices.values), "index out of range")

    def gathered(x):
        shape = batch, width * rows, x.shape[2]
        return Tensor.of(x.dtype, shape, lambda n, w, c: x.at(n, indices.at(n, w // rows) + w % rows, c))

    return list(map(gathered, tensors))


@operator("RESHAPE_BLOCK_SCALED")
def reshape(out, x, *rest, block_size):
    shape = tuple(rest[-1].values)
    return [
        Tensor(out, shape, x.values),
        *(Tensor(s.dtype, (*shape[:-1], shape[-1] // 32), s.values) for s in rest[:-1]),
    ]


@operator("CAST_TO_BLOCK_SCALED")
def to_blocks(out, x, block_size):
    made = [block_of(x.values[i : i + block_size], out) for i in range(0, len(x.values), block_size)]
    scales = Tensor("fp8ue8m0", (*x.shape[:-1], x.shape[-1] // block_size), [scale for _, scale in made])
    return [Tensor(out, x.shape, [element for elements, _ in made for element in elements]), scales]


@operator("CAST_FROM_BLOCK_SCALED")
def from_blocks(out, x, scales, block_size):
    products = [times(value, scales.values[i // block_size], "fp32") for i, value in enumerate(x.values)]
    return Tensor(out, x.shape, [nearest(product, out) for product in products])


def _scaled_sum(a, a_scales, b, b_scales, places):
    """`places` pairs a row of `a` with one of `b`."""
    total = 0.0
    for left, right in places:
        for block in range(a_scales.shape[-1]):
            part = 0.0
            for c in range(32 * block, 32 * block + 32):
                part = nearest(part + times(a.at(*left, c), b.at(*right, c), "fp32"), "fp32")
            scale = times(a_scales.at(*left, block), b_scales.at(*right, block), "fp32")
            total = nearest(total + times(part, scale, "fp32"), "fp32")
    return total


@operator("MATMUL_T_BLOCK_SCALED")
def matmul(out, a, a_scales, b, b_scales, block_size):
    def element(n, row, column):
        return _scaled_sum(a, a_scales, b, b_scales, [((n, row), (n % b.shape[0], column))])

    return Tensor.of(out, (*a.shape[:2], b.shape[1]), element)


@operator("CONV2D_BLOCK_SCALED")
def convolution(out, x, x_scales, weight, weight_scales, bias, pad, stride, dilation, block_size):
    window = x.shape[1:3], weight.shape[1:3], pad.values, stride.values, dilation.values

    def element(n, row, column, channel):
        places = [((n, *source), (channel, *tap)) for tap, source in taps((row, column), *window)]
        return nearest(_scaled_sum(x, x_scales, weight, weight_scales, places) + bias.at(channel % bias.shape[0]), out)

    return Tensor.of(out, (x.shape[0], *window_counts(*window), weight.shape[0]), element)


def _shape(sizes):
    sizes = list(sizes)
    return Tensor("shape", (len(sizes),), sizes)


def _sizewise(function):
    return lambda out, *shapes: _shape(map(function, *(shape.values for shape in shapes)))


for _name, _function in {
    "ADD": lambda a, b: a + b,
    "SUB": lambda a, b: a - b,
    "MUL": lambda a, b: a * b,
    "MAX": max,
    "MIN": min,
    "MOD": lambda a, b: a - b * int(Fraction(a, b)),
    "DIV_CEIL": lambda a, b: math.ceil(Fraction(a, b)),
    "DIV_FLOOR": lambda a, b: math.floor(Fraction(a, b)),
    "EXP2": lambda a: 2**a,
    "LOG2_CEIL": lambda a: math.ceil(math.log2(a)),
    "LOG2_FLOOR": lambda a: math.floor(math.log2(a)),
}.items():
    operator(f"{_name}_SHAPE")(_sizewise(_function))

operator("DIM")(lambda out, x, axis: _shape([x.shape[axis]]))
operator("CONCAT_SHAPE")(lambda out, *parts: _shape(size for part in parts for size in part.values))
operator("SLICE_SHAPE")(lambda out, x, start, size: _shape(x.values[start.only :][: size.only]))
operator("ASSERT_EQUAL_SHAPE")(lambda out, a, b, allow_broadcast: [])
