"""Random shapes, data and operands."""

import math
from typing import NamedTuple

import numpy as np

from tosakit import Builder, Graph, Value
from tosakit.graph import Node
from tosakit.numerics import blocks, floats
from tosakit.numerics.dtypes import BOOL, FP8UE8M0, FP32, I4, I8, public
from tosakit.numerics.packing import pack

MAKERS = {}
NAN_MODES = ("PROPAGATE", "IGNORE")
_NEAR_VECTOR_WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 40)


def maker(*names):
    """Register `f(draw, operator name, *types of the row)`, which returns the graph's outputs."""

    def register(function):
        MAKERS.update(dict.fromkeys(names, function))
        return function

    return register


class Case(NamedTuple):
    graph: Graph
    inputs: dict  # by name; bf16 and fp8 as ml_dtypes arrays


def stored(values, dtype):
    """Numbers in the stored form of `dtype`: floats are rounded, and integers wrap."""
    if dtype.element:  # `Draw.data` gives these in stored form
        return values
    if not dtype.is_float:
        return np.asarray(values).astype(dtype.storage)
    with np.errstate(all="ignore"):
        return np.asarray(floats.encode(floats.round_to(np.asarray(values, np.float64), dtype), dtype))


class Draw:
    """One graph in the making."""

    def __init__(self, rng, version=(1, 0), scale=1, risky=False):
        self.rng, self.scale, self.risky = rng, scale, risky
        self.builder = Builder((*version, 0)[:3])
        self.op = self.builder.op
        self.inputs = {}
        self.blocks = False  # whether last dimensions must be whole blocks
        self._late_constants = []

    def finish(self, outputs):
        graph = self.builder.build(*([outputs] if isinstance(outputs, Value) else outputs))
        for value in self._late_constants:
            value.data = pack(self.inputs.pop(value.name).view(value.dtype.storage), value.dtype)
            graph.main.inputs.remove(value.name)
            graph.main.nodes.insert(0, Node("CONST", [], [value.name]))
        return Case(graph, self.inputs)

    # Choices

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def channels(self):
        if self.blocks:
            return self.pick([32, 32, 64])
        return self.pick(_NEAR_VECTOR_WIDTHS) if self.chance(0.7) else self.between(1, 40)

    def shape(self, lowest_rank=0, rank=None):
        if self.blocks:
            lengths = [self.between(1, 2) for _ in range(self.between(int(self.scale >= 10), 3))]
            return tuple(self.grown([*lengths, self.channels()], range(len(lengths))))
        if rank is None:
            rank = self.between(max(lowest_rank, 1) if self.scale >= 10 else lowest_rank, 6)
        if rank == 0:
            return ()
        shape = [self.between(1, 4) for _ in range(rank - 1)] + [self.channels()]
        if self.chance(0.3):
            shape = self.rng.permutation(shape).tolist()
        while math.prod(shape) > 64 * self.scale:
            axis = self.between(0, rank - 1)
            if shape[axis] <= 4 or self.chance(0.1):
                shape[axis] = (shape[axis] + 1) // 2
        return tuple(self.grown(shape, range(rank - 1) if rank > 1 and self.chance(0.7) else range(rank)))

    def grown(self, shape, axes):
        """At large scales, `shape` stretched along `axes` to about the size asked for."""
        shape = list(shape)
        while self.scale >= 10 and math.prod(shape) < 40 * self.scale:
            axis = self.pick(axes)
            shape[axis] += self.between(1, 1 + shape[axis] // 2)
        return shape

    def broadcast_shapes(self, count):
        full = self.shape()
        if self.chance(0.35):
            return [full] * count
        keepers = [self.between(0, count - 1) for _ in full]
        if self.chance():
            keepers = keepers[:1] * len(full)
        return [
            tuple(size if keeper == i or self.chance() else 1 for size, keeper in zip(full, keepers))
            for i in range(count)
        ]

    # Data, as int64, float64 or bool

    def sprinkle(self, values, extras, share=None):
        """`values` with a share of them, or else just one, replaced by some of `extras`."""
        values = np.array(values)
        if share is None:
            values.flat[self.between(0, values.size - 1)] = self.pick(extras)
            return values
        return np.where(self.rng.random(values.shape) < share, self.rng.choice(extras, values.shape), values)

    def integers(self, shape, low, high):
        """Uniform, of mixed magnitudes or from a few neighbours, and often with the ends of the range."""
        values = self.rng.integers(low, high, shape, endpoint=True)
        style = self.between(0, 4)
        if style == 0:
            values = values >> self.rng.integers(0, max(-low, high).bit_length() + 1, shape)
        elif style == 1:
            values = self.rng.integers(-2, 3, shape)
        edges = [low, min(low + 1, high), -1, 0, 1, max(high - 1, low), high]
        return np.asarray(np.clip(self.sprinkle(values, edges, self.pick([0, 0.1, 0.5])), low, high))

    def reals(self, shape, dtype, summed=False):
        """Values of a float type. Those to be `summed` are mostly tame, or few sums would be finite."""
        rng = self.rng
        style = self.pick(["normal"] * (7 if summed else 2) + ["halves", "bits", "tiny", "zeros", "spread"])
        least = dtype.normal_min * 2.0**-dtype.fraction
        if style == "normal":
            values = rng.standard_normal(shape) * self.pick([0.1, 1, 1, 5])
        elif style == "halves":
            values = rng.integers(-7, 8, shape) / 2
        elif style == "tiny":  # subnormal, or with subnormal products
            values = rng.standard_normal(shape) * self.pick([3 * least, dtype.normal_min, dtype.normal_min**0.5])
        elif style == "zeros":
            values = rng.choice([0.0, -0.0, 0.0, -0.0, self.pick([-1.0, 1.0, np.nan, -np.inf])], shape)
        elif style == "spread":
            values = rng.standard_normal(shape) * 2.0 ** rng.integers(-12, 8, shape)
        else:
            bits = np.asarray(rng.integers(0, 1 << dtype.bits, shape, f"u{dtype.storage.itemsize}"))
            with np.errstate(invalid="ignore"):
                values = floats.decode(bits.view(dtype.storage), dtype).astype(np.float64)
        sizes = [0.0, 1.0, np.inf, np.nan, least, dtype.normal_min, dtype.normal_max, 1 + 2.0**-dtype.fraction]
        specials = sizes + [-size for size in sizes]
        if self.chance(0.15 if summed else 0.5):
            values = self.sprinkle(values, specials, self.pick([None, 0.02] if summed else [None, 0.1, 0.6]))
        return np.asarray(floats.decode(stored(values, dtype), dtype), np.float64)

    def data(self, shape, dtype, summed=False):
        if dtype is FP8UE8M0:
            scales = 2.0 ** self.rng.integers(-4, 4, shape)
            return self.sprinkle(scales, [2.0**-127, 2.0**-25, 2.0**17, 2.0**127, np.nan], self.pick([0, 0, 0.2]))
        if dtype.element:
            scales = stored(self.data(blocks.scale_shape(shape), FP8UE8M0), FP8UE8M0)
            return blocks.joined(stored(self.reals(shape, dtype.element, summed), dtype.element), scales)
        if dtype is BOOL:
            return np.asarray(self.rng.random(shape) < self.pick([0.05, 0.5, 0.95]))
        if dtype.is_float:
            return self.reals(shape, dtype, summed)
        return self.integers(shape, -7 if dtype is I4 else dtype.min, dtype.max)

    # Operands

    def input(self, values, dtype):
        array = stored(values, dtype)
        value = self.builder.input("input", array.shape, dtype)
        self.inputs[value.name] = public(array, dtype)
        return value

    def operand(self, values, dtype, constant=0.25):
        """A graph input or, with the given chance, a constant."""
        if not self.chance(constant):
            return self.input(values, dtype)
        if not self.risky:
            return self.builder.const(stored(values, dtype), dtype)
        # The builder refuses a constant that breaks a rule, so this is an input until the graph is finished.
        self._late_constants.append(self.input(values, dtype))
        return self._late_constants[-1]

    def parameter(self, values, dtype):
        """An operand that is usually a constant."""
        return self.operand(values, dtype, constant=0.7)

    def tensor(self, shape, dtype, summed=False):
        return self.operand(self.data(shape, dtype, summed), dtype)

    def scaled(self, shape, dtype):
        """The elements and the scales of an MX tensor."""
        return [self.tensor(shape, dtype, summed=True), self.tensor(blocks.scale_shape(shape), FP8UE8M0)]

    def zero_point(self, dtype):
        if dtype.is_float:
            return self.parameter([self.pick([0.0, 0.0, -0.0])], FP32 if dtype.element else dtype)
        return self.parameter([self.pick([0, -128, 127, *[self.between(-128, 127)] * 3]) if dtype is I8 else 0], dtype)
