"""Short random chains of operators, which is where compilers that fuse them go wrong.

The specification bounds the error of single operators only, so every step but the last has just one legal result.
"""

import itertools
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from tosakit.compliance.folders import derived_config
from tosakit.conformance import values
from tosakit.conformance.generator.drafts import Dice, Draft, Needs, Recipe, Test, assemble, type_of
from tosakit.conformance.generator.filling import fill
from tosakit.conformance.generator.geometry import draw
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.variants import Variant, computes, variants_of
from tosakit.conformance.legal_data import mend
from tosakit.errors import RuleError
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BF16, FP16, FP32, I8, I16, I32, Array, DType
from tosakit.ops import OPERATORS, Operator, accuracy
from tosakit.ops.accuracy import Config
from tosakit.target import PRO_FP, PRO_INT, Version

OPERATOR = "network"

_MOST_ELEMENTS = 4000
_MOST_TRIES = 1000
_NATIVE, _PRECISE = Arithmetic(), Arithmetic(precise=True)


def _device(profile: str, *extensions: str) -> Needs:
    return Needs(frozenset([profile]), frozenset(extensions))


# The type that a chain starts with, what its operators may need, and how many precommit has.
_FAMILIES = {
    "int8": (I8, _device(PRO_INT), 80),
    "int8-double-round": (I8, _device(PRO_INT, "EXT-DOUBLEROUND"), 30),
    "int16": (I16, _device(PRO_INT, "EXT-INT16"), 30),
    "int32": (I32, _device(PRO_INT), 30),
    "fp16": (FP16, _device(PRO_FP), 30),
    "bf16": (BF16, _device(PRO_FP, "EXT-BF16"), 20),
    "fp32": (FP32, _device(PRO_FP), 30),
}

# Networks favour these, and so do the patterns that compilers look for. Every pair of them gets a test.
_COMMON = (
    "ADD", "AVG_POOL2D", "CAST", "CLAMP", "CONV2D", "MATMUL", "MAX_POOL2D", "MUL", "PAD", "RESCALE", "RESHAPE", "SLICE",
    "TABLE", "TRANSPOSE",
)  # fmt: skip


def recipes(options: Options) -> Iterator[Recipe]:
    for family, (dtype, needs, count) in _FAMILIES.items():
        if not options.allows(needs):
            continue
        make = partial(_chain, options.version, dtype, needs)
        for number in range(count * (10 if options.nightly else 1)):
            yield Recipe(f"{OPERATOR}_{family}_{number}", OPERATOR, needs, partial(make, []))
        for first, second in itertools.product(_COMMON, repeat=2) if not needs.extensions else ():
            if pairs := _pairs(options.version, dtype, needs, first, second):
                for take in options.takes(1, 4):
                    name = f"{OPERATOR}_{family}_{first.lower()}-{second.lower()}{take}"
                    yield Recipe(name, OPERATOR, needs, partial(make, pairs))


@cache
def _choices(version: Version, needs: Needs) -> dict[DType, dict[str, list[Variant]]]:
    """By the type of the first operand, and by operator."""
    found: dict[DType, dict[str, list[Variant]]] = {}
    for name in sorted(name for name, definition in OPERATORS.items() if computes(definition)):
        for variant in (variant for variants in variants_of(name, version) for variant in variants):
            if variant.needs.profiles & needs.profiles and variant.needs.extensions <= needs.extensions:
                found.setdefault(variant.plain().source, {}).setdefault(name, []).append(variant)
    return found


def _pairs(version: Version, dtype: DType, needs: Needs, first: str, second: str) -> list[tuple[Variant, Variant]]:
    """The ways for one operator to feed another, starting from a type."""
    choices, found = _choices(version, needs), []
    ranks = {len(OPERATORS[name].input_fields[0].dims) for name in (first, second)} - {0}
    for variant in choices[dtype].get(first, ()) if len(ranks) < 2 else ():
        result = variant.types[str(variant.definition.output_fields[0].type)]
        rounds_once = isinstance(variant.definition.float_accuracy, accuracy.Rounded)
        if not result.is_float or rounds_once or (variant.definition.float_accuracy.exact and first != "CAST"):
            found += [(variant, following) for following in choices.get(result, {}).get(second, ())]
    return found


