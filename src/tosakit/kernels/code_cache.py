"""Compiled kernels on disk, so that a new process need not compile them again. Nothing depends on it but speed."""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path


def _folder() -> Path | None:
    chosen = os.environ.get("TOSAKIT_CACHE")
    if chosen is not None:
        return Path(chosen).absolute() if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tosakit")


def name_of(*parts: str) -> str:
    """A name that changes with anything that the code depends on."""
    return "kernel_" + hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def cached(name: str, compile: Callable[[], bytes]) -> bytes:
    folder = _folder()
    if folder is None or not folder.is_absolute():
        return compile()
    with contextlib.suppress(OSError, zlib.error), (folder / name).open("rb") as file:
        # This is code that will be run, so it must be the user's own. zlib's checksum catches damage.
        if not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid():
            return zlib.decompress(file.read())
    code = compile()
    with contextlib.suppress(OSError):  # a half-written file fails the checksum, and is written again
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / name).write_bytes(zlib.compress(code, 1))
    return code
