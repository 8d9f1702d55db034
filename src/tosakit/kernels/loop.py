"""The loop kernel: evaluates one expression over a strided index space, a vector at a time.

It never touches an element outside that space. A row's last vector steps back to end with the row, so some
elements are computed twice; that is why the result must not overlap an operand.
"""

import math
import struct
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels import byte_tables
from tosakit.kernels.expr import DOUBLE, FLOAT, INT, Expr, Fold
from tosakit.kernels.ir import Function
from tosakit.kernels.targets import Target
from tosakit.kernels.views import SCRATCH, OffsetTable, PerTask, View

_MOST_UNROLLED = 9


class Call(NamedTuple):
    """A kernel and its arguments, for every task of a step. A task where `function` is 0 skips it."""

    function: PerTask
    words: list[PerTask]
    views: list[View]  # what the words point into


class Body:
    """An expression and its checks, taken apart into structure, which selects the kernel, and arguments."""

    def __init__(self, result: Expr, checks: Sequence[Expr] = ()) -> None:
        self.result, self.checks = result, checks
        self.loads: list[Expr] = []
        self.scalars: list[Expr] = []
        self.lookups: list[Expr] = []
        self.folds: list[Fold] = []
        self._numbers: dict[Expr, int] = {}
        self._structure: list[Hashable] = []
        roots = tuple([self._visit(root) for root in (result, *checks)])
        self.key = (tuple(self._structure), roots)

    def _visit(self, expr: Expr) -> int:
        number = self._numbers.get(expr)
        if number:
            return number
        op, structure = expr.op, self._structure
        detail: Any = None
        if op == "scalar":
            self.scalars.append(expr)
        elif op == "load" or op == "lookup":
            (self.loads if op == "load" else self.lookups).append(expr)
            detail = expr.data.dtype.char
        elif op == "literal" or op == "wrap":
            detail = repr(expr.data)
        elif op == "shr":
            detail = expr.args[1].high <= 32
        elif op == "fold":
            fold, index = expr.data
            if not any(fold is seen for seen in self.folds):
                self.folds.append(fold)
            parts = tuple(map(self._visit, fold.starts + fold.states + fold.steps + fold.checks))
            detail = index, len(fold.extents), _unrolled(fold), parts
        entry: tuple[Hashable, ...] = op, expr.type, detail
        for arg in expr.args:
            entry += (self._visit(arg),)
        structure.append(entry)
        number = self._numbers[expr] = len(structure)
        return number


def _unrolled(fold: Fold) -> tuple[int, ...]:
    """The innermost extents that are written out in the code."""
    return next(tail for i in range(len(fold.extents) + 1) if math.prod(tail := fold.extents[i:]) <= _MOST_UNROLLED)


