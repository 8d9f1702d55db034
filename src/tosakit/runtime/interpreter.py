"""The interpreter: checks a graph once, then runs it as often as asked."""

import math
import os
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Protocol

import numpy as np

from tosakit import limits
from tosakit.checker import analyse
from tosakit.dynamic import require_static, with_family
from tosakit.errors import InputError, Unsupported, listing, raise_for
from tosakit.graph import Names, NoCollections, Value, specialize
from tosakit.graph_files import Source, load
from tosakit.numerics.conversion import is_stored, widen
from tosakit.numerics.dtypes import SHAPE, Array, Shape, public
from tosakit.ops.control import Machine
from tosakit.runtime.dots import CompiledDots
from tosakit.runtime.engines import numpy_cost, pays
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.inputs import Inputs, accept, by_position, read_as_unsigned, shape_of
from tosakit.runtime.stepwise import Recheck, Stepwise, peak_bytes
from tosakit.target import level_named

Engine = Literal["auto", "numpy", "compiled"]

_MOST_SHAPES = 32  # of a dynamic model, whose plans are kept
_TINY = 1024  # bytes of tensors, for which even weighing the engines takes a noticeable part of a run

_forks = 0


def _after_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Runner(Protocol):
    def run(self, arith: Any, inputs: Sequence[Array]) -> list[Array]: ...


