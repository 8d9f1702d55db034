"""Symbolic values. They answer to the same operators and NumPy functions as arrays, and track integer ranges.

A range decides whether a value needs 32- or 64-bit lanes, and settles comparisons that cannot go both ways. That is
how a REQUIRE which provably holds leaves no code.

A "macro" stands for `function(*args, *details)`, with those as its data. It is expanded only if a kernel has to be
written, so the expansion must not depend on ranges, which kernels do not tell apart.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tosakit.kernels.views import INTEGERS, Buffer, Untraceable, View

BOOL, INT, FLOAT, DOUBLE = "i1", "int", "float", "double"
_NUMBERS = (int, float, bool)


class Expr:
    __slots__ = ("args", "data", "high", "kind", "low", "op", "type")

    def __init__(
        self, op: str, args: Sequence["Expr"], kind: str, low: int = 0, high: int = 0, data: Any = None
    ) -> None:
        self.op, self.args, self.kind = op, args, kind
        self.low, self.high, self.data = low, high, data
        if kind != INT:
            self.type = kind  # of a lane, in LLVM
        elif low >= -(1 << 31) and high < 1 << 31:
            self.type = "i32"
        elif low >= -(1 << 63) and high < 1 << 63:
            self.type = "i64"
        else:
            raise Untraceable

    def ranged(self, low: int, high: int) -> "Expr":
        return Expr(self.op, self.args, self.kind, low, high, self.data)

    def __bool__(self) -> bool:
        raise Untraceable

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or not (function := _FUNCTIONS.get(ufunc.__name__)):
            raise Untraceable
        return function(*unify(*operands)) if len(operands) == 2 else function(*operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            raise Untraceable
        return _where(args[0], *unify(args[1], args[2]))

    def __eq__(self, other: Any) -> Any:
        return _compare("eq", *unify(self, other))

    def __ne__(self, other: Any) -> Any:
        return _compare("ne", *unify(self, other))

    def __lt__(self, other: Any) -> Any:
        return _compare("lt", *unify(self, other))

    def __ge__(self, other: Any) -> Any:
        return _compare("le", *unify(other, self))

    __hash__ = object.__hash__


def extremes(numbers: Any) -> tuple[int, int]:
    if type(numbers) is not np.ndarray:
        return (number := int(numbers)), number
    # Finding the positions takes a fraction of the time of finding the values.
    return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())


class Fold(NamedTuple):
    """A loop over a window, in order. `states` begin as `starts` and become `steps` at each position."""

    extents: tuple[int, ...]
    starts: list[Expr]
    states: list[Expr]
    steps: list[Expr]
    checks: list[Expr]


def load(view: View, low: int | None = None, high: int | None = None) -> Expr:
    if view.dtype.kind == "f":
        return Expr("load", (), FLOAT if view.dtype.itemsize < 8 else DOUBLE, data=view)
    if low is None or high is None:
        half = 1 << (8 * view.dtype.itemsize - 1)
        low, high = -half, half - 1
    return Expr("load", (), INT, low, high, view)


@lru_cache(256, typed=True)
def literal(value: int) -> Expr:
    return Expr("literal", (), BOOL if type(value) is bool else INT, value, value, int(value))


def argument(value: int) -> Expr:
    """An integer that is passed to the kernel, so that layers can share it."""
    return Expr("scalar", (), INT, value, value, value)


def constant(value: Any, kind: str = INT) -> Expr:
    """A Python number is written into the code. NumPy's become arguments."""
    form = type(value)
    if form is np.int64:
        value = int(value)
        return Expr("scalar", (), INT, value, value, value)
    if form is Expr:
        return value
    if form is int or form is float or form is bool:
        if kind in (FLOAT, DOUBLE):
            return Expr("literal", (), kind, data=float(np.float32(value) if kind == FLOAT else value))
        return literal(value)
    family = value.dtype.kind
    if family == "b":
        return Expr("ne", (constant(value.astype(np.int32)), constant(0)), BOOL)
    if family == "f":
        kind = FLOAT if value.dtype.itemsize == 4 else DOUBLE
        return Expr("scalar", (), kind, data=value.item()) if value.size == 1 else load(View.of(np.array(value)))
    return integers(value, *extremes(value))


