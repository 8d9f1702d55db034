"""Implementations for `tosakit test --sut`, as functions and, run as a program, as a command."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def right(desc, out):
    from tosakit.conformance.cases import Case

    return Case(desc).run()


def saturates_early(desc, out):
    """Wrong wherever an int8 result is above 100."""
    return {name: array.clip(max=100) if array.dtype == "int8" else array for name, array in right(desc, out).items()}


def scripted(desc, out):
    """Copies its input to its output, unless the test's tag says otherwise."""
    fields = json.loads(desc.read_text())
    (action,), source, result = fields["tag"], desc.parent / fields["ifm_file"][0], out / fields["ofm_file"][0]
    print(f"doing <{action}>", flush=True)
    if calls := os.environ.get("CALLS"):
        with open(calls, "a") as file:
            print(action, os.getpid(), file=file)
    if os.environ.get("MENDED") or action.startswith("copy"):
        time.sleep(float(os.environ.get("PAUSE", 0)))
    elif action == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "hang":
        child = subprocess.Popen(["sleep", "300"])
        Path(os.environ["CALLS"]).with_suffix(".child").write_text(str(child.pid))
        child.wait()
    elif action == "flood":
        while True:
            os.write(1, b"\xff" * 65536)
    elif action in ("silent", "refuse", "unpredictable"):
        return {"silent": 0, "unpredictable": 1, "refuse": 2}[action]
    elif action in ("garbage", "huge"):
        result.write_bytes(b"x" * (3 if action == "garbage" else 2 << 20))
        return 0
    elif action == "wrong":
        result.write_bytes(source.read_bytes()[:-1] + b"\x7f")
        return 0
    result.write_bytes(source.read_bytes())
    source.unlink()  # the suite must not suffer
    return 0


def raises(desc, out):
    raise ZeroDivisionError("in the driver")


if __name__ == "__main__":
    sys.exit(scripted(Path(sys.argv[1]), Path(sys.argv[2])))
