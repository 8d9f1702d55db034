"""Checks a whole graph, and turns it into the program that the runtime executes."""

import contextlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tosakit.errors import Finding, InputError, RuleError, Status, Unsupported, status_of
from tosakit.graph import Block, Graph, Node, Value, fits
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import BLOCK, SHAPE, Array, DType
from tosakit.ops import OPERATORS, Operator
from tosakit.ops.checking import Abandon, Check, Signature
from tosakit.ops.fields import Region
from tosakit.target import (
    EXTENSIONS,
    LEVEL_8K,
    LEVEL_NONE,
    PROFILES,
    V1_0,
    V1_1,
    Level,
    Version,
    features_named,
    level_named,
)

_DEEPEST_BINDING = 64  # blocks within blocks that dynamic shapes are followed through
_ORDINARY_SIZE = 1 << (LEVEL_8K.max_log2_size - 3)  # elements, which take 8 bytes at most
_TYPE_AND_SHAPE = attrgetter("dtype", "shape")
_LARGEST_FOLDED = 1 << 24  # elements or MACs; larger constant work is left to the run


class Routine(NamedTuple):
    """A checked block. `steps` are in execution order and leave out the constants."""

    inputs: list[Value]
    outputs: list[Value]
    steps: list[Operator]
    values: dict[str, Value]


@dataclass
class Program:
    graph: Graph
    findings: list[Finding]
    constants: dict[Value, Array]
    beyond_8k: dict[Node, list[str]]
    routines: dict[str, Routine] = field(default_factory=dict)  # by region
    plain_constants: dict[Operator, list[Node]] = field(default_factory=dict)  # by an operator that stands for them
    operators: list[Operator] = field(default_factory=list)  # the others whose rules could be applied to the end
    faulty: set[Operator] = field(default_factory=set)  # those of them that break one
    open: list[Value] = field(default_factory=list)  # the tensors whose shapes stay dynamic; if any, it cannot run
    pending: dict[str, Block] = field(default_factory=dict, repr=False)  # by region, the blocks still to be checked

    @property
    def main(self) -> Routine:
        return self.routines[self.graph.main.region]


@dataclass(frozen=True)
class Report:
    """What `check` found. `causes` maps each profile, extension and "level none" to the operators that need it."""

    status: Status
    findings: list[Finding]
    profiles: list[str]
    extensions: list[str]
    level: str  # the lowest level that holds the graph
    causes: dict[str, list[Node]] = field(repr=False)
    dynamic: bool = False  # if so, the rules on the sizes that are not yet known were left out


def check(
    graph: Graph, level: str = "8k", profiles: Iterable[str] | None = None, extensions: Iterable[str] | None = None
) -> Report:
    """Find everything that can be known without input data. By default every profile and extension is allowed."""
    allowed = features_named(profiles, PROFILES), features_named(extensions, EXTENSIONS)
    program = analyse(graph, level_named(level))
    _run_constant_steps(program)
    return report(program, *allowed)


def report(program: Program, profiles: frozenset[str], extensions: frozenset[str]) -> Report:
    causes: dict[str, list[Node]] = {}
    outside = Check(program.graph.version, LEVEL_8K, {}, {})
    uses = [(op, node) for op, nodes in program.plain_constants.items() for node in nodes]
    for op, outside.node in uses + [(op, op.node) for op in program.operators]:
        if not op.row.profiles & profiles:
            outside.error_if(True, "target.profile", "needs profile {}", " or ".join(sorted(op.row.profiles)))
        for extension in sorted(op.extensions - extensions):
            why = f", or a CONST for {' and '.join(op.dynamic_operands)}" if extension == "EXT-DYNAMIC" else ""
            outside.error_if(True, "target.extension", "needs {}{}", extension, why)
        for feature in op.extensions | (op.row.profiles if len(op.row.profiles) == 1 else frozenset()):
            causes.setdefault(feature, []).append(outside.node)
    if program.beyond_8k:
        causes["level none"] = list(program.beyond_8k)
    findings = program.findings + outside.findings
    # A graph that either profile can run is listed under the first allowed.
    needed = [name for name in PROFILES if name in causes] or [name for name in PROFILES if name in profiles][:1]
    used = [name for name in EXTENSIONS if name in causes]
    return Report(
        status_of(findings), findings, needed, used, "none" if program.beyond_8k else "8k", causes, bool(program.open)
    )


