"""One test folder: what it needs, its inputs, and the judgement of an implementation's results."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosakit.checker import check
from tosakit.compliance.config import Rule, read_config, rule_named
from tosakit.compliance.diff import judge_outputs
from tosakit.compliance.modes import MODES_THAT_USE_BOUNDS
from tosakit.compliance.reference import references
from tosakit.compliance.verdict import Verdict
from tosakit.compliance.verifier import judge
from tosakit.conformance.input_data import read_inputs
from tosakit.errors import FormatError, InputError, RuleError
from tosakit.formats.testdir import Description
from tosakit.graph import Graph, Value
from tosakit.graph_files import load
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import Array
from tosakit.numerics.packing import pack
from tosakit.runtime.inputs import accept
from tosakit.runtime.interpreter import Interpreter
from tosakit.target import EXTENSIONS, PROFILES, features_named


def find_tests(roots: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """The name and desc.json of each test, in a fixed order. A name is the path from its root."""
    roots = list(dict.fromkeys(root.parent if root.name == "desc.json" else root for root in roots))
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
    for root in roots:
        prefix = root.as_posix() + "/" if len(roots) > 1 else ""
        for folder, children, files in os.walk(root):
            children.sort()
            if "desc.json" in files:
                name = os.path.relpath(folder, root).replace(os.sep, "/")
                yield (
                    (prefix.rstrip("/") or root.resolve().name) if name == "." else prefix + name,
                    Path(folder, "desc.json"),
                )


class Case:
    def __init__(self, path: Path, level: str = "8k", threads: int | None = None) -> None:
        self.description = Description.read(path)
        self.level, self.threads = level, threads
        self.expects_failure = self.description.fields.get("expected_failure") is True
        self.outputs = [name for name, _ in self.description.outputs]

    @cached_property
    def graph(self) -> Graph:
        return load(self.description.graph_path)

    @cached_property
    def inputs(self) -> dict[str, Array]:
        return read_inputs(self.description)

    @cached_property
    def operator(self) -> str:
        """The operator under test; "network" for several."""
        if isinstance(stated := self.description.field("test_details", "operator"), str):
            return stated
        used = {node.op for node in self.graph.main.nodes}
        used = used - {"CONST", "CONST_SHAPE"} or used
        return used.pop() if len(used) == 1 else "network"

    def needs(self) -> tuple[frozenset[str], frozenset[str]]:
        """The profiles of which a device needs one, and the extensions of which it needs all."""
        stated = [
            self.description.field("test_requirements", key) for key in ("profiles_supported", "extensions_required")
        ]
        if stated[0]:
            profiles, extensions = (
                frozenset(str(name).upper().removeprefix("TOSA-") for name in names or ()) for names in stated
            )
            return profiles, extensions
        report = check(self.graph, "none")
        return frozenset([name for name in PROFILES if name in report.causes] or PROFILES), frozenset(report.extensions)

    def model(self, precise: bool = False) -> Interpreter:
        model = Interpreter(self.graph, self.level, precise=precise, threads=self.threads)
        if model.graph.family:
            model = model.for_inputs(self.inputs)
        for name, array in self.description.variable_values(lambda name: not model.variable(name).data):
            model.set_variable(name, array)
        return model

    def run(self) -> dict[str, Array]:
        """tosakit's own results."""
        return {name: array for name, (_, array) in self.model().run_stored(self.inputs, self.outputs).items()}

    def judge(self, results: Mapping[str, Array], tolerance: float | None = None, own: bool = False) -> list[Verdict]:
        """A verdict for each output. `own` says that the results came from `run`, which need not be repeated."""
        if not self.outputs:
            raise FormatError(f'{self.description.folder / "desc.json"} lists no output under "ofm_name"')
        if self.description.field("meta", "compliance") is None:
            verdicts = self._by_operators(results, tolerance)
        else:
            rules = read_config(self.description.fields)
            rules = {name: rule_named(rules, name) for name in self.outputs}
            verdicts = self._by_rules(rules, results, own)
            if not all(verdicts) and not own and (twin := _flushed(self)):
                with suppress(RuleError):
                    verdicts = second if all(second := twin._by_rules(rules, results, own)) else verdicts
        for name, stored in self.description.expected_results():
            if results[name].dtype.kind in "biu" and stored.dtype.kind in "bi" and all(verdicts):
                verdicts.append(
                    judge(Rule("EXACT", {}, unsigned=True), name, stored, None, results[name].astype(stored.dtype))
                )
        return verdicts

    def _by_operators(self, results: Mapping[str, Array], tolerance: float | None) -> list[Verdict]:
        layers = {layer.name: layer for layer in judge_outputs(self.model(), self.inputs, results, tolerance).layers}
        verdicts = []
        for name in self.outputs:
            layer = layers.get(name)
            if layer is None or layer.outcome == "identical":
                verdicts.append(Verdict(name, "EXACT", results[name].size))
            elif layer.verdict is None:
                verdicts.append(Verdict(name, "no bound", results[name].size, reason=layer.detail, judged=False))
            else:
                verdicts.append(layer.verdict)
        return verdicts

    def _by_rules(self, rules: dict[str, Rule], results: Mapping[str, Array], own: bool) -> list[Verdict]:
        if own and all(rule.mode == "EXACT" and rule.dtype and not rule.dtype.is_float for rule in rules.values()):
            return [judge(rule, name, results[name], None, results[name]) for name, rule in rules.items()]
        bounded = any(rule.mode in MODES_THAT_USE_BOUNDS for rule in rules.values())
        expected = references(self.model(precise=True), self.inputs, rules, bounded)
        verdicts = []
        for name, rule in rules.items():
            reference: Any = expected[name].reference
            result: Any = results[name]
            if rule.scale_name in rules:  # the scales are an output of their own
                reference, result = (reference, expected[rule.scale_name].reference), (result, results[rule.scale_name])
            elif rule.mode == "ULP" and any(other.scale_name == name for other in rules.values()):
                continue  # judged with their elements
            verdicts.append(judge(rule._replace(unsigned=True), name, reference, expected[name].bounds, result))
        return verdicts


