"""Positive tests that are small programs: of constants, control flow, variables, and what one operator cannot show."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tosakit.builder import Builder
from tosakit.checker import check
from tosakit.conformance import values
from tosakit.conformance.generator.drafts import Dice, Needs, Recipe, Test
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.variants import rows_of, stem
from tosakit.graph import Graph, Value
from tosakit.numerics.dtypes import BLOCK, BOOL, FP32, I8, I32, SHAPE, Array, DType, Shape
from tosakit.ops import OPERATORS
from tosakit.ops.control import room_for_block
from tosakit.target import LEVEL_8K, PROFILES, Version


def _row_unit(dtype: DType) -> int:
    """Rows hold whole blocks, and Arm's .npy files of fp4 and fp6 hold only rows of whole bytes."""
    return BLOCK if dtype.element else 4 if dtype.is_float and dtype.bits < 8 else 1


class Program(Builder):
    """A builder that draws the data of its inputs and constants. Whatever is built with it must be exact."""

    def __init__(self, version: Version, dtype: DType, dice: Dice) -> None:
        super().__init__(version)
        self.dtype, self.dice = dtype, dice
        self.shape: Shape = (dice.randint(2, 4), dice.randint(3, 9) * _row_unit(dtype))
        self.inputs: dict[str, Array] = {}

    def data(self, shape: Shape | None = None) -> Array:
        rng, dtype = self.dice.arrays, self.dtype
        data = values.whole(rng, dtype.element or dtype, self.shape if shape is None else shape, -15, 15)
        return values.in_blocks(rng, data, 4) if dtype.element else data

    def given(self, data: Any = None, dtype: DType | None = None) -> Value:
        array = self.data() if data is None else data if dtype is None else values.stored(data, dtype)
        value = self.input("input", array.shape, dtype or self.dtype)
        self.inputs[value.name] = array
        return value

    def changed(self, x: Value, y: Value) -> Value:
        """Something else than either, by operators that the type has."""
        if self.dtype is BOOL:
            return self.logical_xor(self.reverse(x, 1), y)
        if self.dtype is I32 or self.dtype.is_float:
            return self.sub(self.reverse(x, 1), y)
        return self.bitwise_xor(self.reverse(x, 1), y)

    def counted(self, times: int, carried: list[Value], body: Callable[..., list[Value]]) -> list[Value]:
        """A loop that runs `times` times. Its counter has the type of the profile."""
        kind = FP32 if self.dtype.is_float else I32
        start = self.const(times, kind) if self.block is not self.graph.main else self.given(times, kind)
        return self.while_loop(
            [start, *carried],
            lambda count, *_: self.greater(count, 0),
            lambda count, *rest: [self.sub(count, 1), *body(*rest)],
        )[1:]


Script = Callable[[Program], list[Value]]


def written(script: Script, version: Version, dtype: DType, dice: Dice) -> Test:
    program = Program(version, dtype, dice)
    results = script(program)
    graph = program.build(*results)
    return Test(graph, program.inputs, {value.name: {"mode": "EXACT"} for value in results})


def constant(p: Program, shape: Shape | None = None, kind: str = "random") -> list[Value]:
    rng, dtype = p.dice.arrays, p.dtype.element or p.dtype
    fixed = {"edges": values.edges, "sweep": values.sweep}.get(kind)
    data = fixed(dtype) if fixed else values.wide(rng, dtype, p.shape if shape is None else shape)
    if p.dtype.element:
        data = values.in_blocks(rng, np.resize(data, (*data.shape[:-1], 8 * BLOCK)), 100)
    return [p.const(data, p.dtype)]


def computed_shape(p: Program, operator: str, length: int = 3) -> list[Value]:
    """The last sizes that a shape operator gives show in the size of a TILE."""
    definition, dice = OPERATORS[operator], p.dice
    attributes = {"axis": dice.randrange(2), "allow_broadcast": length == 3}
    attributes = {field.name: attributes[field.name] for field in definition.attribute_fields}
    larger = [dice.randint(5, 9) for _ in range(length)]
    smaller = [dice.randint(2, 4) for _ in range(length)]
    if operator == "MOD_SHAPE":
        larger = [size * dice.randint(1, 3) + dice.randint(1, size - 1) for size in smaller]
    shapes = {
        "CONCAT_SHAPE": [larger[:1], smaller[1:]],
        "ASSERT_EQUAL_SHAPE": [larger, [1, *larger[1:]] if length == 3 else larger],
        "EXP2_SHAPE": [smaller],
        "DIM": [],
    }.get(operator, [larger, smaller][: sum(field.type is SHAPE for field in definition.input_fields)])
    operands = list(map(p.const_shape, shapes)) or [p.given()]
    operands += [p.const([1], I32), p.const([2], I32)] if operator == "SLICE_SHAPE" else []
    (sizes, *_) = *p.op(operator, operands, None if not definition.output_fields else SHAPE, **attributes), operands[0]
    if sizes.size > 3:
        (sizes,) = p.op("SLICE_SHAPE", [sizes, p.const([sizes.size - 2], I32), p.const([2], I32)], SHAPE)
    return p.op("TILE", [p.given(np.full((1,) * sizes.size, 7), FP32 if p.dtype.is_float else I8), sizes])


