"""The JSON form of a flatbuffer, as `flatc` reads and writes it, to and from the same documents as the binary form."""

import json
import re
import struct
from typing import Any

from tosakit.errors import FormatError
from tosakit.formats.files import parse_json
from tosakit.formats.flatbuffer import Document, Scalar, Table, Type, Union, Vector, slots

# What flatc allows beyond JSON: comments, and names without quotes, which is how it writes keys by default.
_STRING_COMMENT_OR_NAME = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//.*|(?<![\w.])(?!true\b|false\b|null\b)([A-Za-z_]\w*+)')


def read(data: bytes, root: Table) -> Document:
    text = data.decode(json.detect_encoding(data), "replace")
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        value = parse_json(
            _STRING_COMMENT_OR_NAME.sub(lambda m: m[1] or (f'"{m[2]}"' if m[2] else ""), text), strict=False
        )
    return _checked(value, root, "$")


def _checked(value: Any, kind: Type, path: str) -> Any:
    if isinstance(kind, dict) and isinstance(value, dict):
        fields: Document = {}
        for name, field in slots(kind):
            if value.get(name) is None:
                continue
            if isinstance(field, Union):
                member = fields.get(f"{name}_type", "NONE")
                field = field.tables[field.names.index(member)] if member in field.names else {}
            fields[name] = _checked(value[name], field, f"{path}.{name}")
        if kind and (unknown := value.keys() - dict(slots(kind)).keys()):
            raise FormatError(f"{path} has the unknown field {min(unknown)!r}; expected {', '.join(kind)}")
        return fields
    if isinstance(kind, Vector) and isinstance(value, list):
        return [_checked(item, kind.element, f"{path}[{index}]") for index, item in enumerate(value)]
    try:
        if kind is bytes and isinstance(value, list):
            return bytes(value)
        if isinstance(kind, Scalar) and isinstance(value, int):
            (number,) = struct.unpack(kind.code, struct.pack(kind.code, value))
            return kind.names[number] if 0 <= number < len(kind.names) else number
    except (TypeError, ValueError, struct.error):
        raise FormatError(f"{path} is {value!r:.40}, which does not fit its field") from None
    if isinstance(value, str) and (kind is str or (isinstance(kind, Scalar) and value in kind.names)):
        return value
    expected = {dict: "an object", Vector: "a list", Scalar: "a number or a known name"}.get(type(kind))
    raise FormatError(f"{path} is {value!r:.40}; expected {expected or ('a string' if kind is str else 'bytes')}")


def write(document: Document) -> bytes:
    return "".join(_lines(document, "\n")).encode() + b"\n"


def _lines(value: Any, indent: str) -> list[str]:
    """Only tables and lists of tables span lines; a byte a line would multiply the size."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = [[f'"{name}": ', *_lines(item, inner)] for name, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        items = [_lines(item, inner) for item in value]
    else:
        return [json.dumps(list(value) if isinstance(value, bytes | memoryview) else value)]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    parts = [part for index, item in enumerate(items) for part in ("," * bool(index) + inner, *item)]
    return [opening, *parts, indent + closing]
