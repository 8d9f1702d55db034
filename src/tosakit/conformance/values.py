"""Test data for one element type, as stored arrays: edges, sweeps, ties and random values."""

import math
from functools import cache
from typing import Any

import numpy as np

from tosakit.numerics import blocks, floats
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BOOL, I4, Array, DType, Shape
from tosakit.ops.rows import MX_ONLY

Generator = np.random.Generator


def stored(values: Any, dtype: DType) -> Array:
    """Floats are rounded, and integers keep their low bits."""
    if not dtype.is_float:
        return np.asarray(values).astype(dtype.storage, copy=False)
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        return floats.encode(floats.round_to(values if values.dtype.kind == "f" else values * 1.0, dtype), dtype)


def span(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest finite values that every device takes."""
    if dtype.is_float:
        return -dtype.normal_max, dtype.normal_max
    return (0, 1) if dtype is BOOL else (dtype.min + (dtype is I4), dtype.max)


def non_finite(dtype: DType) -> list[float]:
    return [np.nan] * dtype.has_nan + [np.inf, -np.inf] * dtype.has_infinity


@cache
def edges(dtype: DType) -> Array:
    """The values at which implementations go wrong most often."""
    low, high = span(dtype)
    if dtype in MX_ONLY:
        return sweep(dtype)
    if dtype.is_float:
        unit, tiny = 2.0**-dtype.fraction, dtype.normal_min
        sizes = [0, tiny * unit, tiny * (1 - unit), tiny, 0.5, 1 - unit / 2, 1, 1 + unit, 1.5, 2, 2.5, math.pi]
        sizes += [1 / unit - 0.5, 2 / unit - 1, math.log(high), math.sqrt(high), high / 2, high]
        usual = stored([sign * float(size) for size in sizes for sign in (1, -1)] + non_finite(dtype), dtype)
        bits = usual.view(f"u{usual.itemsize}")
        # NaNs with every bit set, and with only the lowest bit telling them from infinity.
        return np.concatenate([bits, ~bits[:1], bits[-1:] + dtype.has_infinity]).view(usual.dtype)
    ends = [0, 2, *(sign << bits for bits in (7, 8, 15, 16, 30, 31, 32, 47, 53) for sign in (1, -1)), low, high]
    return stored(sorted({end + step for end in ends for step in (-1, 0, 1) if low <= end + step <= high}), dtype)


@cache
def sweep(dtype: DType) -> Array:
    """Every value of a type of at most 16 bits, in the order of its bits."""
    if dtype.is_float:
        return np.arange(1 << dtype.bits).astype(f"u{dtype.storage.itemsize}").view(dtype.storage)
    low, high = span(dtype)
    return stored(np.roll(np.arange(low, high + 1), low), dtype)


@cache
def ties(source: DType, target: DType) -> Array:
    """Values of `source` on and beside the points where rounding to `target` changes, or starts to overflow."""
    if target.is_float:
        steps, first, last = 2**target.fraction, math.log2(target.normal_min), math.log2(target.normal_max)
        units = 2.0 ** (np.arange(first, last) - target.fraction)
        halves = np.array([0, 1, 2, steps - 2, steps - 1]) + 0.5
        points = np.concatenate([np.outer(units, steps + halves).ravel(), units[0] * halves])
    else:
        points = np.add.outer([0, 4, 2**7, 2**8, 2**15, 2**16, 2**22, 2**31], np.arange(-4, 5) / 2).ravel()
    points = np.concatenate([points, -points])
    near = stored(points[np.abs(points) < span(source)[1]], source)
    bits = near.view(f"u{near.itemsize}")
    return np.concatenate([bits, bits + 1, bits - 1]).view(near.dtype) if source is not BOOL else sweep(BOOL)


def short_of_overflow(source: DType, target: DType) -> Array:
    """The values among `ties` that are past the largest of `target`, yet round to it."""
    sizes = np.abs(widen(near := ties(source, target), source))
    half_unit = 2.0 ** (math.floor(math.log2(target.normal_max)) - target.fraction - 1)
    return near[(sizes > target.normal_max) & (sizes < target.normal_max + half_unit)]


def uniform(rng: Generator, dtype: DType, shape: Shape, low: Any, high: Any) -> Array:
    """From `low` to `high`, both included, as far as the type reaches."""
    least, most = span(dtype)
    low, high = (min(max(end, least), most) for end in (low, high))
    if dtype.is_float:
        share = rng.random(shape)
        return stored(low * (1 - share) + high * share, dtype)
    return np.asarray(rng.integers(low, high, shape, dtype.storage, endpoint=True))


def picks(rng: Generator, choices: Array, shape: Shape) -> Array:
    return np.asarray(choices.take(rng.integers(len(choices), size=shape, dtype=np.int32)))


@cache
def _whole_numbers(dtype: DType, low: int, high: int) -> Array:
    least, most = span(dtype)
    return stored(np.arange(max(low, math.ceil(least)), min(high, math.floor(most)) + 1), dtype)


def whole(rng: Generator, dtype: DType, shape: Shape, low: int, high: int) -> Array:
    """Small whole numbers. Their sums and products are exact in any order."""
    return picks(rng, _whole_numbers(dtype, low, high), shape)


def sized(rng: Generator, dtype: DType, shape: Shape, bits: int) -> Array:
    """Integers that fit `bits`, or floats of about that power of two."""
    if not dtype.is_float:
        return uniform(rng, dtype, shape, -1 << bits - 1, (1 << bits - 1) - 1)
    values = (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(min(2.0**bits, dtype.normal_max))
    return stored(values, dtype)


def wide(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Finite values of every order of magnitude."""
    if not dtype.is_float:
        values = uniform(rng, dtype, shape, *span(dtype))
        return values if dtype is BOOL else np.asarray(values >> rng.integers(dtype.bits, size=shape, dtype=np.int8))
    if dtype in MX_ONLY:
        return picks(rng, sweep(dtype)[: -1 if dtype.has_nan else None], shape)
    unsigned = np.dtype(f"u{dtype.storage.itemsize}")
    largest = int(stored(dtype.normal_max, dtype).view(unsigned))
    bits = rng.integers(0, 2 * largest + 1, shape, unsigned, endpoint=True)
    return np.asarray(bits >> 1 | (bits & 1) << dtype.bits - 1).view(dtype.storage)


def in_blocks(rng: Generator, elements: Array, reach: int) -> Array:
    """A block-scaled tensor, with scales from 2^-reach to 2^reach."""
    return blocks.joined(elements, rng.integers(127 - reach, 128 + reach, blocks.scale_shape(elements.shape), np.uint8))


def sprinkled(rng: Generator, array: Array, choices: Array, share: float) -> Array:
    """`array` with a share of its elements replaced, by each of `choices` in turn."""
    result = np.array(array).reshape(-1)
    places = rng.integers(result.size, size=math.ceil(share * result.size))
    result[places] = np.resize(rng.permutation(choices), len(places))
    return result.reshape(array.shape)
