"""The compiled path against the NumPy path, bit for bit. TOSAKIT_TEST_SEEDS sets how many cases each row gets."""

import itertools
import os

import numpy as np
import pytest
from cases import CUSTOM_NAMES, ROWS, Draw, random_case, row_id, seeded
from chains import random_chain
from support import assert_same_bits

import tosakit
from benchmarks.networks import NETWORKS, TYPES
from tosakit.kernels.driver import Segment
from tosakit.kernels.expr import wrap
from tosakit.kernels.ir import Function
from tosakit.kernels.targets import Target, target_named
from tosakit.kernels.views import address_of
from tosakit.numerics.dtypes import I8, I16, I32
from tosakit.runtime import engines, plan
from tosakit.runtime.inputs import random_tensor

SEEDS = int(os.environ.get("TOSAKIT_TEST_SEEDS", "3"))


def available(target):
    try:
        return bool(target_named(target))
    except tosakit.Unsupported:
        return False


TARGETS = [target for target in ("native", "avx2", "generic") if available(target)]
SETTINGS = [{"target": target, "threads": threads} for threads in (2, 1) for target in TARGETS]

# These have no kernel: they are views, or NumPy runs them inside a plan.
WITHOUT_KERNELS = {
    "CONST", "CONST_SHAPE", "IDENTITY", "REVERSE", "SLICE", "TRANSPOSE", "RESHAPE", "CUSTOM", "VARIABLE",
    "VARIABLE_READ", "VARIABLE_WRITE", "FFT2D", "RFFT2D", "GATHER", "SCATTER", "POW", "ROW_GATHER",
    *(op for op, _ in ROWS if op.endswith("_BLOCK_SCALED")),
}  # fmt: skip


@pytest.fixture(autouse=True)
def passing_custom():
    tosakit.register_custom(*CUSTOM_NAMES, lambda arrays, positions: [arrays[i] for i in positions])


@pytest.fixture
def segments(monkeypatch):
    """Whether each stretch of generated code that ran passed its checks."""
    outcomes, run = [], Segment.run

    def recorded(self, scratch):
        outcomes.append(run(self, scratch))
        return outcomes[-1]

    monkeypatch.setattr(Segment, "run", recorded)
    return outcomes


def outcome(graph, inputs, outputs=None, **options):
    """Two runs' results, or the findings."""
    try:
        model = tosakit.Interpreter(graph, **options)
        return [model.run(inputs, outputs) for _ in range(2)]
    except tosakit.Unpredictable as error:
        return error.findings


def compare(graph, inputs, settings, precise=False, outputs=None):
    expected = outcome(graph, inputs, outputs, engine="numpy", precise=precise)
    for options in settings:
        actual = outcome(graph, inputs, outputs, engine="compiled", precise=precise, **options)
        if isinstance(expected[0], tosakit.Finding):
            assert actual == expected
            continue
        assert isinstance(actual[0], dict), actual
        for found, wanted in zip(actual, expected):
            assert list(found) == list(wanted)
            for name in wanted:
                assert_same_bits(found[name], wanted[name])
                assert found[name].tobytes() == wanted[name].tobytes() or precise, "the NaNs differ"


@pytest.mark.parametrize(("op", "row"), ROWS, ids=[row_id(*case) for case in ROWS])
def test_every_operator_and_type_row(op, row):
    settings = itertools.islice(itertools.cycle(SETTINGS), int(seeded(op, row.types).integers(6)), None)
    for seed, options in zip(range(SEEDS), settings):
        rng = seeded("compiled", op, row.types, seed)
        case = random_case(op, row, rng, scale=(1, 12, 400)[seed % 3])
        compare(*case, [options], precise=rng.random() < 0.2)


@pytest.mark.parametrize("op", sorted({op for op, _ in ROWS} - WITHOUT_KERNELS))
def test_the_comparison_reaches_generated_code(op, segments):
    for seed, (_, row) in itertools.product(range(6), [case for case in ROWS if case[0] == op]):
        compare(*random_case(op, row, seeded("reached", op, seed), scale=12, risk=0), SETTINGS[:1])
        if any(segments):
            return
    pytest.fail(f"no case of {op} ran a kernel")


