"""Somebody's implementation, the system under test: a command or a Python function, run in a scratch folder."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tosakit.compliance.folders import description_text
from tosakit.conformance import host
from tosakit.conformance.cases import Case
from tosakit.conformance.processes import Child, Log, Stopped, ending
from tosakit.errors import InputError, Status, TosaError, listing
from tosakit.formats.files import file_stems, write_files
from tosakit.formats.tensor_files import npy_files, read_tensor, scale_path
from tosakit.graph import Value
from tosakit.numerics.blocks import Elements
from tosakit.numerics.dtypes import Array
from tosakit.runtime.inputs import accept

ENTRY_POINTS = "tosakit.implementations"

_PLACES = re.compile(r"\{(desc|out|graph|dir)\}")
_TO_START = 120  # seconds for importing a function, at least

# Given desc.json, the folder for results, the time limit and the log, it gives an exit status.
Implementation = Callable[[Path, Path, float, Log], int]


@dataclass
class Command:
    arguments: list[str]

    def __call__(self, desc: Path, out: Path, seconds: float, log: Log) -> int:
        places = {"desc": desc, "out": out, "dir": desc.parent}
        if any("{graph}" in argument for argument in self.arguments):
            places["graph"] = desc.parent / json.loads(desc.read_bytes())["tosa_file"]
        arguments = [_PLACES.sub(lambda found: str(places[found[1]]), argument) for argument in self.arguments]
        try:
            child = Child(arguments, cwd=desc.parent)
        except OSError as error:
            raise InputError(f"cannot start {arguments[0]}: {error.strerror}") from None
        child.watch(log, seconds)
        return child.process.returncode


_hosts = threading.local()


@dataclass
class Hosted:
    """A function in a process of its own, which serves test after test until one ends it."""

    target: str
    home: str  # the folder that `tosakit test` started in

    def start(self, seconds: float) -> tuple[Child, int]:
        replies, theirs = os.pipe()
        arguments = [sys.executable, "-u", "-m", host.__name__, self.target, self.home, str(theirs)]
        child, log = Child(arguments, subprocess.PIPE, pass_fds=[theirs]), Log()
        os.close(theirs)
        with contextlib.suppress(Stopped):
            if child.watch(log, max(seconds, _TO_START), replies):
                return child, replies
        os.close(replies)
        cause = str(log).strip().rpartition("\n")[2] or ending(child.process.returncode)
        raise InputError(f"cannot load {self.target}: {cause}")

    def __call__(self, desc: Path, out: Path, seconds: float, log: Log) -> int:
        if getattr(_hosts, "serving", None) != self or _hosts.child.process.poll() is not None:
            stop_host()
            (_hosts.child, _hosts.replies), _hosts.serving = self.start(seconds), self
        child = _hosts.child
        with contextlib.suppress(BrokenPipeError):
            os.write(child.process.stdin.fileno(), f"{json.dumps([str(desc), str(out)])}\n".encode())
        return int(child.watch(log, seconds, _hosts.replies) or child.process.returncode)


def stop_host() -> None:
    if vars(_hosts).pop("serving", None):
        _hosts.child.kill()
        os.close(_hosts.replies)


def in_this_process(function: host.Function) -> Implementation:
    return lambda desc, out, seconds, log: host.call(function, desc, out)


def implementation_named(text: str, here: bool = True) -> Implementation:
    """What a --sut option means. Unless it is to run `here`, this machine need not have it."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot split the command {text!r}: {error}") from None
    if len(words) == 1 and not _PLACES.search(text) and re.fullmatch(r"[\w.-]+(:[\w.]+)?", words[0]):
        function = Hosted(words[0] if ":" in text else _entry_point(words[0]), os.getcwd())
        if here:
            child, replies = function.start(0)
            child.kill()
            os.close(replies)
        return function
    if not _PLACES.search(text):
        raise InputError(f"the command {text!r} is never told of the test; give it {{desc}} and {{out}}")
    if operators := [word for word in words if word in ("|", "||", "&&", ">", ">>", "2>", "2>&1", "<")]:
        raise InputError(f"the command runs without a shell, so {operators[0]} means nothing; put it in a script")
    if not (program := shutil.which(os.path.expanduser(words[0]))) and here:
        raise InputError(f"found no program {words[0]!r} that can be run")
    # The command starts in the scratch folder, where the user's relative paths lead nowhere.
    return Command([os.path.abspath(program) if program else words[0], *map(_anchored, words[1:])])


