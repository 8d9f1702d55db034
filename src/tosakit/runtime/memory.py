"""Placing buffers in one arena, so that those not live together share memory."""

from collections.abc import Iterable, Sequence

from tosakit.kernels.views import Buffer, aligned, cache_lines


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self.holes: dict[int, int] = {}  # start to end
        self.starts: dict[int, int] = {}  # end to start

    def take(self, size: int) -> int:
        """From the smallest hole that is large enough, or else from the end."""
        fits = [(end - start, start) for start, end in self.holes.items() if end - start >= size]
        start = min(fits)[1] if fits else self.starts.get(self.size, self.size)
        end = self.holes.pop(start, start)
        self.starts.pop(end, None)
        if end > start + size:
            self.give(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give(self, start: int, end: int) -> None:
        start, end = self.starts.pop(start, start), self.holes.pop(end, end)
        self.holes[start], self.starts[end] = end, start


def place(uses: Sequence[Iterable[Buffer]]) -> None:
    """Give memory to the buffers that each step uses and that have none."""
    steps = [[buffer for buffer in dict.fromkeys(buffers) if buffer.memory is None] for buffers in uses]
    last = {buffer: time for time, buffers in enumerate(steps) for buffer in buffers}
    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    for time, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arena.take(cache_lines(buffer.nbytes))
        for buffer in buffers:
            if last[buffer] == time:
                arena.give(offsets[buffer], offsets[buffer] + cache_lines(buffer.nbytes))
    memory = aligned(arena.size)
    for buffer, offset in offsets.items():
        buffer.place(memory[offset : offset + buffer.nbytes])