class Interpreter:
    """Runs one graph, and keeps its variables between runs.

    `engine` is "numpy", "compiled", or "auto" to compile when that pays; all give the same bits.
    `threads` defaults to the cores available. `precise` computes floats in fp64.
    """

    def __init__(
        self,
        graph: Source,
        level: str = "8k",
        *,
        precise: bool = False,
        engine: Engine = "auto",
        threads: int | None = None,
        target: str = "native",
    ) -> None:
        if engine not in ("auto", "numpy", "compiled"):
            raise InputError(f"unknown engine {engine!r}; expected 'auto', 'numpy' or 'compiled'")
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; expected at least 1")
        with NoCollections():
            self.graph = load(graph)
            self.program = analyse(self.graph, level_named(level))
        raise_for(self.program.findings)
        main = self.program.main
        self.inputs, self.outputs = main.inputs, main.outputs
        if self.program.open:
            with_family(self.graph)
            if not any(-1 in value.shape for value in self.inputs):
                require_static(self.program)
        self.level, self.precise, self.engine, self.target = level, precise, engine, target
        self._members: dict[tuple[Shape, ...], Interpreter] = {}
        self.threads = threads or 0  # for all the cores
        self._runners: dict[tuple[str, tuple[Value, ...]], Runner] = {}
        self._costs: dict[str, int] = {}
        self._runs = dict.fromkeys(self.program.routines, 0)
        self._locks: dict[int, threading.RLock] = {}
        # The sum of all the tensors is quick to find, and nearly always far enough below the limit.
        held = list(self.graph.variables)
        for routine in self.program.routines.values():
            held += routine.inputs
            for op in routine.steps:
                held += op.outputs
        self.most_bytes = sum([math.prod(value.shape) * value.dtype.storage.itemsize for value in held])
        if self.most_bytes > limits.most("tensor_bytes"):
            limits.enforce("tensor_bytes", peak_bytes(self.program), "the memory for the graph's live tensors")
        self._variables: dict[str, Array] = {}
        if self.graph.variables:
            self.reset_variables()

    @property
    def _lock(self) -> threading.RLock:
        """A new one after a fork: the thread that held the old is not in the child."""
        return self._locks.get(_forks) or self._locks.setdefault(_forks, threading.RLock())

    @cached_property
    def tensors(self) -> dict[str, Value]:
        """Every tensor that `run` can return. One in an inner block is `region/name` if its name is taken."""
        found: dict[str, Value] = {}
        taken = Names()
        for region, routine in self.program.routines.items():
            written = {*self.program.open, *routine.inputs, *(value for op in routine.steps for value in op.outputs)}
            for name, value in routine.values.items():
                if value.dtype is not SHAPE and (value in written or value in self.program.constants):
                    found[taken.fresh(f"{region}/{name}" if name in found else name)] = value
        return found

    @cached_property
    def _unsigned(self) -> set[Value]:
        return read_as_unsigned(self.program.main)

    def _accept(self, given: Any, value: Value) -> Array:
        if (
            type(given) is np.ndarray
            and given.shape == value.shape
            and is_stored(given, value.dtype)
            and not self.precise
        ):
            return given
        signed = not value.dtype.is_int or getattr(given, "dtype", None) == value.dtype.storage
        return accept(given, value, "input", unsigned=not signed and value in self._unsigned, precise=self.precise)

    def run(self, inputs: Inputs = (), outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """The graph's outputs by name or, given `outputs`, any of `tensors`.

        A tensor of an inner block has its last value, and is left out if that block did not run.
        """
        return {name: public(array, value.dtype) for name, (value, array) in self.run_stored(inputs, outputs).items()}

    def run_stored(
        self, inputs: Inputs = (), outputs: Iterable[str] | None = None, *, once: bool = False
    ) -> dict[str, tuple[Value, Array]]:
        """As `run`, with each tensor's declaration, and bf16 and fp8 left as their bits.

        `once` gives up the plan's memory in place of copies. The results may then share memory, so only read them.
        """
        arrays = by_position(self.inputs, inputs)
        if (member := self.for_inputs(arrays)) is not self:
            with self._lock:
                member._variables = self._variables
                results = member.run_stored(arrays, outputs, once=once)
                self._variables = member._variables
                return results
        wanted = {value.name: value for value in self.outputs} if outputs is None else self.named(outputs)
        stored = list(map(self._accept, arrays, self.inputs))
        with self._lock:
            try:
                machine = self._execute(stored, wanted.values())
            except MemoryError:
                raise Unsupported("the graph needs more memory than this machine has") from None
            self._variables = machine.variables
            if once:
                self._runners.clear()
            return {
                name: (value, _handed_out(machine.seen[value], value, once))
                for name, value in wanted.items()
                if value in machine.seen
            }

    @property
    def variables(self) -> dict[str, Array]:
        """A copy of each variable that has a value."""
        declared = {value.name: value for value in self.graph.variables}
        return {name: public(np.array(array), declared[name].dtype) for name, array in self._variables.items()}

    def get_variable(self, name: str) -> Array:
        value = self.variable(name)
        if value.name not in self._variables:
            raise InputError(f"variable {name!r} has no value yet")
        return public(np.array(self._variables[value.name]), value.dtype)

    def set_variable(self, name: str, array: Any) -> None:
        value = self.variable(name)
        with self._lock:
            self._variables[value.name] = np.array(accept(array, value, "variable", precise=self.precise))

    def reset_variables(self) -> None:
        """Return every variable to its initial value."""
        with self._lock:
            self._variables = {
                value.name: self._held(value.stored(), value) for value in self.graph.variables if value.data
            }

    def variable(self, name: str) -> Value:
        """The declaration of a variable, by its tensor's name or by its name in the source program."""
        declared = self.graph.variables
        for value in [v for v in declared if v.name == name] + [v for v in declared if v.label == name]:
            return value
        raise InputError(f"no variable is named {name!r}; the graph's are {listing(value.name for value in declared)}")

    def for_inputs(self, inputs: Inputs) -> "Interpreter":
        """The interpreter of the static graph that suits these inputs, with the variables as they are now."""
        if not self.graph.family:
            return self
        shapes = tuple(map(shape_of, by_position(self.inputs, inputs), self.inputs))
        if shapes == tuple(value.shape for value in self.inputs):
            return self
        with self._lock:
            member = self._members.pop(shapes, None) or Interpreter(
                specialize(self.graph, dict(zip(self.graph.main.inputs, shapes))),
                self.level, precise=self.precise, engine=self.engine, threads=self.threads or None, target=self.target,
            )  # fmt: skip
            self._members = dict(list(self._members.items())[-_MOST_SHAPES:]) | {shapes: member}
            member._variables = dict(self._variables)
        return member

    def named(self, names: Iterable[str]) -> dict[str, Value]:
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in self.tensors]:
            raise InputError(
                f"no tensor is named {listing(unknown)}; the outputs are {listing(v.name for v in self.outputs)}"
            )
        return {name: self.tensors[name] for name in names}

    def machine(self) -> Machine:
        """What single operators of this graph can be run with. It has its own copy of the variables."""
        return _Run(self, (), "numpy")

    def _held(self, stored: Array, value: Value) -> Array:
        return widen(stored, value.dtype) if self.precise else stored

    @np.errstate(all="ignore")
    def _execute(self, inputs: list[Array], wanted: Iterable[Value]) -> "_Run":
        machine = _Run(self, wanted, self.engine)
        try:
            machine.call(self.graph.main.region, inputs)
        except Recheck:
            # Fused code knows only that some check tripped. One operator at a time, the run finds which, and where.
            machine = _Run(self, wanted, "unfused")
            machine.call(self.graph.main.region, inputs)
        return machine

    def _runner(self, region: str, wanted: list[Value], engine: str) -> Runner:
        self._runs[region] += 1
        routine = self.program.routines[region]
        if engine == "auto" and self._runs[region] == 1 and self.most_bytes < _TINY:
            engine = "numpy"
        elif engine == "auto":
            if region not in self._costs:
                self._costs[region] = numpy_cost(routine.steps, self.precise)
            engine = "compiled" if pays(routine.steps, self._costs[region], self._runs[region]) else "numpy"
        key = (engine + region, tuple(wanted))
        if key not in self._runners:
            if len(self._runners) > 8 * len(self._runs):  # each holds memory, and callers may keep asking for new sets
                self._runners.clear()
            constants = self.program.constants
            constant = (lambda value: widen(constants[value], value.dtype)) if self.precise else constants.__getitem__
            if engine == "numpy":
                self._runners[key] = Stepwise(routine, wanted, constant)
            elif engine == "unfused":
                step = partial(run_operator, threads=self.threads)
                self._runners[key] = Stepwise(routine, wanted, constant, step)
            else:
                from tosakit.runtime.plan import Plan

                with NoCollections():
                    self._runners[key] = Plan(routine, wanted, constant, self.precise, self.threads, self.target)
        return self._runners[key]


