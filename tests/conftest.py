"""Fixtures for the outside resources that some tests use, and for the command line."""

import os
import signal
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from tools.arm_model import ArmModel, arm_environment
from tosakit import cli

# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN and threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    os.environ["TOSAKIT_CACHE"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def arm_env():
    return arm_environment() or pytest.skip("TOSAKIT_ARM does not name an environment with tosa-tools")


@pytest.fixture(scope="session")
def arm(arm_env):
    model = ArmModel(arm_env)
    yield model
    model.close()


@pytest.fixture(scope="session")
def models():
    return Path(os.environ.get("TOSAKIT_MODELS") or pytest.skip("TOSAKIT_MODELS does not name a folder of models"))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `tosakit ARGUMENTS`, or another program's `main`, in a folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOSAKIT_DEBUG", "1")

    def run(*arguments, main=cli.main):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
