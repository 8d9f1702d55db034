"""Running a graph in one call. Callers often pass the same bytes many times, so recent ones are remembered."""

from tosakit.graph_files import Source
from tosakit.numerics.dtypes import Array
from tosakit.runtime.inputs import Inputs
from tosakit.runtime.interpreter import Interpreter

_MOST_GRAPHS = 256
_MOST_BYTES = 128_000_000
_SMALL = 4096  # bytes. Keeping such a graph adds a fifth to its time, so that waits until it comes again


class _Key(tuple[bytes, str, bool]):
    def __hash__(self) -> int:
        """Of a sample of the bytes: hashing them all would take a tenth as long as a model's first run."""
        return hash(self[0][:: -(len(self[0]) // 256)])


# Replaced, never changed, so threads need no lock.
_recent: dict[tuple[bytes, str, bool], tuple[Interpreter, int]] = {}
_seen_once: set[int] = set()


def interpreter_for(source: Source, level: str, precise: bool) -> Interpreter:
    global _recent
    if type(source) is not bytes:
        return Interpreter(source, level, precise=precise)
    key = (source, level, precise) if len(source) < _SMALL else _Key((source, level, precise))
    if found := _recent.get(key):
        return found[0]
    model = Interpreter(source, level, precise=precise)
    if len(source) < _SMALL and (mark := hash(source)) not in _seen_once:
        if len(_seen_once) > 16 * _MOST_GRAPHS:
            _seen_once.clear()
        _seen_once.add(mark)
        return model
    size = (2 * len(source) + model.most_bytes) * (8 if precise else 1)
    if size <= _MOST_BYTES and not model.graph.variables and not model.graph.family:
        kept = _recent.copy()
        room = _MOST_BYTES - size - sum([taken for _, taken in kept.values()])
        while room < 0 or len(kept) >= _MOST_GRAPHS:
            room += kept.pop(next(iter(kept)))[1]
        kept[key] = model, size
        _recent = kept
    return model


def run(graph: Source, inputs: Inputs = (), level: str = "8k", *, precise: bool = False) -> dict[str, Array]:
    """Load, check and run a graph."""
    return interpreter_for(graph, level, precise).run(inputs)
