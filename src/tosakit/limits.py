"""What tosakit refuses to take on, so that a small hostile file cannot exhaust the machine or run forever.

Assign to these, or set TOSAKIT_MAX_<NAME> before tosakit is imported.
"""

import os

from tosakit.errors import InputError, Unsupported

file_bytes: int | str = os.environ.get("TOSAKIT_MAX_FILE_BYTES", 16 << 30)
tensor_bytes: int | str = os.environ.get("TOSAKIT_MAX_TENSOR_BYTES", 8 << 30)
loop_iterations: int | str = os.environ.get("TOSAKIT_MAX_LOOP_ITERATIONS", 250_000)


def most(name: str) -> int:
    try:
        return int(globals()[name])
    except ValueError:
        raise InputError(f"TOSAKIT_MAX_{name.upper()} is {globals()[name]!r}; expected a whole number") from None


def enforce(name: str, amount: int, what: str) -> None:
    if amount > (limit := most(name)):
        advice = f"raise it with TOSAKIT_MAX_{name.upper()}, or tosakit.limits.{name} in Python"
        raise Unsupported(f"{what} is {amount:,}, above the limit of {limit:,}; {advice}")
