"""TFLite models to TOSA, with the bits of LiteRT's reference kernels."""

import numpy as np

from tosakit.frontends.tflite import elementwise, model, network, stateful, structure
from tosakit.frontends.tflite.converter import Converter
from tosakit.frontends.tflite.rules import RULES, table
from tosakit.graph import Family, Graph
from tosakit.numerics.dtypes import Shape

__all__ = ["RULES", "convert", "elementwise", "network", "stateful", "structure", "table"]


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

    return member([info.shape + info.parts for info in inputs])
