"""Arithmetic on shapes. It is all done while the graph is checked."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tosakit.errors import Status
from tosakit.graph import Value
from tosakit.numerics.dtypes import BOOL, I32, I64, SHAPE, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Abandon, Check, finding_at
from tosakit.ops.fields import Flag, Input, Inputs, Int, Operand, Output, ShapeInput
from tosakit.ops.reduction import check_axis
from tosakit.ops.rows import ANY, BLOCKS, FLOATS, FP8S, INTS, MX_ONLY, Row, each, row
from tosakit.target import V1_1


class ShapeOperator(Operator):
    since = V1_1
    folded = True
    types: ClassVar[Sequence[Row]] = (row(needs=f"{ANY} EXT-SHAPE", since=V1_1),)

    def require(self, check: Check, holds: bool, rule: str, message: str, *values: object) -> None:
        """Unlike other REQUIREs, these count even in a branch that is not taken."""
        if not holds:
            check.findings.append(finding_at(self.node, Status.UNPREDICTABLE, rule, message.format(*values)))
            raise Abandon

    def limit(self, check: Check, *shapes: Sequence[int]) -> None:
        check.limit(max(map(len, shapes)), "max_shape_len", "the length of a shape")


class Computed(ShapeOperator):
    output = Output(SHAPE)

    def dims(self, check: Check) -> Sequence[int]:
        raise NotImplementedError

    def infer(self, check: Check) -> Shape:
        dims = self.dims(check)
        self.require(check, all(I64.min <= dim <= I64.max for dim in dims), "overflow", "{} overflows int64", dims)
        check.constants[self.output] = np.array(dims, np.int64)
        return (len(dims),)


class Dim(Computed, name="DIM"):
    input1 = Input("T", min_rank=1)
    axis = Int()
    types = each((BOOL, *INTS, I64, *FP8S, *FLOATS, *MX_ONLY, *BLOCKS), needs="EXT-SHAPE", since=V1_1)

    def dims(self, check: Check) -> Sequence[int]:
        check_axis(check, self.axis, self.input1.shape)
        return [self.input1.shape[self.axis]]


class ConcatShape(Computed, name="CONCAT_SHAPE"):
    input = Inputs(SHAPE)

    def dims(self, check: Check) -> Sequence[int]:
        check.stop_if(not self.input, "no-inputs", "there is nothing to join")
        shapes = [self.known(check, value, "input") for value in self.input]
        check.error_if(not all(shapes), "empty-input", "an input is the empty shape")
        dims = [dim for shape in shapes for dim in shape]
        self.limit(check, dims)
        return dims


class SliceShape(Computed, name="SLICE_SHAPE"):
    input = ShapeInput()
    start = Input(I32, "1", constant=True)
    size = Input(I32, "1", constant=True)

    def dims(self, check: Check) -> Sequence[int]:
        self.limit(check, self.input)
        (start,), (size,) = self.known(check, self.start, "start"), self.known(check, self.size, "size")
        check.stop_if(start < 0, "start-range", "start is {}; it may not be negative", start)
        check.stop_if(size < 1, "size-range", "size is {}; expected at least 1", size)
        message = "start {} plus size {} is outside shape {}"
        check.stop_if(start + size > len(self.input), "bounds", message, start, size, list(self.input))
        return self.input[start : start + size]


class Paired(ShapeOperator):
    input1 = ShapeInput("length")
    input2 = ShapeInput("length")


class AssertEqualShape(Paired, name="ASSERT_EQUAL_SHAPE"):
    allow_broadcast = Flag()

    def _bind(self, check: Check, side: str, declared: list[Operand[Any]], values: list[Value]) -> Any:
        ignored = side == "output" and [value.dtype for value in values] == [SHAPE]  # ExecuTorch declares one
        return super()._bind(check, side, declared, [] if ignored else values)

    def infer(self, check: Check) -> list[Shape]:
        self.limit(check, self.input1)
        differ = any(a != b and not (self.allow_broadcast and 1 in (a, b)) for a, b in zip(self.input1, self.input2))
        message = "shapes {} and {} " + ("do not broadcast" if self.allow_broadcast else "differ")
        check.error_if(differ, "unequal", message, list(self.input1), list(self.input2))
        return []


class BinaryShape(Paired, Computed):
    function: ClassVar[Callable[..., Any]]

    def dims(self, check: Check) -> Sequence[int]:
        self.limit(check, self.input1)
        return list(map(type(self).function, self.input1, self.input2))


class AddShape(BinaryShape, name="ADD_SHAPE"):
    function = operator.add


class SubShape(BinaryShape, name="SUB_SHAPE"):
    function = operator.sub


class MulShape(BinaryShape, name="MUL_SHAPE"):
    function = operator.mul


class MaxShape(BinaryShape, name="MAX_SHAPE"):
    function = max


class MinShape(BinaryShape, name="MIN_SHAPE"):
    function = min


class Division(BinaryShape):
    def dims(self, check: Check) -> Sequence[int]:
        for a, b in zip(self.input1, self.input2):
            legal = (a >= 0 and b > 0) or (a <= 0 and b < 0)  # Arm's suite divides negative by negative
            self.require(check, legal, "input-range", "divides {} by {}; expected at least 0 by at least 1", a, b)
        return super().dims(check)


class ModShape(Division, name="MOD_SHAPE"):
    function = operator.mod


class DivFloorShape(Division, name="DIV_FLOOR_SHAPE"):
    function = operator.floordiv


class DivCeilShape(Division, name="DIV_CEIL_SHAPE"):
    function = staticmethod(lambda a, b: -(-a // b))


class Exp2Shape(Computed, name="EXP2_SHAPE"):
    input = ShapeInput()

    def dims(self, check: Check) -> Sequence[int]:
        self.limit(check, self.input)
        powers = list(self.input)
        self.require(check, all(0 <= x < 63 for x in powers), "input-range", "input is {}; expected 0 to 62", powers)
        check.limit(max(powers, default=0) + 1, "max_log2_size", "the number of bits in the result")
        return [1 << power for power in powers]


class Log2FloorShape(Computed, name="LOG2_FLOOR_SHAPE"):
    input = ShapeInput()

    @staticmethod
    def function(x: int) -> int:
        return x.bit_length() - 1

    def dims(self, check: Check) -> Sequence[int]:
        self.limit(check, self.input)
        sizes = list(self.input)
        self.require(check, min(sizes, default=1) >= 1, "input-range", "input is {}; each must be at least 1", sizes)
        return list(map(self.function, sizes))


class Log2CeilShape(Log2FloorShape, name="LOG2_CEIL_SHAPE"):
    @staticmethod
    def function(x: int) -> int:
        return (x - 1).bit_length()
