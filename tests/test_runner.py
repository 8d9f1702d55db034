"""`tosakit test` with tosakit as the implementation, and the stand-ins for Arm's programs and Python API."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

import tosakit
from tools.arm_suite import arm_program
from tosakit import arm
from tosakit.cli import arm_model, arm_verify
from tosakit.compliance.folders import folder_files
from tosakit.conformance.pool import in_processes
from tosakit.formats.files import write_files

X = np.float32([0.1, -2, 3])
EXP = {"mode": "ABS_ERROR", "abs_error_info": {"base_bound": 3}}


def unary(op, dtype, shape=(3,)):
    b = tosakit.Builder()
    b.output(b.op(op, [b.input("x", shape, dtype)])[0], "y")
    return b.build()


def write(folder, graph, x, config=None, **more):
    files = folder_files(Path(folder), graph, {"x": x}, {"y": config} if config else {}, test_requirements={}, **more)
    write_files(files)


def invalid():
    graph = unary("ABS", "int32")
    graph.main.values[1].shape = (4,)
    return graph


@pytest.fixture
def suite(command):
    write("s/float/exp", unary("EXP", "fp32"), X, EXP)
    write("s/float/half", unary("CEIL", "bf16"), X.astype(ml_dtypes.bfloat16).view(np.uint16))
    write("s/abs", unary("ABS", "int32"), np.int32([1, -2, 3]), {"mode": "EXACT"})
    write("s/negative/shape", invalid(), np.int32([1, 2, 3]), expected_failure=True)
    write("s/negative/rank", unary("ABS", "int32", [1] * 7), np.ones([1] * 7, np.int32), expected_failure=True)


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("jobs", [1, 2])
def test_bad_tests_are_reported_and_stop_nothing(command, suite, jobs):
    write("s/<strict>", unary("EXP", "fp32"), X, {"mode": "EXACT"})
    write("s/overflow", unary("ABS", "int32"), np.int32([-(2**31)] * 3), expected_failure=True)
    write("s/runs", unary("EXP", "fp32"), X, expected_failure=True)
    write("s/cut", unary("EXP", "fp32"), X)
    Path("s/cut/test.tosa").write_bytes(b"")
    before = files_in("s")
    status, out, error = command("test", "s", "-j", jobs, "--junit", "report.xml")
    assert status == 2 and "5 passed, 3 failed, 1 broken" in out and not error
    assert "FAILED <strict>" in out and "3 of 3 elements fail" in out and "BROKEN cut" in out
    report = ElementTree.parse("report.xml").find("testsuite")
    assert [report.get(key) for key in ("tests", "failures", "errors")] == ["9", "3", "1"]
    assert {case.get("name") for case in report if len(case)} == {"<strict>", "overflow", "runs", "cut"}
    assert files_in("s") == before


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ([], 5),
        (["--op", "exp", "CEIL"], 2),
        (["--name", "negative/"], 2),
        (["--name", "h*f"], 1),
        (["--kind", "positive"], 3),
        (["--kind", "negative"], 2),
        (["--profile", "tosa-pro-fp", "--kind", "positive"], 2),
        (["--extension", "none", "--kind", "positive"], 2),
    ],
)
def test_filters(command, suite, options, passed):
    status, out, _ = command("test", "s", "-j", 1, *options)
    assert status == 0 and f"\n{passed} passed" in out


def test_the_level_reaches_the_tests(command, suite):
    status, out, _ = command("test", "s", "-j", 1, "--level", "none")
    assert status == 2 and "FAILED negative/rank" in out


@pytest.mark.parametrize("arguments", [["empty"], ["missing"], ["s", "--op", "nope"], ["s", "--profile", "nope"]])
def test_finding_no_test_is_an_error(command, suite, arguments):
    Path("empty").mkdir()
    assert command("test", *arguments).status == 3


def test_a_progress_bar_on_a_terminal(suite):
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "tosakit", "test", "s"], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert b"] 1/5" in os.read(ours, 1000)


def test_the_json_forms(command, suite):
    tosakit.save(tosakit.load("s/float/half/test.tosa"), "s/float/half/test.json")
    fields = json.loads(Path("s/float/half/desc.json").read_text()) | {"tosa_file": "test.json"}
    Path("s/float/half/desc.json").write_text(json.dumps(fields))
    Path("s/float/half/x.json").write_text('{"type": "bfloat16", "data": [0.5, -Infinity, 3]}')
    Path("s/float/half/x.npy").unlink()
    assert "[1 -inf 3]" in command("run", "s/float/half").out


def survive(number):
    return os._exit(1) if number == 13 else number


def test_a_test_that_kills_its_process_fails_alone():
    assert sorted(in_processes(survive, range(50), 2, lambda number: -number)) == [-13, *range(13), *range(14, 50)]


@pytest.fixture
def model(command):
    return lambda *arguments: command(*arguments, main=arm_model.main)


def test_the_two_programs_in_arms_flow(command, model, suite):
    desc = "s/float/exp/desc.json"
    assert model("--test_desc", desc, "--precise_mode=1", "--output_dir", "ref", "--operator_fbs", "x").status == 0
    assert np.load("ref/y.npy").dtype == np.float64 and np.load("ref/bounds_y.npy").tolist() == (2 * abs(X)).tolist()
    assert model("--test_desc", desc).status == 0
    flags = "--test_desc", desc, "--ref_result_file", "ref/y.npy", "--imp_result_file"
    bounds = "--bnd_result_file", "ref/bounds_y.npy"
    np.save("wrong.npy", X)
    runs = [["s/float/exp/y.npy", *bounds], ["wrong.npy", *bounds], ["wrong.npy"], ["missing.npy", *bounds], []]
    assert [command(*flags, *more, main=arm_verify.main).status for more in runs] == [0, 2, 1, 1, 1]


def test_the_models_statuses_and_flags(model, suite):
    write("s/overflow", unary("ABS", "int32"), np.int32([-(2**31)] * 3))
    before = files_in("s")
    for test, flags, status in [
        ("overflow", [], 1),
        ("overflow", ["--validate_only", "1"], 0),
        ("negative/shape", ["--validate_only", "1"], 2),
        ("negative/rank", [], 2),
        ("negative/rank", ["--tosa_level", "NONE", "--output_tensors", "0"], 0),
        ("abs", ["--eval", "0"], 0),
        ("abs", ["--ofm_name", "nope"], 3),
        ("missing", [], 3),
    ]:
        assert model("--test_desc", f"s/{test}/desc.json", *flags).status == status, (test, flags)
    assert files_in("s") == before
    assert "--custom_op_lib_path" in model("--test_desc", "s/abs/desc.json", "--custom_op_lib_path", "a.so").err
    assert "y: int32 [3] [ 1 2 3 ]" in model("--test_desc", "s/abs/desc.json", "--dump_intermediates", "1").err
    files = "--tosa_file test.tosa --ifm_name x --ifm_file x.npy --ofm_name y --ofm_file out.npy --flatbuffer_dir s/abs"
    assert model(*files.split()).status == 0 and np.load("out.npy").tolist() == [1, 2, 3]


def test_the_variable_flags(model):
    b = tosakit.Builder()
    total = b.variable("total", [3], "fp32", 10)
    b.variable_write(total, b.output(b.add(b.variable_read(total), b.input("x", [3], "fp32")), "y"))
    write("t", b.build(), np.float32([1, 2, 3]), variable_name=["total"], variable_file=["total.npy"])
    for from_file, expected in (0, [11, 12, 13]), (1, [12, 14, 16]), (0, [11, 12, 13]):
        assert model("--test_desc", "t/desc.json", "--initialize_variable_tensor_from_numpy", from_file).status == 0
        assert np.load("t/total.npy").tolist() == np.load("t/y.npy").tolist() == expected


def test_the_python_api(capsys):
    graph = unary("CEIL", "bf16", ())
    graph.main.outputs *= 2
    x = np.array(1.5, ml_dtypes.bfloat16).view(np.uint16)
    options = {"verbosity": "INFO", "initialize_variable_tensor_from_numpy": True, "debug_mode": None}
    (first, second), status = arm.run(tosakit.serialize(graph), [x], **options)
    assert status == arm.GraphStatus.TOSA_VALID and first.dtype == "V2" and first.shape == ()
    assert first.view(ml_dtypes.bfloat16) == 2 and second.flags.writeable and not np.shares_memory(first, second)
    binary = tosakit.serialize(unary("ABS", "int32"))
    assert arm.run(binary, [np.int32([-(2**31)] * 3)]) == ([], arm.GraphStatus.TOSA_UNPREDICTABLE)
    assert arm.run(tosakit.serialize(invalid()), [X]) == ([], arm.GraphStatus.TOSA_ERROR)
    assert "[ABS.output-shape]" in capsys.readouterr().err
    with pytest.raises(ValueError, match="shape"):
        arm.run(binary, [np.int32([1])])


def test_the_pytest_option(tmp_path):
    tosakit.save(unary("ABS", "int32"), tmp_path / "m.tosa")
    (tmp_path / "conftest.py").write_text("import tosa_reference_model")
    call = "m.run(open('m.tosa', 'rb').read(), [[-1, 2, 3]])"
    (tmp_path / "test_it.py").write_text(f"import tosa_reference_model as m\ndef test(): assert {call}[0][0][0] == 1")
    run = subprocess.run([sys.executable, "-m", "pytest", "--tosakit"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0 and "tosakit ran 1 graphs" in run.stdout, run.stdout


def test_arms_runner_with_both_of_our_programs(arm_env, command):
    write_files(folder_files(Path("t"), unary("EXP", "fp32"), {"x": X}, {"y": EXP}))
    programs = [
        shutil.which(f"tosakit-{name}", path=Path(sys.executable).parent) for name in ("reference-model", "verify")
    ]
    run = arm_program(
        arm_env, "tosa_verif_run_tests", "-t", "t", "--ref-model-path", programs[0], "--verify-path", programs[1]
    )
    assert run.returncode == 0 and "Result PASS" in run.stdout, run.stdout
