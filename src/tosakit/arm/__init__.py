"""Stand-ins for Arm's Python API and programs, with their defaults."""

import os
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from tosakit.errors import InputError, RuleError, TosaError

__all__ = ["GraphStatus", "ThreadingPolicy", "install", "run"]

calls = 0  # of `run`, so that a test suite can prove that it was used


class GraphStatus(IntEnum):
    TOSA_VALID = 0
    TOSA_UNPREDICTABLE = 1
    TOSA_ERROR = 2


class ThreadingPolicy(IntEnum):
    AUTOMATIC = 0
    INHERIT = 1


class _Refused(InputError, ValueError):
    """Arm's callers catch ValueError."""


def install() -> None:
    """Make `import tosa_reference_model` give this module, whether or not tosa-tools is installed.

    In this process and its children, the program `infer_shapes` also becomes tosakit's.
    """
    _provide_infer_shapes()
    sys.modules["tosa_reference_model"] = sys.modules["tosa_tools.tosa_reference_model"] = sys.modules[__name__]
    if "tosa_tools" in sys.modules:
        sys.modules["tosa_tools"].tosa_reference_model = sys.modules[__name__]  # type: ignore[attr-defined]


@cache
def _provide_infer_shapes() -> None:
    """A script of that name in the environment itself could clash with Arm's, so it goes in a folder of its own."""
    import atexit
    import shlex
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="tosakit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    script = Path(folder, "infer_shapes")
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tosakit.cli.infer_shapes "$@"\n')
    script.chmod(0o700)
    os.environ["PATH"] = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])


def run(
    tosa_binary: bytes,
    inputs: Sequence[Any],
    *,
    inst_id: int = 0,
    debug_filename: str | None = None,
    is_unbuffered: bool = False,
    debug_mode: str | None = None,
    verbosity: str = "NONE",
    dump_intermediates: int = 0,
    initialize_variable_tensor_from_numpy: int = 0,
    fp_format: str = "0.5",
    precise_mode: int = 0,
    bounds_mode: bool = False,
    tosa_level: str = "NONE",
    threading_policy: ThreadingPolicy = ThreadingPolicy.AUTOMATIC,
) -> tuple[list[Any], GraphStatus]:
    """Run a serialized graph. If it is not valid there are no outputs, and the findings go to the log."""
    from tosakit.arm import running

    global calls
    calls += 1
    try:
        with running.Log(debug_filename, verbosity, debug_mode, dump_intermediates, fp_format) as log:
            try:
                return running.outputs(
                    tosa_binary, list(inputs), tosa_level, precise_mode, bounds_mode, log
                ), GraphStatus(0)
            except RuleError as error:
                log.write(f"tosakit: {error}")
                return [], GraphStatus(error.arm_status)
    except (TosaError, OSError) as error:
        raise _Refused(str(error)) from None
