"""Run, check and build TOSA graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tosakit.errors import (
    Finding,
    FormatError,
    InputError,
    InvalidGraph,
    Status,
    TosaError,
    Unpredictable,
    Unsupported,
)

if TYPE_CHECKING:
    from tosakit.builder import Builder
    from tosakit.checker import Report, check
    from tosakit.compliance.diagnosis import diff
    from tosakit.compliance.verdict import Verdict
    from tosakit.compliance.verifier import verify_data
    from tosakit.graph import Graph, Value
    from tosakit.graph_files import load, save, serialize
    from tosakit.ops.control import register_custom
    from tosakit.runtime.interpreter import Interpreter
    from tosakit.runtime.recent import run

__version__ = "0.1.0"

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "builder": ["Builder"],
    "checker": ["Report", "check"],
    "compliance.diagnosis": ["diff"],
    "compliance.verdict": ["Verdict"],
    "compliance.verifier": ["verify_data"],
    "graph_files": ["load", "save", "serialize"],
    "graph": ["Graph", "Value"],
    "ops.control": ["register_custom"],
    "runtime.interpreter": ["Interpreter"],
    "runtime.recent": ["run"],
}

__all__ = [
    "Builder", "Finding", "FormatError", "Graph", "InputError", "Interpreter", "InvalidGraph", "Report", "Status",
    "TosaError", "Unpredictable", "Unsupported", "Value", "Verdict", "check", "diff", "load", "register_custom",
    "run", "save", "serialize", "verify_data",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("arm", "datasets", "layers", "limits"):
        return import_module(f"tosakit.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"tosakit.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tosakit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
