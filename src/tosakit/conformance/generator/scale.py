"""The cases of the scale dataset as tests."""

from collections.abc import Iterator
from functools import partial

from tosakit.compliance.folders import derived_config
from tosakit.conformance.generator.drafts import Dice, Recipe, Test
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.programs import needs_of
from tosakit.datasets import ScaleCase, scale_cases
from tosakit.runtime.interpreter import Interpreter
from tosakit.target import Version


def recipes(options: Options) -> Iterator[Recipe]:
    for case in scale_cases(options.tier, vector_bytes=options.vector_bytes, seed=options.seed):
        yield Recipe(case.name, "RESIZE", needs_of(case.graph()), partial(_test, case, options.version))


def _test(case: ScaleCase, version: Version, _: Dice) -> Test:
    """Only RESIZE itself may be inexact. Its bound is the same for every element, so it holds wherever they move."""
    graph, inputs = case.build()
    graph.version = version
    model = Interpreter(graph, "none", threads=1)
    inputs = {value.name: inputs[value.name].view(value.dtype.storage) for value in model.inputs}
    config = {"mode": "EXACT"}
    for op in model.program.main.steps:
        if not op.accuracy.exact:
            operands = model.run_stored(inputs, [value.name for value in op.operands])
            config = derived_config(op, [operands[value.name][1] for value in op.operands])
    return Test(graph, inputs, dict.fromkeys(graph.main.outputs, config))
