"""The Fourier transforms. They use a fast algorithm in fp64, which is well inside the specification's bound."""

import numpy as np

from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import FP32, Array, Shape
from tosakit.ops import accuracy
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check
from tosakit.ops.fields import Flag, Input, Output
from tosakit.ops.rows import row


class Fourier(Operator):
    input_real = Input("T", "N H W")
    output_real = Output("T")
    output_imag = Output("T")
    types = (row(FP32, needs="EXT-FFT"),)
    float_accuracy = accuracy.FourierError()

    def infer(self, check: Check) -> list[Shape]:
        _, height, width = self.input_real.shape
        uneven = height & (height - 1) or width & (width - 1)
        check.error_if(uneven, "power-of-two", "height {} and width {} must be powers of two", height, width)
        check.limit(max(height, width), "max_kernel", "the larger of height and width")
        return [self.input_real.shape] * 2

    def transform(self, arith: Arithmetic, real: Array, imag: Array | None, sign: int) -> list[Values]:
        parts = np.stack([real, np.zeros_like(real) if imag is None else imag], axis=-1, dtype=np.float64)
        finite = np.isfinite(parts)
        signal = np.where(finite, parts, 0).view(np.complex128)[..., 0]
        result = np.fft.fft2(signal) if sign > 0 else np.fft.ifft2(signal, norm="forward")
        result = result[..., : self.output_real.shape[-1]]

        # A fast transform would spread NaN where the plain sum gives an infinity, so add those terms one by one.
        _, height, width = real.shape
        rows, columns = np.arange(height)[:, None], np.arange(result.shape[-1])
        for n, y, x in np.argwhere(~finite.all(axis=-1)):
            turn_y, turn_x = y * rows % height, x * columns % width
            angle = sign * 2 * np.pi * (turn_y / height + turn_x / width)
            re, im = np.where(finite[n, y, x], 0, parts[n, y, x])
            sine = np.sin(angle)
            result[n].real += re * np.cos(angle) + im * sine
            term = im * np.cos(angle) - re * sine
            if imag is None:  # RFFT2D skips the terms whose sine is exactly 0
                term = np.where((2 * turn_y % height == 0) & (2 * turn_x % width == 0), 0, term)
            result[n].imag += term
        return [arith.round(part + 0.0, FP32) for part in (result.real, result.imag)]


class FFT2d(Fourier, name="FFT2D"):
    input_imag = Input("T", "N H W")
    inverse = Flag()
    local_bound = Flag()

    @property
    def dot_length(self) -> int:
        return 2 * self.input_real.size // self.input_real.shape[0]

    def evaluate(self, arith: Arithmetic, real: Values, imag: Values) -> list[Values]:
        return self.transform(arith, real, imag, -1 if self.inverse else 1)


class RFFT2d(Fourier, name="RFFT2D"):
    local_bound = Flag()

    @property
    def dot_length(self) -> int:
        return self.input_real.size // self.input_real.shape[0]

    def infer(self, check: Check) -> list[Shape]:
        batch, height, width = super().infer(check)[0]
        return [(batch, height, width // 2 + 1)] * 2

    def evaluate(self, arith: Arithmetic, real: Values) -> list[Values]:
        return self.transform(arith, real, None, 1)
