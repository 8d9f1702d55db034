"""A slice of Arm's 1.0.2 conformance suite, with every operator that it tests, judged by both sides."""

import json
from collections import defaultdict

import pytest
from cases import seeded

from tools.arm_suite import cross_check, generate, sample
from tosakit.conformance.cases import Case
from tosakit.ops import OPERATORS

PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_a_slice_with_every_operator(arm_env, command, tmp_path, part):
    path = next(arm_env.glob("lib/*/site-packages/tosa_tools/conformance/cts-config_v1.0.json"))
    entries = {name: entry for name, entry in json.loads(path.read_text()).items() if isinstance(entry, dict)}
    entries = dict(list(entries.items())[part::PARTS])
    for entry in entries.values():  # the first of its sets of tests, for floats if it has any
        groups = entry["generation"]
        name = "tosa-pro-fp" if "tosa-pro-fp" in groups else next(iter(groups))
        entry["generation"] = {name: groups[name] | {"generator_args": groups[name]["generator_args"][:1]}}
    (tmp_path / "slice.json").write_text(json.dumps(entries))
    generate(arm_env, tmp_path / "suite/positive", "--test-type", "positive", "--cts-config", tmp_path / "slice.json")
    generate(arm_env, tmp_path / "suite/negative", "--test-type", "negative", "--operators", *list(entries)[:4])

    status, out, _ = command("test", "suite", "-j", 1)
    assert status == 0, out
    by_operator = defaultdict(list)
    for test in sample(tmp_path / "suite", None):
        by_operator[Case(test).operator].append(test)
    released = {name for name, operator in OPERATORS.items() if operator.since == (1, 0)}
    assert set(by_operator) == released & set(map(str.upper, entries))
    chosen = [test for tests in by_operator.values() for test in seeded("slice").permutation(tests)[:4]]
    assert cross_check(arm_env, chosen, 1) == []


def test_the_json_form(arm_env, command, tmp_path):
    generate(arm_env, tmp_path / "suite", "--operators", "identity", "--output-type", "json")
    assert not list(tmp_path.rglob("*.npy")) and not list(tmp_path.rglob("*.tosa"))
    status, out, _ = command("test", "suite", "-j", 1)
    assert status == 0 and "IDENTITY" in out
