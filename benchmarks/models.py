"""Times whole models beside Arm's reference model, both on all cores, and checks that the results agree.

    TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.models [--models FOLDER] [--chart FILE] [NAME...]

The networks that it builds get new weights and a new image size in each run.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tosakit
from benchmarks.chart import bar_chart
from benchmarks.networks import NETWORKS, TYPES
from tools.arm_model import ArmModel, arm_environment, arm_path
from tosakit.compliance.folders import folder_files
from tosakit.formats.files import write_files
from tosakit.formats.testdir import Description
from tosakit.numerics.conversion import widen
from tosakit.runtime.engines import available_cores
from tosakit.runtime.inputs import random_tensor
from tosakit.summary import summarize

HEAVY = 0.1  # seconds that Arm must take for a model to count in the means
HEAVY_PROCESS = 1.0
_ENDINGS = itertools.count()


class Model(NamedTuple):
    name: str
    binary: bytes
    inputs: list[np.ndarray]
    tflite: Path | None = None


def models(folder: Path | None, chosen: Callable[[str], bool]) -> Iterator[Model]:
    rng = np.random.default_rng()
    for name, dtype in ((name, dtype) for name in NETWORKS for dtype in TYPES if chosen(f"{name}_{dtype}")):
        size = int(rng.integers(200, 250)) // (2 if dtype == "fp16" else 1)  # Arm is slow at fp16
        graph = NETWORKS[name](dtype, size=size, seed=int(rng.integers(1 << 32)))
        inputs = [random_tensor(value, rng) for value in tosakit.Interpreter(graph).inputs]
        yield Model(f"{name}_{dtype} at {size}", tosakit.serialize(graph), inputs)
    folder = folder / "valid" if folder and (folder / "valid").is_dir() else folder
    for path in sorted(folder.glob("*/desc.json")) if folder else ():
        if chosen(path.parent.name):
            test = Description.read(path)
            declared = tosakit.Interpreter(test.graph_path).inputs
            inputs = [test.load_input(value.name).view(value.dtype.storage) for value in declared]
            yield Model(
                path.parent.name, test.graph_path.read_bytes(), inputs, next(path.parent.glob("*.tflite"), None)
            )


def median_seconds(work: Callable[..., object], budget: float = 0.5, arguments: Callable[[], tuple] = tuple) -> float:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        given, start = arguments(), time.perf_counter()
        work(*given)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def unseen_seconds(binary: bytes, inputs: list[np.ndarray], budget: float = 0.5) -> float:
    """`tosakit.run` remembers bytes, and would skip all but the run. A new ending makes them new."""
    return median_seconds(tosakit.run, budget, lambda: (binary + next(_ENDINGS).to_bytes(8), inputs))


def agreement(model: tosakit.Interpreter, inputs: list[np.ndarray], theirs: list[np.ndarray]) -> str:
    results = model.run_stored(inputs).values()
    pairs = [(value, ours, other.view(ours.dtype)) for (value, ours), other in zip(results, theirs, strict=True)]
    if all(ours.tobytes() == other.tobytes() for _, ours, other in pairs):
        return "same"
    wide = [(widen(ours, value.dtype), widen(other, value.dtype)) for value, ours, other in pairs]
    return f"{max(np.abs(ours - other).max() / np.abs(other).max() for ours, other in wide):.0e}"


def memory_share(model: Model) -> float:
    """Peak Python and NumPy memory, with the file's bytes, over twice the weights plus twice the live tensors."""
    facts = summarize(tosakit.load(model.binary))
    tracemalloc.start()
    tosakit.Interpreter(model.binary).run(model.inputs)
    peak = tracemalloc.get_traced_memory()[1] + len(model.binary)
    tracemalloc.stop()
    return peak / (2 * facts["weight_bytes"] + 2 * facts["peak_bytes"])


def process_ratio(model: Model, environment: Path) -> float:
    graph = tosakit.load(model.binary)
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder_files(Path(folder), graph, dict(zip(graph.main.inputs, model.inputs)), {}))
        run = partial(subprocess.run, capture_output=True, check=True, cwd=folder)
        start = time.perf_counter()
        run([environment / "bin" / "tosa_reference_model", "--test_desc", "./desc.json"], env=arm_path(environment))
        theirs = time.perf_counter() - start
        return theirs / median_seconds(partial(run, [sys.executable, "-m", "tosakit", "run", ".", "-o", "out"]))


def xnnpack_seconds(model: Model) -> float:
    from ai_edge_litert.interpreter import Interpreter

    litert = Interpreter(str(model.tflite), num_threads=available_cores())
    litert.allocate_tensors()
    for detail, array in zip(litert.get_input_details(), model.inputs):
        litert.set_tensor(detail["index"], array.view(detail["dtype"]))
    return median_seconds(litert.invoke)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="only models whose names contain one of these")
    parser.add_argument("--models", type=Path, default=os.environ.get("TOSAKIT_MODELS"), help="holds test folders")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--all", action="store_true", help=f"also list the models that take Arm under {HEAVY} s")
    arguments = parser.parse_args()
    environment = arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    arm = ArmModel(environment)
    print("| Model | Arm, ms | tosakit, ms | `Interpreter.run` | From bytes | Process | XNNPACK | Memory | Bits |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    ratios: dict[str, list[float]] = {}
    bars = {}
    for model in models(arguments.models, lambda name: any(part in name for part in arguments.names or [""])):
        runs = [arm.run(model.binary, model.inputs)]
        runs += [arm.run(model.binary, model.inputs) for _ in range(2 if runs[0][2] < 3 else 0)]
        theirs = min(seconds for *_, seconds in runs)
        if theirs < HEAVY and not arguments.all:
            continue
        time.sleep(0.3)  # Arm's threads spin for a while after a run
        interpreter = tosakit.Interpreter(model.binary)
        bits = agreement(interpreter, model.inputs, runs[0][0])
        ours = median_seconds(partial(interpreter.run, model.inputs))
        whole = unseen_seconds(model.binary, model.inputs)
        kind = "float" if interpreter.inputs[-1].dtype.is_float else "integer"
        found = {f"`Interpreter.run`, {kind}": theirs / ours, f"from bytes, {kind}": theirs / whole}
        found["process"] = process_ratio(model, environment) if theirs >= HEAVY_PROCESS else 0
        limit = theirs / xnnpack_seconds(model) if model.tflite else 0
        for measure, ratio in found.items() if theirs >= HEAVY else ():
            ratios.setdefault(measure, []).extend([ratio] * bool(ratio))
        bars[model.name] = theirs / ours, limit
        times = [f"{ratio:.{ratio < 10:d}f}x" if ratio else "" for ratio in (*found.values(), limit)]
        cells = model.name, f"{theirs * 1e3:.0f}", f"{ours * 1e3:.2f}", *times, f"{memory_share(model):.0%}", bits
        print("|", " | ".join(cells), "|", flush=True)
    print("\n| Faster by | Models | Geometric mean | Worst |\n|---|--:|--:|--:|")
    for measure, values in sorted(ratios.items()):
        if values:
            print(f"| {measure} | {len(values)} | {statistics.geometric_mean(values):.1f}x | {min(values):.1f}x |")
    if arguments.chart:
        arguments.chart.write_text(bar_chart(bars))
    arm.close()


if __name__ == "__main__":
    main()
