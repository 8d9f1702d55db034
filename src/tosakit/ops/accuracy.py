"""The accuracy rules that operators declare, in the terms of Arm's compliance configurations.

Operands and results are stored arrays as precise mode holds them. A bounds tensor means what Arm's verifier expects.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tosakit.numerics import blocks
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import BF16, BLOCK, FP8E4M3, FP32, Array, DType
from tosakit.target import V1_0

Config = dict[str, Any]
Run = Callable[[Sequence[Array]], list[Array]]  # evaluates the operator in precise mode


class Accuracy:
    """Exact, up to the sign of zero and flushed subnormals."""

    @property
    def exact(self) -> bool:
        return type(self) is Accuracy

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "EXACT"}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        """One for each output, or none if the mode takes none."""
        return []


class Ulp(Accuracy):
    """`toward_zero` is the allowance on that side, if it differs."""

    def __init__(self, ulps: float, toward_zero: float = 0) -> None:
        self.info = {"ulp": ulps, "ulp_lower": toward_zero} if toward_zero else {"ulp": ulps}

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "ULP", "ulp_info": dict(self.info)}


class Rounded(Accuracy):
    """Correctly rounded; from TOSA 1.1, bf16 may be rounded either way."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return Ulp(1.0 if op.output.dtype is BF16 and op.series > V1_0 else 0.5).config(op, operands)


class AbsError(Accuracy):
    """`bound` is a function of the input. `info` gives the configuration's fields for a type."""

    def __init__(self, bound: Callable[[Array], Any], info: Callable[[DType], Config] = lambda dtype: {}) -> None:
        self.bound, self.info = bound, info

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "ABS_ERROR", "abs_error_info": self.info(op.output.dtype)}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        return [np.broadcast_to(self.bound(operands[0]), op.output.shape)]


def exp_error(dtype: DType) -> int:
    """The ULPs that EXP may be off by near 0, which the rules of its relatives build on."""
    return 3 if dtype is FP32 else 1


class PowerError(Accuracy):
    """Leaves room for exp(y * log(x))."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "PRECOMPUTED"}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        (x, y), (power,), dtype = operands, results, op.output.dtype
        unit, exponent = 2.0**-dtype.fraction, y * np.log(x)
        exponent_error = unit * np.maximum(5.5 * np.maximum(np.abs(exponent), dtype.normal_min), np.abs(0.55 * y))
        ulps = exp_error(dtype) + 2 * np.abs(exponent + exponent_error)
        error = power * np.expm1(exponent_error) + unit * np.maximum(power, dtype.normal_min) * ulps
        return [np.where((x == 0) | (y == 0), 0.0, np.where(np.isnan(error), np.inf, error))]


class ProductError(Accuracy):
    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "REDUCE_PRODUCT", "reduce_product_info": {"n": op.dot_length}}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        """From TOSA 1.1: the largest partial product of any order."""
        return run([np.maximum(np.abs(operands[0]), 1)]) if op.series > V1_0 else []


class ToBlocks(Accuracy):
    """The scale may be a step off, and the elements are then judged at that scale. This is the elements' part."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        dtype = op.outputs[0].dtype
        return Ulp(2.0 if (dtype.element or dtype) is FP8E4M3 else 1.0).config(op, operands) | {"block_size": BLOCK}


class FromBlocks(Accuracy):
    """The bounds tensor holds each element's scale."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "FROM_BLOCK"}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        return [blocks.spread(operands[1]) if len(operands) > 1 else operands[0]["scale"]]


class RelativeToLargest(Accuracy):
    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        if op.mode == "NEAREST" and op.series > V1_0:
            return super().config(op, operands)
        largest = float(np.fmin(np.abs(operands[0]).max(), 1e308))  # JSON has no infinity, and this bounds as little
        return {"mode": "MAX_RELATIVE", "max_relative_info": {"max": largest, "scale": 0.006, "ulp_bound": 20.0}}


def _like(operand: Array, values: Array) -> Array:
    """Numbers in the form of an operand, which may be block-scaled."""
    return blocks.joined(values, np.ones(blocks.scale_shape(values.shape))) if operand.dtype.names else values


def _magnitude(operand: Array, dtype: DType) -> Array:
    if dtype.element:
        return _like(operand, _magnitude(numbers(operand, dtype), FP32))
    return np.maximum(np.abs(operand), dtype.normal_min)


class DotProduct(Accuracy):
    """The bound is the operator's own result on the magnitudes of its operands."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        factors = [value.dtype for value in op.operands[: 2 if op.macs else 1]]
        target = op.outputs[0].dtype
        acc = op.column("Acc") if "Acc" in op.columns else target
        roundings = math.ceil(op.dot_length / 2 ** ((acc.fraction - target.fraction) / 2))
        roundings += any(field.name == "bias" and array.any() for field, array in zip(op.operand_fields, operands))
        absolute = variance = roundings
        if op.series > V1_0 and all(dtype is FP32 for dtype in factors):  # may be done as several bf16 products
            absolute *= 3
        elif (
            op.series > V1_0 and all(dtype.bits <= 8 for dtype in factors) and acc is FP32
        ):  # may be accumulated at lower precision
            absolute, variance = (max(roundings, min(roundings, 64) << bits) for bits in (10, 20))
        info = {"s": -1, "ksb": roundings, "abs_bound": 2 * absolute, "variance_error_bound": 4 * 0.4 * variance}
        return {"mode": "DOT_PRODUCT", "dot_product_info": info}

    def magnitudes(self, op: Any, operands: Sequence[Array]) -> list[Array]:
        sizes = [
            array if field.constant else _magnitude(array, value.dtype)
            for array, value, field in zip(operands, op.operands, op.operand_fields)
        ]
        if not getattr(op, "local_bound", True):
            inputs = [index for index, field in enumerate(op.operand_fields) if field.name.startswith("input")]
            inputs = [index for index in inputs if not op.operand_fields[index].constant]
            largest = np.max([numbers(sizes[index], op.operands[index].dtype).max() for index in inputs])
            for index in inputs:
                sizes[index] = _like(sizes[index], np.broadcast_to(largest, sizes[index].shape))
        return sizes

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        return run(self.magnitudes(op, operands))


