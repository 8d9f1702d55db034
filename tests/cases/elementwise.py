"""Cases for elementwise operators, CAST and RESCALE."""

import numpy as np

from cases.draw import NAN_MODES, maker, stored
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BOOL, I8, I16, I32, I48, I64


@maker("BITWISE_NOT", "CEIL", "CLZ", "COS", "ERF", "EXP", "FLOOR", "IDENTITY", "LOG", "LOGICAL_NOT")
@maker("RECIPROCAL", "RSQRT", "SIGMOID", "SIN", "TANH")
def unary(draw, op, dtype):
    values = draw.data(draw.shape(), dtype)
    if op in ("LOG", "RSQRT") and draw.chance():
        values = np.abs(values)
    return draw.op(op, [draw.operand(values, dtype)])


@maker("ABS", "NEGATE")
def sign_change(draw, op, dtype, *_):
    values = draw.data(draw.shape(), dtype)
    if dtype in (I32, I64):
        values = draw.sprinkle(values, [dtype.min]) if draw.risky else np.maximum(values, -dtype.max)
    zero_points = [draw.zero_point(dtype), draw.zero_point(dtype)] if op == "NEGATE" else []
    return draw.op(op, [draw.operand(values, dtype), *zero_points])


@maker("CLAMP")
def clamp(draw, op, dtype):
    values = draw.data(draw.shape(), dtype)
    bounds = [draw.pick(values.ravel()) if draw.chance() else draw.data((), dtype)[()] for _ in range(2)]
    low, high = sorted(bound if bound == bound else draw.pick([0.0, -0.0]) for bound in bounds)
    return draw.builder.clamp(draw.operand(values, dtype), low, high, draw.pick(NAN_MODES))


def _pair(draw, dtype):
    a, b = (draw.data(shape, dtype) for shape in draw.broadcast_shapes(2))
    return a, draw.sprinkle(b, a.ravel(), draw.pick([0, 0.3]))


