"""Datasets that compute an item from its index, so that a large product costs nothing until it is read."""

import itertools
import math
import operator
from bisect import bisect_right
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from tosakit.errors import InputError

Item = TypeVar("Item")
Other = TypeVar("Other")


class Dataset(Sequence[Item], Generic[Item]):
    """A sequence of named tuples with the fields `names` or, after `map`, of anything. `*` and `+` combine two."""

    def __init__(self, size: int, item: Callable[[int], Item], names: Sequence[str] = ()) -> None:
        self.size, self.names, self._item = size, tuple(names), item

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | Dataset[Item]":
        if isinstance(index, slice):
            chosen = range(self.size)[index]
            return Dataset(len(chosen), lambda i: self._item(chosen[i]), self.names)
        if not -self.size <= operator.index(index) < self.size:
            raise IndexError(f"index {index} is outside a dataset of {self.size}")
        return self._item(operator.index(index) % self.size)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, range(self.size))

    def __mul__(self, other: "Dataset[Any]") -> "Dataset[Any]":
        return product(self, other)

    def __add__(self, other: "Dataset[Item]") -> "Dataset[Item]":
        return concat(self, other)

    def __repr__(self) -> str:
        return f"Dataset({self.size} items{' of ' * bool(self.names)}{', '.join(self.names)})"

    def map(self, function: Callable[[Item], Other]) -> "Dataset[Other]":
        return Dataset(self.size, lambda i: function(self._item(i)))


def _rows(size: int, names: Sequence[str], fields: Callable[[int], Iterable[Any]]) -> Dataset[Any]:
    try:
        row: Any = namedtuple("Row", names)  # type: ignore[misc]
    except ValueError as error:
        raise InputError(f"a dataset's names must be distinct identifiers: {error}") from None
    return Dataset(size, lambda i: row._make(fields(i)), names)


def _joined_names(parts: Sequence[Dataset[Any]]) -> list[str]:
    if not parts or not all(part.names for part in parts):
        raise InputError("expected datasets with names; give a mapped dataset one with values(name, dataset)")
    return [name for part in parts for name in part.names]


def values(name: str, items: Iterable[Any]) -> Dataset[Any]:
    """One named list. A sequence, such as a range or a dataset, is not copied."""
    listed = items if isinstance(items, Sequence) else list(items)
    return _rows(len(listed), [name], lambda i: [listed[i]])


def product(*parts: Dataset[Any]) -> Dataset[Any]:
    """Every combination; the last part varies fastest."""
    steps = [math.prod(later.size for later in parts[i + 1 :]) for i in range(len(parts))]

    def fields(index: int) -> Iterable[Any]:
        return itertools.chain.from_iterable(part[index // step % part.size] for part, step in zip(parts, steps))

    return _rows(math.prod(part.size for part in parts), _joined_names(parts), fields)


def zipped(*parts: Dataset[Any]) -> Dataset[Any]:
    """The parts side by side, as long as the shortest."""
    names = _joined_names(parts)
    return _rows(min(part.size for part in parts), names, lambda i: (field for part in parts for field in part[i]))


def concat(*parts: Dataset[Item]) -> Dataset[Item]:
    """One part after another. All must have the same names."""
    if len({part.names for part in parts}) != 1:
        raise InputError(f"expected datasets with the same names; found {[list(part.names) for part in parts]}")
    starts = list(itertools.accumulate((part.size for part in parts), initial=0))

    def item(index: int) -> Item:
        which = bisect_right(starts, index) - 1
        return parts[which][index - starts[which]]

    return Dataset(starts[-1], item, parts[0].names)
