"""Realistically wrong implementations, and which of them a suite catches.

    python -m tools.wrong_implementations SUITE...

Each is tosakit with one fault. The faults come from public bug reports, from the mistakes that `tosakit diff` knows,
and from the usual shortcuts of kernels and compilers.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosakit.checker import analyse
from tosakit.compliance import mistakes
from tosakit.conformance.cases import Case, find_tests
from tosakit.conformance.runner import failures_of
from tosakit.conformance.values import stored
from tosakit.errors import RuleError
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BF16, BOOL, FP8E4M3, FP16, FP32, I4, I8, I16, I32, I48, Array
from tosakit.ops import Operator
from tosakit.ops.control import Machine
from tosakit.runtime.fragments import run_operator
from tosakit.runtime.stepwise import Stepwise
from tosakit.target import LEVEL_8K

CONVOLUTIONS = "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D"


class Fault(NamedTuple):
    """`run(op, stored operands, device)` gives an operator's stored results, or None where the fault has no effect."""

    operators: str
    run: Callable[[Any, Sequence[Array], "Device"], list[Array] | None]


class Device(Machine):
    def __init__(self, case: Case, fault: Fault) -> None:
        super().__init__()
        self.model, self.fault, self.struck = case.model(), fault, False
        self.variables = self.model.machine().variables
        self.sources: dict[Any, tuple[Operator, Sequence[Array]]] = {}

    def right(self, op: Operator, operands: Sequence[Array]) -> list[Array]:
        return run_operator(op, self, operands, 1) if op.pure else op.run(self, operands)

    def step(self, op: Operator, _: object, operands: Sequence[Array]) -> list[Array]:
        self.sources |= dict.fromkeys(op.outputs, (op, operands))
        results = self.fault.run(op, operands, self) if op.name in self.fault.operators.split() else None
        self.struck |= results is not None
        return self.right(op, operands) if results is None else [np.asarray(result) for result in results]

    def call(self, region: str, inputs: Sequence[Array]) -> list[Array]:
        program = self.model.program
        routine = program.routines[region]
        return Stepwise(routine, routine.outputs, program.constants.__getitem__, self.step).run(self, inputs)


def classic(operators: str, detail: str) -> Fault:
    def run(op, operands, _):
        return next(([found.run()] for found in mistakes.variants(op, operands) if detail in found.detail), None)

    return Fault(operators, run)


def formula(operators: str, function: Callable[..., Any], when: Callable[[Any], Any] = bool) -> Fault:
    """`function` takes the operator and its operands' values, as int64 or fp64."""

    def run(op, operands, _):
        if not when(op):
            return None
        numbers = [widen(x, v.dtype) if v.dtype.is_float else x.astype(np.int64) for x, v in zip(operands, op.operands)]
        numbers = [
            x.reshape(()) if field.constant and x.size == 1 else x for x, field in zip(numbers, op.operand_fields)
        ]
        return [np.broadcast_to(stored(function(op, *numbers), op.outputs[0].dtype), op.outputs[0].shape)]

    return Fault(operators, run)


def altered(operators: str, when: Callable[[Any], Any] = bool, **changes: Callable[[Any], Any]) -> Fault:
    """The right operator with wrong attributes."""

    def run(op, operands, device):
        twin = copy.copy(op)
        vars(twin).update({name: change(op) for name, change in changes.items()})
        return twin.run(device, operands) if when(op) else None

    return Fault(operators, run)


def fed(
    operators: str, position: int, change: Callable[[Any, Array], Array], when: Callable[[Any], Any] = bool
) -> Fault:
    """The right operator with one wrong operand."""

    def run(op, operands, device):
        if not when(op):
            return None
        return device.right(op, [change(op, x) if at == position else x for at, x in enumerate(operands)])

    return Fault(operators, run)


def after(operators: str, change: Callable[[Any, Array], Array], when: Callable[[Any], Any] = bool) -> Fault:
    return Fault(operators, lambda op, xs, device: [change(op, device.right(op, xs)[0])] if when(op) else None)


