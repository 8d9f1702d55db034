"""The attributes of a parsed operation, as the node of its operator holds them."""

import re
from typing import Any

import numpy as np

from tosakit.errors import Unsupported
from tosakit.formats.mlir import spelling
from tosakit.formats.mlir.attributes import Other, Type
from tosakit.formats.mlir.constants import from_numbers
from tosakit.formats.mlir.operations import Operation
from tosakit.formats.mlir.scanner import Scanner, as_text
from tosakit.formats.upgrade.layout import ATTRIBUTE_NAMES
from tosakit.numerics.dtypes import I32, DType
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS, fields

_CHOICES = {theirs: ours for ours, theirs in spelling.CHOICES.items()}
_OLD = ATTRIBUTE_NAMES | {"out_shape", "quantization_info"}
_ZERO_POINT = re.compile(r"\b(\w+_zp)\s*=\s*(-?\d{1,20})")


def node_attributes(scanner: Scanner, op: Operation, name: str, dtype: DType | None) -> dict[str, Any]:
    """`dtype` is the first operand's. Attributes that TOSA had before 1.0 are kept for the upgrade."""
    given = {spelling.OLD_ATTRIBUTES.get(key, key): value for key, value in op.attributes.items()}
    quantization = given.get("quantization_info")
    if isinstance(quantization, Other):
        given |= {key: int(value) for key, value in _ZERO_POINT.findall(quantization.body)}
    elif isinstance(quantization, dict):
        given |= quantization
    if name == "NEGATE" and "input_zp" in given:
        given["input1_zp"] = given["input_zp"]
    found = {key: value for key, value in given.items() if key in _OLD}
    declared = OPERATORS[name].attribute_fields if name in OPERATORS else []
    for field in declared:
        if field.name in given:
            try:
                found[field.name] = _converted(field, given[field.name], dtype)
            except ValueError as error:
                scanner.refuse(op.at, f"attribute {field.name} of {op.name}: {error}")
        elif isinstance(field, fields.Int | fields.Element):
            old_name = field.name.replace("_val", "_fp" if dtype and dtype.is_float else "_int")
            if old_name not in given:
                scanner.refuse(op.at, f"expected {op.name} to have the attribute {field.name}")
        elif isinstance(field, fields.NanMode):
            found[field.name] = field.default
    for key in op.properties:
        if spelling.OLD_ATTRIBUTES.get(key, key) not in found:
            scanner.refuse(op.at, f"{op.name} has the attribute {key!r}, which tosakit does not know", Unsupported)
    return found


def _is_int32(value: Any) -> bool:
    return isinstance(value, int) and I32.min <= value <= I32.max


def _word(value: Any) -> str:
    """The member of an enumeration, however it is spelled."""
    text = as_text(value) if isinstance(value, bytes) else getattr(value, "body", getattr(value, "name", ""))
    return (re.findall(r"\w+", text) or [""])[-1]


def _converted(field: fields.Attribute[Any], value: Any, dtype: DType | None) -> Any:
    if isinstance(field, fields.BlockSize) and not isinstance(value, int):
        if not (size := re.fullmatch(r"BLOCK_SIZE_(\d{1,9})", _word(value))):
            raise ValueError("expected BLOCK_SIZE_32 or BLOCK_SIZE_1")
        return int(size[1])
    if isinstance(field, fields.Choice):
        if (word := _CHOICES.get(_word(value), _word(value))) not in field.choices:
            raise ValueError("expected " + " or ".join(spelling.CHOICES.get(name, name) for name in field.choices))
        return word
    if isinstance(field, fields.Element):
        if (
            not isinstance(value, int | float)
            or not dtype
            or dtype.element
            or (abs(value) > 2**64 and isinstance(value, int))
        ):
            raise ValueError("expected a number")
        return pack(from_numbers(np.array([value], object if isinstance(value, int) else float), dtype), dtype)
    if isinstance(field, fields.AccumulatorType):
        value, suits = getattr(value, "dtype", None), isinstance(value, Type) and value.dtype is not None
    elif isinstance(field, fields.Ints):
        suits = isinstance(value, list) and all(map(_is_int32, value))
    elif isinstance(field, fields.Int | fields.Flag):
        suits = _is_int32(value)
        value = bool(value) if isinstance(field, fields.Flag) else value
    else:
        suits = isinstance(value, bytes)
        value = as_text(value) if suits and isinstance(field, fields.Text) else value
    if not suits:
        raise ValueError(f"expected {field.described}{' in 32 bits' * isinstance(field, fields.Int | fields.Ints)}")
    return value
