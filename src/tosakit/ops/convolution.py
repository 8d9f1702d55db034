"""The convolutions, and the windows that pools share with them."""

from collections.abc import Sequence
from typing import ClassVar

from tosakit.numerics.arithmetic import Arithmetic, Values, Weights
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import BF16, FP16, FP32, I4, I8, I16, I32, I48, Array, DType, Shape
from tosakit.numerics.window import Axis, Window
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import AccumulatorType, Flag, Input, Ints, Output, ZeroPoint
from tosakit.ops.rows import BLOCKS, FLOATS, FP8S, Row, row
from tosakit.target import V1_1

_AXIS_NAMES = ("depth", "height", "width")


def sliding_window(
    check: Check, sizes: Shape, kernel: Shape, pad: Shape, stride: Shape, dilation: Sequence[int]
) -> Window:
    """The window of a convolution or pool, which must end exactly at the edge of the padded input."""
    axes = []
    names = _AXIS_NAMES[-len(sizes) :]
    for name, size, taps, before, after, step, gap in zip(names, sizes, kernel, pad[::2], pad[1::2], stride, dilation):
        padded, covered = size + before + after, (taps - 1) * gap + 1
        check.stop_if(
            covered > padded,
            "kernel-too-large",
            "the kernel's {} is {}, but the padded input's is {}",
            name,
            covered,
            padded,
        )
        steps, rest = divmod(padded - covered, step)
        message = (
            "padded {} {} minus kernel {} is not a multiple of stride {}; SLICE off the last {} or change the padding"
        )
        check.stop_if(rest, "inexact-stride", message, name, padded, covered, step, rest)
        axes.append(Axis(size, steps + 1, taps, step, -before, gap))
    return Window(axes)


def dilated_window(check: Check, sizes: Shape, kernel: Shape, pad: Shape, stride: Shape, dilation: Shape) -> Window:
    dilated = max(taps * gap for taps, gap in zip(kernel, dilation))
    check.limit(dilated, "max_kernel", "kernel {} times dilation {}", list(kernel), list(dilation))
    return sliding_window(check, sizes, kernel, pad, stride, dilation)


def check_bias(check: Check, found: int, channels: int) -> None:
    check.error_if(found not in (1, channels), "bias-length", "bias has {} elements; expected 1 or {}", found, channels)


def check_window_operand(check: Check, name: str, values: Shape) -> None:
    """For a shape operand, the rules that the attribute of the same name declares."""
    least, largest = int(name != "pad"), max(values)
    check.stop_if(min(values) < least, f"{name}-range", "{} is {}; each must be at least {}", name, list(values), least)
    if name != "dilation":
        check.limit(
            largest, "max_stride" if name == "stride" else "max_kernel", "the largest of {} {}", name, list(values)
        )


def needs_cast(acc: DType, dtype: DType) -> bool:
    """Whether an operand has values that the accumulator's type lacks. Kernels cannot cast weights."""
    return acc.is_float and (bool(dtype.element) or dtype.fraction > acc.fraction)


def mixed_dot(arith: Arithmetic, x: Values, dtype: DType, weights: Weights, window: Window, acc: DType) -> Values:
    """A dot product whose operands are first cast to the accumulator's type. `dtype` is that of `x`."""
    if needs_cast(acc, dtype):
        x = arith.round(x, acc)
    if needs_cast(acc, weights.dtype):
        wide = arith.round(arith.read(weights.stored, weights.dtype), acc)
        weights = Weights(arith.write(wide, FP32), FP32, 0)
    return arith.dot(x, weights, window, acc)


_SAME_TYPES = (
    row(I8, I8, I32, I32),
    row(I8, I4, I32, I32),
    row(I16, I8, I48, I48),
    *(row(fp8, fp8, FP16, FP16) for fp8 in FP8S),
    row(FP16, FP16, FP16, FP32),
    row(FP16, FP16, FP16, FP16),
    row(BF16, BF16, BF16, FP32),
    row(FP32, FP32, FP32, FP32),
    *(row(fp8, fp8, FP32, FP32, since=V1_1) for fp8 in FP8S),
)


def _mixed_types() -> list[Row]:
    narrow = FP8S + BLOCKS
    results = {
        (FP32, FP32): FLOATS + narrow,
        (FP16, FP32): (FP16, BF16, *narrow),
        (FP16, FP16): (FP16, *narrow),
        (FP16, BF16): (FP16, BF16, *narrow),
        (BF16, FP32): (BF16, *narrow),
        (BF16, BF16): (BF16, *narrow),
    }
    known = {each.types for each in _SAME_TYPES}
    every = ((a, b, *result) for result, operands in results.items() for a in operands for b in operands)
    return [row(*types, since=V1_1) for types in every if types not in known]


