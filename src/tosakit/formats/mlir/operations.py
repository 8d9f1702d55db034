"""MLIR's operations, in the generic form and the custom ones, as a tree that no longer shows which it was."""

import re
from dataclasses import dataclass, field
from typing import Any

from tosakit.errors import Unsupported
from tosakit.formats.mlir.attributes import AttributeParser, Signature, Type
from tosakit.formats.mlir.scanner import as_text

MODULES = ("module", "builtin.module")
FUNCTIONS = ("func.func", "func", "builtin.func", "util.func")
CALLS = ("func.call", "call", "std.call", "util.call")
RETURNS = ("func.return", "return", "std.return", "util.return", "tosa.yield")
CONSTANTS = ("arith.constant", "constant", "std.constant")
RETYPINGS = ("tensor.cast", "quant.scast", "builtin.unrealized_conversion_cast", "unrealized_conversion_cast")

_NAME = rb"(?:\d++|[A-Za-z_$.-][\w$.-]*+)"
_RESULT = re.compile(rb"(%" + _NAME + rb")(?:\s*+:\s*+(\d{1,4}))?")
_VALUE = re.compile(rb"%" + _NAME)
_USE = re.compile(rb"(%" + _NAME + rb")(?:#(?:0\b|(\d++)))?")
_LABEL = re.compile(rb"\^" + _NAME)
_KEYWORD = re.compile(rb"([a-z_]\w*+)\s*+([(<])")
_VISIBILITY = re.compile(rb"(?:public|private|nested)\b")


@dataclass(slots=True)
class Region:
    arguments: list[tuple[str, Type]]
    operations: list["Operation"]


@dataclass(slots=True)
class Operation:
    """The results of `%a:2` are named `%a` and `%a#1`. Of the attributes, `properties` are the operator's own."""

    name: str
    at: int
    results: list[str]
    operands: list[tuple[str, int]] = field(default_factory=list)  # with their places in the text
    attributes: dict[str, Any] = field(default_factory=dict)
    properties: list[str] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    operand_types: list[Type] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    location: bytes = b""


