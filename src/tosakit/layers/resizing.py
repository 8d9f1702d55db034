"""Resizing, by exact positions or by LiteRT's. One RESIZE where that is legal and right; else GATHER."""

import math
from typing import Any, NamedTuple

import numpy as np

from tosakit.errors import InputError, Unsupported
from tosakit.layers.arithmetic import cast, codes
from tosakit.layers.dot_products import int16_bytes
from tosakit.layers.fixed_point import shift_away
from tosakit.layers.indexing import gather
from tosakit.layers.movement import in_layout, pad, tile
from tosakit.layers.scaling import centred, emit_rescale, multiplier_of, requantize, round_away, short_multiplier
from tosakit.layers.tensor import Quant, Tensor, affordable, dims, emit, multiply, one_of, shift_rounding
from tosakit.layers.windows import Sizes, per_axis
from tosakit.numerics.dtypes import FP32, I8, I16, I32, I48, Array
from tosakit.target import LEVEL_8K

_LONGEST = 1 << 20


class Line(NamedTuple):
    """Output o samples an axis of `size` at (o * d + offset) / n."""

    size: int
    outputs: int
    n: int
    d: int
    offset: int

    @property
    def border(self) -> int:
        return self.d * (self.outputs - 1) - self.n * (self.size - 1) + self.offset

    @property
    def fits_resize(self) -> bool:
        n, d = self.n, self.d
        sizes = n <= 2048 and 0 < d < 16 * n and n // d <= LEVEL_8K.max_scale and max(self.size, self.outputs) < 16384
        return sizes and -n <= self.offset < 16 * n and -16 * n <= self.border < n

    @property
    def numerators(self) -> Array:
        return np.arange(self.outputs) * self.d + self.offset

    @property
    def nearest(self) -> Array:
        return np.clip((2 * self.numerators + self.n) // (2 * self.n), 0, self.size - 1)

    @property
    def taps(self) -> "Taps":
        whole, rest = np.divmod(self.numerators, self.n)
        return Taps(np.clip(whole, 0, self.size - 1), np.clip(whole + 1, 0, self.size - 1), rest / self.n)


class Taps(NamedTuple):
    lower: Array
    upper: Array
    weight: Array  # of the upper


def _counts(size: Sizes) -> list[int]:
    counts = per_axis(size, 2, "size")
    if max(counts) > _LONGEST:
        raise Unsupported(f"the size is {counts}; the most is {_LONGEST}")
    affordable(4 * counts[0] * counts[1])  # there may be four weights for each pixel
    return counts


def _line(size: int, count: int, n: int, d: int, offset: int) -> Line:
    d = n if count == 1 else d  # any step will do, and this one is legal
    common = math.gcd(n, d, offset)
    return Line(size, count, n // common, d // common, offset // common)


def exact_line(size: int, count: int, nearest: bool, centre: bool, aligned: bool) -> Line:
    if aligned and count > 1:
        return _line(size, count, count - 1, size - 1, 0)
    offset = size - count if centre else -count if nearest and not aligned else 0
    return _line(size, count, 2 * count, 2 * size, offset)


def _emit_resize(x: Tensor, y_line: Line, x_line: Line, mode: str) -> Tensor:
    scale, offset = [y_line.n, y_line.d, x_line.n, x_line.d], [y_line.offset, x_line.offset]
    out = {I8: I32, I16: I48}.get(x.dtype, x.dtype) if mode == "BILINEAR" else x.dtype
    return emit("RESIZE", x, dims(scale), dims(offset), dims([y_line.border, x_line.border]), out=out, mode=mode)


def _afford_indices(x: Tensor, positions: list[Array]) -> None:
    """Gathering the columns takes an index for every pixel of the result. Find that out before gathering the rows."""
    affordable(x.shape[0] * len(positions[0]) * len(positions[1]))


def _nearest(x: Tensor, lines: list[Line], picks: list[Array]) -> Tensor:
    if x.dtype is not I32 and all(a.fits_resize and (a.nearest == pick).all() for a, pick in zip(lines, picks)):
        return _emit_resize(x, lines[0], lines[1], "NEAREST").typed(x.type)
    _afford_indices(x, picks)
    return gather(gather(x, picks[0], 1), picks[1], 2)


def _blend(x: Tensor, lines: list[Line]) -> Tensor:
    """Bilinear interpolation of fp32, or of int32 with room for a fraction, one axis at a time."""
    _afford_indices(x, [line.numerators for line in lines])
    for axis, line in enumerate(lines, 1):
        lower, upper, weight = line.taps
        a, b, weight = gather(x, lower, axis), gather(x, upper, axis), weight.reshape(-1, *[1] * (3 - axis))
        x = a * (1 - weight) + b * weight if x.dtype.is_float else a + multiply(b - a, np.rint(weight * 2**30), 30)
    return x


def _bilinear(x: Tensor, lines: list[Line]) -> Tensor:
    """Integers are rounded with ties away from code 0."""
    if not all(line.fits_resize for line in lines):
        if x.dtype.is_float:
            return _blend(x.to(FP32), lines).to(x.dtype)
        room = 28 - x.dtype.bits
        return cast(shift_away(_blend(codes(x) << room, lines), room), x.type)
    total = _emit_resize(x, lines[0], lines[1], "BILINEAR")
    if x.dtype.is_float:
        return total
    unit = lines[0].n * lines[1].n
    multiplier, shift = multiplier_of(1 / unit)
    if x.dtype is I16:
        return emit_rescale(total, short_multiplier(multiplier), shift - 16, x.type)
    # A multiplier just too large moves ties away from zero, and nothing else.
    return emit_rescale(
        total + 128 * unit if x.unsigned else total, multiplier + 1, shift, x.type, (0, -128 * x.unsigned)
    )


def resize(
    x: Tensor, size: Sizes, mode: str = "nearest", sampling: str = "center", align_corners: bool = False,
    layout: str = "NHWC", border: str = "replicate", border_value: Any = None, out: Quant | None = None,
) -> Tensor:  # fmt: skip
    """To the height and width `size`, with `mode` "nearest" or "bilinear".

    `sampling` is "center" or "top_left"; aligned corners need the latter. Past the edge, a `border` of "replicate" or
    "undefined" reads the edge pixel, and "constant" reads the code `border_value`, by default that of 0.
    """
    one_of(mode, "mode", "nearest", "bilinear")
    one_of(sampling, "sampling", "center", "top_left")
    one_of(border, "border", "replicate", "constant", "undefined")
    if align_corners and sampling == "center":
        raise InputError('aligned corners need sampling="top_left"')
    if x.rank != 4:
        raise InputError(f"the input has shape {list(x.shape)}; expected rank 4")
    counts, policy = _counts(size), (mode == "nearest", sampling == "center", align_corners)

    def layer(x: Tensor) -> Tensor:
        lines = [exact_line(length, count, *policy) for length, count in zip(x.shape[1:], counts)]
        if mode == "nearest":
            return _nearest(x, lines, [line.nearest for line in lines])
        if border == "constant":
            outside = [int(line.offset < 0 or line.border > 0) for line in lines]
            x = pad(x, [(0, 0), *((one, one) for one in outside), (0, 0)], border_value)
            lines = [a._replace(size=a.size + 2 * one, offset=a.offset + a.n * one) for a, one in zip(lines, outside)]
        return _bilinear(x, lines)

    result = in_layout(layer, x, layout)
    return requantize(result, out) if out else result


def _ratio(size: int, count: int, aligned: bool) -> tuple[int, int]:
    return (size - 1, count - 1) if aligned and count > 1 else (size, count)


def _float_positions(size: int, count: int, aligned: bool, half_pixel: bool) -> Array:
    above, below = _ratio(size, count, aligned)
    return (np.arange(count, dtype=np.float32) + 0.5 * half_pixel) * (np.float32(above) / below)


def litert_nearest(x: Tensor, size: Sizes, aligned: bool, half_pixel: bool) -> Tensor:
    """LiteRT finds positions in fp32, so for some sizes it picks another pixel than `resize`."""
    lines, picks = [], []
    for length, count in zip(x.shape[1:3], _counts(size)):
        positions = _float_positions(length, count, aligned, half_pixel)
        picks.append(np.minimum(round_away(positions) if aligned else np.floor(positions), length - 1).astype(np.int32))
        lines.append(exact_line(length, count, True, half_pixel, aligned))
    return _nearest(x, lines, picks)


def litert_bilinear(x: Tensor, size: Sizes, aligned: bool, half_pixel: bool) -> Tensor:
    """LiteRT finds positions with 10 bits of fraction for int8 and int16, and in fp32 for uint8 and floats."""
    sizes = list(zip(x.shape[1:3], _counts(size)))
    if x.dtype.is_int and not x.unsigned:
        steps = [(1024 * above + below // 2) // below for above, below in (_ratio(*pair, aligned) for pair in sizes)]
        lines = [_line(*pair, 1024, step, (step // 2 - 512) * half_pixel) for pair, step in zip(sizes, steps)]
        return _bilinear(x, lines) if x.dtype is I8 else _bilinear16(x, lines)
    lines = [exact_line(*pair, False, half_pixel, aligned) for pair in sizes]
    positions = [_float_positions(*pair, aligned, half_pixel) - 0.5 * half_pixel for pair in sizes]
    error = max(np.abs(line.numerators / line.n - found).max() for line, found in zip(lines, positions))
    unit = lines[0].n * lines[1].n
    if x.unsigned and not error and unit.bit_count() == 1 and unit <= 1 << 14:  # then fp32 rounds nothing
        return tile(x, [1, sizes[0][1], sizes[1][1], 1]) if x.shape[1:3] == (1, 1) else _bilinear(x, lines)
    if x.dtype.is_float and error < 2**-20 and all(line.fits_resize for line in lines):
        return _bilinear(x, lines)
    return _in_fp32(x, positions)


def _bilinear16(x: Tensor, lines: list[Line]) -> Tensor:
    """RESCALE cannot round an int48's ties away from zero, so the two bytes are interpolated apart."""

    def sums(part: Tensor) -> Tensor:
        if not all(line.fits_resize for line in lines):
            return _blend(centred(part) << 20, lines)
        unit = lines[0].n * lines[1].n
        return (_emit_resize(part, lines[0], lines[1], "BILINEAR") - part.zero * unit) * ((1 << 20) // unit)

    high, low = map(sums, int16_bytes(x.typed(I16)))
    negative = (high + (low >> 8)) >> 31
    return shift_rounding(high + ((low + negative) >> 8), 12).to(I16).typed(x.type)


def _in_fp32(x: Tensor, positions: list[Array]) -> Tensor:
    """The four products, in LiteRT's order."""
    _afford_indices(x, positions)
    sides = []
    for size, position in zip(x.shape[1:3], positions):
        lower, upper = (np.clip(side(position), 0, size - 1) for side in (np.floor, np.ceil))
        sides.append([(lower, 1 - (position - lower)), (upper, position - lower)])
    values = codes(x).to(FP32)
    rows = [gather(values, pick, 1) * weight[:, None, None] for pick, weight in sides[0]]
    terms = [gather(row, pick, 2) * weight[:, None] for pick, weight in sides[1] for row in rows]
    total = sum(terms[1:], terms[0])
    return cast(total + 0.5 if x.unsigned else total, x.type)