def shape_constant(p: Program, rank: int = 2) -> list[Value]:
    dims = [p.dice.randint(1, 3) for _ in range(rank)]
    return [p.reshape(p.given(p.data((int(np.prod(dims)),))), dims)]


def branch(p: Program, taken: bool = True, rank: int = 0) -> list[Value]:
    condition = p.given(np.full((1,) * rank, taken), BOOL)
    return p.cond_if(condition, [p.given(), p.given()], p.changed, lambda x, y: p.changed(y, x))


def _constant_branch(p: Program, taken: bool) -> list[Value]:
    def side() -> list[Value]:
        return [p.const(p.data(), p.dtype), p.const(p.data((5,)), p.dtype)]

    return p.cond_if(p.given(taken, BOOL), [], side, side)


def loop(p: Program, times: int = 2) -> list[Value]:
    """Each pass swaps the tensors, so a device must not update them in place."""
    return p.counted(times, [p.given(), p.given()], lambda x, y: [p.changed(y, x), p.identity(x)])


def _branch_in_loop(p: Program) -> list[Value]:
    def body(flag: Value, x: Value, y: Value) -> list[Value]:
        (z,) = p.cond_if(flag, [x, y], p.changed, lambda x, y: p.reverse(y, 0))
        return [p.logical_not(flag), z, p.identity(x)]

    return p.counted(3, [p.given(True, BOOL), p.given(), p.given()], body)[1:]


def nested(p: Program, operator: str, depth: int) -> list[Value]:
    @room_for_block()
    def inner(depth: int, x: Value) -> list[Value]:
        x = p.reverse(x, depth % 2)
        if not depth:
            return [x]
        if operator == "WHILE_LOOP":
            return p.counted(1, [x], partial(inner, depth - 1))
        return p.cond_if(p.const(True), [x], partial(inner, depth - 1), p.identity)

    return inner(depth, p.given())


def _long_list(p: Program, operator: str, count: int) -> list[Value]:
    def rotated(*parts: Value) -> list[Value]:
        return [p.identity(part) for part in (*parts[1:], parts[0])]

    if operator == "WHILE_LOOP":
        return p.counted(2, [p.given() for _ in range(count - 1)], rotated)
    return p.cond_if(p.given(True, BOOL), [p.given() for _ in range(count)], rotated, lambda *x: rotated(*x[::-1]))


def _variable(p: Program, initial: bool = True) -> Value:
    return p.variable("state", p.shape, p.dtype, p.data() if initial else None)


def initial_value(p: Program) -> list[Value]:
    return [p.changed(p.variable_read(_variable(p)), p.given())]


def write_then_read(p: Program, initial: bool = False) -> list[Value]:
    state = _variable(p, initial)
    p.variable_write(state, p.given())
    return [p.variable_read(state)]


def _update(p: Program) -> list[Value]:
    """The first read keeps the old value, whatever is written later."""
    state = _variable(p)
    before = p.variable_read(state)
    p.variable_write(state, p.changed(before, p.given()))
    return [before, p.variable_read(state)]


def _two_variables(p: Program) -> list[Value]:
    first, second = _variable(p), _variable(p)
    return [p.changed(p.variable_read(first), p.variable_read(second))]


def _update_in_loop(p: Program) -> list[Value]:
    state = _variable(p)

    def body(x: Value) -> list[Value]:
        before = p.variable_read(state)
        p.variable_write(state, p.changed(before, x))
        return [before]

    return [p.changed(p.counted(3, [p.given()], body)[0], p.variable_read(state))]


def _largest(p: Program, bits: int, more: int) -> list[Value]:
    """The largest tensor that has fewer than 2^bits bytes, and `more` elements; only its two ends are kept."""
    size, x = ((1 << bits) - 1) // p.dtype.storage.itemsize + more, p.given(p.data((4,)))
    whole = p.pad(x, [size - 5, 1], 1)
    return [p.slice(whole, [0], [3]), p.slice(whole, [size - 7], [7])]


