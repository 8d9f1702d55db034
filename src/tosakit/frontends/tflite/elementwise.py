"""Rules for the operators that work element by element."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tosakit import layers
from tosakit.errors import Unsupported
from tosakit.frontends.tflite.rules import ANY, FLOAT, FLOATS, NUMBERS, QUANTIZED, WHOLE, Op, rule
from tosakit.layers import real
from tosakit.layers.arithmetic import plain
from tosakit.layers.fixed_point import shift_away
from tosakit.layers.scaling import activate, round_away, saturate
from tosakit.layers.tables import power_of_two
from tosakit.layers.tensor import Tensor, clip, emit, held, multiply, quantized, select
from tosakit.numerics.dtypes import FP32, I16, I32

_SCALED = f"{FLOAT} {QUANTIZED}"
_SIGNED = f"{FLOAT} int8 int16"


def _plain_rule(name: str, types: str, layer: Callable[..., Tensor], **details: Any) -> None:
    """For an operator whose kernel ignores scales."""
    rule(name, types, **details)(lambda op, *xs: layer(*(x.typed("uint8" if x.unsigned else x.dtype) for x in xs)))


def _scaled_rule(name: str, types: str, layer: Callable[..., Tensor], rounds: bool = False, **options: Any) -> None:
    rule(name, types, rounds=rounds)(lambda op, *inputs: layer(*inputs, out=op.out, **options))


def _tosa(op: str) -> Callable[[Tensor], Tensor]:
    return lambda x: emit(op, x)


_scaled_rule("ABS", f"{_SIGNED} int32", layers.absolute)
_scaled_rule("ELU", f"{FLOAT} int8", layers.elu, rounds=True)
_scaled_rule("EXP", _SIGNED, layers.exp, rounds=True)
_scaled_rule("HARD_SWISH", f"{FLOAT} int8 uint8", layers.hard_swish, rounds=True)
_scaled_rule("LOG", _SIGNED, layers.log, rounds=True)
_scaled_rule("LOGISTIC", f"{_SCALED} float16", layers.sigmoid, rounds=True)
_scaled_rule("PRELU", _SCALED, layers.prelu)
_scaled_rule("RELU", _SCALED, layers.relu)
_scaled_rule("RELU6", _SCALED, layers.relu, bounds="relu6")
_scaled_rule("RELU_0_TO_1", f"{_SCALED} -int16", layers.relu, bounds="relu_0_to_1")
_scaled_rule("RELU_N1_TO_1", f"{_SCALED} -int16", layers.relu, bounds="relu_n1_to_1")
_scaled_rule("RSQRT", _SIGNED, layers.rsqrt)
_scaled_rule("SQRT", _SIGNED, layers.sqrt)
_scaled_rule("SQUARED_DIFFERENCE", f"{FLOAT} int8 int32", layers.squared_difference)
_scaled_rule("TANH", f"{_SCALED} float16", layers.tanh, rounds=True)
rule("GELU", f"{_SCALED} float16", rounds=True, note="approximate int16 may be off by 1")(
    lambda op, x: layers.gelu(x, op.out, op.options["approximate"])
)
rule("LEAKY_RELU", _SCALED)(lambda op, x: layers.leaky_relu(x, op.options["alpha"], op.out))

_plain_rule("ADD_N", f"{FLOAT} int32", lambda first, *others: sum(others, first))
_plain_rule("ATAN2", FLOATS, real.atan2, rounds=True)
_plain_rule("BITWISE_XOR", f"{QUANTIZED} int32", lambda a, b: plain(operator.xor, a, b))
_plain_rule("CEIL", FLOAT, _tosa("CEIL"))
_plain_rule("COS", FLOATS, _tosa("COS"), rounds=True)
_plain_rule("FLOOR", FLOATS, _tosa("FLOOR"))
_plain_rule("FLOOR_DIV", f"{_SIGNED} int32", layers.floor_div)
_plain_rule("FLOOR_MOD", f"{_SIGNED} {WHOLE}", layers.floor_mod, note="float quotients below 2^60")
_plain_rule("LOGICAL_AND", "bool", operator.and_)
_plain_rule("LOGICAL_NOT", "bool", operator.invert)
_plain_rule("LOGICAL_OR", "bool", operator.or_)
_plain_rule("MAXIMUM", f"{NUMBERS} float16", layers.maximum)
_plain_rule("MINIMUM", f"{NUMBERS} float16", layers.minimum)
_plain_rule("NEG", f"{_SIGNED} {WHOLE} float16", layers.negate)
_plain_rule("POW", f"{FLOAT} int32", layers.power, rounds=True)
_plain_rule(
    "RIGHT_SHIFT", f"{QUANTIZED} int32", lambda *xs: plain(lambda a, b: a >> clip(b, 0, xs[0].dtype.bits - 1), *xs)
)
_plain_rule("ROUND", FLOATS, real.round_half_even)
_plain_rule("SIGN", f"{FLOAT} int32", layers.sign)
_plain_rule("SIN", FLOATS, _tosa("SIN"), rounds=True)
_plain_rule("SQUARE", FLOAT, lambda x: x * x)

_RELATIONS = {"EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}


@rule("EQUAL NOT_EQUAL", ANY)
@rule("LESS LESS_EQUAL GREATER GREATER_EQUAL", f"{ANY} -bool")
def _compare(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return layers.compare(a, _RELATIONS[op.source.name], b)


@rule("ADD", f"{ANY} -bool")
@rule("SUB", NUMBERS)
def _linear(op: Op, a: Tensor, b: Tensor) -> Tensor:
    adds = op.source.name == "ADD"
    if a.dtype is I16 and op.out and op.options["power_of_two"]:
        first, second, last = (power_of_two(step) for step in (a.step, b.step, op.out.step))
        if first is not None and second is not None and last is not None and max(first, second) <= last:
            a, b = shift_away(a.to(I32), last - first), shift_away(b.to(I32), last - second)
            return activate(saturate(a + b if adds else a - b, op.out), op.activation)
    return (layers.add if adds else layers.sub)(a, b, op.out, op.activation)


@rule("MUL", f"{ANY} -bool")
def _mul(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if op.source.outputs[0].type == "int64":  # held in int32: with a shift, MUL reports what it would otherwise wrap
        return activate(multiply(a, b + b, 1), op.activation)
    if op.out and op.source.outputs[0].type != "int16" and a.dtype is I16:
        raise Unsupported("its int16 inputs give an 8-bit output")
    return layers.mul(a, b, op.out, op.activation)


@rule("DIV", f"{_SCALED} int32")
def _div(op: Op, a: Tensor, b: Tensor) -> Tensor:
    finite = (-FP32.normal_max, FP32.normal_max) if a.dtype is FP32 else None  # LiteRT's result for a divisor of 0
    return layers.div(a, b, op.out, op.activation or finite)


@rule("SELECT SELECT_V2", ANY, typed=1)
def _select(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if op.source.name == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = condition.reshape(-1, *[1] * (a.rank - 1))
    return select(condition, a, b)


@rule("CAST", f"{ANY} complex64")
def _cast(op: Op, x: Tensor) -> Tensor:
    result = op.source.outputs[0]
    if result.type in ("complex64", "int4"):
        raise Unsupported(f"it cannot give {result.type}")
    if (source := op.source.inputs[0]) and source.type == "complex64":
        x = layers.unstack(x, -1)[0]
    if result.type == "int64" and x.dtype is FP32:
        op.require(abs(x) < 2.0**31, "int64 result must fit int32")
    return layers.cast(x, result.kind)


@rule("QUANTIZE", f"float32 {QUANTIZED} int32")
def _quantize(op: Op, x: Tensor) -> Tensor:
    if op.source.outputs[0].type == "int4":
        raise Unsupported("it cannot give int4")
    return layers.quantize(x, quantized(op.source.outputs[0].quant))


rule("DEQUANTIZE", f"float16 int4 {QUANTIZED}")(lambda op, x: layers.dequantize(x))


@rule("FAKE_QUANT", "float32")
def _fake_quant(op: Op, x: Tensor) -> Tensor:
    if op.options["narrow"] or not 2 <= op.options["bits"] <= 16:
        raise Unsupported("it has a narrow range, or not 2 to 16 bits")
    low, high, top = np.float32(op.options["min"]), np.float32(op.options["max"]), (1 << op.options["bits"]) - 1
    scale = (high - low) / top
    zero = round_away(np.clip(-low / scale, 0, top))
    low, high = -zero * scale, (top - zero) * scale
    return real.round_half_away((clip(x, low, high) - low) * (1 / scale)) * scale + low


@rule("BUCKETIZE", f"float32 {WHOLE}")
def _bucketize(op: Op, x: Tensor) -> Tensor:
    boundaries = held(op.options["boundaries"] or [np.inf], FP32)
    return layers.reduce_sum((~(layers.expand_dims(x.to(FP32), -1) < boundaries)).to(I32), -1)


@rule("REAL IMAG", "complex64")
@rule("COMPLEX_ABS", "complex64", rounds=True)
def _complex_part(op: Op, x: Tensor) -> Tensor:
    a, b = layers.unstack(x, -1)
    return real.root(a * a + b * b) if op.source.name == "COMPLEX_ABS" else a if op.source.name == "REAL" else b
