"""What checking a graph yields for the runtime."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tosakit.errors import Finding
from tosakit.graph import Block, Graph, Node, Value
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator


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
