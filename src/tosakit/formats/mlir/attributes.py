"""MLIR's types, attributes and locations."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tosakit.formats.mlir.scanner import STRING, Scanner, as_text, unquote
from tosakit.formats.mlir.spelling import BLOCK_LAYOUT, BLOCK_SCALED_TYPE, ELEMENT_TYPES
from tosakit.graph import UNRANKED
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BLOCK_SCALED, SHAPE, DType, Shape

NUMBER = rb"-?(?:0x[0-9A-Fa-f]{1,32}+|\d{1,300}+(?:\.\d*+(?:[eE][-+]?\d++)?)?)(?!\w)"

_NUMBER = re.compile(NUMBER)
_PLAIN_TENSOR = re.compile(rb"tensor<[\w?]++>")
_DIMENSION = re.compile(rb"(\d{1,18}|[?*])\s*+x")
_LENGTH = re.compile(rb"\d{1,9}")
_SIGNED = re.compile(r"(?:(u)i?|si)(\d+)")
_IDENTIFIER = re.compile(rb"[!#]?[A-Za-z_][\w$.]*+")
_KEY = re.compile(rb"[\w$.-]++")
_STRING = re.compile(STRING)
_ALIAS_IN_LOCATION = re.compile(STRING + rb"?|#[\w$.]++")
_BLOCK_SCALED = re.compile(rb"<\s*+(\w++)\s*+:\s*+(\w++)\s*+:\s*+([!\w.]++)\s*+(?:,\s*+\{([^}]*+)\}\s*+)?>")
_HIGHEST_RANK = 64  # as in NumPy
_LONGEST_LOCATION = 2000  # aliases can double it at every step


@dataclass(frozen=True, slots=True)
class Type:
    """`name` is the element's, as written. `dtype` is None if TOSA has no such type, `shape` if it is no tensor."""

    name: str
    dtype: DType | None = None
    shape: Shape | None = None
    unsigned: bool = False
    scales: bytes = b""  # of a block-scaled constant, as a list


@dataclass(slots=True)
class Signature:
    inputs: list[Type]
    outputs: list[Type]


@dataclass(slots=True, eq=False)
class Elements:
    """A constant that is not decoded yet: a span of the text, or the name of a resource."""

    start: int
    end: int
    type: Type
    resource: str | None = None


@dataclass(slots=True)
class Other:
    """An attribute of some dialect, with its brackets."""

    name: str
    body: str


def number(text: bytes) -> int | float:
    return float(text) if b"." in text else int(text, 16 if b"x" in text else 10)