class _Chain:
    def __init__(self, dice: Dice, start: Value) -> None:
        self.dice, self.end = dice, start
        self.steps: list[Operator] = []
        self.configs: dict[Value, Config] = {}
        self.constants: list[Value] = []
        rng, dtype, shape = dice.arrays, start.dtype, start.shape
        data = (
            values.whole(rng, dtype, shape, -9, 9)
            if dtype.is_float
            else values.sized(rng, dtype, shape, min(dtype.bits, 20))
        )
        self.data = {start: data}

    def draft(self, variant: Variant) -> Draft | None:
        """A use of the operator on the end of the chain, with legal data."""
        end, dice, first = self.end, self.dice, variant.definition.input_fields[0]
        if len(end.shape) != (len(first.dims) or max(len(end.shape), first.min_rank, 1)):
            return None
        wish = variant.wish(dice, end.shape, {}, data="ties" if end.dtype.is_float else "random")
        if end.dtype.is_int:
            wish.bits = min(int(np.abs(self.data[end].astype(np.int64)).max()).bit_length() + 1, end.dtype.bits)
        given = draw(wish)
        given[first.name] = [end, *given[first.name][1:]] if first.many else end
        for field in variant.definition.input_fields[1:] if variant.definition.elementwise else ():
            earlier = [
                value for value in self.configs if (value.dtype, value.shape) == (type_of(field, wish.types), end.shape)
            ]
            if not field.constant and dice.random() < 0.7:  # a residual connection, or a value for each channel
                given[field.name] = dice.choice([*earlier[:-1], (*[1] * (len(end.shape) - 1), end.shape[-1])])
        draft = Draft(variant.definition, wish.types, given, variant.version, f"_{len(self.steps)}")
        if not draft.valid or draft.op.outputs[0].size > _MOST_ELEMENTS:
            return None
        fixed = {value: self.data[value] for value in draft.op.operands if value in self.data}
        draft.data |= fixed
        fill(draft, wish)
        draft.data |= fixed
        for value, field in draft.fields.items():
            if field.name == "bias" and value.dtype.is_int:
                draft.data[value] = values.sized(dice.arrays, value.dtype, value.shape, 12)
        return draft if mend(draft.op, draft.data, dice.arrays, fixed) else None

    def extend(self, variant: Variant, last: bool) -> None:
        """Add a step, if it is legal, has a result that can be judged, changes the data and keeps it varied."""
        if (draft := self.draft(variant)) is None:
            return
        op, operands = draft.op, [draft.data[value] for value in draft.op.operands]
        config = derived_config(op, operands)
        determined = config in ({"mode": "EXACT"}, accuracy.Ulp(0.5).config(op, operands))
        if not determined and not last:
            return
        try:
            with np.errstate(all="ignore"):
                results = op.run(_NATIVE, operands)
                exact = _is_exact(op, operands, results)
        except RuleError:
            return
        wide = widen(results[0], op.outputs[0].dtype)
        unchanged = wide.shape == operands[0].shape and np.array_equal(wide, widen(operands[0], op.operands[0].dtype))
        if not np.isfinite(wide).all() or (wide == wide.flat[0]).mean() > 0.8 or (unchanged and op.name != "CAST"):
            return
        if exact or (last and not isinstance(op.accuracy, accuracy.DotProduct | accuracy.ProductError)):
            fresh = [value for value in op.operands if value not in self.data]
            self.constants += [value for value in fresh if draft.fields[value].constant or self.dice.random() < 0.8]
            self.data |= draft.data | dict(zip(op.outputs, map(np.array, results)))
            self.configs |= dict.fromkeys(op.outputs, config)
            self.steps.append(op)
            self.end = op.outputs[0]


def _is_exact(op: Operator, operands: list[Array], results: list[Array]) -> bool:
    if not any(value.dtype.is_float for value in op.outputs):
        return True
    precise = op.run(_PRECISE, [widen(array, value.dtype) for array, value in zip(operands, op.operands)])
    return all(np.array_equal(widen(a, value.dtype), b) for a, b, value in zip(results, precise, op.outputs))


def _grown(choices: dict[DType, dict[str, list[Variant]]], chain: _Chain, length: int) -> None:
    dice = chain.dice
    for _ in range(12 * length):
        if len(chain.steps) == length or not (named := choices.get(chain.end.dtype)):
            return
        name = dice.choices(list(named), [5 if name in _COMMON else 1 for name in named])[0]
        if chain.steps and chain.steps[-1].macs and "RESCALE" in named and dice.random() < 0.8:
            name = "RESCALE"
        chain.extend(dice.choice(named[name]), len(chain.steps) == length - 1)


def _chain(version: Version, dtype: DType, needs: Needs, pairs: list[tuple[Variant, Variant]], dice: Dice) -> Test:
    """One of the `pairs`, or else any two to five operators."""
    for _ in range(_MOST_TRIES):
        shape = (dice.randint(1, 2), *(dice.randint(3, 9) for _ in range(dice.choice((2, 3, 3, 3)))))
        chain = _Chain(dice, Value("input", dtype, shape))
        if not pairs:
            _grown(_choices(version, needs), chain, dice.randint(2, 5))
        for position, variant in enumerate(dice.choice(pairs) if pairs else ()):
            if len(chain.steps) == position:
                chain.extend(variant, last=bool(position))
        if len(chain.steps) > 1:
            break
    else:
        raise AssertionError(f"found no chain from {dtype}")
    # A result that is also an output must survive fusion.
    outputs = [op.outputs[0] for op in chain.steps[:-1] if dice.random() < 0.15] + chain.steps[-1].outputs
    graph, inputs = assemble(version, chain.steps, chain.data, chain.constants, outputs)
    return Test(graph, inputs, {value.name: chain.configs[value] for value in outputs})
