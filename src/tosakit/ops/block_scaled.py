"""The operators that take the elements and the scales of an MX tensor as separate operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tosakit.graph import Value
from tosakit.numerics import blocks
from tosakit.numerics.arithmetic import Arithmetic, Values, Weights
from tosakit.numerics.dtypes import BF16, BLOCK, FP8UE8M0, FP32, I32, I64, MX_ELEMENTS, MXINT8, Array, DType, Shape
from tosakit.numerics.window import Axis, Window
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.conversion import to_blocks
from tosakit.ops.convolution import check_bias, check_window_operand, dilated_window
from tosakit.ops.fields import BlockSize, Input, Int, Operand, Output, ShapeInput
from tosakit.ops.layout import Pad, reshaped
from tosakit.ops.rows import each, row
from tosakit.ops.scatter_gather import RowGather
from tosakit.target import V1_1


def _scale_shape(check: Check, name: str, shape: Shape) -> Shape:
    message = "{} has shape {}; its last dimension must be a multiple of {}"
    check.stop_if(not shape or shape[-1] % BLOCK, "block-shape", message, name, list(shape), BLOCK)
    return blocks.scale_shape(shape)


def _check_scales(check: Check, name: str, data: Value, scales: Value) -> None:
    expected = _scale_shape(check, name, data.shape)
    message = "the scales of {} have shape {}; expected {}"
    check.stop_if(scales.shape != expected, "scale-shape", message, name, list(scales.shape), list(expected))


class Scaled(Operator):
    since = V1_1
    block_size = BlockSize()


class CastToBlockScaled(Scaled, name="CAST_TO_BLOCK_SCALED"):
    input_data = Input("In", min_rank=1)
    output_data = Output("Out")
    output_scale = Output("Scale")
    columns = "In Out Scale"
    types = tuple(row(source, target, FP8UE8M0) for source in (FP32, BF16) for target in MX_ELEMENTS)
    float_accuracy = accuracy.ToBlocks()

    def infer(self, check: Check) -> list[Shape]:
        return [self.input_data.shape, _scale_shape(check, "input_data", self.input_data.shape)]

    def evaluate(self, arith: Arithmetic, x: Values) -> list[Values]:
        return list(to_blocks(arith, x, self.output_data.dtype))


class CastFromBlockScaled(Scaled, name="CAST_FROM_BLOCK_SCALED"):
    input_data = Input("In", min_rank=1)
    input_scale = Input("Scale", min_rank=1)
    output_data = Output("Out")
    columns = "In Scale Out"
    types = (*each(MX_ELEMENTS, FP8UE8M0, FP32), *each(MX_ELEMENTS, FP8UE8M0, BF16))
    float_accuracy = accuracy.FromBlocks()

    def infer(self, check: Check) -> Shape:
        _check_scales(check, "input_data", self.input_data, self.input_scale)
        return self.input_data.shape

    def evaluate(self, arith: Arithmetic, x: Values, scales: Values) -> Values:
        return arith.round(x * blocks.spread(scales), self.output_data.dtype)


def _scaled_dot(
    arith: Arithmetic, element: DType, x: Array, x_scales: Array, w: Array, w_scales: Array, window: Window
) -> Array:
    """Each window of [N, *positions, IC] with weights [1 or N, OC, *taps, IC]. A block is summed, then scaled."""
    # A block's sum of fp4, fp6 or int8 products is exact in fp32, so their order is free.
    unordered = not arith.precise and not element.has_nan
    w, w_scales = (np.ascontiguousarray(np.moveaxis(part, (0, 1), (-3, -1))) for part in (w, w_scales))
    total = np.zeros((len(x), *window.outputs, w.shape[-1]), x.dtype)
    for tap, outputs, inputs in window.overlaps():
        region = total[outputs]
        values, scales = (part[inputs].reshape(len(x), -1, part.shape[-1]) for part in (x, x_scales))
        rows = Window([Axis(values.shape[1], values.shape[1])])
        for block in range(scales.shape[-1]):
            channels = slice(block * BLOCK, (block + 1) * BLOCK)
            a, b = values[..., channels], w[tap][:, channels]
            sums = a @ b if unordered else arith.dot(a, Weights(b.swapaxes(1, 2)[:, :, None], FP32, 0), rows, FP32)
            region += (sums * (scales[..., block, None] * w_scales[tap][:, None, block])).reshape(region.shape)
    return total


class ScaledDot(Scaled):
    @property
    def dot_length(self) -> int:
        raise NotImplementedError

    @property
    def macs(self) -> int:
        return self.outputs[0].size * self.dot_length


class MatMulTBlockScaled(ScaledDot, name="MATMUL_T_BLOCK_SCALED"):
    a_data = Input("T", "N H C")
    a_scale = Input("Scale", "N H blocks")
    b_data = Input("T", "D W C")
    b_scale = Input("Scale", "D W blocks")
    output_data = Output("Out")
    columns = "T Scale Out"
    types = each(MX_ELEMENTS, FP8UE8M0, FP32)
    float_accuracy = accuracy.ScaledDotProduct()

    @property
    def dot_length(self) -> int:
        return self.a_data.shape[-1]

    def infer(self, check: Check) -> Shape:
        _check_scales(check, "a_data", self.a_data, self.a_scale)
        a, b = self.a_data.shape, self.b_data.shape
        check.error_if(b[0] not in (1, a[0]), "broadcast-shape", "b_data has {} batches; expected 1 or {}", b[0], a[0])
        return *a[:2], b[1]

    def evaluate(self, arith: Arithmetic, a: Array, a_scales: Array, b: Array, b_scales: Array) -> Array:
        window = Window([Axis(a.shape[1], a.shape[1])])
        return _scaled_dot(arith, self.a_data.dtype, a, a_scales, b[:, :, None], b_scales[:, :, None], window)


class Conv2dBlockScaled(ScaledDot, name="CONV2D_BLOCK_SCALED"):
    input_data = Input("T", "N IH IW IC")
    input_scale = Input("Scale", "N IH IW blocks")
    weight_data = Input("T", "OC KH KW IC")
    weight_scale = Input("Scale", "OC KH KW blocks")
    bias = Input("Out", "BC")
    pad = ShapeInput("4")
    stride = ShapeInput("2")
    dilation = ShapeInput("2")
    output = Output("Out")
    columns = "T Scale Out"
    types = each((dtype for dtype in MX_ELEMENTS if dtype is not MXINT8), FP8UE8M0, FP32, needs="EXT-MXFP-CONV")
    float_accuracy = accuracy.ScaledWindowedDotProduct()

    @property
    def dot_length(self) -> int:
        return self.weight_data.size // self.weight_data.shape[0]

    def by_channel(self, weight: Array) -> Array:
        return weight.reshape(len(weight), -1)

    def weight_values(self, precise_operands: Sequence[Array]) -> Array:
        return precise_operands[2] * blocks.spread(precise_operands[3])

    def infer(self, check: Check) -> Shape:
        (batch, *sizes, _), (channels, *kernel, _) = self.input_data.shape, self.weight_data.shape
        check_bias(check, self.bias.size, channels)
        _check_scales(check, "input_data", self.input_data, self.input_scale)
        for name in ("pad", "stride", "dilation"):
            check_window_operand(check, name, getattr(self, name))
        self.window = dilated_window(check, tuple(sizes), tuple(kernel), self.pad, self.stride, self.dilation)
        return batch, *self.window.outputs, channels

    def evaluate(self, arith: Arithmetic, x: Array, x_scales: Array, w: Array, w_scales: Array, bias: Array) -> Array:
        return _scaled_dot(arith, self.input_data.dtype, x, x_scales, w[None], w_scales[None], self.window) + bias


_SCALES = Input("Scale"), Output("Scale")
_SCALES[0].name, _SCALES[1].name = "input_scale", "output_scale"


class OptionallyScaled(Scaled):
    """With a `block_size` of 32, a tensor of scales follows the first input and the first output.

    The rows without scales lack the last column.
    """

    moves_data = True
    traceable = False
    block_size = BlockSize(1, BLOCK)

    @property
    def scaled(self) -> bool:
        size = self.node.attributes.get("block_size")
        return isinstance(size, Int.kinds) and size == BLOCK

    def _bind(self, check: Check, side: str, declared: list[Operand[Any]], values: list[Value]) -> Any:
        if self.scaled:
            declared = [declared[0], _SCALES[side == "output"], *declared[1:]]
        return super()._bind(check, side, declared, values)

    def with_scales(self, check: Check, shape: Shape) -> list[Shape]:
        if not self.scaled:
            return [shape]
        _check_scales(check, self.input_fields[0].name, *self.inputs[:2])
        return [shape, _scale_shape(check, "the output", shape)]


class ReshapeBlockScaled(OptionallyScaled, name="RESHAPE_BLOCK_SCALED"):
    input = Input("T")
    new_value_shape = ShapeInput("rank")
    output = Output("T")
    columns = "T Scale"
    types = (*(plain._replace(since=V1_1) for plain in Pad.types), *each(MX_ELEMENTS, FP8UE8M0))

    def infer(self, check: Check) -> list[Shape]:
        return self.with_scales(check, reshaped(check, self.input, self.new_value_shape))

    def evaluate(self, arith: Arithmetic, *tensors: Array) -> list[Array]:
        return [tensor.reshape(output.shape) for tensor, output in zip(tensors, self.outputs)]


class RowGatherBlockScaled(OptionallyScaled, RowGather, name="ROW_GATHER_BLOCK_SCALED"):
    columns = "T Index Scale"
    types = (
        *(plain for plain in RowGather.types if not plain.types[0].element and plain.types != (I64, I32)),
        *(row(dtype, index, FP8UE8M0) for dtype in MX_ELEMENTS for index in (I32, I64)),
    )

    def infer(self, check: Check) -> list[Shape]:
        return self.with_scales(check, super().infer(check))
