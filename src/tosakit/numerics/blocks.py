"""The microscaling (MX) formats: runs of 32 elements that share a power-of-two scale.

A block-scaled tensor is held with its scale repeated beside each element, so moving data needs no special case.
"""

import math
from collections.abc import Callable

import numpy as np

from tosakit.numerics.dtypes import BLOCK, FP8E4M3, Array, DType, Shape


class Elements(np.ndarray):
    """An array from a file that has a file of scales beside it. Only a block-scaled tensor asks for them."""

    scales: Callable[[], Array] | None = None


def scale_shape(shape: Shape) -> Shape:
    return *shape[:-1], shape[-1] // BLOCK


def spread(scales: Array) -> Array:
    return np.repeat(scales, BLOCK, axis=-1)


def joined(elements: Array, scales: Array) -> Array:
    result = np.empty(elements.shape, [("value", elements.dtype), ("scale", scales.dtype)])
    result["value"], result["scale"] = elements, spread(scales)
    return result


def split(array: Array) -> tuple[Array, Array]:
    """The elements and the scales of a block-scaled tensor."""
    return array["value"], array["scale"][..., ::BLOCK]


def quantized(values: Array, element: DType) -> tuple[Array, Array]:
    """The unrounded elements and the scales, in fp64. Each scale is the least at which its block cannot overflow."""
    values = np.asarray(values, np.float64)
    largest = np.abs(values).reshape(*scale_shape(values.shape), BLOCK).max(axis=-1)
    step = 2.0 ** (math.floor(math.log2(element.normal_max)) - element.fraction)
    fraction, exponent = np.frexp(largest / (element.normal_max + step / 2))
    if element is FP8E4M3:  # its largest value is even, so a tie still rounds down to it
        exponent -= fraction == 0.5
    scales = np.ldexp(1.0, np.where(largest == 0, -127, exponent.clip(-127, 127)))
    scales = np.where(np.isfinite(largest), scales, np.nan)
    return values / spread(scales), scales
