"""Times whole models beside Arm's reference model, both on all cores, and checks that the results agree.

TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.models [--models FOLDER] [NAME...]
"""

import argparse
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tosakit
from benchmarks.networks import NETWORKS, TYPES
from tools.arm_model import ArmModel, arm_environment
from tosakit.formats.testdir import Description
from tosakit.numerics.conversion import widen
from tosakit.runtime.inputs import random_tensor
from tosakit.summary import summarize

HEAVY = 0.1  # seconds that Arm must take for a model to count in the means


def models(folder: Path | None, chosen: Callable[[str], bool]) -> Iterator[tuple[str, bytes, list[np.ndarray]]]:
    seed = int.from_bytes(os.urandom(4))
    for name, dtype in ((name, dtype) for name in NETWORKS for dtype in TYPES if chosen(f"{name}_{dtype}")):
        graph = NETWORKS[name](dtype, seed=seed)
        inputs = [random_tensor(value, np.random.default_rng(seed)) for value in tosakit.Interpreter(graph).inputs]
        yield f"{name}_{dtype}", tosakit.serialize(graph), inputs
    for path in (
        sorted((folder / "valid" if (folder / "valid").is_dir() else folder).glob("*/desc.json")) if folder else ()
    ):
        if chosen(path.parent.name):
            test = Description.read(path)
            model = tosakit.Interpreter(test.graph_path)
            inputs = [test.load_input(value.name).view(value.dtype.storage) for value in model.inputs]
            yield path.parent.name, test.graph_path.read_bytes(), inputs


def median_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def agreement(model: tosakit.Interpreter, inputs: list[np.ndarray], theirs: list[np.ndarray]) -> str:
    pairs = [
        (value, ours, other.view(ours.dtype)) for (value, ours), other in zip(model.run_stored(inputs).values(), theirs)
    ]
    if all(ours.tobytes() == other.tobytes() for _, ours, other in pairs):
        return "same bits"
    wide = [(widen(ours, value.dtype), widen(other, value.dtype)) for value, ours, other in pairs]
    return f"{max(np.abs(ours - other).max() / np.abs(other).max() for ours, other in wide):.0e} of peak"


def memory_share(binary: bytes, inputs: list[np.ndarray], facts: dict[str, int]) -> float:
    """Peak Python and NumPy memory, with the file's bytes, over twice the weights plus twice the live tensors."""
    tracemalloc.start()
    tosakit.Interpreter(binary, engine="compiled").run(inputs)
    peak = tracemalloc.get_traced_memory()[1] + len(binary)
    tracemalloc.stop()
    return peak / (2 * facts["weight_bytes"] + 2 * facts["peak_bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only models whose names contain one of these")
    parser.add_argument(
        "--models", type=Path, default=os.environ.get("TOSAKIT_MODELS"), help="a folder of test folders"
    )
    arguments = parser.parse_args()
    arm = ArmModel(arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools"))
    print("| Model | Arm, ms | `Interpreter.run`, ms | Faster by | `tosakit.run(bytes)`, ms | Memory | Against Arm |")
    print("|---|--:|--:|--:|--:|--:|---|")
    ratios: dict[str, list[float]] = {"integer": [], "float": []}
    for name, binary, inputs in models(arguments.models, lambda name: any(n in name for n in arguments.names or [""])):
        runs = [arm.run(binary, inputs)]
        runs += [arm.run(binary, inputs) for _ in range(2 if runs[0][2] < 3 else 0)]
        theirs = min(seconds for *_, seconds in runs)
        time.sleep(0.3)  # Arm's threads spin for a while after a run
        model = tosakit.Interpreter(binary)
        verdict = agreement(model, inputs, runs[0][0])
        ours = median_seconds(lambda: model.run(inputs))  # noqa: B023
        whole = median_seconds(lambda: tosakit.run(binary, inputs))  # noqa: B023
        if theirs >= HEAVY:
            ratios["float" if model.inputs[-1].dtype.is_float else "integer"].append(theirs / ours)
        memory = f"{memory_share(binary, inputs, summarize(model.graph)):.0%}" if theirs >= HEAVY else ""
        cells = [name, f"{theirs * 1e3:.1f}", f"{ours * 1e3:.2f}", f"{theirs / ours:.0f}x", f"{whole * 1e3:.0f}"]
        print("|", " | ".join([*cells, memory, verdict]), "|", flush=True)
    for kind, found in ratios.items():
        if found:
            mean = statistics.geometric_mean(found)
            print(f"\n{len(found)} {kind} models over {HEAVY} s: geometric mean {mean:.0f}x, worst {min(found):.0f}x")
    arm.close()


if __name__ == "__main__":
    main()
