"""Writing LLVM IR as text: a function, its loops, and vector code for expressions."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tosakit.kernels.expr import BOOL, DOUBLE, INT, Expr

_MANGLED = {"float": "f32", "double": "f64"}
_PREDICATES = {"lt": ("slt", "olt"), "le": ("sle", "ole"), "eq": ("eq", "oeq"), "ne": ("ne", "une")}


def repeated(type: str, number: int | str, count: int) -> str:
    return "<" + ", ".join([f"{type} {number}"] * count) + ">"


@dataclass
class Loop:
    index: str
    carried: list[str]  # the body replaces these with their next values, which are also the results


class Function:
    """`i32 kernel(ptr record, i64 scratch)`, which returns 1 if a check fails. The driver owns two words of record."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.values: dict[Expr, str] = {}
        self.block = "entry"
        self.words = 2

    def text(self) -> str:
        start = "define i32 @kernel(ptr %record, i64 %scratch) nounwind {\nentry:"
        return "\n".join([*sorted(self.declarations), start, *self.lines, "ret i32 0\nfail:\nret i32 1\n}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def word(self, type: str = "i64") -> str:
        """The record's next argument."""
        self.words += 1
        return self.read(type, self.advance("%record", 8 * (self.words - 1)))

    def pointer(self, in_scratch: bool = False) -> str:
        address = self.emit(f"add i64 {self.word()}, %scratch") if in_scratch else self.word()
        return self.emit(f"inttoptr i64 {address} to ptr")

    def advance(self, pointer: str, count: str | int, size: str | int = 1) -> str:
        offset = count if size == 1 else self.emit(f"mul i64 {count}, {size}")
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def read(self, type: str, pointer: str) -> str:
        return self.emit(f"load {type}, ptr {pointer}, align 1")

    def write(self, type: str, value: str, pointer: str) -> None:
        self.lines.append(f"store {type} {value}, ptr {pointer}, align 1")

    def vector(self, type: str) -> str:
        return f"<{self.lanes} x {type}>"

    def splat(self, type: str, scalar: str) -> str:
        vector = self.vector(type)
        first = self.emit(f"insertelement {vector} poison, {type} {scalar}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, {self.vector('i32')} zeroinitializer")

    def picked(self, type: str, count: int, lanes: Iterable[int], *vectors: str) -> str:
        """Some lanes of one or two vectors of `count`. Those beyond repeat them."""
        mask = [f"i32 {lane % (count * len(vectors))}" for lane in lanes]
        a, b = (f"<{count} x {type}> {vector}" for vector in (*vectors, "poison")[:2])
        return self.emit(f"shufflevector {a}, {b}, <{len(mask)} x i32> <{', '.join(mask)}>")

    def call(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(type for type, _ in arguments)})")
        return self.emit(f"call {result} @{name}({', '.join(' '.join(argument) for argument in arguments)})")

    def intrinsic(self, name: str, type: str, *values: str, flag: bool = False) -> str:
        arguments = [(self.vector(type), value) for value in values] + [("i1", "false")] * flag
        return self.call(f"llvm.{name}.v{self.lanes}{_MANGLED.get(type, type)}", self.vector(type), *arguments)

    def resize(self, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        how = "trunc" if int(target[1:]) < int(source[1:]) else "zext" if source == BOOL else "sext"
        return self.cast(how, value, source, target)

    def cast(self, how: str, value: str, source: str, target: str) -> str:
        return self.emit(f"{how} {self.vector(source)} {value} to {self.vector(target)}")

    def branch(self, condition: str, taken: str) -> None:
        self.block = f"b{len(self.lines)}"
        self.lines.append(f"br i1 {condition}, label %{taken}, label %{self.block}\n{self.block}:")

    @contextmanager
    def only_if(self, test: str) -> Iterator[None]:
        after = f"after{len(self.lines)}"
        self.branch(self.emit(f"xor i1 {self.emit(test)}, true"), after)
        yield
        self.lines.append(f"br label %{after}\n{after}:")
        self.block = after

    @contextmanager
    def loop(
        self, count: str | int, step: int = 1, carried: Sequence[tuple[str, str]] = (), start: str = "0"
    ) -> Iterator[Loop]:
        """A loop that runs at least once. `carried` gives the type and first value of each variable."""
        before, head = self.block, f"b{len(self.lines)}"
        self.lines.append(f"br label %{head}\n{head}:")
        self.block, first = head, len(self.lines)
        names = [self.emit(f"phi {type} [{value}, %{before}]") for type, value in [("i64", start), *carried]]
        loop = Loop(names[0], names[1:])
        yield loop
        following = self.emit(f"add nuw nsw i64 {loop.index}, {step}")
        for line, value in enumerate([following, *loop.carried], first):
            self.lines[line] += f", [{value}, %{self.block}]"
        self.branch(self.emit(f"icmp slt i64 {following}, {count}"), head)

    def require(self, conditions: Sequence[Expr]) -> None:
        if not conditions:
            return
        holds = self.value(conditions[0])
        for condition in conditions[1:]:
            holds = self.emit(f"and {self.vector(BOOL)} {holds}, {self.value(condition)}")
        mask = self.emit(f"bitcast {self.vector(BOOL)} {holds} to i{self.lanes}")
        self.branch(self.emit(f"icmp ne i{self.lanes} {mask}, -1"), "fail")

    def value(self, expr: Expr, type: str = "") -> str:
        if expr not in self.values:
            self.values[expr] = self.compute(expr)
        return self.resize(self.values[expr], expr.type, type) if type else self.values[expr]

    def compute(self, expr: Expr) -> str:
        op, args, type = expr.op, expr.args, expr.type
        if op == "literal":
            number = expr.data if expr.kind in (INT, BOOL) else "0x" + struct.pack(">d", expr.data).hex()
            return repeated(type, number, self.lanes)
        if op == "macro":
            function, *details = expr.data
            return self.value(function(*args, *details), type)
        if op == "select":
            condition, a, b = self.value(args[0]), self.value(args[1], type), self.value(args[2], type)
            return self.emit(
                f"select {self.vector(BOOL)} {condition}, {self.vector(type)} {a}, {self.vector(type)} {b}"
            )
        if op in _PREDICATES:
            wide = max(arg.type for arg in args)
            compare = f"icmp {_PREDICATES[op][0]}" if args[0].kind == INT else f"fcmp {_PREDICATES[op][1]}"
            return self.emit(f"{compare} {self.vector(wide)} {self.value(args[0], wide)}, {self.value(args[1], wide)}")
        if op in ("add", "sub", "mul", "div", "shl", "and", "or", "xor"):
            # The low bits of these depend only on the operands' low bits, so the result's width will do.
            name = op if expr.kind in (INT, BOOL) else "f" + op
            return self.emit(f"{name} {self.vector(type)} {self.value(args[0], type)}, {self.value(args[1], type)}")
        if op in ("min", "max", "shr"):
            wide = max(arg.type for arg in args)
            a, b = self.value(args[0], wide), self.value(args[1], wide)
            # x86 lacks a 64-bit arithmetic shift, and a logical one is the same if the sign bits are cut off.
            shift = "lshr" if wide != type and args[1].high <= 32 else "ashr"
            result = (
                self.emit(f"{shift} {self.vector(wide)} {a}, {b}")
                if op == "shr"
                else self.intrinsic("s" + op, wide, a, b)
            )
            return self.resize(result, wide, type)
        if op == "upper":
            return self._upper(list(map(self.value, args)), expr.data)
        if op in ("fabs", "sqrt", "floor", "ceil", "rint", "copysign"):
            return self.intrinsic(op, type, *map(self.value, args))
        return self._unary(expr, self.value(args[0]), args[0].type, type)

    def _upper(self, operands: list[str], cut: int) -> str:
        """(a * b + c) >> cut, of 32-bit lanes. Even and odd lanes are multiplied apart, so that none moves far."""
        count = self.lanes + self.lanes % 2
        narrow, wide = f"<{count} x i32>", f"<{count // 2} x i64>"

        def apply(op: str, value: str, number: int) -> str:
            return self.emit(f"{op} {wide} {value}, {repeated('i64', number, count // 2)}")

        halves = []
        for odd in 0, 1:
            picked = [self.picked("i32", self.lanes, [lane & -2 | odd for lane in range(count)], x) for x in operands]
            a, b, c = (apply("shl", self.emit(f"bitcast {narrow} {x} to {wide}"), 32) for x in picked)
            product = self.emit(f"mul {wide} {apply('ashr', a, 32)}, {apply('ashr', b, 32)}")
            total = self.emit(f"add {wide} {product}, {apply('lshr', c, 32)}")
            placed = apply("shl", total, 32 - cut) if odd else apply("lshr", total, cut)
            halves.append(self.emit(f"bitcast {wide} {placed} to {narrow}"))
        return self.picked("i32", count, [lane + lane % 2 * count for lane in range(self.lanes)], *halves)

    def _unary(self, expr: Expr, x: str, source: str, type: str) -> str:
        match expr.op:
            case "resize":
                return self.resize(x, source, type)
            case "wrap":
                return self.resize(self.resize(x, source, f"i{expr.data}"), f"i{expr.data}", type)
            case "convert":
                widening = "fpext" if type == DOUBLE else "fptrunc"
                return self.cast(
                    "fptosi" if expr.kind == INT else "sitofp" if source[0] == "i" else widening, x, source, type
                )
            case "bitcast":
                return self.cast("bitcast", x, source, type)
            case "fneg":
                return self.emit(f"fneg {self.vector(type)} {x}")
            case "ctlz":
                return self.intrinsic("ctlz", type, x, flag=True)
            case "round_half":
                return self.cast("fpext", self.cast("fptrunc", x, "float", "half"), "half", "float")
            case "from_half":
                return self.cast(
                    "fpext", self.cast("bitcast", self.resize(x, source, "i16"), "i16", "half"), "half", "float"
                )
            case "to_half":
                return self.resize(
                    self.cast("bitcast", self.cast("fptrunc", x, "float", "half"), "half", "i16"), "i16", type
                )
        raise AssertionError(expr.op)
