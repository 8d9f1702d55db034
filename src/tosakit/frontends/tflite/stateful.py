"""Rules for control flow, variables and the fused recurrent operators."""

from collections.abc import Callable, Sequence
from typing import Any

from tosakit import layers
from tosakit.errors import Unsupported
from tosakit.frontends.tflite.network import HYBRID, hybrid_weight
from tosakit.frontends.tflite.rules import ANY, Op, rule
from tosakit.graph import Value
from tosakit.layers import recurrent
from tosakit.layers.graphs import result_value
from tosakit.layers.movement import join
from tosakit.layers.scaling import activate
from tosakit.layers.tensor import Tensor, emit, held

_LONGEST_SEQUENCE = 4096  # steps are unrolled


def _block(op: Op, subgraph: int, inputs: Sequence[Any], passed: list[int], kept: Sequence[int]) -> Any:
    """A body for the builder. Inputs not in `passed` are constants and variables' handles, which it just uses."""
    builder = op.converter.builder

    def body(*values: Value) -> list[Value]:
        given = {i: layers.wrap(builder, value) for i, value in zip(passed, values)}
        results = op.converter.call(subgraph, [given.get(i, x) for i, x in enumerate(inputs)])
        found: list[Value] = []
        for i in kept:
            found.append(result_value(builder, results[i], [value.name for value in found]))
        return found

    return body


def _wrapped(op: Op, index: int, value: Value) -> Tensor:
    return layers.wrap(op.converter.builder, value, op.source.outputs[index].kind)


@rule("IF", "", note="both branches give the same shapes")
def _if(op: Op, condition: Tensor, *inputs: Any) -> list[Any]:
    builder = op.converter.builder
    if condition.is_constant:
        return op.converter.call(op.options["then" if condition.data.item() else "else"], inputs)
    passed = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and not x.is_constant]
    bodies = (_block(op, op.options[side], inputs, passed, range(len(op.source.outputs))) for side in ("then", "else"))
    results = builder.cond_if(condition.reshape().value(builder), [inputs[i].value(builder) for i in passed], *bodies)
    return [_wrapped(op, i, value) for i, value in enumerate(results)]


@rule("WHILE", "", note="shapes stay the same in each round")
def _while(op: Op, *inputs: Any) -> list[Any]:
    builder, body = op.converter.builder, op.converter.subgraphs[op.options["body"]]
    passed = [
        i for i, x in enumerate(inputs)
        if isinstance(x, Tensor) and not (x.is_constant and body.inputs[i] is body.outputs[i])
    ]  # fmt: skip
    blocks = _block(op, op.options["cond"], inputs, passed, [0]), _block(op, op.options["body"], inputs, passed, passed)
    results = dict(zip(passed, builder.while_loop([inputs[i].value(builder) for i in passed], *blocks)))
    return [_wrapped(op, i, results[i]) if i in results else x for i, x in enumerate(inputs)]


rule("VAR_HANDLE", "")(lambda op: (op.options["container"] or "", op.options["name"] or ""))


@rule("CALL_ONCE", "", note="it may only give variables constant values")
def _call_once(op: Op) -> list[Any]:
    op.converter.initializing = True
    try:
        op.converter.call(op.options["init"], [])
    finally:
        op.converter.initializing = False
    return []


@rule("ASSIGN_VARIABLE", ANY, typed=1)
def _assign_variable(op: Op, handle: tuple[str, str], x: Tensor) -> list[Any]:
    converter, name = op.converter, "/".join(filter(None, handle)) or "variable"
    if converter.initializing:
        if handle in converter.variables:
            raise Unsupported(f"variable {name!r} is given a first value twice")
        converter.variables[handle] = layers.Variable(converter.builder, name, x.shape, x.type, held(x.data, x.dtype))
        return []
    if handle not in converter.variables:
        converter.variables[handle] = layers.Variable(converter.builder, name, x.shape, x.type)
    converter.variables[handle].write(x)
    return []


