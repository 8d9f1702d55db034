"""Short random chains of operators, which is where compilers that fuse them go wrong.

The specification bounds the error of single operators only, so every step but the last has just one legal result.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from tosakit.compliance.folders import derived_config
from tosakit.conformance import values
from tosakit.conformance.generator.drafts import Dice, Draft, Needs, Recipe, Test, assemble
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
_NATIVE, _PRECISE = Arithmetic(), Arithmetic(precise=True)


def _device(profile: str, *extensions: str) -> Needs:
    return Needs(frozenset([profile]), frozenset(extensions))


# The type that a chain starts with, what its operators may need, and how many precommit has.
_FAMILIES = {
    "int8": (I8, _device(PRO_INT), 120),
    "int8-double-round": (I8, _device(PRO_INT, "EXT-DOUBLEROUND"), 30),
    "int16": (I16, _device(PRO_INT, "EXT-INT16"), 30),
    "int32": (I32, _device(PRO_INT), 30),
    "fp16": (FP16, _device(PRO_FP), 40),
    "bf16": (BF16, _device(PRO_FP, "EXT-BF16"), 20),
    "fp32": (FP32, _device(PRO_FP), 40),
}

# Networks favour these, and so do the patterns that compilers look for.
_COMMON = "CONV2D DEPTHWISE_CONV2D MATMUL RESCALE CLAMP TABLE ADD MUL PAD TRANSPOSE RESHAPE CAST MAX_POOL2D AVG_POOL2D"


def recipes(options: Options) -> Iterator[Recipe]:
    for family, (dtype, needs, count) in _FAMILIES.items():
        for number in range(count * (10 if options.nightly else 1)):
            yield Recipe(
                f"{OPERATOR}_{family}_{number}", OPERATOR, needs, partial(_chain, options.version, dtype, needs)
            )


@cache
def _choices(version: Version, needs: Needs) -> dict[DType, list[list[Variant]]]:
    """By the type of the first operand, a list of variants for each operator; the common ones are listed more often."""
    found: dict[DType, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(name for name, definition in OPERATORS.items() if computes(definition)):
        for variant in (variant for variants in variants_of(name, version) for variant in variants):
            if variant.needs.profiles & needs.profiles and variant.needs.extensions <= needs.extensions:
                found[variant.plain().source][name].append(variant)
    return {
        dtype: [variants for name, variants in named.items() for _ in range(5 if name in _COMMON.split() else 1)]
        for dtype, named in found.items()
    }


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
            earlier = [value for value in self.configs if (value.dtype, value.shape) == (wish.dtype(field), end.shape)]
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
        """Add a step, if it is legal, has a result that can be judged, and keeps the data varied."""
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
        if not np.isfinite(wide).all() or (wide == wide.flat[0]).mean() > 0.8:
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


def _chain(version: Version, dtype: DType, needs: Needs, dice: Dice) -> Test:
    choices, length = _choices(version, needs), dice.randint(2, 5)
    while True:
        shape = (dice.randint(1, 2), *(dice.randint(3, 9) for _ in range(dice.choice((2, 3, 3, 3)))))
        chain = _Chain(dice, Value("input", dtype, shape))
        for _ in range(12 * length):
            options = choices.get(chain.end.dtype, [])
            if len(chain.steps) == length or not options:
                break
            if chain.steps and chain.end.dtype.is_int and chain.steps[-1].macs and dice.random() < 0.8:
                options = [variants for variants in options if variants[0].definition.name == "RESCALE"] or options
            chain.extend(dice.choice(dice.choice(options)), len(chain.steps) == length - 1)
        if len(chain.steps) > 1:
            break
    # A result that is also an output must survive fusion.
    outputs = [op.outputs[0] for op in chain.steps[:-1] if dice.random() < 0.15] + chain.steps[-1].outputs
    graph, inputs = assemble(version, chain.steps, chain.data, chain.constants, outputs)
    return Test(graph, inputs, {value.name: chain.configs[value] for value in outputs})
