"""Resize cases whose shapes lie on both sides of a vector's width. Shapes are (W, H, C, N)."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tosakit import layers
from tosakit.datasets.combining import Dataset, concat, product, values
from tosakit.errors import InputError
from tosakit.graph import Graph
from tosakit.layers.resizing import exact_line
from tosakit.layers.tensor import one_of
from tosakit.numerics.dtypes import Array, Shape

Quantization = tuple[float, int]  # scale and offset

# (channels, batches, vector iterations)
TIERS = {
    "full": ((1, 1, 0), (1, 1, 1), (1, 1, 2), (3, 1, 0), (3, 1, 1), (3, 3, 0)),
    "precommit": ((3, 1, 1), (3, 3, 1)),
    "nightly": ((1, 1, 0), (1, 1, 1), (1, 1, 2), (3, 1, 0), (3, 3, 0)),
}
TYPES = {
    "fp32": "float32", "fp16": "float16", "u8": "uint8", "s16": "int16", "qasymm8": "uint8", "qasymm8_signed": "int8",
}  # fmt: skip
QUANTIZATIONS = ((0.5, -10),)


def vector_shapes(elements: int, iterations: int, channels: int = 1, batches: int = 1) -> Dataset[Any]:
    """The shapes about `iterations` vectors of `elements` each."""
    below, above = elements * iterations - 1, elements * iterations + 1
    if min(elements, channels, batches) < 1 or iterations < 0:
        raise InputError("expected at least 1 element, channel and batch, and 0 or more iterations")
    sizes = [(3, below), (3, above), (below, 3), (above, 3), (below, above), (above, below)]
    sizes = {0: [(3, 2), (2, 3)], 1: [(3, above), (above, 3)]}.get(iterations, sizes)
    return values("shape", [(*size, channels, batches) for size in sizes])


def scale_shapes(tier: str, elements: int) -> Dataset[Any]:
    one_of(tier, "tier", *TIERS)
    return concat(*(vector_shapes(elements, count, channels, batches) for channels, batches, count in TIERS[tier]))


def scale_dataset(
    tier: str, dtype: str = "fp32", align_corners: bool = False, vector_bytes: int = 64,
    quantizations: Iterable[Quantization] = QUANTIZATIONS,
) -> Dataset[Any]:  # fmt: skip
    """The parameters for one type. Only the quantized types have the field `quantization`."""
    one_of(dtype, "type", *TYPES)
    return product(
        scale_shapes(tier, vector_bytes // np.dtype(TYPES[dtype]).itemsize),
        *[values("quantization", quantizations)] * dtype.startswith("q"),
        values("layout", ["NCHW", "NHWC"]),
        values("interpolation", ["nearest", "bilinear"]),
        values("border", ["undefined", "constant", "replicate"]),
        values("sampling", ["top_left"] if align_corners else ["center", "top_left"]),
        values("align_corners", [align_corners]),
    )


@dataclass(frozen=True)
class ScaleCase:
    """One resize. What is random about it depends only on its name and `seed`."""

    name: str
    dtype: str
    seed: int
    shape: Shape
    layout: str
    interpolation: str
    border: str
    sampling: str
    align_corners: bool
    quantization: Quantization | None = None

    def __str__(self) -> str:
        return self.name

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(self.name.encode()), purpose])

    @property
    def size(self) -> tuple[int, int]:
        """The output's height and width."""
        width, height = np.maximum(self._random(0).uniform(0.25, 3, 2) * self.shape[:2], 1).astype(int).tolist()
        return height, width

    @property
    def border_value(self) -> int:
        """From 0 to 255, which wraps for int8."""
        return int(self._random(1).integers(256, size=1).astype(TYPES[self.dtype])[0])

    @property
    def input_shape(self) -> Shape:
        width, height, channels, batches = self.shape
        return (batches, channels, height, width) if self.layout == "NCHW" else (batches, height, width, channels)

    def inputs(self) -> dict[str, Array]:
        dtype, random = np.dtype(TYPES[self.dtype]), self._random(2)
        if dtype.kind == "f":
            return {"input": random.uniform(-5, 5, self.input_shape).astype(dtype)}
        return {"input": random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, self.input_shape, dtype, True)}

    def graph(self) -> Graph:
        kind = TYPES[self.dtype] if self.quantization is None else layers.Quant(TYPES[self.dtype], *self.quantization)
        policy = self.interpolation, self.sampling, self.align_corners, self.layout, self.border, self.border_value
        inputs = {"input": (self.input_shape, kind)}
        return layers.build(lambda x: layers.resize(x, self.size, *policy), inputs, ["output"])

    def build(self) -> tuple[Graph, dict[str, Array]]:
        return self.graph(), self.inputs()

    def defined(self) -> Array:
        """False for the output pixels that touch an undefined border. It broadcasts to the output."""
        inside = []
        for size, count in zip(self.shape[1::-1], self.size):
            line = exact_line(size, count, False, self.sampling == "center", self.align_corners)
            touches = (line.numerators < 0) | (line.numerators > (size - 1) * line.n)
            inside.append(~(touches & (self.border == "undefined" and self.interpolation == "bilinear")))
        mask = np.logical_and.outer(*inside)
        return mask if self.layout == "NCHW" else mask[..., None]


def scale_cases(
    tier: str = "full", types: Iterable[str] = tuple(TYPES), vector_bytes: int = 64,
    quantizations: Iterable[Quantization] = QUANTIZATIONS, seed: int = 0,
) -> Dataset[ScaleCase]:  # fmt: skip
    """For each type, the plain cases and then those with aligned corners."""
    quantizations, types = list(quantizations), [types] if isinstance(types, str) else types

    def cases(dtype: str, aligned: bool) -> Dataset[ScaleCase]:
        rows = scale_dataset(tier, dtype, aligned, vector_bytes, quantizations)
        shapes = list(scale_shapes(tier, vector_bytes // np.dtype(TYPES[dtype]).itemsize))

        def case(index: int) -> ScaleCase:
            row, number = rows[index], index * len(shapes) // len(rows)
            repeat = shapes[:number].count(shapes[number])  # narrow vectors give some shapes twice
            words = ["scale", dtype, "x".join(map(str, row.shape)) + f"n{repeat}" * bool(repeat)]
            words += ["s{}z{}".format(*row.quantization)] if dtype.startswith("q") else []
            words += [row.layout.lower(), row.interpolation, row.border, "aligned" if aligned else row.sampling]
            return ScaleCase("_".join(words).replace(".", "p").replace("-", "m"), dtype, seed, **row._asdict())

        return Dataset(len(rows), case)

    return concat(*(cases(dtype, aligned) for dtype in types for aligned in (False, True)))
