"""Rows of the operators' type tables."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tosakit.numerics import dtypes
from tosakit.numerics.dtypes import (
    BF16,
    BOOL,
    FP8E4M3,
    FP8E5M2,
    FP8UE8M0,
    FP16,
    FP32,
    I4,
    I8,
    I16,
    I32,
    I48,
    I64,
    DType,
)
from tosakit.target import EXTENSIONS, PRO_FP, PRO_INT, V1_0, V1_1

INT = PRO_INT
FP = PRO_FP
ANY = f"{PRO_INT}|{PRO_FP}"
INT16 = "EXT-INT16"

FLOATS = (FP16, BF16, FP32)
FP8S = (FP8E4M3, FP8E5M2)
INTS = (I8, I16, I32)
BLOCKS = tuple(dtypes.BLOCK_SCALED.values())
MX_ONLY = (dtypes.FP4E2M1, dtypes.FP6E2M3, dtypes.FP6E3M2, dtypes.MXINT8, FP8UE8M0)  # parts of MX tensors, and no more

_EXTENSION_OF = {
    I4: "EXT-INT4",
    I48: INT16,
    I64: "EXT-INT64",
    BF16: "EXT-BF16",
    FP8E4M3: "EXT-FP8E4M3",
    FP8E5M2: "EXT-FP8E5M2",
    FP8UE8M0: "EXT-MX-COMMON",
}
_MX_EXTENSION_OF = {dtype: "EXT-MX-" + dtype.name.upper().removeprefix("MX") for dtype in dtypes.MX_ELEMENTS}


class Row(NamedTuple):
    """One legal combination of types. A device needs one of `profiles` and all of `extensions` to run it."""

    types: tuple[DType, ...]
    profiles: frozenset[str]
    extensions: frozenset[str]
    since: tuple[int, int]


def row(*types: DType, needs: str = "", since: tuple[int, int] = V1_0) -> Row:
    """A row that needs what its types imply, and whatever `needs` names: profiles (either will do) or an extension."""
    profiles, extensions, first = _implied(frozenset(types), needs)
    return Row(types, profiles, extensions, max(since, first))


@cache
def _implied(types: frozenset[DType], needs: str) -> tuple[frozenset[str], frozenset[str], tuple[int, int]]:
    named = set(needs.replace("|", " ").split())
    extensions = named & EXTENSIONS.keys()
    for dtype in types:
        if dtype.element:
            extensions |= {_EXTENSION_OF[FP8UE8M0], _MX_EXTENSION_OF[dtype.element]}
        elif dtype in _MX_EXTENSION_OF and (FP8UE8M0 in types or dtype not in _EXTENSION_OF):
            extensions.add(_MX_EXTENSION_OF[dtype])
        elif dtype in _EXTENSION_OF:
            extensions.add(_EXTENSION_OF[dtype])
    profiles = named - extensions
    if not profiles:
        is_float = any(dtype.is_float for dtype in types)
        profiles = {FP} if is_float else {INT, FP} if types <= {BOOL} or I64 in types else {INT}
    return frozenset(profiles), frozenset(extensions), V1_0 if types.issubset(dtypes.TYPES_OF_1_0) else V1_1


def each(types: Iterable[DType], *rest: DType, needs: str = "", since: tuple[int, int] = V1_0) -> list[Row]:
    """A row for each of `types`, followed by `rest`."""
    return [row(dtype, *rest, needs=needs, since=since) for dtype in types]
