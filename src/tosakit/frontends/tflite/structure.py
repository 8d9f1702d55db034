"""Rules for the operators that move data or make it from shapes. None of them rescales, but for CONCATENATION."""

from typing import Any

import numpy as np

from tosakit import layers
from tosakit.errors import Unsupported
from tosakit.frontends.tflite.rules import ANY, WHOLE, Op, ints, one_int, pairs, rule
from tosakit.layers import indexing
from tosakit.layers.movement import join, narrow
from tosakit.layers.scaling import activate
from tosakit.layers.tensor import Tensor, affordable, axis_of, held, select
from tosakit.numerics.dtypes import FP32, I8, I32

_OR_COMPLEX = f"{ANY} complex64"


def _parts(op: Op) -> tuple[int, ...]:
    return op.source.outputs[0].parts


@rule("RESHAPE", _OR_COMPLEX)
def _reshape(op: Op, x: Tensor, shape: Tensor | None = None) -> Tensor:
    if shape is not None and shape.rank == 1 and shape.dtype is I32:
        return x.reshape(*op.output_shape(shape), *_parts(op))
    sizes = op.options["shape"] or []
    return x.reshape(*([] if sizes == [0] else sizes), *_parts(op))  # old files write a scalar's shape as [0]


@rule("SQUEEZE", _OR_COMPLEX)
def _squeeze(op: Op, x: Tensor) -> Tensor:
    rank = x.rank - len(_parts(op))
    axes = [axis_of(axis, rank) for axis in op.options["axes"] or ()]
    return x.reshape(*(size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


@rule("EXPAND_DIMS", _OR_COMPLEX)
def _expand_dims(op: Op, x: Tensor, axis: Tensor) -> Tensor:
    return layers.expand_dims(x, axis_of(one_int(axis), x.rank + 1 - len(_parts(op))))


rule("TRANSPOSE", ANY)(lambda op, x, perms: layers.transpose(x, ints(perms)))
rule("REVERSE_V2", ANY)(lambda op, x, axes: layers.reverse(x, ints(axes)))
rule("TILE", ANY)(lambda op, x, multiples: layers.tile(x, ints(multiples)))
rule("BROADCAST_TO", ANY)(lambda op, x, shape: layers.broadcast_to(x, op.output_shape(shape)))
rule("SPLIT", f"{ANY} -bool -float16", typed=1)(
    lambda op, axis, x: layers.split(x, len(op.source.outputs), one_int(axis))
)
rule("SPLIT_V", f"{ANY} -bool -float16")(lambda op, x, sizes, axis: layers.split(x, ints(sizes), one_int(axis)))
rule("PACK", f"{ANY} -bool -float16")(
    lambda op, *parts: join([layers.expand_dims(x, op.options["axis"]) for x in parts], op.options["axis"])
)
rule("MIRROR_PAD", ANY)(lambda op, x, sizes: layers.pad(x, pairs(sizes), mode=op.options["mode"] or "reflect"))
rule("SPACE_TO_DEPTH", f"{ANY} -int16 -bool -float16")(lambda op, x: layers.space_to_depth(x, op.options["block"]))
rule("DEPTH_TO_SPACE", f"{ANY} -int16 -bool -float16")(lambda op, x: layers.depth_to_space(x, op.options["block"]))
rule("BATCH_TO_SPACE_ND", ANY)(lambda op, x, block, crops: layers.batch_to_space(x, ints(block), pairs(crops)))
rule("GATHER", ANY)(lambda op, x, indices: layers.gather(x, indices, op.options["axis"], op.options["batch_dims"]))
rule("GATHER_ND", ANY)(lambda op, x, indices: layers.gather_nd(x, indices))
rule("SCATTER_ND", f"{ANY} -int16 -float16", typed=1)(
    lambda op, indices, updates, shape: layers.scatter_nd(indices, updates, op.output_shape(shape))
)
rule("DYNAMIC_UPDATE_SLICE", ANY)(lambda op, x, update, start: indexing.dynamic_update(x, update, start))
rule("DENSIFY", "float32 float16 int8")(lambda op, x: x)
rule("FILL", ANY, typed=1)(lambda op, shape, value: layers.broadcast_to(value.reshape(), op.output_shape(shape)))
rule("ZEROS_LIKE", f"float32 {WHOLE}")(lambda op, x: layers.broadcast_to(layers.constant(0, x.type), x.shape))
rule("SHAPE", ANY)(lambda op, x: held(np.array(x.shape, np.int64), I32))
rule("RANK", ANY)(lambda op, x: held(x.rank, I32))
rule("BROADCAST_ARGS", WHOLE)(lambda op, a, b: held(np.array(np.broadcast_shapes(ints(a), ints(b)), np.int64), I32))


@rule("UNPACK", f"{ANY} -int64")
def _unpack(op: Op, x: Tensor) -> list[Tensor]:
    if x.shape[op.options["axis"]] != len(op.source.outputs):
        raise Unsupported(f"it has {len(op.source.outputs)} outputs for an axis of {x.shape[op.options['axis']]}")
    return layers.unstack(x, op.options["axis"])


@rule("CONCATENATION", ANY)
def _concatenation(op: Op, *parts: Tensor) -> Tensor:
    axis = op.options["axis"]
    return activate(layers.concat(parts, axis, op.out) if parts[0].dtype is I8 else join(parts, axis), op.activation)


@rule("PAD PADV2", ANY)
def _pad(op: Op, x: Tensor, sizes: Tensor, value: Tensor | None = None) -> Tensor:
    return layers.pad(x.typed(op.source.outputs[0].kind), pairs(sizes), value)


@rule("SPACE_TO_BATCH_ND", ANY)
def _space_to_batch(op: Op, x: Tensor, block: Tensor, padding: Tensor) -> Tensor:
    return layers.space_to_batch(x.typed(op.source.outputs[0].kind), ints(block), pairs(padding))


@rule("SLICE", ANY, note="the start may be computed")
def _slice(op: Op, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    if not begin.is_constant and -1 not in ints(size):
        return indexing.dynamic_slice(x, begin, ints(size))
    spans = zip(x.shape, ints(begin), ints(size), strict=True)
    return layers.crop(x, ints(begin), [length - start if count == -1 else count for length, start, count in spans])


@rule("STRIDED_SLICE", ANY, note="a single index may be computed")
def _strided_slice(op: Op, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    index: list[Any] = []
    computed = []
    for i, step in enumerate(ints(strides)):
        open_begin, open_end, ellipsis, new_axis, shrink = (
            op.options[f"{mask}_mask"] >> i & 1 for mask in ("begin", "end", "ellipsis", "new_axis", "shrink")
        )
        if ellipsis or new_axis:
            index.append(... if ellipsis else None)
        elif shrink and not open_begin and not begin.is_constant and not op.options["ellipsis_mask"]:
            computed.append((i, sum(not isinstance(item, int) for item in index)))
            index.append(slice(None))
        elif shrink:
            index.append(0 if open_begin else ints(begin)[i])
        else:
            start, stop = None if open_begin else ints(begin)[i], None if open_end else ints(end)[i]
            if op.options["offset"] and stop is not None:
                stop += (start or 0) + (x.shape[i] if (start or 0) < 0 else 0)
            index.append(slice(start, stop, step))
    x = layers.strided_slice(x, index)
    for i, axis in reversed(computed):
        position = narrow(begin, 0, i, 1).reshape()
        x = layers.gather(x, select(position < 0, position + x.shape[axis], position), axis)
    return x


@rule("EMBEDDING_LOOKUP", "float32 int8", typed=1)
def _embedding_lookup(op: Op, indices: Tensor, table: Tensor) -> Tensor:
    if table.dtype.is_float or op.source.outputs[0].type != "float32":
        return layers.gather(table, indices)
    assert table.quant
    scales = held(np.broadcast_to(table.quant.scales, table.shape[:1]), FP32)
    rows = layers.cast(layers.gather(table, indices), "float32")
    return rows * layers.gather(scales, indices).reshape(-1, *[1] * (table.rank - 1))


@rule("ONE_HOT", f"{ANY} -int16 -float16", typed=2)
def _one_hot(op: Op, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    return layers.one_hot(indices, one_int(depth), on, off, op.options["axis"])


@rule("SPARSE_TO_DENSE", f"{ANY} -int16 -bool -float16", typed=2)
def _sparse_to_dense(op: Op, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    indices = indices.reshape(-1, shape.size)
    return layers.scatter_nd(indices, layers.broadcast_to(values, indices.shape[:1]), op.output_shape(shape), default)


@rule("RANGE", f"float32 {WHOLE}", note="constant operands")
def _range(op: Op, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    first, last, gap = (x.data.reshape(()) if x.dtype.is_float else x.data.item() for x in (start, limit, step))
    steps = np.full(affordable(int(np.ceil((last - first) / gap))), gap, start.dtype.storage)
    steps[:1] = first
    return held(np.add.accumulate(steps, dtype=steps.dtype), start.dtype)
