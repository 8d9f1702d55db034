"""The verifier's modes. Each takes flat arrays: floats as fp64, and integers as they are stored."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tosakit.numerics.dtypes import FP8UE8M0, MXINT8, Array, DType

Info = dict[str, Any]


class Judged(NamedTuple):
    """`wrong` indexes the failing elements; the arrays beside it have an entry for each."""

    used: float
    wrong: Array
    low: Array
    high: Array
    excess: Array  # orders the failures
    sums: tuple[float, float] = (0.0, 0.0)  # of the errors and their squares, for the tests on a whole tensor


def ulp(values: Array, dtype: DType) -> Array:
    """The unit in the last place that `dtype` has at each value; 0 at zero, infinity and NaN."""
    if dtype is MXINT8:
        return np.full(values.shape, 1 / 64)
    power = (values.view(np.int64) & 0x7FF << 52).view(np.float64)
    units = np.maximum(power, dtype.normal_min) * 2.0**-dtype.fraction
    units[(values == 0) | (power == np.inf)] = 0
    return units


def within(result: Array, reference: Array, dtype: DType, away: Any, toward: Any = None) -> Judged:
    """Whether each result is at most `away` further from zero than the reference, and at most `toward` nearer."""
    error = np.abs(result - reference)
    allowed = away if toward is None else np.where((result < reference) == (reference > 0), toward, away)
    share = error / allowed
    share[error == 0] = 0
    # Nearly every element is plainly inside; only the rest need the rules for the ends of the range.
    doubtful = np.flatnonzero(~(share < 0.999))
    x, ideal, doubtful_share = result[doubtful], reference[doubtful], share[doubtful]
    away, toward = (np.broadcast_to(e, result.shape)[doubtful] for e in (away, away if toward is None else toward))
    sign = np.where(ideal < 0, -1.0, 1.0)
    x, low, high = sign * x, np.abs(ideal) - toward, np.abs(ideal) + away
    if dtype.has_nan:
        low, high = (np.where(np.abs(end) > dtype.normal_max, end * np.inf, end) for end in (low, high))
    else:  # the type saturates
        largest = np.where(sign < 0, 2.0, dtype.normal_max) if dtype is MXINT8 else dtype.normal_max
        low, high = np.minimum(low, largest), np.minimum(high, largest)
    passed = (x >= low) & (x <= high)
    if dtype.bits >= 16:
        passed |= (x == 0) & (low < dtype.normal_min)  # flushed
    if not dtype.has_infinity and dtype is not FP8UE8M0:
        passed |= np.isnan(x) & (high == np.inf)
    passed = np.where(np.isnan(ideal), np.isnan(x) | (not dtype.has_nan), passed | ~np.isfinite(away))
    share[doubtful] = np.where(passed & ~(doubtful_share <= 1), 0, doubtful_share)
    low, high = np.where(sign < 0, -high, low), np.where(sign < 0, -low, high)
    failed = ~passed
    return Judged(_largest(share), doubtful[failed], low[failed], high[failed], _excess(share, error, doubtful[failed]))


def _largest(shares: Array) -> float:
    return float(np.nan_to_num(shares.max(), nan=np.inf, posinf=np.inf))


def _excess(share: Array, error: Array, wrong: Array) -> Array:
    """Where nothing is allowed, every share is infinite, and the error itself tells them apart."""
    return np.where(share[wrong] == np.inf, np.minimum(error[wrong], 1e100) * 1e200, share[wrong])


def between(result: Array, low: Array, high: Array) -> Judged:
    wrong = np.flatnonzero(result != low if low is high else (result < low) | (result > high))
    x, below, above = (array[wrong].astype(np.float64) for array in (result, low, high))
    used = math.inf if len(wrong) else 0.0
    return Judged(used, wrong, low[wrong], high[wrong], np.maximum(below - x, x - above))


def _exact(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    if not dtype.is_float:
        return between(result, reference, reference)
    if dtype.bits >= 16:
        return within(result, reference, dtype, 0.0)
    both_nan = np.isnan(result) & np.isnan(reference)
    reference = np.where(both_nan, 0, reference)
    return between(np.where(both_nan, 0, result), reference, reference)


def _ulp(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    units = ulp(reference, dtype)
    toward = units * info["ulp_lower"] if info.get("ulp_lower") else None
    return within(result, reference, dtype, units * info["ulp"], toward)


def _abs_error(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    base = info.get("base_bound", 0.0)
    magnitude, ulps = (bounds, base) if info.get("bound_as_magnitude") else (reference, bounds + base)
    size = np.maximum(np.abs(magnitude), dtype.normal_min)
    if info.get("lower_bound"):
        size = np.maximum(np.divide(info["lower_bound"], ulps), size)
    error = size * 2.0 ** (-dtype.fraction / info.get("normal_divisor", 1)) * ulps
    error = np.where((np.isinf(ulps) & (magnitude == 0)) | (ulps == 0), 0, error)
    return within(result, reference, dtype, np.maximum(error, info.get("max_compare", 0)))


def _reduce_product(result: Array, reference: Array, bounds: Array | None, dtype: DType, info: Info) -> Judged:
    if bounds is not None:
        return _product_in_any_order(result, reference, bounds, dtype, info["n"])
    growth = np.power(1 + 2.0 ** (-info.get("m", dtype.fraction) - 1), info["n"]) - 1
    return within(
        result, reference, dtype, np.maximum(np.abs(reference), 0 if "m" in info else dtype.normal_min) * growth
    )


def _product_in_any_order(result: Array, reference: Array, largest: Array, dtype: DType, count: float) -> Judged:
    """TOSA 1.1 as Arm's verifier has it: partial products may turn subnormal, reach zero or overflow."""
    unit = 2.0 ** (-dtype.fraction - 1)
    drift, size = np.power(1 + unit, count - 1), np.abs(reference)
    rounding = unit * np.fmax(dtype.normal_min * drift * largest / size, 1)  # of the smallest partial product
    error = np.where(size == 0, 0, size * (np.power(1 + np.minimum(rounding, 0.5), count) - 1))
    overflowed = np.where(
        np.isnan(result), (rounding >= 1), np.isinf(result) & (np.signbit(result) == np.signbit(reference))
    )
    excused = (largest * drift > dtype.normal_max) & overflowed | np.isinf(largest) & (size != 0)
    return within(result, reference, dtype, np.where(excused, np.inf, error))


