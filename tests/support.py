"""Comparisons that tests share."""

import os
from pathlib import Path

import numpy as np


def is_float(array):
    """True for ml_dtypes' types too."""
    return "float" in array.dtype.name


def assert_same_bits(actual, expected):
    """Arrays, or dicts of them, agree in type, shape and bits. All NaNs are alike; the two zeros are not.

    bf16 and fp8 must be ml_dtypes arrays, as `Interpreter.run` gives them, for their NaNs to be recognised.
    """
    __tracebackhide__ = True
    if isinstance(expected, dict):
        assert list(actual) == list(expected), f"the tensors are {list(actual)}; expected {list(expected)}"
        for name in expected:
            _compare(actual[name], expected[name], f"{name}: ")
    else:
        _compare(actual, expected, "")


def _compare(actual, expected, prefix):
    __tracebackhide__ = True
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype, f"{prefix}the type is {actual.dtype}; expected {expected.dtype}"
    assert actual.shape == expected.shape, f"{prefix}the shape is {actual.shape}; expected {expected.shape}"
    if actual.dtype.names:  # block-scaled
        for name in actual.dtype.names:
            _compare(actual[name], expected[name], f"{prefix}{name}s: ")
        return
    bits = f"u{actual.itemsize}"
    same = actual.view(bits) == expected.view(bits)
    if is_float(actual):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            same = same | (np.isnan(actual) & np.isnan(expected))
    if not same.all():
        first = tuple(int(i) for i in np.unravel_index(np.argmin(same), actual.shape))
        found, wanted = (f"{array[first]} ({int(array.view(bits)[first]):#x})" for array in (actual, expected))
        wrong = same.size - np.count_nonzero(same)
        raise AssertionError(f"{prefix}{wrong} of {same.size} differ; element {list(first)} is {found}, not {wanted}")


def model_folders(kind):
    """Parameters for the folders of one kind under TOSAKIT_MODELS. Without it, one that the `models` fixture skips."""
    root = os.environ.get("TOSAKIT_MODELS")
    return sorted(path.name for path in Path(root, kind).iterdir() if path.is_dir()) if root else ["none"]
