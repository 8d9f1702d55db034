"""The rules on single tensors and nodes."""

import contextlib
from collections.abc import Hashable
from functools import lru_cache
from operator import attrgetter

from tosakit.checker.program import Program
from tosakit.errors import Status
from tosakit.graph import Node, Value, fits
from tosakit.numerics.dtypes import BLOCK, SHAPE, Array, DType
from tosakit.ops import OPERATORS, Operator
from tosakit.ops.checking import Abandon, Check
from tosakit.target import (
    LEVEL_8K,
    LEVEL_NONE,
    Version,
)

_ORDINARY_SIZE = 1 << (LEVEL_8K.max_log2_size - 3)  # elements, which take 8 bytes at most
_TYPE_AND_SHAPE = attrgetter("dtype", "shape")


def _usable(value: Value) -> bool:
    """Whether operators' rules can be applied to it. If not, `check_tensor` has a finding that says why."""
    if value.dtype is SHAPE:
        return len(value.shape) == 1 and value.size >= 0
    if value.dtype.element and (not value.shape or value.shape[-1] % BLOCK):
        return False
    return not value.shape or (len(value.shape) <= LEVEL_NONE.max_rank and min(value.shape) >= 1)


def is_ordinary(value: Value) -> bool:
    """Whether it is so far inside every limit that `check_tensor` has nothing to find."""
    shape = value.shape
    if value.dtype.element or len(shape) > LEVEL_8K.max_rank or (value.dtype is SHAPE and len(shape) != 1):
        return False
    size = 1
    for extent in shape:
        size *= extent if extent > 0 else _ORDINARY_SIZE
    return size < _ORDINARY_SIZE


def check_tensor(check: Check, value: Value, dynamic: bool = False) -> None:
    shape = value.shape
    if value.dtype.element and not check.whole_blocks(value.name, value.dtype, shape):
        return
    if value.dtype is SHAPE:
        message = "the shape value {!r} is declared as {}; expected a single length of 0 or more"
        check.error_if(not _usable(value), "graph.shape-rank", message, value.name, list(shape))
        return
    if shape and min(shape) < 1 and (not dynamic or any(size < 1 and size != -1 for size in shape)):
        bindable = -1 in shape and not check.node.op
        message = "{!r} has shape {}; each must be at least 1" + " in TOSA 1.0, so fix it with --shape" * bindable
        check.error_if(True, "graph.dimension-range", message, value.name, list(shape))
        return
    if len(shape) > LEVEL_8K.max_rank:
        check.over_limit(Status.UNPREDICTABLE, len(shape), "max_rank", f"the rank of {value.name!r}", "graph.")
    if len(shape) > LEVEL_NONE.max_rank:
        return
    size = value.size * max(value.dtype.bits // 8, 1)
    if size.bit_length() > LEVEL_8K.max_log2_size:
        what = f"the number of bits in the size of {value.name!r} ({size} bytes)"
        check.over_limit(Status.UNPREDICTABLE, size.bit_length(), "max_log2_size", what, "graph.")


def check_node(
    program: Program, check: Check, node: Node, inputs: list[Value], outputs: list[Value]
) -> Operator | None:
    check.node = node
    definition = OPERATORS.get(node.op)
    if definition is None or definition.since > check.series:
        advice = "; it needs TOSA {}.{}".format(*definition.since) if definition else ""
        check.error_if(True, "graph.unknown-operator", "TOSA {} has no such operator{}", check.version, advice)
        check.unknown.update(value for value in outputs if value.dtype is SHAPE)
        return None
    before = len(check.findings)
    dynamic = check.dynamic and bool(inputs)
    for value in outputs:
        if not is_ordinary(value) and not (dynamic and -1 in value.shape):
            check_tensor(check, value)
    if definition.folded and inputs:
        check.unknown.update(outputs)
    # An impossible output is often a symptom, so go on to look for the cause if there are inputs to work from.
    if check.findings and not all(map(_usable, inputs or outputs)):
        return None
    op = definition(node, inputs, outputs)
    try:
        shapes = op.derive(check)
    except Abandon:
        return None
    for value, shape in zip(outputs, shapes):
        if dynamic and -1 in value.shape and fits(shape, value.shape):
            value.shape = shape
            check_tensor(check, value)
        elif value.shape != shape:
            message = "{!r} has shape {}; expected {}"
            check.error_if(True, "output-shape", message, value.name, list(value.shape), list(shape))
    program.operators.append(op)
    if len(check.findings) > before:
        program.faulty.add(op)
    elif check.unknown:
        check.unknown.difference_update(outputs)
    return op


def check_like_nodes(
    program: Program,
    check: Check,
    sound: dict[Hashable, Operator],
    node: Node,
    inputs: list[Value],
    outputs: list[Value],
) -> Operator | None:
    """As `check_node`. Most operators of a network are like an earlier one that broke no rule; `sound` keeps those."""
    kind = None if check.findings else _kind(check, node, inputs, outputs)
    if like := sound.get(kind):
        program.operators.append(repeated := like.repeated(check, node, inputs, outputs))
        if check.findings:
            program.faulty.add(repeated)
        return repeated
    op = check_node(program, check, node, inputs, outputs)
    if kind and op and not (check.findings or op.doomed or node in check.beyond_8k):
        sound[kind] = op
    return op


def _kind(check: Check, node: Node, inputs: list[Value], outputs: list[Value]) -> Hashable:
    """All that the operator's rules depend on, but for those on the values of constants; or None if that is unclear."""
    definition = OPERATORS.get(node.op)
    if not definition or not definition.repeatable:
        return None
    kind = node.op, repr(node.attributes), len(inputs), *map(_TYPE_AND_SHAPE, inputs + outputs)
    if not definition.takes_shapes:
        return kind
    shapes = [check.constants.get(value) for value in inputs if value.dtype is SHAPE]
    return kind, *[shape if shape is None else shape.tobytes() for shape in shapes]


def without_constants(
    program: Program, check: Check, nodes: list[Node], values: dict[str, Value], ready: set[str]
) -> list[Node]:
    """Record the constants that plainly break no rule, as most nodes are those, and return the other nodes."""
    others = []
    small: dict[Hashable, tuple[Array, list[Node]]] = {}
    for node in nodes:
        if node.inputs or len(node.outputs) != 1 or not (value := values.get(node.outputs[0])) or not value.data:
            others.append(node)
            continue
        data, dtype = value.data, value.dtype
        key = (node.op, dtype, value.shape, data) if type(data) is bytes and len(data) <= 8 else None
        if not (found := small.get(key)):
            like = _sound_constant(node.op, dtype, check.series)
            if not like or not is_ordinary(value) or len(data) < value.nbytes:
                others.append(node)
                continue
            found = value.stored(), program.plain_constants.setdefault(like, [])
            if key:
                small[key] = found
        check.constants[value] = found[0]
        found[1].append(node)
        ready.add(value.name)
    return others


@lru_cache(256)
def _sound_constant(op: str, dtype: DType, series: tuple[int, int]) -> Operator | None:
    """An operator that stands for the constants of a type, if they are legal."""
    if op not in ("CONST", "CONST_SHAPE") or dtype.element:
        return None
    like = OPERATORS[op](Node(op, [], [""]), [], [Value("", dtype, (1,), bytes(8))])
    check = Check(Version(*series), LEVEL_8K, {}, {})
    with contextlib.suppress(Abandon):
        like.derive(check)
    return None if check.findings else like
