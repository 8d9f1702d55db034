"""A TOSA graph as plain data. Nothing here is checked: `checker` does that."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tosakit.numerics.dtypes import Array, DType, Shape
from tosakit.numerics.packing import Bytes, unpack
from tosakit.target import Version


@dataclass(slots=True, eq=False)
class Value:
    """A tensor, a shape (of type `shape`, with one dimension) or a variable."""

    name: str
    dtype: DType
    shape: Shape
    data: Bytes | None = field(default=None, repr=False)  # packed; means something only for constants and variables
    label: str = field(default="", repr=False)  # a variable's name in the source program

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.byte_size(self.size)

    def stored(self) -> Array:
        """The data in the stored form of its type, without a copy where the layouts agree."""
        return unpack(self.data or b"", self.dtype, self.shape)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


@dataclass(slots=True, eq=False)
class Node:
    """One use of an operator. Inputs and outputs are names of values in the same block."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    location: str = ""


@dataclass(slots=True, eq=False)
class Block:
    """A list of operators with its own scope of names. COND_IF and WHILE_LOOP refer to it by `region`."""

    name: str
    region: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list, repr=False)
    values: list[Value] = field(default_factory=list, repr=False)


@dataclass(slots=True, eq=False)
class Graph:
    version: Version
    blocks: list[Block]  # the main block first
    variables: list[Value] = field(default_factory=list)

    @property
    def main(self) -> Block:
        return self.blocks[0]


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.uses = dict.fromkeys(taken, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.uses:
            self.uses[wanted] += 1
            name = f"{wanted}_{self.uses[wanted]}"
        self.uses[name] = 0
        return name
