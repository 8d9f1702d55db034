"""One step of the fused LSTM and SVDF, in float and in LiteRT's integer forms."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tosakit.errors import Unsupported
from tosakit.layers import fixed_point
from tosakit.layers.dot_products import fully_connected, largest_sum, row_sums
from tosakit.layers.fixed_point import shift_away, split_product
from tosakit.layers.movement import join, narrow
from tosakit.layers.reduction import mean, reduce_sum
from tosakit.layers.scaling import dequantize, product_ratio, rescale, saturate
from tosakit.layers.tables import power_of_two
from tosakit.layers.tensor import Quant, Tensor, clip, emit, held, lookup, quantized, select, truncated_quotient
from tosakit.numerics.dtypes import I8, I16, I32

Function = Callable[[Tensor], Tensor]

_GATE_SCALE = np.float32(2**-12)


class Gate(NamedTuple):
    weight: Tensor
    recurrent: Tensor
    bias: Tensor
    peephole: Tensor | None = None
    norm: Tensor | None = None
    before_norm: Quant | None = None  # for int8 data


class Lstm(NamedTuple):
    """Without an input gate, it is one less the forget gate. A clip of 0 is none."""

    input: Gate | None
    forget: Gate
    cell: Gate
    output: Gate
    activation: Function
    projection: Tensor | None = None
    projection_bias: Tensor | None = None
    cell_clip: float = 0
    projection_clip: float = 0
    dynamic: str = "symmetric"  # for float data with int8 weights
    hidden: Quant | None = None  # for int8 data: the type before the projection

    def step(self, x: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The next output state and cell state."""
        return (_float_step if x.dtype.is_float else _integer_step)(self, x, state, cell)


