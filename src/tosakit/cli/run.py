"""tosakit run"""

from argparse import Namespace
from pathlib import Path

import numpy as np

from tosakit.cli.common import Model, table
from tosakit.errors import InputError
from tosakit.formats.files import file_stems, inside, write_files
from tosakit.formats.tensor_files import npy_files, read_tensor
from tosakit.graph import Value
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import Array
from tosakit.runtime.interpreter import Interpreter


def main(arguments: Namespace) -> int:
    model = Model(arguments)
    interpreter = Interpreter(model.graph, arguments.level, precise=arguments.precise, threads=arguments.threads)
    inputs = model.inputs(interpreter.inputs, arguments)
    interpreter = interpreter.for_inputs(inputs)
    _set_variables(model, interpreter, arguments.variable)
    listed = model.test.outputs if model.test else []
    outputs = listed or _file_names([value.name for value in interpreter.outputs])
    names = [name for name, _ in outputs]
    results = interpreter.run_stored(inputs, [*names, *(interpreter.tensors if arguments.dump else ())], once=True)
    if skipped := [name for name in names if name not in results]:
        raise InputError(f"{skipped[0]!r} has no value, as its block did not run")

    files: dict[Path, tuple[Value, Array]] = {}
    if arguments.dump:
        named = _file_names(list(interpreter.tensors))
        files |= {arguments.dump / file: results[name] for name, file in named if name in results}
    if arguments.output:
        files |= {inside(arguments.output, file): results[name] for name, file in outputs}
        for name, file in model.test.variables if model.test else ():
            files[inside(arguments.output, file)] = interpreter.variable(name), interpreter.get_variable(name)
    write_files(npy_files({path: (value.dtype, array) for path, (value, array) in files.items()}), model.sources)

    written = [f"-> {arguments.output / file}" if arguments.output else "" for _, file in outputs]
    print(
        table(
            [
                (name, _described(*results[name]), _preview(*results[name]), place)
                for name, place in zip(names, written)
            ],
            "",
        )
    )
    if arguments.dump:
        print(f"{len(results)} tensors -> {arguments.dump}")
    elif not arguments.output:
        print("Pass -o DIR to save the outputs.")
    return 0


def _file_names(names: list[str]) -> list[tuple[str, str]]:
    stems = file_stems(names)
    return [(name, stems[name] + ".npy") for name in dict.fromkeys(names)]


def _set_variables(model: Model, interpreter: Interpreter, settings: list[str]) -> None:
    if test := model.test:  # a stale file must not displace the graph's own initial value
        for name, array in test.variable_values(lambda name: not interpreter.variable(name).data):
            model.sources.append(test.folder / dict(test.variables)[name])
            interpreter.set_variable(name, array)
    known = [name for value in model.graph.variables for name in (value.name, value.label) if name]
    for text in settings:
        chosen, path = model.named_file(text, known, "variable")
        if chosen is None:
            raise InputError(f"--variable takes NAME=FILE; found {text!r}")
        interpreter.set_variable(chosen, read_tensor(path, chosen))


def _described(value: Value, array: Array) -> str:
    return f"u{value}" if value.dtype.is_int and array.dtype.kind == "u" else str(value)


def _preview(value: Value, stored: Array) -> str:
    shown = numbers(stored.reshape(-1)[:8], value.dtype)
    text = " ".join(f"{number:.6g}" if value.dtype.is_float else str(number) for number in np.asarray(shown).tolist())
    return f"[{text}{' ...' * (stored.size > 8)}]"
