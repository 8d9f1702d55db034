"""From a `Graph` to MLIR. Operators are written in the generic form, the only one that every version of LLVM reads."""

import re
from collections.abc import Iterator
from typing import Any

from tosakit.checker import in_order
from tosakit.errors import FormatError, Unsupported, raise_for
from tosakit.formats.mlir import constants, spelling
from tosakit.graph import Block, Graph, Names, Node, Unranked, Value
from tosakit.numerics.dtypes import BLOCK, MXINT8, SHAPE, DType
from tosakit.numerics.packing import unpack
from tosakit.ops import OPERATORS, fields
from tosakit.ops.checking import Check
from tosakit.target import LEVEL_NONE

_MOST_REGIONS = 100_000  # a block is written out wherever it is used
_PLAIN_NAME = re.compile(r"%\d+|[A-Za-z_$.-][\w$.-]*", re.ASCII)
_PLAIN_STRING = r'"(?:[ !#-\[\]-~]|\\[0-9A-F]{2})*+"'
_PLACE = rf"{_PLAIN_STRING}(?::\d{{1,9}}:\d{{1,9}})?"
_PLAIN_LOCATION = re.compile(
    rf"loc\((?:{_PLACE}|{_PLAIN_STRING}\({_PLACE}\)|fused\[{_PLACE}(?:, {_PLACE})*+\])\)", re.ASCII
)

Piece = str | bytes


def write(graph: Graph) -> Iterator[bytes]:
    try:
        for piece in _Writer(graph).module():
            yield piece.encode() if isinstance(piece, str) else piece
    except RecursionError:
        raise Unsupported("cannot write MLIR: the blocks call themselves, or are nested too deeply") from None


def _quoted(text: Any) -> str:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
    return '"' + re.sub(rb"[^ !#-\[\]-~]", lambda found: b"\\%02X" % found[0][0], data).decode() + '"'


def _tensor_type(value: Value, scales: str = "") -> str:
    if min(value.shape, default=0) < -1:
        raise FormatError(f"cannot write MLIR: {value.name!r} has the shape {list(value.shape)}")
    sizes = "".join("?x" if size == -1 else f"{size}x" for size in value.shape)
    sizes = "*x" if isinstance(value.shape, Unranked) else sizes
    return f"tensor<{sizes}{spelling.element_name(value.dtype, scales)}>"


def _type(value: Value) -> str:
    return f"!tosa.shape<{value.size}>" if value.dtype is SHAPE else _tensor_type(value)


def _types(values: list[Value]) -> str:
    return ", ".join(map(_type, values))


def _dense(value: Value) -> Iterator[Piece]:
    if (
        len(value.data or b"") < value.nbytes
        or min(value.shape, default=0) < 0
        or len(value.shape) > LEVEL_NONE.max_rank
        or (value.dtype.element and (not value.shape or value.shape[-1] % BLOCK))
    ):
        raise FormatError(f"cannot write MLIR: the {len(value.data or b'')} bytes of {value.name!r} are no {value}")
    if value.dtype.element or value.dtype is MXINT8:
        scales, elements = constants.encode_typed(value)
        yield f"dense<{_tensor_type(value, scales)} : {elements}>"
        return
    yield "dense<"
    yield from constants.encode(value)
    yield f"> : {_tensor_type(value)}"