def fused(first: str, second: str, run: Callable[..., list[Array] | None]) -> Fault:
    """A wrong rewrite of two operators. `run` also takes the first and its operands."""

    def step(op, operands, device):
        source, earlier = device.sources.get(op.operands[0], (None, ()))
        return run(op, operands, device, source, earlier) if source and source.name == first else None

    return Fault(second, step)


def takes(*types: Any) -> Callable[[Any], bool]:
    return lambda op: op.operands[0].dtype in types


def casts(sources: Sequence[Any], targets: Sequence[Any]) -> Callable[[Any], bool]:
    return lambda op: op.input.dtype in sources and op.output.dtype in targets


def _without_tail(op: Any, result: Array) -> Array:
    lanes, result = 64 // result.itemsize, np.array(result)
    if result.ndim and result.shape[-1] > lanes and result.shape[-1] % lanes == 1:
        result[..., -1] = 0
    return result


def _windows(op: Any, **fields: Callable[[Any], int]) -> Any:
    return type(op.window)(axis._replace(**{name: new(axis) for name, new in fields.items()}) for axis in op.window)


def _pool_of_zero_padding(op, operands, device):
    twin = copy.copy(op)
    twin.window = _windows(op, first=lambda axis: 0, size=lambda axis: axis.span(axis.outputs))
    return twin.run(device, [np.pad(operands[0], [(0, 0), op.pad[:2], op.pad[2:], (0, 0)])])


def _argmax_last(op, x):
    return x.shape[op.axis] - 1 - np.flip(x, op.axis).argmax(op.axis)


def _table_nearest(op, x, table):
    return table[(x + 32768) >> 7] << 7


def _sum_in_bf16(op, x):
    total = np.zeros(op.output.shape)
    for term in np.split(x, x.shape[op.axis], op.axis):
        total = widen(stored(total + term, BF16), BF16)
    return total


def _body_first(op, state, device):
    return device.right(op, device.call(op.body_graph, state))


def _stale_write(op, operands, device):
    device.variables.setdefault(op.variable, operands[0])
    return []


def _merged_transposes(op, operands, device, first, earlier):
    perms = [op.perms[axis] for axis in first.perms]
    return [earlier[0].transpose(perms).reshape(op.output.shape)]


def _merged_clamps(op, operands, device, first, earlier):
    return op.run(device, earlier)


def _unsaturated_rescale(op, operands, device, first, earlier):
    twin = copy.copy(first)
    vars(twin)["saturated"] = lambda arith, values: values
    wide = twin.evaluate(device, *twin.arguments(device, earlier))
    return op.run(device, [wide, *operands[1:]]) if not first.output_unsigned and not op.input_unsigned else None


def _pad_folded(op, operands, device, first, earlier):
    """The padding becomes the convolution's own, which is not `pad_const`."""
    fill = operands[3] if op.input.dtype.is_int else np.zeros_like(earlier[1])
    return op.run(device, [*first.run(device, [earlier[0], fill]), *operands[1:]])


FLOATS, INTS = (FP16, BF16, FP32), (I8, I16, I32)

