"""From parsed MLIR to a `Graph`."""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tosakit.dynamic import with_family
from tosakit.errors import FormatError, Unsupported, listing
from tosakit.formats import wire
from tosakit.formats.mlir import operations, spelling
from tosakit.formats.mlir.attributes import Elements, Other, Type
from tosakit.formats.mlir.constants import Decoder
from tosakit.formats.mlir.nodes import node_attributes
from tosakit.formats.mlir.operations import Operation, Parser, Region, symbol_of
from tosakit.formats.mlir.scanner import as_text
from tosakit.formats.upgrade.operators import Upgrader
from tosakit.graph import UNRANKED, Block, Graph, Names, Node, Value
from tosakit.numerics.dtypes import SHAPE
from tosakit.numerics.packing import unpack
from tosakit.ops import OPERATORS, fields
from tosakit.target import Version

_MOST_INLINED = 100_000  # operations; calls can double their number at every level


def parse(data: bytes) -> Graph:
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding, errors="replace").encode()
    try:
        return _Reader(Parser(data)).read()
    except RecursionError:
        raise Unsupported("its brackets, regions or calls are nested too deeply") from None


class _Scope:
    """A block in the making. MLIR lets it use the values around it, which here it must be given."""

    def __init__(self, block: Block, outer: "_Scope | None" = None) -> None:
        self.block, self.outer = block, outer
        self.values: dict[str, Value] = {}  # by MLIR's names
        self.names = Names()
        self.wanted: dict[str, str] = {}  # names that are set aside for some of them
        self.captured: dict[Value, Value] = {}  # the outer value for each extra input

    def declare(self, value: Value, name: str) -> Value:
        value.name = name
        self.block.values.append(value)
        return value

    def capture(self, outer: Value) -> Value:
        if outer not in self.captured:
            self.captured[outer] = self.declare(replace(outer), self.names.fresh(outer.name))
        return self.captured[outer]

    def find(self, name: str) -> Value | None:
        if name not in self.values and self.outer and (outer := self.outer.find(name)):
            if outer.data is None:
                self.values[name] = self.capture(outer)
            else:  # copied, as shapes and zero points must stay constant
                self.values[name] = copy = self.declare(replace(outer), self.names.fresh(outer.name))
                self.block.nodes.append(Node("CONST_SHAPE" if copy.dtype is SHAPE else "CONST", [], [copy.name]))
        return self.values.get(name)


