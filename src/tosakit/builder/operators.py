"""A method for each operator of TOSA 1.0."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tosakit.builder.core import Core, Dims, Ints, NanMode, Tensor, Type
from tosakit.graph import Value
from tosakit.numerics.dtypes import BOOL, I8, I16, I32, I48, dtype_named
from tosakit.ops import OPERATORS


def _unary(op: str) -> Callable[[Core, Value], Value]:
    def method(self: Core, x: Value) -> Value:
        return self.op(op, [x])[0]

    return method


def _binary(op: str) -> Callable[[Core, Tensor, Tensor], Value]:
    def method(self: Core, a: Tensor, b: Tensor) -> Value:
        return self.op(op, self._pair(a, b))[0]

    return method


def _reduction(op: str) -> Callable[[Core, Value, int], Value]:
    def method(self: Core, x: Value, axis: int) -> Value:
        return self.op(op, [x], axis=axis)[0]

    return method


class Operators(Core):
    # Tensor operators

    def argmax(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE", out_type: Type = I32) -> Value:
        return self.op("ARGMAX", [x], out_type, axis=axis, nan_mode=nan_mode)[0]

    def avg_pool2d(
        self, x: Value, kernel: Ints, stride: Ints = (1, 1), pad: Ints = (0, 0, 0, 0),
        input_zp: Tensor = 0, output_zp: Tensor = 0, acc_type: Type | None = None,
    ) -> Value:  # fmt: skip
        operands = [x, self._vector(input_zp, x.dtype), self._vector(output_zp, x.dtype)]
        return self._accumulating("AVG_POOL2D", operands, acc_type, kernel=kernel, stride=stride, pad=pad)

    def max_pool2d(
        self, x: Value, kernel: Ints, stride: Ints = (1, 1), pad: Ints = (0, 0, 0, 0), nan_mode: NanMode = "PROPAGATE"
    ) -> Value:
        return self.op("MAX_POOL2D", [x], kernel=kernel, stride=stride, pad=pad, nan_mode=nan_mode)[0]

    def conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        dilation: Ints = (1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve("CONV2D", *operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def conv3d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0,) * 6, stride: Ints = (1, 1, 1),
        dilation: Ints = (1, 1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve("CONV3D", *operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def depthwise_conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        dilation: Ints = (1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = "DEPTHWISE_CONV2D", x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve(*operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def transpose_conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, out_pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None, local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = "TRANSPOSE_CONV2D", x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve(*operands, out_pad=out_pad, stride=stride, local_bound=local_bound)

    def matmul(self, a: Tensor, b: Tensor, a_zp: Tensor = 0, b_zp: Tensor = 0, out_type: Type | None = None) -> Value:
        a, b = self._pair(a, b)
        return self.op("MATMUL", [a, b, self._vector(a_zp, a.dtype), self._vector(b_zp, b.dtype)], out_type)[0]

    def fft2d(self, real: Value, imag: Value, inverse: bool = False, local_bound: bool = False) -> list[Value]:
        return self.op("FFT2D", [real, imag], inverse=inverse, local_bound=local_bound)

    def rfft2d(self, real: Value, local_bound: bool = False) -> list[Value]:
        return self.op("RFFT2D", [real], local_bound=local_bound)

    # Elementwise operators. A number or array beside a tensor takes that tensor's type and rank.

    abs = _unary("ABS")
    bitwise_not = _unary("BITWISE_NOT")
    ceil = _unary("CEIL")
    clz = _unary("CLZ")
    cos = _unary("COS")
    erf = _unary("ERF")
    exp = _unary("EXP")
    floor = _unary("FLOOR")
    identity = _unary("IDENTITY")
    log = _unary("LOG")
    logical_not = _unary("LOGICAL_NOT")
    reciprocal = _unary("RECIPROCAL")
    rsqrt = _unary("RSQRT")
    sigmoid = _unary("SIGMOID")
    sin = _unary("SIN")
    tanh = _unary("TANH")

    add = _binary("ADD")
    bitwise_and = _binary("BITWISE_AND")
    bitwise_or = _binary("BITWISE_OR")
    bitwise_xor = _binary("BITWISE_XOR")
    equal = _binary("EQUAL")
    greater = _binary("GREATER")
    greater_equal = _binary("GREATER_EQUAL")
    intdiv = _binary("INTDIV")
    logical_and = _binary("LOGICAL_AND")
    logical_left_shift = _binary("LOGICAL_LEFT_SHIFT")
    logical_or = _binary("LOGICAL_OR")
    logical_right_shift = _binary("LOGICAL_RIGHT_SHIFT")
    logical_xor = _binary("LOGICAL_XOR")
    pow = _binary("POW")
    sub = _binary("SUB")

    def arithmetic_right_shift(self, a: Tensor, b: Tensor, round: bool = False) -> Value:
        return self.op("ARITHMETIC_RIGHT_SHIFT", self._pair(a, b), round=round)[0]

    def maximum(self, a: Tensor, b: Tensor, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("MAXIMUM", self._pair(a, b), nan_mode=nan_mode)[0]

    def minimum(self, a: Tensor, b: Tensor, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("MINIMUM", self._pair(a, b), nan_mode=nan_mode)[0]

    def mul(self, a: Tensor, b: Tensor, shift: Tensor = 0) -> Value:
        return self.op("MUL", [*self._pair(a, b), self._vector(shift, I8)])[0]

    def table(self, x: Value, table: Tensor) -> Value:
        return self.op("TABLE", [x, self._vector(table, x.dtype)])[0]

    def negate(self, x: Value, input_zp: Tensor = 0, output_zp: Tensor = 0) -> Value:
        return self.op("NEGATE", [x, self._vector(input_zp, x.dtype), self._vector(output_zp, x.dtype)])[0]

    def clamp(self, x: Value, min_val: float, max_val: float, nan_mode: NanMode = "PROPAGATE") -> Value:
        low, high = (self._packed(bound, x.dtype, "a bound of CLAMP") for bound in (min_val, max_val))
        return self.op("CLAMP", [x], min_val=low, max_val=high, nan_mode=nan_mode)[0]

    def select(self, condition: Value, a: Tensor, b: Tensor) -> Value:
        return self.op("SELECT", [self._tensor(condition, BOOL), *self._pair(a, b)])[0]

    def cast(self, x: Value, out_type: Type, input_unsigned: bool = False) -> Value:
        return self.op("CAST", [x], out_type, **{"input_unsigned": True} if input_unsigned else {})[0]

    def rescale(
        self, x: Value, out_type: Type, multiplier: Tensor, shift: Tensor, input_zp: Tensor = 0, output_zp: Tensor = 0,
        rounding_mode: Literal["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"] = "SINGLE_ROUND",
        scale32: bool | None = None, per_channel: bool | None = None,
        input_unsigned: bool = False, output_unsigned: bool = False,
    ) -> Value:  # fmt: skip
        """By default `scale32` is on unless the input is int48, and `per_channel` if there are several multipliers."""
        scale32 = x.dtype is not I48 if scale32 is None else scale32
        multiplier = self._vector(multiplier, I32 if scale32 else I16)
        operands = [x, multiplier, self._vector(shift, I8), self._vector(input_zp, x.dtype, input_unsigned)]
        operands.append(self._vector(output_zp, dtype_named(out_type), output_unsigned))
        flags = {"scale32": scale32, "input_unsigned": input_unsigned, "output_unsigned": output_unsigned}
        flags["per_channel"] = multiplier.size > 1 if per_channel is None else per_channel
        return self.op("RESCALE", operands, out_type, rounding_mode=rounding_mode, **flags)[0]

    # Reductions

    reduce_all = _reduction("REDUCE_ALL")
    reduce_any = _reduction("REDUCE_ANY")
    reduce_product = _reduction("REDUCE_PRODUCT")
    reduce_sum = _reduction("REDUCE_SUM")

    def reduce_max(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("REDUCE_MAX", [x], axis=axis, nan_mode=nan_mode)[0]

    def reduce_min(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("REDUCE_MIN", [x], axis=axis, nan_mode=nan_mode)[0]

    # Data movement

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("CONCAT", parts, axis=axis)[0]

    def pad(self, x: Value, padding: Dims, pad_const: Tensor = 0) -> Value:
        """`padding` is before and after for each dimension in turn."""
        return self.op("PAD", [x, self._shape(padding), self._vector(pad_const, x.dtype)])[0]

    def reshape(self, x: Value, shape: Dims) -> Value:
        if isinstance(shape, Value) or self._dynamic:
            return self.op("RESHAPE", [x, self._shape(shape)])[0]
        known = -int(np.prod(shape))
        dims = [x.size // known if dim == -1 and known > 0 else dim for dim in shape]
        return self.op("RESHAPE", [x, self._shape(dims)])[0]

    def reverse(self, x: Value, axis: int) -> Value:
        return self.op("REVERSE", [x], axis=axis)[0]

    def slice(self, x: Value, start: Dims, size: Dims) -> Value:
        return self.op("SLICE", [x, self._shape(start), self._shape(size)])[0]

    def tile(self, x: Value, multiples: Dims) -> Value:
        return self.op("TILE", [x, self._shape(multiples)])[0]

    def transpose(self, x: Value, perms: Ints) -> Value:
        return self.op("TRANSPOSE", [x], perms=perms)[0]

    def gather(self, values: Value, indices: Tensor) -> Value:
        return self.op("GATHER", [values, self._tensor(indices, I32)])[0]

    def scatter(self, values: Value, indices: Tensor, updates: Tensor) -> Value:
        return self.op("SCATTER", [values, self._tensor(indices, I32), self._tensor(updates, values.dtype)])[0]

    def resize(
        self, x: Value, scale: Dims, offset: Dims = (0, 0), border: Dims = (0, 0),
        mode: Literal["NEAREST", "BILINEAR"] = "NEAREST",
    ) -> Value:  # fmt: skip
        out_type = {I8: I32, I16: I48}.get(x.dtype, x.dtype) if mode == "BILINEAR" else x.dtype
        return self.op("RESIZE", [x, *map(self._shape, (scale, offset, border))], out_type, mode=mode)[0]

    def _accumulating(self, op: str, operands: list[Value], acc_type: Type | None, **attributes: Any) -> Value:
        acc = OPERATORS[op].result_type(operands, {}, "Acc") if acc_type is None else dtype_named(acc_type)
        return self.op(op, operands, acc_type=acc, **attributes)[0]

    def _convolve(
        self, op: str, x: Value, weight: Tensor, bias: Tensor, input_zp: Tensor, weight_zp: Tensor,
        acc_type: Type | None, **attributes: Any,
    ) -> Value:  # fmt: skip
        weight = self._tensor(weight, I8 if x.dtype.is_int else x.dtype)
        wanted = {} if acc_type is None else {"acc_type": dtype_named(acc_type)}
        bias = self._vector(bias, OPERATORS[op].result_type([x, weight], wanted))
        operands = [x, weight, bias, self._zero_point(input_zp, x), self._zero_point(weight_zp, weight)]
        return self._accumulating(op, operands, acc_type, **attributes)
