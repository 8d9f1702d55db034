"""TFLite models to TOSA, with the bits of LiteRT's reference kernels."""

import contextlib

import numpy as np

from tosakit.errors import Unsupported
from tosakit.frontends.tflite import elementwise, model, network, stateful, structure
from tosakit.frontends.tflite.converter import Converter
from tosakit.frontends.tflite.rules import RULES, table
from tosakit.graph import Family, Graph
from tosakit.numerics.dtypes import Shape

__all__ = ["RULES", "convert", "elementwise", "network", "stateful", "structure", "table"]

_TRIAL_SIZES = (64, 512)


def convert(data: bytes) -> Graph:
    """The graph for the shapes in the file. If some are dynamic, its `family` gives the graph for any others."""
    subgraphs = model.read(data)
    inputs = subgraphs[0].inputs

    def member(shapes: list[Shape]) -> Graph:
        with np.errstate(all="ignore"):
            graph = Converter(subgraphs).convert(shapes)
        names = graph.main.inputs
        if any(-1 in info.signature for info in inputs):
            signatures = {name: info.signature for name, info in zip(names, inputs)}
            graph.family = Family(signatures, lambda chosen: member([chosen[name] for name in names]))
        return graph

    try:
        return member([info.shape + info.parts for info in inputs])
    except Unsupported:
        # Files write 1 for a dynamic height or length, which may be too small for the model's windows.
        for trial in _TRIAL_SIZES * any(-1 in info.signature[1:] for info in inputs):
            with contextlib.suppress(Unsupported):
                sizes = (enumerate(info.signature) for info in inputs)
                return member([tuple(n if n != -1 else trial if axis else 1 for axis, n in one) for one in sizes])
        raise
