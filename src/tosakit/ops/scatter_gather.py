"""The gathers, and SCATTER."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BOOL, I32, I64, Array, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Output
from tosakit.ops.rows import ANY, BLOCKS, FLOATS, FP8S, INT, INTS, Row, each, row
from tosakit.target import V1_1

_TYPES = (
    *each((BOOL, *INTS), I32, needs=ANY, since=V1_1),
    *each((*INTS, *FP8S, *FLOATS, *BLOCKS), I32),
    *each((BOOL, *INTS, I64, *FP8S, *FLOATS, *BLOCKS), I64),
)


def _in_range(op: Operator, arith: Arithmetic, indices: Values) -> None:
    rows = op.inputs[0].shape[1]
    arith.require((indices >= 0) & (indices < rows), "index-range", f"index {{}} is outside 0 to {rows - 1}", indices)


def _flat_rows(indices: Array, values: Array) -> Array:
    """Indices into the rows of all batches together, which NumPy follows much faster than two indices."""
    return indices + np.arange(0, len(values) * values.shape[1], values.shape[1])[:, None]


def _gathered(values: Array, indices: Array) -> Array:
    values, indices = np.asarray(values), np.asarray(indices)
    return values.reshape(-1, values.shape[2]).take(_flat_rows(indices, values), axis=0)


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
        return _gathered(values, indices)


class RowGather(Operator, name="ROW_GATHER"):
    def _legal_indices(self, arith: Arithmetic, indices: Values) -> None:
        last = self.inputs[0].shape[1] - self.rows
        arith.require((indices >= 0) & (indices <= last), "index-range", f"index {{}} is outside 0 to {last}", indices)

    def _legal_count(self, arith: Arithmetic, count: Values) -> None:
        count = np.reshape(count, ())
        arith.error_if(count < 1, "row_count-range", "row_count is {}; expected at least 1", count)
        message = f"row_count is {{}}, but the output has {self.rows} rows for each index"
        arith.error_if(count != self.rows, "output-shape", message, count)

    since = V1_1
    moves_data = True
    traceable = repeatable = False
    values = Input("T", "N K C")
    indices = Input("Index", "N W", rule=_legal_indices)
    row_count = Input(I32, "1", constant=True, rule=_legal_count)
    output = Output("T")
    columns = "T Index"
    types: ClassVar[Sequence[Row]] = (
        *(each._replace(since=V1_1) for each in _TYPES if each.profiles != {INT}),
        row(I64, I32),
    )

    rows = 1  # for each index

    def infer(self, check: Check) -> Any:
        batch, count = self.indices.shape
        if self.row_count in check.constants:
            self.rows = max(check.constants[self.row_count].item(), 1)
        else:  # the output's shape must then say it
            declared = self.outputs[0].shape
            unknown = len(declared) != 3 or declared[1] == -1
            self.rows = self.known(check, self.row_count, "row_count")[0] if unknown else max(declared[1] // count, 1)
        return batch, count * self.rows, self.inputs[0].shape[2]

    def evaluate(self, arith: Arithmetic, *operands: Array) -> list[Array]:
        *tensors, indices, _ = operands
        rows = (indices[..., None] + np.arange(self.rows)).reshape(len(indices), -1)
        return [_gathered(tensor, rows) for tensor in tensors]


class Scatter(Operator, name="SCATTER"):
    def _legal_indices(self, arith: Arithmetic, indices: Values) -> None:
        _in_range(self, arith, indices)
        indices = np.asarray(indices).reshape(self.indices.shape)
        if np.diff(np.sort(indices.astype(np.int32) if self.indices.dtype is I32 else indices)).all():
            return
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
        result, row = np.array(values, order="C"), f"V{values.shape[2] * values.dtype.itemsize}"
        result.view(row).reshape(-1)[_flat_rows(indices, result)] = np.ascontiguousarray(updates).view(row)[..., 0]
        return result
