"""FlatBuffers to and from plain documents (dicts and lists), driven by a schema, with every read bounds-checked."""

import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tosakit.errors import FormatError

Document = dict[str, Any]

_TOO_SHARED = "its parts refer to one another far more often than its size allows"
_U16 = struct.Struct("<H").unpack_from


class Scalar(NamedTuple):
    code: str  # as in `struct`
    default: Any = 0
    names: Sequence[str] = ()  # an enumeration's; a number past them is read as it is


class Vector(NamedTuple):
    element: "Type"


class Union(NamedTuple):
    """Takes two slots, `<field>_type` and `<field>`. Member 0 is NONE."""

    names: Sequence[str]
    tables: Sequence["Table"]


Table = dict[str, "Type"]  # in slot order
Type = Scalar | Vector | Union | Table | type[str] | type[bytes]


def slots(table: Table) -> list[tuple[str, Type]]:
    found: list[tuple[str, Type]] = []
    for name, kind in table.items():
        if isinstance(kind, Union):
            found.append((f"{name}_type", Scalar("B", 0, kind.names)))
        found.append((name, kind))
    return found


# How a field is read. Plain numbers in one loop are several times faster than a function for each kind.
_NUMBER, _NAMED, _STRING, _STRINGS, _BYTES, _NUMBERS, _TABLE, _TABLES, _UNION = range(9)
_SMALLEST_VIEW = 128  # bytes; a memoryview takes more room than a copy of less


class _Layout(NamedTuple):
    """The tables of one vtable: all their inline words in one unpacking, and (name, offset, how, detail) for each."""

    unpack: Callable[[bytes, int], tuple[Any, ...]]
    fields: list[tuple[str, int, int, Any]]


def _field(kind: Type) -> tuple[int, Any]:
    if isinstance(kind, Scalar):
        return (_NAMED, kind.names) if kind.names else (_NUMBER, None)
    if isinstance(kind, Vector):
        if isinstance(kind.element, Scalar):
            return _NUMBERS, (kind.element.code, struct.calcsize(kind.element.code))
        return (_STRINGS, None) if kind.element is str else (_TABLES, kind.element)
    if isinstance(kind, Union):
        return _UNION, dict(zip(kind.names[1:], kind.tables[1:]))
    return (_TABLE, kind) if isinstance(kind, dict) else (_STRING if kind is str else _BYTES, None)


_layouts: dict[tuple[int, bytes], tuple[Table, _Layout]] = {}  # holding the table keeps its id unique


def _layout(table: Table, vtable: bytes) -> _Layout:
    key = id(table), vtable
    if key not in _layouts:
        offsets = struct.unpack_from(f"<{len(vtable) // 2}H", vtable)
        code, end, fields = "<", 0, []
        for offset, (name, kind) in sorted((pair for pair in zip(offsets, slots(table)) if pair[0]), key=itemgetter(0)):
            if offset < end:
                raise ValueError("two fields of a table overlap")
            word = kind.code if isinstance(kind, Scalar) else "I"
            code, end = f"{code}{offset - end}x{word}", offset + struct.calcsize(word)
            fields.append((name, offset, *_field(kind)))
        if len(_layouts) > 4096:
            _layouts.clear()
        _layouts[key] = table, _Layout(struct.Struct(code).unpack_from, fields)
    return _layouts[key][1]


