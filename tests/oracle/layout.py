"""Operators that only move elements."""

from oracle.numbers import require
from oracle.tensor import Tensor, operator, positions, replaced


@operator("CONCAT")
def concat(out, *parts, axis):
    sources = [(part, i) for part in parts for i in range(part.shape[axis])]

    def element(*position):
        part, i = sources[position[axis]]
        return part.at(*replaced(position, axis, i))

    return Tensor.of(out, replaced(parts[0].shape, axis, len(sources)), element)


@operator("PAD")
def pad(out, x, padding, filler):
    before, after = padding.values[::2], padding.values[1::2]

    def element(*position):
        source = [index - skipped for index, skipped in zip(position, before)]
        return x.at(*source) if all(index in range(size) for index, size in zip(source, x.shape)) else filler.only

    return Tensor.of(out, [sum(sizes) for sizes in zip(before, x.shape, after)], element)


@operator("RESHAPE")
def reshape(out, x, shape):
    return Tensor(out, tuple(shape.values), x.values)


@operator("REVERSE")
def reverse(out, x, axis):
    return Tensor.of(out, x.shape, lambda *p: x.at(*replaced(p, axis, x.shape[axis] - 1 - p[axis])))


@operator("SLICE")
def window(out, x, start, size):
    return Tensor.of(out, size.values, lambda *p: x.at(*(index + first for index, first in zip(p, start.values))))


@operator("TILE")
def tile(out, x, multiples):
    shape = [size * copies for size, copies in zip(x.shape, multiples.values)]
    return Tensor.of(out, shape, lambda *p: x.at(*(index % size for index, size in zip(p, x.shape))))


@operator("TRANSPOSE")
def transpose(out, x, perms):
    shape = [x.shape[axis] for axis in perms]
    return Tensor.of(out, shape, lambda *p: x.at(*(p[list(perms).index(axis)] for axis in range(len(shape)))))


@operator("GATHER")
def gather(out, values, indices):
    require(all(k in range(values.shape[1]) for k in indices.values), "index out of range")
    return Tensor.of(out, (*indices.shape, values.shape[2]), lambda n, w, c: values.at(n, indices.at(n, w), c))


@operator("SCATTER")
def scatter(out, values, indices, updates):
    require(all(k in range(values.shape[1]) for k in indices.values), "index out of range")
    writer = {(n, indices.at(n, w)): w for n, w in positions(indices.shape)}
    require(len(writer) == len(indices.values), "repeated index")
    return Tensor.of(
        out, values.shape, lambda n, k, c: updates.at(n, writer[n, k], c) if (n, k) in writer else values.at(n, k, c)
    )
