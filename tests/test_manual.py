"""The manual's examples run, and print what it says. A page's blocks share a folder and a namespace."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_tflite_operators import drawn

import tosakit
from tosakit.ops import OPERATORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def placeholders():
    """What the examples take for granted: model.tosa, with an input x and a tensor conv1; and model.tflite."""
    weights, bias = np.ones((4, 3, 3, 3)), np.zeros(4)
    b = tosakit.Builder()
    b.output(b.abs(b.rename(b.conv2d(b.input("input", (1, 8, 8, 3), "int8"), weights, bias), "conv1")), "output")
    tosakit.save(b.build(), "model.tosa")
    np.save("input.npy", (lite := drawn("ABS", "float32", 0)).tosa_inputs()[0])
    Path("model.tflite").write_bytes(lite.data())
    return {"tosakit": tosakit, "np": np, "x": np.ones((1, 8, 8, 3), np.int8), "weights": weights, "bias": bias}


@pages
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = placeholders()
    if page.name == "architecture.md":  # so that the operator which it defines is removed again
        monkeypatch.setitem(OPERATORS, "SQUARE", None)
    for language, text in re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "python" and "SLURMCluster" not in text:  # that one needs a real cluster
            exec(compile(text, page.name, "exec"), names)
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            run = subprocess.run(shlex.split(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert run.stdout == expected


@pages
def test_links(page):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
