"""Where MLIR's names differ from the specification's."""

from tosakit.numerics.dtypes import DTYPES, MXINT8, DType

_ELEMENTS = {"bool": "i1", "shape": "index", "fp8e4m3": "f8E4M3FN", "fp8e5m2": "f8E5M2"}
_ELEMENTS |= {"fp4e2m1": "f4E2M1FN", "fp6e2m3": "f6E2M3FN", "fp6e3m2": "f6E3M2FN"}
_ELEMENTS |= {"mxint8": "mxi8", "fp8ue8m0": "f8E8M0FNU"}

BLOCK_SCALED_TYPE = "!tosa.block_scaled"
BLOCK_LAYOUT = "BLOCK_SHAPE_32", "f8E8M0FNU"


def element_name(dtype: DType, scales: str = "") -> str:
    """The type of a block-scaled constant lists its scales."""
    if dtype.element:
        parts = ":".join([*BLOCK_LAYOUT, element_name(dtype.element)])
        return f"{BLOCK_SCALED_TYPE}<{parts}{f', {{{scales}}}' * bool(scales)}>"
    return _ELEMENTS.get(dtype.name) or dtype.name.replace("int", "i").replace("fp", "f")


ELEMENT_TYPES = {element_name(dtype): dtype for dtype in DTYPES} | {"!tosa.mxint8": MXINT8}

ENUMERATIONS = {"mode": "resize_mode"}  # by attribute; the others are named after theirs
CHOICES = {"NEAREST": "NEAREST_NEIGHBOR"}
NARROW_ARRAYS = {"perms"}  # of i32; the others are of i64
OMITTED_IF_FALSE = {("CAST", "input_unsigned")}  # older readers refuse these

OLD_OPERATORS = {"DIV": "INTDIV", "INT_DIV": "INTDIV", "REDUCE_PROD": "REDUCE_PRODUCT"}
OLD_ATTRIBUTES = {"identifier": "operator_name", "config": "domain_name", "value": "values"}

TENSOR_NAME = "tosa.tensor_name"  # of a function's argument or result
VERSION = "tosa.fbs_version"
NAMES = "tosakit.names"  # of an operation's results, where MLIR's own names cannot spell them
