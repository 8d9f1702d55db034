"""Elementwise operators of one input."""

import numpy as np

from tosakit.numerics import functions
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BOOL, FP32, I32, I64
from tosakit.ops import accuracy
from tosakit.ops.elementwise import Function, Unary
from tosakit.ops.fields import ZeroPoint
from tosakit.ops.rows import FLOATS, INTS, each, row

_HALF_THE_BITS = {"bound_as_magnitude": True, "normal_divisor": 2}


class Abs(Unary, name="ABS"):
    types = each((I32, *FLOATS, I64))

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        if self.output.dtype is I64:
            arith.require(x != I64.min, "overflow", "|{}| overflows int64", x)
            return np.abs(x)
        return np.abs(x) if self.output.dtype.is_float else arith.fit(np.abs(x), I32, "overflow", "|{}|", x)


class Negate(Unary, name="NEGATE"):
    input1_zp = ZeroPoint("T")
    output_zp = ZeroPoint("T")
    columns = "T Acc"
    types = (*each(INTS, I32), *(row(dtype, dtype) for dtype in (*FLOATS, I64)))

    def evaluate(self, arith: Arithmetic, x: Values, input_zp: Values, output_zp: Values) -> Values:
        dtype = self.output.dtype
        if dtype.is_float:
            return -x
        return arith.clip(arith.subtract(input_zp, x, self.column("Acc")) + output_zp, dtype.min, dtype.max)


class BitwiseNot(Unary, name="BITWISE_NOT"):
    types = each((*INTS, I64))

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return ~x


class LogicalNot(BitwiseNot, name="LOGICAL_NOT"):
    types = each([BOOL])


class Clz(Unary, name="CLZ"):
    types = each((I32, I64))

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        if self.output.dtype is I64:
            return arith.leading_zeros(x >> 32) + np.where(x >> 32, 0, arith.leading_zeros(x))
        return arith.leading_zeros(x)


class Ceil(Unary, name="CEIL"):
    types = each(FLOATS)
    float_accuracy = accuracy.Ulp(0.5)

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return np.ceil(x)


class Floor(Unary, name="FLOOR"):
    types = each(FLOATS)
    float_accuracy = accuracy.Ulp(0.5)

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return np.floor(x)


class Reciprocal(Unary, name="RECIPROCAL"):
    types = each(FLOATS)
    float_accuracy = accuracy.Ulp(1)

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return arith.round(1.0 / x, self.output.dtype)


class Rsqrt(Unary, name="RSQRT"):
    types = each(FLOATS)
    float_accuracy = accuracy.Ulp(2)

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return arith.round(1.0 / arith.round(np.sqrt(x), FP32), self.output.dtype)


class Exp(Function, name="EXP"):
    function = staticmethod(functions.exp)
    float_accuracy = accuracy.AbsError(lambda x: 2 * np.abs(x), lambda dtype: {"base_bound": accuracy.exp_error(dtype)})


class Log(Function, name="LOG"):
    function = staticmethod(functions.log)
    float_accuracy = accuracy.AbsError(lambda x: 5.0, lambda dtype: {"lower_bound": 0.5})


class Sin(Function, name="SIN"):
    function = staticmethod(functions.sin)
    float_accuracy = accuracy.AbsError(
        lambda x: x, lambda dtype: _HALF_THE_BITS | {"base_bound": 2, "max_compare": np.pi * dtype.normal_min}
    )


class Cos(Function, name="COS"):
    function = staticmethod(functions.cos)
    float_accuracy = accuracy.AbsError(lambda x: 1 + np.abs(x), lambda dtype: _HALF_THE_BITS | {"base_bound": 1})
