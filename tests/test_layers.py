"""What layers do beyond the TFLite operators, which are held against LiteRT elsewhere."""

import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from test_datasets import scaled

import tosakit
from tosakit import layers
from tosakit.layers import Quant, real

RNG = np.random.default_rng()
INT8, UINT8, INT16 = Quant("int8", 0.05, -20), Quant("uint8", 0.05, 100), Quant("int16", 2e-4)


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def run(layer, *inputs):
    """Inputs are (array, type)."""
    graph = layers.build(layer, {f"x{i}": (x.shape, kind) for i, (x, kind) in enumerate(inputs)})
    assert tosakit.check(graph).status is tosakit.Status.VALID
    results = list(tosakit.run(graph, [x for x, _ in inputs]).values())
    return results if len(results) > 1 else results[0]


def encoded(values, kind):
    if not isinstance(kind, Quant):
        return values.astype(kind)
    info = np.iinfo(kind.dtype)
    return np.clip(np.rint(values / kind.scale) + kind.zero_point, info.min, info.max).astype(kind.dtype)


def decoded(codes, kind):
    return (codes.astype(float) - kind.zero_point) * kind.scale if isinstance(kind, Quant) else codes.astype(float)


def assert_means(result, expected, kind):
    """The result is the real one, to a step or to the float's precision."""
    error = kind.scale * 1.01 if isinstance(kind, Quant) else {"float32": 2e-5, "float16": 2e-2}[kind]
    np.testing.assert_allclose(decoded(result, kind), decoded(encoded(expected, kind), kind), atol=error, rtol=0)


KINDS = pytest.mark.parametrize("kind", ["float32", "float16", INT8, UINT8, INT16], ids=str)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "float16", "float32"])
@pytest.mark.parametrize(("sizes", "lengths"), [(3, [6, 6, 6]), ([2, -1, 5], [2, 11, 5])])
def test_split_is_one_slice_for_each_view(dtype, sizes, lengths):
    names = [f"output{i}_7" for i in range(3)]
    inputs = {"input0_7": ((1, 18, 4, 4), dtype)}
    built = layers.build(lambda x: layers.split(x, sizes, axis=1), inputs, names, block="Op_SPLIT_block_7")
    graph = tosakit.load(tosakit.serialize(built))
    (block,) = graph.blocks
    assert (block.name, block.inputs, block.outputs) == ("Op_SPLIT_block_7", ["input0_7"], names)
    tensors = [value for value in block.values if value.dtype.name != "shape"]
    assert (len(tensors), [value.data for value in tensors if value.data]) == (4, [])
    shapes = {value.name: value.stored().tolist() for value in block.values if value not in tensors}
    found = [(node.op, *node.inputs[:1], *map(shapes.get, node.inputs[1:]), *node.outputs) for node in block.nodes]
    starts = [0, *itertools.accumulate(lengths)]
    assert [node for node in found if node[0] != "CONST_SHAPE"] == [
        ("SLICE", "input0_7", [0, start, 0, 0], [1, length, 4, 4], name)
        for start, length, name in zip(starts, lengths, names)
    ]
    x = RNG.integers(0, 100, (1, 18, 4, 4)).astype(dtype)
    assert (np.concatenate(list(tosakit.run(graph, [x]).values()), 1) == x).all()


def convolved(x, weight, stride, padding):
    """Channels last, for any number of axes."""
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[1:], range(1, x.ndim))
    windows = windows[(slice(None), *[slice(None, None, stride)] * len(padding), 0)]
    return np.tensordot(windows, np.moveaxis(weight, 0, -1), weight.ndim - 1)


def weights_for(kind, shape):
    """Real weights and bias, and the same as a layer takes them."""
    weight, bias = RNG.uniform(-0.2, 0.2, shape), RNG.uniform(-1, 1, shape[0])
    if not isinstance(kind, Quant):
        return weight, bias, (weight, bias)
    scales = np.float32(RNG.uniform(0.002, 0.004, shape[0]))
    rows = scales.reshape(-1, *[1] * (len(shape) - 1))
    codes, offsets = np.rint(weight / rows), np.rint(bias / scales / kind.scale)
    return codes * rows, offsets * scales * kind.scale, (layers.constant(codes, Quant("int8", scales)), offsets)


def out_for(kind):
    return kind if isinstance(kind, Quant) else None


