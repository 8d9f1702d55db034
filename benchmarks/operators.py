"""Times every operator and type row of TOSA 1.0 alone, beside Arm's model, on fresh random shapes.

    TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.operators [--elements N] [OPERATOR...]

Up to 1,000 elements it times `tosakit.run(bytes)`, which remembers the bytes, and beyond that `Interpreter.run`.
"""

import argparse
import math
import statistics
import time
from functools import partial
from typing import Any

import numpy as np

import tosakit
from benchmarks.models import median_seconds, unseen_seconds
from tools.arm_model import ArmModel, arm_environment
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BOOL, I32
from tosakit.ops import OPERATORS
from tosakit.ops.convolution import Convolution
from tosakit.ops.reduction import Reduction
from tosakit.runtime.inputs import random_tensor

# These do no work of their own.
LEFT_OUT = {"CONST", "CONST_SHAPE", "CUSTOM", "COND_IF", "WHILE_LOOP", "VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE"}


def one_operator(name: str, types: Any, elements: int, rng: np.random.Generator) -> tuple[tosakit.Graph, list[Any]]:
    b, dtype, kind, inputs = tosakit.Builder(), types[0], OPERATORS[name], []
    method = getattr(b, name.lower())

    def tensor(shape: Any, dtype: Any = dtype, data: Any = None) -> tosakit.Value:
        value = b.input("x", shape, dtype)
        inputs.append(random_tensor(value, rng) if data is None else np.asarray(data, dtype.storage))
        return value

    def positive() -> tosakit.Value:
        data = floats.encode(floats.round_to(rng.uniform(0.5, 2, shape), dtype), dtype) if dtype.is_float else None
        return tensor(shape, data=rng.integers(1, 8, shape) if data is None else data)

    n, c = (int(rng.integers(1, 4)), int(rng.integers(3, 100))) if elements > 1000 else (1, 2)
    h = max(round(math.sqrt(elements / n / c) * rng.uniform(0.7, 1.4)), 2)
    w = max(elements // (n * c * h), 2)
    shape, axis, pad = (n, h, w, c), int(rng.integers(1, 4)), (1, 1, 1, 1)
    if name in ("FFT2D", "RFFT2D"):
        side = 16 if elements > 1000 else 2  # Arm's time grows with the square of the area
        result = method(*(tensor((elements // side**2, side, side)) for _ in kind.input_fields))
    elif issubclass(kind, Convolution):
        sizes = {"CONV3D": (c, 1, 3, 3, c), "DEPTHWISE_CONV2D": (3, 3, c, 1)}.get(name, (c, 3, 3, c))
        weight = b.const(random_tensor(tosakit.Value("", types[1], sizes), rng), types[1])
        pads = {"CONV3D": (0, 0, *pad), "TRANSPOSE_CONV2D": (-1,) * 4}.get(name, pad)
        result = method(tensor((n, 1, h, w, c) if name == "CONV3D" else shape), weight, 0, pads, acc_type=types[3])
    elif issubclass(kind, Reduction):
        result = method(tensor(shape), axis)
    elif kind.elementwise and name not in ("CLAMP", "TABLE", "CAST", "RESCALE", "SELECT"):
        guarded = "SHIFT" in name or name in ("POW", "INTDIV", "LOG", "RSQRT")
        result = method(
            *(positive() if guarded else tensor(shape) for field in kind.input_fields if not field.constant)
        )
    else:
        rows, half = h * w, rng.permuted(np.tile(np.arange(h * w), (n, 1)), axis=1)[:, : h * w // 2]
        x = tensor((n, rows, c) if name in ("MATMUL", "GATHER", "SCATTER") else shape)
        result = {
            "AVG_POOL2D": lambda: method(x, (3, 3), pad=pad, acc_type=types[1]),
            "MAX_POOL2D": lambda: method(x, (3, 3), pad=pad),
            "MATMUL": lambda: method(x, tensor((n, c, c)), out_type=types[2]),
            "CLAMP": lambda: method(x, -1, 6),
            "TABLE": lambda: method(x, rng.integers(-128, 128, 256 if dtype.bits == 8 else 513)),
            "CAST": lambda: method(x, types[1]),
            "RESCALE": lambda: method(x, types[1], rng.integers(1 << 13, 1 << 14, c), [20] * c),
            "SELECT": lambda: method(tensor(shape, BOOL), x, tensor(shape)),
            "CONCAT": lambda: method([x, tensor(shape)], axis),
            "PAD": lambda: method(x, rng.integers(0, 3, 8) * np.repeat([0, 1, 1, 1], 2)),
            "RESHAPE": lambda: method(x, (n * h, w * c)),
            "REVERSE": lambda: method(x, axis),
            "SLICE": lambda: method(x, (0, 1, 1, 1), (n, h - 1, w - 1, c - 1)),
            "TILE": lambda: method(x, [1 + (index == axis) for index in range(4)]),
            "TRANSPOSE": lambda: method(x, [(0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3)][axis - 1]),
            "GATHER": lambda: method(x, tensor(half.shape, I32, half)),
            "SCATTER": lambda: method(x, tensor(half.shape, I32, half), tensor((*half.shape, c))),
            "RESIZE": lambda: method(
                x, (2, 1, 1, 1), mode="NEAREST" if dtype.is_int and types[1] is dtype else "BILINEAR"
            ),
            "IDENTITY": lambda: method(x),
        }[name]()
    return b.build(*(result if isinstance(result, list) else [result])), inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--elements", type=int, default=500_000)
    parser.add_argument("--unseen", action="store_true", help="load and check the graph in every run")
    arguments = parser.parse_args()
    arm = ArmModel(arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools"))
    rng, tiny, ratios = np.random.default_rng(), arguments.elements <= 1000, {}
    for name in arguments.operators or sorted(OPERATORS.keys() - LEFT_OUT):
        for row in [row for row in OPERATORS[name].types if row.since == OPERATORS[name].since == (1, 0)]:
            label = "-".join([name, *map(str, row.types)])
            graph, inputs = one_operator(name, row.types, arguments.elements, rng)
            binary = tosakit.serialize(graph)
            _, status, theirs = arm.run(binary, inputs)
            if status:
                print(f"{label}: Arm's Python API refuses it")
                continue
            theirs = min([theirs] + [arm.run(binary, inputs)[2] for _ in range(10 if tiny else 2 * (theirs < 0.1))])
            time.sleep(0.02)  # Arm's threads spin for a while after a run
            run = partial(tosakit.run, binary) if tiny else tosakit.Interpreter(binary).run
            run(inputs)  # the first may import something
            budget = 0.005 if tiny else 0.1
            ours = (
                unseen_seconds(binary, inputs, budget)
                if arguments.unseen
                else median_seconds(partial(run, inputs), budget)
            )
            ratios[label] = theirs / ours
            shape = list(graph.main.values[0].shape)
            print(
                f"{label} {shape}: Arm {theirs * 1e3:.3f} ms, tosakit {ours * 1e3:.3f} ms, {theirs / ours:.2f}x",
                flush=True,
            )
    worst = ", ".join(f"{label} {ratios[label]:.2f}x" for label in sorted(ratios, key=ratios.__getitem__)[:5])
    print(f"\n{len(ratios)} rows: geometric mean {statistics.geometric_mean(ratios.values()):.2f}x; worst: {worst}")
    arm.close()


if __name__ == "__main__":
    main()
