"""Arm's reference model as an oracle, in the Python environment that TOSAKIT_ARM names (it pins an older NumPy).

Imported, this file is the client; run by that environment's Python, it is the server.
"""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def arm_environment() -> Path | None:
    return Path(os.environ["TOSAKIT_ARM"]).resolve() if os.environ.get("TOSAKIT_ARM") else None


def arm_path(environment: Path) -> dict[str, str]:
    """Variables for Arm's programs: they call their siblings by name, and attach any gdb on PATH to a bad graph."""
    return os.environ | {"PATH": str(environment / "bin")}


def _as_bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "V" or "float8" in array.dtype.name else array


class ArmModel:
    def __init__(self, environment: Path) -> None:
        command = [environment / "bin" / "python", __file__]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.server: Any = subprocess.Popen(command, env=arm_path(environment), **pipes)  # type: ignore[call-overload]

    def run(self, binary: bytes, inputs: list[np.ndarray], **options: Any) -> tuple[list[np.ndarray], int, float]:
        """The outputs, the status, and the seconds that Arm's `run` took. bf16 and fp8 come back as bits."""
        # From protocol 5, a new NumPy pickles some layouts in a form that the older one there cannot read.
        pickle.dump((binary, list(map(_as_bits, inputs)), options), self.server.stdin, protocol=4)
        self.server.stdin.flush()
        return pickle.load(self.server.stdout)

    def close(self) -> None:
        self.server.communicate()


def serve() -> None:
    from tosa_tools import tosa_reference_model  # type: ignore[import-not-found]

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the model prints
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        binary, inputs, options = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        try:
            outputs, status = tosa_reference_model.run(binary, inputs, **options)
        except ValueError:
            outputs, status = [], 2
        seconds = time.perf_counter() - start
        pickle.dump((list(map(_as_bits, outputs)), int(status), seconds), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