def _attribute(field: fields.Attribute[Any], value: Any, dtype: DType | None) -> str:
    """Empty where the node has no value that MLIR could hold."""
    if not field.accepts(value) or value is None:
        return ""
    if isinstance(field, fields.Choice):
        choice = field.default if value == "UNKNOWN" else value
        enumeration = spelling.ENUMERATIONS.get(field.name, field.name)
        return f"#tosa.{enumeration}<{spelling.CHOICES.get(choice, choice)}>" if choice in field.choices else ""
    if isinstance(field, fields.Ints):
        numbers = ", ".join(str(int(number)) for number in value)
        return f"array<i{32 if field.name in spelling.NARROW_ARRAYS else 64}{': ' * bool(numbers)}{numbers}>"
    if isinstance(field, fields.Element):
        if dtype is None or dtype.element or len(value) < dtype.byte_size(1):
            return ""
        return f"{constants.literal(unpack(value, dtype, ()), dtype)} : {spelling.element_name(dtype)}"
    if isinstance(field, fields.Flag):
        return "true" if value else "false"
    if isinstance(field, fields.BlockSize):
        return f"#tosa.block_size<BLOCK_SIZE_{value}>" if value in field.choices else ""
    if isinstance(field, fields.Int):
        return f"{int(value)} : i32"
    return spelling.element_name(value) if isinstance(field, fields.AccumulatorType) else _quoted(value)


