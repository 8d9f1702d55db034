"""The arithmetic that operators are written in, carried out with NumPy.

An operator's body sees *values*: integers as exact int64, floats as float32 (float64 in precise mode), and bools.
It uses Python's operators and NumPy's elementwise functions on them, and an `Arithmetic` for everything that
depends on a TOSA type. `kernels.tracer` runs the same bodies on symbolic values to generate machine code.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosakit.errors import Status
from tosakit.numerics import blocks, floats
from tosakit.numerics.conversion import first_false, numbers
from tosakit.numerics.dtypes import BOOL, FP8UE8M0, FP16, FP32, FP64, I64, Array, DType, Shape
from tosakit.numerics.window import Window

Values = Any  # an array, a scalar or a symbolic stand-in
Combine = Callable[[Sequence[Values], Sequence[Values]], Sequence[Values]]
Piece = tuple[Callable[[Values], Values], Array]  # selects a view of the result; the stored elements that go there

_PRECISE_BLOCKS = DType("block-scaled fp64", "float", 64, [("value", "float64"), ("scale", "float64")], element=FP64)


class Weights(NamedTuple):
    """The second operand of a dot product, left in stored form so that it is never widened whole."""

    stored: Array
    dtype: DType
    zero_point: Values


class Violation(Exception):
    """A rule broken by data. Whoever runs the operator adds its name."""

    def __init__(self, rule: str, message: str, hint: str = "", status: Status = Status.UNPREDICTABLE) -> None:
        self.rule, self.message, self.hint, self.status = rule, message, hint, status


class Arithmetic:
    def __init__(self, precise: bool = False) -> None:
        self.precise = precise

    def held(self, dtype: DType) -> DType:
        """The type that tensors declared as `dtype` have in this mode."""
        return (_PRECISE_BLOCKS if dtype.element else FP64) if self.precise and dtype.is_float else dtype

    def read(self, stored: Values, dtype: DType) -> Values:
        if dtype.is_float:
            return numbers(stored, dtype) if self.precise else floats.decode(stored, dtype)
        return stored if dtype is BOOL else stored.astype(np.int64)

    def write(self, values: Values, dtype: DType) -> Values:
        """The stored form of values that `dtype` holds exactly. Block-scaled ones come as (elements, scales)."""
        if dtype.element:
            return blocks.joined(self.write(values[0], dtype.element), self.write(values[1], FP8UE8M0))
        return floats.encode(values, self.held(dtype)) if dtype.is_float else np.asarray(values, dtype.storage)

    def require(self, holds: Values, rule: str, message: str, *values: Values, hint: str = "") -> None:
        """A REQUIRE. `message` is formatted with `values` at the first element where it fails."""
        if holds is True or holds is np.True_ or (holds is not False and np.count_nonzero(holds) == holds.size):
            return
        holds, *arrays = np.broadcast_arrays(holds, *values)
        index = first_false(holds)
        text = message.format(*(array[index] for array in arrays))
        if holds.size > 1:
            text += f" ({holds.size - np.count_nonzero(holds)} of {holds.size} elements fail)"
        raise Violation(rule, f"element {list(index)}: {text}" if index else text, hint)

    def error_if(self, broken: Values, rule: str, message: str, value: Values) -> None:
        """An ERROR_IF on a single value that may be known only at run time."""
        if broken:
            raise Violation(rule, message.format(value), status=Status.ERROR)

    def assume(self, values: Values, low: int, high: int) -> Values:
        """State a range that earlier REQUIREs imply, so that generated code can use narrower lanes."""
        return values

    def fit(self, values: Values, dtype: DType, rule: str, what: str, *operands: Values, hint: str = "") -> Values:
        """REQUIRE that an integer result fits `dtype`. `what` is formatted with `operands`."""
        holds = (values >= dtype.min) & (values <= dtype.max)
        self.require(holds, rule, f"{what} is {{}}, which overflows {dtype.name}", *operands, values, hint=hint)
        return self.assume(values, dtype.min, dtype.max)

    def within_bits(self, values: Values, bits: Values) -> Values:
        """Whether integers are those of a signed type of that width."""
        half = 1 << (bits - 1)
        return (values >= -half) & (values < half)

    def clip(self, values: Values, low: int, high: int) -> Values:
        """Of integers."""
        return np.minimum(np.maximum(values, low), high)

    def wrap(self, values: Values, dtype: DType) -> Values:
        """The low bits of integers, read as signed."""
        return np.asarray(values).astype(dtype.storage).astype(np.int64)

    def round(self, values: Values, dtype: DType) -> Values:
        """Round floats or integers to a float type."""
        return floats.round_to(values, self.held(dtype))

    def add(self, a: Values, b: Values, dtype: DType, rule: str = "overflow") -> Values:
        if dtype is I64:
            self.require((a ^ (a + b)) & (b ^ (a + b)) >= 0, rule, "{} + {} overflows int64", a, b)
            return a + b
        return self.round(a + b, dtype) if dtype.is_float else self.fit(a + b, dtype, rule, "{} + {}", a, b)

    def subtract(self, a: Values, b: Values, dtype: DType) -> Values:
        if dtype is I64:
            self.require((a ^ b) & (a ^ (a - b)) >= 0, "overflow", "{} - {} overflows int64", a, b)
            return a - b
        return self.round(a - b, dtype) if dtype.is_float else self.fit(a - b, dtype, "overflow", "{} - {}", a, b)

    def scaled(self, values: Values, multiplier: Values, shift: Values, double_round: bool) -> Values:
        """values * multiplier / 2^shift, rounded. The multiplier is not negative."""
        product, rounding = values * multiplier, 1 << (shift - 1)
        if double_round:
            extra = (shift & 32) << 25  # 2^30 if the shift is above 31
            # The product has the value's sign, except when the multiplier is 0, and then either choice gives 0.
            rounding = np.where(product < 0, rounding - extra, rounding + extra)
        return (product + rounding) >> shift

    def to_int(self, values: Values, low: int, high: int) -> Values:
        """Round floats to the nearest integer, ties to even, and saturate. NaN gives `low`."""
        return np.fmin(np.fmax(np.rint(np.asarray(values, np.float64)), low), high).astype(np.int64)

    def quotient(self, a: Values, b: Values) -> Values:
        """Of 32-bit integers, toward zero. fp64 never rounds one up to the next whole number."""
        return np.asarray(a / b).astype(np.int64)

    def patched(self, values: Values, rare: Values, function: Callable[[Array], Array], x: Values) -> Values:
        """`values`, but `function(x)` where `rare` holds. Generated code leaves those runs to NumPy."""
        return np.where(rare, function(x), values) if rare.any() else values

    def leading_zeros(self, values: Values) -> Values:
        """Of 32-bit integers."""
        return 32 - np.frexp(values & 0xFFFFFFFF)[1].astype(np.int64)

    def frexp(self, values: Values) -> tuple[Values, Values]:
        """As in C, for positive normal fp64 numbers; the exponent is fp64 too."""
        fraction, exponent = np.frexp(values)
        return fraction, exponent.astype(np.float64)

    def lookup(self, table: Values, index: Values) -> Values:
        return table[index]

    def in_double(self, function: Callable[..., Values], dtype: DType, *operands: Values) -> Values:
        """Evaluate `function(self, *operands)` in fp64 and round once."""
        return self.round(function(self, *(np.asarray(operand, np.float64) for operand in operands)), dtype)

    def take(self, stored: Array, dtype: DType, rows: Array, columns: Array) -> Values:
        """The values of an NHWC tensor at the given rows and columns."""
        return self.read(stored[:, rows][:, :, columns], dtype)

    def assemble(self, shape: Shape, dtype: DType, pieces: Iterable[Piece]) -> Values:
        """A stored tensor made of pieces that cover it once."""
        result = np.empty(shape, self.held(dtype).storage)
        for select, source in pieces:
            select(result)[...] = source
        return result

    def reduce(self, operands: Sequence[Values], axis: int, shape: Shape, combine: Combine) -> Sequence[Values]:
        """Combine the elements along an axis, giving `shape`. `combine` is associative; order is kept."""
        arrays = np.broadcast_arrays(*operands) if len(operands) > 1 else operands
        state: Sequence[Array] = [operand.swapaxes(0, axis) for operand in arrays]
        while (count := len(state[0])) > 1:
            paired = combine([part[: count - 1 : 2] for part in state], [part[1::2] for part in state])
            state = [np.concatenate([new, old[-1:]]) for new, old in zip(paired, state)] if count % 2 else paired
        return [part.swapaxes(0, axis).reshape(shape) for part in state]

    def accumulate(self, values: Values, axis: int, operation: np.ufunc, dtype: DType) -> Values:
        """Sum or multiply along an axis in order, in `dtype`."""
        start = np.full((*values.shape[:axis], 1, *values.shape[axis + 1 :]), operation.identity, values.dtype)
        if dtype is I64:  # no wider type would show the overflow, so each step is tested
            sums = values.cumsum(axis)
            return self.add(sums - values, values, dtype, "accumulator-overflow").take([-1], axis)
        return self._accumulate(start, values, axis, operation, dtype)

    def window_fold(self, values: Values, window: Window, identity: Values, combine: Combine) -> Values:
        """Combine each window's elements in order, starting from `identity`."""
        state = np.full((len(values), *window.outputs, values.shape[-1]), identity, values.dtype)
        for _, outputs, inputs in window.overlaps():
            (state[outputs],) = combine([state[outputs]], [values[inputs]])
        return state

    def window_sum(self, values: Values, window: Window, acc: DType, weights: Weights | None = None) -> Values:
        """Sum each window, channel by channel. With `weights` [*taps, C, M], each channel gives M weighted sums."""
        if weights:
            values = np.repeat(values, weights.stored.shape[-1], axis=-1)
            factors = self._weights(weights).reshape(*weights.stored.shape[:-2], -1)
        total = np.zeros((len(values), *window.outputs, values.shape[-1]), values.dtype)
        largest_term = 0 if acc.is_float else _largest(values) * (_largest(factors) if weights else 1)
        for tap, outputs, inputs in window.overlaps():
            term = self._product(values[inputs], factors[tap], acc) if weights else values[inputs]
            total[outputs] = self._product_sum(total[outputs], term, acc)
            if largest_term * window.taps > acc.max:
                self._check_partial_sums(total, acc)
        return total

    def dot(self, values: Values, weights: Weights, window: Window, acc: DType) -> Values:
        """The dot product of each window of [N, *positions, IC] with weights [1 or N, OC, *taps, IC], in order."""
        factors = self._weights(weights).transpose(*range(2, len(window) + 2), 0, -1, 1)  # [*taps, 1 or N, IC, OC]
        shape = (len(values), *window.outputs, factors.shape[-1])
        if acc.is_int:
            bound = _largest(values) * _largest(factors) * window.taps * values.shape[-1]
            if bound > acc.max:
                bound = _unordered_dot(np.abs(values), np.abs(factors), window, shape, np.float64).max()
            if bound <= acc.max:  # no partial sum can overflow, so order is free and fp64 is exact
                return _unordered_dot(values, factors, window, shape, np.float32 if bound < 2**24 else np.float64)
        total = np.zeros(shape, values.dtype)
        for tap, outputs, inputs in window.overlaps():
            region, x = total[outputs], values[inputs][..., None]
            w = factors[(*tap, slice(None), *[None] * len(window))]
            # Few outputs: let NumPy walk many channels at a time. Many: one channel, all outputs together.
            chunk = 1 if region.size > 500 else (1 << 16) // region.size
            for start in range(0, x.shape[-2], chunk):
                terms = self._product(x[..., start : start + chunk, :], w[..., start : start + chunk, :], acc)
                region[...] = self._accumulate(region[..., None, :], terms, -2, np.add, acc, check=False)[..., 0, :]
                if acc.is_int:
                    self._check_partial_sums(total, acc)
        return total

    def _weights(self, weights: Weights) -> Array:
        values = self.read(weights.stored, weights.dtype)
        return values - weights.zero_point if weights.dtype.is_int else values

    def _product(self, a: Array, b: Array, acc: DType) -> Array:
        return self.round(a * b, acc) if acc.is_float else a * b

    def _product_sum(self, total: Values, term: Values, acc: DType) -> Values:
        return self.round(total + term, acc) if acc.is_float else total + term

    def _check_partial_sums(self, sums: Array, acc: DType) -> None:
        self.fit(sums, acc, "accumulator-overflow", "a partial sum", hint="scale the inputs down or split the sum")

    def _accumulate(
        self, start: Array, terms: Array, axis: int, operation: np.ufunc, dtype: DType, check: bool = True
    ) -> Array:
        """Fold `terms` into `start` along an axis. An integer sum that overflows stops at the offending value."""
        held = self.held(dtype)
        if terms.shape[axis] == 1 or (dtype.is_float and held not in (FP16, FP32, FP64)):
            for term in terms[None].swapaxes(0, axis + 1 if axis >= 0 else axis):
                start = self.round(operation(start, term), dtype) if dtype.is_float else operation(start, term)
            return start
        native = held.storage if dtype.is_float else np.int64
        partial = operation.accumulate(np.concatenate([start, terms], axis, dtype=native), axis)
        result = partial.take([-1], axis).astype(start.dtype)
        if dtype.is_int and (outside := (partial < dtype.min) | (partial > dtype.max)).any():
            first = np.take_along_axis(partial, outside.argmax(axis, keepdims=True), axis)
            result = np.where(outside.any(axis, keepdims=True), first, result)
            if check:
                self._check_partial_sums(result, dtype)
        return result


def _largest(values: Array) -> int:
    return max(int(values.max()), -int(values.min()))


def _unordered_dot(values: Array, factors: Array, window: Window, shape: Shape, carrier: type) -> Array:
    """An integer dot product through BLAS, exact while every partial sum fits `carrier`."""
    values, factors = values.astype(carrier), factors.astype(carrier)
    total: Array = np.zeros(shape, carrier)
    for tap, outputs, inputs in window.overlaps():
        x, region = values[inputs], total[outputs]
        rows = math.prod(x.shape[:-1]) // len(factors[tap])
        region += (x.reshape(-1, rows, x.shape[-1]) @ factors[tap]).reshape(region.shape)
    return total.astype(np.int64)
