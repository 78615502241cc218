"""Ops that stand for a program's own functions and modules: `routed`, `run`, `record` and `profile`."""

import re
import subprocess
import sys

import pytest
import torch

import bakeoff
from bakeoff.harness.dispatch.tables import save_table
from bakeoff.harness.ops import REGISTRY
from tests.helpers import ROOT, run

LAYERS = """
import torch
from torch import nn


def gated(x, gate, limit=None):
    return (x if limit is None else x.clamp(max=limit)) * gate.sigmoid()


class Norm(nn.Module):
    def __init__(self, bias=False):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.full([32], 1.5)), 1e-5
        self.bias = nn.Parameter(torch.ones(32)) if bias else None

    def forward(self, x):
        y = x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight
        return y if self.bias is None else y + self.bias


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Norm(), Norm(), Norm()])

    def forward(self, x):
        return self.blocks[2](self.blocks[1](self.blocks[0](x) * 3000))
"""
# The references are slow, so that a table picks the variants. `clips` is wrong only on activations of over 2,000.
KERNELS = """
import time
import torch
import bakeoff

CALLS = []

def slowly(x):
    return x if torch.compiler.is_compiling() else time.sleep(0.002) or x

@bakeoff.reference(
    inputs={"x": "*batch d", "weight": "d"}, args={"eps": 1e-5}, backward=["x", "weight"], replaces="layers.Norm"
)
def norm(x, weight, eps):
    return slowly(x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight)

@bakeoff.variant("norm")
def clips(x, weight, eps):
    CALLS.append("norm")
    return x * (x.clamp(-2000, 2000).square().mean(-1, keepdim=True) + eps).rsqrt() * weight

@bakeoff.reference(inputs={"a": "rows d", "b": "rows d"}, replaces="layers.gated")
def gate(a, b):
    return slowly(a * b.sigmoid())

@bakeoff.variant("gate")
def by_dividing(a, b):
    CALLS.append("gate")
    return a / (1 + (-b).exp())

@bakeoff.reference(inputs={"x": "rows d"}, replaces=[torch.erfc, "__main__.tail"])
def erfc(x):
    return slowly(torch.erfc(x))

@bakeoff.variant("erfc")
def of_the_double(x):
    CALLS.append("erfc")
    return torch.erfc(x.double()).to(x.dtype)
"""
PROGRAM = """
import torch
from layers import Net, gated as renamed

def tail(x):
    return 1 - x.erf()

torch.manual_seed(0)
x = torch.randn(4, 32)
with torch.no_grad():
    print(Net()(x).shape, renamed(x, x).shape, tail(x).shape)
"""
SPEC = [
    {"op": "norm", "batch": [[4]], "d": 32, "backward": [False, True]},
    *({"op": op, "rows": 4, "d": 32} for op in ("gate", "erfc")),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"layers": LAYERS, "kernels": KERNELS, "program": PROGRAM}.items():
        (folder / f"{name}.py").write_text(text)
    rows = bakeoff.sweep(SPEC, out=folder / "run.db", plugin=folder / "kernels.py", device="cpu", progress=False)
    assert set(rows["status"]) == {"ok"}
    save_table(bakeoff.fit(bakeoff.load(folder / "run.db")), folder / "table.json")
    return folder


