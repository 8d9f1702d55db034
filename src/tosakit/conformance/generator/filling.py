"""Gives an operator's operands their data."""

import math
from typing import Any

import numpy as np

from tosakit.conformance import values
from tosakit.conformance.dot_data import dot_data
from tosakit.conformance.generator.drafts import Draft
from tosakit.conformance.generator.geometry import Wish
from tosakit.conformance.legal_data import float_terms
from tosakit.graph import Value
from tosakit.numerics import blocks
from tosakit.numerics.dtypes import BLOCK_SCALED, FP8UE8M0, Array
from tosakit.ops import Operator


def fill(draft: Draft, wish: Wish) -> None:
    op = draft.op
    for position, value in enumerate(op.operands):
        if value in draft.data:
            continue
        if scales := [other for other in op.operands[position + 1 : position + 2] if other.dtype is FP8UE8M0]:
            both = _data(wish, draft, position, Value(value.name, BLOCK_SCALED[value.dtype], value.shape))
            draft.data[value], draft.data[scales[0]] = map(np.array, blocks.split(both))
        else:
            draft.data[value] = np.asarray(_data(wish, draft, position, value))
    first = op.operands[0]
    if not op.elementwise and first.dtype.is_int and wish.types.get("Acc") is first.dtype:
        sums = draft.data[first]  # they have no more room than their terms
        draft.data[first] = np.asarray(np.sign(sums) * np.abs(sums // (getattr(op, "dot_length", 1) + 1)))


def _data(wish: Wish, draft: Draft, position: int, value: Value) -> Array:
    op, kind, rng, dtype, shape = draft.op, wish.data, wish.dice.arrays, value.dtype, value.shape
    low, high = values.span(dtype)
    field = op.operand_fields[position]
    if field.constant:
        if kind in ("edges", "low", "high") and dtype.is_int:
            return values.stored(np.full(shape, high if kind == "low" else low), dtype)
        return values.whole(rng, dtype, shape, -3, 3) if kind == "ties" else values.sized(rng, dtype, shape, 7)
    if kind.startswith("set"):
        return _from_dot_set(int(kind[3:]), op, position, value)
    if dtype.is_float and not is_pointwise(type(op)) and not op.accuracy.exact:
        return float_terms(rng, op, value, special=kind == "edges" and not position)
    if dtype.element:
        elements = (
            values.picks(rng, values.edges(dtype.element), shape)
            if kind == "edges"
            else values.wide(rng, dtype.element, shape)
        )
        return values.in_blocks(rng, elements, 100 if kind in ("edges", "wide") else 4)
    if field.name == "bias":
        return values.wide(rng, dtype, shape) >> 2
    if kind == "runs":
        return np.resize(values.edges(dtype), shape)
    if kind == "ties":
        if op.name.startswith("CAST"):
            return np.resize(values.ties(dtype, op.outputs[0].dtype.element or op.outputs[0].dtype), shape)
        reach = 40 if op.elementwise and len(set(op.operand_fields)) > 3 else 4
        return values.whole(rng, dtype, shape, -reach, reach)
    if kind in ("low", "high"):
        near = (low, low * 0.875) if kind == "low" else (high * 0.875, high)
        return values.uniform(rng, dtype, shape, *(near if dtype.is_float else map(round, near)))
    if kind in ("edges", "sweep") and op.elementwise and (kind == "edges" or dtype.bits <= 16):
        # The first two operands that vary meet in every pair, as far as the shape allows.
        choices = values.edges(dtype) if kind == "edges" else values.sweep(dtype)
        pace = len(choices) if value is op.operands[-1] and position else 1
        if pace * len(choices) <= value.size and (position or dtype.kind != "bool" or len(op.operands) < 3):
            return np.resize(np.repeat(choices, pace), shape)
        return values.picks(rng, choices, shape)
    if dtype.kind == "bool":  # a long run of equal values keeps a reduction's result open
        return (rng.random(shape) < 0.5 ** (1 / getattr(op, "dot_length", 1))) ^ op.name.endswith("ANY")
    if kind == "edges":
        return values.sprinkled(rng, values.wide(rng, dtype, shape), values.edges(dtype), 0.5)
    if kind == "wide":
        return values.wide(rng, dtype, shape)
    return values.sized(rng, dtype, shape, wish.bits if dtype is wish.source else dtype.bits)


def is_pointwise(definition: type[Operator]) -> bool:
    """Whether any data will do, as each result comes from the operands at one place, or in one block."""
    return definition.elementwise or definition.name.startswith("CAST")


def _from_dot_set(number: int, op: Any, position: int, value: Value) -> Array:
    position = sum(other.dtype is not FP8UE8M0 for other in op.operands[:position])
    other = op.operands[1 - position].dtype if position < 2 and op.macs and "BLOCK" not in op.name else None
    kernel = [axis.taps for axis in getattr(op, "window", ())]
    return dot_data(
        number, op.name, position, value.shape, value.dtype, op.outputs[0].dtype, op.dot_length,
        kernel, getattr(op, "axis", 0), other,
    )  # fmt: skip


def bits_for(wish: Wish) -> int:
    """How large the first operand's values are to be."""
    dtype = wish.source.element or wish.source
    if dtype.is_float:
        return wish.dice.choice((1, 3, 5, min(8, int(math.log2(dtype.normal_max)))))
    if wish.data == "ties":
        return 7
    return dtype.bits if dtype.bits <= 16 or wish.data != "random" else wish.dice.randint(10, dtype.bits)
