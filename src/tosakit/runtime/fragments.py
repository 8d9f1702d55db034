"""Running a few operators of a checked graph on given operands, with whichever engine suits their cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from tosakit.checker import Routine
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator
from tosakit.runtime.engines import compile_cost, numpy_cost
from tosakit.runtime.stepwise import Recheck, Stepwise


def run_steps(
    steps: Sequence[Operator], known: Mapping[Value, Array], wanted: list[Value], arith: Arithmetic, threads: int = 0
) -> list[Array]:
    """The stored `wanted` values. `known` has every operand that no step writes, as `arith` holds it."""
    # Kernels are generated only for work that depends on an input, and they pack constant weights ahead.
    written = {value for op in steps for value in op.outputs}
    inputs = list(dict.fromkeys(value for op in steps for value in op.operands[:1] if value not in written))
    routine = Routine(inputs, wanted, list(steps), {})
    arrays = [known[value] for value in inputs]
    with np.errstate(all="ignore"):
        if all(op.pure for op in steps) and numpy_cost(steps, arith.precise) > compile_cost(steps):
            from tosakit.runtime.plan import Plan

            try:
                plan = Plan(routine, wanted, known.__getitem__, arith.precise, threads, "native")
                return plan.run(arith, arrays)
            except Recheck:
                pass
        return Stepwise(routine, wanted, known.__getitem__).run(arith, arrays)


def run_operator(op: Operator, arith: Arithmetic, operands: Sequence[Array], threads: int = 0) -> list[Array]:
    # One tensor in two roles may be given two different arrays.
    if op.is_view or numpy_cost([op], arith.precise) < compile_cost([op]) or len(set(op.operands)) < len(operands):
        with np.errstate(all="ignore"):
            return op.run(arith, operands)
    return run_steps([op], dict(zip(op.operands, operands)), op.outputs, arith, threads)
