"""Comparisons, and SELECT, which consumes them."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BOOL, I32, I64, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.elementwise import Binary, broadcast
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import FLOATS, INTS, each


class Comparison(Binary):
    output = Output("Out")
    columns = "T Out"
    types = each((I32, *FLOATS, I64), BOOL)


class Equal(Comparison, name="EQUAL"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a == b


class Greater(Comparison, name="GREATER"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a > b


class GreaterEqual(Comparison, name="GREATER_EQUAL"):
    def evaluate(self, arith: Arithmetic, a: Values, b: Values) -> Values:
        return a >= b


class Select(Operator, name="SELECT"):
    elementwise = True
    input1 = Input(BOOL)
    input2 = Input("T")
    input3 = Input("T")
    output = Output("T")
    types = each((BOOL, *INTS, *FLOATS, I64))

    def infer(self, check: Check) -> Shape:
        return broadcast(check, self.inputs)

    def evaluate(self, arith: Arithmetic, condition: Values, a: Values, b: Values) -> Values:
        return np.where(condition, a, b)
