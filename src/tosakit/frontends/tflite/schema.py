"""The parts of the TFLite file format that the converter reads."""

from tosakit.formats.flatbuffer import Scalar, Table, Type, Union, Vector

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE
    STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
    STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE
    STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
""".split()  # noqa: SIM905
TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
    uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905

_INT, _FLAG, _FLOAT, _UNREAD = Scalar("i"), Scalar("?", False), Scalar("f", 0.0), Scalar("B")
_INTS, _ONE = Vector(_INT), Scalar("i", 1)
_TYPE = Scalar("b", "float32", TYPES)
_ACTIVATION: Table = {"activation": Scalar("b", "none", ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit"))}
_PADDING: Table = {"padding": Scalar("b", "SAME", ("SAME", "VALID"))}
_WINDOW = _PADDING | {"stride_w": _INT, "stride_h": _INT}
_DILATION: Table = {"dilation_w": _ONE, "dilation_h": _ONE}
_ASYMMETRIC: Table = {"asymmetric": _FLAG}
_CLIPS = _ACTIVATION | {"cell_clip": _FLOAT, "projection_clip": _FLOAT}
_SAMPLING: Table = {"align_corners": _FLAG, "half_pixel": _FLAG}
_LINEAR = _ACTIVATION | {"power_of_two": Scalar("?", True)}
_MASKS: Table = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_mask"), _INT)

# By their number in the union of options.
OPTIONS: dict[int, Table] = {
    1: _WINDOW | _ACTIVATION | _DILATION | {"bias_type": _TYPE},
    2: _WINDOW | {"depth_multiplier": _INT} | _ACTIVATION | _DILATION,
    5: _WINDOW | {"kernel_w": _INT, "kernel_h": _INT} | _ACTIVATION,
    6: {"rank": _INT, **_ACTIVATION, **_ASYMMETRIC},
    7: _ACTIVATION | _ASYMMETRIC,
    8: _ACTIVATION | {"shuffled": _FLAG, "keep_dims": _FLAG} | _ASYMMETRIC,
    9: {"beta": _FLOAT},
    10: {"axis": _INT, **_ACTIVATION},
    11: _LINEAR,
    12: _ACTIVATION,
    14: _CLIPS | {"basic": _FLAG} | _ASYMMETRIC,
    15: {"height": _UNREAD, "width": _UNREAD, **_SAMPLING},
    17: {"shape": _INTS},
    19: {"block": _INT},
    21: _ACTIVATION,
    23: {"axis": _INT, "batch_dims": _INT},
    27: {"keep_dims": _FLAG},
    28: _LINEAR,
    29: _ACTIVATION,
    30: {"axes": _INTS},
    31: {"time_major": _FLAG, **_ACTIVATION, **_ASYMMETRIC},
    32: _MASKS | {"offset": _FLAG},
    35: {"count": _INT},
    49: _WINDOW | _ACTIVATION | {"bias_type": _TYPE},
    58: {"min": _FLOAT, "max": _FLOAT, "bits": _INT, "narrow": _FLAG},
    59: {"count": _INT, "axis": _INT},
    61: {"axis": _INT},
    64: {"count": _INT, "axis": _INT},
    71: _CLIPS | {"time_major": _FLAG} | _ASYMMETRIC | {"diagonal": _FLAG},
    74: _SAMPLING,
    75: {"alpha": _FLOAT},
    77: {"mode": Scalar("b", "reflect", ("reflect", "symmetric"))},
    92: {"then": _INT, "else": _INT},
    93: {"cond": _INT, "body": _INT},
    94: {"block": _INT},
    101: {"transpose_a": _FLAG, "transpose_b": _FLAG, **_ASYMMETRIC},
    102: {"exclusive": _FLAG, "reverse": _FLAG},
    103: {"init": _INT},
    106: {**_PADDING, "stride_d": _INT, **_WINDOW, **_ACTIVATION, "dilation_d": _ONE, **_DILATION},
    111: {"container": str, "name": str},
    115: {"boundaries": Vector(_FLOAT)},
    116: {"approximate": _FLAG},
}


def _union(tables: dict[int, Table]) -> Type:
    numbers = range(max(tables) + 1)
    return Union(list(map(str, numbers)), [tables.get(number, {}) for number in numbers])


_NUMBERS = _union({number: {"values": Vector(Scalar(code))} for number, code in enumerate("iHB", 1)})
_QUANTIZATION: Table = {
    "min": _UNREAD, "max": _UNREAD, "scale": Vector(_FLOAT), "zero_point": Vector(Scalar("q")),
    "details_type": Scalar("B"), "details": _UNREAD, "axis": _INT,
}  # fmt: skip
_SPARSE_LEVEL: Table = {"sparse": _FLAG, "size": _INT, "segments": _NUMBERS, "indices": _NUMBERS}
_TENSOR: Table = {
    "shape": _INTS, "type": _TYPE, "buffer": Scalar("I"), "name": str, "quantization": _QUANTIZATION,
    "is_variable": _FLAG, "sparsity": {"order": _INTS, "block_map": _INTS, "levels": Vector(_SPARSE_LEVEL)},
    "signature": _INTS, "has_rank": _UNREAD, "variants": _UNREAD, "external": Scalar("I"),
}  # fmt: skip
_OPERATOR: Table = {
    "code": Scalar("I"), "inputs": _INTS, "outputs": _INTS, "options": _union(OPTIONS), "custom_options": _UNREAD,
    "custom_format": _UNREAD, "mutating": _UNREAD, "intermediates": _INTS,
}  # fmt: skip
MODEL: Table = {
    "version": Scalar("I"),
    "codes": Vector({"old_code": Scalar("b"), "custom": str, "version": _UNREAD, "code": _INT}),
    "subgraphs": Vector(
        {"tensors": Vector(_TENSOR), "inputs": _INTS, "outputs": _INTS, "operators": Vector(_OPERATOR)}
    ),
    "description": _UNREAD,
    "buffers": Vector({"data": bytes, "offset": Scalar("Q"), "size": Scalar("Q")}),
}
