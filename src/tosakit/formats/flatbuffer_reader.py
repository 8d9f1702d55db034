"""Reading FlatBuffers into plain documents, with every read bounds-checked.

Tables are read one by one, or, from a long vector, a field at a time with NumPy.
"""

import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise, repeat
from operator import itemgetter, setitem
from typing import Any

import numpy as np

from tosakit.errors import FormatError
from tosakit.formats.flatbuffer import Document, Scalar, Table, Type, Union, Vector, slots
from tosakit.numerics.dtypes import Array

_MISALIGNED = "an offset is misaligned"
_UNFOLDS = "its parts refer to one another far more often than its size allows"
_FEWEST_IN_BULK = 40  # tables
_MOST_GATHERED = 1 << 22  # bytes of strings; each takes an index of 8
_SMALLEST_VIEW = 128  # bytes; a memoryview takes more room than a copy of less

# How a field is read. Plain numbers in one loop are several times faster than a function for each kind.
_NUMBER, _STRING, _TABLE, _UNION, _BYTES, _NUMBERS, _STRINGS, _TABLES = range(8)

# The tables of one vtable: all their inline words in one unpacking, and for each field its name, the index and offset
# of its word, the size of its items, how it is read, and what that needs.
_Layout = tuple[Callable[[bytes, int], tuple[Any, ...]], list[tuple[str, int, int, int, int, Any]]]


class _Layouts(dict[bytes, _Layout]):
    """Those that one kind of table has been seen with, by the offsets in the vtable."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __missing__(self, vtable: bytes) -> _Layout:
        offsets = struct.unpack_from(f"<{len(vtable) // 2}H", vtable)
        present = [pair for pair in zip(offsets, slots(self.table)) if pair[0]]
        words: dict[str, int] = {}
        code, end = "<", 0
        for offset, (name, kind) in sorted(present, key=itemgetter(0)):
            if offset < end:
                raise ValueError("two fields of a table overlap")
            word = kind.code if isinstance(kind, Scalar) else "I"
            code, end, words[name] = f"{code}{offset - end}x{word}", offset + struct.calcsize(word), len(words)
        if len(self) > 256:
            self.clear()
        fields = [(name, words[name], offset, _item_size(kind), *_field(kind)) for offset, (name, kind) in present]
        layout = self[vtable] = struct.Struct(code).unpack_from, fields
        return layout


_all_layouts: dict[int, _Layouts] = {}  # by the id of the schema's table, which they keep unique by holding it


def _layouts(table: Table) -> _Layouts:
    if id(table) not in _all_layouts:
        _all_layouts[id(table)] = _Layouts(table)
    return _all_layouts[id(table)]


def _field(kind: Type) -> tuple[int, Any]:
    if isinstance(kind, Scalar):
        return _NUMBER, dict(enumerate(kind.names))
    if isinstance(kind, Vector):
        if isinstance(kind.element, Scalar):
            return _NUMBERS, kind.element.code
        return (_TABLES, _layouts(kind.element)) if isinstance(kind.element, dict) else (_STRINGS, None)
    if isinstance(kind, Union):
        return _UNION, dict(zip(kind.names[1:], map(_layouts, kind.tables[1:])))
    return (_TABLE, _layouts(kind)) if isinstance(kind, dict) else (_STRING if kind is str else _BYTES, None)


def _vtable(data: bytes, start: int) -> bytes:
    return data[start + 4 : start + (254 if data[start + 1] else data[start])]  # no schema has more slots


class _Reader:
    """Offsets and lengths are aligned 32-bit words, so they are read from one view."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.view = memoryview(data)
        self.words = self.view[: len(data) & -4].cast("I")
        self.strings: dict[int, str] = {}
        # Offsets may be shared, so a small file could unfold into a huge document. No honest one does.
        self.budget = 4 * len(data) + 4096

    def spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError(_UNFOLDS)

    def string(self, at: int) -> str:
        end = at + 4 + self.words[at >> 2]
        if self.data[end] or at & 3:
            raise ValueError("a string is misplaced or lacks its terminator")
        self.spend(end - at)
        text = self.strings[at] = sys.intern(self.data[at + 4 : end].decode("utf-8", "surrogateescape"))
        return text

    def table(self, at: int, layouts: _Layouts) -> Document:
        if at & 3 or self.budget < 0:
            raise ValueError(_MISALIGNED if at & 3 else _UNFOLDS)
        data, words, known = self.data, self.words, self.strings
        unpack, fields = layouts[_vtable(data, (at - words[at >> 2]) & 0xFFFFFFFF)]
        inline = unpack(data, at)
        document: Document = {}
        for name, index, offset, size, how, detail in fields:
            if how == _NUMBER:
                document[name] = detail.get(inline[index], inline[index]) if detail else inline[index]
            elif (target := at + offset + inline[index]) & 3:
                raise ValueError(_MISALIGNED)
            elif how == _STRING:
                document[name] = known.get(target) or self.string(target)
            elif how == _TABLE:
                document[name] = self.table(target, detail)
            elif how == _UNION:
                if (member := detail.get(document.get(name + "_type"))) is not None:
                    document[name] = self.table(target, member) if member.table else {}
            elif not (count := words[target >> 2]):
                document[name] = b"" if how == _BYTES else []
            elif (end := target + 4 + count * size) > len(data):
                raise IndexError
            elif how == _BYTES:
                document[name] = (data if count < _SMALLEST_VIEW else self.view)[target + 4 : end]
            else:
                self.budget -= end - target
                if how == _NUMBERS:
                    document[name] = self.view[target + 4 : end].cast(detail).tolist()
                elif how == _STRINGS:
                    texts = document[name] = []
                    while (target := target + 4) < end:
                        place = target + words[target >> 2]
                        texts.append(known.get(place) or self.string(place))
                elif count < _FEWEST_IN_BULK:
                    tables = document[name] = []
                    while (target := target + 4) < end:
                        tables.append(self.table(target + words[target >> 2], detail))
                else:
                    document[name] = _Bulk(self).values(np.arange(target + 4, end, 4), detail.table)
        return document


