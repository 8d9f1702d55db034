import numpy as np

from tflite.cases import case


def matrix(m, flavour, shape, dtype="int8"):
    if flavour == "float32":
        return m.const(m.random(flavour, shape) / 8, flavour)
    return m.const(m.random(dtype, shape).clip(-np.iinfo(dtype).max), dtype, (m.quant(dtype, 1)[0], 0))


def flavour_of(m, dtype):
    return m.pick("float32", "hybrid") if dtype == "float32" else dtype


def vector(m, dtype, size):
    return (
        m.const(m.random(dtype, size) / 8, dtype)
        if dtype == "float32"
        else m.const(m.random("int32", size), quant=(1e-4, 0))
    )


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(m, name, dtype, batch=None):
    flavour, integer, time_major = flavour_of(m, dtype), dtype == "int8", m.flag()
    batch, steps, depth, cells = batch or m.size(1, 3), m.size(1, 4), m.size(2, 9), m.size(2, 40)
    coupled, peephole, projected, normed = m.flag(), m.flag(), m.flag(), m.flag()
    width = m.size(2, 9) if projected and not (integer and peephole) else cells

    def gates(make, present=True):
        return [make() if present and (gate or not coupled) else -1 for gate in range(4)]

    shape = [batch, depth] if name == "LSTM" else [steps, batch, depth] if time_major else [batch, steps, depth]
    state = m.quant(dtype, 2)
    inputs = [m.input(dtype, shape, m.quant(dtype))]
    inputs += gates(lambda: matrix(m, flavour, [cells, depth])) + gates(lambda: matrix(m, flavour, [cells, width]))
    inputs += gates(lambda: matrix(m, flavour, [cells], "int16" if integer else "int8"), peephole)[:3]
    inputs += gates(lambda: vector(m, dtype, cells))
    inputs += [matrix(m, flavour, [width, cells]), vector(m, dtype, width)] if projected else [-1, -1]
    inputs.append(m.tensor(dtype, [batch, width], state, is_variable=True))
    cell = ("int16", [batch, cells], (2.0 ** -m.size(9, 15), 0)) if integer else (dtype, [batch, cells])
    inputs += [m.tensor(*cell, is_variable=True), *gates(lambda: matrix(m, dtype, [cells], "int16"), normed)]
    hidden = m.quant(dtype, 2) if projected else state
    intermediates = [m.tensor("int16", [0], m.quant("int16", 16)) for _ in range(4)] + [m.tensor(dtype, [0], hidden)]
    fields = {"cell_clip": m.pick(0, 10, 0.7), "proj_clip": m.pick(0, 0.5), "asymmetric_quantize_inputs": m.flag()}
    fields |= {"fused_activation_function": 4 if integer else m.pick(4, 4, 1)}
    fields |= {} if name == "LSTM" else {"time_major": time_major}
    options = "LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM"
    m.op(name, inputs, m.output(dtype, state), options, intermediates if integer else None, **fields)


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(m, name, dtype):
    flavour, time_major, (batch, steps, depth, units) = flavour_of(m, dtype), m.flag(), m.shape(4, 4)
    shape = [batch, depth] if name == "RNN" else [steps, batch, depth] if time_major else [batch, steps, depth]
    inputs = [m.input(dtype, shape), matrix(m, flavour, [units, depth]), matrix(m, flavour, [units, units])]
    inputs += [vector(m, dtype, units), m.tensor(dtype, [batch, units], is_variable=True)]
    fields = {"fused_activation_function": m.pick(0, 1, 4), "asymmetric_quantize_inputs": m.flag()}
    fields |= {} if name == "RNN" else {"time_major": time_major}
    m.op(name, inputs, m.output(dtype), "RNN" if name == "RNN" else "SequenceRNN", **fields)


