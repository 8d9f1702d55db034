"""Matching what the caller gives to a graph's inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tosakit.checker import Routine
from tosakit.errors import InputError, listing
from tosakit.graph import Value
from tosakit.numerics import blocks, floats
from tosakit.numerics.conversion import as_array, block_parts, check_shape, to_stored, unpacked, widen
from tosakit.numerics.dtypes import BLOCK, BOOL, FP8UE8M0, FP64, Array, Shape
from tosakit.ops.conversion import Cast, Rescale
from tosakit.ops.layout import Concat, Layout

Inputs = Mapping[str, Any] | Sequence[Any] | Array


def read_as_unsigned(routine: Routine) -> set[Value]:
    """The tensors that are only ever read as unsigned, perhaps after being rearranged."""
    unsigned: dict[Value, bool] = {}
    for op in reversed(routine.steps):
        for index, value in enumerate(op.operands):
            if isinstance(op, Layout | Concat) or op.is_view:
                verdict = unsigned.get(op.outputs[0], False)
            elif isinstance(op, Rescale):
                verdict = (op.input_unsigned, False, False, op.input_unsigned, op.output_unsigned)[index]
            else:
                verdict = isinstance(op, Cast) and op.input_unsigned
            unsigned[value] = unsigned.get(value, True) and verdict
    return {value for value, verdict in unsigned.items() if verdict}


def by_position(expected: list[Value], given: Inputs) -> Sequence[Any]:
    if type(given) is list and len(given) == len(expected):
        return given
    names = [value.name for value in expected]
    if isinstance(given, Mapping):
        unknown, missing = [name for name in given if name not in names], [name for name in names if name not in given]
        if unknown or missing:
            problem = (
                f"no input is named {listing(unknown)}" if unknown else f"nothing was given for {listing(missing)}"
            )
            raise InputError(f"{problem}; the graph's inputs are {listing(names)}")
        return [given[name] for name in names]
    arrays = given if isinstance(given, list | tuple) else [given]
    if len(arrays) != len(names):
        raise InputError(f"the graph takes {len(names)} inputs ({listing(names)}), but {len(arrays)} were given")
    return arrays


def accept(given: Any, value: Value, kind: str, *, unsigned: bool = False, precise: bool = False) -> Array:
    """`given` in the form that the runtime holds `value` in."""
    what = f"{kind} {value.name!r}"
    if element := value.dtype.element:
        elements, scales = block_parts(given, what, element, value.shape)
        parts = (elements, replace(value, dtype=element)), (scales, Value(value.name, FP8UE8M0, scales.shape))
        return blocks.joined(*(accept(array, part, kind, precise=precise) for array, part in parts))
    array = as_array(given, what)
    if array.shape != value.shape and array.dtype.kind != "O":
        array = unpacked(array, value.dtype, value.shape)
        check_shape(array.shape, value.shape, what)
    if precise and value.dtype.is_float and array.dtype == FP64.storage:
        return array
    stored = to_stored(array, value.dtype, what, unsigned=unsigned or value.unsigned == "bits")
    return widen(stored, value.dtype) if precise else stored


def shape_of(given: Any, value: Value) -> Shape:
    """The shape of the tensor that `given` holds for an input that may be dynamic."""
    scaled = value.dtype.element and isinstance(given, tuple) and len(given) == 2
    shape = as_array(given[0] if scaled else given, f"input {value.name!r}").shape
    if not shape or value.dtype.bits >= 8 or not value.dtype.is_float:
        return shape
    # The elements may be packed, so their number comes from the declaration or from the scales.
    if value.shape and value.shape[-1] != -1:
        return *shape[:-1], value.shape[-1]
    if isinstance(given, blocks.Elements) and value.dtype.element and given.scales:
        return *shape[:-1], BLOCK * math.prod(given.scales().shape[-1:])
    return (*shape[:-1], BLOCK * math.prod(np.shape(given[1])[-1:])) if scaled else shape


def random_tensor(value: Value, rng: "np.random.Generator") -> Array:
    """Standard normal floats, or integers over the whole range up to 16 bits and from 0 to 127 beyond."""
    dtype = value.dtype
    if -1 in value.shape:
        raise InputError(f"input {value.name!r} has the dynamic shape {list(value.shape)}; give one with --shape")
    if dtype is FP8UE8M0:
        return np.asarray(rng.integers(124, 131, value.shape, np.uint8))
    if dtype.is_float:
        return floats.encode(floats.round_to(rng.standard_normal(value.shape, np.float32), dtype), dtype)
    low, high = (0, 1) if dtype is BOOL else (dtype.min + (dtype.bits < 8), dtype.max) if dtype.bits <= 16 else (0, 127)
    return np.asarray(rng.integers(low, high, value.shape, dtype.storage, endpoint=True))
