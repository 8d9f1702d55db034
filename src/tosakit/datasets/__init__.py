"""Lazy datasets for tests, and the scale (resize) dataset of Arm's Compute Library."""

from tosakit.datasets.combining import Dataset, concat, product, values, zipped
from tosakit.datasets.scale import TIERS, TYPES, ScaleCase, scale_cases, scale_dataset, scale_shapes, vector_shapes

__all__ = [
    "TIERS", "TYPES", "Dataset", "ScaleCase", "concat", "product", "scale_cases", "scale_dataset", "scale_shapes",
    "values", "vector_shapes", "zipped",
]  # fmt: skip
