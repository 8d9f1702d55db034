"""Choosing the tensors that need never reach memory."""

from collections.abc import Collection, Sequence

from tosakit.graph import Value
from tosakit.ops import Operator

_MOST_FUSED = 24  # operators in a kernel; more would run out of registers
_MOST_REPEATED = 1


def fused_values(steps: Sequence[Operator], kept: Collection[Value]) -> dict[Value, Operator]:
    """The values to compute inside the kernels of the elementwise operators that read them, each with its writer.

    Those form trees with at most one head, an operator that is not elementwise, at a leaf.
    """
    readers: dict[Value, set[Operator]] = {}
    blocked = set(kept)
    for op in steps:
        if not op.elementwise:
            blocked.update(op.operands)
            continue
        shape = op.outputs[0].shape
        for value, field in zip(op.operands, op.operand_fields):
            if field.constant or value.shape != shape:
                blocked.add(value)
            else:
                readers.setdefault(value, set()).add(op)

    fused: dict[Value, Operator] = {}
    sizes: dict[Value, int] = {}
    chains: dict[Value, list[Value]] = {}  # the values from a head up to this one
    for op in steps:
        if op.moves_data or len(op.outputs) != 1:
            continue
        (value,) = op.outputs
        size = 1
        chain: list[Value] = []
        for operand in dict.fromkeys(op.operands):
            if operand in fused:
                size += sizes[operand]
                if chain and chains[operand]:  # only one head can stay: store the other's result where it is narrowest
                    del fused[min(reversed(chain), key=lambda link: link.dtype.bits)]
                chain = chains[operand] or chain
        if value in blocked or value not in readers or size >= _MOST_FUSED:
            continue
        # Widening a stored tensor again for each reader is cheaper than storing the wide one.
        repeatable = op.elementwise and size <= _MOST_REPEATED and value.dtype.bits > op.operands[0].dtype.bits
        if repeatable or len(readers[value]) == 1:
            fused[value], sizes[value] = op, size
            chains[value] = [*chain, value] if chain or not op.elementwise else []
    return fused
