"""Tensors as flat lists, and the table of operators."""

import itertools
from dataclasses import dataclass

OPERATORS = {}


def operator(*names):
    """Register `f(out, *inputs, **attributes)`, where `out` is the type of the first output."""

    def register(function):
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def positions(shape):
    return itertools.product(*map(range, shape))


@dataclass
class Tensor:
    """`slack` is None where the bits are fixed. Otherwise `values` are ideal, and each has an allowed error."""

    dtype: str
    shape: tuple
    values: list
    slack: list | None = None

    @classmethod
    def of(cls, dtype, shape, element):
        """The tensor whose value at each position is `element(*position)`."""
        return cls(dtype, tuple(shape), [element(*position) for position in positions(shape)])

    def at(self, *position):
        offset = 0
        for index, size in zip(position, self.shape, strict=True):
            assert 0 <= index < size
            offset = offset * size + index
        return self.values[offset]

    @property
    def only(self):
        (value,) = self.values
        return value


def each(dtype, function, *tensors):
    """Apply a scalar function, stretching dimensions of size 1."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]

    def read(tensor, position):
        return tensor.at(*(0 if size == 1 else index for index, size in zip(position, tensor.shape)))

    return Tensor.of(dtype, shape, lambda *position: function(*(read(tensor, position) for tensor in tensors)))


def replaced(items, axis, *new):
    return (*items[:axis], *new, *items[axis + 1 :])


def exact_quotient(a, b):
    assert a % b == 0
    return a // b
