"""A table sends a variant only the kinds of call that it passed, and takes no concession unasked."""

import json
import runpy

import pytest
import torch

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.declaration import Input, declared_op
from bakeoff.harness.ops.rules.coverage import Coverage, Record, is_fuzzed
from tests.helpers import ROOT, run
from tests.made_up import ok, store

pytestmark = pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
FIXTURES = ROOT / "tests" / "fixtures"
OP = declared_op("scaled", lambda x, scale: x * scale, {"x": Input("rows d")}, {"scale": 1.0}).signature
CASES = [OP.case({"rows": 4, "d": d}) for d in (64, 256)]

PLUGIN = """
    import time, torch, bakeoff

    @bakeoff.reference(inputs={"x": "rows d"}, args={"scale": 1.0})
    def scaled(x, scale):
        time.sleep(0.002)
        return x * scale

    bakeoff.variant("scaled", name="right")(lambda x, scale: x * scale)

    @bakeoff.variant("scaled")
    def narrow(x, scale):
        y = x.as_strided(x.shape, (x.stride(0), 1), x.storage_offset() // 4 * 4).clone()
        y[:, 256:] = 0
        return y

    @bakeoff.variant("scaled", overwrites="x")
    def in_place(x, scale):
        return x.mul_(scale)
"""
X = torch.ones(4, 64)
UNTIMED = {
    "scale": (X, 0.125),
    "misaligned": (torch.ones(257)[1:].view(4, 64), 1.0),
    "transposed": (torch.ones(64, 4).T, 1.0),
    "odd": (torch.ones(4, 301), 1.0),
    "larger": (torch.ones(4, 1024), 1.0),
    "more rows": (torch.ones(16, 64), 1.0),
}


def taken(rows, name, **options):
    table = bakeoff.fit(rows, variants=[name], fallback=name, **options)
    assert table.choose(X, 1.0) == name
    return {kind for kind, call in UNTIMED.items() if table.choose(*call) == name}


def test_probes_widen_a_right_variant_and_narrow_a_wrong_one(write, tmp_path):
    spec, out = write("spec.toml", 'op = "scaled"\n[grid]\nrows = 4\nd = [64, 256]'), tmp_path / "run.db"
    where = "--plugin", write("kernels.py", PLUGIN), "--threads", 1
    assert (
        "Untried: float16; bfloat16; other values of scale; "
        in run("sweep", spec, "--out", out, "--no-probe", *where).stderr
    )
    assert taken(bakeoff.load(out), "right") == set()

    run("fuzz", "scaled", "--variant", "right", "--cases", 120, "--run", out, *where)
    assert taken(bakeoff.load(out), "right") == set(UNTIMED)

    assert "narrow failed a probe on scaled rows=4 d=256 scale=" in run("sweep", spec, "--out", out, *where).stderr
    assert "failed a probe" not in run("sweep", spec, "--out", out, *where).stderr
    assert "narrow failed a probe on" in run("show", out).stdout
    rows = bakeoff.load(out)
    assert set(rows["status"]) == {"ok"} and set(rows["overwrites"].dropna()) == {"x"}
    assert taken(rows, "narrow") == {"more rows"}
    assert taken(rows, "in_place", overwrites="x") == set(UNTIMED) - {"transposed"}
    with pytest.raises(bakeoff.InvalidArgument, match="it overwrites x; --overwrites x accepts that"):
        taken(rows, "in_place")

    run("fuzz", "scaled", "--variant", "narrow", "--cases", 2, "--run", out, *where, expect=1)
    assert "narrow is left out: a fuzz found a fault" in run("fit", out, "--out", tmp_path / "table.json").stderr


def test_a_changed_variant_loses_its_evidence(write, tmp_path):
    spec, out = [{"op": "scaled", "rows": 4, "d": [64, 256]}], tmp_path / "run.db"
    options = {"out": out, "variants": ["right"], "threads": 1, "progress": False}
    assert taken(bakeoff.sweep(spec, plugin=write("kernels.py", PLUGIN), **options), "right") == set(UNTIMED)
    changed = write("kernels.py", PLUGIN.replace("lambda x, scale: x * scale", "lambda x, scale: x.clone()"))
    assert taken(bakeoff.sweep(spec, plugin=changed, probe=False, **options), "right") == set()


@pytest.mark.parametrize(
    ("passed", "failed", "rule"),
    [
        ([], [], "d >= 64 and d <= 256 and d % 64 == 0"),
        ([1, 255, 1024], [], "d <= 1024"),
        ([1, 255, 1024, 2**20], [2**16], "d <= 1024"),
        ([16, 1024], [1, 255], "d >= 16 and d <= 1024 and d % 64 == 0"),
        ([1024], [128], "d in (64, 256)"),
    ],
)
def test_the_sizes_that_evidence_speaks_for(passed, failed, rule):
    records = [Record("d", size, "") for size in passed] + [Record("d", size, "", Status.WRONG) for size in failed]
    assert f"rows <= 4 and {rule} and elements" in Coverage(OP, records, CASES).condition


def stored(path, **concessions):
    cases = [*CASES, *(case.replace(dtype=bakeoff.DType.BFLOAT16) for case in CASES)]
    results = [one for case in cases for one in (ok(case, "torch", 100), ok(case, "mine", 10, **concessions))]
    return store(path, results, ops={"scaled": OP})


