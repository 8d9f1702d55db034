"""A TFLite file as plain data, with every index checked."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tosakit.errors import FormatError, Unsupported
from tosakit.formats import flatbuffer_reader
from tosakit.formats.flatbuffer import Document, Scalar
from tosakit.frontends.tflite import schema
from tosakit.layers.tensor import Quant, Tensor, Type, affordable, constant, held
from tosakit.numerics.dtypes import I32, I64, Array

Item = TypeVar("Item")

# TOSA 1.0 has no int64 arithmetic and no complex numbers; the latter get a last axis of 2.
_HELD_AS = {"int4": "int8", "int64": "int32", "complex64": "float32"}
_HELD_AS |= {name: name for name in ("float32", "float16", "int32", "int16", "int8", "uint8", "bool")}


def _item(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise FormatError(f"it is damaged: it refers to {what} {index}, but has {len(items)}")
    return items[index]


class TensorInfo:
    def __init__(self, fields: Document, index: int, data: Any) -> None:
        self.fields, self.data = fields, data
        self.name: str = fields.get("name") or f"tensor_{index}"
        self.shape = tuple(fields.get("shape", ()))
        self.type = str(fields.get("type", "float32"))
        self.is_variable: bool = fields.get("is_variable", False)
        quantization = fields.get("quantization", {})
        self.quant = None
        if any(scales := quantization.get("scale", ())) and self.type in ("int4", "int8", "uint8", "int16", "int32"):
            axis = quantization.get("axis", 0) if len(self.shape) > 1 else 0
            zeros = quantization.get("zero_point") or [0]
            scale, zero = (
                np.float32(scales if len(scales) > 1 else scales[0]),
                zeros if len(set(zeros)) > 1 else zeros[0],
            )
            self.quant = Quant(_HELD_AS[self.type], scale, zero, axis)

    @property
    def signature(self) -> tuple[int, ...]:
        given = self.fields.get("signature", ())
        free = [size == -1 for size in given] if len(given) == len(self.shape) else [False] * len(self.shape)
        return tuple(-1 if is_free else size for is_free, size in zip(free, self.shape)) + self.parts

    @property
    def parts(self) -> tuple[int, ...]:
        return (2,) * (self.type == "complex64")

    @property
    def kind(self) -> Type:
        if self.type not in _HELD_AS:
            raise Unsupported(f"the tensor {self.name!r} is {self.type}")
        if self.fields.get("quantization", {}).get("details_type") or self.fields.get("external"):
            raise Unsupported(f"the tensor {self.name!r} has blockwise or custom quantization, or is in another file")
        return self.quant or _HELD_AS[self.type]

    @property
    def is_constant(self) -> bool:
        return not self.is_variable and (len(self.data) > 0 or 0 in self.shape)

    def constant(self) -> Tensor:
        kind, count = self.kind, math.prod(self.shape)
        if self.type == "int4":
            pairs = np.frombuffer(self.data, np.int8)
            values = np.stack([pairs << 4, pairs], 1).ravel() >> 4
        else:
            dtype = np.dtype("u1" if self.type == "bool" else self.type)
            values = np.frombuffer(self.data, dtype, len(self.data) // dtype.itemsize)
        if "sparsity" in self.fields:
            values = _densified(values, self.shape, self.fields["sparsity"])
        if values.size < count:
            raise FormatError(f"it is damaged: {self.name!r} has {values.size} elements for the shape {self.shape}")
        values = values[:count].reshape(self.shape)
        if self.type == "int64" and count and not I32.min <= values.min() <= values.max() <= I32.max:
            return held(values, I64, self.name)
        if self.parts:
            values = np.stack([values.real, values.imag], -1)
        return constant(values != 0 if self.type == "bool" else values, kind, self.name)


def _densified(values: Array, shape: Sequence[int], sparsity: Document) -> Array:
    """Each level of the traversal is dense, or lists its indices for each position of the levels above."""
    order, block_map, levels = sparsity["order"], sparsity.get("block_map", []), sparsity["levels"]
    blocks = [levels[order.index(len(shape) + i)]["size"] for i in range(len(block_map))]
    coordinates = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.get("sparse"):
            counts, own = np.diff(level["segments"]["values"]), np.array(level["indices"].get("values", []), np.int64)
            affordable(int(counts.sum()))
        else:
            affordable(len(coordinates) * level["size"])
            counts, own = level["size"], np.tile(np.arange(level["size"]), len(coordinates))
        coordinates = np.column_stack([np.repeat(coordinates, counts, 0), own])
    axes = list(coordinates.T[np.argsort(order)])
    for axis, block, inner in zip(block_map, blocks, axes[len(shape) :]):
        axes[axis] = axes[axis] * block + inner
    affordable(math.prod(shape))
    dense = np.zeros(shape, values.dtype)
    dense[tuple(axes[: len(shape)])] = values[: len(coordinates)]
    return dense.ravel()


class Options(dict[str, Any]):
    """An operator's options. If the file has none, LiteRT takes them all for zero."""

    def __missing__(self, name: str) -> Any:
        return "none" if name == "activation" else 0


class Operator(NamedTuple):
    name: str
    inputs: list[TensorInfo | None]
    outputs: list[TensorInfo]
    intermediates: list[TensorInfo]
    options: Options


class Subgraph(NamedTuple):
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: list[Operator]


def read(data: bytes) -> list[Subgraph]:
    model = flatbuffer_reader.read(data, schema.MODEL)
    if model.get("version") != 3:
        raise Unsupported(f"the TFLite file has schema version {model.get('version', 0)}; tosakit reads version 3")
    names = list(map(_operator_name, model.get("codes", [])))
    buffers = [_contents(buffer, data) for buffer in model.get("buffers") or [{}]]
    subgraphs = [_subgraph(fields, names, buffers) for fields in model.get("subgraphs", [])]
    _item(subgraphs, 0, "subgraph")
    return subgraphs


def _operator_name(code: Document) -> str:
    number = max(code.get("code", 0), code.get("old_code", 0))
    name = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"number {number}"
    return f"CUSTOM {code.get('custom', '')!r}" if name == "CUSTOM" else name


def _contents(buffer: Document, data: bytes) -> Any:
    if (start := buffer.get("offset", 0)) > 1:  # large models keep their buffers after the flatbuffer
        return memoryview(data)[start : start + buffer.get("size", 0)]
    return buffer.get("data", b"")


def _subgraph(fields: Document, names: list[str], buffers: list[Any]) -> Subgraph:
    tensors = [
        TensorInfo(tensor, index, _item(buffers, tensor.get("buffer", 0), "buffer"))
        for index, tensor in enumerate(fields.get("tensors", []))
    ]

    def listed(owner: Document, field: str) -> list[TensorInfo]:
        return [_item(tensors, index, "tensor") for index in owner.get(field, [])]

    operators = []
    for operator in fields.get("operators", []):
        table = schema.OPTIONS.get(int(operator.get("options_type", 0)), {}) if "options" in operator else {}
        options = Options({name: kind.default for name, kind in table.items() if isinstance(kind, Scalar)})
        options.update(operator.get("options", {}))
        inputs = [None if index == -1 else _item(tensors, index, "tensor") for index in operator.get("inputs", [])]
        name = _item(names, operator.get("code", 0), "operator code")
        operators.append(
            Operator(name, inputs, listed(operator, "outputs"), listed(operator, "intermediates"), options)
        )
    return Subgraph(listed(fields, "inputs"), listed(fields, "outputs"), operators)
