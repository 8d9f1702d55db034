"""Tensors whose memory is not yet placed, and which cannot be read while planning."""

import ctypes
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tosakit.numerics.dtypes import Array, Shape

PerTask = Any  # an int, or an array with an entry for each task

INTEGERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_pointer_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


class Untraceable(Exception):
    """The kernels cannot express this; NumPy runs the operator instead."""


def address_of(array: Array) -> int:
    """`array.ctypes.data`, five times sooner: NumPy's ABI puts the pointer right after the object's header."""
    return _pointer_at(id(array) + _HEADER_BYTES).value


class Buffer:
    __slots__ = ("address", "bounds", "memory", "nbytes")

    def __init__(self, nbytes: int, memory: Array | None = None) -> None:
        self.nbytes = nbytes
        self.memory: Array | None = None
        self.address = 0  # until it has memory
        self.bounds: tuple[int, int] | None = None  # of the integers that are written to it, once every check holds
        if memory is not None:
            self.place(memory)

    def place(self, memory: Array) -> None:
        self.memory, self.address = memory, address_of(memory)


SCRATCH = Buffer(0)  # addresses are offsets into the running thread's own memory


class OffsetTable(NamedTuple):
    """In place of a stride: the byte offset of each index."""

    offsets: "View"


class View:
    """Like a NumPy view. A fold's loops step through memory by `window`, which lies outside `shape`."""

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides", "window")
    __array_ufunc__ = None

    def __init__(
        self,
        buffer: Buffer,
        dtype: np.dtype[Any],
        shape: Shape,
        strides: Sequence[Any] | None = None,
        offset: PerTask = 0,
        window: Shape = (),
    ) -> None:
        self.buffer, self.dtype, self.shape = buffer, dtype, shape
        self.offset, self.window = offset, window
        self.strides = dense_strides(shape, dtype.itemsize) if strides is None else tuple(strides)

    @classmethod
    def of(cls, array: "Array | View") -> "View":
        return (
            array
            if isinstance(array, View)
            else cls(Buffer(array.nbytes, array), array.dtype, array.shape, array.strides)
        )

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any]) -> "View":
        return cls(Buffer(math.prod(shape) * dtype.itemsize), dtype, shape)

    def restrided(self, shape: Sequence[int], strides: Sequence[Any], shift: PerTask = 0, window: Shape = ()) -> "View":
        return View(self.buffer, self.dtype, tuple(shape), strides, self.offset + shift, window or self.window)

    def geometry(self) -> Hashable:
        """All but its buffer."""
        return self.dtype.char, self.shape, self.strides, self.offset, self.window

    def numpy(self) -> Array:
        memory = self.buffer.memory
        if memory is not None and memory.flags.c_contiguous:
            return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
        raise AssertionError("only dense buffers are opened")

    def as_integers(self) -> "View":
        if self.dtype.kind == "i":
            return self
        return View(self.buffer, INTEGERS[self.dtype.itemsize], self.shape, self.strides, self.offset)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape, self.dtype.itemsize)
        pairs = zip(self.shape, self.strides, dense)
        return self.strides == dense or all(size == 1 or stride == wanted for size, stride, wanted in pairs)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise Untraceable

    def reshape(self, shape: Sequence[int]) -> "View":
        if not self.is_dense:
            raise Untraceable
        return View(self.buffer, self.dtype, tuple(shape), None, self.offset)

    def transpose(self, *order: Any) -> "View":
        order = order[0] if len(order) == 1 else order
        return self.restrided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def __getitem__(self, index: Any) -> "View":
        if isinstance(index, tuple) and not index:
            return self
        dims = list(zip(self.shape, self.strides))[::-1]
        kept: list[tuple[int, Any]] = []
        shift = 0
        for item in index if isinstance(index, tuple) else (index,):
            if item is None:
                kept.append((1, 0))
            elif isinstance(item, slice):
                size, stride = dims.pop()
                picked = range(*item.indices(size))
                kept.append((len(picked), stride * picked.step))
                shift += picked.start * stride
            else:
                raise Untraceable
        kept += dims[::-1]
        return self.restrided([size for size, _ in kept], [stride for _, stride in kept], shift)

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        strides = [0] * (len(shape) - len(self.shape))
        for size, full, stride in zip(self.shape, shape[len(strides) :], self.strides, strict=True):
            if size != full and size != 1:
                raise AssertionError(f"{self.shape} does not broadcast to {shape}")
            strides.append(stride if size > 1 or type(stride) is OffsetTable else 0)
        return View(self.buffer, self.dtype, shape, strides, self.offset, self.window)

    def moved(self, starts: Mapping[int, PerTask]) -> "View":
        """The same strides from an origin further along some axes, which may differ from task to task."""
        strides, offset = self.strides, self.offset
        for axis, start in starts.items():
            if type(stride := strides[axis]) is OffsetTable:
                strides = (*strides[:axis], OffsetTable(stride.offsets.moved({0: start})), *strides[axis + 1 :])
            elif stride:
                offset = start * stride if type(offset) is int and not offset else offset + start * stride
        if offset is self.offset and strides is self.strides:
            return self
        return View(self.buffer, self.dtype, self.shape, strides, offset, self.window)


def aligned(nbytes: int) -> Array:
    """Uninitialized bytes that start on a cache line."""
    memory = np.empty(nbytes + 64, np.uint8)
    start = -address_of(memory) % 64
    return memory[start : start + nbytes]


def cache_lines(nbytes: int) -> int:
    """A size rounded up to whole cache lines."""
    return -(-nbytes // 64) * 64


@lru_cache(1024)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(strides[::-1])
