"""`tosakit test --sut`: isolation, records of runs, reports, shrinking and clusters."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tosakit
from tools.arm_runner import KNOWN, arm_binary
from tosakit.compliance.folders import folder_files, write_test
from tosakit.conformance.cases import Case
from tosakit.conformance.implementations import stop_host

COMMAND = f"{shlex.quote(sys.executable)} -S devices.py {{desc}} {{out}}"
FUNCTION = "devices:scripted"


@pytest.fixture(autouse=True)
def devices(command, monkeypatch):
    shutil.copy(Path(__file__).with_name("devices.py"), "devices.py")
    monkeypatch.setenv("CALLS", str(Path("calls").resolve()))
    yield
    stop_host()


def suite(*actions, **more):
    b = tosakit.Builder()
    graph = b.build(b.identity(b.input("x", (3,), "int8")))
    for action in actions:
        configs = {"identity": {"mode": "EXACT"}}
        write_test(folder_files(Path("s", action), graph, {"x": np.int8([1, 2, 3])}, configs, tag=[action], **more))


def calls():
    return Counter(line.split()[0] for line in Path("calls").read_text().splitlines()) if Path("calls").exists() else {}


def recorded():
    return [json.loads(line) for line in Path("tosakit-results/results.jsonl").read_text().splitlines()[1:]]


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


@pytest.mark.parametrize(("sut", "jobs"), [(COMMAND, 2), (FUNCTION, 1)])
def test_each_misbehaviour_fails_its_test_alone(command, sut, jobs):
    faults = {
        "crash": "killed by signal 9", "flood": "printed more than", "silent": "wrote no identity.npy",
        "garbage": "expected a NumPy", "huge": "far too many", "refuse": "status 2", "unpredictable": "status 1",
        "wrong": "[2] is 127, reference 3",
    }  # fmt: skip
    suite(*faults, "copy", "z $(copy) {out}")
    status, out, _ = command("test", "s", "--sut", sut, "-j", jobs)
    assert status == 2 and "2 passed, 8 failed in" in out
    for action, text in faults.items():
        log = Path(f"tosakit-results/logs/{action}.log").read_text()
        assert text in log and f"doing <{action}>" in log and len(log) < 80_000
    assert Path("s/copy/x.npy").exists() and not Path("s/copy/identity.npy").exists()


@pytest.mark.parametrize("sut", [COMMAND, FUNCTION])
def test_a_hang_is_killed_with_its_children(command, sut):
    suite("hang")
    status, out, _ = command("test", "s", "--sut", sut, "--timeout", 1.5, "-j", 1)
    assert status == 2 and "time limit of 1.5 s" in out
    wait_for(lambda: gone(Path("calls.child").read_text()))


def test_a_negative_test_passes_only_on_status_2(command):
    suite("refuse", "unpredictable", "crash", "copy", expected_failure=True)
    command("test", "s", "--sut", COMMAND, "-j", 1)
    assert {result["name"] for result in recorded() if result["outcome"] == "passed"} == {"refuse"}


def test_functions_by_name_and_by_entry_point(command, monkeypatch):
    command("generate", "s", "--op", "clz")
    assert command("test", "s", "--sut", "devices:right", "-j", 1).status == 0
    Path("npu-1.dist-info").mkdir()
    Path("npu-1.dist-info/METADATA").write_text("Name: npu\nVersion: 1\n")
    Path("npu-1.dist-info/entry_points.txt").write_text("[tosakit.implementations]\nmy-npu = devices:raises\n")
    monkeypatch.syspath_prepend(os.getcwd())
    status, out, _ = command("test", "s", "--sut", "my-npu", "-j", 1)
    assert status == 2 and "ZeroDivisionError: in the driver" in out and " passed" not in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--sut", "no-such-program {desc} {out}"], "found no program"),
        (["--sut", "cat {desc} > {out}"], "without a shell"),
        (["--sut", "cat 'a {desc}"], "cannot split"),
        (["--sut", "cat file"], "never told of the test"),
        (["--sut", "nobody"], "no entry point"),
        (["--sut", "devices:missing"], "has no attribute 'missing'"),
        (["--sut", COMMAND, "--rerun-failures"], "records no earlier run"),
        (["--sut", COMMAND, "--shrink", "s/small"], "among the tests"),
        (["--shrink", "small"], "needs --sut"),
        (["--expected-failures", "nowhere"], "cannot read nowhere"),
        (["--scheduler", "nonsense://"], "dask" if not find_spec("distributed") else "cannot reach a scheduler"),
        (["--timeout", "0"], "above 0"),
        (["--html", "s"], "it is a folder"),
    ],
)
def test_bad_options_run_nothing(command, arguments, text):
    suite("copy")
    status, _, err = command("test", "s", *arguments)
    assert status == 3 and text in err and not calls()


def test_expected_failures(command):
    suite("copy", "wrong", "silent")
    Path("known").write_bytes("\ufeff# ours\r\nwrong/  # rounding\r\n\r\n*l*\r\nc*\r\n".encode())
    run = "test", "s", "--sut", COMMAND, "--expected-failures", "known", "-j", 1
    status, out, _ = command(*run, "--junit", "junit.xml")
    assert status == 0 and "1 passed, 2 xfailed in" in out
    assert len(ElementTree.parse("junit.xml").findall(".//skipped")) == 2
    Path("known").write_text("copy\nwrong\nsilent\n")
    status, out, _ = command(*run)
    assert status == 2 and "XPASSED copy" in out


def test_rerunning_only_the_failures(command, monkeypatch):
    suite("copy", "wrong", "silent")
    run = "test", "s", "--sut", COMMAND, "-j", 1
    assert command(*run).status == command(*run, "--rerun-failures").status == 2
    monkeypatch.setenv("MENDED", "1")
    assert "2 passed in" in command(*run, "--rerun-failures").out
    assert command(*run, "--rerun-failures")[:2] == (0, "the earlier run has no failures\n")
    assert calls() == {"copy": 1, "wrong": 3, "silent": 3} and not list(Path("tosakit-results/logs").iterdir())
    record = Path("tosakit-results/results.jsonl").read_text()
    command(*run, "--name", "copy")
    assert Path("tosakit-results/previous.jsonl").read_text() == record


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resuming_after_an_interruption(command, monkeypatch, number):
    suite("copy1", "crash", "hang")
    run = "test", "s", "--sut", COMMAND, "-j", "2"
    with subprocess.Popen([sys.executable, "-m", "tosakit", *run], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: Path("calls.child").exists() and Path("calls.child").read_text() and len(recorded()) == 2)
        process.send_signal(number)
    wait_for(lambda: gone(Path("calls.child").read_text()))
    with open("tosakit-results/results.jsonl", "a") as file:
        file.write('{"name": "hang", "outc')
    monkeypatch.setenv("MENDED", "1")
    assert "that run's --level was '8k'" in command(*run, "--resume", "--level", "none").err
    status, out, _ = command(*run, "--resume")
    assert status == 2 and "2 passed, 1 failed in" in out
    assert calls() == {"copy1": 1, "crash": 1, "hang": 2} and len(recorded()) == 3


def test_the_page_opens_onto_each_failure(command):
    suite("copy", "wrong", "<img src=x>")
    Path("s/<img src=x>/test.tosa").write_bytes(b"damaged")
    command("test", "s", "--sut", COMMAND, "--html", "report.html", "-j", 1)
    page = Path("report.html").read_text()
    (anchor,) = re.findall(r'<td>IDENTITY</td><td><a href="#([\w-]+)" class="bad">1/2</a>', page)
    assert "<th>int8</th>" in page and "<img" not in page and "&lt;img src=x&gt;" in page
    section = page.split(f'id="{anchor}"')[1].split("</section>")[0]
    assert "[2] is 127, reference 3" in section and "doing &lt;wrong&gt;" in section


@pytest.mark.parametrize("name", ["network_int8_pad-transpose", "max_pool2d_int8_propagate_random", "pad_int8_random"])
def test_shrinking(command, name):
    command("generate", "s", "--op", name.split("_int8")[0], "--name", name, "--profile", "int", "--extension", "none")
    status, out, _ = command("test", "s", "--sut", "devices:saturates_early", "--shrink", "small", "-j", 1)
    assert status == 2 and "shrunk from" in out
    case = Case(next(Path("small").rglob("desc.json")))
    (result,) = case.run().values()
    assert case.operator != "network" and result.size == 1 and result.item() > 100
    assert all(array.size == 1 for array in case.inputs.values())
    assert command("test", "small", "--sut", "devices:saturates_early", "-j", 1).status == 2
    assert command("test", "small", "--sut", "devices:right", "-j", 1).status == 0


def test_arms_model_as_the_implementation(arm_env, command, monkeypatch):
    command("generate", "s", "--op", "cast", "variable*", "--name", "int32-bf16", "variable")
    sut = f"{shlex.quote(str(arm_binary(arm_env, 'tosa_reference_model')))} --test_desc {{desc}} --output_dir {{out}}"
    monkeypatch.setenv("PATH", str(arm_env / "bin"))
    status, out, _ = command("test", "s", "--sut", sut, "--expected-failures", KNOWN, "--timeout", 60, "-j", 1)
    assert status == 0 and "4 xfailed" in out


def test_a_cluster_loses_and_repeats_no_result_when_a_worker_dies(command, monkeypatch):
    pytest.importorskip("distributed")
    names = [f"copy{number}" for number in range(30)]
    suite(*names, "wrong")
    monkeypatch.setenv("PAUSE", "0.1")
    started = []

    def start(*arguments):
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
        )
        return started[-1]

    try:
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        start("dask", "scheduler", *local, "--port", "0", "--scheduler-file", "scheduler.json")
        wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().rstrip().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        worker = "dask", "worker", address, *local, "--nthreads", "1", "--no-nanny", "--local-directory", "."
        doomed = start(*worker)
        run = start("tosakit", "test", "s", "--sut", COMMAND, "--scheduler", address, "--junit", "junit.xml")
        wait_for(lambda: len(calls()) >= 3)
        doomed.kill()
        assert len(calls()) < len(names)
        start(*worker)
        out, _ = run.communicate(timeout=120)
    finally:
        for process in reversed(started):
            process.kill()
            process.communicate()
    assert run.returncode == 2 and "30 passed, 1 failed in" in out
    assert sorted(result["name"] for result in recorded()) == sorted([*names, "wrong"])
    assert len(ElementTree.parse("junit.xml").findall(".//testcase")) == 31
    assert "doing <wrong>" in Path("tosakit-results/logs/wrong.log").read_text()
