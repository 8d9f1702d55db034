"""The chart of the model benchmark."""

import math

from tosakit.markup import tag


def bar_chart(ratios: dict[str, tuple[float, float]]) -> str:
    """For each model, how many times faster than Arm's model tosakit is, and LiteRT with XNNPACK or 0."""

    def across(ratio: float) -> int:
        return round(230 + 160 * math.log10(max(ratio, 1)))

    bottom = 20 * len(ratios) + 34
    shapes = [tag("rect", width=780, height=bottom + 24, fill="white")]
    title = "Interpreter.run: times faster than Arm's model (log scale). A black mark is LiteRT with XNNPACK."
    shapes.append(tag("text", title, x=8, y=16))
    for ratio in 1, 10, 100, 1000:
        shapes.append(tag("line", x1=across(ratio), x2=across(ratio), y1=28, y2=bottom, stroke="#ccc"))
        shapes.append(tag("text", f"{ratio}x", x=across(ratio), y=bottom + 14, text_anchor="middle"))
    for row, (name, (ours, limit)) in enumerate(sorted(ratios.items(), key=lambda item: -item[1][0])):
        y = 32 + 20 * row
        shapes.append(tag("text", name, x=222, y=y + 12, text_anchor="end"))
        shapes.append(tag("rect", x=230, y=y, width=across(ours) - 230, height=15, fill="#2f6fbf"))
        shapes.append(tag("text", f"{ours:.0f}x", x=236, y=y + 12, fill="white"))
        shapes += [tag("rect", x=across(limit) - 1, y=y - 1, width=3, height=17)] * bool(limit)
    size = {"width": 780, "height": bottom + 24, "font_family": "sans-serif", "font_size": 12}
    return tag("svg", shapes, xmlns="http://www.w3.org/2000/svg", **size) + "\n"
