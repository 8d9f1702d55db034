"""Constants and IDENTITY."""

from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import BOOL, I4, I48, I64, SHAPE, Array, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import ANY, FLOATS, FP8S, INTS, each, row
from tosakit.target import V1_1


class Const(Operator, name="CONST"):
    """The checker records its data as known, so it never runs."""

    output = Output("T")
    types = (*each((BOOL, *INTS), needs=ANY), *each((I4, I48, *FP8S, *FLOATS)), row(I64, needs=ANY, since=V1_1))

    def infer(self, check: Check) -> Shape:
        found, needed = len(self.output.data or b""), self.output.nbytes
        check.stop_if(found < needed, "data-length", "has {} bytes of data; {} needs {}", found, self.output, needed)
        check.constants[self.output] = self.output.stored()
        return self.output.shape


class ConstShape(Const, name="CONST_SHAPE"):
    types = (row(SHAPE, needs=ANY),)


class Identity(Operator, name="IDENTITY"):
    moves_data = is_view = True
    input1 = Input("T")
    output = Output("T")
    types = Const.types

    def infer(self, check: Check) -> Shape:
        return self.input1.shape

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x
