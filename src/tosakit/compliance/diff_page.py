"""The HTML report of a diff."""

import math

import numpy as np

from tosakit.compliance.causes import wrong_elements
from tosakit.compliance.diff import Diff, Layer
from tosakit.markup import Html, page, table, tag
from tosakit.numerics.conversion import numbers
from tosakit.numerics.dtypes import Array

_STYLES = {"identical": "good", "compliant": "good", "wrong": "bad", "unjudged": "unsure"}
_MOST_DRAWN = 20


def diff_page(result: Diff, title: str) -> bytes:
    wrong = result.having("wrong")
    anchors = {layer.name: f"wrong-{index}" for index, layer in enumerate(wrong[:_MOST_DRAWN])}
    rows = [
        (
            tag("a", layer.name, href=f"#{anchors[layer.name]}") if layer.name in anchors else layer.name,
            tag("span", layer.operator, style="white-space: nowrap"),
            tag("span", layer.outcome, class_=_STYLES[layer.outcome]),
            f"{layer.accumulated.relative:.2g}",
            layer.detail,
        )
        for layer in result.layers
    ]
    unmatched = [tag("h2", "Files that match no tensor"), tag("pre", "\n".join(result.unmatched))]
    return page(
        f"tosakit diff: {title}",
        tag("p", result.summary),
        tag("h2", "Error through the layers"),
        _error_chart(result.layers),
        [tag("h2", "Wrong tensors")] * bool(wrong),
        [_section(layer, anchors[layer.name]) for layer in wrong[:_MOST_DRAWN]],
        [tag("p", f"{len(wrong) - _MOST_DRAWN} more are in the list below.")] * (len(wrong) > _MOST_DRAWN),
        tag("h2", "Operators"),
        table(["Tensor", "Operator", "Outcome", "Accumulated", "Detail"], rows),
        unmatched * bool(result.unmatched),
    )


def _figure(caption: str, width: int, height: int, shapes: list[Html]) -> Html:
    picture = tag("svg", shapes, width=width, height=height, viewBox=f"0 0 {width} {height}", role="img")
    return tag("figure", picture, tag("figcaption", caption))


def _error_chart(layers: list[Layer]) -> Html:
    errors = [layer.accumulated.relative for layer in layers]
    powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [-1.0]
    low, high = math.floor(min(powers) - 0.01), math.ceil(max(powers) + 0.01)

    def height(error: float) -> float:
        return round(165 - 155 * (min(math.log10(error), high) - low) / (high - low), 1) if error else 190

    shapes = []
    for level in [0, *(10.0**power for power in range(low, high + 1, 1 + (high - low) // 8))]:
        y = height(level)
        shapes += [tag("line", x1=48, x2=1000, y1=y, y2=y), tag("text", f"{level:g}", x=42, y=y + 4, text_anchor="end")]
    points = [(round(55 + 935 * (n + 0.5) / len(layers), 1), height(error)) for n, error in enumerate(errors)]
    shapes.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in points), fill="none", stroke="#aab2bd"))
    for layer, (x, y) in sorted(zip(layers, points), key=lambda pair: pair[0].outcome == "wrong"):
        label = tag("title", f"{layer.name} ({layer.operator}): {layer.outcome}")
        radius = 6 if layer.outcome == "wrong" else 2
        shapes.append(tag("circle", label, cx=x, cy=y, r=radius, class_=_STYLES[layer.outcome]))
    caption = (
        "Relative RMS error against the pure reference, for each dumped tensor in order. Red is where errors arise."
    )
    return _figure(caption, 1000, 200, shapes)


def _section(layer: Layer, anchor: str) -> Html:
    figures = []
    if layer.result is not None and layer.expected is not None and (wrong := wrong_elements(layer)).any():
        found, right = (numbers(x[wrong], layer.value.dtype).astype(np.float64) for x in (layer.result, layer.expected))
        with np.errstate(all="ignore"):
            figures = [*_maps(wrong), _histogram(found - right, layer.value.dtype.is_float)]
    heading = tag("h3", f"{layer.name} ({layer.operator}), {layer.value}")
    return tag(
        "section", heading, tag("pre", "\n".join(layer.findings)), tag("div", figures, class_="figures"), id=anchor
    )


def _maps(wrong: Array) -> list[Html]:
    """By row and column where there are such, and by channel."""
    if wrong.ndim == 4 and wrong.shape[1] * wrong.shape[2] > 1:
        return [_map(wrong.mean((0, 3)), "by row and column"), _map(wrong.mean((0, 1, 2))[None], "by channel")]
    return [_map(wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1), "with the last axis across")]


def _map(shares: Array, how: str) -> Html:
    caption = f"Where it differs, {how} ({' x '.join(str(size) for size in shares.shape if size > 1) or 1})"
    for axis, size in enumerate(shares.shape):
        starts = np.unique(np.arange(48) * size // 48)
        shares = np.add.reduceat(shares, starts, axis, float) / np.expand_dims(np.diff(starts, append=size), 1 - axis)
    rows, columns = (np.arange(count + 1) * 200 // count for count in shares.shape)
    cells = [
        tag("rect", x=columns[x], y=rows[y], width=columns[x + 1] - columns[x], height=rows[y + 1] - rows[y],
            opacity=f"{0.2 + 0.8 * shares[y, x] / shares.max():.2f}")
        for y, x in np.argwhere(shares)
    ]  # fmt: skip
    background = tag("rect", width=200, height=200, fill="#f1f3f6")
    return _figure(caption, 200, 200, [background, tag("g", cells, class_="bad")])


def _histogram(errors: Array, is_float: bool) -> Html:
    finite = errors[np.isfinite(errors)]
    low, high = finite.min(initial=0 if is_float else -4), finite.max(initial=0 if is_float else 4)
    bins = 41 if is_float else int(min(high - low + 1, 41))
    margin = 0 if is_float and high > low else 0.5
    counts, edges = np.histogram(finite, bins, (low - margin, high + margin))
    shapes = [tag("line", x1=0, x2=360, y1=180, y2=180)]
    for index in np.flatnonzero(counts):
        size, x = max(160 * counts[index] / counts.max(), 1), index * 360 / bins
        label = tag("title", f"{counts[index]} from {edges[index]:.3g} to {edges[index + 1]:.3g}")
        shapes.append(
            tag(
                "rect",
                label,
                x=f"{x:.1f}",
                y=f"{180 - size:.1f}",
                width=f"{330 / bins:.1f}",
                height=f"{size:.1f}",
                class_="bad",
            )
        )
    shapes += [tag("text", f"{low:.3g}", x=0, y=195), tag("text", f"{high:.3g}", x=360, y=195, text_anchor="end")]
    shapes.append(tag("text", f"tallest bar: {counts.max()} elements", x=0, y=12))
    left_out = f"; {len(errors) - len(finite)} are not finite" * (len(finite) < len(errors))
    return _figure(f"Result minus reference, of the wrong elements{left_out}", 360, 200, shapes)
