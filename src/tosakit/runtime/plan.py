"""The compiled path: folds constants, fuses operators into kernels, and lays out their memory, once for a block."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tosakit.checker import Routine
from tosakit.errors import RuleError
from tosakit.graph import Value
from tosakit.kernels.driver import Segment
from tosakit.kernels.jobs import Job, Jobs
from tosakit.kernels.targets import target_named
from tosakit.kernels.tracer import Assembly, Assignment, Tracer, Windowed, copy
from tosakit.kernels.views import Buffer, Untraceable, View, aligned
from tosakit.numerics.arithmetic import Arithmetic, Values
from tosakit.numerics.dtypes import Array
from tosakit.ops import Operator
from tosakit.ops.layout import Reshape
from tosakit.runtime import memory
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.fusion import fused_values
from tosakit.runtime.stepwise import Recheck


class _Traced(NamedTuple):
    preparations: list[list[Assignment]]
    assignments: list[Assignment]
    windowed: Windowed | None = None


class _NumpyStep(NamedTuple):
    op: Operator
    operands: list[Values]
    results: list[Values]


class Plan:
    def __init__(
        self,
        routine: Routine,
        wanted: list[Value],
        constant: Callable[[Value], Array],
        precise: bool,
        threads: int,
        target: str,
    ) -> None:
        planner = _Planner(routine, constant, Arithmetic(precise), target, threads)
        planner.plan(wanted)
        self.inputs = [_opened(view) for view in planner.inputs]
        self.results = [_opened(planner.stored(value)) for value in wanted]
        self.parts: list[Segment | _NumpyStep] = []
        steps: list[list[Job]] = []
        jobs = Jobs(planner.target, threads)
        for item in [*planner.items, None]:
            if steps and not isinstance(item, _Traced):
                self.parts.append(Segment(planner.target, threads, steps))
                steps = []
            if isinstance(item, _Traced):
                for parts in item.preparations:
                    steps.append(list(map(jobs.assignment, parts)))
                if item.windowed:
                    steps.append(jobs.windowed(item.assignments[0], item.windowed))
                else:
                    steps.append(list(map(jobs.assignment, item.assignments)))
            elif item:
                self.parts.append(
                    _NumpyStep(item.op, list(map(_opened, item.operands)), list(map(_opened, item.results)))
                )
        scratch_bytes = max((part.scratch_bytes for part in self.parts if isinstance(part, Segment)), default=0)
        self.scratch = [aligned(scratch_bytes) for _ in range(threads)]

    def run(self, arith: Arithmetic, inputs: Sequence[Array]) -> list[Array]:
        """The results are valid until the next run."""
        for place, array in zip(self.inputs, inputs):
            place[...] = array
        for part in self.parts:
            if isinstance(part, Segment):
                if not part.run(self.scratch):
                    raise Recheck
            else:
                with _rechecking():
                    results = part.op.run(arith, part.operands)
                for place, array in zip(part.results, results):
                    place[...] = array
        return self.results


def _opened(stored: Values) -> Array:
    return stored.numpy() if isinstance(stored, View) else stored


@contextmanager
def _rechecking() -> Iterator[None]:
    try:
        yield
    except RuleError:
        raise Recheck from None  # a plan reorders work, so an earlier operator may fail too


class _Planner:
    def __init__(
        self, routine: Routine, constant: Callable[[Value], Array], arith: Arithmetic, target: str, threads: int
    ) -> None:
        self.routine, self.constant, self.arith, self.target = routine, constant, arith, target_named(target)
        self.threads = threads
        self.inputs = [self._allocate(value) for value in routine.inputs]
        self.held: dict[Value, Values] = dict(zip(routine.inputs, self.inputs))  # views, and folded constants
        self.items: list[_Traced | _NumpyStep] = []
        self.uses: list[list[Buffer]] = [[view.buffer for view in self.inputs]]
        self.writers = {value: op for op in routine.steps for value in op.outputs}
        self.order = {op: index for index, op in enumerate(routine.steps)}
        self.fused: set[Value] = set()
        self.untraceable: set[Operator] = set()

    def plan(self, wanted: list[Value]) -> None:
        varying = set(self.routine.inputs)
        steps = []
        for op in self.routine.steps:
            if not op.pure or not varying.isdisjoint(op.operands):
                varying.update(op.outputs)
                steps.append(op)
        self.fused = fused_values(steps, wanted)
        self.unread = Counter([*wanted, *(value for op in self.routine.steps for value in op.operands)])
        for op in self.routine.steps:
            if op.pure and varying.isdisjoint(op.operands):
                with _rechecking():
                    results = run_operator(op, self.arith, list(map(self.stored, op.operands)), self.threads)
                self.held.update(zip(op.outputs, results))
                self._release(op)
            elif self.fused.isdisjoint(op.outputs):
                self._schedule(op)
        self._use([self.stored(value) for value in wanted])
        memory.place(self.uses)

    def stored(self, value: Value) -> Values:
        return self.held[value] if value in self.held else self.constant(value)

    def _release(self, op: Operator) -> None:
        """Forget folded constants that nothing else reads: weights are not kept beside their packed form."""
        self.unread.subtract(op.operands)
        for value in op.operands:
            if not self.unread[value] and isinstance(self.held.get(value), np.ndarray):
                del self.held[value]

    def _allocate(self, value: Value) -> View:
        return View.empty(value.shape, self.arith.held(value.dtype).storage)

    def _use(self, stored: Sequence[Values]) -> None:
        self.uses.append([view.buffer for view in stored if isinstance(view, View)])

    def _add(self, item: _Traced | _NumpyStep, touched: Sequence[Values]) -> None:
        self.items.append(item)
        self._use(touched)

    def _schedule(self, op: Operator) -> None:
        """Add the step that stores the results of `op`."""
        if op.is_view:
            source = self.held[op.operands[0]]
            if isinstance(op, Reshape) and not source.is_dense:
                dense = self._allocate(op.operands[0])
                self._add(_Traced([], [copy(dense, source)]), [dense, source])
                source = self.held[op.operands[0]] = dense
            self.held[op.outputs[0]] = op.run(self.arith, [source])[0]
            return
        while op.pure and op not in self.untraceable:
            if self._trace(op):
                return
        operands, results = [self.stored(value) for value in op.operands], list(map(self._allocate, op.outputs))
        self.held.update(zip(op.outputs, results))
        self._add(_NumpyStep(op, operands, results), operands + results)

    def _group(self, root: Operator) -> list[Operator]:
        members, waiting = {root}, [root]
        while waiting:
            inner = {self.writers[value] for value in waiting.pop().operands if value in self.fused} - members
            members |= inner
            waiting += inner
        return sorted(members, key=self.order.__getitem__)

    def _trace(self, root: Operator) -> bool:
        """Add one kernel for `root` and all that is fused into it; or else split off what cannot be traced."""
        tracer, group = Tracer(self.target, self.arith.precise), self._group(root)
        symbols: dict[Value, Values] = {}
        touched = []
        for op in group:
            operands = [symbols[value] if value in symbols else self.stored(value) for value in op.operands]
            if op.macs and isinstance(operands[0], np.ndarray):  # only the weights vary
                operands[0] = View.of(np.ascontiguousarray(operands[0]))
            touched += operands
            try:
                (symbols[op.outputs[0]],) = op.run(tracer, operands)
            except Untraceable:
                self.untraceable.add(op)
                stored = [value for value in op.operands + op.outputs if value in self.fused]
                self.fused.difference_update(stored)
                for writer in sorted({self.writers[value] for value in stored}, key=self.order.__getitem__):
                    self._schedule(writer)
                return False
        (value,) = root.outputs
        result = symbols[value]
        view = self.held[value] = self._allocate(value)
        if isinstance(result, Assembly):
            places = [(select(view), source) for select, source in result.pieces]
            assignments = [copy(place, source) for place, source in places if 0 not in place.shape]
        else:
            assignments = [tracer.assignment(view, result, value.dtype)]
        touched += [view, *(part.destination for parts in tracer.preparations for part in parts)]
        self._add(_Traced(tracer.preparations, assignments, tracer.windowed), touched)
        for op in group:
            if not op.elementwise:
                self._release(op)
        return True
