"""Makes the data that an entry of Arm's `meta.data_gen` describes.

DOT_PRODUCT and FIXED_DATA have Arm's bits. The other generators give the same kind of data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tosakit.checker import analyse
from tosakit.conformance import values
from tosakit.conformance.dot_data import SETS, dot_data
from tosakit.conformance.legal_data import float_terms, mend
from tosakit.errors import FormatError, InputError, Unsupported
from tosakit.graph import Graph
from tosakit.numerics import blocks
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BLOCK, BLOCK_SCALED, FP8UE8M0, FP32, Array, DType, Shape, dtype_named
from tosakit.runtime.inputs import accept
from tosakit.target import LEVEL_8K, LEVEL_NONE


class Entry(NamedTuple):
    dtype: DType
    shape: Shape
    op: str
    position: int
    unsigned: bool
    info: dict[str, Any]

    @property
    def rng(self) -> values.Generator:
        return np.random.default_rng([int(self.info.get("rng_seed", 0)) % 2**64, self.position])

    def cycled(self, choices: Array, start: int = 0) -> Array:
        return np.resize(np.roll(choices, -start), self.shape)


def _pseudo_random(entry: Entry) -> Array:
    dtype, rng = entry.dtype, entry.rng
    if dtype.element:
        return values.stored(_pseudo_random(entry._replace(dtype=FP32)), dtype)
    low, high = values.span(dtype)
    if "range" in entry.info:
        low, high = (float(end) if dtype.is_float or "." in str(end) else int(end) for end in entry.info["range"])
    if not low <= high:
        raise ValueError(f"the range {low} to {high} is empty")
    if entry.op == "SCATTER" and entry.position == 1:  # no index may repeat
        rows = [rng.choice(high - low + 1, entry.shape[1], replace=False) for _ in range(entry.shape[0])]
        return values.stored(np.add(rows, low), dtype)
    if entry.op == "REDUCE_PRODUCT" and low == -high and high > 1:  # the range keeps off overflow, but not underflow
        signs, powers = rng.uniform(-0.8, 0.8, (2, *entry.shape))
        return values.stored(np.copysign(high**powers, signs), dtype)
    if entry.unsigned:
        return values.stored(rng.integers(low, high, entry.shape, endpoint=True), dtype)
    data = values.uniform(rng, dtype, entry.shape, max(low, 0) if dtype is FP8UE8M0 else low, high)
    return values.stored(np.rint(widen(data, dtype)), dtype) if entry.info.get("round") else data


def _dot_product(entry: Entry) -> Array:
    info = entry.info
    if entry.op.endswith("BLOCK_SCALED") and not entry.dtype.element:  # elements and scales are operands in turn
        if entry.position == 4:
            return _dot_product(entry._replace(op="", position=2))
        position, is_scale = divmod(entry.position, 2)
        element = dtype_named(info["other_data_type"]) if is_scale else entry.dtype
        shape = (*entry.shape[:-1], entry.shape[-1] * BLOCK) if is_scale else entry.shape
        plain = {key: value for key, value in info.items() if key != "other_data_type"}
        whole = entry._replace(dtype=BLOCK_SCALED[element], shape=shape, position=position, info=plain)
        return blocks.split(_dot_product(whole))[is_scale]
    if info["s"] not in SETS or info["ks"] < 1 or not entry.dtype.is_float or entry.position > 2:
        raise ValueError(f"there is no set {info['s']} for operand {entry.position} with {info['ks']} terms")
    other = dtype_named(info["other_data_type"]) if "other_data_type" in info else None
    kernel = [max(int(taps), 1) for taps in info.get("kernel", ())]
    return dot_data(
        info["s"], entry.op, entry.position, entry.shape, entry.dtype, dtype_named(info["out_type"]), int(info["ks"]),
        kernel, info.get("axis", 0), other,
    )  # fmt: skip


def _fixed_data(entry: Entry) -> Array:
    data = np.array(entry.info["data"], np.float64 if entry.dtype.is_float else np.int64)
    return values.stored(np.resize(data, entry.shape) if data.size == 1 else data.reshape(entry.shape), entry.dtype)


def _full_range(entry: Entry) -> Array:
    if entry.dtype.bits > 16:
        raise ValueError(f"{entry.dtype} has too many values to sweep")
    return entry.cycled(values.sweep(entry.dtype), int(entry.info.get("start_val", 0)))


def _special(entry: Entry) -> Array:
    """The default set is the type's edges. `suited` adapts them to the operator."""
    dtype, kind = entry.dtype, entry.info.get("special_test_set", "DEFAULT")
    low, high = values.span(dtype)
    first_and_rest = {
        "ALL_ZEROES": (0, 0), "ALL_MAX_VALUES": (high, high), "ALL_LOWEST_VALUES": (low, low),
        "FIRST_MAX_THEN_ZEROES": (high, 0), "FIRST_MAX_THEN_MINUS_ONES": (high, -1),
        "FIRST_LOWEST_THEN_ZEROES": (low, 0), "FIRST_LOWEST_THEN_PLUS_ONES": (low, 1),
    }  # fmt: skip
    if kind in first_and_rest:
        data = np.full(entry.shape, first_and_rest[kind][1], np.float64 if dtype.is_float else np.int64)
        data.flat[0] = first_and_rest[kind][0]
        return values.stored(data, dtype)
    if kind == "ALL_SMALL_VALUES":
        return values.whole(entry.rng, dtype, entry.shape, -2, 2)
    edges, rng = values.edges(dtype), entry.rng
    if kind == "CAST_FP_TO_INT":
        return entry.cycled(edges[~np.isnan(widen(edges, dtype))])
    if kind != "DEFAULT":
        raise Unsupported(f"tosakit lacks the special test set {kind!r}")
    return entry.cycled(np.concatenate([rng.permutation(edges) for _ in edges]))


