"""Every rule id in the source is tripped by a test and explained in docs/rules.md."""

import ast
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import test_levels
import test_rules
import test_rules_data
import test_rules_declared
import test_rules_draft
import test_structure

import tosakit
from tosakit.ops import OPERATORS
from tosakit.target import LEVEL_8K, LEVEL_NONE, Level

SOURCE = Path(tosakit.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "rules.md").read_text(encoding="utf-8")
TRIPPED = {
    rule
    for module in (test_levels, test_rules, test_rules_data, test_rules_declared, test_rules_draft, test_structure)
    for rule in module.TRIPPED
}

# Where each function that reports a rule takes its id. `Check.require` has it one later than `Arithmetic.require`.
POSITIONS = {
    "error_if": [1], "stop_if": [1], "require": [1, 2], "fit": [2], "add": [3], "flaw": [1],
    "Violation": [0], "Finding": [1], "finding_at": [2],
}  # fmt: skip


def pattern(node):
    """A string in the source, with a wildcard for each formatted part."""
    if isinstance(node, ast.JoinedStr):
        return "".join(pattern(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def rules_in(tree):
    for call in ast.walk(tree):
        if isinstance(call, ast.Call):
            name = getattr(call.func, "attr", getattr(call.func, "id", ""))
            texts = [pattern(call.args[at]) for at in POSITIONS.get(name, []) if at < len(call.args)]
            yield from [text for text in texts if text and " " not in text]
            for limit in map(pattern, [*call.args, *(keyword.value for keyword in call.keywords)]):
                if limit in Level._fields[1:]:
                    yield "level-" + limit[4:].replace("_", "-")


def source_rules():
    """Pairs of an id and the class or function that reports it."""
    paths = [
        SOURCE / "builder/core.py",
        *(path for part in ("checker", "ops", "numerics") for path in SOURCE.glob(f"{part}/*.py")),
    ]
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in paths]
    return sorted(
        {(rule, getattr(part, "name", "")) for tree in trees for part in tree.body for rule in rules_in(part)}
    )


RULES = source_rules()


def test_the_search_finds_every_way_of_reporting():
    samples = {"bias-length", "table-size", "slope-range", "bias-overflow", "unwritten", "written-twice", "*-count"}
    assert samples | {"level-stride", "graph.region-twice"} <= {rule for rule, _ in RULES}


@pytest.mark.parametrize(("rule", "owner"), RULES)
def test_rule_is_tripped(rule, owner):
    users = [op for op, definition in OPERATORS.items() if owner in [base.__name__ for base in definition.__mro__]]
    wanted = [rule] if "." in rule else [f"{op}.{rule}" for op in users or ["*"]]
    assert any(fnmatchcase(tripped, one) for one in wanted for tripped in TRIPPED)


def documented():
    return {
        rule
        for line in PAGE.splitlines()
        if line.startswith("| `")
        for rule in re.findall("`(.+?)`", line.split("|")[1])
    }


def test_every_rule_is_documented():
    listed = documented()
    assert {rule for rule in TRIPPED if not {rule, rule.split(".")[1]} & listed} == set()


def test_every_documented_rule_exists():
    assert documented() - TRIPPED - {rule.split(".")[1] for rule in TRIPPED} == set()


@pytest.mark.parametrize("limit", Level._fields[1:])
def test_documented_levels(limit):
    assert f"| {limit.upper()} | {getattr(LEVEL_8K, limit)} | {getattr(LEVEL_NONE, limit)} |" in PAGE
