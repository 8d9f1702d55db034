"""Arithmetic, comparisons and conversions. Inputs broadcast; a quantized layer needs the output's type as `out`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tosakit.errors import InputError, Unsupported
from tosakit.layers import fixed_point, real
from tosakit.layers.movement import expand_dims, join
from tosakit.layers.scaling import (
    Activation,
    activate,
    centred,
    multiplier_of,
    product_ratio,
    requantize,
    rescale,
    round_away,
    saturate,
    tabulated,
    widened,
)
from tosakit.layers.tensor import (
    Quant,
    Tensor,
    Type,
    aligned,
    emit,
    held,
    held_as,
    is_unsigned,
    larger,
    one_of,
    quantized,
    select,
    smaller,
    truncated_quotient,
)
from tosakit.numerics.dtypes import BOOL, FP32, I8, I16, I32

_RELATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": Tensor.equals, "!=": lambda a, b: ~a.equals(b),
}  # fmt: skip


def is_scaled(x: Tensor) -> bool:
    return x.quant is not None and x.dtype is not I32


def codes(x: Tensor) -> Tensor:
    """Integers as the framework sees them, in int32; floats as they are."""
    return x if x.dtype.is_float else x.to(I32) + 128 if x.unsigned else x.to(I32)


def cast(x: Tensor, kind: Type) -> Tensor:
    """As in C: scales are ignored, floats are truncated, and integers wrap."""
    dtype = held_as(kind)
    if x.dtype is dtype and x.unsigned == is_unsigned(kind):
        return x.typed(kind)
    x = codes(x)
    if dtype is BOOL:
        return ~x.equals(0)
    if x.dtype.is_float:
        x = x.to(FP32) if dtype.is_float else real.truncate(x).to(I32)
    return (x ^ 128 if is_unsigned(kind) else x).to(dtype).typed(kind)


def plain(function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    """Applies a function of int32 or floats to the codes of any one type."""
    if any(other.dtype is not x.dtype or other.unsigned != x.unsigned for other in others):
        raise InputError(f"the inputs must have one type; found {', '.join(str(y.type) for y in (x, *others))}")
    return cast(function(codes(x), *map(codes, others)), x.type)


def _at_common_scale(a: Tensor, b: Tensor, left_shift: int) -> tuple[Tensor, Tensor, float]:
    common = 2 * float(max(a.step, b.step))
    return widened(a, left_shift, float(a.step) / common), widened(b, left_shift, float(b.step) / common), common


def _linear(combine: Callable[..., Tensor], a: Tensor, b: Tensor, out: Quant | None, activation: Activation) -> Tensor:
    if not is_scaled(a):
        return plain(lambda a, b: activate(combine(a, b), activation), a, b)
    out, left_shift = quantized(out), 15 if a.dtype is I16 else 20
    a, b, common = _at_common_scale(a, b, left_shift)
    return activate(rescale(combine(a, b), common / (2**left_shift * float(out.step)), out), activation)


def add(a: Tensor, b: Tensor, out: Quant | None = None, activation: Activation = None) -> Tensor:
    return _linear(operator.add, a, b, out, activation)


def sub(a: Tensor, b: Tensor, out: Quant | None = None, activation: Activation = None) -> Tensor:
    return _linear(operator.sub, a, b, out, activation)


def mul(a: Tensor, b: Tensor, out: Quant | None = None, activation: Activation = None) -> Tensor:
    if not is_scaled(a):
        return plain(lambda a, b: activate(a * b, activation), a, b)
    out = quantized(out)
    if a.dtype is b.dtype is I16 and (a.zero or b.zero):
        raise Unsupported("a product of int16 tensors needs zero points of 0")
    product = a * b if a.dtype is b.dtype and not (a.zero or b.zero) else centred(a) * centred(b)
    return activate(rescale(product, product_ratio(a, b, out), out, 1 << (a.dtype.bits + b.dtype.bits)), activation)


def div(a: Tensor, b: Tensor, out: Quant | None = None, activation: Activation = None) -> Tensor:
    """Plain integers are truncated."""
    if not is_scaled(a):
        return activate(plain(real.quotient if a.dtype.is_float else truncated_quotient, a, b), activation)
    out = quantized(out)
    multiplier, shift = multiplier_of(float(a.step) / (float(b.step) * float(out.step)))
    top, bottom = centred(a), centred(b)
    top = select(bottom < 0, -top, top)
    inverse, zeros = fixed_point.reciprocal(abs(bottom))
    headroom = emit("CLZ", top ^ (top >> 31)) - 1
    ratio = fixed_point.high_product(top << headroom, inverse)
    result = fixed_point.scale_by(ratio, int(multiplier[0]), zeros - headroom - int(shift[0]))
    return activate(saturate(result, out), activation)


def _floor_divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    truncated = truncated_quotient(a, b)
    rest = a - truncated * b
    over = (((rest ^ b) < 0) & ~rest.equals(0)).to(I32)
    return truncated - over, rest + over * b


def floor_div(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return real.floor_quotient(a, b)
    return plain(lambda *x: _floor_divmod(*x)[0], a, b)


def floor_mod(a: Tensor, b: Tensor) -> Tensor:
    return real.floor_modulo(a, b) if a.dtype.is_float else plain(lambda *x: _floor_divmod(*x)[1], a, b)


def squared_difference(a: Tensor, b: Tensor, out: Quant | None = None) -> Tensor:
    if not is_scaled(a):
        difference = sub(a, b)
        return mul(difference, difference)
    out, left_shift = quantized(out), 7 if a.dtype is I8 else 0
    a, b, common = _at_common_scale(a, b, left_shift)
    difference = a - b
    return rescale(difference * difference, common * common / (4**left_shift * float(out.step)), out)


def _extreme(choose: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, out: Quant | None) -> Tensor:
    a, b = _alike([a, b], out)
    return (choose(a, b) if a.dtype.is_float else choose(a.to(I32), b.to(I32)).to(a.dtype)).typed(a.type)


def maximum(a: Tensor, b: Tensor, out: Quant | None = None) -> Tensor:
    return _extreme(larger, a, b, out)


def minimum(a: Tensor, b: Tensor, out: Quant | None = None) -> Tensor:
    return _extreme(smaller, a, b, out)


def power(base: Tensor, exponent: Any) -> Tensor:
    """Of floats or int32. A negative base is allowed."""
    exponent = exponent if isinstance(exponent, Tensor) else held(exponent, base.dtype)
    known = exponent.data.item() if exponent.is_constant and exponent.size == 1 else None
    if known in (1, 2, 3, 4):
        base = result = aligned(base, exponent)[0]
        for _ in range(int(known) - 1):
            result = result * base
        return result
    if base.dtype.is_float:
        return real.general_power(base, exponent)
    result = held(1, I32)
    for bit in range(max(1, int(exponent.data.max()).bit_length()) if exponent.is_constant else 31):
        result, base = select((exponent & (1 << bit)) > 0, result * base, result), base * base
    return result


def compare(a: Tensor, relation: str, b: Tensor) -> Tensor:
    """`relation` is one of <, <=, ==, !=, >= and >. Quantized values are compared on LiteRT's common scale: in steps
    of 1/256 if they have 8 bits, and of 1/8192 of the larger scale if 16."""
    one_of(relation, "relation", *_RELATIONS)
    if is_scaled(a):
        shift, unit = (14, 2 * float(max(a.step, b.step))) if a.dtype is I16 else (8, 1.0)
        a, b = (widened(x, shift, float(x.step) / unit) for x in (a, b))
    else:
        a, b = codes(a), codes(b)
    return _RELATIONS[relation](a, b)


def sign(x: Tensor) -> Tensor:
    return plain(lambda x: select(x > 0, 1, select(x < 0, -1, held(0, x.dtype))), x)


def _converted(x: Tensor, out: Quant) -> Tensor:
    """To another scale, with the fp32 arithmetic of LiteRT's CONCATENATION."""
    if x.step == out.step and x.zero == out.zero and x.dtype is held_as(out):
        return x.typed(out)
    if x.dtype is not I8 or held_as(out) is not I8:
        return requantize(x, out)
    scale, offset = x.step * (1 / out.step), 128 * x.unsigned

    def convert(x: Tensor) -> Tensor:
        values = round_away((x.data.astype(np.float32) + offset) * scale + -(x.zero + offset) * scale)
        return held(np.clip(values + out.zero, I8.min, I8.max), I8).typed(out)

    return tabulated(convert, x)


def _alike(parts: Sequence[Tensor], out: Quant | None) -> list[Tensor]:
    if not parts:
        raise InputError("there are no inputs")
    target = out or parts[0].quant
    return [_converted(x, target) if target and is_scaled(x) else x for x in parts]


def concat(parts: Sequence[Tensor], axis: int = 0, out: Quant | None = None) -> Tensor:
    """Quantized parts are brought to the scale of `out`, or else of the first."""
    return join(_alike(parts, out), axis)


def stack(parts: Sequence[Tensor], axis: int = 0, out: Quant | None = None) -> Tensor:
    return concat([expand_dims(x, axis) for x in parts], axis, out)