def in_python(project, text):
    """A stand-in is never removed, so this takes a process of its own."""
    head = "import torch, bakeoff\nfrom layers import Norm, gated\nfrom torch import erfc\nfrom kernels import CALLS\n"
    done = subprocess.run([sys.executable, "-c", head + text], cwd=project, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr


def test_routed_swaps_the_calls_that_the_op_stands_for_and_no_others(project):
    in_python(
        project,
        """
import inspect, threading
x, norm = torch.randn(4, 32), Norm()
expected, gradient = norm(x), torch.autograd.grad(norm(x).square().sum(), norm.weight)
with bakeoff.routed("table.json"):
    torch.testing.assert_close(torch.autograd.grad(norm(x).square().sum(), norm.weight), gradient)
    gated(x, gate=x), erfc(x)
    assert CALLS == ["norm", "gate", "erfc"], CALLS
    Norm(bias=True)(x), gated(x, x, limit=1), gated(x[0], x[0]), gated(x.double(), x.double()), gated(x, x[:1])
    gated(x.clone().requires_grad_(), x)
    with torch.autocast("cpu"):
        norm(x)
    other = threading.Thread(target=norm, args=[x])
    other.start(), other.join()
assert torch.equal(norm(x), expected) and len(CALLS) == 3, CALLS
assert list(inspect.signature(gated).parameters) == ["x", "gate", "limit"]

compiled = torch.compile(norm, backend="aot_eager", fullgraph=True)
for is_routed in (False, True, False):
    CALLS.clear()
    with bakeoff.routed("table.json") if is_routed else torch.enable_grad():
        torch.testing.assert_close(compiled(x), expected)
    assert CALLS == ["norm"] * is_routed, (is_routed, CALLS)
""",
    )


def test_verify_names_the_layer_and_saves_a_reproducer(project, tmp_path):
    options = ["--plugin", project / "kernels.py", "--table", project / "table.json", "--reproducers", tmp_path]
    said = run("run", *options, "--verify", "--", project / "program.py", expect=1).stderr
    assert "the first wrong call is norm by clips, in blocks.1 (layers.py" in said
    assert "verified 5 calls; 1 of norm clips were wrong" in said and "erfc: 1 of 1 calls" in said
    (reproducer,) = tmp_path.glob("*.py")
    assert subprocess.run([sys.executable, reproducer], capture_output=True, check=False).returncode == 1


def test_a_recorded_spec_has_the_activations_that_show_the_fault(project, tmp_path):
    (tmp_path / "first").mkdir()
    spec, plugin = tmp_path / "first" / "calls.toml", project / "kernels.py"
    run("record", "--plugin", plugin, "--out", spec, "--", project / "program.py")
    assert 'op = "norm"' in spec.read_text() and "calls = 3" in spec.read_text()
    assert len(set(re.findall(r"weight=.file:(\S+?)#", spec.read_text()))) == 1
    moved = (tmp_path / "first").rename(tmp_path / "moved") / "calls.toml"
    findings = bakeoff.fuzz("norm", variants="clips", spec=moved, plugin=plugin, cases=3, device="cpu")
    assert [finding.failure.kind for finding in findings] == ["numbers"]


def test_record_says_what_disagrees_or_was_never_called_and_survives_a_kill(project, write, tmp_path):
    plugin = write("other.py", KERNELS.replace("a * b.sigmoid()", "a * b.tanh()").replace("layers.Norm", "layers.Nrom"))
    text = "import os, torch, layers\nlayers.gated(torch.ones(3, 5), torch.ones(3, 5))\nos.kill(os.getpid(), 9)"
    (script := project / "killed.py").write_text(text)
    said = run(
        "record", "--plugin", plugin, "--out", tmp_path / "calls.toml", "--megabytes", 0, script, expect=1
    ).stderr
    assert "gate does not agree with what it replaces" in said and "never imported or defined layers.Nrom" in said
    assert "rows = 3" in (tmp_path / "calls.toml").read_text() and not (tmp_path / "calls_tensors").exists()


def test_record_declares_an_op_by_itself(project, tmp_path):
    calls = "layers.gated(torch.randn(rows, 7), gate=torch.randn(7)), layers.Norm()(torch.randn(2, rows, 32))"
    (script := project / "varied.py").write_text(
        f"import torch, layers\nfor rows in 3, 5:\n    {calls}\nlayers.Net()(torch.ones(32))"
    )
    functions = [word for name in ("gated", "Norm", "Net") for word in ("--function", f"layers.{name}")]
    said = run("record", *functions, "--out", tmp_path / "calls.toml", script).stderr
    assert "layers.Net is left out: its argument blocks is a ModuleList, which cannot be stored" in said
    text = (tmp_path / "calls.py").read_text()
    assert "'x': 'x_0 x_1'" in text and "'gate': 'x_1'" in text and "'x': '*x_0 x_1'" in text
    rows = bakeoff.sweep(tmp_path / "calls.toml", plugin=tmp_path / "calls.py", device="cpu", progress=False)
    assert set(rows["status"]) == {"ok"} and set(rows["op"]) == {"gated", "norm"}


def test_profile_ranks_modules_and_operators(project):
    said = run("profile", "--", project / "program.py").stdout
    assert re.search(r"^Norm +3 .*4x32 float32", said, re.MULTILINE) and re.search(r"^mul +8 ", said, re.MULTILINE)


def test_compare_gives_a_ratio_with_its_interval(write):
    said = run("run", "--compare", "--rounds", 2, write("a.py", "print(1)")).stdout
    low, high = map(float, re.search(r"interval ([\d.]+) to ([\d.]+)", said).groups())
    assert low <= float(re.search(r"routed, ([\d.]+)x", said)[1]) <= high and "prints the same" in said
    assert "exited with 3" in run("run", "--compare", write("b.py", "exit(3)"), expect=2).stderr


@pytest.mark.quick
def test_replaces_keeps_a_name(monkeypatch):
    for name in ("ops", "variants"):
        monkeypatch.setattr(REGISTRY, name, dict(getattr(REGISTRY, name)))
    bakeoff.reference(inputs={"x": "n"}, name="named", replaces=[torch.nn.SiLU, torch.relu])(torch.relu)
    assert REGISTRY.ops["named"].replaces == ("torch.nn.modules.activation.SiLU", "torch.relu")
    with pytest.raises(bakeoff.InvalidArgument, match="not the dotted name"):
        bakeoff.reference(inputs={"x": "n"}, replaces=lambda x: x)


@pytest.mark.gpu
def test_a_cuda_graph_captures_the_variant(project):
    in_python(
        project,
        f"""
import sys
sys.path.append({str(ROOT)!r})
from tests.made_up import forced
x, norm, graph = torch.randn(4, 32, device="cuda"), Norm().cuda(), torch.cuda.CUDAGraph()
with torch.no_grad(), bakeoff.routed(forced({{"norm": "clips"}}, "cuda")):
    norm(x)
    with torch.cuda.graph(graph):
        captured = norm(x)
x.copy_(3000 * torch.randn_like(x))
graph.replay()
assert CALLS == ["norm"] * 2 and not torch.allclose(captured, norm(x))
x.normal_()
graph.replay()
torch.testing.assert_close(captured, norm(x))
""",
    )
