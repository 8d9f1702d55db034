"""Times `tosakit test` beside Arm's runner, each as a whole process on all cores.

    TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.runner SUITE [--sample N]

Arm's runner gets a random sample, and its time for the whole suite is scaled up from that.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.arm_model import arm_environment, arm_path
from tools.arm_suite import sample
from tosakit.runtime.engines import available_cores


def timed(*command: object, env: dict[str, str]) -> tuple[float, float]:
    """Seconds, and the peak megabytes of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--sample", type=int, default=300)
    arguments = parser.parse_args()
    arm = arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    with tempfile.TemporaryDirectory() as scratch:
        copies = Path(scratch, "sample")  # Arm's runner writes into the tests
        for number, path in enumerate(sample(arguments.suite, arguments.sample)):
            shutil.copytree(path.parent, copies / f"{number}_{path.parent.name}"[:200])
        ours = sys.executable, "-m", "tosakit", "test"
        cache = os.environ | {"TOSAKIT_CACHE": str(Path(scratch, "cache"))}
        rows = [(f"sample, {state} kernel cache", 1.0, timed(*ours, copies, env=cache)) for state in ("empty", "warm")]
        shutil.rmtree(cache["TOSAKIT_CACHE"], ignore_errors=True)
        scale = len(sample(arguments.suite, None)) / arguments.sample
        rows.append(("whole suite, empty kernel cache", scale, timed(*ours, arguments.suite, env=cache)))
        options = "-r", "-t", copies, "-j", available_cores(), "--xunit-file", Path(scratch, "result.xml")
        theirs, _ = timed(arm / "bin" / "tosa_verif_run_tests", *options, env=arm_path(arm))
    print("| Tests | Arm, s | tosakit, s | Faster by | Peak MB |\n|---|--:|--:|--:|--:|")
    for name, scale, (seconds, megabytes) in rows:
        print(f"| {name} | {theirs * scale:.0f} | {seconds:.1f} | {theirs * scale / seconds:.0f}x | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
