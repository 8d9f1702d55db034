"""A slow second opinion on every operator, one element at a time, in plain Python.

Nothing here imports tosakit or NumPy. A graph is read as plain data, and output shapes are worked out afresh.
"""

from oracle import conversion, dot_products, draft, elementwise, fourier, image, layout, reductions  # noqa: F401
from oracle.machine import Machine
from oracle.numbers import RequireFailed
from oracle.tensor import OPERATORS, Tensor

__all__ = ["OPERATORS", "Machine", "RequireFailed", "Tensor"]