class _Scope:
    def __init__(self, block: Block, names: Names) -> None:
        self.block, self.taken = block, names
        self.values = {value.name: value for value in block.values}
        self.names: dict[str, str] = {}  # MLIR's

    def declared(self, names: list[str]) -> list[Value]:
        if missing := [name for name in names if name not in self.values]:
            raise FormatError(f"cannot write MLIR: tensor {missing[0]!r} is never declared")
        return [self.values[name] for name in names]

    def define(self, name: str) -> str:
        """A tensor that was read as `%7` is written so again."""
        if name in self.names:
            raise FormatError(f"cannot write MLIR: tensor {name!r} is written twice")
        usable = _PLAIN_NAME.fullmatch(name) and (name[0] != "%" or name not in self.taken.uses)
        chosen = self.taken.fresh(name if usable else "v" + re.sub(r"\W", "_", name[:40], flags=re.ASCII))
        self.names[name] = chosen if chosen[0] == "%" else f"%{chosen}"
        return self.names[name]

    def uses(self, names: list[str]) -> str:
        if missing := [name for name in names if name not in self.names]:
            raise FormatError(f"cannot write MLIR: tensor {missing[0]!r} is never written")
        return ", ".join(self.names[name] for name in names)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        if not graph.blocks:
            raise FormatError("cannot write MLIR: the graph has no blocks")
        self.graph = graph
        self.blocks = {block.region: block for block in reversed(graph.blocks)}
        self.names, symbols = Names(), Names(["main"])
        self.symbols = {value.name: symbols.fresh(value.label or value.name) for value in graph.variables}
        self.regions = 0

    def module(self) -> Iterator[Piece]:
        version, main = self.graph.version, self.graph.main
        stamp = f"{version.major}.{version.minor}.{version.patch}{'d' * version.draft}"
        yield f'module attributes {{{spelling.VERSION} = "{stamp}"}} {{\n'
        for value in self.graph.variables:
            yield from self._variable(value)
        scope = _Scope(main, self.names)
        inputs, outputs = (
            [f"{_type(value)} {{{spelling.TENSOR_NAME} = {_quoted(value.name)}}}" for value in scope.declared(names)]
            for names in (main.inputs, main.outputs)
        )
        arguments = ", ".join(f"{scope.define(name)}: {text}" for name, text in zip(main.inputs, inputs))
        yield f"  func.func @main({arguments}) -> ({', '.join(outputs)}) {{\n"
        yield from self._body(scope, "func.return", "    ")
        yield "  }\n}\n"

    def _variable(self, value: Value) -> Iterator[Piece]:
        symbol, sizes = self.symbols[value.name], list(value.shape) or ""
        yield f'  "tosa.variable"() <{{sym_name = {_quoted(symbol)}, type = {spelling.element_name(value.dtype)}, '
        yield f"var_shape = dense<{sizes}> : tensor<{len(sizes)}xindex>"
        if value.data:
            yield ", initial_value = "
            yield from _dense(value)
        yield "}>" + f" {{{spelling.NAMES} = [{_quoted(value.name)}]}}" * (symbol != value.name) + " : () -> ()\n"

    def _body(self, scope: _Scope, terminator: str, indent: str) -> Iterator[Piece]:
        block, check = scope.block, Check(self.graph.version, LEVEL_NONE, {}, {})
        writers: dict[str, Node | None] = {name: node for node in block.nodes for name in node.outputs}
        nodes = list(in_order(block.nodes, set(block.inputs), writers, check))
        raise_for(check.findings)
        for node in nodes:
            yield from self._node(scope, node, indent)
        yield f'{indent}"{terminator}"({scope.uses(block.outputs)}) : ({_types(scope.declared(block.outputs))}) -> ()\n'

    def _node(self, scope: _Scope, node: Node, indent: str) -> Iterator[Piece]:
        if node.op not in OPERATORS:
            raise Unsupported(f"cannot write MLIR: tosakit does not know the operator {node.op!r}")
        inputs, outputs, operands = scope.declared(node.inputs), scope.declared(node.outputs), scope.uses(node.inputs)
        outputs = outputs if OPERATORS[node.op].output_fields else []  # ExecuTorch gives its assertions one
        results = [scope.define(value.name) for value in outputs]
        yield f'{indent}{", ".join(results)}{" = " * bool(results)}"tosa.{node.op.lower()}"({operands})'
        declared = OPERATORS[node.op].attribute_fields
        if node.op in ("CONST", "CONST_SHAPE") and outputs:
            yield " <{values = "
            yield from _dense(outputs[0])
            yield "}>"
        elif properties := ", ".join(self._properties(node, inputs[0].dtype if inputs else None)):
            yield f" <{{{properties}}}>"
        regions = [node.attributes.get(field.name, "") for field in declared if isinstance(field, fields.Region)]
        for index, region in enumerate(regions):
            yield ", {\n" if index else " ({\n"
            inner = self._enter(region)
            arguments = [f"{inner.define(value.name)}: {_type(value)}" for value in inner.declared(inner.block.inputs)]
            yield f"{indent}^bb0({', '.join(arguments)}):\n" * bool(arguments)
            yield from self._body(inner, "tosa.yield", indent + "  ")
            yield indent + "}" + ")" * (index == len(regions) - 1)
        if any(result not in (name, f"%{name}") for result, name in zip(results, node.outputs)):
            yield f" {{{spelling.NAMES} = [{', '.join(map(_quoted, node.outputs))}]}}"
        yield f" : ({_types(inputs)}) -> " + (_types(outputs) if len(outputs) == 1 else f"({_types(outputs)})")
        if node.location:
            yield " " + (
                node.location if _PLAIN_LOCATION.fullmatch(node.location) else f"loc({_quoted(node.location)})"
            )
        yield "\n"

    def _enter(self, region: str) -> _Scope:
        if region not in self.blocks:
            raise FormatError(f"cannot write MLIR: the block {region!r} is not in the graph")
        self.regions += 1
        if self.regions > _MOST_REGIONS:
            raise Unsupported(f"cannot write MLIR: the blocks are used in more than {_MOST_REGIONS} places")
        return _Scope(self.blocks[region], self.names)

    def _properties(self, node: Node, dtype: DType | None) -> Iterator[str]:
        if node.op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            name = str(node.attributes.get("name", ""))
            yield f"name = {_quoted(self.symbols.get(name, name))}"
        for field in OPERATORS[node.op].attribute_fields:
            value = node.attributes.get(field.name, field.default)
            if isinstance(field, fields.Region) or ((node.op, field.name) in spelling.OMITTED_IF_FALSE and not value):
                continue
            if not (text := _attribute(field, value, dtype)):
                subject = f"{next(iter(node.outputs), '')} ({node.op})"
                raise FormatError(f"cannot write MLIR: {field.name} of {subject} is {value!r:.60}")
            yield f"{field.name} = {text}"
