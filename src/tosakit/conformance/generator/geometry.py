"""Draws an operator's attributes and other operands to suit its first operand.

These are wishes, not rules: the operator's own checks decide whether a draw stands.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tosakit.conformance import values
from tosakit.conformance.generator.drafts import Dice, Given, Types, operand_fields, type_of
from tosakit.numerics.blocks import scale_shape
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BLOCK, I8, I16, I32, DType, Shape
from tosakit.numerics.packing import pack
from tosakit.ops import Operator, fields


@dataclass
class Wish:
    """`given` holds what is fixed already, and receives the rest."""

    dice: Dice
    definition: type[Operator]
    types: Types
    shape: Shape  # of the first operand
    given: Given
    data: str = "random"  # the kind that the operands will get
    bits: int = 8  # the size of the first operand's values
    channels: int = 0  # for a dimension that the first operand lacks; 0 for any

    def has(self, name: str) -> bool:
        return isinstance(getattr(self.definition, name, None), fields.Field)

    @property
    def unit(self) -> int:
        return unit_of(self.types)

    @property
    def source(self) -> DType:
        return type_of(self.definition.input_fields[0], self.types)

    def offer(self, **wishes: Any) -> None:
        self.given = wishes | self.given

    def free(self) -> int:
        return self.channels or self.dice.randint(2, 7)


def unit_of(types: Types) -> int:
    """What the last dimension must be a multiple of."""
    return BLOCK if "Scale" in types or any(dtype.element for dtype in types.values()) else 1


def draw(wish: Wish) -> Given:
    definition, dice = wish.definition, wish.dice
    first = definition.input_fields[0]
    if wish.unit > 1:
        wish.shape = (*wish.shape[:-1], -(-max(wish.shape[-1:], default=1) // BLOCK) * BLOCK)
    if wish.has("block_size"):
        wish.offer(block_size=wish.unit if "Scale" in wish.types else 1)
    if wish.has("axis"):
        wish.offer(axis=dice.randrange(len(wish.shape)))
    if wish.has("acc_type"):
        wish.offer(acc_type=wish.types["Acc"])
    if particular := _window if wish.has("stride") else _PARTICULAR.get(definition.name.removesuffix("_BLOCK_SCALED")):
        particular(wish)
    sizes = dict(zip(first.dims, wish.shape))
    sizes["D"] = dice.choice((1, sizes["N"])) if "N" in sizes and wish.unit > 1 else 1  # a batch that may broadcast
    wish.given.setdefault(first.name, wish.shape)
    taken = operand_fields(definition, wish.types)[0]
    for before, field in zip([first, *taken], taken):
        if field.type == "Scale":
            wish.given.setdefault(field.name, scale_shape(wish.given[before.name]))
        elif field.name not in wish.given:
            shape = tuple(int(dim) if dim.isdigit() else sizes.setdefault(dim, wish.free()) for dim in field.dims)
            wish.given[field.name] = shape or wish.shape
    return wish.given


def first_shape(dice: Dice, definition: type[Operator], elements: int, rank: int | None = None) -> Shape:
    """A shape of about that many elements."""
    first = definition.input_fields[0]
    rank = len(first.dims) or (dice.randint(max(first.min_rank, 1), 5) if rank is None else rank)
    batch = (dice.choice((1, 1, 2, 3)),) if first.dims[:1] == ["N"] else ()
    shares = [dice.uniform(1, 2) for _ in range(rank - len(batch))]
    sizes = [(elements / math.prod(batch)) ** (share / sum(shares)) for share in shares]
    return fitted(definition, (*batch, *map(round, sizes)))


def fitted(definition: type[Operator], shape: Shape) -> Shape:
    """The nearest shape that the operator's first operand may have."""
    rank = len(definition.input_fields[0].dims) or len(shape)
    shape = (1, 2, 3, 3)[: rank - len(shape)] + shape
    if "FFT" in definition.name:
        return shape[0], *(1 << round(math.log2(size)) for size in shape[1:])
    return shape


