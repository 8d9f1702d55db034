"""CAST and RESCALE."""

import math

from oracle.numbers import (
    FLOATS,
    INTEGERS,
    SCALED,
    as_unsigned,
    block_of,
    clip,
    fit,
    limits,
    nearest,
    number,
    require,
    scale,
    wrap,
)
from oracle.tensor import Tensor, each, operator


@operator("CAST")
def cast(out, a, input_unsigned=False):
    if out.startswith(SCALED):
        made = [block_of(a.values[i : i + 32], out.removeprefix(SCALED)) for i in range(0, len(a.values), 32)]
        return Tensor(out, a.shape, [(x, scale) for elements, scale in made for x in elements])

    def convert(x):
        x = number(x)
        if input_unsigned:
            x = as_unsigned(x, a.dtype)
        if out == "bool":
            return x != 0
        if out in FLOATS:
            return nearest(float(x), out)
        if a.dtype in FLOATS:
            require(not math.isnan(x), "NaN cast to an integer")
            return round(clip(x, *limits(out)))
        return wrap(int(x), out)

    return each(out, convert, a)


@operator("RESCALE")
def rescale(
    out, a, multiplier, shift, input_zp, output_zp, scale32, rounding_mode, per_channel, input_unsigned, output_unsigned
):
    def read(x, dtype, unsigned):
        return as_unsigned(x, dtype) if unsigned else x

    low, high = (0, 2 ** INTEGERS[out] - 1) if output_unsigned else limits(out)

    def element(*position):
        channel = position[-1] if per_channel else 0
        x = read(a.at(*position), a.dtype, input_unsigned) - read(input_zp.only, a.dtype, input_unsigned)
        x = scale(x, multiplier.at(channel), shift.at(channel), scale32, rounding_mode == "DOUBLE_ROUND")
        x = fit(x + read(output_zp.only, out, output_unsigned), "int32")
        return wrap(clip(x, low, high), out)

    return Tensor.of(out, a.shape, element)
