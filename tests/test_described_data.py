"""Tests that only describe their inputs."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import tosakit
from tools.arm_suite import generate
from tosakit.compliance.folders import folder_files, write_test
from tosakit.conformance.cases import Case, find_tests
from tosakit.conformance.described import described
from tosakit.conformance.dot_data import _stream
from tosakit.runtime.inputs import accept


def entry(generator, data_type="INT8", shape=(4,), op="ABS", position=0, **info):
    fields = {"generator": generator, "data_type": data_type, "shape": list(shape), "op": op, "input_pos": position}
    return fields | {"input_type": "VARIABLE", f"{generator.lower()}_info": info}


def test_the_recurrence_far_along():
    multiplier = (8 * 7 + 1) * 0x705A5E75 % 2**32
    state, expected = multiplier + 1, []
    for _ in range(140_000):
        expected.append((-1 if state >> 31 else 1) * np.float32(state & 0x7FFFFFFF) / np.float32(0x7FFFFFFF))
        state = (state * multiplier + 1) % 2**32
    assert np.array_equal(_stream(7, 60_000, 80_000), expected[60_000:])


def test_each_generator():
    random = described(entry("PSEUDO_RANDOM", "FP16", (500,), rng_seed=2**64 - 1, range=["-3.0", "7.0"], round=True))
    assert set(random.tolist()) == set(range(-3, 8))
    unsigned = described(
        entry("PSEUDO_RANDOM", shape=(99,), rng_seed=1, range=["200", "255"]) | {"unsigned_data": True}
    )
    assert unsigned.dtype == np.int8 and unsigned.view(np.uint8).min() >= 200
    indices = described(entry("PSEUDO_RANDOM", "INT32", (3, 9), "SCATTER", 1, rng_seed=1, range=["0", "8"]))
    assert (np.sort(indices) == np.arange(9)).all()
    assert described(entry("FIXED_DATA", "INT48", (2, 1), data=[-(2.0**47), 5.0])).tolist() == [[-(2**47)], [5]]
    assert described(entry("FULL_RANGE", start_val=126)).tolist() == [126, 127, -128, -127]
    assert described(entry("SPECIAL", special_test_set="FIRST_MAX_THEN_MINUS_ONES")).tolist() == [127, -1, -1, -1]
    assert np.isnan(described(entry("SPECIAL", "FP32", (50,)))).any()
    large = described(entry("DOT_PRODUCT", "FP16", (1, 50, 15), "MATMUL", s=1, ks=15, out_type="FP16"))
    assert 0.5 <= np.abs(large).min() * math.sqrt(16) / 255.875 < np.abs(large).max() * 4 / 255.875 <= 1


def lazy_test(entries):
    b = tosakit.Builder()
    graph = b.build(b.intdiv(b.input("a", (900,), "int32"), b.input("b", (900,), "int32")))
    zeros = dict.fromkeys("ab", np.zeros(900, np.int32))
    meta = {"data_gen": {"version": "1.2", "tensors": entries}}
    files = folder_files(Path("t"), graph, zeros, {"intdiv": {"mode": "EXACT"}}, meta=meta)
    write_test({path: chunks for path, chunks in files.items() if path.suffix != ".npy"})


def test_special_values_leave_out_what_the_operator_forbids(command):
    lazy_test({name: entry("SPECIAL", "INT32", (900,), "INTDIV", at, rng_seed=5) for at, name in enumerate("ab")})
    assert command("test", "t").status == command("run", "t").status == 0
    inputs = Case(Path("t")).inputs
    assert inputs["b"].all() and {-(2**31), 2**31 - 1, -1} <= set(inputs["b"].tolist())
    assert sorted(path.name for path in Path("t").iterdir()) == ["desc.json", "test.tosa"]
    np.save("t/b.npy", np.full(900, 7, np.int32))
    assert (Case(Path("t")).inputs["b"] == 7).all()


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (entry("NOISE"), "lacks the generator 'NOISE'"),
        (entry("FIXED_DATA", data=[1, 2, 3]), "describes no data"),
        (entry("FIXED_DATA"), "lacks 'data'"),
        (entry("FULL_RANGE", "INT32"), "too many values"),
        (entry("PSEUDO_RANDOM", shape=(2**40,)), "2^31 elements or more"),
        (entry("PSEUDO_RANDOM", shape=(-1,)), "the shape is [-1]"),
        (entry("PSEUDO_RANDOM", range=["9", "1"]), "is empty"),
        (entry("PSEUDO_RANDOM", "FP99"), "not a TOSA type"),
        (entry("DOT_PRODUCT", "FP32", s=6, ks=1, out_type="FP32"), "no set 6"),
        ([], "describes no data"),
    ],
)
def test_a_bad_description_names_its_tensor(command, fields, text):
    lazy_test(dict.fromkeys("ab", fields))
    status, _, err = command("run", "t")
    assert status == 3 and text in err and "description of 'a'" in err


def test_arms_lazy_tests_run_and_its_bits_are_ours(arm_env, command, tmp_path):
    options = "--test-type", "positive", "--operators", "rfft2d"
    generate(arm_env, tmp_path / "full", *options)
    compared = set()
    for _, path in find_tests([tmp_path / "full"]):
        case = Case(path)
        for name, fields in json.loads(path.read_text())["meta"]["data_gen"]["tensors"].items():
            if fields["generator"] == "DOT_PRODUCT":
                value = next(value for value in case.graph.main.values if value.name == name)
                theirs = value.stored() if value.data else accept(case.inputs[name], value, "input")
                assert described(fields).tobytes() == theirs.tobytes(), path
                compared.add(fields["dot_product_info"]["s"])
    assert compared == set(range(6))
    generate(arm_env, tmp_path / "lazy", "--lazy-data-generation", "--operators", "negate")
    assert not list((tmp_path / "lazy").rglob("*.npy"))
    assert command("test", "lazy", "-j", 1).status == 0
