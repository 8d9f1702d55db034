"""Running a list of steps on all threads without coming back to Python in between.

Each thread claims tasks from its own share of a step, then from the others' shares, then waits for the step to
finish. No thread is waited for unless it holds a task, so a helper that starts late, or never, does no harm.
"""

import contextlib
import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tosakit.kernels.jobs import Job
from tosakit.kernels.targets import Target
from tosakit.kernels.views import address_of
from tosakit.numerics.dtypes import Array

# A step is (address of its tasks, task count). A task is the address of a chain of records, each (function,
# length, arguments...), which ends with a length of 0. Progress has a row of counters, one a step, for finished
# tasks and then for each thread's claims; once its first word is set, by a failed check or to stop the run,
# the remaining tasks are skipped.
_DRIVER = """
declare void @llvm.x86.sse2.pause()
define i64 @kernel(ptr %steps, i64 %count, ptr %progress, i64 %thread, i64 %threads, i64 %scratch, ptr %yield) {
entry:
  %row = add i64 %count, 16
  %finished_row = getelementptr i64, ptr %progress, i64 16
  br label %step
step:
  %s = phi i64 [0, %entry], [%s1, %next_step]
  %tasks_at = getelementptr [2 x i64], ptr %steps, i64 %s, i64 0
  %total_at = getelementptr [2 x i64], ptr %steps, i64 %s, i64 1
  %tasks = load ptr, ptr %tasks_at
  %total = load i64, ptr %total_at
  %finished = getelementptr i64, ptr %finished_row, i64 %s
  %idle = icmp uge i64 %thread, %total
  br i1 %idle, label %wait, label %share
share:
  %k = phi i64 [0, %step], [%k1, %next_share]
  %turn = add i64 %thread, %k
  %owner = urem i64 %turn, %threads
  %owner1 = add i64 %owner, 1
  %low_n = mul i64 %total, %owner
  %high_n = mul i64 %total, %owner1
  %low = udiv i64 %low_n, %threads
  %high = udiv i64 %high_n, %threads
  %claims_offset = mul i64 %owner1, %row
  %claims = getelementptr i64, ptr %finished, i64 %claims_offset
  br label %claim
claim:
  %done = phi i64 [0, %share], [%done1, %task_done]
  %claimed = atomicrmw add ptr %claims, i64 1 monotonic
  %t = add i64 %low, %claimed
  %mine = icmp ult i64 %t, %high
  br i1 %mine, label %task, label %next_share
task:
  %stopped = load atomic i64, ptr %progress monotonic, align 8
  %wanted = icmp eq i64 %stopped, 0
  br i1 %wanted, label %start, label %task_done
start:
  %first_at = getelementptr ptr, ptr %tasks, i64 %t
  %first = load ptr, ptr %first_at
  br label %record
record:
  %r = phi ptr [%first, %start], [%r1, %next_record]
  %function = load ptr, ptr %r
  %skip = icmp eq ptr %function, null
  br i1 %skip, label %next_record, label %call
call:
  %status = call i32 %function(ptr %r, i64 %scratch)
  %tripped = icmp ne i32 %status, 0
  br i1 %tripped, label %trip, label %next_record
trip:
  store atomic i64 1, ptr %progress monotonic, align 8
  br label %task_done
next_record:
  %length_at = getelementptr i64, ptr %r, i64 1
  %length = load i64, ptr %length_at
  %r1 = getelementptr i64, ptr %r, i64 %length
  %last = icmp eq i64 %length, 0
  br i1 %last, label %task_done, label %record
task_done:
  %done1 = add i64 %done, 1
  br label %claim
next_share:
  %before = atomicrmw add ptr %finished, i64 %done release
  %k1 = add i64 %k, 1
  %more = icmp ult i64 %k1, %threads
  br i1 %more, label %share, label %wait
wait:
  %spins = phi i64 [0, %step], [0, %next_share], [%spins1, %spin], [%spins1, %rest]
  %now = load atomic i64, ptr %finished acquire, align 8
  %complete = icmp eq i64 %now, %total
  br i1 %complete, label %next_step, label %spin
spin:
  call void @llvm.x86.sse2.pause()
  %spins1 = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 500
  br i1 %patient, label %wait, label %rest
rest:
  call void %yield()
  br label %wait
next_step:
  %s1 = add i64 %s, 1
  %again = icmp ult i64 %s1, %count
  br i1 %again, label %step, label %exit
exit:
  %failed = load atomic i64, ptr %progress monotonic, align 8
  ret i64 %failed
}
"""
_LONG_RUN = 3e8  # roughly in cycles
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 7)
if sys.platform == "win32":
    _YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD = ctypes.CDLL(None).sched_yield