@pytest.mark.parametrize("seed", range(25 * SEEDS))
def test_fused_chains(seed):
    rng = seeded("chain", seed)
    compare(*random_chain(rng), [SETTINGS[seed % len(SETTINGS)]], precise=rng.random() < 0.1)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name, dtype, segments):
    graph = NETWORKS[name](dtype, size=34, width=3, **({"depth": 1} if name == "transformer" else {}))
    model = tosakit.Interpreter(graph)
    inputs = [random_tensor(value, seeded(name)) for value in model.inputs]
    compare(graph, inputs, SETTINGS)
    compare(graph, inputs, SETTINGS[:1], outputs=list(model.tensors))
    assert segments and all(segments)


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("position", [0, 1, 70_000, 99_998])
def test_a_check_in_a_fused_kernel_names_its_operator_and_element(options, position, segments):
    b = tosakit.Builder()
    total = b.rename(b.add(b.cast(b.input("x", [99_999], I16), I32), 2**31 - 100), "total")
    graph = b.build(b.rescale(total, I8, 1 << 30, 60))
    x = np.zeros(99_999, np.int16)
    model = tosakit.Interpreter(graph, engine="compiled", **options)
    x[position] = 100
    with pytest.raises(tosakit.Unpredictable, match=rf"total \(ADD\): element \[{position}\]: 100 \+ 2147483548"):
        model.run([x])
    x[position] = 99
    assert set(model.run([x])["rescale"]) == {2}
    assert segments == [False, True]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_a_partial_sum_that_overflows_and_comes_back_is_caught(options):
    b = tosakit.Builder()
    weights = np.repeat([127, -127], 140_000).reshape(1, 1, 1, -1)
    graph = b.build(b.conv2d(b.input("x", weights.shape, I8), weights))
    model = tosakit.Interpreter(graph, engine="compiled", **options)
    assert model.run([np.ones(weights.shape, np.int8)])["conv2d"].item() == 0
    with pytest.raises(tosakit.Unpredictable, match="accumulator-overflow"):
        model.run([np.full(weights.shape, 127, np.int8)])


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("constant", [0, 1])
def test_padding_is_not_multiplied_by_an_infinite_weight(options, constant):
    draw = Draw(seeded("padding"))
    weights = np.ones((1, 3, 3, 1))
    weights[0, 0, 0] = np.inf
    x = draw.input(np.ones((1, 4, 4, 1)), tosakit.numerics.dtypes.FP32)
    case = draw.finish(draw.builder.conv2d(x, draw.operand(weights, x.dtype, constant), pad=(1, 1, 1, 1)))
    result = tosakit.Interpreter(case.graph, engine="compiled", **options).run(case.inputs)["conv2d"][0, ..., 0]
    assert result[0].tolist() == [4, 6, 6, 4] and np.isposinf(result[1:, 1:]).all()


def test_auto_compiles_only_once_it_pays(segments, monkeypatch):
    b = tosakit.Builder()
    model = tosakit.Interpreter(b.build(b.abs(b.input("x", [1000], I32))))
    x = np.arange(1000) - 500
    assert_same_bits(model.run([x])["abs"], np.abs(x).astype(np.int32))
    assert not segments
    monkeypatch.setattr(engines, "compile_cost", lambda steps: 0)
    assert_same_bits(model.run([x])["abs"], np.abs(x).astype(np.int32))
    assert segments == [True]


def test_auto_compiles_a_slow_graph_that_runs_again(segments, monkeypatch):
    monkeypatch.setattr(engines, "compile_cost", lambda steps: 1 << 60)
    b = tosakit.Builder()
    model = tosakit.Interpreter(b.build(b.abs(b.input("x", [500_000], I32))))
    for expected in [], [True]:
        model.run([np.ones(500_000, np.int32)])
        assert segments == expected


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("row", [1, 5, 8, 16, 32, 256])
def test_byte_tables_at_every_vector_width(target, row):
    b, table = tosakit.Builder(), seeded("table").permutation(256) - 128
    graph = b.build(b.table(b.slice(b.input("x", [256, row + 1], I8), (0, 0), (256, row)), table))
    codes = (np.arange(256)[:, None] + 37 * np.arange(row + 1)) % 256
    result = tosakit.Interpreter(graph, engine="compiled", target=target).run([codes - 128])["table"]
    assert result.tolist() == table[codes[:, :row]].tolist()


@pytest.mark.parametrize("dtype", ["int8", "int16", "fp16", "bf16", "fp32", "fp8e5m2"])
@pytest.mark.parametrize("constant", [0, 1])
def test_one_channel_with_many_filters_equals_each_filter_alone(dtype, constant):
    b, rng = tosakit.Builder(), seeded("filters", dtype)
    x = b.input("x", (2, 9, 7, 1), dtype)
    w = tosakit.Value("w", I8 if x.dtype.is_int else x.dtype, (3, 2, 1, 11))
    inputs = [random_tensor(value, rng) for value in (x, w)]
    w = b.const(inputs.pop(), w.dtype) if constant else b.input("w", w.shape, w.dtype)
    options = {"pad": (1, 1, 2, 0), "stride": (2, 1), "dilation": (1, 2)}
    options |= {"input_zp": 5, "weight_zp": -3} if dtype == "int8" else {}
    alone = [b.depthwise_conv2d(x, b.slice(w, (0, 0, 0, m), (3, 2, 1, 1)), **options) for m in range(11)]
    graph = b.build(b.depthwise_conv2d(x, w, **options), *alone)
    together, *apart = tosakit.run(graph, inputs).values()
    assert_same_bits(together, np.concatenate(apart, -1))
    compare(graph, inputs, SETTINGS)


def test_an_int64_index_is_computed_by_a_kernel(segments):
    b = tosakit.Builder((1, 1))
    graph = b.build(b.argmax(b.input("x", (40, 21), I8), 1, out_type="int64"))
    compare(graph, [seeded("index").integers(-128, 128, (40, 21))], SETTINGS)
    assert segments and all(segments)


