"""Files on which tools/fuzz.py once got something other than a TosaError."""

from pathlib import Path

import pytest

import tosakit
from tools.fuzz import TARGETS


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("findings").glob("*")), ids=lambda path: path.name)
def test_it_is_refused_or_read(path):
    try:
        TARGETS[path.name.partition("-")[0]](path.read_bytes())
    except tosakit.TosaError as error:
        assert str(error)
