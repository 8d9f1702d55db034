"""Operators that rearrange data without reading it."""

import itertools
import math
from operator import itemgetter

import numpy as np

from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Piece, Values
from tosakit.numerics.dtypes import BLOCK, BOOL, I8, I16, I32, I64, Array, Shape
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Input, Inputs, Int, Ints, Output, ShapeInput
from tosakit.ops.reduction import check_axis
from tosakit.ops.rows import BLOCKS, FLOATS, FP8S, INT16, INTS, each, row


class Layout(Operator):
    moves_data = True
    input1 = Input("T", min_rank=1)
    output = Output("T")
    types = each((BOOL, *INTS, *FP8S, *FLOATS, I64, *BLOCKS))

    def check_length(self, check: Check, name: str, per_dimension: int = 1) -> None:
        values, expected = getattr(self, name), per_dimension * len(self.input1.shape)
        check.stop_if(
            len(values) != expected, f"{name}-length", "{} is {}; expected {} values", name, list(values), expected
        )


class Concat(Operator, name="CONCAT"):
    moves_data = True
    input1 = Inputs("T", min_rank=1)
    axis = Int()
    output = Output("T")
    types = (*each((BOOL, I8, I32, *FP8S, *FLOATS, I64, *BLOCKS)), row(I16, needs=INT16))

    def infer(self, check: Check) -> Shape:
        check.stop_if(not self.input1, "no-inputs", "there is nothing to join")
        first, axis = self.input1[0].shape, self.axis
        check_axis(check, axis, first)
        for value in self.input1:
            shape = value.shape
            details = value.name, list(shape), list(first)
            check.stop_if(
                len(shape) != len(first), "input-rank", "{!r} has shape {}, of another rank than {}", *details
            )
            differs = shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]
            check.stop_if(differs, "input-shape", "{!r} has shape {}, unlike {} outside axis {}", *details, axis)
        return *first[:axis], sum(value.shape[axis] for value in self.input1), *first[axis + 1 :]

    def evaluate(self, arith: Arithmetic, *parts: Array) -> Values:
        edges = itertools.pairwise(itertools.accumulate((part.shape[self.axis] for part in parts), initial=0))
        places = [itemgetter((*[slice(None)] * self.axis, slice(*edge))) for edge in edges]
        return arith.assemble(self.output.shape, self.output.dtype, zip(places, parts))


class Pad(Layout, name="PAD"):
    padding = ShapeInput("2*rank")
    pad_const = Input("T", "1", constant=True)
    types = Layout.types[: -len(BLOCKS)]

    def infer(self, check: Check) -> Shape:
        self.check_length(check, "padding", 2)
        check.stop_if(min(self.padding) < 0, "padding-range", "padding is {}; none may be negative", list(self.padding))
        return tuple(map(sum, zip(self.padding[::2], self.input1.shape, self.padding[1::2])))

    def evaluate(self, arith: Arithmetic, x: Array, fill: Array) -> Values:
        inside = [slice(before, before + size) for before, size in zip(self.padding[::2], x.shape)]
        pieces: list[Piece] = [(itemgetter(tuple(inside)), x)]
        for axis, middle in enumerate(inside):
            pieces += [
                (itemgetter((*inside[:axis], edge)), fill) for edge in (slice(middle.start), slice(middle.stop, None))
            ]
        return arith.assemble(self.output.shape, self.output.dtype, pieces)


def reshaped(check: Check, tensor: Value, wanted: Shape) -> Shape:
    shape, size = wanted, tensor.size
    if shape.count(-1) == 1 and math.prod(shape) < 0:  # MLIR's lowerings leave one dimension to be worked out
        shape = tuple(size // -math.prod(shape) if dim == -1 else dim for dim in shape)
    message = "shape {} does not hold the {} elements of {}"
    check.stop_if(math.prod(shape) != size, "size", message, list(wanted), size, list(tensor.shape))
    return shape


class Reshape(Layout, name="RESHAPE"):
    is_view = True
    input1 = Input("T")
    shape = ShapeInput("rank")

    def infer(self, check: Check) -> Shape:
        return reshaped(check, self.input1, self.shape)

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x.reshape(self.output.shape)


class Reverse(Layout, name="REVERSE"):
    is_view = True
    axis = Int()

    def infer(self, check: Check) -> Shape:
        check_axis(check, self.axis, self.input1.shape)
        return self.input1.shape

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x[(*[slice(None)] * self.axis, slice(None, None, -1))]


class Slice(Layout, name="SLICE"):
    is_view = True
    start = ShapeInput("start_rank")
    size = ShapeInput("size_rank")

    def infer(self, check: Check) -> Shape:
        self.check_length(check, "start")
        self.check_length(check, "size")
        if -1 in self.size and -1 in self.output.shape:  # as in MLIR, a dynamic size takes all that is left
            ends = zip(self.start, self.size, self.input1.shape)
            vars(self)["size"] = tuple(limit - first if count == -1 else count for first, count, limit in ends)
        start, size, shape = list(self.start), list(self.size), list(self.input1.shape)
        message = "start is {}; in a block-scaled tensor the last must be a multiple of {}"
        check.error_if(self.input1.dtype.element and start[-1] % BLOCK, "block-start", message, start, BLOCK)
        check.error_if(min(start) < 0, "start-range", "start is {}; none may be negative", start)
        check.stop_if(min(size) < 1, "size-range", "size is {}; each must be at least 1", size)
        outside = any(first + count > limit for first, count, limit in zip(start, size, shape))
        check.error_if(outside, "bounds", "start {} plus size {} is outside shape {}", start, size, shape)
        return self.size

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x[tuple(slice(first, first + count) for first, count in zip(self.start, self.size))]


class Tile(Layout, name="TILE"):
    multiples = ShapeInput("rank")

    def infer(self, check: Check) -> Shape:
        self.check_length(check, "multiples")
        times = list(self.multiples)
        check.stop_if(min(times) < 1, "multiples-range", "multiples is {}; each must be at least 1", times)
        return tuple(size * times for size, times in zip(self.input1.shape, self.multiples))

    def evaluate(self, arith: Arithmetic, x: Array) -> Values:
        split = [dim for pair in zip(self.multiples, x.shape) for dim in pair]
        piece = (lambda result: result.reshape(split), x[(np.newaxis, slice(None)) * x.ndim])
        return arith.assemble(self.output.shape, self.output.dtype, [piece])


class Transpose(Layout, name="TRANSPOSE"):
    is_view = True
    perms = Ints()

    def infer(self, check: Check) -> Shape:
        self.check_length(check, "perms")
        perms, last = list(self.perms), len(self.perms) - 1
        check.stop_if(min(perms) < 0 or max(perms) > last, "perms-range", "perms is {}; expected 0 to {}", perms, last)
        check.stop_if(len(set(perms)) < len(perms), "perms-repeat", "perms {} names an axis twice", perms)
        message = "perms is {}; the last dimension of a block-scaled tensor must stay last"
        check.stop_if(self.input1.dtype.element and perms[-1] != last, "block-axis", message, perms)
        return tuple(self.input1.shape[axis] for axis in perms)

    def evaluate(self, arith: Arithmetic, x: Array) -> Array:
        return x.transpose(self.perms)