def _float_step(lstm: Lstm, x: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    def total(gate: Gate, cell: Tensor) -> Tensor:
        result = fully_connected(x, gate.weight, gate.bias if gate.norm is None else None, dynamic=lstm.dynamic)
        result = result + fully_connected(state, gate.recurrent, dynamic=lstm.dynamic)
        if gate.peephole is not None:
            result = result + cell * dequantize(gate.peephole)
        if gate.norm is None:
            return result
        result = result - mean(result, 1, keep_dims=True)
        return result * emit("RSQRT", mean(result * result, 1, keep_dims=True) + 1e-8) * gate.norm + gate.bias

    forget = emit("SIGMOID", total(lstm.forget, cell))
    admit = 1 - forget if lstm.input is None else emit("SIGMOID", total(lstm.input, cell))
    cell = _limited(forget * cell + admit * lstm.activation(total(lstm.cell, cell)), lstm.cell_clip)
    state = emit("SIGMOID", total(lstm.output, cell)) * lstm.activation(cell)
    if lstm.projection is None:
        return state, cell
    state = fully_connected(state, lstm.projection, lstm.projection_bias, dynamic=lstm.dynamic)
    return _limited(state, lstm.projection_clip), cell


def _limited(x: Tensor, limit: float) -> Tensor:
    return clip(x, -limit, limit) if limit > 0 else x


@cache
def _squashing_table(is_tanh: bool, integer_bits: int) -> Tensor:
    """A 16-bit function for every magnitude. Its arithmetic would take a hundred operators at each use."""
    magnitudes = held(np.arange(1, 32769, dtype=np.int32), I32)
    function = fixed_point.tanh_of_magnitude if is_tanh else fixed_point.sigmoid_of_magnitude
    return held(np.append([0 if is_tanh else 1 << 14], function(magnitudes, integer_bits, 16).data), I16)


def _squash(x: Tensor, is_tanh: bool, integer_bits: int = 3) -> Tensor:
    value = lookup(_squashing_table(is_tanh, integer_bits), abs(x)).to(I32)
    return select(x < 0, -value if is_tanh else I16.max - value, value)


def _scaled_sums(x: Tensor, weight: Tensor, bias: Tensor | None, step: np.float32) -> Tensor:
    bias = None if bias is None else bias.typed(I32)
    return rescale(
        row_sums(x, weight.typed(I8), bias), weight.step * x.step / step, I32, largest_sum(x, weight, bias, 0)
    )


def _normalized(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Layer normalization of 16-bit rows. The mean has 10 bits of fraction, and the variance 20 until it is cut."""
    count, mask = x.shape[1], (1 << 20) - 1
    if count > 2048:
        raise Unsupported(f"layer normalization of {count} integer cells; the most is 2048")
    total, squares = reduce_sum(x, 1, True), x * x
    whole = truncated_quotient(total, count)
    centre = (whole << 10) + truncated_quotient((total - whole * count) << 10, count)
    share, upper, lower = (1 << 20) // count, reduce_sum(squares >> 20, 1, True), reduce_sum(squares & mask, 1, True)
    (high, low), (centre_high, centre_low) = split_product(lower, share, 20), split_product(centre, centre, 20)
    variance = upper * share + high - centre_high + ((low - centre_low) >> 20)
    variance = select(variance < 1, max(1, int(10000 * weight.step)), variance)
    scaled = fixed_point.scale_by((x << 10) - centre, *fixed_point.inverse_root(variance))
    result = rescale(shift_away(scaled * weight.to(I32) + bias, 10), float(weight.step) * 4096)
    return clip(result, I16.min, I16.max)


def _integer_step(lstm: Lstm, x: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    exponent, hidden, state_type, cell_type = power_of_two(cell.step), quantized(lstm.hidden), state.type, cell.type
    if exponent is None or not -15 <= exponent <= -9:
        raise Unsupported(f"the cell state's scale is {cell.step}; expected a power of two from 2^-15 to 2^-9")

    def total(gate: Gate, cell: Tensor) -> Tensor:
        step, bias = (_GATE_SCALE, gate.bias) if gate.norm is None else (quantized(gate.before_norm).step, None)
        terms = [_scaled_sums(state, gate.recurrent, None, step)]
        if gate.peephole is not None:
            terms.append(rescale(cell * gate.peephole.to(I32), 2.0**exponent * gate.peephole.step / step))
        result = clip(_scaled_sums(x, gate.weight, bias, step), I16.min, I16.max)
        for term in terms:
            result = clip(result + term, I16.min, I16.max)
        return result if gate.norm is None else _normalized(result, gate.norm, gate.bias)

    limit = min(int(np.float32(lstm.cell_clip) / cell.step), I16.max)
    cell = cell.to(I32)
    forget = _squash(total(lstm.forget, cell), False)
    admit = I16.max - forget if lstm.input is None else _squash(total(lstm.input, cell), False)
    fresh = shift_away(admit * _squash(total(lstm.cell, cell), True), 30 + exponent)
    cell = _limited(clip(shift_away(forget * cell, 15) + fresh, I16.min, I16.max), limit)
    product = _squash(total(lstm.output, cell), False) * _squash(cell, True, 15 + exponent)
    if lstm.projection is None:
        result = rescale(product, 2**-30 / hidden.step, hidden)
    else:  # LiteRT negates the zero point here, which decides where the values saturate
        result = saturate(rescale(product, 2**-30 / hidden.step) - hidden.zero, Quant("int8", hidden.step))
        bias = held(hidden.zero * lstm.projection.data.sum(1), I32)
        bias = bias if lstm.projection_bias is None else bias + lstm.projection_bias
        result = saturate(_scaled_sums(result, lstm.projection, bias, state.step), state_type)
        result = _limited(result, min(int(np.float32(lstm.projection_clip) / state.step), I8.max))
    return result.typed(state_type), cell.to(I16).typed(cell_type)


def svdf(
    x: Tensor, feature: Tensor, time: Tensor, bias: Tensor | None, state: Tensor, rank: int, out: Quant | None = None,
    dynamic: str = "symmetric",
) -> Sequence[Tensor]:  # fmt: skip
    """The output, before any activation, and the next state, which is (batch, filters * memory)."""
    filters, memory = time.shape
    if x.dtype.is_float:
        newest = fully_connected(x, feature, dynamic=dynamic)
    else:
        newest = rescale(row_sums(x, feature.typed(I8)), product_ratio(x, feature, quantized(state.quant)), I16)
    kept = narrow(state.reshape(-1, filters, memory), 2, 1, memory - 1)
    history = join([kept, newest.reshape(-1, filters, 1)], 2).typed(state.dtype)
    products = history * (dequantize(time) if x.dtype.is_float else time)
    if x.dtype.is_float:
        result = reduce_sum(reduce_sum(products, 2).reshape(-1, filters // rank, rank), 2)
        result = result if bias is None else result + bias
    else:
        offset = 0 if bias is None else bias.reshape(-1, 1)
        result = fixed_point.wrapping_sum(products.reshape(-1, filters // rank, rank * memory), 2, offset)
        result = rescale(result, product_ratio(state, time, quantized(out)), quantized(out))
    return result.reshape(-1, filters // rank), history.reshape(*state.shape).typed(state.type)
