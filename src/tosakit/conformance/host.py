"""Calls an implementation that is a Python function. As a program, it does so for each request on standard input."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tosakit.errors import RuleError

Function = Callable[[Path, Path], Any]

CRASHED = 70  # no verdict on the graph


def call(function: Function, desc: Path, out: Path) -> int:
    """The exit status that a command would give. Arrays that the function returns are written for it."""
    try:
        result = function(desc, out)
        if isinstance(result, Mapping):
            import numpy as np

            fields = json.loads(desc.read_bytes())
            for name, file in zip(fields["ofm_name"], fields["ofm_file"]):
                if name in result:
                    with open(out / file, "wb") as stream:
                        np.save(stream, result[name], allow_pickle=False)
            return 0
        return int(result or 0)
    except RuleError as error:
        print(error, file=sys.stderr)
        return error.arm_status
    except SystemExit as stop:
        return stop.code or 0 if isinstance(stop.code, int | None) else CRASHED
    except Exception:
        traceback.print_exc()
        return CRASHED


def serve(target: str, home: str, replies: int) -> None:
    from pkgutil import resolve_name

    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(replies, False)
    sys.path.insert(0, home)
    if not callable(function := resolve_name(target)):
        sys.exit(f"{target} is not a function")
    os.write(replies, b"ready")
    for request in requests:
        desc, out = map(Path, json.loads(request))
        os.chdir(desc.parent)
        status = call(function, desc, out)
        os.write(replies, b"%d" % status)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], int(sys.argv[3]))
