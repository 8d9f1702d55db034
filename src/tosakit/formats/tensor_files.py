"""Tensors in .npy, .npz and Arm's .json files, with the small floats stored as Arm's tools do."""

import io
import math
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from tosakit import limits
from tosakit.errors import FormatError
from tosakit.formats.files import parse_json, read_bytes, reading
from tosakit.numerics import blocks
from tosakit.numerics.conversion import as_array, to_stored
from tosakit.numerics.dtypes import BF16, DTYPES, FP8E4M3, FP8UE8M0, Array, DType
from tosakit.numerics.packing import Bytes, pack, packed_shape

_DESCRIPTORS = {BF16: "<V2", FP8E4M3: "<V1", FP8UE8M0: "<V1"}


def read_tensors(path: Path) -> dict[str, Array]:
    """The arrays of an .npz by name, or the one array of an .npy under the name ""."""
    data = read_bytes(path)
    with reading(path):
        if data.startswith(b"PK"):
            return _parse_archive(data)
        array = _parse_json(data) if path.suffix.lower() == ".json" else _parse_npy(data)
    if (array.itemsize == 1 or array.dtype == np.float64) and os.path.exists(scale_path(path)):
        elements = array.view(blocks.Elements)
        elements.scales = partial(read_tensor, scale_path(path))
        return {"": elements}
    return {"": array}


def scale_path(path: Path) -> Path:
    """Where the scales of a block-scaled tensor are."""
    return path.with_name(f"{path.stem}_scale{path.suffix}")


def read_tensor(path: Path, name: str = "") -> Array:
    arrays = read_tensors(path)
    if len(arrays) != 1 and name not in arrays:
        raise FormatError(f"cannot read {path}: expected an array named {name!r}; found {', '.join(arrays) or 'none'}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _parse_archive(data: bytes) -> dict[str, Array]:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.enforce("file_bytes", sum(entry.file_size for entry in archive.infolist()), "its unpacked size")
            return {name.removesuffix(".npy"): _parse_npy(archive.read(name)) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"the .npz archive is cut off or damaged: {error}") from None


def _parse_json(data: bytes) -> Array:
    fields = parse_json(data)
    if not isinstance(fields, dict) or not isinstance(fields.get("type"), str) or "data" not in fields:
        raise FormatError('expected an object with a NumPy type name under "type" and nested lists under "data"')
    name = fields["type"]
    values = as_array(fields["data"], '"data"')
    if small := [dtype for dtype in DTYPES if dtype.ml_name == name]:
        stored = to_stored(values.astype(np.float64) if values.dtype.kind in "iu" else values, small[0], '"data"')
        return stored.view(f"V{stored.itemsize}")
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", name) or values.dtype.kind not in "biuf":
        raise FormatError(f"expected numbers of a NumPy type such as int8; found {values.dtype.name} data of {name!r}")
    with np.errstate(all="ignore"):
        array = values.astype(name)
    if array.dtype.kind != "f" and not (array == values).all():
        raise FormatError(f'"data" has values that do not fit {name}')
    return array


def _parse_npy(data: bytes) -> Array:
    if not data.startswith(b"\x93NUMPY"):
        raise FormatError(f"expected a NumPy .npy or .npz file; found one that starts with {data[:12]!r}")
    stream = io.BytesIO(data)
    try:
        short_header = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if short_header else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except Exception as error:  # NumPy evaluates the header as a Python literal, which can fail in many ways
        if b"'<f1'" in data[:64]:  # how np.save spells ml_dtypes' float8_e5m2, though NumPy cannot read it
            return _parse_npy(data.replace(b"'<f1'", b"'<V1'", 1))
        raise FormatError(f"the .npy header is cut off or damaged: {error}") from None
    if dtype.hasobject:
        raise FormatError("expected numbers; found pickled Python objects, which tosakit never loads")
    needed, found = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if found != needed:
        cause = "it is cut off" if found < needed else "it has something appended"
        raise FormatError(f"expected {needed} bytes of data for {dtype} {list(shape)}; found {found}, so {cause}")
    try:
        return np.ndarray(shape, dtype, data, stream.tell(), order="F" if fortran else "C")
    except (ValueError, TypeError) as error:
        raise FormatError(f"the .npy header is damaged: {error}") from None


def npy_chunks(stored: Array, dtype: DType) -> list[Bytes]:
    """The contents of an .npy file for a tensor in stored form."""
    descriptor: object = np.lib.format.dtype_to_descr(stored.dtype)
    if stored.dtype == dtype.storage and not dtype.element:
        descriptor = _DESCRIPTORS.get(dtype, descriptor)
        if (shape := packed_shape(stored.shape, dtype)) != stored.shape:
            stored = np.frombuffer(pack(stored, dtype), np.uint8).reshape(shape)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descriptor, "fortran_order": False, "shape": stored.shape})
    return [header.getvalue(), np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data]


def npy_files(tensors: Mapping[Path, tuple[DType, Array]]) -> dict[Path, list[Bytes]]:
    """The files for stored tensors. Block scales get one of their own, unless another tensor has its name."""
    files: dict[Path, list[Bytes]] = {}
    taken = {str(path).lower() for path in tensors}
    for path, (dtype, stored) in tensors.items():
        if dtype.element and str(scale_path(path)).lower() not in taken:
            elements, scales = blocks.split(stored)
            files |= {path: npy_chunks(elements, dtype.element), scale_path(path): npy_chunks(scales, FP8UE8M0)}
        else:
            files[path] = npy_chunks(stored, dtype)
    return files