_YIELD_ADDRESS = ctypes.cast(_YIELD, ctypes.c_void_p).value


class _Helpers:
    """Threads that sleep until they are asked to join a run."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.started = 0

    def ask(self, work: Sequence[Callable[[], object]]) -> None:
        while self.started < len(work):
            self.started += 1
            threading.Thread(target=self._serve, args=[self.requests], name="tosakit", daemon=True).start()
        for request in work:
            self.requests.put(request)

    @staticmethod
    def _serve(requests: "queue.SimpleQueue[Callable[[], object]]") -> None:
        while True:
            requests.get()()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.__init__)  # type: ignore[misc]


def _addresses(job: Job) -> range:
    start = address_of(job.records)
    return range(start, start + job.records.nbytes, 8 * job.records.shape[1])


class Segment:
    """Steps that run in order. The jobs of one step are independent of each other."""

    def __init__(self, target: Target, threads: int, steps: Sequence[Sequence[Job]]) -> None:
        source = _DRIVER if target.is_x86 else "\n".join(line for line in _DRIVER.splitlines() if "pause" not in line)
        self.drive = _SIGNATURE(target.function("driver", lambda: source))
        self.jobs = [job for jobs in steps for job in jobs]
        tasks: list[int] = []
        ends = [0]
        for jobs in steps:
            if len(jobs) == 1:
                tasks += _addresses(jobs[0])
            else:  # they fill one tensor, perhaps its same cache lines: give a thread the same part of each
                shares = [_addresses(job) for job in jobs]
                order = [((i + 0.5) / len(share), task) for share in shares for i, task in enumerate(share)]
                tasks += [task for _, task in sorted(order)]
            ends.append(len(tasks))
        self.tasks = np.array(tasks, np.int64)
        start = address_of(self.tasks)
        self.steps = np.array([(start + 8 * first, last - first) for first, last in pairwise(ends)], np.int64)
        self.threads = min(threads, max([len(job.records) for job in self.jobs]))
        self.cost = sum([job.cost for job in self.jobs])
        self.scratch_bytes = max([job.scratch for job in self.jobs])

    def run(self, scratch: Sequence[Array]) -> bool:
        """Whether every check passed. `scratch` has memory for each thread."""
        progress = np.zeros(16 + (self.threads + 1) * (len(self.steps) + 16), np.int64)

        def take_part(thread: int) -> int:
            shared = address_of(self.steps), len(self.steps), address_of(progress)
            return self.drive(*shared, thread, self.threads, address_of(scratch[thread]), _YIELD_ADDRESS)

        # Python notices Ctrl-C only outside generated code, so in a long run this thread just watches.
        watching = self.cost > _LONG_RUN and threading.current_thread() is threading.main_thread()
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        try:
            work = [partial(take_part, thread) for thread in range(1, self.threads)]
            _helpers.ask([lambda: finished.put(take_part(0)), *work] if watching else work)
            while watching:  # a signal that comes just as the wait begins does not end it, so look up often
                with contextlib.suppress(queue.Empty):
                    finished.get(timeout=0.05)
                    watching = False
        except BaseException:
            progress[0] = 1
            raise
        finally:  # helpers must not be left writing to memory that the next run uses
            failed = take_part(0)
        return not failed
