"""Tensor data as graph files hold it: little-endian, without gaps, and with any block scales at the end."""

import math

import numpy as np

from tosakit.numerics import blocks
from tosakit.numerics.dtypes import FP8UE8M0, I4, I48, Array, DType, Shape

Bytes = bytes | memoryview


def unpack(data: Bytes, dtype: DType, shape: Shape) -> Array:
    """The stored array, as a view of `data` where the layouts agree. Bytes past the shape's size are ignored."""
    if dtype.fills_storage:
        return np.ndarray(shape, dtype.storage, data)
    count = math.prod(shape)
    if dtype.element:
        scales = unpack(data[dtype.element.byte_size(count) :], FP8UE8M0, blocks.scale_shape(shape))
        return blocks.joined(unpack(data, dtype.element, shape), scales)
    if dtype.is_float:
        return _regrouped(np.frombuffer(data, np.uint8, dtype.byte_size(count)), 8, dtype.bits)[:count].reshape(shape)
    if dtype is I4:
        pairs = np.frombuffer(data, np.int8, dtype.byte_size(count))
        return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).reshape(-1)[:count].reshape(shape)
    if dtype is I48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = np.frombuffer(data, np.uint8, 6 * count).reshape(count, 6)
        return (wide.view(np.int64) >> 16).reshape(shape)
    return (np.frombuffer(data, np.uint8, count) != 0).reshape(shape)


def pack(stored: Array, dtype: DType) -> bytes:
    if dtype.element:
        elements, scales = blocks.split(stored)
        return pack(elements, dtype.element) + scales.tobytes()
    if dtype.is_float and dtype.bits < 8:
        return _regrouped(stored.reshape(-1), dtype.bits, 8)[: dtype.byte_size(stored.size)].tobytes()
    if dtype is I4:
        nibbles = np.append(stored, np.zeros(stored.size % 2, np.int8)).view(np.uint8) & 0xF
        return (nibbles[0::2] | nibbles[1::2] << 4).tobytes()
    if dtype is I48:
        return stored.flatten().view(np.uint8).reshape(-1, 8)[:, :6].tobytes()
    return stored.tobytes()


def packed_shape(shape: Shape, dtype: DType) -> Shape:
    """That of a tensor in Arm's .npy files, which pack each row of fp4 or fp6 that fills whole bytes."""
    if not dtype.is_float or dtype.bits >= 8 or not shape or shape[-1] * dtype.bits % 8:
        return shape
    return *shape[:-1], shape[-1] * dtype.bits // 8


def _regrouped(codes: Array, old: int, new: int) -> Array:
    """A stream of bits, lowest first, held `new` to a byte instead of `old`."""
    bits = math.lcm(old, new)
    groups = np.append(codes, np.zeros(-len(codes) % (bits // old), np.uint8)).reshape(-1, bits // old)
    words: Array = np.zeros(len(groups), np.uint8 if bits == 8 else np.uint32)
    for index, column in enumerate(groups.T):
        words |= (column & (1 << old) - 1).astype(words.dtype) << index * old
    return np.stack([(words >> at & (1 << new) - 1).astype(np.uint8) for at in range(0, bits, new)], -1).reshape(-1)