class AttributeParser(Scanner):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.aliases: dict[str, Any] = {}
        self.locations: dict[bytes, bytes] = {}
        self._tensors: dict[bytes, Type] = {}

    def alias(self) -> None:
        name = self.take(_IDENTIFIER, "the name of an alias")
        self.expect(b"=")
        if text := self.location():
            self.locations[name] = self._expanded(text)
        else:
            self.aliases[name.decode()] = self.type() if name.startswith(b"!") else self.attribute()

    def location(self) -> bytes:
        """The text inside a `loc(...)`, if there is one here."""
        if not self.accept(b"loc("):
            return b""
        return self.bracketed(1)[:-1].strip() or b"unknown"

    def _expanded(self, text: bytes) -> bytes:
        return _ALIAS_IN_LOCATION.sub(lambda found: self.locations.get(found[0], found[0])[:_LONGEST_LOCATION], text)

    def location_text(self, text: bytes) -> str:
        """As a node holds it. Aliases of locations follow their uses, so this waits until all is parsed."""
        text = self.locations.get(text) or self._expanded(text) if b"#" in text else text
        if text in (b"", b"unknown"):
            return ""
        return as_text(unquote(text) if _STRING.fullmatch(text) else b"loc(%s)" % text)

    def type(self) -> Type:
        plain = _PLAIN_TENSOR.match(self.data, self.at)
        if plain and plain[0] in self._tensors:
            self.move(plain.end())
            return self._tensors[plain[0]]
        start = self.at
        found = self._named_type(start, self.take(_IDENTIFIER, "a type").decode())
        if plain:
            self._tensors[plain[0]] = found
        return found

    def _named_type(self, start: int, name: str) -> Type:
        if name == "tensor":
            self.expect(b"<")
            sizes = []
            while size := self.match(_DIMENSION):
                sizes.append(size[1])
            if len(sizes) > _HIGHEST_RANK:
                self.refuse(start, f"the tensor has rank {len(sizes)}; the most is {_HIGHEST_RANK}")
            element = self.type()
            if self.accept(b","):
                self.attribute()
            self.expect(b">")
            shape = UNRANKED if b"*" in sizes else tuple(-1 if size == b"?" else int(size) for size in sizes)
            return replace(element, dtype=element.dtype if element.shape is None else None, shape=shape)
        if name == BLOCK_SCALED_TYPE and self.sees(b"<"):
            parts = _BLOCK_SCALED.fullmatch(self.bracketed())
            if not parts or (parts[1].decode(), parts[2].decode()) != BLOCK_LAYOUT:
                return Type(name)
            dtype = BLOCK_SCALED.get(ELEMENT_TYPES.get(parts[3].decode(), SHAPE))
            return Type(name, dtype, scales=b"[%s]" % (parts[4] or b""))
        if name == "!tosa.shape":
            self.expect(b"<")
            rank = int(self.take(_LENGTH, "a rank"))
            self.expect(b">")
            return Type(name, SHAPE, (rank,))
        if name in ("!quant.uniform", "!quant.any"):  # operators carry their own zero points; only the storage counts
            self.expect(b"<")
            storage = _element(self.word("a storage type"))
            self.bracketed(1)
            return Type(name, storage.dtype, None, storage.unsigned)
        if self.sees(b"<"):
            self.bracketed()
            return Type(name)
        if name.startswith("!") and "." not in name:
            return self.aliases.get(name) or self.refuse(start, f"the type {name} is not defined")
        return _element(name)

    def types(self) -> list[Type]:
        """One type, or any number in parentheses."""
        return self.items(self.type, b")") if self.accept(b"(") else [self.type()]

    def signature(self) -> Signature:
        self.expect(b"(")
        inputs = self.items(self.type, b")")
        self.expect(b"->")
        return Signature(inputs, self.types())

    def dictionary(self) -> dict[str, Any]:
        """Empty if there is none here."""
        return dict(self.items(self._entry, b"}")) if not self.sees(b"{-#") and self.accept(b"{") else {}

    def _entry(self) -> tuple[str, Any]:
        return self.name("the name of an attribute"), self.attribute() if self.accept(b"=") else True

    def symbol(self) -> bytes:
        self.expect(b"@")
        return self.string() if self.sees(b'"') else self.take(_KEY, "a name")

    def attribute(self) -> Any:
        """Strings and symbols come back as bytes, and a bare word as a `Type` of that name."""
        start = self.at
        if found := self.match(_NUMBER):
            return self._typed_number(start, found[0])
        if self.accept(b"["):
            return self.items(self.attribute, b"]")
        if self.sees(b"{"):
            return self.dictionary()
        if self.sees(b"("):
            return self.signature()
        if self.sees(b'"'):
            text = self.string()
            if self.accept(b":"):
                self.type()
            return text
        if self.sees(b"@"):
            text = self.symbol()
            while self.accept(b"::"):
                text = self.symbol()
            return text
        if self.location():
            return Other("loc", "")
        return self._named_attribute(start, self.take(_IDENTIFIER, "a value").decode())

    def _typed_number(self, start: int, text: bytes) -> int | float:
        value = number(text)
        dtype = self.type().dtype if self.accept(b":") else None
        if dtype and dtype.is_float and not dtype.element and b"x" in text:
            if not 0 <= value < 1 << dtype.bits:
                self.refuse(start, f"{text.decode()} is not a bit pattern of {dtype}")
            with np.errstate(invalid="ignore"):
                return floats.decode(np.array(value, f"u{dtype.storage.itemsize}").view(dtype.storage), dtype).item()
        return value

    def _named_attribute(self, start: int, name: str) -> Any:
        if name in ("true", "false", "unit"):
            return name != "false"
        if name == "array":
            self.expect(b"<")
            self.type()
            self.accept(b":")
            return self.items(self.attribute, b">")
        if name in ("dense", "dense_resource", "opaque"):
            return self._elements(name)
        if name.startswith("#") or name in ("affine_map", "affine_set", "sparse", "strided"):
            if not self.sees(b"<"):
                return self.aliases.get(name, Other(name, ""))
            other = Other(name, as_text(self.bracketed()))
            if self.accept(b":"):
                self.type()
            return other
        return self._named_type(start, name)

    def _elements(self, form: str) -> Elements:
        self.expect(b"<")
        leading = self.type() if form == "dense" and self.sees(b"tensor") else None  # for types that are not built in
        if leading:
            self.expect(b":")
        start, resource = self.at, None
        if form == "dense":
            end = self.data.find(b">", start)
            if self.sees(b'"') and not self.sees(b'"0x'):  # text, in another dialect's attribute
                end = start + len(self.bracketed(1)) - 1
            self.move(end if end >= 0 else len(self.data))
            self.expect(b">")
            if leading:
                return Elements(start, end, leading)
        else:
            resource = self.resource_name() if form == "dense_resource" else "__elided__"
            end = self.at
            self.bracketed(1)
        self.expect(b":")
        return Elements(start, end, self.type(), resource)

    def resource_name(self) -> str:
        return as_text(self.string() if self.sees(b'"') else self.take(_KEY, "the name of a resource"))


def _element(name: str) -> Type:
    signed = _SIGNED.fullmatch(name)
    return Type(name, ELEMENT_TYPES.get(f"i{signed[2]}" if signed else name), None, bool(signed and signed[1]))
