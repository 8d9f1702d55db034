"""Times whole processes from a .tflite file to output files, beside Arm's converter, translator and model.

TOSAKIT_ARM=<environment with tosa-tools> python -m benchmarks.tflite --converter PROGRAM [--models FOLDER] [NAME...]
"""

import argparse
import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tosakit
from tools.arm_model import arm_environment, arm_path


def seconds(commands, folder, environment):
    """Elapsed and CPU seconds; NaN if a command fails. CPU time depends less on what else the machine is doing."""

    def clocks():
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start = clocks()
    for command in commands:
        if subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode:
            return np.full(2, np.nan)
    return clocks() - start


def arm_chain(converter, tools, unsigned):
    signless = [tools / "tosa-opt", "--tosa-convert-integer-type-to-signless", "--emit-bytecode", "model.mlirbc"]
    return [
        [converter, "model.tflite", "-o", "model.mlirbc"],
        *[[*signless, "-o", "signless.mlirbc"]] * unsigned,
        [
            tools / "tosa-translate",
            "--serialize",
            "signless.mlirbc" if unsigned else "model.mlirbc",
            "-o",
            "model.tosa",
        ],
        [tools / "tosa_reference_model", "--test_desc", "desc.json"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the models' names")
    parser.add_argument("--models", type=Path, default=os.environ.get("TOSAKIT_MODELS"))
    parser.add_argument("--converter", type=Path, required=True, help="the program tosa-converter-for-tflite")
    parser.add_argument("--repeats", type=int, default=7)
    arguments, arm = parser.parse_args(), arm_environment()
    if not arm or not arguments.models:
        parser.error("set TOSAKIT_ARM, and TOSAKIT_MODELS or --models")
    compileall.compile_dir(Path(tosakit.__file__).parent, quiet=1)  # as an installed package is

    print(
        "| Model | tosakit, s | Arm's chain, s | Ratio | tosakit, CPU s | Arm's chain, CPU s | Ratio |\n"
        + "|---" * 7
        + "|"
    )
    for model in sorted(arguments.models.glob("*/*/model.tflite"), key=lambda path: path.parent.name):
        if arguments.names and not any(name in model.parent.name for name in arguments.names):
            continue
        inputs = sorted(model.parent.glob("input_*.npy"))
        ours = [[sys.executable, "-m", "tosakit", "run", model.name, "-o", "ours", *(f"-i{x.name}" for x in inputs)]]
        theirs = arm_chain(arguments.converter.resolve(), arm / "bin", np.load(inputs[0]).dtype == np.uint8)
        with tempfile.TemporaryDirectory() as folder:
            for path in (model, *inputs, *model.parent.glob("desc.json")):
                shutil.copy(path, folder)
            rounds = [
                (seconds(ours, folder, os.environ), seconds(theirs, folder, arm_path(arm)))
                for _ in range(arguments.repeats)
            ]
        cells = [model.parent.name.removeprefix("tfl_")]
        for mine, other in np.min(rounds, 0).T:
            cells += [f"{mine:.2f}", f"{other:.2f}", f"{other / mine:.1f}".replace("nan", "")]
        print(f"| {' | '.join(cells)} |".replace("| nan", "| fails"), flush=True)


if __name__ == "__main__":
    main()
