"""tosakit verify"""

import json
from argparse import Namespace

from tosakit.cli import CANNOT
from tosakit.conformance.cases import Case
from tosakit.formats.files import inside
from tosakit.formats.testdir import read_test_tensor


def main(arguments: Namespace) -> int:
    case = Case(arguments.test, arguments.level)
    case.model()  # an invalid graph is the first thing to say, as it has no results
    results = {name: read_test_tensor(inside(arguments.results, file), name) for name, file in case.description.outputs}
    verdicts = case.judge(results, arguments.tolerance)
    if arguments.json:
        print(json.dumps({"compliant": all(verdicts), "tensors": [verdict.fields() for verdict in verdicts]}, indent=2))
    else:
        print(*verdicts, sep="\n")
        if not all(verdict.judged for verdict in verdicts):
            print("Give a bound with --tolerance, or judge each operator with `tosakit diff`.")
    return 0 if all(verdicts) else 2 if any(verdict.judged and not verdict for verdict in verdicts) else CANNOT
