"""Writing a suite to disk."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tosakit.compliance.folders import write_test
from tosakit.conformance.generator import Options, files_of, groups, recipes
from tosakit.conformance.pool import in_processes
from tosakit.errors import Unsupported


def _write_group(out: Path, options: Options, group: str) -> tuple[int, int]:
    counts = [0, 0]
    for recipe in recipes(options, group):
        write_test(files_of(recipe, options.seed, out / recipe.name))
        counts[recipe.negative] += 1
    return counts[0], counts[1]


def _died(group: str) -> tuple[int, int]:
    raise Unsupported(f"the process that made the tests of {group} died; the machine may be out of memory")


def write_suite(out: Path, options: Options, jobs: int = 1) -> Iterator[tuple[int, int]]:
    """For each operator as it is finished, the numbers of its positive and negative tests."""
    work, names = partial(_write_group, out, options), groups(options)
    return map(work, names) if min(jobs, len(names)) == 1 else in_processes(work, names, jobs, _died, batch=1)