def _stays_finite(p: Program, target: DType) -> list[Value]:
    """CAST's bound in ULPs lets infinity pass for these values, so a comparison judges them."""
    x = p.given(values.short_of_overflow(p.dtype, target))
    return [p.greater(np.inf, p.abs(p.cast(p.cast(x, target), p.dtype)))]


def _scripts(operator: str, dtype: DType, options: Options) -> Iterator[tuple[str, Script, str]]:
    """Each with its name, and the level that it needs."""
    scripts: dict[str, Script] = {}
    if operator == "CONST":
        shapes = {"rank6": (2, 1, 3, 1, 1, 4)} | ({"rank0": (), "odd": (3, 5)} if _row_unit(dtype) == 1 else {})
        scripts = {name: partial(constant, shape=shape) for name, shape in shapes.items()}
        scripts["edges"] = partial(constant, kind="edges")
        scripts |= {"sweep": partial(constant, kind="sweep")} if dtype.bits <= 16 else {}
    elif operator == "CONST_SHAPE":
        scripts = {f"rank{rank}": partial(shape_constant, rank=rank) for rank in (0, 1, LEVEL_8K.max_rank)}
    elif OPERATORS[operator].folded:
        scripts = {f"random{take}": partial(computed_shape, operator=operator) for take in options.takes(2, 6)}
        for length, level in options.limits("max_shape_len") if operator != "DIM" else ():
            yield f"limit-length-{length}", partial(computed_shape, operator=operator, length=length), level
    elif operator == "CAST" and dtype.is_float and dtype.bits >= 16:
        for source, target in (row.types for row in rows_of(OPERATORS[operator], options.version)):
            if (
                source is dtype
                and target.is_float
                and not target.element
                and len(values.short_of_overflow(source, target))
            ):
                scripts[f"largest-{target}"] = partial(_stays_finite, target=target)
    elif operator == "COND_IF":
        for side, taken in ("then", True), ("else", False):
            scripts |= {f"{side}-rank{rank}": partial(branch, taken=taken, rank=rank) for rank in (0, 2)}
            scripts[f"{side}-constants"] = partial(_constant_branch, taken=taken)
    elif operator == "WHILE_LOOP":
        scripts = {f"times{times}": partial(loop, times=times) for times in (0, 1, 4)} | {"branch": _branch_in_loop}
    elif operator == "VARIABLE":
        scripts = {"initial": initial_value, "two": _two_variables}
    elif operator == "VARIABLE_WRITE":
        scripts = {"first": write_then_read, "over": partial(write_then_read, initial=True)}
    elif operator == "VARIABLE_READ":
        scripts = {"before-and-after": _update, "in-loop": _update_in_loop}
    yield from ((name, script, "") for name, script in scripts.items())
    if operator in ("COND_IF", "WHILE_LOOP") and dtype in (I32, FP32):
        for depth, level in options.limits("max_nesting"):
            yield f"limit-nesting-{depth}", partial(nested, operator=operator, depth=depth), level
        for count, level in options.limits("max_tensor_list_size"):
            yield f"limit-list-{count}", partial(_long_list, operator=operator, count=count), level
    if operator == "PAD" and options.nightly:
        bits = LEVEL_8K.max_log2_size
        yield "limit-size", partial(_largest, bits=bits, more=0), ""
        yield "limit-size-past", partial(_largest, bits=bits, more=1), "none"


def needs_of(graph: Graph, level: str = "") -> Needs:
    report = check(graph, "none")
    profiles = [name for name in PROFILES if name in report.causes] or PROFILES
    return Needs(frozenset(profiles), frozenset(report.extensions), level)


def carried_types(operator: str, version: Version) -> list[DType]:
    """An operator with no types of its own is tried on those of SELECT, which its scripts can all work on."""
    types = [row.types[0] for row in rows_of(OPERATORS[operator], version) if row.types and row.types[0] is not SHAPE]
    if not OPERATORS[operator].pure and not types:
        return [row.types[0] for row in rows_of(OPERATORS["SELECT"], version)]
    return [I32, FP32] if operator == "PAD" else list(dict.fromkeys(types)) or [I8, FP32]


def recipes(operator: str, options: Options) -> Iterator[Recipe]:
    for dtype in carried_types(operator, options.version):
        for name, script, level in _scripts(operator, dtype, options):
            if level in ("", options.level):
                make = partial(written, script, options.version, dtype)
                yield Recipe(f"{stem(operator, [dtype])}_{name}", operator, needs_of(make(Dice(0)).graph, level), make)