def _from_block(result: Array, reference: Array, scales: Array, dtype: DType, info: Info) -> Judged:
    error = np.maximum(ulp(reference / scales, dtype) * scales, dtype.normal_min)
    return within(result, reference, dtype, np.where(np.isfinite(reference * error) & (reference != 0), error, 0))


def _max_relative(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    in_ulps = max(info["max"], dtype.normal_min) * 2.0**-dtype.fraction * info["ulp_bound"]
    return within(result, reference, dtype, max(in_ulps, info["max"] * info["scale"]))


def _precomputed(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    return within(result, reference, dtype, bounds)


def _rescale_inexact(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    view = f"{'u' if info['unsigned_data'] else 'i'}{result.itemsize}"
    return between(result.view(view), reference.view(view), bounds.view(view))


def _fp_special(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    """Only the kind of each value counts: NaN, or finite or infinite with its sign."""
    nan, ideal_nan = np.isnan(result), np.isnan(reference)
    alike = (np.isfinite(result) == np.isfinite(reference)) & (np.signbit(result) == np.signbit(reference)) & ~nan
    passed = np.where(ideal_nan, nan, alike | (nan & np.isnan(bounds)) | ((result == 0) & (reference == 0)))
    wrong = np.flatnonzero(~passed)
    ideal = reference[wrong]
    ends = [np.where(np.isfinite(ideal), np.copysign(size, ideal), ideal) for size in (0, dtype.normal_max)]
    return Judged(math.inf if len(wrong) else 0.0, wrong, np.minimum(*ends), np.maximum(*ends), np.zeros(len(wrong)))


def dot_limits(info: Info) -> tuple[float, float, float]:
    """The limits on an error, on the mean squared error, and on the squared sum of the errors over their number."""
    if "ks" in info:
        return info["ks"], 0.4 * info["ks"], 4 * info["ks"]
    variance = info.get("variance_error_bound", 4 * 0.4 * info["ksb"])
    return info.get("abs_bound", 2 * info["ksb"]), variance, 10 * variance


def _dot_product(result: Array, reference: Array, bounds: Array, dtype: DType, info: Info) -> Judged:
    limit, half_ulp = dot_limits(info)[0], 2.0 ** (-1 - dtype.fraction)
    unit = np.maximum(bounds * half_ulp, dtype.normal_min)
    error = (result - reference) / unit
    overflow = dtype.normal_max + 2.0 ** math.floor(math.log2(dtype.normal_max)) * half_ulp
    unbounded = ~(bounds * (1 + limit * half_ulp) < overflow) if dtype.has_infinity else np.isnan(bounds)
    ideal_nan, empty = np.isnan(reference), bounds == 0
    error[unbounded | ideal_nan | empty] = 0
    size = np.abs(error)
    size[(ideal_nan & ~np.isnan(result)) | (empty & ~ideal_nan & ((result != 0) | (reference != 0)))] = np.inf
    wrong = np.flatnonzero(~(size <= limit))
    room = np.where(empty[wrong], 0, unit[wrong] * limit)
    sums = float(error.sum()), float(np.square(error).sum())
    used = _largest(size) / limit if limit else 0.0
    return Judged(used, wrong, reference[wrong] - room, reference[wrong] + room, size[wrong], sums)


MODES: dict[str, Callable[[Array, Array, Any, DType, Info], Judged]] = {
    "EXACT": _exact,
    "ULP": _ulp,
    "ABS_ERROR": _abs_error,
    "REDUCE_PRODUCT": _reduce_product,
    "MAX_RELATIVE": _max_relative,
    "PRECOMPUTED": _precomputed,
    "RESCALE_INEXACT": _rescale_inexact,
    "FP_SPECIAL": _fp_special,
    "DOT_PRODUCT": _dot_product,
    "FROM_BLOCK": _from_block,
}
MODES_WITH_BOUNDS = {"ABS_ERROR", "PRECOMPUTED", "RESCALE_INEXACT", "FP_SPECIAL", "DOT_PRODUCT", "FROM_BLOCK"}
MODES_THAT_USE_BOUNDS = MODES_WITH_BOUNDS | {"REDUCE_PRODUCT"}  # which has them from TOSA 1.1
