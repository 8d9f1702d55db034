"""A method for each operator that TOSA 1.1 adds."""

from collections.abc import Callable, Sequence

from tosakit.builder.core import Core, Dims, NanMode, Tensor, Type
from tosakit.builder.operators import Operators
from tosakit.graph import Value
from tosakit.numerics.dtypes import BLOCK, FP32, I32

Scaled = Sequence[Value]  # the elements and the scales of an MX tensor


def _of_shape(op: str) -> Callable[[Core, Dims], Value]:
    def method(self: Core, dims: Dims) -> Value:
        return self.op(op, [self._shape(dims)])[0]

    return method


def _of_shapes(op: str) -> Callable[[Core, Dims, Dims], Value]:
    def method(self: Core, a: Dims, b: Dims) -> Value:
        return self.op(op, [self._shape(a), self._shape(b)])[0]

    return method


class DraftOperators(Operators):
    def argmin(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE", out_type: Type = I32) -> Value:
        return self.op("ARGMIN", [x], out_type, axis=axis, nan_mode=nan_mode)[0]

    def avg_pool2d_adaptive(
        self, x: Value, kernel: Dims, stride: Dims = (1, 1), pad: Dims = (0, 0, 0, 0),
        input_zp: Tensor = 0, output_zp: Tensor = 0, acc_type: Type | None = None,
    ) -> Value:  # fmt: skip
        operands = [x, self._zero_point(input_zp, x), self._zero_point(output_zp, x)]
        return self._accumulating(
            "AVG_POOL2D_ADAPTIVE", [*operands, *map(self._shape, (kernel, stride, pad))], acc_type
        )

    def max_pool2d_adaptive(
        self, x: Value, kernel: Dims, stride: Dims = (1, 1), pad: Dims = (0, 0, 0, 0), nan_mode: NanMode = "PROPAGATE"
    ) -> Value:
        return self.op("MAX_POOL2D_ADAPTIVE", [x, *map(self._shape, (kernel, stride, pad))], nan_mode=nan_mode)[0]

    def matmul_t(self, a: Tensor, b: Tensor, a_zp: Tensor = 0, b_zp: Tensor = 0, out_type: Type | None = None) -> Value:
        a, b = self._pair(a, b)
        return self.op("MATMUL_T", [a, b, self._zero_point(a_zp, a), self._zero_point(b_zp, b)], out_type)[0]

    def row_gather(self, values: Value, indices: Tensor, row_count: Tensor = 1) -> Value:
        return self.op("ROW_GATHER", [values, self._tensor(indices, I32), self._vector(row_count, I32)])[0]

    # MX tensors as two operands

    def cast_to_block_scaled(self, x: Value, out_type: Type) -> list[Value]:
        return self.op("CAST_TO_BLOCK_SCALED", [x], out_type, block_size=BLOCK)

    def cast_from_block_scaled(self, x: Scaled, out_type: Type = FP32) -> Value:
        return self.op("CAST_FROM_BLOCK_SCALED", x, out_type, block_size=BLOCK)[0]

    def matmul_t_block_scaled(self, a: Scaled, b: Scaled) -> Value:
        return self.op("MATMUL_T_BLOCK_SCALED", [*a, *b], block_size=BLOCK)[0]

    def conv2d_block_scaled(
        self, x: Scaled, weight: Scaled, bias: Tensor = 0, pad: Dims = (0, 0, 0, 0), stride: Dims = (1, 1),
        dilation: Dims = (1, 1),
    ) -> Value:  # fmt: skip
        operands = [*x, *weight, self._vector(bias, FP32), *map(self._shape, (pad, stride, dilation))]
        return self.op("CONV2D_BLOCK_SCALED", operands, block_size=BLOCK)[0]

    def reshape_block_scaled(self, x: Scaled, shape: Dims) -> list[Value]:
        """`x` may lack the scales, and then so does the result."""
        return self.op("RESHAPE_BLOCK_SCALED", [*x, self._shape(shape)], block_size=BLOCK if len(x) > 1 else 1)

    def row_gather_block_scaled(self, x: Scaled, indices: Tensor, row_count: Tensor = 1) -> list[Value]:
        """`x` may lack the scales, and then so does the result."""
        operands = [*x, self._tensor(indices, I32), self._vector(row_count, I32)]
        return self.op("ROW_GATHER_BLOCK_SCALED", operands, block_size=BLOCK if len(x) > 1 else 1)

    # Shapes

    exp2_shape = _of_shape("EXP2_SHAPE")
    log2_ceil_shape = _of_shape("LOG2_CEIL_SHAPE")
    log2_floor_shape = _of_shape("LOG2_FLOOR_SHAPE")

    add_shape = _of_shapes("ADD_SHAPE")
    div_ceil_shape = _of_shapes("DIV_CEIL_SHAPE")
    div_floor_shape = _of_shapes("DIV_FLOOR_SHAPE")
    max_shape = _of_shapes("MAX_SHAPE")
    min_shape = _of_shapes("MIN_SHAPE")
    mod_shape = _of_shapes("MOD_SHAPE")
    mul_shape = _of_shapes("MUL_SHAPE")
    sub_shape = _of_shapes("SUB_SHAPE")

    def dim(self, x: Value, axis: int) -> Value:
        return self.op("DIM", [x], axis=axis)[0]

    def concat_shape(self, parts: Sequence[Dims]) -> Value:
        return self.op("CONCAT_SHAPE", list(map(self._shape, parts)))[0]

    def slice_shape(self, dims: Dims, start: int, size: int) -> Value:
        return self.op("SLICE_SHAPE", [self._shape(dims), self._vector(start, I32), self._vector(size, I32)])[0]

    def assert_equal_shape(self, a: Dims, b: Dims, allow_broadcast: bool = False) -> None:
        self.op("ASSERT_EQUAL_SHAPE", [self._shape(a), self._shape(b)], allow_broadcast=allow_broadcast)
