"""Cutting traced work into tasks that fit the cache and keep every thread busy. Tasks split outputs, never a sum."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tosakit.kernels.dot import dot_function
from tosakit.kernels.expr import DOUBLE, FLOAT, INT, constant
from tosakit.kernels.loop import Body, Call, Nest, loop_call
from tosakit.kernels.targets import Target
from tosakit.kernels.tracer import Assignment, Phase, Windowed
from tosakit.kernels.views import SCRATCH, PerTask, View, cache_lines, dense_strides
from tosakit.numerics.dtypes import Array, Shape
from tosakit.numerics.window import Axis

_TILE_BYTES = 96 << 10  # a task's scratch memory, well inside a level-2 cache
_TASK_COST = 16_000  # roughly in cycles: less is not worth handing to another thread
_LONGEST_TASK = 1e8  # a run can be stopped only between tasks
_TASKS_PER_THREAD = 4


class Job(NamedTuple):
    """Independent tasks, each of which makes `calls` in order."""

    tasks: int
    calls: list[Call]
    cost: float
    scratch: int = 0


def _wanted_tasks(cost: float, threads: int) -> int:
    shared = min(cost // (_TASK_COST * threads), _TASKS_PER_THREAD) * threads if threads > 1 else 1
    return int(max(shared, min(cost // _LONGEST_TASK, 1 << 16), 1))


def _element_cost(body: Body) -> float:
    return len(body.key[0]) / 16 * (1 + sum(math.prod(fold.extents) for fold in body.folds) / 2) + len(body.lookups)


def assignment_job(target: Target, threads: int, assignment: Assignment) -> Job:
    shape, body = assignment.destination.shape, Body(assignment.value, assignment.checks)
    nest = Nest(list(shape), [assignment.destination, *(load.data.broadcast(shape) for load in body.loads)]).collapsed()
    scattered = sum(view.strides[-1] not in (0, view.dtype.itemsize) for view in nest.views)
    cost = math.prod(shape) * (_element_cost(body) + scattered)
    nest = nest.split(_wanted_tasks(cost, threads))
    return Job(max(map(np.size, nest.extents)), [loop_call(target, body, nest)], cost)


def windowed_jobs(target: Target, threads: int, assignment: Assignment, windowed: Windowed) -> list[Job]:
    bodies = Body(windowed.source), Body(assignment.value, assignment.checks)
    return [_Tiling(target, threads, assignment.destination, windowed, phase).job(*bodies) for phase in windowed.phases]


def _clipped(positions: PerTask, size: int) -> PerTask:
    return min(max(positions, 0), size) if isinstance(positions, int) else np.minimum(np.maximum(positions, 0), size)


class _Tiling:
    """One phase of a windowed operator. A tile is one index of the first dimensions, a range of the next, and all
    of the rest, for a range of channels."""

    def __init__(self, target: Target, threads: int, destination: View, windowed: Windowed, phase: Phase) -> None:
        self.target, self.destination, self.windowed, self.phase = target, destination, windowed, phase
        self.tile = windowed.tile if phase.packed else None
        self.axes = [Axis(len(destination), len(destination)), *phase.window]
        # With one tap there is no need to stage what a stride skips.
        self.skips = [axis.stride if axis.taps == 1 and axis.first == 0 else 1 for axis in self.axes]
        self.axes = [
            a._replace(size=-(-a.size // skip), stride=a.stride // skip) for a, skip in zip(self.axes, self.skips)
        ]
        self.depth = math.prod(windowed.shape[len(self.axes) :])
        self.depth += -self.depth % (self.tile.group if self.tile else 1)
        self.channels = destination.shape[-1]
        outputs = [axis.outputs for axis in self.axes]
        pixels = math.prod(outputs)
        per_output = phase.window.taps * (self.depth / 12 / self.tile.group if self.tile else 1 / 6) + 1
        self.cost = pixels * self.channels * per_output
        wanted = _wanted_tasks(self.cost, threads)

        self.width = self.channels
        pixel_bytes = self.depth * windowed.storage.itemsize * math.prod(axis.stride for axis in self.axes)
        if windowed.tile:
            panels = -(-self.channels // windowed.tile.channels)
            # Where the weights outweigh the input, each task takes some of the weights and all of the input.
            parts = max(wanted if self.channels * phase.window.taps > 2 * pixels else 1, -(-self.channels // 384))
            self.width = -(-panels // min(parts, panels)) * windowed.tile.channels
            wanted = -(-wanted // -(-self.channels // self.width))
            pixel_bytes += self.width * windowed.tile.sum_storage.itemsize
        most_pixels = max(min(max(_TILE_BYTES // pixel_bytes, 48), -(-pixels // wanted)), 1)
        if phase.packed and len(phase.packed) > 1:  # each image has weights of its own
            most_pixels = min(most_pixels, pixels // outputs[0])
        self.shape = self._tile_shape(outputs, most_pixels, threads)

        grid = [-(-size // part) for size, part in zip([*outputs, self.channels], [*self.shape, self.width])]
        self.tasks = math.prod(grid)
        indices = np.unravel_index(np.arange(self.tasks), grid)
        self.starts = [
            index * part if count > 1 else 0 for index, part, count in zip(indices, [*self.shape, self.width], grid)
        ]
        self.counts = [
            np.minimum(size - start, part) if size % part and count > 1 else min(size, part)
            for size, start, part, count in zip([*outputs, self.channels], self.starts, [*self.shape, self.width], grid)
        ]
        spans = tuple(axis.span(count) for axis, count in zip(self.axes, self.shape))
        self.staged = View(SCRATCH, windowed.storage, (*spans, self.depth))

    def _tile_shape(self, outputs: list[int], most_pixels: int, threads: int) -> Shape:
        for index, axis in enumerate(self.axes):
            inner = math.prod(outputs[index + 1 :])
            # Rows that windows share are staged again for each tile, so such tiles are allowed a few rows.
            overlap = axis.span(1) - axis.stride
            if inner <= most_pixels or (overlap > 0 and inner <= 8 * most_pixels):
                rows = max(most_pixels // inner, min(2 * overlap // axis.stride, axis.outputs // threads), 1)
                parts = -(-axis.outputs // rows)
                parts += -parts % threads if parts > 1 else 0
                return (*[1] * index, -(-axis.outputs // parts), *outputs[index + 1 :])
        raise AssertionError

    def job(self, staging: Body, finishing: Body) -> Job:
        windowed = self.windowed
        scratch = cache_lines(len(self.staged) * self.staged.strides[0])
        calls = self._stage(staging) if self.phase.window.taps else []
        if windowed.tile:
            rows = -(-math.prod(self.shape) // windowed.tile.pixels) * windowed.tile.pixels
            sums = View(SCRATCH, windowed.tile.sum_storage, (rows, self.width), offset=scratch)
            calls.append(self._dot(sums) if self.tile else self._fill(sums, 0))
            slot = sums.reshape((*self.shape, self.width))
            scratch += rows * sums.strides[0]
        else:
            *strides, channel = self.staged.strides
            steps = tuple(stride * axis.step for stride, axis in zip(strides, self.axes))[1:]
            slot = self.staged.restrided(
                (), [*(s * axis.stride for s, axis in zip(strides, self.axes)), channel], 0, steps
            )

        def placed(view: View) -> View:
            view = view.broadcast(self.destination.shape)
            return (view[(slice(None), *self.phase.outputs)] if len(windowed.phases) > 1 else view).moved(self.starts)

        views = [slot if load is windowed.slot else placed(load.data) for load in finishing.loads]
        calls.append(
            loop_call(self.target, finishing, Nest(self.counts, [placed(self.destination), *views]).collapsed())
        )
        return Job(self.tasks, calls, self.cost, scratch)

    def _fill(self, view: View, value: float) -> Call:
        kind = INT if view.dtype.kind == "i" else FLOAT if view.dtype.itemsize == 4 else DOUBLE
        body = Body(constant(np.array(value, np.int32 if kind == INT else view.dtype)))
        return loop_call(self.target, body, Nest(list(view.shape), [view]).collapsed())

    def _stage(self, body: Body) -> list[Call]:
        shape = self.windowed.shape
        channels = shape[len(self.axes) :]
        sources, places, extents = [], [], []
        for axis, start, count in zip(self.axes, self.starts, self.counts):
            wanted, span, padded = start * axis.stride + axis.lowest, axis.span(count), axis.padded
            sources.append(first := _clipped(wanted, axis.size) if padded else wanted)
            places.append(first - wanted if padded else 0)
            extents.append(_clipped(wanted + span, axis.size) - first if padded else span)
        strides = (*self.staged.strides[:-1], *dense_strides(channels, self.staged.dtype.itemsize))
        skipping = tuple(slice(None, None, skip) for skip in self.skips) if max(self.skips) > 1 else ()
        views = [load.data.broadcast(shape)[skipping].moved(sources) for load in body.loads]
        nest = Nest([*extents, *channels], [self.staged.restrided((), strides).moved(places), *views])
        padding = [self._fill(self.staged, self.windowed.fill)] if any(axis.padded for axis in self.axes) else []
        return [*padding, loop_call(self.target, body, nest.collapsed())]

    def _dot(self, sums: View) -> Call:
        tile, packed, strides = self.tile, self.phase.packed, self.staged.strides
        assert tile and packed
        pixel_table = _pixel_table(self.shape, tuple(axis.stride for axis in self.axes), strides, len(sums))
        taps = tuple(range(a.first - a.lowest, a.first - a.lowest + a.taps * a.step, a.step) for a in self.axes)
        run_table = _run_table(taps, strides, self.depth // tile.group, tile.group, self.windowed.longest_run)

        weights = packed.moved([self.starts[0] if len(packed) > 1 else 0, self.starts[-1] // tile.channels])
        words = [0, weights.buffer.address + weights.offset, -(-self.counts[-1] // tile.channels), packed.strides[1]]
        words += [pixel_table.buffer.address, math.prod(self.counts[:-1]), run_table.buffer.address, len(run_table)]
        mask, copies = (0xFF, 0x01010101) if tile.bytewise else (0xFFFF, 0x10001)
        words += [sums.offset, sums.strides[0], (self.windowed.zero_point & mask) * copies, self.windowed.fill * copies]
        return Call(dot_function(self.target, tile), words, [packed, pixel_table, run_table])


@lru_cache(256)
def _pixel_table(counts: Shape, steps: Shape, strides: Shape, length: int) -> View:
    offsets = _offsets([range(0, count * step, step) for count, step in zip(counts, steps)], strides)
    return View.of(np.concatenate([offsets, np.zeros(length - len(offsets), np.int64)]))


@lru_cache(256)
def _run_table(taps: tuple[range, ...], strides: Shape, steps: int, group: int, longest: int) -> View:
    """The offset and the number of steps of each run."""
    if taps[-1].step == 1:  # neighbouring taps of the last axis make one run
        taps, steps = (*taps[:-1], taps[-1][:1]), steps * len(taps[-1])
    cuts = range(0, steps, longest)
    runs = [
        (start + cut * group * strides[-1], min(steps - cut, longest))
        for start in _offsets(taps, strides).tolist()
        for cut in cuts
    ]
    return View.of(np.array(runs, np.int64))


def _offsets(positions: Sequence[range], strides: Shape) -> Array:
    """The byte offset of every combination of positions, the last varying fastest."""
    offsets = np.zeros(1, np.int64)
    for along, stride in zip(positions, strides):
        if len(along) > 1 or along[0]:
            offsets = (offsets[:, None] + np.arange(along.start, along.stop, along.step) * stride).ravel()
    return offsets
