"""Layers that rearrange elements by rules known in advance."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tosakit.errors import InputError
from tosakit.layers.tensor import Tensor, axis_of, dims, emit, held, one_of
from tosakit.target import LEVEL_8K

Ints = Sequence[int]
Pairs = Sequence[Sequence[int]]


def reshape(x: Tensor, shape: Ints) -> Tensor:
    """One size may be -1."""
    return x.reshape(*shape)


def transpose(x: Tensor, perms: Ints) -> Tensor:
    perms = [axis_of(axis, x.rank) for axis in perms]
    if sorted(perms) != list(range(x.rank)):
        raise InputError(f"the order {perms} must name each of {x.rank} axes once")
    if perms == sorted(perms):
        return x
    return emit("TRANSPOSE", x, perms=perms).typed(x.type)


def in_layout(layer: Callable[[Tensor], Tensor], x: Tensor, layout: str) -> Tensor:
    """Applies a layer that wants the channels last."""
    first, last = ("NCDHW", "NDHWC") if x.rank == 5 else ("NCHW", "NHWC")
    one_of(layout, "layout", last, first)
    if layout == last:
        return layer(x)
    return transpose(layer(transpose(x, [0, *range(2, x.rank), 1])), [0, x.rank - 1, *range(1, x.rank - 1)])


def crop(x: Tensor, start: Ints, size: Ints) -> Tensor:
    """`size` elements from `start` on each axis."""
    if tuple(size) == x.shape and not any(start):
        return x
    if 0 in size:
        return held(np.zeros(size, x.dtype.storage), x.dtype).typed(x.type)
    return emit("SLICE", x, dims(start), dims(size)).typed(x.type)


def narrow(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    return crop(x, [start * (i == axis) for i in range(x.rank)], [*x.shape[:axis], size, *x.shape[axis + 1 :]])


def split(x: Tensor, sizes: int | Ints, axis: int = 0) -> list[Tensor]:
    """One SLICE for each view: `sizes` equal ones, or views of the listed sizes, of which one may be -1."""
    length = x.shape[axis_of(axis, x.rank)]
    if isinstance(sizes, int | np.integer):
        if sizes < 1 or length % sizes:
            raise InputError(f"an axis of {length} cannot be split into {sizes} equal views")
        sizes = [length // sizes] * sizes
    found = [length - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(found) != length or min(found) < 0 or list(sizes).count(-1) > 1:
        raise InputError(f"an axis of {length} cannot be split into views of {list(sizes)}")
    return [narrow(x, axis, start, size) for start, size in zip(itertools.accumulate(found, initial=0), found)]


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    return [part.reshape(*x.shape[:axis], *x.shape[axis + 1 :]) for part in split(x, x.shape[axis], axis)]


def join(parts: Sequence[Tensor], axis: int) -> Tensor:
    """CONCAT of the values as held, of any number of parts."""
    parts, most = [x for x in parts if x.size] or parts[:1], LEVEL_8K.max_tensor_list_size
    if len(parts) > most:
        return join([join(parts[i : i + most], axis) for i in range(0, len(parts), most)], axis)
    if len(parts) == 1:
        return parts[0]
    return emit("CONCAT", *parts, axis=axis_of(axis, parts[0].rank)).typed(parts[0].type)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank + 1)
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


def reverse(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted({axis_of(axis, x.rank) for axis in axes}):
        x = emit("REVERSE", x, axis=axis).typed(x.type) if x.shape[axis] > 1 else x
    return x


def strided_slice(x: Tensor, index: Any) -> Tensor:
    """`x[index]` as in NumPy, for slices of any step, integers, None and `...`."""
    index = list(index) if isinstance(index, tuple | list) else [index]
    try:
        shape = np.broadcast_to(0, x.shape)[tuple(index)].shape
    except (IndexError, ValueError) as error:
        raise InputError(f"cannot slice a tensor of shape {list(x.shape)}: {error}") from None
    index = [item for item in index if item is not None]
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (x.rank - len(index) + (... in index))
    picks = [range(n)[i] if isinstance(i, slice) else range(i % n, i % n + 1) for i, n in zip(index, x.shape)]
    if 0 in shape:
        return crop(x, [0] * len(shape), shape)
    x = crop(x, [min(pick[0], pick[-1]) for pick in picks], [abs(pick[-1] - pick[0]) + 1 for pick in picks])
    x = reverse(x, [axis for axis, pick in enumerate(picks) if pick.step < 0])
    sizes = list(x.shape)
    for axis, pick in enumerate(picks):
        if len(pick) < sizes[axis]:
            outer, step = math.prod(sizes[:axis]), abs(pick.step)
            x = pad(x.reshape(outer, sizes[axis], -1), [(0, 0), (0, step - 1), (0, 0)])
            x = narrow(x.reshape(outer, len(pick), step, -1), 2, 0, 1)
            sizes[axis] = len(pick)
    return x.reshape(*shape)


def pad(x: Tensor, padding: Pairs, value: Any = None, mode: str = "constant") -> Tensor:
    """`padding` is (before, after) for each axis. `value` is a code, by default that of 0.

    The mode "reflect" mirrors about the edge element, and "symmetric" repeats it too.
    """
    one_of(mode, "mode", "constant", "reflect", "symmetric")
    if len(padding) != x.rank or any(len(pair) != 2 or min(pair) < 0 for pair in padding):
        raise InputError(f"padding is {np.ravel(padding).tolist()}; expected two sizes of 0 or more for {x.rank} axes")
    if not any(map(any, padding)):
        return x
    if mode == "constant":
        if not isinstance(value, Tensor):
            value = held([x.zero if value is None else value - 128 * x.unsigned], x.dtype)
        return emit("PAD", x, dims(np.ravel(padding)), value.reshape(1)).typed(x.type)
    skip = int(mode == "reflect")
    for axis, (before, after) in enumerate(padding):
        if max(before, after) > x.shape[axis] - skip:
            raise InputError(f"an axis of {x.shape[axis]} is too short to mirror {max(before, after)} elements")
        ends = narrow(x, axis, skip, before), narrow(x, axis, x.shape[axis] - skip - after, after)
        first, last = (reverse(end, [axis]) for end in ends)
        x = join([first, x, last], axis)
    return x


def tile(x: Tensor, multiples: Ints) -> Tensor:
    if list(multiples) == [1] * x.rank:
        return x
    return emit("TILE", x, dims(multiples)).typed(x.type)


def broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    padded = (*[1] * (len(shape) - x.rank), *x.shape)
    if x.rank > len(shape) or any(size not in (1, full) for size, full in zip(padded, shape)):
        raise InputError(f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
    if 0 in shape:
        return crop(x, [0] * len(shape), shape)
    return tile(x.reshape(*padded), [full // size for size, full in zip(padded, shape)])


def _image_shape(x: Tensor, block: int) -> Ints:
    if x.rank != 4 or block < 1:
        raise InputError(f"the shape is {list(x.shape)} and the block {block}; expected rank 4, and 1 or more")
    return x.shape


def space_to_depth(x: Tensor, block: int, layout: str = "NHWC") -> Tensor:
    def layer(x: Tensor) -> Tensor:
        n, h, w, c = _image_shape(x, block)
        blocks = x.reshape(n * (h // block), block, w // block, block * c)
        return transpose(blocks, [0, 2, 1, 3]).reshape(n, h // block, w // block, -1)

    return in_layout(layer, x, layout)


def depth_to_space(x: Tensor, block: int, layout: str = "NHWC") -> Tensor:
    def layer(x: Tensor) -> Tensor:
        n, h, w, c = _image_shape(x, block)
        blocks = x.reshape(n * h, w, block, c // block**2 * block)
        return transpose(blocks, [0, 2, 1, 3]).reshape(n, h * block, w * block, -1)

    return in_layout(layer, x, layout)


def _check_block(x: Tensor, block: Ints, edges: Pairs) -> None:
    if not 0 < len(block) == len(edges) < x.rank or min(block) < 1:
        raise InputError(f"the block {list(block)} and {len(edges)} pairs of edges do not fit {list(x.shape)}")


def space_to_batch(x: Tensor, block: Ints, padding: Pairs, layout: str = "NHWC") -> Tensor:
    _check_block(x, block, padding)

    def layer(x: Tensor) -> Tensor:
        count = len(block)
        x = pad(x, [(0, 0), *padding, *[(0, 0)] * (x.rank - 1 - count)])
        sizes, rest = [size // step for size, step in zip(x.shape[1:], block)], x.shape[count + 1 :]
        blocks = x.reshape(x.shape[0], *itertools.chain(*zip(sizes, block)), math.prod(rest))
        order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
        return transpose(blocks, order).reshape(-1, *sizes, *rest)

    return in_layout(layer, x, layout)


def batch_to_space(x: Tensor, block: Ints, crops: Pairs, layout: str = "NHWC") -> Tensor:
    _check_block(x, block, crops)

    def layer(x: Tensor) -> Tensor:
        count, batch = len(block), x.shape[0] // math.prod(block)
        sizes, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
        blocks = x.reshape(*block, batch, *sizes, math.prod(rest))
        order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
        x = transpose(blocks, order).reshape(batch, *(size * step for size, step in zip(sizes, block)), *rest)
        kept = [size - before - after for size, (before, after) in zip(x.shape[1:], crops)]
        return crop(x, [0, *(before for before, _ in crops), *[0] * len(rest)], [batch, *kept, *rest])

    return in_layout(layer, x, layout)
