"""Cases for control flow, variables and CUSTOM. These need a few other operators to show anything."""

import numpy as np

import tosakit
from cases.draw import maker, stored
from tosakit.numerics.dtypes import BF16, BOOL, FP8E4M3, FP8E5M2, FP16, FP32, I8, I16, I32, I48

CUSTOM_NAMES = "tosakit.tests", "pick"  # gives the inputs whose positions the attribute bytes list


def _summands(draw):
    """Two tensors that can be added a few times over, unless the case is risky."""
    dtype, shape = I32 if draw.risky else draw.pick([I32, FP16, BF16, FP32]), draw.shape()
    arrays = [draw.data(shape, dtype) for _ in range(2)]
    return [draw.operand(array >> 6 if dtype is I32 and not draw.risky else array, dtype) for array in arrays]


def _single(draw):
    return (1,) * draw.between(0, 3)


@maker("COND_IF")
def cond_if(draw, op):
    b = draw.builder
    flags = [draw.operand(np.full(_single(draw), draw.chance()), BOOL) for _ in range(2)]

    def nested(flag, x, y):
        return b.cond_if(flag, [x, y], lambda p, q: (b.sub(p, q), p), lambda p, q: (q, b.maximum(p, q)))

    bodies = [lambda _, x, y: (b.add(x, y), y), lambda _, x, y: (b.sub(y, x), b.add(x, x)), lambda _, x, y: (y, x)]
    bodies.append(nested)
    return b.cond_if(flags[0], [flags[1], *_summands(draw)], draw.pick(bodies), draw.pick(bodies))


@maker("WHILE_LOOP")
def while_loop(draw, op):
    b = draw.builder

    def unfinished(count, x, y):
        return b.greater(count, 0)

    def accumulate(count, x, y):
        return b.sub(count, 1), b.add(x, y), y

    def swap(count, x, y):
        return b.sub(count, 1), y, x

    def fibonacci(count, x, y):
        return b.sub(count, 1), y, b.add(x, y)

    def nested(count, x, y):
        return b.sub(count, 1), *b.while_loop([count, x, y], unfinished, accumulate)[1:]

    count = draw.operand(np.full(_single(draw), draw.between(0, 4)), I32)
    return b.while_loop([count, *_summands(draw)], unfinished, draw.pick([accumulate, swap, fibonacci, nested]))


@maker("VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE")
def variable(draw, op, dtype):
    """Run the graph twice to see the value kept."""
    b, shape = draw.builder, draw.shape()
    initial = stored(draw.data(shape, dtype), dtype) if draw.chance(0.3 if draw.risky else 0.8) else None
    state = b.variable("state", shape, dtype, initial)
    outputs = [b.variable_read(state)] if initial is not None or draw.risky else []
    if op == "VARIABLE_WRITE" or not outputs or draw.chance():
        x = draw.tensor(shape, dtype)
        if outputs and draw.chance():
            x = b.add(x, outputs[0]) if dtype.is_float else b.bitwise_xor(x, outputs[0])
        b.variable_write(state, x)
        outputs.append(b.variable_read(state))
    return outputs


@maker("CUSTOM")
def custom(draw, op):
    tosakit.register_custom(*CUSTOM_NAMES, lambda arrays, positions: [arrays[i] for i in positions])
    types = BOOL, I8, I16, I32, I48, FP8E4M3, FP8E5M2, FP16, BF16, FP32
    inputs = [draw.tensor(draw.shape(), draw.pick(types)) for _ in range(draw.between(1, 3))]
    positions = bytes(draw.between(0, len(inputs) - 1) for _ in range(draw.between(1, 3)))
    return draw.builder.custom(
        *CUSTOM_NAMES, inputs, [(inputs[i].shape, inputs[i].dtype) for i in positions], positions
    )
