"""Walking a graph: the rules on its blocks, the order of their nodes, and binding dynamic shapes."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator
from copy import copy
from dataclasses import replace

from tosakit.checker.nodes import check_like_nodes, check_node, check_tensor, is_ordinary, without_constants
from tosakit.checker.program import Program, Routine
from tosakit.errors import Finding, InputError, Status, Unsupported
from tosakit.graph import Block, Graph, Node, Value, fits
from tosakit.numerics.dtypes import SHAPE
from tosakit.ops import OPERATORS, Operator
from tosakit.ops.checking import Abandon, Check, Signature
from tosakit.ops.fields import Region
from tosakit.target import (
    LEVEL_8K,
    V1_0,
    V1_1,
    Level,
)

_DEEPEST_BINDING = 64  # blocks within blocks that dynamic shapes are followed through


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
        check_node(program, check, Node("VARIABLE", [], [value.name]), [], [value])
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
        elif writers[name] is None and not is_ordinary(scope[name]):
            check.node = Node("", [], [name])
            check_tensor(check, scope[name], check.dynamic)

    defined = scope if writers.keys() >= scope.keys() else {name: scope[name] for name in writers if name in scope}
    find = defined.__getitem__
    ready = set(block.inputs)
    nodes = without_constants(program, check, block.nodes, defined, ready)
    sound: dict[Hashable, Operator] = {}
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
        elif len(nodes) > 1:
            op = check_like_nodes(program, check, sound, node, inputs, outputs)
        else:
            op = check_node(program, check, node, inputs, outputs)
        if op and not op.folded:
            yield op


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


def _check_dynamic_node(
    program: Program, check: Check, node: Node, inputs: list[Value], outputs: list[Value]
) -> Operator | None:
    """Where a shape stays open, only the rules on types, ranks and attributes can be applied."""
    definition = OPERATORS.get(node.op)
    if definition is None or definition.since > check.series:
        return check_node(program, check, node, inputs, outputs)
    needed = list(inputs)
    if not definition.pure and check.dynamic:
        needed += outputs + _pass_shapes(program, check, node, inputs, outputs)
    if not any(value in check.unknown or (check.dynamic and -1 in value.shape) for value in needed):
        return check_node(program, check, node, inputs, outputs)
    check.node = node
    for value in outputs:
        check_tensor(check, value, check.dynamic)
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
