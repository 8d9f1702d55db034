"""`tosakit.diff`: from a model, its inputs and a device's dump to the wrong operators and their causes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tosakit.compliance.causes import explain
from tosakit.compliance.diff import Diff, Layer, Walk
from tosakit.compliance.dumps import Dump, as_dumped, read_dump
from tosakit.compliance.folders import Files, derived_config, extract, folder_files
from tosakit.errors import InputError
from tosakit.formats.files import PathLike, file_stems
from tosakit.formats.tensor_files import npy_files
from tosakit.graph_files import Source
from tosakit.runtime.inputs import Inputs, by_position
from tosakit.runtime.interpreter import Interpreter

_MOST_EXPLAINED = 12  # each takes some runs of its operator, and a fault in every layer is explained by the first few


def diff(
    model: Source | Interpreter,
    dump: PathLike | Mapping[str, Any],
    inputs: Inputs | None = None,
    *,
    mapping: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    level: str = "8k",
    aliases: Mapping[str, str] | None = None,
) -> Diff:
    """Find the operators that another implementation gets wrong, from its tensors in a folder, an .npz or a dict.

    Inputs that are not given come from the dump. `mapping` pairs file names with tensor names; `aliases` does so for
    files that have no tensor's name. `tolerance` bounds stretches of float operators, as a share of the largest value.
    """
    model = model if isinstance(model, Interpreter) else Interpreter(model, level)
    given, unmatched = read_dump(dump, model.tensors, aliases or {}, mapping or {})
    if inputs is None or isinstance(inputs, Mapping):
        inputs = dict(inputs or {})
        for value in [value for value in model.inputs if value.name not in inputs]:
            if value.name not in given:
                raise InputError(f"input {value.name!r} ({value}) is neither in the dump nor given")
            dumped = as_dumped(given[value.name], value)
            if dumped.fault:
                raise InputError(f"the dump's input {value.name!r} is not {value}: {dumped.fault}")
            inputs[value.name] = dumped.array
    arrays = list(by_position(model.inputs, inputs))
    model = model.for_inputs(arrays)
    tensors = {model.tensors[name]: as_dumped(found, model.tensors[name]) for name, found in given.items()}
    result = Diff(Walk(model, arrays, Dump(tensors, unmatched), tolerance).layers(), unmatched, model.program)
    if not result.layers:
        raise InputError("the dump holds only inputs and constants, so there is nothing to judge")
    for layer in result.having("wrong")[:_MOST_EXPLAINED]:
        explain(layer)
    return result


def reproducer(result: Diff, layer: Layer, folder: Path) -> Files:
    """A test of a wrong layer's operators on the device's own operands. The device's result goes in `device/`."""
    if not layer.steps or not layer.operands:
        raise InputError(f"{layer.name!r} is wrong, but no operator with known operands computes it")
    op = layer.steps[-1]
    config = derived_config(op, [layer.operands[value] for value in op.operands])
    inexact_before = any(not step.accuracy.exact for step in layer.steps[:-1]) or not op.pure
    configs = {} if inexact_before else {value.name: config for value in op.outputs}
    inputs = {value.name: array for value, array in layer.operands.items()}
    files = folder_files(folder, graph := extract(result.program, layer.steps, layer.operands), inputs, configs)
    if layer.result is not None:
        stem = file_stems(graph.main.inputs + graph.main.outputs)[layer.value.name]
        files |= npy_files({folder / "device" / f"{stem}.npy": (layer.value.dtype, layer.result)})
    return files
