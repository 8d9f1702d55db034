"""TOSA's element types, as records."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tosakit.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]

BLOCK = 32  # elements that share a scale


class DType:
    """An element type. `storage` is how arrays hold it: small floats as their bits, int4 and int48 widened."""

    def __init__(
        self,
        name: str,
        kind: Literal["bool", "int", "float", "shape"],
        bits: int,
        storage: Any,
        *,
        fraction: int = 0,
        min_exponent: int = 0,
        largest: float = 0.0,
        has_infinity: bool = True,
        has_nan: bool = True,
        ml_name: str = "",
        element: "DType | None" = None,
    ) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.storage = np.dtype(storage)
        self.fills_storage = bits == 8 * self.storage.itemsize and kind != "bool"  # any bits are one element
        self.is_float = kind == "float"
        self.is_int = kind == "int"
        self.min = -(1 << (bits - 1))
        self.max = (1 << (bits - 1)) - 1
        self.fraction = fraction
        self.normal_min = 2.0**min_exponent
        self.normal_max = largest
        self.has_infinity = has_infinity
        self.has_nan = has_nan
        self.ml_name = ml_name  # set for the types that NumPy lacks
        self.element = element  # set for a block-scaled type

    def byte_size(self, elements: int) -> int:
        """Bytes that a file needs for this many elements."""
        return (elements * self.bits + 7) // 8 + (elements // BLOCK if self.element else 0)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


BOOL = DType("bool", "bool", 8, "bool")
I4 = DType("int4", "int", 4, "int8")
I8 = DType("int8", "int", 8, "int8")
I16 = DType("int16", "int", 16, "int16")
I32 = DType("int32", "int", 32, "int32")
I48 = DType("int48", "int", 48, "int64")
I64 = DType("int64", "int", 64, "int64")
SHAPE = DType("shape", "shape", 64, "int64")
FP8E4M3 = DType(
    "fp8e4m3", "float", 8, "uint8", fraction=3, min_exponent=-6, largest=448.0, has_infinity=False,
    ml_name="float8_e4m3fn",
)  # fmt: skip
FP8E5M2 = DType("fp8e5m2", "float", 8, "uint8", fraction=2, min_exponent=-14, largest=57344.0, ml_name="float8_e5m2")
FP16 = DType("fp16", "float", 16, "float16", fraction=10, min_exponent=-14, largest=65504.0)
BF16 = DType(
    "bf16", "float", 16, "uint16", fraction=7, min_exponent=-126, largest=2.0**128 - 2.0**120, ml_name="bfloat16"
)
FP32 = DType("fp32", "float", 32, "float32", fraction=23, min_exponent=-126, largest=2.0**128 - 2.0**104)
# Not a TOSA type: precise mode holds every float in it.
FP64 = DType("fp64", "float", 64, "float64", fraction=52, min_exponent=-1022, largest=float(np.finfo("float64").max))


def _saturating(name: str, bits: int, fraction: int, min_exponent: int, largest: float, ml_name: str = "") -> DType:
    return DType(
        name, "float", bits, "uint8", fraction=fraction, min_exponent=min_exponent, largest=largest,
        has_infinity=False, has_nan=False, ml_name=ml_name,
    )  # fmt: skip


FP4E2M1 = _saturating("fp4e2m1", 4, 1, 0, 6.0, "float4_e2m1fn")
FP6E2M3 = _saturating("fp6e2m3", 6, 3, 0, 7.5, "float6_e2m3fn")
FP6E3M2 = _saturating("fp6e3m2", 6, 2, -2, 28.0, "float6_e3m2fn")
MXINT8 = _saturating("mxint8", 8, 6, 0, 127 / 64)  # sixty-fourths in two's complement, so it reaches down to -2
FP8UE8M0 = DType(
    "fp8ue8m0", "float", 8, "uint8", min_exponent=-127, largest=2.0**127, has_infinity=False, ml_name="float8_e8m0fnu"
)
MX_ELEMENTS = (FP4E2M1, FP6E2M3, FP6E3M2, FP8E4M3, FP8E5M2, MXINT8)

# The block-scaled tensor types, by their elements.
BLOCK_SCALED = {
    element: DType(
        f"bs32_fp8ue8m0_{element}", "float", element.bits, [("value", "uint8"), ("scale", "uint8")], element=element
    )
    for element in MX_ELEMENTS
}

TYPES_OF_1_0 = (BOOL, I4, I8, I16, I32, I48, SHAPE, FP8E4M3, FP8E5M2, FP16, BF16, FP32)
DTYPES = (*TYPES_OF_1_0, I64, FP4E2M1, FP6E2M3, FP6E3M2, MXINT8, FP8UE8M0)

_BY_NAME = (
    {dtype.name: dtype for dtype in (*DTYPES, *BLOCK_SCALED.values())}
    | {dtype.ml_name: dtype for dtype in DTYPES if dtype.ml_name}
    | {"float16": FP16, "float32": FP32}
)


def dtype_named(name: Any) -> DType:
    """The type for one of our names, in either case, or for a NumPy or ml_dtypes type."""
    if isinstance(name, DType):
        return name
    key = name.lower() if isinstance(name, str) else getattr(name, "__name__", str(name))
    if key not in _BY_NAME:
        raise InputError(f"{key!r} is not a TOSA type; expected one of {', '.join(map(str, DTYPES))}")
    return _BY_NAME[key]


def public(array: Array, dtype: DType) -> Array:
    """A stored array as users get it: the small floats as ml_dtypes arrays."""
    if dtype.element and array.dtype == dtype.storage:
        fields = {"value": public(array["value"], dtype.element), "scale": public(array["scale"], FP8UE8M0)}
        return array.view([(name, field.dtype) for name, field in fields.items()])
    if not dtype.ml_name or array.dtype != dtype.storage:
        return array
    import ml_dtypes  # slow to import, so only for those who need it

    return array.view(getattr(ml_dtypes, dtype.ml_name))
