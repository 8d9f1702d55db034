"""tosakit generate"""

import time
from argparse import Namespace

from tosakit.conformance.generator import Options, recipes
from tosakit.conformance.generator.writing import write_suite
from tosakit.errors import InputError, printable
from tosakit.runtime.engines import available_cores


def main(arguments: Namespace) -> int:
    start = time.perf_counter()
    options = Options(
        arguments.suite, arguments.tier, arguments.seed, arguments.op, arguments.name, arguments.profile,
        arguments.extension, arguments.kind, arguments.level, arguments.tosa_version, arguments.vector_bytes,
    )  # fmt: skip
    if arguments.list:
        for recipe in recipes(options):
            print(recipe.name)
        return 0
    counts = list(write_suite(arguments.out, options, arguments.jobs or available_cores()))
    positive, negative = sum(row[0] for row in counts), sum(row[1] for row in counts)
    if not positive + negative:
        raise InputError("the filters leave no test")
    seconds = time.perf_counter() - start
    print(printable(f"wrote {positive + negative} tests ({negative} negative) to {arguments.out} in {seconds:.1f} s"))
    return 0