def integers(numbers: Any, low: int, high: int) -> Expr:
    """`constant`, for NumPy's integers whose extremes are known."""
    if low == high:
        return Expr("scalar", (), INT, low, low, low)
    numbers = numbers.astype(INTEGERS[4 if low >= -(1 << 31) and high < 1 << 31 else 8])
    stored = View(Buffer(numbers.nbytes, numbers), numbers.dtype, numbers.shape, numbers.strides)
    return Expr("load", (), INT, low, high, stored)


def unify(a: Any, b: Any) -> tuple[Expr, Expr]:
    """Two values, of which at least one is not a Python number, as expressions of one kind."""
    if type(a) is not Expr:
        if type(a) in _NUMBERS:
            b = constant(b)
            return constant(a, b.kind), b
        a = constant(a)
    if type(b) is not Expr:
        b = constant(b, a.kind)
    if a.kind == b.kind:
        return a, b
    kind = DOUBLE if DOUBLE in (a.kind, b.kind) else FLOAT
    return convert(a, kind), convert(b, kind)


def convert(value: Expr, kind: str) -> Expr:
    return value if value.kind == kind else Expr("convert", (value,), kind)


def known(value: Expr) -> int | None:
    return value.low if value.low == value.high and value.op in ("literal", "scalar") and value.kind == INT else None


def assume(value: Expr, low: int, high: int) -> Expr:
    if low <= value.low and value.high <= high:
        return value
    low, high = sorted((low, value.low, high))[1], sorted((low, value.high, high))[1]
    # A shift whose result is known to be narrow has a cheaper form.
    return value.ranged(low, high) if value.op == "shr" else Expr("resize", (value,), INT, low, high)


def wrap(value: Expr, bits: int) -> Any:
    half = 1 << (bits - 1)
    return value if -half <= value.low and value.high < half else Expr("wrap", (value,), INT, -half, half - 1, bits)


def clip(value: Expr, low: int, high: int) -> Expr:
    if low <= value.low and value.high <= high:
        return value
    ends = sorted((low, value.low, high))[1], sorted((low, value.high, high))[1]
    return Expr("macro", (value,), INT, *ends, (_clipped, low, high))


def _clipped(value: Expr, low: int, high: int) -> Expr:
    return Expr("min", (Expr("max", (value, literal(low)), INT, value.low, value.high), literal(high)), INT, low, high)


def substitute(value: Expr, change: Callable[[View], View]) -> Expr:
    """The same expression, reading through changed views."""
    if value.op == "load":
        return Expr("load", (), value.kind, value.low, value.high, change(value.data))
    return Expr(
        value.op, [substitute(arg, change) for arg in value.args], value.kind, value.low, value.high, value.data
    )


def _monotonic(op: str, function: Callable[[int, int], int], a: Expr, b: Expr) -> Expr:
    """An operation whose extremes lie at the corners of its operands' ranges."""
    if a.kind != INT:
        return Expr(op, (a, b), a.kind)
    corners = [function(a.low, b.low), function(a.low, b.high), function(a.high, b.low), function(a.high, b.high)]
    corners.sort()
    return Expr(op, (a, b), INT, corners[0], corners[3])


def _add(a: Expr, b: Expr) -> Expr:
    return a if not b.high and known(b) == 0 else Expr("add", (a, b), a.kind, a.low + b.low, a.high + b.high)


def _subtract(a: Expr, b: Expr) -> Expr:
    return a if not b.high and known(b) == 0 else Expr("sub", (a, b), a.kind, a.low - b.high, a.high - b.low)


def _multiply(a: Expr, b: Expr) -> Expr:
    return a if b.high == 1 and known(b) == 1 else _monotonic("mul", operator.mul, a, b)


def _shift_left(a: Expr, b: Expr) -> Expr:
    if b.low < 0 or b.high > 63:
        raise Untraceable
    return _monotonic("shl", operator.lshift, a, b)


def _shift_right(a: Expr, b: Expr) -> Expr:
    if b.low < 0 or b.high > 63:
        raise Untraceable
    if known(b) == 0:
        return a
    if a.type == "i32" and b.high > 31:
        b = _extreme("min", b, literal(31))
    return _monotonic("shr", operator.rshift, a, b)


