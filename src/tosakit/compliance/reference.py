"""References, bounds and rules, worked out from operators' own declarations."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tosakit.compliance.config import rule_of
from tosakit.compliance.verdict import Verdict
from tosakit.compliance.verifier import judge
from tosakit.errors import Unpredictable
from tosakit.graph import Value
from tosakit.numerics import blocks, floats
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import FP8UE8M0, Array
from tosakit.ops import Operator
from tosakit.ops.block_scaled import CastToBlockScaled
from tosakit.runtime.dots import CompiledDots
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.inputs import Inputs
from tosakit.runtime.interpreter import Interpreter


def _precise(op: Operator, operands: Sequence[Array], threads: int = 0) -> list[Array]:
    arith = CompiledDots(precise=True)
    arith.threads = threads
    return run_operator(op, arith, operands, threads)


class Expected(NamedTuple):
    value: Value
    reference: Array
    bounds: Array | None


def _with_bounds(op: Operator, operands: Sequence[Array], results: list[Array], threads: int) -> list[Expected]:
    with np.errstate(all="ignore"):
        bounds = op.accuracy.bounds(op, operands, results, lambda given: _precise(op, given, threads))
    return [Expected(*parts) for parts in zip_longest(op.outputs, results, bounds)]


def references(model: Interpreter, inputs: Inputs, names: Iterable[str], bounded: bool = True) -> dict[str, Expected]:
    """The named tensors of a precise `model` and, if `bounded`, the bounds of the operators that write them."""
    model = model.for_inputs(inputs)
    wanted = model.named(names)
    writers = [op for op in model.program.main.steps if bounded and not set(op.outputs).isdisjoint(wanted.values())]
    writers = [op for op in writers if not op.accuracy.exact]
    more = [value.name for op in writers for value in op.operands + op.outputs]
    results = model.run_stored(inputs, [*wanted, *more])
    expected = {value: Expected(value, array, None) for value, array in results.values()}
    for op in writers:
        operands, outputs = ([expected[value].reference for value in side] for side in (op.operands, op.outputs))
        expected |= dict(zip(op.outputs, _with_bounds(op, operands, outputs, model.threads)))
    return {name: expected[value] for name, value in wanted.items() if value in expected}


def judge_operator(op: Operator, operands: Sequence[Array], results: dict[Value, Array]) -> dict[Value, Verdict]:
    """Judge some of an operator's stored results by its accuracy rule, given its stored operands."""
    precise = [widen(array, value.dtype) for array, value in zip(operands, op.operands)]
    verdicts = _judge_precise(op, precise, results)
    if all(verdicts.values()):
        return verdicts
    # A device may flush subnormal inputs to zero, if it flushes them all.
    flushed = [
        np.where(np.abs(array) < value.dtype.normal_min, np.copysign(0, array), array)
        if value.dtype.is_float and value.dtype.bits >= 16
        else array
        for array, value in zip(precise, op.operands)
    ]
    if all(np.array_equal(before, after, equal_nan=True) for before, after in zip(precise, flushed)):
        return verdicts
    try:
        second = _judge_precise(op, flushed, results)
    except Unpredictable:
        return verdicts
    return second if all(second.values()) else verdicts


def _judge_precise(op: Operator, operands: Sequence[Array], results: dict[Value, Array]) -> dict[Value, Verdict]:
    rule = rule_of(op.accuracy.config(op, operands))
    scale_rule = rule._replace(dtype=FP8UE8M0, info={"ulp": 1.0})
    expected = _with_bounds(op, operands, _precise(op, operands), 0)
    verdicts = {}
    for value, reference, bounds in expected:
        if value not in results:
            continue
        own, result = rule._replace(dtype=value.dtype.element or value.dtype), results[value]
        if value.dtype.element:
            own = own._replace(scale=scale_rule)
        elif value.dtype is FP8UE8M0:
            own = scale_rule
        elif isinstance(op, CastToBlockScaled):  # without the device's scales, they are taken to be ours
            scales = results.get(op.output_scale, floats.encode(expected[1].reference, FP8UE8M0))
            own = own._replace(scale=scale_rule)
            reference, result = blocks.joined(reference, expected[1].reference), blocks.joined(result, scales)
        verdicts[value] = judge(own, value.name, reference, bounds, result)
    return verdicts
