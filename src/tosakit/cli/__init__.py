"""The `tosakit` command. Each subcommand's module is imported only when it runs, so that --help is quick."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from tosakit import __version__
from tosakit.errors import RuleError, TosaError, printable

CANNOT = 3  # 1 and 2 are verdicts on a graph, so no other failure may use them
_STATUSES = "exit status: 0 valid, 1 unpredictable, 2 invalid, 3 tosakit could not do the job"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(CANNOT, f"{self.prog}: {printable(message)}\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number; found {text!r}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, tuple(_count(size) for size in dims.lower().replace(",", "x").split("x") if dims)


def _parser() -> Parser:
    parser = Parser(prog="tosakit", description="Run and check TOSA graphs.", epilog=_STATUSES)
    parser.add_argument("--version", action="version", version=f"tosakit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, level: bool = True, json: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, epilog=_STATUSES)
        added.add_argument("model", type=Path, metavar="MODEL|TESTDIR", help="a graph, or a folder with a desc.json")
        dynamic = "the size of an input that has dynamic dimensions"
        added.add_argument("--shape", type=_shape, action="append", metavar="[NAME=]1x224x224x3", help=dynamic)
        if level:
            added.add_argument("--level", type=str.lower, choices=["8k", "none"], default="8k", help="default: 8k")
        if json:
            added.add_argument("--json", action="store_true", help="print the result as JSON")
        return added

    run = command("run", "compute a graph's outputs", json=False)
    run.add_argument("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help="an .npy or .npz file")
    run.add_argument("--random", action="store_true", help="use random data for the inputs that -i does not give")
    run.add_argument("--seed", type=_count, default=0, help="for --random; default: 0")
    run.add_argument("--variable", action="append", default=[], metavar="NAME=FILE", help="set a variable first")
    run.add_argument("-o", "--output", type=Path, metavar="DIR", help="write the outputs here")
    run.add_argument("--dump", type=Path, metavar="DIR", help="write every tensor here")
    run.add_argument("--precise", action="store_true", help="compute floats in fp64")
    run.add_argument("--threads", type=_count, metavar="N", help="default: all cores")

    check = command("check", "find the rules that a graph breaks, without running it")
    for feature, example in (("profile", "PRO-INT"), ("extension", "EXT-INT16, or none")):
        advice = f"allow only these, such as {example}; default: all"
        check.add_argument(f"--{feature}", nargs="+", action="extend", metavar="NAME", help=advice)

    command("info", "describe a graph and what a device needs to run it", level=False)

    convert = command("convert", "write a model as .tosa, .json or .mlir", level=False, json=False)
    convert.add_argument("output", type=Path, metavar="OUT", help="its suffix selects the format")
    convert.add_argument("--tosa-version", choices=["1.0", "1.1"], help="restamp the graph, if it is legal there")
    return parser


def guarded(program: str, work: Callable[[], int], cannot: int = CANNOT) -> int:
    """Do a command's work, turning every failure into a message and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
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


def verdict(status: int) -> str:
    return ("valid", "unpredictable", "invalid")[status]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return guarded("tosakit", lambda: int(import_module(f"tosakit.cli.{arguments.command}").main(arguments)))
