"""Judging one result against a reference: the preliminary checks, then the mode."""

import math
from typing import Any

import numpy as np

from tosakit.compliance import modes
from tosakit.compliance.config import Rule, read_config, rule_named
from tosakit.compliance.verdict import Element, Verdict
from tosakit.errors import InputError, Unsupported
from tosakit.numerics import blocks
from tosakit.numerics.conversion import as_array, block_parts, first_false, to_stored, unpacked, widen
from tosakit.numerics.dtypes import FP8UE8M0, I64, MXINT8, TYPES_OF_1_0, Array, DType

_CHUNK = 1 << 14  # elements whose temporaries stay in the cache


def verify_data(ref: Any, bounds: Any, imp: Any, config: Any, name: str) -> Verdict:
    """Judge `imp`, the result for tensor `name`, against the precise reference and its bounds, which may be None.

    `config` is a compliance configuration, as a dict or JSON text. A bad configuration or reference raises.
    Where it names a tensor of scales, `ref` and `imp` are each the tuple (elements, scales).
    """
    return judge(rule_named(read_config(config), name), name, ref, bounds, imp)


def judge(rule: Rule, name: str, reference: Any, bounds: Any, result: Any) -> Verdict:
    if rule.mode not in modes.MODES:
        raise Unsupported(f"tosakit lacks the verifier mode {rule.mode}")
    if rule.scale:
        return _judge_blocks(rule, rule.scale, name, reference, result)
    result, reference = as_array(result, "the result"), as_array(reference, "the reference")
    shape = reference.shape if rule.shape is None else rule.shape
    dtype = rule.dtype or _implied_type(rule, reference, result)
    reference = _expected(reference, "reference", name, rule, dtype, shape)
    if bounds is None and rule.mode in modes.MODES_WITH_BOUNDS:
        raise InputError(f"mode {rule.mode} needs a bounds tensor for {name!r}; precise mode writes it")
    if bounds is None or rule.mode not in modes.MODES_THAT_USE_BOUNDS:
        bounds = None
    else:
        bounds = _expected(as_array(bounds, "the bounds"), "bounds tensor", name, rule, dtype, shape)
        _check_bounds(rule, name, reference, bounds)
        bounds = bounds.reshape(-1)

    result = unpacked(result, dtype, shape)
    if fault := result_fault(result, dtype, shape, rule.unsigned):
        return Verdict(name, rule.mode, reference.size, reason=fault)
    result = result.astype(result.dtype.newbyteorder("="), copy=False).view(dtype.storage)
    with np.errstate(all="ignore"):
        return _apply(rule, name, dtype, shape, result.reshape(-1), reference.reshape(-1), bounds)


def _judge_blocks(rule: Rule, scale_rule: Rule, name: str, reference: Any, result: Any) -> Verdict:
    """The scales first; then the elements, against the reference's at the scales that the result chose."""
    ideal, ideal_scales = block_parts(reference, f"the reference for {name!r}")
    rule = rule._replace(scale=None, shape=ideal.shape if rule.shape is None else rule.shape)
    try:
        elements, scales = block_parts(result, "the result", rule.dtype, ideal.shape)
    except InputError as error:
        return Verdict(name, rule.mode, ideal.size, reason=str(error))
    if rule.mode == "ULP" and not result_fault(scales, FP8UE8M0, ideal_scales.shape, False):
        ideal = _expected(ideal, "reference", name, rule, rule.dtype or MXINT8, rule.shape or ())
        chosen = widen(scales.view(FP8UE8M0.storage), FP8UE8M0)
        free = np.isnan(ideal_scales)  # a block with an infinity or NaN may hold anything
        with np.errstate(all="ignore"):
            ideal = ideal * blocks.spread(ideal_scales / chosen)
        ideal_scales = np.where(free, chosen, ideal_scales) if ideal_scales.dtype == np.float64 else ideal_scales
        if rule.dtype and not result_fault(elements, rule.dtype, ideal.shape, False):
            ideal = np.where(blocks.spread(free), widen(elements.view(rule.dtype.storage), rule.dtype), ideal)
    verdict = judge(scale_rule, rule.scale_name or name, ideal_scales, None, scales)
    return judge(rule, name, ideal, None, elements) if verdict else verdict


def result_fault(result: Array, dtype: DType, shape: tuple[int, ...], unsigned: bool) -> str:
    """What is wrong with a result's shape or type, if anything."""
    if result.shape != shape:
        return f"the shape is {list(result.shape)}, not {list(shape)}"
    return "" if _has_type(result, dtype, unsigned) else f"the type is {result.dtype.name}, not {dtype}"


