"""Scalars. An integer is a Python int, and a float of any type is a Python float that the type can hold.

One +, -, *, / or square root in fp64, then rounded to fp32 or narrower, is the correctly rounded result:
53 bits are more than twice 24, plus two.
"""

import functools
import math
from typing import NamedTuple


class RequireFailed(Exception):
    """The result is unpredictable."""


def require(holds, what):
    if not holds:
        raise RequireFailed(what)


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    lowest_exponent: int  # of the smallest normal number
    largest: float
    has_infinity: bool


FLOATS = {
    "fp32": Format(8, 23, -126, (2 - 2.0**-23) * 2.0**127, True),
    "bf16": Format(8, 7, -126, (2 - 2.0**-7) * 2.0**127, True),
    "fp16": Format(5, 10, -14, 65504.0, True),
    "fp8e5m2": Format(5, 2, -14, 57344.0, True),
    "fp8e4m3": Format(4, 3, -6, 448.0, False),
    "fp6e3m2": Format(3, 2, -2, 28.0, False),
    "fp6e2m3": Format(2, 3, 0, 7.5, False),
    "fp4e2m1": Format(2, 1, 0, 6.0, False),
}
SATURATING = "fp6e3m2", "fp6e2m3", "fp4e2m1"
SCALED = "bs32_fp8ue8m0_"  # starts the name of a block-scaled type, whose scalars are (element, scale)
INTEGERS = {"int4": 4, "int8": 8, "int16": 16, "int32": 32, "int48": 48, "int64": 64, "shape": 64}
WIDTHS = {"bool": 8, **INTEGERS, **{name: 1 + f.exponent_bits + f.fraction_bits for name, f in FLOATS.items()}}
WIDTHS |= {"mxint8": 8, "fp8ue8m0": 8}


def nearest(x, dtype):
    """Round to nearest, ties to even. Overflow gives infinity, or NaN in a format that has none."""
    if dtype == "mxint8":
        return round(clip(x * 64, -128, 127)) / 64 if x == x else 0.0
    if dtype in SATURATING:
        x = clip(x, -FLOATS[dtype].largest, FLOATS[dtype].largest) if x == x else 0.0
    _, fraction_bits, lowest_exponent, largest, has_infinity = FLOATS[dtype]
    if x != x or x == 0:
        return float(x)
    if abs(x) < 2 * largest:
        step = max(math.frexp(x)[1] - 1, lowest_exponent) - fraction_bits
        rounded = math.ldexp(round(math.ldexp(x, -step)), step)
        if abs(rounded) <= largest:
            return math.copysign(rounded, x)
    return math.copysign(math.inf, x) if has_infinity else math.nan


def from_bits(bits, dtype):
    if dtype == "bool":
        return bits != 0
    if dtype in INTEGERS:
        return wrap(bits, dtype)
    if dtype == "mxint8":
        return wrap(bits, "int8") / 64
    if dtype == "fp8ue8m0":
        return math.nan if bits == 255 else 2.0 ** (bits - 127)
    form = FLOATS[dtype]
    rest, fraction = divmod(bits, 1 << form.fraction_bits)
    sign, exponent = divmod(rest, 1 << form.exponent_bits)
    significand = fraction + (1 << form.fraction_bits if exponent else 0)
    size = math.ldexp(significand, max(exponent - 1, 0) + form.lowest_exponent - form.fraction_bits)
    if size > form.largest:
        size = math.inf if form.has_infinity and not fraction else math.nan
    return -size if sign else size


@functools.cache
def every_value(dtype):
    """In the order of their bits."""
    return [from_bits(bits, dtype) for bits in range(1 << WIDTHS[dtype])]


def from_bytes(data, dtype, count):
    """Little-endian elements; of two int4 in a byte, the first is the low half."""
    if dtype.startswith(SCALED):
        element = dtype.removeprefix(SCALED)
        scales = from_bytes(data[count * WIDTHS[element] // 8 :], "fp8ue8m0", count // 32)
        return [(x, scales[i // 32]) for i, x in enumerate(from_bytes(data, element, count))]
    width = WIDTHS[dtype]
    if width < 8:
        stream = int.from_bytes(data, "little")
        return [from_bits(stream >> width * i & (1 << width) - 1, dtype) for i in range(count)]
    size = width // 8
    return [from_bits(int.from_bytes(data[i * size : (i + 1) * size], "little"), dtype) for i in range(count)]


def number(x):
    """A float, or a block-scaled one with its scale applied in fp32."""
    return nearest(x[0] * x[1], "fp32") if isinstance(x, tuple) else x


def block_of(values, element):
    """The rounded elements, and the smallest scale with which none overflows."""
    if not all(map(math.isfinite, values)):
        return [nearest(math.nan, element)] * len(values), math.nan
    if element == "mxint8":
        limit = 127.5 / 64
    else:
        form = FLOATS[element]
        limit = form.largest + 2.0 ** (math.frexp(form.largest)[1] - 2 - form.fraction_bits)
    peak, scale = max(map(abs, values)), 2.0**-127
    while scale < 2.0**127 and (peak > limit * scale or (peak == limit * scale and element != "fp8e4m3")):
        scale *= 2
    return [nearest(x / scale, element) for x in values], scale


def limits(dtype):
    if dtype in FLOATS:
        return -math.inf, math.inf
    half = 1 << INTEGERS[dtype] - 1
    return -half, half - 1


def as_unsigned(x, dtype):
    return x % (1 << INTEGERS[dtype])


def wrap(x, dtype):
    low, _ = limits(dtype)
    return as_unsigned(x - low, dtype) + low


def clip(x, low, high):
    return low if x < low else high if x > high else x


def fit(x, dtype):
    """The result of an addition or the like: a float is rounded, and an integer must be in range."""
    if dtype in FLOATS:
        return nearest(x, dtype)
    half = 1 << INTEGERS[dtype] - 1
    require(-half <= x < half, f"{dtype} overflow")
    return x


def times(a, b, dtype):
    """Unlike a sum, an integer product keeps its low bits."""
    return nearest(a * b, dtype) if dtype in FLOATS else wrap(a * b, dtype)


def _with_nan(a, b, nan_mode):
    if nan_mode == "PROPAGATE":
        return math.nan
    return a if a == a else b


def larger(a, b, nan_mode):
    """Of two equals, such as the two zeros, the first."""
    if a != a or b != b:
        return _with_nan(a, b, nan_mode)
    return b if b > a else a


def smaller(a, b, nan_mode):
    """Of two equals, the second."""
    if a != a or b != b:
        return _with_nan(a, b, nan_mode)
    return b if b <= a else a


def scale(x, multiplier, shift, wide, double_round=False):
    """x * multiplier / 2**shift, with halves rounded up. `wide` is a 32-bit multiplier, as against 16."""
    require(multiplier >= 0, "negative multiplier")
    require(shift in range(2, 63), "shift out of range")
    half = 2 ** (shift - 1)
    require(not wide or -half <= x < half, "value too large for its shift")
    nudge = (2**30 if x >= 0 else -(2**30)) if double_round and shift >= 32 else 0
    return fit((x * multiplier + half + nudge) // 2**shift, "int32")
