"""Kernels for the dot products of operators that otherwise run in NumPy, such as those on block-scaled tensors."""

from tosakit.graph import Node, Value
from tosakit.numerics.arithmetic import Arithmetic, Values, Weights
from tosakit.numerics.dtypes import FP32, Array, DType
from tosakit.numerics.window import Window
from tosakit.ops import Operator
from tosakit.ops.fields import Input
from tosakit.runtime.fragments import run_steps

_FEWEST_MACS = 1 << 19


class _Dot(Operator):
    name = "a dot product"

    def __init__(self, values: Array, weights: Weights, window: Window, acc: DType) -> None:
        inputs = [Value("values", FP32, values.shape), Value("weights", weights.dtype, weights.stored.shape)]
        sums = Value("sums", FP32, (len(values), *window.outputs, weights.stored.shape[1]))
        super().__init__(Node(self.name, [], []), inputs, [sums])
        self.operands, self.operand_fields = inputs, [Input(None), Input(None, stored=True)]
        self.window, self.acc = window, acc

    @property
    def macs(self) -> int:
        return self.outputs[0].size * self.window.taps * self.inputs[0].shape[-1]

    def evaluate(self, arith: Arithmetic, values: Values, weights: Array) -> Values:
        return arith.dot(values, Weights(weights, self.inputs[1].dtype, 0), self.window, self.acc)


class CompiledDots(Arithmetic):
    """Gives the same bits as its base."""

    threads: int | None = 0  # 0 for all cores; None to compile nothing

    def dot(self, values: Values, weights: Weights, window: Window, acc: DType) -> Values:
        if self.threads is not None and acc.is_float:
            op = _Dot(values, weights, window, acc)
            if op.macs >= _FEWEST_MACS:
                known = dict(zip(op.operands, (values, weights.stored)))
                return run_steps([op], known, op.outputs, Arithmetic(self.precise), self.threads)[0]
        return super().dot(values, weights, window, acc)
