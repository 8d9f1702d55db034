"""The tensors that layers take and give, and the one place where they become TOSA operators."""

import math
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tosakit.builder import Builder
from tosakit.errors import InputError, Unsupported, raise_for
from tosakit.graph import Node, Value
from tosakit.numerics import floats
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.conversion import as_array, to_stored
from tosakit.numerics.dtypes import BOOL, FP32, I8, I32, SHAPE, Array, DType, Shape, dtype_named, public
from tosakit.ops import OPERATORS
from tosakit.ops.checking import Abandon, Check
from tosakit.target import LEVEL_NONE, Version

LARGEST_CONSTANT = 1 << 26  # elements that folding may produce
_SLOW_WORK = 1 << 28

# While set, work on constants that would take seconds goes into this builder's graph, to be done when that runs.
slow_work_builder: ContextVar[Builder | None] = ContextVar("slow_work_builder", default=None)

_CONSTANTS: WeakKeyDictionary[Builder, dict[tuple[object, ...], Value]] = WeakKeyDictionary()


class NotConstant(Unsupported):
    """An operand that decides the graph's structure is known only at run time."""


class Quant(NamedTuple):
    """A quantized type: real = scale * (code - zero_point). Several scales run along `axis`."""

    dtype: str  # "int8", "uint8", "int16" or "int32"
    scale: Any
    zero_point: Any = 0
    axis: int = 0

    @property
    def scales(self) -> Array:
        scales = np.asarray(self.scale, np.float32).ravel()
        if not (scales.size and scales.min() >= 0 and scales.max() < np.inf):
            raise InputError(f"a scale is {scales.min(initial=np.inf)}; expected a finite number that is not negative")
        return scales

    @property
    def zeros(self) -> Array:
        """The zero points of the tensor as it is held."""
        return np.asarray(self.zero_point, np.int64).ravel() - 128 * (self.dtype == "uint8")

    @property
    def step(self) -> np.float32:
        if type(self.scale) is np.float32 and 0 < self.scale < np.inf:
            return self.scale
        scales = self.scales
        if scales.size > 1 or not scales[0]:
            raise Unsupported(f"this layer needs one scale above 0; found {scales[:4].tolist()}")
        return scales[0]

    @property
    def zero(self) -> int:
        given = self.zero_point
        zeros = [given - 128 * (self.dtype == "uint8")] if type(given) is int else self.zeros.tolist()
        held = held_as(self)
        if len(set(zeros)) != 1:
            raise Unsupported("this layer needs the same zero point for every channel")
        if not held.min <= zeros[0] <= held.max:
            raise InputError(f"the zero point {np.ravel(self.zero_point)[0]} is outside the range of {self.dtype}")
        return zeros[0]


Type = Quant | DType | str


def held_as(kind: Type) -> DType:
    """The TOSA type that holds a layer's type. uint8 is held as int8, lower by 128."""
    name = kind.dtype if isinstance(kind, Quant) else kind
    return name if isinstance(name, DType) else I8 if name in ("int8", "uint8") else dtype_named(name)


def is_unsigned(kind: Type) -> bool:
    return (kind.dtype if isinstance(kind, Quant) else kind) == "uint8"


def _binary(op: str, swap: bool = False) -> Any:
    return lambda a, b: emit(op, *(aligned(b, a) if swap else aligned(a, b)))


