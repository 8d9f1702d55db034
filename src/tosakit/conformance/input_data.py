"""The inputs of a test folder: from its files or, where there are none, from the description in `meta.data_gen`."""

from collections.abc import Mapping

from tosakit.formats.files import reading
from tosakit.formats.testdir import Description
from tosakit.graph_files import load
from tosakit.numerics.dtypes import Array


def read_inputs(test: Description, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """Those that are `given` are not read."""
    inputs, entries = dict(given or {}), {}
    for name, file in test.inputs:
        if name in inputs:
            continue
        entry = test.field("meta", "data_gen", "tensors", name)
        if entry is None or any((test.folder / f).exists() for f in (file, file.rpartition(".")[0] + ".json")):
            inputs[name] = test.load_input(name)
        else:
            entries[name] = entry
    if entries:
        from tosakit.conformance import described

        for name, entry in entries.items():
            with reading(f"the description of {name!r} in {test.folder / 'desc.json'}"):
                inputs[name] = described.described(entry)
        if edges := [name for name, entry in entries.items() if described.is_edges(entry)]:
            inputs |= described.suited(load(test.graph_path), inputs, edges)
    return inputs
