"""tosakit info"""

import json
import textwrap
from argparse import Namespace

from tosakit.cli import verdict
from tosakit.cli.common import Model, table
from tosakit.errors import Status
from tosakit.summary import summarize


def main(arguments: Namespace) -> int:
    facts = summarize(Model(arguments).graph)
    status = Status[facts["status"]]
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return status
    print(f"TOSA {facts['version']}")
    for kind in ("inputs", "outputs", "variables"):
        if facts[kind]:
            print(f"{kind}:", table([list(tensor.values()) for tensor in facts[kind]]), sep="\n")
    counts = ", ".join(f"{name}\N{NO-BREAK SPACE}{count}" for name, count in facts["operators"].items())
    print(f"operators: {sum(facts['operators'].values())}")
    print(textwrap.fill(counts, 100, initial_indent="  ", subsequent_indent="  ").replace("\N{NO-BREAK SPACE}", " "))
    if status:
        print(f"The graph is {verdict(status)}; `tosakit check` says why.")
        return status
    if not facts["dynamic"]:
        print(f"MACs: {facts['macs']:,}")
    print(f"weights: {facts['weight_bytes']:,} bytes")
    if facts["dynamic"]:
        print("MACs and peak memory depend on the dynamic dimensions (-1); fix them with --shape.")
    else:
        print(f"peak memory: {facts['peak_bytes']:,} bytes of live tensors")
    rows = []
    for feature in [*facts["profiles"], *facts["extensions"], f"level {facts['level']}"]:
        causes = list(facts["causes"].get(feature, {}).items())
        listed = [f"{op} ({names[0] if len(names) == 1 else len(names)})" for op, names in causes[:6]]
        rows.append((feature, ", ".join(listed + [f"and {len(causes) - 6} more"] * (len(causes) > 6))))
    print("needs:", table(rows), sep="\n")
    return 0
