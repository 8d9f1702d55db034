"""The loop kernel: evaluates one expression over a strided index space, a vector at a time.

It never touches an element outside that space. A row's last vector steps back to end with the row, so some
elements are computed twice; that is why the result must not overlap an operand.
"""

import math
import struct
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels import byte_tables
from tosakit.kernels.expr import DOUBLE, FLOAT, INT, Expr, Fold
from tosakit.kernels.ir import Function
from tosakit.kernels.targets import Target
from tosakit.kernels.views import SCRATCH, Buffer, OffsetTable, PerTask, View
from tosakit.numerics.dtypes import Shape

_MOST_UNROLLED = 9
_SQUARE = 8  # elements along each side of what is transposed in registers
_DETAILED = frozenset(["lookup", "literal", "wrap", "macro", "shr", "fold"])


class Call(NamedTuple):
    """A kernel and its words, for every task of a job. A task where `function` is 0 skips it."""

    function: PerTask
    words: list[PerTask]  # the first ones still lack a layer's arguments
    tables: list[Buffer]  # what the others point into


class Body:
    """An expression and its checks, taken apart into structure, which selects the kernel, and arguments."""

    def __init__(self, result: Expr, checks: Sequence[Expr] = ()) -> None:
        self.result, self.checks = result, checks
        self.loads: list[Expr] = []
        self.scalars: list[Expr] = []
        self.lookups: list[Expr] = []
        self.folds: list[Fold] = []
        self.numbers: dict[Expr, int] = {}
        self._structure: list[Hashable] = []  # in postfix order: an earlier number, or operation, type and detail
        self._visit((result, *checks))
        self.key = tuple(self._structure)
        self.views: list[View] = [expr.data for expr in self.loads + self.lookups]

    def _visit(self, exprs: Sequence[Expr]) -> None:
        numbers, structure = self.numbers, self._structure
        for expr in exprs:
            if expr in numbers:
                structure.append(numbers[expr])
                continue
            op, detail = expr.op, None
            if op == "scalar":
                self.scalars.append(expr)
            elif op == "load":
                self.loads.append(expr)
                detail = expr.data.dtype.char
            else:
                if expr.args:
                    self._visit(expr.args)
                detail = self._detail(expr) if op in _DETAILED else None
            structure += op, expr.type, detail
            numbers[expr] = len(numbers)

    def _detail(self, expr: Expr) -> Hashable:
        op = expr.op
        if op == "lookup":
            self.lookups.append(expr)
            return expr.data.dtype.char
        if op == "shr":
            return expr.args[1].high <= 32
        if op != "fold":
            return expr.data if expr.kind == INT else repr(expr.data)  # which tells -0.0 from 0.0, and equals for NaN
        fold, index = expr.data
        if not any(fold is seen for seen in self.folds):
            self.folds.append(fold)
        self._visit(fold.starts + fold.states + fold.steps + fold.checks)
        return index, len(fold.states), len(fold.checks), len(fold.extents), _unrolled(fold.extents)

    def geometry(self) -> Hashable:
        """All that its calls depend on, but for `arguments`."""
        return self.key, *map(View.geometry, self.views), *[fold.extents for fold in self.folds]

    def arguments(self, result: Buffer) -> list[int]:
        words = [result.address] + [view.buffer.address for view in self.views]
        return words + [scalar.data if scalar.kind == INT else _float_bits(scalar) for scalar in self.scalars]


def _float_bits(scalar: Expr) -> int:
    return struct.unpack("<q", struct.pack("<f4x" if scalar.kind == FLOAT else "<d", scalar.data))[0]


@lru_cache(256)
def _unrolled(extents: Shape) -> Shape:
    """The innermost extents of a fold, which are written out in the code."""
    return next(tail for i in range(len(extents) + 1) if math.prod(tail := extents[i:]) <= _MOST_UNROLLED)


