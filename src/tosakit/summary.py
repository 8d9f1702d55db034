"""What a graph is made of, what it costs, and what a device needs to run it."""

from collections import Counter
from typing import Any

from tosakit.checker import analyse, report
from tosakit.graph import Graph, Node, Value
from tosakit.numerics.dtypes import SHAPE
from tosakit.runtime.stepwise import peak_bytes
from tosakit.target import EXTENSIONS, LEVEL_NONE, PROFILES


def summarize(graph: Graph) -> dict[str, Any]:
    """Plain data, fit for JSON. Each block counts once, however often it runs."""
    program = analyse(graph, LEVEL_NONE)
    needs = report(program, frozenset(PROFILES), frozenset(EXTENSIONS))
    operators = Counter(node.op for block in graph.blocks for node in block.nodes)
    uncounted = needs.findings or needs.dynamic
    return {
        "version": str(graph.version),
        "status": needs.status.name,
        "inputs": list(map(_describe, program.main.inputs)),
        "outputs": list(map(_describe, program.main.outputs)),
        "variables": list(map(_describe, graph.variables)),
        "operators": dict(operators.most_common()),
        "dynamic": needs.dynamic,
        "macs": 0 if uncounted else sum(op.macs for op in program.operators),
        "weight_bytes": sum(value.nbytes for value in program.constants if value.dtype is not SHAPE),
        "peak_bytes": 0 if uncounted else peak_bytes(program),
        "profiles": needs.profiles,
        "extensions": needs.extensions,
        "level": needs.level,
        "causes": {feature: _by_operator(nodes) for feature, nodes in needs.causes.items()},
    }


def _describe(value: Value) -> dict[str, Any]:
    return {"name": value.name, "type": value.dtype.name, "shape": list(value.shape)}


def _by_operator(nodes: list[Node]) -> dict[str, list[str]]:
    tensors: dict[str, list[str]] = {}
    for node in nodes:
        tensors.setdefault(node.op or "input", []).append(
            node.outputs[0] if node.outputs else node.attributes.get("name", "")
        )
    return dict(sorted(tensors.items(), key=lambda item: (item[0].startswith("CONST"), -len(item[1]))))
