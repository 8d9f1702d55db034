"""FlatBuffers to and from plain documents (dicts and lists), driven by a schema, with every read bounds-checked."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tosakit.errors import FormatError

Document = dict[str, Any]

_U32 = struct.Struct("<I").unpack_from
_I32 = struct.Struct("<i").unpack_from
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


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.view = memoryview(data)
        self.layouts: dict[tuple[int, int], list[tuple[str, int, Callable[[int], Any] | None, Any]]] = {}
        self.strings: dict[int, str] = {}
        # Offsets may be shared, so a small file could unfold into a huge document. No honest one does.
        self.budget = 4 * len(data) + 4096

    def spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError("its parts refer to one another far more often than its size allows")

    def extent(self, at: int, item_size: int) -> tuple[int, int]:
        start = at + _U32(self.data, at)[0] + 4
        count = _U32(self.data, start - 4)[0]
        if start + count * item_size > len(self.data):
            raise IndexError
        return start, count

    def string(self, at: int) -> str:
        data = self.data
        at += _U32(data, at)[0]
        text = self.strings.get(at)
        if text is None:
            end = at + 4 + _U32(data, at)[0]
            if data[end]:
                raise ValueError("a string lacks its terminator")
            self.spend(end - at)
            text = self.strings[at] = data[at + 4 : end].decode(errors="surrogateescape")
        return text

    def blob(self, at: int) -> memoryview:
        start, count = self.extent(at, 1)
        return self.view[start : start + count]

    def reader(self, kind: Type) -> Callable[[int], Any]:
        data = self.data
        if isinstance(kind, Scalar):
            unpack, names = struct.Struct("<" + kind.code).unpack_from, dict(enumerate(kind.names))
            return (lambda at: names.get(n := unpack(data, at)[0], n)) if names else lambda at: unpack(data, at)[0]
        if isinstance(kind, dict):
            return lambda at: self.table(at, kind)
        if not isinstance(kind, Vector):
            return self.string if kind is str else self.blob
        element = kind.element
        code = element.code if isinstance(element, Scalar) else ""
        item, size = self.reader(element), struct.calcsize(code or "I")

        def vector(at: int) -> list[Any]:
            start, count = self.extent(at, size)
            self.spend(count * size)
            if code:
                return list(struct.unpack_from(f"<{count}{code}", data, start))
            return [item(position) for position in range(start, start + 4 * count, 4)]

        return vector

    def table(self, at: int, table: Table) -> Document:
        data = self.data
        at += _U32(data, at)[0]
        vtable = at - _I32(data, at)[0]
        layout = self.layouts.get((vtable, id(table)))
        if layout is None:
            if vtable < 0:
                raise IndexError
            offsets = struct.unpack_from(f"<{min(_U16(data, vtable)[0] // 2, 2 + len(slots(table)))}H", data, vtable)
            layout = self.layouts[vtable, id(table)] = [
                (name, offset, None if isinstance(kind, Union) else self.reader(kind), kind)
                for (name, kind), offset in zip(slots(table), offsets[2:])
                if offset
            ]
        document = {}
        for name, offset, read, kind in layout:
            if read:
                document[name] = read(at + offset)
            elif 0 < (member := self.member(at, vtable, name, table)) < len(kind.tables):
                document[name] = self.table(at + offset, kind.tables[member]) if kind.tables[member] else {}
        return document

    def member(self, at: int, vtable: int, name: str, table: Table) -> int:
        for field, offset, _, _ in self.layouts[vtable, id(table)]:
            if field == name + "_type":
                return self.data[at + offset]
        return 0


def read(data: bytes, root: Table) -> Document:
    """Byte vectors come back as views of `data`; absent fields are left out."""
    try:
        return _Reader(data).table(0, root)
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