FAULTS = {
    "RESCALE rounds once where it must twice": classic("RESCALE", "SINGLE_ROUND in place of DOUBLE_ROUND"),
    "RESCALE rounds twice where it must once": classic("RESCALE", "DOUBLE_ROUND in place of SINGLE_ROUND"),
    "RESCALE truncates": classic("RESCALE", "shifted right without rounding"),
    "RESCALE rounds ties away from zero": classic("RESCALE", "ties away from zero"),
    "RESCALE rounds ties to even": classic("RESCALE", "ties to even"),
    "RESCALE wraps around": classic("RESCALE", "the low bits kept"),
    "RESCALE uses the first channel's scale": classic("RESCALE", "multiplier and shift"),
    "RESCALE drops the output zero point": classic("RESCALE", "output_zp taken as 0"),
    "RESCALE sign-extends unsigned input": altered("RESCALE", input_unsigned=lambda op: False),
    "RESCALE saturates unsigned output as signed": altered("RESCALE", output_unsigned=lambda op: False),
    "RESCALE keeps 32 bits of an int48": fed(
        "RESCALE", 0, lambda op, x: x.astype(np.int32).astype(np.int64), takes(I48)
    ),
    "convolutions pad with 0, not the zero point": classic(CONVOLUTIONS, "padded with 0"),
    "convolutions add the weight zero point": classic(CONVOLUTIONS, "weight_zp negated"),
    "convolutions keep 32 bits of an int48 sum": after(
        CONVOLUTIONS, lambda op, y: y.astype(np.int32).astype(np.int64), takes(I16)
    ),
    "convolutions ignore dilation": altered("CONV2D", window=lambda op: _windows(op, step=lambda axis: 1)),
    "convolutions use the first bias for all": fed(CONVOLUTIONS, 2, lambda op, bias: np.full_like(bias, bias[0])),
    "int4 weights are not sign-extended": fed(CONVOLUTIONS, 1, lambda op, w: w & 15, lambda op: op.weight.dtype is I4),
    "TRANSPOSE_CONV2D flips its kernel": fed("TRANSPOSE_CONV2D", 1, lambda op, w: w[:, ::-1, ::-1]),
    "DEPTHWISE_CONV2D swaps channel and multiplier": fed(
        "DEPTHWISE_CONV2D", 1, lambda op, w: w.swapaxes(2, 3).reshape(w.shape)
    ),
    "CONV2D reads NCHW": classic("CONV2D", "input is read as if it were NCHW"),
    "MATMUL sums integers in fp32": formula(
        "MATMUL", lambda op, a, b, za, zb: ((a - za).astype("f") @ (b - zb).astype("f")).astype(np.int64), takes(I8)
    ),
    "MATMUL rounds fp32 inputs to tf32": fed(
        "MATMUL", 0, lambda op, a: (a.view("u4") + 0x1000 & 0xFFFFE000).view("f"), takes(FP32)
    ),
    "REDUCE_SUM accumulates in bf16": formula("REDUCE_SUM", _sum_in_bf16, takes(BF16)),
    "AVG_POOL2D counts the padding": classic("AVG_POOL2D", "as zeros"),
    "AVG_POOL2D rounds ties upward": classic("AVG_POOL2D", "ties upward"),
    "AVG_POOL2D wraps around": classic("AVG_POOL2D", "the low bits kept"),
    "MAX_POOL2D pads with 0": Fault("MAX_POOL2D", _pool_of_zero_padding),
    "MAX_POOL2D always ignores NaN": altered("MAX_POOL2D", nan_mode=lambda op: "IGNORE"),
    "ARGMAX takes the last of equals": formula("ARGMAX", _argmax_last, takes(*INTS)),
    "ARGMAX always ignores NaN": altered("ARGMAX", nan_mode=lambda op: "IGNORE"),
    "MAXIMUM is a > b ? a : b": formula("MAXIMUM", lambda op, a, b: np.where(a > b, a, b)),
    "CLAMP always propagates NaN": altered("CLAMP", nan_mode=lambda op: "PROPAGATE"),
    "REDUCE_MAX starts from the lowest finite value": formula(
        "REDUCE_MAX",
        lambda op, x: np.fmax.reduce(x, op.axis, keepdims=True, initial=-op.input.dtype.normal_max),
        lambda op: op.input.dtype.is_float and op.nan_mode == "IGNORE",
    ),
    "RESIZE is half a pixel off": classic("RESIZE", "sampled from the top left"),
    "CAST rounds floats down": classic("CAST", "rounded down"),
    "CAST rounds ties away from zero": classic("CAST", "ties away from zero"),
    "CAST wraps floats around": classic("CAST", "the low bits kept"),
    "CAST gives -1 for true": formula("CAST", lambda op, x: -x, casts([BOOL], INTS)),
    "CAST to bool keeps the lowest bit": formula("CAST", lambda op, x: x & 1, casts(INTS, [BOOL])),
    "CAST saturates integers": formula(
        "CAST", lambda op, x: np.clip(x, op.output.dtype.min, op.output.dtype.max), casts(INTS, INTS)
    ),
    "CAST overflows to fp16 too early": formula(
        "CAST", lambda op, x: np.where(abs(x) > 65504, x * np.inf, x), casts([FP32], [FP16])
    ),
    "CAST saturates to fp8": formula("CAST", lambda op, x: np.clip(x, -448, 448), casts(FLOATS, [FP8E4M3])),
    "CAST to bf16 rounds twice": formula("CAST", lambda op, x: x.astype("f"), casts([I32], [BF16])),
    "CAST to bf16 cuts NaN to infinity": Fault(
        "CAST", lambda op, xs, _: [(xs[0].view("u4") >> 16).astype("u2")] if casts([FP32], [BF16])(op) else None
    ),
    "MUL truncates its shift": classic("MUL", "shifted right without rounding"),
    "MUL rounds ties away from zero": classic("MUL", "ties away from zero"),
    "MUL saturates without a shift": formula(
        "MUL",
        lambda op, a, b, shift: ((a * b >> shift - 1) + 1 >> 1) if shift else np.clip(a * b, I32.min, I32.max),
        takes(I32),
    ),
    "ADD rounds toward zero": classic("ADD", "rounded toward zero"),
    "ARITHMETIC_RIGHT_SHIFT ignores round": altered("ARITHMETIC_RIGHT_SHIFT", round=lambda op: False),
    "ARITHMETIC_RIGHT_SHIFT overflows as it rounds": formula(
        "ARITHMETIC_RIGHT_SHIFT", lambda op, a, b: stored(a + (1 << b >> 1), op.output.dtype) >> b, lambda op: op.round
    ),
    "LOGICAL_RIGHT_SHIFT extends the sign": formula("LOGICAL_RIGHT_SHIFT", lambda op, a, b: a >> b, takes(I8, I16)),
    "INTDIV rounds down": formula("INTDIV", lambda op, a, b: a // b),
    "CLZ of 0 is 31": after("CLZ", lambda op, y: np.minimum(y, 31)),
    "NEGATE wraps around": classic("NEGATE", "the low bits kept"),
    "TABLE does not interpolate": formula("TABLE", _table_nearest, takes(I16)),
    "GREATER subtracts integers": formula("GREATER", lambda op, a, b: stored(a - b, I32) > 0, takes(I32)),
    "EQUAL compares the bits of floats": Fault(
        "EQUAL", lambda op, xs, _: [np.equal(*(x.view(f"u{x.itemsize}") for x in xs))]
    ),
    "GREATER_EQUAL is not less": formula("GREATER_EQUAL", lambda op, a, b: ~(a < b)),
    "SELECT blends by multiplying": formula("SELECT", lambda op, c, a, b: c * a + (1 - c) * b),
    "FLOOR goes through int32": formula(
        "FLOOR", lambda op, x: np.where(np.isfinite(x), np.floor(x).clip(I32.min, I32.max), x)
    ),
    "TANH overflows in exp": formula(
        "TANH", lambda op, x: np.where(np.isinf(np.exp(2 * x.astype("f"))), np.nan, np.tanh(x))
    ),
    "ERF is a scaled tanh": formula("ERF", lambda op, x: np.tanh(1.1283792 * x + 0.1009107 * x**3)),
    "POW is exp(y log x) at 0": formula("POW", lambda op, x, y: np.where(x == 0, np.nan, x**y)),
    "FFT2D ignores inverse": altered("FFT2D", inverse=lambda op: False),
    "PAD ignores pad_const": fed("PAD", 1, lambda op, fill: np.zeros_like(fill)),
    "TILE repeats elements": Fault(
        "TILE",
        lambda op, xs, _: [
            np.kron(xs[0].view(f"u{xs[0].itemsize}"), np.ones(op.multiples, f"u{xs[0].itemsize}")).view(xs[0].dtype)
        ],
    ),
    "TRANSPOSE inverts perms": Fault(
        "TRANSPOSE", lambda op, xs, _: [xs[0].transpose(np.argsort(op.perms)).reshape(op.output.shape)]
    ),
    "GATHER uses the first batch": fed("GATHER", 0, lambda op, x: np.broadcast_to(x[:1], x.shape)),
    "a vector loop misses a last lone element": after("ADD CLAMP", _without_tail),
    "strides are held in a byte": altered(
        "CONV2D MAX_POOL2D",
        lambda op: max(op.stride) > 255,
        window=lambda op: _windows(op, stride=lambda axis: min(axis.stride, 255)),
    ),
    "WHILE_LOOP runs its body first": Fault("WHILE_LOOP", _body_first),
    "variables start at zero": Fault(
        "VARIABLE_READ",
        lambda op, xs, device: (
            None
            if any(step.name == "VARIABLE_WRITE" for step in device.model.program.operators)
            else [np.zeros_like(device.variables[op.variable])]
        ),
    ),
    "a variable with an initial value is constant": Fault("VARIABLE_WRITE", _stale_write),
    "two TRANSPOSEs merge in the wrong order": fused("TRANSPOSE", "TRANSPOSE", _merged_transposes),
    "two CLAMPs merge into the second": fused("CLAMP", "CLAMP", _merged_clamps),
    "two RESCALEs merge without saturating": fused("RESCALE", "RESCALE", _unsaturated_rescale),
    "PAD folds into CONV2D whatever its value": fused("PAD", "CONV2D", _pad_folded),
}

# Implementations that accept a graph which breaks just this rule.
UNCHECKED = {
    "a pool drops what its stride leaves over": "MAX_POOL2D.inexact-stride",
    "int32 is rescaled to unsigned": "RESCALE.unsigned-output-from-wide",
    "RESIZE shrinks by 16": "RESIZE.scale-shrink",
    "ranks broadcast as in NumPy": "ADD.broadcast-rank",
    "REDUCE_SUM takes rank 0": "REDUCE_SUM.rank",
}


def _catches(case: Case, fault: Fault) -> bool:
    device = Device(case, fault)
    given = [case.inputs[value.name].view(value.dtype.storage) for value in device.model.inputs]
    # Where the fault makes a later operator's operands illegal, the device might still be right.
    with np.errstate(all="ignore"), suppress(RuleError):
        results = device.call(case.graph.main.region, given)
        return device.struck and bool(failures_of(case, dict(zip(case.graph.main.outputs, results))))
    return False


def caught_by(suite: Path) -> dict[str, str]:
    """For each wrong implementation that the suite catches, the first test that does."""
    caught: dict[str, str] = {}
    for test, path in find_tests([suite]):
        case = Case(path, threads=1)
        if case.expects_failure:
            rules = {finding.rule for finding in analyse(case.graph, LEVEL_8K).findings}
            caught = {name: test for name, rule in UNCHECKED.items() if rules == {rule}} | caught
            continue
        used = {node.op for block in case.graph.blocks for node in block.nodes}
        for name, fault in FAULTS.items():
            if name not in caught and not used.isdisjoint(fault.operators.split()) and _catches(case, fault):
                caught[name] = test
    return caught


def main() -> None:
    names = [*FAULTS, *UNCHECKED]
    for suite in sys.argv[1:] or sys.exit(__doc__):
        caught = caught_by(Path(suite))
        print(f"{suite} catches {len(caught)} of {len(names)}")
        for name in names:
            print(f"  {name}: {caught.get(name, 'MISSED')}")


if __name__ == "__main__":
    main()