class _Run(Machine, CompiledDots):
    """One run of a graph. Variables change here, and in the interpreter only once the run has succeeded."""

    def __init__(self, interpreter: Interpreter, wanted: Iterable[Value], engine: str) -> None:
        super().__init__(interpreter.precise)
        self.interpreter = interpreter
        self.engine = engine
        self.threads = None if engine == "numpy" else interpreter.threads
        self.variables = interpreter._variables.copy()
        self.wanted = list(wanted)
        self.seen: dict[Value, Array] = {}

    def is_constant(self, region: str) -> bool:
        return all(
            value in self.interpreter.program.constants for value in self.interpreter.program.routines[region].outputs
        )

    def is_pure(self, region: str) -> bool:
        return all(op.pure for op in self.interpreter.program.routines[region].steps)

    def call(self, region: str, inputs: Sequence[Array]) -> list[Array]:
        routine = self.interpreter.program.routines[region]
        watched = [value for value in self.wanted if routine.values.get(value.name) is value]
        results = self.interpreter._runner(region, routine.outputs + watched, self.engine).run(self, inputs)
        if region != self.interpreter.graph.main.region:
            results = [np.array(result) for result in results]  # the block's memory is reused when it next runs
        self.seen.update(zip(watched, results[len(routine.outputs) :]))
        return results[: len(routine.outputs)]


def _handed_out(stored: Array, value: Value, shared: bool) -> Array:
    array = np.array(stored, order="C", copy=None if shared else True)
    return array.view(f"u{array.itemsize}") if value.unsigned == "bits" else array