def analyse(graph: Graph, level: Level, dynamic: bool = False) -> Program:
    """From TOSA 1.1, or if `dynamic`, dimensions of -1 are worked out where they can be, in a copy of the graph."""
    if graph.version.series not in (V1_0, V1_1):
        raise Unsupported(f"the graph is TOSA {graph.version}; tosakit reads 1.0 and 1.1")
    if not graph.blocks:
        raise InputError("the graph has no blocks; expected at least the main one")
    dynamic = (dynamic or graph.version.series > V1_0) and bool(_open_values(graph))
    if dynamic:
        graph = replace(graph, blocks=[replace(b, values=list(map(copy, b.values))) for b in graph.blocks])
    signatures: dict[str, Signature] = {}
    check = Check(graph.version, level, signatures, {value.name: value for value in reversed(graph.variables)})
    program = Program(graph, check.findings, check.constants, check.beyond_8k)
    for block in graph.blocks:
        if program.pending.setdefault(block.region, block) is block:
            scope = {value.name: value for value in block.values}
            inputs = [scope[name] for name in block.inputs if name in scope]
            outputs = [scope[name] for name in block.outputs if name in scope]
            signatures[block.region] = Signature(inputs, outputs)
            program.routines[block.region] = Routine(inputs, outputs, [], scope)
    firsts = dict(program.pending)
    for value in graph.variables:
        _check_node(program, check, Node("VARIABLE", [], [value.name]), [], [value])
    check.dynamic = dynamic
    for block in graph.blocks:
        if firsts[block.region] is not block:
            check.findings.append(Finding(Status.ERROR, "graph.region-twice", f"two blocks are named {block.region!r}"))
        else:
            _check_region(program, check, block.region)
    if check.calls:
        _check_nesting(program, check)
    program.open = _open_values(graph) if dynamic else []
    return program


def _open_values(graph: Graph) -> list[Value]:
    found = []
    for block in graph.blocks:
        if dynamic := [value for value in block.values if -1 in value.shape]:
            used = {*block.inputs, *(name for node in block.nodes for name in node.outputs)}
            found += [value for value in dynamic if value.name in used]
    return found


def _check_region(program: Program, check: Check, region: str) -> None:
    if block := program.pending.pop(region, None):
        outside, check.always_runs = check.always_runs, block is program.graph.main
        routine = program.routines[region]
        check.depth += 1
        routine.steps.extend(_check_block(program, check, block, routine.values))
        check.always_runs, check.depth = outside, check.depth - 1


