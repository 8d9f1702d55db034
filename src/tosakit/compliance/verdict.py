"""The outcome of judging one tensor."""

import math
from dataclasses import dataclass, field
from typing import Any

from tosakit.errors import printable
from tosakit.numerics.dtypes import Array, Shape


@dataclass(frozen=True)
class Element:
    """`ulps` is the error in units of the reference's last place; for integers, the difference."""

    index: Shape
    result: float
    reference: float
    low: float
    high: float
    ulps: float

    def __str__(self) -> str:
        numbers = self.result, self.reference, self.low, self.high
        result, reference, low, high = (f"{x:.9g}" if isinstance(x, float) else str(x) for x in numbers)
        text = f"{list(self.index)} is {result}, reference {reference}"
        if low != reference or high != reference:
            text += f", allowed {low} to {high}"
        is_float = isinstance(self.result, float)
        return f"{text} (off by {self.ulps:.3g}{' ULP' * is_float})" if math.isfinite(self.ulps) else text


@dataclass(frozen=True)
class Verdict:
    """True if compliant. `reason` is set where the tensor fails as a whole. `used` is a share of the allowance."""

    name: str
    mode: str
    elements: int
    failures: int = 0
    used: float = 0.0
    worst: Element | None = None
    reason: str = ""
    judged: bool = True  # otherwise there is no rule to judge by, and `reason` has the statistics
    wrong: Array | None = field(default=None, repr=False, compare=False)  # flat indices of the failing elements

    @property
    def compliant(self) -> bool:
        return not self.failures and not self.reason

    def __bool__(self) -> bool:
        return self.compliant

    @property
    def detail(self) -> str:
        if self.compliant:
            return f"{self.elements} elements" + (f", {self.used:.0%} of the allowance used" if self.used else "")
        parts = [f"{self.failures} of {self.elements} elements fail"] * bool(self.failures) + [self.reason]
        return "; ".join(filter(None, [*parts, f"worst: {self.worst}" if self.worst else ""]))

    def __str__(self) -> str:
        outcome = f"{'' if self else 'NOT '}compliant ({self.mode})" if self.judged else "not judged"
        return printable(f"{self.name}: {outcome}: {self.detail}")

    def fields(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        names = "name", "mode", "compliant", "judged", "elements", "failures", "used", "reason"
        worst = self.worst and {key: json_number(value) for key, value in vars(self.worst).items()}
        return {name: json_number(getattr(self, name)) for name in names} | {"worst": worst}


def json_number(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