def _has_type(array: Array, dtype: DType, unsigned: bool = False) -> bool:
    found = array.dtype
    if found.itemsize != dtype.storage.itemsize:
        return False
    if found.name in (dtype.storage.name, dtype.ml_name):
        return True
    if dtype.ml_name or dtype is MXINT8:
        return (found.type is np.void and not found.names) or (dtype is MXINT8 and found.kind == "i")
    return unsigned and dtype.is_int and found.kind == "u"


def _implied_type(rule: Rule, reference: Array, result: Array) -> DType:
    """The earliest configurations name no type."""
    floats = reference.dtype.kind not in "biu"
    suited = [
        dtype
        for dtype in (*TYPES_OF_1_0, I64)
        if dtype.is_float == floats and _has_type(result if floats else reference, dtype)
    ]
    suited = [dtype for dtype in suited if dtype.bits == 8 * dtype.storage.itemsize and dtype.kind != "shape"]
    if len(suited) != 1 or (rule.mode != "EXACT" and floats == (rule.mode == "RESCALE_INEXACT")):
        raise InputError(f"the configuration needs a data_type to judge a {result.dtype.name} result by {rule.mode}")
    return suited[0]


def _expected(array: Array, what: str, name: str, rule: Rule, dtype: DType, shape: tuple[int, ...]) -> Array:
    what = f"the {what} for {name!r}"
    if array.shape != shape or not array.size:
        raise InputError(f"{what} has shape {list(array.shape)}; expected {list(shape) if array.size else 'elements'}")
    if not dtype.is_float:
        return to_stored(array, dtype, what, unsigned=rule.unsigned)
    if array.dtype.name != "float64":
        raise InputError(f"{what} is {array.dtype.name}, not fp64; rerun with precise mode")
    return array.astype(np.float64, copy=False)


def _check_bounds(rule: Rule, name: str, reference: Array, bounds: Array) -> None:
    if rule.mode in ("RESCALE_INEXACT", "FP_SPECIAL") or (bounds >= 0).all():
        return
    negative = (bounds < 0) & (not rule.info.get("bound_as_magnitude"))
    bad = (negative | np.isnan(bounds) & (rule.mode != "DOT_PRODUCT")) & ~np.isnan(reference)
    if bad.any():
        index = first_false(~bad)
        raise InputError(f"the bounds tensor for {name!r} is {bounds[index]} at {list(index)}, which bounds no error")


def _apply(
    rule: Rule, name: str, dtype: DType, shape: tuple[int, ...], result: Array, reference: Array, bounds: Array | None
) -> Verdict:
    mode, count = modes.MODES[rule.mode], len(result)
    chunk = _CHUNK if dtype.is_float else 16 * _CHUNK
    used = total = squares = 0.0
    wrong, worst, most = [], None, -math.inf
    for start in range(0, count, chunk):
        part = slice(start, start + chunk)
        values = widen(result[part], dtype)
        judged = mode(values, reference[part], None if bounds is None else bounds[part], dtype, rule.info)
        used, total, squares = max(used, judged.used), total + judged.sums[0], squares + judged.sums[1]
        if len(judged.wrong):
            wrong.append(judged.wrong + start)
            excess = np.nan_to_num(judged.excess, nan=np.inf, posinf=np.inf)
            if excess[which := int(excess.argmax())] > most:
                most, at = excess[which], judged.wrong[which]
                index = tuple(map(int, np.unravel_index(start + at, shape)))
                pair = np.array([values[at], reference[start + at]]).astype(judged.low.dtype)
                worst = _element(index, pair, judged.low[which].item(), judged.high[which].item(), dtype)
    if wrong:
        indices = np.concatenate(wrong)
        return Verdict(name, rule.mode, count, len(indices), used, worst, wrong=indices)
    if rule.mode != "DOT_PRODUCT":
        return Verdict(name, rule.mode, count, used=used)
    _, variance, bias = modes.dot_limits(rule.info)
    tests = {"variance test: the mean squared error": (squares, variance * count, count)}
    if 3 <= rule.info["s"] <= 5:
        tests["bias test: the mean error"] = abs(total), math.sqrt(bias * count), count
    reasons = [f"{test} is {x / n:.4g}, above {most / n:.4g}" for test, (x, most, n) in tests.items() if x > most]
    used = max(used, *(x / most if most else 0.0 for x, most, _ in tests.values()))
    return Verdict(name, rule.mode, count, used=used, reason="; ".join(f"fails the {reason}" for reason in reasons))


def _element(index: tuple[int, ...], pair: Array, low: float, high: float, dtype: DType) -> Element:
    result, reference = pair.tolist()
    error = abs(result - reference)
    if dtype.is_float:
        error /= float(modes.ulp(pair, dtype)[1]) or dtype.normal_min * 2.0**-dtype.fraction
    return Element(index, result, reference, low, high, error)