@KINDS
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NDHWC", "NCDHW"])
def test_convolution_with_explicit_padding_in_each_layout(kind, layout):
    rank, first = len(layout), layout[1] == "C"
    x, padding = encoded(RNG.uniform(-3, 3, (2, 7, 6, 5, 3)[-rank:]), kind), [(2, 0), (0, 1), (1, 1)][: rank - 2]
    weight, bias, given = weights_for(kind, (*(4, 2, 3, 2)[: rank - 1], 3))
    layer = layers.conv2d if rank == 4 else layers.conv3d
    result = run(
        lambda x: layer(x, *given, 2, padding, out=out_for(kind), activation=(-1, 2), layout=layout),
        (np.moveaxis(x, -1, 1) if first else x, kind),
    )
    expected = np.clip(convolved(decoded(x, kind), weight, 2, padding) + bias, -1, 2)
    assert_means(np.moveaxis(result, 1, -1) if first else result, expected, kind)


@KINDS
@pytest.mark.parametrize("padding", ["VALID", "SAME", [(4, 0), (1, 3)]], ids=str)
def test_transpose_convolution_works_out_its_size(kind, padding):
    x = encoded(RNG.uniform(-3, 3, (1, 4, 5, 2)), kind)
    weight, bias, given = weights_for(kind, (3, 3, 3, 2))
    spread = np.zeros((1, 7, 9, 2))
    spread[:, ::2, ::2] = decoded(x, kind)
    full = convolved(spread, weight[:, ::-1, ::-1], 1, [(2, 2)] * 2) + bias
    expected = full if padding == "VALID" else full[:, :-1, :-1] if padding == "SAME" else full[:, 4:, 1:-3]
    assert_means(
        run(lambda x: layers.transpose_conv2d(x, *given, 2, padding, out=out_for(kind)), (x, kind)), expected, kind
    )


@KINDS
def test_an_average_that_counts_padding(kind):
    x, padding = encoded(RNG.uniform(-3, 3, (1, 6, 7, 1)), kind), [(1, 1), (2, 0)]
    result = run(lambda x: layers.avg_pool2d(x, 3, 2, padding, count_padding=True), (x, kind))
    assert_means(result, convolved(decoded(x, kind), np.full((1, 3, 3, 1), 1 / 9), 2, padding), kind)


@KINDS
@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (layers.hard_swish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
        (layers.elu, lambda x: np.where(x < 0, np.expm1(x), x)),
        (layers.absolute, np.abs),
        (layers.negate, np.negative),
        (lambda x, out: layers.relu(x, out, (-0.5, 1.5)), lambda x: np.clip(x, -0.5, 1.5)),
        (lambda x, out: layers.mean(x, (0, 2), out=out), lambda x: x.mean((0, 2))),
        (lambda x, out: layers.pad(x, [(1, 0), (0, 0), (0, 2)]), lambda x: np.pad(x, [(1, 0), (0, 0), (0, 2)])),
        (lambda x, out: layers.strided_slice(x, np.s_[::-2, None, 1, 1::3]), lambda x: x[::-2, None, 1, 1::3]),
        (lambda x, out: layers.batch_matmul(x, x, out, transpose_b=True), lambda x: x @ x.swapaxes(1, 2)),
    ],
)
def test_layers_mean_the_same_in_every_type(kind, layer, function):
    x = encoded(RNG.uniform(-2, 2, (5, 4, 6)), kind)
    assert_means(run(lambda x: layer(x, out=out_for(kind)), (x, kind)), function(decoded(x, kind)), kind)