class WindowedDotProduct(DotProduct):
    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        (bound,) = super().bounds(op, operands, results, run)
        infinite = ~np.isfinite(op.weight_values(operands))
        if not infinite.any():
            return [bound]
        # A device may multiply padding by the weights, so an output whose window misses such a weight may be NaN.
        probe = []
        for array, field in zip(operands, op.operand_fields):
            fill = infinite if field.name in ("weight", "weight_data") else field.name != "bias"
            probe.append(array if field.constant else _like(array, np.full(array.shape, fill, np.float64)))
        (met,) = run(probe)
        return [np.where(met < op.by_channel(infinite).sum(axis=1), np.nan, bound)]


class ScaledDotProduct(DotProduct):
    """The first four operands are two pairs of elements and scales."""

    def magnitudes(self, op: Any, operands: Sequence[Array]) -> list[Array]:
        sizes = []
        for elements, scales in (operands[:2], operands[2:4]):
            sizes += [_magnitude(elements * blocks.spread(scales), FP32), np.ones_like(scales)]
        return sizes + [_magnitude(bias, FP32) for bias in operands[4:]]


class ScaledWindowedDotProduct(ScaledDotProduct, WindowedDotProduct):
    pass


class FourierError(DotProduct):
    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        sizes = np.stack(self.magnitudes(op, operands))
        totals = sizes.sum(axis=(0, 2, 3))[:, None, None]
        cosines, sines = _weighted_sums(np.where(np.isfinite(totals), sizes, 0), op.outputs[0].shape[2])
        parts = [cosines[0] + sines[1:].sum(axis=0), sines[0] + cosines[1:].sum(axis=0)]
        return [np.maximum(part, totals * FP32.normal_min) for part in parts]


def _weighted_sums(sizes: Array, columns: int) -> tuple[Array, Array]:
    """For each frequency, the sums of `sizes` times |cos| and times |sin| of each element's phase.

    Summing over the harmonics of |cos| takes far fewer steps than summing over the elements.
    """
    height, width = sizes.shape[-2:]
    period = max(height, width, 4)
    series = np.fft.rfft(np.abs(np.cos(np.arange(period) * (2 * np.pi / period)))).real / period
    series[1:-1] *= 2
    spectrum = np.ascontiguousarray(np.fft.fft2(sizes).real)
    rows, places = np.arange(height), np.arange(columns)
    sums = np.zeros((2, *sizes.shape[:-1], columns))
    for harmonic in range(0, len(series), 2):
        term = spectrum.take(harmonic * rows & height - 1, -2).take(harmonic * places & width - 1, -1)
        sums[harmonic // 2 % 2] += series[harmonic] * term
    cosines, sines = sums[0] + sums[1], sums[0] - sums[1]
    sines[..., :: max(height // 2, 1), :: max(width // 2, 1)] = 0  # every phase is a multiple of pi
    return cosines, sines


class InexactRescale(Accuracy):
    """The reference and the bounds are the two ends of the range allowed."""

    def config(self, op: Any, operands: Sequence[Array]) -> Config:
        return {"mode": "RESCALE_INEXACT", "rescale_inexact_info": {"unsigned_data": bool(op.output_unsigned)}}

    def bounds(self, op: Any, operands: Sequence[Array], results: list[Array], run: Run) -> list[Array]:
        results[0], highest = op.inexact_range(operands)
        return [highest]