class _Bulk:
    """Reads many tables of one kind together. Its methods take an array of places in the file."""

    def __init__(self, reader: _Reader) -> None:
        self.reader, self.data = reader, reader.data

    def numbers(self, code: str, places: Array) -> Array:
        at_every_byte: Array = np.ndarray(len(self.data) + 1 - struct.calcsize(code), "<" + code, self.data, strides=1)
        return at_every_byte[places]

    def tables(self, places: Array, table: Table) -> list[Document]:
        layouts = _layouts(table)
        if len(places) < _FEWEST_IN_BULK:
            return [self.reader.table(place, layouts) for place in places.tolist()]
        documents: list[Document] = [{} for _ in range(len(places))]
        vtables = (places - self.numbers("I", places)) & 0xFFFFFFFF
        distinct = sorted(set(vtables.tolist()))
        found = [{field[0]: field[2] for field in layouts[_vtable(self.data, start)][1]} for start in distinct]
        kinds = np.searchsorted(distinct, vtables)
        for name, kind in slots(table):
            if not any(offset_by_layout := [layout.get(name, 0) for layout in found]):
                continue
            offsets = np.array(offset_by_layout)[kinds]
            (present,) = offsets.nonzero()
            owners = documents if len(present) == len(documents) else [documents[i] for i in present.tolist()]
            if isinstance(kind, Union):
                self.unions(owners, (places + offsets)[present], name, kind)
            else:
                _assign(owners, name, self.values((places + offsets)[present], kind))
        return documents

    def unions(self, owners: list[Document], places: Array, name: str, union: Union) -> None:
        indices, tag = defaultdict(list), name + "_type"
        for index, owner in enumerate(owners):
            indices[owner.get(tag)].append(index)
        targets = self.followed(places)
        for member, table in zip(union.names[1:], union.tables[1:]):
            if chosen := indices.get(member):
                documents = self.tables(targets[chosen], table) if table else [{} for _ in chosen]
                _assign(map(owners.__getitem__, chosen), name, documents)

    def followed(self, places: Array) -> Array:
        targets = places + self.numbers("I", places)
        if np.count_nonzero(targets & 3):
            raise ValueError(_MISALIGNED)
        return targets

    def values(self, places: Array, kind: Type) -> list[Any]:
        if isinstance(kind, Scalar):
            numbers = self.numbers(kind.code, places).tolist()
            return list(map(dict(enumerate(kind.names)).get, numbers, numbers)) if kind.names else numbers
        places = self.followed(places)
        if isinstance(kind, dict):
            return self.tables(places, kind)
        size, counts = _item_size(kind), self.numbers("I", places).astype(np.int64)
        data, starts, ends = self.data, places + 4, places + 4 + size * counts
        if ends.max(initial=0) > len(data):
            raise IndexError
        if isinstance(kind, Vector):
            self.reader.spend(size * int(counts.sum()))
            items, edges = _items(starts, counts, size)
            values = self.values(items, kind.element)
            return [values[first:last] for first, last in pairwise([0, *edges.tolist()])]
        if kind is bytes:
            spans = zip(starts.tolist(), ends.tolist())
            return [(data if end - start < _SMALLEST_VIEW else self.reader.view)[start:end] for start, end in spans]
        if self.numbers("B", ends).any():
            raise ValueError("a string lacks its terminator")
        if not counts.any():
            return [""] * len(counts)
        # Decode them as one text, unless that leaves too little of the budget or one holds a NUL.
        if (total := int(counts.sum())) < min(self.reader.budget - 2 * len(data), _MOST_GATHERED):
            self.reader.spend(total)
            joined = np.frombuffer(data, np.uint8).take(_items(starts, counts + 1, 1)[0]).tobytes()
            if len(texts := joined.decode("utf-8", "surrogateescape").split("\0")[:-1]) == len(counts):
                return list(map(sys.intern, texts))
        return [self.reader.strings.get(place) or self.reader.string(place) for place in places.tolist()]


def _assign(owners: Iterable[Document], name: str, values: Iterable[Any]) -> None:
    any(map(setitem, owners, repeat(name), values))


def _items(starts: Array, counts: Array, size: int) -> tuple[Array, Array]:
    """The places of the items of all these vectors, and where each vector ends among them."""
    ends = counts.cumsum()
    places = (starts - size * (ends - counts)).repeat(counts)
    places += np.arange(0, size * len(places), size)
    return places, ends


def _item_size(kind: Type) -> int:
    if not isinstance(kind, Vector):
        return 1
    return struct.calcsize(kind.element.code) if isinstance(kind.element, Scalar) else 4


def read(data: bytes, root: Table) -> Document:
    """Large byte vectors come back as views of `data`; absent fields are left out."""
    try:
        reader = _Reader(data)
        return reader.table(reader.words[0], _layouts(root))
    except (struct.error, IndexError):
        raise FormatError(f"it refers to data past its end at byte {len(data)}; it is cut off or damaged") from None
    except ValueError as error:
        raise FormatError(f"it is damaged: {error}") from None
