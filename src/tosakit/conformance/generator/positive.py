"""Tests of one operator that must give a result: shapes, kinds of data, and the limits of levels."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from tosakit.conformance import values
from tosakit.conformance.dot_data import SETS
from tosakit.conformance.generator.drafts import Dice, Given, Recipe, Test
from tosakit.conformance.generator.filling import is_pointwise
from tosakit.conformance.generator.geometry import first_shape, fitted, unit_of
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.variants import Variant, make, variants_of
from tosakit.numerics.dtypes import Shape
from tosakit.ops import accuracy
from tosakit.target import LEVEL_8K, V1_0

_LARGE = (6_000, 25_000, 90_000)  # elements in the first operand of the large tests
_DEEP = 1031  # terms enough to overflow an accumulator that is too narrow


def recipes(operator: str, options: Options) -> Iterator[Recipe]:
    served: set[str] = set()
    for variants in variants_of(operator, options.version):
        if variants[0].mixed and not options.nightly:
            yield _recipe(variants[0], "random", elements=300)
            continue
        for variant in variants[:1] if variants[0].mixed else variants:
            yield from _on_data(variant, options)
        if variants[0].mixed:
            continue
        yield from _on_shapes(variants, options)
        if options.nightly or not variants[0].needs.profiles <= served:
            yield from _at_limits(variants[0], options)
            served |= variants[0].needs.profiles


def _recipe(variant: Variant, kind: str, level: str = "", **wishes: Any) -> Recipe:
    needs = variant.needs._replace(level=level)
    if wishes.get("dynamic"):
        needs = needs._replace(extensions=needs.extensions | {"EXT-DYNAMIC"})
    name = f"{variant.stem}{variant.label}_{kind}"
    return Recipe(name, variant.definition.name, needs, partial(make, variant, **wishes))


def _on_data(variant: Variant, options: Options) -> Iterator[Recipe]:
    definition, types, recipe = variant.definition, variant.row.types, partial(_recipe, variant)
    source, pointwise = types[0].element or types[0], is_pointwise(definition)
    varying = sum(not field.constant for field in definition.input_fields)
    sums_floats = source.is_float and not pointwise and not definition.float_accuracy.exact
    is_dot = sums_floats and isinstance(definition.float_accuracy, accuracy.DotProduct)
    for take in options.takes(1, 3):
        yield recipe(f"random{take}", elements=300)
        if pointwise:
            count = len(values.edges(source))
            yield recipe(f"edges{take}", data="edges", shape=(count if varying > 1 else 3, count))
            ties = len(values.ties(source, types[1].element or types[1])) if "CAST" in definition.name else 300
            yield recipe(f"ties{take}", data="ties", shape=(max(math.ceil(ties / 10), 1), 10))
        else:
            yield recipe(f"edges{take}", data="edges", elements=300)
            if not definition.moves_data and not sums_floats:
                yield recipe(f"ties{take}", data="ties", elements=300)
        if pointwise and (source.bits > 16 or varying > 1 or options.nightly):
            yield recipe(f"wide{take}", data="wide", elements=600)
    if not pointwise and not definition.moves_data and not sums_floats:
        rank = len(definition.input_fields[0].dims)
        deep = (1, *[2] * (rank - 2), _DEEP) if "MATMUL" in definition.name or hasattr(definition, "weight") else None
        for end in ("low", "high"):
            yield recipe(end, data=end, shape=deep)
        if source.is_float:  # everything that one result depends on has the same edge value
            yield recipe(
                "runs", data="runs", shape=fitted(definition, (3, len(values.edges(source)))), given={"axis": 0}
            )
    for number in SETS if is_dot else ():
        for take in options.takes(1, 3):
            yield recipe(f"set{number}{take}", data=f"set{number}", elements=_LARGE[0] if take else 2000)
    sizes = _LARGE[:1] if "FFT" in definition.name else _LARGE  # a plain transform takes the square of its size
    for elements in sizes if options.nightly else ():
        yield recipe(f"large{elements}", elements=elements)


def _on_shapes(variants: list[Variant], options: Options) -> Iterator[Recipe]:
    """Each of these is made for one setting of the flags and modes."""
    simplest = [variant for variant in variants if variant.needs == variants[0].needs]
    definition, source = variants[0].definition, variants[0].row.types[0]
    first = definition.input_fields[0]

    def some(kind: str) -> Variant:
        return Dice(variants[0].stem + kind).choice(simplest)

    def recipe(kind: str, **wishes: Any) -> Recipe:
        return _recipe(some(kind), kind, **wishes)

    if first.dims:
        yield recipe("smallest", shape=(1,) * len(first.dims))
    else:
        ranks = range(max(first.min_rank, unit_of(variants[0].types) > 1), LEVEL_8K.max_rank + 1)
        for rank in ranks if options.nightly else (ranks[0], ranks[-1]):
            yield recipe(f"rank{rank}", rank=rank) if rank else _recipe(variants[0], "rank0", rank=0)
    for width, height in options.vector_shapes(source.element or source):
        if "FFT" not in definition.name:
            yield recipe(f"vector{height}x{width}", shape=fitted(definition, (height, width)), channels=width)
    varying = [field.name for field in definition.input_fields if not field.constant]
    if definition.elementwise and len(varying) > 1:
        for kind, narrow in _broadcasts(varying):
            for take in options.takes(1, 3):
                name = f"broadcast-{kind}{take}"
                yield recipe(name)._replace(make=partial(_broadcast, some(name), narrow))
    if definition.elementwise and source.bits <= 16 and source.kind != "bool" and not source.element:
        pairs = len(varying) > 1 or source.bits == 16
        for variant in variants if options.nightly else [some("sweep")]:
            yield _recipe(variant, "sweep", data="sweep", shape=(256, 256) if pairs else (16, 16))
    if definition.name in ("MATMUL", "MATMUL_T") and options.version.series > V1_0:
        depth = 5 * unit_of(variants[0].types)
        matrix = (depth, 4) if definition.name == "MATMUL" else (4, depth)
        for kind, (a, b) in {"rank2": ((), ()), "shared": ((3,), ()), "broadcast": ((2, 1), (3,))}.items():
            yield recipe(f"batches-{kind}", shape=(*a, 3, depth), given={"b": (*b, *matrix)})
    if any(field.constant for field in definition.input_fields):
        yield recipe("dynamic", dynamic=True)


def _broadcasts(operands: list[str]) -> list[tuple[str, list[str]]]:
    return [*((name, [name]) for name in operands), ("all", operands)]


def _broadcast(variant: Variant, narrow: list[str], dice: Dice) -> Test:
    """Each `narrow` operand has size 1 on axes of its own."""
    shape = tuple(size + 1 for size in first_shape(dice, variant.definition, 24, dice.randint(len(narrow), 4)))
    owners = narrow + [dice.choice([*narrow, ""]) for _ in shape[len(narrow) :]]
    dice.shuffle(owners)
    given = {name: tuple(1 if owner == name else size for owner, size in zip(owners, shape)) for name in narrow}
    return make(variant, dice, shape=shape, given=given)


def _at_limits(variant: Variant, options: Options) -> Iterator[Recipe]:
    definition = variant.definition
    first = definition.input_fields[0]
    for rank, level in options.limits("max_rank") if not first.dims else ():
        if level:  # the highest rank of level 8K is among the shapes of every row
            yield _recipe(variant, f"limit-rank-{rank}", level, shape=(1,) * (rank - 3) + (2, 3, 2))
    for count, level in options.limits("max_tensor_list_size") if first.many else ():
        given = {first.name: [(2, 3 * unit_of(variant.types))] * count}
        yield _recipe(variant, f"limit-list-{count}", level, shape=(2, 3), given=given)
    for axis, name in enumerate("dhw"[5 - len(first.dims) :] if len(first.dims) > 3 else "hw"):
        for kind, level, shape, given in _along(variant, axis, options):
            yield _recipe(variant, f"limit-{kind}-{name}", level, shape=shape, given=given, channels=2)


def _along(variant: Variant, axis: int, options: Options) -> Iterator[tuple[str, str, Shape, Given]]:
    """The limits on one spatial axis."""
    plain = variant.plain()
    rank = len(plain.shape)

    def case(kind: str, level: str, size: int, **changes: int) -> tuple[str, str, Shape, Given]:
        given = plain.given | {"kernel": [1] * (rank - 2)}
        for name, value in changes.items():
            given[name] = list(given[name])
            given[name][axis * len(given[name]) // (rank - 2)] = value
        return kind, level, tuple(size if at == axis + 1 else 1 for at in range(rank)), given

    if "FFT" in variant.definition.name:
        for size, level in options.limits("max_kernel", affordable=False):
            size = 1 << (size - 1).bit_length()
            yield case(f"kernel-{size}", level, size)
    for scale, level in options.limits("max_scale") if plain.has("scale") and plain.has("border") else ():
        yield case(f"scale-{scale}", level, 3, scale=scale)
    if not plain.has("stride"):
        return
    transposed = plain.has("out_pad")
    for size, level in options.limits("max_stride", affordable=False):
        yield case(f"stride-{size}", level, 2 if transposed else size + 1, stride=size)
    for size, level in options.limits("max_kernel", affordable=False):
        yield case(f"kernel-{size}", level, 2 if transposed else size + 1, kernel=size)
        if plain.has("dilation"):
            yield case(f"dilation-{size}", level, size, kernel=2, dilation=(size + 1) // 2)
        if plain.has("bias"):
            yield case(f"pad-{size}", level, 2, **{"out_pad" if transposed else "pad": size})
