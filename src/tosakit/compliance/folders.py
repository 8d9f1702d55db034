"""Writing test folders that Arm's tools run too."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tosakit.checker import Program
from tosakit.compliance.modes import MODES_THAT_USE_BOUNDS, MODES_WITH_BOUNDS
from tosakit.errors import FormatError
from tosakit.formats.files import file_stems
from tosakit.formats.tensor_files import npy_files
from tosakit.graph import Block, Graph, Node, Value
from tosakit.graph_files import serialize
from tosakit.numerics.blocks import scale_shape
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import BLOCK, FP8UE8M0, SHAPE, Array
from tosakit.numerics.packing import Bytes, pack
from tosakit.ops import Operator
from tosakit.ops.accuracy import Config
from tosakit.target import V1_0

Files = dict[Path, Iterable[Bytes]]


def derived_config(op: Operator, operands: Sequence[Array]) -> Config:
    """The configuration of an operator's outputs, by its accuracy rule, for its stored operands."""
    return op.accuracy.config(op, [widen(array, value.dtype) for array, value in zip(operands, op.operands)])


def _entries(graph: Graph, configs: Mapping[Value, Config]) -> dict[str, Config]:
    """Block scales get an entry of their own, which that of their elements names."""
    casts = {node.outputs[0]: node.outputs[-1] for node in graph.main.nodes if node.op == "CAST_TO_BLOCK_SCALED"}
    entries = {}
    for value, config in configs.items():
        dtype, scales = value.dtype.element or value.dtype, config | {"block_size": BLOCK}
        scales |= {"ulp_info": {"ulp": 1.0}} if "ulp_info" in config else {}
        if value.dtype.element or value.name in casts:
            config = config | {"block_size": BLOCK, "scale_tensor_name": casts.get(value.name, f"{value.name}_scale")}
        config = scales if dtype is FP8UE8M0 else config
        entries[value.name] = config | {"data_type": dtype.name.upper(), "shape": list(value.shape)}
        if value.dtype.element:
            entries[f"{value.name}_scale"] = scales | {"data_type": "FP8UE8M0", "shape": scale_shape(value.shape)}
    return entries


def folder_files(
    folder: Path, graph: Graph, inputs: Mapping[str, Array], configs: Mapping[str, Config], **more: Any
) -> Files:
    """A test's files. `inputs` are stored arrays, `configs` lack type and shape, and `more` goes into desc.json."""
    block = graph.main
    values, stems = {value.name: value for value in block.values}, file_stems(block.inputs + block.outputs)
    outputs = list(dict.fromkeys(block.outputs))
    fields: dict[str, Any] = {
        "version": "1.2",
        "tosa_file": "test.tosa",
        "ifm_name": block.inputs,
        "ifm_file": [f"{stems[name]}.npy" for name in block.inputs],
        "ofm_name": outputs,
        "ofm_file": [f"{stems[name]}{'.out' * (name in block.inputs)}.npy" for name in outputs],
        "expected_failure": False,
        "test_requirements": {"profiles_supported": ["tosa-pro-int", "tosa-pro-fp"]},
    } | more
    if configs:
        tensors = _entries(graph, {values[name]: config for name, config in configs.items()})
        fields["meta"] = fields.get("meta", {}) | {"compliance": {"version": "1.2", "tensors": tensors}}
        modes = MODES_WITH_BOUNDS if graph.version.series == V1_0 else MODES_THAT_USE_BOUNDS
        bounded = any(config["mode"] in modes for config in configs.values())
        fields["test_requirements"] = fields["test_requirements"] | {"bounds_file_required": bounded}
    files: Files = {folder / "test.tosa": [serialize(graph)]}
    named = zip(block.inputs, fields["ifm_file"])
    files |= npy_files({folder / file: (values[name].dtype, inputs[name]) for name, file in named})
    return files | {folder / "desc.json": [description_text(fields)]}


def description_text(fields: Mapping[str, Any]) -> bytes:
    """A field on each line."""
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    return f"{{\n{lines}\n}}\n".encode()


def write_test(files: Files) -> None:
    """Write one folder's files, of which the last is desc.json. Until that is whole, the folder is no test."""
    *_, description = files
    draft = description.with_name(".desc.part")
    try:
        description.parent.mkdir(parents=True, exist_ok=True)
        description.unlink(missing_ok=True)
        for path in files:
            with open(draft if path is description else path, "wb") as file:
                file.writelines(files[path])
        draft.replace(description)
    except OSError as error:
        raise FormatError(f"cannot write {error.filename or description.parent}: {error.strerror}") from None


def extract(program: Program, steps: Sequence[Operator], operands: Mapping[Value, Array]) -> Graph:
    """A graph of just these operators. What was constant stays so, with the data in `operands`; the rest are inputs."""
    block = Block("main", "main", outputs=[value.name for value in steps[-1].outputs])
    written = [value for op in steps for value in op.outputs]
    for value in dict.fromkeys(value for op in steps for value in op.inputs if value not in written):
        block.values.append(Value(value.name, value.dtype, value.shape))
        if value in program.constants:
            block.values[-1].data = pack(operands.get(value, program.constants[value]), value.dtype)
            block.nodes.append(Node("CONST_SHAPE" if value.dtype is SHAPE else "CONST", [], [value.name]))
        else:
            block.inputs.append(value.name)
    block.values += written
    block.nodes += [op.node for op in steps]
    called = [region for op in steps for region in op.regions]
    for region in called:
        called += {inner for op in program.routines[region].steps for inner in op.regions} - set(called)
    blocks = [block, *(inner for inner in program.graph.blocks if inner.region in called)]
    return Graph(program.graph.version, blocks, program.graph.variables * (not all(op.pure for op in steps)))
