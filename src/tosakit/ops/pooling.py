"""The pools."""

from typing import Any

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BF16, FP16, FP32, I8, I16, I32, Array, Shape
from tosakit.numerics.fixed_point import reciprocal_scale, scale_32
from tosakit.numerics.window import Axis, Window
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.convolution import check_window_operand, sliding_window
from tosakit.ops.elementwise import maximum
from tosakit.ops.fields import AccumulatorType, Input, Ints, NanMode, Output, ShapeInput, ZeroPoint
from tosakit.ops.rows import FLOATS, FP8S, INT16, each, row
from tosakit.target import V1_1


class Pool(Operator):
    input = Input("T", "N IH IW C")
    kernel = Ints(2, at_least=1, level="max_kernel")
    stride = Ints(2, at_least=1, level="max_stride")
    pad = Ints(4, at_least=0, level="max_kernel")
    output = Output("T")

    window: Window

    def infer(self, check: Check) -> Shape:
        too_wide = max(self.pad[:2]) >= self.kernel[0] or max(self.pad[2:]) >= self.kernel[1]
        check.error_if(too_wide, "pad-too-large", "pad {} must be below kernel {}", list(self.pad), list(self.kernel))
        self.window = sliding_window(check, self.input.shape[1:3], self.kernel, self.pad, self.stride, (1, 1))
        return self.input.shape[0], *self.window.outputs, self.input.shape[3]


def _positions_inside(axis: Axis) -> Array:
    starts = np.arange(axis.outputs) * axis.stride + axis.first
    return np.minimum(starts + axis.taps, axis.size) - np.maximum(starts, 0)


class AvgPool2d(Pool, name="AVG_POOL2D"):
    input_zp = ZeroPoint("T")
    output_zp = ZeroPoint("T")
    acc_type = AccumulatorType()
    columns = "T Acc"
    types = (row(I8, I32), row(I16, I32, needs=INT16), *each((FP16, BF16, FP32), FP32), *each((FP16, *FP8S), FP16))
    float_accuracy = accuracy.DotProduct()

    @property
    def dot_length(self) -> int:
        return self.window.taps

    def evaluate(self, arith: Arithmetic, x: Values, input_zp: Values, output_zp: Values) -> Values:
        dtype, acc = self.output.dtype, self.acc_type
        counts = np.multiply.outer(*map(_positions_inside, self.window))[..., None]
        if dtype.is_float:
            mean = arith.window_sum(x, self.window, acc) / arith.round(counts, acc)
            return arith.round(arith.round(mean, acc), dtype)
        mean = scale_32(arith, arith.window_sum(x - input_zp, self.window, acc), *reciprocal_scale(counts), False)
        return arith.clip(mean + output_zp, dtype.min, dtype.max)


class MaxPool2d(Pool, name="MAX_POOL2D"):
    nan_mode = NanMode()
    types = (row(I8), row(I16, needs=INT16), *each(FP8S + FLOATS))

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        dtype = self.output.dtype
        lowest = dtype.min if dtype.is_int else -np.inf if self.nan_mode == "PROPAGATE" else np.nan
        return arith.window_fold(x, self.window, lowest, lambda a, b: [maximum(a[0], b[0], dtype, self.nan_mode)])


class Adaptive(Pool):
    """The window comes as operands, so it may depend on dynamic dimensions."""

    since = V1_1
    kernel: Any = ShapeInput("2")
    stride: Any = ShapeInput("2")
    pad: Any = ShapeInput("4")

    def infer(self, check: Check) -> Shape:
        for name in ("kernel", "stride", "pad"):
            check_window_operand(check, name, getattr(self, name))
        return super().infer(check)


class AvgPool2dAdaptive(Adaptive, AvgPool2d, name="AVG_POOL2D_ADAPTIVE"):
    types = tuple(each._replace(since=V1_1) for each in AvgPool2d.types)


class MaxPool2dAdaptive(Adaptive, MaxPool2d, name="MAX_POOL2D_ADAPTIVE"):
    types = tuple(each._replace(since=V1_1) for each in MaxPool2d.types)
