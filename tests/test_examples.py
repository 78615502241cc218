"""Each plugin in examples/ runs, and passes its op's oracle."""

import runpy

import pytest

from bakeoff.harness.core import REGISTRY
from tests.helpers import ROOT, case, check, run, shown

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_triton_top_k(tmp_path, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    options = ["--plugin", EXAMPLES / "triton_topk.py", "--variant", "triton_rounds", "--device", device]
    report = run("fuzz", "topk", *options, "--out", tmp_path, "--cases", 150, "--budget", 600, "--timeout", 60).stdout
    assert int(report.split()[1]) >= 10, report


def test_the_cuda_sum(gpu, monkeypatch):
    monkeypatch.setattr(REGISTRY, "variants", dict(REGISTRY.variants))
    program = runpy.run_path(str(EXAMPLES / "cuda_sum.py"))["PROGRAM"]
    assert program.build("sm_90", {"BLOCK": 64}).read_bytes().startswith(b"\x7fELF")
    for shape, dim in [([300, 70], 0), ([3, 50, 90], 1), ([0, 4], 1)]:
        check("thread_per_output[block=64]", case("sum", shape, dim=dim, layout="transposed"), gpu)


def test_the_new_op(tmp_path):
    options = ["--plugin", EXAMPLES / "cumsum_op.py", "--device", "cpu"]
    assert "200 cases, 0 findings" in run("fuzz", "cumsum", *options, "--out", tmp_path, "--cases", 200).stdout
    run("sweep", EXAMPLES / "cumsum.toml", *options, "--out", tmp_path / "run.db")
    assert [row["status"] for row in shown(tmp_path / "run.db")] == ["ok"] * 8
