"""Whole graphs: constants, control flow, variables and CUSTOM."""

import math

from oracle.numbers import from_bytes, require
from oracle.tensor import OPERATORS, Tensor


def _constant(value):
    dtype = str(value.dtype)
    return Tensor(dtype, tuple(value.shape), from_bytes(bytes(value.data or b""), dtype, math.prod(value.shape)))


class Machine:
    """Runs a valid graph, and keeps its variables. `custom` maps (domain, name) to `f(tensors, attribute bytes)`."""

    def __init__(self, graph, custom=None):
        self.main = graph.blocks[0]
        self.regions = {block.region: block for block in graph.blocks}
        self.variables = {value.name: _constant(value) for value in graph.variables if value.data}
        self.custom = custom or {}

    def run(self, inputs):
        """Tensors by name, to tensors by name."""
        return dict(zip(self.main.outputs, self._call(self.main.region, [inputs[name] for name in self.main.inputs])))

    def _call(self, region, arguments):
        block = self.regions[region]
        declared = {value.name: value for value in block.values}
        known = dict(zip(block.inputs, arguments, strict=True))
        for node in block.nodes:
            inputs, outputs = [known[name] for name in node.inputs], [declared[name] for name in node.outputs]
            results = self._step(node.op, inputs, outputs, node.attributes)
            known.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
        return [known[name] for name in block.outputs]

    def _step(self, op, inputs, outputs, attributes):
        match op:
            case "CONST" | "CONST_SHAPE":
                return _constant(outputs[0])
            case "COND_IF":
                return self._call(attributes["then_graph" if inputs[0].only else "else_graph"], inputs[1:])
            case "WHILE_LOOP":
                while self._call(attributes["cond_graph"], inputs)[0].only:
                    inputs = self._call(attributes["body_graph"], inputs)
                return inputs
            case "VARIABLE_READ":
                require(attributes["name"] in self.variables, "variable read before it has a value")
                return self.variables[attributes["name"]]
            case "VARIABLE_WRITE":
                self.variables[attributes["name"]] = inputs[0]
                return []
            case "CUSTOM":
                function = self.custom[attributes["domain_name"], attributes["operator_name"]]
                return function(inputs, bytes(attributes["implementation_attrs"]))
        return OPERATORS[op](str(outputs[0].dtype) if outputs else "", *inputs, **attributes)
