"""Start-up times, and how time and memory grow with ten times the work: python -m benchmarks.growth"""

import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tosakit
from benchmarks.models import median_seconds
from benchmarks.networks import Layers
from tosakit.runtime.inputs import random_tensor


def network(layers: int = 8, rows: int = 56, batch: int = 1) -> tosakit.Graph:
    n = Layers("int8", 0)
    x = n.b.input("x", (batch, rows, 56, 24), "int8")
    for _ in range(layers):
        x = n.add(x, n.relu6(n.conv(x, 24, 3)))
    return n.b.build(x)


def loop(passes: int) -> tosakit.Graph:
    b = tosakit.Builder()
    state = [b.const([0]), b.input("x", [64], "fp32")]
    return b.build(*b.while_loop(state, lambda i, x: b.greater(passes, i), lambda i, x: [b.add(i, 1), b.tanh(x)]))


GROWN: dict[str, Callable[[int], tosakit.Graph]] = {
    "operators (600)": lambda times: network(layers=100 * times, rows=8),
    "tensor size": lambda times: network(rows=56 * times),
    "batch": lambda times: network(batch=times),
    "loop count (2,000)": lambda times: loop(2000 * times),
}


def cost(graph: tosakit.Graph) -> np.ndarray:
    """Seconds from bytes, seconds for a further run, and peak bytes."""
    binary, model = tosakit.serialize(graph), tosakit.Interpreter(graph)
    inputs = [random_tensor(value, np.random.default_rng()) for value in model.inputs]
    times = [
        median_seconds(work) for work in (lambda: tosakit.Interpreter(binary).run(inputs), partial(model.run, inputs))
    ]
    tracemalloc.start()
    tosakit.Interpreter(binary).run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([*times, peak])


def process_ms(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return 1e3 * median_seconds(partial(subprocess.run, command, capture_output=True, check=True), 2)


def main() -> None:
    print("| Ten times the | From bytes | `Interpreter.run` | Memory |\n|---|--:|--:|--:|")
    for name, make in GROWN.items():
        print(f"| {name} |", " | ".join(f"{ratio:.1f}x" for ratio in cost(make(10)) / cost(make(1))), "|")
    with tempfile.TemporaryDirectory() as folder:
        tosakit.save(network(layers=1, rows=2), model := Path(folder, "tiny.tosa"))
        np.save(image := Path(folder, "x.npy"), np.ones((1, 2, 56, 24), np.int8))
        helping = process_ms("-m", "tosakit", "--help") - process_ms("-c", "pass")
        tiny = process_ms("-m", "tosakit", "run", model, "-i", image, "-o", folder) - process_ms("-c", "import numpy")
    print(f"\n--help: {helping:.0f} ms beyond Python's start; a tiny model: {tiny:.0f} ms beyond importing NumPy")


if __name__ == "__main__":
    main()
