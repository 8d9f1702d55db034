"""GATHER and SCATTER."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BOOL, I32, Array, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import ANY, FLOATS, FP8S, INTS, each
from tosakit.target import V1_1

_TYPES = (*each((BOOL, *INTS), I32, needs=ANY, since=V1_1), *each((*INTS, *FP8S, *FLOATS), I32))


def _in_range(op: Operator, arith: Arithmetic, indices: Values) -> None:
    rows = op.inputs[0].shape[1]
    arith.require((indices >= 0) & (indices < rows), "index-range", f"index {{}} is outside 0 to {rows - 1}", indices)


class Gather(Operator, name="GATHER"):
    moves_data = True
    values = Input("T", "N K C")
    indices = Input("Index", "N W", rule=_in_range)
    output = Output("T")
    columns = "T Index"
    types = _TYPES

    def infer(self, check: Check) -> Shape:
        return *self.indices.shape, self.values.shape[2]

    def evaluate(self, arith: Arithmetic, values: Array, indices: Array) -> Array:
        return values[np.arange(len(values))[:, None], indices]


class Scatter(Operator, name="SCATTER"):
    def _legal_indices(self, arith: Arithmetic, indices: Values) -> None:
        _in_range(self, arith, indices)
        indices = np.reshape(indices, self.indices.shape)
        order = np.argsort(indices, kind="stable")
        is_first = np.ones(indices.shape, bool)
        np.put_along_axis(is_first, order[:, 1:], np.diff(np.take_along_axis(indices, order, 1)) != 0, 1)
        hint = "updates of the same row need a SCATTER each"
        arith.require(is_first, "index-repeat", "index {} is used twice", indices, hint=hint)

    moves_data = True
    values_in = Input("T", "N K C")
    indices = Input("Index", "N W", rule=_legal_indices)
    input = Input("T", "N W C")
    values_out = Output("T")
    columns = "T Index"
    types = _TYPES

    def infer(self, check: Check) -> Shape:
        rows, updates = self.values_in.shape[1], self.indices.shape[1]
        check.require(self, updates <= rows, "too-many-indices", "{} indices into {} rows must repeat", updates, rows)
        return self.values_in.shape

    def evaluate(self, arith: Arithmetic, values: Array, indices: Array, updates: Array) -> Array:
        result = np.array(values)
        result[np.arange(len(values))[:, None], indices] = updates
        return result
