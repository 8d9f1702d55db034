"""Writing graphs in Python. Each method checks its operator at once and infers the output."""

from tosakit.builder.core import Body, Ints, NanMode, Tensor, Type
from tosakit.builder.draft import DraftOperators

__all__ = ["Body", "Builder", "Ints", "NanMode", "Tensor", "Type"]


class Builder(DraftOperators):
    """Builds one graph. Levels are not applied here; `check` the result."""