def _anchored(word: str) -> str:
    option, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
    is_path = os.path.isfile(path) or ("/" in path and os.path.isdir(path))
    return option + equals + os.path.abspath(path) if is_path and ("." in path or "/" in path) else word


def _entry_point(name: str) -> str:
    from importlib.metadata import entry_points

    known = {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}
    if name not in known:
        advice = "a command needs {desc} and {out}, and a function is named as module:name"
        raise InputError(f"no entry point in {ENTRY_POINTS} is named {name!r} (found {listing(known)}); {advice}")
    return known[name]


class Answer(NamedTuple):
    """`status` is the implementation's verdict on the graph. If it gave no usable results, `fault` says why."""

    status: Status | None
    results: dict[str, Array]
    fault: str
    log: str


def ask(implementation: Implementation, case: Case, seconds: float) -> Answer:
    log = Log()
    with tempfile.TemporaryDirectory(prefix="tosakit-", ignore_cleanup_errors=True) as scratch:
        desc, files = _stage(case, Path(scratch))
        told = not isinstance(implementation, Command) or any("{out}" in word for word in implementation.arguments)
        out = desc.parent / "out" if told else desc.parent
        out.mkdir(exist_ok=True)
        try:
            status = implementation(desc, out, seconds, log)
        except Stopped as stopped:
            return Answer(None, {}, str(stopped), str(log))
        if status:
            known = status in (Status.UNPREDICTABLE, Status.ERROR)
            raised = status == host.CRASHED and not isinstance(implementation, Command)
            return Answer(
                Status(status) if known else None, {}, "it raised an exception" if raised else ending(status), str(log)
            )
        try:
            results = {} if case.expects_failure else _collect(case, out, files)
        except TosaError as error:
            return Answer(Status.VALID, {}, str(error).replace(f"{out}{os.sep}", ""), str(log))
        return Answer(Status.VALID, results, "", str(log))


def _declared(case: Case) -> dict[str, Value]:
    return {value.name: value for value in case.graph.main.values}


def _stage(case: Case, scratch: Path) -> tuple[Path, dict[str, str]]:
    """Copy a test, with plain file names, every input as an .npy file, and none of the results."""
    test = case.description
    sides = {"ifm": test.inputs, "ofm": test.outputs, "variable": test.variables}
    stems = file_stems([test.fields["tosa_file"], *(file for pairs in sides.values() for _, file in pairs), "out"])
    fields = {key: value for key, value in test.fields.items() if not key.startswith("expected_result")}
    fields |= {f"{side}_file": [stems[file] for _, file in pairs] for side, pairs in sides.items() if pairs}
    fields["tosa_file"] = stems[test.fields["tosa_file"]]
    if not test.graph_path.is_file():
        raise InputError(f"cannot read {test.graph_path}: there is no such file")
    shutil.copyfile(test.graph_path, scratch / fields["tosa_file"])
    for name, file in test.inputs + test.variables:
        if (test.folder / file).is_file():
            shutil.copyfile(test.folder / file, scratch / stems[file])
            if (scales := scale_path(test.folder / file)).is_file():
                shutil.copyfile(scales, scale_path(scratch / stems[file]))
        elif (name, file) in test.inputs:
            array, value = case.inputs[name], _declared(case).get(name)
            if value is None:
                raise InputError(f"the graph has no input named {name!r}")
            array = array if case.expects_failure else accept(array, value, "input", unsigned=True)
            write_files(npy_files({scratch / stems[file]: (value.dtype, array)}))
    (desc := scratch / "desc.json").write_bytes(description_text(fields))
    return desc, {name: stems[file] for name, file in test.outputs}


def _collect(case: Case, out: Path, files: dict[str, str]) -> dict[str, Array]:
    declared, results = _declared(case), {}
    for name, file in files.items():
        if not (out / file).is_file():
            raise InputError(f"it wrote no {file}")
        if name in declared and (size := (out / file).stat().st_size) > 16 * declared[name].size + (1 << 20):
            raise InputError(f"{file} has {size} bytes, far too many for {declared[name]}")
        results[name] = array = read_tensor(out / file, name)
        if isinstance(array, Elements) and array.scales:  # read them while the scratch folder is there
            array.scales = partial(np.asarray, array.scales())
    return results
