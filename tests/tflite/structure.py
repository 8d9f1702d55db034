import math

import numpy as np

from tflite.cases import camel, case
from tflite.making import record, type_number


def moved(m, name, dtype, shape, *operands, options=None, **fields):
    """An operator whose output has the type and scale of its first input."""
    quant = m.quant(dtype)
    m.op(name, [m.input(dtype, shape, quant), *operands], m.output(dtype, quant), options, **fields)


def axis_in(m, rank):
    return m.size(-rank, rank - 1)


def index_type(m):
    return m.pick("int32", "int64")


@case("RESHAPE")
def reshape(m, name, dtype):
    shape = m.shape()
    new = m.pick([-1], [1, -1, shape[0]], shape[::-1])
    if m.flag():
        moved(m, name, dtype, shape, m.const(new))
    else:
        moved(m, name, dtype, shape, options="Reshape", new_shape=new)


@case("SQUEEZE")
def squeeze(m, name, dtype):
    shape = m.shape(1, 5, 2)
    axes = [axis - m.flag() * len(shape) for axis, size in enumerate(shape) if size == 1 and m.flag()]
    moved(m, name, dtype, shape, options="Squeeze", squeeze_dims=axes)


@case("EXPAND_DIMS TRANSPOSE REVERSE_V2 TILE")
def with_numbers(m, name, dtype):
    shape = m.shape(1, 4 if dtype == "complex64" else 5)
    rank = len(shape)
    numbers = {
        "EXPAND_DIMS": axis_in(m, rank + 1),
        "TRANSPOSE": m.rng.permutation(rank) - rank * m.flag(),
        "REVERSE_V2": [axis_in(m, rank)],
        "TILE": m.shape(rank, rank, 3),
    }
    moved(m, name, dtype, shape, m.const(numbers[name]))


@case("BROADCAST_TO")
def broadcast_to(m, name, dtype):
    shape = m.shape(1, 5)
    moved(m, name, dtype, [m.pick(size, 1) for size in shape][m.size(0, 1) :], m.const(shape, index_type(m)))


@case("SPLIT SPLIT_V UNPACK")
def split(m, name, dtype):
    shape, quant, count = m.shape(), m.quant(dtype), m.size(1, 4)
    axis, sizes = axis_in(m, len(shape)), m.shape(count, count)
    shape[axis] = {"SPLIT": count * sizes[0], "SPLIT_V": sum(sizes), "UNPACK": count}[name]
    sizes[m.size(0, count - 1)] *= m.pick(1, 0)
    x, outputs = m.input(dtype, shape, quant), [m.output(dtype, quant) for _ in sizes]
    if name == "UNPACK":
        m.op(name, [x], outputs, "Unpack", num=count, axis=axis)
    else:
        inputs = [m.const(axis), x] if name == "SPLIT" else [x, m.const([size or -1 for size in sizes]), m.const(axis)]
        m.op(name, inputs, outputs, camel(name), num_splits=count)


@case("CONCATENATION PACK")
def join(m, name, dtype):
    shape, quant, packs = m.shape(), m.quant(dtype), name == "PACK"
    axis, parts = axis_in(m, len(shape) + packs), []
    for _ in range(m.pick(1, 2, 3, 3, 3, 70)):
        if not packs:
            shape[axis] = m.size()
        own = m.quant(dtype) if dtype == "uint8" and not packs else quant
        parts.append(m.operand(m.random(dtype, shape), dtype, own) if parts else m.input(dtype, shape, own))
    fields = {"values_count": len(parts)} if packs else {}
    m.op(name, parts, m.output(dtype, quant), camel(name), axis=axis, **fields)


@case("PAD PADV2")
def pad(m, name, dtype):
    shape, quant = m.shape(1, 5), m.quant(dtype)
    inputs = [m.input(dtype, shape, quant), m.const(m.rng.integers(0, 3, (len(shape), 2)), index_type(m))]
    inputs += [m.operand(m.random(dtype, m.pick([], [1])), dtype, quant)] if name == "PADV2" else []
    m.op(name, inputs, m.output(dtype, quant))