class _Reader:
    """Offsets and lengths are aligned 32-bit words, so they are read from one view."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.view = memoryview(data)
        self.words = self.view[: len(data) & -4].cast("I")
        self.layouts: dict[int, dict[int, _Layout]] = defaultdict(dict)  # by table and vtable
        self.strings: dict[int, str] = {}
        # Offsets may be shared, so a small file could unfold into a huge document. No honest one does.
        self.budget = 4 * len(data) + 4096

    def string(self, at: int) -> str:
        end = at + 4 + self.words[at >> 2]
        if self.data[end] or at & 3:
            raise ValueError("a string is misplaced or lacks its terminator")
        self.budget -= end - at
        if self.budget < 0:
            raise ValueError(_TOO_SHARED)
        text = self.strings[at] = sys.intern(self.data[at + 4 : end].decode("utf-8", "surrogateescape"))
        return text

    def tables(self, places: Iterable[int], table: Table) -> list[Document]:
        data, words, known, layouts = self.data, self.words, self.strings.get, self.layouts[id(table)]
        documents = []
        for at in places:
            vtable = (at - words[at >> 2]) & 0xFFFFFFFF
            if vtable not in layouts:
                end = vtable + min(_U16(data, vtable)[0], 4 + 4 * len(table))
                layouts[vtable] = _layout(table, data[vtable + 4 : end])
            unpack, fields = layouts[vtable]
            document: Document = {}
            unions: tuple[tuple[str, int, Any], ...] = ()
            for (name, offset, how, detail), word in zip(fields, unpack(data, at)):
                if how <= _NAMED:
                    document[name] = detail[word] if how and 0 <= word < len(detail) else word
                    continue
                target = at + offset + word
                if how == _STRING:
                    document[name] = known(target) or self.string(target)
                    continue
                if how == _UNION:
                    unions += ((name, target, detail),)
                    continue
                if target & 3:
                    raise ValueError("an offset is misaligned")
                if how == _TABLE:
                    (document[name],) = self.tables((target,), detail)
                    continue
                count, start = words[target >> 2], target + 4
                size = count if how == _BYTES else count * detail[1] if how == _NUMBERS else 4 * count
                if start + size > len(data):
                    raise IndexError
                if how == _BYTES:
                    document[name] = (data if size < _SMALLEST_VIEW else self.view)[start : start + size]
                    continue
                self.budget -= size
                if self.budget < 0:
                    raise ValueError(_TOO_SHARED)
                if how == _NUMBERS:
                    document[name] = self.view[start : start + size].cast(detail[0]).tolist()
                elif how == _TABLES:
                    document[name] = self.tables([at + words[at >> 2] for at in range(start, start + size, 4)], detail)
                else:
                    items = document[name] = []
                    for place in range(start, start + size, 4):
                        place += words[place >> 2]
                        items.append(known(place) or self.string(place))
            for name, target, members in unions:  # their types may lie after them
                if (member := members.get(document.get(name + "_type"))) is not None:
                    document[name] = self.tables((target,), member)[0] if member else {}
            documents.append(document)
        return documents


def read(data: bytes, root: Table) -> Document:
    """Large byte vectors come back as views of `data`; absent fields are left out."""
    try:
        reader = _Reader(data)
        return reader.tables([reader.words[0]], root)[0]
    except (struct.error, IndexError):
        raise FormatError(f"it refers to data past its end at byte {len(data)}; it is cut off or damaged") from None
    except ValueError as error:
        raise FormatError(f"it is damaged: {error}") from None


def write(document: Document, root: Table, identifier: bytes) -> bytes:
    import flatbuffers
    from flatbuffers import number_types as types

    builder = flatbuffers.Builder(1 << 16)
    flags = {"?": types.BoolFlags, "B": types.Uint8Flags, "b": types.Int8Flags, "i": types.Int32Flags}
    flags |= {"I": types.Uint32Flags, "Q": types.Uint64Flags}

    def raw_vector(data: bytes, count: int) -> int:
        builder.Prep(8, len(data))
        builder.head -= len(data)
        builder.Bytes[builder.head : builder.head + len(data)] = data
        builder.PrependUint32(count)
        return int(builder.Offset())

    def put(value: Any, kind: Type) -> int:
        if kind is str:
            return int(builder.CreateSharedString(value, errors="surrogateescape"))
        if kind is bytes:
            return raw_vector(value, len(value))
        if isinstance(kind, dict):
            return put_table(value, kind)
        assert isinstance(kind, Vector)
        if isinstance(kind.element, Scalar):
            return raw_vector(struct.pack(f"<{len(value)}{kind.element.code}", *value), len(value))
        offsets = [put(item, kind.element) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def put_table(values: Document, table: Table) -> int:
        present = []
        for slot, (name, kind) in enumerate(slots(table)):
            if name in values:
                if isinstance(kind, Union):
                    kind = kind.tables[kind.names.index(values[name + "_type"])]
                present.append((slot, kind, values[name] if isinstance(kind, Scalar) else put(values[name], kind)))
        builder.StartObject(len(slots(table)))
        for slot, kind, value in present:
            if isinstance(kind, Scalar):
                number = kind.names.index(value) if isinstance(value, str) else value
                builder.PrependSlot(flags[kind.code], slot, number, kind.default)
            else:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return int(builder.EndObject())

    try:
        builder.Finish(put_table(document, root), identifier)
    except (struct.error, TypeError, ValueError, flatbuffers.builder.BuilderSizeError) as error:
        raise FormatError(f"the graph does not fit the file format: {error}") from None
    return bytes(builder.Output())
