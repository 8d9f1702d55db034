"""Arm's verifier as an oracle. Its library is called directly, as starting `tosa_verify` for each case is slow."""

import ctypes
import json
from pathlib import Path
from typing import Any

import numpy as np

_TYPE_CODES = {
    "BF16": 0, "BOOL": 1, "FP16": 2, "FP32": 3, "INT16": 4, "INT32": 5, "INT48": 6, "INT4": 7, "INT8": 8, "FP8E4M3": 12,
    "FP8E5M2": 13, "INT64": 14,
}  # fmt: skip
_FP64 = 99


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_int32)),
        ("rank", ctypes.c_int32),
        ("type", ctypes.c_int),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


class ArmVerifier:
    def __init__(self, environment: Path) -> None:
        library = next(environment.glob("lib/*/site-packages/tosa_tools/*/libtosa_reference_verify_lib.so"))
        self.function = ctypes.CDLL(str(library)).tvf_verify_data
        self.function.restype = ctypes.c_bool

    def verify_data(self, ref: Any, bounds: Any, imp: Any, config: dict[str, Any], name: str) -> bool:
        code = _TYPE_CODES[config["tensors"][name]["data_type"]]
        arrays = [None if array is None else np.array(array, order="C") for array in (ref, bounds, imp)]

        def tensor(array: np.ndarray) -> Any:
            shape, kind = (ctypes.c_int32 * array.ndim)(*array.shape), _FP64 if array.dtype == np.float64 else code
            return ctypes.pointer(_Tensor(name.encode(), shape, array.ndim, kind, array.ctypes.data, array.nbytes))

        return self.function(
            *(None if array is None else tensor(array) for array in arrays), json.dumps(config).encode()
        )
