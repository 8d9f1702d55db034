"""tosakit-verify: the flags and exit statuses of Arm's tosa_verify."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tosakit.cli import Parser, guarded
from tosakit.errors import InputError

PROGRAM = "tosakit-verify"
_CANNOT = 1


def _verify(arguments: Namespace) -> int:
    from tosakit.compliance.verifier import verify_data
    from tosakit.formats.files import parse_json, read_bytes, reading
    from tosakit.formats.tensor_files import read_tensor

    data = read_bytes(arguments.test_desc)
    with reading(arguments.test_desc):
        fields = parse_json(data)
    listed = fields.get("ofm_name") if isinstance(fields, dict) else None
    if not arguments.ofm_name and not (listed and isinstance(listed, list)):
        raise InputError(f"{arguments.test_desc} lists no output; name one with --ofm_name")
    name = arguments.ofm_name or str(listed[0])  # type: ignore[index]

    def read(text: str) -> Any:
        """One file, or the elements and the scales."""
        arrays = [read_tensor(Path(part), name) for part in ([text] if os.path.exists(text) else text.split(","))]
        if len(arrays) > 2:
            raise InputError(f"{text} lists {len(arrays)} files; expected one, or the elements and the scales")
        return tuple(arrays) if len(arrays) == 2 else arrays[0]

    files = arguments.ref_result_file, arguments.bnd_result_file, arguments.imp_result_file
    reference, bounds, result = (None if text is None else read(text) for text in files)
    verdict = verify_data(reference, bounds, result, fields, name)
    print(verdict, file=sys.stdout if verdict else sys.stderr)
    return 0 if verdict else 2


def main(argv: Sequence[str] | None = None) -> int:
    statuses = "exit status: 0 compliant, 1 failed to check, 2 not compliant"
    parser = Parser(prog=PROGRAM, description="Stands in for Arm's tosa_verify.", epilog=statuses, allow_abbrev=False)
    parser.cannot = _CANNOT
    parser.add_argument("--test_desc", type=Path, required=True, metavar="FILE", help="desc.json")
    for flag, text in {"imp_result_file": "the result to judge", "ref_result_file": "from precise mode"}.items():
        parser.add_argument(f"--{flag}", required=True, metavar="FILE[,SCALES]", help=text)
    parser.add_argument("--bnd_result_file", metavar="FILE", help="the bounds, for the modes that need them")
    parser.add_argument("--ofm_name", metavar="NAME", help="default: the first output")
    arguments = parser.parse_args(argv)
    return guarded(PROGRAM, lambda: _verify(arguments), _CANNOT)
