"""The data of constants, between MLIR's literals and the packed bytes that a `Value` holds."""

import binascii
import functools
import json
import math
import re
from collections.abc import Iterator

import numpy as np

from tosakit.errors import Unsupported
from tosakit.formats.mlir.attributes import NUMBER, Elements, number
from tosakit.formats.mlir.operations import Parser
from tosakit.formats.mlir.spelling import element_name
from tosakit.graph import Value
from tosakit.numerics import blocks, floats
from tosakit.numerics.dtypes import BLOCK, BOOL, FP8UE8M0, I8, I48, MXINT8, Array, DType, Shape
from tosakit.numerics.packing import Bytes, pack, unpack

_MOST_SPLAT_BYTES = 1 << 31  # in a whole file; a few characters can ask for any amount
_MOST_LISTED = 100  # elements; larger constants are written in hex
_CHUNK = 1 << 22

_INTEGERS = re.compile(rb"(?:\s*+-?\d{1,18}+\s*+,)*+")
_DECIMALS = re.compile(rb"(?:\s*+-?\d++\.\d*+(?:[eE][-+]?\d++)?+\s*+,)*+")
_ELEMENT_TYPE = re.compile(rb":\s*+\w++")
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))


def from_numbers(numbers: Array, dtype: DType) -> Array:
    """The stored form. Integers are signless, so either reading of their bits will do; past both is a ValueError."""
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return floats.encode(floats.round_to(numbers.astype(np.float64), dtype), dtype)
    bits = 1 if dtype is BOOL else dtype.bits
    if numbers.dtype.kind == "f":
        raise ValueError(f"expected integers for {dtype}; found a float")
    for end in (int(numbers.min(initial=0)), int(numbers.max(initial=0))):
        if not -(1 << (bits - 1)) <= end < 1 << bits:
            raise ValueError(f"{dtype} cannot hold {end}")
    wide = (numbers % (1 << 64)).astype(np.uint64) if numbers.dtype == object else numbers
    return (wide.astype(np.int64) << (64 - bits) >> (64 - bits)).astype(dtype.storage)


