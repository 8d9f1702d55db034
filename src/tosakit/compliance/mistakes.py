"""The classic mistakes of implementations, each as a wrong way to run an operator."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tosakit.numerics import floats
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator
from tosakit.ops.convolution import Convolution
from tosakit.runtime.fragments import run_operator

ROUNDING = "the other rounding mode"
TRUNCATION = "truncation"
WRAP_AROUND = "wrap-around for saturation"
DROPPED_ZERO_POINT = "a dropped zero point"
FLIPPED_ZERO_POINT = "a sign-flipped zero point"
FIRST_SCALE = "the first channel's scale for all"
NCHW = "NCHW order"
PADDING_COUNTED = "padding counted in an average"
HALF_PIXEL = "a half-pixel shift"


class Variant(NamedTuple):
    """`run` gives the operator's first output, stored. It may raise a `RuleError`."""

    kind: str
    detail: str
    run: Callable[[], Array]


class _Unchecked(Arithmetic):
    """A faulty device goes on where a REQUIRE fails."""

    def require(self, holds: Values, rule: str, message: str, *values: Values, hint: str = "") -> None:
        pass


_ARITH = _Unchecked()
Found = Iterator[tuple[str, str, Callable[[], Values]]]  # these give values, not stored arrays


def variants(op: Operator, operands: Sequence[Array]) -> Iterator[Variant]:
    """The mistakes that apply to an operator with these stored operands."""
    if not op.pure or not operands or any(value.dtype.element for value in op.operands + op.outputs):
        return

    def stored(run: Callable[[], Values]) -> Array:
        return np.broadcast_to(_ARITH.write(run(), op.outputs[0].dtype), op.outputs[0].shape)

    if not op.moves_data and len(op.outputs) == 1:
        arguments = dict(zip((field.name for field in op.operand_fields), op.arguments(_ARITH, operands)))
        for find in _BY_OPERATOR.get(op.name, _nothing), _zero_points, _float_rounding:
            yield from (Variant(kind, detail, partial(stored, run)) for kind, detail, run in find(op, arguments))
    yield from _layouts(op, operands)


def _nothing(op: Any, arguments: dict[str, Values]) -> Found:
    return iter(())


def _altered(op: Operator, arguments: dict[str, Values], **changes: Any) -> Callable[[], Values]:
    """The operator's own body, with other operands, attributes or methods."""
    twin = copy.copy(op)
    vars(twin).update({name: change for name, change in changes.items() if name not in arguments})
    return lambda: twin.evaluate(_ARITH, *(changes.get(name, values) for name, values in arguments.items()))


def _zero_points(op: Any, arguments: dict[str, Values]) -> Found:
    points = {name: values for name, values in arguments.items() if name.endswith("_zp") and np.any(values)}
    for names in [[name] for name in points] + [list(points)] * (len(points) > 1):
        for kind, factor, how in (DROPPED_ZERO_POINT, 0, "taken as 0"), (FLIPPED_ZERO_POINT, -1, "negated"):
            if op.name == "RESCALE":  # it would read a negated unsigned zero point as unsigned again
                changes = {"centred": partial(_centred, op, [factor if name in names else 1 for name in arguments][3:])}
            else:
                changes = {name: factor * points[name] for name in names}
            yield kind, f"{' and '.join(names)} {how}", _altered(op, arguments, **changes)
    if isinstance(op, Convolution) and "input_zp" in points and any(axis.padded for axis in op.window):
        yield DROPPED_ZERO_POINT, "padded with 0 in place of input_zp", partial(_padded_with_zero, op, arguments)


def _centred(op: Any, factors: list[int], x: Values, input_zp: Values, output_zp: Values) -> tuple[Values, Values]:
    values, offset = op.centred(x, 0, output_zp)
    return values + factors[0] * op.centred(0, input_zp, 0)[0], factors[1] * offset


def _padded_with_zero(op: Any, arguments: dict[str, Values]) -> Values:
    weights = op.by_channel(arguments["weight"]).astype(np.int64) - arguments["weight_zp"]
    return _altered(op, arguments, input_zp=0)() - arguments["input_zp"] * weights.sum(axis=1)


def _shifts_right(values: Callable[[], Values], shift: Values) -> Iterator[tuple[str, str, Callable[[], Values]]]:
    """Wrong ways to divide by 2^shift, where the right one rounds ties upward."""
    half = (1 << shift) >> 1
    yield TRUNCATION, "shifted right without rounding", lambda: values() >> shift
    yield TRUNCATION, "rounded toward zero", lambda: np.sign(x := values()) * (np.abs(x) >> shift)
    yield ROUNDING, "ties away from zero", lambda: np.sign(x := values()) * ((np.abs(x) + half) >> shift)
    yield ROUNDING, "ties to even", lambda: ((x := values()) + half - 1 + ((x >> shift) & 1)) >> shift