@pytest.mark.parametrize(
    ("declared", "accepted", "picks"),
    [
        ({"precision": "bfloat16"}, {}, ["torch", "mine"]),  # in bfloat16, that is no concession
        ({"precision": "bfloat16"}, {"precision": "tf32"}, ["torch", "mine"]),
        ({"precision": "tf32"}, {"precision": "bf16"}, ["mine", "mine"]),
        ({"overwrites": "x"}, {"precision": "bf16"}, ["torch", "torch"]),
        ({"overwrites": "x"}, {"overwrites": ["x"]}, ["mine", "mine"]),
    ],
)
def test_a_concession_is_used_only_if_it_is_accepted(tmp_path, declared, accepted, picks):
    bakeoff.save_table(
        bakeoff.fit(bakeoff.load(stored(tmp_path / "run.db", **declared)), **accepted), tmp_path / "t.json"
    )
    table = bakeoff.load_table(tmp_path / "t.json")
    assert [table.choose(x, 1.0) for x in (X, X.bfloat16())] == picks
    assert ("mine overwrites x" in bakeoff.export(table, "cpp")) == ("overwrites" in accepted)


def test_misspelt_concessions_are_refused(tmp_path, own_registry):
    with pytest.raises(bakeoff.InvalidArgument, match="unknown input in --overwrites: 'y'"):
        bakeoff.fit(bakeoff.load(stored(tmp_path / "run.db")), overwrites="y")
    bakeoff.variant("sum", name="mine", overwrites="grad")(lambda x, dim: x)
    with pytest.raises(bakeoff.InvalidArgument, match="unknown input in overwrites: 'grad'"):
        REGISTRY.validate()


def test_the_gate_calls_a_new_concession_broken_unless_it_is_accepted(write, tmp_path):
    spec = write("spec.toml", 'op = "scaled"\n[grid]\nrows = 4\nd = 64\ndtype = ["float32", "bfloat16"]')
    sides = {"baseline": f"run:{stored(tmp_path / 'a.db')}", "progress": False}
    sides["candidate"] = f"run:{stored(tmp_path / 'b.db', precision='bfloat16')}"

    def verdicts(entry):
        accept = write("accept.toml", f'[[accept]]\nreason = "agreed"\nvariant = "mine"\n{entry}')
        return [one.verdict for one in bakeoff.gate(spec, variants="mine", accept=accept, **sides).comparisons]

    assert verdicts("") == verdicts('concessions = { precision = "tf32" }') == ["broken", "same"]
    assert verdicts('concessions = { precision = "bf16" }') == ["accepted", "same"]
    with pytest.raises(bakeoff.InvalidArgument, match="concessions are written as in"):
        verdicts('concessions = "bfloat16"')


def test_a_live_gate_sees_an_input_that_is_now_overwritten(write):
    sides = {"baseline": "torch", "candidate": "in_place", "plugin": write("kernels.py", PLUGIN), "threads": 1}
    verdict = bakeoff.gate([{"op": "scaled", "rows": 4, "d": 64}], progress=False, **sides)
    assert verdict.failed and "the candidate now overwrites x" in repr(verdict)


def test_only_what_is_declared_may_be_overwritten():
    functions = {"torch": lambda x, y: x + y, "in_x": lambda x, y: x.add_(y), "in_y": lambda x, y: y.add_(x)}
    rows = bakeoff.compare(functions, torch.randn(99), torch.randn(99), overwrites={"in_x": "x", "in_y": "x"})
    assert rows["status"].tolist() == ["ok", "ok", "wrong"] and rows["failure_kind"][2] == "input changed"


def test_no_choice_ignores_a_gradient_autocast_or_far_offsets(tmp_path):
    table = bakeoff.fit(bakeoff.load(stored(tmp_path / "run.db")))
    far, weight = torch.empty_strided((4, 64), (2**30, 1), device="meta"), X.clone().requires_grad_()
    assert [table.choose(x, 1.0) for x in (X, weight, far)] == ["mine", "torch", "torch"]
    with torch.no_grad():
        assert table.choose(weight, 1.0) == "mine"
    with torch.autocast("cpu"):
        assert table.choose(X, 1.0) == "torch"
    (tmp_path / "exported.py").write_text(bakeoff.export(table, "python"))
    choose = runpy.run_path(tmp_path / "exported.py")["choose_scaled"]
    flags = ({}, {"needs_grad": True}, {"autocast": True}, {"far_strides": True})
    assert [choose(4, 64, "float32", **flag) for flag in flags] == ["mine", "torch", "torch", "torch"]


def test_what_an_older_table_does_not_record_counts_as_unchecked(tmp_path):
    bakeoff.save_table(bakeoff.fit(bakeoff.load(stored(tmp_path / "run.db"))), path := tmp_path / "table.json")
    assert all(bakeoff.load_table(path).choose(*UNTIMED[kind]) == "mine" for kind in ("scale", "misaligned", "larger"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 4}))
    table = bakeoff.load_table(path)
    assert table.choose(X, 1.0) == "mine" and {table.choose(*call) for call in UNTIMED.values()} == {"torch"}


def test_the_shipped_tables_pick_only_fuzzed_kernels_of_our_own():
    for path in (ROOT / "bakeoff" / "dropin" / "tables").glob("*.json"):
        for tree in bakeoff.load_table(path).trees:
            assert all(is_fuzzed(tree.op.name, name) for name in tree.names if name != "torch")
    for op, families in json.loads((ROOT / "bakeoff" / "variants" / "fuzzed.json").read_text()).items():
        assert set(families) <= {variant.family for variant in REGISTRY.variants_of(op) if variant.is_built_in}


def test_a_run_of_format_8_and_a_table_of_format_5_open():
    """Never regenerate the fixtures: every later version must read these very files."""
    rows = bakeoff.load(FIXTURES / "run-format-8.db")
    assert taken(rows, "narrow") == {"more rows"}
    table = bakeoff.load_table(FIXTURES / "table-format-5.json")
    assert table.trees[0].concessions["in_place"].overwrites == ("x",)
    assert [table.choose(*UNTIMED[kind]) for kind in ("misaligned", "transposed")] == ["in_place", "torch"]