def _check_block(program: Program, check: Check, block: Block, scope: dict[str, Value]) -> Iterator[Operator]:
    def flaw(name: str, rule: str, message: str) -> None:
        where = "" if block is program.graph.main else f" in {block.region!r}"
        check.findings.append(Finding(Status.ERROR, f"graph.{rule}", message + where, tensor=name))

    if len(scope) < len(block.values):
        for name in [name for name, count in Counter(value.name for value in block.values).items() if count > 1]:
            flaw(name, "declared-twice", "the tensor is declared twice")
    writers: dict[str, Node | None] = {}
    for writer in [None, *block.nodes]:
        for name in writer.outputs if writer else block.inputs:
            if name in writers:
                flaw(name, "written-twice", "the tensor is written twice")
            writers[name] = writer
    for name in dict.fromkeys(block.inputs + block.outputs):
        if name not in scope or name not in writers:
            flaw(name, "undefined-tensor", "an input or output of the block is never " + _lack(name, scope))
        elif scope[name].dtype is SHAPE:
            flaw(name, "shape-at-boundary", "a shape cannot be an input or output of a block")
        elif writers[name] is None and not _is_ordinary(scope[name]):
            check.node = Node("", [], [name])
            _check_tensor(check, scope[name], check.dynamic)

    defined = scope if writers.keys() >= scope.keys() else {name: scope[name] for name in writers if name in scope}
    find = defined.__getitem__
    ready = set(block.inputs)
    nodes = _without_constants(program, check, block.nodes, defined, ready)
    sound: dict[Hashable, Operator] = {}  # most operators of a network are like an earlier one, which broke no rule
    for node in in_order(nodes, ready, writers, check):
        check.node = node
        try:
            inputs, outputs = [*map(find, node.inputs)], [*map(find, node.outputs)]
        except KeyError:
            for name in [name for name in node.inputs + node.outputs if name not in defined]:
                check.error_if(True, "graph.undefined-tensor", "{!r} is never {}", name, _lack(name, scope))
            continue
        if check.dynamic or check.unknown:
            op = _check_dynamic_node(program, check, node, inputs, outputs)
        elif len(nodes) == 1 or check.findings or not (kind := _kind(check, node, inputs, outputs)):
            op = _check_node(program, check, node, inputs, outputs)
        elif like := sound.get(kind):
            program.operators.append(op := like.repeated(check, node, inputs, outputs))
            if check.findings:
                program.faulty.add(op)
        elif (op := _check_node(program, check, node, inputs, outputs)) and not (op.doomed or node in check.beyond_8k):
            sound[kind] = op
        if op and not op.folded:
            yield op


