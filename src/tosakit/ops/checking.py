"""Where operators report the rules that a graph breaks before it runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tosakit.errors import Finding, Status
from tosakit.graph import Node, Value
from tosakit.numerics.dtypes import BLOCK, Array, DType, Shape
from tosakit.target import LEVEL_8K, LEVEL_NONE, Level, Version

if TYPE_CHECKING:
    from tosakit.ops.base import Operator


class Abandon(Exception):
    """The operator is too broken for its remaining rules to make sense."""


class Signature(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]


def finding_at(node: Node, status: Status, rule: str, message: str, hint: str = "") -> Finding:
    """A finding about a node. A rule id without a dot is one of the node's operator."""
    tensor = node.outputs[0] if node.outputs else str(node.attributes.get("name", ""))
    rule = rule if "." in rule else f"{node.op}.{rule}"
    return Finding(status, rule, message, node.op, tensor, node.location, hint)


class Check:
    """Collects findings about `node`, and knows what lies outside it."""

    node: Node

    def __init__(
        self, version: Version, level: Level, regions: Mapping[str, Signature], variables: Mapping[str, Value]
    ) -> None:
        self.version, self.series = version, version.series
        self.level = level
        self.regions = regions
        self.variables = variables
        self.constants: dict[Value, Array] = {}
        self.findings: list[Finding] = []
        self.beyond_8k: dict[Node, list[str]] = {}
        self.unknown: set[Value] = set()  # shape values that a dynamic dimension or a fault leaves open
        self.dynamic = False  # whether a dimension of -1 is one to be worked out
        self.calls = False  # whether any operator calls a block
        self.depth = 0  # of the blocks being checked
        self.always_runs = True  # a REQUIRE in a branch counts only if the branch is taken

    def error_if(self, broken: object, rule: str, message: str, *values: object) -> None:
        if broken:
            self.findings.append(finding_at(self.node, Status.ERROR, rule, message.format(*values)))

    def stop_if(self, broken: object, rule: str, message: str, *values: object) -> None:
        if broken:
            self.error_if(True, rule, message, *values)
            raise Abandon

    def require(self, op: "Operator", holds: object, rule: str, message: str, *values: object) -> None:
        if not holds:
            op.doomed = finding_at(self.node, Status.UNPREDICTABLE, rule, message.format(*values))
            if self.always_runs:
                self.findings.append(op.doomed)

    def whole_blocks(self, name: str, dtype: DType, shape: Shape) -> bool:
        """Whether a tensor of a block-scaled type can have this shape."""
        broken = not shape or (shape[-1] % BLOCK and shape[-1] != -1)
        message = "{!r} is {} {}; its last dimension must be a multiple of {}"
        self.error_if(broken, "graph.block-shape", message, name, dtype, list(shape), BLOCK)
        return not broken

    def limit(self, value: int, limit: str, what: str, *values: object) -> None:
        """A LEVEL_CHECK that `value` is at most the level's `limit`."""
        if value > getattr(LEVEL_8K, limit):
            self.over_limit(Status.UNPREDICTABLE, value, limit, what.format(*values))

    def over_limit(self, status: Status, value: int, limit: str, what: str, prefix: str = "") -> None:
        """Record a value that is past level 8K, as a finding if it is past the chosen level too."""
        self.beyond_8k.setdefault(self.node, []).append(f"{what} is {value}")
        if value > (most := getattr(self.level, limit)):
            message = f"{what} is {value}, above {limit.upper()} = {most} of level {self.level.name}"
            liftable = value <= getattr(LEVEL_NONE, limit)
            hint = '--level none (level="none" in Python) lifts this limit' if liftable else ""
            rule = f"{prefix}level-{limit[4:].replace('_', '-')}"
            self.findings.append(finding_at(self.node, status, rule, message, hint))
