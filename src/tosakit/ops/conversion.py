"""Type conversion: CAST and RESCALE."""

from collections.abc import Sequence

import numpy as np

from tosakit.numerics import blocks
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import BF16, BOOL, FP16, FP32, I8, I16, I32, I48, I64, Array, DType, Shape
from tosakit.numerics.fixed_point import scale_16, scale_32
from tosakit.ops.accuracy import Accuracy, FromBlocks, InexactRescale, ToBlocks, Ulp
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Choice, Flag, Input, Output
from tosakit.ops.rows import BLOCKS, FLOATS, FP8S, INTS, row
from tosakit.target import V1_0, V1_1


def _extend(values: Values, dtype: DType, unsigned: bool) -> Values:
    return values & ((1 << dtype.bits) - 1) if unsigned and dtype is not I64 else values


_CASTS = [(BOOL, i) for i in INTS] + [(I8, I16), (I8, I32), (I16, I32), (FP16, FP32), (BF16, FP32)]
_CASTS += [(other, wide) for other in INTS + FP8S for wide in FLOATS]
_CASTS += [(BOOL, I64), (I32, I64), *((plain, scaled) for plain in FLOATS + FP8S for scaled in BLOCKS)]


def to_blocks(arith: Arithmetic, x: Values, element: DType) -> tuple[Values, Values]:
    elements, scales = blocks.quantized(x, element)
    return arith.round(elements, element), scales


class Cast(Operator, name="CAST"):
    elementwise = True
    input = Input("In")
    input_unsigned = Flag()
    output = Output("Out")
    columns = "In Out"
    types = (
        *(row(*pair) for a, b in _CASTS for pair in ((a, b), (b, a))),
        row(BOOL, FP32, since=V1_1),
        row(FP32, BOOL, since=V1_1),
    )

    @property
    def accuracy(self) -> Accuracy:
        if self.output.dtype.element or self.input.dtype.element:
            return ToBlocks() if self.output.dtype.element else FromBlocks()
        if not self.output.dtype.is_float:
            return Accuracy()
        return Ulp(0.5, toward_zero=1.0 if self.input.dtype.is_float else 0)

    def infer(self, check: Check) -> Shape:
        illegal = self.input_unsigned and (check.version.series == V1_0 or not self.input.dtype.is_int)
        check.error_if(illegal, "input-unsigned", "input_unsigned needs TOSA 1.1 and an integer input")
        return self.input.shape

    def evaluate(self, arith: Arithmetic, x: Values) -> Values:
        source, target = self.input.dtype, self.output.dtype
        if target.element:
            return to_blocks(arith, x, target.element)
        if target is BOOL:
            return x != 0
        x = np.where(x, 1, 0) if source is BOOL else _extend(x, source, self.input_unsigned)
        if target.is_float:
            return arith.round(x, target)
        if not source.is_float:
            return arith.wrap(x, target)
        arith.require(~np.isnan(x), "nan-to-integer", f"NaN has no {target} value")
        return arith.to_int(x, target.min, target.max)


