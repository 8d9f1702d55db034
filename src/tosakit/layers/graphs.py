"""A graph's edges and state, whole graphs from layers, and whether a target can run them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosakit.builder import Builder
from tosakit.checker import check
from tosakit.errors import InputError, RuleError, TosaError
from tosakit.graph import Graph, Value
from tosakit.layers.movement import join, unstack
from tosakit.layers.scaling import emit_rescale
from tosakit.layers.tensor import Tensor, Type, constant, held_as, is_unsigned
from tosakit.layers.tidying import simplify
from tosakit.numerics.dtypes import BOOL, I8, I32

Layer = Callable[..., Tensor | Sequence[Tensor]]
Inputs = Mapping[str, tuple[Sequence[int], Type]]


def wrap(builder: Builder, value: Value, kind: Type | None = None) -> Tensor:
    """A tensor that the builder made, for layers to use. The inverse of `Tensor.value`."""
    return Tensor(value, value.dtype, builder).typed(kind or value.dtype)


def input(builder: Builder, name: str, shape: Sequence[int], kind: Type) -> Tensor:
    value = builder.input(name, shape, held_as(kind))
    if not is_unsigned(kind):
        return wrap(builder, value, kind)
    value.unsigned = "bits"
    return emit_rescale(wrap(builder, value), 1 << 30, 30, kind, (-128, 0), input_unsigned=True)


def result_value(builder: Builder, x: Tensor, taken: Iterable[str]) -> Value:
    """A tensor of the graph that can be an output of the current block, and is none of `taken`."""
    value = x.value(builder)
    return builder.identity(value) if x.is_constant or value.name in (*builder.block.inputs, *taken) else value


def output(builder: Builder, x: Tensor, name: str | None = None) -> Value:
    if x.unsigned:
        x = emit_rescale(wrap(builder, x.value(builder)), 1 << 30, 30, I8, (0, -128), output_unsigned=True)
        x.value(builder).unsigned = "bits"
    return builder.output(result_value(builder, x, builder.block.outputs), name)


class Variable:
    """State that outlasts a run. TOSA's variables are int8 or float, so a wider integer is kept as its bytes."""

    def __init__(self, builder: Builder, name: str, shape: Sequence[int], kind: Type, initial: Any = None) -> None:
        self.builder, self.shape, self.kind, self.dtype = builder, tuple(shape), kind, held_as(kind)
        first = None if initial is None else self._stored(constant(initial, kind))
        self.bytes = self.dtype.bits // 8 if self.dtype.is_int else 1
        stored_shape = self.shape if self.bytes == 1 else (self.bytes, int(np.prod(self.shape)))
        stored_type = self.dtype if self.dtype.is_float else I8
        self.value = builder.variable(name, stored_shape, stored_type, None if first is None else first.data)
        self.value.label = name

    def _stored(self, x: Tensor) -> Tensor:
        if x.dtype.is_float or x.dtype.bits == 8:
            return x.to(I8) if x.dtype is BOOL else x
        return join([(x.reshape(1, -1) >> shift).to(I8) for shift in range(x.dtype.bits - 8, -1, -8)], 0)

    def read(self) -> Tensor:
        stored = wrap(self.builder, self.builder.variable_read(self.value))
        if self.bytes > 1:
            stored, *lower = unstack(stored.to(I32))
            for byte in lower:
                stored = stored << 8 | byte & 255
        return stored.to(self.dtype).reshape(*self.shape).typed(self.kind)

    def write(self, x: Tensor) -> None:
        if (x.shape, x.dtype) != (self.shape, self.dtype):
            raise InputError(f"variable {self.value.name!r} is {self.dtype} {list(self.shape)}; it cannot take {x}")
        self.builder.variable_write(self.value, self._stored(x).value(self.builder))


def build(layer: Layer, inputs: Inputs, outputs: Sequence[str] | None = None, block: str = "main") -> Graph:
    """The graph of `layer`, which is called with a tensor for each of `inputs`: name to (shape, type)."""
    builder = Builder()
    builder.block.name = block
    tensors = [input(builder, name, *declared) for name, declared in inputs.items()]
    results = layer(*tensors)
    results = [results] if isinstance(results, Tensor) else results
    if outputs is not None and len(outputs) != len(results):
        raise InputError(f"the layer has {len(results)} outputs, but {len(outputs)} names were given")
    for index, result in enumerate(results):
        output(builder, result, f"output{index}" if outputs is None else outputs[index])
    simplify(builder.graph, [x.value(builder) for x in tensors])
    return builder.graph


class Support(NamedTuple):
    """True if there are no reasons against."""

    reasons: list[str]

    def __bool__(self) -> bool:
        return not self.reasons


def supports(
    layer: Layer, inputs: Inputs, profiles: Iterable[str] | None = None, extensions: Iterable[str] | None = None,
    level: str = "8k",
) -> Support:  # fmt: skip
    """Whether `build(layer, inputs)` is legal for a target. By default every profile and extension is allowed."""
    try:
        graph = build(layer, inputs)
    except TosaError as error:
        return Support(list(map(str, error.findings if isinstance(error, RuleError) else [error])))
    return Support(list(map(str, check(graph, level, profiles, extensions).findings)))
