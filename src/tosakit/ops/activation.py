"""Activation functions."""

import numpy as np

from tosakit.numerics import functions
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import I8, I16, Shape
from tosakit.ops import accuracy
from tosakit.ops.checking import Check
from tosakit.ops.elementwise import Function, Unary, maximum, minimum
from tosakit.ops.fields import Element, NanMode
from tosakit.ops.rows import FLOATS, INT16, each, row


class Clamp(Unary, name="CLAMP"):
    min_val = Element()
    max_val = Element()
    nan_mode = NanMode()
    types = (row(I8), row(I16, needs=INT16), *each(FLOATS))

    def bounds(self, arith: Arithmetic) -> tuple[Values, Values]:
        return arith.read(self.min_val, self.output.dtype), arith.read(self.max_val, self.output.dtype)

    def infer(self, check: Check) -> Shape:
        low, high = self.bounds(Arithmetic())
        check.error_if(high < low, "bounds-order", "max_val {} is below min_val {}", high, low)
        check.error_if(low != low or high != high, "bounds-nan", "the bounds {} and {} must not be NaN", low, high)
        return self.input1.shape

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        low, high = self.bounds(arith)
        return minimum(maximum(x, low, self.output.dtype, self.nan_mode), high, self.output.dtype, self.nan_mode)


class Erf(Function, name="ERF"):
    function = staticmethod(functions.erf)
    float_accuracy = accuracy.Ulp(5)


class Sigmoid(Function, name="SIGMOID"):
    function = staticmethod(functions.sigmoid)
    float_accuracy = accuracy.AbsError(lambda x: 2 * (1 + np.abs(x)))


class Tanh(Function, name="TANH"):
    function = staticmethod(functions.tanh)
    float_accuracy = accuracy.AbsError(
        lambda x: 8 * np.abs(x), lambda dtype: {"lower_bound": 0.5, "base_bound": 4 * accuracy.exp_error(dtype)}
    )
