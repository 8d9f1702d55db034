"""RESIZE."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import FP32, I8, I16, I32, I48, Array, Shape
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Choice, Input, Output, ShapeInput
from tosakit.ops.rows import BLOCKS, FLOATS, FP8S, INT16, row
from tosakit.target import V1_1


class Resize(Operator, name="RESIZE"):
    input = Input("In", "N IH IW C", stored=True)
    scale = ShapeInput("4")
    offset = ShapeInput("2")
    border = ShapeInput("2")
    mode = Choice("NEAREST", "BILINEAR")
    output = Output("Out")
    columns = "In Out"
    types = (
        *(row(I8, I8), row(I8, I32), row(I16, I16, needs=INT16), row(I16, I48)),
        *(row(dtype, dtype) for dtype in FLOATS),
        *(row(dtype, dtype, since=V1_1) for dtype in FP8S + BLOCKS),
    )
    float_accuracy = accuracy.RelativeToLargest()

    def infer(self, check: Check) -> Shape:
        source, target = self.input.dtype, self.output.dtype
        widens = source.is_int and self.mode == "BILINEAR"
        if source.element:
            self.moves_data = True  # type: ignore[misc]
        message = "{} cannot take {} to {}; it " + (
            "widens int8 to int32, int16 to int48" if widens else "keeps the type"
        )
        check.error_if(widens == (source is target), "mode-type", message, self.mode, source, target)
        check.error_if(source.element and self.mode != "NEAREST", "block-mode", "{} takes only NEAREST", source)
        check.stop_if(min(self.scale) < 1, "scale-range", "scale is {}; each must be at least 1", list(self.scale))
        batch, height, width, channels = self.input.shape
        return batch, self._length(check, 0, "y", height), self._length(check, 1, "x", width), channels

    def _length(self, check: Check, axis: int, name: str, size: int) -> int:
        n, d, offset, border = self.scale[2 * axis], self.scale[2 * axis + 1], self.offset[axis], self.border[axis]
        check.limit(n // d, "max_scale", "the {} scale {}/{}", name, n, d)
        check.error_if(n > 2048, "scale-numerator", "the {} scale's numerator is {}; the most is 2048", name, n)
        check.error_if(d >= 16 * n, "scale-shrink", "the {} scale {}/{} shrinks by 16 or more", name, n, d)
        message = "the {} {} is {}; expected {} to {}"
        check.error_if(not -n <= offset < 16 * n, "offset-range", message, name, "offset", offset, -n, 16 * n - 1)
        check.error_if(not -16 * n <= border < n, "border-range", message, name, "border", border, -16 * n, n - 1)
        span = (size - 1) * n - offset + border
        message = "in {}, (size {} - 1) * numerator {} - offset {} + border {} is {}, not a multiple of denominator {}"
        check.stop_if(span % d, "inexact-scale", message, name, size, n, offset, border, span, d)
        length = span // d + 1
        check.error_if(
            max(size, length) >= 16384,
            "image-size",
            "the {} size goes from {} to {}; the most is 16383",
            name,
            size,
            length,
        )
        return length

    def _samples(self, axis: int) -> tuple[Array, Array, Array, int]:
        """For each output position: the input positions on both sides, and its distance from the first in 1/n."""
        n, d = self.scale[2 * axis : 2 * axis + 2]
        whole, rest = np.divmod(np.arange(self.output.shape[axis + 1]) * d + self.offset[axis], n)
        return np.maximum(whole, 0), np.minimum(whole + 1, self.input.shape[axis + 1] - 1), rest, n

    def evaluate(self, arith: Arithmetic, x: Array) -> Values:
        dtype = self.input.dtype
        y0, y1, dy, unit_y = self._samples(0)
        x0, x1, dx, unit_x = self._samples(1)
        if self.mode == "NEAREST":
            rows, columns = np.where(2 * dy >= unit_y, y1, y0), np.where(2 * dx >= unit_x, x1, x0)
            return x[:, rows][:, :, columns] if dtype.element else arith.take(x, dtype, rows, columns)
        if dtype.is_float:  # 16-bit types are interpolated in fp32 and rounded once
            dy, dx, unit_y, unit_x = arith.round(dy, FP32) / unit_y, arith.round(dx, FP32) / unit_x, 1, 1
        dy, dx = dy[:, None, None], dx[:, None]
        total = arith.take(x, dtype, y0, x0) * (unit_y - dy) * (unit_x - dx)
        total = total + arith.take(x, dtype, y0, x1) * (unit_y - dy) * dx
        total = total + arith.take(x, dtype, y1, x0) * dy * (unit_x - dx)
        total = total + arith.take(x, dtype, y1, x1) * dy * dx
        if dtype.is_float:
            return arith.round(total, dtype)
        return arith.assume(total, dtype.min * unit_y * unit_x, dtype.max * unit_y * unit_x)
