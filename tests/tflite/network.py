import math

import numpy as np

from tflite.cases import case
from tflite.making import type_number


def symmetric(weights, wanted=True):
    return weights.clip(-127) if wanted and weights.dtype.kind != "u" else weights


def weighted(m, dtype, x_shape, shape, axis, hybrid=True, int4=True, needs_bias=False, wide_only=False):
    """An input, weights and a bias of the given flavour, the output's quantization, and options."""
    channels, fields = shape[axis], {}
    quant = m.quant(dtype)
    x = m.input(dtype, x_shape, quant)
    if dtype == "float32" and not (hybrid and m.flag()):
        weight = m.operand(m.random(dtype, shape), dtype)
        return [x, weight, m.const(m.random(dtype, channels), dtype) if needs_bias or m.flag() else -1], None, fields
    weight_type = "uint8" if dtype == "uint8" else "int8"
    scale, zero = m.quant(weight_type, 1)
    if dtype != "uint8":
        zero = 0
        scale = np.float32(scale * m.rng.uniform(0.3, 1, channels)) if m.flag() else scale
    data = symmetric(m.random(weight_type, shape))
    if int4 and dtype in ("int8", "int16") and m.size(0, 4) == 0:
        scale *= 16
        weight = m.tensor("int4", shape, (scale, zero, axis), m.random("uint8", (data.size + 1) // 2))
    else:
        weight = m.const(data, weight_type, (scale, zero, axis))
    if dtype == "float32":
        return [x, weight, m.const(m.random(dtype, channels), dtype)], None, fields
    bias_type = "int64" if dtype == "int16" and (wide_only or m.flag()) else "int32"
    if dtype == "int16" and not wide_only:
        fields["quantized_bias_type"] = type_number(bias_type)
    limit = 1 << (np.iinfo(dtype).bits + m.pick(6, 6, 6, 18 if bias_type == "int64" else 6))
    bias = m.const(m.rng.integers(-limit, limit, channels), bias_type, (quant[0] * scale, 0))
    span = 4 * math.sqrt(math.prod(shape) / channels) * m.pick(1, 1, 1, 0.01 if dtype != "int16" else 0.1)
    return [x, weight, bias if needs_bias or m.flag() else -1], m.quant(dtype, span * max(limit >> 25, 1)), fields


def window(m, axes="hw", dilated=True):
    fields = {"padding": m.size(0, 1), "fused_activation_function": m.pick(0, 0, 1, 2, 3)}
    for axis in axes:
        fields[f"stride_{axis}"] = m.size(1, 3)
        if dilated:
            fields[f"dilation_{axis}_factor"] = m.pick(1, 1, 2)
    return fields


@case("CONV_2D")
def conv(m, name, dtype):
    groups, depth = m.pick(1, 1, 1, 2), m.size()
    x_shape = [m.size(1, 2), m.size(7, 12), m.size(7, 12), groups * depth]
    shape = [groups * m.size(2, 4), m.size(1, 4), m.size(1, 4), depth]
    inputs, out, fields = weighted(m, dtype, x_shape, shape, 0, hybrid=groups == 1, needs_bias=True)
    m.op(name, inputs, m.output(dtype, out), "Conv2D", **window(m), **fields)


@case("DEPTHWISE_CONV_2D")
def depthwise(m, name, dtype):
    depth, multiplier, hybrid = m.size(2, 5), m.size(1, 3), dtype == "float32"
    x_shape, shape = (
        [m.size(1, 2), m.size(7, 12), m.size(7, 12), depth],
        [1, m.size(1, 4), m.size(1, 4), depth * multiplier],
    )
    inputs, out, _ = weighted(m, dtype, x_shape, shape, 3, int4=dtype == "int8", needs_bias=True, wide_only=True)
    if hybrid and (quant := m.graph.tensors[inputs[1]].quantization):  # that kernel wants a scale for each channel
        quant.scale, quant.zeroPoint = np.broadcast_to(quant.scale, shape[3]).tolist(), [0] * shape[3]
    m.op(name, inputs, m.output(dtype, out), "DepthwiseConv2D", depth_multiplier=multiplier, **window(m))


@case("CONV_3D")
def conv3d(m, name, dtype):
    depth = m.size(1, 3)
    shape = [m.size(1, 3), m.size(1, 3), m.size(1, 3), depth, m.size()]
    inputs, _, _ = weighted(m, dtype, [m.size(1, 2), 5, m.size(5, 7), 6, depth], shape, 4, hybrid=False)
    m.op(name, inputs, m.output(dtype), "Conv3D", **window(m, "dhw"))


@case("TRANSPOSE_CONV")
def transpose_conv(m, name, dtype):
    fields, depth, batch = window(m, dilated=False), m.size(), m.size(1, 2)
    size, kernel = [m.size(4, 11), m.size(4, 11)], [m.size(1, 4), m.size(1, 4)]
    strides = fields["stride_h"], fields["stride_w"]
    x_size = [(o - (k if fields["padding"] else 1)) // s + 1 for o, k, s in zip(size, kernel, strides)]
    shape = [m.size(2, 5), *kernel, depth]
    (x, weight, bias), out, more = weighted(
        m, dtype, [batch, *x_size, depth], shape, 0, int4=False, needs_bias=m.flag()
    )
    if dtype == "float32" and (quant := m.graph.tensors[weight].quantization):
        quant.scale, quant.zeroPoint = np.broadcast_to(quant.scale, shape[0]).tolist(), [0] * shape[0]
    result = [batch, *size, shape[0]]
    inputs = [m.operand(result, "int32"), weight, x, bias][: 4 - (bias == -1)]
    m.op(name, inputs, m.output(dtype, out, result), "TransposeConv", **fields, **more)


@case("FULLY_CONNECTED")
def fully_connected(m, name, dtype):
    depth = m.pick(m.size(), m.size(20, 70), 300)
    inputs, out, fields = weighted(m, dtype, [*m.shape(1, 3, 7), depth], [m.size(2, 30), depth], 0)
    fields |= {"keep_num_dims": m.flag(), "asymmetric_quantize_inputs": m.flag()}
    m.op(name, inputs, m.output(dtype, out), "FullyConnected", fused_activation_function=m.size(0, 3), **fields)


@case("BATCH_MATMUL")
def batch_matmul(m, name, dtype):
    batch, (rows, depth, columns) = m.shape(0, 3, 3), m.shape(3, 3, 12)
    adj_x, adj_y = m.flag(), m.flag()
    a, b = ([m.pick(size, 1) for size in batch][m.size(0, 1) :] for _ in range(2))
    a, b = [*a, *[rows, depth][:: 1 - 2 * adj_x]], [*b, *[depth, columns][:: 1 - 2 * adj_y]]
    b_type, out_type = m.pick(dtype, dtype, "int8"), m.pick(dtype, dtype, "int32" if dtype == "int8" else dtype)
    quant = m.quant(b_type, 2) if b_type == dtype else (0.01, 0)
    if (dtype, b_type) == ("float32", "int8"):  # with more batch axes, LiteRT takes some rows' scales for others'
        a, b = a[-3:], b[-2:]
    a_quant, quant = ((0.1, 0), (0.01, 0)) if out_type == "int32" else (m.quant(dtype), quant)
    inputs = [m.input(dtype, a, a_quant), m.operand(symmetric(m.random(b_type, b), b_type != dtype), b_type, quant)]
    fields = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": m.flag()}
    m.op(name, inputs, m.output(out_type, m.quant(out_type, 30)), "BatchMatMul", **fields)


@case("MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D")
def pool(m, name, dtype):
    quant, large = m.quant(dtype), m.size(0, 4) == 0
    size, kernel = (
        [m.size(90, 99) for _ in "hw"] if large else [m.size(*span) for _ in "hw"] for span in ((5, 12), (1, 5))
    )
    kernel = [length - 2 for length in size] if large else kernel
    fields = window(m, dilated=False) | {"filter_height": kernel[0], "filter_width": kernel[1]}
    fields |= {"stride_h": 40, "stride_w": 50} if large else {}
    m.op(name, [m.input(dtype, [m.size(1, 2), *size, m.size(1, 3)], quant)], m.output(dtype, quant), "Pool2D", **fields)


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(m, name, dtype):
    size, quant = [m.pick(1, m.size(2, 9), m.size(10, 70)) for _ in "hw"], m.quant(dtype)
    result = [m.pick(1, 2 * length, 4 * length - 3, m.size(2, 9), m.size(10, 70)) for length in size]
    result = [min(count, 32 * length) for count, length in zip(result, size)]  # or LiteRT may read past the input
    aligned, half = m.pick((0, 0), (0, 1), (1, 0), (1, 1) if "NEAREST" in name else (0, 1))
    inputs = [m.input(dtype, [m.size(1, 2), *size, m.size(1, 3)], quant), m.const(result)]
    options = "ResizeBilinear" if "BILINEAR" in name else "ResizeNearestNeighbor"
    m.op(name, inputs, m.output(dtype, quant), options, align_corners=aligned, half_pixel_centers=half)


def rows(m, dtype):
    return m.input(dtype, [*m.shape(0, 3, 7), m.pick(1, 2, 10, 10, 100)], m.quant(dtype, m.pick(1, 8, 40, 200)))


@case("SOFTMAX")
def softmax(m, name, dtype):
    out_type = m.pick(dtype, dtype, "int16") if "int8" in dtype else dtype
    out = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(dtype)
    out = out if out_type == dtype else (2**-16, -32768)
    m.op(name, [rows(m, dtype)], m.output(out_type, out), "Softmax", beta=m.pick(1.0, 1.0, 0.3, 2.0))


@case("LOG_SOFTMAX")
def log_softmax(m, name, dtype):
    m.op(name, [rows(m, dtype)], m.output(dtype, {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}.get(dtype)))


@case("L2_NORMALIZATION")
def l2_normalization(m, name, dtype):
    m.op(name, [rows(m, dtype)], m.output(dtype, {"int8": (1 / 128, 0), "uint8": (1 / 128, 128)}.get(dtype)), "L2Norm")


@case("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY")
def reduction(m, name, dtype):
    product = name == "REDUCE_PROD"
    shape, quant = m.shape(1, 5, 3 if product else 7), m.quant(dtype, 2 if product else 8)
    axes = m.rng.integers(-len(shape), len(shape), m.size(1, 1 if product else 3))
    out = m.pick(quant, m.quant(dtype, 16)) if name in ("MEAN", "SUM", "REDUCE_PROD") else quant
    m.op(name, [m.input(dtype, shape, quant), m.const(axes)], m.output(dtype, out), "Reducer", keep_dims=m.flag())


@case("ARG_MAX ARG_MIN")
def position(m, name, dtype):
    shape, out_type = m.shape(1, 4, 9), m.pick("int32", "int64")
    inputs = [m.input(dtype, shape, m.quant(dtype)), m.const(m.size(-len(shape), len(shape) - 1))]
    m.op(name, inputs, m.output(out_type), f"Arg{name[4:].title()}", output_type=type_number(out_type))


@case("CUMSUM")
def cumsum(m, name, dtype):
    shape = m.shape(1, 3, 11)
    inputs = [m.input(dtype, shape), m.const(m.size(-len(shape), len(shape) - 1))]
    m.op(name, inputs, m.output(dtype), "Cumsum", exclusive=m.flag(), reverse=m.flag())


@case("RFFT2D")
def rfft2d(m, name, dtype):
    m.op(name, [m.input(dtype, m.shape(2, 4, 9)), m.const([m.pick(1, 2, 8), m.pick(2, 4, 16)])], m.output("complex64"))
