"""`tosakit generate`: what the suites cover, that they are sound, and that they catch wrong implementations."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import test_rules
import test_rules_complete
import test_rules_declared
from test_rules_complete import PAGE

import tosakit
from tools import arm_runner, wrong_implementations
from tools.wrong_implementations import FAULTS, UNCHECKED, Fault, caught_by
from tosakit import cli
from tosakit.checker import analyse
from tosakit.conformance import values
from tosakit.conformance.cases import Case, find_tests
from tosakit.conformance.expectations import ExpectedFailures
from tosakit.conformance.generator import Options, files_of, recipes
from tosakit.conformance.generator.drafts import Dice
from tosakit.conformance.parameters import found_in, generated
from tosakit.datasets import scale_cases
from tosakit.numerics.arithmetic import Arithmetic
from tosakit.numerics.conversion import widen
from tosakit.numerics.dtypes import DTYPES, FP16, FP32, I8
from tosakit.ops import OPERATORS
from tosakit.target import LEVEL_8K, LEVEL_NONE, V1_0

# No file can break these: they are about graphs made in Python, or about what a device lacks.
NOT_IN_FILES = {
    "attribute-type", "VARIABLE.in-block", "graph.region-twice", "graph.shape-rank",
    "target.profile", "target.extension",
    *(f"{op}.{side}-count" for op in ("VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE") for side in ("input", "output")),
}  # fmt: skip


@pytest.fixture(scope="module")
def precommit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precommit")
    assert cli.main(["generate", str(folder), "-j", "1"]) == 0
    return folder


@pytest.fixture(scope="module")
def checked(precommit):
    """Each test, and what the checker makes of its graph."""
    cases = {name: Case(path) for name, path in find_tests([precommit])}
    return {name: (case, analyse(case.graph, LEVEL_8K)) for name, case in cases.items()}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def made(name, **options):
    (recipe,) = [recipe for recipe in recipes(Options(**options), name.split("/")[0].upper()) if recipe.name == name]
    return recipe.make(Dice(0))


def test_tosakit_passes_the_precommit_tier(precommit, command):
    status, out, _ = command("test", precommit, "-j", 1)
    assert status == 0 and "skipped" not in out, out
    assert 2000 < int(out.splitlines()[-1].split()[0]) < 8000


def test_the_draft(command):
    """Each of its new operators, on the types that are hardest to write."""
    new = [name for name, op in OPERATORS.items() if op.since > V1_0]
    names = (
        "fp6e2m3_r",
        "fp6e2m3-fp8ue8m0*_e",
        "fp6e2m3-int32-fp8ue8m0",
        "_shape_int8",
        "adaptive_int8*random*",
        "argmin_int64",
        "row_gather_bool",
    )
    options = "--tosa-version", "1.1.0-draft", "--op", *new, "cast", "slice", "-j", 1
    assert command("generate", "s", *options, "--name", *(f"*{name}*" for name in (*names, "_t_int8"))).status == 0
    status, out, _ = command("test", "s", "-j", 1)
    assert status == 0 and {line.split()[0] for line in out.splitlines()} >= set(new)


def test_every_row_of_every_operator_has_a_positive_test(checked):
    programs = [program for case, program in checked.values() if not case.expects_failure]
    covered = {(op.name, op.row.types) for program in programs for op in [*program.operators, *program.plain_constants]}
    rows = {(name, row.types) for name, op in OPERATORS.items() for row in op.types if max(op.since, row.since) == V1_0}
    assert rows - covered == {("CUSTOM", ())}  # it has no defined result


def test_stated_requirements_hold_the_graph(checked):
    for name, (case, program) in checked.items():
        profiles, extensions = case.needs()
        for op in program.operators if not case.expects_failure else ():
            assert op.extensions <= extensions and profiles <= op.row.profiles, name


@pytest.fixture(scope="module")
def broken_rules(checked):
    """By the id that a negative test states, the ids that it breaks."""
    negative = {name: pair for name, pair in checked.items() if pair[0].expects_failure}
    assert all(found.status is tosakit.Status.ERROR for _, program in negative.values() for found in program.findings)
    stated = [case.description.field("test_details", "ERRORIF") for case, _ in negative.values()]
    assert len(set(stated)) == len(stated)
    return {rule: {found.rule for found in program.findings} for rule, (_, program) in zip(stated, negative.values())}


def test_every_error_rule_has_a_negative_test(broken_rules):
    """test_rules_complete keeps the manual's list whole. The checker's tests add each operator that shares a rule."""
    later = {recipe.make(Dice(0)).rule for recipe in recipes(Options(kind="negative", tosa_version="1.1"))}
    tested = broken_rules.keys() | later
    errors = PAGE[PAGE.index("## Errors") : PAGE.index("## Unpredictable")]
    rules = {rule for rule in test_rules_complete.documented() if f"`{rule}`" in errors}
    rules |= {case.rule for case in test_rules.BROKEN if case.status is tosakit.Status.ERROR}
    rules |= {rule for rule in test_rules_declared.TRIPPED if rule.split(".")[1] in rules}
    rules |= {"COND_IF.level-nesting", "WHILE_LOOP.level-nesting"}
    wanted = {rule for rule in rules if not {rule, rule.rpartition(".")[2]} & NOT_IN_FILES}
    assert wanted - tested - {rule.split(".")[1] for rule in tested} == set()


def test_negative_tests_break_their_rule_alone(broken_rules):
    assert all(rule in rules for rule, rules in broken_rules.items())
    # A faulty shape takes the operator that reads it along, and a faulty variable its reads and writes.
    together = {rule for rule, rules in broken_rules.items() if len(rules) > 1}
    assert {rule for rule in together if not rule.startswith(("CONST_SHAPE.", "VARIABLE"))} == {
        "graph.shape-not-constant"
    }


def test_every_wrong_implementation_is_caught(precommit):
    assert len(FAULTS) >= 40
    assert {*FAULTS, *UNCHECKED} - caught_by(precommit).keys() == set()


def flushing(op, operands, device):
    def flush(array, value):
        tiny = np.abs(widen(array, value.dtype)) < value.dtype.normal_min
        return np.where(tiny, values.stored(np.copysign(0, widen(array, value.dtype)), value.dtype), array)

    if not all(value.dtype.is_float and value.dtype.bits >= 16 for value in op.operands[:1]):
        return None
    flushed = [flush(x, value) if value.dtype.is_float else x for x, value in zip(operands, op.operands)]
    return device.right(op, flushed)


def in_double(op, operands, device):
    if not op.outputs[0].dtype.is_float:
        return None
    results = op.run(Arithmetic(precise=True), [widen(x, v.dtype) for x, v in zip(operands, op.operands)])
    return [values.stored(result, value.dtype) for result, value in zip(results, op.outputs)]


def test_other_legal_implementations_pass(precommit, tmp_path, monkeypatch):
    legal = {
        "flushes subnormals": Fault("MUL GREATER CEIL LOG", flushing),
        "sums in fp64": Fault("MATMUL AVG_POOL2D REDUCE_SUM DEPTHWISE_CONV2D", in_double),
        "is right": Fault("CLAMP COND_IF VARIABLE_READ", lambda op, operands, device: device.right(op, operands)),
    }
    monkeypatch.setattr(wrong_implementations, "FAULTS", legal)
    monkeypatch.setattr(wrong_implementations, "UNCHECKED", {})
    for operator in " ".join(fault.operators for fault in legal.values()).split():
        assert caught_by(precommit / operator.lower()) == {}


def test_a_test_depends_only_on_the_seed_and_its_name(precommit, command):
    options = "--op", "rescale", "network", "while_loop", "--name", "int16", "-j", 2
    assert command("generate", "some", *options, "--extension", "EXT-INT16", "EXT-CONTROLFLOW").status == 0
    some = contents("some")
    assert len(some) > 300 and all((precommit / path).read_bytes() == data for path, data in some.items())

    command("generate", "nightly", "--op", "slice", "--name", "int8", "--tier", "nightly", "--vector-bytes", 64)
    both = {path: data for path, data in contents("nightly").items() if (precommit / path).exists()}
    assert both and all((precommit / path).read_bytes() == data for path, data in both.items())

    command("generate", "other", "--op", "slice", "--name", "int8_random", "--seed", 1)
    inputs = {path: data for path, data in contents("other").items() if path.suffix == ".npy"}
    assert inputs and all((precommit / path).read_bytes() != data for path, data in inputs.items())


def test_filters(command):
    command("generate", "s", "--op", "cast,add", "--profile", "pro-fp", "--extension", "none", "--kind", "positive")
    for _, path in find_tests([Path("s")]):
        assert not tosakit.check(Case(path).graph, profiles=["PRO-FP"], extensions=[]).findings
    assert {path.name for path in Path("s").iterdir()} == {"add", "cast"}
    assert Path("s/add/add_int32_random").is_dir() and Path("s/cast/cast_fp16-fp32_sweep").is_dir()
    listed = command("generate", "nowhere", "--op", "abs", "--profile", "pro-fp", "--kind", "negative", "--list").out
    assert "abs/abs_fp16_error-types\n" in listed and not Path("nowhere").exists()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--op", "abs", "conv4d"], "no operator 'CONV4D'"),
        (["--op", "clz", "--profile", "fp"], "leave no test"),
        (["--tier", "full"], "expected precommit or nightly"),
        (["--vector-bytes", "100000"], "outside the range"),
        (["--extension", "EXT-NOPE"], "unknown profile or extension"),
    ],
)
def test_bad_options(command, arguments, text):
    status, _, err = command("generate", "s", *arguments)
    assert status == 3 and text in err and not Path("s").exists()


def test_a_file_in_the_way(command):
    Path("s").write_text("mine")
    status, _, err = command("generate", "s", "--op", "abs")
    assert status == 3 and "cannot write" in err and Path("s").read_text() == "mine"


def test_both_sides_of_each_level_limit(checked, command):
    assert command("generate", "s", "--level", "none", "--name", "limit-", "nesting", "--profile", "int").status == 0
    past = defaultdict(set)
    for name, path in find_tests([Path("s")]):
        graph = Case(path).graph
        assert bool(analyse(graph, LEVEL_NONE).findings) == name.endswith("error-level-nesting")
        for finding in analyse(graph, LEVEL_8K).findings:
            past[finding.rule].add(name)
    windowed = "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D AVG_POOL2D MAX_POOL2D"
    assert past.keys() == {
        "graph.level-rank", "RESIZE.level-scale", "CONCAT.level-tensor-list-size",
        *(f"{op}.level-{limit}" for op in windowed.split() for limit in ("kernel", "stride")),
        *(f"{op}.level-{limit}" for op in ("COND_IF", "WHILE_LOOP") for limit in ("nesting", "tensor-list-size")),
    }  # fmt: skip
    for name in set().union(*past.values()):
        at = name.replace("8193", "8192").replace("-65", "-64").replace("257", "256").replace("nesting-7", "nesting-6")
        assert at == name or "error" in name or at in checked
    summary = command("test", "s", "--op", "concat", "cond_if", "max_pool2d", "--level", "none", "-j", 1)
    assert summary.status == 0 and "CONCAT      5" in summary.out
    assert "CONCAT    1" in command("test", "s", "--op", "concat").out  # at level 8K, the others are left out


def test_the_largest_tensors_straddle_the_limit():
    at, past = (made(f"pad/pad_fp32_limit-size{end}", tier="nightly", level="none").graph for end in ("", "-past"))
    assert not tosakit.check(at).findings
    assert [finding.rule for finding in tosakit.check(past).findings] == ["graph.level-log2-size"]


def test_sweeps_hold_every_value_and_every_pair_of_bytes():
    assert len(np.unique(made("exp/exp_fp16_sweep").inputs["input1"].view(np.uint16))) == 1 << 16
    test = made("bitwise_xor/bitwise_xor_int8_sweep")
    a, b = (
        array.ravel().astype(int)
        for array in tosakit.Interpreter(test.graph).run(test.inputs, ["input1", "input2"]).values()
    )
    assert len(np.unique(a * 256 + b)) == 1 << 16


def test_dot_product_sets_are_large_enough_to_judge(checked):
    sets = defaultdict(set)
    for case, _ in checked.values():
        for config in (case.description.field("meta", "compliance", "tensors") or {}).values():
            if (number := config.get("dot_product_info", {}).get("s", -1)) >= 0:
                assert np.prod(config["shape"]) >= 1000
                sets[case.operator].add(number)
    assert len(sets) == 9 and all(numbers == set(range(6)) for numbers in sets.values())


@pytest.mark.parametrize(("vector_bytes", "widths"), [(16, {5, 7}), (64, {17, 31})])
def test_shapes_follow_the_vector_width(vector_bytes, widths):
    chosen = recipes(Options(operators="abs", names="fp32_vector", vector_bytes=vector_bytes))
    assert {recipe.make(Dice(0)).inputs["input1"].shape[-1] for recipe in chosen} == widths


def test_ties_are_midpoints():
    assert {1 + 2.0**-11, 65520, 2.0**-25} <= set(values.ties(FP32, FP16).tolist())
    assert {0.5, -1.5, 127.5, -128.5} <= set(values.ties(FP16, I8).tolist())


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in DTYPES if dtype.name in ("fp8e4m3", "fp8e5m2", "bf16", "fp32")], ids=str
)
def test_edges_and_wide_floats(dtype):
    edges = widen(values.edges(dtype), dtype)
    assert np.isnan(edges).any() and np.isinf(edges).any() == dtype.has_infinity
    assert {dtype.normal_max, -dtype.normal_min * 2.0**-dtype.fraction} <= set(edges.tolist())
    wide = widen(values.wide(np.random.default_rng(0), dtype, (5000,)), dtype)
    assert np.isfinite(wide).all() and wide.min() < -dtype.normal_max / 4 and np.abs(wide).min() < dtype.normal_min


def test_the_scale_suite(command):
    listed = command(
        "generate", "s", "--suite", "scale", "--list", "--name", "fp16_33x3x3x1_nchw", "qasymm8_65x3x3x1"
    ).out
    command("generate", "s", "--suite", "scale", "--name", "fp16_33x3x3x1_nchw", "qasymm8_65x3x3x1")
    assert sorted(listed.split()) == sorted(name for name, _ in find_tests([Path("s")]))
    assert command("test", "s", "-j", 1).out.splitlines()[-1].startswith("54 passed in")
    case = next(case for case in scale_cases("precommit") if case.name.startswith("scale_fp16_33x3x3x1_nchw"))
    assert np.array_equal(np.load(f"s/resize/{case.name}/input.npy"), case.inputs()["input"])


def test_arms_tools_pass_a_sample_and_fail_only_as_listed(arm_env, precommit, tmp_path):
    known = ExpectedFailures.read(arm_runner.KNOWN)
    names = [name for name, _ in find_tests([precommit]) if "limit-kernel" not in name]
    listed = [name for name in names if known.covers(name)]
    for name in {*Dice(0).sample(names, 120), *listed}:
        shutil.copytree(precommit / name, tmp_path / name)
    failed = arm_runner.failures(arm_env, tmp_path, 1)
    assert [name for name in failed if not known.covers(name)] == []
    assert set(listed) <= set(failed)


@pytest.mark.parametrize("test", generated(operators="clz", kind="positive"))
def test_suites_are_pytest_parameters(test, request):
    assert request.node.name.endswith(f"[{test.name}]")
    test.check()


def test_a_parameter_fails_with_the_verdict(tmp_path):
    def clz(desc, out, error=0):
        case = Case(desc)
        return {name: array + np.int32(error) for name, array in case.run().items()}

    (test,) = generated(operators="clz", names="clz_int32_edges")
    (saved,) = found_in(test.folder(tmp_path / "edges"))
    for either in (test, saved):
        either.check(clz)
        with pytest.raises(AssertionError, match="NOT compliant"):
            either.check(lambda desc, out: clz(desc, out, 1))
    with pytest.raises(tosakit.InputError, match="found no test"):
        generated(operators="clz", profiles="fp")


def test_descriptions_name_what_is_tested(tmp_path):
    (recipe,) = recipes(Options(operators="mul", names="mul_bf16-bf16_dynamic"))
    fields = json.loads(b"".join(files_of(recipe, 0, tmp_path)[tmp_path / "desc.json"]))
    assert fields["test_details"]["operator"] == "MUL" and "shift" in fields["ifm_name"]
    assert fields["test_requirements"]["extensions_required"] == ["tosa-ext-bf16", "tosa-ext-dynamic"]
