"""Matching a device's tensor files to a graph's tensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosakit.compliance.verifier import result_fault
from tosakit.errors import FormatError, InputError, listing
from tosakit.formats.files import PathLike, file_stems, parse_json, read_bytes, reading
from tosakit.formats.tensor_files import read_tensors, scale_path
from tosakit.graph import Value
from tosakit.numerics import floats
from tosakit.numerics.conversion import as_array, to_stored, unpacked
from tosakit.numerics.dtypes import Array
from tosakit.numerics.packing import unpack
from tosakit.runtime.inputs import accept

Given = Array | Path  # a path is a raw file
NCHW_FAULT = "it is in NCHW order"


class Dumped(NamedTuple):
    """A stored array, unless `fault` says why the tensor cannot be one."""

    array: Array | None
    fault: str = ""

    @classmethod
    def strict(cls, array: Array, value: Value) -> "Dumped":
        if value.dtype.element or value.dtype.bits < 8:  # these come in several forms
            return cls.lenient(array, value)
        fault = result_fault(array, value.dtype, value.shape, unsigned=True)
        return cls(None, fault) if fault else cls(array.astype(array.dtype.newbyteorder("=")).view(value.dtype.storage))

    @classmethod
    def lenient(cls, array: Array, value: Value) -> "Dumped":
        """Devices dump in many ways: flat, in a wider type, or unsigned where the source program is."""
        dtype, shape, fault = value.dtype, value.shape, ""
        if dtype.element:
            try:
                return cls(accept(array, value, "tensor"))
            except InputError as error:
                return cls(None, str(error))
        array = unpacked(array, dtype, shape)
        dims, wanted = ([size for size in sizes if size > 1] for sizes in (array.shape, shape))
        if dims != wanted and len(shape) >= 3 and array.shape == (shape[0], shape[-1], *shape[1:-1]):
            array, fault = np.moveaxis(array, 1, -1), f"the shape is {list(array.shape)}, so {NCHW_FAULT}"
        elif array.size != value.size or (dims != wanted and len(dims) > 1):
            return cls(None, f"the shape is {list(array.shape)}, not {list(shape)}")
        if dtype.is_float and array.dtype.kind == "f" and array.itemsize > dtype.storage.itemsize:
            with np.errstate(all="ignore"):  # a device may keep more precision than the graph declares
                array = floats.encode(floats.round_to(array.astype(np.float64), dtype), dtype)
        elif value.unsigned == "shifted" and array.dtype.kind == "u":
            array = array.astype(np.int64) + dtype.min
        try:
            unsigned = array.dtype.kind == "u" or value.unsigned == "bits"
            return cls(to_stored(array.reshape(shape), dtype, "it", unsigned=unsigned), fault)
        except InputError as error:
            return cls(None, str(error).partition(";")[0])


class Dump(NamedTuple):
    tensors: dict[Value, Dumped]
    unmatched: list[str]


def read_mapping(path: PathLike) -> dict[str, str]:
    data = read_bytes(path)
    with reading(path):
        mapping = parse_json(data)
        if not isinstance(mapping, dict) or not all(isinstance(name, str) for name in mapping.values()):
            raise FormatError('expected a JSON object such as {"layer_3.bin": "conv1"}')
    return mapping


def _entries(source: PathLike | Mapping[str, Any]) -> Iterator[tuple[str, list[str], Path | None, Any]]:
    """For each file or array: its label, the keys that it may go by, and its path or else its array."""
    if isinstance(source, Mapping):
        yield from ((key, [key], None, as_array(array, repr(key))) for key, array in source.items())
        return
    root = Path(source)
    if not root.exists():
        raise FormatError(f"cannot read {root}: there is no such file or folder")
    for path in sorted(path for path in root.rglob("*") if path.is_file()) if root.is_dir() else [root]:
        label, suffix = path.relative_to(root).as_posix() if root.is_dir() else path.name, path.suffix.lower()
        stem = label[: len(label) - len(suffix)]
        if suffix == ".npz":
            arrays = read_tensors(path)
            for key, array in arrays.items():
                yield f"{label}:{key}", [f"{label}:{key}", key, *[label, stem] * (len(arrays) == 1)], None, array
        elif not path.name.startswith("."):
            yield label, [label, stem] * (suffix in (".npy", ".bin", ".raw")), path, None


def read_dump(
    source: PathLike | Mapping[str, Any],
    tensors: Mapping[str, Value],
    aliases: Mapping[str, str],
    mapping: Mapping[str, str],
) -> tuple[dict[str, Given], list[str]]:
    """Arrays or raw files by tensor name, and the labels that match nothing. `aliases` are other names for files."""
    if not tensors.keys() >= set(mapping.values()) and tensors.keys() >= mapping.keys():
        mapping = {file: name for name, file in mapping.items()}
    if unknown := [name for name in mapping.values() if name not in tensors]:
        raise InputError(f"the mapping names {listing(unknown)}, but the graph has no such tensor")
    names = {
        **aliases,
        **{name: name for name in tensors},
        **{stem: name for name, stem in file_stems(tensors).items()},
    }
    exact = {name: name for name in tensors}
    given: dict[str, Given] = {}
    labels: dict[str, str] = {}
    unmatched = []
    for label, keys, path, array in _entries(source):
        tables = mapping, names if path else names | exact
        name = next((table[key] for table in tables for key in keys if key in table), None)
        if name is None:
            unmatched.append(label)
        elif labels.setdefault(name, label) != label:
            raise InputError(f"{labels[name]!r} and {label!r} both hold tensor {name!r}; remove one")
        else:
            given[name] = array if not path else read_tensors(path)[""] if path.suffix.lower() == ".npy" else path
    scales = {str(scale_path(Path(label))) for name, label in labels.items() if tensors[name].dtype.element}
    unmatched = [label for label in unmatched if label not in scales]
    if not given:
        found = f"found {listing(unmatched, 4)}"
        raise InputError(f"nothing in the dump names a tensor: {found}; expected names such as {listing(tensors, 4)}")
    return given, unmatched


def as_dumped(given: Given, value: Value) -> Dumped:
    if not isinstance(given, Path):
        return Dumped.lenient(given, value)
    data, storage = read_bytes(given), value.dtype.storage
    if len(data) == value.size * storage.itemsize and not value.dtype.element:
        array = np.frombuffer(data, f"u{storage.itemsize}" if value.unsigned else storage)
    elif len(data) == value.nbytes:
        array = unpack(data, value.dtype, value.shape)
    else:
        raise FormatError(f"cannot read {given}: expected {value.nbytes} bytes for {value}; found {len(data)}")
    return Dumped.lenient(array, value)
