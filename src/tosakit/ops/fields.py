"""The declarations that an operator class is made of: its inputs, attributes and outputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BLOCK, I8, SHAPE, Array, DType, Shape

T = TypeVar("T")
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


class Int(Attribute[int]):
    default = 0
    kinds, described = (int, np.integer), "an integer"


class BlockSize(Int):
    """How many elements share a scale; 1 where an operator may also go without scales."""

    def __init__(self, *choices: int) -> None:
        self.choices = choices or (BLOCK,)


class Flag(Attribute[bool]):
    default = False
    kinds, described = (int, np.bool_), "true or false"


class Ints(Attribute[Shape]):
    default = ()
    described = "a list of integers"

    def __init__(self, length: int | None = None, *, at_least: int | None = None, level: str = "") -> None:
        self.length, self.at_least, self.level = length, at_least, level

    def accepts(self, value: Any) -> bool:
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return is_list and all(isinstance(item, Int.kinds) for item in value)


class Choice(Attribute[str]):
    """An enumeration. In files 0 is UNKNOWN and `choices` count from 1."""

    default = "UNKNOWN"
    kinds, described = (str, int), "a name"  # a file may hold a number that has none

    def __init__(self, *choices: str) -> None:
        self.choices = choices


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
