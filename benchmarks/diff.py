"""Times `tosakit diff` on a full dump, beside Arm's model just printing its intermediates, as whole processes.

TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.diff TESTDIR
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.models import median_seconds
from tools.arm_model import arm_environment, arm_path


def main(test: Path) -> None:
    arm = arm_environment() or sys.exit("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        options = "--test_desc", test / "desc.json", "--output_dir", folder, "--dump_intermediates", "1"
        run([arm / "bin" / "tosa_reference_model", *options], env=arm_path(arm), check=True)
        print(f"Arm's model prints its intermediates in {time.perf_counter() - start:.2f} s")
        dump = Path(folder, "dump")
        run([sys.executable, "-m", "tosakit", "run", test, "--dump", dump], check=True)
        command = [sys.executable, "-m", "tosakit", "diff", test, "--dump", dump]
        print(f"diff of a right dump: {median_seconds(partial(run, command, check=True), 2):.2f} s")
        largest = max(dump.iterdir(), key=lambda path: path.stat().st_size)
        np.save(largest, np.load(largest)[..., ::-1])
        assert run(command).returncode == 2
        print(f"with its largest tensor wrong: {median_seconds(partial(run, command), 2):.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