def _wrapped(op: Operator) -> Callable[[Any, Values], Values]:
    return lambda _, values: _ARITH.wrap(values, op.outputs[0].dtype)


def _rescale(op: Any, arguments: dict[str, Values]) -> Found:
    multiplier, shift = arguments["multiplier"], arguments["shift"]
    if op.scale32:
        other = "SINGLE_ROUND" if op.rounding_mode == "DOUBLE_ROUND" else "DOUBLE_ROUND"
        yield ROUNDING, f"{other} in place of {op.rounding_mode}", _altered(op, arguments, rounding_mode=other)
    x, output_zp = op.centred(arguments["input"], arguments["input_zp"], arguments["output_zp"])
    for kind, detail, scaled in _shifts_right(lambda: x * multiplier, shift):
        yield kind, detail, partial(lambda scaled: op.saturated(_ARITH, scaled() + output_zp), scaled)
    yield WRAP_AROUND, "the low bits kept", _altered(op, arguments, saturated=_wrapped(op))
    if np.size(multiplier) > 1:
        yield FIRST_SCALE, "multiplier and shift", _altered(op, arguments, multiplier=multiplier[0], shift=shift[0])
        yield FIRST_SCALE, "multiplier", _altered(op, arguments, multiplier=multiplier[0])
        yield FIRST_SCALE, "shift", _altered(op, arguments, shift=shift[0])


def _mul(op: Any, arguments: dict[str, Values]) -> Found:
    a, b, shift = arguments.values()
    if shift:
        yield from _shifts_right(lambda: a * b, shift)
    for name, values in ("input1", a), ("input2", b):
        if values.size > 1 and values.size == values.shape[-1]:
            yield FIRST_SCALE, name, _altered(op, arguments, **{name: values[..., :1]})


def _right_shift(op: Any, arguments: dict[str, Values]) -> Found:
    if not op.round:
        yield ROUNDING, "rounded, though round is false", _altered(op, arguments, round=True)
    yield from _shifts_right(lambda: arguments["input1"], arguments["input2"])


def _cast(op: Any, arguments: dict[str, Values]) -> Found:
    x, source, target = arguments["input"], op.input.dtype, op.output.dtype
    if source.is_float and target.is_int:
        x = x.astype(np.float64)
        for kind, detail, rounded in [
            (TRUNCATION, "rounded toward zero", np.trunc),
            (TRUNCATION, "rounded down", np.floor),
            (ROUNDING, "ties away from zero", _away),
            (ROUNDING, "ties upward", lambda x: np.floor(x + 0.5)),
        ]:
            yield kind, detail, partial(lambda rounded: _ARITH.to_int(rounded(x), target.min, target.max), rounded)
        yield WRAP_AROUND, "the low bits kept", lambda: _ARITH.wrap(_ARITH.to_int(x, -(2**62), 2**62), target)


def _negate(op: Any, arguments: dict[str, Values]) -> Found:
    x, input_zp, output_zp = arguments.values()
    if op.output.dtype.is_int:
        yield WRAP_AROUND, "the low bits kept", lambda: _ARITH.wrap(input_zp - x + output_zp, op.output.dtype)


def _clamp(op: Any, arguments: dict[str, Values]) -> Found:
    yield WRAP_AROUND, "not clamped", lambda: arguments["input1"]


def _average(op: Any, arguments: dict[str, Values]) -> Found:
    x, input_zp, output_zp = arguments.values()
    dtype = op.output.dtype
    unpadded = type(op.window)(axis._replace(first=0, size=axis.span(axis.outputs)) for axis in op.window)
    for fill in dict.fromkeys([input_zp.item(), 0]) if any(op.pad) else ():
        padded = np.pad(x, [(0, 0), op.pad[:2], op.pad[2:], (0, 0)], constant_values=fill)
        detail = f"as {'input_zp' if fill else 'zeros'}"
        yield PADDING_COUNTED, detail, _altered(op, arguments, input=padded, window=unpadded)
    if not dtype.is_int:
        return

    def mean(rounded: Callable[[Array], Array], offset: Values, limit: Callable[[Values], Values]) -> Values:
        sums, counts = (_ARITH.window_sum(part, op.window, op.acc_type) for part in (x - offset, np.ones_like(x)))
        return limit(rounded(sums / counts).astype(np.int64) + offset - input_zp + output_zp)

    saturated = partial(_ARITH.clip, low=dtype.min, high=dtype.max)
    for offset in dict.fromkeys([input_zp.item(), 0]):  # the zero point may come off before the division or after
        yield TRUNCATION, "rounded toward zero", partial(mean, np.trunc, offset, saturated)
        yield TRUNCATION, "rounded down", partial(mean, np.floor, offset, saturated)
        yield ROUNDING, "ties to even", partial(mean, np.rint, offset, saturated)
        yield ROUNDING, "ties upward", partial(mean, lambda x: np.floor(x + 0.5), offset, saturated)
        yield ROUNDING, "ties away from zero", partial(mean, _away, offset, saturated)
    yield WRAP_AROUND, "the low bits kept", partial(mean, _away, input_zp, partial(_ARITH.wrap, dtype=dtype))


