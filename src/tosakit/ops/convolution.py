"""The convolutions and MATMUL: every operator that is a dot product with weights."""

from collections.abc import Sequence

from tosakit.numerics.arithmetic import Arithmetic, Values, Weights
from tosakit.numerics.dtypes import BF16, FP8E4M3, FP8E5M2, FP16, FP32, I4, I8, I16, I32, I48, Array, Shape
from tosakit.numerics.window import Axis, Window
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import AccumulatorType, Flag, Input, Ints, Output, ZeroPoint
from tosakit.ops.rows import FP8S, row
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


class Convolution(Operator):
    input = Input("In", "N IH IW IC")
    weight = Input("Wt", "OC KH KW IC", stored=True)
    bias = Input("Out", "BC")
    input_zp = ZeroPoint("In")
    weight_zp = ZeroPoint("Wt")
    output = Output("Out")
    columns = "In Wt Out Acc"
    types = (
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

    def place_window(self, check: Check) -> Window:
        raise NotImplementedError

    def infer(self, check: Check) -> Shape:
        found = self.bias.size
        check.error_if(
            found not in (1, self.channels),
            "bias-length",
            "bias has {} elements; expected 1 or {}",
            found,
            self.channels,
        )
        self.window = self.place_window(check)
        return self.input.shape[0], *self.window.outputs, self.channels

    def sums(self, arith: Arithmetic, x: Values, weight: Array, weight_zp: Values) -> Values:
        return arith.dot(x, Weights(weight[None], self.weight.dtype, weight_zp), self.window, self.column("Acc"))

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
        dilated = max(taps * gap for taps, gap in zip(self.kernel, self.dilation))
        check.limit(dilated, "max_kernel", "kernel {} times dilation {}", list(self.kernel), list(self.dilation))
        return sliding_window(check, self.input.shape[1:-1], self.kernel, self.pad, self.stride, self.dilation)


class Conv3d(Conv2d, name="CONV3D"):
    input = Input("In", "N ID IH IW IC")
    weight = Input("Wt", "OC KD KH KW IC", stored=True)
    pad = Ints(6, at_least=0, level="max_kernel")
    stride = Ints(3, at_least=1, level="max_stride")
    dilation = Ints(3, at_least=1)


class DepthwiseConv2d(Conv2d, name="DEPTHWISE_CONV2D"):
    input = Input("In", "N IH IW C")
    weight = Input("Wt", "KH KW C M", stored=True)

    @property
    def kernel(self) -> Shape:
        return self.weight.shape[:2]

    @property
    def channels(self) -> int:
        return self.weight.shape[2] * self.weight.shape[3]

    def by_channel(self, weight: Array) -> Array:
        return weight.reshape(-1, self.channels).T

    def sums(self, arith: Arithmetic, x: Values, weight: Array, weight_zp: Values) -> Values:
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


class MatMul(Operator, name="MATMUL"):
    a = Input("A", "N H C")
    b = Input("B", "N C W", stored=True)
    a_zp = ZeroPoint("A")
    b_zp = ZeroPoint("B")
    output = Output("Out")
    columns = "A B Out"
    types = (
        row(I8, I8, I32),
        row(I16, I16, I48),
        *(row(fp8, fp8, FP16) for fp8 in FP8S),
        row(FP16, FP16, FP16),
        row(FP16, FP16, FP32),
        row(BF16, BF16, FP32),
        row(FP32, FP32, FP32),
        row(FP8E4M3, FP8E5M2, FP16, since=V1_1),
        row(FP8E5M2, FP8E4M3, FP16, since=V1_1),
        *(row(a, b, FP32, since=V1_1) for a in FP8S for b in FP8S),
    )
    float_accuracy = accuracy.DotProduct()

    @property
    def dot_length(self) -> int:
        return self.a.shape[-1]

    @property
    def macs(self) -> int:
        return self.output.size * self.dot_length

    def infer(self, check: Check) -> Shape:
        return *self.a.shape[:2], self.b.shape[2]

    def evaluate(self, arith: Arithmetic, a: Values, b: Array, a_zp: Values, b_zp: Values) -> Values:
        rows, dtype = self.a.shape[1], self.output.dtype
        weights = Weights(b.transpose(0, 2, 1)[:, :, None], self.b.dtype, b_zp)
        return arith.dot(a if dtype.is_float else a - a_zp, weights, Window([Axis(rows, rows)]), dtype)
