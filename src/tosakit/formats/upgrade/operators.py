"""Operators as they were before TOSA 1.0, rewritten as today's. Old flatbuffers and old MLIR both need this.

Each step looks at what a node has, not at a version: MLIR changed one operator at a time. A node that is already
current, or too broken to rewrite, is left to the checker.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tosakit.errors import FormatError, Unsupported
from tosakit.graph import Block, Names, Node, Value
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BF16, BOOL, FP16, FP32, I8, I16, I32, SHAPE, DType, Shape
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS, Operator, fields
from tosakit.ops.convolution import Convolution

_OLD_NAMES = {"shape": "new_shape"}
_BLIND_TO_SIGN = {"CONST", "RESCALE", "SELECT", "EQUAL", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"}
_BLIND_TO_SIGN |= {f"BITWISE_{name}" for name in ("AND", "OR", "XOR", "NOT")}


class Upgrader:
    """Rewrites one block in place. With `align_ranks`, operands of lower rank broadcast as in NumPy."""

    def __init__(self, block: Block, align_ranks: bool = False) -> None:
        self.block, self.align_ranks = block, align_ranks
        self.values = {value.name: value for value in block.values}
        self.names = Names(self.values)
        self.constants = {name for node in block.nodes if node.op == "CONST" for name in node.outputs}
        self.absorbed: set[str] = set()  # constants that became shapes or attributes
        self.after: list[Node] = []
        self.node = Node("", [], [])

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise FormatError(f"tensor {name!r} is never declared")
        return self.values[name]

    def known(self, node: Node, name: str) -> list[int]:
        value = self.value(name)
        whole = min(value.shape, default=0) >= 0 and len(value.data or b"") >= value.nbytes
        if name not in self.constants or not value.dtype.is_int or not whole:
            raise Unsupported(f"{_title(node)}: {name!r} must be an integer constant for the upgrade to TOSA 1.0")
        self.absorbed.add(name)
        return value.stored().ravel().tolist()

    def run(self) -> None:
        block = self.block
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            self.node, self.after = node, []
            if node.inputs and node.outputs and all(name in self.values for name in node.inputs + node.outputs):
                self._upgrade(node)
            if node.op in OPERATORS and not node.op.startswith("VARIABLE"):
                declared = [field.name for field in OPERATORS[node.op].attribute_fields]
                node.attributes = {name: node.attributes[name] for name in declared if name in node.attributes}
            block.nodes += [node, *reversed(self.after)]
        if self.absorbed:
            unused = self.absorbed - {*block.outputs, *(name for node in block.nodes for name in node.inputs)}
            block.nodes = [node for node in block.nodes if node.op != "CONST" or unused.isdisjoint(node.outputs)]
            block.values = [value for value in block.values if value.name not in unused]

    def _upgrade(self, node: Node) -> None:
        if node.op == "FULLY_CONNECTED":
            self._fully_connected(node)
        if node.op not in OPERATORS:
            return
        definition = OPERATORS[node.op]
        if issubclass(definition, Convolution):
            self._convolution(node)
        if special := getattr(self, f"_upgrade_{node.op.lower()}", None):
            special(node, self.values[node.inputs[0]], self.values[node.outputs[0]])
        if node.op not in _BLIND_TO_SIGN and node.op != "CAST" and not definition.moves_data:
            self._refuse_unsigned(node.inputs + node.outputs)
        if self.align_ranks and definition.elementwise:
            self._align_ranks(node, definition)
        self._operands(node, definition)
        for field in definition.attribute_fields:
            if isinstance(field, fields.NanMode):
                node.attributes.setdefault(field.name, field.default)

    # Additions to the block

    def _declare(self, role: str, dtype: DType, shape: Shape, data: bytes | None = None) -> str:
        value = Value(self.names.fresh(f"{self.node.outputs[0]}_{role}"), dtype, shape, data)
        self.block.values.append(value)
        self.values[value.name] = value
        return value.name

    def _add(self, op: str, inputs: list[str], output: str) -> str:
        self.block.nodes.append(Node(op, inputs, [output], {}, self.node.location))
        return output

    def _packed(self, role: str, numbers: Sequence[Any], dtype: DType, unsigned: bool = False) -> bytes:
        if not all(isinstance(number, int) or (dtype.is_float and isinstance(number, float)) for number in numbers):
            raise FormatError(f"{_title(self.node)}: {role} is {numbers!r:.60}; expected {dtype} values")
        if dtype.is_float:
            with np.errstate(all="ignore"):
                return pack(floats.encode(floats.round_to(np.array(numbers, np.float64), dtype), dtype), dtype)
        for number in numbers:
            if not dtype.min <= number <= (2 * dtype.max + 1 if unsigned else dtype.max):
                raise FormatError(f"{_title(self.node)}: {role} has the value {number}, which {dtype} cannot hold")
        return pack(np.array(numbers, np.int64).astype(dtype.storage), dtype)

    def _const(self, role: str, numbers: Sequence[Any], dtype: DType, unsigned: bool = False, rank: int = 1) -> str:
        shape = (len(numbers),) if rank == 1 else (1,) * rank
        name = self._declare(role, dtype, shape, self._packed(role, numbers, dtype, unsigned))
        return self._add("CONST_SHAPE" if dtype is SHAPE else "CONST", [], name)

    def _reshaped(self, name: str, shape: Shape) -> str:
        output = self._declare("reshaped", self.values[name].dtype, shape)
        return self._add("RESHAPE", [name, self._const("shape", shape, SHAPE)], output)

    def _cast(self, name: str, dtype: DType) -> str:
        return self._add("CAST", [name], self._declare("cast", dtype, self.values[name].shape))

    # Steps that the declarations drive

    def _operands(self, node: Node, definition: type[Operator]) -> None:
        """Attributes that are operands now become constants, and constants that are shapes now become shapes."""
        declared = definition.input_fields
        types = {field.type: self.values[name].dtype for field, name in zip(declared, node.inputs)}
        types.setdefault("Out", self.values[node.outputs[0]].dtype)
        for index, field in enumerate(declared):
            if index < len(node.inputs):
                value = self.values[node.inputs[index]]
                if field.type is SHAPE and value.dtype is not SHAPE:
                    node.inputs[index] = self._const(field.name, self.known(node, value.name), SHAPE)
                elif field.constant and field.dims == ["1"] and not value.shape:
                    node.inputs[index] = self._reshaped(value.name, (1,))
                continue
            dtype = field.type if isinstance(field.type, DType) else types.get(field.type)
            if field.name == "multiplier":
                dtype = I32 if node.attributes.get("scale32") else I16
            if dtype is None or not (field.constant or dtype is SHAPE):
                return
            given = node.attributes.get(_OLD_NAMES.get(field.name, field.name), 0 if field.dims == ["1"] else [])
            unsigned = field.name.endswith("_zp") and bool(node.attributes.get(f"{field.name[:-3]}_unsigned"))
            node.inputs.append(self._const(field.name, given if isinstance(given, list) else [given], dtype, unsigned))

    def _align_ranks(self, node: Node, definition: type[Operator]) -> None:
        rank = len(self.values[node.outputs[0]].shape)
        for index, (field, name) in enumerate(zip(definition.input_fields, node.inputs)):
            shape = self.values[name].shape
            if not field.dims and len(shape) < rank:
                node.inputs[index] = self._reshaped(name, (1,) * (rank - len(shape)) + shape)

    def _refuse_unsigned(self, names: list[str]) -> None:
        for name in names:
            if self.values[name].unsigned:
                raise Unsupported(f"{_title(self.node)}: {name!r} is unsigned; RESCALE it to a signed type")

    # Steps for one operator

    def _fully_connected(self, node: Node) -> None:
        if len(node.inputs) != 3 or any(len(self.values[name].shape) != 2 for name in node.inputs[:2]):
            raise FormatError(f"{_title(node)}: expected an input [N,IC], weights [OC,IC] and a bias")
        output = self.values[node.outputs[0]]
        (rows, depth), (channels, weight_depth) = (self.values[name].shape for name in node.inputs[:2])
        node.inputs[0] = self._reshaped(node.inputs[0], (rows, 1, 1, depth))
        node.inputs[1] = self._reshaped(node.inputs[1], (channels, 1, 1, weight_depth))
        shape = self._const("shape", (rows, channels), SHAPE)
        node.op, node.outputs[0] = "CONV2D", self._declare("conv", output.dtype, (rows, 1, 1, channels))
        node.attributes |= {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
        self.after.append(Node("RESHAPE", [node.outputs[0], shape], [output.name], {}, node.location))

    def _convolution(self, node: Node) -> None:
        result = self.values[node.outputs[0]].dtype
        if len(node.inputs) == 3 and result is FP32:  # 1.0 gives no fp32 result for 16-bit floats; widening is exact
            for index, name in enumerate(node.inputs[:2]):
                if self.values[name].dtype in (FP16, BF16):
                    node.inputs[index] = self._cast(name, FP32)
        node.attributes.setdefault("acc_type", FP32 if result is BF16 else result)

    def _upgrade_avg_pool2d(self, node: Node, source: Value, _: Value) -> None:
        if len(node.inputs) == 1 and node.attributes.get("acc_type") is None:
            node.attributes["acc_type"] = FP32 if source.dtype.is_float else I32

    def _number(self, stem: str, dtype: DType) -> Any:
        """One of a pair of attributes, for floats and for integers. Flatbuffers hold the float as bytes."""
        if not dtype.is_float:
            return self.node.attributes.get(f"{stem}_int", 0)
        given = self.node.attributes.get(f"{stem}_fp", 0.0)
        if not isinstance(given, bytes | memoryview):
            return given
        if 0 < len(given) < 4:
            raise FormatError(f"{_title(self.node)}: {stem}_fp has {len(given)} bytes; expected 4")
        return np.frombuffer(given, "<f4", 1).item() if given else 0.0

    def _upgrade_clamp(self, node: Node, source: Value, _: Value) -> None:
        dtype = source.dtype
        if "min_val" not in node.attributes and "max_val" not in node.attributes:
            for end in ("min", "max"):
                bound = self._number(end, dtype)
                bound = min(max(bound, dtype.min), dtype.max) if dtype.is_int and isinstance(bound, int) else bound
                node.attributes[f"{end}_val"] = self._packed(end, [bound], dtype)

    def _upgrade_pad(self, node: Node, source: Value, _: Value) -> None:
        if len(node.inputs) < 3:
            fill = node.attributes.get("input_zp", self._number("pad_const", source.dtype))
            if len(node.inputs) == 1 and isinstance(padding := node.attributes.get("padding", []), list):
                node.inputs.append(self._const("padding", padding, SHAPE))
            fill = int(bool(fill)) if source.dtype is BOOL else fill
            node.inputs.append(self._const("pad_const", [fill], source.dtype, bool(source.unsigned)))

    def _upgrade_transpose(self, node: Node, *_: Value) -> None:
        if len(node.inputs) == 2:
            node.attributes["perms"] = self.known(node, node.inputs.pop())

    def _upgrade_concat(self, node: Node, source: Value, output: Value) -> None:
        if not source.shape and len(output.shape) == 1:
            node.inputs = [name if self.values[name].shape else self._reshaped(name, (1,)) for name in node.inputs]

    def _upgrade_cast(self, node: Node, source: Value, output: Value) -> None:
        if source.dtype.is_float:
            self._refuse_unsigned([output.name])
        widens = output.dtype.is_float or output.dtype.bits > source.dtype.bits
        if source.unsigned and widens and not node.attributes.get("input_unsigned"):
            if source.dtype not in (I8, I16):
                self._refuse_unsigned([source.name])
            mask = self._const("mask", [2 * source.dtype.max + 1], I32, rank=len(source.shape))
            node.inputs[:1] = [self._cast(source.name, I32), mask]
            if output.dtype is I32:
                node.op = "BITWISE_AND"
            else:
                node.inputs = [self._add("BITWISE_AND", node.inputs, self._declare("unsigned", I32, source.shape))]

    def _upgrade_rescale(self, node: Node, source: Value, output: Value) -> None:
        attributes = node.attributes
        if "rounding_mode" not in attributes and (len(node.inputs) == 1 or "double_round" in attributes):
            attributes["rounding_mode"] = "DOUBLE_ROUND" if attributes.get("double_round") else "SINGLE_ROUND"
        if len(node.inputs) > 3:
            return
        attributes["input_unsigned"] = bool(attributes.get("input_unsigned") or source.unsigned)
        attributes["output_unsigned"] = bool(attributes.get("output_unsigned") or output.unsigned)
        # 1.0 has unsigned types only opposite signed ones of up to 16 bits. Other pairs go through the signed twin.
        narrow = (I8, I16)
        direct = output.dtype in narrow and not attributes["output_unsigned"]
        if attributes["input_unsigned"] and source.dtype in narrow and not direct:
            node.inputs[0] = self._declare("signed", source.dtype, source.shape)
            self.block.nodes.append(self._change_sign("input", source.name, node.inputs[0]))
        if attributes["output_unsigned"] and output.dtype in narrow and source.dtype not in narrow:
            node.outputs[0] = self._declare("signed", output.dtype, output.shape)
            self.after.append(self._change_sign("output", node.outputs[0], output.name))

    def _change_sign(self, side: str, source: str, target: str) -> Node:
        """A RESCALE that moves values by half their range; the node's zero point on that side moves with them."""
        dtype, attributes = self.values[source].dtype, self.node.attributes
        zero_point = self._packed(f"{side}_zp", [attributes.get(f"{side}_zp", 0)], dtype, unsigned=True)
        attributes[f"{side}_zp"] = int.from_bytes(zero_point, "little") + dtype.min
        attributes[f"{side}_unsigned"] = False
        inputs = [source, self._const("multiplier", [1 << 30], I32), self._const("shift", [30], I8)]
        inputs += [self._const(f"{end}_zp", [dtype.min * (end == side)], dtype) for end in ("input", "output")]
        settings = {"scale32": True, "rounding_mode": "SINGLE_ROUND", f"{side}_unsigned": True}
        return Node("RESCALE", inputs, [target], settings, self.node.location)


def _title(node: Node) -> str:
    return f"{node.outputs[0]} ({node.op})"
