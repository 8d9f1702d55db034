"""Generates Arm's conformance suite, runs it, and has each side judge the other.

    TOSAKIT_ARM=<environment with tosa-tools> python -m tools.arm_suite FOLDER [--seed N] [--sample N]

FOLDER is generated unless it exists. For each test, both models must give the same status, our results must pass Arm's
verifier against Arm's precise results, and Arm's results must pass our verifier against ours.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from tools.arm_model import arm_environment, arm_path
from tosakit import cli
from tosakit.conformance.cases import Case, find_tests
from tosakit.conformance.pool import in_processes
from tosakit.errors import RuleError
from tosakit.formats.files import write_files
from tosakit.formats.tensor_files import npy_files, read_tensor, scale_path
from tosakit.runtime.engines import available_cores


@cache
def _native(environment: Path, name: str) -> Path:
    """The program itself where there is one: the script that wraps it takes longer than most tests."""
    return next(environment.glob(f"lib/*/site-packages/tosa_tools/bin/{name}"), environment / "bin" / name)


def arm_program(environment: Path, name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [_native(environment, name), *map(str, arguments)]
    variables = arm_path(environment) | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")  # type: ignore[arg-type]


def generate(environment: Path, folder: Path, *options: object, version: str = "1.0.2") -> None:
    with tempfile.TemporaryDirectory() as build:
        places = "--output-directory", folder, "--build-directory", build
        everything = "--tosa-version", version, "--profile", "all", "--extension", "all", "--output-type", "binary"
        arm_program(environment, "tosa_verif_conformance_generator", *everything, *places, *options).check_returncode()


def sample(folder: Path, count: int | None, seed: int | None = None) -> list[Path]:
    tests = [path for _, path in find_tests([folder])]
    return random.Random(seed).sample(tests, count) if count else tests


def disagreements(environment: Path, path: Path, both_ways: bool = True) -> list[str]:
    case = Case(path, threads=1)
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, precise = (Path(scratch, name) for name in ("ours", "theirs", "precise"))
        theirs.mkdir()
        precise.mkdir()
        model = partial(arm_program, environment, "tosa_reference_model", "--test_desc", path, "--output_dir")
        their_status = (model(theirs) if both_ways else model(precise, "--precise_mode", 1)).returncode
        try:
            results, status = case.model().run_stored(case.inputs, case.outputs), 0
        except RuleError as error:
            results, status = {}, error.arm_status
        if status or their_status:
            return [f"{path}: our status is {status}, and Arm's {their_status}"] * (status != their_status)
        if both_ways:
            model(precise, "--precise_mode", 1).check_returncode()
        found = []
        outputs = dict(case.description.outputs)
        write_files(npy_files({ours / outputs[name]: (value.dtype, array) for name, (value, array) in results.items()}))
        entries = case.description.field("meta", "compliance", "tensors") or {}
        scale_names = {
            name: entry["scale_tensor_name"] for name, entry in entries.items() if "scale_tensor_name" in entry
        }
        for name, file in case.description.outputs:
            if name in scale_names.values():
                continue  # judged with its elements
            parts = [file]
            if name in scale_names:
                parts.append(outputs.get(scale_names[name]) or scale_path(Path(file)).name)
            judged_files, references = (",".join(str(folder / part) for part in parts) for folder in (ours, precise))
            files = ["--imp_result_file", judged_files, "--ref_result_file", references]
            files += ["--bnd_result_file", precise / f"bounds_{file}"] * (precise / f"bounds_{file}").exists()
            judged = arm_program(environment, "tosa_verify", "--test_desc", path, "--ofm_name", name, *files)
            found += [f"{path}: Arm's verifier refuses our {name}: {judged.stderr}"] * bool(judged.returncode)
        if not both_ways:
            return found
        verdicts = case.judge({name: read_tensor(theirs / file) for name, file in case.description.outputs})
        return found + [f"{path}: we refuse Arm's {verdict}" for verdict in verdicts if not verdict]


def cross_check(environment: Path, tests: Sequence[Path], jobs: int, both_ways: bool = True) -> list[str]:
    work = partial(disagreements, environment, both_ways=both_ways)
    results = in_processes(work, tests, jobs, lambda path: [f"{path}: crashed"])
    return [line for lines in results for line in lines]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, help="for Arm's generator, which then makes only the positive tests")
    parser.add_argument("--sample", type=int, help="cross-check only this many tests")
    parser.add_argument("--one-way", action="store_true", help="leave out Arm's own results, which can take hours")
    parser.add_argument("--tosa-version", default="1.0.2")
    parser.add_argument("-j", "--jobs", type=int, default=available_cores())
    arguments = parser.parse_args()
    environment = arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    if not arguments.folder.exists():
        seeded = () if arguments.seed is None else ("--seed", arguments.seed, "--test-type", "positive")
        generate(environment, arguments.folder, "-j", arguments.jobs, *seeded, version=arguments.tosa_version)
    status = cli.main(["test", str(arguments.folder), "-j", str(arguments.jobs)])
    tests = sample(arguments.folder, arguments.sample)
    found = cross_check(environment, tests, arguments.jobs, not arguments.one_way)
    print(*found, f"{len(tests)} tests cross-checked: {len(found)} disagreements", sep="\n")
    return int(bool(status or found))


if __name__ == "__main__":
    sys.exit(main())
