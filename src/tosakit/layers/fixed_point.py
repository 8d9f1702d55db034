"""The fixed-point functions of LiteRT's integer kernels, on int32 tensors that hold numbers of `bits` bits.

Qn is a number with n integer bits. Every rounding step matters, since the results must have LiteRT's bits.
"""

import math
from typing import Any

from tosakit.layers.tensor import Tensor, clip, emit, held, larger, multiply, select, shift_rounding, smaller
from tosakit.numerics.dtypes import I32


def _fixed(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    wide = round(abs(real) * 2 ** (31 - integer_bits))
    return int(math.copysign(wide if bits == 32 else (wide + (1 << 15)) >> 16, real))


def high_product(a: Any, b: Any, bits: int = 32) -> Tensor:
    return multiply(a, b, bits - 1)


def shift_away(x: Tensor, amount: int | Tensor) -> Tensor:
    """x / 2^amount, with ties away from zero."""
    if isinstance(amount, Tensor):
        rounded = shift_rounding(x + (x >> 31) * smaller(amount, 1), smaller(amount, 31))
        return select(amount > 31, 0, rounded)
    return shift_rounding(x + (x >> 31), amount) if amount else x


def split_product(a: Tensor, b: Any, bits: int) -> tuple[Tensor, Tensor]:
    """a * b as high * 2^bits + low, where low may be negative."""
    return multiply(a, b, bits), (a * b << 32 - bits) >> 32 - bits


def wrapping_sum(x: Tensor, axis: int | None, offset: Any = 0) -> Tensor:
    """The sum along an axis, or `x` itself, plus `offset`, modulo 2^32. TOSA's additions forbid overflow."""
    high, low = (part if axis is None else emit("REDUCE_SUM", part, axis=axis) for part in (x >> 16, x & 0xFFFF))
    high, low = high + (offset >> 16), low + (offset & 0xFFFF)
    return (high + (low >> 16)) << 16 | low & 0xFFFF


def shift_saturating(x: Tensor, amount: int, bits: int = 32) -> Tensor:
    most = (1 << (bits - 1 - amount)) - 1
    return select(x > most, (1 << (bits - 1)) - 1, larger(x, -most - 1) << amount)


def scale_by(x: Tensor, multiplier: Any, exponent: Tensor) -> Tensor:
    """x * multiplier * 2^(exponent - 31), rounded twice, for an exponent that is known only at run time."""
    return shift_away(high_product(x << clip(exponent, 0, 31), multiplier), larger(-exponent, 0))


def exp_of_negative(x: Tensor, integer_bits: int, bits: int = 32) -> Tensor:
    """exp(x) in Q0: a Taylor series about -1/8 for the last quarter, and a factor for each higher bit."""
    fraction, one = bits - 1 - integer_bits, (1 << (bits - 1)) - 1
    quarter = 1 << (fraction - 2)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + (1 << (bits - 4))
    t2 = high_product(t, t, bits)
    higher = shift_rounding(high_product(t2, t2, bits), 2) + high_product(t2, t, bits)
    series = t + shift_away(high_product(higher, _fixed(1 / 3, 0, bits), bits) + t2, 1)
    centre = _fixed(math.exp(-1 / 8), 0, bits)
    result, quarters = smaller(high_product(series, centre, bits), one - centre) + centre, rest - x
    for power in range(-2, min(integer_bits, 5)):
        scaled = high_product(result, _fixed(math.exp(-(2.0**power)), 0, bits), bits)
        result = select((quarters & (1 << (fraction + power))) > 0, scaled, result)
    if integer_bits > 5:
        result = select(x < -(32 << fraction), 0, result)
    return select(x.equals(0), one, result)


def _two_over_one_plus(x: Tensor, bits: int) -> Tensor:
    """Q0 to Q2, by three Newton steps."""
    half = (x >> 1) + (1 << (bits - 2))
    guess = high_product(half, _fixed(-32 / 17, 2, bits), bits) + _fixed(48 / 17, 2, bits)
    for _ in range(3):
        error = (1 << (bits - 3)) - high_product(half, guess, bits)
        guess = guess + (high_product(guess, error, bits) << 2)
    return guess


def one_over_one_plus(x: Tensor, bits: int = 32) -> Tensor:
    return shift_saturating(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Tensor) -> tuple[Tensor, Tensor]:
    """The Q0 reciprocal of a positive number that is normalized to [1, 2), and that number's leading zeros."""
    zeros = emit("CLZ", x)
    return one_over_one_plus((x << zeros) & I32.max), zeros


def sigmoid_of_magnitude(magnitude: Tensor, integer_bits: int, bits: int) -> Tensor:
    return one_over_one_plus(exp_of_negative(-magnitude, integer_bits, bits), bits)


def tanh_of_magnitude(magnitude: Tensor, integer_bits: int, bits: int) -> Tensor:
    ratio = _two_over_one_plus(exp_of_negative(-magnitude, integer_bits + 1, bits), bits)
    return shift_saturating(ratio - (1 << (bits - 3)), 2, bits)


def inverse_root(x: Tensor) -> tuple[Tensor, Tensor]:
    """The multiplier and exponent of 1 / sqrt(x) for a whole x, by five Newton steps in Q3. 0 counts as 1."""
    trivial, x = x <= 1, larger(x, 2)
    large = (x >= 1 << 29).to(I32)
    x = x >> (large << 1)
    pairs = ((emit("CLZ", x) - 1) >> 1) - 1
    half, guess = shift_rounding((x << (pairs << 1)) >> 1, 1), held(1 << 28, I32)
    for _ in range(5):
        cube = shift_saturating(high_product(high_product(guess, guess), guess), 6)
        guess = shift_saturating(high_product(guess, 3 << 27) - high_product(half, cube), 3)
    exponent = pairs - large - 11
    multiplier = high_product(guess, _fixed(0.5**0.5)) << larger(exponent, 0)
    return select(trivial, I32.max, multiplier), select(trivial, 0, smaller(exponent, 0))


def logarithm(x: Tensor) -> Tensor:
    """log(x) in Q5, for x of 1 or more in Q12: a power of sqrt(2), and a rational function of what is left."""
    root = 2**0.25
    root_half, centre = _fixed(0.5**0.5), _fixed(1 / root)
    zeros_a, zeros_b = emit("CLZ", x), emit("CLZ", high_product(x, root_half)) - 1
    rest_a = shift_saturating(high_product(x << (zeros_a - 1), root_half), 1)
    rest = smaller(rest_a, select(zeros_b >= zeros_a, I32.max, x << zeros_b))
    power = larger(((12 - zeros_a) << 25) + (1 << 23), ((12 - zeros_b) << 25) - (1 << 23))
    q = (rest - centre) << 1
    p, q2 = shift_rounding(rest - centre, 1) + centre, high_product(q, q)
    top = high_product(q, rest) + high_product(high_product(q, q2), _fixed(11 / 240 * root))
    bottom = high_product(p, q + _fixed(2 / root - root) + high_product(q2, _fixed(root / 20)))
    bottom = bottom + high_product(q, _fixed(root / 4))
    total = high_product(power, _fixed(math.log(2))) + high_product(shift_away(top, 6), one_over_one_plus(bottom))
    return shift_saturating(total, 1)
