"""The declarations that an operator class is made of: its inputs, attributes and outputs."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BLOCK, I8, SHAPE, Array, DType, Shape
from tosakit.numerics.packing import unpack
from tosakit.ops.checking import Check

T = TypeVar("T")
UNUSABLE: Any = object()  # an attribute whose fault leaves the operator's other rules without meaning
OperandRule = Callable[[Any, Arithmetic, Values], None]


class Field(Generic[T]):
    """On an operator instance, the field's name gives a T."""

    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> T: ...


class Operand(Field[T]):
    """`type` is a column of the type table, a fixed type, or None for any. Like-named `dims` must be equal."""

    many = False

    def __init__(
        self,
        type: str | DType | None,
        dims: str = "",
        *,
        min_rank: int = 0,
        constant: bool = False,
        stored: bool = False,
        rule: OperandRule | None = None,
    ) -> None:
        self.type = type
        self.dims = dims.split()
        self.fixed_shape = (int(dims),) if dims.isdigit() else None
        self.min_rank = min_rank
        self.constant = constant  # must come from a CONST, unless the device has EXT-DYNAMIC
        self.stored = stored  # `evaluate` gets the stored array, not values
        self.rule = rule  # on this operand's values alone: applied by `check` to a constant, otherwise in the run


class Input(Operand[Value]):
    pass


class Inputs(Operand[list[Value]]):
    many = True


class ShapeInput(Operand[Shape]):
    """A shape operand. It is known before the run, so the operator sees a tuple."""

    def __init__(self, dims: str = "") -> None:
        super().__init__(SHAPE, dims)


class ZeroPoint(Input):
    """Of its column's type, or fp32 if that is block-scaled."""

    def __init__(self, type: str) -> None:
        super().__init__(type, "1", constant=True, rule=self._only_for_int8)

    def _only_for_int8(self, op: Any, arith: Arithmetic, value: Values) -> None:
        if (dtype := getattr(op, self.name).dtype) is not I8:
            arith.error_if(value != 0, "zero-point", f"{self.name} is {{}}; it must be 0 for {dtype}", value)


class Output(Operand[Value]):
    pass


class Outputs(Operand[list[Value]]):
    many = True


class Attribute(Field[T]):
    """Attributes are declared in the order of their fields in files."""

    default: Any = None
    kinds: tuple[type, ...] = (object,)  # what a node may hold
    described = ""

    def accepts(self, value: Any) -> bool:
        return isinstance(value, self.kinds)

    def checked(self, check: Check, value: Any, inputs: list[Value]) -> T:
        """What the operator holds for a value that is accepted, once the declared rules have been applied."""
        return value

    def _refuse(self, check: Check, value: Any, choices: Sequence[object]) -> T:
        expected = " or ".join(map(str, choices))
        check.error_if(True, f"{self.name}-value", "{} is {}; expected {}", self.name, value, expected)
        return UNUSABLE


class Int(Attribute[int]):
    default = 0
    kinds, described = (int, np.integer), "an integer"


class BlockSize(Int):
    """How many elements share a scale; 1 where an operator may also go without scales."""

    def __init__(self, *choices: int) -> None:
        self.choices = choices or (BLOCK,)

    def checked(self, check: Check, value: Any, inputs: list[Value]) -> int:
        return value if value in self.choices else self._refuse(check, value, self.choices)


class Flag(Attribute[bool]):
    default = False
    kinds, described = (int, np.bool_), "true or false"


class Ints(Attribute[Shape]):
    default = ()
    described = "a list of integers"

    def __init__(self, length: int | None = None, *, at_least: int | None = None, level: str = "") -> None:
        self.length, self.at_least, self.level = length, at_least, level

    def accepts(self, value: Any) -> bool:
        is_list = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return is_list and all(map(isinstance, value, repeat(Int.kinds)))

    def checked(self, check: Check, value: Any, inputs: list[Value]) -> Shape:
        name, numbers = self.name, list(map(int, value))
        if wrong_length := self.length not in (None, len(numbers)):
            check.error_if(True, f"{name}-length", "{} is {}; expected {} values", name, numbers, self.length)
        if too_small := numbers and self.at_least is not None and min(numbers) < self.at_least:
            check.error_if(True, f"{name}-range", "{} is {}; each must be at least {}", name, numbers, self.at_least)
        if self.level and numbers:
            check.limit(max(numbers), self.level, "the largest of {} {}", name, numbers)
        return UNUSABLE if wrong_length or too_small else tuple(numbers)


class Choice(Attribute[str]):
    """An enumeration. In files 0 is UNKNOWN and `choices` count from 1."""

    default = "UNKNOWN"
    kinds, described = (str, int), "a name"  # a file may hold a number that has none

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def checked(self, check: Check, value: Any, inputs: list[Value]) -> str:
        # Writers leave nan_mode unset where it has no effect, and the specification gives it a default.
        value = self.default if value == "UNKNOWN" else value
        return value if value in self.choices else self._refuse(check, value, self.choices)


class NanMode(Choice):
    default = "PROPAGATE"

    def __init__(self) -> None:
        super().__init__("PROPAGATE", "IGNORE")


class AccumulatorType(Attribute[DType]):
    """Fills the type table's Acc column."""

    kinds, described = (DType, type(None)), "an element type"


class Text(Attribute[str]):
    default = ""
    kinds, described = (str,), "a string"


class Region(Text):
    """The name of another block's region."""


class Blob(Attribute[bytes]):
    default = b""
    kinds, described = (bytes, bytearray, memoryview), "bytes"


class Element(Attribute[Array]):
    """One element of the first input's type: packed bytes in the node, a stored array on the operator."""

    default = b""
    kinds, described = Blob.kinds, "packed bytes"

    def checked(self, check: Check, value: Any, inputs: list[Value]) -> Array:
        dtype = inputs[0].dtype.element or inputs[0].dtype
        check.stop_if(len(value) < dtype.byte_size(1), f"{self.name}-length", "{} holds no {} value", self.name, dtype)
        return unpack(value, dtype, ())
