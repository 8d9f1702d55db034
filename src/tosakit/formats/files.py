"""Reading files with clear failures, and writing them whole or not at all."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tosakit import limits
from tosakit.errors import FormatError, InputError, TosaError
from tosakit.graph import Names
from tosakit.numerics.packing import Bytes

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode):  # such as /dev/zero, which never ends
                raise FormatError(f"cannot read {path}: it is a device")
            limits.enforce("file_bytes", status.st_size, f"the size of {path}")
            data = file.read()
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not data:
        raise FormatError(f"cannot read {path}: the file is empty")
    return data


class reading:
    """Name the file in whatever goes wrong with its contents."""

    def __init__(self, source: object) -> None:
        self.source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TosaError):
            raise type(error)(f"cannot read {self.source}: {error}") from None


def parse_json(data: bytes | str, strict: bool = True) -> Any:
    try:
        return json.loads(data, strict=strict)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON: {error}") from None


def write_files(contents: Mapping[Path, Iterable[Bytes]], keep: Iterable[Path] = ()) -> None:
    """Write every file or, on failure, none. Refuses to replace the files in `keep`."""
    kept = {path.resolve() for path in keep}
    for path in contents:
        if path.resolve() in kept:
            raise InputError(f"writing {path} would overwrite an input; choose another output folder")
        if path.is_dir():
            raise FormatError(f"cannot write {path}: it is a folder")
    drafts: dict[Path, Path] = {}
    try:
        for path, chunks in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{os.urandom(8).hex()}.part")
            with drafts[path].open("wb") as file:
                file.writelines(chunks)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def inside(folder: Path, name: str) -> Path:
    """The path of a file that a description names, which must not leave `folder`."""
    if "\0" in name or folder.resolve() not in (folder / name).resolve().parents:
        raise FormatError(f"the file name {name!r} leads outside {folder}")
    return folder / name


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A distinct, harmless file stem for each tensor name, even where the file system ignores case."""
    cleaned = {name: re.sub(r"[^\w.+=@,-]|^\.|^$", "_", name).encode()[:200].decode(errors="ignore") for name in names}
    taken = Names()
    stems = {}
    for name, stem in sorted(cleaned.items(), key=lambda item: item[0] != item[1]):  # clean names keep theirs
        stems[name] = stem + taken.fresh(stem.lower())[len(stem.lower()) :]
    return stems
