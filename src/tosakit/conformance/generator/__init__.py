"""Generates test suites from the operators' own definitions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tosakit.compliance.folders import Files, folder_files
from tosakit.conformance.generator import broken_programs, chains, negative, positive, programs
from tosakit.conformance.generator.drafts import Dice, Recipe
from tosakit.conformance.generator.options import Options
from tosakit.conformance.generator.variants import computes
from tosakit.errors import InputError
from tosakit.ops import OPERATORS
from tosakit.target import V1_0

__all__ = ["Options", "Recipe", "files_of", "groups", "recipes"]


def groups(options: Options) -> list[str]:
    """The operators that the options select. Each has a folder of tests."""
    known = [name for name, definition in OPERATORS.items() if definition.since <= options.version.series]
    known = ["RESIZE"] if options.suite == "scale" else [chains.OPERATOR, *sorted(known), broken_programs.STRUCTURE]
    for pattern in options.patterns:
        if not any(map(Options(operators=[pattern]).takes_operator, known)):
            raise InputError(f"the {options.suite} suite of TOSA {options.tosa_version} has no operator {pattern!r}")
    return list(filter(options.takes_operator, known))


def _candidates(group: str, options: Options) -> Iterator[Recipe]:
    declared = group in OPERATORS and computes(OPERATORS[group])
    if options.suite == "scale":
        from tosakit.conformance.generator import scale

        yield from scale.recipes(options) if options.kind != "negative" else ()
        return
    if options.kind != "negative":
        yield from positive.recipes(group, options) if declared else ()
        yield from programs.recipes(group, options) if group in OPERATORS else ()
        yield from chains.recipes(options) if group == chains.OPERATOR else ()
    if options.kind != "positive":
        yield from (negative if declared else broken_programs).recipes(group, options)


def recipes(options: Options, group: str | None = None) -> Iterator[Recipe]:
    """The tests of a suite, or of one of its groups. A name is a test's path within the suite."""
    stamp = "" if options.version.series == V1_0 else f"_v{options.tosa_version}"
    for name in [group] if group else groups(options):
        for recipe in _candidates(name, options):
            path = f"{name.lower()}/{recipe.name}{stamp}"
            if options.allows(recipe.needs) and options.selection.takes_name(path):
                yield recipe._replace(name=path)


def files_of(recipe: Recipe, seed: int, folder: Path) -> Files:
    """Make a test. It depends on nothing but the seed and its name."""
    graph, inputs, configs, rule = recipe.make(Dice(f"{seed} {recipe.name}"))
    profiles, extensions = (sorted(f"tosa-{name.lower()}" for name in names) for names in recipe.needs[:2])
    declared = {value.name: value for value in graph.main.values}
    outputs = [declared[name] for name in graph.main.outputs]
    details = {
        "operator": recipe.operator,
        "output_types": [value.dtype.name.upper() for value in outputs],
        "output_shapes": [value.shape for value in outputs],
        "oversize": "_limit-" in recipe.name,
    }
    fields: dict[str, Any] = {
        "test_requirements": {"profiles_supported": profiles, "extensions_required": extensions},
        "test_details": details | {"ERRORIF": rule} if rule else details,
        "tag": [*(extensions or profiles), *[f"tosa-level-{recipe.needs.level}"] * bool(recipe.needs.level)],
    }
    if rule:
        fields |= {"expected_failure": True, "expected_failure_desc": f"breaks the rule {rule}"}
    return folder_files(folder, graph, inputs, configs, **fields)
