"""`tosakit run`, `check` and `info`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tosakit


@pytest.fixture
def folder(command, tmp_path):
    """A test folder for difference = |a - b|."""
    b = tosakit.Builder()
    b.output(b.abs(b.sub(b.input("a", [3], "int32"), b.input("b", [3], "int32"))), "difference")
    tosakit.save(b.build(), "t/m.tosa")
    np.save("t/a.npy", [1, 2, 3])
    np.save("t/b.npy", [5, 2, 0])
    describe()
    return tmp_path / "t"


def describe(encoding="utf-8", **changes):
    fields = {"tosa_file": "m.tosa", "ifm_name": ["b", "a"], "ifm_file": ["b.npy", "a.npy"]}
    fields |= {"ofm_name": ["difference"], "ofm_file": ["result.npy"]} | changes
    Path("t/desc.json").write_text(json.dumps(fields), encoding)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-i", "t/a.npy", "-i", "t/b.npy"],
        ["-i", "b=t/b.npy", "-i", "a=t/a.npy"],
        ["-i", "t/b.npy", "-i", "a=t/a.npy"],
        ["-i", "both.npz"],
    ],
)
def test_run_a_bare_model(command, folder, arguments):
    np.savez("both.npz", b=[5, 2, 0], a=[1, 2, 3])
    status, out, _ = command("run", "t/m.tosa", *arguments, "-o", "out", "--dump", "all")
    assert status == 0 and "[4 0 3]" in out
    assert np.load("out/difference.npy").tolist() == [4, 0, 3]
    assert np.load("all/sub.npy").tolist() == [-4, 0, 3]
    assert sorted(path.stem for path in Path("all").iterdir()) == ["a", "b", "difference", "sub"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_run_a_test_folder(command, folder, encoding):
    describe(encoding)
    assert command("run", "t", "-o", "out").status == 0
    assert np.load("out/result.npy").tolist() == [4, 0, 3]


def test_random_inputs_follow_the_seed(command, folder):
    first, again, other = (command("run", "t/m.tosa", "--random", "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ofm_name": ["nope"]}, "no tensor is named 'nope'"),
        ({"ifm_name": ["b", "c"]}, "no input is named 'c'"),
        ({"ifm_name": ["b"]}, '"ifm_name" has 1 entries'),
        ({"ofm_file": ["../escaped.npy"]}, "leads outside"),
        ({"tosa_file": "a.npy"}, "found a NumPy tensor"),
        ({"tosa_file": None}, "tosa_file"),
    ],
)
def test_a_bad_description(command, folder, changes, message):
    describe(**changes)
    status, _, error = command("run", "t", "-o", "out")
    assert status == 3 and message in error
    assert [path.name for path in folder.parent.iterdir()] == ["t"]


def test_an_input_is_never_overwritten(command, folder):
    describe(ofm_file=["a.npy"])
    assert command("run", "t", "-o", "t").status == 3
    assert np.load("t/a.npy").tolist() == [1, 2, 3]


def test_tensor_names_stay_inside_the_folder_and_apart(command, tmp_path):
    names = ["../up", "/abs", "a/b", "a_b", "A_B", "", ".", "x" * 400, "x" * 401, "nul\0", "\x1b[2J"]
    b = tosakit.Builder()
    for number, name in enumerate(names):
        b.output(b.const([number]), name)
    tosakit.save(b.build(), "m.tosa")
    status, out, _ = command("run", "m.tosa", "-o", "deep/out")
    assert status == 0 and "\x1b" not in out
    files = list(tmp_path.rglob("*.npy"))
    assert {file.parent for file in files} == {tmp_path / "deep/out"}
    assert len({file.name.lower() for file in files}) == len(names)
    assert sorted(np.load(file).item() for file in files) == list(range(len(names)))


@pytest.mark.parametrize("name", ["run", "check", "info"])
def test_every_cut_of_a_model_file_is_refused(command, folder, name):
    whole = (folder / "m.tosa").read_bytes()
    for length in range(0, len(whole) - 8, 13):
        Path("cut.tosa").write_bytes(whole[:length])
        status, _, error = command(name, "cut.tosa")
        assert status == 3 and "cannot read cut.tosa" in error


@pytest.mark.parametrize("arguments", [[], ["run"], ["run", "t", "--level", "9k"], ["check", "t", "--profile", "x"]])
def test_usage_errors_are_not_verdicts(command, folder, arguments):
    assert command(*arguments).status == 3


def test_verdicts(command, folder):
    np.save("low.npy", [0, -(2**31), 0])
    status, _, error = command("run", "t", "-i", "a=low.npy", "-o", "out")
    assert status == 1 and "sub (SUB): element [1]: -2147483648 - 2 is -2147483650" in error
    graph = tosakit.load("t/m.tosa")
    graph.main.values[0].shape = (2,)
    tosakit.save(graph, "t/m.tosa")
    assert [command(name, "t").status for name in ("run", "check", "info")] == [2, 2, 2]
    assert json.loads(command("check", "t", "--json").out)["findings"][0]["rule"] == "SUB.broadcast-shape"
    assert not Path("out").exists()


def test_levels_and_extensions(command):
    b = tosakit.Builder()
    tosakit.save(b.build(b.abs(b.input("x", [1] * 7, "bf16"))), "m.tosa")
    status, out, _ = command("check", "m.tosa")
    assert status == 1 and "--level none" in out
    assert command("run", "m.tosa", "--random").status == 1
    assert command("run", "m.tosa", "--random", "--level", "none").status == 0
    assert command("check", "m.tosa", "--level", "none", "--extension", "EXT-BF16").status == 0
    assert command("check", "m.tosa", "--level", "none", "--extension", "none").status == 2
    assert command("check", "m.tosa", "--level", "none", "--profile", "PRO-INT").status == 2


def test_info(command):
    b = tosakit.Builder()
    sums = b.conv2d(b.input("x", (1, 4, 4, 2), "int8"), np.ones((5, 3, 3, 2)), [0] * 5)
    tosakit.save(b.build(b.rescale(sums, "int8", 1 << 30, 40, rounding_mode="DOUBLE_ROUND")), "m.tosa")
    facts = json.loads(command("info", "m.tosa", "--json").out)
    assert facts["inputs"] == [{"name": "x", "type": "int8", "shape": [1, 4, 4, 2]}]
    assert (facts["macs"], facts["weight_bytes"], facts["peak_bytes"]) == (20 * 18, 90 + 20 + 2 + 10, 32 + 80)
    assert (facts["profiles"], facts["extensions"], facts["level"]) == (["PRO-INT"], ["EXT-DOUBLEROUND"], "8k")
    assert "EXT-DOUBLEROUND  RESCALE (rescale)" in command("info", "m.tosa").out


def imported_by(*arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "tosakit", *arguments], capture_output=True)
    assert run.returncode == 0
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.decode().splitlines()}


def test_small_work_imports_little(folder):
    assert "numpy" not in imported_by("--help")
    assert {"numpy", "llvmlite", "ml_dtypes", "flatbuffers"} & imported_by("run", "t") == {"numpy"}


def test_the_example(command):
    example = Path(__file__).parents[1] / "examples" / "edges.py"
    out = subprocess.run([sys.executable, example, "saved"], capture_output=True, text=True, check=True).stdout
    assert "The graph is VALID" in out
    assert command("run", "saved/edges.tosa", "-i", "saved/image.npy").status == 0