_GENERATORS: dict[str, Callable[[Entry], Array]] = {
    "PSEUDO_RANDOM": _pseudo_random,
    "DOT_PRODUCT": _dot_product,
    "FIXED_DATA": _fixed_data,
    "FULL_RANGE": _full_range,
    "SPECIAL": _special,
}


def described(fields: Any) -> Array:
    """The stored array for one tensor's entry."""
    try:
        generator, shape = fields["generator"], tuple(fields["shape"])
        if generator not in _GENERATORS:
            raise Unsupported(f"tosakit lacks the generator {generator!r}; it has {', '.join(_GENERATORS)}")
        if not all(isinstance(size, int) and size > 0 for size in shape):
            raise ValueError(f"the shape is {list(shape)}")
        if math.prod(shape) >> LEVEL_8K.max_log2_size:
            raise Unsupported(f"the shape {list(shape)} has 2^{LEVEL_8K.max_log2_size} elements or more")
        name = fields.get("block_scaled_type", fields["data_type"])
        entry = Entry(
            dtype_named(name.removeprefix("U")), shape, fields["op"], int(fields["input_pos"]),
            bool(fields.get("unsigned_data")) or name.startswith("U"), fields.get(f"{generator.lower()}_info", {}),
        )  # fmt: skip
        with np.errstate(all="ignore"):
            if entry.dtype.element and generator in ("SPECIAL", "FULL_RANGE"):
                elements = _GENERATORS[generator](entry._replace(dtype=entry.dtype.element))
                return values.in_blocks(entry.rng, elements, 4)
            return np.asarray(_GENERATORS[generator](entry))
    except KeyError as error:
        raise FormatError(f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, InputError) as error:
        raise FormatError(f"it describes no data: {error}") from None


def is_edges(fields: dict[str, Any]) -> bool:
    kind = fields["generator"]
    return kind == "FULL_RANGE" or (
        kind == "SPECIAL" and fields.get("special_info", {}).get("special_test_set", "DEFAULT") == "DEFAULT"
    )


def suited(graph: Graph, inputs: dict[str, Array], names: list[str]) -> dict[str, Array]:
    """Those inputs again, without the values that their operator forbids, or that its accuracy rule cannot judge."""
    program = analyse(graph, LEVEL_NONE)
    if program.findings or len(program.main.steps) != 1:
        return {}
    (op,) = program.main.steps
    data = program.constants | {
        value: accept(inputs[value.name], value, "input", unsigned=True)
        for value in program.main.inputs
        if value.name in inputs
    }
    if not data.keys() >= set(op.operands):
        return {}
    rng, free = np.random.default_rng(0), [value for value in op.operands if value.name in names]
    sums = not op.elementwise and not op.accuracy.exact and not op.name.startswith("CAST")
    for value in free:
        if value.dtype.is_float and sums and value.dtype is not FP8UE8M0:
            data[value] = float_terms(rng, op, value, special=value is op.operands[0])
    mend(op, data, rng, [value for value in op.operands if value not in free])
    return {value.name: data[value] for value in free}
