"""The layout of the flatbuffers of TOSA 0.80."""

from tosakit.formats.flatbuffer import Scalar, Table, Union, Vector
from tosakit.formats.schema import HEADER

_DTYPE_NAMES = "UNKNOWN BOOL UINT8 INT4 INT8 INT16 INT32 INT48 FP32 UINT16 FP16 BF16 SHAPE"
_OPERATOR_NAMES = """UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL MAX_POOL2D
TRANSPOSE_CONV2D CLAMP RESERVED SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV
LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS
BITWISE_NOT CEIL CLZ EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ANY
REDUCE_ALL REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER
SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP FFT2D RFFT2D ERF DIM"""

OPERATOR_NAMES = _OPERATOR_NAMES.split()

_INT, _FLAG, _DTYPE = Scalar("i"), Scalar("?", False), Scalar("I", 0, _DTYPE_NAMES.split())
_INTS, _SHORTS, _NAMES = Vector(_INT), Vector(Scalar("h")), Vector(str)
_ZERO_POINTS: Table = {"input_zp": _INT, "weight_zp": _INT}

_ATTRIBUTES: dict[str, Table] = {
    "Pool": {
        **dict.fromkeys(("pad", "kernel", "stride"), _INTS),
        **dict.fromkeys(("input_zp", "output_zp"), _INT),
        "accum_dtype": _DTYPE,
    },
    "Conv": {"pad": _INTS, "stride": _INTS, "dilation": _INTS, **_ZERO_POINTS, "local_bound": _FLAG},
    "TransposeConv": {"out_pad": _INTS, "stride": _INTS, "output_shape": _INTS, **_ZERO_POINTS, "local_bound": _FLAG},
    "Pad": {"padding": _INTS, "pad_const_int": _INT, "pad_const_fp": bytes},
    "Axis": {"axis": _INT},
    "Reshape": {"new_shape": _INTS},
    "Slice": {"start": _INTS, "size": _INTS},
    "Tile": {"multiples": _INTS},
    "Resize": {
        **dict.fromkeys(("scale", "offset", "border"), _SHORTS),
        "mode": Scalar("I", 0, ("UNKNOWN", "NEAREST", "BILINEAR")),
    },
    "Clamp": {"min_int": _INT, "max_int": _INT, "min_fp": bytes, "max_fp": bytes},
    "Rescale": {
        **dict.fromkeys(("input_zp", "output_zp"), _INT),
        **dict.fromkeys(("multiplier", "shift"), _INTS),
        **dict.fromkeys(("scale32", "double_round", "per_channel", "input_unsigned", "output_unsigned"), _FLAG),
    },
    "Mul": {"shift": _INT},
    "ArithmeticRightShift": {"round": _FLAG},
    "CondIf": {"then_branch": str, "else_branch": str},
    "WhileLoop": {"cond_branch": str, "body_branch": str},
    "Transpose": {"perms": _INTS},
    "Table": {"table": _SHORTS},
    "MatMul": {"a_zp": _INT, "b_zp": _INT},
    "FullyConnected": _ZERO_POINTS,
    "Negate": {"input1_zp": _INT, "output_zp": _INT},
    "Custom": {"operator_name": str, "domain_name": str, "implementation_attrs": bytes},
    "FFT": {"inverse": _FLAG, "local_bound": _FLAG},
    "RFFT": {"local_bound": _FLAG},
}
_OPERATOR: Table = {
    "op": Scalar("I", 0, OPERATOR_NAMES),
    "attribute": Union(["NONE", *(f"{name}Attribute" for name in _ATTRIBUTES)], [{}, *_ATTRIBUTES.values()]),
    "inputs": _NAMES,
    "outputs": _NAMES,
}
_TENSOR: Table = {
    "name": str,
    "shape": _INTS,
    "type": _DTYPE,
    "data": bytes,
    "variable": _FLAG,
    "is_unranked": _FLAG,
    "variable_name": str,
}


def _graph(tensor: Table) -> Table:
    block: Table = {"name": str, "operators": Vector(_OPERATOR), "tensors": Vector(tensor)}
    return {**HEADER, "regions": Vector({"name": str, "blocks": Vector(block | {"inputs": _NAMES, "outputs": _NAMES})})}


GRAPH = _graph(_TENSOR)
ATTRIBUTE_NAMES = {name for table in _ATTRIBUTES.values() for name in table}

# The first files with variables, which have no version, hold two fields of a tensor in the other order.
EARLY_GRAPH = _graph({name: _TENSOR[name] for name in ("name", "shape", "type", "variable", "data")})
TENSOR_OUTLINE = _graph(dict.fromkeys(("name", "shape", "type", "data", "variable"), Scalar("B")))

# Up to 0.50 blocks stand where regions do now. They show by having a third field.
OUTLINE: Table = {**HEADER, "regions": Vector({"name": _INT, "blocks": _INT, "tensors": _INT})}
