"""The Python API, on functions that lie in no plugin file."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pandas as pd
import pytest
import torch

import bakeoff
from bakeoff.harness.api import session
from bakeoff.harness.common.hashing.pickling import fingerprint
from tests.helpers import ROOT, run

ON_CPU = {"device": "cpu", "progress": False}
SMALL_SUM = {"op": "sum", "shape": (8, 50), "dim": 0}


@pytest.fixture(autouse=True)
def only_its_own(own_registry):
    """Other test modules register variants as they are imported."""
    from bakeoff.harness.ops import REGISTRY

    for key in [key for key, variant in REGISTRY.variants.items() if not variant.is_built_in]:
        del REGISTRY.variants[key]
    for name in set(REGISTRY.ops) - {op for op, _ in REGISTRY.variants}:
        del REGISTRY.ops[name]


def statuses(rows):
    return dict(zip(rows["variant"], rows["status"], strict=True))


def test_compare_makes_a_row_of_every_outcome_and_keeps_its_worker():
    x, shift = torch.randn(40, 64)[:, ::2], 3.0

    def checks_its_input(x, dim, scale):
        assert x.stride() == (64, 2)
        return (x * scale - shift).softmax(dim)

    functions = {
        "eager": lambda x, dim, scale: (x * scale).softmax(dim),
        "torch": checks_its_input,
        "zeros": lambda x, dim, scale: torch.zeros_like(x),
        "dies": lambda x, dim, scale: os.abort(),
        "raises": lambda x, dim, scale: x[99],
    }
    rows = bakeoff.compare(functions, x, -1, scale=0.5)
    assert statuses(rows) == {"eager": "ok", "torch": "ok", "zeros": "wrong", "dies": "crash", "raises": "error"}
    assert list(rows["variant"]) == list(functions) and rows["speedup"][0] == 1
    assert "vs eager" in rows._repr_markdown_() and "zeros, dies, raises failed" in " ".join(repr(rows).split())
    assert type(rows[["variant"]]) is pd.DataFrame

    pid = session._Warm.worker.pid
    assert statuses(bakeoff.compare({"one": torch.relu}, x)) == {"one": "ok"} and session._Warm.worker.pid == pid


def test_compare_takes_modules_indices_lists_expanded_tensors_and_writes_in_place():
    layer, x = torch.nn.Linear(8, 4), torch.randn(5, 8)
    rivals = {
        "layer": layer,
        "by hand": lambda x: x @ layer.weight.T + layer.bias,
        "no bias": lambda x: x @ layer.weight.T,
    }
    assert statuses(bakeoff.compare(rivals, x)) == {"layer": "ok", "by hand": "ok", "no bias": "wrong"}

    def add(out, parts, index):
        out.index_add_(0, index, parts[0] + parts[1])

    rivals = {
        "add": add,
        "skips": lambda out, parts, index: None,
        "again": lambda out, parts, index: add(out, parts, index),
    }
    out, parts = torch.zeros(3, 8), [x, torch.randn(8).expand(5, 8)]
    rows = bakeoff.compare(rivals, out, parts, index=torch.tensor([0, 2, 2, 1, 0]))
    assert statuses(rows) == {"add": "ok", "skips": "wrong", "again": "ok"} and not out.any()


def test_compare_judges_at_a_declared_precision_and_leaves_a_references_own_keywords():
    def product(a, b, timer):
        return a @ b * timer

    rivals = {"exact": product, "rough": lambda a, b, timer: product(a.bfloat16(), b.bfloat16(), timer).float()}
    arguments = torch.randn(20, 30), torch.randn(30, 10)
    assert statuses(bakeoff.compare(rivals, *arguments, timer=2))["rough"] == "wrong"
    assert statuses(bakeoff.compare(rivals, *arguments, timer=2, precision={"rough": "bfloat16"}))["rough"] == "ok"


def unpicklable(lock=sys.stdin):
    return lambda x: lock


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bakeoff.compare([torch.relu], torch.ones(2)), "functions by name"),
        (lambda: bakeoff.compare({"a": torch.relu}, 3), "at least one tensor"),
        (lambda: bakeoff.compare({"a": torch.relu}, torch.ones(2).to_sparse()), "dense tensor"),
        (
            lambda: bakeoff.compare({"a": torch.relu, "b": unpicklable(iter(x for x in ()))}, torch.ones(2)),
            "b cannot be sent",
        ),
        (lambda: bakeoff.sweep([{"shape": [3]}]), "dict 1 of the spec: op is missing"),
        (lambda: bakeoff.sweep(SMALL_SUM, devise="cpu"), "did you mean 'device'"),
        (lambda: bakeoff.sweep(SMALL_SUM, variants=[lambda: 1, lambda: 2]), "two variants are named"),
        (lambda: bakeoff.sweep(5), "a spec is a name"),
        (lambda: bakeoff.fuzz("sum", budget=0), "budget must be a number above 0"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(bakeoff.InvalidArgument, match=message):
        call()


def test_sweep_takes_dicts_and_functions_and_resumes_until_a_closure_changes(tmp_path):
    def scaled(by):
        return {"mine": lambda x, dim: x.sum(dim) * by}

    spec = [SMALL_SUM, {"op": "sum", "rows": 3, "n": range(4, 6), "dtype": torch.float64}]
    first, again = (bakeoff.sweep(spec, variants=scaled(1), out=tmp_path / "run.db", **ON_CPU) for _ in range(2))
    assert list(first["shape"].unique()) == ["8x50", "3x4", "3x5"] and set(first["variant"]) == {"mine", "torch"}
    assert set(first["status"]) == {"ok"} and list(first["time_us"]) == list(again["time_us"])
    changed = bakeoff.sweep(spec, variants=scaled(2), out=tmp_path / "run.db", **ON_CPU)
    assert set(changed.query("variant == 'mine'")["status"]) == {"wrong"}
    assert "mine" not in set(bakeoff.sweep(SMALL_SUM, **ON_CPU)["variant"])
    assert "mine failed" in bakeoff.report(changed, out=tmp_path / "report.html").read_text()


def test_an_edited_plugin_reaches_the_next_call(write):
    for by, status in ((1, "ok"), (2, "wrong")):
        plugin = write(
            "edited.py", f"import bakeoff\nbakeoff.variant('sum', name='mine')(lambda x, d: x.sum(d) * {by})"
        )
        assert statuses(bakeoff.sweep(SMALL_SUM, variants="mine", plugin=plugin, **ON_CPU)) == {"mine": status}


def test_fuzz_returns_findings_whose_reproducers_run(tmp_path):
    @bakeoff.reference(inputs={"x": "rows d"}, dtypes="float32")
    def doubled(x):
        return 2 * x

    def short(x):
        return torch.where(torch.arange(x.shape[1]) < 5, x + x, x)

    (finding,) = found = bakeoff.fuzz(doubled, variants=[short], cases=40, out=tmp_path, **ON_CPU)
    assert (finding.variant, finding.status, finding.case.rows, finding.case.d) == ("short", "wrong", 1, 6)
    assert "smallest case" in repr(found) and subprocess.run([sys.executable, finding.path], cwd=ROOT).returncode == 1
    right = bakeoff.fuzz(doubled, variants={"adds": lambda x: x + x}, cases=20, **ON_CPU)
    assert right == [] and right.is_conclusive


def test_gate_on_two_functions():
    def slow(x, dim):
        time.sleep(0.002)
        return x.sum(dim)

    verdict = bakeoff.gate(SMALL_SUM, baseline=lambda x, dim: x.sum(dim), candidate=slow, threshold=0.5, **ON_CPU)
    assert verdict.failed and not verdict and "regressed" in repr(verdict)


def test_a_fingerprint_follows_code_closures_and_weights_but_not_identity():
    def closure(by):
        return lambda x: x * by

    assert fingerprint(closure(2)) == fingerprint(closure(2)) != fingerprint(closure(3))
    one, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    assert fingerprint(one) != fingerprint(other)
    other.load_state_dict(one.state_dict())
    assert fingerprint(one) == fingerprint(other)


CELLS = [
    """
    import os
    os.environ["TRITON_INTERPRET"] = "1"
    import torch, triton, triton.language as tl, bakeoff

    @triton.jit
    def twice(value):
        return value * 2

    @triton.jit
    def kernel(x, out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, twice(tl.load(x + at, at < n)), at < n)

    class Doubler(torch.nn.Module):
        def forward(self, x):
            out = torch.empty_like(x)
            kernel[(1,)](x, out, len(x), BLOCK=16)
            return out

    compiled = torch.compile(lambda x: x + x, backend="eager", dynamic=False)
    rows = bakeoff.compare({"torch": lambda x: 2 * x, "triton": Doubler(), "compiled": compiled}, torch.randn(9))
    assert set(rows["status"]) == {"ok"}, rows
    rows
    """,
    """
    import functools
    OFFSET = 1

    def shifted(x):
        return x + OFFSET

    inlined = torch.compile(functools.partial(shifted), backend="eager")  # the compiler starts in a frame of torch's
    for OFFSET in (1, 2):
        rows = bakeoff.compare({"torch": shifted, "inlined": inlined}, torch.randn(9))
        assert set(rows["status"]) == {"ok"}, rows
    """,
    """
    @bakeoff.variant("sum", params={"by": [2, 3]})
    def mine(x, dim, by):
        return x.sum(dim) * by
    """,
    """
    FACTOR = 1
    @bakeoff.variant("sum", params={"by": [1]})
    def mine(x, dim, by):
        return x.sum(dim) * by * FACTOR

    import tempfile
    out, seen = tempfile.mkdtemp() + "/run.db", []
    for FACTOR in (1, 2):
        rows = bakeoff.sweep({"op": "sum", "shape": [9]}, variants=[mine], out=out, device="cpu")
        seen += zip(rows["variant"], rows["status"])
    assert seen == [("mine[by=1]", "ok"), ("mine[by=1]", "wrong")], seen
    """,
]


def test_from_a_notebooks_cells(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # noqa: PTH120
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(cell)) for cell in CELLS])
    nbclient.execute(notebook, cwd=ROOT, timeout=300)
    assert "| triton |" in notebook.cells[0].outputs[-1]["data"]["text/markdown"]


def test_profile_lists_a_cpu_calls_operators_and_writes_a_trace(tmp_path, write):
    def in_steps(x, dim):
        return x.t().contiguous().t().sum(dim)

    variants = {"steps": in_steps, "wrong": lambda x, dim: x.mean(dim)}
    rows = bakeoff.profile(SMALL_SUM, variants=variants, trace=tmp_path / "trace.json", device="cpu")
    steps, wrong = (rows[rows["variant"] == name] for name in variants)
    assert list(steps["name"]) == ["aten::t", "aten::contiguous", "aten::t", "aten::sum"]
    assert steps.iloc[0][["copies", "allocations", "allocated_bytes"]].tolist() == [1, 2, 4 * (400 + 50)]
    assert list(wrong["status"]) == ["wrong"] and "bound by" in repr(rows)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "steps on sum 8x50 dim=0 float32" in [event.get("name") for event in events]

    spec = write("spec.csv", "op,shape\nsum,3000x3000")
    assert "bound by memory" in run("profile", spec, "--variant", "torch", "--device", "cpu").stdout


def test_every_function_can_be_silent(write, tmp_path, capfd):
    problem = """
        import torch
        class Model(torch.nn.Module):
            def forward(self, x):
                return x + 1
        ModelNew, get_inputs, get_init_inputs = Model, lambda: [torch.rand(9)], list
    """
    rows = bakeoff.compare({"plain": lambda x: x + 1}, torch.rand(9), progress=False)
    (judgement,) = bakeoff.check(write("a.py", problem), write("b.py", problem), other_sizes=False, **ON_CPU)
    assert (rows["status"].tolist(), judgement.verdict) == (["ok"], "right")
    bakeoff.profile(SMALL_SUM, variants="torch", **ON_CPU)
    bakeoff.assert_correct("sum", "torch", cases=2, **ON_CPU)
    rows = bakeoff.sweep(SMALL_SUM, variants="torch", **ON_CPU)
    bakeoff.report(rows, out=tmp_path / "a.html", table=bakeoff.fit(rows, progress=False), progress=False)
    assert capfd.readouterr() == ("", "")


def test_a_row_and_a_finding_have_the_fields_of_their_failure():
    def one_off(x):
        y = x * 2
        y[1, 2] += 1
        return y

    x = torch.ones(3, 4)
    rivals = {"torch": lambda x: x * 2, "one_off": one_off, "short": lambda x: x[1:] * 2}
    rows = bakeoff.compare(rivals, x, device="cpu").set_index("variant").filter(like="failure_")
    kind, tensor, place, got, expected, tolerance, count, *_ = rows.loc["one_off"]
    assert (kind, tensor, place, got, expected, count) == ("numbers", "output 0", (1, 2), 3, 2, 1) and tolerance < 1e-4
    assert rows.loc["short", "failure_kind"] == "shape" and rows.loc["torch"].isna().all()
    (finding,) = bakeoff.fuzz("sum", variants={"mine": lambda x, dim: x.sum(dim)[None]}, cases=3, device="cpu")
    assert isinstance(finding.failure, bakeoff.Failure) and finding.failure.kind == "shape"
