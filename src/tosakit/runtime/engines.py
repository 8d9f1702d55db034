"""Estimates, in nanoseconds, that decide between NumPy and generated code. They affect speed only."""

import os
import sys
from collections.abc import Sequence

from tosakit.ops import Operator

_FIRST_COMPILE = 40_000_000  # importing LLVM, and the kernels that any plan needs
_PLAN_RUN = 18_000  # of the smallest plan
_NOTICEABLE = 500_000
_PLAN_STEP = 60_000


def numpy_cost(steps: Sequence[Operator], precise: bool) -> int:
    """It stops counting once compiling is sure to pay."""
    cost, enough = 0, _FIRST_COMPILE + _PLAN_STEP * len(steps)
    for op in steps:
        if cost > enough:
            break
        cost += 15_000
        if (op.is_view and op.name != "TRANSPOSE") or not op.operands:
            continue
        dtype = op.operands[0].dtype
        weight = 1 if op.moves_data else 12 if dtype.is_float and dtype.bits < 32 and not precise else 4
        cost += weight * sum([value.size for value in op.outputs], op.operands[0].size) // 2
        if window := getattr(op, "window", None):
            cost += window.taps * (10_000 + weight * op.outputs[0].size // 4)
        cost += op.macs // 20 if dtype.is_int and op.name != "DEPTHWISE_CONV2D" else weight * op.macs // 4
    return cost


def compile_cost(steps: Sequence[Operator]) -> int:
    started = "tosakit.runtime.plan" in sys.modules
    return _FIRST_COMPILE // (20 if started else 1) + _PLAN_STEP * len(steps)


def pays(steps: Sequence[Operator], cost: int, runs: int) -> bool:
    """Whether to compile a block: once it has cost what compiling would, or if it is slow and run again."""
    return (runs > 1 and cost > _NOTICEABLE) or (cost > _PLAN_RUN and runs * cost > compile_cost(steps))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
