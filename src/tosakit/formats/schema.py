"""The layout of TOSA's flatbuffers. Attribute tables follow from the operators' declarations."""

from typing import Any

from tosakit.formats.flatbuffer import Scalar, Table, Type, Union, Vector
from tosakit.ops import OPERATORS, fields

IDENTIFIER = b"TOSA"

_DTYPE_NAMES = """UNKNOWN BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2 FP6E2M3 FP6E3M2 FP4E2M1
FP8UE8M0 INT64 MXINT8"""

# In numbering order, which the attribute union shares.
_OPERATOR_NAMES = """UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ
COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY
REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE
CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE
ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED
ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN"""

OPERATOR_NAMES = _OPERATOR_NAMES.split()

_INT, _FLAG, _LONG = Scalar("i"), Scalar("?", False), Scalar("Q")
_DTYPE = Scalar("I", 0, _DTYPE_NAMES.split())
_NAMES = Vector(str)


def _block_enumeration(prefix: str, *sizes: int) -> Scalar:
    """Its numbers are the sizes themselves; those between have no name in Arm's schema."""
    return Scalar("I", 0, ["UNKNOWN", *(f"{prefix}_{size}" if size in sizes else str(size) for size in range(1, 33))])


def _wire_type(field: fields.Attribute[Any]) -> Type:
    if isinstance(field, fields.Choice):
        return Scalar("I", 0, ("UNKNOWN", *field.choices))
    kinds: dict[type, Type] = {
        fields.Int: _INT,
        fields.BlockSize: _block_enumeration("BLOCK_SIZE", 1, 32),
        fields.Flag: _FLAG,
        fields.Ints: Vector(_INT),
        fields.AccumulatorType: _DTYPE,
        fields.Text: str,
        fields.Region: str,
    }
    return kinds.get(type(field), bytes)


def attribute_table_name(op: str) -> str:
    return (OPERATORS[op].__name__ if op in OPERATORS else op.title().replace("_", "")) + "Attribute"


_ATTRIBUTE = Union(
    ["NONE", *map(attribute_table_name, OPERATOR_NAMES[1:])],
    [
        {field.name: _wire_type(field) for field in OPERATORS[op].attribute_fields} if op in OPERATORS else {}
        for op in OPERATOR_NAMES
    ],
)

_TENSOR: Table = {
    "name": str,
    "shape": Vector(_INT),
    "type": _DTYPE,
    "data": bytes,
    "variable": _FLAG,
    "is_unranked": _FLAG,
    "variable_name": str,
    "offset": _LONG,
    "size": _LONG,
    "scale_type": _DTYPE,
    "scale_data": bytes,
    "block_shape": _block_enumeration("BLOCK_SHAPE", 32),
    "scale_offset": _LONG,
    "scale_size": _LONG,
}
_OPERATOR: Table = {
    "op": Scalar("I", 0, OPERATOR_NAMES),
    "attribute": _ATTRIBUTE,
    "inputs": _NAMES,
    "outputs": _NAMES,
    "location": {"text": str},
}
_BLOCK: Table = {
    "name": str,
    "operators": Vector(_OPERATOR),
    "tensors": Vector(_TENSOR),
    "inputs": _NAMES,
    "outputs": _NAMES,
    "shapes": Vector({"name": str, "rank": Scalar("I"), "data": bytes}),
}
_UNSET = Scalar("i", -1)
_SOFTWARE: Table = {"_major": _UNSET, "_minor": _UNSET, "_micro": _UNSET, "_modifier": str}

HEADER: Table = {"version": {"_major": _UNSET, "_minor": _UNSET, "_patch": _UNSET, "_draft": Scalar("?", True)}}
GRAPH: Table = {
    **HEADER,
    "regions": Vector({"name": str, "blocks": Vector(_BLOCK)}),
    "software_version": _SOFTWARE,
    "compatibility": {"min_reader_version": _SOFTWARE, "features": _LONG},
}