class Tensor:
    """A value of a graph under construction, or a constant, which belongs to no graph until an operator reads it.

    Python's operators emit TOSA's, with NumPy's broadcasting. They act on the values as held and know no scales.
    """

    __slots__ = ("builder", "dtype", "name", "quant", "shape", "source", "unsigned")
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, source: Value | Array, dtype: DType, builder: Builder | None = None, name: str = "") -> None:
        self.source, self.dtype, self.builder, self.name = source, dtype, builder, name
        self.shape: Shape = source.shape
        self.quant: Quant | None = None
        self.unsigned = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.builder is None

    @property
    def data(self) -> Array:
        """A constant's elements, as held."""
        if isinstance(self.source, Value):
            raise NotConstant("an operand that must be constant is computed at run time")
        return self.source

    @property
    def type(self) -> Type:
        return self.quant or ("uint8" if self.unsigned else self.dtype)

    @property
    def step(self) -> np.float32:
        return quantized(self.quant).step

    @property
    def zero(self) -> int:
        """The held value that stands for 0."""
        return self.quant.zero if self.quant else -128 * self.unsigned

    def typed(self, kind: Type) -> "Tensor":
        """The same elements with another meaning."""
        if held_as(kind) is not self.dtype:
            raise InputError(f"expected {held_as(kind)} elements; found {self.dtype}")
        result = Tensor(self.source, self.dtype, self.builder, self.name)
        result.quant, result.unsigned = kind if isinstance(kind, Quant) else None, is_unsigned(kind)
        return result

    def value(self, builder: Builder) -> Value:
        """The graph's tensor, for use with the builder's own methods. Equal constants of a block are shared."""
        if isinstance(self.source, Value):
            return self.source
        known = _CONSTANTS.setdefault(builder, {})
        key = builder.block, self.dtype, self.shape, self.source.tobytes()
        if key not in known:
            name = self.name or ("shape" if self.dtype is SHAPE else "const")
            known[key] = builder.const(public(self.source, self.dtype), self.dtype, name)
            known[key].unsigned = "shifted" if self.unsigned and self.name else ""
        return known[key]

    def reshape(self, *shape: int) -> "Tensor":
        known = -math.prod(shape)
        shape = tuple(self.size // known if size == -1 and known > 0 else int(size) for size in shape)
        if shape == self.shape:
            return self
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise InputError(f"a tensor of shape {list(self.shape)} cannot take the shape {list(shape)}")
        if self.is_constant:
            return Tensor(self.data.reshape(shape), self.dtype, name=self.name and f"{self.name}/reshaped").typed(
                self.type
            )
        return emit("RESHAPE", self, dims(shape)).typed(self.type)

    def to(self, dtype: DType) -> "Tensor":
        """TOSA's CAST of the values as held."""
        return self.typed(dtype) if dtype is self.dtype else emit("CAST", self, out=dtype)

    def __mul__(self, other: Any) -> "Tensor":
        return multiply(self, other)

    def __rshift__(self, amount: Any) -> "Tensor":
        return emit("ARITHMETIC_RIGHT_SHIFT", *aligned(self, amount), round=False)

    def __and__(self, other: Any) -> "Tensor":
        return emit("LOGICAL_AND" if self.dtype is BOOL else "BITWISE_AND", *aligned(self, other))

    def __or__(self, other: Any) -> "Tensor":
        return emit("LOGICAL_OR" if self.dtype is BOOL else "BITWISE_OR", *aligned(self, other))

    def __xor__(self, other: Any) -> "Tensor":
        return emit("LOGICAL_XOR" if self.dtype is BOOL else "BITWISE_XOR", *aligned(self, other))

    def __invert__(self) -> "Tensor":
        return emit("LOGICAL_NOT" if self.dtype is BOOL else "BITWISE_NOT", self)

    def __neg__(self) -> "Tensor":
        return emit("NEGATE", self, *[held([0], self.dtype)] * 2)

    def __abs__(self) -> "Tensor":
        return emit("ABS", self)

    def __bool__(self) -> bool:
        raise InputError("a tensor has no truth value; use select")

    def __repr__(self) -> str:
        return f"Tensor({self.type}, {list(self.shape)})"

    __rmul__ = __mul__
    __add__ = __radd__ = _binary("ADD")
    __sub__, __rsub__ = _binary("SUB"), _binary("SUB", swap=True)
    __lshift__, __rlshift__ = _binary("LOGICAL_LEFT_SHIFT"), _binary("LOGICAL_LEFT_SHIFT", swap=True)
    __gt__, __lt__ = _binary("GREATER"), _binary("GREATER", swap=True)
    __ge__, __le__ = _binary("GREATER_EQUAL"), _binary("GREATER_EQUAL", swap=True)
    equals = _binary("EQUAL")


def quantized(kind: Type | None) -> Quant:
    if not isinstance(kind, Quant):
        raise Unsupported("a quantized layer needs a scale for each input and for its output")
    return kind


def held(data: Any, dtype: DType, name: str = "") -> Tensor:
    """A constant from values as they are held."""
    if type(data) is int and dtype is I32 and I32.min <= data <= I32.max:
        return Tensor(np.array(data, np.int32), dtype)
    array = as_array(data, "a constant")
    if dtype.is_float and array.dtype.kind in "fi" and array.dtype != dtype.storage:
        with np.errstate(all="ignore"):
            array = np.asarray(floats.encode(floats.round_to(array, dtype), dtype))
    return Tensor(to_stored(array, dtype, f"constant {name!r}" if name else "a constant"), dtype, name=name)


def constant(data: Any, kind: Type | None = None, name: str = "") -> Tensor:
    """A constant. For a quantized type, `data` holds the codes."""
    if isinstance(data, Tensor):
        return data
    array = as_array(data, "a constant")
    if kind is None:
        usual = FP32 if array.dtype.kind == "f" else BOOL if array.dtype.kind == "b" else I32
        kind = array.dtype.name if hasattr(data, "dtype") and array.dtype.name != "float64" else usual
    if is_unsigned(kind):
        array = to_stored(array, I8, "a uint8 constant", unsigned=True) ^ np.int8(-128)
    return held(array, held_as(kind), name).typed(kind)


def dims(values: Iterable[int]) -> Tensor:
    return Tensor(np.array(list(values), np.int64), SHAPE)


def aligned(*operands: Any) -> list[Tensor]:
    """Operands of one rank. Numbers and arrays take the type of the last tensor."""
    dtype = [x.dtype for x in operands if isinstance(x, Tensor)][-1]
    tensors = [x if isinstance(x, Tensor) else held(x, dtype) for x in operands]
    rank = max(x.rank for x in tensors)
    return [x if x.rank == rank else x.reshape(*[1] * (rank - x.rank), *x.shape) for x in tensors]


def emit(op: str, *operands: Tensor, out: DType | None = None, **attributes: Any) -> Tensor:
    return emit_all(op, operands, out, **attributes)[0]


def emit_all(op: str, operands: Sequence[Tensor], out: DType | None = None, **attributes: Any) -> list[Tensor]:
    """The results of one TOSA operator, which is computed at once if its operands are all constant."""
    for x in operands:
        if builder := x.builder:
            return _added(builder, op, operands, out, attributes)
    definition, check = OPERATORS[op], Check(Version(1, 0), LEVEL_NONE, {}, {})
    inputs = [Value("constant", x.dtype, x.shape) for x in operands]
    dtype = out or definition.result_type(inputs, attributes)
    outputs = [Value("constant", dtype, ()) for _ in definition.output_fields]
    check.constants.update(zip(inputs, (x.data for x in operands)))
    step = definition(Node(op, [], ["constant"], attributes), inputs, outputs)
    try:
        for value, shape in zip(outputs, step.derive(check)):
            value.shape = shape
    except Abandon:
        pass
    raise_for(check.findings)
    affordable(outputs[0].size)
    if (builder := slow_work_builder.get()) and step.work > _SLOW_WORK:
        return _added(builder, op, operands, out, attributes)
    with np.errstate(all="ignore"):
        results = step.run(Arithmetic(), [check.constants[value] for value in step.operands])
    return [Tensor(np.asarray(result), dtype) for result in results]


def _added(builder: Builder, op: str, operands: Sequence[Tensor], out: DType | None, attributes: Any) -> list[Tensor]:
    values = builder.op(op, [operand.value(builder) for operand in operands], out, **attributes)
    return [Tensor(value, value.dtype, builder) for value in values]


def affordable(elements: int) -> int:
    if not 0 <= elements <= LARGEST_CONSTANT:
        raise Unsupported(f"it needs a constant of {elements} elements; the most is {LARGEST_CONSTANT}")
    return elements


def multiply(a: Any, b: Any, shift: int = 0) -> Tensor:
    """TOSA's MUL: integers wrap without a shift, and round half up with one."""
    return emit("MUL", *aligned(a, b), Tensor(np.array([shift], np.int8), I8))


def truncated_quotient(a: Any, b: Any) -> Tensor:
    return emit("INTDIV", *aligned(a, b))


def shift_rounding(x: Tensor, amount: Any) -> Tensor:
    """x / 2^amount, rounded half up."""
    return emit("ARITHMETIC_RIGHT_SHIFT", *aligned(x, amount), round=True)


def select(condition: Tensor, a: Any, b: Any) -> Tensor:
    like = a if isinstance(a, Tensor) else b
    return emit("SELECT", *aligned(condition, a, b)).typed(like.type)


def larger(a: Any, b: Any) -> Tensor:
    return emit("MAXIMUM", *aligned(a, b), nan_mode="PROPAGATE")


def smaller(a: Any, b: Any) -> Tensor:
    return emit("MINIMUM", *aligned(a, b), nan_mode="PROPAGATE")


def clip(x: Tensor, low: Any, high: Any, nan_mode: str = "PROPAGATE") -> Tensor:
    """Limits the values as held. Only int32 takes arrays as bounds."""
    if x.dtype.is_int:
        low, high = np.maximum(low, x.dtype.min), np.minimum(high, x.dtype.max)
        raises, lowers = (low > x.dtype.min).any(), (high < x.dtype.max).any()
        if x.dtype is I32 or not (raises or lowers):
            result = larger(x, low) if raises else x
            return (smaller(result, high) if lowers else result).typed(x.type)
    low, high = (held(bound, x.dtype).data.tobytes() for bound in (low, high))
    return emit("CLAMP", x, min_val=low, max_val=high, nan_mode=nan_mode).typed(x.type)


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """table[index], for a table of any type and length."""
    return emit("GATHER", table.reshape(1, -1, 1), index.reshape(1, -1)).reshape(*index.shape)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"axis is {axis}; expected {-rank} to {rank - 1}")
    return int(axis) % rank


def one_of(value: Any, what: str, *choices: Any) -> None:
    if value not in choices:
        raise InputError(f"{what} is {value!r}; expected one of {', '.join(map(repr, choices))}")
