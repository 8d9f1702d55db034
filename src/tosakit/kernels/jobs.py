"""Turning traced work into the records that the driver runs. Layers of one geometry share a pattern for theirs."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tosakit.kernels.dot import dot_arguments
from tosakit.kernels.loop import Body
from tosakit.kernels.targets import Target
from tosakit.kernels.tiling import Tasks, Tiling, assignment_tasks, filling
from tosakit.kernels.tracer import Assignment, Windowed
from tosakit.kernels.views import SCRATCH, Buffer, PerTask, View
from tosakit.numerics.dtypes import Array


class Job(NamedTuple):
    """Independent tasks. Each has a row of `records`, with (function, length, words...) for every call."""

    records: Array
    cost: float
    scratch: int
    memory: list[Buffer]  # what the records point into


class _Pattern:
    """The records of a job, less its arguments: the addresses of its buffers, and its scalars."""

    def __init__(self, tasks: Tasks) -> None:
        words: list[PerTask] = []
        self.starts: dict[str, int] = {}
        self.tables: list[Buffer] = []
        for name, call in tasks.calls.items():
            words += call.function, len(call.words) + 2
            self.starts[name] = len(words)
            words += call.words
            self.tables += call.tables
        words[self.starts[name] - 1] = 0  # ends the task
        varying = {column: word for column, word in enumerate(words) if type(word) is not int}
        self.records = np.zeros((tasks.number, len(words)), np.int64)
        for column, word in varying.items():
            self.records[:, column], words[column] = word, 0
        self.records += words
        self.cost, self.scratch = tasks.cost, tasks.scratch

    def job(self, arguments: Mapping[str, list[int]], views: list[View]) -> Job:
        """`arguments` are added to the first words of the calls that they name."""
        row = np.zeros(self.records.shape[1], np.int64)
        for name, start in self.starts.items():
            row[start : start + len(arguments[name])] = arguments[name]
        return Job(self.records + row, self.cost, self.scratch, [view.buffer for view in views] + self.tables)


class Jobs:
    """Makes the jobs of one plan."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self._patterns: dict[Hashable, _Pattern] = {}

    def assignment(self, assignment: Assignment) -> Job:
        result, body = assignment.destination, Body(assignment.value, assignment.checks)
        key = result.geometry(), body.geometry()
        if not (pattern := self._patterns.get(key)):
            pattern = self._patterns[key] = _Pattern(assignment_tasks(self.target, self.threads, result, body))
        return pattern.job({"loop": body.arguments(result.buffer)}, [result, *body.views])

    def windowed(self, assignment: Assignment, windowed: Windowed) -> list[Job]:
        """One for each phase."""
        result, tile = assignment.destination, windowed.tile
        staging, finishing = Body(windowed.source), Body(assignment.value, assignment.checks)
        views = [result, *staging.views, *finishing.views]
        arguments = {
            "padding": filling(windowed.storage, windowed.fill).arguments(SCRATCH),
            "staging": staging.arguments(SCRATCH),
            "zeros": [],
            "finishing": finishing.arguments(result.buffer),
        }
        layer = result.geometry(), staging.geometry(), finishing.geometry(), finishing.numbers.get(windowed.slot)
        jobs = []
        for phase in windowed.phases:
            outputs = str(phase.outputs) if len(windowed.phases) > 1 else ""
            weights = phase.packed and phase.packed.geometry()
            key = layer, windowed.shape, windowed.storage, tile, windowed.longest_run, phase.window, outputs, weights
            if not (pattern := self._patterns.get(key)):
                tiling = Tiling(self.target, self.threads, result, windowed, phase)
                pattern = self._patterns[key] = _Pattern(tiling.tasks(staging, finishing))
            if tile and phase.packed:
                arguments["dot"] = dot_arguments(tile, phase.packed, windowed.zero_point, windowed.fill)
            jobs.append(pattern.job(arguments, [*views, phase.packed] if phase.packed else views))
        return jobs
