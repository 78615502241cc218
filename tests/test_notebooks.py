"""The notebooks run against results/, and their assertions keep their words true."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("name", ["tour", "tuning", "claims"])
def test_a_notebook_runs_and_is_stored_with_its_figures(name, monkeypatch, tmp_path):
    def figures():
        return sum("image/png" in out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", []))

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    stored = figures()
    nbclient.execute(notebook, cwd=ROOT / "notebooks", timeout=600)
    assert figures() == stored > 0
