"""Time `tosakit.load` in each file format, beside Arm's programs if TOSAKIT_ARM names their environment.

    python benchmarks/loading.py [--megabytes 100] [--operators 7000] [--repeats 3]

Each graph is also timed at a quarter of its size, to show how the time grows.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import tosakit


def chain(operators):
    """Many operators on tiny tensors."""
    builder = tosakit.Builder()
    x = builder.input("x", (1, 8), "fp32")
    for index in range(operators // 4):
        x = builder.clamp(builder.abs(builder.add(x, builder.const(np.full((1, 8), index, np.float32)))), 0, 1e6)
    return builder.build(x)


def weights(megabytes):
    """Few operators, each with a constant of 1 MB."""
    builder, rng = tosakit.Builder(), np.random.default_rng(0)
    x = builder.input("x", (500, 500), "fp32")
    for _ in range(megabytes):
        x = builder.add(x, builder.const(rng.standard_normal((500, 500), np.float32)))
    return builder.build(x)


def best(action, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def arm_command(path):
    """Arm's program that loads this file and does least besides. The native one starts faster than its launcher."""
    folders = list(Path(os.environ.get("TOSAKIT_ARM", "")).glob("lib/*/site-packages/tosa_tools/bin"))
    if not folders or path.suffix == ".json":
        return None
    direction = "--serialize" if path.suffix == ".mlir" else "--deserialize"
    return [folders[0] / "tosa-translate", direction, path, "-o", path.with_name("translated")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--operators", type=int, default=7000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--formats", nargs="+", default=["tosa", "mlir", "json"])
    arguments = parser.parse_args()
    run = partial(subprocess.run, check=True, capture_output=True)
    print(
        "| Graph | Format | `load` | At a quarter of the size | New process | `tosa-translate` |\n" + "|---" * 6 + "|"
    )
    for make, size, unit in ((chain, arguments.operators, "operators"), (weights, arguments.megabytes, "MB")):
        graphs = make(size // 4), make(size)
        for suffix in arguments.formats:
            with tempfile.TemporaryDirectory() as folder:
                path, times = Path(folder, f"graph.{suffix}"), []
                for graph in graphs:
                    tosakit.save(graph, path)
                    times.append(best(partial(tosakit.load, path), arguments.repeats))
                ours = [sys.executable, "-c", "import sys, tosakit; tosakit.load(sys.argv[1])", path]
                whole = [
                    f"{best(partial(run, command), arguments.repeats):.2f} s" if command else ""
                    for command in (ours, arm_command(path))
                ]
            print(f"| {size} {unit} | {suffix} | {times[1]:.3f} s | {times[0]:.3f} s | {' | '.join(whole)} |")


if __name__ == "__main__":
    main()
