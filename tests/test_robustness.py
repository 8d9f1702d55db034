"""Long use: many runs, threads, forks, and interruption."""

import gc
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cases import seeded

import tosakit
from benchmarks.networks import depthwise
from tosakit.formats.files import write_files
from tosakit.runtime.inputs import random_tensor

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def network():
    """A graph, and some inputs with their results."""
    graph = depthwise("int8", size=64, width=4)
    model = tosakit.Interpreter(graph, engine="numpy")
    images = [[random_tensor(model.inputs[0], seeded(seed))] for seed in range(4)]
    return graph, [(image, result(model, image)) for image in images]


def result(model, inputs):
    return [array.tolist() for array in model.run(inputs).values()]


def test_a_thousand_runs_keep_nothing(network):
    graph, [(image, _), *_] = network
    model = tosakit.Interpreter(graph, engine="compiled", threads=2)
    model.run(image)
    tracemalloc.start()
    for _ in range(1000):
        model.run(image)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 20_000


@pytest.mark.parametrize("shared", [True, False])
def test_threads(network, shared):
    graph, cases = network
    one = tosakit.Interpreter(graph, engine="compiled", threads=2)

    def work(case):
        model = one if shared else tosakit.Interpreter(graph, engine="compiled", threads=3)
        return all(result(model, case[0]) == case[1] for _ in range(25))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, cases))


def in_a_process(program, **options):
    root = str(Path(__file__).parents[1])
    start = f"import sys; sys.path.insert(0, {root!r}); import os, threading, numpy as np, tosakit\n"
    return subprocess.Popen([sys.executable, "-c", start + program], stdout=subprocess.PIPE, text=True, **options)


@needs_posix
def test_a_fork_while_another_thread_is_running():
    program = """
from benchmarks.networks import depthwise
model = tosakit.Interpreter(depthwise("int8", size=64, width=4), engine="compiled", threads=2)
x = [np.arange(64 * 64 * 3).astype(np.int8).reshape(1, 64, 64, 3)]
def result(): return [array.tolist() for array in model.run(x).values()]
def forever():
    while True: result()
expected = result()
threading.Thread(target=forever, daemon=True).start()
for _ in range(10):
    if not (child := os.fork()):
        import signal; signal.alarm(60)
        os._exit(result() != expected)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""
    assert in_a_process(program).wait(300) == 0


@needs_posix
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_one_long_operator_and_the_interpreter_still_works(threads):
    # About 10^14 multiply-adds, which would take hours.
    program = f"""
b = tosakit.Builder()
x = b.tile(b.input("x", (1, 1, 1, 16), "fp32"), (1, 3000, 3000, 1))
sums = b.conv2d(x, np.ones((16, 200, 200, 16), np.float32))
model = tosakit.Interpreter(b.build(b.reduce_max(sums, 1)), engine="compiled", threads={threads})
import tosakit.kernels.driver as driver
ask = driver._helpers.ask
driver._helpers.ask = lambda work: (ask(work), print("running", flush=True))
try:
    model.run([np.ones((1, 1, 1, 16))])
except KeyboardInterrupt:
    b = tosakit.Builder()
    print(tosakit.Interpreter(b.build(b.abs(b.input("x", [1], "int32"))), engine="compiled").run([[-7]])["abs"])
"""
    process = in_a_process(program)
    try:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0].endswith("[7]\n")
    finally:
        process.kill()


def test_an_interrupted_write_leaves_the_old_files_and_nothing_else(tmp_path):
    def interrupted():
        yield b"half"
        raise KeyboardInterrupt

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_files({tmp_path / "a": [b"new"], tmp_path / "b": interrupted()})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}
