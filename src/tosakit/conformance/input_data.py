"""The inputs of a test folder."""

from tosakit.formats.testdir import Description
from tosakit.numerics.dtypes import Array


def read_inputs(test: Description) -> dict[str, Array]:
    return {name: test.load_input(name) for name, _ in test.inputs}
