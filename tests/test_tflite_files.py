"""What the TFLite converter does with whole files: names, shapes, folding, refusals and damage."""

import contextlib
import json

import numpy as np
import pytest
from tflite import network, stateful, structure  # noqa: F401
from tflite.cases import CASES
from tflite.making import Model
from tflite.oracle import LiteRT, assert_agree, assert_converts

import tosakit


def operators(graph):
    return [node.op for node in graph.main.nodes if not node.op.startswith("CONST")]


def classifier(dtype="uint8", signature=(-1, 6, 6, 2), shape=(1, 6, 6, 2)):
    """A convolution, flattened by a computed shape. Two tensors have names that the builder would choose itself."""
    m = Model()
    x = m.input(dtype, shape, m.quant(dtype), name="serving_default_x:0", shape_signature=list(signature))
    weight = m.const(m.random(dtype, [3, 3, 3, 2]), dtype, m.quant(dtype, 1) and (0.004, 128 * (dtype == "uint8")))
    quant, bias = m.quant(dtype, 20), m.const([0] * 3, dtype if dtype == "float32" else "int32")
    y = m.tensor(dtype, [], quant, name="rescale")
    m.op("CONV_2D", [x, weight, bias], y, "Conv2D", stride_h=1, stride_w=1, padding=1)
    sizes = m.op("SHAPE", [y], m.tensor("int32"), "Shape", out_type=2)
    batch = m.tensor("int32")
    m.op("STRIDED_SLICE", [sizes, *map(m.const, ([0], [1], [1]))], batch, "StridedSlice", shrink_axis_mask=1)
    flat = m.op("PACK", [batch, m.const(-1)], m.tensor("int32"), "Pack", values_count=2)
    m.op("RESHAPE", [y, flat], m.output(dtype, quant, name="conv2d"))
    return m


def test_names_and_locations_are_the_models():
    graph = tosakit.load(classifier().data())
    assert (graph.main.inputs, graph.main.outputs) == (["serving_default_x:0"], ["conv2d"])
    assert operators(graph) == ["RESCALE", "CONV2D", "RESCALE", "RESHAPE", "RESCALE"]
    writer = next(node for node in graph.main.nodes if node.outputs == ["rescale"])
    assert (writer.op, writer.location) == ("RESCALE", "CONV_2D 'rescale', operator 0")
    assert all(node.location for node in graph.main.nodes)


def test_a_dynamic_batch_takes_its_size_from_the_input():
    m = classifier()
    ours = tosakit.Interpreter(m.data())
    for batch in (3, 1, 2):
        x = m.random("uint8", [batch, 6, 6, 2])
        assert_agree(ours.run([x])["conv2d"], *LiteRT(m.data(), [x.shape]).run([x]), 0, str(batch))
    with pytest.raises(tosakit.InputError, match="must have shape"):
        ours.run([m.random("uint8", [2, 7, 6, 2])])


def test_a_dynamic_size_too_small_for_the_model_does_not_stop_it_loading():
    m = classifier("float32", (-1, -1, -1, 2), (1, 1, 1, 2))
    graph = tosakit.load(m.data(), {"serving_default_x:0": (2, 5, 4, 2)})
    assert tosakit.run(graph, [m.random("float32", [2, 5, 4, 2])])["conv2d"].shape == (2, 18)


@pytest.mark.parametrize("suffix", [".tosa", ".json", ".mlir"])
def test_convert_writes_a_graph_that_takes_uint8(command, tmp_path, suffix):
    m = classifier()
    x = m.random("uint8", [4, 6, 6, 2])
    (tmp_path / "model.tflite").write_bytes(m.data())
    assert command("convert", "model.tflite", f"out{suffix}", "--shape", "serving_default_x:0=4x6x6x2").status == 0
    (result,) = tosakit.run(tmp_path / f"out{suffix}", [x]).values()
    assert_agree(result.view(np.uint8), *LiteRT(m.data(), [x.shape]).run([x]), 0, suffix)