@rule("READ_VARIABLE", "")
def _read_variable(op: Op, handle: tuple[str, str]) -> Tensor:
    if handle not in op.converter.variables or op.converter.initializing:
        raise Unsupported(f"variable {handle[1]!r} is read before it has a value")
    return op.converter.variables[handle].read()


def _activation(op: Op) -> Callable[[Tensor], Tensor]:
    return (lambda x: emit("TANH", x)) if op.options["activation"] == "tanh" else lambda x: activate(x, op.activation)


def _store(op: Op, index: int, state: Tensor) -> None:
    info = op.source.inputs[index]
    if info is None or not info.is_variable:
        raise Unsupported("its state is not a variable")
    op.converter.state(info).write(state.reshape(*info.shape))


def _unrolled(op: Op, x: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
    if x.rank == 2:
        return step(x)
    axis = 0 if op.options["time_major"] or op.source.name == "LSTM" else 1
    if x.shape[axis] > _LONGEST_SEQUENCE:
        raise Unsupported(f"it has {x.shape[axis]} steps; the most is {_LONGEST_SEQUENCE}")
    results: list[Tensor] = []
    nodes = op.converter.builder.block.nodes
    for one in layers.unstack(x, axis):
        before = len(nodes)
        results.append(layers.expand_dims(step(one), axis))
        if len(results) == 2:  # the first step also adds the weights
            op.converter.expect_operators((len(nodes) - before) * (x.shape[axis] - 2))
    return join(results, axis)


@rule("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 int8", rounds=True, note=HYBRID)
def _lstm(op: Op, x: Tensor, *operands: Any) -> Tensor:
    if op.options["basic"] or op.options["diagonal"] or (x.dtype.is_int and len(op.source.intermediates) != 5):
        raise Unsupported("it is the basic, diagonal or all-8-bit variant")
    given = [hybrid_weight(x, operand) for operand in operands] + [None] * 4
    peepholes = given[8], given[9], None, given[10]
    inner = [info.quant for info in op.source.intermediates] + [None] * 5
    parts = zip(given[:4], given[4:8], given[11:15], peepholes, given[19:23], inner)
    gates: list[Any] = [None if part[0] is None else recurrent.Gate(*part) for part in parts]
    lstm = recurrent.Lstm(
        gates[0], gates[1], gates[2], gates[3], _activation(op), given[15], given[16], op.options["cell_clip"],
        op.options["projection_clip"], op.dynamic, inner[4],
    )  # fmt: skip
    states = [given[17].reshape(-1, given[7].shape[1]), given[18].reshape(-1, given[7].shape[0])]

    def step(x: Tensor) -> Tensor:
        states[:] = lstm.step(x, *states)
        return states[0]

    result = _unrolled(op, x, step)
    for index, state in enumerate(states, 18):
        _store(op, index, state)
    return result


@rule("RNN UNIDIRECTIONAL_SEQUENCE_RNN", "float32", rounds=True, note=HYBRID)
def _rnn(op: Op, x: Tensor, weight: Tensor, feedback: Tensor, bias: Tensor, state: Tensor) -> Tensor:
    def step(x: Tensor) -> Tensor:
        nonlocal state
        total = layers.fully_connected(x, hybrid_weight(x, weight), bias, dynamic=op.dynamic)
        state = _activation(op)(total + layers.fully_connected(state, hybrid_weight(x, feedback), dynamic=op.dynamic))
        return state

    result = _unrolled(op, x, step)
    _store(op, 4, state)
    return result


@rule("SVDF", "float32 int8", rounds=True, note=HYBRID)
def _svdf(op: Op, x: Tensor, feature: Tensor, time: Tensor, bias: Tensor | None, state: Tensor) -> Tensor:
    weights = hybrid_weight(x, feature), hybrid_weight(x, time)
    result, state = recurrent.svdf(x, *weights, bias, state, op.options["rank"], op.out, op.dynamic)
    _store(op, 4, state)
    return _activation(op)(result) if x.dtype.is_float else result  # LiteRT's integer kernel applies none
