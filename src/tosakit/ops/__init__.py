"""One class for each operator. `OPERATORS` maps the specification's names to them."""

from tosakit.ops import (  # noqa: F401  (defining a class registers it)
    activation,
    binary,
    block_scaled,
    comparison,
    control,
    conversion,
    convolution,
    data,
    fourier,
    image,
    layout,
    matmul,
    pooling,
    reduction,
    scatter_gather,
    shape,
    unary,
)
from tosakit.ops.base import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
