"""A pytest plugin: `pytest --tosakit` makes tosakit the reference model, and reports how often it ran."""

from typing import Any

import pytest

from tosakit import arm


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--tosakit", action="store_true", help="make `import tosa_reference_model` give tosakit.arm")


def pytest_load_initial_conftests(early_config: Any) -> None:
    if early_config.known_args_namespace.tosakit:  # before any conftest.py can import Arm's model
        arm.install()


def pytest_sessionfinish(session: Any) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["tosakit_calls"] = arm.calls


@pytest.hookimpl(optionalhook=True)  # it exists only with xdist
def pytest_testnodedown(node: Any) -> None:
    arm.calls += getattr(node, "workeroutput", {}).get("tosakit_calls", 0)


def pytest_terminal_summary(terminalreporter: Any, config: Any) -> None:
    if config.option.tosakit:
        terminalreporter.write_line(f"tosakit ran {arm.calls} graphs as the reference model")
