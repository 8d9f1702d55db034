"""The scale suite."""

from collections.abc import Iterator

from tosakit.conformance.generator.drafts import Recipe
from tosakit.conformance.generator.options import Options
from tosakit.errors import Unsupported


def recipes(options: Options) -> Iterator[Recipe]:
    raise Unsupported("the scale suite needs tosakit.datasets")
