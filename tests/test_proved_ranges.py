"""Generated code drops checks and narrows its lanes on the strength of value ranges, so those must be true."""

import numpy as np
import pytest
from cases import ROWS, random_case, seeded
from chains import random_chain
from oracle import numbers
from test_compiled import SEEDS, SETTINGS, WITHOUT_KERNELS, compare

import tosakit
from tosakit.numerics.dtypes import I8, I16, I32
from tosakit.runtime import plan


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND", "scale16"])
@pytest.mark.parametrize("dtype", [I8, I16, I32], ids=str)
@pytest.mark.parametrize("per_channel", [False, True])
def test_compiled_rescale_at_every_shift(mode, dtype, per_channel):
    rng, b = seeded("rescale", mode, dtype, per_channel), tosakit.Builder()
    bits, channels = 15 if mode == "scale16" else 31, 9
    inputs, outputs, expected = [], [], []
    for first in range(2, 63):
        for multiplier in 0, 1, 3 << bits - 8, 1 << bits - 1, (1 << bits) - 1, int(rng.integers(1 << bits)):
            shifts = np.minimum(first + rng.integers(0, 3, channels) * per_channel, 62)
            multipliers = np.maximum(multiplier - rng.integers(0, 2, channels) * per_channel, 0)
            limit = min(1 << first - 1 if bits == 31 else 1 << first + 15, -dtype.min)
            tie = min(1 << max(first - bits, 0), limit - 2)  # with half the largest multiplier
            edges = [-limit, limit - 1, -1, 0, 1, tie - 1, tie, tie + 1, -tie - 1, -tie, 1 - tie]
            x = np.vstack([np.repeat([edges], channels, 0).T, rng.integers(-limit, limit, (5, channels))])
            given = slice(None if per_channel else 1)
            options = {"scale32": False} if bits == 15 else {"rounding_mode": mode}
            outputs.append(
                b.rescale(b.input(f"x{len(inputs)}", x.shape, dtype), I32, multipliers[given], shifts[given], **options)
            )
            inputs.append(x)
            scales = list(zip(multipliers.tolist(), shifts.tolist()))
            exact = [
                [numbers.scale(v, *scale, bits == 31, mode == "DOUBLE_ROUND") for v, scale in zip(row, scales)]
                for row in x.tolist()
            ]
            expected.append(exact)
    graph = b.build(*outputs)
    for options in SETTINGS[: len(SETTINGS) // 2]:
        model = tosakit.Interpreter(graph, engine="compiled", **options)
        assert [result.tolist() for result in model.run(inputs).values()] == expected
        assert not any(engine.startswith("unfused") for engine, _ in model._runners)


@pytest.mark.parametrize("seed", range(10 * SEEDS))
def test_every_stored_tensor_lies_in_its_proved_range(seed, monkeypatch):
    planners, original = [], plan._Planner.plan
    monkeypatch.setattr(plan._Planner, "plan", lambda self, wanted: (planners.append(self), original(self, wanted)))
    rng, proved = seeded("ranges", seed), 0
    rows = [(op, row) for op, row in ROWS if op not in WITHOUT_KERNELS and {I8, I16, I32} & {*row.types}]
    while proved < 20:
        graph, inputs = (
            random_chain(rng, narrow=True) if rng.random() < 0.5 else random_case(*rows[rng.integers(len(rows))], rng)
        )
        try:
            names = list(tosakit.Interpreter(graph).tensors)
            tensors = tosakit.Interpreter(graph, engine="numpy").run(inputs, names)
        except tosakit.Unpredictable:
            continue
        tosakit.Interpreter(graph, engine="compiled").run(inputs, names)
        for value, held in planners[-1].held.items():
            if bounds := hasattr(held, "buffer") and held.buffer.bounds:
                assert bounds[0] <= tensors[value.name].min() <= tensors[value.name].max() <= bounds[1], value.name
                proved += 1


@pytest.mark.parametrize("seed", range(25 * SEEDS))
def test_chains_of_narrow_ranges(seed):
    graph, inputs = random_chain(seeded("narrow", seed), narrow=True)
    stored = list(tosakit.Interpreter(graph).tensors) if seed % 2 else None
    compare(graph, inputs, [SETTINGS[seed // 2 % len(SETTINGS)]], outputs=stored)
