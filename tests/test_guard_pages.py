"""Generated code stays inside its buffers. Each is given pages of its own, next to one that may not be touched."""

import ctypes
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def guarded(nbytes, at_end):
    pages = -(-nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in 0, pages + 1:
        start = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - nbytes if at_end else mmap.PAGESIZE
    memory[start : start + nbytes] = 0xA5
    return memory[start : start + nbytes]


def guard_everything(at_end, short_by=0):
    from tosakit.kernels import views
    from tosakit.runtime import plan

    def place(buffer, memory, place=views.Buffer.place):
        moved = guarded(memory.nbytes - (short_by if memory.nbytes > 999 else 0), at_end)
        if memory.dtype != np.uint8 or memory.ndim != 1 or not short_by:  # a constant, which keeps its strides
            order = np.argsort(memory.strides, kind="stable")[::-1]
            moved[:] = np.frombuffer(memory.transpose(order).tobytes(), np.uint8)[: len(moved)]
        place(buffer, moved)

    views.Buffer.place = place
    plan.aligned = lambda nbytes: guarded(nbytes, at_end)
    plan._WORTH_A_KERNEL = 0


def run_cases(at_end, seeds):
    from cases import CUSTOM_NAMES, ROWS, random_case, seeded
    from chains import random_chain
    from test_compiled import SETTINGS, compare

    import tosakit

    guard_everything(at_end)
    tosakit.register_custom(*CUSTOM_NAMES, lambda arrays, positions: [arrays[i] for i in positions])
    for seed in range(seeds):
        for number, (op, row) in enumerate(ROWS):
            rng = seeded("guard", at_end, seed, number)
            case = (
                random_chain(rng) if number % 8 == 0 else random_case(op, row, rng, scale=(1, 12, 200)[rng.integers(3)])
            )
            compare(*case, [SETTINGS[rng.integers(len(SETTINGS))]], precise=rng.random() < 0.1)


def overrun():
    import tosakit
    from tosakit.runtime import plan

    guard_everything(True, short_by=1)
    b = tosakit.Builder()
    graph = b.build(b.cast(b.input("x", [500], "int8"), "int32"))
    plan._opened = lambda view: np.zeros(view.shape, view.dtype)
    tosakit.Interpreter(graph, engine="compiled").run([np.zeros(500, np.int8)])


def in_a_process(call):
    tests = Path(__file__).parent
    program = f"import sys; sys.path[:0] = {[str(tests), str(tests.parent)]}; from test_guard_pages import *; {call}"
    return subprocess.run([sys.executable, "-X", "faulthandler", "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize("at_end", [False, True])
def test_no_kernel_touches_a_guard_page(at_end):
    run = in_a_process(f"import os; run_cases({at_end}, int(os.environ.get('TOSAKIT_TEST_SEEDS', 1)))")
    assert run.returncode == 0, run.stderr


def test_the_guards_catch_an_overrun_of_one_byte():
    run = in_a_process("overrun()")
    assert run.returncode < 0 and "take_part" in run.stderr