class Nest(NamedTuple):
    """An index space, and how the result (first) and each load of a body step through it."""

    extents: list[PerTask]
    views: list[View]

    def reordered(self, axes: Sequence[int], extents: list[PerTask]) -> "Nest":
        views = [view.restrided((), [view.strides[axis] if axis >= 0 else 0 for axis in axes]) for view in self.views]
        return Nest(extents, views)

    def collapsed(self) -> "Nest":
        """Drop unit dimensions, merge those that every view crosses in one stride, and put a long one last."""
        axes: list[int] = []
        extents: list[PerTask] = []
        columns = list(zip(*[view.strides for view in self.views]))
        for axis, extent in enumerate(self.extents):
            if type(extent) is int and OffsetTable not in map(type, columns[axis]):
                if extent == 1:
                    continue
                if axes and columns[axes[-1]] == tuple([stride * extent for stride in columns[axis]]):
                    axes[-1], extents[-1] = axis, extents[-1] * extent
                    continue
            axes.append(axis)
            extents.append(extent)
        if not axes:
            return self.reordered([-1], [1])
        if _smallest(extents[-1]) < 4 and max(sizes := list(map(_smallest, extents))) >= 8:
            longest = max(i for i, size in enumerate(sizes) if size >= 8)
            axes.append(axes.pop(longest))
            extents.append(extents.pop(longest))
        return self.reordered(axes, extents)

    def split(self, tasks: int) -> "Nest":
        """Share the outermost dimension that is long enough among at most `tasks` tasks."""
        room = [*self.extents[:-1], max(self.extents[-1] // 64, 1)]
        axis = next((axis for axis, size in enumerate(room) if size >= 4 * tasks), room.index(max(room)))
        if (tasks := min(tasks, room[axis])) == 1:
            return self
        edges = np.arange(tasks + 1) * self.extents[axis] // tasks
        starts = [0] * axis + [edges[:-1]]
        extents = [*self.extents[:axis], np.diff(edges), *self.extents[axis + 1 :]]
        return Nest(extents, [view.moved(starts) for view in self.views])


def _smallest(extent: PerTask) -> int:
    return extent if isinstance(extent, int) else int(extent.min(initial=1 << 62, where=extent > 0))


class _Access(NamedTuple):
    """What the code needs to know about a view."""

    type: str
    size: int
    in_scratch: bool
    tabled: tuple[bool, ...]
    window: int
    along_row: str  # "dense", "same" or "apart"

    @classmethod
    def of(cls, view: View) -> "_Access":
        last = view.strides[-1]
        along_row = "dense" if last == view.dtype.itemsize else "same" if last == 0 else "apart"
        return _access(view.dtype, view.buffer is SCRATCH, len(view.window), along_row, *map(type, view.strides))


@cache
def _access(dtype: np.dtype[Any], in_scratch: bool, window: int, along_row: str, *strides: type) -> _Access:
    tabled = tuple(stride is OffsetTable for stride in strides)
    return _Access(_lane_type(dtype), dtype.itemsize, in_scratch, tabled, window, along_row)


def _lane_type(dtype: np.dtype[Any]) -> str:
    return f"i{8 * dtype.itemsize}" if dtype.kind != "f" else FLOAT if dtype.itemsize == 4 else DOUBLE


@lru_cache(4096)
def _best_width(row: int, most: int, native: int) -> int:
    widths = [lanes for lanes in (128, 64, 32, 16, 8, 4, 1) if lanes <= min(most, row)]
    return min(widths, key=lambda lanes: -(-row // lanes) * (max(lanes, native) + native / 2))


def loop_call(target: Target, body: Body, nest: Nest) -> Call:
    accesses = tuple([_Access.of(view) for view in nest.views])
    row = _smallest(nest.extents[-1])
    gathers = any(lookup.data.dtype.itemsize > 1 or not target.has_byte_shuffle for lookup in body.lookups)
    if gathers or any(access.along_row == "apart" for access in accesses):
        most = min(target.lanes * (1 + bool(body.folds)), 8)
    else:
        moves = body.result.op in ("load", "scalar") and not body.lookups
        most = 2 * target.vector_bits // (8 * accesses[0].size if moves else 32)
    lanes = _best_width(row, most, target.lanes)

    key = (body.key, accesses, lanes)
    function: PerTask = target.function(key, lambda: _LoopFunction(target, body, accesses, lanes).text())
    for extent in nest.extents:
        if extent < 1 if isinstance(extent, int) else extent[extent.argmin()] < 1:
            function = np.where(extent > 0, function, 0)

    words, views = list(nest.extents), nest.views + [lookup.data for lookup in body.lookups]
    for view in nest.views:
        words.append(view.buffer.address + view.offset)
        for stride in view.strides + view.window:
            if isinstance(stride, OffsetTable):
                views.append(stride.offsets)
                stride = stride.offsets.buffer.address + stride.offsets.offset
            words.append(stride)
    for scalar in body.scalars:
        if scalar.kind == INT:
            words.append(scalar.data)
        else:
            words += struct.unpack("<q", struct.pack("<f4x" if scalar.kind == FLOAT else "<d", scalar.data))
    for lookup in body.lookups:
        words += [lookup.data.buffer.address, len(lookup.data) - 1]
    for fold in body.folds:
        words += fold.extents
    return Call(function, words, views)


class _Cursor:
    """A view's place in the loops, as IR values."""

    def __init__(self, code: Function, access: _Access) -> None:
        self.code, self.access = code, access
        self.pointer = code.pointer(access.in_scratch)
        self.strides = [code.pointer() if tabled else code.word() for tabled in access.tabled]
        self.window = [code.word() for _ in range(access.window)]

    def at(self, axis: int, index: str) -> str:
        code = self.code
        if self.access.tabled[axis]:
            return code.advance(self.pointer, code.read("i64", code.advance(self.strides[axis], index, 8)))
        return code.advance(self.pointer, index, self.strides[axis])

    def lanes(self, start: str) -> list[str]:
        code = self.code
        if self.access.tabled[-1]:
            return [self.at(-1, code.emit(f"add i64 {start}, {lane}")) for lane in range(code.lanes)]
        pointers = [self.at(-1, start)]
        for _ in range(code.lanes - 1):
            pointers.append(code.advance(pointers[-1], self.strides[-1]))
        return pointers


class _LoopFunction(Function):
    def __init__(self, target: Target, body: Body, accesses: Sequence[_Access], lanes: int) -> None:
        super().__init__(lanes)
        self.target = target
        extents = [self.word() for _ in accesses[0].tabled]
        result, *operands = cursors = [_Cursor(self, access) for access in accesses]
        self.cursors = dict(zip(body.loads, operands))
        for scalar in body.scalars:
            self.values[scalar] = self.splat(
                scalar.type, self.read(scalar.type, self.advance("%record", 8 * self.words))
            )
            self.words += 1
        self.tables = {lookup: (self.pointer(), self.word()) for lookup in body.lookups}
        self.fold_extents = {id(fold): [self.word() for _ in fold.extents] for fold in body.folds}
        self.fold_results: dict[int, list[str]] = {}
        last_start = self.emit(f"sub i64 {extents[-1]}, {lanes}")

        with ExitStack() as outer_loops:
            for axis, extent in enumerate(extents[:-1]):
                index = outer_loops.enter_context(self.loop(extent)).index
                for cursor in cursors:
                    cursor.pointer = cursor.at(axis, index)
            with self.loop(extents[-1], lanes) as row:
                self.start = self.call("llvm.smin.i64", "i64", ("i64", row.index), ("i64", last_start))
                value = self.value(body.result, result.access.type)
                self.require(body.checks)
                self._store(result, value)

    def _store(self, cursor: _Cursor, value: str) -> None:
        type = cursor.access.type
        if cursor.access.along_row == "dense":
            self.write(self.vector(type), value, self.advance(cursor.pointer, self.start, cursor.access.size))
            return
        for lane, pointer in enumerate(cursor.lanes(self.start)):
            self.write(type, self.emit(f"extractelement {self.vector(type)} {value}, i32 {lane}"), pointer)

    def _gather(self, type: str, pointers: Sequence[str]) -> str:
        vector = "poison"
        for lane, pointer in enumerate(pointers):
            vector = self.emit(
                f"insertelement {self.vector(type)} {vector}, {type} {self.read(type, pointer)}, i32 {lane}"
            )
        return vector

    def compute(self, expr: Expr) -> str:
        if expr.op == "load":
            cursor = self.cursors[expr]
            type, along_row = cursor.access.type, cursor.access.along_row
            if along_row == "dense":
                loaded = self.read(self.vector(type), self.advance(cursor.pointer, self.start, cursor.access.size))
            elif along_row == "same":
                loaded = self.splat(type, self.read(type, cursor.pointer))
            else:
                loaded = self._gather(type, cursor.lanes(self.start))
            return self.resize(loaded, type, expr.type)
        if expr.op == "lookup" and expr.data.dtype.itemsize == 1 and self.target.has_byte_shuffle:
            found = byte_tables.look_up(self, self.target, self.tables[expr][0], self.value(expr.args[0], "i8"))
            return self.resize(found, "i8", expr.type)
        if expr.op == "lookup":
            # Lanes that fail a check may hold any index, so keep them inside the table.
            table, last = self.tables[expr]
            limit = self.splat("i32", self.emit(f"trunc i64 {last} to i32"))
            indices = self.intrinsic("umin", "i32", self.value(expr.args[0], "i32"), limit)
            pointers = []
            for lane in range(self.lanes):
                index = self.emit(f"extractelement {self.vector('i32')} {indices}, i32 {lane}")
                pointers.append(self.advance(table, self.emit(f"zext i32 {index} to i64"), expr.data.dtype.itemsize))
            type = _lane_type(expr.data.dtype)
            return self.resize(self._gather(type, pointers), type, expr.type)
        if expr.op == "fold":
            fold, index = expr.data
            if id(fold) not in self.fold_results:
                starts = [self.value(start, state.type) for start, state in zip(fold.starts, fold.states)]
                self.fold_results[id(fold)] = self._fold(fold, 0, starts)
            return self.fold_results[id(fold)][index]
        return super().compute(expr)

    def _fold(self, fold: Fold, axis: int, states: list[str]) -> list[str]:
        if axis == len(fold.extents):
            outside = self.values
            self.values = outside | dict(zip(fold.states, states))
            states = [self.value(step, state.type) for step, state in zip(fold.steps, fold.states)]
            self.require(fold.checks)
            self.values = outside
            return states
        origins = {cursor: cursor.pointer for cursor in self.cursors.values() if cursor.window}

        def at(index: str | int, states: list[str]) -> list[str]:
            for cursor, origin in origins.items():
                cursor.pointer = self.advance(origin, index, cursor.window[axis])
            return self._fold(fold, axis + 1, states)

        if axis >= len(fold.extents) - len(_unrolled(fold)):
            for index in range(fold.extents[axis]):
                states = at(index, states)
            return states
        carried = [(self.vector(state.type), value) for state, value in zip(fold.states, states)]
        with self.loop(self.fold_extents[id(fold)][axis], 1, carried) as loop:
            loop.carried = at(loop.index, loop.carried)
        return loop.carried