def _without_constants(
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
            if not like or not _is_ordinary(value) or len(data) < value.nbytes:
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


def _lack(name: str, scope: dict[str, Value]) -> str:
    return "written" if name in scope else "declared"


def in_order(nodes: list[Node], ready: set[str], writers: dict[str, Node | None], check: Check) -> Iterator[Node]:
    """The nodes in file order, except that each comes after those that it reads. `ready` names need no writer."""
    started: set[Node] = set()
    for root in nodes:
        if root in started:
            continue
        if ready.issuperset(root.inputs):
            started.add(root)
            ready.update(root.outputs)
            yield root
            continue
        started.add(root)
        stack = [(root, iter(root.inputs))]
        while stack:
            node, unvisited = stack[-1]
            for name in unvisited:
                writer = writers.get(name)
                if writer is None or name in ready:
                    continue
                if writer in started:
                    check.node = node
                    check.error_if(True, "graph.cycle", "its input {!r} depends on its own result", name)
                    continue
                started.add(writer)
                stack.append((writer, iter(writer.inputs)))
                break
            else:
                stack.pop()
                ready.update(node.outputs)
                yield node


def _usable(value: Value) -> bool:
    """Whether operators' rules can be applied to it. If not, `_check_tensor` has a finding that says why."""
    if value.dtype is SHAPE:
        return len(value.shape) == 1 and value.size >= 0
    if value.dtype.element and (not value.shape or value.shape[-1] % BLOCK):
        return False
    return not value.shape or (len(value.shape) <= LEVEL_NONE.max_rank and min(value.shape) >= 1)


def _is_ordinary(value: Value) -> bool:
    """Whether it is so far inside every limit that `_check_tensor` has nothing to find."""
    shape = value.shape
    if value.dtype.element or len(shape) > LEVEL_8K.max_rank or (value.dtype is SHAPE and len(shape) != 1):
        return False
    return not shape or (min(shape) > 0 and math.prod(shape) < _ORDINARY_SIZE)


def _check_tensor(check: Check, value: Value, dynamic: bool = False) -> None:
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


def _check_node(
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
        if not _is_ordinary(value) and not (dynamic and -1 in value.shape):
            _check_tensor(check, value)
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
            _check_tensor(check, value)
        elif value.shape != shape:
            message = "{!r} has shape {}; expected {}"
            check.error_if(True, "output-shape", message, value.name, list(value.shape), list(shape))
    program.operators.append(op)
    if len(check.findings) > before:
        program.faulty.add(op)
    elif check.unknown:
        check.unknown.difference_update(outputs)
    return op


def _check_dynamic_node(
    program: Program, check: Check, node: Node, inputs: list[Value], outputs: list[Value]
) -> Operator | None:
    """Where a shape stays open, only the rules on types, ranks and attributes can be applied."""
    definition = OPERATORS.get(node.op)
    if definition is None or definition.since > check.series:
        return _check_node(program, check, node, inputs, outputs)
    needed = list(inputs)
    if not definition.pure and check.dynamic:
        needed += outputs + _pass_shapes(program, check, node, inputs, outputs)
    if not any(value in check.unknown or (check.dynamic and -1 in value.shape) for value in needed):
        return _check_node(program, check, node, inputs, outputs)
    check.node = node
    for value in outputs:
        _check_tensor(check, value, check.dynamic)
    check.unknown.update(value for value in outputs if value.dtype is SHAPE)
    op = definition(node, inputs, outputs)
    with contextlib.suppress(Abandon):
        taken = [field for field, value in zip(op.declare(check), inputs) if value not in check.constants]
        op.dynamic_operands = tuple(field.name for field in taken if field.constant)
        program.operators.append(op)
    return None


def _pass_shapes(program: Program, check: Check, node: Node, inputs: list[Value], outputs: list[Value]) -> list[Value]:
    """Carry shapes into the blocks that a node calls and out of them, and return those blocks' inputs and outputs."""

    def bind(values: list[Value], sources: list[Value]) -> None:
        for value, source in zip(values, sources):
            if -1 in value.shape and fits(source.shape, value.shape):
                value.shape = source.shape

    fields = OPERATORS[node.op].attribute_fields
    regions = [str(node.attributes.get(field.name)) for field in fields if isinstance(field, Region)]
    edges = []
    for region in regions if check.depth < _DEEPEST_BINDING else ():
        if signature := check.regions.get(region):
            if region in program.pending:
                bind(signature.inputs, inputs[node.op == "COND_IF" :])
                _check_region(program, check, region)
            bind(outputs, signature.outputs if node.op == "COND_IF" else inputs)
            edges += signature.inputs + signature.outputs
    if node.op == "VARIABLE_READ" and (variable := check.variables.get(str(node.attributes.get("name")))):
        bind(outputs, [variable])
    return edges


def _check_nesting(program: Program, check: Check) -> None:
    """Walk the calls between blocks breadth first, so that a block that reaches itself stops at the limit."""
    regions = {program.graph.main.region}
    for depth in range(1, check.level.max_nesting + 2):
        steps = [op for region in sorted(regions) for op in program.routines[region].steps if not op.pure]
        callers = [(op.node, region) for op in steps for region in op.regions]
        if not callers:
            return
        if depth in (LEVEL_8K.max_nesting + 1, check.level.max_nesting + 1):
            for check.node in dict.fromkeys(node for node, _ in callers):
                check.over_limit(Status.ERROR, depth, "max_nesting", "the nesting depth")
        regions = {region for _, region in callers}


def _work(op: Operator) -> int:
    elements = sum(value.size for value in op.outputs)
    if window := getattr(op, "window", None):  # a pool's kernel may be huge although its tensors are tiny
        return elements + window.taps * (elements + 1000) + op.macs
    return elements + op.macs


def _run_constant_steps(program: Program) -> None:
    """Find the REQUIREs that fail in operators whose operands are all constant."""
    known = dict(program.constants)
    for op in program.main.steps:
        constant = op.pure and all(value in known for value in op.operands)
        if constant and op not in program.faulty and _work(op) <= _LARGEST_FOLDED:
            try:
                with np.errstate(all="ignore"):
                    known.update(zip(op.outputs, op.run(Arithmetic(), [known[value] for value in op.operands])))
            except RuleError as error:
                program.findings += error.findings
