"""Devices to diff against: one with a planted mistake, written without tosakit's own list, and one that is legal."""

import copy

import numpy as np

from tosakit.numerics import floats
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.conversion import widen
from tosakit.runtime.fragments import run_operator

NATIVE, PRECISE = Arithmetic(), Arithmetic(precise=True)


def run_device(model, inputs, compute):
    """Every computed tensor by name. `compute(op, operands)` gives an operator's result, or None for the right one."""
    held = dict(model.program.constants) | dict(zip(model.inputs, inputs))
    machine = model.machine()
    with np.errstate(all="ignore"):
        for op in model.program.main.steps:
            operands = [held[value] for value in op.operands]
            result = compute(op, operands) if op.pure else None
            results = run_operator(op, machine, operands) if result is None else [result]
            held.update((value, np.array(array, order="C")) for value, array in zip(op.outputs, results))
    return {value.name: held[value] for op in model.program.main.steps for value in op.outputs}


def rounded(values, dtype):
    return floats.encode(floats.round_to(values, dtype), dtype)


def rescale(op, operands, rounding=None, wrap=False, zero_points=1, first=False):
    if op.name != "RESCALE" or op.input_unsigned or op.output_unsigned:
        return None
    x, multiplier, shift, input_zp, output_zp = (array.astype(np.int64) for array in operands)
    x = x - zero_points * input_zp
    multiplier, shift = (multiplier[0], shift[0]) if first else (multiplier, shift)
    double = (op.rounding_mode == "DOUBLE_ROUND") != (rounding == "other" and op.scale32)
    half = (1 << shift - 1) + double * (shift > 31) * np.where(x < 0, -(1 << 30), 1 << 30)
    y = (x * multiplier + (0 if rounding == "none" else half) >> shift) + zero_points * output_zp
    dtype = op.output.dtype
    return (y if wrap else y.clip(dtype.min, dtype.max)).astype(dtype.storage).reshape(op.output.shape)


def without_input_zero_point(op, operands):
    if op.name in ("CONV2D", "DEPTHWISE_CONV2D"):
        return run_operator(op, NATIVE, [*operands[:3], np.zeros_like(operands[3]), operands[4]])[0]
    return None


def truncated_float(op, operands):
    if op.name not in ("ADD", "MUL") or not op.output.dtype.is_float:
        return None
    (ideal,) = run_operator(op, PRECISE, [widen(array, value.dtype) for array, value in zip(operands, op.operands)])
    dropped = 52 - op.output.dtype.fraction
    return rounded((ideal.view(np.int64) >> dropped << dropped).view(np.float64), op.output.dtype)


def in_nchw(op, operands):
    if len(op.outputs[0].shape) == 4:
        return run_operator(op, NATIVE, operands)[0].transpose(0, 3, 1, 2).reshape(op.outputs[0].shape)
    return None


def counting_padding(op, operands):
    if op.name != "AVG_POOL2D" or not any(op.pad):
        return None
    x, input_zp, output_zp = (widen(array, op.input.dtype).astype(np.float64) for array in operands)
    x = np.pad(x - input_zp, [(0, 0), op.pad[:2], op.pad[2:], (0, 0)])
    mean = np.lib.stride_tricks.sliding_window_view(x, op.kernel, (1, 2))[:, :: op.stride[0], :: op.stride[1]]
    mean = mean.mean((4, 5))
    if op.output.dtype.is_float:
        return rounded(mean, op.output.dtype)
    return (np.trunc(mean + np.copysign(0.5, mean)) + output_zp).clip(-128, 127).astype(np.int8)


def half_pixel(op, operands):
    """Samples at centres where the graph samples from the corner, and the other way round."""
    if op.name != "RESIZE":
        return None
    twin = copy.copy(op)
    twin.offset = (0, 0) if any(op.offset) else tuple((d - n) // 2 for n, d in (op.scale[:2], op.scale[2:]))
    return twin.run(NATIVE, operands)[0]


MISTAKES = {
    "the other rounding mode": [lambda *call: rescale(*call, rounding="other")],
    "truncation": [lambda *call: rescale(*call, rounding="none"), truncated_float],
    "wrap-around for saturation": [lambda *call: rescale(*call, wrap=True)],
    "a dropped zero point": [lambda *call: rescale(*call, zero_points=0), without_input_zero_point],
    "a sign-flipped zero point": [lambda *call: rescale(*call, zero_points=-1)],
    "the first channel's scale for all": [lambda *call: rescale(*call, first=True)],
    "NCHW order": [in_nchw],
    "padding counted in an average": [counting_padding],
    "a half-pixel shift": [half_pixel],
}


def legal(op, operands):
    """Sums in BLAS's order, with its fused multiply-adds, and everything else in fp64, rounded once."""
    dtype = op.outputs[0].dtype
    if not dtype.is_float or op.moves_data or len(op.outputs) > 1:
        return None
    wide = [widen(array, value.dtype) for array, value in zip(operands, op.operands)]
    if op.name == "CONV2D" and op.dilation == (1, 1):
        x, weight, bias = (array.astype(np.float32) for array in wide[:3])
        x = np.pad(x, [(0, 0), op.pad[:2], op.pad[2:], (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, op.kernel, (1, 2))[:, :: op.stride[0], :: op.stride[1]]
        return rounded(np.tensordot(windows, weight, ((4, 5, 3), (1, 2, 3))) + bias, dtype)
    if op.name == "MATMUL":
        return rounded(wide[0].astype(np.float32) @ wide[1].astype(np.float32), dtype)
    return rounded(run_operator(op, PRECISE, wide)[0], dtype)
