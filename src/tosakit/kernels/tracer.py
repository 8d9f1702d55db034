"""The arithmetic of operator bodies, carried out on symbols. Work on constants alone is still done by NumPy."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels import expr, scaling, small_floats
from tosakit.kernels.dot import Tile
from tosakit.kernels.expr import DOUBLE, FLOAT, INT, Expr, Fold, argument, constant, convert, load, substitute
from tosakit.kernels.targets import Target
from tosakit.kernels.views import INTEGERS, Buffer, OffsetTable, Untraceable, View, aligned
from tosakit.numerics import floats
from tosakit.numerics.arithmetic import Arithmetic, Combine, Piece, Values, Weights
from tosakit.numerics.dtypes import BOOL, FP32, FP64, I16, I32, I48, I64, Array, DType, Shape
from tosakit.numerics.window import Slices, Window

_MOST_PHASES = 256


class Assignment(NamedTuple):
    """Store `value`, broadcast, in `destination`."""

    destination: View
    value: Expr
    checks: Sequence[Expr] = ()


class Phase(NamedTuple):
    """The outputs of a windowed operator that one ordinary window gives."""

    outputs: Slices
    window: Window
    packed: View | None = None


class Windowed(NamedTuple):
    """A tile of `source` is first staged, with its padding, in scratch memory. `slot` is the load that uses it.

    With a `tile`, the dot kernel runs on the staged input and `slot` reads its sums; otherwise `slot` reads the
    staged input itself, from inside a fold.
    """

    source: Expr
    shape: Shape  # of the source; the dimensions after the window's make up the channels
    fill: Values
    storage: np.dtype[Any]
    phases: list[Phase]
    slot: Expr
    tile: Tile | None = None
    zero_point: int = 0
    longest_run: int = 1 << 62


class Assembly(NamedTuple):
    pieces: Iterable[Piece]


def copy(destination: View, source: Values) -> Assignment:
    if isinstance(source, View):
        return Assignment(destination.as_integers(), load(source.as_integers()))
    return Assignment(destination.as_integers(), constant(np.asarray(source).view(INTEGERS[source.dtype.itemsize])))


def _symbolic(values: Values) -> bool:
    return type(values) is Expr or type(values) is View


@cache
def _tabulated(function: Callable[..., Values], dtype: DType) -> Array:
    every = floats.decode(np.arange(1 << 16, dtype=np.uint16).view(dtype.storage), dtype)
    return Arithmetic().in_double(function, dtype, every)


class Tracer(Arithmetic):
    """Traces one fused group of operators, at most one of which is not elementwise."""

    def __init__(self, target: Target, precise: bool) -> None:
        super().__init__(precise)
        self.target = target
        self.checks: list[Expr] = []
        self.windowed: Windowed | None = None
        self.preparations: list[list[Assignment]] = []  # steps to run first, in order
        self.constant_copies: list[tuple[View, View]] = []  # to and from; made once, while planning

    def read(self, stored: Values, dtype: DType) -> Values:
        if type(stored) is not View:
            return stored if type(stored) is Expr else Arithmetic.read(self, stored, dtype)
        if dtype.is_int:
            return load(stored, *(stored.buffer.bounds or (dtype.min, dtype.max)))
        if dtype is BOOL:
            return load(stored.as_integers()) != 0
        held = self.held(dtype)
        return (
            load(stored) if held in (FP32, FP64) else small_floats.decode(load(stored.as_integers()), held, self.target)
        )

    def write(self, values: Values, dtype: DType) -> Values:
        """Results stay values, ready for the next operator of the group. `assignment` stores the last."""
        return expr.assume(constant(values), dtype.min, dtype.max) if dtype.is_int else constant(values)

    def assignment(self, destination: View, values: Values, dtype: DType) -> Assignment:
        held = self.held(dtype)
        if held.is_float:
            values = np.where(np.isnan(values), math.nan, values)
            if held in (FP32, FP64):
                return Assignment(destination, values, self.checks)
            values = small_floats.encode(values, held, self.target)
        elif held.is_int:
            destination.buffer.bounds = values.low, values.high
        return Assignment(destination.as_integers(), values, self.checks)

    def require(self, holds: Values, rule: str, message: str, *values: Values, hint: str = "") -> None:
        if isinstance(holds, Expr):
            self.checks.append(holds)
        elif holds is not np.True_ and not np.all(holds):
            raise Untraceable

    def error_if(self, broken: Values, rule: str, message: str, value: Values) -> None:
        self.require(~broken, rule, message)

    def assume(self, values: Values, low: int, high: int) -> Values:
        return expr.assume(values, low, high) if type(values) is Expr else values

    def fit(self, values: Values, dtype: DType, rule: str, what: str, *operands: Values, hint: str = "") -> Values:
        proved = type(values) is Expr and dtype.min <= values.low and values.high <= dtype.max
        return values if proved else super().fit(values, dtype, rule, what)

    def scaled(self, values: Values, multiplier: Values, shift: Values, double_round: bool) -> Values:
        constants = type(values) is Expr and type(multiplier) is not Expr and type(shift) is not Expr
        if constants and (narrow := scaling.scaled(values, multiplier, shift, double_round)) is not None:
            return narrow
        return super().scaled(values, multiplier, shift, double_round)

    def within_bits(self, values: Values, bits: Values) -> Values:
        ranged = type(values) is Expr and type(bits) is not Expr
        if ranged and max(~values.low, values.high).bit_length() < expr.extremes(bits)[0]:
            return np.True_
        return super().within_bits(values, bits)

    def clip(self, values: Values, low: int, high: int) -> Values:
        return expr.clip(values, low, high) if type(values) is Expr else super().clip(values, low, high)

    def wrap(self, values: Values, dtype: DType) -> Values:
        return expr.wrap(values, dtype.bits) if _symbolic(values) else super().wrap(values, dtype)

    def round(self, values: Values, dtype: DType) -> Values:
        if not _symbolic(values):
            return super().round(values, dtype)
        held = self.held(dtype)
        if held in (FP32, FP64):
            return convert(values, FLOAT if held is FP32 else DOUBLE)
        if values.kind == DOUBLE or (max(-values.low, values.high) > 1 << 24 and held.normal_max > 1 << 24):
            values = small_floats.to_odd(convert(values, DOUBLE))  # plainly going through fp32 would round twice
        return small_floats.round_to(convert(values, FLOAT), held, self.target)

    def to_int(self, values: Values, low: int, high: int) -> Values:
        if not _symbolic(values):
            return super().to_int(values, low, high)
        values = np.rint(values if high < 1 << 24 else convert(values, DOUBLE))
        values = np.where(values > low, values, low)
        values = np.where(values < high, values, high)
        return Expr("convert", (values,), INT, low, high)

    def quotient(self, a: Values, b: Values) -> Values:
        a, b = (convert(constant(x), DOUBLE) for x in (a, np.where(b == 0, 1, b)))  # a zero fails its own check
        return Expr("convert", (a / b,), INT, I32.min, -I32.min)

    def patched(self, values: Values, rare: Values, function: Callable[[Array], Array], x: Values) -> Values:
        self.require(~rare, "", "")
        return values

    def leading_zeros(self, values: Values) -> Values:
        return Expr("ctlz", (values,), INT, 0, 32)

    def frexp(self, values: Values) -> tuple[Values, Values]:
        bits: Values = Expr("bitcast", (values,), INT, I64.min, I64.max)
        fraction = Expr("bitcast", (bits & (1 << 52) - 1 | 1022 << 52,), DOUBLE)
        return fraction, convert((bits >> 52) - 1022, DOUBLE)

    def lookup(self, table: Values, index: Values) -> Values:
        if _symbolic(table):
            raise Untraceable
        if not _symbolic(index):
            return table[index]
        if table.dtype.kind == "f":
            return Expr("lookup", (index,), FLOAT if table.itemsize == 4 else DOUBLE, data=View.of(table))
        low, high = int(table.min()), int(table.max())
        narrow = len(table) == 256 and low >= -128 and high < 128
        return Expr("lookup", (index,), INT, low, high, View.of(table.astype(np.int8 if narrow else np.int32)))

    def in_double(self, function: Callable[..., Values], dtype: DType, *operands: Values) -> Values:
        if self.held(dtype).bits == 16 and len(operands) == 1:
            return self.lookup(
                _tabulated(function, dtype), small_floats.encode(operands[0], dtype, self.target) & 0xFFFF
            )
        return self.round(function(self, *(convert(constant(operand), DOUBLE) for operand in operands)), dtype)

    def take(self, stored: Any, dtype: DType, rows: Array, columns: Array) -> Values:
        batch, row, column, channel = stored.strides
        strides = batch, OffsetTable(View.of(rows * row)), OffsetTable(View.of(columns * column)), channel
        return self.read(stored.restrided((len(stored), len(rows), len(columns), stored.shape[3]), strides), dtype)

    def assemble(self, shape: Shape, dtype: DType, pieces: Iterable[Piece]) -> Values:
        return Assembly(pieces)

    def reduce(self, operands: Sequence[Values], axis: int, shape: Shape, combine: Combine) -> Sequence[Values]:
        full = _shape_of(operands[0])

        def along(view: View, moving: bool) -> View:
            strides = list(view.broadcast(full).strides)
            step = strides[axis]
            strides[axis : axis + 1] = [0] * (len(shape) == len(full))
            return view.restrided(shape, strides, window=(step,) * moving)

        # Starting from the first element, and meeting it again, is harmless for a choice such as a maximum.
        starts = [substitute(constant(operand), lambda view: along(view, False)) for operand in operands]
        elements = [substitute(constant(operand), lambda view: along(view, True)) for operand in operands]
        return self._fold((full[axis],), starts, elements, lambda states: combine(states, elements))

    def accumulate(self, values: Values, axis: int, operation: np.ufunc, dtype: DType) -> Values:
        full = _shape_of(values)
        first = (*[slice(None)] * axis, slice(1))
        terms = substitute(
            values, lambda view: (v := view[first]).restrided(v.shape, v.strides, window=(view.strides[axis],))
        )
        return self._ordered((full[axis],), terms, operation, dtype)

    def window_fold(self, values: Values, window: Window, identity: Values, combine: Combine) -> Values:
        staged = self._stage(values, window, identity)
        start = constant(identity, staged.kind)
        return self._fold(_taps(window), [start], [staged], lambda states: combine(states, [staged]))[0]

    def window_sum(self, values: Values, window: Window, acc: DType, weights: Weights | None = None) -> Values:
        if not weights:
            return self._ordered(_taps(window), self._stage(values, window, 0), np.add, acc)
        *taps, channels, copies = weights.stored.shape
        staged = self._stage(values, window, 0, copies)
        factors = self.read(weights.stored.reshape((*taps, channels * copies)), weights.dtype)
        if acc.is_int:
            factors = factors - weights.zero_point
        elif any(axis.padded for axis in window) and not self._assume_finite(weights):
            raise Untraceable
        factors = substitute(constant(factors), lambda view: _taps_as_window(view, len(taps)))
        terms = staged * factors
        return self._ordered(_taps(window), self.round(terms, acc) if acc.is_float else terms, np.add, acc)

    def dot(self, values: Values, weights: Weights, window: Window, acc: DType) -> Values:
        stored, acc = weights.stored, self.held(acc)
        if _symbolic(weights.zero_point):
            raise Untraceable
        zero_point, bound, longest_run = int(weights.zero_point), 0, 1 << 62
        if acc.is_int:
            values = _symbol(values).ranged(min(values.low, 0), max(values.high, 0))  # with the padding
            largest = max(-values.low, values.high)
            term = largest * (abs(zero_point) - weights.dtype.min)
            bound = term * math.prod(stored.shape[2:])
            if bound > I32.max and not _symbolic(stored):
                sizes = np.abs(stored - np.int32(zero_point)).sum(tuple(range(2, stored.ndim)), np.int64)
                bound = largest * int(sizes.max())
            if bound > acc.max:
                raise Untraceable  # a partial sum might overflow
            acc, longest_run = (I32, longest_run) if bound <= I32.max else (I48, I32.max // (2 * term))
            if weights.dtype is I16:  # even one pair of products can overflow 32 bits, but fp64 holds them all exactly
                values, acc, longest_run = convert(values, DOUBLE), FP64, 1 << 62

        shape = _shape_of(values)
        pixels = math.prod(window.outputs) * shape[0] // len(stored)
        tile = Tile.choose(self.target, self.held(weights.dtype), acc, zero_point, values, pixels, stored.shape[1])
        offset = -values.low * tile.bytewise
        phases = []
        # Kernels multiply padding by the weights, which equals skipping it unless a weight is infinite or NaN.
        padded = weights.dtype.is_float and any(axis.padded for *_, part in _phases(window) for axis in part)
        for outputs, taps, part in _phases(window, unpadded=padded and not self._assume_finite(weights)):
            packed = self._pack(tile, stored, taps, part[-1].step == 1, zero_point) if part.taps else None
            phases.append(Phase(outputs, part, packed))
        slot = load(View(Buffer(0), tile.sum_storage, ()), -bound, bound)
        source = values + argument(offset) if offset else values
        self._set_windowed(
            Windowed(source, shape, offset, tile.input_storage, phases, slot, tile, zero_point, longest_run)
        )
        return Expr("convert", (slot,), INT, -bound, bound) if weights.dtype is I16 else slot

    def _pack(self, tile: Tile, stored: Values, taps: Slices, undilated: bool, zero_point: int) -> View:
        """Constant weights are packed once, others in every run. Unused places hold the zero point, so they add 0."""
        if not _symbolic(stored) and not stored.flags.c_contiguous:
            order = np.argsort(stored.strides)[::-1]
            stored = np.ascontiguousarray(stored.transpose(order))
            source = View.of(stored).transpose(np.argsort(order))
        else:
            source = View.of(stored)
        source = source[(slice(None), slice(None), *taps)] if taps else source
        *outer, columns, depth = source.shape
        if undilated and columns > 1 and source.strides[-2] == depth * source.strides[-1]:  # a row of taps is one run
            source = source.restrided((*outer, 1, columns * depth), source.strides)
        packed, copies = tile.packing(source)
        gaps = source.shape[1] % tile.channels != 0 or source.shape[-1] % tile.group != 0
        if _symbolic(stored):
            self.preparations += [[copy(packed, np.array(zero_point, packed.dtype))]] if gaps else []
            self.preparations.append([copy(*pair) for pair in copies])
        else:
            packed.buffer.place(aligned(packed.buffer.nbytes))
            if gaps:
                packed.numpy()[...] = zero_point
            self.constant_copies += copies
        return packed

    def _assume_finite(self, weights: Weights) -> bool:
        """Whether constant weights are finite. Others are taken to be, and checked in each run."""
        if _symbolic(weights.stored):
            finite = np.abs(self.read(weights.stored, weights.dtype)) < math.inf
            discarded = View.empty(weights.stored.shape, np.dtype(np.int8))
            self.preparations.append([Assignment(discarded, constant(0), [finite])])
            return True
        # The largest bits, read as signed and as unsigned, are the extremes of each sign, NaN included.
        size = weights.stored.itemsize
        extremes = [weights.stored.view(f"{kind}{size}").max().view(weights.stored.dtype) for kind in "iu"]
        return bool(np.isfinite(self.read(np.array(extremes), weights.dtype)).all())

    def _stage(self, values: Values, window: Window, fill: Values, copies: int = 1) -> Any:
        shape = (*_shape_of(values), copies)
        values = substitute(values, lambda view: view.restrided((*view.shape, 1), (*view.strides, 0)))
        padding = fill if values.kind == INT else 0
        narrow = values.kind == INT and values.low >= I16.min and values.high <= I16.max
        storage = np.dtype({INT: np.int16 if narrow else np.int32, FLOAT: np.float32, DOUBLE: np.float64}[values.kind])
        slot = load(View(Buffer(0), storage, ()), min(values.low, padding), max(values.high, padding))
        self._set_windowed(Windowed(values, shape, fill, storage, [Phase((), window)], slot))
        return slot

    def _set_windowed(self, windowed: Windowed) -> None:
        for phase in windowed.phases:
            padded = size = 1
            for axis in phase.window:
                padded, size = padded * axis.span(axis.outputs), size * axis.size
            if padded > 8 * size + 4096:
                raise Untraceable  # nearly all padding, which NumPy skips
        self.windowed = windowed

    def _ordered(self, extents: Shape, terms: Any, operation: np.ufunc, dtype: DType) -> Values:
        """Sum or multiply `terms` over a window. An integer sum is checked unless its range shows that it fits."""
        start = constant(operation.identity, terms.kind)
        if dtype.is_float:
            return self._fold(
                extents, [start], [start], lambda states: [self.round(operation(states[0], terms), dtype)]
            )[0]
        low, high = (math.prod(extents) * end for end in (min(terms.low, 0), max(terms.high, 0)))
        if dtype.min <= low and high <= dtype.max:
            like = start.ranged(low, high)
            return self._fold(
                extents, [start], [like], lambda states: [Expr("add", (states[0], terms), INT, low, high)]
            )[0]
        like = start.ranged(dtype.min, dtype.max)
        return self._fold(extents, [start], [like], lambda states: [self.add(states[0], terms, dtype)])[0]

    def _fold(
        self, extents: Shape, starts: list[Expr], like: list[Expr], step: Callable[[list[Any]], Sequence[Values]]
    ) -> list[Expr]:
        states = [Expr("state", (), value.kind, value.low, value.high) for value in like]
        outside, self.checks = self.checks, []
        fold = Fold(extents, starts, states, list(step(states)), self.checks)
        self.checks = outside
        return [
            Expr("fold", (), state.kind, state.low, state.high, (fold, index)) for index, state in enumerate(states)
        ]


def _phases(window: Window, unpadded: bool = False) -> list[tuple[Slices, Slices, Window]]:
    spread = math.prod([axis.spread for axis in window])
    if spread == 1 and not unpadded:
        return [((), (), window)]
    if spread > _MOST_PHASES or len(found := list(islice(window.phases(unpadded), _MOST_PHASES + 1))) > _MOST_PHASES:
        raise Untraceable
    return found


def _symbol(values: Values) -> Expr:
    if not isinstance(values, Expr):
        raise Untraceable
    return values


def _shape_of(values: Values) -> Shape:
    """The shape of the tensor that an unfused operand reads."""
    shape = values.data.shape if _symbol(values).op == "load" else ()
    for arg in values.args:
        shape = other if len(other := _shape_of(arg)) > len(shape) else shape
    return shape


def _taps(window: Window) -> Shape:
    return tuple([axis.taps for axis in window])


def _taps_as_window(view: View, rank: int) -> View:
    if not view.shape:  # a zero point
        return view
    return view.restrided(view.shape[rank:], view.strides[rank:], window=view.strides[:rank])
