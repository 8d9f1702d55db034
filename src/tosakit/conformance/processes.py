"""A child process that may crash, hang or flood its output, and never outlives its test."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

MOST_OUTPUT = 64 << 20  # bytes; a child that prints more is stopped
_KEPT = 32 << 10  # bytes from each end of the output


class Stopped(Exception):
    """Why the child was killed."""


class Log:
    """The start and the end of what a child printed."""

    def __init__(self) -> None:
        self.head, self.tail, self.size = b"", b"", 0

    def add(self, data: bytes) -> None:
        room = _KEPT - len(self.head)
        self.head, self.tail = self.head + data[:room], (self.tail + data[room:])[-_KEPT:]
        self.size += len(data)
        if self.size > MOST_OUTPUT:
            raise Stopped(f"it printed more than {MOST_OUTPUT >> 20} MiB")

    def __str__(self) -> str:
        lost = self.size - len(self.head) - len(self.tail)
        return (self.head + f"\n[{lost} bytes left out]\n".encode() * bool(lost) + self.tail).decode(errors="replace")


class Child:
    """It leads a process group, so that whatever it starts is killed with it."""

    def __init__(self, arguments: Sequence[str], stdin: int = subprocess.DEVNULL, **options: Any) -> None:
        self.process = subprocess.Popen(
            arguments, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
        assert self.process.stdout
        self.output = self.process.stdout.fileno()
        os.set_blocking(self.output, False)

    def watch(self, log: Log, seconds: float, replies: int | None = None) -> bytes:
        """Collect its output until it ends, or writes to `replies`; return what it wrote there."""
        deadline, pause = time.monotonic() + seconds, 0.0005
        try:
            with selectors.DefaultSelector() as selector, self._dying_with_us():
                for source in {self.output, replies} - {None}:
                    selector.register(source, selectors.EVENT_READ)  # type: ignore[arg-type]
                while self.process.poll() is None:
                    if (left := deadline - time.monotonic()) < 0:
                        raise Stopped(f"it ran past the time limit of {seconds:g} s")
                    for key, _ in selector.select(min(left, pause := min(2 * pause, 0.1))):
                        if not (data := os.read(key.fd, 1 << 16)):
                            selector.unregister(key.fd)
                            pause = 0.0001  # it is about to end
                        elif key.fd == replies:
                            self._drain(log)
                            return data
                        else:
                            log.add(data)
            self._drain(log)
        except BaseException:
            self.kill()
            raise
        self.kill()
        return b""

    def _drain(self, log: Log) -> None:
        with contextlib.suppress(BlockingIOError):
            log.add(os.read(self.output, 1 << 20))

    def kill(self) -> None:
        if self.process.stdout and not self.process.stdout.closed:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError), self.process:  # closes the pipes, and waits
                pass

    @contextlib.contextmanager
    def _dying_with_us(self) -> Iterator[None]:
        """In its own group, the child misses the signals that end this process."""

        def end(number: int, _: object) -> None:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        fatal = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) * (threading.current_thread() is threading.main_thread())
        taken = [number for number in fatal if signal.getsignal(number) == signal.SIG_DFL]
        for number in taken:
            signal.signal(number, end)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, signal.SIG_DFL)


def ending(status: int) -> str:
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