def test_diff_takes_tensors_dumped_from_litert(command, tmp_path):
    m = classifier()
    (tmp_path / "model.tflite").write_bytes(m.data())
    theirs = LiteRT(m.data())
    theirs.run(m.inputs)
    dump = {
        one["name"]: theirs.model.get_tensor(one["index"]) for one in theirs.model.get_tensor_details() if one["name"]
    }
    for status, first in ((0, None), (2, "rescale")):
        np.savez(tmp_path / "dump.npz", **dump)
        outcome = command("diff", "model.tflite", "--dump", "dump.npz", "--json")
        assert (outcome.status, json.loads(outcome.out)["first"]) == (status, first)
        dump["rescale"] ^= 1


def test_one_message_lists_every_unsupported_operator(command, tmp_path):
    m = Model()
    x = m.input("float32", [2, 3])
    y = m.op("CUSTOM", [x], m.tensor("float32", [2, 3]), custom_code="Secret\x1b")
    y = m.op("RELU", [y], m.tensor("float32", [2, 3]))
    for _ in range(5):
        y = m.op("UNIQUE", [y], m.tensor("float32", [2, 3]))
    m.op("TILE", [y, m.input("int32", [2])], m.output("float32"))
    m.op("TILE", [x, m.input("int32", [2])], m.output("float32"))
    m.op("SIN", [m.input("int8", [1])], m.output("int8"))
    m.op("ABS", [m.input("float64", [1])], m.output("float64"))
    (tmp_path / "model.tflite").write_bytes(m.data())
    outcome = command("convert", "model.tflite", "out.tosa")
    assert outcome.status == 3
    assert not (tmp_path / "out.tosa").exists()
    for part in (
        "CUSTOM 'Secret\\x1b'",
        "UNIQUE",
        "and 2 more",
        "TILE: an operand",
        "SIN: it cannot take int8",
        "float64",
    ):
        assert part in outcome.err
    assert "RELU" not in outcome.err


def test_a_computed_output_shape_must_be_the_files():
    m = Model()
    m.op("FILL", [m.input("int32", [2]), m.const(1.5, "float32")], m.output("float32", None, [2, 3]))
    assert list(tosakit.run(m.data(), [np.int32([2, 3])]).values())[-1].tolist() == [[1.5] * 3] * 2
    with pytest.raises(tosakit.Unpredictable, match=r"shape operand must be \[2, 3\]"):
        tosakit.run(m.data(), [np.int32([3, 2])])


def test_int64_that_outgrows_int32_is_reported():
    m = Model()
    x = m.input("int64", [1])
    m.op("MUL", [x, x], m.output("int64"), "Mul")
    with pytest.raises(tosakit.Unpredictable):
        tosakit.run(m.data(), [np.int64([70000])])
    with pytest.raises(tosakit.InputError):
        tosakit.run(m.data(), [np.int64([1 << 40])])
    m = Model()
    m.op("CAST", [m.input("float32", [2], None, [-2e9, 3.7])], m.output("int64"))
    assert_converts(m)
    with pytest.raises(tosakit.Unpredictable, match="must fit int32"):
        tosakit.run(m.data(), [np.float32([1, 3e9])])


def test_constants_fold():
    m = Model()
    weight = m.op("DEQUANTIZE", [m.const(m.random("float16", [3, 4]), "float16")], m.tensor("float32"))
    weight = m.op("TRANSPOSE", [m.op("EXP", [weight], m.tensor("float32")), m.const([1, 0])], m.tensor("float32"))
    m.op("ADD", [m.input("float32", [4, 3]), weight], m.output("float32"), "Add")
    assert operators(assert_converts(m, 1e-6)) == ["ADD"]


def test_slow_work_on_constants_is_left_to_the_run():
    m = Model()
    image, weight = (m.const(m.random("float32", shape), "float32") for shape in ([1, 50, 50, 128], [128, 3, 3, 128]))
    operands = [image, weight, m.const([0] * 128, "float32")]
    sums = m.op("CONV_2D", operands, m.tensor("float32"), "Conv2D", stride_h=1, stride_w=1)
    m.op("ADD", [m.input("float32", [1]), sums], m.output("float32"), "Add")
    assert "CONV2D" in operators(assert_converts(m, 1e-5))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_transposes_cancel_across_elementwise_operators(dtype):
    m = Model()
    quant = m.quant(dtype)

    def op(name, *inputs, options=None):
        return m.op(name, inputs, m.tensor(dtype, [], quant), options)

    a, b = (op("TRANSPOSE", m.input(dtype, [2, 3, 4, 5], quant), m.const([0, 3, 1, 2])) for _ in range(2))
    y = op("MUL", op("RELU", a), m.const(m.random(dtype, [5, 1, 1]), dtype, quant), options="Mul")
    y = op("TRANSPOSE", op("ADD", op("ADD", y, b, options="Add"), y, options="Add"), m.const([0, 2, 1, 3]))
    m.graph.outputs.append(op("TRANSPOSE", y, m.const([0, 1, 3, 2])))
    assert "TRANSPOSE" not in operators(assert_converts(m))


