"""Schemas of FlatBuffers, and writing plain documents (dicts and lists) by them."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tosakit.errors import FormatError

Document = dict[str, Any]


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