def _extreme(op: str, a: Expr, b: Expr) -> Expr:
    if a.kind != INT:
        raise Untraceable
    if a.low >= b.high or b.low >= a.high:
        return a if (a.low >= b.high) == (op == "max") else b
    larger = op == "max"
    low, high = a.low if (a.low > b.low) == larger else b.low, a.high if (a.high > b.high) == larger else b.high
    return Expr(op, (a, b), INT, low, high)


def _bitwise(op: str, a: Expr, b: Expr) -> Any:
    if a.kind == BOOL:
        return Expr(op, (a, b), BOOL)
    if op == "and" and b.low >= 0:
        return Expr(op, (a, b), INT, 0, b.high)
    half = 1 << max(~a.low, a.high, ~b.low, b.high).bit_length()
    return Expr(op, (a, b), INT, -half, half - 1)


def _compare(op: str, a: Expr, b: Expr) -> Any:
    if a.kind == INT:
        if op in ("lt", "le") and a.high < b.low + (op == "le"):
            return np.True_
        if op in ("eq", "ne") and (a.high < b.low or b.high < a.low):
            return np.bool_(op == "ne")
    return Expr(op, (a, b), BOOL)


def _where(condition: Any, a: Expr, b: Expr) -> Expr:
    if not isinstance(condition, Expr) and np.size(condition) == 1:
        return a if condition else b
    if a.low == b.low and known(a) is not None and known(a) == known(b):
        return a
    return Expr("select", (constant(condition), a, b), a.kind, min(a.low, b.low), max(a.high, b.high))


def _absolute(a: Expr) -> Expr:
    return _extreme("max", a, _subtract(constant(0), a)) if a.kind == INT else Expr("fabs", (a,), a.kind)


def _float_function(op: str) -> Callable[..., Expr]:
    return lambda *args: Expr(op, args, args[0].kind)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _float_function("div"),
    "left_shift": _shift_left,
    "right_shift": _shift_right,
    "minimum": lambda a, b: _extreme("min", a, b),
    "maximum": lambda a, b: _extreme("max", a, b),
    "bitwise_and": lambda a, b: _bitwise("and", a, b),
    "bitwise_or": lambda a, b: _bitwise("or", a, b),
    "bitwise_xor": lambda a, b: _bitwise("xor", a, b),
    "invert": lambda a: _bitwise("xor", a, constant(True if a.kind == BOOL else -1)),
    "less": lambda a, b: _compare("lt", a, b),
    "less_equal": lambda a, b: _compare("le", a, b),
    "greater": lambda a, b: _compare("lt", b, a),
    "greater_equal": lambda a, b: _compare("le", b, a),
    "equal": lambda a, b: _compare("eq", a, b),
    "not_equal": lambda a, b: _compare("ne", a, b),
    "isnan": lambda a: _compare("ne", a, a),
    "negative": lambda a: _subtract(constant(0), a) if a.kind == INT else Expr("fneg", (a,), a.kind),
    "absolute": _absolute,
    **{name: _float_function(name) for name in ("sqrt", "floor", "ceil", "rint", "copysign")},
}


def _method(name: str) -> Callable[[Expr, Any], Any]:
    function, adds = _FUNCTIONS[name], name in ("add", "subtract")

    def method(a: Expr, b: Any) -> Any:
        if type(b) is not Expr:
            if (adds and type(b) is np.int64 and not b and a.kind == INT) or (b is np.True_ and name == "bitwise_and"):
                return a
            b = constant(b, a.kind)
        return function(a, b) if a.kind == b.kind else function(*unify(a, b))

    return method


def _define_operators() -> None:
    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "lshift": "left_shift"}
    binary |= {"rshift": "right_shift", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    for symbol, name in (binary | {"le": "less_equal", "gt": "greater"}).items():
        setattr(Expr, f"__{symbol}__", _method(name))
    for symbol, name in binary.items():
        setattr(Expr, f"__r{symbol}__", lambda b, a, function=_FUNCTIONS[name]: function(*unify(a, b)))
    for symbol, name in ("neg", "negative"), ("invert", "invert"):
        setattr(Expr, f"__{symbol}__", _FUNCTIONS[name])


_define_operators()
