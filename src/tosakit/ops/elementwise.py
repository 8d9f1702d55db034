"""What the elementwise operators of every chapter share."""

from collections.abc import Sequence

import numpy as np

from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import DType, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import FLOATS, each


def broadcast(check: Check, inputs: Sequence[Value]) -> Shape:
    if len({value.shape for value in inputs}) == 1:
        return inputs[0].shape
    shapes = [list(value.shape) for value in inputs]
    listed = " and ".join(map(str, shapes))
    ranks_differ = len(set(map(len, shapes))) > 1
    check.stop_if(ranks_differ, "broadcast-rank", "inputs of shapes {} differ in rank; RESHAPE them to one", listed)
    result = tuple(map(max, zip(*shapes)))
    clash = any(size not in (1, full) for shape in shapes for size, full in zip(shape, result))
    check.stop_if(clash, "broadcast-shape", "inputs of shapes {} do not broadcast", listed)
    return result


def maximum(a: Values, b: Values, dtype: DType, nan_mode: str) -> Values:
    """Of equal values the first, which decides the sign of a zero."""
    if not dtype.is_float:
        return np.maximum(a, b)
    return np.where(np.isnan(b if nan_mode == "PROPAGATE" else a), b, np.where(a < b, b, a))


def minimum(a: Values, b: Values, dtype: DType, nan_mode: str) -> Values:
    """Of equal values the second, which decides the sign of a zero."""
    if not dtype.is_float:
        return np.minimum(a, b)
    return np.where(np.isnan(a if nan_mode == "PROPAGATE" else b), a, np.where(a < b, a, b))


class Unary(Operator):
    elementwise = True
    input1 = Input("T")
    output = Output("T")

    def infer(self, check: Check) -> Shape:
        return self.input1.shape


class Function(Unary):
    """A float function that is evaluated in fp64 and rounded once."""

    types = each(FLOATS)

    @staticmethod
    def function(arith: Arithmetic, x: Values) -> Values:
        raise NotImplementedError

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return arith.in_double(self.function, self.output.dtype, x)


class Binary(Operator):
    elementwise = True
    input1 = Input("T")
    input2 = Input("T")
    output = Output("T")

    def infer(self, check: Check) -> Shape:
        return broadcast(check, [self.input1, self.input2])
