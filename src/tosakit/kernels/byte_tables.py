"""Looking up a table of 256 bytes in vector registers, which is several times faster than a load for each lane."""

from tosakit.kernels.ir import Function
from tosakit.kernels.targets import Target

_HALF, _FULL = "<32 x i8>", "<64 x i8>"


def look_up(code: Function, target: Target, table: str, indices: str) -> str:
    """For at most 64 lanes with AVX-512 VBMI, and 32 with AVX2."""
    if target.has_byte_permute:
        found = _permuted(code, table, code.picked("i8", code.lanes, range(64), indices))
        return code.picked("i8", 64, range(code.lanes), found)
    if code.lanes > 16:
        return _shuffled(code, table, indices, halves=False)
    # Each half of the register looks for all the indices, in every other row.
    found = _shuffled(code, table, code.picked("i8", code.lanes, [*range(16)] * 2, indices), halves=True)
    low, high = (code.picked("i8", 32, range(start, start + code.lanes), found) for start in (0, 16))
    return code.emit(f"or {code.vector('i8')} {low}, {high}")


def _permuted(code: Function, table: str, indices: str) -> str:
    a, b, c, d = ((_FULL, code.read(_FULL, code.advance(table, 64 * quarter))) for quarter in range(4))
    low, high = (
        code.call("llvm.x86.avx512.vpermi2var.qi.512", _FULL, x, (_FULL, indices), y) for x, y in ((a, b), (c, d))
    )
    upper = code.emit(f"icmp slt {_FULL} {indices}, zeroinitializer")
    return code.emit(f"select <64 x i1> {upper}, {_FULL} {high}, {_FULL} {low}")


def _shuffled(code: Function, table: str, indices: str, halves: bool) -> str:
    """A shuffle reads a row of 16 bytes, and gives 0 for an index with its top bit set: here, one of another row."""

    def pair(low: int, high: int) -> str:
        return "<" + ", ".join([f"i8 {low}"] * 16 + [f"i8 {high}"] * 16) + ">"

    found, step = "zeroinitializer", 32 if halves else 16
    for start in range(0, 256, step):
        rows = code.picked("i8", step, range(32), code.read(f"<{step} x i8>", code.advance(table, start)))
        within = code.emit(f"sub {_HALF} {indices}, {pair(start, start + step - 16)}")
        marked = code.call("llvm.uadd.sat.v32i8", _HALF, (_HALF, within), (_HALF, pair(112, 112)))
        part = code.call("llvm.x86.avx2.pshuf.b", _HALF, (_HALF, rows), (_HALF, marked))
        found = code.emit(f"or {_HALF} {found}, {part}")
    return found