def _window(wish: Wish) -> None:
    dice, axes = wish.dice, []
    transposed, pools = wish.has("out_pad"), not wish.has("bias")
    for size in wish.shape[1:-1]:
        taps = dice.choice((1, 2, 2, 3, 3, 4) if len(wish.shape) < 5 else (1, 2, 2, 3))
        gap = dice.choice((1, 1, 2, 3)) if wish.has("dilation") else 1
        before, after = (dice.randint((1 - taps) * transposed, taps - pools) for _ in range(2))
        if (room := size + before + after - (taps - 1) * gap - 1) < 0:
            taps, before, after, room = 1, 0, 0, size - 1
        stride = dice.choice([step for step in (1, 2, 2, 3) if transposed or not room % step])
        axes.append((taps, gap, stride, before, after))
    kernel, dilation, strides, befores, afters = map(list, zip(*axes))
    pad = [side for pair in zip(befores, afters) for side in pair]
    wish.offer(kernel=kernel, dilation=dilation, stride=strides, pad=pad, out_pad=pad)
    if pools:
        return
    kernel, depth = wish.given["kernel"], wish.shape[-1]
    if "DEPTHWISE" in wish.definition.name:
        multiplier = dice.choice((1, 2, 3))
        weight, channels = (*kernel, depth, multiplier), depth * multiplier
    else:
        weight = (channels := wish.free(), *kernel, depth)
    wish.offer(weight=weight, weight_data=weight, bias=(dice.choice((1, channels, channels)),))


def _clamp(wish: Wish) -> None:
    dtype, rng = wish.source, wish.dice.arrays
    if wish.data == "edges":
        ends = values.picks(rng, values.edges(dtype), (2,))
    elif wish.data == "ties":
        ends = values.whole(rng, dtype, (2,), -3, 3)
    else:
        ends = values.sized(rng, dtype, (2,), wish.bits)
    low, high = ends[np.argsort(widen(ends, dtype))]
    wish.offer(min_val=pack(np.asarray(low), dtype), max_val=pack(np.asarray(high), dtype))


def _table(wish: Wish) -> None:
    dtype, rng = wish.source, wish.dice.arrays
    if dtype.bits == 8:
        wish.offer(table=values.sized(rng, dtype, (256,), 8))
    else:  # steep steps on a ramp, which together span the type
        wish.offer(table=values.sized(rng, dtype, (513,), 14) + np.linspace(-24575, 24575, 513).astype(dtype.storage))


def _mul(wish: Wish) -> None:
    shifts = {"edges": (0, 0), "ties": (1, 3)}.get(wish.data, (max(2 * wish.bits - 32, 1), min(2 * wish.bits - 3, 63)))
    wish.offer(shift=[wish.dice.randint(min(shifts), max(shifts)) * (wish.source is I32)])


