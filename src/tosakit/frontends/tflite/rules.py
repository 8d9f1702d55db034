"""The list of operators that can be converted, which also gives the manual its table."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tosakit.errors import Unsupported
from tosakit.frontends.tflite.model import Operator
from tosakit.layers.tensor import NotConstant, Quant, Tensor, emit
from tosakit.numerics.dtypes import I32

if TYPE_CHECKING:
    from tosakit.frontends.tflite.converter import Converter

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT = "float32"
FLOATS = "float32 float16"
QUANTIZED = "int8 uint8 int16"
WHOLE = "int32 int64"
NUMBERS = f"{FLOAT} {QUANTIZED} {WHOLE}"
ANY = f"{NUMBERS} float16 bool"


class Op:
    """What a rule may need besides its input tensors."""

    def __init__(self, source: Operator, converter: "Converter") -> None:
        self.source, self.converter, self.options = source, converter, source.options

    @property
    def out(self) -> Quant | None:
        """The first output's quantized type. int32 tensors are plain numbers, whatever scale they carry."""
        result = self.source.outputs[0]
        return None if result.type == "int32" else result.quant

    @property
    def activation(self) -> str | None:
        if self.options["activation"] not in ("none", "relu", "relu6", "relu_n1_to_1"):
            raise Unsupported(f"the fused activation is {self.options['activation']}")
        return None if self.options["activation"] == "none" else self.options["activation"]

    @property
    def dynamic(self) -> str:
        return "asymmetric" if self.options["asymmetric"] else "symmetric"

    def output_shape(self, operand: Tensor, axes: slice = slice(None)) -> list[int]:
        """An operand that gives sizes of the output. If it is computed, the file's sizes stand in, and are checked."""
        if operand.is_constant:
            return ints(operand)
        sizes = list(self.source.outputs[0].shape[axes])
        if operand.shape != (len(sizes),):
            raise NotConstant("its output's shape is computed at run time, and the file does not state it")
        self.require(operand.equals(sizes) | operand.equals(-1), f"shape operand must be {sizes}")
        return sizes

    def require(self, condition: Tensor, what: str) -> None:
        """Makes a run unpredictable where the graph would differ from the model, by dividing by 0."""
        builder = self.converter.builder
        location, divisor = builder.location, condition.to(I32)
        builder.location += f", whose {what}"
        try:
            guard = emit("INTDIV", divisor, divisor)
        finally:
            builder.location = location
        self.converter.guards += [] if guard.is_constant else [guard.value(builder)]

    def sizes(self, option: str, axes: str = "hw") -> list[int]:
        return [self.options[f"{option}_{axis}"] for axis in axes]


class Rule(NamedTuple):
    lower: Callable[..., Any]  # takes the Op and its inputs
    types: list[str]  # of the input numbered `typed`
    typed: int
    rounds: bool  # floats may differ from LiteRT's in the last bits
    note: str


RULES: dict[str, Rule] = {}


def rule(
    names: str, types: str, typed: int = 0, rounds: bool = False, note: str = ""
) -> Callable[[Function], Function]:
    """`types` are those that LiteRT's kernel takes. A name after a minus is taken off the list."""
    listed = [kind for kind in types.split() if kind[0] != "-" and f"-{kind}" not in types.split()]

    def register(lower: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Rule(lower, listed, typed, rounds, note)))
        return lower

    return register


def ints(x: Tensor) -> list[int]:
    """The elements of an operand that must be constant."""
    if not x.dtype.is_int:
        raise Unsupported(f"an operand that must hold integers is {x.dtype}")
    return x.data.ravel().tolist()


def one_int(x: Tensor) -> int:
    (value,) = ints(x)
    return value


def pairs(x: Tensor) -> list[tuple[int, int]]:
    values = ints(x)
    return list(zip(values[::2], values[1::2], strict=True))


def table() -> str:
    """The manual's table of operators, in Markdown."""
    lines = ["| Operator | Input types | Integers | Floats | Notes |", "|---|---|---|---|---|"]
    for name, (_, types, _, rounds, note) in sorted(RULES.items()):
        integers = "exact" if any("int" in kind or kind == "bool" for kind in types) else ""
        floats = ("to rounding" if rounds else "exact") if {"float32", "float16", "complex64"} & set(types) else ""
        lacking = [kind for kind in ANY.split() if kind not in types]
        listed = ", ".join(types)
        if len(lacking) <= 3:
            listed = ("all but " + ", ".join(lacking) if lacking else "all") + ", and complex64" * (
                "complex64" in types
            )
        lines.append(f"| {name} | {listed} | {integers} | {floats} | {note} |")
    return "\n".join(lines)
