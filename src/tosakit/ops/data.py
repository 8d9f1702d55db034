"""Constants and IDENTITY."""

from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import BOOL, I4, I48, I64, SHAPE, Array, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import ANY, BLOCKS, FLOATS, FP8S, INTS, MX_ONLY, each, row


class Const(Operator, name="CONST"):
    """The checker records its data as known, so it never runs."""

    folded = True
    output = Output("T")
    types = (*each((BOOL, *INTS), needs=ANY), *each((I4, I48, *FP8S, *FLOATS, I64, *BLOCKS, *MX_ONLY)))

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
    types = tuple(each for each in Const.types if each.types[0] not in MX_ONLY)

    def infer(self, check: Check) -> Shape:
        return self.input1.shape

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x
