"""The legal combinations of an operator's types, flags and modes, found by asking the operator."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tosakit.compliance.folders import derived_config
from tosakit.conformance.dot_data import MIN_DOT_PRODUCTS
from tosakit.conformance.generator.drafts import Dice, Draft, Given, Needs, Test, Types, assemble
from tosakit.conformance.generator.filling import bits_for, fill
from tosakit.conformance.generator.geometry import Wish, draw, first_shape
from tosakit.conformance.legal_data import mend
from tosakit.numerics.dtypes import DType, Shape
from tosakit.ops import OPERATORS, Operator, accuracy, fields
from tosakit.ops.accuracy import Config
from tosakit.ops.rows import Row
from tosakit.target import V1_0, Version

_MOST_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Variant:
    definition: type[Operator]
    version: Version
    row: Row
    setting: Given  # a value for each flag and mode
    needs: Needs

    @property
    def types(self) -> Types:
        return dict(zip(self.definition.columns.split(), self.row.types))

    @property
    def mixed(self) -> bool:
        """Whether it multiplies floats of two types. TOSA 1.1 has such a row for nearly every pair."""
        first, second = (*self.row.types, None)[:2]
        multiplies = isinstance(self.definition.float_accuracy, accuracy.DotProduct) and len(self.row.types) > 2
        return multiplies and first is not second and self.row.since > V1_0 and "Scale" not in self.types

    @property
    def stem(self) -> str:
        """The start of its tests' names."""
        return stem(self.definition.name, self.row.types)

    @property
    def label(self) -> str:
        words = [name if value is True else value.lower() for name, value in self.setting.items() if value]
        return "".join(f"_{word.replace('_', '-')}" for word in words)

    def wish(self, dice: Dice, shape: Shape, given: Given, **more: Any) -> Wish:
        return Wish(dice, self.definition, self.types, shape, self.setting | given, **more)

    def draft(self, wish: Wish) -> Draft:
        return Draft(self.definition, wish.types, draw(wish), self.version)

    def plain(self, **given: Any) -> Wish:
        """A small use with no padding, stride or scaling. It is the same whatever the seed."""
        rank = len(self.definition.input_fields[0].dims)
        shape = (1, *[4] * (rank - 1)) if rank else (2, 4)
        axes = rank - 2
        simple = {"kernel": [2] * axes, "stride": [1] * axes, "dilation": [1] * axes, "pad": [0] * 2 * axes}
        simple |= {"out_pad": [0] * 4, "scale": [1] * 4, "offset": [0, 0], "border": [0, 0]}
        return self.wish(Dice(self.definition.name), shape, simple | given, channels=4)


def stem(operator: str, types: Iterable[DType]) -> str:
    return "_".join([operator.lower(), "-".join(map(str, types))])


def rows_of(definition: type[Operator], version: Version) -> list[Row]:
    """Those in force. Of two with the same types, the later version's comes first."""
    rows: dict[Any, Row] = {}
    for row in definition.types:
        if max(row.since, definition.since) <= version.series:
            rows.setdefault(row.types, row)
    return list(rows.values())


def settings_of(definition: type[Operator]) -> list[Given]:
    options = {
        field.name: field.choices if isinstance(field, fields.Choice) else (False, True)
        for field in definition.attribute_fields
        if isinstance(field, fields.Choice | fields.Flag)
    }
    return [dict(zip(options, chosen)) for chosen in itertools.product(*options.values())]


def computes(definition: type[Operator]) -> bool:
    """Whether it turns operands into results, so that its declarations are enough to test it."""
    return definition.pure and not definition.folded and bool(definition.input_fields)


@cache
def variants_of(operator: str, version: Version) -> list[list[Variant]]:
    """A list for each row of the type table."""
    definition, found = OPERATORS[operator], []
    for row in rows_of(definition, version):
        legal = []
        for setting in settings_of(definition):
            if setting.get("nan_mode") == "IGNORE" and not row.types[0].is_float:
                continue
            variant = Variant(definition, version, row, setting, Needs(row.profiles))
            if (draft := variant.draft(variant.plain())).valid:
                legal.append(
                    replace(variant, needs=Needs(draft.op.row.profiles, draft.op.extensions - _dynamic(draft.op)))
                )
        found += [legal] * bool(legal)
    return found


def _dynamic(op: Operator) -> set[str]:
    return {"EXT-DYNAMIC"} if op.dynamic_operands else set()


def make(
    variant: Variant, dice: Dice, *, data: str = "random", shape: Shape | None = None, elements: int = 96,
    rank: int | None = None, given: Given | None = None, channels: int = 0, dynamic: bool = False,
) -> Test:  # fmt: skip
    """A positive test of one operator. With `dynamic`, the operands that are usually constants are inputs."""
    for _ in range(_MOST_DRAWS):
        size = first_shape(dice, variant.definition, elements, rank) if shape is None else shape
        wish = variant.wish(dice, size, given or {}, data=data, channels=channels)
        wish.bits = bits_for(wish)
        draft = variant.draft(wish)
        op = draft.op
        if draft.valid and data.startswith("set") and op.outputs[0].size < MIN_DOT_PRODUCTS:
            elements += elements // 4
        elif draft.valid and (data[:3] != "set" or getattr(op, "dot_length", 0) > 1):
            fill(draft, wish)
            if mend(draft.op, draft.data, dice.arrays):
                break
    else:
        raise AssertionError(f"found no legal {variant.stem}{variant.label} with {data} data")
    # Compilers take other paths for constant operands, and mostly meet weights and biases as such.
    constants = [
        value
        for position, (value, field) in enumerate(zip(op.operands, op.operand_fields))
        if (not dynamic if field.constant else position and dice.random() < (0.75 if op.macs else 0.25))
    ]
    graph, inputs = assemble(variant.version, [op], draft.data, constants, op.outputs)
    config = _config(draft, data)
    return Test(graph, inputs, {value.name: config for value in op.outputs})


def _config(draft: Draft, data: str) -> Config:
    op = draft.op
    if data == "edges" and isinstance(op.accuracy, accuracy.DotProduct) and "FFT" not in op.name:
        return {"mode": "FP_SPECIAL"}  # an infinite bound would let any result pass
    config = derived_config(op, [draft.data[value] for value in op.operands])
    if data.startswith("set"):
        config["dot_product_info"]["s"] = int(data[3:])
    return config
