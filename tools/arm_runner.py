"""Runs Arm's runner, model and verifier on test folders, and lists the failures that the manual does not explain.

    TOSAKIT_ARM=<environment with tosa-tools> python -m tools.arm_runner SUITE [--level none]

Arm's runner writes its results into the tests' folders.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tools.arm_model import arm_environment
from tools.arm_suite import arm_program
from tosakit.conformance.cases import find_tests
from tosakit.conformance.expectations import ExpectedFailures
from tosakit.runtime.engines import available_cores

KNOWN = Path(__file__).parents[1] / "docs" / "arm-expected-failures.txt"


def arm_binary(environment: Path, name: str) -> Path:
    """The program itself, which starts far sooner than its wrapper in bin."""
    return next(environment.glob(f"lib/*/site-packages/tosa_tools/*/{name}"))


def failures(environment: Path, suite: Path, jobs: int, level: str = "8k") -> list[str]:
    places = {
        "--ref-model-path": "tosa_reference_model", "--verify-path": "tosa_verify", "--operator-fbs": "tosa.fbs",
        "--flatc-path": "flatc", "--generate-lib-path": "libtosa_reference_generate_lib.so",
    }  # fmt: skip
    options = [word for option, name in places.items() for word in (option, arm_binary(environment, name))]
    with tempfile.TemporaryDirectory() as scratch:
        options += [
            "--xunit-file",
            report := Path(scratch, "result.xml"),
            "--tosa_level",
            "NONE" if level == "none" else "EIGHTK",
        ]
        arm_program(environment, "tosa_verif_run_tests", "-r", "-t", suite, "-j", jobs, "--no-color", *options)
        cases = ElementTree.parse(report).iter("testcase")
    passed = {case.attrib["name"] for case in cases if not len(case) and "compliance" not in case.attrib["classname"]}
    return [name for name, path in find_tests([suite]) if not passed & {str(path.parent), path.parent.name}]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--level", choices=["8k", "none"], default="8k")
    parser.add_argument("-j", "--jobs", type=int, default=available_cores())
    arguments = parser.parse_args()
    environment = arm_environment() or parser.error("set TOSAKIT_ARM to a Python environment that has tosa-tools")
    failed, known = (
        failures(environment, arguments.suite, arguments.jobs, arguments.level),
        ExpectedFailures.read(KNOWN),
    )
    unexplained = [name for name in failed if not known.covers(name)]
    total = sum(1 for _ in find_tests([arguments.suite]))
    print(*unexplained, f"{total} tests: {len(failed)} fail, {len(unexplained)} of them unexplained", sep="\n")
    return int(bool(unexplained))


if __name__ == "__main__":
    sys.exit(main())
