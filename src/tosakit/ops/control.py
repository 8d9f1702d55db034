"""Operators that reach outside their operands: control flow, variables and CUSTOM."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tosakit import limits
from tosakit.errors import InputError, Unsupported
from tosakit.graph import Value
from tosakit.numerics.arithmetic import Arithmetic, Violation
from tosakit.numerics.conversion import check_shape, to_stored, widen
from tosakit.numerics.dtypes import BOOL, FP16, FP32, I8, Array, Shape, public
from tosakit.ops.base import Operator
from tosakit.ops.checking import Check, Signature
from tosakit.ops.fields import Blob, Input, Inputs, Output, Outputs, Region, Text
from tosakit.ops.rows import ANY, each, row

CustomFunction = Callable[[list[Array], bytes], Sequence[Array] | Array]
_CUSTOM_FUNCTIONS: dict[tuple[str, str], CustomFunction] = {}

_FRAMES_PER_BLOCK = 16
_STACK_LOCK = threading.Lock()


def register_custom(domain_name: str, operator_name: str, function: CustomFunction) -> None:
    """Make CUSTOM operators with these names call `function(inputs, implementation_attrs)` for their outputs."""
    _CUSTOM_FUNCTIONS[domain_name, operator_name] = function


class Machine(Arithmetic):
    """What these operators need from whoever runs the graph."""

    variables: dict[str, Array]
    passes = 0  # through the bodies of all loops

    def is_constant(self, region: str) -> bool:
        """Whether a block is known to return only constants."""
        return False

    def is_pure(self, region: str) -> bool:
        """Whether a block's results are known to depend on its inputs alone."""
        return False

    def call(self, region: str, inputs: Sequence[Array]) -> list[Array]:
        raise NotImplementedError


class Impure(Operator):
    pure = False
    moves_data = True


class Custom(Impure, name="CUSTOM"):
    input_list = Inputs(None)
    operator_name = Text()
    domain_name = Text()
    implementation_attrs = Blob()
    output_list = Outputs(None)
    types = (row(needs=ANY),)

    def infer(self, check: Check) -> list[Shape]:
        return [value.shape for value in self.outputs]

    def evaluate(self, machine: Machine, *inputs: Array) -> list[Array]:
        names = self.domain_name, self.operator_name
        if names not in _CUSTOM_FUNCTIONS:
            raise Unsupported("CUSTOM operator {1!r} of domain {0!r} needs tosakit.register_custom".format(*names))
        arrays = [public(np.array(array), value.dtype) for array, value in zip(inputs, self.inputs)]
        results = _CUSTOM_FUNCTIONS[names](arrays, bytes(self.implementation_attrs))
        results = results if isinstance(results, list | tuple) else [np.asarray(results)]
        if len(results) != len(self.outputs):
            raise InputError(
                f"CUSTOM {self.operator_name!r} returned {len(results)} arrays; expected {len(self.outputs)}"
            )
        stored = []
        for result, value in zip(results, self.outputs):
            what = f"output {value.name!r} of CUSTOM {self.operator_name!r}"
            check_shape(np.shape(result), value.shape, what)
            if machine.held(value.dtype) is value.dtype or np.asarray(result).dtype != np.float64:
                result = to_stored(result, value.dtype, what)
            stored.append(np.array(widen(result, value.dtype) if machine.precise else result))
        return stored


@contextmanager
def room_for_block() -> Iterator[None]:
    """Level none allows deeper nesting than Python's recursion limit does, so each block brings its own frames."""
    with _STACK_LOCK:
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES_PER_BLOCK)
    try:
        yield
    finally:
        with _STACK_LOCK:
            sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES_PER_BLOCK)


class ControlFlow(Impure):
    types = (row(needs="EXT-CONTROLFLOW"),)

    def signature(self, check: Check, attribute: str) -> Signature:
        region = getattr(self, attribute)
        check.stop_if(
            region not in check.regions, "unknown-graph", "{} names {!r}, which is not in the file", attribute, region
        )
        check.calls = True
        return check.regions[region]


def _match(check: Check, rule: str, what: str, found: list[Value], source: str, expected: list[Value]) -> None:
    found_text, expected_text = (", ".join(map(str, values)) for values in (found, expected))
    check.error_if(
        found_text != expected_text, rule, "{} ({}) differ from {} ({})", what, found_text, source, expected_text
    )


