"""Running a block one operator at a time with NumPy. This path defines the results and reports every failure."""

from collections.abc import Callable, Iterable, Sequence

from tosakit.checker import Program, Routine
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator

Step = Callable[[Operator, Arithmetic, Sequence[Array]], list[Array]]


class Recheck(Exception):
    """A compiled plan cannot vouch for its result, so the run must be repeated on this path."""


def last_uses(uses: Sequence[Iterable[Value]], kept: Iterable[Value]) -> list[list[Value]]:
    """For each step, given the values that it touches, those that no later step does."""
    seen = set(kept)
    released = []
    for values in reversed(uses):
        released.append([value for value in dict.fromkeys(values) if value not in seen])
        seen.update(released[-1])
    return released[::-1]


def peak_bytes(program: Program) -> int:
    """The most memory that tensors other than constants take at once, run in order with nothing fused."""
    peaks: dict[str, int] = {}

    def peak(region: str) -> int:
        if region not in peaks:
            routine = program.routines[region]
            live = most = sum(value.nbytes for value in routine.inputs)
            for op, released in zip(
                routine.steps, last_uses([op.operands + op.outputs for op in routine.steps], routine.outputs)
            ):
                live += sum(value.nbytes for value in op.outputs)
                most = max(most, live + max(map(peak, op.regions), default=0))
                live -= sum(value.nbytes for value in released if value not in program.constants)
            peaks[region] = most
        return peaks[region]

    return peak(program.graph.main.region) + sum(value.nbytes for value in program.graph.variables)


class Stepwise:
    def __init__(
        self, routine: Routine, wanted: list[Value], constant: Callable[[Value], Array], run: Step = Operator.run
    ) -> None:
        self.step = run
        self.inputs = routine.inputs
        self.wanted = wanted
        self.constant = constant
        self.steps = routine.steps
        several = len(self.steps) > 1
        self.released = last_uses([op.operands + op.outputs for op in self.steps], wanted) if several else [[]]

    def run(self, arith: Arithmetic, inputs: Sequence[Array]) -> list[Array]:
        held = dict(zip(self.inputs, inputs))
        for op, released in zip(self.steps, self.released):
            operands = [held[value] if value in held else self.constant(value) for value in op.operands]
            held.update(zip(op.outputs, self.step(op, arith, operands)))
            for value in released:
                held.pop(value, None)
        return [held[value] if value in held else self.constant(value) for value in self.wanted]
