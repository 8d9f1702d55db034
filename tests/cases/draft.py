"""Cases for the operators of TOSA 1.1 that have no like in 1.0."""

from cases.draw import maker
from cases.layout import refactored
from tosakit.numerics.dtypes import I8, I32


def _maybe_scaled(draw, shape, dtype):
    return (draw.scaled(shape, dtype), 32) if draw.blocks else ([draw.tensor(shape, dtype)], 1)


@maker("ROW_GATHER", "ROW_GATHER_BLOCK_SCALED")
def row_gather(draw, op, dtype, index_type, *_):
    batch, rows, _ = shape = tuple(draw.grown([draw.between(1, 2), draw.between(1, 5), draw.channels()], [1]))
    count = draw.between(1, min(rows, 3))
    indices = draw.integers((batch, draw.between(1, rows)), 0, rows - count)
    if draw.risky:
        indices = draw.sprinkle(indices, [-1, rows - count + 1, index_type.min, index_type.max])
    rest = [draw.operand(indices, index_type, 0.5), draw.builder.const([count], I32)]
    if op == "ROW_GATHER":
        return draw.op(op, [draw.tensor(shape, dtype), *rest])
    tensors, block_size = _maybe_scaled(draw, shape, dtype)
    return draw.op(op, tensors + rest, block_size=block_size)


@maker("RESHAPE_BLOCK_SCALED")
def reshape(draw, op, dtype, *_):
    tensors, _ = _maybe_scaled(draw, draw.shape(), dtype)
    return draw.builder.reshape_block_scaled(tensors, refactored(draw, tensors[0].size))


@maker("CAST_TO_BLOCK_SCALED")
def to_blocks(draw, op, source, target, _):
    return draw.builder.cast_to_block_scaled(draw.tensor(draw.shape(), source, summed=True), target)


@maker("CAST_FROM_BLOCK_SCALED")
def from_blocks(draw, op, source, _, target):
    return draw.builder.cast_from_block_scaled(draw.scaled(draw.shape(), source), target)


@maker("MATMUL_T_BLOCK_SCALED")
def matmul(draw, op, dtype, *_):
    shape = tuple(draw.grown([draw.between(1, 2), draw.between(1, 3), draw.channels()], [1]))
    other = draw.pick([1, shape[0]]), draw.between(1, 3), shape[2]
    return draw.builder.matmul_t_block_scaled(draw.scaled(shape, dtype), draw.scaled(other, dtype))


def _seen(draw, dims):
    """A shape cannot be an output, so it is seen as the shape of one."""
    return draw.builder.tile(draw.input(draw.data((1,) * dims.size, I8), I8), dims)


def _sizes(draw, count, low=1, high=4):
    return [draw.between(low, high) for _ in range(count)]


@maker("DIM")
def dim(draw, op, dtype):
    shape = draw.shape(lowest_rank=1)
    return _seen(draw, draw.builder.dim(draw.tensor(shape, dtype), draw.between(0, len(shape) - 1)))


@maker(
    "ADD_SHAPE", "SUB_SHAPE", "MUL_SHAPE", "MAX_SHAPE", "MIN_SHAPE", "MOD_SHAPE", "DIV_CEIL_SHAPE", "DIV_FLOOR_SHAPE"
)
@maker("EXP2_SHAPE", "LOG2_CEIL_SHAPE", "LOG2_FLOOR_SHAPE")
def arithmetic(draw, op):
    count, builder = draw.between(1, 2), draw.builder
    operands = [_sizes(draw, count, 0, 4) if op == "EXP2_SHAPE" else _sizes(draw, count, 1, 9)]
    operands += [] if "2" in op else [_sizes(draw, count)]
    return _seen(draw, builder.add_shape(getattr(builder, op.lower())(*operands), [4] * count))


@maker("CONCAT_SHAPE")
def concat(draw, op):
    return _seen(draw, draw.builder.concat_shape([_sizes(draw, draw.between(1, 2)) for _ in range(draw.between(1, 3))]))


@maker("SLICE_SHAPE")
def window(draw, op):
    size = draw.between(1, 4)
    return _seen(draw, draw.builder.slice_shape(_sizes(draw, 7), draw.between(0, 7 - size), size))


@maker("ASSERT_EQUAL_SHAPE")
def assertion(draw, op):
    sizes, loose = _sizes(draw, draw.between(1, 4)), draw.chance()
    draw.builder.assert_equal_shape(sizes, [1 if loose and draw.chance() else size for size in sizes], loose)
    return _seen(draw, draw.builder.const_shape(sizes))
