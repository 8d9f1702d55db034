"""`Arithmetic.scaled` in 32-bit lanes, where the constants and the range of the values allow it."""

from typing import Any

import numpy as np

from tosakit.kernels.expr import INT, Expr, argument, constant, extremes, literal

_LIMIT = 1 << 31


def scaled(x: Expr, multiplier: Any, shift: Any, double_round: bool) -> Expr | None:
    """The multiplier and shift are constants, for all elements or for each channel."""
    (least, most), (fewest, longest) = extremes(multiplier), extremes(shift)
    double_round &= longest > 31
    if x.type != "i32" or least < 0 or most >= _LIMIT:
        return None
    size = max(-x.low, x.high)
    if (
        least == most
        and fewest == longest
        and (found := _small_product(x, size, most, fewest, double_round)) is not None
    ):
        return found
    low, high = (min(x.low, 0) * most >> fewest) - double_round, (max(x.high, 0) * most >> fewest) + 1
    twice = (shift > 31).astype(np.int32) if double_round and fewest < 32 else int(double_round)
    if fewest < 32:  # scale either factor up, so that the result lies in the product's upper half
        missing = np.maximum(32 - shift, 0)
        if most << 32 - fewest < _LIMIT:
            multiplier = multiplier << missing
        elif x.low << 32 - fewest >= -_LIMIT and x.high << 32 - fewest < _LIMIT:
            x = x << missing
        else:
            return None
        shift = shift + missing

    def step(op: str, *args: Expr, data: Any = None) -> Expr:
        return Expr(op, args, INT, -_LIMIT, _LIMIT - 1, data)

    cut = 31 if double_round or fewest < 33 else 32
    upper = step("upper", x, constant(multiplier), constant(twice << 30), data=cut)
    if double_round and x.low < 0:  # 2^30 was added, where it should have been taken off
        sign = step("shr", x, literal(31))
        upper = step("add", upper, step("and", sign, constant(-twice)) if fewest < 32 else sign)
    halves = step("shr", upper, constant(shift - (cut + 1))) if longest > cut + 1 else upper
    return Expr(
        "shr", (step("add", halves, literal(1)), literal(1)), INT, max(low, -_LIMIT // 2), min(high, _LIMIT // 2)
    )


def _small_product(x: Expr, size: int, multiplier: int, shift: int, double_round: bool) -> Expr | None:
    """Powers of two that the multiplier shares with 2^shift cancel, which often leaves 32-bit work or none."""
    common = min((multiplier & -multiplier).bit_length() - 1, shift) if multiplier else 0
    half, extra = 1 << shift - 1 >> common, double_round << 30 >> common
    if size * (multiplier := multiplier >> common) + half + extra >= _LIMIT:
        return None
    rounding = np.where(x < 0, argument(half - extra), argument(half + extra)) if extra else argument(half)
    result: Expr = (x * argument(multiplier) + rounding) >> argument(shift - common)
    return result
