"""Cutting traced work into tasks that fit the cache and keep every thread busy. Tasks split outputs, never a sum."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels.dot import LAST_PIXELS, dot_function
from tosakit.kernels.expr import constant
from tosakit.kernels.loop import Body, Call, Nest, loop_call
from tosakit.kernels.targets import Target
from tosakit.kernels.tracer import Phase, Windowed
from tosakit.kernels.views import SCRATCH, Buffer, PerTask, View, cache_lines, dense_strides
from tosakit.numerics.dtypes import Array, Shape
from tosakit.numerics.window import Axis

_TILE_BYTES = 96 << 10  # a task's scratch memory, well inside a level-2 cache
_TASK_COST = 16_000  # roughly in cycles: less is not worth handing to another thread
_LONGEST_TASK = 1e8  # a run can be stopped only between tasks
_TASKS_PER_THREAD = 4


class Tasks(NamedTuple):
    """Independent tasks, each of which makes `calls` in order."""

    number: int
    calls: dict[str, Call]
    cost: float
    scratch: int = 0


def _wanted_tasks(cost: float, threads: int) -> int:
    shared = min(cost // (_TASK_COST * threads), _TASKS_PER_THREAD) * threads if threads > 1 else 1
    return int(max(shared, min(cost // _LONGEST_TASK, 1 << 16), 1))


def _element_cost(body: Body) -> float:
    steps = len(body.numbers) + 4 * body.key.count("macro")
    return steps / 16 * (1 + sum([math.prod(fold.extents) for fold in body.folds]) / 2) + len(body.lookups)


def assignment_tasks(target: Target, threads: int, result: View, body: Body) -> Tasks:
    nest = Nest(result.shape, [result, *[load.data.broadcast(result.shape) for load in body.loads]])
    scattered = [stride not in (0, view.dtype.itemsize) for view, stride in zip(nest.views, nest.strides[-1])]
    cost = math.prod(result.shape) * (_element_cost(body) + sum(scattered) + result.dtype.itemsize / 4)
    count = nest.split(_wanted_tasks(cost, threads))
    return Tasks(count, {"loop": loop_call(target, body, nest)}, cost)


@lru_cache(256)
def filling(storage: np.dtype[Any], value: float) -> Body:
    return Body(constant(np.array(value, np.int32 if storage.kind == "i" else storage)))


@lru_cache(256)
def _positions(grid: Shape) -> tuple[Array, ...]:
    """Along each axis of a grid of tasks, where each task is."""
    return np.unravel_index(np.arange(math.prod(grid)), grid)


def _clipped(positions: PerTask, size: int) -> PerTask:
    return min(max(positions, 0), size) if type(positions) is int else np.minimum(np.maximum(positions, 0), size)


class Tiling:
    """One phase of a windowed operator. A tile is one index of the first dimensions, a range of the next, and all
    of the rest, for a range of channels."""

    def __init__(self, target: Target, threads: int, destination: View, windowed: Windowed, phase: Phase) -> None:
        self.target, self.destination, self.windowed, self.phase = target, destination, windowed, phase
        self.tile = windowed.tile if phase.packed else None
        self.axes = [Axis(destination.shape[0], destination.shape[0]), *phase.window]
        self.skips: dict[int, int] = {}  # with one tap there is no need to stage what a stride skips
        outputs, taps, covered = [], 1, 1
        for index, axis in enumerate(self.axes):
            if axis.stride > 1 and axis.taps == 1 and axis.first == 0:
                self.skips[index] = axis.stride
                self.axes[index] = axis = axis._replace(size=-(-axis.size // axis.stride), stride=1)
            outputs.append(axis.outputs)
            taps, covered = taps * axis.taps, covered * axis.stride
        self.depth = math.prod(windowed.shape[len(self.axes) :])
        self.width = channels = destination.shape[-1]
        pixels = math.prod(outputs)
        self.cost = pixels * channels * (taps * (self.depth / 12 / self.tile.group if self.tile else 1 / 6) + 1)
        wanted = _wanted_tasks(self.cost, threads)

        pixel_bytes = self.depth * windowed.storage.itemsize * covered
        if windowed.tile:
            panels = -(-channels // windowed.tile.channels)
            # Where the weights outweigh the input, each task takes some of the weights and all of the input.
            parts = max(wanted if channels * taps > 2 * pixels else 1, -(-channels // 384))
            self.width = -(-panels // min(parts, panels)) * windowed.tile.channels
            wanted = -(-wanted // -(-channels // self.width))
            pixel_bytes += self.width * windowed.tile.sum_storage.itemsize
        most_pixels = max(min(max(_TILE_BYTES // pixel_bytes, 48), -(-pixels // wanted)), 1)
        if phase.packed and phase.packed.shape[0] > 1:  # each image has weights of its own
            most_pixels = min(most_pixels, pixels // outputs[0])
        self._cut(outputs, self._parts(outputs, most_pixels, threads), channels)
        spans = [axis.span(count) for axis, count in zip(self.axes, self.shape)]
        self.staged = View(SCRATCH, windowed.storage, (*spans, self.depth))

    def _parts(self, outputs: list[int], most_pixels: int, threads: int) -> list[int]:
        """Into how many each of the first axes is cut."""
        for index, axis in enumerate(self.axes):
            inner = math.prod(outputs[index + 1 :])
            # Rows that windows share are staged again for each tile, so such tiles are allowed a few rows.
            overlap = axis.span(1) - axis.stride
            if inner <= most_pixels or (overlap > 0 and inner <= 8 * most_pixels):
                rows = max(most_pixels // inner, min(2 * overlap // axis.stride, axis.outputs // threads), 1)
                parts = -(-axis.outputs // rows)
                return [*outputs[:index], min(parts + -parts % threads, axis.outputs) if parts > 1 else 1]
        raise AssertionError

    def _cut(self, outputs: list[int], parts: list[int], channels: int) -> None:
        """Find where each task starts, along the axes that are cut, and how far it goes along every axis."""
        cut = {axis: count for axis, count in enumerate(parts) if count > 1}
        if self.width < channels:
            cut[len(outputs)] = -(-channels // self.width)
        self.count = math.prod(cut.values())
        self.starts: dict[int, Array] = {}
        self.extents: list[PerTask] = [*outputs, channels]
        for (axis, count), position in zip(cut.items(), _positions(tuple(cut.values())) if cut else ()):
            size = self.extents[axis]
            part = self.width if axis == len(outputs) else size // count
            if part * count == size:
                self.starts[axis], self.extents[axis] = position * part, part
            else:  # channels come in whole panels; pixels are shared evenly, so that threads finish together
                edges = np.arange(count + 1)
                edges = np.minimum(edges * part, size) if axis == len(outputs) else edges * size // count
                self.starts[axis], self.extents[axis] = edges[position], (edges[1:] - edges[:-1])[position]
        self.shape = (*[-(-size // count) for size, count in zip(outputs, parts)], *outputs[len(parts) :])

    def tasks(self, staging: Body, finishing: Body) -> Tasks:
        windowed, shape = self.windowed, self.destination.shape
        scratch = cache_lines(self.staged.shape[0] * self.staged.strides[0])
        calls = self._stage(staging) if self.phase.window.taps else {}
        if windowed.tile:
            rows = math.prod(self.shape) + LAST_PIXELS - 1
            slot = View(SCRATCH, windowed.tile.sum_storage, (*self.shape, self.width), offset=scratch)
            if self.tile:
                calls["dot"] = self._dot(slot, rows)
            else:
                calls["zeros"] = self._fill(slot)
            scratch += rows * slot.strides[-2]
        else:
            *strides, channel = self.staged.strides
            steps = tuple([stride * axis.step for stride, axis in zip(strides, self.axes)])[1:]
            strides = [stride * axis.stride for stride, axis in zip(strides, self.axes)]
            slot = self.staged.restrided((), [*strides, channel], 0, steps)

        def placed(view: View) -> View:
            view = view.broadcast(shape)
            return (view[(slice(None), *self.phase.outputs)] if len(windowed.phases) > 1 else view).moved(self.starts)

        views = [slot if load is windowed.slot else placed(load.data) for load in finishing.loads]
        calls["finishing"] = loop_call(self.target, finishing, Nest(self.extents, [placed(self.destination), *views]))
        return Tasks(self.count, calls, self.cost, scratch)

    def _fill(self, view: View) -> Call:
        flat = View(SCRATCH, view.dtype, (math.prod(view.shape),), offset=view.offset)
        return loop_call(self.target, filling(view.dtype, 0), Nest(flat.shape, [flat]))

    def _stage(self, body: Body) -> dict[str, Call]:
        shape = self.windowed.shape
        sources, places, extents = {}, {}, []
        for index, (axis, count) in enumerate(zip(self.axes, self.extents)):
            wanted, span = axis.lowest, axis.span(count)
            if index in self.starts:
                wanted = self.starts[index] * axis.stride + wanted
            if axis.padded:
                first = _clipped(wanted, axis.size)
                sources[index], places[index], span = first, first - wanted, _clipped(wanted + span, axis.size) - first
            elif index in self.starts or wanted:
                sources[index] = wanted
            extents.append(span)
        channels = shape[len(self.axes) :]
        strides = (*self.staged.strides[:-1], *dense_strides(channels, self.staged.dtype.itemsize))
        skipping = tuple([slice(None, None, self.skips.get(i)) for i in range(len(self.axes))]) if self.skips else ()
        views = [load.data.broadcast(shape)[skipping].moved(sources) for load in body.loads]
        nest = Nest([*extents, *channels], [View(SCRATCH, self.staged.dtype, (), strides).moved(places), *views])
        padding = {"padding": self._fill(self.staged)} if places else {}
        return padding | {"staging": loop_call(self.target, body, nest)}

    def _dot(self, sums: View, rows: int) -> Call:
        tile, packed, strides = self.tile, self.phase.packed, self.staged.strides
        assert tile and packed
        pixels = _pixel_table(self.shape, [axis.stride * stride for axis, stride in zip(self.axes, strides)], rows)
        runs = _run_table(self.axes, strides, packed, self.windowed.longest_run)
        tables = [Buffer(pixels.nbytes, pixels), Buffer(runs.nbytes, runs)]
        starts = {0: self.starts[0]} if packed.shape[0] > 1 and 0 in self.starts else {}
        if (channel := len(self.axes)) in self.starts:
            starts[1] = self.starts[channel] // tile.channels
        words = [packed.moved(starts).offset, 0, 0, 0, -(-self.extents[-1] // tile.channels), packed.strides[1]]
        words += tables[0].address, math.prod(self.extents[:-1]), tables[1].address, len(runs)
        words += sums.offset, sums.strides[-2]
        return Call(dot_function(self.target, tile), words, tables)


def _pixel_table(counts: Shape, strides: list[int], length: int) -> Array:
    """The offset of each pixel of a tile, the last axis varying fastest. Those that fill the last rows get 0."""
    rows = [0]
    for count, stride in zip(counts[:-1], strides):
        rows = [row + step for row in rows for step in range(0, count * stride, stride)] if count > 1 else rows
    table, columns = np.zeros(length, np.int64), np.arange(0, counts[-1] * strides[-1], strides[-1])
    np.add.outer(rows, columns, out=np.ndarray((len(rows), len(columns)), np.int64, table))
    return table


def _run_table(axes: list[Axis], strides: Shape, packed: View, longest: int) -> Array:
    """The offset and the number of steps of each run."""
    _, _, *counts, steps, _, group = packed.shape
    offsets = [0]
    for axis, stride, taps in zip(axes[1:], strides[1:], counts):
        first, step = (axis.first - axis.lowest) * stride, axis.step * stride
        offsets = [offset + first + tap * step for offset in offsets for tap in range(taps)]
    cuts = range(0, steps, longest)
    runs = [(start + cut * group * strides[-1], min(steps - cut, longest)) for start in offsets for cut in cuts]
    return np.array(runs, np.int64)