@pytest.fixture
def wide_target():
    target = Target("generic", "")
    target.vector_bits, target.lanes, target.registers, target.has_byte_dot = 512, 16, 32, True
    return target


@pytest.mark.parametrize("op", ["CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "MATMUL", "narrow chains"])
def test_the_byte_dot_product_on_any_cpu(op, wide_target, monkeypatch):
    """The path of VNNI, with its one instruction spelt out."""
    spelt_out, call = [], Function.call

    def emulated(code, name, result, *arguments):
        if "vpdpbusd" not in name:
            return call(code, name, result, *arguments)
        spelt_out.append(name)
        total, unsigned, signed = (code._known(value, "int") for _, value in arguments)
        products = [(unsigned >> shift & 255) * wrap(signed >> shift, 8) for shift in (0, 8, 16, 24)]
        return code.value(sum(products, total), "i32")

    monkeypatch.setattr(Function, "call", emulated)
    monkeypatch.setattr(plan, "target_named", lambda name: wide_target)
    row = next((row for name, row in ROWS if name == op and row.types[0] is I8), None)
    for seed in range((2 if row else 8) * SEEDS):
        rng, scale = seeded("bytes", op, seed), (1, 12, 400)[seed % 3]
        compare(*(random_case(op, row, rng, scale=scale, risk=0) if row else random_chain(rng, narrow=True)), [{}])
    assert spelt_out


@pytest.mark.parametrize("exponents", [(3, 11_000), (1, 1), (1, 11_000), (11_000, 3)], ids=str)
def test_elementwise_work_that_numpy_does_in_pieces(exponents):
    b, rng = tosakit.Builder(), seeded("pieces")
    x, y = b.input("x", (3, 11_000), "fp16"), b.input("y", exponents, "fp16")
    graph = b.build(b.pow(x, b.transpose(y, (1, 0)) if exponents[1] == 3 else y))
    inputs = [rng.uniform(0.5, 2, value.shape).astype(np.float16) for value in (x, y)]
    compare(graph, inputs, SETTINGS[:1])
    inputs[0][2, -1] = -1
    with pytest.raises(tosakit.Unpredictable, match=r"element \[2, 10999\]: the base -1.0 is negative"):
        tosakit.Interpreter(graph, engine="compiled").run(inputs)


def test_the_address_of_an_array():
    arrays = [
        np.zeros((3, 4)),
        np.frombuffer(b"read only", np.uint8, offset=3),
        np.zeros((3, 4))[::-1, 1:],
        np.array(5),
    ]
    assert [address_of(array) for array in arrays] == [array.ctypes.data for array in arrays]


@pytest.mark.parametrize("dtype", ["int8", "fp32"])
def test_windows_that_lie_wholly_in_the_padding(dtype):
    b, rng = tosakit.Builder(), seeded("padding only")
    x, outputs = b.input("x", (2, 1, 2, 2), dtype), []
    for taps, stride, before, after in itertools.product([1, 2, 3], [1, 2, 3], range(-2, 3), range(-2, 3)):
        weights = rng.integers(-9, 9, (3, taps, 2, 2))
        if min(before, after) > -taps and before + after + taps > 0:
            outputs.append(b.transpose_conv2d(x, weights, 1, (before, after, 1, -1), (stride, 2)))
    outputs.append(b.conv2d(x, np.ones((3, 1, 1, 2)), 1, pad=(1, 1, 0, 0), stride=(2, 1)))
    outputs.append(b.conv2d(x, np.ones((3, 1, 1, 2)), 1, pad=(2, 0, 0, 0), stride=(2, 1)))
    compare(b.build(*outputs), [random_tensor(x, rng)], SETTINGS[:1])


@pytest.mark.parametrize("dtype", ["int8", "int16", "fp32"])
@pytest.mark.parametrize("shape", [(8, 8, 8), (7, 9, 17), (2, 33, 15), (90, 41, 37)], ids=str)
def test_transposing_in_squares(dtype, shape, segments):
    b = tosakit.Builder()
    x, orders = b.input("x", shape, dtype), list(itertools.permutations(range(3)))
    graph = b.build(*(b.transpose(b.reverse(x, 0), order) for order in orders))
    given = random_tensor(x, seeded("squares"))
    for options in SETTINGS:
        results = tosakit.Interpreter(graph, engine="compiled", **options).run([given])
        assert all(
            np.array_equal(found, given[::-1].transpose(order)) for found, order in zip(results.values(), orders)
        )
    assert segments


@pytest.mark.parametrize("op", ["CONV2D", "TRANSPOSE_CONV2D", "MATMUL"])
def test_weights_that_a_kernel_packs(op, monkeypatch):
    monkeypatch.setattr(plan, "_WORTH_A_KERNEL", 0)
    for seed, row in enumerate([row for name, row in ROWS if name == op and row.since == (1, 0)] * SEEDS):
        compare(*random_case(op, row, seeded("packed", op, seed), scale=400, risk=0), [SETTINGS[seed % len(SETTINGS)]])
