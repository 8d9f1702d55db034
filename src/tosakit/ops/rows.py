"""Rows of the operators' type tables."""

from collections.abc import Iterable
from typing import NamedTuple

from tosakit.numerics.dtypes import BF16, BOOL, FP8E4M3, FP8E5M2, FP16, FP32, I4, I8, I16, I32, I48, I64, DType
from tosakit.target import EXTENSIONS, PRO_FP, PRO_INT, V1_0

INT = PRO_INT
FP = PRO_FP
ANY = f"{PRO_INT}|{PRO_FP}"
INT16 = "EXT-INT16"

FLOATS = (FP16, BF16, FP32)
FP8S = (FP8E4M3, FP8E5M2)
INTS = (I8, I16, I32)

_EXTENSION_OF = {
    I4: "EXT-INT4",
    I48: INT16,
    I64: "EXT-INT64",
    BF16: "EXT-BF16",
    FP8E4M3: "EXT-FP8E4M3",
    FP8E5M2: "EXT-FP8E5M2",
}


class Row(NamedTuple):
    """One legal combination of types. A device needs one of `profiles` and all of `extensions` to run it."""

    types: tuple[DType, ...]
    profiles: frozenset[str]
    extensions: frozenset[str]
    since: tuple[int, int]


def row(*types: DType, needs: str = "", since: tuple[int, int] = V1_0) -> Row:
    """A row that needs what its types imply, and whatever `needs` names: profiles (either will do) or an extension."""
    named = set(needs.replace("|", " ").split())
    extensions = {_EXTENSION_OF[dtype] for dtype in types if dtype in _EXTENSION_OF} | (named & EXTENSIONS.keys())
    profiles = named - extensions
    if not profiles:
        is_float = any(dtype.is_float for dtype in types)
        profiles = {FP} if is_float else {INT, FP} if set(types) <= {BOOL} else {INT}
    return Row(types, frozenset(profiles), frozenset(extensions), since)


def each(types: Iterable[DType], *rest: DType, needs: str = "", since: tuple[int, int] = V1_0) -> list[Row]:
    """A row for each of `types`, followed by `rest`."""
    return [row(dtype, *rest, needs=needs, since=since) for dtype in types]