class Nest:
    """An index space, and how the result (first) and each load of a body step through it.

    It drops unit dimensions, merges those that every view crosses in one stride, and puts a long one last.
    """

    def __init__(self, extents: Sequence[PerTask], views: list[View]) -> None:
        self.views = views
        self.extents: list[PerTask] = []
        self.strides: list[tuple[Any, ...]] = []  # for each axis, those of all the views
        self.tabled = False
        for extent, strides in zip(extents, zip(*[view.strides for view in views])):
            if OffsetTable in map(type, strides):
                self.tabled = True
            elif type(extent) is int:
                if extent == 1:
                    continue
                if self.strides and self.strides[-1] == tuple([stride * extent for stride in strides]):
                    self.extents[-1], self.strides[-1] = self.extents[-1] * extent, strides
                    continue
            self.extents.append(extent)
            self.strides.append(strides)
        if not self.extents:
            self.extents, self.strides = [1], [(0,) * len(views)]
        if _smallest(self.extents[-1]) < 4 and max(sizes := list(map(_smallest, self.extents))) >= 8:
            longest = max(i for i, size in enumerate(sizes) if size >= 8)
            self.extents.append(self.extents.pop(longest))
            self.strides.append(self.strides.pop(longest))

    def arrange_squares(self) -> bool:
        """For a copy that transposes: put the source's dense axis next to the result's, if both are long enough."""
        size = self.views[0].dtype.itemsize
        if self.tabled or self.strides[-1][0] != size or self.strides[-1][1] in (0, size):
            return False
        for axis, (_, stride) in enumerate(self.strides):
            if stride == size and min(_smallest(self.extents[axis]), _smallest(self.extents[-1])) >= _SQUARE:
                self.extents.insert(-1, self.extents.pop(axis))
                self.strides.insert(-1, self.strides.pop(axis))
                return True
        return False

    def split(self, tasks: int) -> int:
        """Share the outermost dimension that is long enough among at most `tasks` tasks, and say how many."""
        if tasks == 1:
            return 1
        room = [*self.extents[:-1], max(self.extents[-1] // 64, 1)]
        axis = next((axis for axis, size in enumerate(room) if size >= 4 * tasks), room.index(max(room)))
        if (tasks := min(tasks, room[axis])) > 1:
            edges = np.arange(tasks + 1) * self.extents[axis] // tasks
            starts = edges[:-1]
            along = [view.restrided((), [stride]) for view, stride in zip(self.views, self.strides[axis])]
            self.views = [view.moved({0: starts}) for view in along]
            self.extents[axis], self.strides[axis] = edges[1:] - starts, tuple([v.strides[0] for v in self.views])
        return tasks


def _smallest(extent: PerTask) -> int:
    """Among the tasks that have work; there may be none, where a window lies wholly in the padding."""
    least = extent if type(extent) is int else extent.item(extent.argmin())
    return least if least > 0 else int(np.min(extent, initial=1 << 62, where=extent > 0))


def _lane_type(dtype: np.dtype[Any]) -> str:
    return f"i{8 * dtype.itemsize}" if dtype.kind != "f" else FLOAT if dtype.itemsize == 4 else DOUBLE


@lru_cache(4096)
def _best_width(row: int, most: int, native: int) -> int:
    widths = [lanes for lanes in (128, 64, 32, 16, 8, 4, 1) if lanes <= min(most, row)]
    return min(widths, key=lambda lanes: -(-row // lanes) * (max(lanes, native) + native / 2))


def loop_call(target: Target, body: Body, nest: Nest) -> Call:
    copies = body.result.op == "load" and not body.checks and body.views[0].dtype == nest.views[0].dtype
    squares = copies and nest.arrange_squares()
    words = [view.offset for view in nest.views] + [0] * (len(body.lookups) + len(body.scalars))
    tables = []
    words += nest.extents
    for strides in nest.strides:
        words += strides
    if nest.tabled:
        tables = [word.offsets.buffer for word in words if type(word) is OffsetTable]
        words = [w.offsets.buffer.address + w.offsets.offset if type(w) is OffsetTable else w for w in words]
    for view in nest.views if body.folds else ():
        words += view.window
    for lookup in body.lookups:
        words.append(len(lookup.data) - 1)
    for fold in body.folds:
        words += fold.extents

    rows = [
        "dense" if stride == view.dtype.itemsize else "same" if stride == 0 else "apart"
        for view, stride in zip(nest.views, nest.strides[-1])
    ]
    gathers = body.lookups and (not target.has_byte_shuffle or any(x.data.dtype.itemsize > 1 for x in body.lookups))
    if gathers or "apart" in rows:
        most = min(target.lanes * (1 + bool(body.folds)), 8)
    else:
        moves = body.result.op in ("load", "scalar") and not body.lookups
        most = 2 * target.vector_bits // (8 * nest.views[0].dtype.itemsize if moves else 32)
    lanes = _SQUARE if squares else _best_width(_smallest(nest.extents[-1]), most, target.lanes)

    accesses = [(view.dtype.char, view.buffer is SCRATCH, len(view.window)) for view in nest.views]
    tabled = [type(stride) is OffsetTable for strides in nest.strides for stride in strides] if nest.tabled else []
    key = body.key, lanes, squares, len(nest.extents), *rows, *accesses, *tabled
    function: PerTask = target.function(key, lambda: _LoopFunction(target, body, nest, rows, lanes, squares).text())
    for extent in nest.extents:
        if (extent if type(extent) is int else extent.item(extent.argmin())) < 1:
            function = np.where(extent > 0, function, 0)
    return Call(function, words, tables)


class _Cursor:
    """A view's place in the loops, as IR values."""

    def __init__(self, code: Function, view: View, along_row: str) -> None:
        self.code, self.type, self.size, self.along_row = code, _lane_type(view.dtype), view.dtype.itemsize, along_row
        self.pointer = code.pointer(view.buffer is SCRATCH)
        self.strides: list[str] = []
        self.tabled: list[bool] = []
        self.window: list[str] = []

    def at(self, axis: int, index: str) -> str:
        code = self.code
        if self.tabled[axis]:
            return code.advance(self.pointer, code.read("i64", code.advance(self.strides[axis], index, 8)))
        return code.advance(self.pointer, index, self.strides[axis])

    def lanes(self, start: str) -> list[str]:
        code = self.code
        if self.tabled[-1]:
            return [self.at(-1, code.emit(f"add i64 {start}, {lane}")) for lane in range(code.lanes)]
        pointers = [self.at(-1, start)]
        for _ in range(code.lanes - 1):
            pointers.append(code.advance(pointers[-1], self.strides[-1]))
        return pointers


class _LoopFunction(Function):
    def __init__(self, target: Target, body: Body, nest: Nest, rows: Sequence[str], lanes: int, squares: bool) -> None:
        super().__init__(lanes)
        self.target = target
        result, *operands = cursors = [_Cursor(self, view, row) for view, row in zip(nest.views, rows)]
        self.cursors = dict(zip(body.loads, operands))
        tables = [self.pointer() for _ in body.lookups]
        for scalar in body.scalars:
            self.values[scalar] = self.splat(scalar.type, self.word(scalar.type))
        extents = [self.word() for _ in nest.extents]
        for cursor, stride in (pair for strides in nest.strides for pair in zip(cursors, strides)):
            cursor.tabled.append(type(stride) is OffsetTable)
            cursor.strides.append(self.pointer() if cursor.tabled[-1] else self.word())
        for cursor, view in zip(cursors, nest.views):
            cursor.window = [self.word() for _ in view.window if body.folds]
        self.tables = {lookup: (table, self.word()) for lookup, table in zip(body.lookups, tables)}
        self.fold_extents = {id(fold): [self.word() for _ in fold.extents] for fold in body.folds}
        self.fold_results: dict[int, list[str]] = {}

        with ExitStack() as loops:

            def stepping_back(extent: str) -> str:
                last = self.emit(f"sub i64 {extent}, {lanes}")
                index = loops.enter_context(self.loop(extent, lanes)).index
                return self.call("llvm.smin.i64", "i64", ("i64", index), ("i64", last))

            for axis, extent in enumerate(extents[:-1]):
                in_squares = squares and axis == len(extents) - 2
                index = stepping_back(extent) if in_squares else loops.enter_context(self.loop(extent)).index
                for cursor in cursors:
                    cursor.pointer = cursor.at(axis, index)
            self.start = stepping_back(extents[-1])
            if squares:
                self._transpose(result, operands[0])
            else:
                value = self.value(body.result, result.type)
                self.require(body.checks)
                self._store(result, value)

    def _transpose(self, result: _Cursor, source: _Cursor) -> None:
        """Interleaving the first half of the vectors with the second, once for each bit of an index, turns a square."""
        type, lanes = result.type, self.lanes
        vectors = [self.read(self.vector(type), pointer) for pointer in source.lanes(self.start)]
        halves = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, lanes // 2)]
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(vectors, vectors[lanes // 2 :])
            vectors = [self.picked(type, lanes, half, *pair) for pair in pairs for half in halves]
        for vector in vectors:
            self._store(result, vector)
            result.pointer = self.advance(result.pointer, result.strides[-2])

    def _store(self, cursor: _Cursor, value: str) -> None:
        type = cursor.type
        if cursor.along_row == "dense":
            self.write(self.vector(type), value, self.advance(cursor.pointer, self.start, cursor.size))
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
            type, along_row = cursor.type, cursor.along_row
            if along_row == "dense":
                loaded = self.read(self.vector(type), self.advance(cursor.pointer, self.start, cursor.size))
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

        if axis >= len(fold.extents) - len(_unrolled(fold.extents)):
            for index in range(fold.extents[axis]):
                states = at(index, states)
            return states
        carried = [(self.vector(state.type), value) for state, value in zip(fold.states, states)]
        with self.loop(self.fold_extents[id(fold)][axis], 1, carried) as loop:
            loop.carried = at(loop.index, loop.carried)
        return loop.carried
