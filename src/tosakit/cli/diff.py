"""tosakit diff"""

import json
from argparse import Namespace

from tosakit.cli import CANNOT
from tosakit.cli.common import Model, table
from tosakit.compliance.diagnosis import diff, reproducer
from tosakit.compliance.diff import Diff
from tosakit.compliance.dumps import read_mapping
from tosakit.compliance.folders import Files
from tosakit.errors import listing, printable
from tosakit.formats.files import write_files
from tosakit.runtime.interpreter import Interpreter

_MOST_ROWS, _MOST_DESCRIBED = 12, 12


def main(arguments: Namespace) -> int:
    model = Model(arguments)
    interpreter = Interpreter(model.graph, arguments.level)
    aliases = {}
    if test := model.test:
        aliases = {
            file.removesuffix(".npy"): name for name, file in test.inputs + test.outputs if name in interpreter.tensors
        }
        for name, array in test.variable_values(lambda name: not interpreter.variable(name).data):
            interpreter.set_variable(name, array)
    inputs = model.inputs(interpreter.inputs, arguments, required=False)
    mapping = read_mapping(arguments.map) if arguments.map else None
    result = diff(interpreter, arguments.dump, inputs, mapping=mapping, tolerance=arguments.tolerance, aliases=aliases)

    wrong = result.having("wrong")
    files: Files = reproducer(result, wrong[0], arguments.reproducer) if arguments.reproducer and wrong else {}
    if arguments.html:
        from tosakit.compliance.diff_page import diff_page

        files[arguments.html] = [diff_page(result, arguments.model.resolve().name)]
    dumped = arguments.dump.rglob("*.np[yz]") if files and arguments.dump.is_dir() else [arguments.dump]
    write_files(files, [*model.sources, *dumped, *[arguments.map] * bool(mapping)])
    if arguments.json:
        print(json.dumps(result.fields(), indent=2))
    else:
        _print(result, arguments.all)
        for kind, path in ("report", arguments.html), ("reproducer", wrong and arguments.reproducer):
            print(f"{kind} -> {path}\n" if path else "", end="")
    return 2 if wrong else 0 if result.compliant else CANNOT


def _print(result: Diff, everything: bool) -> None:
    """Every tensor that is wrong or unjudged, the one before it, and enough others to show the error's growth."""
    count = len(result.layers)
    notable = [n for n, layer in enumerate(result.layers) if layer.outcome == "wrong"][:_MOST_ROWS]
    notable += [n for n, layer in enumerate(result.layers) if layer.outcome == "unjudged"][:_MOST_ROWS]
    shown = {*notable, *(n - 1 for n in notable if n), *range(count - 1, -1, -1 if everything else -count // 6)}
    rows: list[tuple[object, ...]] = [("#", "tensor", "operator", "outcome", "accumulated error: RMS", "largest")]
    for number in sorted(shown):
        layer = result.layers[number]
        name = layer.name if everything or len(layer.name) <= 40 else "..." + layer.name[-37:]
        outcome = layer.outcome.upper() if layer.outcome == "wrong" else layer.outcome
        rows.append(
            (
                number + 1,
                name,
                layer.operator,
                outcome,
                f"{layer.accumulated.relative:.2g}",
                f"{layer.accumulated.largest:.3g}",
            )
        )
    print(table(rows, ""), end="\n\n")
    for layer in (result.having("wrong") + result.having("unjudged"))[:_MOST_DESCRIBED]:
        heading = f"{layer.name} ({layer.operator}) is {'wrong' if layer.outcome == 'wrong' else 'not judged'}"
        print(*map(printable, [heading, *layer.findings]), sep="\n  ")
    if result.unmatched:
        print(
            printable(
                f"These match no tensor: {listing(result.unmatched, len(result.unmatched) if everything else 20)}"
            )
        )
    print(printable(result.summary))
