"""Taking callers' arrays as TOSA tensors: any layout or type is accepted so long as no value changes."""

from typing import Any

import numpy as np

from tosakit.errors import InputError
from tosakit.numerics import blocks, floats
from tosakit.numerics.dtypes import BLOCK, BOOL, FP8UE8M0, FP64, MXINT8, Array, DType, Shape
from tosakit.numerics.packing import packed_shape, unpack


def as_array(given: Any, what: str) -> Array:
    try:
        return np.asarray(given)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"{what} is not an array of numbers: {error}") from None


def is_stored(array: Array, dtype: DType) -> bool:
    """Whether its type alone shows that it is a stored array of `dtype`."""
    return dtype.fills_storage and array.dtype == dtype.storage


def to_stored(given: Any, dtype: DType, what: str, *, unsigned: bool = False) -> Array:
    """`given` in the stored form of `dtype`. `unsigned` says that the graph reads the bits as unsigned."""
    if dtype.element:
        elements, scales = block_parts(given, what)
        return blocks.joined(to_stored(elements, dtype.element, what), to_stored(scales, FP8UE8M0, what))
    array = as_array(given, what)
    if is_stored(array, dtype):
        return array
    found = array.dtype
    same_width = found.itemsize == dtype.storage.itemsize
    is_bytes = found.type is np.void and not found.names
    if dtype.ml_name and same_width and (is_bytes or found.kind == "u" or found.name == dtype.ml_name):
        bits = array.astype(dtype.storage) if found.kind == "u" else array.view(dtype.storage)
        if dtype.bits < 8 and (bits >> dtype.bits).any():
            raise InputError(f"{what} has a byte for each {dtype} element, but some have over {dtype.bits} bits set")
        return bits
    if dtype is MXINT8 and same_width and (is_bytes or found.kind == "i"):
        return array.view(dtype.storage)

    expected = f"{what} must be {dtype}, but is {found.name}"
    if found.type.__module__.startswith("ml_dtypes"):
        array = array.astype(np.float64)
    kind = array.dtype.kind
    if kind == "b" and dtype is BOOL:
        return np.asarray(array.view(np.uint8) != 0)
    if kind not in "iuf":
        raise InputError(expected)
    if dtype.is_float and kind != "f" and same_width and dtype.bits < 32:
        raise InputError(f"{expected}, which could mean either values or bits; convert it to a float type")

    with np.errstate(all="ignore"):
        if dtype.is_float:
            values = floats.round_to(array.astype(np.float64), dtype)
            fits = (values.astype(array.dtype) == array) & (values == array) | (array != array)
            stored = floats.encode(values, dtype)
        else:
            low, high = (0, 1) if dtype is BOOL else (dtype.min, dtype.max)
            if unsigned and not (array < 0).any():
                low, high = 0, 2 * high + 1
            whole = array.astype(np.int64)
            fits = (whole == array) & (whole >= low) & (whole <= high)
            stored = whole.astype(dtype.storage)
    if not fits.all():
        index = first_false(fits)
        advice = ""
        if kind == "u" and same_width and dtype.is_int:
            advice = f"; the graph reads this tensor as signed, so subtract {-dtype.min} or view the bits as {dtype}"
        elif kind == "f":
            advice = f"; {'round' if dtype.is_float else 'quantize'} the data to {dtype} first"
        raise InputError(f"{expected}, and element {list(index)} is {array[index]}, which does not fit{advice}")
    return np.asarray(stored)


def widen(stored: Array, dtype: DType) -> Array:
    """A stored tensor as precise mode holds it."""
    if dtype.element:
        elements, scales = blocks.split(stored)
        return blocks.joined(widen(elements, dtype.element), widen(scales, FP8UE8M0))
    if dtype.is_float and stored.dtype != FP64.storage:
        with np.errstate(invalid="ignore"):  # signalling NaNs
            return floats.decode(stored, dtype).astype(np.float64)
    return stored


def numbers(stored: Array, dtype: DType) -> Array:
    """As `widen`, but with any block scales applied. It takes any selection of a tensor's elements."""
    if dtype.element:
        return widen(stored["value"], dtype.element) * widen(stored["scale"], FP8UE8M0)
    return widen(stored, dtype)


def unpacked(array: Array, dtype: DType, shape: Shape) -> Array:
    """With a byte for each element, if `array` is a packed fp4 or fp6 tensor of that shape."""
    if array.shape != shape and array.itemsize == 1 and array.shape == packed_shape(shape, dtype):
        return unpack(array.tobytes(), dtype, shape)
    return array


def block_parts(given: Any, what: str, dtype: DType | None = None, shape: Shape = ()) -> tuple[Array, Array]:
    """The elements and scales of a block-scaled tensor in any form. Given its elements' type, they may be packed."""
    if isinstance(given, blocks.Elements) and given.scales:
        given = given, given.scales()
    if isinstance(given, np.ndarray) and given.dtype.names == ("value", "scale") and given.ndim:
        elements, scales = blocks.split(given)
        if given.shape[-1] % BLOCK == 0 and blocks.spread(scales).tobytes() != given["scale"].tobytes():
            raise InputError(f"{what} has different scales within a block of {BLOCK}")
    elif isinstance(given, tuple) and len(given) == 2:
        elements, scales = (as_array(part, what) for part in given)
    else:
        advice = "give the tuple (elements, scales), or put NAME_scale.npy beside NAME.npy"
        raise InputError(f"{what} is block-scaled, and lacks its scales; {advice}")
    if dtype:
        elements = unpacked(elements, dtype, shape)
        check_shape(elements.shape, shape, what)
    if not elements.ndim or elements.shape[-1] % BLOCK:
        raise InputError(f"{what} has shape {list(elements.shape)}; its rows must be whole blocks of {BLOCK}")
    check_shape(scales.shape, blocks.scale_shape(elements.shape), f"the scales of {what}")
    return elements, scales


def first_false(passed: Array) -> Shape:
    return tuple(int(i) for i in np.unravel_index(np.argmin(passed), np.shape(passed)))


def check_shape(found: Shape, expected: Shape, what: str) -> None:
    if found == expected:
        return
    hint = ""
    if len(found) == len(expected) >= 3 and (found[0], *found[2:], found[1]) == expected:
        hint = f"; it looks like NCHW where the graph takes NHWC: transpose by {(0, *range(2, len(found)), 1)}"
    elif len(found) == len(expected) >= 3 and (found[0], found[-1], *found[1:-1]) == expected:
        order = (0, len(found) - 1, *range(1, len(found) - 1))
        hint = f"; it looks like NHWC where the graph takes NCHW: transpose by {order}"
    elif (1, *found) == expected:
        hint = "; it lacks the leading batch dimension"
    raise InputError(f"{what} must have shape {list(expected)}, but has {list(found)}{hint}")