def _flushed(case: Case) -> Case | None:
    """The test as a device sees it that flushes every subnormal operand to zero, if it has any."""
    changed = False

    def flush(array: Array, value: Value) -> Array:
        nonlocal changed
        if not value.dtype.is_float or value.dtype.bits < 16:
            return array
        stored = accept(array, value, "input")
        bits, sizes = stored.view(f"u{stored.itemsize}"), np.abs(widen(stored, value.dtype))
        tiny = (sizes > 0) & (sizes < value.dtype.normal_min)
        changed |= bool(tiny.any())
        return np.where(tiny, bits & 1 << value.dtype.bits - 1, bits).view(stored.dtype)

    twin = Case(case.description.folder, case.level, case.threads)
    twin.inputs = dict(case.inputs)
    for value in twin.graph.main.values:
        if value.name in twin.inputs:
            twin.inputs[value.name] = flush(twin.inputs[value.name], value)
        elif value.data and value.dtype.is_float:
            value.data = pack(flush(value.stored(), value), value.dtype)
    return twin if changed else None


class Selection(NamedTuple):
    """Which tests to run. `profiles` and `extensions` are what the device has; the rest are patterns."""

    profiles: list[str] | None = None
    extensions: list[str] | None = None
    operators: list[str] | None = None
    names: list[str] | None = None
    kind: str = "both"

    def validate(self) -> None:
        features_named(self.profiles, PROFILES)
        features_named(self.extensions, EXTENSIONS)

    def takes_name(self, name: str) -> bool:
        return not self.names or any(text in name or fnmatchcase(name.rpartition("/")[2], text) for text in self.names)

    def takes(self, case: Case) -> bool:
        if self.kind == ("positive" if case.expects_failure else "negative"):
            return False
        wanted = [text.upper() for texts in self.operators or () for text in texts.split(",")]
        if wanted and not any(fnmatchcase(case.operator.upper(), text) for text in wanted):
            return False
        if self.profiles is None and self.extensions is None:
            return True
        profiles, extensions = case.needs()
        has_extensions = self.extensions is None or extensions <= features_named(self.extensions, EXTENSIONS)
        return has_extensions and bool(profiles & features_named(self.profiles, PROFILES))
