"""A results folder: each test's outcome as it finishes, and the logs of failures."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote
from zlib import crc32

from tosakit.conformance.runner import Outcome, Result
from tosakit.errors import FormatError, InputError
from tosakit.formats.files import parse_json, reading


class Journal:
    """results.jsonl has the run's options on its first line, then a result on each; a test's last one counts."""

    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        self.path, self.logs = folder / "results.jsonl", folder / "logs"
        self.options = json.loads(json.dumps(options))

    def begin(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # a forgotten --resume must not cost days of results
            self.path.replace(self.path.with_name("previous.jsonl"))
        self.path.write_text(json.dumps({"options": self.options}) + "\n")

    def earlier(self, same_options: bool) -> dict[str, Result]:
        if not self.path.is_file():
            raise InputError(f"{self.path.parent} records no earlier run; name its folder with --results")
        with reading(self.path):
            return {result.name: result for result in self._read(same_options)}

    def _read(self, same_options: bool) -> Iterator[Result]:
        with self.path.open("rb+") as file:
            head = parse_json(file.readline())
            if not isinstance(head, dict) or not isinstance(options := head.get("options"), dict):
                raise FormatError("it is not a record of tosakit test")
            for name, value in self.options.items() if same_options else ():
                if options.get(name) != value:
                    raise InputError(f"that run's {name} was {options.get(name)!r}, and this one's is {value!r}")
            while (line := file.readline()).endswith(b"\n"):
                fields = parse_json(line)
                blank = Result("", "", "passed")._asdict()
                if (
                    not isinstance(fields, dict)
                    or fields.get("outcome") not in get_args(Outcome)
                    or any(not isinstance(fields.get(key), type(value)) for key, value in blank.items() if key != "log")
                ):
                    raise FormatError(f"expected a test's result; found {line[:60]!r}")
                yield Result(**{key: fields.get(key, "") for key in blank if key != "log"})
            file.truncate(file.tell() - len(line))  # an interruption may have cut the last line short

    def log_of(self, name: str) -> Path:
        stem = quote(name.replace("/", "+") if "+" not in name else name, safe="+", errors="surrogateescape")
        return self.logs / f"{stem if len(stem) < 240 else f'{stem[-230:]}-{crc32(stem.encode()):x}'}.log"

    def add(self, result: Result) -> None:
        if result.outcome == "passed":
            self.log_of(result.name).unlink(missing_ok=True)
        else:
            self.log_of(result.name).write_text(f"{result.message}\n\n{result.log}", "utf-8", "backslashreplace")
        with self.path.open("a") as file:
            print(json.dumps({key: value for key, value in result._asdict().items() if key != "log"}), file=file)
