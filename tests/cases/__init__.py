"""Random valid graphs of one operator, with inputs, for every operator and type row."""

import zlib

import numpy as np

from cases import control, draft, elementwise, layout, windows  # noqa: F401
from cases.control import CUSTOM_NAMES
from cases.draw import MAKERS, Case, Draw
from tosakit.numerics.dtypes import FP8UE8M0
from tosakit.ops import OPERATORS

__all__ = ["CUSTOM_NAMES", "ROWS", "Case", "Draw", "random_case", "row_id", "seeded"]

_MOST_DRAFT_ROWS = 24  # of an operator: the mixed-type dot products have hundreds


def _sampled(rows):
    newer = sorted((row for row in rows if row.since > (1, 0)), key=lambda row: zlib.crc32(str(row.types).encode()))
    left_out = set(newer[_MOST_DRAFT_ROWS:])
    return [row for row in rows if row not in left_out]


ROWS = [(name, row) for name, definition in sorted(OPERATORS.items()) for row in _sampled(definition.types)]


def row_id(op_name, row):
    return "-".join([op_name, *map(str, row.types)])


def seeded(*keys):
    """A generator that depends only on the text of `keys`."""
    return np.random.default_rng([zlib.crc32(str(key).encode()) for key in keys])


def random_case(op_name, row, rng, scale=1, risk=0.2, version=None):
    """A `Case`, stamped with the row's first version unless `version` is given.

    The main tensor has up to about 64 * `scale` elements, and from `scale` 10 on it has about that many.
    `risk` is the chance of data that may trip a REQUIRE; at 0 every case is predictable.
    """
    draw = Draw(rng, version or row.since, scale, risky=rng.random() < risk)
    draw.blocks = any(dtype.element or dtype is FP8UE8M0 for dtype in row.types)
    return draw.finish(MAKERS[op_name](draw, op_name, *row.types))
