"""MATMUL and MATMUL_T."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values, Weights
from tosakit.numerics.dtypes import BF16, FP8E4M3, FP8E5M2, FP16, FP32, I8, I16, I32, I48, Array, Shape
from tosakit.numerics.window import Axis, Window
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.convolution import mixed_dot, needs_cast
from tosakit.ops.fields import Input, Operand, Output, ZeroPoint
from tosakit.ops.rows import BLOCKS, FLOATS, FP8S, Row, row
from tosakit.target import V1_0, V1_1

_MATRICES = {name: Input(None, min_rank=2) for name in ("a", "b")}
for _name, _field in _MATRICES.items():
    _field.name = _name


class MatMul(Operator, name="MATMUL"):
    """From TOSA 1.1 the operands may have any rank from 2, and their leading dimensions broadcast."""

    a = Input("A", "N H C")
    b = Input("B", "N C W", stored=True)
    a_zp = ZeroPoint("A")
    b_zp = ZeroPoint("B")
    output = Output("Out")
    columns = "A B Out"
    types: ClassVar[Sequence[Row]] = (
        row(I8, I8, I32),
        row(I16, I16, I48),
        *(row(fp8, fp8, FP16) for fp8 in FP8S),
        row(FP16, FP16, FP16),
        row(FP16, FP16, FP32),
        row(BF16, BF16, FP32),
        row(FP32, FP32, FP32),
        row(FP8E4M3, FP8E5M2, FP16, since=V1_1),
        row(FP8E5M2, FP8E4M3, FP16, since=V1_1),
        *(row(a, b, FP32, since=V1_1) for a in FP8S for b in FP8S),
    )
    float_accuracy = accuracy.DotProduct()

    depth_axis = -2  # of `b`: the one that is summed over

    @property
    def dot_length(self) -> int:
        return self.a.shape[-1]

    @property
    def macs(self) -> int:
        return self.output.size * self.dot_length

    def _check_dims(self, check: Check, taken: list[Operand[Any]]) -> bool:
        if self.series > V1_0:
            taken = [_MATRICES.get(field.name, field) for field in taken]
        return super()._check_dims(check, taken)

    def infer(self, check: Check) -> Shape:
        a, b = self.a.shape, self.b.shape
        message = "a has shape {} and b {}; expected C = {} in both"
        check.stop_if(b[self.depth_axis] != a[-1], "dimension", message, list(a), list(b), a[-1])
        pairs = list(itertools.zip_longest(a[-3::-1], b[-3::-1], fillvalue=1))[::-1]
        clash = any(1 not in pair and pair[0] != pair[1] for pair in pairs)
        check.stop_if(clash, "broadcast-shape", "the batches of {} and {} do not broadcast", list(a), list(b))
        self.traceable &= not needs_cast(self.output.dtype, self.b.dtype)
        batch = tuple(map(max, pairs))
        # Kernels take one batch dimension, or several where all share one matrix `b`.
        self.direct = a[:-2] == batch != () and (self.b.size == b[-1] * b[-2] or (len(batch) == 1))
        if not self.direct:
            self.traceable = False
        return *batch, a[-2], b[-3 - self.depth_axis]

    def evaluate(self, arith: Arithmetic, a: Values, b: Array, a_zp: Values, b_zp: Values) -> Values:
        dtype, shape = self.output.dtype, self.output.shape
        positions = shape[1:-1]
        if not self.direct:
            a, b = (np.broadcast_to(x, shape[:-2] + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
            positions = shape[-2:-1]
        b = b[None] if b.ndim == 2 else b[(0,) * (b.ndim - 3)]
        b = b.transpose(0, 2, 1) if self.depth_axis == -2 else b
        weights = Weights(b[(slice(None), slice(None), *[None] * len(positions))], self.b.dtype, b_zp)
        window = Window(Axis(size, size) for size in positions)
        sums = mixed_dot(arith, a if dtype.is_float else a - a_zp, self.a.dtype, weights, window, dtype)
        return sums if self.direct else sums.reshape(shape)


_NARROW = (FP16, BF16, *FP8S, *BLOCKS)


class MatMulT(MatMul, name="MATMUL_T"):
    since = V1_1
    b = Input("B", "N W C", stored=True)
    types = (
        *(row(*types, since=V1_1) for types in [(I8, I8, I32), (I16, I16, I48), (FP16, FP16, FP16)]),
        *(row(a, b, FP32, since=V1_1) for a, b in itertools.product(FLOATS + FP8S + BLOCKS, repeat=2)),
        *(row(a, b, BF16, since=V1_1) for a, b in itertools.product(_NARROW, repeat=2) if (a, b) != (FP16, FP16)),
    )

    depth_axis = -1
