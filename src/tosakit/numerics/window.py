"""The geometry under every convolution and pool: which input positions each output position reads."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tosakit.numerics.dtypes import Shape

Slices = tuple[slice, ...]


class Axis(NamedTuple):
    """Tap k of output o reads input (o * stride + first + k * step) / spread, if that is a position in the input."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    first: int = 0
    step: int = 1
    spread: int = 1  # above 1 only in a transposed convolution, where stride is 1 and step is -1

    def phases(self) -> Iterator[tuple[slice, slice, "Axis"]]:
        """Split into ordinary axes, each with the outputs and taps that it stands for."""
        if self.spread == 1:
            yield slice(None), slice(None), self
            return
        for start in range(min(self.spread, self.outputs)):
            first, tap = divmod(start + self.first, self.spread)
            outputs, taps = len(range(start, self.outputs, self.spread)), len(range(tap, self.taps, self.spread))
            axis = Axis(self.size, outputs, taps, 1, first, -1)
            yield slice(start, None, self.spread), slice(tap, None, self.spread), axis

    def unpadded(self) -> Iterator[tuple[slice, slice, "Axis"]]:
        """Split an ordinary axis into those that read no padding, each with its outputs and taps."""
        spans = [(tap, outputs.start, outputs.stop) for tap, outputs, _ in self.overlaps()]
        edges = sorted({0, self.outputs, *(edge for _, *ends in spans for edge in ends)})
        for start, stop in itertools.pairwise(edges):
            taps = [tap for tap, low, high in spans if low <= start < high]
            low = taps[0] if taps else 0
            first = self.first + start * self.stride + low * self.step if taps else 0
            axis = self._replace(outputs=stop - start, taps=len(taps), first=first)
            yield slice(start, stop), slice(low, low + len(taps)), axis

    def overlaps(self) -> Iterator[tuple[int, slice, slice]]:
        """For each tap that meets the input: the outputs for which it does, and the inputs that they read."""
        for tap in range(self.taps):
            offset = self.first + tap * self.step
            if self.spread == 1:
                low, high = (
                    max(0, -(offset // self.stride)),
                    min(self.outputs, (self.size - 1 - offset) // self.stride + 1),
                )
                outputs = slice(low, high)
                inputs = slice(low * self.stride + offset, (high - 1) * self.stride + offset + 1, self.stride)
            else:
                low, high = (
                    max(0, -(-offset // self.spread)),
                    min(self.size, (self.outputs - 1 + offset) // self.spread + 1),
                )
                outputs = slice(low * self.spread - offset, (high - 1) * self.spread - offset + 1, self.spread)
                inputs = slice(low, high)
            if low < high:
                yield tap, outputs, inputs

    def span(self, outputs: Any) -> Any:
        """How many input positions, padding included, this many neighbouring outputs cover."""
        extra = ((self.taps - 1) * abs(self.step) if self.taps > 1 else 0) + 1 - self.stride
        return outputs if self.stride == 1 and not extra else outputs * self.stride + extra

    @property
    def lowest(self) -> int:
        """The lowest position that output 0 reads."""
        return self.first + (self.taps - 1) * self.step if self.step < 0 and self.taps else self.first

    @property
    def padded(self) -> bool:
        return (lowest := self.lowest) < 0 or lowest + self.span(self.outputs) > self.size


def _unpadded_phases(axis: Axis) -> Iterator[tuple[slice, slice, Axis]]:
    for outputs, taps, phase in axis.phases():
        for inner_outputs, inner_taps, part in phase.unpadded():
            chosen = range(axis.outputs)[outputs][inner_outputs], range(axis.taps)[taps][inner_taps]
            yield *(slice(each.start, each.stop, each.step) for each in chosen), part  # type: ignore[misc]


class Window(tuple[Axis, ...]):
    """One axis for each dimension between a tensor's batch and its channels."""

    @property
    def outputs(self) -> Shape:
        return tuple([axis.outputs for axis in self])

    @property
    def taps(self) -> int:
        return math.prod([axis.taps for axis in self])

    def phases(self, unpadded: bool = False) -> Iterator[tuple[Slices, Slices, "Window"]]:
        for parts in itertools.product(*(_unpadded_phases(axis) if unpadded else axis.phases() for axis in self)):
            outputs, taps, axes = zip(*parts)
            yield outputs, taps, Window(axes)

    def overlaps(self) -> Iterator[tuple[Shape, Slices, Slices]]:
        """The taps in pseudocode order, each with its output and input regions, batch included. Padding is skipped."""
        for parts in itertools.product(*(axis.overlaps() for axis in self)):
            tap, outputs, inputs = zip(*parts)
            yield tap, (slice(None), *outputs), (slice(None), *inputs)
