"""tosakit convert"""

from argparse import Namespace

from tosakit.checker import analyse
from tosakit.cli.common import Model
from tosakit.errors import InputError, Status, raise_for
from tosakit.graph_files import save
from tosakit.target import LEVEL_NONE, Version


def main(arguments: Namespace) -> int:
    model = Model(arguments)
    graph = model.graph
    if arguments.output.resolve() in [source.resolve() for source in model.sources]:
        raise InputError(f"writing {arguments.output} would overwrite the input; choose another name")
    if arguments.tosa_version:
        graph.version = Version(1, 0) if arguments.tosa_version == "1.0" else Version(1, 1, draft=True)
        raise_for([finding for finding in analyse(graph, LEVEL_NONE).findings if finding.status is Status.ERROR])
    save(graph, arguments.output)
    print(f"TOSA {graph.version}, {sum(len(block.nodes) for block in graph.blocks)} operators -> {arguments.output}")
    return 0
