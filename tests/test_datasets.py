"""Datasets, and every scale case against the formulas, which are written out again here."""

import functools
import itertools
import re
from fractions import Fraction
from math import floor

import numpy as np
import pytest

import tosakit
from tosakit import datasets
from tosakit.datasets import concat, product, values, zipped

LETTERS, DIGITS = values("letter", "abc"), values("digit", range(2))


def test_product_varies_the_right_side_fastest():
    assert list(LETTERS * DIGITS) == list(itertools.product("abc", range(2)))
    assert (LETTERS * DIGITS).names == ("letter", "digit")
    assert product(LETTERS, DIGITS, values("flag", [False, True]))[-3]._asdict() == {
        "letter": "c", "digit": 0, "flag": True,
    }  # fmt: skip


def test_concat_zip_slice_and_map():
    assert [row.letter for row in concat(LETTERS, LETTERS[:0], LETTERS[::-2])] == list("abcca")
    assert list(zipped(LETTERS, DIGITS)) == [("a", 0), ("b", 1)]
    assert list((LETTERS + LETTERS).map(lambda row: row.letter.upper())[2:4]) == ["C", "A"]
    assert len(LETTERS * values("none", [])) == 0


def test_datasets_are_lazy():
    read = []
    huge = values("a", range(10**6)) * values("b", values("c", range(10**9)).map(lambda row: read.append(row) or row.c))
    assert (len(huge), read) == (10**15, [])
    assert huge[5 * 10**9 + 7] == (5, 7)
    assert len(read) == 1


def test_misuse_is_refused():
    with pytest.raises(IndexError):
        LETTERS[3]
    for mistake in (
        lambda: LETTERS + DIGITS,
        lambda: LETTERS * LETTERS,
        lambda: LETTERS.map(str) * DIGITS,
        lambda: datasets.scale_cases("weekly"),
        lambda: datasets.scale_cases("full", ["int4"]),
        lambda: datasets.scale_cases("full", vector_bytes=2),
    ):
        with pytest.raises(tosakit.InputError):
            mistake()


@pytest.mark.parametrize((LETTERS * DIGITS).names, LETTERS * DIGITS)
def test_a_dataset_is_a_list_of_pytest_parameters(letter, digit, request):
    assert request.node.name.endswith(f"[{letter}-{digit}]")


def test_vector_shapes():
    def sizes(elements, iterations):
        return [row.shape for row in datasets.vector_shapes(elements, iterations, 3, 2)]

    assert sizes(16, 0) == [(3, 2, 3, 2), (2, 3, 3, 2)]
    assert sizes(16, 1) == [(3, 17, 3, 2), (17, 3, 3, 2)]
    assert [shape[:2] for shape in sizes(5, 3)] == [(3, 14), (3, 16), (14, 3), (16, 3), (14, 16), (16, 14)]
    assert datasets.scale_cases("precommit", ["fp16"], vector_bytes=16)[0].shape == (3, 9, 3, 1)


@pytest.mark.parametrize(
    ("tier", "shapes", "plain", "aligned"),
    [("full", 16, 384, 192), ("precommit", 4, 96, 48), ("nightly", 14, 336, 168)],
)
def test_counts(tier, shapes, plain, aligned):
    assert len(datasets.scale_shapes(tier, 16)) == shapes
    assert [len(datasets.scale_dataset(tier, align_corners=flag)) for flag in (False, True)] == [plain, aligned]
    quantized = datasets.scale_dataset(tier, "qasymm8", quantizations=[(0.5, -10), (0.25, 3)])
    assert (len(quantized), quantized.names[:3]) == (2 * plain, ("shape", "quantization", "layout"))
    for vector_bytes in (4, 8, 64):
        names = {case.name for case in datasets.scale_cases(tier, vector_bytes=vector_bytes)}
        assert len(names) == 6 * (plain + aligned)
        assert all(re.fullmatch("[a-z0-9_]+", name) for name in names)


def test_cases_are_seeded():
    first, again, other = (datasets.scale_cases("precommit", seed=seed)[100] for seed in (0, 0, 1))
    assert first.size == again.size
    assert (first.inputs()["input"] == again.inputs()["input"]).all()
    assert (first.inputs()["input"] != other.inputs()["input"]).any()


@functools.cache
def weights(size, count, interpolation, sampling, aligned):
    """(count, size + 2): what each output takes from each input position, of which the first and last are border."""
    step = Fraction(size - 1, count - 1) if aligned and count > 1 else Fraction(size, count)
    half, found = Fraction(1, 2), np.zeros((count, size + 2))
    for o in range(count):
        position = (o + half) * step if sampling == "center" else o * step
        if interpolation == "nearest":
            found[o, 1 + floor(position + half * aligned)] = 1
        else:
            position -= half * (sampling == "center")
            found[o, 1 + floor(position)] = 1 - position % 1
            found[o, 2 + floor(position)] = position % 1
    return found


def scaled(case, x):
    """The exact result in NCHW, and where it reads no border."""
    x = x.astype(np.float64) if case.layout == "NCHW" else x.astype(np.float64).transpose(0, 3, 1, 2)
    mode = {"constant_values": case.border_value} if case.border == "constant" else {"mode": "edge"}
    policy = case.interpolation, case.sampling, case.align_corners
    rows, columns = (weights(size, count, *policy) for size, count in zip(x.shape[2:], case.size))
    inside = np.outer(*(~side[:, [0, -1]].any(1) for side in (rows, columns)))
    return rows @ np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], **mode) @ columns.T, inside


def assert_scaled(case, x, result):
    assert result.dtype == x.dtype, case
    result = result if case.layout == "NCHW" else result.transpose(0, 3, 1, 2)
    expected, inside = scaled(case, x)
    assert result.shape == expected.shape, case
    assert (case.defined().reshape(inside.shape) == (inside | (case.border != "undefined"))).all(), case
    # Integers are correctly rounded, but for the error of a 15-bit multiplier in int16.
    relative, absolute = {"fp32": (0, 1e-4), "fp16": (2**-11, 1e-4), "s16": (2**-15, 0.5001)}.get(
        case.dtype, (0, 0.5001)
    )
    limit = 0 if case.interpolation == "nearest" else absolute + relative * np.abs(expected)
    assert (np.abs(result - expected) <= limit).all(), case


@pytest.mark.parametrize("dtype", datasets.TYPES)
def test_every_scale_case_agrees_with_the_formulas(dtype):
    for case in {case.name: case for tier in datasets.TIERS for case in datasets.scale_cases(tier, [dtype])}.values():
        graph, inputs = case.build()
        assert [node.op for node in graph.main.nodes].count("RESIZE") == 1, case
        assert_scaled(case, inputs["input"], tosakit.Interpreter(graph, engine="numpy").run(inputs)["output"])


def test_arms_model_runs_the_scale_cases(arm):
    for case in datasets.scale_cases("precommit")[::5]:
        graph, inputs = case.build()
        x = inputs["input"]
        (result,), status, _ = arm.run(tosakit.serialize(graph), [x.view("i1") if x.dtype == np.uint8 else x])
        assert status == 0, case
        if case.dtype != "fp16" or case.interpolation == "nearest":  # there the specification leaves the last bits open
            assert_scaled(case, x, result.view(x.dtype))
