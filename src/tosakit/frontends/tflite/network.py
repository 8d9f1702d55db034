"""Rules for the operators with weights, windows or axes to reduce."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosakit import layers
from tosakit.errors import Unsupported
from tosakit.frontends.tflite.rules import FLOAT, NUMBERS, QUANTIZED, WHOLE, Op, ints, one_int, rule
from tosakit.layers import real, resizing
from tosakit.layers.movement import join, narrow
from tosakit.layers.scaling import activate
from tosakit.layers.tensor import Quant, Tensor, emit_all, held, quantized
from tosakit.numerics.dtypes import BOOL, I8, I16, I32, I48

_SCALED = f"{FLOAT} {QUANTIZED}"
_ORDERED = "float32 int8 uint8 int32 bool"
HYBRID = "hybrid too"


def hybrid_weight(x: Tensor, weight: Any) -> Any:
    """Old hybrid models keep signed weights in uint8 tensors. The hybrid kernels know no zero point."""
    if weight is None or not x.dtype.is_float or weight.dtype is not I8:
        return weight
    quant = quantized(weight.quant)
    return (weight ^ -128 if weight.unsigned else weight).typed(Quant("int8", quant.scale, 0, quant.axis))


def _operands(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None, bias_at: int = 2) -> tuple[Tensor, Tensor | None]:
    weight = hybrid_weight(x, weight)
    if weight.dtype is I8 and not weight.unsigned and weight.zero:
        raise Unsupported("its int8 weights have a zero point")
    if x.dtype is I16:  # the bias's type tells the layer how wide LiteRT's sums are
        info = op.source.inputs[bias_at] if bias is not None else None
        is_narrow = op.options["bias_type"] == "int32" or (info is not None and info.type == "int32")
        bias = held(0 if bias is None else bias.data, I32 if is_narrow else I48, info.name if info else "")
    return weight, bias


@rule("CONV_2D DEPTHWISE_CONV_2D", _SCALED, note=HYBRID)
def _conv(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    weight, bias = _operands(op, x, weight, bias)
    layer = layers.conv2d if op.source.name == "CONV_2D" else layers.depthwise_conv2d
    window = op.sizes("stride"), op.options["padding"], op.sizes("dilation")
    return layer(x, weight, bias, *window, op.out, op.activation)


@rule("CONV_3D", FLOAT)
def _conv3d(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = op.sizes("stride", "dhw"), op.options["padding"], op.sizes("dilation", "dhw")
    return layers.conv3d(x, layers.transpose(weight, [4, 0, 1, 2, 3]), bias, *window, None, op.activation)


@rule("TRANSPOSE_CONV", _SCALED, typed=2, rounds=True, note=HYBRID)
def _transpose_conv(op: Op, shape: Tensor, weight: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    window = op.sizes("stride"), op.options["padding"], op.output_shape(shape)[1:3]
    weight, bias = _operands(op, x, weight, bias, 3)
    return layers.transpose_conv2d(x, weight, bias, *window, op.out, op.activation)


@rule("FULLY_CONNECTED", _SCALED, note=HYBRID)
def _fully_connected(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if op.options["shuffled"]:
        raise Unsupported("its weights are shuffled")
    x = x if op.options["keep_dims"] else x.reshape(-1, weight.shape[-1])
    if x.dtype.is_int and weight.quant and (infinite := np.isposinf(weight.quant.scale)).any():
        # Some exports have such scales. LiteRT converts the infinite product to the lowest int32, as x86 does.
        finite = weight.quant._replace(scale=np.where(infinite, 0, weight.quant.scale))
        result = layers.fully_connected(x, weight.typed(finite), bias, op.out)
        extreme = result.dtype.max if result.zero + 128 * result.unsigned < 0 else result.dtype.min
        return activate(layers.select(held(infinite, BOOL), extreme, result), op.activation)
    return layers.fully_connected(x, hybrid_weight(x, weight), bias, op.out, op.activation, op.dynamic)


@rule("BATCH_MATMUL", f"{FLOAT} int8 int16", note=HYBRID)
def _batch_matmul(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if op.source.outputs[0].type == "int32":
        if any(x.quant and x.zero for x in (a, b)):
            raise Unsupported("its int32 output needs inputs whose zero points are 0")
        a, b = a.typed(a.dtype), b.typed(b.dtype)
    swaps = op.options["transpose_a"], op.options["transpose_b"]
    return layers.batch_matmul(a, hybrid_weight(a, b), op.out, *swaps, op.dynamic)


@rule("MAX_POOL_2D", _SCALED)
@rule("AVERAGE_POOL_2D", _SCALED)
@rule("L2_POOL_2D", FLOAT)
def _pool(op: Op, x: Tensor) -> Tensor:
    window = op.sizes("kernel"), op.sizes("stride"), op.options["padding"]
    if op.source.name == "L2_POOL_2D":
        return activate(real.root(layers.avg_pool2d(x * x, *window)), op.activation)
    layer: Any = layers.max_pool2d if op.source.name == "MAX_POOL_2D" else layers.avg_pool2d
    return layer(x.typed(op.source.outputs[0].kind), *window, activation=op.activation)


@rule("RESIZE_NEAREST_NEIGHBOR", f"{_SCALED} float16")
@rule("RESIZE_BILINEAR", _SCALED, rounds=True)
def _resize(op: Op, x: Tensor, size: Tensor) -> Tensor:
    bilinear, sampling = op.source.name == "RESIZE_BILINEAR", (op.options["align_corners"], op.options["half_pixel"])
    if x.rank != 4 or (bilinear and all(sampling)):
        raise Unsupported("it needs an input of rank 4, and not both aligned corners and half-pixel centres")
    return (resizing.litert_bilinear if bilinear else resizing.litert_nearest)(
        x, op.output_shape(size, slice(1, 3)), *sampling
    )


rule("SOFTMAX", f"{_SCALED} float16", rounds=True)(lambda op, x: layers.softmax(x, -1, op.options["beta"], op.out))
rule("LOG_SOFTMAX", f"{FLOAT} int8 uint8", rounds=True)(lambda op, x: layers.log_softmax(x, -1, op.out))
rule("L2_NORMALIZATION", f"{FLOAT} int8 uint8", rounds=True)(lambda op, x: layers.l2_normalize(x, -1, op.out))


def _reduction(name: str, types: str, layer: Callable[..., Tensor], scaled: bool = False, rounds: bool = False) -> None:
    @rule(name, types, rounds=rounds)
    def lower(op: Op, x: Tensor, axes: Tensor) -> Tensor:
        return layer(x, ints(axes) if x.rank else [], op.options["keep_dims"], *[op.out] * scaled)


_reduction("MEAN", NUMBERS, layers.mean, scaled=True, rounds=True)
_reduction("SUM", NUMBERS, layers.reduce_sum, scaled=True)
_reduction("REDUCE_PROD", f"{FLOAT} int8 int16 int32", layers.reduce_product, scaled=True)
_reduction("REDUCE_MAX", NUMBERS, layers.reduce_max)
_reduction("REDUCE_MIN", NUMBERS, layers.reduce_min)
_reduction("REDUCE_ALL", "bool", layers.reduce_all)
_reduction("REDUCE_ANY", "bool", layers.reduce_any)
rule("ARG_MAX", _ORDERED)(lambda op, x, axis: layers.argmax(x, one_int(axis)))
rule("ARG_MIN", _ORDERED)(lambda op, x, axis: layers.argmin(x, one_int(axis)))


@rule("CUMSUM", f"{FLOAT} {WHOLE}", rounds=True)
def _cumsum(op: Op, x: Tensor, axis_operand: Tensor) -> Tensor:
    axis = one_int(axis_operand)
    length, flipped = x.shape[axis], [axis] * op.options["reverse"]

    def delayed(x: Tensor, count: int) -> Tensor:
        padding = [(count * (i == axis % x.rank), 0) for i in range(x.rank)]
        return narrow(layers.pad(x, padding), axis, 0, length)

    x = delayed(layers.reverse(x.typed(x.dtype), flipped), op.options["exclusive"])
    for bit in range((length - 1).bit_length()):
        x = x + delayed(x, 1 << bit)
    return layers.reverse(x, flipped)


@rule("RFFT2D", "float32", rounds=True)
def _rfft2d(op: Op, x: Tensor, lengths: Tensor) -> Tensor:
    batch, x, size = x.shape[:-2], x.reshape(-1, *x.shape[-2:]), ints(lengths)
    padded = layers.pad(x, [(0, 0), *((0, max(wanted - length, 0)) for wanted, length in zip(size, x.shape[1:]))])
    parts = emit_all("RFFT2D", [layers.crop(padded, [0, 0, 0], [x.shape[0], *size])], local_bound=False)
    return join([layers.expand_dims(part, -1) for part in parts], -1).reshape(*batch, size[0], -1, 2)
