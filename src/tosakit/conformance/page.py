"""The HTML report of a run of tests: a matrix of operators and types that opens onto each failure."""

from collections import Counter, defaultdict

from tosakit.conformance.runner import BAD, Result
from tosakit.markup import Html, page, table, tag
from tosakit.numerics.dtypes import DTYPES

_LOG_SHOWN = 2000  # characters, from the end
_OTHER = "other"


class Page:
    """It keeps only the results that are not passes."""

    def __init__(self) -> None:
        self.counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.notable: dict[tuple[str, str], list[Result]] = defaultdict(list)

    def add(self, result: Result) -> None:
        cell = result.operator, result.dtype or _OTHER
        self.counts[cell][result.outcome] += 1
        if result.outcome != "passed":
            self.notable[cell].append(result._replace(log=result.log[-_LOG_SHOWN:]))

    def render(self, title: str, summary: str) -> bytes:
        used = {dtype for _, dtype in self.counts}
        order = [dtype.name for dtype in DTYPES]
        columns = [name for name in order if name in used] + sorted(used - set(order))
        anchors = {cell: f"cell-{index}" for index, cell in enumerate(sorted(self.notable))}
        rows = [
            [operator, *(self._cell((operator, dtype), anchors) for dtype in columns)]
            for operator in sorted({operator for operator, _ in self.counts})
        ]
        legend = "Tests passed, of those run, by operator and the type of its first operand. "
        legend += "Red cells have failures and amber ones only expected failures; both lead to the verdicts."
        return page(
            f"tosakit test: {title}",
            tag("p", summary),
            tag("p", legend, class_="quiet"),
            table(["Operator", *columns], rows),
            [tag("h2", "Failures")] * bool(anchors),
            [self._section(cell, anchor) for cell, anchor in anchors.items()],
        )

    def _cell(self, cell: tuple[str, str], anchors: dict[tuple[str, str], str]) -> Html | str:
        if cell not in self.counts:
            return ""
        counts = self.counts[cell]
        text = f"{counts['passed']}/{counts.total()}"
        if cell not in anchors:
            return tag("span", text, class_="good")
        style = "bad" if any(counts[outcome] for outcome in BAD) else "unsure"
        return tag("a", text, href=f"#{anchors[cell]}", class_=style)

    def _section(self, cell: tuple[str, str], anchor: str) -> Html:
        results = sorted(self.notable[cell], key=lambda result: (result.outcome not in BAD, result.name))
        return tag("section", tag("h3", ", ".join(cell)), [_details(result) for result in results], id=anchor)


def _details(result: Result) -> Html:
    outcome = tag("span", result.outcome, class_="bad" if result.outcome in BAD else "unsure")
    log = [tag("details", tag("summary", "The end of its log", class_="quiet"), tag("pre", result.log))] * bool(
        result.log
    )
    opened = {"open": ""} if result.outcome in BAD else {}
    return tag("details", tag("summary", outcome, f" {result.name}"), tag("pre", result.message), log, **opened)