@maker("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
@maker("EQUAL", "GREATER", "GREATER_EQUAL", "MAXIMUM", "MINIMUM")
def binary(draw, op, dtype, *_):
    attributes = {"nan_mode": draw.pick(NAN_MODES)} if op in ("MAXIMUM", "MINIMUM") else {}
    return draw.op(op, [draw.operand(values, dtype) for values in _pair(draw, dtype)], **attributes)


@maker("ADD", "SUB")
def add(draw, op, dtype):
    a, b = _pair(draw, dtype)
    if dtype in (I32, I64):  # sums reach both ends of the range and, when risky, go one past
        reach = draw.pick([0, 1000, 1 << 30, dtype.max - 1]) + 1
        a = draw.integers(a.shape, dtype.min + reach, dtype.max - reach)
        b = draw.integers(b.shape, -reach, reach)
        if draw.risky:
            a = draw.sprinkle(a, [dtype.min + reach - 1, dtype.max - reach + 1])
            b = draw.sprinkle(b, [-reach, reach], 0.8)
    return draw.op(op, [draw.operand(a, dtype), draw.operand(b, dtype)])


@maker("INTDIV")
def divide(draw, op, dtype):
    a, b = _pair(draw, dtype)
    b = np.where(b == 0, 3, b)
    if draw.risky and draw.chance():
        b = draw.sprinkle(b, [0])
    elif draw.risky:
        a, b = draw.sprinkle(a, [dtype.min], 0.5), draw.sprinkle(b, [-1], 0.5)
    elif (b == -1).any():
        a = np.maximum(a, -dtype.max)
    return draw.op(op, [draw.operand(a, dtype), draw.operand(b, dtype)])


@maker("MUL")
def multiply(draw, op, dtype, out):
    a, b = _pair(draw, dtype)
    shift = 0
    if dtype is I32 and draw.chance(0.7):
        shift = draw.pick([1, 2, 30, 31, 32, 33, 62, 63, draw.between(1, 63), draw.between(1, 31)])
        if not draw.risky:
            limit = min(I32.max, (I32.max << shift) // max(1, int(np.abs(a).max())))
            b = draw.integers(b.shape, -limit - (shift > 32), limit)
    if draw.risky and draw.chance():
        shift = draw.pick([-1, 64, -128] if dtype is I32 else [1, -1])
    return draw.op(op, [draw.operand(a, dtype), draw.operand(b, dtype), draw.parameter([shift], I8)], out)


@maker("POW")
def power(draw, op, dtype):
    a, b = (np.where(np.isfinite(values), values, 2.0) for values in _pair(draw, dtype))
    a = np.where(a == 0, a, np.abs(a))
    if draw.chance(0.3):
        b = np.where(b == 0, 1.0, np.abs(b))
    else:
        a = np.where(a == 0, 0.75, a)
    if draw.risky and draw.chance(0.7):
        a = draw.sprinkle(a, [-1.0, 0.0, -0.0, np.inf, np.nan])
    elif draw.risky:
        b = draw.sprinkle(b, [0.0, np.inf, -np.inf, np.nan])
    return draw.op(op, [draw.operand(a, dtype), draw.operand(b, dtype)])


@maker("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
def shift(draw, op, dtype):
    first, second = draw.broadcast_shapes(2)
    amounts = draw.integers(second, 0, dtype.bits - 1)
    if draw.risky:
        amounts = draw.sprinkle(amounts, [-1, dtype.bits, dtype.bits, dtype.min, dtype.max])
    attributes = {"round": draw.chance()} if op == "ARITHMETIC_RIGHT_SHIFT" else {}
    return draw.op(op, [draw.tensor(first, dtype), draw.operand(amounts, dtype)], **attributes)


@maker("SELECT")
def select(draw, op, dtype):
    return draw.op(op, [draw.tensor(*pair) for pair in zip(draw.broadcast_shapes(3), (BOOL, dtype, dtype))])


@maker("TABLE")
def table(draw, op, dtype, out):
    entries = draw.data((256 if dtype is I8 else 513,), dtype)
    if dtype is I16 and not draw.risky:  # neighbours must differ by an int16
        entries = np.sort(entries >> draw.between(0, 1)) if draw.chance() else entries
        for i in range(1, 513):
            entries[i] = min(max(entries[i], entries[i - 1] + I16.min), entries[i - 1] + I16.max)
    elif dtype is I16 and draw.chance():  # a steep step matters only if it is looked up
        entries = draw.sprinkle(entries >> 1, [I16.min, I16.max], 0.02)
    return draw.op(op, [draw.tensor(draw.shape(), dtype), draw.parameter(entries, dtype)], out)


def _ties(draw, shape, source, target):
    """Values of `source` at and beside the points where rounding to `target` changes."""
    if target.is_int:
        ties = draw.integers(shape, target.min - 2, target.max + 2) + 0.5
    else:
        near = draw.reals(shape, target) if source.is_float else draw.data(shape, source)
        near = floats.decode(stored(near, target), target).astype(np.float64)
        near = np.where(np.isfinite(near), near, target.normal_max)
        binade = np.ldexp(0.5, np.frexp(np.maximum(np.abs(near), target.normal_min))[1])
        ties = near + np.copysign(binade * 2.0 ** -(target.fraction + 1), near)
    nudge = draw.rng.integers(-1, 2, shape)
    if source.is_int:
        return np.clip(ties + nudge, source.min, source.max).astype(np.int64)
    return ties * (1 + nudge * 2.0**-source.fraction)


@maker("CAST")
def cast(draw, op, source, target):
    shape = draw.shape()
    rounds = BOOL not in (source, target) and (source.is_float or target.is_float) and not draw.blocks
    values = _ties(draw, shape, source, target) if rounds and draw.chance(0.4) else draw.data(shape, source)
    if source.is_float and target.is_int:
        values = draw.sprinkle(values, [np.nan]) if draw.risky else np.where(np.isnan(values), -0.5, values)
    unsigned = source.is_int and draw.builder.graph.version.series >= (1, 1) and draw.chance()
    return draw.op(op, [draw.operand(values, source)], target, **({"input_unsigned": True} if unsigned else {}))


def _limits(dtype, unsigned):
    return (0, 2 * dtype.max + 1) if unsigned else (dtype.min, dtype.max)


def _rescale_zero_point(draw, dtype, unsigned):
    if dtype is I8:
        return draw.pick([*_limits(dtype, unsigned), 0, *[draw.between(*_limits(dtype, unsigned))] * 3])
    return draw.pick([0, 32768]) if unsigned else 0


@maker("RESCALE")
def rescale(draw, op, source, target):
    shape = draw.shape()
    scale32 = source is not I48 and draw.chance(0.7)
    per_channel = bool(shape) and draw.chance()
    sides = [None, None] + ["input", "output"] * (source.bits <= 16 and target.bits <= 16)
    input_unsigned, output_unsigned = ((side := draw.pick(sides)) == "input"), side == "output"
    input_zp = _rescale_zero_point(draw, source, input_unsigned)
    output_zp = _rescale_zero_point(draw, target, output_unsigned)

    count = shape[-1] if per_channel else 1
    kind = I32 if scale32 else I16
    multiplier = draw.rng.integers(kind.max // 2 + 1, kind.max, count, endpoint=True)
    multiplier = draw.sprinkle(multiplier, [0, 1, 3, kind.max // 2 + 1, kind.max], draw.pick([0, 0.2, 1]))
    # Mostly, shifts that bring values of `bits` bits to about the width of the output.
    bits = source.bits if draw.chance() else draw.between(4, source.bits)
    shifts = kind.bits - 1 + bits - target.bits + draw.rng.integers(-2, 4, count)
    shifts = np.clip(draw.sprinkle(shifts, [2, 3, 16, 30, 31, 32, 33, 34, 61, 62], draw.pick([0, 0, 0.3, 1])), 2, 62)

    # The values that keep each channel predictable, after the zero point is taken off.
    if scale32:
        low, high = -(1 << (shifts - 1)), (1 << (shifts - 1)) - 1
    else:
        room = I32.max - (0 if target is I32 else 1 << 16)
        high = np.array([min((room << int(s)) // max(int(m), 1), 1 << 50) for m, s in zip(multiplier, shifts)])
        low = -high
    low, high = (ends if per_channel else ends[0] for ends in (low, high))
    values = draw.integers(shape, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)
    if bits == source.bits:
        values = draw.integers(shape, *_limits(source, input_unsigned)) - input_zp
    if draw.risky:
        fault = draw.between(0, 3)
        if fault == 0:
            multiplier = draw.sprinkle(multiplier, [-1, kind.min])
        elif fault == 1:
            shifts = draw.sprinkle(shifts, [-1, 0, 1, 63, 64, 127])
        else:
            low, high = (low - 1, high) if draw.chance() else (low, high + 1)
            values = values << draw.pick([0, 12])
    values = np.clip(np.clip(values, low, high) + input_zp, *_limits(source, input_unsigned))

    operands = [draw.operand(values, source), draw.parameter(multiplier, kind), draw.parameter(shifts, I8)]
    operands += [draw.parameter([input_zp], source), draw.parameter([output_zp], target)]
    mode = draw.pick(["SINGLE_ROUND", "INEXACT_ROUND"] + ["DOUBLE_ROUND"] * 2 * scale32)
    flags = {"input_unsigned": input_unsigned, "output_unsigned": output_unsigned, "per_channel": per_channel}
    return draw.op(op, operands, target, scale32=scale32, rounding_mode=mode, **flags)
