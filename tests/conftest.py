import gc
import os
from pathlib import Path

import pytest

# Tests run side by side, so an idle OpenMP thread must not spin on another test's core. OpenMP reads this as it
# loads, which is why torch is imported only later.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Compiled kernels stay out of the user's own cache, and survive from one test run to the next.
os.environ.setdefault("BAKEOFF_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))
# Or else a test of a drop-in might test only its stand-in.
os.environ["BAKEOFF_WAIT"] = "1"

# What `make test-quick` runs: the modules that start few processes and compile few kernels.
QUICK = """autotuning cliffs cost declarations export fit inputs launch_arguments layers limits long_sums machine
    named_runs named_specs named_tables on_request open_choices oracle ordering pins plans profile reference_ops report
    runs show solver specs statistics toml_limits topk_contract topk_varlen"""


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    import torch

    gc.freeze()  # or every full collection would go through all of torch
    for item in items:
        if item.path.stem.removeprefix("test_") in QUICK.split():
            item.add_marker(pytest.mark.quick)
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings report whatever is not freed at exit


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The device on which to put a CUDA variant's input: the emulator's CPU, then a real GPU."""
    import torch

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
    from bakeoff.harness.ops import REGISTRY
    from bakeoff.harness.ops.plugins import load_plugins

    load_plugins()
    monkeypatch.setattr(REGISTRY, "ops", dict(REGISTRY.ops))
    monkeypatch.setattr(REGISTRY, "variants", dict(REGISTRY.variants))
