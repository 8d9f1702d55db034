"""Times `tosakit generate` beside Arm's generator, each as a whole process on one core.

    TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.generating [--op NAME...]

The nightly tier's large tests are those that are as large as Arm's. Arm's whole suite takes several minutes.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.runner import timed
from tools.arm_model import arm_environment, arm_path
from tosakit.conformance.cases import find_tests

OURS = sys.executable, "-m", "tosakit"


def measured(name: str, command: Callable[[Path], tuple[object, ...]], env: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        suite = Path(scratch, "suite")
        before = sum(os.times()[2:4])
        seconds, megabytes = timed(*command(suite), env=env)
        cpu = sum(os.times()[2:4]) - before
        count = sum(1 for _ in find_tests([suite]))
        size = sum(path.stat().st_size for path in suite.rglob("*") if path.suffix in (".npy", ".tosa")) / count / 1e3
        cells = name, count, f"{size:.0f}", f"{seconds:.1f}", f"{cpu:.1f}", f"{count / cpu:.0f}", f"{megabytes:.0f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", nargs="+", default=[], help="compare on these operators only")
    arguments = parser.parse_args()
    arm = arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    cores, env = os.sched_getaffinity(0), dict(os.environ)

    def theirs(suite: Path) -> tuple[object, ...]:
        options = (
            "--tosa-version",
            "1.0.2",
            "--profile",
            "all",
            "--extension",
            "all",
            "--output-type",
            "binary",
            "-j",
            1,
        )
        places = "--output-directory", suite, "--build-directory", suite.with_name("build")
        some = ("--operators", *arguments.op) if arguments.op else ()
        return arm / "bin" / "tosa_verif_conformance_generator", *options, *places, *some

    os.sched_setaffinity(0, {max(cores)})
    print("| Suite | Tests | Mean kB | Seconds | CPU s | Tests a CPU s | Peak MB |\n|---|--:|--:|--:|--:|--:|--:|")
    measured("Arm's", theirs, arm_path(arm))
    large = "--tier", "nightly", "--name", "_large", "--kind", "positive"
    for name, options in {
        "nightly, large tests": (*large, "--op", *arguments.op) if arguments.op else large,
        "precommit": (),
        "nightly": ("--tier", "nightly"),
    }.items():
        measured(name, lambda suite, options=options: (*OURS, "generate", suite, *options), env)

    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as scratch:
        env["TOSAKIT_CACHE"] = str(Path(scratch, "cache"))
        making, running = (timed(*OURS, step, Path(scratch, "suite"), env=env)[0] for step in ("generate", "test"))
    print(f"\nOn {len(cores)} cores, precommit is generated in {making:.1f} s and run in {running:.1f} s.")


if __name__ == "__main__":
    main()
