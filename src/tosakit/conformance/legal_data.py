"""Data that an operator may be given. What is illegal is found by applying the operator's own REQUIREs."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tosakit.conformance import values
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator, accuracy


class _Illegal(Exception):
    def __init__(self, where: Any) -> None:
        self.where = np.asarray(where)


class _Probe(Arithmetic):
    """Tells which elements break a rule."""

    def require(self, holds: Values, rule: str, message: str, *values: Values, hint: str = "") -> None:
        if not np.asarray(holds).all():
            raise _Illegal(np.logical_not(holds))

    def error_if(self, broken: Values, rule: str, message: str, value: Values) -> None:
        self.require(np.logical_not(broken), rule, message)


_PROBE = _Probe()


def float_terms(rng: values.Generator, op: Operator, value: Value, special: bool) -> Array:
    """For sums and products, whose accuracy rules hold only on tame data.

    The statistical tests on dot products suit the specification's sets alone, so other sums are made exact.
    """
    if value.dtype.element:
        return values.in_blocks(rng, float_terms(rng, op, replace(value, dtype=value.dtype.element), special), 1)
    dtype, terms = value.dtype, getattr(op, "dot_length", 1)
    if isinstance(op.accuracy, accuracy.ProductError):
        sizes = np.exp2(rng.uniform(-1, 1, value.shape) * min(6 / terms, 2))
        data = values.stored(np.copysign(sizes, rng.random(value.shape) - 0.5), dtype)
    elif isinstance(op.accuracy, accuracy.DotProduct):
        data = values.whole(rng, dtype, value.shape, -3, 3)
    else:
        return values.sized(rng, dtype, value.shape, 5)
    if not special:
        return data
    # Where a fast transform meets an infinity, its result depends on the algorithm.
    extras = [np.nan] if isinstance(op.accuracy, accuracy.FourierError) else [*values.non_finite(dtype), -0.0]
    return values.sprinkled(rng, data, values.stored(extras, dtype), 0.5 / terms)


def mend(op: Operator, data: dict[Value, Array], rng: values.Generator, fixed: Collection[Value] = ()) -> bool:
    """Change as little as makes the data legal, and nothing in `fixed`. Says whether that worked."""
    with np.errstate(all="ignore"):
        for value, field in zip(op.operands, op.operand_fields):
            if field.rule and value not in fixed:
                data[value] = _mended_operand(partial(field.rule, op, _PROBE), data[value], value, rng)
        # Sums are safe by the choice of their terms, and a float result breaks no rule unless an operand can.
        varying = [(value, field) for value, field in zip(op.operands, op.operand_fields) if not field.constant]
        if not op.elementwise or not (op.outputs[0].dtype.is_int or any(field.rule for _, field in varying)):
            return True
        free = [value for value, _ in varying if value not in fixed]
        for attempt, shift in enumerate((1, 2, 4, 8, 16, 0, 1, 0, 0)):
            try:
                _try(op, [data[value] for value in op.operands])
                return True
            except _Illegal as illegal:
                for value in free[:1] if attempt < 6 else free:
                    where = np.broadcast_to(illegal.where, op.outputs[0].shape)
                    spread = tuple(axis for axis, size in enumerate(value.shape) if size == 1)
                    milder = data[value] >> shift if shift and value.dtype.is_int else _mildest(op, data, value)
                    data[value] = np.where(where.any(spread, keepdims=True), milder, data[value])
    return False


def _try(op: Operator, operands: list[Array]) -> None:
    op.run(_PROBE, operands)
    if isinstance(op.accuracy, accuracy.PowerError):  # far below the smallest fp64, its bound is 0 times infinity
        precise = [widen(array, value.dtype) for array, value in zip(operands, op.operands)]
        results = op.run(Arithmetic(precise=True), precise)
        (bounds,) = op.accuracy.bounds(op, precise, results, list)
        _PROBE.require(np.isfinite(bounds) | (results[0] != 0), "", "")


def _mildest(op: Operator, data: dict[Value, Array], value: Value) -> Array:
    zero_point = getattr(op, "input_zp", None)
    return data[zero_point][0] if zero_point else values.stored(value.dtype.is_float, value.dtype)


def _mended_operand(rule: Any, data: Array, value: Value, rng: values.Generator) -> Array:
    def offenders(array: Array) -> Array | None:
        try:
            rule(_PROBE.read(array, value.dtype))
        except _Illegal as illegal:
            return np.broadcast_to(illegal.where, array.shape)
        return None

    while (where := offenders(data)) is not None:
        legal = np.concatenate([values.stored(np.arange(64), value.dtype), data[~where][:64]])
        if value.dtype.is_int:
            legal = np.append(legal, values.stored([value.dtype.min], value.dtype))
        while (bad := offenders(legal)) is not None:
            legal = legal[~bad]
        data = np.where(where, values.picks(rng, legal, data.shape), data)
    return data
