"""What the stand-ins for Arm's model share: its log, and its forms of results."""

import re
import sys
from typing import Any, Self

import numpy as np

from tosakit.errors import InputError, printable
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import Array
from tosakit.runtime.interpreter import Interpreter
from tosakit.runtime.recent import interpreter_for


class Log:
    """Lists the operators if a level and a mask are both set, and prints each result if `dump` is."""

    def __init__(self, path: str | None, level: str, mask: str | None, dump: int, fp_format: str) -> None:
        if dump and not re.fullmatch(r"\d{0,2}(\.\d{1,2})?", fp_format):
            raise InputError(f"fp_format is {fp_format!r}; expected a width and precision such as 0.5")
        self.tracing, self.dump, self.fp_format = bool(mask) and level != "NONE", dump, fp_format
        self.file = open(path, "w", encoding="utf-8") if path else sys.stderr  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.file is not sys.stderr:
            self.file.close()

    def write(self, text: str) -> None:
        print(text, file=self.file)

    def trace(self, model: Interpreter, inputs: Any) -> None:
        """Call it before the run: it leaves the variables as they were."""
        if not self.tracing and not self.dump:
            return
        steps, variables = model.program.main.steps, model.variables
        results = model.run_stored(inputs, [value.name for op in steps for value in op.outputs]) if self.dump else {}
        model.reset_variables()
        for name, array in variables.items():
            model.set_variable(name, array)
        for op in steps:
            self.write(printable(f"{op.name} {op.node.inputs} -> {op.node.outputs}"))
            for value in op.outputs if self.dump else ():
                shown = numbers(results[value.name][1], value.dtype).reshape(-1).tolist()
                spec = f"{self.fp_format}f" if value.dtype.is_float else "d"
                self.write(printable(f"{value.name}: {value} [ {' '.join(format(n, spec) for n in shown)} ]"))


def outputs(binary: bytes, inputs: list[Any], level: str, precise: int, bounds: bool, log: Log) -> list[Array]:
    model = interpreter_for(binary, level, bool(precise)).for_inputs(inputs)
    log.trace(model, inputs)
    names = [value.name for value in model.outputs]
    if precise and bounds:
        from tosakit.compliance.reference import references

        found = references(model, inputs, names)
        return [np.array(found[name].reference if found[name].bounds is None else found[name].bounds) for name in names]
    results = model.run_stored(inputs)
    arrays = []
    for index, name in enumerate(names):
        value, array = results[name]
        array = array.copy() if name in names[:index] else array
        arrays.append(array.view(f"V{array.itemsize}") if value.dtype.ml_name and not precise else array)
    return arrays
