"""Tensor data as graph files hold it: little-endian, int4 two to a byte, int48 in six bytes."""

import math

import numpy as np

from tosakit.numerics.dtypes import BOOL, I4, I48, Array, DType, Shape

Bytes = bytes | memoryview


def unpack(data: Bytes, dtype: DType, shape: Shape) -> Array:
    """The stored array, as a view of `data` where the layouts agree. Bytes past the shape's size are ignored."""
    if dtype is not I4 and dtype is not I48 and dtype is not BOOL:
        return np.ndarray(shape, dtype.storage, data)
    count = math.prod(shape)
    if dtype is I4:
        pairs = np.frombuffer(data, np.int8, dtype.byte_size(count))
        return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).reshape(-1)[:count].reshape(shape)
    if dtype is I48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = np.frombuffer(data, np.uint8, 6 * count).reshape(count, 6)
        return (wide.view(np.int64) >> 16).reshape(shape)
    return (np.frombuffer(data, np.uint8, count) != 0).reshape(shape)


def pack(stored: Array, dtype: DType) -> bytes:
    if dtype is I4:
        nibbles = np.append(stored, np.zeros(stored.size % 2, np.int8)).view(np.uint8) & 0xF
        return (nibbles[0::2] | nibbles[1::2] << 4).tobytes()
    if dtype is I48:
        return stored.flatten().view(np.uint8).reshape(-1, 8)[:, :6].tobytes()
    return stored.tobytes()
