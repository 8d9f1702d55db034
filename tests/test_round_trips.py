"""Every operator, type row and real model through binary, JSON and MLIR, with our writers and with Arm's."""

import subprocess
from dataclasses import replace

import pytest
from cases import ROWS, Case, random_case, seeded
from support import assert_same_bits, model_folders

import tosakit
from tosakit.formats.tensor_files import read_tensor
from tosakit.graph import Block, Graph
from tosakit.ops import OPERATORS


def side_by_side(cases):
    """One graph that does the work of several, so that Arm's programs start less often."""
    main, inputs = Block("main", "main"), {}
    for index, case in enumerate(cases):
        block = case.graph.main
        names = {value.name: f"{index}/{value.name}" for value in block.values}
        main.values += [replace(value, name=names[value.name]) for value in block.values]
        main.inputs += map(names.get, block.inputs)
        main.outputs += map(names.get, block.outputs)
        main.nodes += [
            replace(node, inputs=[*map(names.get, node.inputs)], outputs=[*map(names.get, node.outputs)])
            for node in block.nodes
        ]
        inputs |= {names[name]: array for name, array in case.inputs.items()}
    version = max(case.graph.version for case in cases)
    return Case(Graph(version._replace(draft=version.minor > 0), [main]), inputs)


def cases_of(op):
    rows = [row for name, row in ROWS if name == op]
    cases = [random_case(op, row, seeded("files", op, row.types, scale), scale, 0) for row in rows for scale in (1, 4)]
    return [side_by_side(cases)] if OPERATORS[op].pure else cases


def results(graph, inputs):
    """Of two runs, so that variables count."""
    model = tosakit.Interpreter(graph, level="none", engine="numpy")
    arrays = list(inputs.values()) if isinstance(inputs, dict) else inputs
    return dict(enumerate(array for _ in range(1 + bool(graph.variables)) for array in model.run(arrays).values()))


def contents(graph):
    """Names, types and data. Constants are often stored longer than their shape."""
    main = graph.main
    constants = {name for node in main.nodes if node.op.startswith("CONST") for name in node.outputs}
    values = {value.name: (str(value), value.name in constants and value.stored().tobytes()) for value in main.values}
    return graph.version, main.inputs, main.outputs, values, len(graph.blocks)


@pytest.fixture(scope="module")
def programs(arm_env):
    """Runs one of Arm's programs itself; the launchers on its PATH take longer to start than it takes to run."""
    (folder,) = arm_env.glob("lib/*/site-packages/tosa_tools/bin")

    def run(name, *arguments):
        arguments = [folder / "tosa.fbs" if argument == "SCHEMA" else argument for argument in arguments]
        done = subprocess.run([folder / name, *arguments], capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[:2000]

    return run


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_operator_through_our_files(op, tmp_path):
    for graph, inputs in cases_of(op):
        expected = results(graph, inputs)
        for suffix in (".tosa", ".json", ".mlir"):
            tosakit.save(graph, tmp_path / f"graph{suffix}")
            loaded = tosakit.load(tmp_path / f"graph{suffix}")
            assert_same_bits(results(loaded, inputs), expected)
            assert contents(loaded) == contents(graph)


def through_arm(graph, programs, folder):
    """What Arm's programs make of our files."""
    ours = {suffix: folder / f"ours.{suffix}" for suffix in ("tosa", "json", "mlir")}
    for path in ours.values():
        tosakit.save(graph, path)
    programs("tosa-translate", "--serialize", ours["mlir"], "-o", folder / "serialized.tosa")
    yield folder / "serialized.tosa"
    if all(value.data for value in graph.variables):  # otherwise it aborts, on its own files too
        programs("tosa-translate", "--deserialize", ours["tosa"], "-o", folder / "deserialized.mlir")
        yield folder / "deserialized.mlir"
    options = "--mlir-print-op-generic", "--mlir-print-debuginfo"
    programs("tosa-opt", *options, ours["mlir"], "-o", folder / "generic.mlir")
    yield folder / "generic.mlir"
    programs("flatc", "--binary", "-o", folder / "flatc", "SCHEMA", ours["json"])
    yield folder / "flatc" / "ours.tosa"
    programs("flatc", "--json", "--raw-binary", "-o", folder / "flatc", "SCHEMA", "--", ours["tosa"])
    yield folder / "flatc" / "ours.json"


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_operator_through_arm(op, programs, tmp_path):
    for graph, inputs in cases_of(op):
        expected = results(graph, inputs)
        for path in through_arm(graph, programs, tmp_path):
            assert_same_bits(results(tosakit.load(path), inputs), expected)


@pytest.mark.parametrize("name", model_folders("valid"))
def test_model_through_our_files(name, models, tmp_path):
    folder = models / "valid" / name
    graph = original = tosakit.load(folder / "model.tosa")
    for suffix in (".mlir", ".json", ".tosa"):
        tosakit.save(graph, tmp_path / f"model{suffix}")
        graph = tosakit.load(tmp_path / f"model{suffix}")
    assert contents(graph) == contents(original)
    inputs = [read_tensor(path, "input") for path in sorted(folder.glob("input_*.npy"))]
    assert_same_bits(tosakit.run(graph, inputs), tosakit.run(original, inputs))


@pytest.mark.parametrize("name", ["tfl_kws_int8", "tfl_lstm_while_isolated_fp32", "tfl_resnet8_16x8"])
def test_model_through_arm(name, models, programs, tmp_path):
    graph = tosakit.load(models / "valid" / name / "model.tosa")
    inputs = [read_tensor(models / "valid" / name / "input_0.npy", "input")]
    expected = results(graph, inputs)
    for path in through_arm(graph, programs, tmp_path):
        assert_same_bits(results(tosakit.load(path), inputs), expected)


@pytest.mark.parametrize("name", ["tfl_kws_int8", "tfl_micro_speech_int8"])
@pytest.mark.parametrize("file", ["model.mlir", "model.tosa_opt_2026_11.mlir"])
def test_exported_mlir(name, file, models):
    folder = models / "valid" / name
    outputs = tosakit.run(folder / file, {"TosaInput_0": read_tensor(folder / "input_0.npy", "input")})
    assert_same_bits(outputs, {"TosaOutput_0": read_tensor(folder / "expected" / "output_0.npy", "output")})