class Parser(AttributeParser):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.resources: dict[str, tuple[int, int]] = {}  # the span of each one's string

    def file(self) -> list[Operation]:
        operations = []
        while self.at < len(self.data):
            if self.accept(b"{-#"):
                self.items(self._metadata, b"#-}")
            elif self.sees((b"#", b"!")):
                self.alias()
            else:
                operations.append(self.operation())
        return operations

    def _metadata(self) -> None:
        name = self.resource_name()
        self.expect(b":")
        if self.accept(b"{"):
            self.items(self._metadata, b"}")
        elif self.sees(b'"0x') and (end := self.data.find(b'"', self.at + 1)) > 0:
            self.resources[name] = self.at, end + 1
            self.move(end + 1)
        else:
            self.attribute()

    def operation(self) -> Operation:
        results: list[str] = []
        if self.sees(b"%"):
            results = [name for group in self.items(self._results, b"=") for name in group]
        at, generic = self.at, self.sees(b'"')
        op = Operation(self.name("an operation"), at, results)
        if generic:
            self._generic(op)
        elif op.name == "tosa.cond_if":
            self._cond_if(op)
        elif op.name == "tosa.while_loop":
            self._while_loop(op)
        elif op.name in MODULES:
            if self.sees(b"@"):
                self.symbol()
            op.attributes = self._keyword_dictionary()
            op.regions = [self._region()]
        elif op.name in FUNCTIONS:
            self._function(op)
        else:
            self._simple(op)
        op.location = self.location()
        if results and len(results) != len(op.types):
            self.refuse(at, f"{op.name} has {len(results)} results, but {len(op.types)} result types")
        return op

    def _results(self) -> list[str]:
        found = self.match(_RESULT) or self.fail("a result such as %0")
        name = found[1].decode()
        return [name, *(f"{name}#{index}" for index in range(1, int(found[2] or 1)))]

    def _use(self) -> tuple[str, int]:
        found = self.match(_USE) or self.fail("an operand such as %0")
        return found[0 if found[2] else 1].decode(), found.start()

    def _uses(self) -> list[tuple[str, int]]:
        uses = [self._use()] if self.sees(b"%") else []
        while uses and self.accept(b","):
            uses.append(self._use())
        return uses

    def _typed(self, op: Operation) -> None:
        self.expect(b":")
        signature = self.signature()
        op.operand_types, op.types = signature.inputs, signature.outputs

    def _keyword_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.accept(b"attributes") else {}

    def _properties(self, op: Operation) -> None:
        if self.accept(b"<"):
            op.attributes |= (properties := self.dictionary())
            op.properties += properties
            self.expect(b">")

    def _generic(self, op: Operation) -> None:
        self.expect(b"(")
        op.operands = self.items(self._use, b")")
        self._properties(op)
        if self.accept(b"("):
            op.regions.append(self._region())
            while self.accept(b","):
                op.regions.append(self._region())
            self.expect(b")")
        op.attributes |= self.dictionary()
        self._typed(op)

    def _simple(self, op: Operation) -> None:
        """The custom forms without regions."""
        if op.name in RETURNS:
            op.attributes, op.operands = self.dictionary(), self._uses()
            while op.operands and self.accept(b"," if op.operand_types else b":"):
                op.operand_types.append(self.type())
        elif op.name in CALLS:
            op.attributes["callee"] = self.symbol()
            self._generic(op)
        elif op.name in CONSTANTS:
            op.attributes = self.dictionary() | {"value": (value := self.attribute())}
            op.types = [getattr(value, "type", None) or self.refuse(op.at, "expected a constant tensor")]
        elif op.name in RETYPINGS:
            op.operands, op.attributes = self._uses(), self.dictionary()
            self.expect(b":")
            op.operand_types = [self.type()]
            self.expect(b"to")
            op.types = [self.type()]
            self.dictionary()
        elif not op.name.startswith("tosa."):
            self.refuse(op.at, f"expected an operation of TOSA; found {op.name!r}", Unsupported)
        elif self.sees(b"@"):
            self._variable(op)
        else:
            op.operands = self._uses()
            while keyword := self.match(_KEYWORD):
                op.properties.append(keyword[1].decode())
                op.attributes[keyword[1].decode()] = self.attribute()
                self.expect(b")" if keyword[2] == b"(" else b">")
            self._properties(op)
            op.attributes |= self.dictionary()
            self._typed(op)

    def _variable(self, op: Operation) -> None:
        op.attributes["name"] = self.symbol()
        op.operands = self._uses() if self.accept(b",") else []
        op.attributes |= self.dictionary()
        if self.accept(b"="):
            op.attributes["initial_value"] = self.attribute()
        else:
            self.expect(b":")
            op.attributes["type"] = declared = self.type()
            op.types, op.operand_types = [declared] * bool(op.results), [declared] * len(op.operands)

    def _bindings(self, op: Operation) -> list[str]:
        """`(%inner = %outer, ...)`: adds the operands, and returns the names that they have in the regions."""

        def binding() -> str:
            name = self.take(_VALUE, "an argument such as %arg0").decode()
            self.expect(b"=")
            op.operands.append(self._use())
            return name

        return self.items(binding, b")") if self.accept(b"(") else []

    def _cond_if(self, op: Operation) -> None:
        op.operands = [self._use()]
        names = self._bindings(op)
        if self.accept(b":"):
            op.operand_types = [self.type(), *(self.types() if self.sees(b"(") else ())]
        op.types = self.types() if self.accept(b"->") else []
        arguments = list(zip(names, op.operand_types[1:]))
        op.regions = [self._region(arguments)]
        op.regions.append(self._region(arguments) if self.accept(b"else") else Region(arguments, []))
        op.attributes = self.dictionary()

    def _while_loop(self, op: Operation) -> None:
        names = self._bindings(op)
        self._typed(op)
        op.regions = [self._region(list(zip(names, op.operand_types)))]
        self.expect(b"do")
        op.regions.append(self._region())
        op.attributes = self._keyword_dictionary()

    def _argument(self) -> tuple[str, Type, dict[str, Any]]:
        name = ""
        if found := self.match(_VALUE):
            name = found[0].decode()
            self.expect(b":")
        argument = name, self.type(), self.dictionary()
        self.location()
        return argument

    def _function(self, op: Operation) -> None:
        visibility = self.match(_VISIBILITY)
        op.attributes = {"sym_visibility": visibility[0] if visibility else b"public", "sym_name": self.symbol()}
        self.expect(b"(")
        arguments, results = self.items(self._argument, b")"), []
        if self.accept(b"->"):
            results = self.items(self._argument, b")") if self.accept(b"(") else [("", self.type(), {})]
        op.attributes |= self._keyword_dictionary()
        op.attributes["arg_attrs"], op.attributes["res_attrs"] = (
            [end[2] for end in ends] for ends in (arguments, results)
        )
        op.attributes["function_type"] = Signature(*([end[1] for end in ends] for ends in (arguments, results)))
        if self.sees(b"{") and not self.sees(b"{-#"):
            op.regions = [self._region([argument[:2] for argument in arguments])]

    def _region(self, arguments: list[tuple[str, Type]] | None = None) -> Region:
        self.expect(b"{")
        region = Region(arguments or [], [])
        if self.match(_LABEL):
            if self.accept(b"("):
                region.arguments = [argument[:2] for argument in self.items(self._argument, b")")]
            self.expect(b":")
        while not self.accept(b"}"):
            if self.sees(b"^") or self.at == len(self.data):
                self.fail("an operation or '}'")
            region.operations.append(self.operation())
        return region


def symbol_of(op: Operation, *keys: str) -> str:
    """The first of these attributes that is a string or a symbol."""
    return next((as_text(op.attributes[key]) for key in keys if isinstance(op.attributes.get(key), bytes)), "")