def _away(x: Array) -> Array:
    return np.trunc(x + np.copysign(0.5, x))


def _resize(op: Any, arguments: dict[str, Values]) -> Found:
    scale, offset = np.array(op.scale), np.array(op.offset)
    n, d = scale[::2], scale[1::2]
    # In halves of the operator's own units.
    origins = {"sampled from the top left": 0 * n, "sampled at pixel centres": d - n}
    for unit, name in (n, "an input"), (d, "an output"):
        for axes, which in ((1, 1), ""), ((1, 0), " in y"), ((0, 1), " in x"):
            for sign, way in (1, "later"), (-1, "earlier"):
                origins[f"half {name} pixel {way}{which}"] = 2 * offset + sign * unit * axes
    for detail, origin in origins.items():
        if (origin & 1).any():
            finer = partial(_resized, op, arguments["input"], 2 * scale, origin)
            widened = op.output.dtype is not op.input.dtype
            yield HALF_PIXEL, detail, partial(lambda finer: finer() >> 2, finer) if widened else finer
        for whole in dict.fromkeys([tuple(origin >> 1), tuple(origin + 1 >> 1)]):
            yield HALF_PIXEL, detail, partial(_resized, op, arguments["input"], scale, np.array(whole))


def _resized(op: Any, x: Array, scale: Array, offset: Array) -> Values:
    def samples(axis: int) -> tuple[Any, ...]:
        before, after, *rest = type(op)._samples(twin, axis)
        return *(np.clip(side, 0, x.shape[axis + 1] - 1) for side in (before, after)), *rest

    twin = copy.copy(op)
    vars(twin).update(scale=tuple(scale.tolist()), offset=tuple(offset.tolist()), _samples=samples)
    return twin.evaluate(_ARITH, x)


def _float_rounding(op: Any, arguments: dict[str, Values]) -> Found:
    dtype = op.output.dtype

    def toward_zero() -> Values:
        operands = [
            widen(values if field.stored else _ARITH.write(values, value.dtype), value.dtype).reshape(value.shape)
            for values, value, field in zip(arguments.values(), op.operands, op.operand_fields)
        ]
        (ideal,) = run_operator(op, Arithmetic(precise=True), operands)
        nearest = floats.encode(floats.round_to(ideal, dtype), dtype)
        overshoots = np.abs(widen(nearest, dtype)) > np.abs(ideal)
        return floats.decode(np.asarray(nearest.view(f"u{nearest.itemsize}") - overshoots).view(nearest.dtype), dtype)

    if dtype.is_float and not op.accuracy.exact:
        yield TRUNCATION, "rounded toward zero", toward_zero


def _layouts(op: Operator, operands: Sequence[Array]) -> Iterator[Variant]:
    def stored_as_nchw(x: Array) -> Array:
        return np.moveaxis(x, -1, 1).reshape(x.shape) if x.ndim > 2 else x

    def read_as_nchw(x: Array) -> Array:
        return np.moveaxis(x.reshape(x.shape[0], x.shape[-1], *x.shape[1:-1]), 1, -1) if x.ndim > 2 else x

    def run(before: Callable[[Array], Array], which: int, after: Callable[[Array], Array]) -> Array:
        given = [np.array(before(x), order="C") if index == which else x for index, x in enumerate(operands)]
        return after(run_operator(op, Arithmetic(), given)[0])

    orders = {"laid out as NCHW": stored_as_nchw, "read as if it were NCHW": read_as_nchw}
    for how, order in orders.items() if len(op.outputs[0].shape) > 2 else ():
        yield Variant(NCHW, f"the output is {how}", partial(run, np.asarray, 0, order))
    for index, field in enumerate(op.operand_fields[:2]):
        for how, order in orders.items() if operands[index].ndim > 2 else ():
            yield Variant(NCHW, f"{field.name} is {how}", partial(run, order, index, np.asarray))
    if operands[0].ndim > 2:
        yield Variant(NCHW, "input and output are both taken as NCHW", partial(run, read_as_nchw, 0, stored_as_nchw))


_BY_OPERATOR: dict[str, Callable[[Any, dict[str, Values]], Found]] = {
    "RESCALE": _rescale,
    "MUL": _mul,
    "ARITHMETIC_RIGHT_SHIFT": _right_shift,
    "CAST": _cast,
    "NEGATE": _negate,
    "CLAMP": _clamp,
    "AVG_POOL2D": _average,
    "RESIZE": _resize,
}
