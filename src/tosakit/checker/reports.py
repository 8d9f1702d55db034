"""What a graph needs of a device, and all that is wrong with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tosakit.checker.blocks import analyse
from tosakit.checker.program import Program
from tosakit.errors import Finding, RuleError, Status, status_of
from tosakit.graph import Graph, Node
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.ops.checking import Check
from tosakit.target import (
    EXTENSIONS,
    LEVEL_8K,
    PROFILES,
    features_named,
    level_named,
)

_LARGEST_FOLDED = 1 << 24  # elements or MACs; larger constant work is left to the run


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


def _run_constant_steps(program: Program) -> None:
    """Find the REQUIREs that fail in operators whose operands are all constant."""
    known = dict(program.constants)
    for op in program.main.steps:
        constant = op.pure and all(value in known for value in op.operands)
        if constant and op not in program.faulty and op.work <= _LARGEST_FOLDED:
            try:
                with np.errstate(all="ignore"):
                    known.update(zip(op.outputs, op.run(Arithmetic(), [known[value] for value in op.operands])))
            except RuleError as error:
                program.findings += error.findings
