"""The verifier's modes, its configurations, and `tosakit verify`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cases import ROWS, random_case, row_id, seeded

import tosakit
from tools.arm_verifier import ArmVerifier
from tosakit.compliance.modes import MODES_WITH_BOUNDS
from tosakit.compliance.reference import judge_operator
from tosakit.numerics import floats
from tosakit.numerics.dtypes import BF16, FP8E4M3, FP8E5M2, FP16, FP32

NAN, INF = np.nan, np.inf


def config(mode, data_type="FP16", **info):
    entry = {"mode": mode} | ({"data_type": data_type} if data_type else {})
    return {"version": "1.0", "tensors": {"t": entry | ({f"{mode.lower()}_info": info} if info else {})}}


def verify(reference, result, settings, bounds=None):
    bounds = None if bounds is None else np.broadcast_to(np.float64(bounds), np.shape(reference))
    return tosakit.verify_data(np.float64(reference), bounds, np.float16(result), settings, "t")


# With a reference of 1.5, one ULP of fp16 is 2^-10, and so is the unit of a dot product whose bound is 2.
@pytest.mark.parametrize(
    ("settings", "bounds", "below", "above"),
    [
        (config("EXACT"), None, 0, 0),
        (config("ULP", ulp=2), None, 2, 2),
        (config("ULP", ulp="3"), None, 3, 3),
        (config("ULP", None, ulp=1), None, 1, 1),
        (config("ULP", ulp=0.5, ulp_lower=1), None, 1, 0),
        (config("ABS_ERROR"), 4, 6, 6),
        (config("ABS_ERROR", base_bound=2), 4, 9, 9),
        (config("ABS_ERROR", lower_bound=20), 4, 20, 20),
        (config("ABS_ERROR", bound_as_magnitude=True, base_bound=2, normal_divisor=2), -0.25, 16, 16),
        (config("ABS_ERROR", max_compare=2**-5), 1, 32, 32),
        (config("REDUCE_PRODUCT", n=8), None, 6, 6),
        (config("REDUCE_PRODUCT", n=8, m=9), None, 12, 12),
        (config("MAX_RELATIVE", max=2, scale=0.006, ulp_bound=20), None, 40, 40),
        (config("MAX_RELATIVE", max=2, scale=0.006, ulp_bound=1), None, 12, 12),
        (config("PRECOMPUTED"), 2**-7, 8, 8),
        (config("DOT_PRODUCT", s=0, ksb=3, variance_error_bound=99), 2, 6, 6),
        (config("DOT_PRODUCT", s=0, ksb=3, abs_bound=9, variance_error_bound=99), 2, 9, 9),
        (config("DOT_PRODUCT", s=0, ks=3), 2, 3, 3),
        (
            {
                "version": "0.1",
                "tensors": {"t": {"mode": "DOT_PRODUCT", "dot_product_info": {"s": 0, "ks": 3, "data_type": "FP16"}}},
            },
            2,
            3,
            3,
        ),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_each_side_of_each_bound(settings, bounds, below, above, sign):
    reference = np.full(40, sign * 1.5)
    for ulps, expected in (-below - 1, False), (-below, True), (above, True), (above + 1, False):
        result = reference.copy()
        result[7] += sign * ulps * 2.0**-10
        assert bool(verify(reference, result, settings, bounds)) == expected, ulps


@pytest.mark.parametrize(
    ("info", "errors", "failed"),
    [
        ({"s": 1, "ksb": 3}, [2] * 100, ""),
        ({"s": 1, "ksb": 3}, [3, -3] * 50, "variance"),
        ({"s": 3, "ksb": 3}, [1] * 69 + [0] * 31, ""),
        ({"s": 3, "ksb": 3}, [1] * 70 + [0] * 30, "bias"),
        ({"s": 1, "ks": 3}, [1] * 100, ""),
        ({"s": 1, "ks": 3}, [2] * 31 + [0] * 69, "variance"),
        ({"s": 5, "ks": 3}, [1] * 34 + [0] * 66, ""),
        ({"s": 5, "ks": 3}, [1] * 35 + [0] * 65, "bias"),
    ],
)
def test_the_tests_on_a_whole_dot_product(info, errors, failed):
    verdict = verify([1.5] * 100, 1.5 + np.array(errors) * 2.0**-10, config("DOT_PRODUCT", **info), 2)
    assert bool(verdict) != bool(failed) and failed in verdict.reason and not verdict.failures


@pytest.mark.parametrize(
    ("reference", "passing", "failing"),
    [
        (NAN, [NAN], [0, INF]),
        (INF, [INF], [NAN, -INF, 65504]),
        (65504, [65504, INF], [NAN, 65472]),
        (1e9, [INF], [65504]),
        (0.0, [0.0, -0.0], [2**-24]),
        (-(2.0**-20), [-(2.0**-20), 0.0], [2.0**-20]),
        (2.0**-13, [2.0**-13], [0.0]),
    ],
)
def test_the_ends_of_the_range(reference, passing, failing):
    outcomes = [bool(verify([reference], [x], config("ULP", ulp=0.5))) for x in passing + failing]
    assert outcomes == [True] * len(passing) + [False] * len(failing)


def test_a_verdict_says_how_wrong_or_how_close():
    reference = np.full((3, 20_000), 1.5)
    result = reference + 2.0**-10
    assert "50% of the allowance" in str(verify(reference, result, config("ULP", ulp=2)))
    result[0, 5], result[2, 9] = 1.5 + 3 * 2.0**-10, 1.5 - 8 * 2.0**-10
    verdict = verify(reference, result, json.dumps(config("ULP", ulp=2)))
    assert verdict.failures == 2 and not verdict
    assert vars(verdict.worst) == {
        "index": (2, 9), "result": 1.4921875, "reference": 1.5, "low": 1.498046875, "high": 1.501953125, "ulps": 8
    }  # fmt: skip


def test_integers():
    exact, big = config("EXACT", "INT48"), np.array([2**47 - 1])
    assert tosakit.verify_data(big, None, big, exact, "t") and not tosakit.verify_data(big, None, big - 1, exact, "t")
    for unsigned, low, high in (False, -3, 1), (True, 126, 130):
        ends = [np.array([end]).astype(np.int8) for end in (low, high, *range(low - 1, high + 2))]
        settings = config("RESCALE_INEXACT", "INT8", unsigned_data=unsigned)
        assert [bool(tosakit.verify_data(*ends[:2], x, settings, "t")) for x in ends[2:]] == [0, 1, 1, 1, 1, 1, 0]


def test_a_result_of_the_wrong_shape_or_type_is_a_false_verdict():
    settings, one = config("EXACT", "BF16"), np.ones(2, ml_dtypes.bfloat16)
    for result in one, one.view("V2"), one.view(np.uint16), np.repeat(one, 2)[::2]:
        assert tosakit.verify_data(np.ones(2), None, result, settings, "t")
    for result, reason in (one[None], "shape is [1, 2]"), (np.ones(2, np.float16), "type is float16, not bf16"):
        assert reason in tosakit.verify_data(np.ones(2), None, result, settings, "t").reason


def changed(**fields):
    return {"version": "1.0", "tensors": {"t": {"mode": "ULP", "data_type": "FP16", "ulp_info": {"ulp": 1}} | fields}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{", "not valid JSON"),
        ([], r"\$ must be object"),
        ({"tensors": {}}, r"\$ must contain \['version'\]"),
        ({"version": "1"}, r"\$ must contain \['tensors'\]"),
        ({"version": "1", "tensors": {"t": {}}}, r"\$.tensors.t must contain \['mode'\]"),
        ({"version": "1", "tensors": {}}, "no entry for 't'"),
        (changed() | {"extra": 1}, "extra"),
        (changed(mode="CLOSE"), r"\$.tensors.t.mode must be one of"),
        (changed(data_type="HALF"), r"\$.tensors.t.data_type is 'HALF'"),
        (changed(data_type="INT8"), "cannot judge"),
        (changed(ulp_info={"ulp": -1}), r"\$.tensors.t.ulp_info.ulp must be"),
        (changed(ulp_info={"ulp": "many"}), r"\$.tensors.t.ulp_info.ulp must"),
        (changed(ulp_info={"ulp": NAN}), r"\$.tensors.t.ulp_info.ulp must be finite"),
        (changed(ulp_info={"ulp": 1, "ulps": 2}), r"\$.tensors.t.ulp_info must not contain .'ulps'"),
        (changed(mode="DOT_PRODUCT"), "must contain 'dot_product_info'"),
        (config("DOT_PRODUCT", s=0), "either 'ksb'"),
        (config("DOT_PRODUCT", s=0, ksb=1), "needs a bounds tensor"),
        (changed(shape=[2]), r"reference for 't' has shape \[1\]; expected \[2\]"),
    ],
)
def test_bad_configurations(settings, message):
    with pytest.raises(tosakit.TosaError, match=message):
        verify([1], [1], settings)


def test_bad_references():
    with pytest.raises(tosakit.InputError, match="rerun with precise mode"):
        tosakit.verify_data(np.ones(1, np.float32), None, np.ones(1, np.float16), changed(), "t")
    for bound in NAN, -1:
        with pytest.raises(tosakit.InputError, match="bounds no error"):
            verify([1], [1], config("PRECOMPUTED"), bound)


AGAINST_ARM = [
    ("EXACT", {}),
    ("ULP", {"ulp": 0.5, "ulp_lower": 1.0}),
    ("ULP", {"ulp": 5}),
    ("ABS_ERROR", {"base_bound": 4, "lower_bound": 0.5}),
    ("ABS_ERROR", {"base_bound": 2, "bound_as_magnitude": True, "normal_divisor": 2, "max_compare": 2e-4}),
    ("REDUCE_PRODUCT", {"n": 7}),
    ("MAX_RELATIVE", {"max": 3.0, "scale": 0.006, "ulp_bound": 20.0}),
    ("PRECOMPUTED", {}),
    ("FP_SPECIAL", {}),
    ("DOT_PRODUCT", {"s": 1, "ksb": 3, "abs_bound": 6, "variance_error_bound": 1e9}),
    ("DOT_PRODUCT", {"s": 4, "ksb": 30}),
]


@pytest.mark.parametrize(("mode", "info"), AGAINST_ARM)
def test_verdicts_equal_arms_on_both_sides_of_the_last_value_that_passes(arm_env, mode, info):
    theirs, rng, outcomes = ArmVerifier(arm_env), seeded(mode), set()
    # No operator takes MAX_RELATIVE to fp8, and there Arm's verifier ignores the configuration.
    for dtype in [FP32, FP16, BF16] + [FP8E4M3, FP8E5M2] * (mode != "MAX_RELATIVE"):
        settings = config(mode, dtype.name.upper(), **info)
        settings["tensors"]["t"]["shape"] = [1]
        sizes = [0, INF, NAN, 1, dtype.normal_max, dtype.normal_min, 1e300, 1e-310]
        for size in sizes + [size * rng.uniform(0.2, 1.2) for size in sizes[3:6] * 3]:
            reference = np.array([size * rng.choice([1.0, -1.0])])
            bounds = np.array([rng.choice([2, 0.01, min(size, 1e300) if size > 0 else 0])])
            bounds = bounds if mode in MODES_WITH_BOUNDS else None

            def compared(code, dtype=dtype, given=(reference, bounds), settings=settings):
                result = np.array([code], f"u{dtype.bits // 8}").view(dtype.storage)
                ours = bool(tosakit.verify_data(*given, result, settings, "t"))
                assert ours == theirs.verify_data(*given, result, settings, "t"), (dtype, given, hex(code))
                outcomes.add(ours)
                return ours

            with np.errstate(all="ignore"):
                stored = floats.encode(floats.round_to(np.array([*reference, NAN, INF, -INF, 0]), dtype), dtype)
            nearest, *specials = stored.view(f"u{dtype.bits // 8}").tolist()
            for code in specials:
                compared(code)
            for outside in nearest & dtype.min, nearest | dtype.max:
                inside = nearest
                while abs(outside - inside) > 1:
                    middle = (inside + outside) // 2
                    inside, outside = (middle, outside) if compared(middle) else (inside, middle)
    assert outcomes == {True, False}


def test_whole_tensor_tests_and_integer_ranges_equal_arms(arm_env):
    theirs, outcomes = ArmVerifier(arm_env), []

    def compare(settings, *arrays):
        settings["tensors"]["t"]["shape"] = list(arrays[0].shape)
        outcomes.append(bool(tosakit.verify_data(*arrays, settings, "t")))
        assert outcomes[-1] == theirs.verify_data(*arrays, settings, "t")

    for data_set in 1, 3:
        for count in range(100):
            result = np.float16(1.5 + 3 * 2.0**-10 * (np.arange(100) < count))
            compare(config("DOT_PRODUCT", s=data_set, ksb=3), np.full(100, 1.5), np.full(100, 2.0), result)
    for unsigned, low, high in (False, -3, 1), (True, 126, 130):
        for x in range(low - 2, high + 3):
            compare(
                config("RESCALE_INEXACT", "INT8", unsigned_data=unsigned),
                *np.array([[low], [high], [x]]).astype(np.int8),
            )
    assert 50 < sum(outcomes) < 150


INEXACT = [(op, row) for op, row in ROWS if op == "RESCALE" or any(dtype.is_float for dtype in row.types)]


@pytest.mark.parametrize(("op", "row"), INEXACT, ids=[row_id(*case) for case in INEXACT])
def test_a_derived_rule_passes_the_ideal_result_rounded_once(op, row):
    for seed in range(4):
        graph, inputs = random_case(op, row, seeded("rule", op, seed), risk=0)
        model = tosakit.Interpreter(graph)
        held = dict(model.run_stored(inputs, model.tensors).values())
        for step in [step for step in model.program.main.steps if step.name == op and step.pure]:
            value, operands = step.outputs[0], [held[operand] for operand in step.operands]
            ideal = tosakit.Interpreter(graph, precise=True).run_stored(inputs, [value.name])[value.name][1]
            with np.errstate(all="ignore"):
                result = (
                    floats.encode(floats.round_to(ideal, value.dtype), value.dtype) if value.dtype.is_float else ideal
                )
            verdict = judge_operator(step, operands, {value: result})[value]
            assert not verdict.failures, verdict


def write_test(graph, inputs, **fields):
    tosakit.save(graph, "t/m.tosa")
    np.save("t/x.npy", inputs)
    names = {
        "ifm_name": graph.main.inputs,
        "ifm_file": ["x.npy"],
        "ofm_name": graph.main.outputs,
        "ofm_file": ["y.npy"],
    }
    Path("t/desc.json").write_text(json.dumps({"tosa_file": "m.tosa"} | names | fields))
    Path("r").mkdir()


def verified(command, result, *options):
    np.save("r/y.npy", result)
    return command("verify", "t", "--results", "r", *options)


@pytest.mark.parametrize(("ulps", "status", "configured"), [(6, 0, 2), (12, 2, 2), (1, 0, 0)])
def test_verify_derives_a_missing_configuration(command, ulps, status, configured):
    b = tosakit.Builder()
    graph = b.build(b.rename(b.exp(b.input("x", [1], "fp16")), "t"))
    write_test(graph, np.float16([3]))
    result = np.float16([np.exp(3) + ulps / 64])  # (1 + 2 * 3) * e^3 / 1024 is 8.8 ULPs
    assert verified(command, result).status == status
    fields = json.loads(Path("t/desc.json").read_text()) | {"meta": {"compliance": config("ULP", ulp=2)}}
    Path("t/desc.json").write_text(json.dumps(fields))
    outcome = verified(command, result, "--json")
    assert outcome.status == configured and json.loads(outcome.out)["tensors"][0]["mode"] == "ULP"


def test_verify_on_a_whole_network(command):
    b = tosakit.Builder()
    graph, x = b.build(b.tanh(b.exp(b.input("x", [2], "fp32")))), np.float32([-1, -2])
    write_test(graph, x)
    right = tosakit.run(graph, [x])["tanh"]
    assert verified(command, right).status == 0
    status, out, _ = verified(command, right * np.float32(1.000001))
    assert status == 3 and "not judged" in out and "sets no bound" in out
    assert verified(command, right * np.float32(1.000001), "--tolerance", "1e-4").status == 0
    assert verified(command, right * 2, "--tolerance", "1e-4").status == 2
    assert verified(command, right.astype(np.float64)).status == 2
    assert command("verify", "t", "--results", "nowhere").status == 3
