"""The `tosakit` command. Each subcommand's module is imported only when it runs, so that --help is quick."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from tosakit import __version__
from tosakit.errors import RuleError, TosaError, printable

Add = Callable[..., object]  # adds an argument to a parser

CANNOT = 3  # 1 and 2 are verdicts on a graph, so no other failure may use them
_STATUSES = (
    "exit status: 0 valid or compliant, 1 unpredictable, 2 invalid or not compliant, 3 tosakit could not do the job"
)


class Parser(argparse.ArgumentParser):
    cannot = CANNOT

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.cannot, f"{self.prog}: {printable(message)}\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number; found {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0; found {text!r}")
    return float(text)


def _series(text: str) -> str:
    """Arm's tools spell versions as 1.0.2 and 1.1.0-draft."""
    return ".".join(text.split(".")[:2])


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, tuple(_count(size) for size in dims.lower().replace(",", "x").split("x") if dims)


def _model(add: Add) -> None:
    add("model", type=Path, metavar="MODEL|TESTDIR", help="a graph, or a folder with a desc.json")
    add("--shape", type=_shape, action="append", metavar="[NAME=]1x224x224x3", help="fix an input's dynamic dimensions")


def _inputs(add: Add) -> None:
    add("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help="an .npy or .npz file")
    add("--random", action="store_true", help="use random data for the inputs that -i does not give")
    add("--seed", type=_count, default=0, help="for --random; default: 0")


def _level(add: Add) -> None:
    add("--level", type=str.lower, choices=["8k", "none"], default="8k", help="default: 8k")


def _target(add: Add) -> None:
    for feature, example in (("profile", "PRO-INT"), ("extension", "EXT-INT16, or none")):
        advice = f"the device has only these, such as {example}; default: all"
        add(f"--{feature}", nargs="+", action="extend", metavar="NAME", help=advice)


def _selection(add: Add) -> None:
    add("--op", nargs="+", action="extend", metavar="NAME", help="only these operators")
    add("--name", nargs="+", action="extend", metavar="TEXT", help="only tests whose path has this text or pattern")
    add("--kind", choices=["positive", "negative", "both"], default="both", help="negative tests expect an error")
    add("-j", "--jobs", type=_count, metavar="N", help="processes at a time; default: all cores")


def _tolerance(add: Add) -> None:
    advice = "for stretches of float operators: the error allowed, as a share of the tensor's largest value"
    add("--tolerance", type=float, metavar="SHARE", help=advice)


def _json(add: Add) -> None:
    add("--json", action="store_true", help="print the result as JSON")


def _parser() -> Parser:
    parser = Parser(prog="tosakit", description="Run, check and test TOSA graphs.", epilog=_STATUSES)
    parser.add_argument("--version", action="version", version=f"tosakit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *options: Callable[[Add], object]) -> Add:
        add = commands.add_parser(name, help=summary, description=summary, epilog=_STATUSES).add_argument
        for option in options:
            option(add)
        return add

    add = command("run", "compute a graph's outputs", _model, _inputs, _level)
    add("--variable", action="append", default=[], metavar="NAME=FILE", help="set a variable first")
    add("-o", "--output", type=Path, metavar="DIR", help="write the outputs here")
    add("--dump", type=Path, metavar="DIR", help="write every tensor here")
    add("--precise", action="store_true", help="compute floats in fp64")
    add("--threads", type=_count, metavar="N", help="default: all cores")

    command("check", "find the rules that a graph breaks, without running it", _model, _level, _target, _json)
    command("info", "describe a graph and what a device needs to run it", _model, _json)

    add = command("verify", "judge a device's results for one test", _level, _tolerance, _json)
    add("test", type=Path, metavar="TESTDIR", help="a folder with a desc.json")
    add("--results", type=Path, required=True, metavar="DIR", help="holds the device's ofm_file files")

    add = command("diff", "find where a device first goes wrong", _model, _inputs, _level, _tolerance, _json)
    add("--dump", type=Path, required=True, metavar="DIR", help="the device's tensors: .npy, .npz or raw .bin files")
    add("--map", type=Path, metavar="FILE", help='JSON that pairs files with tensors: {"layer3.bin": "conv1"}')
    add("--all", action="store_true", help="list every dumped tensor")
    add("--html", type=Path, metavar="FILE", help="write a self-contained report")
    add("--reproducer", type=Path, metavar="DIR", help="write the first wrong operator as a test folder")

    add = command("generate", "write a suite of test folders", _level, _target, _selection)
    add("out", type=Path, metavar="OUT", help="gets a folder for each operator, with a folder for each test")
    add("--suite", choices=["conformance", "scale"], default="conformance", help="default: conformance")
    add("--tier", choices=["precommit", "nightly", "full"], default="precommit", help="full is for the scale suite")
    add("--seed", type=_count, default=0, help="default: 0")
    add("--tosa-version", type=_series, choices=["1.0", "1.1"], default="1.0", help="default: 1.0")
    add("--vector-bytes", type=_count, default=64, metavar="N", help="the device's vector width; default: 64")
    add("--list", action="store_true", help="print the tests' names and write nothing")

    add = command("test", "run test folders on an implementation, or on tosakit itself", _level, _target, _selection)
    add("folders", nargs="+", type=Path, metavar="DIR", help="searched recursively for desc.json files")
    advice = "the implementation: 'COMMAND {desc} {out}', a Python function as module:name, or an entry point"
    add("--sut", metavar="COMMAND", help=advice)
    add("--timeout", type=_seconds, default=600, metavar="SECONDS", help="for each run of --sut; default: 600")
    add("--expected-failures", type=Path, metavar="FILE", help="a test's name or a pattern on each line")
    add("--results", type=Path, metavar="DIR", help="keeps outcomes and logs; default with --sut: tosakit-results")
    add("--resume", action="store_true", help="go on with the run that --results records")
    add("--rerun-failures", action="store_true", help="run only the tests that --results records as failed")
    add("--shrink", type=Path, metavar="DIR", help="write the smallest form of each test that --sut fails")
    add("--scheduler", metavar="ADDRESS", help="run the tests on this dask.distributed cluster")
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add("--html", type=Path, metavar="FILE", help="write a self-contained report")

    add = command("convert", "write a model as .tosa, .json or .mlir", _model)
    add("output", type=Path, metavar="OUT", help="its suffix selects the format")
    add("--tosa-version", choices=["1.0", "1.1"], help="restamp the graph, if it is legal there")
    return parser


def guarded(program: str, work: Callable[[], int], cannot: int = CANNOT) -> int:
    """Do a command's work, turning every failure into a message and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        _start_process()
        status = work()
        sys.stdout.flush()
        return status
    except RuleError as error:
        print(f"{program}: the graph is {verdict(error.status)}\n{error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TosaError, OSError) as error:
        print(f"{program}: {printable(str(error))}", file=sys.stderr)
    except MemoryError:
        print(f"{program}: out of memory", file=sys.stderr)
    except Exception as error:
        if os.environ.get("TOSAKIT_DEBUG"):
            raise
        print(f"{program}: internal error: {error!r}; please report it (TOSAKIT_DEBUG=1 shows where)", file=sys.stderr)
    return cannot


def _start_process() -> None:
    """BLAS gets one thread: it only sees small work here, and its idle threads would spin beside ours. The garbage
    collector is kept away from the modules, while they load and at exit, which saves a tenth of a short command."""
    if "numpy" in sys.modules:  # the process is somebody else's
        return
    unset = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    import_module("tosakit.ops")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    if unset:
        del os.environ["OPENBLAS_NUM_THREADS"]


def verdict(status: int) -> str:
    return ("valid", "unpredictable", "invalid")[status]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return guarded("tosakit", lambda: int(import_module(f"tosakit.cli.{arguments.command}").main(arguments)))