@pytest.mark.parametrize("kind", [INT8, UINT8, INT16], ids=str)
@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (lambda a, b, out: layers.concat([a, b], 1, out), np.hstack),
        (lambda a, b, out: layers.stack([a, b], 0, out), np.stack),
        (layers.maximum, lambda pair: np.maximum(*pair)),
        (layers.squared_difference, lambda pair: np.subtract(*pair) ** 2),
    ],
)
def test_inputs_of_unlike_scales(kind, layer, function):
    other = kind._replace(scale=kind.scale * 0.7, zero_point=kind.zero_point // 2)
    inputs = [(encoded(RNG.uniform(-0.4, 0.4, (9, 9)), one), one) for one in (kind, other)]
    result, expected = run(lambda a, b: layer(a, b, kind), *inputs), function([decoded(*pair) for pair in inputs])
    steps = 4 if layer is layers.squared_difference else 1  # int16 inputs lose a bit each on their common scale
    np.testing.assert_allclose(decoded(result, kind), expected, atol=steps * kind.scale, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize(("size", "result"), [((70, 3), (2, 900)), ((1, 1), (3, 4)), ((2, 1500), (3, 2051))])
def test_resizes_that_are_not_one_legal_resize(dtype, size, result):
    x = (RNG.uniform(0, 1, (1, 1, *size)) * (30000 if dtype == "int16" else 120)).astype(dtype)
    policies = [("center", False), ("top_left", False), ("top_left", True)]
    for mode, (sampling, aligned), border in itertools.product(
        ["nearest", "bilinear"], policies, ["constant", "replicate"]
    ):
        found = run(lambda x: layers.resize(x, result, mode, sampling, aligned, "NCHW", border, 77), (x, dtype))  # noqa: B023
        case = {"interpolation": mode, "sampling": sampling, "align_corners": aligned, "border": border}
        expected, _ = scaled(SimpleNamespace(layout="NCHW", size=result, border_value=77, **case), x)
        np.testing.assert_allclose(found, expected, rtol=2**-15, atol=1e-4 if dtype == "float32" else 0.501)


def test_resize_to_another_quantization_with_a_border_of_real_zero():
    x, out = np.full((1, 1, 1, 1), 140, np.uint8), Quant("int8", 0.1, -5)
    result = run(lambda x: layers.resize(x, (1, 2), "bilinear", border="constant", out=out), (x, UINT8))
    assert result.ravel().tolist() == [10, 10]  # three quarters of 2.0


def test_division_and_square_root_are_correctly_rounded():
    a, b = (np.float32(RNG.uniform(1, 4, 200_000) * 10.0 ** RNG.integers(-9, 9, 200_000)) for _ in "ab")
    quotient, root = run(lambda a, b: [real.quotient(a, b), real.root(a)], (a, "fp32"), (b, "fp32"))
    assert (quotient == a / b).all()
    assert (root == np.sqrt(a)).all()


def test_a_large_gain_saturates_and_breaks_no_rule():
    x = np.int16([-32768, -2, -1, 0, 1, 32767])
    for gain in (4e4, 1e7, 1e12):
        result = run(lambda x: layers.quantize(x, Quant("int16", 1 / gain)), (x, Quant("int16", 1)))  # noqa: B023
        assert result.tolist() == [-32768] * 3 + [0] + [32767] * 2


def test_layers_mix_with_the_builder_and_keep_state():
    b = tosakit.Builder()
    x = layers.wrap(b, b.abs(b.input("x", [2], "int32")))
    total = layers.Variable(b, "total", [2], "int32", initial=[-100000, 70000])
    total.write(result := layers.add(total.read(), x))
    model = tosakit.Interpreter(b.build(b.negate(result.value(b))))
    assert [next(iter(model.run([np.int32([1, -300])]).values())).tolist() for _ in range(2)] == [
        [99999, -70300], [99998, -70600],
    ]  # fmt: skip


def test_supports_gives_the_reasons():
    def pool(x):
        return layers.max_pool2d(x, (1, 9000))

    image = (1, 1, 9000, 1)
    assert layers.supports(pool, {"x": (image, INT8)}, ["PRO-INT"], [], level="none")
    for kind, target, reason in [
        (INT8, {}, "MAX_KERNEL"),
        ("fp32", {"profiles": ["PRO-INT"], "level": "none"}, "PRO-FP"),
        (INT16, {"extensions": [], "level": "none"}, "EXT-INT16"),
        ("int32", {}, "int32"),
    ]:
        verdict = layers.supports(pool, {"x": (image, kind)}, **target)
        assert not verdict
        assert reason in verdict.reasons[0]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: layers.split(x, 3, 1), "3 equal views"),
        (lambda x: layers.split(x, [1, 1], 1), "views of"),
        (lambda x: layers.split(x, 2, 4), "axis is 4"),
        (lambda x: layers.resize(x, 2, align_corners=True), "top_left"),
        (lambda x: layers.resize(x, (0, 2)), "size is"),
        (lambda x: layers.resize(x, 2, layout="HWC"), "layout"),
        (lambda x: layers.conv2d(x, np.ones((1, 1, 1, 2))), "need a scale"),
        (lambda x: layers.conv2d(x, layers.constant(np.ones((1, 1, 1, 2)), INT8)), "for its output"),
        (lambda x: layers.conv2d(x, layers.constant(np.ones((1, 1, 1, 3)), INT8), out=INT8), "do not fit"),
        (lambda x: layers.max_pool2d(x, 2, padding="FULL"), "padding"),
        (lambda x: layers.add(x, x, INT8, "swish"), "activation"),
        (lambda x: layers.add(x, x, Quant("int8", -1)), "scale"),
        (lambda x: layers.add(x, x, Quant("int8", 1, 300)), "zero point"),
        (lambda x: layers.space_to_depth(x, 3), "shape"),
        (lambda x: layers.depth_to_space(x, 0), "block"),
    ],
)
def test_mistakes_are_named(layer, message):
    (reason,) = layers.supports(layer, {"x": ((1, 4, 4, 2), INT8)}).reasons
    assert message in reason


@pytest.mark.parametrize("page", ["layers.md", "datasets.md"])
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall("```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
