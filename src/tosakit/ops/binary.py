"""Elementwise operators of two inputs."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BOOL, I8, I16, I32, I64, Shape
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.elementwise import Binary, maximum, minimum
from tosakit.ops.fields import Flag, Input, NanMode, Output
from tosakit.ops.rows import ANY, FLOATS, INT, INT16, INTS, each, row


class Add(Binary, name="ADD"):
    types = (row(I32, needs=ANY), *each((*FLOATS, I64)))
    float_accuracy = accuracy.Rounded()

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return arith.add(a, b, self.output.dtype)


class Sub(Binary, name="SUB"):
    types = Add.types
    float_accuracy = accuracy.Rounded()

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return arith.subtract(a, b, self.output.dtype)


class Mul(Binary, name="MUL"):
    def _legal_shift(self, arith: Arithmetic, shift: Values) -> None:
        arith.require((shift >= 0) & (shift <= 63), "shift-range", "shift is {}; expected 0 to 63", shift)
        if self.input1.dtype is not I32:
            arith.require(shift == 0, "shift-type", f"shift is {{}}; it must be 0 for {self.input1.dtype}", shift)

    shift = Input(I8, "1", constant=True, rule=_legal_shift)
    output = Output("Out")
    columns = "T Out"
    types = (*each((I8, I16), I32), row(I32, I32, needs=ANY), *(row(dtype, dtype) for dtype in (*FLOATS, I64)))
    float_accuracy = accuracy.Rounded()

    def evaluate(self, arith: Arithmetic, a: Values, b: Values, shift: Values) -> Values:
        if self.output.dtype.is_float:
            return arith.round(a * b, self.output.dtype)
        if shift == 0:
            return arith.wrap(a * b, self.output.dtype)
        # Rounds like adding half first, which could itself overflow 64 bits.
        scaled = (((a * b) >> (shift - 1)) + 1) >> 1
        return arith.fit(scaled, I32, "overflow", "{} * {} >> {}", a, b, shift, hint="use a larger shift")


class IntDiv(Binary, name="INTDIV"):
    def _nonzero(self, arith: Arithmetic, divisor: Values) -> None:
        arith.require(divisor != 0, "divide-by-zero", "the divisor is 0")

    input2 = Input("T", rule=_nonzero)
    types = each((I32, I64), needs=ANY)

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        if self.output.dtype is I64:
            arith.require((a != I64.min) | (b != -1), "overflow", "{} / {} overflows int64", a, b)
            return (a - np.fmod(a, b)) // b
        return arith.fit(arith.quotient(a, b), I32, "overflow", "{} / {}", a, b)


class Pow(Binary, name="POW"):
    def _finite(self, arith: Arithmetic, values: Values) -> None:
        arith.require(~np.isnan(values), "nan", "an operand is NaN")
        arith.require(np.abs(values) != np.inf, "infinite", "an operand is {}", values)

    def _legal_base(self, arith: Arithmetic, base: Values) -> None:
        self._finite(arith, base)
        hint = "for a whole exponent, multiply with MUL instead"
        arith.require(base >= 0, "negative-base", "the base {} is negative", base, hint=hint)

    input1 = Input("T", rule=_legal_base)
    input2 = Input("T", rule=_finite)
    types = each(FLOATS)
    float_accuracy = accuracy.PowerError()

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        arith.require((a > 0) | (b > 0), "zero-base", "0 to the power {} is undefined", b)
        return arith.in_double(lambda _, x, y: np.power(x, y), self.output.dtype, a, b)


class Maximum(Binary, name="MAXIMUM"):
    nan_mode = NanMode()
    types = each((I32, *FLOATS, I64))

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return maximum(a, b, self.output.dtype, self.nan_mode)


class Minimum(Maximum, name="MINIMUM"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return minimum(a, b, self.output.dtype, self.nan_mode)


class BitwiseAnd(Binary, name="BITWISE_AND"):
    types = each((*INTS, I64))

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a & b


class BitwiseOr(Binary, name="BITWISE_OR"):
    types = each((*INTS, I64))

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a | b


class BitwiseXor(Binary, name="BITWISE_XOR"):
    types = each((*INTS, I64))

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a ^ b


class LogicalAnd(BitwiseAnd, name="LOGICAL_AND"):
    types = each([BOOL])


class LogicalOr(BitwiseOr, name="LOGICAL_OR"):
    types = each([BOOL])


class LogicalXor(BitwiseXor, name="LOGICAL_XOR"):
    types = each([BOOL])


class Shift(Binary):
    def _legal_amount(self, arith: Arithmetic, amount: Values) -> None:
        dtype = self.input1.dtype
        message = f"the shift is {{}}; expected 0 to {dtype.bits - 1} for {dtype}"
        arith.require((amount >= 0) & (amount < dtype.bits), "shift-range", message, amount)

    input2 = Input("T", rule=_legal_amount)
    types = each((*INTS, I64), needs=ANY)

    def amount(self, arith: Arithmetic, amount: Values) -> Values:
        return arith.assume(amount, 0, self.output.dtype.bits - 1)


class ArithmeticRightShift(Shift, name="ARITHMETIC_RIGHT_SHIFT"):
    round = Flag()
    types = each((*INTS, I64))

    def infer(self, check: Check) -> Shape:
        if self.round:
            self.row = self.row._replace(profiles=frozenset([INT]))
        return super().infer(check)

    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        b = self.amount(arith, b)
        if not self.round:
            return a >> b
        last_out = np.where(b > 0, (a >> np.maximum(b - 1, 0)) & 1, 0)
        return arith.assume((a >> b) + last_out, self.output.dtype.min, self.output.dtype.max)


class LogicalLeftShift(Shift, name="LOGICAL_LEFT_SHIFT"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return arith.wrap(a << self.amount(arith, b), self.output.dtype)


class LogicalRightShift(Shift, name="LOGICAL_RIGHT_SHIFT"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        if self.output.dtype is I64:
            return arith.wrap(a.astype(np.uint64) >> b.astype(np.uint64), I64)
        unsigned = a & ((1 << self.output.dtype.bits) - 1)
        return arith.wrap(unsigned >> self.amount(arith, b), self.output.dtype)


class Table(Operator, name="TABLE"):
    elementwise = True
    input1 = Input("T")
    table = Input("T", "TABLE_SIZE", constant=True)
    output = Output("Out")
    columns = "T Out"
    types = (row(I8, I8), row(I16, I32, needs=INT16))

    def infer(self, check: Check) -> Shape:
        size, found = 256 if self.input1.dtype is I8 else 513, self.table.size
        check.require(self, found == size, "table-size", "the table has {} entries; expected {}", found, size)
        return self.input1.shape

    def evaluate(self, arith: Arithmetic, x: Values, table: Values) -> Values:
        if self.input1.dtype is I8:
            return arith.lookup(table, x + 128)
        index = (x + 32768) >> 7
        base, slope = arith.lookup(table, index), arith.lookup(np.diff(table), index)
        slope = arith.fit(slope, I16, "slope-range", "the step after table entry {}, for input {},", index, x)
        return (base << 7) + slope * (x & 127)
