"""Each plugin in examples/ runs, and passes its op's oracle."""

import ast
import runpy
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import torch

from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import REGISTRY, Trial
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import ROOT, case, check, run, save_a_small_language_model, shown

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_triton_top_k(tmp_path, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    options = ["--plugin", EXAMPLES / "triton_topk.py", "--variant", "triton_rounds", "--device", device]
    report = run("fuzz", "topk", *options, "--out", tmp_path, "--cases", 60, "--budget", 600, "--timeout", 60).stdout
    assert report.startswith("triton_rounds: 60 ok"), report


def test_the_demo(tmp_path):
    command = [sys.executable, EXAMPLES / "demo.py", "--budget", "5", "--out", tmp_path]
    assert "one_pass: wrong" in subprocess.check_output(command, text=True)
    assert "topk" in (tmp_path / "demo" / "report.html").read_text()


def test_the_sampler_in_generation(tmp_path, monkeypatch, capsys):
    save_a_small_language_model(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", f"--model={tmp_path}", "--batch=2", "--tokens=12", "--rounds=1"])
    example = runpy.run_path(str(EXAMPLES / "generation.py"), run_name="__main__")
    text, *rates = capsys.readouterr().out.splitlines()
    assert len(text.split()) == 4 + 12 and [line.split(":")[0] for line in rates] == ["transformers", "bakeoff.sample"]
    scores = example["Sampler"](top_k=2)(None, torch.tensor([[0.0, 1.0, 0.5, 1.0]]).repeat(64, 1))
    assert set(scores.argmax(1).tolist()) == {1, 3} and scores.isfinite().sum() == 64


def test_the_cuda_sum(gpu, monkeypatch):
    monkeypatch.setattr(REGISTRY, "variants", dict(REGISTRY.variants))
    program = runpy.run_path(str(EXAMPLES / "cuda_sum.py"))["PROGRAM"]
    assert program.build("sm_90", {"BLOCK": 64}).read_bytes().startswith(b"\x7fELF")
    for shape, dim in [([300, 70], 0), ([3, 50, 90], 1), ([0, 4], 1)]:
        check("thread_per_output[block=64]", case("sum", shape, dim=dim, layout="transposed"), gpu)


def test_the_new_op(tmp_path):
    options = ["--plugin", EXAMPLES / "cumsum_op.py", "--device", "cpu"]
    assert (
        "200 cases (1 past 2^31 bytes), 0 findings"
        in run("fuzz", "cumsum", *options, "--out", tmp_path, "--cases", 200).stdout
    )
    run("sweep", EXAMPLES / "cumsum.toml", *options, "--out", tmp_path / "run.db")
    assert [row["status"] for row in shown(tmp_path / "run.db")] == ["ok"] * 8


REFERENCES = ["softmax", "add_rms_norm", "matmul", "attention", "scatter_add"]
PLUGINS = [word for name in REFERENCES for word in ("--plugin", EXAMPLES / f"{name}.py")]
# Sizes past one tile, and views. Triton's interpreter rounds bfloat16 wrongly, so float16 stands for both.
AWKWARD = """
    [[grid]]
    op = "softmax"
    rows = 3
    n = [50, 4100]
    dtype = "float32"
    layout = "transposed"

    [[case]]
    op = "add_rms_norm_inplace"
    rows = 3
    d = 70
    dtype = "float16"
    layout = {x = "transposed", residual = "padded", weight = "stepped"}

    [[grid]]
    op = "add_rms_norm"
    rows = 5
    d = 70
    dtype = "float32"
    backward = [false, true]
    layout = {residual = "transposed", weight = "stepped", grad = "transposed"}

    [[grid]]
    op = "matmul"
    m = 18
    k = 70
    n = 35
    dtype = ["float16", "float32"]
    layout = {a = "stepped", b = "transposed"}

    [[case]]
    op = "attention"
    batch = 2
    heads = 6
    groups = 2
    seq = 67
    d = 16
    layout = {q = "offset:1", k = "transposed"}

    [[case]]
    op = "scatter_add"
    rows = 5
    m = 40
    d = 3
    layout = {index = "stepped"}
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_ops_from_references(tmp_path, write, monkeypatch, device):
    if device == "cpu":
        if version("triton").startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
            pytest.skip("this Triton's interpreter cannot run a loop with this NumPy")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    run("sweep", write("awkward.toml", AWKWARD), *PLUGINS, "--device", device, "--out", tmp_path / "run.db")
    rows = shown(tmp_path / "run.db")
    assert {row["status"] for row in rows} == {"ok", "unsupported"}
    ran = {(row["op"], row["variant"]) for row in rows if row["status"] == "ok"}
    assert ran == {(row["op"], row["variant"]) for row in rows}
    assert sum(variant.startswith("triton") for _, variant in ran) == 8


# For each, what keeps Triton's interpreter quick, and clear of its faulty bfloat16.
INFERENCE = {
    "dropout": {"batch": [40], "d": 100},
    "moe_routing": {"tokens": 9, "experts": 60, "k": 4},
    "fp8_matmul": {"m": 70, "n": 130, "blocks": 2},
    "mxfp4_matmul": {"m": 33, "n": 40, "blocks": 3, "dtype": "float16"},
    "paged_attention": {"batch": 3, "heads": 2, "pages": 9, "most_pages": 6, "d": 16, "page_size": 16},
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", INFERENCE)
def test_the_kernels_of_inference(monkeypatch, op, device):
    if device == "cpu":
        if version("triton").startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
            pytest.skip("this Triton's interpreter cannot run a loop with this NumPy")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    with Worker(Setup(device, (str(EXAMPLES / f"{op}.py"),))) as worker:
        catalogue = worker.catalogue()
        (name,) = (one.name for one in catalogue.variants if one.op == op and one.name != "torch")
        outcome = Runner(worker, timeout=60).outcome(Trial(catalogue.signature(op).case(INFERENCE[op])), name)
    assert outcome.status == "ok", outcome.message


def test_the_specs_of_the_ops_from_references():
    with Worker(Setup("cpu", tuple(str(EXAMPLES / f"{name}.py") for name in REFERENCES))) as worker:
        ops = worker.catalogue().ops
    for name in REFERENCES:
        cases = read_specs([str(EXAMPLES / f"{name}.toml")], ops, seed=0, overrides={})
        assert len(cases) >= 30
        assert all(one.op.startswith(name) for one in cases)


@pytest.mark.parametrize("name", [*REFERENCES, *INFERENCE])
def test_a_declaration_takes_at_most_ten_lines(name):
    functions = [
        node for node in ast.parse((EXAMPLES / f"{name}.py").read_text()).body if type(node) is ast.FunctionDef
    ]
    lengths = [
        function.end_lineno - decorator.lineno + 1
        for function in functions
        for decorator in function.decorator_list
        if ast.unparse(decorator).startswith("bakeoff.reference(")
    ]
    assert 0 < max(lengths) <= 10