class Decoder:
    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.splat_bytes = 0
        self.decode = functools.cache(self._decode)  # an alias or a called function may use one many times

    def _decode(self, elements: Elements, dtype: DType) -> Bytes:
        """As `dtype`, which for integers may differ from the type of the literal."""
        own, shape = elements.type.dtype, elements.type.shape
        try:
            if own is None or shape is None or -1 in shape:
                raise ValueError("expected a constant of a TOSA type, with a static shape")
            if own is I8 and dtype is MXINT8:  # as LLVM 22 has it
                dtype = own
            if own is not dtype and any(kind.is_float or kind is BOOL for kind in (own, dtype)):
                raise ValueError(f"the constant is {own}, but its result is {dtype}")
            data = self._packed(elements, own, shape)
            if own is dtype:
                return data
            numbers = unpack(data, own, (math.prod(shape),)).astype(np.int64)
            unsigned = elements.type.unsigned and own.bits < 64
            return pack(from_numbers(numbers % (1 << own.bits) if unsigned else numbers, dtype), dtype)
        except ValueError as error:
            self.parser.refuse(elements.start, str(error))

    def _packed(self, elements: Elements, dtype: DType, shape: Shape) -> Bytes:
        parser, count = self.parser, math.prod(shape)
        if dtype.element:
            data = self._packed(elements, dtype.element, shape)
            return bytes(data) + _listed(elements.type.scales, FP8UE8M0, (count // BLOCK,)).tobytes()
        if dtype is MXINT8:
            dtype = I8
        if elements.resource == "__elided__":
            raise ValueError("the constant's data was elided; print the file again without the --mlir-elide-* options")
        if elements.resource is not None:
            if elements.resource not in parser.resources:
                raise ValueError(
                    f"the data of resource {elements.resource!r} is not in the file; it is elided or cut off"
                )
            raw = self._hex(*parser.resources[elements.resource], skip=4)  # it starts with its alignment
        elif parser.data.startswith(b'"0x', elements.start):
            raw = self._hex(elements.start, elements.end)
        else:
            text = re.sub(rb"//.*", b"", parser.data[elements.start : elements.end])
            text = (_ELEMENT_TYPE.sub(b"", text) if b":" in text else text).strip()
            if text and not text.startswith(b"["):
                return self._splat(elements, _listed(b"[%s]" % text, dtype, (1,)), dtype, count)
            return pack(_listed(text, dtype, shape), dtype) if count or text.strip(b"[], ") else b""
        width = dtype.byte_size(1)
        if len(raw) == count * width:
            return raw if dtype.bits >= 8 else pack(np.frombuffer(raw, dtype.storage), dtype)
        if dtype is BOOL and len(raw) == (count + 7) // 8:  # as LLVM had them up to version 22
            return np.unpackbits(np.frombuffer(raw, np.uint8), count=count, bitorder="little").tobytes()
        if elements.resource is None and len(raw) == width:
            return self._splat(elements, unpack(raw, dtype, (1,)), dtype, count)
        if elements.resource is not None and len(raw) == dtype.byte_size(count):
            return raw
        if elements.resource is not None and dtype is I48 and len(raw) == 8 * count:
            return pack(np.frombuffer(raw, np.int64), dtype)
        raise ValueError(f"the constant has {len(raw)} bytes; {dtype} {list(shape)} needs {count * width}")

    def _hex(self, start: int, end: int, skip: int = 0) -> bytes:
        data = self.parser.data
        try:
            return binascii.a2b_hex(memoryview(data)[start + 3 + 2 * skip : data.rindex(b'"', start + 1, end)])
        except ValueError:
            self.parser.refuse(start, "expected a string of pairs of hex digits")

    def _splat(self, elements: Elements, element: Array, dtype: DType, count: int) -> bytes:
        self.splat_bytes += dtype.byte_size(count)
        if self.splat_bytes > _MOST_SPLAT_BYTES:
            self.parser.refuse(elements.start, "constants of one repeated value take more than 2 GiB", Unsupported)
        repeats = math.lcm(dtype.bits, 8) // dtype.bits
        return pack(element.repeat(repeats), dtype) * -(-count // repeats)


def _listed(text: bytes, dtype: DType, shape: Shape) -> Array:
    """The flat stored array for nested lists."""
    punctuation, expected = text.translate(None, _NOT_PUNCTUATION), b""
    count = math.prod(shape)
    if 0 < count <= len(text):
        for size in reversed(shape):
            expected = b"[%s]" % ((expected + b",") * size)[:-1]
    if not expected or punctuation != expected:
        raise ValueError(f"expected {count} values, in lists of shape {list(shape)}")
    flat = text.translate(bytes.maketrans(b"[]", b"  "))
    if dtype is BOOL:
        flat = flat.replace(b"true", b" 1 ").replace(b"false", b" 0 ")
    if (_DECIMALS if dtype.is_float else _INTEGERS).fullmatch(flat + b","):
        return from_numbers(np.fromstring(flat, np.float64 if dtype.is_float else np.int64, sep=","), dtype)
    items = [item.strip() for item in flat.split(b",")]
    for item in items:
        if not re.fullmatch(NUMBER, item) or (b"." in item and not dtype.is_float):
            raise ValueError(f"expected a value of type {dtype}; found {item[:24].decode(errors='replace')!r}")
    if not dtype.is_float:
        return from_numbers(np.array([number(item) for item in items], object), dtype)
    stored = from_numbers(np.array([0.0 if b"x" in item else float(item) for item in items]), dtype)
    for index, item in enumerate(items):
        if b"x" in item:
            if not 0 <= (bits := int(item, 16)) < 1 << dtype.bits:
                raise ValueError(f"{item.decode()} is not a bit pattern of {dtype}")
            stored.view(f"u{stored.itemsize}")[index] = bits
    return stored


def literal(stored: Array, dtype: DType) -> str:
    """A number, or nested lists of them. Nine digits identify any float; what is not finite is given as bits."""
    if not dtype.is_float:
        return json.dumps(stored.tolist())
    with np.errstate(invalid="ignore"):
        pairs = zip(floats.decode(stored, dtype).ravel().tolist(), stored.ravel().view(f"u{stored.itemsize}").tolist())
    texts = [f"{real:.8e}" if math.isfinite(real) else f"0x{bits:X}" for real, bits in pairs]
    return json.dumps(np.array(texts).reshape(stored.shape).tolist()).replace('"', "")


def encode(value: Value) -> Iterator[bytes]:
    """What stands inside `dense<...>`."""
    dtype = value.dtype
    stored = unpack(value.data or b"", dtype, (value.size,))
    if value.size <= _MOST_LISTED or dtype is BOOL:  # versions of LLVM disagree on the hex form of booleans
        if value.size:
            splat = stored.tobytes() == stored[:1].tobytes() * value.size
            yield literal(stored[:1].reshape(()) if splat else stored.reshape(value.shape), dtype).encode()
        return
    raw = (stored.view(np.uint8) & ((1 << dtype.bits) - 1)).data if dtype.bits < 8 else memoryview(value.data or b"")
    raw = raw[: value.size * dtype.byte_size(1)]
    yield b'"0x'
    for start in range(0, len(raw), _CHUNK):
        yield binascii.b2a_hex(raw[start : start + _CHUNK]).upper()
    yield b'"'


def encode_typed(value: Value) -> tuple[str, str]:
    """For mxint8 and the block-scaled types: the scales, and nested lists in which each element has its type."""
    stored, element, scales = value.stored(), value.dtype.element or value.dtype, ""
    if value.dtype.element:
        stored, shared = blocks.split(stored)
        scales = literal(shared.reshape(-1), FP8UE8M0)[1:-1].replace("0xFF", "1.0e+39")  # LLVM reads only this as NaN
    if element is MXINT8:
        stored, element = stored.view(np.int8), I8
    return scales, re.sub(r"[^][, ]+", rf"\g<0> : {element_name(element)}", literal(stored, element))
