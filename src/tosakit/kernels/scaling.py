"""`Arithmetic.scaled` in 32-bit lanes, where the constants and the range of the values allow it."""

from typing import Any

import numpy as np

from tosakit.kernels.expr import INT, Expr, argument, extremes, integers, literal

_LIMIT = 1 << 31


def scaled(x: Expr, multiplier: Any, shift: Any, double_round: bool) -> Expr | None:
    """The multiplier and shift are constants, for all elements or for each channel."""
    (least, most), (fewest, longest) = extremes(multiplier), extremes(shift)
    if x.type != "i32" or least < 0 or most >= _LIMIT:
        return None
    double_round &= longest > 31
    uniform = least == most and fewest == longest
    if uniform and (small := _small_product(x, most, fewest, double_round)) is not None:
        return small
    low = (x.low * most >> fewest) - double_round if x.low < 0 else 0
    high = (x.high * most >> fewest) + 1 if x.high > 0 else 0
    twice = integers(shift >> 5, 0, 1) if double_round and fewest < 32 else literal(int(double_round))
    if fewest < 32:  # scale either factor up, so that the result lies in the product's upper half
        missing, room = np.maximum(32 - shift, 0), _LIMIT >> (32 - fewest)
        if most < room:
            multiplier = multiplier << missing
            least, most = extremes(multiplier)
        elif -room <= x.low and x.high < room:
            x = x << missing
        else:
            return None
        shift, fewest, longest = shift + missing, 32, max(longest, 32)
    cut = 31 if double_round or fewest == 32 else 32
    rest = integers(shift - (cut + 1), fewest - cut - 1, longest - cut - 1)
    operands = x, integers(multiplier, least, most), rest, twice
    return Expr("macro", operands, INT, max(low, -(1 << 30)), min(high, 1 << 30), (_upper_half, cut, x.low < 0))


def _upper_half(x: Expr, multiplier: Expr, rest: Expr, twice: Expr, cut: int, signed: bool) -> Expr:
    """Shift by `cut`, by `rest`, and then by 1 with rounding. Where `twice` is 1, 2^30 is first added away from 0."""

    def step(op: str, *args: Expr, data: Any = None) -> Expr:
        return Expr(op, args, INT, -_LIMIT, _LIMIT - 1, data)

    upper = step("upper", x, multiplier, step("shl", twice, literal(30)), data=cut)
    if signed:  # taking 2^31 off turns the addition round
        upper = step("sub", upper, step("and", step("shr", x, literal(31)), twice))
    return step("shr", step("add", step("shr", upper, rest), literal(1)), literal(1))


def _small_product(x: Any, multiplier: int, shift: int, double_round: bool) -> Expr | None:
    """Powers of two that the multiplier shares with 2^shift cancel, which often leaves 32-bit work or none."""
    common = min((multiplier & -multiplier).bit_length() - 1, shift) if multiplier else 0
    half, extra = 1 << (shift - 1) >> common, double_round << 30 >> common
    if max(-x.low, x.high) * (multiplier := multiplier >> common) + half + extra >= _LIMIT:
        return None
    product = x * argument(multiplier)
    if not half:
        return product
    rounding = np.where(x < 0, argument(half - extra), argument(half + extra)) if extra else argument(half)
    return (product + rounding) >> argument(shift - common)
