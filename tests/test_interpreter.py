"""The Python interface: intermediates, variables, CUSTOM and the builder."""

import numpy as np
import pytest

import tosakit
from tosakit import InputError
from tosakit.ops import OPERATORS
from tosakit.runtime import recent

engines = pytest.mark.parametrize("engine", ["numpy", "compiled"])


def counter(initial=(0, 10)):
    b = tosakit.Builder()
    total = b.variable("total", [2], "fp32", initial)
    updated = b.add(b.variable_read(total), b.input("x", [2], "fp32"))
    b.variable_write(total, updated)
    b.output(b.cast(updated, "int32"), "y")
    return b.build()


@engines
def test_variables_persist_and_can_be_read_set_and_reset(engine):
    model = tosakit.Interpreter(tosakit.serialize(counter()), engine=engine)
    assert [model.run([[1, 2]])["y"].tolist() for _ in range(2)] == [[1, 12], [2, 14]]
    model.get_variable("total")[:] = 99
    assert model.variables["total"].tolist() == [2, 14]
    model.set_variable("total", [7, 7])
    assert model.run([[1, 2]])["y"].tolist() == [8, 9]
    model.reset_variables()
    assert model.get_variable("total").tolist() == [0, 10]
    with pytest.raises(InputError, match="shape"):
        model.set_variable("total", [1])
    with pytest.raises(InputError, match="the graph's are 'total'"):
        model.get_variable("sum")


@engines
def test_a_failed_run_leaves_variables_as_they_were(engine):
    model = tosakit.Interpreter(counter(), engine=engine)
    with pytest.raises(tosakit.Unpredictable):
        model.run([[1, np.nan]])
    assert model.get_variable("total").tolist() == [0, 10]


def test_variables_on_the_command_line(command):
    tosakit.save(counter(initial=None), "m.tosa")
    np.save("x.npy", [1, 2])
    assert command("run", "m.tosa", "-i", "x.npy").status == 1
    assert "[2 4]" in command("run", "m.tosa", "-i", "x.npy", "--variable", "total=x.npy").out


@engines
def test_any_tensor_by_name_and_results_that_stay_put(engine):
    b = tosakit.Builder()
    x = b.input("x", [2], "int32")
    (looped,) = b.while_loop([x], lambda v: b.greater(100, b.reduce_sum(v, 0)), lambda v: b.add(v, v))
    b.output(b.abs(b.sub(looped, 1000)), "y")
    model = tosakit.Interpreter(b.build(), engine=engine)
    first = model.run([[1, 2]], ["sub", "add", "y"])
    assert "add" not in model.run([[100, 200]], ["sub", "add", "y"])
    assert {name: array.tolist() for name, array in first.items()} == {
        "sub": [-936, -872], "add": [64, 128], "y": [936, 872]
    }  # fmt: skip
    with pytest.raises(InputError, match="no tensor is named 'z'"):
        model.run([[1, 2]], ["z"])


@engines
def test_custom(engine):
    b = tosakit.Builder()
    (repeated,) = b.custom("tests", engine, [b.abs(b.input("x", [2], "int32"))], [([6], "int32")], b"\3")
    model = tosakit.Interpreter(tosakit.serialize(b.build(b.add(repeated, 1))), engine=engine)
    with pytest.raises(tosakit.Unsupported, match="register_custom"):
        model.run([[-1, 2]])
    tosakit.register_custom("tests", engine, lambda arrays, attributes: [arrays[0].repeat(attributes[0])])
    assert model.run([[-1, 2]])["add"].tolist() == [2, 2, 2, 3, 3, 3]
    tosakit.register_custom("tests", engine, lambda arrays, attributes: arrays)
    with pytest.raises(InputError, match=r"must have shape \[6\]"):
        model.run([[-1, 2]])


def test_precise_mode_computes_in_fp64():
    b = tosakit.Builder()
    graph = b.build(b.add(b.input("x", [1], "fp16"), 2.0**-14))
    assert tosakit.run(graph, [[1.0]])["add"].tolist() == [1.0]
    assert tosakit.run(graph, [[1.0]], precise=True)["add"].tolist() == [1 + 2.0**-14]


def test_the_builder_has_a_method_for_each_operator():
    assert [name for name in OPERATORS if not callable(getattr(tosakit.Builder, name.lower(), None))] == []


def test_the_builder_refuses_a_bad_operator_at_once():
    b = tosakit.Builder()
    with pytest.raises(tosakit.InvalidGraph, match="bias has 3 elements; expected 1 or 8"):
        b.conv2d(b.input("x", (1, 4, 4, 2), "fp32"), np.ones((8, 1, 1, 2)), [0, 0, 0])


def test_run_remembers_bytes_but_never_their_variables():
    binary = tosakit.serialize(counter())
    assert [tosakit.run(binary, [[1, 2]])["y"].tolist() for _ in range(2)] == [[1, 12]] * 2
    b = tosakit.Builder()
    binary = tosakit.serialize(b.build(b.abs(b.input("x", [1], "int32"))))
    results = [tosakit.run(binary, [[x]])["abs"] for x in (-1, -2, -3)]
    assert results == [1, 2, 3]
    assert recent.interpreter_for(binary, "8k", False) is recent.interpreter_for(binary, "8k", False)


def test_run_tells_apart_graphs_that_differ_in_one_weight():
    for place in [*range(5000, 5008)] * 2:
        b, weights = tosakit.Builder(), np.arange(10_000) == place
        binary = tosakit.serialize(b.build(b.add(b.input("x", [1], "int32"), weights.astype(np.int32))))
        assert tosakit.run(binary, [[0]])["add"].argmax() == place