@case("MIRROR_PAD")
def mirror_pad(m, name, dtype):
    shape, mode = m.shape(), m.size(0, 1)
    padding = [[m.size(0, size - 1 + mode) for _ in range(2)] for size in shape]
    moved(m, name, dtype, shape, m.const(padding, index_type(m)), options="MirrorPad", mode=mode)


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def depth(m, name, dtype):
    block, shape = m.size(1, 3), m.shape(4, 4, 3)
    factors = [1, block, block, 1] if name == "SPACE_TO_DEPTH" else [1, 1, 1, block * block]
    moved(m, name, dtype, np.multiply(shape, factors).tolist(), options=camel(name), block_size=block)


@case("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def batch(m, name, dtype):
    block = m.shape(1, 2, 3)
    edges, sizes = m.rng.integers(0, 2, (len(block), 2)), [m.size(3, 5) for _ in block]
    if name == "SPACE_TO_BATCH_ND":
        shape = [m.size(1, 2), *(np.multiply(sizes, block) - edges.sum(1)).tolist(), m.size()]
    else:
        shape = [m.size(1, 2) * math.prod(block), *sizes, m.size()]
    moved(m, name, dtype, shape, m.const(block), m.const(edges))


@case("SLICE")
def slice_(m, name, dtype):
    shape = m.shape(1, 5)
    begin = [m.size(0, size - 1) for size in shape]
    sizes = [m.size(1, size - start) for size, start in zip(shape, begin)]
    if m.flag():
        moved(m, name, dtype, shape, m.const(begin), m.const([m.pick(size, -1) for size in sizes]))
    else:
        moved(m, name, dtype, shape, m.input("int32", [len(shape)], None, begin), m.const(sizes))


@case("STRIDED_SLICE")
def strided_slice(m, name, dtype):
    shape = [m.size(2, 9) for _ in range(m.size(1, 4))]
    while True:
        index = [
            m.pick(
                m.size(-2, 1), *[slice(*(m.pick(None, m.size(-9, 9)) for _ in "be"), m.pick(1, 1, 2, 3, -1, -2))] * 3
            )
            for _ in shape
        ]
        for extra in m.pick((), (), (None,), (...,), (..., None)) if len(shape) < 4 else ():
            at = m.size(0, len(index) - 1)
            index[at : at + (extra is ...)] = [extra]
        if np.empty(shape)[tuple(index)].size:
            break
    spans = [
        item if isinstance(item, slice) else slice(item, item + 1, 1) if isinstance(item, int) else slice(0, 0, 1)
        for item in index
    ]
    masks = {
        "begin_mask": [span.start is None for span in spans],
        "end_mask": [span.stop is None for span in spans],
        "ellipsis_mask": [item is ... for item in index],
        "new_axis_mask": [item is None for item in index],
        "shrink_axis_mask": [isinstance(item, int) for item in index],
    }
    fields = {mask: sum(bit << i for i, bit in enumerate(bits)) for mask, bits in masks.items()}
    operands = [m.const([getattr(span, field) or 0 for span in spans]) for field in ("start", "stop", "step")]
    if m.size(0, 5) == 0:  # the ends as lengths
        begin = [m.size(-size, size - 1) for size in shape]
        operands, fields = (
            [
                m.const(x)
                for x in (
                    begin,
                    [m.size(1, size - start % size) for size, start in zip(shape, begin)],
                    [1] * len(shape),
                )
            ],
            {"offset": True},
        )
    moved(m, name, dtype, shape, *operands, options="StridedSlice", **fields)


@case("GATHER")
def gather(m, name, dtype):
    shape = m.shape()
    axis = m.size(0, len(shape) - 1)
    batch = m.size(0, axis)
    indices = m.operand(m.rng.integers(0, shape[axis], shape[:batch] + m.shape(0, 2)), index_type(m))
    moved(m, name, dtype, shape, indices, options="Gather", axis=axis - len(shape) * m.flag(), batch_dims=batch)


def coordinates(m, shape, depth):
    return m.rng.integers(0, shape[:depth], [*m.shape(1, 2), depth])


@case("GATHER_ND")
def gather_nd(m, name, dtype):
    shape = m.shape()
    moved(m, name, dtype, shape, m.operand(coordinates(m, shape, m.size(1, len(shape))), index_type(m)))


@case("SCATTER_ND")
def scatter_nd(m, name, dtype):
    shape = m.shape()
    indices = coordinates(m, shape, depth := m.size(1, len(shape)))
    updates = m.input(dtype, [*indices.shape[:-1], *shape[depth:]])
    m.op(name, [m.operand(indices, "int32"), updates, m.operand(shape, "int32")], m.output(dtype, None, shape))


@case("SPARSE_TO_DENSE")
def sparse_to_dense(m, name, dtype):
    shape, count = m.shape(), m.size()
    indices = m.rng.integers(0, shape, [count, len(shape)])
    values = m.input(dtype, m.pick([], [count]))
    inputs = [m.operand(indices, "int32"), m.const(shape), values, m.operand(m.random(dtype, []), dtype)]
    m.op(name, inputs, m.output(dtype), "SparseToDense")


@case("DYNAMIC_UPDATE_SLICE")
def dynamic_update(m, name, dtype):
    shape = m.shape()
    update = m.input(dtype, [m.size(1, size) for size in shape])
    m.op(name, [m.input(dtype, shape), update, m.operand(m.rng.integers(-1, 5, len(shape)), "int32")], m.output(dtype))


@case("EMBEDDING_LOOKUP")
def embedding_lookup(m, name, dtype):
    shape = m.shape(2, 3)
    quant = (m.pick(0.1, m.rng.uniform(0.1, 1, shape[0])), 0) if dtype == "int8" else None
    indices = m.rng.integers(0, shape[0], 6)
    m.op(
        name, [m.input("int32", [6], None, indices), m.const(m.random(dtype, shape), dtype, quant)], m.output("float32")
    )


@case("ONE_HOT")
def one_hot(m, name, dtype):
    indices = m.rng.integers(-1, 6, m.shape(0, 3))
    inputs = [m.input(index_type(m), indices.shape, None, indices), m.const(m.size())]
    inputs += [m.operand(m.random(dtype, []), dtype) for _ in range(2)]
    m.op(name, inputs, m.output(dtype), "OneHot", axis=m.size(-1, indices.ndim))


@case("FILL")
def fill(m, name, dtype):
    shape = m.shape()
    m.op(name, [m.operand(shape, index_type(m)), m.input(dtype, [])], m.output(dtype, None, shape))


@case("ZEROS_LIKE RANK SHAPE")
def of_shape(m, name, dtype):
    out_type = {"ZEROS_LIKE": dtype, "RANK": "int32"}.get(name) or index_type(m)
    fields = {"options": "Shape", "out_type": type_number(out_type)} if name == "SHAPE" else {}
    m.op(name, [m.input(dtype, m.shape())], m.output(out_type), **fields)


@case("BROADCAST_ARGS")
def broadcast_args(m, name, dtype):
    shape = m.shape()
    m.op(name, [m.const([m.pick(size, 1) for size in shape], dtype), m.const(shape[-1:], dtype)], m.output(dtype))


@case("RANGE")
def range_(m, name, dtype):
    step = m.pick(1, 3, -2) * (0.3 if dtype == "float32" else 1)
    m.op(name, [m.const(value, dtype) for value in (2, 2 + step * 7.5, step)], m.output(dtype))


@case("DENSIFY")
def densify(m, name, dtype):
    rows, blocks, width = m.size(2), m.size(2), m.pick(1, 4)
    present = m.rng.random((rows, blocks)) < 0.6
    present[0, 0] = True
    columns = record("DimensionMetadata", format=1, array_segments_type=1, array_indices_type=3)
    columns.arraySegments = record("Int32Vector", values=[0, *present.sum(1).cumsum().tolist()])
    columns.arrayIndices = record("Uint8Vector", values=present.nonzero()[1].tolist())
    levels = [record("DimensionMetadata", dense_size=rows), columns, record("DimensionMetadata", dense_size=width)]
    layout = {"traversal_order": [0, 1, 2], "block_map": [1], "dim_metadata": levels}
    layout = layout if width > 1 else {"traversal_order": [0, 1], "dim_metadata": levels[:2]}
    values, shape = m.random(dtype, present.sum() * width), [rows, blocks * width]
    m.op(name, [m.tensor(dtype, shape, None, values, sparsity=record("SparsityParameters", **layout))], m.output(dtype))
