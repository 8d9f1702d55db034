"""The six data sets for dot products of the specification's Appendix A."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from tosakit.conformance.values import stored, sweep
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import Array, DType, Shape

SETS = range(6)
MIN_DOT_PRODUCTS = 1000

_BLOCK = 1 << 16


@lru_cache(3 * len(SETS))
def _first_block(stream: int) -> tuple[Array, Array, Array]:
    """The recurrence's state at index i is the sum of its multiplier's powers up to i + 1."""
    powers = np.full(_BLOCK, (8 * stream + 1) * 0x705A5E75 & 0xFFFFFFFF, np.uint32).cumprod(dtype=np.uint32)
    states = powers.cumsum(dtype=np.uint32) + np.uint32(1)
    return powers, states, _signed_fractions(states)


def _signed_fractions(states: Array) -> Array:
    sizes = (states & 0x7FFFFFFF).astype(np.float32) / np.float32(0x7FFFFFFF)
    return np.where(states >> 31, -sizes, sizes)


def _stream(stream: int, start: int, count: int) -> Array:
    powers, states, fractions = _first_block(stream)
    blocks, sums = [fractions], states - np.uint32(1)
    for _ in range((start + count - 1) // _BLOCK):
        states = states * powers[-1] + (sums[-2:-1] + np.uint32(1))
        blocks.append(_signed_fractions(states))
    return (np.concatenate(blocks) if len(blocks) > 1 else fractions)[start : start + count]


def _exp(x: Array) -> Array:
    """Arm's data has the bits of glibc's expf, a cubic on steps of 2^(1/32) that is not always correctly rounded."""
    steps = x.astype(np.float64) * (32 / math.log(2))
    nearest = np.rint(steps)
    cubic = map(float.fromhex, ("1.c6af84b912394p-5", "1.ebfce50fac4f3p-3", "1.62e42ff0c52d6p-1", "1"))
    return (np.polyval(list(cubic), (steps - nearest) / 32) * np.exp2(nearest / 32)).astype(np.float32)


@cache
def _bound(source: DType, target: DType) -> float:
    """The largest value of `source` whose square fits `target`."""
    limit = math.sqrt(target.normal_max)
    if source.bits > 16:
        nearest = np.float32(limit)
        return float(nearest if float(nearest) <= limit else np.nextafter(nearest, np.float32(0)))
    values = widen(sweep(source), source)
    return float(values[values <= limit].max())


def _kernel_index(op: str, position: int, shape: Shape, kernel: Sequence[int], axis: int) -> Array:
    """Each element's place in the dot product that it is part of."""
    places = np.indices(shape, np.int32, sparse=True)
    if op == "REDUCE_SUM":
        return places[axis]
    if op.startswith("MATMUL"):
        return places[-2 if position and op == "MATMUL" else -1]
    if op.endswith("FFT2D"):
        return places[1] * shape[2] + places[2]
    depthwise = op.startswith("DEPTHWISE")
    first = 0 if position and depthwise else 1
    index = np.zeros((), np.int32)
    for place, taps in zip(places[first:], (shape[:2] if depthwise else shape[1:-1]) if position else kernel):
        index = index * taps + place % taps
    return index if depthwise else index * shape[-1] + places[-1]


def dot_data(
    number: int, op: str, position: int, shape: Shape, dtype: DType, out_type: DType, length: int,
    kernel: Sequence[int] = (), axis: int = 0, other_type: DType | None = None,
) -> Array:  # fmt: skip
    """Operand `position` of `op` in set `number`, where each dot product has `length` terms."""
    count, start = math.prod(shape), 0
    if op == "FFT2D":  # the imaginary part continues the real one
        position, start = 0, position * count
    if position == 2 and number != 1:
        return stored(np.zeros(shape), dtype)
    kinds = dtype, other_type or dtype  # block scales reach as far as the output does
    bound = np.float32(min(_bound(out_type if kind.element else kind, out_type) for kind in kinds))

    def single(stream: int) -> Array:
        return _stream(3 * number + stream, start, count).reshape(shape)

    def pairs() -> tuple[Array, Array]:
        both = _stream(3 * number + position, 2 * start, 2 * count)
        return both[::2].reshape(shape), both[1::2].reshape(shape)

    def at(place: int) -> Array:
        return _kernel_index(op, position, shape, kernel, axis) == place

    def scaled(values: Array, terms: int) -> Array:
        return float(bound) / math.sqrt(terms) * values.astype(np.float64)

    if number in (0, 4):
        kept = (single(0) < 0) == bool(position)
        values = np.where(kept, single(1), 0)
        if number == 4:
            values = np.where(at(length // 2), np.where(kept, 0.5, -0.5), scaled(values, length))
    elif number == 1:
        signs, sizes = pairs()
        values = np.where(signs < 0, np.float32(-0.75), np.float32(0.75)) + np.float32(0.25) * sizes
        values = bound * bound / np.float32(length + 1) * values if position == 2 else scaled(values, length + 1)
    elif number == 2:
        values = np.where(at(0), 1, single(position).astype(np.float64) / math.sqrt(length))
    elif number == 3:
        exponents, sizes = pairs()
        values = np.where(at(0), np.where(exponents < 0, -16, 16), _exp(2 * exponents) * sizes)
    else:
        values = scaled(single(position), length + 1)  # as in Arm's data; the text has no + 1
    return stored(values.astype(np.float32), dtype)
