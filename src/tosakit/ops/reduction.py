"""Reductions along one axis, ARGMAX and ARGMIN among them."""

from collections.abc import Sequence

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BF16, BOOL, FP16, FP32, I8, I16, I32, I64, Shape
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.elementwise import maximum, minimum
from tosakit.ops.fields import Input, Int, NanMode, Output
from tosakit.ops.rows import FLOATS, FP8S, INT16, INTS, each, row
from tosakit.target import V1_1


def check_axis(check: Check, axis: int, shape: Shape) -> None:
    check.stop_if(not 0 <= axis < len(shape), "axis", "axis is {}; expected 0 to {}", axis, len(shape) - 1)


class Reduction(Operator):
    input = Input("T", min_rank=1)
    axis = Int()
    output = Output("T")

    @property
    def dot_length(self) -> int:
        return self.input.shape[self.axis]

    def infer(self, check: Check) -> Shape:
        shape = self.input.shape
        check_axis(check, self.axis, shape)
        return *shape[: self.axis], 1, *shape[self.axis + 1 :]

    def combine(self, a: Values, b: Values) -> Values:
        raise NotImplementedError

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return arith.reduce([x], self.axis, self.output.shape, lambda a, b: [self.combine(a[0], b[0])])[0]


class ReduceAll(Reduction, name="REDUCE_ALL"):
    types = each([BOOL])

    def combine(self, a: Values, b: Values) -> Values:
        return a & b


class ReduceAny(Reduction, name="REDUCE_ANY"):
    types = each([BOOL])

    def combine(self, a: Values, b: Values) -> Values:
        return a | b


class ReduceMax(Reduction, name="REDUCE_MAX"):
    nan_mode = NanMode()
    types = each((*INTS, *FLOATS, I64))

    def combine(self, a: Values, b: Values) -> Values:
        return maximum(a, b, self.output.dtype, self.nan_mode)


class ReduceMin(ReduceMax, name="REDUCE_MIN"):
    def combine(self, a: Values, b: Values) -> Values:
        return minimum(a, b, self.output.dtype, self.nan_mode)


class ReduceProduct(Reduction, name="REDUCE_PRODUCT"):
    types = each(FLOATS)
    float_accuracy = accuracy.ProductError()

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        return arith.accumulate(x, self.axis, np.multiply, self.output.dtype)


class ReduceSum(Reduction, name="REDUCE_SUM"):
    columns = "T Acc"
    types = (row(I32, I32), row(FP16, FP16), row(BF16, FP32), row(FP32, FP32), row(I64, I64))
    float_accuracy = accuracy.DotProduct()

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        total = arith.accumulate(x, self.axis, np.add, self.column("Acc"))
        return arith.round(total, self.output.dtype) if self.output.dtype.is_float else total


class ArgMax(Reduction, name="ARGMAX"):
    nan_mode = NanMode()
    output = Output("Out")
    columns = "T Out"
    types = (
        row(I8, I32),
        row(I16, I32, needs=INT16),
        *each(FP8S + FLOATS, I32),
        *each((*INTS, I64, *FP8S, *FLOATS), I64),
    )

    def infer(self, check: Check) -> Shape:
        shape = super().infer(check)
        return shape[: self.axis] + shape[self.axis + 1 :]

    @staticmethod
    def beats(later: Values, best: Values) -> Values:
        return later > best

    def first_best(self, best: Sequence[Values], later: Sequence[Values]) -> Sequence[Values]:
        a, b = best[0], later[0]
        better = self.beats(b, a)
        if self.input.dtype.is_float:
            winner, loser = (b, a) if self.nan_mode == "PROPAGATE" else (a, b)
            better = better | (np.isnan(winner) & ~np.isnan(loser))
        return [np.where(better, new, old) for old, new in zip(best, later)]

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        positions = np.arange(self.dot_length).reshape(-1, *[1] * (len(self.input.shape) - self.axis - 1))
        index = arith.reduce([x, positions], self.axis, self.output.shape, self.first_best)[1]
        return arith.fit(index, self.output.dtype, "index-overflow", "the index")


class ArgMin(ArgMax, name="ARGMIN"):
    since = V1_1
    types = tuple(each._replace(extensions=each.extensions | {"EXT-ARGMIN"}, since=V1_1) for each in ArgMax.types)

    @staticmethod
    def beats(later: Values, best: Values) -> Values:
        return later < best
