"""Choosing the tensors that need never reach memory."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from tosakit.graph import Value
from tosakit.ops import Operator

_MOST_FUSED = 24  # operators in a kernel; more would run out of registers
_MOST_REPEATED = 1


def fused_values(steps: Sequence[Operator], kept: Collection[Value]) -> set[Value]:
    """The values to compute inside the kernels of the elementwise operators that read them.

    Those form trees with at most one head, an operator that is not elementwise, at a leaf.
    """
    readers: dict[Value, set[Operator]] = defaultdict(set)
    blocked = set(kept)
    for op in steps:
        for value, field in zip(op.operands, op.operand_fields):
            readers[value].add(op)
            if not op.elementwise or field.constant or value.shape != op.outputs[0].shape:
                blocked.add(value)

    fused: set[Value] = set()
    sizes: dict[Value, int] = {}
    chains: dict[Value, list[Value]] = {}  # the values from a head up to this one
    for op in steps:
        if op.moves_data or len(op.outputs) != 1:
            continue
        (value,) = op.outputs
        inner = [operand for operand in dict.fromkeys(op.operands) if operand in fused]
        headed = [chains[operand] for operand in inner if chains[operand]]
        for chain in headed[:-1]:  # only one head can stay: store the others' results where they are narrowest
            fused.remove(min(reversed(chain), key=lambda link: link.dtype.bits))
        chains[value] = [value] if not op.elementwise else [*headed[-1], value] if headed else []
        sizes[value] = 1 + sum(sizes[operand] for operand in inner)
        # Widening a stored tensor again for each reader is cheaper than storing the wide one.
        repeatable = op.elementwise and sizes[value] <= _MOST_REPEATED and value.dtype.bits > op.operands[0].dtype.bits
        if (
            value not in blocked
            and sizes[value] < _MOST_FUSED
            and (len(readers[value]) == 1 or (readers[value] and repeatable))
        ):
            fused.add(value)
    return fused
