"""Whole-graph clean-up: transposes that cancel, and operators whose results nothing reads."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tosakit.graph import Block, Graph, Names, Node, Value
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS

_DEEPEST = 200  # elementwise operators between two transposes


def simplify(graph: Graph, keep: Iterable[Value] = ()) -> set[Value]:
    """Tidies the graph in place. Returns the tensors whose axes are now in another order."""
    names = Names(
        value.name for values in (*(block.values for block in graph.blocks), graph.variables) for value in values
    )
    moved: set[Value] = set()
    kept = [value.name for value in keep]
    for block in graph.blocks:
        _drop_unread(block, kept)
        if any(node.op == "TRANSPOSE" for node in block.nodes):
            moved |= _Transposes(block, names).cancel()
            _drop_unread(block, kept)
    return moved


def _drop_unread(block: Block, keep: list[str]) -> None:
    needed, kept = {*block.inputs, *block.outputs, *keep}, []
    for node in reversed(block.nodes):
        if not needed.isdisjoint(node.outputs) or not OPERATORS[node.op].pure:
            needed.update(node.inputs, node.outputs)
            kept.append(node)
    block.nodes[:] = kept[::-1]
    block.values[:] = [value for value in block.values if value.name in needed]


def _data_inputs(node: Node) -> list[int]:
    return [i for i, field in enumerate(OPERATORS[node.op].input_fields) if not field.constant]


class _Transposes:
    """Moves each TRANSPOSE up through elementwise operators, if there it meets only its inverse and constants."""

    def __init__(self, block: Block, names: Names) -> None:
        self.block, self.names = block, names
        self.values = {value.name: value for value in block.values}
        self.writers = {name: node for node in block.nodes for name in node.outputs}
        self.readers = Counter([*block.outputs, *(name for node in block.nodes for name in node.inputs)])
        self.constants: list[Node] = []

    def cancel(self) -> set[Value]:
        moved: set[Value] = set()
        aliases: dict[str, str] = {}
        for node in self.block.nodes:
            node.inputs = [aliases.get(name, name) for name in node.inputs]
            if node.op != "TRANSPOSE":
                continue
            perms, writer = node.attributes["perms"], self.writers.get(node.inputs[0])
            if writer and writer.op == "TRANSPOSE":
                self.read(node, 0, writer.inputs[0])
                perms = node.attributes["perms"] = [writer.attributes["perms"][axis] for axis in perms]
            if perms != sorted(perms):
                if not (region := self.region(node, perms)):
                    continue
                moved.update(self.reorder(member, region, perms) for member in region)
            node.op, node.attributes = "IDENTITY", {}
            aliases[node.outputs[0]] = node.inputs[0]
            self.readers[node.inputs[0]] += self.readers[node.outputs[0]] - (node.outputs[0] not in self.block.outputs)
        self.block.nodes[:0] = self.constants
        return moved

    def read(self, node: Node, index: int, name: str) -> None:
        old, node.inputs[index] = node.inputs[index], name
        self.readers[name] += 1
        self.readers[old] -= 1
        if not self.readers[old]:  # its writer is dead, and no longer counts as a reader
            self.readers.subtract(self.writers[old].inputs)

    def region(self, last: Node, perms: list[int]) -> set[Node]:
        """The elementwise operators before `last`, if nothing else reads them and all their inputs are free to move."""
        found: set[Node] = set()
        uses, pending = Counter(last.inputs), list(last.inputs)
        while pending:
            node = self.writers.get(pending.pop())
            if node is None or len(found) > _DEEPEST:
                return set()
            if node.op == "TRANSPOSE" and np.argsort(node.attributes["perms"]).tolist() == perms:
                continue
            if node.op != "CONST" and node not in found:
                if not OPERATORS[node.op].elementwise or node.attributes.get("per_channel"):
                    return set()
                found.add(node)
                sources = [node.inputs[i] for i in _data_inputs(node)]
                uses.update(sources)
                pending += sources
        return found if all(uses[node.outputs[0]] == self.readers[node.outputs[0]] for node in found) else set()

    def reorder(self, node: Node, region: set[Node], perms: list[int]) -> Value:
        for index in _data_inputs(node):
            source = self.writers[node.inputs[index]]
            if source.op == "CONST":
                old = self.values[node.inputs[index]]
                data = old.stored().transpose(perms)
                value = Value(self.names.fresh(old.name), old.dtype, data.shape, pack(data, old.dtype))
                self.block.values.append(value)
                self.constants.append(Node("CONST", [], [value.name], {}, source.location))
                self.values[value.name], self.writers[value.name] = value, self.constants[-1]
                self.read(node, index, value.name)
            elif source not in region:
                self.read(node, index, source.inputs[0])
        result = self.values[node.outputs[0]]
        result.shape = tuple(result.shape[axis] for axis in perms)
        return result