@case("SVDF")
def svdf(m, name, dtype, batch=None):
    flavour, integer = flavour_of(m, dtype), dtype == "int8"
    batch, (depth, units, memory), rank = batch or m.size(1, 3), m.shape(3, 3, 30), m.size(1, 2)
    inputs = [m.input(dtype, [batch, depth], m.quant(dtype)), matrix(m, flavour, [units * rank, depth])]
    inputs += [matrix(m, flavour, [units * rank, memory], "int16" if integer else "int8"), vector(m, dtype, units)]
    state_type = "int16" if integer else dtype
    inputs.append(m.tensor(state_type, [batch, units * rank * memory], m.quant(state_type, 20), is_variable=True))
    fields = {"fused_activation_function": 1 if integer else m.size(0, 1), "asymmetric_quantize_inputs": m.flag()}
    m.op(name, inputs, m.output(dtype, m.quant(dtype)), "SVDF", rank=rank, **fields)


@case("IF")
def if_(m, name, dtype):
    shape, dtype = m.shape(), m.pick("float32", "int8", "uint8", "int32")
    quant = m.quant(dtype)
    inputs = [
        m.operand(m.random("bool", [1]), "bool"),
        m.input(dtype, shape, quant),
        m.operand(m.random(dtype, shape), dtype, quant),
    ]
    outputs = [m.output(dtype, quant, shape) for _ in range(2)]
    m.op(name, inputs, outputs, "If", then_subgraph_index=1, else_subgraph_index=2)
    for op in ("ADD", "MUL"):
        m.subgraph()
        a, b = m.input(dtype, shape, quant), m.input(dtype, shape, quant)
        m.op(op, [a, b], m.output(dtype, quant, shape), op.title())
        m.op("MAXIMUM", [a, b], m.output(dtype, quant, shape))


@case("WHILE")
def while_(m, name, dtype):
    """Adds up the first rows of a table, which it picks by its counter."""
    dtype, width = m.pick("float32", "int8", "int32"), m.size()
    quant, shapes = m.quant(dtype), ([], [], [width], [5, width])
    kinds = [("int32", None), ("int32", None), (dtype, quant), (dtype, quant)]
    inputs = [m.const(0), m.input("int32", [], None, m.size(0, 5)), m.input(dtype, [width], quant)]
    inputs.append(m.operand(m.random(dtype, [5, width]), dtype, quant))
    outputs = [m.output(*kind, shape) for kind, shape in zip(kinds, shapes)]
    m.op(name, inputs, outputs, "While", cond_subgraph_index=1, body_subgraph_index=2)

    def state():
        m.subgraph()
        return [m.input(kind[0], shape, kind[1]) for kind, shape in zip(kinds, shapes)]

    m.op("LESS", state()[:2], m.output("bool"))
    counter, limit, total, table = state()
    row = m.tensor(dtype, [width], quant)
    if m.flag():
        m.op("GATHER", [table, counter], row, "Gather")
    else:
        begin = m.op("PACK", [counter], m.tensor("int32", [1]), "Pack", values_count=1)
        end = m.op("ADD", [begin, m.const([1])], m.tensor("int32", [1]), "Add")
        m.op("STRIDED_SLICE", [table, begin, end, m.const([1])], row, "StridedSlice", shrink_axis_mask=1)
    m.op("ADD", [counter, m.const(1)], m.output("int32"), "Add")
    m.graph.outputs.append(limit)
    m.op("ADD", [total, row], m.output(dtype, quant, [width]), "Add")
    m.graph.outputs.append(table)


@case("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE")
def variable(m, name, dtype):
    """A shift register."""
    dtype = dtype or m.pick("float32", "int8", "int16", "int32")
    quant = m.quant(dtype)

    def handle():
        return m.op("VAR_HANDLE", [], m.tensor("resource"), "VarHandle", container="", shared_name="ring")

    m.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    ring = handle()
    old = m.op("READ_VARIABLE", [ring], m.tensor(dtype, [2, 3], quant))
    joined = m.op(
        "CONCATENATION", [old, m.input(dtype, [1, 3], quant)], m.output(dtype, quant, [3, 3]), "Concatenation"
    )
    new = m.op("SLICE", [joined, m.const([1, 0]), m.const([2, 3])], m.tensor(dtype, [2, 3], quant))
    m.op("ASSIGN_VARIABLE", [ring, new], [])
    m.subgraph()
    m.op("ASSIGN_VARIABLE", [handle(), m.const(m.random(dtype, [2, 3]), dtype, quant)], [])
