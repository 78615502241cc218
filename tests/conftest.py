import os
from pathlib import Path

import pytest
import torch

# Compiled kernels stay out of the user's own cache, and survive from one test run to the next.
os.environ.setdefault("BAKEOFF_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The device on which to put a CUDA variant's input: the emulator's CPU, then a real GPU."""
    if request.param == "real":
        return torch.device("cuda", 0)
    request.getfixturevalue("emulated")
    return torch.device("cpu")


@pytest.fixture
def emulated(monkeypatch):
    from tests import emulator

    return emulator.install(monkeypatch)


@pytest.fixture
def write(tmp_path):
    """Writes a file in the test's folder, and returns its path as text."""
    import textwrap

    def write(name, text):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return str(tmp_path / name)

    return write


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is forgotten after it."""
    from bakeoff.harness.core import REGISTRY
    from bakeoff.harness.core.plugins import load_plugins

    load_plugins()
    monkeypatch.setattr(REGISTRY, "ops", dict(REGISTRY.ops))
    monkeypatch.setattr(REGISTRY, "variants", dict(REGISTRY.variants))