class _Reader:
    def __init__(self, parser: Parser) -> None:
        self.parser, self.refuse = parser, parser.refuse
        self.decoder, self.location = Decoder(parser), functools.cache(parser.location_text)
        self.graph = Graph(Version(1, 1, 0, True), [])
        self.regions = Names(["main"])
        self.functions: dict[str, Operation] = {}
        self.variables: dict[str, Value] = {}
        self.current = False  # whether the file says that it is TOSA 1.0 or later
        self.inlined = 0

    def read(self) -> Graph:
        stamp = None
        for op in _flattened(self.parser.file()):
            if op.name in operations.MODULES:
                stamp = _stamp(op.attributes) or stamp
            elif op.name in operations.FUNCTIONS:
                if op.regions and self.functions.setdefault(symbol_of(op, "sym_name"), op) is not op:
                    self.refuse(op.at, "a function of this name is already defined")
            elif op.name == "tosa.variable":
                self._variable(op)
            else:
                self.refuse(op.at, f"expected a module, a function or a variable; found {op.name!r}", Unsupported)
        self.current = current = stamp is not None and stamp.major > 0
        if stamp:
            self.graph.version = stamp if current else Version(1, 0)
        self._main(self._entry())
        for block in self.graph.blocks:
            if not current or any(value.unsigned for value in block.values):
                ranked = not any(value.shape is UNRANKED for value in block.values)
                Upgrader(block, align_ranks=not current and ranked).run()
        return with_family(self.graph)

    def _entry(self) -> Operation:
        public = [op for op in self.functions.values() if symbol_of(op, "sym_visibility") != "private"]
        if "main" not in self.functions and len(public or self.functions) != 1:
            raise FormatError(f"expected one public function, or one named 'main'; found {listing(self.functions)}")
        return self.functions.get("main") or next(iter(public or self.functions.values()))

    def _main(self, function: Operation) -> None:
        scope, region = _Scope(Block("main", "main")), function.regions[0]
        block = scope.block
        self.graph.blocks.append(block)
        last = region.operations[-1] if region.operations else function
        returned = [name for name, _ in last.operands] if last.name in operations.RETURNS else []
        arguments = [name for name, _ in region.arguments]
        taken: dict[tuple[str, str], str] = {}
        for key, stem, ends in (("arg_attrs", "TosaInput", arguments), ("res_attrs", "TosaOutput", returned)):
            for end, name in zip(ends, _tensor_names(function.attributes.get(key), stem)):
                if (end, name) not in taken:
                    taken[end, name] = scope.names.fresh(name)
                scope.wanted.setdefault(end, taken[end, name])
                block.outputs += [taken[end, name]] * (ends is returned)
        results = self._body(scope, region, function)
        declared = getattr(function.attributes.get("function_type"), "outputs", results)
        if len(declared) != len(results):
            self.refuse(last.at, f"the function returns {len(results)} values; expected {len(declared)}")
        for name, value in dict(zip(block.outputs, results)).items():
            if value.name != name:
                scope.declare(replace(value, data=None), name)
                block.nodes.append(Node("IDENTITY", [value.name], [name]))

    def _value(self, op: Operation, declared: Type) -> Value:
        if declared.dtype is None or (declared.dtype is SHAPE and declared.name == "index"):
            self.refuse(op.at, f"{op.name} uses the type {declared.name}, which is not one of TOSA's", Unsupported)
        if declared.shape is None:
            self.refuse(op.at, f"{op.name} uses a value of {declared.name}; expected a tensor", Unsupported)
        return Value("", declared.dtype, declared.shape, unsigned="bits" if declared.unsigned else "")

    def _bind(self, scope: _Scope, op: Operation, name: str, value: Value) -> None:
        if name and scope.values.setdefault(name, value) is not value:
            self.refuse(op.at, f"{name} is defined twice")

    def _define(self, scope: _Scope, op: Operation, name: str, declared: Type, given: str | None = None) -> Value:
        if given is None:
            given = name if name[1:2].isdigit() else name[1:] or "unused"
        chosen = scope.wanted[name] if name in scope.wanted else scope.names.fresh(given)
        value = scope.declare(self._value(op, declared), chosen)
        self._bind(scope, op, name, value)
        return value

    def _operands(self, scope: _Scope, op: Operation) -> list[Value]:
        values = [scope.find(name) or self.refuse(at, f"{name} is not defined here") for name, at in op.operands]
        if op.operand_types and len(op.operand_types) != len(values):
            self.refuse(op.at, f"{op.name} has {len(values)} operands, but {len(op.operand_types)} operand types")
        for value, declared, (name, at) in zip(values, op.operand_types, op.operands):
            if declared.dtype is not value.dtype or not _compatible(declared, value):
                self.refuse(at, f"{name} is used with another type than its own, {value}")
        return values

    def _body(self, scope: _Scope, region: Region, owner: Operation) -> list[Value]:
        scope.block.inputs = [self._define(scope, owner, *argument).name for argument in region.arguments]
        return self._operations(scope, region)

    def _operations(self, scope: _Scope, region: Region) -> list[Value]:
        """Add them to the block, and return the values that the last one returns."""
        for op in region.operations:
            inputs = self._operands(scope, op)
            if op.name in operations.RETURNS:
                if op is not region.operations[-1]:
                    self.refuse(op.at, f"expected {op.name} to be the last operation of its region")
                return inputs
            if op.name in operations.CALLS:
                self._inline(scope, op, inputs)
            elif op.name == "tosa.variable":
                self._variable(op)
            else:
                self._node(scope, op, inputs)
        return []

    def _inline(self, scope: _Scope, call: Operation, inputs: list[Value]) -> None:
        name = symbol_of(call, "callee")
        if name not in self.functions or len(self.functions[name].regions[0].arguments) != len(inputs):
            self.refuse(call.at, f"the file defines no function {name!r} of {len(inputs)} arguments")
        region, inner = self.functions[name].regions[0], _Scope(scope.block)
        self.inlined += sum(1 for _ in _flattened(region.operations, everywhere=True))
        if self.inlined > _MOST_INLINED:
            self.refuse(call.at, f"calls expand to more than {_MOST_INLINED} operations", Unsupported)
        inner.names, inner.values = scope.names, {name: value for (name, _), value in zip(region.arguments, inputs)}
        results = self._operations(inner, region)
        if len(results) != len(call.types):
            self.refuse(call.at, f"{name!r} returns {len(results)} values; expected {len(call.types)}")
        for result, value in zip(call.results, results):
            self._bind(scope, call, result, value)

    def _operator(self, op: Operation, inputs: list[Value]) -> str:
        if op.name in operations.CONSTANTS:
            return "CONST"
        if len(inputs) == len(op.types) == 1 and inputs[0].dtype is op.types[0].dtype:
            needless = not self.current or op.operand_types != op.types  # as between quantized and plain types
            if op.name in operations.RETYPINGS or (op.name == "tosa.cast" and needless):
                return "IDENTITY"
        name = op.name.removeprefix("tosa.").replace(".", "_").upper()
        name = spelling.OLD_OPERATORS.get(name, name)
        if not op.name.startswith("tosa.") or (name not in OPERATORS and name != "FULLY_CONNECTED"):
            self.refuse(op.at, f"{op.name!r} is not an operator of TOSA that tosakit knows", Unsupported)
        return name

    def _node(self, scope: _Scope, op: Operation, inputs: list[Value]) -> None:
        node = Node(self._operator(op, inputs), [value.name for value in inputs], [])
        node.location = self.location(op.location)
        declared = OPERATORS[node.op].attribute_fields if node.op in OPERATORS else []
        called = [field.name for field in declared if isinstance(field, fields.Region)]
        if len(called) != len(op.regions):
            self.refuse(op.at, f"{op.name} has {len(op.regions)} regions; expected {len(called)}")
        inner = [_Scope(Block(name := self.regions.fresh(key), name), scope) for key in called]
        for each, region in zip(inner, op.regions):
            self.graph.blocks.append(each.block)
            each.block.outputs = [value.name for value in self._body(each, region, op)]
        results = op.results or [""] * len(op.types)
        outputs = [self._define(scope, op, *result) for result in zip(results, op.types, _given_names(op))]
        node.outputs = [value.name for value in outputs]
        if node.op in ("CONST", "CONST_SHAPE") and len(outputs) == 1:
            self._fill(op, outputs[0], op.attributes.get("values", op.attributes.get("value")))
        elif node.op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            name = symbol_of(op, "name", "sym_name")
            node.attributes = {"name": self.variables[name].name if name in self.variables else name}
        elif node.op != "IDENTITY":
            node.attributes = node_attributes(self.parser, op, node.op, inputs[0].dtype if inputs else None)
        if inner:
            node.attributes |= {key: each.block.region for key, each in zip(called, inner)}
            _pass_captured(scope, node, inner)
        scope.block.nodes.append(node)

    def _fill(self, op: Operation, value: Value, elements: Any) -> None:
        if not isinstance(elements, Elements):
            self.refuse(op.at, f"expected {op.name} to have dense<...> or dense_resource<...> values")
        shape = elements.type.shape
        if shape is not None and value.dtype is SHAPE and value.shape == (0,) and math.prod(shape) <= 1:
            value.data = b""  # some writers cannot make an empty literal
            return
        if shape is not None and not _compatible(elements.type, value):
            self.refuse(elements.start, f"the constant has shape {list(shape)}, but its result is {value}")
        value.data = self.decoder.decode(elements, value.dtype)
        value.shape = shape or ()

    def _variable(self, op: Operation) -> None:
        label, initial = symbol_of(op, "sym_name", "name"), op.attributes.get("initial_value")
        declared, sizes = op.attributes.get("type", getattr(initial, "type", None)), op.attributes.get("var_shape")
        if not isinstance(declared, Type) or label in self.variables:
            self.refuse(op.at, "expected a variable with a type, and a name of its own")
        if isinstance(sizes, Elements):
            data = self.decoder.decode(sizes, SHAPE)
            declared = replace(declared, shape=tuple(unpack(data, SHAPE, (len(data) // 8,)).tolist()))
        value = self.variables[label] = self._value(op, declared)
        given = next(_given_names(op))
        value.name, value.label = label if given is None else given, label
        if initial is not None:
            self._fill(op, value, initial)
        self.graph.variables.append(value)


def _flattened(ops: list[Operation], everywhere: bool = False) -> Iterator[Operation]:
    """With the operations inside modules or, on request, inside any region."""
    for op in ops:
        yield op
        for region in op.regions if everywhere or op.name in operations.MODULES else ():
            yield from _flattened(region.operations, everywhere)


def _stamp(attributes: dict[str, Any]) -> Version | None:
    target, written = attributes.get("tosa.target_env"), attributes.get(spelling.VERSION)
    texts = [target.body.partition("specification_version")[2] if isinstance(target, Other) else ""]
    texts.append(as_text(written) if isinstance(written, bytes) else "")
    for text in texts:
        if found := re.match(r"\W*(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?(\W?d)?", text):
            numbers = int(found[1]), int(found[2]), int(found[3] or 0), bool(found[4])
            stamp = dict(zip(("_major", "_minor", "_patch", "_draft"), numbers))
            return wire.version_of({"version": stamp}) if numbers[0] else Version(*numbers)
    return None


def _tensor_names(dictionaries: Any, stem: str) -> Iterator[str]:
    """The names of a function's arguments or results, without end. Those not given are as Arm's serializer has them."""
    given = dictionaries if isinstance(dictionaries, list) else []
    for index in itertools.count():
        name = given[index].get(spelling.TENSOR_NAME) if index < len(given) and isinstance(given[index], dict) else None
        yield as_text(name) if isinstance(name, bytes) else f"{stem}_{index}"


def _given_names(op: Operation) -> Iterator[str | None]:
    names = op.attributes.get(spelling.NAMES)
    for name in names if isinstance(names, list) else ():
        yield as_text(name) if isinstance(name, bytes) else None
    yield from itertools.repeat(None)


def _compatible(declared: Type, value: Value) -> bool:
    shape = declared.shape
    if shape is None or shape == value.shape or shape is UNRANKED or value.shape is UNRANKED:
        return True
    return len(shape) == len(value.shape) and all(a == b or -1 in (a, b) for a, b in zip(shape, value.shape))


def _pass_captured(scope: _Scope, node: Node, inner: list[_Scope]) -> None:
    """Make operands of the outer values that the regions use. A loop carries them through unchanged."""
    for outer in dict.fromkeys(value for each in inner for value in each.captured):
        node.inputs.append(outer.name)
        for each in inner:
            each.block.inputs.append(each.capture(outer).name)
        if node.op == "WHILE_LOOP":
            inner[1].block.outputs.append(inner[1].capture(outer).name)
            node.outputs.append(scope.declare(replace(outer), scope.names.fresh(outer.name)).name)
