"""Layers that place elements by indices, which may be computed at run time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tosakit.errors import InputError
from tosakit.layers.movement import broadcast_to, expand_dims, narrow
from tosakit.layers.tensor import Tensor, affordable, axis_of, clip, constant, emit, held, select
from tosakit.numerics.dtypes import BOOL, I8, I32


def positions(count: int) -> Tensor:
    return held(np.arange(affordable(count), dtype=np.int32), I32)


def _as_numbers(layer: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """TOSA 1.0 has no GATHER or SCATTER of bool."""
    if tensors[0].dtype is BOOL:
        return layer(*(x.to(I8) for x in tensors)).to(BOOL)
    return layer(*tensors).typed(tensors[0].type)


def gather(x: Tensor, indices: Any, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """The slices along `axis`. The first `batch_dims` axes are common to `x` and `indices`."""
    index, axis = constant(indices, I32).to(I32), axis_of(axis, x.rank)
    batch_dims += index.rank * (batch_dims < 0)
    if not 0 <= batch_dims <= axis or x.shape[:batch_dims] != index.shape[:batch_dims]:
        raise InputError(f"shapes {list(x.shape)} and {list(index.shape)} have no {batch_dims} batch axes in common")
    batch, outer = math.prod(x.shape[:batch_dims]), math.prod(x.shape[batch_dims:axis])
    shape = *x.shape[:axis], *index.shape[batch_dims:], *x.shape[axis + 1 :]
    index = index.reshape(batch, 1, -1)
    rows = broadcast_to(index, (batch, outer, index.shape[2])).reshape(batch * outer, -1)
    return _as_numbers(lambda x: emit("GATHER", x, rows), x.reshape(batch * outer, x.shape[axis], -1)).reshape(*shape)


def _flat_index(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Coordinates along the last axis, as row numbers of shape (1, count)."""
    depth = indices.shape[-1]
    if not 0 < depth <= len(shape):
        raise InputError(f"indices of {depth} coordinates do not fit the shape {list(shape)}")
    indices = indices.to(I32).reshape(-1, depth)
    if depth > 1:
        indices = emit("REDUCE_SUM", indices * [math.prod(shape[i + 1 : depth]) for i in range(depth)], axis=1)
    return indices.reshape(1, -1)


def gather_nd(x: Tensor, indices: Any) -> Tensor:
    index = constant(indices, I32)
    rest = x.shape[index.shape[-1] :]
    return gather(x.reshape(-1, math.prod(rest)), _flat_index(index, x.shape)).reshape(*index.shape[:-1], *rest)


def scatter_nd(indices: Any, updates: Tensor, shape: Sequence[int], default: Tensor | None = None) -> Tensor:
    """Updates of the same place add up, from 0. With a `default` for the other places, the last update stays."""
    index = constant(indices, I32)
    rows, width = math.prod(shape[: index.shape[-1]]), math.prod(shape[index.shape[-1] :])
    index = _flat_index(index, shape)
    count, spare = index.size, 0
    updates = updates.reshape(1, count, width)
    if not index.is_constant or len(np.unique(index.data)) < count:
        # SCATTER forbids repeats, so all but the last update of a place go to spare rows.
        same, order = index.reshape(count, 1).equals(index), positions(count)
        if default is None:
            updates = _sums(same.reshape(count, count, 1), updates).reshape(1, count, width)
        overwritten = emit("REDUCE_ANY", same & (order > order.reshape(count, 1)), axis=1).reshape(1, count)
        index, spare = select(overwritten, order + rows, index), count
    fill = held(-128 * updates.unsigned, updates.dtype) if default is None else default.reshape()
    blank = broadcast_to(fill, (1, rows + spare, width)).typed(updates.type)
    result = _as_numbers(lambda blank, updates: emit("SCATTER", blank, index, updates), blank, updates)
    return narrow(result, 1, 0, rows).reshape(*shape)


def _sums(chosen: Tensor, updates: Tensor) -> Tensor:
    if updates.dtype is BOOL:
        return emit("REDUCE_ANY", chosen & updates, axis=1)
    if updates.dtype.is_float:
        return emit("REDUCE_SUM", select(chosen, updates, 0), axis=1)
    offset = 128 * updates.unsigned
    total = emit("REDUCE_SUM", select(chosen, updates.to(I32) + offset, 0), axis=1)
    return (total - offset).to(updates.dtype).typed(updates.type)


def one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, axis: int = -1) -> Tensor:
    axis = axis_of(axis, indices.rank + 1)
    classes = positions(depth).reshape(depth, *[1] * (indices.rank - axis))
    return select(expand_dims(indices.to(I32), axis).equals(classes), on.reshape(), off.reshape())


def dynamic_slice(x: Tensor, start: Tensor, size: Sequence[int]) -> Tensor:
    """`size` elements on each axis, from a start that is known only at run time."""
    for axis, count in enumerate(size):
        if count != x.shape[axis]:
            x = gather(x, narrow(start, 0, axis, 1) + positions(count), axis)
    return x


def dynamic_update(x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """`x` with `update` written at `start`, which is first moved so that the update fits."""
    inside = held(True, BOOL)
    for axis, (size, count) in enumerate(zip(x.shape, update.shape, strict=True)):
        if count > size:
            raise InputError(f"an update of shape {list(update.shape)} does not fit {list(x.shape)}")
        if count < size:
            offset = positions(size) - clip(narrow(start, 0, axis, 1), 0, size - count)
            inside = inside & ((offset >= 0) & (offset < count)).reshape(size, *[1] * (x.rank - axis - 1))
            update = gather(update, clip(offset, 0, count - 1), axis) if count > 1 else update
    return select(inside, update, x)