def test_random_graphs_keep_their_named_tensors_when_transposes_move():
    for seed in range(40):
        m = Model(seed)
        tensors = [m.input("float32", [3, 3, 3])]
        for _ in range(9):
            name, (a, b) = m.pick("TRANSPOSE", "TRANSPOSE", "NEG", "SUB"), (m.pick(*tensors[-2:]) for _ in "ab")
            other = {"TRANSPOSE": [m.const(m.pick([1, 2, 0], [2, 0, 1], [0, 2, 1]))], "NEG": []}
            other["SUB"] = [m.pick(b, m.const(m.random("float32", [3, 1]), "float32"))]
            tensors.append(m.op(name, [a, *other[name]], m.tensor("float32"), "Sub" if name == "SUB" else None))
        m.graph.outputs += list({tensors[-1], m.pick(*tensors[1:])})
        ours, theirs = tosakit.Interpreter(assert_converts(m, 0, str(seed))), LiteRT(m.data())
        theirs.run(m.inputs)
        for name, index in theirs.results().items():
            if name in ours.tensors:
                assert_agree(ours.run(m.inputs, [name])[name], theirs.model.get_tensor(index), 0, f"{seed} {name}")


def test_outputs_may_be_inputs_constants_or_repeated():
    m = Model()
    x = m.input("uint8", [4], (0.5, 3))
    y = m.op("RESHAPE", [x, m.const([4])], m.tensor("uint8", [4], (0.5, 3)))
    m.graph.outputs += [x, y, m.const([1, 2]), y]
    assert_converts(m)


def test_a_subgraph_that_calls_itself_is_refused():
    m = Model()
    CASES["IF"](m, "IF", "")
    m.op("IF", [m.const([True], "bool"), *m.graph.inputs], list(m.graph.outputs), "If", then_subgraph_index=2)
    m.model.subgraphs[0].operators[0].builtinOptions.thenSubgraphIndex = 2
    with pytest.raises(tosakit.Unsupported, match="call themselves"):
        tosakit.load(m.data())


@pytest.mark.parametrize("name", ["CONV_2D", "SVDF", "WHILE", "DENSIFY", "STRIDED_SLICE", "RESIZE_BILINEAR"])
def test_a_damaged_file_gets_a_tosa_error(name):
    m = Model(1)
    CASES[name](m, name, "int8")
    data = m.data()
    for _ in range(80):
        damaged = bytearray(data)
        for place in m.rng.integers(8, len(data), m.size(1, 3)):
            damaged[place] = m.pick(0, 1, 2, 127, 255, m.size(0, 255))
        with contextlib.suppress(tosakit.TosaError):
            assert tosakit.load(damaged).main.outputs is not None
    with pytest.raises(tosakit.FormatError):
        tosakit.load(data[: len(data) // 2])


def test_a_sequence_that_would_take_too_many_operators_is_refused_before_it_is_unrolled(monkeypatch):
    m, products, fully_connected = Model(), [], tosakit.layers.fully_connected
    weights = [m.const(m.random("float32", shape), "float32") for shape in ([2, 2], [2, 2], [2])]
    inputs = [m.input("float32", [1, 200, 2]), *weights, m.tensor("float32", [1, 2], is_variable=True)]
    m.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, m.output("float32"), "SequenceRNN")
    needed = len(tosakit.load(m.data()).main.nodes)
    monkeypatch.setattr(
        tosakit.layers, "fully_connected", lambda *a, **k: products.append(1) or fully_connected(*a, **k)
    )
    monkeypatch.setattr("tosakit.frontends.tflite.converter._MOST_OPERATORS", needed // 2)
    with pytest.raises(tosakit.FormatError, match=f"more than {needed // 2} TOSA operators"):
        tosakit.load(m.data())
    assert len(products) == 4
