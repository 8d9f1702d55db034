"""`tosakit diff`. TOSAKIT_TEST_SEEDS sets at how many operators of a real model each mistake is planted."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import faulty
import numpy as np
import pytest
from cases import seeded
from support import model_folders

import tosakit
from benchmarks.networks import NETWORKS, Layers
from tools.arm_suite import arm_program
from tosakit.compliance.reference import judge_operator
from tosakit.formats.testdir import Description
from tosakit.runtime.inputs import random_tensor

SEEDS = int(os.environ.get("TOSAKIT_TEST_SEEDS", "1"))


def network(dtype):
    """Has an operator for every classic mistake."""
    n = Layers(dtype, 0)
    x = n.conv(n.b.input("image", (1, 12, 12, 3), dtype), 20, 3)
    x = n.add(x, n.conv(n.relu6(x), 20, 3, depthwise=True))
    x = n.b.avg_pool2d(x, (3, 3), pad=(1, 1, 1, 1))
    x = n.b.resize(n.conv(x, 10), (4, 2, 4, 2), (-1, -1), (1, 1), "BILINEAR")
    if n.quantized:
        x = n.b.rescale(x, "int8", 1 << 30, 31, output_zp=9)
    n.b.output(x, "result")
    model = tosakit.Interpreter(n.b.build())
    return model, [random_tensor(value, seeded("image")) for value in model.inputs]


def planted(model, inputs, wrongs):
    return faulty.run_device(model, inputs, lambda op, operands: wrongs[op](op, operands) if op in wrongs else None)


def plant_and_find(model, inputs, seeds):
    """The kinds of mistake that could be planted, each of which must be traced and named."""
    right = {
        value: array.view(value.dtype.storage) for value, array in model.run_stored(inputs, model.tensors).values()
    }
    kinds = set()
    for kind, wrong in [(kind, wrong) for kind, ways in faulty.MISTAKES.items() for wrong in ways]:
        steps, remaining = [op for op in model.program.main.steps if op.pure], seeds
        for index in seeded(kind).permutation(len(steps)):
            op, name = steps[index], steps[index].outputs[0].name
            with np.errstate(all="ignore"):
                result = wrong(op, [right[value] for value in op.operands])
            if result is None or np.array_equal(result, right[op.outputs[0]]):
                continue
            if (
                op.outputs[0].dtype.is_float
                and judge_operator(op, [right[v] for v in op.operands], {op.outputs[0]: result})[op.outputs[0]]
            ):
                continue  # too slight to break the operator's rule
            try:
                dump = planted(model, inputs, {op: wrong})
            except tosakit.Unpredictable:
                dump = {value.name: right[value] for step in steps[:index] for value in step.outputs} | {name: result}
            (layer,) = tosakit.diff(model, dump, inputs).having("wrong")
            assert layer.name == name
            assert kind in [cause.kind for cause in layer.causes], (name, op.name, layer.findings)
            kinds.add(kind)
            if not (remaining := remaining - 1):
                break
    return kinds


def test_every_classic_mistake_is_traced_and_named():
    assert plant_and_find(*network("int8"), seeds=3) == set(faulty.MISTAKES)


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_mistakes_in_float_networks(dtype):
    expected = {"truncation", "NCHW order", "padding counted in an average", "a half-pixel shift"}
    assert plant_and_find(*network(dtype), seeds=3) == expected


def real(models, name):
    test = Description.read(models / "valid" / name)
    model = tosakit.Interpreter(test.graph_path)
    return model, [test.load_input(value.name).view(value.dtype.storage) for value in model.inputs]


# These take over a minute between them, so they run only when TOSAKIT_TEST_SEEDS is set.
SLOW = () if "TOSAKIT_TEST_SEEDS" in os.environ else ("deit", "deeplab", "movenet")


@pytest.mark.parametrize("name", [name for name in model_folders("valid") if not any(part in name for part in SLOW)])
def test_real_models(models, name):
    model, inputs = real(models, name)
    if not plant_and_find(model, inputs, SEEDS):
        assert tosakit.diff(model, planted(model, inputs, {}), inputs).compliant
    if any(value.dtype.is_float for value in model.tensors.values()):
        result = tosakit.diff(model, faulty.run_device(model, inputs, faulty.legal), inputs)
        assert result.first is None, result.having("wrong")[0].findings


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_a_legal_float_device_is_not_blamed(dtype):
    model = tosakit.Interpreter(NETWORKS["transformer"](dtype, 48, 8, depth=1))
    inputs = [random_tensor(value, seeded(dtype)) for value in model.inputs]
    result = tosakit.diff(model, faulty.run_device(model, inputs, faulty.legal), inputs)
    assert result.compliant and len(result.having("compliant")) >= 8
    assert result.layers[-1].accumulated.relative > 0


def test_flushed_subnormal_inputs_are_not_blamed():
    b = tosakit.Builder()
    graph = b.build(b.mul(b.input("x", [2], "fp16"), 1024.0))
    x = np.array([2.0**-20, 2.0**-16], np.float16)
    assert tosakit.diff(graph, {"x": x, "mul": np.zeros(2, np.float16)}).compliant
    assert tosakit.diff(graph, {"x": x, "mul": np.array([0, 2.0**-6], np.float16)}).first == "mul"


def step(model, name, nth=0):
    return [op for op in model.program.main.steps if op.name == name][nth]


def test_independent_faults_are_all_found():
    model, inputs = network("int8")
    wrongs = {step(model, "RESCALE"): faulty.MISTAKES["truncation"][0], step(model, "RESIZE"): faulty.half_pixel}
    result = tosakit.diff(model, planted(model, inputs, wrongs), inputs)
    assert [layer.name for layer in result.having("wrong")] == ["rescale", "resize"]
    assert result.layers[0].accumulated.differing == 0 < result.layers[-1].accumulated.differing


def test_a_gap_in_an_integer_dump_is_judged_exactly():
    model, inputs = network("int8")
    dump = planted(model, inputs, {step(model, "CONV2D"): faulty.without_input_zero_point})
    (layer,) = tosakit.diff(model, {name: dump[name] for name in ("clamp", "rescale", "result")}, inputs).having(
        "wrong"
    )
    assert (layer.name, layer.operator) == ("rescale", "CONV2D+RESCALE")
    assert layer.findings[-1] == "cause: a dropped zero point (input_zp taken as 0), in conv2d (CONV2D)"


def test_a_mistake_in_every_operator_is_named_from_the_outputs_alone():
    model, inputs = network("int8")
    dump = faulty.run_device(model, inputs, faulty.MISTAKES["truncation"][0])
    (layer,) = tosakit.diff(model, {"result": dump["result"]}, inputs).having("wrong")
    assert [(cause.kind, cause.where) for cause in layer.causes] == [("truncation", "every RESCALE")]


def test_a_gap_in_a_float_dump_is_not_called_compliant(command):
    model, inputs = network("fp32")
    tosakit.save(model.graph, "m.tosa")
    np.savez("dump.npz", image=inputs[0], result=faulty.run_device(model, inputs, faulty.legal)["result"])
    status, out, _ = command("diff", "m.tosa", "--dump", "dump.npz")
    assert status == 3 and "sets no bound" in out and "relative RMS" in out and "compliant" not in out
    assert command("diff", "m.tosa", "--dump", "dump.npz", "--tolerance", "1e-5").status == 0
    assert command("diff", "m.tosa", "--dump", "dump.npz", "--tolerance", "1e-9").status == 2


@pytest.mark.parametrize(
    ("region", "pattern"),
    [
        (np.s_[..., 7], "in one channel, 7, all off by +1"),
        (np.s_[..., 16:], "in channels 16 to 19, the tail past the last whole vector of 16"),
        (np.s_[:, [0, -1]], "on the borders, 1 deep"),
        (np.s_[:, -1, -1, -5:], "in the last 5 elements"),
        (np.s_[:, 5:7], "in row 5 to 6"),
        (np.s_[0, 3, 3, 3], "a single element"),
        (np.s_[:], "throughout"),
    ],
)
def test_other_faults_are_described(region, pattern):
    model, inputs = network("int8")
    sums = model.run(inputs, ["conv2d"])["conv2d"]
    sums[region] += 1
    (layer,) = tosakit.diff(model, {"conv2d": sums}, inputs).layers
    assert not layer.causes and pattern in layer.pattern


def test_a_wrong_operator_inside_a_loop():
    b = tosakit.Builder()
    (x,) = b.while_loop([b.input("x", [1], "int32")], lambda v: b.greater(100, v), lambda v: b.add(v, v))
    model = tosakit.Interpreter(b.build(b.abs(x)))
    dump = model.run([[3]], model.tensors)
    assert tosakit.diff(model, dump).compliant
    for name in "add", "while_loop", "abs":
        dump[name] += 1
    assert tosakit.diff(model, dump).first == "add"


@pytest.fixture
def dumped(command):
    """m.tosa, and in dump/ the tensors of a device whose second RESCALE truncates."""
    model, inputs = network("int8")
    tosakit.save(model.graph, "m.tosa")
    dump = planted(model, inputs, {step(model, "RESCALE", 1): faulty.MISTAKES["truncation"][0]}) | {"image": inputs[0]}
    Path("dump").mkdir()
    for name, array in dump.items():
        np.save(f"dump/{name}.npy", array)
    return dump


def first_wrong(command, *options):
    status, out, error = command("diff", "m.tosa", "--dump", "dump", "--json", *options)
    assert status == 2, error
    return json.loads(out)


def test_the_forms_of_a_dump(command, dumped):
    for name in "rescale_1", "conv2d", "clamp", "rescale", "add":
        Path(f"dump/{name}.npy").unlink()
    dumped["rescale_1"].tofile("dump/layer 7.bin")
    dumped["conv2d"].tofile("dump/conv2d.bin")
    np.savez("dump/more.npz", clamp=dumped["clamp"].astype(">i4").ravel(), rescale=dumped["rescale"][0], other=[1])
    Path("dump/log.txt").write_text("done")
    Path("map.json").write_text('{"layer 7.bin": "rescale_1"}', "utf-8-sig")
    report = first_wrong(command, "--map", "map.json")
    assert (report["first"], report["wrong"]) == ("rescale_1", ["rescale_1"])
    assert report["unmatched"] == ["log.txt", "more.npz:other"]
    assert len(report["tensors"]) == len(dumped) - 2


def test_our_own_dump_is_compliant(command, dumped):
    assert command("run", "m.tosa", "-i", "dump/image.npy", "--dump", "own").status == 0
    status, out, _ = command("diff", "m.tosa", "--dump", "own", "--json")
    assert status == 0 and json.loads(out)["first"] is None and not json.loads(out)["unmatched"]


def test_a_tensor_dumped_in_nchw_or_another_size(command, dumped):
    np.save("dump/conv2d.npy", dumped["conv2d"].transpose(0, 3, 1, 2))
    np.save("dump/result.npy", dumped["result"][..., :3])
    report = first_wrong(command)
    assert report["wrong"] == ["conv2d", "rescale_1", "result"]
    assert report["tensors"][0]["causes"][0]["kind"] == "NCHW order"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "nothing in the dump names a tensor"),
        ({"layer0.bin": b"1"}, "found 'layer0.bin'"),
        ({"conv2d.bin": b"1234"}, "expected 11520 bytes for int32 [1, 12, 12, 20]; found 4"),
        ({"conv2d.bin": bytes(11520), "conv2d.raw": bytes(11520)}, "both hold tensor 'conv2d'"),
        ({"image.bin": bytes(432)}, "nothing to judge"),
    ],
    ids=range(5),
)
def test_bad_dumps(command, dumped, files, message):
    Path("bad").mkdir()
    for name, data in files.items():
        Path("bad", name).write_bytes(data)
    inputs = ["-i", "dump/image.npy"] * ("image.bin" not in files)
    status, _, error = command("diff", "m.tosa", "--dump", "bad", *inputs, "--html", "page.html")
    assert status == 3 and message in error and not Path("page.html").exists()


def test_the_reproducer(command, dumped):
    first_wrong(command, "--reproducer", "case")
    assert [node.op for node in tosakit.load("case/test.tosa").main.nodes if node.op != "CONST"] == ["RESCALE"]
    assert command("verify", "case", "--results", "case/device").status == 2
    assert command("test", "case").status == 0


@pytest.mark.parametrize("dtype", ["int8", "fp32"])
def test_arm_runs_the_reproducer(command, arm_env, dtype):
    model, inputs = network(dtype)
    tosakit.save(model.graph, "m.tosa")
    np.savez("dump.npz", image=inputs[0], **planted(model, inputs, {step(model, "CONV2D", 1): faulty.in_nchw}))
    assert command("diff", "m.tosa", "--dump", "dump.npz", "--reproducer", "case").status == 2
    run = arm_program(arm_env, "tosa_verif_run_tests", "-t", "case")
    assert run.returncode == 0 and "Result PASS" in run.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(command, tmp_path):
    name = '</td><script>document.title="run"</script><img src=x>"&amp;'
    b = tosakit.Builder()
    b.location = "<b>model.py</b>"
    b.output(b.abs(b.input("x", [1, 3, 3, 2], "int32")), name)
    tosakit.save(b.build(), "m.tosa")
    np.savez("dump.npz", x=np.full((1, 3, 3, 2), -1), wrong=np.zeros((1, 3, 3, 2), np.int32))
    Path("map.json").write_text(json.dumps({"wrong": name}))
    assert command("diff", "m.tosa", "--dump", "dump.npz", "--map", "map.json", "--html", "page.html").status == 2
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom user-data-dir=profile" + " no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    browser = ["chromium", *(f"--{flag}" for flag in flags.split()), (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>tosakit diff: m.tosa</title>" in dom and dom.count("<svg") == 4
    assert not any(f"<{element}" in dom for element in ("script", "img", "b>"))
    assert "&lt;/td&gt;&lt;script&gt;" in dom and "&lt;b&gt;model.py" in dom


def test_block_scaled_tensors(command):
    b = tosakit.Builder((1, 1))
    scaled = b.rename(b.cast(b.input("x", (2, 64), "fp32"), "bs32_fp8ue8m0_fp4e2m1"), "scaled")
    tosakit.save(b.build(b.cast(scaled, "fp32")), "m.tosa")
    assert command("run", "m.tosa", "--random", "--dump", "dump").status == 0
    status, out, _ = command("diff", "m.tosa", "--dump", "dump")
    assert status == 0 and "match no tensor" not in out
    np.save("dump/scaled.npy", np.load("dump/scaled.npy") ^ 0x88)
    assert first_wrong(command, "--html", "page.html", "--reproducer", "case")["first"] == "scaled"
    assert command("verify", "case", "--results", "case/device").status == 2


@pytest.mark.parametrize("name", ["tfl_kws_int8", "tfl_mobilenet_v1_025_128_uint8", "tfl_resnet8_16x8"])
def test_every_tensor_that_litert_holds(models, name):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path, kernels = models / "valid" / name / "model.tflite", litert.OpResolverType.BUILTIN_REF
    theirs = litert.Interpreter(
        str(path), experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
    )
    theirs.allocate_tensors()
    (first,) = theirs.get_input_details()
    theirs.set_tensor(first["index"], seeded(name).integers(0, 100, first["shape"]).astype(first["dtype"]))
    theirs.invoke()
    dump = {
        tensor["name"]: theirs.get_tensor(tensor["index"]) for tensor in theirs.get_tensor_details() if tensor["name"]
    }
    result = tosakit.diff(path, dump)
    assert result.compliant and len(result.layers) > 8
    middle = result.layers[4]
    dump[middle.name].flat[0] ^= 1
    assert tosakit.diff(path, dump).first == middle.name and middle.location
