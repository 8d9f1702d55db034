"""Test folders: a graph and its tensors, described by Arm's desc.json."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tosakit.errors import FormatError
from tosakit.formats.files import parse_json, read_bytes, reading
from tosakit.formats.tensor_files import read_tensor
from tosakit.numerics.dtypes import Array


def is_test(path: Path) -> bool:
    return path.is_dir() or path.name == "desc.json"


class Description:
    """A desc.json. `inputs`, `outputs` and `variables` pair tensor names with file names."""

    def __init__(self, fields: dict[str, Any], folder: Path) -> None:
        if not isinstance(fields, dict) or not isinstance(fields.get("tosa_file"), str):
            raise FormatError('expected an object with the graph\'s file name under "tosa_file"')
        self.fields = fields
        self.folder = folder
        self.graph_path = folder / fields["tosa_file"]
        self.inputs, self.outputs, self.variables = (self._pairs(kind) for kind in ("ifm", "ofm", "variable"))

    @classmethod
    def read(cls, path: Path, overrides: dict[str, Any] | None = None, folder: Path | None = None) -> "Description":
        """From a desc.json, or the folder that holds it. The files that it names are beside it, or in `folder`."""
        path = path / "desc.json" if path.is_dir() else path
        data = read_bytes(path)
        with reading(path):
            fields = parse_json(data)
            return cls(fields | overrides if overrides and isinstance(fields, dict) else fields, folder or path.parent)

    def field(self, *keys: str) -> Any:
        """A nested field, or None."""
        found: Any = self.fields
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def _pairs(self, kind: str) -> list[tuple[str, str]]:
        names, files = (self.fields.get(f"{kind}_{part}", []) for part in ("name", "file"))
        for part, items in (("name", names), ("file", files)):
            if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
                raise FormatError(f'expected "{kind}_{part}" to be a list of strings; found {items!r:.60}')
        if len(names) != len(files):
            raise FormatError(f'"{kind}_name" has {len(names)} entries, but "{kind}_file" has {len(files)}')
        if len(set(pairs := list(zip(names, files)))) > len(set(files if kind == "ofm" else names)):
            raise FormatError(f'"{kind}_name" and "{kind}_file" use one {"file" if kind == "ofm" else "name"} twice')
        return pairs

    def load_input(self, name: str) -> Array:
        return read_test_tensor(self.folder / dict(self.inputs)[name], name)

    def variable_values(
        self, wanted: Callable[[str], bool] = bool, required: bool = False
    ) -> Iterator[tuple[str, Array]]:
        """These files also receive results, so they may not exist yet."""
        for name, file in self.variables:
            if wanted(name) and (required or (self.folder / file).exists()):
                yield name, read_tensor(self.folder / file, name)

    def expected_results(self) -> Iterator[tuple[str, Array]]:
        """The results that older tests store."""
        files = self.fields.get("expected_result_file")
        for (name, _), file in zip(self.outputs, files if isinstance(files, list) else ()):
            yield name, read_test_tensor(self.folder / str(file), name)


def read_test_tensor(path: Path, name: str) -> Array:
    """A test that is stored as JSON still names .npy files."""
    as_json = path.with_suffix(".json") if path.name else path
    return read_tensor(as_json if not path.exists() and as_json.exists() else path, name)
