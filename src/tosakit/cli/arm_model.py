"""tosakit-reference-model: the flags, files and exit statuses of Arm's tosa_reference_model."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tosakit import __version__
from tosakit.cli import Parser, guarded, verdict
from tosakit.errors import InputError, RuleError, Unsupported

PROGRAM = "tosakit-reference-model"
_LISTS = [f"{kind}_{part}" for kind in ("ifm", "ofm", "variable") for part in ("name", "file")]
_REFUSED = {"custom_op_lib_path": "use tosakit.register_custom from Python", "input_tensor_file": "use --ifm_file"}


def _parser() -> Parser:
    parser = Parser(prog=PROGRAM, description="Stands in for Arm's tosa_reference_model.", allow_abbrev=False)
    add = parser.add_argument
    add("--test_desc", type=Path, metavar="FILE", help="default: desc.json")
    add("--flatbuffer_dir", type=Path, metavar="DIR", help="of the graph, inputs and variables; default: test_desc's")
    add("--output_dir", type=Path, metavar="DIR", help="default: test_desc's folder")
    add("--tosa_file", metavar="FILE", help="overrides test_desc")
    for name in _LISTS:
        add(f"--{name}", type=lambda text: text.split(","), metavar="A,B", help="overrides test_desc")
    add("--tosa_level", choices=["EIGHTK", "NONE"], default="EIGHTK")
    for *flags, default, text in [
        ("-p", "--precise_mode", 0, "compute in fp64, and write the bounds that the test needs"),
        ("--validate_only", 0, "check the graph, and read no input"),
        ("--eval", 1, "run the graph"),
        ("--output_tensors", 1, "write the outputs"),
        ("--dump_intermediates", 0, "print every tensor"),
        ("--initialize_variable_tensor_from_numpy", 0, "read the variables from variable_file"),
    ]:
        add(*map(str, flags), type=int, default=default, metavar="0|1", help=str(text))
    add("--terminate_early", nargs="?", metavar="", help="always so: a failed REQUIRE ends the run, with no outputs")
    add("--operator_fbs", metavar="FILE", help="not needed: the schema is built in")
    add("--fp_format", default="0.5", help="for --dump_intermediates")
    add("-l", "--loglevel", default="NONE", choices=["NONE", "INFO", "IFACE", "LOW", "MED", "HIGH"])
    add("-d", "--debugmask", help="with a loglevel, lists the operators")
    add("-o", "--logfile", metavar="FILE")
    add("--custom_op_lib_path", metavar="FILE", help="refused")
    add("-i", "--input_tensor_file", metavar="FILE", help="refused")
    add("-v", "--version", action="version", version=f"Model version 1.1.0d (tosakit {__version__})")
    return parser


def _description(arguments: Namespace) -> Any:
    from tosakit.formats.testdir import Description

    path = arguments.test_desc or Path("desc.json")
    given = {key: value for key in ["tosa_file", *_LISTS] if (value := getattr(arguments, key))}
    described = arguments.test_desc or not arguments.tosa_file or path.exists()
    return (
        Description.read(path, given, arguments.flatbuffer_dir)
        if described
        else Description(given, arguments.flatbuffer_dir or Path())
    )


def _run(arguments: Namespace) -> int:
    from tosakit.arm.running import Log

    for flag, advice in _REFUSED.items():
        if getattr(arguments, flag):
            raise Unsupported(f"cannot honour --{flag}; {advice}")
    options = arguments.loglevel, arguments.debugmask, arguments.dump_intermediates, arguments.fp_format
    with Log(arguments.logfile, *options) as log:
        try:
            _evaluate(arguments, log)
        except RuleError as error:
            log.write(f"{PROGRAM}: the graph is {verdict(error.arm_status)}\n{error}")
            return error.arm_status
    return 0


def _evaluate(arguments: Namespace, log: Any) -> None:
    from tosakit.formats.files import inside, write_files
    from tosakit.formats.tensor_files import npy_files
    from tosakit.runtime.interpreter import Interpreter

    test = _description(arguments)
    model = Interpreter(test.graph_path, arguments.tosa_level, precise=bool(arguments.precise_mode))
    if arguments.validate_only:
        return
    inputs = {name: test.load_input(name) for name, _ in test.inputs}
    model = model.for_inputs(inputs)
    if arguments.initialize_variable_tensor_from_numpy:
        for name, array in test.variable_values(required=True):
            model.set_variable(name, array)
    if not arguments.eval:
        return
    log.trace(model, inputs)
    names = [name for name, _ in test.outputs]
    if arguments.precise_mode and _needs_bounds(test):
        from tosakit.compliance.reference import references

        results: dict[str, Any] = references(model, inputs, names)
    else:
        results = {name: (*result, None) for name, result in model.run_stored(inputs, names).items()}
    if missing := [name for name in names if name not in results]:
        raise InputError(f"{missing[0]!r} has no value, as its block did not run")

    folder = arguments.output_dir or (arguments.test_desc or Path("desc.json")).parent
    files = {}
    for name, file in test.outputs if arguments.output_tensors else ():
        value, array, bounds = results[name]
        path = folder / file if arguments.ofm_file else inside(folder, file)
        files[path] = value.dtype, array
        if bounds is not None:
            files[path.with_name(f"bounds_{path.name}")] = value.dtype, bounds
    for name, file in test.variables:
        path = test.folder / file if arguments.variable_file else inside(test.folder, file)
        files[path] = model.variable(name).dtype, model.get_variable(name)
    write_files(npy_files(files), [test.graph_path, *(test.folder / file for _, file in test.inputs)])


def _needs_bounds(test: Any) -> bool:
    from tosakit.compliance.modes import MODES_WITH_BOUNDS

    entries = test.field("meta", "compliance", "tensors")
    modes = (
        [entry.get("mode") for entry in entries.values() if isinstance(entry, dict)]
        if isinstance(entries, dict)
        else []
    )
    return bool(test.field("test_requirements", "bounds_file_required")) or any(
        mode in tuple(MODES_WITH_BOUNDS) for mode in modes
    )


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return guarded(PROGRAM, lambda: _run(arguments))
