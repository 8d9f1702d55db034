"""A TOSA graph as plain data. Nothing here is checked: `checker` does that."""

import gc
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tosakit.errors import InputError, listing
from tosakit.numerics.conversion import check_shape
from tosakit.numerics.dtypes import Array, DType, Shape
from tosakit.numerics.packing import Bytes, unpack
from tosakit.target import Version


class Unranked(tuple[int, ...]):
    """The shape of a tensor whose rank is dynamic too."""


UNRANKED = Unranked([-1])


def fits(shape: Shape, declared: Shape) -> bool:
    """Whether a shape is one that a dynamic one stands for."""
    alike = len(shape) == len(declared) and all(wanted in (-1, size) for size, wanted in zip(shape, declared))
    return alike or isinstance(declared, Unranked)


@dataclass(slots=True, eq=False)
class Value:
    """A tensor, a shape (of type `shape`, with one dimension) or a variable."""

    name: str
    dtype: DType
    shape: Shape
    data: Bytes | None = field(default=None, repr=False)  # packed; means something only for constants and variables
    label: str = field(default="", repr=False)  # a variable's name in the source program
    # If the source program's tensor is unsigned: whether this one has the same bits, or is lower by half the range.
    unsigned: Literal["", "bits", "shifted"] = field(default="", repr=False)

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


class Family(NamedTuple):
    """The graphs that a model with dynamic input dimensions stands for."""

    signatures: dict[str, Shape]  # of every input, with -1 where any size will do
    member: Callable[[dict[str, Shape]], "Graph"]  # the static graph for a shape of every input


@dataclass(slots=True, eq=False)
class Graph:
    version: Version
    blocks: list[Block]  # the main block first
    variables: list[Value] = field(default_factory=list)
    family: Family | None = field(default=None, repr=False)

    @property
    def main(self) -> Block:
        return self.blocks[0]


def specialize(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The static graph whose inputs have the given shapes. The other inputs keep theirs."""
    declared = {value.name: value.shape for value in graph.main.values}
    chosen = {name: declared.get(name, ()) for name in graph.main.inputs}
    signatures = graph.family.signatures if graph.family else dict(chosen)
    for name, shape in shapes.items():
        if name not in signatures:
            raise InputError(f"no input is named {name!r}; the graph's inputs are {listing(signatures)}")
        chosen[name] = tuple(map(int, shape))
        if -1 in signatures[name] and min(chosen[name], default=1) < 1:
            raise InputError(f"input {name!r} has shape {list(chosen[name])}; each must be at least 1")
        if not fits(chosen[name], signatures[name]):
            check_shape(chosen[name], signatures[name], f"input {name!r}")
    if unbound := [name for name, shape in chosen.items() if -1 in shape]:
        raise InputError(f"input {unbound[0]!r} has the dynamic shape {list(chosen[unbound[0]])}; give its size")
    return graph.family.member(chosen) if graph.family else graph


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


class NoCollections:
    """Reading, checking and planning make many objects and few cycles. Looking for those would outgrow the work."""

    def __enter__(self) -> None:
        self.enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if self.enabled:
            gc.enable()