class Rescale(Operator, name="RESCALE"):
    def _legal_multiplier(self, arith: Arithmetic, multiplier: Values) -> None:
        hint = "a negative scale needs a NEGATE"
        if not self.scale32:
            hint = "an exporter that rounds a 16-bit multiplier up to 32768 gets -32768; halve it and lower the shift"
        arith.require(multiplier >= 0, "multiplier-negative", "multiplier {} is negative", multiplier, hint=hint)

    def _legal_shift(self, arith: Arithmetic, shift: Values) -> None:
        hint = "a scale of 0, or one too small to hold, is multiplier 0 with any legal shift"
        arith.require((shift >= 2) & (shift <= 62), "shift-range", "shift is {}; expected 2 to 62", shift, hint=hint)

    def _legal_zero_point(self, arith: Arithmetic, side: str, zero_point: Values) -> None:
        dtype = getattr(self, side).dtype
        if dtype is I16 and getattr(self, f"{side}_unsigned"):
            zero_point = _extend(zero_point, I16, True)
            message = f"{side}_zp is {{}}; it must be 0 or 32768 for unsigned int16"
            arith.error_if((zero_point != 0) & (zero_point != 32768), f"{side}-zero-point-uint16", message, zero_point)
        elif dtype is not I8:
            arith.error_if(
                zero_point != 0, f"{side}-zero-point", f"{side}_zp is {{}}; it must be 0 for {dtype}", zero_point
            )

    elementwise = True
    input = Input("In")
    multiplier = Input(None, "NC", constant=True, rule=_legal_multiplier)
    shift = Input(I8, "NC", constant=True, rule=_legal_shift)
    input_zp = Input("In", "1", constant=True, rule=lambda op, arith, zp: op._legal_zero_point(arith, "input", zp))
    output_zp = Input("Out", "1", constant=True, rule=lambda op, arith, zp: op._legal_zero_point(arith, "output", zp))
    scale32 = Flag()
    rounding_mode = Choice("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND")
    per_channel = Flag()
    input_unsigned = Flag()
    output_unsigned = Flag()
    output = Output("Out")
    columns = "In Out"
    types = tuple(row(source, target) for source in (*INTS, I48) for target in INTS)

    @property
    def accuracy(self) -> Accuracy:
        return InexactRescale() if self.rounding_mode == "INEXACT_ROUND" else Accuracy()

    @property
    def extensions(self) -> frozenset[str]:
        if self.rounding_mode == "SINGLE_ROUND":
            return super().extensions
        return super().extensions | {"EXT-" + self.rounding_mode.replace("_", "")}

    def infer(self, check: Check) -> Shape:
        source, target, shape = self.input.dtype, self.output.dtype, self.input.shape
        double, found = self.rounding_mode == "DOUBLE_ROUND", self.multiplier.dtype
        check.error_if(self.scale32 and source is I48, "scale32-int48", "an int48 input needs scale32=false")
        check.error_if(double and not self.scale32, "double-round-scale16", "DOUBLE_ROUND needs scale32=true")
        if self.input_unsigned:
            check.error_if(self.output_unsigned, "both-unsigned", "input and output cannot both be unsigned")
            check.error_if(source.bits > 16, "unsigned-input-type", "an {} input cannot be unsigned", source)
            check.error_if(target is I32, "unsigned-input-to-int32", "an unsigned input cannot be rescaled to int32")
        if self.output_unsigned:
            check.error_if(target is I32, "unsigned-output-type", "an int32 output cannot be unsigned")
            message = "an {} input cannot give an unsigned output; rescale to a signed {} first"
            check.error_if(source.bits > 16, "unsigned-output-from-wide", message, source, target)
        wanted = I32 if self.scale32 else I16
        message = "multiplier is {}; expected {} {} scale32"
        check.stop_if(
            found is not wanted, "multiplier-type", message, found, wanted, "with" if self.scale32 else "without"
        )
        check.stop_if(
            self.per_channel and not shape, "per-channel-rank", "per_channel needs an input of rank 1 or more"
        )
        channels, length = shape[-1] if self.per_channel else 1, self.multiplier.size
        check.error_if(
            length != channels, "scale-length", "multiplier and shift have {} elements; expected {}", length, channels
        )
        return shape

    def scaled(self, arith: Arithmetic, x: Values, multiplier: Values, shift: Values) -> Values:
        shift = arith.assume(shift, 2, 62)
        if self.scale32:  # single rounding is also a legal INEXACT_ROUND
            return scale_32(arith, x, multiplier, shift, self.rounding_mode == "DOUBLE_ROUND")
        return scale_16(arith, x, multiplier, shift)

    def evaluate(
        self, arith: Arithmetic, x: Values, multiplier: Values, shift: Values, input_zp: Values, output_zp: Values
    ) -> Values:
        x, output_zp = self.centred(x, input_zp, output_zp)
        result = arith.add(self.scaled(arith, x, multiplier, shift), output_zp, I32, "zero-point-overflow")
        return self.saturated(arith, result)

    def centred(self, x: Values, input_zp: Values, output_zp: Values) -> tuple[Values, Values]:
        """The input less its zero point, and the output's zero point."""
        if self.input_unsigned:
            x, input_zp = (_extend(values, self.input.dtype, True) for values in (x, input_zp))
        return x - input_zp, _extend(output_zp, self.output.dtype, self.output_unsigned)

    def saturated(self, arith: Arithmetic, result: Values) -> Values:
        target = self.output.dtype
        if self.output_unsigned:
            return arith.wrap(arith.clip(result, 0, 2 * target.max + 1), target)
        return arith.clip(result, target.min, target.max)

    def inexact_range(self, operands: Sequence[Array]) -> list[Array]:
        """The lowest and highest results that INEXACT_ROUND allows: those of scaling in fp32."""
        arith = Arithmetic()
        x, multiplier, shift, input_zp, output_zp = self.arguments(arith, operands)
        x, output_zp = self.centred(x, input_zp, output_zp)
        ideal = x * (multiplier * 2.0**-shift)
        error = 0.5 + (3 * np.abs(ideal) + np.abs(ideal + output_zp)) * 2.0 ** -(FP32.fraction + 1)
        ends = np.ceil(ideal - error + output_zp), np.floor(ideal + error + output_zp)
        return [arith.write(self.saturated(arith, end.astype(np.int64)), self.output.dtype) for end in ends]
