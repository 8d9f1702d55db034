"""Integer scaling, over arrays or symbolic values alike."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import I32, Array

_RANGE_HINT = (
    "a 32-bit multiplier takes only values below 2^(shift-1); exporters break this when they scale 16-bit data "
    "up too far, so use a smaller scale here (a larger shift), or scale32=false"
)


def scale_32(arith: Arithmetic, values: Values, multiplier: Values, shift: Values, double_round: bool) -> Values:
    """values * multiplier / 2^shift, rounded. The caller has checked the multiplier and shift."""
    if (holds := arith.within_bits(values, shift)) is not np.True_:
        half = 1 << (shift - 1)
        message = "value {} is outside [{}, {}], the range allowed with shift {} (multiplier {})"
        arith.require(holds, "value-range", message, values, -half, half - 1, shift, multiplier, hint=_RANGE_HINT)
        values = arith.assume(values, -int(half), int(half) - 1) if type(half) is np.int64 else values
    return arith.assume(arith.scaled(values, multiplier, shift, double_round), -(1 << 30), 1 << 30)


def scale_16(arith: Arithmetic, values: Values, multiplier: Values, shift: Values) -> Values:
    scaled = arith.scaled(values, multiplier, shift, False)
    return arith.fit(scaled, I32, "scaled-overflow", "{} * {} >> {}", values, multiplier, shift)


def reciprocal_scale(counts: Array) -> tuple[Array, Array]:
    """The multiplier and shift that divide by each count."""
    log2_ceiling = np.frexp(counts - 1)[1].astype(np.int64)
    return (((1 << 30) + 1) << log2_ceiling) // counts, 30 + log2_ceiling