class Convolution(Operator):
    input = Input("In", "N IH IW IC")
    weight = Input("Wt", "OC KH KW IC", stored=True)
    bias = Input("Out", "BC")
    input_zp = ZeroPoint("In")
    weight_zp = ZeroPoint("Wt")
    output = Output("Out")
    columns = "In Wt Out Acc"
    types: ClassVar[Sequence[Row]] = (*_SAME_TYPES, *_mixed_types())
    float_accuracy = accuracy.WindowedDotProduct()

    window: Window

    @property
    def kernel(self) -> Shape:
        return self.weight.shape[1:-1]

    @property
    def channels(self) -> int:
        return self.weight.shape[0]

    @property
    def dot_length(self) -> int:
        return self.weight.size // self.channels

    @property
    def macs(self) -> int:
        return self.output.size * self.dot_length

    def by_channel(self, weight: Array) -> Array:
        """The weights with a row for each output channel."""
        return weight.reshape(self.channels, -1)

    def weight_values(self, precise_operands: Sequence[Array]) -> Array:
        return numbers(precise_operands[1], self.weight.dtype)

    def place_window(self, check: Check) -> Window:
        raise NotImplementedError

    def infer(self, check: Check) -> Shape:
        check_bias(check, self.bias.size, self.channels)
        self.traceable &= not needs_cast(self.column("Acc"), self.weight.dtype)
        self.window = self.place_window(check)
        return self.input.shape[0], *self.window.outputs, self.channels

    def sums(self, arith: Arithmetic, x: Values, weight: Array, weight_zp: Values) -> Values:
        weights = Weights(weight[None], self.weight.dtype, weight_zp)
        return mixed_dot(arith, x, self.input.dtype, weights, self.window, self.column("Acc"))

    def evaluate(
        self, arith: Arithmetic, x: Values, weight: Array, bias: Values, input_zp: Values, weight_zp: Values
    ) -> Values:
        dtype = self.output.dtype
        if dtype.is_float:
            return arith.add(arith.round(self.sums(arith, x, weight, 0), dtype), bias, dtype)
        return arith.add(self.sums(arith, x - input_zp, weight, weight_zp), bias, dtype, "bias-overflow")


class Conv2d(Convolution, name="CONV2D"):
    pad = Ints(4, at_least=0, level="max_kernel")
    stride = Ints(2, at_least=1, level="max_stride")
    dilation = Ints(2, at_least=1)
    local_bound = Flag()
    acc_type = AccumulatorType()

    def place_window(self, check: Check) -> Window:
        return dilated_window(check, self.input.shape[1:-1], self.kernel, self.pad, self.stride, self.dilation)


class Conv3d(Conv2d, name="CONV3D"):
    input = Input("In", "N ID IH IW IC")
    weight = Input("Wt", "OC KD KH KW IC", stored=True)
    pad = Ints(6, at_least=0, level="max_kernel")
    stride = Ints(3, at_least=1, level="max_stride")
    dilation = Ints(3, at_least=1)


class DepthwiseConv2d(Conv2d, name="DEPTHWISE_CONV2D"):
    input = Input("In", "N IH IW C")
    weight = Input("Wt", "KH KW C M", stored=True)
    types = _SAME_TYPES

    @property
    def kernel(self) -> Shape:
        return self.weight.shape[:2]

    @property
    def channels(self) -> int:
        return self.weight.shape[2] * self.weight.shape[3]

    def by_channel(self, weight: Array) -> Array:
        return weight.reshape(-1, self.channels).T

    def sums(self, arith: Arithmetic, x: Values, weight: Array, weight_zp: Values) -> Values:
        if weight.shape[2] == 1 and weight.shape[3] >= 8:  # an ordinary convolution, which has a faster kernel
            return super().sums(arith, x, weight.transpose(3, 0, 1, 2), weight_zp)
        return arith.window_sum(x, self.window, self.acc_type, Weights(weight, self.weight.dtype, weight_zp))


class TransposeConv2d(Convolution, name="TRANSPOSE_CONV2D"):
    out_pad = Ints(4, level="max_kernel")
    stride = Ints(2, at_least=1, level="max_stride")
    local_bound = Flag()
    acc_type = AccumulatorType()

    @property
    def macs(self) -> int:
        return self.input.size // self.input.shape[-1] * self.weight.size

    def place_window(self, check: Check) -> Window:
        check.limit(max(self.kernel), "max_kernel", "the largest of kernel {}", list(self.kernel))
        axes = []
        pad = self.out_pad
        for size, taps, before, after, stride in zip(
            self.input.shape[1:], self.kernel, pad[::2], pad[1::2], self.stride
        ):
            message = "out_pad is {}; each must be above minus the kernel size {}"
            check.stop_if(min(before, after) <= -taps, "out_pad-range", message, list(pad), list(self.kernel))
            axes.append(Axis(size, (size - 1) * stride + before + after + taps, taps, 1, -before, -1, stride))
        return Window(axes)
