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
from tosakit.runtime.engines import available_cores
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.fusion import fused_values
from tosakit.runtime.stepwise import Recheck

_PIECE = 1 << 14  # elements
_WORTH_A_KERNEL = 1 << 18  # bytes of weights to pack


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
        threads = threads or available_cores()
        planner = _Planner(routine, constant, Arithmetic(precise), target, threads)
        planner.plan(wanted)
        self.inputs = [_opened(view) for view in planner.inputs]
        self.results = [_opened(planner.stored(value)) for value in wanted]
        self.parts: list[Segment | _NumpyStep] = []
        steps: list[list[Job]] = []
        jobs = planner.jobs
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
                self.parts += _in_pieces(item.op, list(map(_opened, item.operands)), list(map(_opened, item.results)))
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


def _in_pieces(op: Operator, operands: list[Array], results: list[Array]) -> list[_NumpyStep]:
    """Elementwise work that NumPy must do is cut up, so that its temporaries stay in the cache."""
    size = results[0].size if op.elementwise and op.traceable else 0
    if size <= _PIECE or not all(x.size in (1, size) and x.flags.c_contiguous for x in operands + results):
        return [_NumpyStep(op, operands, results)]

    def cut(arrays: list[Array], start: int) -> list[Array]:
        return [x.reshape(-1)[start : start + _PIECE] if x.size > 1 else x.reshape(-1) for x in arrays]

    return [_NumpyStep(op, cut(operands, start), cut(results, start)) for start in range(0, size, _PIECE)]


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
        self.threads, self.jobs = threads, Jobs(self.target, threads)
        self.inputs = [self._allocate(value) for value in routine.inputs]
        self.held: dict[Value, Values] = dict(zip(routine.inputs, self.inputs))  # views, and folded constants
        self.items: list[_Traced | _NumpyStep] = []
        self.uses: list[list[Buffer]] = [[view.buffer for view in self.inputs]]
        self.fused: dict[Value, Operator] = {}  # each with its writer
        self.unread: Counter[Value] = Counter()  # the reads of each folded constant that are still to be planned
        self.untraceable: set[Operator] = set()

    def plan(self, wanted: list[Value]) -> None:
        varying = set(self.routine.inputs)
        steps, folded = [], set()
        for op in self.routine.steps:
            if not op.pure or not varying.isdisjoint(op.operands):
                varying.update(op.outputs)
                steps.append(op)
            else:
                folded.add(op)
        self.fused = fused_values(steps, wanted)
        if made := {value for op in folded for value in op.outputs}:
            reads = [*wanted, *(value for op in self.routine.steps for value in op.operands)]
            self.unread.update(filter(made.__contains__, reads))
        for op in self.routine.steps:
            if op in folded:
                with _rechecking():
                    results = run_operator(op, self.arith, list(map(self.stored, op.operands)), self.threads)
                self.held.update(zip(op.outputs, results))
                self._release(op)
            elif not op.outputs or op.outputs[0] not in self.fused:
                self._schedule(op)
        for value in wanted:  # NumPy would be slow to copy out a result whose rows are scattered
            if type(view := self.stored(value)) is View and view.shape and view.strides[-1] != view.dtype.itemsize:
                self._make_dense(value)
        self._use([self.stored(value) for value in wanted])
        memory.place(self.uses)

    def stored(self, value: Value) -> Values:
        return self.held[value] if value in self.held else self.constant(value)

    def _release(self, op: Operator) -> None:
        """Forget folded constants that nothing else reads: weights are not kept beside their packed form."""
        for value in op.operands:
            if value in self.unread:
                self.unread[value] -= 1
                if not self.unread[value]:
                    del self.held[value]

    def _allocate(self, value: Value) -> View:
        return View.empty(value.shape, self.arith.held(value.dtype).storage)

    def _use(self, stored: Sequence[Values]) -> None:
        self.uses.append([view.buffer for view in stored if type(view) is View])

    def _add(self, item: _Traced | _NumpyStep, touched: Sequence[Values]) -> None:
        self.items.append(item)
        self._use(touched)

    def _make_dense(self, value: Value) -> None:
        if not (source := self.held[value]).is_dense:
            dense = self.held[value] = self._allocate(value)
            dense.buffer.bounds = source.buffer.bounds
            self._add(_Traced([], [copy(dense, source)]), [dense, source])

    def _schedule(self, op: Operator) -> None:
        """Add the step that stores the results of `op`."""
        if op.is_view:
            if isinstance(op, Reshape):
                self._make_dense(op.operands[0])
            self.held[op.outputs[0]] = op.run(self.arith, [self.held[op.operands[0]]])[0]
            return
        while op.pure and op not in self.untraceable:
            if self._trace(op):
                return
        operands, results = [self.stored(value) for value in op.operands], list(map(self._allocate, op.outputs))
        self.held.update(zip(op.outputs, results))
        self._add(_NumpyStep(op, operands, results), operands + results)

    def _copy_now(self, destination: View, source: View) -> None:
        if destination.buffer.nbytes < _WORTH_A_KERNEL:
            destination.numpy()[...] = source.numpy()
        else:
            job = self.jobs.assignment(copy(destination, source))
            Segment(self.target, self.threads, [[job]]).run([aligned(0)] * self.threads)

    def _gather(self, op: Operator, group: dict[Operator, None]) -> None:
        """Add an operator to a group, after all that is fused into it."""
        for value in op.operands:
            if value in self.fused and self.fused[value] not in group:
                self._gather(self.fused[value], group)
        group[op] = None

    def _trace(self, root: Operator) -> bool:
        """Add one kernel for `root` and all that is fused into it; or else split off what cannot be traced."""
        group: dict[Operator, None] = {}
        self._gather(root, group)
        tracer, held, constant = Tracer(self.target, self.arith.precise), self.held, self.constant
        symbols: dict[Value, Values] = {}
        touched = []
        for op in group:
            operands = [symbols[v] if v in symbols else held[v] if v in held else constant(v) for v in op.operands]
            if type(operands[0]) is np.ndarray and op.macs:  # only the weights vary
                operands[0] = View.of(np.ascontiguousarray(operands[0]))
            touched += operands
            try:
                (symbols[op.outputs[0]],) = op.run(tracer, operands)
            except Untraceable:
                self.untraceable.add(op)
                writers = [self.fused.pop(value, None) for value in op.operands + op.outputs]
                for writer in group:
                    if writer in writers:
                        self._schedule(writer)
                return False
        for destination, source in tracer.constant_copies:
            self._copy_now(destination, source)
        (value,) = root.outputs
        result = symbols[value]
        view = self.held[value] = self._allocate(value)
        if isinstance(result, Assembly):
            places = [(select(view), source) for select, source in result.pieces]
            assignments = [copy(place, source) for place, source in places if 0 not in place.shape]
        else:
            assignments = [tracer.assignment(view, result, value.dtype)]
        touched.append(view)
        for parts in tracer.preparations:
            touched += [part.destination for part in parts]
        self._add(_Traced(tracer.preparations, assignments, tracer.windowed), touched)
        for op in group if self.unread else ():
            if not op.elementwise:
                self._release(op)
        return True