class CondIf(ControlFlow, name="COND_IF"):
    condition = Input(BOOL)
    input_list = Inputs(None)
    then_graph = Region()
    else_graph = Region()
    output_list = Outputs(None)

    def infer(self, check: Check) -> list[Shape]:
        check.error_if(
            self.condition.size != 1, "condition-size", "the condition is {}; expected one element", self.condition
        )
        for side in ("then", "else"):
            inputs, outputs = self.signature(check, f"{side}_graph")
            _match(check, f"{side}-inputs", f"{side}_graph's inputs", inputs, "input_list", self.input_list)
            _match(check, f"{side}-outputs", f"{side}_graph's outputs", outputs, "output_list", self.outputs)
        return [value.shape for value in self.outputs]

    def evaluate(self, machine: Machine, condition: Array, *inputs: Array) -> list[Array]:
        with room_for_block():
            return machine.call(self.then_graph if condition.item() else self.else_graph, inputs)


class WhileLoop(ControlFlow, name="WHILE_LOOP"):
    input_list = Inputs(None)
    cond_graph = Region()
    body_graph = Region()
    output_list = Outputs(None)

    def infer(self, check: Check) -> list[Shape]:
        condition, body = self.signature(check, "cond_graph"), self.signature(check, "body_graph")
        _match(check, "outputs", "the outputs", self.outputs, "input_list", self.inputs)
        _match(check, "cond-inputs", "cond_graph's inputs", condition.inputs, "input_list", self.inputs)
        _match(check, "body-inputs", "body_graph's inputs", body.inputs, "input_list", self.inputs)
        _match(check, "body-outputs", "body_graph's outputs", body.outputs, "input_list", self.inputs)
        message, found = "cond_graph returns ({}); expected a single bool", ", ".join(map(str, condition.outputs))
        check.error_if([value.size for value in condition.outputs] != [1], "condition-size", message, found)
        check.error_if(any(value.dtype is not BOOL for value in condition.outputs), "condition-type", message, found)
        return [value.shape for value in self.outputs]

    def evaluate(self, machine: Machine, *inputs: Array) -> list[Array]:
        state, limit = list(inputs), limits.most("loop_iterations")
        with room_for_block():
            while machine.call(self.cond_graph, state)[0].item():
                before, state = state, machine.call(self.body_graph, state)
                machine.passes += 1
                if machine.passes.bit_count() == 1 or machine.passes > limit:
                    limits.enforce(
                        "loop_iterations", machine.passes, f"the number of passes through {self.body_graph!r}"
                    )
                    unchanged = all(a.tobytes() == b.tobytes() for a, b in zip(before, state))
                    if machine.is_constant(self.cond_graph) or (unchanged and all(map(machine.is_pure, self.regions))):
                        raise Unsupported(f"the WHILE_LOOP with body {self.body_graph!r} never ends")
        return state


class Variable(Impure, name="VARIABLE"):
    """A declaration. The checker makes one for each of the graph's variables; none runs."""

    variable = Output("T")
    types = each((I8, FP16, FP32), needs="EXT-VARIABLE")

    def infer(self, check: Check) -> Shape:
        value = self.variable
        found = len(value.data or b"")
        message = "the initial value has {} bytes; {} needs {}"
        check.require(self, not 0 < found < value.nbytes, "initial-value", message, found, value, value.nbytes)
        message = "variables are declared in the graph's list of them, not by an operator of a block"
        check.stop_if(value.name not in check.variables, "in-block", message)
        check.require(self, check.variables[value.name] is value, "declared-twice", "the variable is declared twice")
        return value.shape


class VariableAccess(Impure):
    types = Variable.types

    @property
    def variable(self) -> str:
        return str(self.node.attributes.get("name", ""))

    def infer(self, check: Check) -> list[Shape]:
        (value,), declared = self.inputs + self.outputs, check.variables.get(self.variable)
        check.require(self, declared, "undeclared", "variable {!r} is not declared", self.variable)
        if declared:
            details = "variable {!r} is {}, but {!r} is {}", self.variable, declared, value.name, value
            check.require(self, declared.shape == value.shape, "variable-shape", *details)
            check.require(self, declared.dtype is value.dtype, "variable-type", *details)
        return [value.shape for value in self.outputs]


class VariableWrite(VariableAccess, name="VARIABLE_WRITE"):
    input1 = Input("T")

    def evaluate(self, machine: Machine, x: Array) -> list[Array]:
        machine.variables[self.variable] = np.array(x)
        return []


class VariableRead(VariableAccess, name="VARIABLE_READ"):
    output1 = Output("T")

    def evaluate(self, machine: Machine) -> Array:
        if self.variable not in machine.variables:
            hint = "give it an initial value, or set it before the run"
            raise Violation("unwritten", f"variable {self.variable!r} is read before anything is written to it", hint)
        return machine.variables[self.variable]
