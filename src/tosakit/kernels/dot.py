"""The dot-product kernel: a register tile of pixels by output channels, summed in pseudocode order.

It reads a staged input through a table of pixel offsets and a table of runs, each a stretch of neighbouring
elements, so it knows nothing of windows. Weights are packed in panels, in the order that it reads them. A run's
last step may read a little past its end, where the weights are 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels import small_floats
from tosakit.kernels.expr import DOUBLE, FLOAT, INT, Expr, wrap
from tosakit.kernels.ir import Function
from tosakit.kernels.targets import Target
from tosakit.kernels.views import INTEGERS, View
from tosakit.numerics.dtypes import BF16, FP16, FP32, FP64, I16, I32, I48, DType

LAST_PIXELS = 2  # those that whole tiles leave over are taken this many at a time
_PAIR_SUM = {128: "llvm.x86.sse2.pmadd.wd", 256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}


class Tile(NamedTuple):
    """Everything that the code depends on."""

    weight: DType
    acc: DType  # for int48, each run is summed in 32 bits and then added in 64
    has_zero_point: bool  # of the weights
    bytewise: bool  # the input is staged as unsigned bytes, which is twice as fast as 16-bit pairs
    has_offset: bool  # that was added to make it unsigned
    pixels: int
    vectors: int
    lanes: int
    group: int  # how many neighbouring input elements one step takes

    @classmethod
    def choose(
        cls, target: Target, weight: DType, acc: DType, zero_point: int, values: Expr, pixels: int, channels: int
    ) -> "Tile":
        bytewise = target.has_byte_dot and acc is I32 and values.high < values.low + 256
        lanes = target.lanes // (2 if acc is FP64 else 1)
        vectors = 1 if channels <= lanes else 2
        sums = vectors + (bytewise and zero_point != 0)
        rows = 1 if pixels < 3 else 4 if acc in (FP16, BF16) else min((target.registers - 4) // sums, 8)
        group = 4 if bytewise else 2 if acc.is_int else 1
        return cls(weight, acc, zero_point != 0, bytewise, bytewise and values.low < 0, rows, vectors, lanes, group)

    @property
    def channels(self) -> int:
        return self.vectors * self.lanes

    @property
    def input_storage(self) -> np.dtype[Any]:
        return INTEGERS[4 // self.group] if self.acc.is_int else self.sum_storage

    @property
    def sum_storage(self) -> np.dtype[Any]:
        return FP32.storage if self.acc in (FP16, BF16) else self.acc.storage

    def packing(self, weights: View) -> tuple[View, list[tuple[View, View]]]:
        """[batch, OC, *taps, IC] packed as [batch, panel, *taps, step, channel, group], and the copies that fill it."""
        batch, channels, *taps, depth = weights.shape
        batch_stride, channel_stride, *tap_strides, depth_stride = weights.strides
        item, group, panel = weights.dtype, self.group, self.channels
        packed = View.empty((batch, -(-channels // panel), *taps, -(-depth // group), panel, group), item)
        *places, member_stride = packed.strides
        if group > 1 and depth % group == 0 and depth_stride == 1:  # move each group as one word
            item, depth, depth_stride, group = INTEGERS[group], depth // group, group, 1
        strides = batch_stride, channel_stride * panel, *tap_strides, depth_stride * group, channel_stride
        full, rest = divmod(channels, panel)
        copies = []
        for first, panels, width in (0, full, panel), (full, 1, rest):
            for member in range(min(group, depth)) if panels and width else ():
                extents = (batch, panels, *taps, len(range(member, depth, group)), width)
                to, start = first * places[1] + member * member_stride, first * strides[1] + member * depth_stride
                source = View(weights.buffer, item, extents, strides, weights.offset + start)
                copies.append((View(packed.buffer, item, extents, places, to), source))
        return packed, copies


def dot_function(target: Target, tile: Tile) -> int:
    return target.function(tile, lambda: _DotFunction(target, tile).text())


def dot_arguments(tile: Tile, packed: View, zero_point: int, offset: int) -> list[int]:
    mask, copies = (0xFF, 0x01010101) if tile.bytewise else (0xFFFF, 0x10001)
    return [packed.buffer.address, (zero_point & mask) * copies, offset * copies]


class _DotFunction(Function):
    """Takes the weights; their zero point and the input's offset, each repeated to fill 32 bits; the input; the panels
    and their size; the pixel and run tables, each with its length; and the sums and their stride."""

    def __init__(self, target: Target, tile: Tile) -> None:
        super().__init__(tile.lanes)
        self.target, self.tile = target, tile
        self.type = "i32" if tile.acc.is_int else DOUBLE if tile.acc is FP64 else FLOAT
        weights = self.pointer()
        self.zero_point, self.offset = self.splat("i32", self.word("i32")), self.splat("i32", self.word("i32"))
        input, panels, panel_bytes = self.pointer(True), self.word(), self.word()
        pixel_table, pixels, self.run_table, self.runs = self.pointer(), self.word(), self.pointer(), self.word()
        sums, sum_stride = self.pointer(True), self.word()
        vector_bytes = tile.lanes * tile.sum_storage.itemsize

        with self.loop(panels) as panel:
            panel_weights = self.advance(weights, panel.index, panel_bytes)
            panel_sums = self.advance(sums, panel.index, tile.vectors * vector_bytes)
            starts = ["zeroinitializer"] * tile.vectors
            if tile.has_offset:  # take off what the offset will add; sums may wrap, as the final one fits
                starts = self._differences(starts, self._sum_runs([""], panel_weights, starts, []))
            whole = self.emit(f"sub i64 {pixels}, {self.emit(f'urem i64 {pixels}, {tile.pixels}')}")
            rest = [(whole, pixels, LAST_PIXELS)] if tile.pixels > 1 else []
            for start, stop, rows in [("0", whole, tile.pixels), *rest]:
                with self.only_if(f"icmp slt i64 {start}, {stop}"), self.loop(stop, rows, start=start) as first:
                    entries = self.advance(pixel_table, first.index, 8)
                    row = self.advance(panel_sums, first.index, sum_stride)
                    inputs = [self.advance(input, self.read("i64", self.advance(entries, 8 * i))) for i in range(rows)]
                    places = [(row, i, sum_stride, j * vector_bytes) for i in range(rows) for j in range(tile.vectors)]
                    totals = self._sum_runs(inputs, panel_weights, starts, places * (tile.acc is I48))
                    for place, total in zip(places, totals) if tile.acc is not I48 else ():
                        self.write(self.vector(self.type), total, self._pointer(*place))

    def _pointer(self, row: str, pixel: int, stride: str, offset: int) -> str:
        return self.advance(self.advance(row, pixel, stride), offset)

    def _differences(self, a: Sequence[str], b: Sequence[str]) -> list[str]:
        return [self.emit(f"sub {self.vector('i32')} {x}, {y}") for x, y in zip(a, b)]

    def _sum_runs(self, inputs: list[str], weights: str, starts: list[str], wide: list[Any]) -> list[str]:
        """The sums for each input and vector, or else added in 64 bits to the `wide` places. Input "" is the offset."""
        vector, tile = self.vector(self.type), self.tile
        # Bytes cannot hold a weight less its zero point, so the zero point has a sum of its own.
        own_sum = tile.bytewise and tile.has_zero_point
        carried = [(vector, start) for _ in inputs for start in starts + ["zeroinitializer"] * own_sum]
        for place in wide:
            self.write(self.vector("i64"), "zeroinitializer", self._pointer(*place))
        with self.loop(self.runs, 1, [("ptr", weights), *carried]) as run:
            entry = self.advance(self.run_table, run.index, 16)
            offset, steps = self.read("i64", entry), self.read("i64", self.advance(entry, 8))
            carried = [("i64", offset), ("ptr", run.carried[0]), *((vector, value) for value in run.carried[1:])]
            with self.loop(steps, 1, carried) as step:
                step.carried = self._step(inputs, *step.carried)
            run.carried = step.carried[1:]
            for index, place in enumerate(wide, 1):
                part, pointer = self.resize(run.carried[index], "i32", "i64"), self._pointer(*place)
                total = self.emit(f"add {self.vector('i64')} {self.read(self.vector('i64'), pointer)}, {part}")
                self.write(self.vector("i64"), total, pointer)
                run.carried[index] = "zeroinitializer"
        if not own_sum:
            return run.carried[1:]
        rows = [run.carried[at : at + tile.vectors + 1] for at in range(1, len(run.carried), tile.vectors + 1)]
        return [total for *sums, own in rows for total in self._differences(sums, [own] * tile.vectors)]

    def _step(self, inputs: list[str], offset: str, weights: str, *sums: str) -> list[str]:
        tile = self.tile
        vector_bytes = tile.lanes * tile.group * tile.weight.storage.itemsize
        factors = [self._weights(self.advance(weights, j * vector_bytes)) for j in range(tile.vectors)]
        factors += [self.zero_point] * (tile.bytewise and tile.has_zero_point)
        totals: list[str] = []
        for pointer in inputs:
            x = self.splat(self.type, self.read(self.type, self.advance(pointer, offset))) if pointer else self.offset
            for factor in factors:
                totals.append(self._multiply_add(sums[len(totals)], x, factor))
        following = self.emit(f"add i64 {offset}, {tile.group * tile.input_storage.itemsize}")
        return [following, self.advance(weights, tile.vectors * vector_bytes), *totals]

    def _known(self, value: str, kind: str) -> Any:
        expr = Expr("known", (), kind, I32.min, I32.max)
        self.values[expr] = value
        return expr

    def _weights(self, pointer: str) -> str:
        dtype = self.tile.weight
        if self.tile.bytewise or dtype in (FP32, FP64):
            return self.read(self.vector(self.type), pointer)
        if dtype is I16:
            return self.cast("sitofp", self.read(self.vector("i16"), pointer), "i16", DOUBLE)
        if dtype.is_int:
            narrow, pairs = f"<{2 * self.lanes} x i8>", f"<{2 * self.lanes} x i16>"
            values = self.emit(f"sext {narrow} {self.read(narrow, pointer)} to {pairs}")
            if self.tile.has_zero_point:
                zero_point = self.emit(f"bitcast {self.vector('i32')} {self.zero_point} to {pairs}")
                values = self.emit(f"sub {pairs} {values}, {zero_point}")
            return values
        bits = self.resize(self.read(self.vector(f"i{dtype.bits}"), pointer), f"i{dtype.bits}", "i32")
        return self.value(small_floats.decode(self._known(bits, INT), dtype, self.target))

    def _multiply_add(self, total: str, x: str, factor: str) -> str:
        if self.tile.bytewise:
            arguments = [(self.vector("i32"), value) for value in (total, x, factor)]
            return self.call(f"llvm.x86.avx512.vpdpbusd.{self.target.vector_bits}", self.vector("i32"), *arguments)
        if self.tile.acc in (I32, I48):
            return self.emit(f"add {self.vector('i32')} {total}, {self._pair_sum(x, factor)}")

        def rounded(value: Expr) -> Any:
            return small_floats.round_to(value, self.tile.acc, self.target) if self.tile.acc.bits == 16 else value

        product = rounded(self._known(x, self.type) * self._known(factor, self.type))
        return self.value(rounded(self._known(total, self.type) + product))

    def _pair_sum(self, x: str, factor: str) -> str:
        """In each 32-bit lane, the sum of two products of 16-bit halves."""
        pairs, vector = f"<{2 * self.lanes} x i16>", self.vector("i32")
        if self.target.is_x86 and self.target.cpu != "generic":
            x = self.emit(f"bitcast {vector} {x} to {pairs}")
            return self.call(_PAIR_SUM[self.target.vector_bits], vector, (pairs, x), (pairs, factor))
        a, b = self._known(x, INT), self._known(self.emit(f"bitcast {pairs} {factor} to {vector}"), INT)
        return self.value(wrap(a, 16) * wrap(b, 16) + (a >> 16) * (b >> 16), "i32")