def _rescale(wish: Wish) -> None:
    """Scales under which the results fill their type and some saturate; for ties and edges, powers of two."""
    dice, wide = wish.dice, wish.given["scale32"]
    kind = wish.types["multiplier"] = I32 if wide else I16
    count = wish.shape[-1] if wish.given["per_channel"] and wish.shape else 1
    multipliers = values.uniform(dice.arrays, kind, (count,), kind.max // 2, kind.max)
    drop = wish.bits - min(wish.types["Out"].bits, 29) + dice.arrays.integers(-1, 3, count)
    if wish.data in ("ties", "edges"):
        multipliers[:] = kind.max // 2 + 1
        drop = dice.arrays.integers(1, 3, count) if wish.data == "ties" else np.full(count, -1)
    shifts = np.clip(kind.bits - 1 + drop, min(wish.bits + 2, 32) if wide else 2, 62)
    if wish.data == "wide":
        multipliers, shifts = np.abs(values.wide(dice.arrays, kind, (count,)) | 1), dice.arrays.integers(2, 63, count)
    wish.offer(multiplier=multipliers, shift=values.stored(shifts, I8))


def _resize(wish: Wish) -> None:
    dice, scale, offset, border = wish.dice, [], [], []
    for size in wish.shape[1:3]:
        unit = dice.choice((1, 2) if wish.data == "ties" else (512,) if wish.data in ("low", "high") else (1, 1, 3, 37))
        n, d = dice.randint(1, 4) * unit, dice.randint(1, 3) * unit + dice.randrange(unit)
        n = min(n, 2 * d) if math.prod(wish.shape) > 4096 else n
        start = dice.randint(-n, n if size > 2 else 0)
        end = n - 1 - ((size - 1) * n - start + n - 1) % d - d * dice.choice((0, 0, 1))
        scale += [n, d]
        offset.append(start)
        border.append(end)
    wish.offer(scale=scale, offset=offset, border=border)


def _concat(wish: Wish) -> None:
    shape, axis = wish.shape, wish.given["axis"]
    unit = wish.unit if axis == len(shape) - 1 else 1
    lengths = [unit * wish.dice.randint(1, shape[axis] // unit + 1) for _ in range(wish.dice.choice((0, 1, 1, 2, 3)))]
    wish.offer(input1=[shape, *((*shape[:axis], length, *shape[axis + 1 :]) for length in lengths)])


def _some_axes(wish: Wish) -> list[bool]:
    """At most three, so that results of high rank stay small."""
    chosen = wish.dice.sample(range(len(wish.shape)), min(len(wish.shape), 3))
    return [axis in chosen for axis in range(len(wish.shape))]


def _pad(wish: Wish) -> None:
    wish.offer(padding=[wish.dice.randint(0, 3) * padded for padded in _some_axes(wish) for _ in range(2)])


def _tile(wish: Wish) -> None:
    wish.offer(multiples=[wish.dice.randint(1, 3) if tiled else 1 for tiled in _some_axes(wish)])


def _reshape(wish: Wish) -> None:
    dims, rest = [], math.prod(wish.shape) // wish.unit
    for _ in range(wish.dice.randint(0, 4)):
        dims.append(wish.dice.choice([size for size in range(1, 66) if not rest % size]))
        rest //= dims[-1]
    dims = [*dims, rest * wish.unit] if wish.shape or wish.dice.getrandbits(1) else []
    wish.offer(shape=dims, new_value_shape=dims)


def _slice(wish: Wish) -> None:
    units = [*[1] * (len(wish.shape) - 1), wish.unit]
    counts = [size // unit for size, unit in zip(wish.shape, units)]
    sizes = [wish.dice.randint((count + 1) // 2, count) for count in counts]
    starts = [wish.dice.randint(0, count - size) for count, size in zip(counts, sizes)]
    wish.offer(size=np.multiply(sizes, units).tolist(), start=np.multiply(starts, units).tolist())


def _transpose(wish: Wish) -> None:
    moved = len(wish.shape) - (wish.unit > 1)
    wish.offer(perms=[*wish.dice.sample(range(moved), moved), *range(moved, len(wish.shape))])


def _indices(wish: Wish) -> None:
    (batch, rows, depth), rng, dtype = wish.shape, wish.dice.arrays, wish.types["Index"]
    if wish.definition.name == "SCATTER":
        count = wish.dice.randint(1, rows)
        indices = np.argsort(rng.random((batch, rows)))[:, :count]
        wish.offer(input=(batch, count, depth))
    else:
        run = wish.dice.randint(1, min(rows, 4)) if wish.has("row_count") else 1
        indices = rng.integers(rows - run + 1, size=(batch, wish.dice.randint(1, rows + 3)))
        wish.offer(row_count=[run])
    wish.offer(indices=values.stored(indices, dtype))


_PARTICULAR: dict[str, Callable[[Wish], None]] = {
    "CLAMP": _clamp,
    "CONCAT": _concat,
    "GATHER": _indices,
    "MUL": _mul,
    "PAD": _pad,
    "RESCALE": _rescale,
    "RESHAPE": _reshape,
    "RESIZE": _resize,
    "ROW_GATHER": _indices,
    "SCATTER": _indices,
    "SLICE": _slice,
    "TABLE": _table,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
}
