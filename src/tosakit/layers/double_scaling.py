"""round(sum * scale) with a product in fp64, which is how LiteRT's reference FULLY_CONNECTED scales, in integers."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tosakit.layers.fixed_point import shift_away, split_product
from tosakit.layers.scaling import apply_multiplier, multiplier_of, round_away, saturate
from tosakit.layers.tensor import Quant, Tensor, clip, emit, held, held_as, larger, select, shift_rounding
from tosakit.numerics.dtypes import I8, I32, Array

DIGIT_BITS = 28
DIGIT_MASK = (1 << DIGIT_BITS) - 1
LARGEST_DIGIT = 1 << 30  # digits need not be normalized


def scale_sums(sums: Tensor, scale: Array, out: Quant, bound: int) -> Tensor:
    """One RESCALE if some multiplier gives the same result for every int32 sum up to `bound`; else long arithmetic."""
    if held_as(out) is I8 and (found := _equivalent_multiplier(scale, out.zero, bound)):
        return apply_multiplier(sums, *found, out, bound, twice=False)
    return scale_digits([sums] if bound < LARGEST_DIGIT else [sums & DIGIT_MASK, sums >> DIGIT_BITS], scale, out)


def _equivalent_multiplier(scale: Array, zero: int, bound: int) -> tuple[Array, Array] | None:
    """Both functions rise in steps, so they are equal if they agree on the sums that lie nearest to a step."""
    multiplier, shift = multiplier_of(scale)
    steps = np.arange(I8.min, I8.max)[:, None] - zero + 0.5
    with np.errstate(divide="ignore"):
        sums = np.clip(np.rint(steps / scale), -bound, bound)
    if np.abs(sums[[0, -1]]).max() >= 1 << 28 or shift.min() < 2:  # the steps may be more than half a sum apart
        return None
    wrong = np.flatnonzero((np.abs(sums * scale - steps) < 2**-20).any(0))  # at most these
    for change in (0, 1, -2):
        multiplier[wrong] = np.clip(multiplier[wrong] + change, 0, I32.max)
        found = (sums[:, wrong].astype(np.int64) * multiplier[wrong] + (1 << (shift[wrong] - 1))) >> shift[wrong]
        wrong = wrong[(found != round_away(sums[:, wrong] * scale[wrong])).any(0)]
        if not wrong.size:
            return multiplier, shift
    return None


def scale_digits(digits: Sequence[Tensor], scale: Array, out: Quant) -> Tensor:
    """Scales a number that is given as digits, lowest first. The product is exact, and then rounded as fp64 would."""
    scale = np.where(scale < 2.0**-64, 0, scale)
    point = max(3, math.ceil((53 - int(np.frexp(scale)[1].min())) / DIGIT_BITS))
    factors = [int(Fraction(one) * (1 << DIGIT_BITS * point)) for one in scale.tolist()]
    places = max(point, math.ceil(max(factors).bit_length() / DIGIT_BITS))
    terms: list[list[Tensor]] = [[] for _ in range(len(digits) + places)]
    for j in range(places):
        factor = np.array([one >> DIGIT_BITS * j & DIGIT_MASK for one in factors], np.int32)
        for i, digit in enumerate(digits if factor.any() or j == point - 1 else ()):
            high, low = split_product(digit, factor, DIGIT_BITS)
            terms[i + j].append(low)
            terms[i + j + 1].append(high)
    columns: list[Any] = [sum(column[1:], column[0]) if column else held(0, I32) for column in terms]

    for i in range(point, len(columns) - 1):
        columns[i : i + 2] = columns[i] & DIGIT_MASK, columns[i + 1] + (columns[i] >> DIGIT_BITS)
    whole = columns[-1]
    for lower in reversed(columns[point:-1]):
        whole = (clip(whole, -2, 2) << DIGIT_BITS) + lower
    whole = clip(whole, -(1 << 18), 1 << 18)

    # fp64 takes a product to a tie from half a unit in the last place away. Near a tie, `quarters` tells that unit.
    quarters = (whole << 2) + shift_away(columns[point - 1], DIGIT_BITS - 2)
    half_unit = 1 << (2 * DIGIT_BITS - 24 - emit("CLZ", larger(abs(quarters) - 1, 1)))
    columns[point - 2] += select(quarters < 0, -half_unit, half_unit)
    carry = quarters >> 31  # a negative tie goes down
    for column in columns[: point - 1]:
        carry = (column + carry) >> DIGIT_BITS
    return saturate(whole + shift_rounding(columns[point - 1] + carry, DIGIT_BITS), out)
