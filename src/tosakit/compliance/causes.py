"""Saying why a tensor is wrong: by a mistake that reproduces it, or else by where its errors lie."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from tosakit.compliance import mistakes
from tosakit.compliance.diff import Cause, Layer, distance
from tosakit.compliance.dumps import NCHW_FAULT
from tosakit.errors import RuleError
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Violation
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator
from tosakit.runtime.engines import numpy_cost
from tosakit.runtime.fragments import run_operator

_BUDGET = 3e9  # nanoseconds, roughly, for trying the mistakes on a stretch of several operators
_EXPLAINED = 0.2  # a float mistake is named if it leaves no more than this share of the error


def explain(layer: Layer) -> None:
    """Fill in the causes of a wrong layer or, failing that, its pattern."""
    if layer.verdict is not None and NCHW_FAULT in layer.verdict.reason:
        layer.causes = [Cause(mistakes.NCHW, "the output is laid out as NCHW", layer.name)]
    if layer.result is None or layer.expected is None or layer.local is None:
        return
    allowed = _EXPLAINED * _size(layer, layer.expected) if layer.value.dtype.is_float else 0
    matches: list[tuple[float, Cause]] = []
    with np.errstate(all="ignore"):
        for cause, run in _candidates(layer):
            if any(size == 0 and found.kind == cause.kind for size, found in matches):
                continue
            with suppress(RuleError, Violation):
                if (size := _size(layer, run())) <= allowed and size < np.inf:
                    matches.append((size, cause))
        best = min((size for size, _ in matches), default=0)
        layer.causes = list({cause.kind: cause for size, cause in matches[::-1] if size <= best}.values())[::-1]
        layer.pattern = "" if layer.causes else _pattern(layer, layer.result, layer.expected)


def _size(layer: Layer, other: Array) -> float:
    assert layer.result is not None
    return distance(other, layer.result, layer.value).relative


def _candidates(layer: Layer) -> Iterator[tuple[Cause, Callable[[], Array]]]:
    """Each mistake at one operator, latest first, and then at all that it applies to."""
    steps = layer.steps
    if not all(op.pure for op in steps) or (steps and layer.value is not steps[-1].outputs[0]):
        return
    spent = 0.0
    everywhere: dict[tuple[str, str], set[Operator]] = {}
    for index, op in reversed(list(enumerate(steps))):
        cost = numpy_cost(steps[index:], False)
        for variant in mistakes.variants(op, [layer.operands[value] for value in op.operands]):
            key = variant.kind, variant.detail
            everywhere.setdefault(key, set()).add(op)
            if op is steps[-1] or (spent := spent + cost) < _BUDGET:
                yield Cause(*key, f"{op.outputs[0].name} ({op.name})"), _replay(layer, {op}, key, variant.run)
    spent, cost = 0, numpy_cost(steps, False)
    for key, affected in sorted(everywhere.items(), key=lambda item: item[0][0] == mistakes.NCHW):
        if len(affected) > 1 and (spent := spent + cost) < 3 * _BUDGET:
            names = " and ".join(sorted({op.name for op in affected}))
            yield Cause(*key, f"every {names}"), _replay(layer, affected, key, None)


def _replay(
    layer: Layer, affected: set[Operator], key: tuple[str, str], only: Callable[[], Array] | None
) -> Callable[[], Array]:
    def run() -> Array:
        changed: dict[Value, Array] = {}
        for op in layer.steps:
            operands = [changed.get(value, layer.operands[value]) for value in op.operands]
            if op in affected:
                found = (each.run for each in mistakes.variants(op, operands) if each[:2] == key)
                changed[op.outputs[0]] = np.array((only or next(found))(), order="C")
            elif not changed.keys().isdisjoint(op.operands):
                changed.update(zip(op.outputs, run_operator(op, Arithmetic(), operands)))
        return changed[layer.value]

    return run


def wrong_elements(layer: Layer) -> Array:
    """Those that fail or, where the tensor fails as a whole, those that differ."""
    assert layer.result is not None and layer.expected is not None
    if layer.verdict is None or layer.verdict.wrong is None:
        bits = f"u{layer.result.itemsize}"
        return np.asarray(layer.result.view(bits) != layer.expected.view(bits))
    mask = np.zeros(layer.value.shape, bool)
    mask.flat[layer.verdict.wrong] = True
    return mask


def _pattern(layer: Layer, result: Array, expected: Array) -> str:
    wrong = wrong_elements(layer)
    found, right = (numbers(array[wrong], layer.value.dtype).astype(np.float64) for array in (result, expected))
    errors = found - right
    if len(errors) == 1:
        return "a single element"
    size = "by various amounts"
    if found.min() == found.max():
        size = f"all with the value {found[0]:g}"
    elif errors.min() == errors.max():
        size = f"all off by {errors[0]:+g}"
    elif layer.value.dtype.is_int and np.abs(errors).max() == 1:
        size = "all off by one"
    elif errors.min() > 0 or errors.max() < 0:
        size = f"all too {'high' if errors[0] > 0 else 'low'}"
    return f"the errors lie {_places(wrong)}, {size}"


def _places(wrong: Array) -> str:
    shape, count = wrong.shape, np.count_nonzero(wrong)
    hit = [np.flatnonzero(wrong.any(tuple(set(range(len(shape))) - {axis}))) for axis in range(len(shape))]
    names = ["batch", "row", "column", "channel"] if len(shape) == 4 else [f"axis-{n} index" for n in range(len(shape))]
    names[-1] = "channel" if len(shape) > 1 else "element"
    tail = wrong.size - int(wrong.argmax())
    if tail < 64 and 4 * tail <= wrong.size and len(hit[-1]) > 1:
        return f"in the last {tail} elements, the tail of a vector"
    if len(hit[-1]) == 1 < shape[-1]:
        return f"in one channel, {hit[-1][0]}"
    for width in 64, 32, 16, 8, 4:
        if shape[-1] > width and hit[-1][0] >= shape[-1] - shape[-1] % width:
            return f"in channels {hit[-1][0]} to {hit[-1][-1]}, the tail past the last whole vector of {width}"
    for depth in 1, 2, 3:
        rim = [slice(depth, -depth) if size > 2 * depth else slice(None) for size in shape[1:-1]]
        if len(shape) >= 4 and 3 * wrong[:, *rim].size > wrong.size and not wrong[:, *rim].any():
            return f"on the borders, {depth} deep"
    for name, size, places in zip(names, shape, hit):
        if 2 * (places[-1] - places[0] + 1) <= size and count >= 8:
            return f"in {name} {places[0]}" + f" to {places[-1]}" * (len(places) > 1)
    return f"throughout ({count / wrong.size:.2%} of the elements)"
